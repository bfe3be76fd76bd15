//! Integer arithmetic. Where upstream says poison or undefined, the operands are bent so that LLVM sees neither.

use mgpu_dialect::Element::{self, I1, I32, I64};

use super::{
    columns::{Column, by_words, each, paired},
    expr::Expr,
};

/// An op whose operands and results are all integers of one type, a carry aside.
pub fn lower<'e, 'm>(name: &str, operands: &[Column<'e, 'm>]) -> Vec<Column<'e, 'm>> {
    let bitwise = |name| by_words(operands, |x| x[0].binary(name, x[1]));
    let packed = |name| paired(operands, |x| x[0].binary(name, x[1]));
    let shift = |name| each(operands, |x| x[0].binary(name, x[1] & i64::from(x[0].element.bits() - 1)));
    let divide = |signed, formula: fn(_, _) -> _| each(operands, |x| x[0].divide(x[1], signed, formula));
    let defined = |name, flag| {
        let unset = operands[0][0].scope.e.cx().integer(I1, 0);
        each(operands, |x| x[0].same(Expr::op(name, x).attribute(flag, unset)))
    };
    let product = || each(operands, |x| x[0] * x[1]);
    vec![match name {
        "arith.andi" => bitwise("llvm.and"),
        "arith.ori" => bitwise("llvm.or"),
        "arith.xori" => bitwise("llvm.xor"),
        "arith.addi" => packed("llvm.add"),
        "arith.minsi" => packed("llvm.intr.smin"),
        "arith.minui" => packed("llvm.intr.umin"),
        "arith.maxsi" => packed("llvm.intr.smax"),
        "arith.maxui" => packed("llvm.intr.umax"),
        "arith.subi" => each(operands, |x| x[0] - x[1]),
        "arith.muli" => product(),
        "arith.shli" => shift("llvm.shl"),
        "arith.shrsi" => shift("llvm.ashr"),
        "arith.shrui" => shift("llvm.lshr"),
        "arith.divsi" => divide(true, |a, b| a / b),
        "arith.divui" => divide(false, |a, b| a.binary("llvm.udiv", b)),
        "arith.remsi" => divide(true, |a, b| a.binary("llvm.srem", b)),
        "arith.remui" => divide(false, |a, b| a.binary("llvm.urem", b)),
        "arith.floordivsi" => divide(true, |a, b| a / b - a.inexact_where(b, (a ^ b).lt(0))),
        "arith.ceildivsi" => divide(true, |a, b| a / b + a.inexact_where(b, (a ^ b).ge(0))),
        "arith.ceildivui" => divide(false, |a, b| ((a - 1).binary("llvm.udiv", b) + 1).unless(a.eq(0), 0)),
        "math.absi" => defined("llvm.intr.abs", "is_int_min_poison"),
        "math.ctlz" => defined("llvm.intr.ctlz", "is_zero_poison"),
        "math.cttz" => defined("llvm.intr.cttz", "is_zero_poison"),
        "math.ctpop" => each(operands, |x| x[0].unary("llvm.intr.ctpop")),
        "math.ipowi" => each(operands, |x| x[0].integer_power(x[1])),
        "arith.addui_extended" => {
            let (sums, carries) = each(operands, |x| (x[0] + x[1], (!x[0]).below(x[1]))).into_iter().unzip();
            return vec![sums, carries];
        }
        "arith.mulsi_extended" => return vec![product(), each(operands, |x| x[0].high_product(x[1], true))],
        "arith.mului_extended" => return vec![product(), each(operands, |x| x[0].high_product(x[1], false))],
        _ => panic!("`{name}` is no integer op"),
    }]
}

/// The narrowest type that the hardware divides in and that holds `element`.
fn register(element: Element) -> Element {
    if element.bits() > 32 { I64 } else { I32 }
}

impl Expr<'_, '_> {
    /// Divides by 1 in place of a divisor that is zero or would overflow.
    fn divide(self, divisor: Self, signed: bool, formula: fn(Self, Self) -> Self) -> Self {
        let wide = register(self.element);
        let (a, b) = (self.resize(wide, signed), divisor.resize(wide, signed));
        let undefined = if signed { b.eq(0) | (b.eq(-1) & a.eq(i64::MIN >> (64 - wide.bits()))) } else { b.eq(0) };
        formula(a, b.unless(undefined, 1)).resize(self.element, signed)
    }

    /// 1 where `condition` holds and `divisor` leaves a remainder, else 0.
    fn inexact_where(self, divisor: Self, condition: Self) -> Self {
        (self.binary("llvm.srem", divisor).ne(0) & condition).resize(self.element, false)
    }

    fn high_product(self, other: Self, signed: bool) -> Self {
        let (a, b) = (self.resize(register(self.element), signed), other.resize(register(self.element), signed));
        let sign = if signed { "" } else { "u" };
        match self.element {
            I64 => Self::intrinsic(&format!("mulhi.{sign}ll"), &[a, b], a.value.ty()),
            I32 => Self::intrinsic(&format!("mulhi.{sign}i"), &[a, b], a.value.ty()),
            narrow => ((a * b) >> i64::from(narrow.bits())).resize(narrow, signed),
        }
    }

    /// Both are signed. A negative power is a division, so it gives 0 unless the base is 1 or -1.
    fn integer_power(self, exponent: Self) -> Self {
        let wide = register(self.element);
        let (base, n) = (self.resize(wide, true), exponent.resize(wide, true));
        let power = match exponent.as_constant().and_then(|n| n.as_integer()) {
            Some(n) => (0..64 - n.leading_zeros()).rev().fold(base.literal(1), |power, bit| {
                if n >> bit & 1 == 1 { power * power * base } else { power * power }
            }),
            None => Self::assembly(&power_loop(wide.bits()), &[wide], &[base, n])[0],
        };
        power.unless(n.lt(0) & base.ne(1) & base.ne(-1), 0).resize(self.element, true)
    }
}

/// `$0 = $1 ^ $2`, by squaring.
fn power_loop(bits: u32) -> String {
    format!(
        "{{
        .reg .pred odd, more;
        .reg .b{bits} square, left, low;
        mov.b{bits} square, $1;
        mov.b{bits} left, $2;
        mov.b{bits} $0, 1;
        NEXT_BIT:
        and.b{bits} low, left, 1;
        setp.ne.u{bits} odd, low, 0;
        @odd mul.lo.u{bits} $0, $0, square;
        mul.lo.u{bits} square, square, square;
        shr.u{bits} left, left, 1;
        setp.ne.u{bits} more, left, 0;
        @more bra NEXT_BIT;
        }}"
    )
}
