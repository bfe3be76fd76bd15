//! The elementary functions on f32 and f64, within 4 ulp. The bound holds with the errors that the PTX manual states
//! for the approximate instructions.

mod coefficients;
mod error_function;
mod exponential;
mod hyperbolic;
mod inverse_trigonometric;
mod logarithm;
mod polynomial;
mod power;
mod quadrant;
mod trigonometric;

use std::f64::consts::{LN_2, LOG2_E, LOG10_2};

use mgpu_dialect::{Element::F32, ops::Arith};

use super::{
    columns::{Column, each},
    expr::Expr,
};

/// With `approximate`, f32 takes the hardware's approximation where there is one.
pub fn lower<'e, 'm>(function: Arith, operands: &[Column<'e, 'm>], approximate: bool) -> Vec<Column<'e, 'm>> {
    if approximate
        && operands[0][0].is_single()
        && let Some(results) = by_hardware(function, operands)
    {
        return results;
    }
    let unary = |formula: fn(_) -> _| each(operands, |x| formula(x[0]));
    let binary = |formula: fn(_, _) -> _| each(operands, |x| formula(x[0], x[1]));
    let angles = || quadrant::reduce(&operands[0]).into_iter();
    vec![match function {
        Arith::Sqrt => unary(Expr::sqrt),
        Arith::Rsqrt => unary(Expr::rsqrt),
        Arith::Cbrt => unary(Expr::cbrt),
        Arith::PowF => binary(Expr::powf),
        Arith::FPowI => binary(Expr::powi),
        Arith::Exp => unary(Expr::exp),
        Arith::Exp2 => unary(Expr::exp2),
        Arith::Expm1 => unary(Expr::expm1),
        Arith::Log => unary(Expr::log),
        Arith::Log2 => unary(Expr::log2),
        Arith::Log10 => unary(Expr::log10),
        Arith::Log1p => unary(Expr::log1p),
        Arith::Sin => angles().map(|angle| angle.sin()).collect(),
        Arith::Cos => angles().map(|angle| angle.cos()).collect(),
        Arith::Tan => angles().map(|angle| angle.tan()).collect(),
        Arith::SinCos => {
            let (sines, cosines) = angles().map(|angle| (angle.sin(), angle.cos())).unzip();
            return vec![sines, cosines];
        }
        Arith::Asin => unary(Expr::asin),
        Arith::Acos => unary(Expr::acos),
        Arith::Atan => unary(Expr::atan),
        Arith::Atan2 => binary(Expr::atan2),
        Arith::Sinh => unary(Expr::sinh),
        Arith::Cosh => unary(Expr::cosh),
        Arith::Tanh => unary(Expr::tanh),
        Arith::Asinh => unary(Expr::asinh),
        Arith::Acosh => unary(Expr::acosh),
        Arith::Atanh => unary(Expr::atanh),
        Arith::Erf => unary(Expr::erf),
        Arith::Erfc => unary(Expr::erfc),
        _ => panic!("`{}` is no elementary function", function.name()),
    }]
}

fn by_hardware<'e, 'm>(function: Arith, operands: &[Column<'e, 'm>]) -> Option<Vec<Column<'e, 'm>>> {
    let instruction = |name| each(operands, |x| x[0].instruction(name));
    let (sin, cos) = ("sin.approx.ftz.f", "cos.approx.ftz.f");
    Some(vec![match function {
        Arith::Sqrt => instruction("sqrt.approx.ftz.f"),
        Arith::Rsqrt => instruction("rsqrt.approx.ftz.f"),
        Arith::Exp => each(operands, |x| (x[0] * LOG2_E).rough_exp2()),
        Arith::Exp2 => each(operands, |x| x[0].rough_exp2()),
        Arith::Log => each(operands, |x| x[0].rough_log2() * LN_2),
        Arith::Log2 => each(operands, |x| x[0].rough_log2()),
        Arith::Log10 => each(operands, |x| x[0].rough_log2() * LOG10_2),
        Arith::PowF => each(operands, |x| x[0].rough_powf(x[1])),
        Arith::Sin => instruction(sin),
        Arith::Cos => instruction(cos),
        Arith::SinCos => return Some(vec![instruction(sin), instruction(cos)]),
        Arith::Tan => each(operands, |x| x[0].instruction(sin) * x[0].instruction(cos).rough_reciprocal()),
        Arith::Tanh => each(operands, |x| Expr::assembly("tanh.approx.f32 $0, $1;", &[F32], x)[0]),
        _ => return None,
    }])
}

/// The `rough` functions are single instructions in f32, which flush denormals.
impl Expr<'_, '_> {
    fn is_single(self) -> bool {
        self.element == F32
    }

    /// Within 2 ulp.
    fn rough_exp2(self) -> Self {
        self.instruction("ex2.approx.ftz")
    }

    fn rough_log2(self) -> Self {
        self.instruction("lg2.approx.ftz.f")
    }

    /// Within 1 ulp, also in f64.
    fn rough_reciprocal(self) -> Self {
        if self.is_single() { self.instruction("rcp.approx.ftz.f") } else { 1.0 / self }
    }
}
