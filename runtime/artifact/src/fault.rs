use serde::{Deserialize, Serialize};

use crate::SourceLocation;

/// A check in a kernel that can fail at run time.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FaultSite {
    pub location: SourceLocation,
    pub kind: FaultKind,
}

/// What failed, and so what [`FaultRecord::index`] and [`FaultRecord::extent`] mean.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum FaultKind {
    /// Out of bounds: the element `index` of a dimension of `extent` elements.
    Element,
    /// Out of bounds: tile number `index` does not start within a dimension of `extent` elements. The record's
    /// `detail` is the tile's extent, or zero where a reshape met an overhang that it cannot express, in which case
    /// `index` of `extent` elements were inside.
    View,
    /// An `scf.for` whose step, `index`, is not positive.
    LoopStep,
    /// A failed assertion, with its message.
    Assertion(String),
}

/// The memory in which a kernel records its first fault. It starts as zeros.
///
/// A faulting thread swaps `claimed` from 0 to 1. The one that wins fills in the rest, and writes `site` last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct FaultRecord {
    pub claimed: u32,
    /// One more than the position in the variant's fault sites.
    pub site: u32,
    /// In the logical grid.
    pub block: [u32; 3],
    pub thread: u32,
    pub index: i64,
    pub extent: i64,
    pub detail: i64,
}
