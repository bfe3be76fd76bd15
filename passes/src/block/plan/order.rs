//! Chooses how the grid's blocks are given to the hardware's: persistence, clusters and their order.

use mgpu_artifact::{Choice, GridFacts};
use mgpu_dialect::{
    Function,
    ir::Op,
    ops::{Kind, While},
};

use super::{Planner, tiles::Candidate};
use crate::analysis::{Budget, Slice, repeats, steering, uses_block_id};

/// A cluster is worth its barriers where it shares at least this percentage of a block's loads.
const SHARED_PERCENT: i64 = 30;
/// With shorter steps, the time that a release takes to reach the peer uses up the ring's lead.
const LONG_STEP_BYTES: i64 = 48 << 10;

/// Whether `slice` differs between neighbours along `axis`.
fn follows(slice: &Slice<'_>, axis: usize) -> bool {
    slice.holds(|op| uses_block_id(op, axis, None))
}

/// The blocks that run at once load least where they form a square of bytes. `shared` has the bytes that a block has in
/// common with its neighbours across the band, and with those along it.
fn square_band(budget: &Budget<'_>, shared: [i64; 2]) -> i64 {
    let at_once = GridFacts::FEW as i64 * budget.resident_blocks;
    match shared {
        [_, 0] => 0,
        [across, along] => 1 << (at_once * across / along).isqrt().clamp(1, 64).ilog2(),
    }
}

impl<'m> Planner<'_, 'm> {
    pub(super) fn choose_order(&self, budget: &Budget<'m>, staged: &[&Candidate<'m>]) {
        let loops = staged.iter().flat_map(|it| it.tile.op.ancestors()).filter(|&outer| repeats(outer));
        let trips = Slice::of_data(loops.flat_map(steering));
        // The hardware hands out blocks as others end, which evens out trip counts that nothing predicts.
        let is_uneven =
            trips.holds(|op| matches!(Kind::of(op), Kind::Load(_))) && (0..3).any(|axis| follows(&trips, axis));
        if !self.products.is_empty() || self.pinned(Choice::EarlyLaunch).is_some() {
            let has_it = self.kernel.target().limits().sm90_instructions;
            // Blocks that start early land wherever there is room, apart from their neighbours, which slows a long kernel.
            let is_short = self.kernel.facts().grid.is_some_and(|grid| grid.few);
            let is_wanted =
                self.pinned(Choice::EarlyLaunch).map_or(budget.has_producer && is_short, |pinned| pinned == 1);
            self.settle(Choice::EarlyLaunch, (has_it && is_wanted).into(), "the target's kernels do not overlap");
        }
        let (grid, obstacle) = (self.kernel.facts().grid, self.obstacle());
        // Several blocks on a multiprocessor overlap one another's starts and ends as it is.
        let gains = budget.has_producer && budget.resident_blocks == 1;
        let is_usual = gains && !is_uneven && grid.is_some_and(|grid| !grid.few);
        let is_wanted =
            self.pinned(Choice::Persistent).map_or(is_usual || self.pinned(Choice::Cluster) > Some(1), |it| it == 1);
        let (Some(grid), None, true) = (grid, obstacle, is_wanted) else {
            let reason = obstacle.unwrap_or(if grid.is_none() {
                "the size of its grid is not known"
            } else {
                "it is not persistent"
            });
            if self.pinned(Choice::Persistent).is_none() && gains && grid.is_none_or(|grid| !grid.few) {
                let reason = if is_uneven { "its trip counts come from memory" } else { reason };
                self.editor.report(self.kernel.0.remark(format!("the grid is not persistent, because {reason}")));
            }
            for (choice, value) in [(Choice::Persistent, 0), (Choice::Cluster, 1)] {
                if !self.products.is_empty() || self.pinned(choice).is_some() {
                    self.settle(choice, value, reason);
                }
            }
            if let Some(band) = self.pinned(Choice::Band) {
                self.settle(Choice::Band, if obstacle.is_some() { 0 } else { band }, reason);
            }
            return;
        };
        self.settle(Choice::Persistent, 1, "");

        let has_loops = staged.iter().any(|it| it.tile.is_repeated());
        let main = || staged.iter().filter(|it| it.tile.is_repeated() || !has_loops);
        let shared =
            [0, 1].map(|axis| main().filter(|it| !follows(&it.slice, axis)).map(|it| it.tile.bytes()).sum::<i64>());
        // After an ordinary read of a stage, its release to a peer is slow.
        let multicast = [0, 1].map(|axis| {
            let is_common = |it: &&&Candidate<'m>| !it.slice.holds(|op| uses_block_id(op, axis, Some(2)));
            main().filter(is_common).filter(|it| self.is_read_in_place(&it.tile)).map(|it| it.tile.bytes()).sum::<i64>()
        });
        let total = main().map(|it| it.tile.bytes()).sum::<i64>().max(1);
        self.choose_cluster(budget, grid, multicast.map(|bytes| 100 * bytes / total), total >= LONG_STEP_BYTES);

        let is_paired = self.pinned(Choice::Paired).map_or(follows(&trips, 0), |pinned| pinned == 1);
        self.settle(Choice::Paired, is_paired.into(), "");
        self.settle(Choice::Band, self.pinned(Choice::Band).unwrap_or(square_band(budget, shared)), "");
    }

    /// Why the blocks must run as the hardware orders them.
    fn obstacle(&self) -> Option<&'static str> {
        let polls = |op: Op<'m>| match Kind::of(op) {
            Kind::Await(_) => true,
            Kind::Atomic(_) => op.ancestors().any(|outer| While::of(outer).is_some()),
            _ => false,
        };
        let waits = self.kernel.0.descendants().into_iter().any(polls).then_some("its blocks may wait for one another");
        waits.or(self.kernel.0.has(Function::ONLY_FIRST).then_some("only its first block runs"))
    }

    /// `shared` has the percentage of a block's loads that its neighbours along each axis make too.
    fn choose_cluster(&self, budget: &Budget<'m>, grid: GridFacts, shared: [i64; 2], has_long_steps: bool) {
        let axes =
            [1, 0].into_iter().filter(|&axis| self.pinned(Choice::ClusterAxis).is_none_or(|it| it == axis as i64));
        let best = axes.filter(|&axis| shared[axis] > 0 && grid.even[axis]).max_by_key(|&axis| shared[axis]);
        let limits = self.kernel.target().limits();
        let (axis, reason) = match best {
            _ if limits.cluster_size == 1 => (None, "the target has no clusters"),
            _ if !limits.gains_by_multicast() && self.pinned(Choice::Cluster).is_none() => {
                (None, "the target does not gain by it")
            }
            _ if !budget.has_producer => (None, "only a producer multicasts"),
            None if shared == [0, 0] => (None, "no two of its blocks load the same tiles for the tensor cores"),
            None => (None, "the grid is not known to be even along an axis on which blocks share tiles"),
            Some(axis) => (Some(axis), ""),
        };
        let is_wanted = |&axis: &usize| {
            self.pinned(Choice::Cluster).map_or(has_long_steps && shared[axis] >= SHARED_PERCENT, |it| it > 1)
        };
        if axis.is_none()
            && self.pinned(Choice::Cluster).is_none()
            && has_long_steps
            && shared.iter().any(|&it| it >= SHARED_PERCENT)
        {
            self.editor.report(self.kernel.0.remark(format!("no tile is multicast, because {reason}")));
        }
        let axis = axis.filter(is_wanted);
        self.settle(Choice::Cluster, 1 + i64::from(axis.is_some()), reason);
        axis.into_iter().for_each(|axis| self.settle(Choice::ClusterAxis, axis as i64, ""));
    }
}
