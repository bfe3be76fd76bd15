//! The arrivals at which one lane can speak for its warp, with no `bar.warp.sync` first.
//!
//! An arrival publishes what all lanes have done. But they all pass the same waits, so they differ only by their own
//! accesses since the last barrier. In the main loop of a matmul there are none.

use mgpu_dialect::{
    Function, Semantics,
    ir::{Block, Op, Value},
    ops::{Effect, Kind, Upstream},
};
use rustc_hash::FxHashSet;

use super::{Origins, argument_effects, is_argument, is_asynchronous, is_loop, touches};

/// Those that no access by a single lane precedes, on any path from a barrier.
pub fn settled_arrivals(kernel: Function<'_>) -> FxHashSet<Op<'_>> {
    let mut settled = FxHashSet::default();
    let arrives = |op| matches!(Kind::of(op), Kind::Arrive(_));
    if kernel.semantics() == Semantics::Warpgroup && kernel.0.descendants().into_iter().any(arrives) {
        let (origins, arguments) = (Origins::of_kernel(kernel), argument_effects(kernel));
        let lanes = Lanes { origins, arguments, disjoint: kernel.facts().disjoint };
        lanes.walk(kernel.body(), false, Some(&mut settled));
    }
    settled
}

struct Lanes<'m> {
    origins: Origins<'m>,
    arguments: Vec<Effect>,
    disjoint: bool,
}

impl<'m> Lanes<'m> {
    /// Whether the lanes may differ at the end of `block`.
    fn walk(&self, block: Block<'m>, mut differ: bool, mut settled: Option<&mut FxHashSet<Op<'m>>>) -> bool {
        for op in block.ops() {
            match Kind::of(op) {
                Kind::Arrive(_) => settled.iter_mut().filter(|_| !differ).for_each(|settled| settled.extend([op])),
                Kind::WarpgroupBarrier(_) | Kind::ClusterBarrier(_) | Kind::Upstream(Upstream::Barrier) => {
                    differ = false
                }
                Kind::TmaLoad(_) | Kind::TmaStore(_) | Kind::TmaPrefetch(_) => {}
                Kind::Wgmma(_) if is_asynchronous(op) => {}
                Kind::Inline(_) | Kind::Upstream(Upstream::Assembly | Upstream::Llvm) => differ = true,
                Kind::Upstream(upstream) if upstream.is_control_flow() => {
                    let afterwards = differ || op.blocks().into_iter().any(|inner| self.walk(inner, false, None));
                    if let Some(settled) = &mut settled {
                        for inner in op.blocks() {
                            self.walk(inner, if is_loop(op) { afterwards } else { differ }, Some(settled));
                        }
                    }
                    differ = afterwards;
                }
                _ => {
                    let touched = [op].into_iter().chain(op.descendants()).flat_map(touches);
                    differ |=
                        !touched.flat_map(|touch| self.origins.roots(touch.through)).all(|root| self.is_constant(root));
                }
            }
        }
        differ
    }

    /// Nothing writes it, so its reads need no order.
    fn is_constant(&self, root: Value<'m>) -> bool {
        self.disjoint && is_argument(root) && !self.arguments[root.position()].writes
    }
}
