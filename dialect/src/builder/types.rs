//! The types of values, as plain data.

use std::fmt;

use crate::{
    Element,
    ir::{self, Cx, RefType, Space},
};

/// In the shape or strides of a ref, a number that is known only at run time: MLIR's `?`.
pub const DYNAMIC: i64 = i64::MIN;

pub(super) fn known(numbers: &[i64]) -> Vec<Option<i64>> {
    numbers.iter().map(|&number| (number != DYNAMIC).then_some(number)).collect()
}

/// A vector, or a scalar where the shape is empty.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Data {
    pub element: Element,
    pub shape: Vec<i64>,
}

impl Data {
    pub fn new(element: Element, shape: &[i64]) -> Self {
        Self { element, shape: shape.to_vec() }
    }

    pub fn scalar(element: Element) -> Self {
        Self::new(element, &[])
    }

    pub fn of(&self, element: Element) -> Self {
        Self::new(element, &self.shape)
    }

    pub fn shaped(&self, shape: &[i64]) -> Self {
        Self::new(self.element, shape)
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn count(&self) -> i64 {
        self.shape.iter().copied().fold(1, i64::saturating_mul)
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Type {
    Data(Data),
    Ref(RefType),
    /// The spelling of a type that only passes between the ops of one call, and that no user holds.
    Hidden(String),
}

impl Type {
    pub fn to_mlir<'m>(&self, cx: Cx<'m>) -> ir::Type<'m> {
        match self {
            Self::Data(data) => cx.tile(&data.shape, data.element),
            Self::Ref(ty) => cx.memref(ty),
            Self::Hidden(spelling) => cx.ty(spelling),
        }
    }

    /// The element and shape, with [`DYNAMIC`] for each `?`.
    pub fn outline(&self) -> Data {
        match self {
            Self::Data(data) => data.clone(),
            Self::Ref(ty) => {
                Data { element: ty.element, shape: ty.extents.iter().map(|n| n.unwrap_or(DYNAMIC)).collect() }
            }
            Self::Hidden(_) => unreachable!("a hidden type stays within its call"),
        }
    }
}

impl From<Data> for Type {
    fn from(data: Data) -> Self {
        Self::Data(data)
    }
}

impl From<RefType> for Type {
    fn from(ty: RefType) -> Self {
        Self::Ref(ty)
    }
}

/// `?x64xf32`
fn dimensions(data: &Data) -> String {
    let extents = data.shape.iter().map(|&n| if n == DYNAMIC { "?x".into() } else { format!("{n}x") });
    extents.chain([data.element.to_string()]).collect()
}

impl fmt::Display for Data {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.shape.is_empty() { self.element.fmt(f) } else { write!(f, "vector<{}>", dimensions(self)) }
    }
}

/// Without strides, which the builder adapts by itself.
impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Data(data) => data.fmt(f),
            Self::Ref(ty) if ty.space == Space::Shared => write!(f, "memref<{}, shared>", dimensions(&self.outline())),
            Self::Ref(_) => write!(f, "memref<{}>", dimensions(&self.outline())),
            Self::Hidden(spelling) => f.write_str(spelling),
        }
    }
}
