//! Float arithmetic that is exact or rounds once, in every type.

use mgpu::Element::{self, F32, F64, I1};

use super::{
    encoding::{FLOATS, decode, encode, fraction_bits, same, samples},
    lanes::{Call, all_pairs, evaluate, vector},
};

tests![binary_ops, unary_ops, comparisons, fma_rounds_once, clamp, products_are_not_contracted, quick_division];

pub fn minimum(a: f64, b: f64) -> f64 {
    if a.is_nan() || b.is_nan() { f64::NAN } else { std::cmp::min_by(a, b, f64::total_cmp) }
}

pub fn minimum_number(a: f64, b: f64) -> f64 {
    minimum(if a.is_nan() { b } else { a }, if b.is_nan() { a } else { b })
}

/// An op by name, and its result in f64, where one more rounding of these ops changes nothing.
type Model<const N: usize> = (&'static str, fn([f64; N]) -> f64);

fn check<const N: usize>(
    element: Element,
    columns: [&[u64]; N],
    call: &Call,
    found: &[u64],
    model: impl Fn([f64; N]) -> f64,
) {
    let result = call.results[0];
    for (i, &found) in found.iter().enumerate() {
        let operands = columns.map(|column| decode(element, column[i]));
        let wanted = if result == I1 { model(operands) as u64 } else { encode(result, model(operands)) };
        assert!(same(result, found, wanted), "{call} of {operands:?} is {found:#x}, not {wanted:#x}");
    }
}

fn check_all<const N: usize>(element: Element, result: Element, columns: [&[u64]; N], models: &[Model<N>]) {
    let calls: Vec<_> = models.iter().map(|(op, _)| Call::new(op, &[element; N], &[result])).collect();
    let found = evaluate(&columns.map(|column| (element, column)), "", &calls);
    for ((call, found), (_, model)) in calls.iter().zip(found).zip(models) {
        check(element, columns, call, &found, model);
    }
}

fn binary_ops() {
    let models: [Model<2>; _] = [
        ("arith.addf", |[a, b]| a + b),
        ("arith.subf", |[a, b]| a - b),
        ("arith.mulf", |[a, b]| a * b),
        ("arith.divf", |[a, b]| a / b),
        ("arith.remf", |[a, b]| a % b),
        ("arith.minimumf", |[a, b]| minimum(a, b)),
        ("arith.maximumf", |[a, b]| -minimum(-a, -b)),
        ("arith.minnumf", |[a, b]| minimum_number(a, b)),
        ("arith.maxnumf", |[a, b]| -minimum_number(-a, -b)),
        ("math.copysign", |[a, b]| a.copysign(b)),
    ];
    for element in FLOATS {
        let (a, b) = all_pairs(&samples(element, 64), &samples(element, 64));
        check_all(element, element, [&a, &b], &models);
    }
}

fn unary_ops() {
    for element in FLOATS {
        let halves = (0..=fraction_bits(element)).map(|bits| encode(element, (1u64 << bits) as f64 - 0.5));
        let column: Vec<_> = samples(element, 2000).into_iter().chain(halves).collect();
        let numbers: [Model<1>; _] = [
            ("arith.negf", |[a]| -a),
            ("math.absf", |[a]| a.abs()),
            ("math.sqrt", |[a]| a.sqrt()),
            ("math.ceil", |[a]| a.ceil()),
            ("math.floor", |[a]| a.floor()),
            ("math.trunc", |[a]| a.trunc()),
            ("math.round", |[a]| a.round()),
            ("math.roundeven", |[a]| a.round_ties_even()),
        ];
        check_all(element, element, [&column], &numbers);
        let classes: [Model<1>; _] = [
            ("math.isnan", |[a]| a.is_nan().into()),
            ("math.isinf", |[a]| a.is_infinite().into()),
            ("math.isfinite", |[a]| a.is_finite().into()),
        ];
        check_all(element, I1, [&column], &classes);
        let (call, least) =
            (Call::new("math.isnormal", &[element], &[I1]), decode(element, 1 << fraction_bits(element)));
        let found = evaluate(&[(element, &column)], "", std::slice::from_ref(&call));
        check(element, [&column], &call, &found[0], |[a]| (a.is_finite() && a.abs() >= least).into());
    }
}

fn comparisons() {
    // For each predicate, whether it holds of operands that are less, equal, greater or unordered.
    let outcomes = ["", "=", ">", ">=", "<", "<=", "<>", "<=>", "=?", ">?", ">=?", "<?", "<=?", "<>?", "?", "<=>?"];
    for element in FLOATS {
        let (a, b) = all_pairs(&samples(element, 32), &samples(element, 32));
        let compare = |number| Call::new("arith.cmpf", &[element; 2], &[I1]).with(format!("predicate = {number}"));
        let calls: Vec<_> = (0..outcomes.len()).map(compare).collect();
        let found = evaluate(&[(element, &a), (element, &b)], "", &calls);
        for ((call, found), holds) in calls.iter().zip(found).zip(outcomes) {
            let outcome =
                |a: f64, b| a.partial_cmp(&b).map_or('?', |order| ['<', '=', '>'][(order as i8 + 1) as usize]);
            check(element, [&a, &b], call, &found, |[a, b]| holds.contains(outcome(a, b)).into());
        }
    }
}

fn triples(element: Element) -> [Vec<u64>; 3] {
    let values = samples(element, 32);
    let (a, b) = all_pairs(&values, &values);
    let (a, c) = all_pairs(&a, &values[..12]);
    [a, all_pairs(&b, &values[..12]).0, c]
}

/// Rounded to odd, so that the rounding to a narrower type is the only one.
fn narrow_fma([a, b, c]: [f64; 3]) -> f64 {
    let (product, sum) = (a * b, a * b + c);
    let lost = if product.abs() > c.abs() { product - sum + c } else { c - sum + product };
    match sum.to_bits() % 2 {
        0 if sum.is_finite() && lost > 0.0 => sum.next_up(),
        0 if sum.is_finite() && lost < 0.0 => sum.next_down(),
        _ => sum,
    }
}

fn fma_rounds_once() {
    for element in FLOATS {
        let [a, b, c] = triples(element);
        let model = if element == F64 { |[a, b, c]: [f64; 3]| a.mul_add(b, c) } else { narrow_fma };
        check_all(element, element, [&a, &b, &c], &[("math.fma", model), ("vector.fma", model)]);
    }
}

fn clamp() {
    for element in FLOATS {
        let [a, b, c] = triples(element);
        check_all(
            element,
            element,
            [&a, &b, &c],
            &[("math.clampf", |[x, least, most]| -minimum(-minimum(x, most), -least))],
        );
    }
}

fn products_are_not_contracted() {
    for element in FLOATS {
        let (column, ty) = (samples(element, 256), vector(element));
        let prelude = format!("%square = arith.mulf %x0, %x0 : {ty}");
        let call = Call::new("arith.subf", &[element], &[element]).and_operand("%square", &ty);
        let found = evaluate(&[(element, &column)], &prelude, std::slice::from_ref(&call));
        check(element, [&column], &call, &found[0], |[x]| x - decode(element, encode(element, x * x)));
    }
}

fn quick_division() {
    let column: Vec<_> = (1..40).map(|i| encode(F32, 1.37f64.powi(i - 20))).collect();
    let (a, b) = all_pairs(&column, &column);
    let divide =
        |flags| Call::new("arith.divf", &[F32; 2], &[F32]).with(format!("fastmath = #arith.fastmath<{flags}>"));
    for found in evaluate(&[(F32, &a), (F32, &b)], "", &["arcp", "afn", "fast"].map(divide)) {
        for ((&a, &b), found) in a.iter().zip(&b).zip(found) {
            assert!(found.abs_diff(encode(F32, decode(F32, a) / decode(F32, b))) <= 3, "{a:#x} / {b:#x} is {found:#x}");
        }
    }
}
