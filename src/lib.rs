//! Compiles kernels of the mgpu MLIR dialect, and runs them on a GPU or in a simulator.
//!
//! A [`Module`] comes from MLIR, the [`builder`] or an artefact, and holds [`Kernel`]s. A kernel is compiled
//! when it is first called, for the [`Facts`] of that call; a later call with the same facts compiles nothing.
//!
//! | call | arrays | device |
//! |---|---|---|
//! | [`Kernel::run`] | [`Array`]s, copied as needed | any [`Device`] |
//! | [`Kernel::launch`] | addresses in a GPU's memory | that [`Gpu`], on the caller's [`Stream`] |
//! | [`Kernel::simulate`] | addresses in the host's memory | the simulator |
//!
//! ```
//! use mgpu::{Array, Device, Element, Module, Options};
//!
//! let source = r#"
//!     !view = memref<4xi32, strided<[?], offset: ?>>
//!     func.func @copy(%x: !view, %y: !view) attributes {mgpu.semantics = "warpgroup"} {
//!       %v = "mgpu.load"(%x) : (!view) -> vector<4xi32>
//!       "mgpu.store"(%v, %y) : (vector<4xi32>, !view) -> ()
//!       return
//!     }"#;
//! let kernel = Module::load("copy.mlir", source, &Options::default())?.only_kernel()?;
//!
//! let x = Array::from_slice(&[8], &[0, 1, 2, 3, 4, 5, 6, 7])?;
//! let odd_reversed = x.view(7, &[4], &[-2])?;
//! let y = Array::zeros(Element::I32, &[4])?;
//! kernel.run(Device::Auto, &[1], &[(&odd_reversed).into(), (&y).into()])?;
//! assert_eq!(y.to_vec::<i32>()?, [7, 5, 3, 1]);
//! # Ok::<(), mgpu::Error>(())
//! ```
//!
//! A [`Profiler`] makes the same calls, and times the named ranges of the kernels. [`Kernel::tune`] finds the fastest
//! [`Plan`] for a launch.
//!
//! [`Module::save`] compiles ahead of time, and [`Module::open`] reads the result. A frontend that uses melior can run
//! the passes itself: see [`mlir`].
//!
//! Modules and kernels can be shared between threads, and any number may compile at once. Misuse is an [`Error`], whose
//! [`diagnostics`](Error::diagnostics) carry the frontend's own locations.
//!
//! Items that this documentation leaves out serve mgpu's own commands. They are no interface, and may change.

#![warn(missing_docs)]

mod array;
mod cache;
#[doc(hidden)]
pub mod command;
mod error;
mod files;
#[doc(hidden)]
pub mod formats;
mod job;
mod kernel;
mod labels;
pub mod mlir;
mod module;
mod parallel;
mod portable;
mod profile;
mod simulate;
mod target;
#[cfg(test)]
mod tests;
mod tune;

pub use array::{Array, Native};
pub use error::Error;
pub use job::{Device, Job, Value};
pub use kernel::{Kernel, Specialization};
pub use module::Module;
pub use profile::Profiler;
pub use tune::Tuning;

pub use mgpu_artifact::{
    Arg, ArrayArg, Choice, Element, Facts, Fault, Grid, Param, Plan, PlanError, Scalar, Signature, SourceLocation,
};
pub use mgpu_dialect::Stage;
pub use mgpu_dialect::{Diagnostic, Diagnostics, Severity, Source, builder};
#[doc(hidden)]
pub use mgpu_dialect::{Phase, ir::fork, merge_remarks};
pub use mgpu_passes::Target;
/// ```
/// let options = mgpu::Options::default().with_target(mgpu::Target::Sm90a).with_bounds_checks(false);
/// assert!(options.allow_conversions && !options.bounds_checks);
/// ```
pub use mgpu_passes::driver::Options;
pub use mgpu_runtime::{Buffer, Error as GpuError, Event, Function, Gpu, Scratch, Stream};
#[doc(hidden)]
pub use mgpu_runtime::{FAULT_STATUS, print_faults};
pub use mgpu_sim::{
    AccessCost, Finding, FindingKind, LineCounts, Location as SimLocation, Options as SimOptions, SimError, Site,
    Watch as SimWatch,
};

/// Compiled kernels as plain data, and the parts of a [`Signature`], of [`Facts`], of a [`Fault`] and of an [`Error`].
pub mod artifact {
    pub use mgpu_artifact::{
        ArrayFacts, ArrayParam, Artifact, ArtifactError, BindError, Call, CompiledKernel, FaultDimension, FaultKind,
        FaultRecord, FaultSite, Geometry, GridError, GridFacts, IntFact, MAX_GRID_EXTENT, MAX_RANK, ParamFacts,
        ScalarError, Variant,
    };
    #[doc(hidden)]
    pub use mgpu_artifact::{Shape, SourceLocation};
}
