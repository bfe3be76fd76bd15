//! `mgpu-simplify`: dead code, loop-invariant code and common subexpressions, for our ops and upstream's alike.
//!
//! MLIR's C API cannot tell upstream's passes what an op of ours does, so they leave all of them alone.

mod hoist;
mod merge;

use mgpu_dialect::{
    Diagnostics, Function,
    ir::{Editor, Op, Pass},
    ops::UseScratch,
};

use super::dead_code;

pub static PASS: Pass = Pass {
    name: "mgpu-simplify",
    summary: "Remove dead code, share common subexpressions and hoist loop-invariant code",
    run: |editor| run(editor, |_| false),
};

/// For use before selection, which refuses a wrong view or buffer even where nothing uses it. It also turns a view
/// into arithmetic, which in front of a loop would hold registers.
pub static VALUES: Pass = Pass {
    name: "mgpu-simplify-values",
    summary: "As mgpu-simplify, but neither remove nor move ops on refs",
    run: |editor| run(editor, |op| op.operands().into_iter().chain(op.results()).any(|value| value.ty().is_memref())),
};

fn run(editor: &Editor<'_>, keeps: fn(Op<'_>) -> bool) -> Result<(), Diagnostics> {
    // `mgpu.use_scratch` belongs to the op behind it, which must therefore stay.
    let has_scratch =
        |function: &Function<'_>| function.0.descendants().into_iter().any(|op| UseScratch::of(op).is_some());
    for function in Function::all(editor).into_iter().filter(|function| !has_scratch(function)) {
        dead_code::remove(editor, function.body(), &keeps);
        merge::common_subexpressions(editor, function);
        // Once shared memory is laid out, its buffers and barriers suit the ops only where they stand.
        if !function.0.has(Function::SHARED_BYTES) && hoist::loop_invariants(function, keeps) {
            merge::common_subexpressions(editor, function);
        }
    }
    Ok(())
}
