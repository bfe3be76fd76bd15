//! The positions of `mgpu.take`.

use mgpu::builder::{Element::*, *};

use crate::harness::{array, build, fault, noise, run, values, zeros};

tests![a_position_outside_is_a_fault, a_position_outside_gives_the_fill, known_positions_along_any_axis];

const OUTSIDE: [i64; 4] = [37, -1, 1 << 32, i64::MIN];

fn a_position_outside_is_a_fault() {
    for (semantics, count) in [(Semantics::Warpgroup, 300), (Semantics::Lane, 3)] {
        let kernel = build(semantics, |b| {
            // The layout's padding gets -1, and the result is unused.
            b.iota(I32, &[37], 0).take(b.array(I64, &[count]).load() - 1);
        });
        run(&kernel, &[1], args![&array(&[count], |i| i % 37 + 1)]);
        for position in OUTSIDE {
            let positions = array(&[count], |i| if i + 1 == count { position + 1 } else { 1 });
            let message = fault(&kernel, &[1], args![&positions]).to_string();
            assert!(
                ["out of bounds", "the source of `mgpu.take`"].iter().all(|part| message.contains(part))
                    && message.contains(&format!("index {position} ")),
                "{message}"
            );
        }
    }
}

fn a_position_outside_gives_the_fill() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let (positions, y) = (b.array(I64, &[6]), b.array(I32, &[6]));
        y.store((b.iota(I32, &[37], 0) * 10).take_or(positions.load(), -7));
    });
    let (positions, y) = ([&OUTSIDE[..], &[36, 1]].concat(), zeros(I32, &[6]));
    run(&kernel, &[1], args![&array(&[6], |i| positions[i as usize]), &y]);
    assert_eq!(values::<i32>(&y), [-7, -7, -7, -7, 360, 10]);
}

/// Each formula is run on a value and on numbers.
fn known_positions_along_any_axis() {
    type Formula = (for<'b> fn(Value<'b>, i64) -> Value<'b>, fn(i64, i64) -> i64);
    let formulas: [Formula; 5] = [
        (|i, n| n - 1 - i, |i, n| n - 1 - i),
        (|i, n| (i + 5) % n, |i, n| (i + 5) % n),
        (|i, _| i ^ 1, |i, _| i ^ 1),
        (|i, _| i - 1, |i, _| i - 1),
        (|i, n| i.lt(n / 2).select(i * 2, i >> 1), |i, n| if i < n / 2 { i * 2 } else { i >> 1 }),
    ];
    let tiles = [([8, 128], 1), ([3, 37], 1), ([64, 8], 0), ([1, 600], 1), ([2, 5], 1)];
    for ((shape, axis), (on_values, on_numbers)) in tiles.into_iter().flat_map(|it| formulas.map(|both| (it, both))) {
        let kernel = build(if shape == [2, 5] { Semantics::Lane } else { Semantics::Block }, |b| {
            let positions = on_values(b.iota(I32, &shape, axis), shape[axis]);
            let taken = b.array(I32, &shape).load().take_along(positions, axis, Some((-7).into()));
            b.array(I32, &shape).store(taken);
        });
        let y = zeros(I32, &shape);
        run(&kernel, &[1], args![&array(&shape, |i| noise(i) as i32), &y]);
        let expected = (0..shape[0] * shape[1]).map(|i| {
            let mut at = [i / shape[1], i % shape[1]];
            at[axis] = on_numbers(at[axis], shape[axis]);
            if (0..shape[axis]).contains(&at[axis]) { noise(at[0] * shape[1] + at[1]) as i32 } else { -7 }
        });
        assert_eq!(values::<i32>(&y), Vec::from_iter(expected), "{shape:?} along {axis}");
    }
}
