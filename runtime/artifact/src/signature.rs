use std::fmt;

use serde::{Deserialize, Serialize};

use crate::{Element, Facts, Plan};

/// A position in a user's source.
#[derive(Clone, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SourceLocation {
    /// The file's name, or whatever the frontend calls its input.
    pub file: String,
    /// Counted from 1.
    pub line: u32,
    /// Counted from 1, in bytes.
    pub column: u32,
}

impl fmt::Display for SourceLocation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

/// What a caller must know of a kernel; the same for all its variants.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Signature {
    /// The kernel's.
    pub name: String,
    /// Where it is declared.
    pub location: SourceLocation,
    /// In the order of a call's arguments.
    pub params: Vec<Param>,
    /// The CUDA threads in a block that the author asked for, or 0 where the compiler or the caller chooses.
    /// [`Variant::geometry`](crate::Variant::geometry) has those of a launch.
    pub threads: u32,
    /// The grid must be a multiple of this on x, y and z: the cluster that the author asked for, unless the kernel is
    /// persistent. One that the compiler chooses is in [`Variant::geometry`](crate::Variant::geometry), and binds no grid.
    #[serde(default = "one_block")]
    pub cluster: [u32; 3],
    /// The kernel may start before the one ahead of it in its stream has ended, and waits for that one itself.
    #[serde(default)]
    pub early_launch: bool,
    /// Its variants depend on the [facts of the grid](Facts::grid), as those of a block kernel with a matrix product
    /// or a sort do.
    #[serde(default)]
    pub grid_facts: bool,
    /// What the kernel's author demands of every launch. Mostly nothing.
    pub required: Facts,
    /// The choices that the kernel's author has pinned.
    #[serde(default, skip_serializing_if = "Plan::is_empty")]
    pub pinned: Plan,
}

fn one_block() -> [u32; 3] {
    [1; 3]
}

/// The type of a kernel's parameter.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Param {
    /// A number, passed by value.
    Scalar(Element),
    /// A `memref`.
    Array(ArrayParam),
}

/// A `memref` parameter. `None` stands for MLIR's `?`.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ArrayParam {
    /// The type of its elements.
    pub element: Element,
    /// Its shape.
    pub extents: Vec<Option<i64>>,
    /// In elements.
    pub strides: Vec<Option<i64>>,
    /// Only says where to place an array in a fresh allocation: a launch passes the address of the first element.
    pub offset: Option<i64>,
    /// The type has no layout, so its open strides must be those of a dense row-major array.
    pub row_major: bool,
    /// Whether the kernel may read it.
    pub read: bool,
    /// Whether the kernel may write it.
    pub written: bool,
}

impl ArrayParam {
    /// With a strided layout whose offset is open. The kernel may read and write it.
    pub fn new(element: Element, extents: Vec<Option<i64>>, strides: Vec<Option<i64>>) -> Self {
        Self { element, extents, strides, offset: None, row_major: false, read: true, written: true }
    }
}

impl Signature {
    /// Of a kernel that has no clusters, does not start early and requires nothing.
    pub fn new(name: String, location: SourceLocation, params: Vec<Param>, threads: u32) -> Self {
        let (cluster, required, pinned) = (one_block(), Facts::default(), Plan::default());
        Self { name, location, params, threads, cluster, early_launch: false, grid_facts: false, required, pinned }
    }

    /// How many values a launch passes before the hidden ones.
    #[doc(hidden)]
    pub fn word_count(&self) -> usize {
        self.first_word(self.params.len())
    }

    /// How many values a launch passes before those of the parameter at `position`.
    #[doc(hidden)]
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
#[doc(hidden)]
pub struct Shape<'a>(pub &'a [i64]);

impl fmt::Display for Shape<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Some((first, rest)) = self.0.split_first() else { return f.write_str("()") };
        write!(f, "{first}")?;
        rest.iter().try_for_each(|extent| write!(f, "x{extent}"))
    }
}
