//! Gives the grid's blocks to those of the hardware.

use mgpu_dialect::{Function, Semantics, ir::Pass};

pub static PASS: Pass = Pass {
    name: "mgpu-map-blocks",
    summary: "Give the grid's blocks to those of the hardware, each with one warpgroup",
    run: |editor| {
        for kernel in Function::kernels(editor).into_iter().filter(|kernel| kernel.semantics() == Semantics::Block) {
            kernel.0.set_attribute(Function::SEMANTICS, editor.cx().string(Semantics::Warpgroup.name()));
        }
        Ok(())
    },
};
