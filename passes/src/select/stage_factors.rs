//! Operands of `mgpu.wgmma` that the tensor cores cannot read where they are, or not for long enough.

use mgpu_dialect::{
    Element,
    attributes::Syntax,
    ir::{Op, Pass},
    ops::{Kind, Load, Store, Wgmma, WgmmaWait},
};

use super::Selector;
use crate::analysis::{Transfer, is_loop, reads_in_place, shape_of};

pub static PASS: Pass = Pass {
    name: "mgpu-stage-factors",
    summary: "Copy the factors of mgpu.wgmma that the tensor cores cannot read where they are",
    run: |editor| {
        Selector::for_each_kernel(
            editor,
            |kind| matches!(kind, Kind::Wgmma(_)),
            |selector| {
                for wgmma in selector.kernel.0.descendants().into_iter().filter_map(Wgmma::of) {
                    selector.stage_operands(wgmma);
                    if selector.kernel.target().limits().wgmma {
                        selector.protect_registers(wgmma);
                    }
                }
                Ok(())
            },
        )
    },
};

impl<'m> Selector<'_, 'm> {
    pub(super) fn stage_operands(&self, wgmma: Wgmma<'m>) {
        let (op, mut staged) = (wgmma.0, false);
        let rounds = wgmma.b().element() == Element::F32 && !wgmma.truncate();
        if rounds && wgmma.a().ty().is_vector() {
            self.e.move_before(op);
            op.set_operand(0, self.as_tf32(wgmma.a()));
        }
        for (position, name) in [(0, "a"), (1, "b")].into_iter().filter(|&(i, _)| op.operand(i).ty().is_memref()) {
            let reason = match reads_in_place(&self.intervals.borrow(), op, position, None) {
                Err(reason) => reason.to_string(),
                Ok(_) if rounds => "it has to be rounded to tf32; `truncate` would read it in place".into(),
                Ok(_) => continue,
            };
            self.editor.report(op.remark(format!("copies `{name}` and waits for the product, because {reason}")));
            let (view, shape) = (op.operand(position), shape_of(op.operand(position)));
            self.e.move_before(op);
            let matrix = self.private_matrix(view.element(), [shape[0], shape[1]], position == 1);
            self.for_each_piece(&Transfer::between(op, view, Some(matrix)), |from, to| {
                let value = Load::emit(self.e, from, None).value(self.e.cx().tile(&shape_of(to), to.element()));
                Store::emit(self.e, if rounds { self.as_tf32(value) } else { value }, to, false).build();
            });
            op.set_operand(position, matrix);
            self.tile_for(op, position);
            staged = true;
        }
        if rounds {
            op.set_attribute("truncate", ().to_attribute(self.e.cx()));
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
