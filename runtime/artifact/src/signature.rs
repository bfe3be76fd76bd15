use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Element, Facts};

/// A position in a user's source.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceLocation {
    pub file: String,
    pub line: u32,
    pub column: u32,
}

impl fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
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
    /// Blocks in a cluster, along x, y and z. The grid must be a multiple of it.
    #[serde(default = "one_block")]
    pub cluster: [u32; 3],
    /// The kernel may start before the one ahead of it in its stream has ended, and waits for that one itself.
    #[serde(default)]
    pub early_launch: bool,
    /// What the kernel's author demands of every launch. Mostly nothing.
    pub required: Facts,
}

fn one_block() -> [u32; 3] {
    [1; 3]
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

impl Signature {
    /// How many values a launch passes before the hidden ones.
    pub fn word_count(&self) -> usize {
        self.first_word(self.params.len())
    }

    /// How many values a launch passes before those of the parameter at `position`.
    pub fn first_word(&self, position: usize) -> usize {
        let words = |param: &Param| match param {
            Param::Scalar(_) => 1,
            Param::Array(array) => 1 + array.extents.iter().chain(&array.strides).filter(|v| v.is_none()).count(),
        };
        self.params.iter().take(position).map(words).sum()
    }
}

/// As in MLIR.
impl fmt::Display for Param {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let array = match self {
            Self::Scalar(element) => return element.fmt(f),
            Self::Array(array) => array,
        };
        let spell = |value: &Option<i64>| value.map_or("?".into(), |value| value.to_string());
        let shape: String = array.extents.iter().map(|extent| spell(extent) + "x").collect();
        write!(f, "memref<{shape}{}", array.element)?;
        if !array.row_major {
            let strides: Vec<_> = array.strides.iter().map(spell).collect();
            write!(f, ", strided<[{}], offset: {}>", strides.join(", "), spell(&array.offset))?;
        }
        f.write_str(">")
    }
}

/// Shows extents as `8x16`.
pub struct Shape<'a>(pub &'a [i64]);

impl fmt::Display for Shape<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, rest)) = self.0.split_first() else { return f.write_str("()") };
        write!(f, "{first}")?;
        rest.iter().try_for_each(|extent| write!(f, "x{extent}"))
    }
}
