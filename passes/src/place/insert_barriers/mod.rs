//! Keeps program order within a warpgroup: a barrier goes between any two accesses that could otherwise race.

mod early_launch;
mod fences;
mod hazard;

use std::rc::Rc;

use mgpu_dialect::{
    Diagnostics, Emitter, Function, Semantics,
    ir::{Block, Editor, Op, Pass},
    ops::{Kind, Upstream, WarpgroupBarrier},
};

use self::hazard::{Access, Hazards};
use crate::analysis::is_asynchronous;

pub static PASS: Pass = Pass {
    name: "mgpu-insert-barriers",
    summary: "Place the barriers and proxy fences that program order needs, from the effects of the ops",
    run,
};

/// Past this many accesses without a barrier, only their buffers are remembered. That keeps the time linear.
const MAX_REMEMBERED: usize = 64;

fn run(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    for kernel in Function::kernels(editor) {
        early_launch::await_before_accesses(editor, kernel);
        if kernel.semantics() == Semantics::Lane {
            continue;
        }
        let hazards = Hazards::of_kernel(kernel);
        if kernel.target().limits().copy_engine {
            fences::place_fences(kernel, &hazards);
        }
        walk(&hazards, kernel.body(), Flow::default());
    }
    Ok(())
}

#[derive(Clone, Default)]
struct Accesses<'m>(Vec<Rc<Access<'m>>>);

impl<'m> From<Vec<Access<'m>>> for Accesses<'m> {
    fn from(accesses: Vec<Access<'m>>) -> Self {
        Self(accesses.into_iter().map(Rc::new).collect())
    }
}

impl<'m> Accesses<'m> {
    fn extend(&mut self, more: &Self) {
        for access in &more.0 {
            if !self.0.iter().any(|known| Rc::ptr_eq(known, access) || known.covers(access)) {
                self.0.push(Rc::clone(access));
            }
        }
        if self.0.len() > MAX_REMEMBERED && self.0.iter().any(|access| access.is_exact()) {
            let blurred = self.0.drain(..).map(|access| Rc::new(access.blurred())).collect();
            self.extend(&Self(blurred));
        }
    }

    fn race_with(&self, later: &Self, hazards: &Hazards<'m>) -> bool {
        self.0.iter().any(|earlier| later.0.iter().any(|later| hazards.may_race(earlier, later)))
    }
}

/// The state at a point, within the innermost loop around it.
#[derive(Clone, Default)]
struct Flow<'m> {
    /// The accesses since the last barrier, on any path.
    pending: Accesses<'m>,
    /// The accesses that some path reaches from the top of the loop without a barrier.
    exposed: Accesses<'m>,
    /// Every path from the top of the loop has passed a barrier.
    shielded: bool,
}

impl Flow<'_> {
    fn pass_barrier(&mut self) {
        (self.pending, self.shielded) = (Accesses::default(), true);
    }

    fn place_barrier(&mut self, before: Op<'_>) {
        WarpgroupBarrier::emit(&Emitter::before(before)).build();
        self.pass_barrier();
    }

    fn union(mut self, other: Self) -> Self {
        self.pending.extend(&other.pending);
        self.exposed.extend(&other.exposed);
        Self { shielded: self.shielded && other.shielded, ..self }
    }
}

fn walk<'m>(hazards: &Hazards<'m>, block: Block<'m>, mut flow: Flow<'m>) -> Flow<'m> {
    for op in block.ops() {
        match Kind::of(op) {
            Kind::WarpgroupBarrier(_) | Kind::ClusterBarrier(_) | Kind::Upstream(Upstream::Barrier) => {
                flow.pass_barrier()
            }
            Kind::WgmmaWait(_) | Kind::WaitStores(_) | Kind::EndCopies(_) => {
                flow.pending.extend(&hazards.completed_by(op).into())
            }
            // It starts with a barrier of its own.
            Kind::Signal(_) => {
                flow.pass_barrier();
                flow.pending.extend(&hazards.accesses(op).into());
            }
            Kind::Upstream(Upstream::For | Upstream::While) => flow = walk_loop(hazards, op, flow),
            Kind::Upstream(upstream) if upstream.is_control_flow() => {
                let skipped = (op.blocks().len() < op.regions().len()).then(|| flow.clone());
                let arms = op.blocks().into_iter().map(|arm| walk(hazards, arm, flow.clone()));
                flow = arms.chain(skipped).reduce(Flow::union).expect("an arm");
            }
            _ => {
                let accesses = hazards.accesses(op).into();
                if flow.pending.race_with(&accesses, hazards) {
                    flow.place_barrier(op);
                }
                if !is_asynchronous(op) {
                    flow.pending.extend(&accesses);
                }
                if !flow.shielded {
                    flow.exposed.extend(&accesses);
                }
            }
        }
    }
    flow
}

fn walk_loop<'m>(hazards: &Hazards<'m>, op: Op<'m>, mut outer: Flow<'m>) -> Flow<'m> {
    let blocks = op.blocks();
    // The body is walked from a clean state, so that a barrier needed only on entry stays out of the loop.
    let (mut trip, mut leaving) = (Flow::default(), Accesses::default());
    for &block in &blocks {
        trip = walk(hazards, block, trip);
        if block == blocks[0] {
            leaving = trip.pending.clone();
        }
    }
    let earlier_trip =
        |accesses: &Accesses<'m>| Accesses(accesses.0.iter().map(|a| Rc::new(a.in_another_trip(op))).collect());
    if earlier_trip(&trip.pending).race_with(&trip.exposed, hazards) {
        trip.place_barrier(blocks[blocks.len() - 1].last_op().expect("a terminator"));
    }
    if outer.pending.race_with(&trip.exposed, hazards) {
        outer.place_barrier(op);
    }
    outer.pending.extend(&earlier_trip(&trip.pending));
    if blocks.len() > 1 {
        outer.pending.extend(&leaving);
    }
    if !outer.shielded {
        outer.exposed.extend(&trip.exposed);
    }
    outer
}
