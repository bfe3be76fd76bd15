//! Brings values and Rust numbers to one type: constants and broadcasting.

use super::{
    Value,
    site::{Built, Site},
    types::Data,
};
use crate::{
    Element,
    ir::{Attribute, Cx},
};

/// A [`Value`], or a Rust number or `bool` that takes the element type which its place calls for.
///
/// A number must fit: a float never becomes an integer, an integer must be within the element's range as the
/// operation reads it, and a finite number must stay finite.
#[derive(Clone, Copy, Debug)]
pub struct Operand<'b>(pub(super) Given<'b>);

#[derive(Clone, Copy, Debug)]
pub(super) enum Given<'b> {
    Value(Value<'b>),
    Integer(i128),
    Float(f64),
    Bool(bool),
}

macro_rules! operand_from {
    ($($ty:ty => $variant:ident),*) => {$(
        impl<'b> From<$ty> for Operand<'b> {
            fn from(given: $ty) -> Self {
                Self(Given::$variant(given.into()))
            }
        }
    )*};
}

operand_from! {
    Value<'b> => Value, bool => Bool, f32 => Float, f64 => Float,
    i8 => Integer, i16 => Integer, i32 => Integer, i64 => Integer,
    u8 => Integer, u16 => Integer, u32 => Integer, u64 => Integer
}

impl From<usize> for Operand<'_> {
    fn from(number: usize) -> Self {
        Self(Given::Integer(number as i128))
    }
}

impl Operand<'_> {
    pub(super) fn as_integer(self) -> Option<i64> {
        match self.0 {
            Given::Integer(number) => number.try_into().ok(),
            _ => None,
        }
    }
}

/// How an operation reads the bits of an integer.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Sign {
    Signed,
    Unsigned,
    /// It makes no difference, as in `+` and `&`.
    Either,
}

impl Sign {
    /// `true` is 1, and never -1.
    pub fn of(self, element: Element) -> Self {
        if element == Element::I1 { Self::Unsigned } else { self }
    }

    fn range(self, element: Element) -> (i128, i128) {
        let half = 1 << (element.bits() - 1);
        match self.of(element) {
            Self::Signed => (-half, half - 1),
            Self::Unsigned => (0, 2 * half - 1),
            Self::Either => (-half, 2 * half - 1),
        }
    }
}

fn largest_finite(element: Element) -> f64 {
    match element {
        Element::F4E2M1 => 6.0,
        Element::F8E8M0 => 2f64.powi(127),
        Element::F8E4M3 => 448.0,
        Element::F8E5M2 => 57344.0,
        Element::F16 => 65504.0,
        Element::BF16 => f32::from_bits(0x7f7f_0000).into(),
        Element::F32 => f32::MAX.into(),
        _ => f64::MAX,
    }
}

impl<'b> Site<'b> {
    /// A constant of type `data`, full of one scalar.
    pub fn splat(&self, data: &Data, scalar: impl for<'m> Fn(Cx<'m>) -> Attribute<'m> + Send + 'static) -> Value<'b> {
        let Data { element, shape } = data.clone();
        let op = self.op("arith.constant", []).attribute("value", move |cx| match shape.is_empty() {
            true => scalar(cx),
            false => cx.dense(cx.vector(&shape, element), &[scalar(cx)]),
        });
        op.value(data.clone())
    }

    fn float(&self, number: f64, data: &Data) -> Built<Value<'b>> {
        let (element, largest) = (data.element, largest_finite(data.element));
        if element == Element::F4E2M1 && number.is_nan() || element == Element::F8E8M0 && number < 0.0 {
            return self.refuse(format!("`{element}` has no {number:?}"), "cast the value to a wider type first");
        }
        if number.abs() > largest && (number.is_finite() || element == Element::F8E4M3 || element.is_microscaling()) {
            let message = format!("{number:?} does not fit `{element}`, which ends at {largest:?}");
            return self.refuse(message, "cast the value to a wider type first");
        }
        Ok(self.splat(data, move |cx| cx.float(element, number)))
    }

    fn integer(&self, number: i128, data: &Data, sign: Sign) -> Built<Value<'b>> {
        let (element, (least, most)) = (data.element, sign.range(data.element));
        if !(least..=most).contains(&number) {
            let message = format!("{number} does not fit `{element}`, which here runs from {least} to {most}");
            return self.refuse(message, "cast the value to a wider type first");
        }
        Ok(self.splat(data, move |cx| cx.integer(element, number as i64)))
    }

    /// `operand` as a value of exactly the type `to`, by broadcasting alone.
    pub fn fit(&self, operand: Operand<'b>, to: &Data, sign: Sign) -> Built<Value<'b>> {
        let element = to.element;
        match operand.0 {
            Given::Value(value) => {
                let from = self.data(value)?;
                if from.element != element {
                    let message = format!("expected elements of type `{element}`, found `{from}`");
                    return self.refuse(message, "convert one side with `cast`");
                }
                self.broadcast(value, &from, &to.shape)
            }
            Given::Float(number) if element.is_float() => self.float(number, to),
            Given::Integer(number) if element.is_float() => self.float(number as f64, to),
            Given::Integer(number) => self.integer(number, to, sign),
            Given::Bool(truth) if element == Element::I1 => self.integer(truth.into(), to, sign),
            Given::Bool(truth) => self.refuse(format!("expected `{element}`, found `{truth}`"), "write a number"),
            Given::Float(number) => self.refuse(
                format!("expected `{element}`, found the float {number:?}"),
                "write an integer, or cast the value to a float type",
            ),
        }
    }

    pub fn broadcast(&self, value: Value<'b>, from: &Data, shape: &[i64]) -> Built<Value<'b>> {
        if from.shape == shape {
            return Ok(value);
        }
        let mut aligned = from.shape.iter().rev().zip(shape.iter().rev());
        if from.rank() > shape.len() || aligned.any(|(&have, &want)| have != want && have != 1) {
            let help =
                "shapes align at their last dimension, and only an extent of 1 stretches: see `keep` and `reshape`";
            return self.refuse(format!("`{from}` does not broadcast to the shape {shape:?}"), help);
        }
        Ok(self.op("vector.broadcast", [value]).value(from.shaped(shape)))
    }

    /// The shape that all of `shapes` broadcast to, if they do at all.
    pub fn common_shape<'s>(&self, shapes: impl IntoIterator<Item = &'s Vec<i64>>) -> Built<Vec<i64>> {
        let mut common = Vec::new();
        for shape in shapes {
            common.splice(..0, std::iter::repeat_n(1, shape.len().saturating_sub(common.len())));
            for (extent, &other) in common.iter_mut().rev().zip(shape.iter().rev()) {
                if *extent == 1 {
                    *extent = other;
                }
            }
        }
        self.check_shape(&common)?;
        Ok(common)
    }

    /// The type that `operands` have together: the element of the first value, and the broadcast shape.
    pub fn common_type(&self, operands: &[Operand<'b>]) -> Built<Data> {
        let mut types = Vec::new();
        for operand in operands {
            if let Given::Value(value) = operand.0 {
                types.push(self.data(value)?);
            }
        }
        let Some(first) = types.first() else {
            return self.refuse("Rust numbers alone have no element type", "make one of them with `Builder::constant`");
        };
        Ok(first.shaped(&self.common_shape(types.iter().map(|data| &data.shape))?))
    }

    pub fn fit_all(&self, operands: &[Operand<'b>], to: &Data, sign: Sign) -> Built<Vec<Value<'b>>> {
        operands.iter().map(|&operand| self.fit(operand, to, sign)).collect()
    }

    /// A position or a count: any integer scalar, converted to `element`.
    pub fn integer_scalar(&self, operand: Operand<'b>, element: Element, sign: Sign) -> Built<Value<'b>> {
        let Given::Value(value) = operand.0 else { return self.fit(operand, &Data::scalar(element), sign) };
        let data = self.data(value)?;
        if data.rank() > 0 || data.element.is_float() {
            return self.refuse(format!("expected an integer scalar, found `{data}`"), "use `extract` or `cast` first");
        }
        Ok(self.cast(value, &data, element, Sign::Signed))
    }

    pub fn index(&self, operand: Operand<'b>) -> Built<Value<'b>> {
        self.integer_scalar(operand, Element::Index, Sign::Signed)
    }

    /// An `i32` as it is, and any other integer as an `index`.
    pub fn offset(&self, operand: Operand<'b>) -> Built<Value<'b>> {
        match operand.0 {
            Given::Value(value) if self.data(value)? == Data::scalar(Element::I32) => Ok(value),
            _ => self.index(operand),
        }
    }

    /// Checks a condition, and gives its shape.
    pub fn condition(&self, condition: Value<'b>) -> Built<Vec<i64>> {
        match self.data(condition)? {
            Data { element: Element::I1, shape } => Ok(shape),
            other => self.refuse(format!("a condition has type `i1`, found `{other}`"), "compare it, as in `x.ne(0)`"),
        }
    }
}
