//! What upstream's pipelines emit.

pub mod ops;
pub mod pipelines;
