//! Decides which lanes make each arrival and with what scope, and which warp starts each load of TMA.
//!
//! Invariant: an arrival releases the earlier accesses of all lanes of its warp. One lane may arrive for the others after
//! a `bar.warp.sync`. That sync can go if no lane has accessed memory since the last barrier, since all have passed the
//! same waits.
//!
//! ```mlir
//! mgpu.wgmma_wait
//! mgpu.arrive %empty {converged}
//! ```

use mgpu_dialect::{
    Function, Semantics, WARP_LANES, WARPGROUP_LANES,
    attributes::Syntax,
    ir::{Op, Pass, Space, Value},
    ops::{EachWarp, Effect, Kind, Upstream},
};
use rustc_hash::FxHashSet;

use crate::analysis::{
    Forward, Origins, accessed_view, argument_effects, arrivals_of_cluster_scope, is_argument, is_asynchronous, solve,
    touches,
};

pub static PASS: Pass = Pass {
    name: "mgpu-choose-arrivals",
    summary: "Decide which lanes make each arrival and with what scope, and which warp starts each TMA load",
    run: |editor| {
        Function::kernels(editor).into_iter().for_each(choose);
        Ok(())
    },
};

fn choose(kernel: Function<'_>) {
    let ops = kernel.0.descendants();
    if !ops.iter().any(|&op| matches!(Kind::of(op), Kind::Barriers(_))) {
        return;
    }
    let (origins, arguments) = (Origins::of_kernel(kernel), argument_effects(kernel));
    let mut lanes = Lanes { origins, arguments, disjoint: kernel.facts().disjoint, semantics: kernel.semantics() };
    solve(&mut lanes, kernel.body(), (false, false));

    let remote = arrivals_of_cluster_scope(kernel);
    let arrays: FxHashSet<_> = remote.iter().map(|arrive| arrive.barriers()).collect();
    let remote: FxHashSet<_> = remote.into_iter().map(|arrive| arrive.0).collect();
    // Starting a TMA load costs a warp hundreds of cycles, so the warps take turns. Any may, as all arrive afterwards.
    let mut loaders = (0..(WARPGROUP_LANES / WARP_LANES) as usize).cycle();
    for op in ops {
        match Kind::of(op) {
            Kind::Arrive(_) => op.set_flag("cluster_scope", remote.contains(&op)),
            Kind::Wait(_) | Kind::TestPhase(_) => op.set_flag("cluster_scope", arrays.contains(&op.operand(0))),
            Kind::TmaLoad(_) if !EachWarp::holds(op) => {
                op.set_attribute("warp", loaders.next().expect("a cycle").to_attribute(op.cx()))
            }
            _ => {}
        }
    }
}

struct Lanes<'m> {
    origins: Origins<'m>,
    arguments: Vec<Effect>,
    disjoint: bool,
    semantics: Semantics,
}

impl<'m> Forward<'m> for Lanes<'m> {
    /// Whether the lanes have made accesses of their own since the last barrier, and to shared memory since the last wait.
    type State = (bool, bool);

    fn transfer(&mut self, op: Op<'m>, (differ, touched_shared): &mut Self::State) {
        let kind = Kind::of(op);
        match kind {
            Kind::Arrive(_) => {
                // One lane for the warp would be as right, but `compute-sanitizer` does not see that it orders the
                // others' accesses, and reports races.
                op.set_flag("each_lane", *touched_shared);
                op.set_flag("converged", !*differ && !*touched_shared && self.semantics == Semantics::Warpgroup);
            }
            Kind::Wait(_) => *touched_shared = false,
            Kind::TmaLoad(_) | Kind::TmaStore(_) | Kind::TmaPrefetch(_) => {}
            Kind::Wgmma(_) if is_asynchronous(op) => {}
            Kind::Inline(_) | Kind::Yield(_) | Kind::Upstream(Upstream::Assembly | Upstream::Llvm) => *differ = true,
            _ => {
                let mut roots = touches(op).into_iter().flat_map(|touch| self.origins.roots(touch.through));
                let is_shared = |view: Value<'m>| view.ty().as_ref().is_some_and(|ty| ty.space == Space::Shared);
                *differ = *differ && !kind.meets() || !roots.all(|root| self.is_constant(root));
                *touched_shared |= matches!(kind, Kind::Wgmma(_)) || accessed_view(op).is_some_and(is_shared);
            }
        }
    }
}

impl<'m> Lanes<'m> {
    /// Whether the launch never writes `root`, so that reads of it need no ordering.
    fn is_constant(&self, root: Value<'m>) -> bool {
        self.disjoint && is_argument(root) && !self.arguments[root.position()].writes
    }
}
