use serde::{Deserialize, Serialize};

/// A part of a block's shared memory as its author declared it, for the simulator's findings.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedBuffer {
    /// As in "element \[3\] of the shared buffer at k.mlir:4:8".
    pub name: String,
    /// In bytes.
    pub offset: u32,
    /// Its size, padding included.
    pub bytes: u32,
    /// What it holds.
    pub contents: SharedContents,
    /// The line and column of each op that uses it, if it shares its memory with another buffer.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub users: Vec<[u32; 2]>,
}

/// What a [`SharedBuffer`] holds.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum SharedContents {
    /// An `mgpu.alloc`, in row-major order.
    Array {
        /// Its shape.
        extents: Vec<u32>,
        /// The size of an element.
        element_bits: u32,
        /// If not zero, the last two dimensions are stored as panels of this many columns.
        panel_columns: u32,
        /// A shift and a mask: the byte at `offset` is kept at `offset ^ (offset >> shift & mask)`.
        swizzle: [u32; 2],
    },
    /// An `mgpu.barriers`. The hardware counts an arrival for each lane.
    Barriers {
        /// Of warpgroups, in each phase.
        arrivals: u32,
        /// Of single warps.
        warp_arrivals: u32,
    },
}
