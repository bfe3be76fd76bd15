use serde::{Deserialize, Serialize};

/// What a variant assumes of its arguments. The default assumes nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Facts {
    /// One for each parameter, or empty where nothing is assumed of any.
    pub params: Vec<ParamFacts>,
    /// No written array shares a byte with another array.
    pub disjoint: bool,
    /// In every array the extents, the strides' magnitudes and the distance in elements between any two elements
    /// are below 2^31.
    pub small: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum ParamFacts {
    /// Only `index` scalars have a fact other than [`IntFact::ANY`].
    Scalar(IntFact),
    Array(ArrayFacts),
}

#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct ArrayFacts {
    /// The address of element `(0, ..., 0)` is `phase` modulo `alignment`, in bytes. The alignment is a power of two
    /// up to 16. A phase other than zero describes a reversed run, whose first element ends an aligned unit.
    pub alignment: u32,
    pub phase: u32,
    /// One for each dimension; [`IntFact::ANY`] where the type fixes the value.
    pub extents: Vec<IntFact>,
    pub strides: Vec<IntFact>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum IntFact {
    Equals(i64),
    /// A multiple of this power of two.
    MultipleOf(u32),
}

impl IntFact {
    pub const ANY: Self = Self::MultipleOf(1);
}
