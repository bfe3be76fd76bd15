//! What upstream's pipelines emit.

pub mod accumulators;
pub mod layers;
pub mod lines;
pub mod list;
pub mod once;
pub mod ops;
pub mod others;
pub mod outlined;
pub mod pipelines;
pub mod positions;

use mgpu::Kernel;

/// The warpgroup kernel of `text`, and the same with block semantics.
fn in_both_semantics(text: &str) -> [Kernel; 2] {
    assert!(text.contains("\"warpgroup\""));
    [text, &text.replace("\"warpgroup\"", "\"block\"")].map(crate::harness::compile)
}
