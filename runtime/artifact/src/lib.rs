//! Compiled mgpu kernels as plain data.
//!
//! # Calling convention
//!
//! The PTX entry of a [`Variant`] takes these parameters, of which all but the tensor maps have 64 bits:
//!
//! 1. For each [`Param`]: a scalar's bits, zero-extended; or an array's address of element `(0, ..., 0)`, then each
//!    extent that the type leaves open, then each such stride, in elements.
//! 2. The [`HIDDEN_PARAMS`]. A variant that is compiled for profiling, which no artefact holds, has three more.
//! 3. For each tensor map, a `.param .align 64 .b8 name[128]`, whose generic address the kernel takes
//!    with `cvta.param`.
//!
//! Shared memory is one dynamic allocation of [`Variant::shared_bytes`].

#![warn(missing_docs)]

mod arg;
mod call;
mod element;
mod facts;
mod fault;
mod file;
#[doc(hidden)]
mod formula;
mod geometry;
mod grid;
mod key;
mod mappings;
mod overlap;
mod plan;
#[doc(hidden)]
mod ranges;
mod scalar;
mod shared;
mod signature;
#[doc(hidden)]
mod tensor_map;

pub use arg::{Arg, ArrayArg, MAX_RANK};
pub use call::{BindError, Call};
pub use element::Element;
pub use facts::{ArrayFacts, Facts, GridFacts, IntFact, ParamFacts};
pub use fault::{Fault, FaultDimension, FaultKind, FaultRecord, FaultSite};
pub use file::{Artifact, ArtifactError, CompiledKernel};
#[doc(hidden)]
pub use formula::{Formula, FormulaOp};
pub use geometry::Geometry;
pub use grid::{Grid, GridError, GridPart};
pub use plan::{Choice, Plan, PlanError};
#[doc(hidden)]
pub use ranges::{RangeBuffer, RangeSite};
pub use scalar::{Scalar, ScalarError};
#[doc(hidden)]
pub use shared::{SharedBuffer, SharedContents};
pub use signature::{ArrayParam, Param, Shape, Signature, SourceLocation};
#[doc(hidden)]
pub use tensor_map::{TensorMap, TensorMapDim, TensorMapRecipe};

use serde::{Deserialize, Serialize};

/// The parameters that follow a kernel's own.
///
/// The grid is the logical one. If that exceeds the hardware's limit on y or z, it runs as several launches, each with its
/// own origin. A [persistent](Geometry::persistent) variant always has one launch, whose origin is 0.
pub const HIDDEN_PARAMS: [&str; 6] = ["fault_record", "grid_x", "grid_y", "grid_z", "origin_y", "origin_z"];

/// The largest extent of a logical grid, on each axis.
pub const MAX_GRID_EXTENT: u64 = i32::MAX as u64;

/// One compilation of a kernel, right for all arguments of which its facts hold.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Variant {
    /// What it assumes of the arguments.
    pub facts: Facts,
    /// As in PTX: `sm_90a`.
    pub target: String,
    /// The name of the PTX entry.
    pub entry: String,
    /// A whole PTX module.
    pub ptx: String,
    /// `None` only in one that is made by hand, which is launched as its signature says. See [`Self::geometry`].
    #[serde(default)]
    pub geometry: Option<Geometry>,
    /// The dynamic shared memory of a block.
    pub shared_bytes: u32,
    /// What the compiler chose for it. Empty where the author chose everything.
    #[serde(default, skip_serializing_if = "Plan::is_empty")]
    pub plan: Plan,
    /// See [`Self::starts_early`].
    #[serde(default)]
    #[doc(hidden)]
    pub awaits_previous_kernel: bool,
    /// Indexed by [`FaultRecord::site`], less one.
    pub fault_sites: Vec<FaultSite>,
    #[serde(default)]
    #[doc(hidden)]
    pub tensor_maps: Vec<TensorMapRecipe>,
    /// Its ranges, if it is compiled for profiling and so takes a [`RangeBuffer`].
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub ranges: Option<Vec<RangeSite>>,
    /// The most blocks that should run on a multiprocessor at once.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[doc(hidden)]
    pub resident_blocks: Option<std::num::NonZeroU8>,
    /// What its shared memory holds.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[doc(hidden)]
    pub shared_buffers: Vec<SharedBuffer>,
}

impl Variant {
    /// Whether it may start before the kernel ahead of it in its stream has ended, and waits for that one itself.
    pub fn starts_early(&self, signature: &Signature) -> bool {
        signature.early_launch || self.awaits_previous_kernel
    }

    /// A variant without shared memory, checks or tensor maps.
    pub fn new(facts: Facts, target: String, entry: String, ptx: String) -> Self {
        Self {
            facts,
            target,
            entry,
            ptx,
            geometry: None,
            shared_bytes: 0,
            plan: Plan::default(),
            awaits_previous_kernel: false,
            fault_sites: Vec::new(),
            tensor_maps: Vec::new(),
            ranges: None,
            resident_blocks: None,
            shared_buffers: Vec::new(),
        }
    }

    /// Its threads, its cluster and its kind of grid.
    pub fn geometry(&self, signature: &Signature) -> Geometry {
        self.geometry.unwrap_or(Geometry::new(signature.threads, signature.cluster, false))
    }
}
