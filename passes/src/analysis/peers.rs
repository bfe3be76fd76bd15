//! Finds the arrivals at peers that need the scope of the cluster.
//!
//! Invariant: an arrival keeps the scope of its own block only if all that it must order is asynchronous work on shared
//! memory, which a wait has seen complete. The wider scope costs a fence over the whole GPU.
//!
//! ```mlir
//! mgpu.wgmma_wait                  // the product has read %stage
//! mgpu.arrive %empty, %i, %peer    // the scope of the block
//!
//! mgpu.store %v, %peers_buffer
//! mgpu.arrive %full, %i, %peer     // the scope of the cluster
//! ```

use mgpu_dialect::{
    Function,
    ir::Value,
    ops::{Arrive, Kind},
};
use rustc_hash::FxHashSet;

use super::{Origins, argument_effects, is_argument, is_in_async_proxy, touches, with_underlying};

pub fn arrivals_of_cluster_scope(kernel: Function<'_>) -> Vec<Arrive<'_>> {
    if kernel.cluster_size() == 1 {
        return Vec::new();
    }
    let (ops, origins, effects) = (kernel.0.descendants(), Origins::of_kernel(kernel), argument_effects(kernel));
    let reached = |&op| match Kind::of(op) {
        Kind::Peer(peer) => Some(peer.buffer()),
        Kind::TmaLoad(load) => load.multicast().map(|_| load.to()),
        _ => None,
    };
    let exposed: FxHashSet<_> = ops.iter().filter_map(reached).flat_map(|it| origins.roots(it)).map(lowest).collect();
    let may_alias_output = !kernel.facts().disjoint && effects.iter().any(|effect| effect.writes);
    let (mut shared, mut global) = (false, false);
    for &op in &ops {
        global |= matches!(Kind::of(op), Kind::WaitStores(wait) if !wait.sources());
        let is_store = matches!(Kind::of(op), Kind::TmaStore(_));
        for root in touches(op).into_iter().flat_map(|touch| origins.roots(touch.through)) {
            global |= is_argument(root) && !is_store && (may_alias_output || effects[root.position()].writes);
            shared |= !is_in_async_proxy(op) && exposed.contains(&lowest(root));
        }
    }
    let remote = ops.into_iter().filter_map(Arrive::of).filter(|arrive| arrive.block().is_some());
    remote.filter(|arrive| shared || global && !arrive.shared_only()).collect()
}

/// The buffer that `root` is laid over, or else `root`.
fn lowest(root: Value<'_>) -> Value<'_> {
    root.defining_op().and_then(|buffer| with_underlying(buffer).last()).map_or(root, |lowest| lowest.0.result(0))
}
