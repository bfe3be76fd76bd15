//! The elementwise ops of `arith` and `math`, under upstream's names.

use crate::ir::{Op, Value};

macro_rules! arith {
    ($($variant:ident = $name:literal,)*) => {
        /// Operands and results have one shape, and each element depends on those at its own position.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Arith {
            $($variant,)*
        }

        impl Arith {
            pub(super) const NAMES: &[&str] = &[$($name),*];

            pub(super) fn find(name: &str) -> Option<Self> {
                match name {
                    $($name => Some(Self::$variant),)*
                    _ => None,
                }
            }

            pub fn name(self) -> &'static str {
                Self::NAMES[self as usize]
            }
        }
    };
}

arith! {
    AddI = "arith.addi", AddUIExtended = "arith.addui_extended", SubI = "arith.subi", MulI = "arith.muli",
    MulSIExtended = "arith.mulsi_extended", MulUIExtended = "arith.mului_extended", DivSI = "arith.divsi",
    DivUI = "arith.divui", CeilDivSI = "arith.ceildivsi", CeilDivUI = "arith.ceildivui",
    FloorDivSI = "arith.floordivsi", RemSI = "arith.remsi", RemUI = "arith.remui", AndI = "arith.andi",
    OrI = "arith.ori", XorI = "arith.xori", ShlI = "arith.shli", ShrSI = "arith.shrsi", ShrUI = "arith.shrui",
    MinSI = "arith.minsi", MinUI = "arith.minui", MaxSI = "arith.maxsi", MaxUI = "arith.maxui", NegF = "arith.negf",
    AddF = "arith.addf", SubF = "arith.subf", MulF = "arith.mulf", DivF = "arith.divf", RemF = "arith.remf",
    MinimumF = "arith.minimumf", MaximumF = "arith.maximumf", MinNumF = "arith.minnumf", MaxNumF = "arith.maxnumf",
    CmpI = "arith.cmpi", CmpF = "arith.cmpf", ExtSI = "arith.extsi", ExtUI = "arith.extui", TruncI = "arith.trunci",
    ExtF = "arith.extf", TruncF = "arith.truncf", SIToFP = "arith.sitofp", UIToFP = "arith.uitofp",
    ScalingExtF = "arith.scaling_extf", ScalingTruncF = "arith.scaling_truncf",
    FPToSI = "arith.fptosi", FPToUI = "arith.fptoui", IndexCast = "arith.index_cast",
    IndexCastUI = "arith.index_castui", Bitcast = "arith.bitcast", AbsF = "math.absf", AbsI = "math.absi",
    CopySign = "math.copysign", Fma = "math.fma", ClampF = "math.clampf", Ceil = "math.ceil", Floor = "math.floor",
    Round = "math.round", RoundEven = "math.roundeven", Trunc = "math.trunc", Ctlz = "math.ctlz", Cttz = "math.cttz",
    Ctpop = "math.ctpop", IsFinite = "math.isfinite", IsInf = "math.isinf", IsNaN = "math.isnan",
    IsNormal = "math.isnormal", Sqrt = "math.sqrt", Rsqrt = "math.rsqrt", Cbrt = "math.cbrt", Exp = "math.exp",
    Exp2 = "math.exp2", Expm1 = "math.expm1", Log = "math.log", Log2 = "math.log2", Log10 = "math.log10",
    Log1p = "math.log1p", PowF = "math.powf", FPowI = "math.fpowi", IPowI = "math.ipowi", Sin = "math.sin",
    Cos = "math.cos", SinCos = "math.sincos", Tan = "math.tan", Asin = "math.asin", Acos = "math.acos",
    Atan = "math.atan", Atan2 = "math.atan2", Sinh = "math.sinh", Cosh = "math.cosh", Tanh = "math.tanh",
    Asinh = "math.asinh", Acosh = "math.acosh", Atanh = "math.atanh", Erf = "math.erf", Erfc = "math.erfc",
    VectorFma = "vector.fma",
}

impl Arith {
    pub fn of(op: Op<'_>) -> Option<Self> {
        Self::find(op.name())
    }

    /// The op that gives `value`, with its kind.
    pub fn defining(value: Value<'_>) -> Option<(Self, Op<'_>)> {
        let op = value.defining_op()?;
        Some((Self::of(op)?, op))
    }

    /// Whether it is of the `math` dialect, or `vector.fma`.
    pub fn is_math(self) -> bool {
        !self.name().starts_with("arith.")
    }

    pub fn is_fma(self) -> bool {
        matches!(self, Self::Fma | Self::VectorFma)
    }

    pub fn is_integer_division(self) -> bool {
        use Arith::*;
        matches!(self, DivSI | DivUI | CeilDivSI | CeilDivUI | FloorDivSI | RemSI | RemUI)
    }
}

/// So that the emitter takes it as the name of an op.
impl AsRef<str> for Arith {
    fn as_ref(&self) -> &str {
        self.name()
    }
}
