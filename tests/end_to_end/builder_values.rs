//! What the builder's operations on values compute, against plain Rust.

use mgpu::builder::{Element::*, Semantics::Warpgroup, *};
use mgpu::{Array, Native};

use crate::harness::{array, build, noise, run, values, zeros};

tests![
    integer_operators_match_rust,
    comparisons_follow_the_sign_and_nan,
    casts_match_rust,
    saturation_stops_at_the_largest_value,
    softmax_of_rows_of_any_width,
    reductions_over_any_axes,
    scans_with_and_without_the_element,
    argmax_by_a_combiner,
    products_in_einstein_notation,
    elements_move_as_in_numpy,
];

/// Loads each input whole, and gives the contents of each value that `compute` makes of them.
#[track_caller]
fn evaluate<T: Native>(inputs: &[&Array], compute: impl for<'b> FnOnce(&[Value<'b>]) -> Vec<Value<'b>>) -> Vec<Vec<T>> {
    let mut outputs = Vec::new();
    let kernel = build(Warpgroup, |b| {
        let loaded: Vec<_> = inputs.iter().map(|input| b.array(input.element(), input.extents()).load()).collect();
        for result in compute(&loaded) {
            b.array(result.element(), &result.shape()).store(result);
            outputs.push(zeros(result.element(), &result.shape()));
        }
    });
    run(&kernel, &[1], &inputs.iter().copied().chain(&outputs).map(Into::into).collect::<Vec<_>>());
    outputs.iter().map(values).collect()
}

/// For each of `N` results, its value at each position.
fn table<T: Copy, const N: usize>(count: usize, results: impl Fn(usize) -> [T; N]) -> Vec<Vec<T>> {
    (0..N).map(|result| (0..count).map(|position| results(position)[result]).collect()).collect()
}

fn integer_operators_match_rust() {
    let x = array(&[200], |n| noise(n) as i16);
    let found = evaluate::<i16>(&[&x], |v| {
        let (x, u) = (v[0], v[0].unsigned());
        vec![
            3 - x * 5,
            x / -7,
            x % 7,
            u / 7,
            u % 40000,
            x >> 3,
            u >> 3,
            !x & 0xff00 | 1,
            -x ^ (x << 2),
            x.clamp(-9, 900),
            u.max(9),
            x.div_floor(7),
        ]
    });
    let x = values::<i16>(&x);
    let expected = table(200, |i| {
        let (x, u) = (x[i], x[i] as u16);
        [
            3i16.wrapping_sub(x.wrapping_mul(5)),
            x / -7,
            x % 7,
            (u / 7) as i16,
            (u % 40000) as i16,
            x >> 3,
            (u >> 3) as i16,
            !x & -256 | 1,
            x.wrapping_neg() ^ (x << 2),
            x.clamp(-9, 900),
            u.max(9) as i16,
            x.div_euclid(7),
        ]
    });
    assert_eq!(found, expected);
}

fn comparisons_follow_the_sign_and_nan() {
    let (floats, bytes) = ([f32::NAN, -1.0, 0.0, 1.0], [-128i8, -1, 0, 1]);
    let found = evaluate::<i8>(&[&array(&[4], |n| floats[n as usize]), &array(&[4], |n| bytes[n as usize])], |v| {
        let (f, i) = (v[0], v[1]);
        let of_floats = [f.lt(0), f.le(0), f.gt(0), f.ge(0), f.eq(0), f.ne(0), f.max(0).is_nan(), f.cast(I1)];
        let of_integers =
            [i.lt(0), i.unsigned().gt(128), i.lt(0).lt(i.ne(0)), !i.eq(255), i.ge(0).select(true, f.lt(0))];
        of_floats.into_iter().chain(of_integers).map(|truth| truth.cast(I8)).collect()
    });
    let expected = table(4, |n| {
        let (f, i) = (floats[n], bytes[n]);
        [
            f < 0.0,
            f <= 0.0,
            f > 0.0,
            f >= 0.0,
            f == 0.0,
            f != 0.0,
            f.is_nan(),
            f != 0.0,
            i < 0,
            i as u8 > 128,
            i > 0,
            i != -1,
            i >= 0 || f < 0.0,
        ]
        .map(i8::from)
    });
    assert_eq!(found, expected);
}

fn casts_match_rust() {
    let x = array(&[130], |n| noise(n) as i32);
    let found = evaluate::<f64>(&[&x], |v| {
        let (x, byte) = (v[0], v[0].cast(I8));
        let as_index = x.unsigned().cast(Index);
        let results = [
            x.cast(F32),
            x.unsigned().cast(F32),
            byte,
            byte.unsigned().cast(I64),
            as_index,
            (x.cast(F64) / 3).cast(Index),
        ];
        let exact = [byte.cast(F16).cast(BF16), x.cast(F32).bitcast(I32)];
        results.into_iter().chain(exact).map(|result| result.cast(F64)).collect()
    });
    let x = values::<i32>(&x);
    let expected = table(130, |i| {
        let x = x[i];
        [
            f64::from(x as f32),
            f64::from(x as u32 as f32),
            f64::from(x as i8),
            f64::from(x as u8),
            f64::from(x as u32),
            f64::from(x / 3),
            f64::from(x as i8),
            f64::from((x as f32).to_bits() as i32),
        ]
    });
    assert_eq!(found, expected);
}

fn saturation_stops_at_the_largest_value() {
    let x = array(&[4], |n| [1e6, f32::NEG_INFINITY, 0.5, 449.0][n as usize]);
    let found = evaluate::<f32>(&[&x], |v| vec![v[0].saturate(F8E4M3).cast(F32), v[0].cast(F16).cast(F32)]);
    assert_eq!(found, [[448.0, -448.0, 0.5, 448.0], [f32::INFINITY, f32::NEG_INFINITY, 0.5, 449.0]]);
}

fn softmax_of_rows_of_any_width() {
    for width in [1, 96, 700] {
        let x = array(&[3, width], |n| (noise(n) % 2000) as f32 / 100.0 + 80.0);
        let found = evaluate::<f32>(&[&x], |v| {
            let softmax = || {
                let e = (v[0] - v[0].reduce_max(keep(1))).exp();
                e / e.sum(keep(1))
            };
            vec![softmax(), v[0].builder().approximate(softmax)]
        });
        let softmax = |row: &[f32]| {
            let total: f64 = row.iter().map(|&x| f64::from(x).exp()).sum();
            row.iter().map(|&x| f64::from(x).exp() / total).collect::<Vec<_>>()
        };
        let expected: Vec<_> = values(&x).chunks(width as usize).flat_map(softmax).collect();
        for (&found, expected) in found.iter().flat_map(|result| result.iter().zip(&expected)) {
            assert!((f64::from(found) / expected - 1.0).abs() < 1e-5, "width {width}: {found} for {expected}");
        }
    }
}

fn reductions_over_any_axes() {
    let x = array(&[3, 5, 40], |n| noise(n) as i32 >> 12);
    let found = evaluate::<i32>(&[&x], |v| {
        vec![
            v[0].sum(..),
            v[0].reduce_min([2, 0]),
            v[0].reduce(Combine::MaxUnsigned, keep(2)),
            v[0].gt(500_000).reduce_max(2).cast(I32),
        ]
    });
    let x = values::<i32>(&x);
    let rows = || x.chunks(40);
    assert_eq!(found[0], [x.iter().sum::<i32>()]);
    assert_eq!(found[1], (0..5).map(|j| *rows().skip(j).step_by(5).flatten().min().unwrap()).collect::<Vec<_>>());
    assert_eq!(found[2], rows().map(|row| *row.iter().max_by_key(|&&x| x as u32).unwrap()).collect::<Vec<_>>());
    assert_eq!(found[3], rows().map(|row| row.iter().any(|&x| x > 500_000).into()).collect::<Vec<i32>>());
}

fn scans_with_and_without_the_element() {
    let x = array(&[300], |n| (noise(n) % 100) as i32 - 50);
    let found = evaluate::<i32>(&[&x], |v| {
        vec![
            v[0].scan(Combine::Add, 0),
            v[0].exclusive_scan(Combine::Max, 0),
            v[0].reshape(&[3, 100]).exclusive_scan(Combine::Add, 0),
        ]
    });
    let x = values::<i32>(&x);
    let expected = table(300, |i| {
        [x[..=i].iter().sum(), x[..i].iter().copied().fold(i32::MIN, i32::max), x[i % 100..i].iter().step_by(100).sum()]
    });
    assert_eq!(found, expected);
}

fn argmax_by_a_combiner() {
    let x = array(&[4, 200], |n| (noise(n) % 90) as f32);
    let found = evaluate::<i32>(&[&x], |v| {
        let b = v[0].builder();
        let flat = b.iota(I32, &[4, 1], 0) * 200 + b.iota(I32, &[200], 0);
        let argmax = |axes: Axes| {
            b.reduce((v[0], flat), axes, |(x, i), (y, j)| {
                let first = x.gt(y) | (x.eq(y) & i.lt(j));
                (first.select(x, y), first.select(i, j))
            })
        };
        vec![argmax(keep(1)).1, argmax((..).into()).1]
    });
    let x = values::<f32>(&x);
    let argmax = |start: usize, count| (start..start + count).min_by_key(|&i| -x[i] as i32).unwrap() as i32;
    assert_eq!(found, [(0..4).map(|row| argmax(row * 200, 200)).collect(), vec![argmax(0, 800)]]);
}

fn products_in_einstein_notation() {
    let (a, c) = (array(&[6, 10], |n| (noise(n) % 9) as f32 - 4.0), array(&[7, 10], |n| (noise(-n) % 9) as f32));
    let found = evaluate::<f32>(&[&a, &c], |v| {
        let one = v[0].builder().constant(F32, 1);
        vec![v[0].matmul(v[1].transpose(&[1, 0]), one), v[0].cast(F16).contract("mk,nk->mn", v[1].cast(F16), one)]
    });
    let (a, c) = (values::<f32>(&a), values::<f32>(&c));
    assert_eq!(found, table(42, |i| [(0..10).map(|k| a[i / 7 * 10 + k] * c[i % 7 * 10 + k]).sum::<f32>() + 1.0; 2]));
}

fn elements_move_as_in_numpy() {
    let found = evaluate::<i32>(&[&array(&[2, 3], |n| n as i32)], |v| {
        let (x, b) = (v[0], v[0].builder());
        let (one, corner) = (x.extract([0, 1]), x.slice(&[0, 1], &[2, 2]));
        vec![
            x.transpose(&[1, 0]),
            corner,
            x.insert_slice(&[0, 0], corner),
            x.extract([one]),
            x.insert([one], 9),
            b.concat(&[x, corner], 1),
            x.reshape(&[6]).take(5 - b.iota(I8, &[3], 0) * 2),
            x.slice(&[1, 2], &[1, 1]).reshape(&[]).broadcast(&[2]),
            x.cast(I16).reshape(&[6]).bitcast(I32),
        ]
    });
    let expected: [&[i32]; 9] = [
        &[0, 3, 1, 4, 2, 5],
        &[1, 2, 4, 5],
        &[1, 2, 2, 4, 5, 5],
        &[3, 4, 5],
        &[0, 1, 2, 9, 9, 9],
        &[0, 1, 2, 1, 2, 3, 4, 5, 4, 5],
        &[5, 3, 1],
        &[5, 5],
        &[0x1_0000, 0x3_0002, 0x5_0004],
    ];
    assert_eq!(found, expected);
}
