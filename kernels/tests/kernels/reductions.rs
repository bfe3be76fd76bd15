use mgpu::Element::{BF16, F16, F32, F64, I8, I16, I32, I64};
use mgpu::{Array, Element};

use crate::data::{assert_close, by_row, call, filled, numbers, permuted, poisoned, random};
use crate::harness::{DEVICE, ok};

tests![
    sums_keep_the_sign_of_zero,
    rows_of_any_width_reduce,
    columns_reduce,
    columns_reduce_at_any_pitch,
    a_workspace_lets_blocks_share_the_axis,
    a_call_finds_its_output_and_its_scratch,
    an_empty_sum_is_zero,
    argmax_finds_the_first_largest,
    argmax_prefers_nan_and_copes_with_the_lowest_value,
    cumsum_carries_across_tiles,
    cumsum_joins_any_count_of_tiles,
];

fn reference(op: &str) -> impl Fn(&[f64]) -> Vec<f64> {
    let combine: fn(f64, f64) -> f64 = match op {
        "sum" => |x, y| x + y,
        "min" => f64::min,
        _ => f64::max,
    };
    move |row| Vec::from_iter(row.iter().copied().reduce(combine))
}

fn first_largest(row: &[f64]) -> Vec<f64> {
    let largest = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let position = row.iter().position(|x| x.is_nan()).or(row.iter().position(|&x| x == largest));
    Vec::from_iter(position.map(|position| position as f64))
}

fn rows_of_any_width_reduce() {
    let cases = [
        ("sum", I8, I64, [5, 4096]),
        ("sum", I8, I64, [2, 50257]),
        ("sum", BF16, F32, [37, 96]),
        ("max", I8, I8, [11, 768]),
        ("max", BF16, BF16, [2, 32768]),
        ("min", I64, I64, [3, 1111]),
        ("min", F32, F32, [300, 3]),
    ];
    for (op, from, to, shape) in cases {
        let (x, out) = (random(from, &shape), poisoned(to, &shape[..1]));
        call("reduce", &[&x, &out], &[("op", op.into())]);
        assert_close(&out, &by_row(&x, reference(op)), 1e-4);
    }
}

fn columns_reduce() {
    for (op, from, to) in [("sum", BF16, F32), ("sum", I8, I64), ("max", I16, I16)] {
        let (x, out) = (random(from, &[2, 75, 136]), poisoned(to, &[2, 136]));
        call("reduce", &[&x, &out], &[("op", op.into()), ("axis", (-2).into())]);
        assert_close(&out, &by_row(&permuted(&x, &[0, 2, 1]), reference(op)), 1e-4);
    }
}

fn columns_reduce_at_any_pitch() {
    for (element, width) in
        [(BF16, 3), (BF16, 33), (BF16, 50), (BF16, 601), (F16, 130), (F32, 447), (F64, 75), (I8, 101)]
    {
        let x = random(element, &[70, width]);
        let columns = permuted(&x, &[1, 0]);
        let [sums, largest] = [if element.is_float() { F32 } else { I64 }, element].map(|to| poisoned(to, &[width]));
        for (op, out) in [("sum", sums), ("max", largest)] {
            call("reduce", &[&x, &out], &[("op", op.into()), ("axis", 0.into())]);
            assert_close(&out, &by_row(&columns, reference(op)), 1e-4);
        }
        let positions = poisoned(I64, &[width]);
        call("argmax", &[&x, &positions], &[("axis", 0.into())]);
        assert_close(&positions, &by_row(&columns, first_largest), 0.0);
    }
}

fn a_workspace_lets_blocks_share_the_axis() {
    for (op, axis, shape) in [("sum", 0, [700, 96]), ("max", 1, [2, 50257])] {
        let (x, workspace) = (random(F32, &shape), poisoned(F32, &[300]));
        let out = poisoned(F32, &[shape[1 - axis]]);
        call("reduce", &[&x, &out, &workspace], &[("op", op.into()), ("axis", (axis as i64).into())]);
        assert_close(&out, &by_row(&permuted(&x, &[1 - axis, axis]), reference(op)), 1e-4);
        assert_ne!(numbers(&workspace)[0], 320.0);
    }
}

fn a_call_finds_its_output_and_its_scratch() {
    let (reduce, x, sum) = (ok(mgpu_kernels::entry("reduce")), random(F32, &[2, 50257]), [("op", "sum".into())]);
    let outputs = ok(reduce.call(*DEVICE, &[Some((&x).into())], &sum));
    assert_close(&outputs[0], &by_row(&x, reference("sum")), 1e-2);

    let (arrays, empty) = ([x.as_arg(), outputs[0].as_arg()], poisoned(F32, &[0]));
    let prepared = ok(reduce.prepare(None, &arrays.map(|array| Some(array.into())), &sum));
    assert!(prepared.scratch().is_some_and(|scratch| scratch.element == F32 && scratch.length >= 4));
    assert_eq!(prepared.with_scratch(256).launches().len(), 2);
    for arrays in [&arrays[..], &[arrays[0], arrays[1], empty.as_arg()]] {
        assert_eq!(ok(reduce.plan(None, arrays, &sum)).launches().len(), 1);
    }
}

fn an_empty_sum_is_zero() {
    let out = poisoned(F32, &[3]);
    call("reduce", &[&ok(Array::zeros(F32, &[3, 0])), &out], &[("op", "sum".into())]);
    assert_eq!(numbers(&out), [0.0; 3]);
}

fn argmax_finds_the_first_largest() {
    for (element, axis, shape) in
        [(BF16, 1, [2, 50257]), (I8, 1, [9, 768]), (F32, 1, [37, 96]), (I8, 0, [300, 40]), (F64, 0, [900, 3])]
    {
        let (x, out) = (random(element, &shape), poisoned(I64, &[shape[1 - axis]]));
        call("argmax", &[&x, &out], &[("axis", (axis as i64).into())]);
        assert_eq!(numbers(&out), by_row(&permuted(&x, &[1 - axis, axis]), first_largest), "{x:?}");
    }
}

fn argmax_prefers_nan_and_copes_with_the_lowest_value() {
    let value = |row, column| match (row, column) {
        (0, _) => f64::NEG_INFINITY,
        (1, 70 | 75 | 140) => f64::NAN,
        (1, 3) => f64::INFINITY,
        (2, 5) => -0.0,
        (2, 6) => 0.0,
        _ => -1.0,
    };
    let crosswise = permuted(&filled(F16, &[150, 3], |n| value(n % 3, n / 3)), &[1, 0]);
    for x in [filled(F16, &[3, 150], |n| value(n / 150, n % 150)), crosswise] {
        // With the narrow tile, blocks share each row.
        for columns in [64, 16] {
            let out = poisoned(I32, &[3]);
            call("argmax", &[&x, &out], &[("tile_rows", 4.into()), ("tile_columns", i64::into(columns))]);
            assert_eq!(numbers(&out), [0.0, 70.0, 5.0]);
        }
    }
}

fn cumsum_carries_across_tiles() {
    let running = |row: &[f64]| {
        let add = |sum: &mut f64, x: &f64| {
            *sum += x;
            Some(*sum)
        };
        row.iter().scan(0.0, add).collect()
    };
    let cases: [(Element, Element, usize, _); 7] = [
        (I8, I32, 1, [2, 9001]),
        (BF16, F32, 1, [7, 768]),
        (F64, F64, 1, [19, 96]),
        (F32, F32, 0, [70, 50]),
        (I64, I64, 1, [1, 70000]),
        (F16, F32, 0, [2100, 3]),
        (I16, I64, 0, [300, 140]),
    ];
    for (from, to, axis, shape) in cases {
        let (x, out) = (random(from, &shape), poisoned(to, &shape));
        call("cumsum", &[&x, &out], &[("axis", (axis as i64).into())]);
        let [x, out] = [x, out].map(|array| permuted(&array, &[1 - axis, axis]));
        assert_close(&out, &by_row(&x, running), 2e-4);
    }
}

/// With such small tiles, their totals are added in each of the three ways. Every sum is exact.
fn cumsum_joins_any_count_of_tiles() {
    for width in [500, 1000, 8300] {
        let x = filled(F32, &[width], |i| [1.0, 3.0][i as usize % 2]);
        call("cumsum", &[&x, &x], &[("tile_rows", 1.into()), ("tile_columns", 8.into())]);
        assert_close(&x, &Vec::from_iter((1..=width).map(|count| (count / 2 * 4 + count % 2) as f64)), 0.0);
    }
}

fn sums_keep_the_sign_of_zero() {
    let signs = |array: &Array| numbers(array).iter().map(|x| 1.0 / x).collect::<Vec<_>>();
    for (width, expected) in [(37, f64::NEG_INFINITY), (0, f64::INFINITY)] {
        let (x, out) = (filled(F32, &[2, width], |_| -0.0), poisoned(F32, &[2]));
        call("reduce", &[&x, &out], &[("op", "sum".into())]);
        assert_eq!(signs(&out), [expected; 2]);
        call("cumsum", &[&x, &x], &[]);
        assert_eq!(signs(&x), vec![expected; 2 * width as usize]);
    }
}
