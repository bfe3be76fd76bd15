//! Conversions: from every value of the types of up to 16 bits, and around the ties of the wider ones.

use mgpu::Element::{self, BF16, F16, F32, F64, I1, I4, I8, I32, Index};

use super::{
    encoding::{
        FLOATS, INTEGERS, Rounding, decode, encode, overflow_code, round, same, samples, sign_bit, signed, wrap,
    },
    lanes::{Call, evaluate, vector},
};
use crate::harness::{array, build, noise, run, values, zeros};

tests![
    floats_widen_exactly,
    floats_narrow_once,
    floats_to_integers,
    integers_to_floats,
    pairs_of_nibbles_to_halves,
    integers_resize,
    true_extends_to_minus_one
];

fn inputs(element: Element) -> Vec<u64> {
    samples(element, if element.bits() <= 16 { 1 << 16 } else { 2000 })
}

/// `model` gives the result of the call with that position, or `None` where any value will do.
fn check(from: Element, column: &[u64], calls: &[Call], model: impl Fn(usize, u64) -> Option<u64>) {
    for (i, (call, found)) in calls.iter().zip(evaluate(&[(from, column)], "", calls)).enumerate() {
        for (&x, found) in column.iter().zip(found) {
            let wanted = model(i, x).unwrap_or(found);
            assert!(same(call.results[0], found, wanted), "{call} of {x:#x} is {found:#x}, not {wanted:#x}");
        }
    }
}

fn floats_widen_exactly() {
    for from in FLOATS.into_iter().filter(|&from| from != F64) {
        let wider = FLOATS.into_iter().filter(|to| to.bits() > from.bits());
        let calls: Vec<_> = wider.map(|to| Call::new("arith.extf", &[from], &[to])).collect();
        check(from, &inputs(from), &calls, |i, x| Some(encode(calls[i].results[0], decode(from, x))));
    }
}

/// The values of `to`, the points halfway between them, and the neighbours of both in `from`.
fn around_ties(from: Element, to: Element) -> Vec<u64> {
    let codes = samples(to, 1000).into_iter().filter(|code| code & (sign_bit(to) - 1) < overflow_code(to));
    let points = codes.flat_map(|code| {
        let (value, next) = (decode(to, code), decode(to, code + 1));
        [value, value + if next.is_finite() { next - value } else { value - decode(to, code - 1) } / 2.0]
    });
    points.flat_map(|point| [-1, 0, 1].map(|step| wrap(from, i128::from(encode(from, point)) + step))).collect()
}

fn floats_narrow_once() {
    use Rounding::*;
    let roundings = [NearestEven, Downward, Upward, TowardZero, NearestAway, Saturating];
    for from in FLOATS {
        for to in FLOATS.into_iter().filter(|to| to.bits() < from.bits()) {
            let calls = roundings.map(|rounding| match rounding {
                NearestEven => Call::new("arith.truncf", &[from], &[to]),
                Saturating => Call::new("mgpu.saturate", &[from], &[to]),
                _ => Call::new("arith.truncf", &[from], &[to]).with(format!("roundingmode = {} : i32", rounding as u8)),
            });
            let column = [inputs(from), around_ties(from, to)].concat();
            check(from, &column, &calls, |i, x| Some(round(to, decode(from, x), roundings[i])));
        }
    }
}

fn sized_integers() -> impl Iterator<Item = Element> {
    INTEGERS.into_iter().filter(|&element| element != Index)
}

fn floats_to_integers() {
    for from in FLOATS {
        let both = |to| ["arith.fptosi", "arith.fptoui"].map(|op| Call::new(op, &[from], &[to]));
        let calls: Vec<_> = sized_integers().flat_map(both).collect();
        let moderate = (0..1000).map(|i| encode(from, (noise(i) as i64 >> (i % 64)) as f64 * 1.7));
        let column: Vec<_> = inputs(from).into_iter().chain(moderate).collect();
        check(from, &column, &calls, |i, x| {
            let (to, value) = (calls[i].results[0], decode(from, x));
            let least = if i % 2 == 0 { -i128::from(sign_bit(to)) } else { 0 };
            let fits = !value.is_nan() && (least..least + (1 << to.bits())).contains(&(value as i128));
            fits.then(|| wrap(to, value as i128))
        });
    }
}

fn integers_to_floats() {
    for from in sized_integers() {
        let both = |to| ["arith.sitofp", "arith.uitofp"].map(|op| Call::new(op, &[from], &[to]));
        let calls: Vec<_> = FLOATS.into_iter().flat_map(both).collect();
        // Beside the ties of bf16 and f32, by less than the next wider float can tell.
        let ties = (0..from.bits()).flat_map(|shift| [0x101, 0x103, 0x100_0001].map(|tie: i128| tie << shift));
        let beside = ties.flat_map(|tie| [tie - 1, tie, tie + 1, -tie - 1].map(|value| wrap(from, value)));
        check(from, &inputs(from).into_iter().chain(beside).collect::<Vec<_>>(), &calls, |i, x| {
            let (to, value) = (calls[i].results[0], if i % 2 == 0 { signed(from, x) } else { x.into() });
            // Of the low bits of a large integer, only whether any is set matters to a narrow float.
            let sticky = if value.abs() >> 53 == 0 || value % 4096 == 0 { value } else { value & -4096 | 2048 };
            Some(encode(to, if to == F64 { value } else { sticky } as f64))
        });
    }
}

/// Every byte, at each place in a word.
fn pairs_of_nibbles_to_halves() {
    let bytes = array(&[1024], |i| (i / 4 + i % 4 * 67) as i8);
    for (to, signed) in [(F16, true), (F16, false), (BF16, true), (BF16, false)] {
        let kernel = build(mgpu::builder::Semantics::Warpgroup, |b| {
            let nibbles = b.array(I8, &[1024]).load().bitcast(I4);
            let halves = if signed { nibbles.cast(to) } else { nibbles.unsigned().cast(to) };
            b.array(F32, &[2048]).store(halves.cast(F32));
        });
        let out = zeros(F32, &[2048]);
        run(&kernel, &[1], args![&bytes, &out]);
        let nibbles = values::<i8>(&bytes).into_iter().flat_map(|byte| [byte << 4 >> 4, byte >> 4]);
        let expected: Vec<_> = nibbles.map(|n| f32::from(if signed { n } else { n & 15 }).to_bits()).collect();
        assert!(values::<f32>(&out).into_iter().map(f32::to_bits).eq(expected), "{to}, signed: {signed}");
    }
}

fn integers_resize() {
    for from in INTEGERS {
        let ops = |to: Element| match (from == Index || to == Index, to.bits() > from.bits()) {
            (true, _) => ["arith.index_cast", "arith.index_castui"],
            (false, true) => ["arith.extsi", "arith.extui"],
            (false, false) => ["arith.trunci"; 2],
        };
        let others = INTEGERS.into_iter().filter(|&to| to != from);
        let calls: Vec<_> = others.flat_map(|to| ops(to).map(|op| Call::new(op, &[from], &[to]))).collect();
        check(from, &inputs(from), &calls, |i, x| {
            Some(wrap(calls[i].results[0], if i % 2 == 0 { signed(from, x) } else { x.into() }))
        });
    }
}

/// LLVM merges these three conversions into one that its code generator gets wrong, if it is let.
fn true_extends_to_minus_one() {
    let (bit, integer, float) = (vector(I1), vector(I32), vector(F32));
    let prelude = format!("%i = arith.extsi %x0 : {bit} to {integer}\n%f = arith.sitofp %i : {integer} to {float}");
    let call = Call { operands: "%f".into(), ..Call::new("arith.truncf", &[F32], &[BF16]) };
    assert_eq!(evaluate(&[(I1, &[0, 1])], &prelude, &[call]), [[0, encode(BF16, -1.0)]]);
}
