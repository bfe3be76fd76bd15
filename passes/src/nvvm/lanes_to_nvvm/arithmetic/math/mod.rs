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

use mgpu_dialect::Element::F32;

use super::{
    columns::{Column, each},
    expr::Expr,
};

/// With `approximate`, f32 takes the hardware's approximation where there is one.
pub fn lower<'e, 'm>(name: &str, operands: &[Column<'e, 'm>], approximate: bool) -> Vec<Column<'e, 'm>> {
    if approximate
        && operands[0][0].is_single()
        && let Some(results) = by_hardware(name, operands)
    {
        return results;
    }
    let unary = |formula: fn(_) -> _| each(operands, |x| formula(x[0]));
    let binary = |formula: fn(_, _) -> _| each(operands, |x| formula(x[0], x[1]));
    let angles = || quadrant::reduce(&operands[0]).into_iter();
    vec![match name {
        "math.sqrt" => unary(Expr::sqrt),
        "math.rsqrt" => unary(Expr::rsqrt),
        "math.cbrt" => unary(Expr::cbrt),
        "math.powf" => binary(Expr::powf),
        "math.fpowi" => binary(Expr::powi),
        "math.exp" => unary(Expr::exp),
        "math.exp2" => unary(Expr::exp2),
        "math.expm1" => unary(Expr::expm1),
        "math.log" => unary(Expr::log),
        "math.log2" => unary(Expr::log2),
        "math.log10" => unary(Expr::log10),
        "math.log1p" => unary(Expr::log1p),
        "math.sin" => angles().map(|angle| angle.sin()).collect(),
        "math.cos" => angles().map(|angle| angle.cos()).collect(),
        "math.tan" => angles().map(|angle| angle.tan()).collect(),
        "math.sincos" => {
            let (sines, cosines) = angles().map(|angle| (angle.sin(), angle.cos())).unzip();
            return vec![sines, cosines];
        }
        "math.asin" => unary(Expr::asin),
        "math.acos" => unary(Expr::acos),
        "math.atan" => unary(Expr::atan),
        "math.atan2" => binary(Expr::atan2),
        "math.sinh" => unary(Expr::sinh),
        "math.cosh" => unary(Expr::cosh),
        "math.tanh" => unary(Expr::tanh),
        "math.asinh" => unary(Expr::asinh),
        "math.acosh" => unary(Expr::acosh),
        "math.atanh" => unary(Expr::atanh),
        "math.erf" => unary(Expr::erf),
        "math.erfc" => unary(Expr::erfc),
        _ => panic!("`{name}` is no elementary function"),
    }]
}

fn by_hardware<'e, 'm>(name: &str, operands: &[Column<'e, 'm>]) -> Option<Vec<Column<'e, 'm>>> {
    let instruction = |name| each(operands, |x| x[0].instruction(name));
    let (sin, cos) = ("sin.approx.ftz.f", "cos.approx.ftz.f");
    Some(vec![match name {
        "math.sqrt" => instruction("sqrt.approx.ftz.f"),
        "math.rsqrt" => instruction("rsqrt.approx.ftz.f"),
        "math.exp" => each(operands, |x| (x[0] * LOG2_E).rough_exp2()),
        "math.exp2" => each(operands, |x| x[0].rough_exp2()),
        "math.log" => each(operands, |x| x[0].rough_log2() * LN_2),
        "math.log2" => each(operands, |x| x[0].rough_log2()),
        "math.log10" => each(operands, |x| x[0].rough_log2() * LOG10_2),
        "math.powf" => each(operands, |x| x[0].rough_powf(x[1])),
        "math.sin" => instruction(sin),
        "math.cos" => instruction(cos),
        "math.sincos" => return Some(vec![instruction(sin), instruction(cos)]),
        "math.tan" => each(operands, |x| x[0].instruction(sin) * x[0].instruction(cos).rough_reciprocal()),
        "math.tanh" => each(operands, |x| Expr::assembly("tanh.approx.f32 $0, $1;", &[F32], x)[0]),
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
