//! Moves work up: products to the start of their trip, and factors that do not change out of their loop.

use mgpu_artifact::Choice;
use mgpu_dialect::{
    ir::{Op, Value},
    ops::{For, Kind, Load, Wgmma},
};
use rustc_hash::FxHashSet;

use super::{Scheduler, is_arithmetic, is_deep, release_of, stage_of, stages_read};
use crate::analysis::{in_block_of, is_made_in, readers, shape_of};

impl<'m> Scheduler<'_, 'm> {
    /// Starts each product that needs no arithmetic of its trip right after the first such one, as far as registers allow.
    pub(super) fn start_early(&self, repeat: For<'m>) {
        let ops = repeat.body().ops();
        let Some(first) = ops.iter().position(|&op| Wgmma::of(op).is_some()) else { return };
        if ops.iter().flat_map(|&op| op.with_descendants()).any(|op| matches!(Kind::of(op), Kind::RingFill(_))) {
            return;
        }
        let Some(&gap) = ops[first..].iter().find(|&&op| is_arithmetic(op)) else { return };
        for &product in ops.iter().skip_while(|&&op| op != gap).filter(|&&op| Wgmma::of(op).is_some()) {
            let later: Vec<_> = std::iter::successors(Some(gap), |op| op.next()).collect();
            let Some(needed) = needed_among(product, &later) else { continue };
            let places: Vec<_> = needed.iter().map(|op| op.next().expect("a terminator")).collect();
            let before = self.spare_registers(repeat, &[]);
            needed.iter().for_each(|op| op.move_before(gap));
            if self.spare_registers(repeat, &[]) < before.min(0) {
                needed.iter().zip(places).rev().for_each(|(op, place)| op.move_before(place));
            }
        }
    }

    /// Reads into registers the first factors that the loop does not change, which spares shared memory a read in each
    /// trip. `None` if there is none.
    pub(super) fn hold_factors(&self, repeat: For<'m>, mut spare: i64) -> Option<bool> {
        let (e, mut any) = (self.e, None);
        for product in repeat.body().ops().into_iter().filter_map(Wgmma::of) {
            let view = product.a();
            let Some(take) = stage_of(view).filter(|take| !is_made_in(take.0.result(0), repeat.0)) else { continue };
            let ty = e.cx().vector(&shape_of(view), view.element());
            let registers = ty.element_count() * i64::from(view.element().bits()) / (32 * 128);
            let holds = view.element().bits() == 16 && self.wants(Choice::Hold, registers <= spare);
            let mut chain: Vec<_> = std::iter::successors(view.defining_op(), |op| op.operand(0).defining_op())
                .take_while(|&op| op != take.0)
                .collect();
            let is_fixed = |op: &Op<'m>| {
                op.operands()[1..].iter().all(|&it| {
                    it.as_constant().is_none() && !is_made_in(it, repeat.0) || it.block() != Some(repeat.body())
                })
            };
            any = any.max(Some(false));
            let Some(place) =
                in_block_of(take.0, repeat.0).filter(|&place| holds && place == repeat.0 && chain.iter().all(is_fixed))
            else {
                continue;
            };
            chain.retain(|op| op.parent() == Some(repeat.0));
            chain.into_iter().rev().for_each(|op| op.move_before(place));
            e.move_before(place);
            product.0.set_operand(0, Load::emit(e, view, None).value(ty));
            (spare, any) = (spare - registers, Some(true));
            let is_done = |reader: Op<'m>| in_block_of(take.0, reader).is_some_and(|reader| precedes(reader, place));
            if let Some(release) = release_of(take).filter(|_| readers(take).into_iter().all(is_done)) {
                release.move_before(place);
            }
        }
        any
    }
}

fn precedes<'m>(op: Op<'m>, other: Op<'m>) -> bool {
    std::iter::successors(op.next(), |op| op.next()).any(|next| next == other)
}

/// `product` and those of `ops` that it needs, in their order, if they are only views, scalars and takes.
fn needed_among<'m>(product: Op<'m>, ops: &[Op<'m>]) -> Option<Vec<Op<'m>>> {
    stages_read(product)?;
    let (mut wanted, mut needed): (FxHashSet<Value<'m>>, _) = (product.operands().into_iter().collect(), vec![product]);
    for &op in ops.iter().rev().filter(|&&op| op != product) {
        if op.results().iter().any(|result| wanted.contains(result)) {
            let can_move = match Kind::of(op) {
                Kind::RingTake(_) => is_deep(op),
                kind => kind.is_pure() && !is_arithmetic(op),
            };
            needed.insert(0, can_move.then_some(op)?);
            wanted.extend(op.operands());
        }
    }
    Some(needed)
}
