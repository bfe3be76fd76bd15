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
    attributes::Syntax,
    ir::{Editor, Op, Pass},
    ops::{Kind, Upstream},
};

use self::{resources::Resources, tiles::Candidates};
use super::{chosen, record};
use crate::analysis::{Intervals, Precedence, Product};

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
    intervals: Intervals<'m>,
}

/// Whether `op` shows that the author has scheduled the kernel.
fn is_scheduled(op: Op<'_>) -> bool {
    match Kind::of(op) {
        Kind::WarpgroupId(_) | Kind::Upstream(Upstream::Barrier | Upstream::BlockDim) => false,
        kind => !kind.suits_blocks(),
    }
}

fn plan<'m>(editor: &Editor<'m>, kernel: Function<'m>) {
    let ops = kernel.0.descendants();
    let is_block = kernel.semantics() == Semantics::Block;
    if kernel.0.has(Function::PLANNED) && !is_block {
        return;
    }
    let products = Vec::from_iter(ops.iter().copied().filter_map(Product::of));
    let scheduled = ops.iter().copied().find(|&op| is_scheduled(op));
    if let Some(op) = scheduled.filter(|_| !products.is_empty() && kernel.semantics() != Semantics::Lane) {
        let message =
            format!("no factor is loaded ahead, because this `{}` shows a schedule of the author's", op.name());
        editor.report(op.remark(message));
    }
    let has_work = is_block || !products.is_empty() || kernel.pins().get(Choice::Stages).is_some();
    if scheduled.is_some() || !has_work || kernel.semantics() == Semantics::Lane {
        if !kernel.pins().is_empty() {
            editor.report(kernel.0.remark("the plan's pins have no effect, because the author has made those choices"));
        }
        return;
    }
    if !is_block {
        keep_pins_of_warpgroups(editor, kernel);
    }
    kernel.0.set_flag(Function::PLANNED, true);
    let planner = Planner {
        editor,
        kernel,
        is_block,
        products,
        precedence: Precedence::of_kernel(kernel),
        intervals: Intervals::of_kernel(kernel),
    };
    let candidates = Candidates::find(&planner);
    let Resources { budget, stages, staged, spare_registers } = planner.choose_resources(&candidates);
    for op in ops.into_iter().filter(|&op| matches!(Kind::of(op), Kind::Load(_) | Kind::Copy(_))) {
        op.set_flag("staged", staged.iter().any(|candidate| candidate.tile.op == op));
    }
    if is_block {
        planner.settle(Choice::Warpgroups, budget.warpgroups, "its tiles cannot be shared in that way");
    }
    if !planner.products.is_empty() || !staged.is_empty() || planner.pinned(Choice::Stages).is_some() {
        planner.settle(Choice::Stages, stages, if staged.is_empty() { "no load can be staged" } else { "no more fit" });
        planner.settle(Choice::Producer, budget.has_producer.into(), "it has no load or no room for one");
    }
    // Left to itself, ptxas gives a kernel that has to spill 32 registers, and one such gave a wrong value on an H100.
    if !planner.products.is_empty() || planner.pinned(Choice::ResidentBlocks).is_some() || spare_registers < 0 {
        planner.settle(Choice::ResidentBlocks, budget.resident_blocks, "no more fit");
    }
    budget.producer_registers.into_iter().for_each(|count| planner.settle(Choice::ProducerRegisters, count, ""));
    if !budget.has_producer || !kernel.target().limits().moves_registers {
        planner.drop_pin(Choice::ProducerRegisters, "no producer gives registers away");
    }
    if stages == 0 || planner.products.is_empty() || !kernel.target().limits().wgmma {
        for choice in [Choice::Rotate, Choice::Hold, Choice::Turns] {
            planner.drop_pin(choice, "no product stays in flight");
        }
    }
    if is_block {
        planner.choose_order(&budget, &staged);
    }
    editor.report(kernel.0.remark(format!("plan: {}", kernel.plan())));
}

/// The threads and the grid of a warpgroup kernel are its author's.
fn keep_pins_of_warpgroups<'m>(editor: &Editor<'m>, kernel: Function<'m>) {
    let mut kept = kernel.pins();
    for (choice, _) in kernel.pins().iter() {
        match choice {
            Choice::Stages
            | Choice::Producer
            | Choice::ProducerRegisters
            | Choice::ResidentBlocks
            | Choice::Rotate
            | Choice::Hold => {}
            _ => {
                editor.report(kernel.0.remark(format!("`{}` has no effect without block semantics", choice.name())));
                kept = kept.without(choice);
            }
        }
    }
    kernel.0.set_attribute(Function::PLAN, kept.to_attribute(editor.cx()));
}

impl Planner<'_, '_> {
    fn pinned(&self, choice: Choice) -> Option<i64> {
        chosen(self.kernel, choice)
    }

    fn drop_pin(&self, choice: Choice, reason: &str) {
        if self.pinned(choice).is_some() {
            self.editor.report(self.kernel.0.remark(format!("`{}` has no effect, because {reason}", choice.name())));
            let plan = self.kernel.pins().without(choice);
            self.kernel.0.set_attribute(Function::PLAN, plan.to_attribute(self.editor.cx()));
        }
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
