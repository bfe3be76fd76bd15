//! The values of our ops' attributes, and their spelling.

mod cluster;
mod facts;
mod indexer;
mod keywords;
mod layout;
mod plan;
mod term;

pub use cluster::ClusterAxes;
pub use indexer::{Dims, IndexerPattern};
pub use keywords::{AtomicKind, Axis, Combining, DimKind, FaultName, Ordering, ShuffleMode};
pub use layout::LayoutName;
pub use mgpu_layout::Swizzle;

use crate::ir::{Attribute, Cx, Op};

/// What is wrong with an attribute's value. It reads as the end of a sentence about that attribute.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyntaxError(pub String);

impl SyntaxError {
    fn expected(wanted: &str, found: impl std::fmt::Display) -> Self {
        let found = found.to_string();
        Self(format!("expected {wanted}, found `{}`", &found[..found.floor_char_boundary(80)]))
    }

    pub(crate) fn unknown<'k>(what: &str, found: &str, known: impl IntoIterator<Item = &'k str>) -> Self {
        let known: Vec<_> = known.into_iter().collect();
        Self(match crate::nearest(found, known.iter().copied()) {
            Some(nearest) => format!("unknown {what} `{found}`; the nearest known name is `{nearest}`"),
            None => format!("unknown {what} `{found}`; the known ones are `{}`", known.join("`, `")),
        })
    }
}

/// A value that is stored as an attribute.
pub trait Syntax: Sized {
    fn from_attribute(attribute: Attribute<'_>) -> Result<Self, SyntaxError>;
    fn to_attribute<'m>(&self, cx: Cx<'m>) -> Attribute<'m>;
}

/// The named attribute of `op`, if it is there and well formed.
pub fn read<T: Syntax>(op: Op<'_>, name: &str) -> Option<T> {
    T::from_attribute(op.attribute(name)?).ok()
}

impl Syntax for () {
    fn from_attribute(attribute: Attribute<'_>) -> Result<Self, SyntaxError> {
        attribute.is_unit().then_some(()).ok_or_else(|| SyntaxError::expected("no value", attribute))
    }

    fn to_attribute<'m>(&self, cx: Cx<'m>) -> Attribute<'m> {
        cx.unit()
    }
}

impl Syntax for usize {
    fn from_attribute(attribute: Attribute<'_>) -> Result<Self, SyntaxError> {
        let value = attribute.as_integer().and_then(|value| value.try_into().ok());
        value.ok_or_else(|| SyntaxError::expected("an integer that is not negative", attribute))
    }

    fn to_attribute<'m>(&self, cx: Cx<'m>) -> Attribute<'m> {
        cx.i64(*self as i64)
    }
}

impl Syntax for String {
    fn from_attribute(attribute: Attribute<'_>) -> Result<Self, SyntaxError> {
        attribute.as_string().map(Into::into).ok_or_else(|| SyntaxError::expected("a string", attribute))
    }

    fn to_attribute<'m>(&self, cx: Cx<'m>) -> Attribute<'m> {
        cx.string(self)
    }
}

impl<T: Syntax> Syntax for Vec<T> {
    fn from_attribute(attribute: Attribute<'_>) -> Result<Self, SyntaxError> {
        let elements =
            attribute.as_array().ok_or_else(|| SyntaxError::expected("a list in square brackets", attribute));
        elements?.into_iter().map(T::from_attribute).collect()
    }

    fn to_attribute<'m>(&self, cx: Cx<'m>) -> Attribute<'m> {
        cx.array(&self.iter().map(|element| element.to_attribute(cx)).collect::<Vec<_>>())
    }
}
