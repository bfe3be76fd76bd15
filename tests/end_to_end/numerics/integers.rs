//! Integer arithmetic at every width, against `i128`.

use mgpu::Element::{self, I1, I32, Index};

use super::{
    encoding::{INTEGERS, samples, sign_bit, signed, wrap},
    lanes::{Call, all_pairs, evaluate, vector},
};

tests![
    arithmetic_wraps,
    extended_ops_give_the_rest,
    comparisons,
    selects,
    constant_powers,
    undefined_results_are_values
];

/// The operands as signed and as unsigned numbers.
struct Pair {
    a: i128,
    b: i128,
    x: i128,
    y: i128,
    bits: u32,
}

/// `None` where any value will do.
type Model = fn(Pair) -> Option<i128>;

fn floor_quotient(a: i128, b: i128) -> Option<i128> {
    (a * b.signum()).checked_div_euclid(b.abs())
}

impl Pair {
    fn shift(&self) -> Option<i128> {
        (self.y < self.bits.into()).then_some(self.y)
    }

    fn quotient_fits(&self) -> Option<()> {
        (self.b != -1 || self.a != -1 << (self.bits - 1)).then_some(())
    }
}

fn power(base: i128, exponent: i128) -> Option<i128> {
    if exponent < 0 && base.abs() != 1 {
        return (base != 0).then_some(0);
    }
    let times_base =
        |power: i128, bit: u32| power.wrapping_pow(2).wrapping_mul(base.pow((exponent.abs() >> bit & 1) as u32));
    Some((0..64).rev().fold(1, times_base))
}

const BINARY: &[(&str, Model)] = &[
    ("arith.addi", |p| Some(p.a + p.b)),
    ("arith.subi", |p| Some(p.a - p.b)),
    ("arith.muli", |p| Some(p.a * p.b)),
    ("arith.andi", |p| Some(p.a & p.b)),
    ("arith.ori", |p| Some(p.a | p.b)),
    ("arith.xori", |p| Some(p.a ^ p.b)),
    ("arith.minsi", |p| Some(p.a.min(p.b))),
    ("arith.maxsi", |p| Some(p.a.max(p.b))),
    ("arith.minui", |p| Some(p.x.min(p.y))),
    ("arith.maxui", |p| Some(p.x.max(p.y))),
    ("arith.shli", |p| Some(p.a << p.shift()?)),
    ("arith.shrsi", |p| Some(p.a >> p.shift()?)),
    ("arith.shrui", |p| Some(p.x >> p.shift()?)),
    ("arith.divsi", |p| p.quotient_fits().and(p.a.checked_div(p.b))),
    ("arith.divui", |p| p.x.checked_div(p.y)),
    ("arith.remsi", |p| p.a.checked_rem(p.b)),
    ("arith.remui", |p| p.x.checked_rem(p.y)),
    ("arith.floordivsi", |p| p.quotient_fits().and(floor_quotient(p.a, p.b))),
    ("arith.ceildivsi", |p| p.quotient_fits().and(Some(-floor_quotient(-p.a, p.b)?))),
    ("arith.ceildivui", |p| Some(-floor_quotient(-p.x, p.y)?)),
    ("math.ipowi", |p| power(p.a, p.b)),
];

const UNARY: &[(&str, Model)] = &[
    ("math.absi", |p| Some(p.a.abs())),
    ("math.ctlz", |p| Some((p.x.leading_zeros() + p.bits - 128).into())),
    ("math.cttz", |p| Some(p.x.trailing_zeros().min(p.bits).into())),
    ("math.ctpop", |p| Some(p.x.count_ones().into())),
];

/// `models` has one for each result of each call.
fn check(element: Element, prelude: &str, calls: &[Call], models: &[Model]) {
    let (xs, ys) = all_pairs(&samples(element, 32), &samples(element, 32));
    let columns = evaluate(&[(element, &xs), (element, &ys)], prelude, calls);
    assert_eq!(columns.len(), models.len());
    let results = calls.iter().flat_map(|call| call.results.iter().map(move |&result| (call, result)));
    for (((call, result), model), column) in results.zip(models).zip(columns) {
        for ((&x, &y), found) in xs.iter().zip(&ys).zip(column) {
            let pair =
                Pair { a: signed(element, x), b: signed(element, y), x: x.into(), y: y.into(), bits: element.bits() };
            let wanted = model(pair).map_or(found, |wanted| wrap(result, wanted));
            assert_eq!(found, wanted, "{call} of {x:#x} and {y:#x}");
        }
    }
}

fn arithmetic_wraps() {
    for element in INTEGERS {
        let ops = BINARY.iter().map(|op| (op, 2)).chain(UNARY.iter().map(|op| (op, 1)));
        let (calls, models): (Vec<_>, Vec<_>) =
            ops.map(|(&(op, model), count)| (Call::new(op, &vec![element; count], &[element]), model)).unzip();
        check(element, "", &calls, &models);
    }
}

fn extended_ops_give_the_rest() {
    let models: [Model; _] = [
        |p| Some(p.x + p.y),
        |p| Some((p.x + p.y) >> p.bits),
        |p| Some(p.a * p.b),
        |p| Some((p.a * p.b) >> p.bits),
        |p| Some(p.a * p.b),
        |p| Some(p.x.wrapping_mul(p.y) >> p.bits),
    ];
    for element in INTEGERS {
        let ops = [("arith.addui_extended", I1), ("arith.mulsi_extended", element), ("arith.mului_extended", element)];
        check(element, "", &ops.map(|(op, rest)| Call::new(op, &[element; 2], &[element, rest])), &models);
    }
}

fn comparisons() {
    let models: [Model; _] = [
        |p| Some((p.a == p.b).into()),
        |p| Some((p.a != p.b).into()),
        |p| Some((p.a < p.b).into()),
        |p| Some((p.a <= p.b).into()),
        |p| Some((p.a > p.b).into()),
        |p| Some((p.a >= p.b).into()),
        |p| Some((p.x < p.y).into()),
        |p| Some((p.x <= p.y).into()),
        |p| Some((p.x > p.y).into()),
        |p| Some((p.x >= p.y).into()),
    ];
    for element in INTEGERS {
        let compare = |number| Call::new("arith.cmpi", &[element; 2], &[I1]).with(format!("predicate = {number}"));
        check(element, "", &(0..models.len()).map(compare).collect::<Vec<_>>(), &models);
    }
}

fn selects() {
    for element in crate::harness::ordinary_elements() {
        let (xs, ys) = all_pairs(&samples(element, 9), &samples(element, 9));
        let conditions: Vec<_> = (0..xs.len()).map(|i| u64::from(i % 3 == 0)).collect();
        let each = Call::new("arith.select", &[I1, element, element], &[element]);
        let mut whole = Call { operands: "%odd, %x1, %x2".into(), ..each.clone() };
        whole.operand_types[0] = "i1".into();
        let prelude = "%odd = arith.index_cast %thread : index to i1";
        let found = evaluate(&[(I1, &conditions), (element, &xs), (element, &ys)], prelude, &[each, whole]);
        for i in 0..xs.len() {
            let wanted = [i % 3 == 0, i / super::lanes::WIDTH % 2 == 1].map(|first| if first { xs[i] } else { ys[i] });
            assert_eq!([found[0][i], found[1][i]], wanted, "element {i} of {element}");
        }
    }
}

fn constant_powers() {
    let ty = vector(I32);
    let prelude = [0, 1, 13, -3].map(|n| format!("%n{n} = arith.constant dense<{n}> : {ty}\n")).concat();
    let calls = [0, 1, 13, -3].map(|n| Call::new("math.ipowi", &[I32], &[I32]).and_operand(&format!("%n{n}"), &ty));
    check(I32, &prelude, &calls, &[|p| power(p.a, 0), |p| power(p.a, 1), |p| power(p.a, 13), |p| power(p.a, -3)]);
}

/// Poison would spread through the `or`, and LLVM would then drop the store.
fn undefined_results_are_values() {
    for element in [I32, Index] {
        let (ty, least) = (vector(element), signed(element, sign_bit(element)));
        let cases = [
            ("arith.shli", 1, 64, "overflowFlags = #arith.overflow<nsw, nuw>"),
            ("arith.shrsi", 1, -1, ""),
            ("arith.shrui", 1, 1, "isExact"),
            ("arith.subi", least, 1, "overflowFlags = #arith.overflow<nsw>"),
            ("arith.divsi", least, -1, ""),
            ("arith.remsi", least, -1, ""),
            ("arith.divui", 1, 0, ""),
            ("arith.floordivsi", 1, 0, ""),
        ];
        let define = |(i, (op, a, b, flags))| {
            format!(
                "%a{i} = arith.constant dense<{a}> : {ty}
                %b{i} = arith.constant dense<{b}> : {ty}
                %some{i} = \"{op}\"(%a{i}, %b{i}) {{{flags}}} : ({ty}, {ty}) -> {ty}\n"
            )
        };
        let prelude: String = cases.into_iter().enumerate().map(define).collect();
        let set_all = |i| Call::new("arith.ori", &[element], &[element]).and_operand(&format!("%some{i}"), &ty);
        let ones = [wrap(element, -1)];
        let found = evaluate(&[(element, &ones)], &prelude, &(0..cases.len()).map(set_all).collect::<Vec<_>>());
        assert_eq!(found, vec![ones; cases.len()], "{element}");
    }
}
