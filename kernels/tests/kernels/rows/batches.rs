//! A row has the same bits alone and in any batch.

use mgpu::Element::{BF16, F32, F64};
use mgpu::{Array, Element};

use crate::data::{call, filled, numbers, permuted, poisoned, random};
use crate::harness::ok;

/// The first `height` rows of `x`, in new memory with this pitch and so far from an aligned address.
fn placed(x: &Array, height: i64, pitch: i64, start: i64) -> Array {
    let (all, width) = (numbers(x), x.extents()[1]);
    let value = |i: i64| if i >= 0 && i % pitch < width { all[(i / pitch * width + i % pitch) as usize] } else { 0.0 };
    let memory = filled(x.element(), &[height * pitch + start], |i| value(i as i64 - start));
    ok(memory.view(start, &[height, width], &[pitch, 1]))
}

/// The results are f32 or f64, whose bits show every change of order.
fn results(name: &str, x: &Array) -> Vec<f64> {
    let (wide, [height, width]) = (if x.element() == F64 { F64 } else { F32 }, [x.extents()[0], x.extents()[1]]);
    let (out, ones) = (poisoned(wide, &[height, width]), filled(F32, &[width], |_| 1.0));
    let per_row = ok(out.view(0, &[height], &[1]));
    match name {
        "reduce" => call(name, &[x, &per_row], &[("op", "sum".into())]),
        "rms_norm" => call(name, &[x, &ones, &out], &[]),
        "layer_norm" => call(name, &[x, &ones, &ones, &out], &[]),
        _ => call(name, &[x, &out], &[]),
    }
    numbers(if name == "reduce" { &per_row } else { &out })
}

/// Random numbers whose sums round, also where they have few bits.
fn varied(element: Element, shape: [i64; 2]) -> Array {
    let plain = numbers(&random(F64, &shape));
    filled(element, &shape, |i| plain[i as usize] / f64::from(1 << (i * i % 13)))
}

fn check(name: &str, cases: &[(Element, [i64; 2])]) {
    for &(element, shape @ [height, width]) in cases {
        let x = varied(element, shape);
        let together = results(name, &x);
        let each = together.len() / height as usize;
        let last = ok(x.view((height - 1) * width, &[1, width], &[width, 1]));
        assert!(results(name, &placed(&last, 1, width, 0)) == together[together.len() - each..], "{x:?} alone");
        assert!(results(name, &placed(&x, 2, width + 1, 1)) == together[..2 * each], "{x:?} unaligned");
    }
}

const SHORT: &[(Element, [i64; 2])] = &[(BF16, [40, 100]), (F32, [9, 7]), (F32, [5, 768])];
const LONG: &[(Element, [i64; 2])] = &[(BF16, [2, 4097]), (F32, [2, 33000])];

pub fn softmax_does_not_depend_on_the_batch() {
    check("softmax", &[SHORT, LONG].concat());
}

pub fn rms_norm_does_not_depend_on_the_batch() {
    check("rms_norm", &[SHORT, LONG].concat());
}

pub fn layer_norm_does_not_depend_on_the_batch() {
    check("layer_norm", &[SHORT[0], LONG[1]]);
}

pub fn sums_do_not_depend_on_the_batch() {
    check("reduce", &[SHORT, LONG].concat());
    check("cumsum", SHORT);
}

pub fn a_sum_does_not_depend_on_strides_or_tiles() {
    let (x, sum) = (varied(F32, [3000, 5]), ("op", "sum".into()));
    fn tree(terms: &[f64]) -> f32 {
        let (left, right) = terms.split_at(terms.len().next_power_of_two() / 2);
        if left.is_empty() { right[0] as f32 } else { tree(left) + tree(right) }
    }
    let columns = permuted(&x, &[1, 0]);
    let expected: Vec<_> = numbers(&columns).chunks(3000).map(|column| f64::from(tree(column))).collect();
    for x in [placed(&columns, 5, 3000, 0), columns] {
        for tuning in [("blocks", 1), ("blocks", 7), ("tile_columns", 64)] {
            let out = poisoned(F32, &[5]);
            call("reduce", &[&x, &out], &[sum, (tuning.0, i64::into(tuning.1))]);
            assert_eq!(numbers(&out), expected, "{x:?} {tuning:?}");
        }
    }
}

/// An empty workspace leaves each row to one block, as a large batch does.
pub fn a_running_sum_is_the_same_in_one_block_and_in_many() {
    for (shape, axis) in [([2, 13000], 1), ([1000, 3], 0)] {
        let x = varied(F32, shape);
        let [shared, whole] = [1000, 0].map(|room| {
            let (out, workspace) = (poisoned(F32, &shape), poisoned(F32, &[room]));
            call("cumsum", &[&x, &out, &workspace], &[("axis", i64::into(axis))]);
            assert_ne!(numbers(&workspace).first(), Some(&320.0));
            numbers(&out)
        });
        assert!(shared == whole, "{x:?}");
    }
}

pub fn a_column_has_its_running_sum_alone_too() {
    for height in [100, 2500] {
        let x = varied(F32, [height, 6]);
        let first = placed(&ok(x.view(0, &[height, 1], &[6, 1])), height, 1, 0);
        let [together, alone] = [x, first].map(|x| {
            call("cumsum", &[&x, &x], &[("axis", 0.into())]);
            numbers(&x)
        });
        assert!(together.iter().step_by(6).eq(&alone), "{height} rows");
    }
}
