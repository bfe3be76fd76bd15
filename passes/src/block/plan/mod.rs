//! Completes a kernel's `mgpu.plan`, and marks the loads that go through shared memory.
//!
//! ```mlir
//! func.func @matmul(...) attributes {mgpu.plan = {warpgroups = 2, stages = 4, producer = 1, ...}} {
//!   %a = mgpu.load %tile {staged}
//! ```

mod order;
mod resources;
mod tiles;

use mgpu_artifact::Choice;
use mgpu_dialect::{
    Function, Semantics,
    ir::{Editor, Op, Pass},
    ops::{Kind, Upstream},
};

use self::{resources::Resources, tiles::Candidates};
use super::{chosen, record};
use crate::analysis::{Precedence, Product, is_block_code};

pub static PASS: Pass = Pass {
    name: "mgpu-plan",
    summary: "Choose warpgroups, stages, clusters and the order of blocks, from a model of registers and shared memory",
    run: |editor| {
        Function::kernels(editor).into_iter().for_each(|kernel| plan(editor, kernel));
        Ok(())
    },
};

struct Planner<'e, 'm> {
    editor: &'e Editor<'m>,
    kernel: Function<'m>,
    /// Whether the compiler chooses the threads.
    is_block: bool,
    products: Vec<Product<'m>>,
    precedence: Precedence<'m>,
}

/// Whether `op` shows that the author has scheduled the kernel, or that it is past this pass.
fn is_scheduled(op: Op<'_>) -> bool {
    match Kind::of(op) {
        Kind::WarpgroupId(_) | Kind::Upstream(Upstream::Barrier | Upstream::BlockDim) => false,
        kind => !kind.suits_blocks(),
    }
}

fn plan<'m>(editor: &Editor<'m>, kernel: Function<'m>) {
    let ops = kernel.0.descendants();
    if kernel.semantics() == Semantics::Lane || kernel.is_persistent() {
        return;
    }
    let (products, is_block) = (Vec::from_iter(ops.iter().copied().filter_map(Product::of)), is_block_code(kernel));
    if products.is_empty() && !is_block {
        return;
    }
    if let Some(op) = ops.iter().copied().find(|&op| is_scheduled(op)) {
        if chosen(kernel, Choice::Stages).is_none() {
            let message =
                format!("no factor is loaded ahead, because this `{}` shows a schedule of the author's", op.name());
            editor.report(op.remark(message));
        }
        return;
    }
    let planner = Planner { editor, kernel, is_block, products, precedence: Precedence::of_kernel(kernel) };
    let candidates = Candidates::find(&planner);
    let Resources { budget, stages, staged } = planner.choose_resources(&candidates);
    for op in ops.into_iter().filter(|&op| matches!(Kind::of(op), Kind::Load(_) | Kind::Copy(_))) {
        op.set_flag("staged", staged.iter().any(|candidate| candidate.tile.op == op));
    }
    if is_block {
        planner.settle(Choice::Warpgroups, budget.warpgroups, "its tiles cannot be shared in that way");
    }
    if !planner.products.is_empty() || planner.pinned(Choice::Stages).is_some() {
        planner.settle(Choice::Stages, stages, if staged.is_empty() { "no load can be staged" } else { "no more fit" });
        planner.settle(Choice::Producer, budget.has_producer.into(), "it has no load or no room for one");
    }
    if !planner.products.is_empty() || planner.pinned(Choice::ResidentBlocks).is_some() {
        planner.settle(Choice::ResidentBlocks, budget.resident_blocks, "no more fit");
    }
    if kernel.semantics() == Semantics::Block {
        planner.choose_order(&budget, &staged);
    }
    editor.report(kernel.0.remark(format!("plan: {}", kernel.plan())));
}

impl Planner<'_, '_> {
    fn pinned(&self, choice: Choice) -> Option<i64> {
        chosen(self.kernel, choice)
    }

    /// Records a choice, with `reason` in a remark if it was pinned otherwise.
    fn settle(&self, choice: Choice, value: i64, reason: &str) {
        if let Some(pinned) = self.pinned(choice).filter(|&pinned| pinned != value) {
            let message = format!("`{}` is {value} and not {pinned} as pinned, because {reason}", choice.name());
            self.editor.report(self.kernel.0.remark(message));
        }
        record(self.kernel, choice, value);
    }
}
