//! Operands of `mgpu.wgmma` that the tensor cores cannot read where they are.

use mgpu_dialect::ops::{Wgmma, WgmmaWait};

use super::{Selector, copy::Transfer, shape_of};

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
}
