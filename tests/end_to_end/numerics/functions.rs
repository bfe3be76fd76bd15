//! The elementary functions against `libm` in f64, and powers against `std`: `libm`'s are far off near 1.
//!
//! Up to f32 that is exact enough, and the bound is the promised 4 ulp. In f64 the bound is the same, and so includes
//! the oracle's own error of up to 2 ulp.

use std::f64::consts::FRAC_PI_2;

use mgpu::Element::{self, BF16, F8E4M3, F8E5M2, F16, F32, F64, I8, I32, I64};

use super::{
    encoding::{decode, encode, fraction_bits, overflow_code, same, samples, sign_bit, signed, wrap},
    lanes::{Call, all_pairs, evaluate, vector},
};
use crate::harness::noise;

tests![in_f32, in_f64, in_narrow_floats, powers_and_angles, integer_powers, constant_powers, approximations];

type Function = (&'static str, fn(f64) -> f64);

const FUNCTIONS: &[Function] = &[
    ("math.rsqrt", |x| 1.0 / x.sqrt()),
    ("math.cbrt", libm::cbrt),
    ("math.exp", libm::exp),
    ("math.exp2", libm::exp2),
    ("math.expm1", libm::expm1),
    ("math.log", libm::log),
    ("math.log2", libm::log2),
    ("math.log10", libm::log10),
    ("math.log1p", libm::log1p),
    ("math.sin", libm::sin),
    ("math.cos", libm::cos),
    ("math.tan", libm::tan),
    ("math.asin", libm::asin),
    ("math.acos", libm::acos),
    ("math.atan", libm::atan),
    ("math.sinh", libm::sinh),
    ("math.cosh", libm::cosh),
    ("math.tanh", libm::tanh),
    ("math.asinh", libm::asinh),
    ("math.acosh", |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }),
    ("math.atanh", libm::atanh),
    ("math.erf", libm::erf),
    ("math.erfc", libm::erfc),
];

/// Infinite if a special value or a sign is wrong.
fn ulps(element: Element, found: u64, wanted: f64) -> f64 {
    let (value, nearest) = (decode(element, found), encode(element, wanted));
    if !decode(element, nearest).is_finite() || value.is_nan() || (found ^ nearest) & sign_bit(element) != 0 {
        return if same(element, found, nearest) { 0.0 } else { f64::INFINITY };
    }
    let code = (nearest & (sign_bit(element) - 1)).min(overflow_code(element) - 2);
    (value - wanted).abs() / (decode(element, code + 1) - decode(element, code))
}

/// `model` gives the operands at a position, and the result.
fn check(call: &Call, found: &[u64], model: impl Fn(usize) -> (Vec<f64>, f64)) {
    let element = call.results[0];
    let errors = found.iter().enumerate().map(|(i, &found)| (ulps(element, found, model(i).1), i));
    let (error, worst) = errors.max_by(|a, b| a.0.total_cmp(&b.0)).expect("a sample");
    let ((operands, wanted), found) = (model(worst), decode(element, found[worst]));
    if std::env::args().any(|argument| argument == "--nocapture") {
        println!("{} in {element}: {error:.2} ulp at {operands:?}", call.op);
    }
    // A narrow float is one rounding away from f32.
    let bound = if element.bits() < 32 { 0.51 } else { 4.0 };
    assert!(error <= bound, "{call} of {operands:?} is {found:e}, not {wanted:e}: {error} ulp");
}

/// Between -1 and 1.
fn uniform(i: i64) -> f64 {
    noise(i) as i64 as f64 / 2f64.powi(63)
}

/// Edges and random bits; the ranges in which the formulas change or overflow; and the angles that cancel most.
fn arguments(element: Element) -> Vec<u64> {
    let spread = (0..12_000).map(|i| uniform(i) * [0.1, 1.0, 2.0, 5.0, 30.0, 160.0, 1100.0, 2e6][i as usize % 8]);
    let near_one = (0..1000).map(|i| 1.0 + uniform(i) / 2f64.powi(i as i32 % fraction_bits(element) as i32));
    let quarter_turns = (0..2000).map(|i| (noise(i) >> (42 + i % 20)) as f64 * FRAC_PI_2);
    let hardest = [16367173.0 * 2f64.powi(72), 6381956970095103.0 * 2f64.powi(797)];
    let largest = decode(element, overflow_code(element) - 1).ln();
    let overflows = [largest, largest + 2f64.ln()].map(|x| encode(element, x)).into_iter().flat_map(|x| x - 2..x + 3);
    let numbers = spread.chain(near_one).chain(quarter_turns).chain(hardest).map(|x| encode(element, x));
    samples(element, 4000).into_iter().chain(numbers).chain(overflows).collect()
}

fn check_functions(element: Element, column: &[u64]) {
    let mut calls: Vec<_> = FUNCTIONS.iter().map(|(op, _)| Call::new(op, &[element], &[element])).collect();
    calls.push(Call::new("math.sincos", &[element], &[element; 2]));
    let models = FUNCTIONS.iter().map(|&(_, model)| model).chain([libm::sin as fn(_) -> _, libm::cos]);
    let results = calls.iter().flat_map(|call| call.results.iter().map(move |_| call));
    for ((call, found), model) in results.zip(evaluate(&[(element, column)], "", &calls)).zip(models) {
        check(call, &found, |i| (vec![decode(element, column[i])], model(decode(element, column[i]))));
    }
}

fn in_f32() {
    check_functions(F32, &arguments(F32));
}

fn in_f64() {
    check_functions(F64, &arguments(F64));
}

fn in_narrow_floats() {
    for element in [F8E4M3, F8E5M2, F16, BF16] {
        check_functions(element, &samples(element, 2000));
    }
}

/// Bases of every size, each with an exponent that keeps the power near the type's range.
fn moderate_powers(element: Element) -> (Vec<u64>, Vec<f64>) {
    let range = decode(element, overflow_code(element) - 1).ln() * 1.1;
    let pair = |(i, x): (i64, u64)| (x, uniform(-1 - i) * range / decode(element, x).abs().ln());
    (0..).zip(arguments(element)).map(pair).unzip()
}

fn powers_and_angles() {
    for element in [F16, F32, F64] {
        let (mut xs, mut ys) = all_pairs(&samples(element, 50), &samples(element, 50));
        let (bases, exponents) = moderate_powers(element);
        ys.extend(exponents.iter().enumerate().map(|(i, &y)| encode(element, if i % 3 == 0 { y.round() } else { y })));
        xs.extend(bases);
        let calls = ["math.powf", "math.atan2"].map(|op| Call::new(op, &[element; 2], &[element]));
        let found = evaluate(&[(element, &xs), (element, &ys)], "", &calls);
        for ((call, found), model) in calls.iter().zip(found).zip([f64::powf, libm::atan2]) {
            check(call, &found, |i| {
                let (x, y) = (decode(element, xs[i]), decode(element, ys[i]));
                (vec![x, y], model(x, y))
            });
        }
    }
}

/// `f64::powf` takes an f64, which cannot hold every `n`.
fn integer_power(x: f64, n: i128) -> f64 {
    let low = if n.abs() >> 53 == 0 { 0 } else { n % 2048 };
    f64::powf(x, (n - low) as f64) * f64::powf(x, low as f64)
}

fn integer_powers() {
    for (element, integer) in [(BF16, I8), (F32, I32), (F64, I64)] {
        let (mut xs, mut ns) = all_pairs(&samples(element, 40), &samples(integer, 20));
        let (bases, exponents) = moderate_powers(element);
        ns.extend((0..).zip(exponents).map(|(i, n)| wrap(integer, i128::from(n as i64) ^ (i % 4))));
        xs.extend(bases);
        let calls = [Call::new("math.fpowi", &[element, integer], &[element])];
        check(&calls[0], &evaluate(&[(element, &xs), (integer, &ns)], "", &calls)[0], |i| {
            let (x, n) = (decode(element, xs[i]), signed(integer, ns[i]));
            (vec![x, n as f64], integer_power(x, n))
        });
    }
}

fn constant_powers() {
    let (column, exponents, float, integer) = (samples(F32, 1000), -2..=4, vector(F32), vector(I32));
    let define =
        |n| format!("%f{n} = arith.constant dense<{n}.0> : {float}\n%i{n} = arith.constant dense<{n}> : {integer}\n");
    let power = |op, name: String, ty| Call::new(op, &[F32], &[F32]).and_operand(&name, ty);
    let both =
        |n| [(power("math.powf", format!("%f{n}"), &float), n), (power("math.fpowi", format!("%i{n}"), &integer), n)];
    let (calls, ns): (Vec<_>, Vec<i32>) = exponents.clone().flat_map(both).unzip();
    let found = evaluate(&[(F32, &column)], &exponents.map(define).collect::<String>(), &calls);
    for ((call, found), n) in calls.iter().zip(found).zip(ns) {
        check(call, &found, |i| (vec![decode(F32, column[i]), n.into()], f64::powf(decode(F32, column[i]), n.into())));
    }
}

/// The roughest of the instructions is `tanh.approx`, at 2^-11.
fn approximations() {
    let column: Vec<_> = (0..500).map(|i| encode(F32, 0.76 + 0.74 * uniform(i))).collect();
    let mut functions = FUNCTIONS.to_vec();
    functions.extend([("math.sqrt", f64::sqrt), ("math.powf", |x| x.powf(x))] as [Function; _]);
    let call = |&(op, _): &Function| match op {
        "math.powf" => Call::new(op, &[F32], &[F32]).and_operand("%x0", &vector(F32)),
        _ => Call::new(op, &[F32], &[F32]),
    };
    let calls: Vec<_> =
        functions.iter().map(|function| call(function).with("fastmath = #arith.fastmath<afn>")).collect();
    for ((op, model), found) in functions.into_iter().zip(evaluate(&[(F32, &column)], "", &calls)) {
        for (&x, found) in column.iter().zip(found) {
            let (x, found) = (decode(F32, x), decode(F32, found));
            let close = (found - model(x)).abs() <= 1e-6 + model(x).abs() / 2048.0;
            assert!(close || (found.is_nan() && model(x).is_nan()), "{op} of {x} is {found}, not {}", model(x));
        }
    }
}
