//! `mgpu.each_warp`. Each warp runs the body as the first warp of a warpgroup would, and so owns every scalar.

use mgpu_dialect::{
    Element, Semantics, WARP_LANES, WARPGROUP_LANES,
    ir::Value,
    ops::{EachWarp, Kind},
};
use mgpu_layout::Arithmetic;

use super::LaneLowering;
use crate::ints::Int;

impl<'m> LaneLowering<'_, 'm> {
    /// Whether a warp stands in for its warpgroup. In lane code it is only a warp.
    pub(super) fn acts_for_warpgroup(&self) -> bool {
        self.is_single_warp.get() && self.semantics.get() == Semantics::Warpgroup
    }

    pub(super) fn each_warp(&self, EachWarp(op): EachWarp<'m>) {
        let (a, thread, before) = (&self.narrow, self.thread.get(), self.sync.phases.borrow().clone());
        self.wait_for_warpgroup();
        let number = self.sync.warp.get().expect("the prologue has found the warp");
        self.bind(op.body().arguments()[0], self.e.cast("arith.index_cast", number, Element::Index));
        self.thread.set(a.sub(thread, a.and(thread, WARPGROUP_LANES - WARP_LANES)));
        self.is_single_warp.set(true);
        self.lower_body(op.body());
        self.is_single_warp.set(false);
        self.thread.set(thread);
        self.locate_at(op);
        self.wait_for_warpgroup();
        for barriers in self.awaited_within(op) {
            self.share_phases(EachWarp(op), barriers, Int::Value(before[&barriers]));
        }
    }

    /// A warp's waits count for the whole warpgroup, so the warps that made none catch up. A vote carries one bit.
    fn share_phases(&self, EachWarp(op): EachWarp<'m>, barriers: Value<'m>, before: Int<'m>) {
        let a = &self.narrow;
        let waits = op.descendants().into_iter().filter(|&inner| Kind::of(inner).awaited_barriers() == Some(barriers));
        let indices: Vec<_> = waits.map(|wait| self.intervals.borrow().get(wait.operand(1))).collect();
        let may_be_awaited = |&bit: &i64| indices.iter().any(|index| (index.min()..=index.max()).contains(&bit));
        let changed = a.xor(before, Int::Value(self.sync.phases.borrow()[&barriers]));
        let text = format!(
            ".reg .pred any; setp.ne.u32 any, $1, 0; bar.red.or.pred any, $2, {WARPGROUP_LANES}, any; \
             selp.u32 $0, 1, 0, any;"
        );
        let count = barriers.ty().as_barriers().expect("verified barriers");
        let after = (0..count).filter(may_be_awaited).fold(before, |phases, bit| {
            let inputs = [a.value(a.and(a.shr(changed, bit), 1)), self.named_barrier()];
            a.xor(phases, a.shl(Int::Value(self.ptx(&text, &[Element::I32], &inputs, &[])[0]), bit))
        });
        self.sync.phases.borrow_mut().insert(barriers, a.value(after));
    }
}
