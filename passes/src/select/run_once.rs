//! Replaces `mgpu.only_first` by a branch around the kernel's body.
//!
//! It follows `mgpu-merge-indexers`, which refuses an access out of bounds only if that always runs.

use mgpu_dialect::{
    Element, Emitter, Function, Semantics,
    attributes::Axis,
    ir::Pass,
    ops::{IntPredicate, WarpgroupId},
};

pub static PASS: Pass = Pass {
    name: "mgpu-run-once",
    summary: "Let only the first block run a kernel whose scf.forall upstream has folded away",
    run: |editor| {
        Function::kernels(editor).into_iter().for_each(branch_on_first);
        Ok(())
    },
};

/// Block code cannot wait for that: the passes that follow give `gpu.block_id` another meaning, and form clusters.
pub static BLOCKS: Pass = Pass {
    name: "mgpu-run-block-once",
    summary: "As mgpu-run-once, for a kernel with block semantics",
    run: |editor| {
        let kernels = Function::kernels(editor).into_iter();
        kernels.filter(|kernel| kernel.semantics() == Semantics::Block).for_each(branch_on_first);
        Ok(())
    },
};

fn branch_on_first(kernel: Function<'_>) {
    let Some(unit) = kernel.0.attribute(Function::ONLY_FIRST).and_then(|unit| unit.as_string()) else { return };
    let (ops, end) = (kernel.body().ops(), kernel.body().last_op().expect("a terminator"));
    let e = Emitter::before(end);
    let index = e.cx().scalar(Element::Index);
    let within = match &*unit {
        _ if kernel.semantics() == Semantics::Block => e.index(0),
        "warpgroup" => WarpgroupId::emit(&e).value(index),
        "thread" if kernel.has_linear_block() => e.along("gpu.thread_id", Axis::X),
        "thread" => e.thread_number(),
        _ => e.index(0),
    };
    let any = Axis::ALL.iter().fold(within, |any, &axis| e.apply("arith.ori", [any, e.along("gpu.block_id", axis)]));
    let branch = e.op("scf.if").operand(e.compare(IntPredicate::Eq, any, e.index(0))).regions(2).build();
    let mark = e.within(branch.regions()[0].append_block(&[], e.location()), || e.op("scf.yield").build());
    ops.into_iter().filter(|&op| op != end).for_each(|op| op.move_before(mark));
    kernel.0.remove_attribute(Function::ONLY_FIRST);
}
