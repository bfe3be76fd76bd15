//! Operands of `mgpu.wgmma` that the tensor cores cannot read where they are, or not for long enough.

use mgpu_dialect::{
    ir::Op,
    ops::{Kind, Wgmma, WgmmaWait},
};

use super::{Selector, copy::Transfer, shape_of};
use crate::analysis::is_loop;

impl<'m> Selector<'_, 'm> {
    pub(super) fn stage_operands(&self, wgmma: Wgmma<'m>) {
        let (op, mut staged) = (wgmma.0, false);
        for (position, name) in [(0, "a"), (1, "b")].into_iter().filter(|&(i, _)| op.operand(i).ty().is_memref()) {
            let Err(reason) = self.reads_in_place(op, position, None) else { continue };
            self.editor.report(op.remark(format!("copies `{name}` and waits for the product, because {reason}")));
            let (view, shape) = (op.operand(position), shape_of(op.operand(position)));
            self.e.move_before(op);
            let matrix = self.private_matrix(view.element(), [shape[0], shape[1]], position == 1);
            self.copy_in_pieces(&Transfer::between(op, view, Some(matrix)));
            op.set_operand(position, matrix);
            self.tile_for(op, position);
            staged = true;
        }
        if staged {
            // The next trip of a loop would write the copy again.
            self.e.move_before(op.next().expect("a terminator"));
            self.e.set_location(op.location());
            WgmmaWait::emit(self.e, &[], 0).build();
        }
    }

    /// Each trip of a loop computes a vector `a` into the same registers, which a product in flight still reads.
    pub(super) fn protect_registers(&self, wgmma: Wgmma<'m>) {
        let home = wgmma.a().block().and_then(|block| block.parent_op()).filter(|_| wgmma.a().ty().is_vector());
        let around =
            std::iter::successors(home, |op| op.parent()).take_while(|&op| op != self.kernel.0).find(|&op| is_loop(op));
        let Some(repeat) = around else { return };
        let (mut trip, mut later) = (repeat.descendants(), 0);
        let place = trip.iter().position(|&op| op == wgmma.0).expect("a value is used within its loop");
        trip.rotate_left(place);
        for &op in &trip[1..] {
            match Kind::of(op) {
                Kind::WgmmaWait(wait) if wait.pending() <= later => return,
                Kind::Wgmma(_) => later += 1,
                _ => {}
            }
        }
        self.editor
            .report(wgmma.0.remark("is waited for in each trip, because the next overwrites the registers of `a`"));
        let end = |op: Op<'m>| op.block().and_then(|block| block.last_op()).expect("a terminator");
        let outermost = [wgmma.0].into_iter().chain(wgmma.0.ancestors()).find(|op| op.parent() == Some(repeat));
        self.e.move_before(end(outermost.expect("an op of the loop's body")));
        self.e.set_location(wgmma.0.location());
        WgmmaWait::emit(self.e, &[], 0).build();
    }
}
