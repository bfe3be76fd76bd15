use mgpu::Element::{BF16, F16, F32, F64, I8, I16, I32, I64};
use mgpu::{Array, Element};
use mgpu_kernels::Error;

use crate::data::{assert_close, call, filled, numbers, permuted, poisoned, random};
use crate::harness::{DEVICE, ok};

tests![
    tables_of_the_highest_ranks,
    copy_follows_any_strides,
    copy_writes_only_its_view,
    transposes_are_exact,
    binary_functions_broadcast,
    unary_functions_work_in_place,
    gelu_keeps_its_digits_in_the_tail,
    rope_rotates_pairs,
    rope_looks_positions_up_and_undoes_itself,
    paged_gather_follows_its_table,
];

fn copy_follows_any_strides() {
    let x = random(F32, &[6000]);
    let views: [(i64, &[i64], &[i64]); 7] = [
        (0, &[2500], &[1]),
        (5999, &[3000], &[-1]),
        (1, &[2100], &[2]),
        (70, &[28, 35], &[210, 2]),
        (500, &[3, 2, 5, 7], &[1, -400, 0, 30]),
        (17, &[], &[]),
        (0, &[4, 0], &[1, 4]),
    ];
    for (offset, extents, strides) in views {
        let (view, out) = (ok(x.view(offset, extents, strides)), poisoned(F64, extents));
        call("copy", &[&view, &out], &[]);
        assert_eq!(numbers(&out), numbers(&view), "{view:?}");
    }
}

fn copy_writes_only_its_view() {
    let (x, whole) = (random(I16, &[9, 50]), poisoned(I16, &[9, 101]));
    call("copy", &[&x, &ok(whole.view(8 * 101 + 99, &[9, 50], &[-101, -2]))], &[]);
    let mut expected = vec![119.0; 9 * 101];
    for (number, value) in numbers(&x).into_iter().enumerate() {
        expected[(8 - number / 50) * 101 + 99 - 2 * (number % 50)] = value;
    }
    assert_eq!(numbers(&whole), expected);
}

fn transposes_are_exact() {
    for (element, [batch, rows, columns]) in [(BF16, [1, 136, 200]), (I8, [2, 65, 67]), (F32, [1, 700, 3])] {
        let (x, out) = (random(element, &[batch, rows, columns]), poisoned(element, &[batch, columns, rows]));
        call("transpose", &[&x, &out], &[]);
        assert_eq!(numbers(&out), numbers(&permuted(&x, &[0, 2, 1])), "{x:?}");
    }
}

fn binary_functions_broadcast() {
    let check = |op: &str, element: Element, reference: fn(f64, f64) -> f64| {
        let (x, y) = (permuted(&random(element, &[45, 37]), &[1, 0]), random(element, &[2, 1, 45]));
        let out = poisoned(element, &[2, 37, 45]);
        call("binary", &[&x, &y, &out], &[("op", op.into())]);
        let (x, y) = (numbers(&x), numbers(&y));
        let expected = (0..2 * x.len()).map(|i| reference(x[i % x.len()], y[i / x.len() * 45 + i % 45]));
        assert_close(&out, &expected.collect::<Vec<_>>(), 1e-7);
    };
    check("add", F32, |x, y| x + y);
    check("sub", I32, |x, y| x - y);
    check("mul", BF16, |x, y| x * y);
    check("div", F64, |x, y| x / y);
    check("min", I8, f64::min);
    check("max", F16, f64::max);
}

fn unary_functions_work_in_place() {
    let check = |op: &str, reference: fn(f64) -> f64| {
        let x = random(F32, &[70]);
        let expected: Vec<_> = numbers(&x).into_iter().map(reference).collect();
        call("unary", &[&x, &x], &[("op", op.into()), ("tile_columns", 128.into())]);
        assert_close(&x, &expected, 1e-6);
    };
    check("neg", |x| -x);
    check("abs", f64::abs);
    check("relu", |x| x.max(0.0));
    check("exp", f64::exp);
    check("log", f64::ln);
    check("sqrt", f64::sqrt);
    check("tanh", f64::tanh);
    check("sigmoid", |x| 1.0 / (1.0 + (-x).exp()));
    check("silu", |x| x / (1.0 + (-x).exp()));
    check("gelu", |x| {
        let density = (0..2000).map(|step| (-(x * (f64::from(step) + 0.5) / 2000.0).powi(2) / 2.0).exp());
        x * (0.5 + density.sum::<f64>() * x / 2000.0 / std::f64::consts::TAU.sqrt())
    });
}

fn gelu_keeps_its_digits_in_the_tail() {
    let cases = [
        (-12.0, -2.131778534493e-32),
        (-6.0, -5.919525870226e-9),
        (-1.0, -0.158655253931),
        (1e-20, 5e-21),
        (-1e30, 0.0),
        (f64::NEG_INFINITY, 0.0),
        (f64::INFINITY, f64::INFINITY),
        (f64::NAN, f64::NAN),
    ];
    let x = filled(F32, &[cases.len() as i64], |i| cases[i as usize].0);
    call("unary", &[&x, &x], &[("op", "gelu".into())]);
    assert_close(&x, &cases.map(|(_, expected)| expected), 0.0);
}

fn rope_rotates_pairs() {
    for (element, shape) in [(BF16, &[2, 5, 3, 128][..]), (F32, &[3, 21, 90]), (F32, &[2, 2, 1100])] {
        let &[.., tokens, heads, width] = shape else { panic!("{shape:?}") };
        let [cos, sin] = [f64::cos, f64::sin].map(|f| filled(F32, &[tokens, width / 2], |number| f(number as f64)));
        let (x, out) = (random(element, shape), poisoned(element, shape));
        call("rope", &[&x, &cos, &sin, &out], &[]);
        let rotate = |(number, pair): (i64, &[f64])| {
            let angle = (number / (heads * width / 2) % tokens * (width / 2) + number % (width / 2)) as f64;
            [pair[0] * angle.cos() - pair[1] * angle.sin(), pair[0] * angle.sin() + pair[1] * angle.cos()]
        };
        assert_close(&out, &(0..).zip(numbers(&x).chunks(2)).flat_map(rotate).collect::<Vec<_>>(), 1e-6);
    }
}

fn rope_looks_positions_up_and_undoes_itself() {
    let places = [7, 0, 30, 7, 12, 29];
    for (style, width, step, apart) in [("pairs", 20, 2, 1), ("halves", 1100, 1, 550)] {
        let [cos, sin] = [f64::cos, f64::sin].map(|f| filled(F32, &[31, width as i64 / 2], |number| f(number as f64)));
        let (x, positions) =
            (random(F32, &[2, 3, 2, width as i64]), filled(I32, &[2, 3], |i| places[i as usize] as f64));
        let (given, mut expected) = (numbers(&x), numbers(&x));
        for (head, pair) in (0..12).flat_map(|head| (0..width / 2).map(move |pair| (head, pair))) {
            let (at, (sin, cos)) =
                (head * width + pair * step, ((places[head / 2] * width / 2 + pair) as f64).sin_cos());
            expected[at] = given[at] * cos - given[at + apart] * sin;
            expected[at + apart] = given[at] * sin + given[at + apart] * cos;
        }
        for (inverse, expected) in [(0, expected), (1, given)] {
            call(
                "rope",
                &[&x, &cos, &sin, &x, &positions],
                &[("style", style.into()), ("inverse", i64::into(inverse))],
            );
            assert_close(&x, &expected, 2e-6);
        }
    }
}

fn paged_gather_follows_its_table() {
    let entries = [4, 0, -1, 2, 2, 1];
    let dense = random(BF16, &[5, 16, 3, 96]);
    for (cache, index) in [(dense, I32), (permuted(&random(BF16, &[5, 3, 7, 20]), &[0, 2, 1, 3]), I64)] {
        let table = filled(index, &[2, 3], |number| entries[number as usize].into());
        let out = poisoned(BF16, &[&[2, 3], &cache.extents()[1..]].concat());
        call("paged_gather", &[&cache, &table, &out], &[]);
        let (all, size) = (numbers(&cache), cache.count() as usize / 5);
        let page =
            |entry: i32| usize::try_from(entry).map_or(vec![0.0; size], |page| all[page * size..][..size].to_vec());
        assert_eq!(numbers(&out), entries.map(page).concat());
    }

    // This many pages that the grid runs through the tiles of each before it goes on to the next.
    let cache = ok(random(F32, &[9000]).view(0, &[7000, 1100], &[1, 1]));
    let (table, out) = (ok(Array::from_slice(&[2], &[6999, 3])), poisoned(F32, &[2, 1100]));
    call("paged_gather", &[&cache, &table, &out], &[]);
    assert_eq!(numbers(&out), [6999, 3].map(|page| numbers(&ok(cache.view(page, &[1100], &[1])))).concat());

    let (cache, table) = (random(F32, &[5, 8]), ok(Array::from_slice(&[1], &[5])));
    let ended = ok(mgpu_kernels::entry("paged_gather")).run(*DEVICE, &[&cache, &table, &poisoned(F32, &[1, 8])], &[]);
    assert!(matches!(ended, Err(Error::Kernel(mgpu::Error::Fault(_)))), "{ended:?}");
}

/// The table is transposed, so that none of its dimensions merge.
fn tables_of_the_highest_ranks() {
    for (rank, page) in [(7, &[3][..]), (8, &[]), (7, &[])] {
        let table = filled(I32, &vec![2; rank], |number| (number % 6) as f64 - 1.0);
        let table = permuted(&table, &(0..rank).rev().collect::<Vec<_>>());
        let cache = filled(F32, &[&[5], page].concat(), |number| number as f64 + 1.0);
        let (out, width) = (poisoned(F32, &[table.extents(), page].concat()), page.iter().product::<i64>());
        call("paged_gather", &[&cache, &table, &out], &[]);
        let page =
            |entry: f64| (1..=width).map(move |i| if entry < 0.0 { 0.0 } else { entry * width as f64 + i as f64 });
        assert_close(&out, &numbers(&table).into_iter().flat_map(page).collect::<Vec<_>>(), 0.0);
    }
}
