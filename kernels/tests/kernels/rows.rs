mod batches;
mod gradients;

use mgpu::Element::{self, BF16, F8E4M3, F8E5M2, F16, F32, F64};
use mgpu::Scalar;

use self::batches::*;
use self::gradients::*;
use crate::data::{assert_close, by_row, call, filled, numbers, permuted, poisoned, random};
use crate::harness::ok;

tests![
    softmax_takes_any_width,
    softmax_takes_masked_rows_in_place,
    rms_norm_takes_any_width,
    layer_norm_takes_any_width,
    layer_norm_survives_a_large_mean,
    any_team_takes_any_tile,
    norms_take_constant_tiny_and_huge_rows,
    a_row_does_not_depend_on_its_neighbours,
    softmax_takes_the_whole_range,
    quantisation_fills_the_range_of_each_row,
    long_rows_run_in_place_with_or_without_scratch_space,
    the_parts_of_a_row_may_differ_in_size,
    a_norm_adds_a_residual,
    softmax_does_not_depend_on_the_batch,
    rms_norm_does_not_depend_on_the_batch,
    layer_norm_does_not_depend_on_the_batch,
    sums_do_not_depend_on_the_batch,
    a_sum_does_not_depend_on_strides_or_tiles,
    a_running_sum_is_the_same_in_one_block_and_in_many,
    a_column_has_its_running_sum_alone_too,
    softmax_has_its_gradient,
    norms_have_gradients_on_long_rows,
    blocks_take_turns_at_the_rows_of_a_norm,
    norms_have_gradients_in_16_bits,
    a_norm_sums_its_gradients_over_a_strided_batch,
    norms_have_gradients_on_many_and_extreme_rows,
    cross_entropy_takes_long_rows,
    cross_entropy_takes_masked_and_huge_logits,
];

/// Several rows to a block, one, part of one for each warpgroup, and a row too long for registers.
const CASES: [(Element, [i64; 2]); 6] =
    [(F32, [35, 96]), (BF16, [5, 768]), (F64, [3, 101]), (F16, [2, 9000]), (BF16, [1, 32768]), (BF16, [1, 50257])];

fn softmax(row: &[f64]) -> Vec<f64> {
    let largest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let sum: f64 = row.iter().map(|x| (x - largest).exp()).sum();
    row.iter().map(|x| (x - largest).exp() / sum).collect()
}

fn mean(terms: impl ExactSizeIterator<Item = f64>) -> f64 {
    let count = terms.len() as f64;
    terms.sum::<f64>() / count
}

fn layer_norm(row: &[f64], weight: &[f64], bias: &[f64]) -> Vec<f64> {
    let centre = mean(row.iter().copied());
    let deviation = (mean(row.iter().map(|x| (x - centre).powi(2))) + 1e-5).sqrt();
    (0..row.len()).map(|i| (row[i] - centre) / deviation * weight[i] + bias[i]).collect()
}

fn softmax_takes_any_width() {
    for (element, shape) in CASES {
        let (x, out) = (random(element, &shape), poisoned(element, &shape));
        call("softmax", &[&x, &out], &[]);
        assert_close(&out, &by_row(&x, softmax), if element == F16 { 6e-8 } else { 0.0 });
    }
}

fn softmax_takes_masked_rows_in_place() {
    let value =
        |number: u64| [f64::from(f32::MIN), f64::NEG_INFINITY, 1e30, 2.0][(number % 4).min(number / 60) as usize];
    let x = permuted(&ok(filled(F32, &[2, 3, 2, 40], value).view(0, &[2, 3, 40], &[240, 80, 1])), &[1, 0, 2]);
    let expected = by_row(&x, softmax);
    call("softmax", &[&x, &x], &[]);
    assert_close(&x, &expected, 0.0);
}

fn rms_norm_takes_any_width() {
    for (element, shape) in CASES {
        let (x, weight, out) = (random(element, &shape), random(element, &shape[1..]), poisoned(element, &shape));
        call("rms_norm", &[&x, &weight, &out], &[("eps", 0.5.into())]);
        let reference = |row: &[f64]| {
            let root = (mean(row.iter().map(|x| x * x)) + 0.5).sqrt();
            row.iter().zip(numbers(&weight)).map(|(x, weight)| x / root * weight).collect()
        };
        assert_close(&out, &by_row(&x, reference), 1e-7);
    }
}

fn layer_norm_takes_any_width() {
    for (element, shape) in CASES {
        let (x, out) = (random(element, &shape), poisoned(element, &shape));
        let (weight, bias) = (random(element, &shape[1..]), filled(F32, &shape[1..], |number| (number % 7) as f64));
        call("layer_norm", &[&x, &weight, &bias, &out], &[]);
        assert_close(&out, &by_row(&x, |row| layer_norm(row, &numbers(&weight), &numbers(&bias))), 1e-5);
    }
}

/// The warpgroups share the rows or the columns, in place too, and some rows take the careful path.
fn any_team_takes_any_tile() {
    let (ones, shape) = (filled(F32, &[200], |_| 1.0), [7, 200]);
    for [warpgroups, rows, columns] in [[2, 4, 100], [3, 1, 80], [3, 2, 24], [4, 3, 56], [4, 64, 8]] {
        let x = filled(F32, &shape, |i| if i / 200 == 5 { 3e30 } else { (i * i % 11) as f64 });
        let mut expected = by_row(&x, |row| layer_norm(row, &[1.0; 200], &[1.0; 200]));
        expected[1000..1200].fill(1.0);
        let tiles = [("warpgroups", warpgroups), ("tile_rows", rows), ("tile_columns", columns)];
        call("layer_norm", &[&x, &ones, &ones, &x], &tiles.map(|(name, number)| (name, i64::into(number))));
        assert_close(&x, &expected, 1e-5);
    }
}

fn layer_norm_survives_a_large_mean() {
    let (x, out) = (filled(F32, &[100], |number| 1e4 + (number % 5) as f64), poisoned(F32, &[100]));
    let ones = filled(F32, &[100], |_| 1.0);
    call("layer_norm", &[&x, &ones, &ones, &out], &[]);
    assert_close(&out, &layer_norm(&numbers(&x), &[1.0; 100], &[1.0; 100]), 1e-3);
}

/// Each row is a size times a pattern of small integers, so that the reference can leave the size out.
fn norms_take_constant_tiny_and_huge_rows() {
    let patterns: [fn(u64) -> f64; 3] = [|_| 1.0, |i| (i * i % 7) as f64 - 3.0, |i| 3.0 + f64::from(i == 5) / 64.0];
    for (element, width, eps) in [(F32, 77, 0.0), (F32, 77, 1e-5), (F32, 77, 1e-60), (F64, 40, 0.0), (BF16, 768, 1e-5)]
        .into_iter()
        .chain([(F32, 7, 0.0), (F32, 4100, 0.0), (BF16, 33000, 1e-5)])
    {
        let exponents: &[i32] = match (element, width) {
            (F64, _) => &[-1000, -530, 0, 520, 1021],
            (_, ..1000) => &[-140, -100, -68, 0, 20, 64, 125],
            _ => &[125],
        };
        // Its many bits make sums round.
        let size = |row: u64| 1.234 * f64::from(exponents[row as usize / 3]).exp2();
        let shape = [3 * exponents.len() as i64, width];
        let value = |i: u64| size(i / width as u64) * patterns[(i / width as u64) as usize % 3](i % width as u64);
        for centres in [false, true] {
            let (x, ones) = (filled(element, &shape, value), filled(element, &[width], |_| 1.0));
            let expected = by_row(&x, |row| {
                let size = row.iter().fold(f64::MIN_POSITIVE, |most: f64, x| most.max(x.abs()));
                let shifted: Vec<_> = row.iter().map(|x| x / 2.0 - if centres { row[0] / 2.0 } else { 0.0 }).collect();
                let shifted: Vec<_> = shifted.iter().map(|x| x / size * 2.0).collect();
                let centre = if centres { mean(shifted.iter().copied()) } else { 0.0 };
                let root = (mean(shifted.iter().map(|x| (x - centre).powi(2))) + eps / size / size).sqrt();
                shifted.iter().map(|x| (x - centre) / root + f64::from(centres)).collect()
            });
            match centres {
                true => call("layer_norm", &[&x, &ones, &ones, &x], &[("eps", eps.into())]),
                false => call("rms_norm", &[&x, &ones, &x], &[("eps", eps.into())]),
            }
            assert_close(&x, &expected, if element == F64 { 1e-12 } else { 1e-5 });
        }
    }
}

fn a_row_does_not_depend_on_its_neighbours() {
    let (plain, vector) = (numbers(&random(F32, &[70, 96])), random(F32, &[96]));
    let [alone, beside] = [1.0, 1e30].map(|size| {
        let x = filled(F32, &[70, 96], |i| plain[i as usize] * if i / 96 % 2 == 0 { 1.0 } else { size });
        call("layer_norm", &[&x, &vector, &vector, &x], &[("tile_rows", 32.into()), ("warpgroups", 2.into())]);
        numbers(&x)
    });
    assert!(alone.chunks(96).step_by(2).eq(beside.chunks(96).step_by(2)));
    assert!(alone.iter().zip(beside).all(|(small, huge)| (small - huge).abs() < 1e-4));
}

fn softmax_takes_the_whole_range() {
    let x = filled(F32, &[3, 40], |i| [3e38, 1e-42, -3e38][i as usize / 40] * if i % 4 == 0 { 1.0 } else { -1.0 });
    let expected = by_row(&x, softmax);
    call("softmax", &[&x, &x], &[]);
    assert_close(&x, &expected, 0.0);
}

fn quantisation_fills_the_range_of_each_row() {
    let zeros = filled(F32, &[2, 96], |_| 0.0);
    for (x, to, largest) in [
        (random(BF16, &[5, 768]), F8E4M3, 448.0f32),
        (random(F16, &[2, 9000]), F8E5M2, 57344.0),
        (random(BF16, &[1, 50257]), F8E4M3, 448.0),
        (zeros, F8E4M3, 448.0),
        (filled(F32, &[3, 96], |i| [1e-35, 1e-39, 3e36][i as usize / 96] * (i % 96) as f64), F8E4M3, 448.0),
    ] {
        let (out, scales) = (poisoned(to, x.extents()), poisoned(F32, &x.extents()[..1]));
        call("quantize_fp8", &[&x, &out, &scales], &[]);
        let scale = |row: &[f64]| match row.iter().fold(0f32, |most, x| most.max(x.abs() as f32)) {
            0.0 => 1e-30 / largest,
            most => (most / largest).max(f32::MIN_POSITIVE),
        };
        let quantise = |row: &[f64]| {
            let inverse = 1.0 / scale(row);
            let scaled = row.iter().map(|&x| (x as f32 * inverse).clamp(-largest, largest));
            scaled.map(|x| Scalar::rounded(to, x.into()).to_f64()).collect()
        };
        assert_close(&scales, &by_row(&x, |row| vec![scale(row).into()]), 0.0);
        assert_close(&out, &by_row(&x, quantise), 0.0);
    }
}

/// With tiles of 16 columns, the row has so many that each part is several.
fn long_rows_run_in_place_with_or_without_scratch_space() {
    for (width, room, options) in [(33000, 100, &[][..]), (33000, 0, &[]), (8300, 600, &[("tile_columns", 16.into())])]
    {
        let x = filled(F32, &[width], |i| if i < 5000 { f64::NEG_INFINITY } else { (i % 17) as f64 });
        let (expected, workspace) = (by_row(&x, softmax), poisoned(F32, &[room]));
        call("softmax", &[&x, &x, &workspace], options);
        assert_close(&x, &expected, 0.0);
        assert_ne!(numbers(&workspace).first(), Some(&320.0));
    }
}

fn the_parts_of_a_row_may_differ_in_size() {
    let size = |i: u64| [0.0, 1e-30, 1.0, 1e25, 3e25][(i / 4096 % 5) as usize];
    let (x, ones) = (filled(F32, &[33000], |i| size(i) * (1 + i % 3) as f64), filled(F32, &[33000], |_| 1.0));
    let expected = layer_norm(&numbers(&x), &numbers(&ones), &numbers(&ones));
    call("layer_norm", &[&x, &ones, &ones, &x], &[]);
    assert_close(&x, &expected, 1e-6);
}

/// The second row takes the careful path, which reads both inputs again.
fn a_norm_adds_a_residual() {
    for shape @ [_, width] in [[40, 96], [2, 33000]] {
        let residual = filled(BF16, &shape, |i| (i % 5) as f64 * if i as i64 / width == 1 { 1e30 } else { 1.0 });
        let (x, weight, sum) = (random(BF16, &shape), random(F32, &[width]), poisoned(BF16, &shape));
        let [added, normed] = [(); 2].map(|()| poisoned(BF16, &shape));
        call("binary", &[&x, &residual, &added], &[("op", "add".into())]);
        call("rms_norm", &[&added, &weight, &normed], &[]);
        call("add_rms_norm", &[&x, &residual, &weight, &x, &sum], &[]);
        assert!(numbers(&sum) == numbers(&added) && numbers(&x) == numbers(&normed), "{x:?}");
    }
}
