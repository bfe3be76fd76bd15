//! The sign of zero, through the patterns that an optimiser takes for something else.

use mgpu::builder::{Element::*, *};

use crate::harness::{array, build, compile, run, values, zeros};

tests![selects_keep_the_sign_of_zero, identities_keep_the_sign_of_zero, a_masked_product_adds_nothing];

const INPUTS: [f32; 5] = [0.0, -0.0, 1.0, -2.0, f32::INFINITY];

fn bits(numbers: Vec<f32>) -> Vec<Option<u32>> {
    numbers.into_iter().map(|x| (!x.is_nan()).then_some(x.to_bits())).collect()
}

/// Each way to choose between two numbers by their order, where one is a constant or known not to be NaN.
fn selects_keep_the_sign_of_zero() {
    let cases: Vec<_> = (0..96).map(|n| (n % 4, n / 4 % 3, n / 12 % 2 == 1, n / 24 % 2 == 1, n / 48 == 1)).collect();
    for element in [F16, BF16, F32, F64] {
        let kernel = build(Semantics::Warpgroup, |b| {
            let (x, y, integer) = (b.array(F32, &[]), b.array(F32, &[96]), b.scalar(I8));
            let x = x.load().cast(element);
            for (i, &(order, other, swapped, crossed, branches)) in cases.iter().enumerate() {
                let other = [b.constant(element, 0.0), b.constant(element, -0.0), integer.cast(element)][other];
                let (p, q) = if swapped { (other, x) } else { (x, other) };
                let holds = [p.lt(q), p.le(q), p.gt(q), p.ge(q)][order];
                let (yes, no) = if crossed { (q, p) } else { (p, q) };
                let chosen = if branches { b.if_else(holds, || yes, || no) } else { holds.select(yes, no) };
                y.view([at(i as i64)]).store(chosen.cast(F32));
            }
        });
        for x in INPUTS {
            let y = zeros(F32, &[96]);
            run(&kernel, &[1], args![&array(&[], |_| x), &y, 0i8]);
            let expected = cases.iter().map(|&(order, other, swapped, crossed, _)| {
                let other = [0.0, -0.0, 0.0][other];
                let (p, q) = if swapped { (other, x) } else { (x, other) };
                if [p < q, p <= q, p > q, p >= q][order] != crossed { p } else { q }
            });
            assert_eq!(bits(values(&y)), bits(expected.collect()), "{x} as {element}");
        }
    }
}

fn identities_keep_the_sign_of_zero() {
    for element in [F16, BF16, F32, F64] {
        let kernel = build(Semantics::Warpgroup, |b| {
            let (source, y) = (b.array(F32, &[DYNAMIC]), b.array(F32, &[14, 70]));
            let x = source.view([slice(0, 1, 70)]).padded(-0.0).load().cast(element);
            let results = [
                x + 0.0,
                x - 0.0,
                0.0 - x,
                -x,
                x * 0.0,
                x.mul_add(1, 0.0),
                x.lt(0).select(-x, x),
                x.le(0).select(0.0 - x, x),
                x.eq(0).select(0, x),
                x.min(0.0),
                x.max(-0.0),
                x.sum(0),
                x.reduce_max(0),
                x.scan(Combine::Add, 0).slice(&[1], &[1]),
            ];
            results.iter().zip(0..).for_each(|(result, row)| y.view([at(row)]).store(result.cast(F32)));
        });
        for (x, length) in INPUTS.into_iter().map(|x| (x, 70)).chain([(-0.0, 3)]) {
            let y = zeros(F32, &[14, 70]);
            run(&kernel, &[1], args![&array(&[length], |_| x), &y]);
            let pick = |condition, yes| if condition { yes } else { x };
            let expected = [
                x + 0.0,
                x,
                0.0 - x,
                -x,
                x * 0.0,
                x + 0.0,
                pick(x < 0.0, -x),
                pick(x <= 0.0, 0.0 - x),
                pick(x == 0.0, 0.0),
                pick(x.is_sign_positive(), 0.0),
                pick(x.is_sign_negative(), -0.0),
                x * 70.0,
                x,
                x + x,
            ];
            assert_eq!(bits(values(&y)), bits(expected.iter().flat_map(|&x| [x; 70]).collect()), "{x} as {element}");
        }
    }
}

fn a_masked_product_adds_nothing() {
    let kernel = compile(
        r#"func.func @k(%x: memref<4xf32>, %y: memref<f32>, %n: index) attributes {mgpu.semantics = "warpgroup"} {
          %v = "mgpu.load"(%x) : (memref<4xf32>) -> vector<4xf32>
          %start = "mgpu.load"(%y) : (memref<f32>) -> f32
          %mask = vector.create_mask %n : vector<4xi1>
          %sum = vector.mask %mask {
            vector.contract {indexing_maps = [affine_map<(k) -> (k)>, affine_map<(k) -> (k)>, affine_map<(k) -> ()>],
                iterator_types = ["reduction"]} %v, %v, %start : vector<4xf32>, vector<4xf32> into f32
          } : vector<4xi1> -> f32
          "mgpu.store"(%sum, %y) : (f32, memref<f32>) -> ()
          return
        }"#,
    );
    let y = array(&[], |_| -0f32);
    run(&kernel, &[1], args![&array(&[4], |_| 1f32), &y, 0i64]);
    assert_eq!(bits(values(&y)), bits(vec![-0.0]));
}
