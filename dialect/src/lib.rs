//! The mgpu dialect: a safe layer over MLIR, the op table, the verifier, the builder and diagnostics.

pub mod attributes;
pub mod bug;
pub mod builder;
#[warn(missing_docs)]
mod diagnostic;
mod emit;
mod function;
#[allow(unsafe_code)]
pub mod ir;
pub mod ops;
mod phase;
mod screen;
#[warn(missing_docs)]
mod source;
mod stage;
mod verify;

pub use diagnostic::{Diagnostic, Diagnostics, Severity, merge_remarks, nearest, suggestion};
pub use emit::{Emitter, OpBuilder};
pub use function::{Function, MAX_THREADS, Semantics, WARP_LANES, WARPGROUP_LANES};
pub use mgpu_artifact::{Element, SourceLocation};
pub use phase::Phase;
pub use source::Source;
pub use stage::Stage;
pub use verify::{BUFFERIZE, MAX_DEPTH, MAX_OPS, REFUSALS, Refusal, verify};
