//! Operands of `mgpu.wgmma` that the tensor cores cannot read where they are.

use mgpu_dialect::{
    Element,
    attributes::Syntax,
    ir::Pass,
    ops::{Kind, Load, Store, Wgmma, WgmmaWait},
};

use super::Selector;
use crate::analysis::{Transfer, reads_in_place, shape_of};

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
            let copy = || {
                self.for_each_piece(&Transfer::between(op, view, Some(matrix)), |from, to| {
                    let value = Load::emit(self.e, from, None).value(self.e.cx().tile(&shape_of(to), to.element()));
                    Store::emit(self.e, if rounds { self.as_tf32(value) } else { value }, to, false).build();
                })
            };
            match wgmma.predicate() {
                Some(predicate) => self.e.when(predicate, copy),
                None => copy(),
            }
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
}
