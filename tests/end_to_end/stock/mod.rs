//! What upstream's pipelines emit.

pub mod accumulators;
pub mod once;
pub mod ops;
pub mod pipelines;

use mgpu::Kernel;

/// The warpgroup kernel of `text`, and the same with block semantics.
fn in_both_semantics(text: &str) -> [Kernel; 2] {
    assert!(text.contains("\"warpgroup\""));
    [text, &text.replace("\"warpgroup\"", "\"block\"")].map(crate::harness::compile)
}
