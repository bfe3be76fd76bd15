//! What other compilers write in code on registers: `vector.shuffle`, and assembly whose result is `!llvm.void`.

use mgpu_dialect::{
    Element,
    ir::{Op, Value},
    ops::{Concat, Take},
};

use super::{Importer, Rewritten, integers};

pub(super) fn gives_void(op: Op<'_>) -> bool {
    op.name() == "llvm.inline_asm" && op.result_types().iter().any(|ty| ty.to_string() == "!llvm.void")
}

impl<'m> Importer<'_, 'm> {
    pub(super) fn drop_void(&self, op: Op<'m>) -> Rewritten {
        if op.result(0).is_used() {
            return Err(op.error("this assembly gives `!llvm.void`, which cannot be used").help("give it an output"));
        }
        self.e.like(op).operands(op.operands()).build();
        self.editor.erase(op);
        Ok(())
    }

    /// A take at constant positions, which only renames the registers of lane code.
    pub(super) fn shuffle(&self, op: Op<'m>) -> Rewritten {
        let (e, cx, shape, element) = (&self.e, self.e.cx(), op.result(0).shape(), op.result(0).element());
        let as_rows = |part: Value<'m>| match part.shape().is_empty() {
            true => e.op("vector.broadcast").operand(part).value(cx.vector(&[1], element)),
            false => part,
        };
        let parts: Vec<_> = op.operands().into_iter().map(as_rows).collect();
        let (mask, first_rows) = (integers(op, "mask"), parts[0].shape()[0]);
        let source = match mask.iter().all(|&row| row < first_rows) {
            true => parts[0],
            false => {
                let joined = [&[first_rows + parts[1].shape()[0]], &shape[1..]].concat();
                Concat::emit(e, &parts, 0).value(cx.vector(&joined, element))
            }
        };
        // A row of -1 is poison, so any will do.
        let rows: Vec<_> = mask.iter().map(|&row| cx.integer(Element::Index, row.max(0))).collect();
        let column = [vec![shape[0]], vec![1; shape.len() - 1]].concat();
        let mut positions = e.constant(cx.dense(cx.vector(&column, Element::Index), &rows));
        if column != shape {
            positions = e.op("vector.broadcast").operand(positions).value(cx.vector(&shape, Element::Index));
        }
        // MLIR has checked the positions, and a fill spares the check at run time.
        let fill = e.op("ub.poison").value(cx.scalar(element));
        self.replace(op, &[Take::emit(e, source, positions, Some(fill), Some(0)).value(op.result(0).ty())])
    }
}
