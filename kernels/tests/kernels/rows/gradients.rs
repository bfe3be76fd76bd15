//! Cross-entropy and the backward entries, on rows that blocks share and on extreme ones. The tests of
//! `mgpu.torch.functional` hold the usual ones to PyTorch.

use mgpu::Element::{F16, F32, F64, I32};
use mgpu::{Array, Value};
use mgpu_kernels::{Setting, entry};

use super::{mean, softmax};
use crate::data::{assert_close, assert_relative, call, filled, numbers, poisoned, random};
use crate::harness::{DEVICE, TARGET, ok};

fn outputs(name: &str, inputs: &[&Array], options: &[(&str, Setting<'_>)]) -> Vec<Array> {
    let operands: Vec<_> = inputs.iter().map(|&array| Some(Value::from(array))).collect();
    ok(ok(entry(name)).call(*DEVICE, &operands, &[options, &[("target", TARGET.limits().name.into())]].concat()))
}

fn dot(left: &[f64], right: &[f64]) -> f64 {
    left.iter().zip(right).map(|(left, right)| left * right).sum()
}

fn waves(shape: &[i64]) -> Array {
    filled(F32, shape, |i| (i as f64).sin() + 0.5)
}

pub fn softmax_has_its_gradient() {
    for width in [50, 17000] {
        let (y, grad) = (outputs("softmax", &[&random(F32, &[width])], &[]).remove(0), waves(&[width]));
        let centre = dot(&numbers(&y), &numbers(&grad));
        let expected: Vec<_> = numbers(&y).iter().zip(numbers(&grad)).map(|(y, grad)| y * (grad - centre)).collect();
        assert_close(&outputs("softmax_backward", &[&y, &grad], &[])[0], &expected, 1e-8);
    }
}

fn check_norms(x: &Array, eps: f64, tuning: &[(&str, Setting<'_>)]) {
    let width = x.extents()[1] as usize;
    let (grad, weight) = (waves(x.extents()), random(F32, &x.extents()[1..]));
    for centres in [false, true] {
        let mut options = [&[("return_grad_weight", 1.into()), ("eps", eps.into())], tuning].concat();
        options.extend(centres.then_some(("return_grad_bias", 1.into())));
        let name = if centres { "layer_norm_backward" } else { "rms_norm_backward" };
        let found = outputs(name, &[x, &grad, &weight], &options);
        let (mut of_weight, mut of_bias) = (vec![0.0; width], vec![0.0; width]);
        for (number, (x, grad)) in numbers(x).chunks(width).zip(numbers(&grad).chunks(width)).enumerate() {
            let centre = |row: &[f64]| if centres { mean(row.iter().copied()) } else { 0.0 };
            let weighted: Vec<_> = grad.iter().zip(numbers(&weight)).map(|(grad, weight)| grad * weight).collect();
            let (middle, shift) = (centre(x), centre(&weighted));
            let root = (mean(x.iter().map(|x| (x - middle).powi(2))) + eps).sqrt();
            let normed: Vec<_> = x.iter().map(|x| (x - middle) / root).collect();
            let slope = dot(&weighted, &normed) / width as f64;
            let expected: Vec<_> = (0..width).map(|i| (weighted[i] - shift - normed[i] * slope) / root).collect();
            let row = ok(found[0].view((number * width) as i64, &[width as i64], &[1]));
            assert_close(&row, &expected, 1e-5 / root);
            (0..width)
                .for_each(|i| (of_weight[i], of_bias[i]) = (of_weight[i] + grad[i] * normed[i], of_bias[i] + grad[i]));
        }
        found[1..].iter().zip([of_weight, of_bias]).for_each(|(found, expected)| assert_close(found, &expected, 1e-4));
    }
}

pub fn norms_have_gradients_on_long_rows() {
    let plain = numbers(&random(F32, &[2, 17000]));
    let x = filled(F32, &[2, 17000], |i| plain[i as usize] * (1 + i / 3000) as f64 + (i / 5000) as f64);
    check_norms(&x, 1e-5, &[]);
    check_norms(&random(F32, &[3, 8200]), 1e-5, &[("blocks", 10.into())]);
}

/// Without `eps`, the rows that pad the last tile have an infinite scale.
pub fn blocks_take_turns_at_the_rows_of_a_norm() {
    for (shape, blocks) in [([23, 447], 4), ([5, 2561], 2), ([9, 40], 1)] {
        check_norms(&random(F32, &shape), 0.0, &[("blocks", blocks.into())]);
    }
}

/// Such rows are loaded a turn ahead.
pub fn norms_have_gradients_in_16_bits() {
    for shape @ [_, width] in [[13, 520], [5, 1031], [3, 8200]] {
        let narrow = [random(F16, &shape), filled(F16, &shape, |i| (i as f64).sin()), random(F16, &[width])];
        let wide = narrow.each_ref().map(|it| outputs("copy", &[it], &[("dtype", "f32".into())]).remove(0));
        let options = [("return_grad_weight", 1.into()), ("return_grad_bias", 1.into()), ("blocks", 2.into())];
        let [found, expected] = [narrow, wide].map(|it| outputs("layer_norm_backward", &it.each_ref(), &options));
        found.iter().zip(expected).for_each(|(found, expected)| assert_close(found, &numbers(&expected), 1e-5));
    }
}

/// The leading dimensions do not merge, and the two sums have different types.
pub fn a_norm_sums_its_gradients_over_a_strided_batch() {
    let x = ok(random(F32, &[3, 8, 600]).view(0, &[3, 5, 600], &[4800, 600, 1]));
    let (dense, grad, weight) = (outputs("copy", &[&x], &[]).remove(0), waves(x.extents()), random(F32, &[600]));
    let [found, expected] = [&x, &dense].map(|x| {
        let [grad_x, of_weight, of_bias] = [poisoned(F32, x.extents()), poisoned(F32, &[600]), poisoned(F64, &[600])];
        call("layer_norm_backward", &[x, &grad, &weight, &grad_x, &of_weight, &of_bias], &[]);
        [grad_x, of_weight, of_bias]
    });
    assert_eq!(numbers(&found[0]), numbers(&expected[0]));
    assert_close(&found[1], &numbers(&expected[1]), 1e-5);
    let of_bias = Vec::from_iter((0..600).map(|i| numbers(&grad)[i..].iter().step_by(600).sum()));
    assert_close(&found[2], &of_bias, 1e-5);
}

pub fn norms_have_gradients_on_many_and_extreme_rows() {
    let (plain, sizes) = (numbers(&random(F32, &[1500, 24])), [1.0, 1e30, 1e-30]);
    let value = |i: u64| sizes[i as usize / 24 % 3] * if i / 24 % 7 == 3 { 1.0 } else { plain[i as usize] };
    check_norms(&filled(F32, &[1500, 24], value), 1e-5, &[]);
}

pub fn cross_entropy_takes_long_rows() {
    const WIDTH: usize = 17000;
    let shape = [3, WIDTH as i64];
    let (x, weight) = (random(F64, &shape), filled(F32, &shape[1..], |i| 1.0 + (i % 3) as f64));
    let (classes, weights) = ([WIDTH - 1, 5, 2048], numbers(&weight));
    let target = filled(I32, &[3], |row| classes[row as usize] as f64);
    let options = [("ignore_index", 5.into()), ("label_smoothing", 0.25.into())];
    let kept = outputs("cross_entropy", &[&x, &target, &weight], &options);
    let inputs = [&x, &target, &filled(F64, &[], |_| 2.0), &kept[1], &kept[2], &kept[3], &weight];
    let found = outputs("cross_entropy_backward", &inputs, &options);

    let (total, mut loss, mut gradient) = (weights[classes[0]] + weights[classes[2]], 0.0, Vec::new());
    for (row, class) in numbers(&x).chunks(WIDTH).zip(classes) {
        let share = |i| if class == 5 { 0.0 } else { 0.25 / WIDTH as f64 + 0.75 * f64::from(i == class) };
        let (wanted, shares) = (Vec::from_iter((0..WIDTH).map(|i| share(i) * weights[i] / total)), softmax(row));
        let all: f64 = wanted.iter().sum();
        loss -= dot(&wanted, &Vec::from_iter(shares.iter().map(|share| share.ln())));
        gradient.extend(shares.iter().zip(wanted).map(|(share, wanted)| 2.0 * (share * all - wanted)));
    }
    assert_relative(&kept[0], &[loss], 1e-12);
    assert_close(&found[0], &gradient, 1e-14);
}

pub fn cross_entropy_takes_masked_and_huge_logits() {
    for width in [40, 33000] {
        let value =
            |i: u64| if i % width < width - 4 { f64::NEG_INFINITY } else { [1e30, -1e30][(i / width) as usize] };
        let (x, target) = (filled(F32, &[2, width as i64], value), filled(I32, &[2], |_| width as f64 - 1.0));
        let options = [("reduction", "none".into())];
        let kept = outputs("cross_entropy", &[&x, &target], &options);
        assert_close(&kept[0], &[4f64.ln(); 2], 0.0);
        let inputs = [&x, &target, &kept[1], &kept[1], &kept[2], &kept[3]];
        let row = (1..=width).rev().map(|left| if left > 4 { 0.0 } else { 0.25 - f64::from(left == 1) });
        let expected: Vec<_> = row.clone().chain(row).collect();
        assert_close(&outputs("cross_entropy_backward", &inputs, &options)[0], &expected, 0.0);
    }
}
