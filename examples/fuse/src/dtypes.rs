//! Element-wise functions, and NumPy 2's rules for their types.

use mgpu::Element::{self, *};

pub const NAMES: [(&str, Element); 8] = [
    ("bool", I1),
    ("int8", I8),
    ("int16", I16),
    ("int32", I32),
    ("int64", I64),
    ("float16", F16),
    ("float32", F32),
    ("float64", F64),
];

#[derive(Clone, Copy, Debug, PartialEq)]
#[rustfmt::skip]
pub enum Op {
    Add, Subtract, Multiply, Divide, Power, Negative, Abs, Maximum, Minimum,
    And, Or, Xor, Invert,
    Less, LessEqual, Greater, GreaterEqual, Equal, NotEqual, Where,
    Exp, Log, Sqrt, Sin, Cos, Tanh,
    /// To the element type of its result.
    Cast,
}

impl Op {
    /// The function of this name or symbol, and how many operands it takes.
    #[rustfmt::skip]
    pub fn named(name: &str) -> Option<(Self, usize)> {
        use Op::*;
        Some(match name {
            "+" => (Add, 2), "-" => (Subtract, 2), "*" => (Multiply, 2), "/" => (Divide, 2), "**" => (Power, 2),
            "negative" => (Negative, 1), "abs" => (Abs, 1), "maximum" => (Maximum, 2), "minimum" => (Minimum, 2),
            "&" => (And, 2), "|" => (Or, 2), "^" => (Xor, 2), "invert" => (Invert, 1),
            "<" => (Less, 2), "<=" => (LessEqual, 2), ">" => (Greater, 2), ">=" => (GreaterEqual, 2),
            "==" => (Equal, 2), "!=" => (NotEqual, 2), "where" => (Where, 3),
            "exp" => (Exp, 1), "log" => (Log, 1), "sqrt" => (Sqrt, 1),
            "sin" => (Sin, 1), "cos" => (Cos, 1), "tanh" => (Tanh, 1),
            _ => return None,
        })
    }

    /// Whether Python itself has it, so that on Python's numbers it gives another.
    pub fn is_python(self) -> bool {
        use Op::*;
        !matches!(self, Maximum | Minimum | Where | Exp | Log | Sqrt | Sin | Cos | Tanh)
    }

    /// The type that it computes in and the type that it gives, for operands that promote to `common`.
    pub fn types(self, common: Element) -> (Element, Element) {
        use Op::*;
        match self {
            Less | LessEqual | Greater | GreaterEqual | Equal | NotEqual => (common, I1),
            Divide if !common.is_float() => (F64, F64),
            Exp | Log | Sqrt | Sin | Cos | Tanh => (promote(common, F16), promote(common, F16)),
            _ => (common, common),
        }
    }
}

/// The smallest type that holds both. An integer needs a float of twice its width, as far as there is one.
fn promote(a: Element, b: Element) -> Element {
    let as_float = |element| match element {
        I1 | I8 => F16,
        I16 => F32,
        I32 | I64 => F64,
        float => float,
    };
    let (a, b) = if a.is_float() || b.is_float() { (as_float(a), as_float(b)) } else { (a, b) };
    if a.bits() > b.bits() { a } else { b }
}

/// The type of operands taken together. A *weak* one, a Python number, counts only if it is of a higher kind than the
/// arrays: `x * 0.5` keeps `float16`, and makes `int8` into `float64`.
pub fn common(operands: impl Iterator<Item = (Element, bool)> + Clone) -> Element {
    let kind = |element: Element| (element.is_float(), element != I1);
    let arrays = operands.clone().filter(|&(_, weak)| !weak).map(|(element, _)| element).fold(I1, promote);
    operands.map(|(element, _)| element).filter(|&element| kind(element) > kind(arrays)).fold(arrays, promote)
}
