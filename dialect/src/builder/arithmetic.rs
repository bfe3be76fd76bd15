//! Operators, comparisons and selection.

use std::ops;

use super::{
    Combine, Operand, Value,
    operand::Sign,
    site::{Built, Site},
    types::Data,
};
use crate::{
    Element,
    ops::{FloatPredicate, IntPredicate},
};

/// The ops that one function or operator stands for, by the kind of element.
#[derive(Clone, Copy)]
pub(super) struct Elementwise {
    pub spelling: &'static str,
    pub integer: Option<(&'static str, Sign)>,
    pub float: Option<&'static str>,
    /// Whether it applies to `i1`, on which a sum would be an exclusive or.
    pub logical: bool,
}

impl Elementwise {
    pub const fn named(spelling: &'static str) -> Self {
        Self { spelling, integer: None, float: None, logical: false }
    }

    pub const fn integer(self, name: &'static str, sign: Sign) -> Self {
        Self { integer: Some((name, sign)), ..self }
    }

    pub const fn float(self, name: &'static str) -> Self {
        Self { float: Some(name), ..self }
    }

    const fn bitwise(self, name: &'static str) -> Self {
        Self { logical: true, ..self.integer(name, Sign::Either) }
    }
}

impl<'b> Site<'b> {
    pub fn inapplicable<T>(&self, what: &str, data: &Data) -> Built<T> {
        self.refuse(format!("`{what}` does not apply to `{data}`"), "convert the value with `cast`")
    }

    pub fn elementwise(&self, function: Elementwise, operands: &[Operand<'b>]) -> Built<Value<'b>> {
        let data = self.common_type(operands)?;
        let chosen = match data.element {
            element if element.is_float() => function.float.map(|name| (name, Sign::Either)),
            element => function.integer.filter(|_| function.logical || element != Element::I1),
        };
        let Some((name, sign)) = chosen else { return self.inapplicable(function.spelling, &data) };
        let mut op = self.op(name, self.fit_all(operands, &data, sign)?);
        let has_approximation = data.element.is_float() && (name.starts_with("math.") || name == "arith.divf");
        if has_approximation && self.builder.approximating.get() {
            op = op.spelt("fastmath", "#arith.fastmath<afn>");
        } else if self.builder.fusing.get() && matches!(name, "arith.mulf" | "arith.addf" | "arith.subf") {
            op = op.spelt("fastmath", "#arith.fastmath<contract>");
        }
        Ok(op.value(data))
    }

    pub fn comparison(
        &self,
        ints: IntPredicate,
        floats: FloatPredicate,
        sides: [Value<'b>; 2],
        of: &Data,
    ) -> Value<'b> {
        let (name, predicate) =
            if of.element.is_float() { ("arith.cmpf", floats as i64) } else { ("arith.cmpi", ints as i64) };
        self.op(name, sides).attribute("predicate", move |cx| cx.i64(predicate)).value(of.of(Element::I1))
    }
}

/// The predicates of one comparison: signed, unsigned and float.
type Predicates = (IntPredicate, IntPredicate, FloatPredicate);

impl<'b> Value<'b> {
    #[track_caller]
    pub(super) fn apply(self, function: Elementwise, operands: &[Operand<'b>]) -> Self {
        self.builder.make(self.ty(), |site| site.elementwise(function, operands))
    }

    #[track_caller]
    fn compare(self, (signed, unsigned, float): Predicates, sign: Sign, other: Operand<'b>) -> Self {
        self.builder.make(self.ty().outline().of(Element::I1), |site| {
            let data = site.common_type(&[self.into(), other])?;
            if sign == Sign::Unsigned && data.element.is_float() {
                return site.inapplicable("unsigned", &data);
            }
            let sides = [site.fit(self.into(), &data, sign)?, site.fit(other, &data, sign)?];
            let integer = if sign.of(data.element) == Sign::Unsigned { unsigned } else { signed };
            Ok(site.comparison(integer, float, sides, &data))
        })
    }

    /// `self == other`, as `i1`.
    #[track_caller]
    pub fn eq(self, other: impl Into<Operand<'b>>) -> Self {
        self.compare((IntPredicate::Eq, IntPredicate::Eq, FloatPredicate::Oeq), Sign::Either, other.into())
    }

    /// `self != other`, as `i1`. It is the one comparison that holds for NaN.
    #[track_caller]
    pub fn ne(self, other: impl Into<Operand<'b>>) -> Self {
        self.compare((IntPredicate::Ne, IntPredicate::Ne, FloatPredicate::Une), Sign::Either, other.into())
    }

    /// `yes` where this `i1` value is true, and `no` elsewhere. At least one of the two is a [`Value`].
    #[track_caller]
    pub fn select(self, yes: impl Into<Operand<'b>>, no: impl Into<Operand<'b>>) -> Self {
        self.derive(|site, own| {
            let (choices, shape) = ([yes.into(), no.into()], site.condition(self)?);
            let data = site.common_type(&choices)?;
            let data = data.shaped(&site.common_shape([&shape, &data.shape])?);
            let condition = if shape.is_empty() { self } else { site.broadcast(self, &own, &data.shape)? };
            let choices = site.fit_all(&choices, &data, Sign::Either)?;
            Ok(site.op("arith.select", [condition].into_iter().chain(choices)).value(data))
        })
    }

    /// Reads this value as unsigned in the operation that follows.
    pub fn unsigned(self) -> Unsigned<'b> {
        Unsigned(self)
    }
}

/// An integer that the next operation reads as unsigned: `x.unsigned() >> 4`. It has `/`, `%` and `>>`.
#[derive(Clone, Copy, Debug)]
pub struct Unsigned<'b>(pub(super) Value<'b>);

impl<'b> Unsigned<'b> {
    /// As [`Value::cast`], with the integers on both sides unsigned.
    #[track_caller]
    pub fn cast(self, to: Element) -> Value<'b> {
        self.0.derive(|site, data| Ok(site.cast(self.0, &data, to, Sign::Unsigned)))
    }

    /// The smaller of the two.
    #[track_caller]
    pub fn min(self, other: impl Into<Operand<'b>>) -> Value<'b> {
        self.0.combine(Combine::MinUnsigned, other)
    }

    /// The larger of the two.
    #[track_caller]
    pub fn max(self, other: impl Into<Operand<'b>>) -> Value<'b> {
        self.0.combine(Combine::MaxUnsigned, other)
    }
}

macro_rules! orderings {
    ($($method:ident $symbol:literal $signed:ident $unsigned:ident $float:ident;)*) => {
        impl<'b> Value<'b> {$(
            #[doc = concat!("`self ", $symbol, " other`, as `i1`.")]
            #[track_caller]
            pub fn $method(self, other: impl Into<Operand<'b>>) -> Self {
                let predicates = (IntPredicate::$signed, IntPredicate::$unsigned, FloatPredicate::$float);
                self.compare(predicates, Sign::Signed, other.into())
            }
        )*}

        impl<'b> Unsigned<'b> {$(
            #[doc = concat!("`self ", $symbol, " other`, as `i1`.")]
            #[track_caller]
            pub fn $method(self, other: impl Into<Operand<'b>>) -> Value<'b> {
                let predicates = (IntPredicate::$signed, IntPredicate::$unsigned, FloatPredicate::$float);
                self.0.compare(predicates, Sign::Unsigned, other.into())
            }
        )*}
    };
}

orderings! {
    lt "<" Slt Ult Olt;
    le "<=" Sle Ule Ole;
    gt ">" Sgt Ugt Ogt;
    ge ">=" Sge Uge Oge;
}

/// On the left only `i64` and `f64`: with a second type of either kind, Rust could not infer `(2 * x).abs()`.
macro_rules! operators {
    ($($trait:ident $method:ident $assign:ident $assign_method:ident [$($number:ty),*] = $function:expr;)*) => {$(
        impl<'b, T: Into<Operand<'b>>> ops::$trait<T> for Value<'b> {
            type Output = Self;

            #[track_caller]
            fn $method(self, other: T) -> Self {
                self.apply($function, &[self.into(), other.into()])
            }
        }

        impl<'b, T: Into<Operand<'b>>> ops::$assign<T> for Value<'b> {
            #[track_caller]
            fn $assign_method(&mut self, other: T) {
                *self = ops::$trait::$method(*self, other);
            }
        }

        $(impl<'b> ops::$trait<Value<'b>> for $number {
            type Output = Value<'b>;

            #[track_caller]
            fn $method(self, other: Value<'b>) -> Value<'b> {
                other.apply($function, &[self.into(), other.into()])
            }
        })*
    )*};
}

const fn numeric(spelling: &'static str, integer: &'static str, sign: Sign, float: &'static str) -> Elementwise {
    Elementwise::named(spelling).integer(integer, sign).float(float)
}

operators! {
    Add add AddAssign add_assign [i64, f64] = numeric("+", "arith.addi", Sign::Either, "arith.addf");
    Sub sub SubAssign sub_assign [i64, f64] = numeric("-", "arith.subi", Sign::Either, "arith.subf");
    Mul mul MulAssign mul_assign [i64, f64] = numeric("*", "arith.muli", Sign::Either, "arith.mulf");
    Div div DivAssign div_assign [i64, f64] = numeric("/", "arith.divsi", Sign::Signed, "arith.divf");
    Rem rem RemAssign rem_assign [i64, f64] = numeric("%", "arith.remsi", Sign::Signed, "arith.remf");
    BitAnd bitand BitAndAssign bitand_assign [i64] = Elementwise::named("&").bitwise("arith.andi");
    BitOr bitor BitOrAssign bitor_assign [i64] = Elementwise::named("|").bitwise("arith.ori");
    BitXor bitxor BitXorAssign bitxor_assign [i64] = Elementwise::named("^").bitwise("arith.xori");
    Shl shl ShlAssign shl_assign [i64] = Elementwise::named("<<").integer("arith.shli", Sign::Either);
    Shr shr ShrAssign shr_assign [i64] = Elementwise::named(">>").integer("arith.shrsi", Sign::Signed);
}

macro_rules! unsigned_operators {
    ($($trait:ident $method:ident $spelling:literal $name:literal;)*) => {$(
        impl<'b, T: Into<Operand<'b>>> ops::$trait<T> for Unsigned<'b> {
            type Output = Value<'b>;

            #[track_caller]
            fn $method(self, other: T) -> Value<'b> {
                let function = Elementwise::named($spelling).integer($name, Sign::Unsigned);
                self.0.apply(function, &[self.0.into(), other.into()])
            }
        }
    )*};
}

unsigned_operators! {
    Div div "unsigned /" "arith.divui";
    Rem rem "unsigned %" "arith.remui";
    Shr shr "unsigned >>" "arith.shrui";
}

impl ops::Neg for Value<'_> {
    type Output = Self;

    #[track_caller]
    fn neg(self) -> Self {
        match self.element().is_float() {
            true => self.apply(Elementwise::named("-").float("arith.negf"), &[self.into()]),
            false => 0 - self,
        }
    }
}

impl ops::Not for Value<'_> {
    type Output = Self;

    #[track_caller]
    fn not(self) -> Self {
        let ones = if self.element() == Element::I1 { 1 } else { -1 };
        self.apply(Elementwise::named("!").bitwise("arith.xori"), &[self.into(), ones.into()])
    }
}
