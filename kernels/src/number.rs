//! The element types that kernels compute with.

use mgpu::Element::{self, BF16, F16, F32, F64, I8, I16, I32, I64};
use mgpu::builder::{Combine, Operand, Value};

pub(crate) const FLOATS: &[Element] = &[F16, BF16, F32, F64];
pub(crate) const INTEGERS: &[Element] = &[I8, I16, I32, I64];
pub(crate) const NUMBERS: &[Element] = &[I8, I16, I32, I64, F16, BF16, F32, F64];

/// The type in which arithmetic on `element` is done, to be rounded once at the end.
pub(crate) fn working(element: Element) -> Element {
    if element.is_float() && element.bits() < 32 { F32 } else { element }
}

#[track_caller]
pub(crate) fn widened(value: Value<'_>) -> Value<'_> {
    value.cast(working(value.element()))
}

pub(crate) fn bytes(element: Element) -> i64 {
    element.stored_bytes().into()
}

/// The type in which elements of `from` are summed into `to`.
pub(crate) fn total_type(from: Element, to: Element) -> Element {
    working(if from.bits() > to.bits() { from } else { to })
}

/// The usual type of a sum of `element`. As in NumPy and PyTorch, integers widen.
pub(crate) fn sum_type(element: Element) -> Element {
    if element.is_float() { element } else { I64 }
}

/// The number that changes no minimum, maximum or else sum. Adding +0 would change -0.
pub(crate) fn identity<'b>(how: Combine, element: Element) -> Operand<'b> {
    match (how, element.is_float()) {
        (Combine::Min, true) => f64::INFINITY.into(),
        (Combine::Max, true) => f64::NEG_INFINITY.into(),
        (Combine::Min, false) => (i64::MAX >> (64 - element.bits())).into(),
        (Combine::Max, false) => (i64::MIN >> (64 - element.bits())).into(),
        (_, true) => (-0.0).into(),
        (_, false) => 0.into(),
    }
}
