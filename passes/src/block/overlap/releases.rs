//! A stage that lanes have read needs a proxy fence before its release, and such a fence is slow while products read
//! shared memory. A tile that is stored needs one too, so the release waits for that.

use mgpu_dialect::{
    ir::Op,
    ops::{For, Kind, RingTake, Wgmma},
};

use super::{is_arithmetic, is_deep, release_of};
use crate::analysis::readers;

pub(super) fn join_fences(repeat: For<'_>) {
    let (ops, within) = (repeat.body().ops(), repeat.0.descendants());
    let stores_tile = |&op: &Op<'_>| matches!(Kind::of(op), Kind::Store(_) | Kind::Atomic(_)) && is_arithmetic(op);
    let Some(last) = ops.iter().rposition(stores_tile) else { return };
    if within.iter().any(|&op| matches!(Kind::of(op), Kind::RingFill(_))) {
        return;
    }
    for take in ops.iter().copied().filter_map(RingTake::of) {
        let is_alone =
            within.iter().copied().filter_map(RingTake::of).filter(|it| it.ring() == take.ring()).count() == 1;
        let can_wait = is_alone && is_deep(take.0) && readers(take).into_iter().all(|op| Wgmma::of(op).is_none());
        if let Some(release) = release_of(take).filter(|release| can_wait && ops[..last].contains(release)) {
            release.move_before(ops[last + 1]);
        }
    }
}
