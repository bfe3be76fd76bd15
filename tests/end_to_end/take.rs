//! The positions of `mgpu.take`.

use mgpu::builder::{Element::*, *};

use crate::harness::{array, build, fault, run, values, zeros};

tests![a_position_outside_is_a_fault, a_position_outside_gives_the_fill];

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
