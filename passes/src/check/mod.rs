//! Passes that change nothing, and refuse what the verifier cannot see. The driver runs them at every stage.

mod accumulators;
pub mod inline;
mod registers;
mod size;
mod target;

use mgpu_dialect::{Function, ir::Pass};

pub static SIZE: Pass = Pass {
    name: "mgpu-check-size",
    summary: "Refuse a kernel whose unrolled code would pass the limit",
    run: |editor| Ok(size::check_unrolled(editor)?),
};

pub static KERNELS: Pass = Pass {
    name: "mgpu-check-kernels",
    summary: "Check assembly, accumulators in flight and register budgets, now that helpers are inlined",
    run: |editor| {
        // What was a helper's argument may now be a constant, as an immediate operand must be.
        inline::check_assembly(editor)?;
        for kernel in Function::kernels(editor) {
            registers::check_budgets(kernel)?;
            accumulators::check_accumulators(kernel)?;
        }
        Ok(())
    },
};

pub static PLANNED: Pass = Pass {
    name: "mgpu-check-planned",
    summary: "Check the register budgets of the roles that the plan has led to",
    run: |editor| {
        let mut planned = Function::kernels(editor).into_iter().filter(|kernel| kernel.0.has(Function::PLANNED));
        Ok(planned.try_for_each(registers::check_budgets)?)
    },
};

pub static TARGET: Pass = Pass {
    name: "mgpu-check-target",
    summary: "Refuse what the target lacks and nothing can stand in for",
    run: |editor| Ok(Function::kernels(editor).into_iter().try_for_each(target::check_target)?),
};
