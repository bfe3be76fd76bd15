//! Gives rings their stages, and moves their fills ahead of their takes: to a producer, or to an earlier trip.
//!
//! ```mlir
//! scf.for ... {                 // mgpu.roles {
//!   mgpu.ring_fill %ring, %c0   //   scf.for ... { mgpu.ring_take %ring, %step ... }
//!   mgpu.ring_take %ring, %c0   // }, {
//! }                             //   scf.for ... { mgpu.ring_fill %ring, %step }
//!                               // }
//! ```

mod ahead;
mod producer;
mod projection;
mod steps;

use mgpu_artifact::Choice;
use mgpu_dialect::{
    Function, WARPGROUP_LANES,
    ir::{Editor, Pass},
    ops::{Kind, Upstream},
};

use super::{chosen, record};
use crate::analysis::{Budget, PlainRing, Precedence, RESULT_PIECE_BYTES, Slice, buffers, footprint, place, repeats};

pub static PASS: Pass = Pass {
    name: "mgpu-pipeline",
    summary: "Give rings their stages, and fill them ahead: from a producer, or in an earlier trip",
    run: |editor| {
        for kernel in Function::kernels(editor) {
            if let Some(stages) = chosen(kernel, Choice::Stages).filter(|&stages| stages > 0) {
                pipeline(editor, kernel, stages);
            }
        }
        Ok(())
    },
};

fn pipeline<'m>(editor: &Editor<'m>, kernel: Function<'m>, stages: i64) {
    let all: Vec<_> = kernel.body().ops().into_iter().filter_map(|op| PlainRing::uses(kernel, op)).collect();
    if all.is_empty() {
        return;
    }
    let (precedence, warpgroups) = (Precedence::of_kernel(kernel), kernel.threads() / WARPGROUP_LANES);
    let counts_threads = |op| match Kind::of(op) {
        Kind::Roles(_)
        | Kind::SetRegisters(_)
        | Kind::Inline(_)
        | Kind::ClusterBarrier(_)
        | Kind::ConsumerBarrier(_) => true,
        kind => kind == Kind::Upstream(Upstream::BlockDim),
    };
    let has_producer = chosen(kernel, Choice::Producer) == Some(1)
        && warpgroups < 4
        && all.iter().all(|uses| uses[0].ring.consumers().is_some() || warpgroups == 1)
        && !kernel.0.descendants().into_iter().any(counts_threads);
    let can_run_ahead = |ring: &PlainRing<'m>| {
        precedence.may_read_early(ring.fill.0)?;
        let slice = Slice::of(ring.fill.sources(), [ring.site], &precedence)?;
        match has_producer {
            true if slice.holds(|op| matches!(Kind::of(op), Kind::WarpgroupId(_))) => {
                Err("it depends on the warpgroup")
            }
            true => Ok(()),
            false => ahead::check(ring, &slice),
        }
    };
    let report = |ring: &PlainRing<'m>, reason| {
        editor.report(ring.fill.0.remark(format!("this factor is not loaded ahead, because {reason}")));
    };
    let runs_ahead = |ring: &PlainRing<'m>| can_run_ahead(ring).map_err(|why| report(ring, why)).is_ok();
    let rings: Vec<_> = all.iter().filter(|uses| uses.iter().all(runs_ahead)).cloned().collect();
    let has_producer = has_producer && !rings.is_empty();
    record(kernel, Choice::Producer, has_producer);
    if has_producer {
        kernel.0.set_attribute(Function::THREADS, editor.cx().i64(kernel.threads() + WARPGROUP_LANES));
    }
    let budget = Budget { warpgroups, ..Budget::of_kernel(kernel) };
    let depths = depths(editor, &budget, &rings, stages, all.len());
    for (uses, &depth) in rings.iter().zip(&depths) {
        for buffer in uses[0].ring.buffers() {
            let mut ty = buffer.ty().as_ref().expect("a verified buffer");
            ty.extents[0] = ty.extents[0].map(|copies| copies * depth);
            buffer.set_type(editor.cx().memref(&ty));
        }
    }
    let rings: Vec<_> = rings.into_iter().zip(depths).collect();
    if has_producer {
        steps::number(editor, kernel, &rings);
        producer::split_off(editor, &budget, &rings);
    } else {
        ahead::fill_ahead(editor, kernel, &rings);
    }
}

/// The stages of each ring: those of the plan in loops, and where memory is left, two for what a block loads once.
fn depths<'m>(
    editor: &Editor<'m>,
    budget: &Budget<'m>,
    rings: &[Vec<PlainRing<'m>>],
    stages: i64,
    all: usize,
) -> Vec<i64> {
    let kernel = budget.kernel;
    let is_repeated = |uses: &Vec<PlainRing<'m>>| uses.iter().any(|it| it.site.ancestors().any(repeats));
    let has_loops = rings.iter().any(is_repeated);
    let is_deep = |ring: &Vec<PlainRing<'m>>| is_repeated(ring) || !has_loops && kernel.is_persistent();
    let bytes = |uses: &Vec<PlainRing<'m>>| {
        uses[0].ring.buffers().into_iter().filter_map(|buffer| buffer.defining_op()).map(footprint).sum::<i64>()
    };
    // Tiled buffers are aligned to as much as 1 KiB.
    let padding = buffers(kernel).into_iter().filter(|&buffer| footprint(buffer) % 1024 != 0).count() as i64 * 1024;
    let mut free = budget.shared_bytes(all) - place(kernel).bytes - padding;
    let deep: i64 = rings.iter().filter(|ring| is_deep(ring)).map(bytes).sum();
    let copies = rings.iter().map(|uses| uses[0].ring.stages()).max().unwrap_or(1);
    let fitting = (1 + free.max(0) / deep.max(1)).min(stages).min(32 / copies);
    if fitting < stages {
        editor.report(kernel.0.remark(format!("shared memory holds {fitting} stages, and not the plan's {stages}")));
        record(kernel, Choice::Stages, fitting);
    }
    free -= (fitting - 1) * deep + 2 * RESULT_PIECE_BYTES * budget.warpgroups;
    let depth = |ring| match is_deep(ring) {
        true => fitting,
        false if kernel.is_persistent() && bytes(ring) <= free.max(1024) => {
            free -= bytes(ring);
            2
        }
        false => 1,
    };
    rings.iter().map(depth).collect()
}
