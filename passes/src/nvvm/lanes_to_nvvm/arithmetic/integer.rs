//! Integer arithmetic. Where upstream says poison or undefined, the operands are bent so that LLVM sees neither.

use mgpu_dialect::{
    Element::{self, I1, I32, I64},
    ops::Arith,
};

use super::{
    columns::{Column, by_words, each, paired},
    expr::Expr,
};

/// An op whose operands and results are all integers of one type, a carry aside.
pub fn lower<'e, 'm>(arith: Arith, operands: &[Column<'e, 'm>]) -> Vec<Column<'e, 'm>> {
    let bitwise = |name| by_words(operands, |x| x[0].binary(name, x[1]));
    let packed = |name| paired(operands, |x| x[0].binary(name, x[1]));
    let shift = |name| each(operands, |x| x[0].binary(name, x[1] & i64::from(x[0].element.bits() - 1)));
    let divide = |signed, formula: fn(_, _) -> _| each(operands, |x| x[0].divide(x[1], signed, formula));
    let defined = |name, flag| {
        let unset = operands[0][0].scope.e.cx().integer(I1, 0);
        each(operands, |x| x[0].same(Expr::op(name, x).attribute(flag, unset)))
    };
    let product = || each(operands, |x| x[0] * x[1]);
    vec![match arith {
        Arith::AndI => bitwise("llvm.and"),
        Arith::OrI => bitwise("llvm.or"),
        Arith::XorI => bitwise("llvm.xor"),
        // ptxas 13.0 drops the constant of an `add.s16x2` of which only one half is used.
        Arith::AddI => each(operands, |x| x[0] + x[1]),
        Arith::MinSI => packed("llvm.intr.smin"),
        Arith::MinUI => packed("llvm.intr.umin"),
        Arith::MaxSI => packed("llvm.intr.smax"),
        Arith::MaxUI => packed("llvm.intr.umax"),
        Arith::SubI => each(operands, |x| x[0] - x[1]),
        Arith::MulI => product(),
        Arith::ShlI => shift("llvm.shl"),
        Arith::ShrSI => shift("llvm.ashr"),
        Arith::ShrUI => shift("llvm.lshr"),
        Arith::DivSI => divide(true, |a, b| a / b),
        Arith::DivUI => divide(false, |a, b| a.binary("llvm.udiv", b)),
        Arith::RemSI => divide(true, |a, b| a.binary("llvm.srem", b)),
        Arith::RemUI => divide(false, |a, b| a.binary("llvm.urem", b)),
        Arith::FloorDivSI => divide(true, |a, b| a / b - a.inexact_where(b, (a ^ b).lt(0))),
        Arith::CeilDivSI => divide(true, |a, b| a / b + a.inexact_where(b, (a ^ b).ge(0))),
        Arith::CeilDivUI => divide(false, |a, b| ((a - 1).binary("llvm.udiv", b) + 1).unless(a.eq(0), 0)),
        Arith::AbsI => defined("llvm.intr.abs", "is_int_min_poison"),
        Arith::Ctlz => defined("llvm.intr.ctlz", "is_zero_poison"),
        Arith::Cttz => defined("llvm.intr.cttz", "is_zero_poison"),
        Arith::Ctpop => each(operands, |x| x[0].unary("llvm.intr.ctpop")),
        Arith::IPowI => each(operands, |x| x[0].integer_power(x[1])),
        Arith::AddUIExtended => {
            let (sums, carries) = each(operands, |x| (x[0] + x[1], (!x[0]).below(x[1]))).into_iter().unzip();
            return vec![sums, carries];
        }
        Arith::MulSIExtended => return vec![product(), each(operands, |x| x[0].high_product(x[1], true))],
        Arith::MulUIExtended => return vec![product(), each(operands, |x| x[0].high_product(x[1], false))],
        _ => panic!("`{}` is no integer op", arith.name()),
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
