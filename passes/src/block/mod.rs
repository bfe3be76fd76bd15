//! From plain loads, contractions and stores to the warpgroup code that an expert would write.
//!
//! Each pass leaves a kernel that runs, and each may decline, with a remark.

pub mod drop_ranges;
pub mod gather_loads;
pub mod map_blocks;
pub mod overlap;
pub mod partition;
pub mod pipeline;
pub mod plan;
pub mod promote;
pub mod stage_operands;
pub mod stage_results;
pub mod strip;
pub mod trim;
pub mod unroll;

use mgpu_artifact::Choice;
use mgpu_dialect::{Function, attributes::Syntax};

/// A choice of the kernel's plan.
fn chosen(kernel: Function<'_>, choice: Choice) -> Option<i64> {
    kernel.plan().get(choice).map(i64::from)
}

/// Writes what was done into the kernel's plan.
fn record(kernel: Function<'_>, choice: Choice, value: impl Into<i64>) {
    let plan = kernel.plan().with(choice, value).expect("a choice within its range");
    kernel.0.set_attribute(Function::PLAN, plan.to_attribute(kernel.0.cx()));
}
