//! What upstream's pipelines emit.

pub mod once;
pub mod ops;
pub mod pipelines;
