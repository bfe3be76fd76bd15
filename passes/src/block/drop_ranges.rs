//! Erases the ranges of a kernel that is not profiled, where they could get in the way of its plan.

use mgpu_dialect::{
    Function, Semantics,
    ir::Pass,
    ops::{Kind, Upstream},
};

pub static PASS: Pass = Pass {
    name: "mgpu-drop-ranges",
    summary: "Erase the ranges of a block kernel, or of one with a contraction, unless it is profiled",
    run: |editor| {
        for kernel in Function::kernels(editor).into_iter().filter(|kernel| !kernel.0.has(Function::PROFILE)) {
            let ops = kernel.0.descendants();
            let contracts = ops.iter().any(|&op| Kind::of(op) == Kind::Upstream(Upstream::Contract));
            if contracts || kernel.semantics() == Semantics::Block {
                ops.into_iter().filter(|&op| Kind::of(op).is_range_edge()).for_each(|op| editor.erase(op));
            }
        }
        Ok(())
    },
};
