use serde::{Deserialize, Serialize};

use crate::{Element, Facts};

/// A position in a user's source.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceLocation {
    pub file: String,
    pub line: u32,
    pub column: u32,
}

impl std::fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

/// What a caller must know of a kernel; the same for all its variants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Signature {
    pub name: String,
    pub location: SourceLocation,
    pub params: Vec<Param>,
    /// CUDA threads in a block.
    pub threads: u32,
    /// What the kernel's author demands of every launch. Mostly nothing.
    pub required: Facts,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Param {
    Scalar(Element),
    Array(ArrayParam),
}

/// A `memref` parameter. `None` stands for MLIR's `?`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ArrayParam {
    pub element: Element,
    pub extents: Vec<Option<i64>>,
    /// In elements.
    pub strides: Vec<Option<i64>>,
    /// Only says where to place an array in a fresh allocation: a launch passes the address of the first element.
    pub offset: Option<i64>,
    /// The type has no layout, so its open strides must be those of a dense row-major array.
    pub row_major: bool,
    pub read: bool,
    pub written: bool,
}
