//! Ties contractions to the loads and stores around them, so that nothing stands between a product and its memory.

use mgpu_dialect::{
    Emitter,
    ir::{Op, Type, Value},
    ops::{Load, Store},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Importer, are_equal, views::DimIndex};
use crate::analysis::{destinations, is_made_in};

#[derive(Default)]
pub(super) struct Products<'m> {
    /// Loaded values that are zero past this many elements of each dimension.
    pub zero_past: FxHashMap<Value<'m>, Vec<Value<'m>>>,
    /// Stores that skip all past this many elements of each dimension.
    pub skipped_past: FxHashMap<Op<'m>, Vec<Value<'m>>>,
    /// Selects that keep the old sum past this many elements of some dimensions.
    pub masked_sums: Vec<(Op<'m>, Vec<(usize, Value<'m>)>)>,
    /// Casts that drop or add dimensions of extent 1, with a flag for each dimension that says which.
    batches: Vec<(Op<'m>, Vec<bool>)>,
}

impl<'m> Importer<'_, 'm> {
    pub(super) fn without_batch(&self, value: Value<'m>, is_batch: Vec<bool>) -> Value<'m> {
        let shape: Vec<_> = value.shape().into_iter().zip(&is_batch).filter(|(_, is)| !**is).map(|(n, _)| n).collect();
        self.with_batch(value, self.e.cx().tile(&shape, value.element()), is_batch)
    }

    pub(super) fn with_batch(&self, value: Value<'m>, ty: Type<'m>, is_batch: Vec<bool>) -> Value<'m> {
        if !is_batch.contains(&true) {
            return value;
        }
        let cast = self.e.op("vector.shape_cast").operand(value).result(ty).build();
        self.products.borrow_mut().batches.push((cast, is_batch));
        cast.result(0)
    }

    /// Where a sum is stored under its own mask, the elements that are masked off may hold anything. Says whether any is.
    pub(super) fn drop_unseen_masks(&self) -> bool {
        let Products { skipped_past, masked_sums, .. } = &*self.products.borrow();
        let mut has_dropped = false;
        for (select, cuts) in masked_sums.iter().filter(|(select, _)| select.block().is_some()) {
            let Some(found) = destinations(select.result(0)) else { continue };
            let is_unseen = |&(dim, count): &(usize, Value<'m>)| {
                let skips = |(store, origins): &(Op<'m>, Vec<Option<usize>>)| {
                    let mut counts = skipped_past.get(store).into_iter().flatten().zip(origins);
                    counts.any(|(&own, &origin)| origin == Some(dim) && are_equal(own, count))
                };
                let varies = found.loops.iter().any(|&the_loop| is_made_in(count, the_loop));
                !varies && found.stores.iter().all(skips)
            };
            if cuts.iter().all(is_unseen) {
                self.editor.replace(*select, &[select.operand(1)]);
                has_dropped = true;
            }
        }
        has_dropped
    }

    /// A batch of one is tiled as a slice of length 1. Its loads and stores take the matrix itself, but for
    /// those that were `written` as ours, which the verifier has yet to see.
    pub(super) fn drop_batches_of_one(&mut self, written: &FxHashSet<Op<'m>>) {
        let batches = std::mem::take(&mut self.products.get_mut().batches);
        for (cast, is_batch) in batches.into_iter().filter(|(cast, _)| cast.block().is_some()) {
            let (from, to) = (cast.operand(0), cast.result(0));
            let (whole, access) = match from.shape().len() == is_batch.len() {
                true => (from, from.defining_op().filter(|&op| Load::of(op).is_some())),
                false => (to, to.uses().first().map(|&(op, _)| op).filter(|&op| Store::of(op).is_some())),
            };
            let Some(access) = access.filter(|op| whole.uses().len() == 1 && !written.contains(op)) else {
                continue;
            };
            self.e = Emitter::before(access);
            let entry = |&is_batch: &bool| if is_batch { DimIndex::At(self.e.index(0)) } else { DimIndex::All };
            let position = usize::from(whole == to);
            access.set_operand(
                position,
                self.view(access.operand(position), &is_batch.iter().map(entry).collect::<Vec<_>>()),
            );
            if whole == from {
                from.set_type(to.ty());
            }
            self.editor.replace(cast, &[from]);
        }
    }
}
