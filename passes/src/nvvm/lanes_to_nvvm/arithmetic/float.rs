//! Float arithmetic whose result is exact or rounded once, and the way of narrow floats through f32.

use mgpu_dialect::{
    Element::{F32, F64, I32, I64},
    ir::Op,
    ops::{Arith, FloatPredicate},
};

use super::{
    columns::{Column, each, paired},
    convert::{float_to_float, widen},
    expr::Expr,
    format::{Format, power_of_two},
    math,
};

/// The `fastmath` flags that are honoured. `nnan` and `ninf` would make poison, and are not.
#[derive(Clone, Copy, Debug)]
struct Liberties {
    contract: bool,
    reciprocal: bool,
    approximate: bool,
}

impl Liberties {
    fn of(op: Op<'_>) -> Self {
        let text = op.attribute("fastmath").map(|flags| flags.to_string()).unwrap_or_default();
        let has = |flag| text.split(['<', ',', ' ', '>']).any(|word| word == flag || word == "fast");
        Self { contract: has("contract"), reciprocal: has("arcp"), approximate: has("afn") }
    }
}

/// An op whose first operand is a float, other than a conversion.
pub fn lower<'e, 'm>(op: Op<'m>, arith: Arith, operands: &[Column<'e, 'm>]) -> Vec<Column<'e, 'm>> {
    let (element, liberties) = (operands[0][0].element, Liberties::of(op));
    if element.bits() > 8
        && let Some(result) = native(op, arith, operands, liberties)
    {
        return vec![result];
    }
    let widened = |column: &Column<'e, 'm>| match column[0].element.is_float() {
        // f32 could round the sum onto a tie of fp8.
        true if arith.is_fma() => float_to_float(column, F64),
        true => widen(column),
        false => column.clone(),
    };
    let wide: Vec<_> = operands.iter().map(widened).collect();
    let results = match native(op, arith, &wide, liberties).or_else(|| widened_only(op, arith, &wide, liberties)) {
        Some(result) => vec![result],
        None => math::lower(arith, &wide, liberties.approximate),
    };
    let narrowed =
        |column: Column<'e, 'm>| if column[0].element.is_float() { float_to_float(&column, element) } else { column };
    results.into_iter().map(narrowed).collect()
}

/// The ops that the hardware has for every float of 16 bits or more.
fn native<'e, 'm>(
    op: Op<'m>,
    arith: Arith,
    operands: &[Column<'e, 'm>],
    liberties: Liberties,
) -> Option<Column<'e, 'm>> {
    let plain = |name| paired(operands, |x| x[0].same(Expr::op(name, x)));
    let contractible = |name| match liberties.contract {
        true => {
            let flags = op.cx().attribute("#llvm.fastmath<contract>");
            paired(operands, |x| x[0].same(Expr::op(name, x).attribute("fastmathFlags", flags)))
        }
        false => plain(name),
    };
    Some(match arith {
        Arith::AddF => contractible("llvm.fadd"),
        Arith::SubF => contractible("llvm.fsub"),
        Arith::MulF => contractible("llvm.fmul"),
        Arith::NegF => plain("llvm.fneg"),
        Arith::MinimumF => plain("llvm.intr.minimum"),
        Arith::MaximumF => plain("llvm.intr.maximum"),
        Arith::MinNumF => plain("llvm.intr.minnum"),
        Arith::MaxNumF => plain("llvm.intr.maxnum"),
        Arith::AbsF => plain("llvm.intr.fabs"),
        Arith::ClampF => paired(operands, |x| x[0].binary("llvm.intr.minimum", x[2]).binary("llvm.intr.maximum", x[1])),
        Arith::CmpF => super::compare(op, operands),
        _ if arith.is_fma() => plain("llvm.intr.fma"),
        _ => return None,
    })
}

/// The exact ops that take f32 or f64.
fn widened_only<'e, 'm>(
    op: Op<'m>,
    arith: Arith,
    operands: &[Column<'e, 'm>],
    liberties: Liberties,
) -> Option<Column<'e, 'm>> {
    let unary = |name| each(operands, |x| x[0].unary(name));
    let smallest_normal = Format::of(op.operand(0).element()).smallest_normal();
    Some(match arith {
        Arith::DivF => each(operands, |x| x[0].quotient(x[1], liberties)),
        Arith::RemF => each(operands, |x| x[0].remainder(x[1])),
        Arith::Ceil => unary("llvm.intr.ceil"),
        Arith::Floor => unary("llvm.intr.floor"),
        Arith::Trunc => unary("llvm.intr.trunc"),
        Arith::RoundEven => unary("llvm.intr.roundeven"),
        Arith::Round => each(operands, |x| x[0].round_ties_away()),
        Arith::IsNaN => each(operands, |x| x[0].is_nan()),
        Arith::IsInf => each(operands, |x| x[0].is_infinite()),
        Arith::IsFinite => each(operands, |x| x[0].abs().lt(f64::INFINITY)),
        Arith::IsNormal => each(operands, |x| x[0].abs().lt(f64::INFINITY) & x[0].abs().ge(smallest_normal)),
        _ => return None,
    })
}

/// LLVM turns `a < b ? a : b` into a minimum, which takes -0 to be less than +0 where the comparison does not. So where
/// both may be zero, one goes through a move that LLVM cannot see through, and that ptxas drops.
pub fn comparands<'e, 'm>(predicate: i64, a: Expr<'e, 'm>, b: Expr<'e, 'm>) -> [Expr<'e, 'm>; 2] {
    use FloatPredicate::*;
    let orders = [Ogt, Oge, Olt, Ole, Ugt, Uge, Ult, Ule].iter().any(|&ordering| ordering as i64 == predicate);
    let may_be_zero = |x: Expr<'_, '_>| x.as_constant().and_then(|x| x.as_float()).is_none_or(|x| x == 0.0);
    if !(orders && may_be_zero(a) && may_be_zero(b)) {
        return [a, b];
    }
    let bits = b.bits();
    let moved = Expr::assembly(&format!("mov.b{} $0, $1;", b.element.bits()), &[bits.element], &[bits]);
    [a, moved[0].bitcast(b.element)]
}

/// `math.copysign`, which needs no float instruction and so no widening.
pub fn copysign<'e, 'm>(operands: &[Column<'e, 'm>]) -> Column<'e, 'm> {
    let sign = i64::MIN >> (64 - operands[0][0].element.bits());
    each(operands, |x| ((x[0].bits() & !sign) | (x[1].bits() & sign)).bitcast(x[0].element))
}

impl Expr<'_, '_> {
    fn quotient(self, divisor: Self, liberties: Liberties) -> Self {
        match (liberties.reciprocal, liberties.approximate && self.element == F32) {
            (true, true) => self * divisor.instruction("rcp.approx.ftz.f"),
            (true, false) => self * (1.0 / divisor),
            (false, true) => self.approximate_quotient(divisor),
            (false, false) => self / divisor,
        }
    }

    /// What ptxas makes of `div.full`, written out so that the elements of a row share the work on their divisor. The scale
    /// keeps the divisor and its reciprocal normal.
    fn approximate_quotient(self, divisor: Self) -> Self {
        let (size, one) = (divisor.abs(), self.literal(1.0));
        let scale = one.unless(size.gt(power_of_two(126)), 0.25);
        let scale = scale.unless(size.lt(power_of_two(-126)), power_of_two(24));
        self * scale * (divisor * scale).instruction("rcp.approx.ftz.f")
    }

    /// Adds the number just below a half, since a half itself would carry that very number up to 1.
    fn round_ties_away(self) -> Self {
        let nearly_half = 0.5 - power_of_two(-Format::of(self.element).fraction - 2);
        (self + self.literal(nearly_half).copysign(self)).trunc()
    }

    /// C's `fmod`: the remainder of the significands, as integers, at the divisor's exponent.
    fn remainder(self, divisor: Self) -> Self {
        let fraction = Format::of(self.element).fraction;
        let fields = |x: Self| {
            let bits = x.abs().bits();
            let exponent = (bits >> fraction).binary("llvm.intr.smax", 1);
            ((bits - ((exponent - 1) << fraction)).resize(I64, false), exponent)
        };
        let ((a, high), (b, low)) = (fields(self), fields(divisor));
        let gap = (high - low).binary("llvm.intr.smax", 0).resize(I32, true);
        let left = Self::assembly(&remainder_loop(63 - fraction), &[I64], &[a, b.unless(b.eq(0), 1), gap])[0];
        let scale = (low << fraction).bitcast(self.element);
        let exact = (left.cast("llvm.uitofp", self.element) * power_of_two(-fraction) * scale).copysign(self);
        let defined = self.abs().lt(f64::INFINITY) & divisor.ne(0.0);
        defined.select(exact.unless(self.abs().lt(divisor.abs()), self), f64::NAN)
    }
}

/// `$0 = ($1 << $3) % $2`, shifting by at most `step` at a time.
fn remainder_loop(step: i64) -> String {
    format!(
        "{{
        .reg .pred more;
        .reg .b32 left, step;
        mov.b32 left, $3;
        mov.b64 $0, $1;
        NEXT_BITS:
        min.u32 step, left, {step};
        shl.b64 $0, $0, step;
        rem.u64 $0, $0, $2;
        sub.u32 left, left, step;
        setp.ne.u32 more, left, 0;
        @more bra NEXT_BITS;
        }}"
    )
}
