//! The types of MXFP4 and the casts that scale, on every bit pattern, against tables of their values.

use mgpu::Element::{self, BF16, F4E2M1, F8E4M3, F8E8M0, F16, F32, F64, I8, I32, I64};
use mgpu::Scalar;
use mgpu::builder::{Builder, Semantics, slice};

use super::{
    encoding::{self, FLOATS, Rounding, samples, signed, wrap},
    lanes::{Call, all_pairs, evaluate},
};
use crate::harness::{array, build, run, values, zeros};

tests![
    both_widen,
    floats_narrow_to_both,
    integers_round_once,
    scaled_up,
    scaled_down,
    arithmetic_goes_through_f32,
    words_of_weights_widen,
    views_of_half_bytes,
    nothing_reduces_or_sorts_them
];

const TYPES: [Element; 2] = [F4E2M1, F8E8M0];

/// The value of a code without a sign. The last of e8m0 is taken for 2^128.
fn magnitude(element: Element, code: u64) -> f64 {
    if element == F4E2M1 {
        [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code as usize]
    } else {
        2f64.powi(code as i32 - 127)
    }
}

fn last_code(element: Element) -> u64 {
    if element == F4E2M1 { 7 } else { 255 }
}

fn decode(element: Element, bits: u64) -> f64 {
    match element {
        F4E2M1 => magnitude(element, bits & 7) * if bits < 8 { 1.0 } else { -1.0 },
        F8E8M0 if bits == 255 => f64::NAN,
        F8E8M0 => magnitude(element, bits),
        _ => encoding::decode(element, bits),
    }
}

fn round(element: Element, value: f64, rounding: Rounding) -> u64 {
    if !element.is_microscaling() {
        return encoding::round(element, value, rounding);
    }
    let (size, negative, last) = (value.abs(), element == F4E2M1 && value.is_sign_negative(), last_code(element));
    let inner = (1..last).take_while(|&code| magnitude(element, code) <= size).count() as u64;
    let [below, above] = [inner, inner + 1].map(|code| magnitude(element, code));
    let (middle, is_odd) = (below.midpoint(above), element == F8E8M0 || inner % 2 == 1);
    let outwards = match rounding {
        _ if value.is_nan() => return last,
        Rounding::Saturating if element == F8E8M0 && inner + 1 == last => false,
        _ if value.is_infinite() || element == F4E2M1 && size >= above => true,
        Rounding::NearestEven | Rounding::Saturating => size > middle || size == middle && is_odd,
        Rounding::NearestAway => size >= middle,
        Rounding::Downward => size > below && negative,
        Rounding::Upward => size > below && !negative,
        Rounding::TowardZero => false,
    };
    inner + u64::from(outwards) + 8 * u64::from(negative)
}

fn nearest(element: Element, value: f64) -> u64 {
    round(element, value, Rounding::NearestEven)
}

fn rounded(element: Element, value: f64) -> f64 {
    decode(element, nearest(element, value))
}

/// `exact` gives the number that each call rounds, in its own way, from the numbers of the operands.
fn check(columns: &[(Element, &[u64])], calls: &[(Call, Rounding)], exact: impl Fn(&Call, &[f64]) -> f64) {
    let ops: Vec<_> = calls.iter().map(|(call, _)| call.clone()).collect();
    for ((call, rounding), found) in calls.iter().zip(evaluate(columns, "", &ops)) {
        for (i, found) in found.into_iter().enumerate() {
            let operands: Vec<_> = columns.iter().map(|&(element, column)| decode(element, column[i])).collect();
            let (to, value) = (call.results[0], exact(call, &operands));
            let [found, wanted] = [found, round(to, value, *rounding)].map(|bits| decode(to, bits));
            // The sign of a NaN is unspecified, and so is that of the 6 that it becomes.
            let found = if value.is_nan() { found.abs() } else { found };
            let is_same = found.to_bits() == wanted.to_bits() || found.is_nan() && wanted.is_nan();
            assert!(is_same, "{call} of {operands:?} is {found}, not {wanted}");
        }
    }
}

fn plain(op: &str, from: &[Element], to: Element) -> (Call, Rounding) {
    (Call::new(op, from, &[to]), Rounding::NearestEven)
}

fn in_every_mode(op: &str, from: &[Element], to: Element) -> Vec<(Call, Rounding)> {
    use Rounding::*;
    let call = |mode| (Call::new(op, from, &[to]).with(format!("roundingmode = {} : i32", mode as u8)), mode);
    [NearestEven, Downward, Upward, TowardZero, NearestAway].map(call).into()
}

fn codes(element: Element) -> Vec<u64> {
    samples(element, if element.bits() <= 16 { 1 << 16 } else { 500 })
}

fn wider_than(from: Element) -> impl Iterator<Item = Element> {
    FLOATS.into_iter().chain(TYPES).filter(move |to| to.bits() > from.bits())
}

fn both_widen() {
    for from in TYPES {
        let calls: Vec<_> = wider_than(from).map(|to| plain("arith.extf", &[from], to)).collect();
        check(&[(from, &codes(from))], &calls, |_, x| x[0]);
        for code in codes(from) {
            assert_eq!(Scalar::from_bits(from, code).to_f64().to_bits(), decode(from, code).to_bits());
        }
    }
}

/// The values of `to`, the points halfway between them, and the neighbours of both in `from`, with either sign.
fn around_ties(from: Element, to: Element) -> Vec<u64> {
    let points = (0..last_code(to))
        .flat_map(|code| [code, code + 1].map(|other| magnitude(to, code).midpoint(magnitude(to, other))));
    let points = points.flat_map(|point| [point, -point]).map(|point| i128::from(nearest(from, point)));
    points.flat_map(|point| [-1, 0, 1].map(|step| wrap(from, point + step))).collect()
}

fn floats_narrow_to_both() {
    for to in TYPES {
        for from in wider_than(to) {
            let mut calls = in_every_mode("arith.truncf", &[from], to);
            calls.push((Call::new("mgpu.saturate", &[from], &[to]), Rounding::Saturating));
            let column = [codes(from), around_ties(from, to)].concat();
            check(&[(from, &column)], &calls, |_, x| x[0]);
            for value in column.into_iter().map(|bits| decode(from, bits)).filter(|value| !value.is_nan()) {
                assert_eq!(Scalar::rounded(to, value).bits(), nearest(to, value), "{value} to {to}");
            }
        }
    }
}

fn integers_round_once() {
    for from in [I8, I32, I64] {
        let ties = (2..from.bits() - 2).flat_map(|shift| [-1, 0, 1].map(|step| wrap(from, (3 << shift) + step)));
        let column: Vec<_> = samples(from, 256).into_iter().chain(ties).collect();
        let calls = TYPES.map(|to| Call::new("arith.sitofp", &[from], &[to]));
        for (to, found) in TYPES.into_iter().zip(evaluate(&[(from, &column)], "", &calls)) {
            for (value, found) in column.iter().map(|&bits| signed(from, bits)).zip(found) {
                // No tie lies among the bits that are cut off here.
                let held = if value.abs() >> 53 == 0 { value } else { value / 4096 * 4096 };
                assert_eq!(found, nearest(to, held as f64), "{value} to {to}");
            }
        }
    }
}

fn scaled_up() {
    for (from, scale) in [(F4E2M1, F8E8M0), (F8E4M3, F8E8M0), (F4E2M1, F32)] {
        let (xs, scales) = all_pairs(&codes(from), &codes(scale));
        let calls: Vec<_> = wider_than(from).map(|to| plain("arith.scaling_extf", &[from, scale], to)).collect();
        check(&[(from, &xs), (scale, &scales)], &calls, |call, x| {
            let power = rounded(F8E8M0, x[1]);
            x[0] * if call.results[0] == F16 { rounded(F16, power) } else { power }
        });
    }
}

fn scaled_down() {
    for from in [F16, BF16, F32, F64] {
        let (xs, scales) = all_pairs(&[samples(from, 24), around_ties(from, F4E2M1)].concat(), &codes(F8E8M0));
        let calls = [F4E2M1, F8E4M3].map(|to| in_every_mode("arith.scaling_truncf", &[from, F8E8M0], to)).concat();
        check(&[(from, &xs), (F8E8M0, &scales)], &calls, |_, x| rounded(from, x[0] / rounded(from, x[1])));
    }
}

fn arithmetic_goes_through_f32() {
    for element in TYPES {
        let (xs, ys) = all_pairs(&codes(element), &codes(element));
        let calls = ["arith.addf", "arith.mulf", "math.copysign"].map(|op| plain(op, &[element; 2], element));
        check(&[(element, &xs), (element, &ys)], &calls, |call, x| match &call.op[..] {
            "arith.addf" => x[0] + x[1],
            "arith.mulf" => x[0] * x[1],
            _ => x[0].copysign(x[1]),
        });
    }
}

/// Every byte at each place in a word, as a product of MXFP4 weights reads them.
fn words_of_weights_widen() {
    let (bytes, scales) = (array(&[64, 16], |i| (i / 4 + i % 4 * 67) as i8), array(&[64, 1], |i| (120 + i % 13) as i8));
    for to in [F16, BF16] {
        let kernel = build(Semantics::Warpgroup, |b| {
            let weights = b.array(I8, &[64, 16]).load().bitcast(F4E2M1);
            let scales = b.array(I8, &[64, 1]).load().bitcast(F8E8M0);
            b.array(F32, &[64, 32]).store(weights.scaled_cast(scales, to).cast(F32));
        });
        let out = zeros(F32, &[64, 32]);
        run(&kernel, &[1], args![&bytes, &scales, &out]);
        let nibbles = values::<u8>(&bytes).into_iter().flat_map(|byte| [byte & 15, byte >> 4]);
        let scaled = |(i, code): (u64, u8)| (decode(F4E2M1, code.into()) * decode(F8E8M0, 120 + i / 32 % 13)) as f32;
        let expected = (0..).zip(nibbles).map(scaled).map(f32::to_bits);
        assert!(values::<f32>(&out).into_iter().map(f32::to_bits).eq(expected), "{to}");
    }
}

/// Single elements are loaded, padded, exchanged between warps and stored.
fn views_of_half_bytes() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let (x, out) = (b.array(F4E2M1, &[31, 33]), b.array(F4E2M1, &[17, 31]));
        let tile = x.view([slice(0, 1, 31), slice(1, 2, 17)]).padded(-1.5).load();
        let buffer = b.alloc(F4E2M1, &[17, 31]);
        buffer.store(tile.transpose(&[1, 0]));
        buffer.copy_to(out);
    });
    let (x, out) = (zeros(F4E2M1, &[31, 33]), zeros(F4E2M1, &[17, 31]));
    x.fill(|i| Scalar::from_bits(F4E2M1, i % 13)).unwrap();
    run(&kernel, &[1], args![&x, &out]);
    let expected = (0..17 * 31).map(|i| if i / 31 == 16 { 11 } else { ((i % 31 * 33 + i / 31 * 2 + 1) % 13) as u8 });
    assert!(out.to_bytes().unwrap().into_iter().eq(expected));
}

fn nothing_reduces_or_sorts_them() {
    for element in TYPES {
        for is_sort in [false, true] {
            let b = Builder::new("refused", Semantics::Block);
            let x = b.array(element, &[64]);
            x.store(if is_sort {
                x.load().sort(0, mgpu::builder::SortOrder::Ascending)
            } else {
                x.load().reduce_max(0).broadcast(&[64])
            });
            assert!(b.finish().unwrap_err().to_string().contains(element.name()));
        }
    }
}
