//! Shuffles, interleavings and outer products of vectors, and assembly whose result is `!llvm.void`.

use mgpu_dialect::{
    Element,
    attributes::Combining,
    ir::{Op, Value},
    ops::{Arith, Concat, Take},
};

use super::{Importer, Rewritten, integers, masks::kind_of};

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

    pub(super) fn outer_product(&self, op: Op<'m>, mask: Option<Value<'m>>) -> Rewritten {
        let (e, kind, result) = (&self.e, kind_of(op), op.result(0));
        let (shape, element) = (result.shape(), result.element());
        let (a, b) = (self.spread(op.operand(0), &[0], &shape), self.broadcast(op.operand(1), &shape));
        let multiply = || e.apply(if element.is_float() { Arith::MulF } else { Arith::MulI }, [a, b]);
        let Some(so_far) = op.get_operand(2) else { return self.replace(op, &[multiply()]) };
        let combined = match kind.op_name(element) {
            // Upstream guarantees one rounding.
            _ if kind == Combining::Add && element.is_float() => e.apply(Arith::VectorFma, [a, b, so_far]),
            Some(combine) => e.apply(combine, [multiply(), so_far]),
            None => return Err(op.error(format!("the kind `{}` does not apply to {element}", kind.name()))),
        };
        self.replace(op, &[mask.map_or(combined, |mask| e.select(mask, combined, so_far))])
    }

    pub(super) fn interleave(&self, op: Op<'m>) -> Rewritten {
        let (count, result) = (op.operand(0).ty().element_count(), op.result(0));
        let columns = [0, 1].map(|i| self.reshaped("vector.shape_cast", op.operand(i), &[count, 1]));
        let pairs = Concat::emit(&self.e, &columns, 1).value(self.e.cx().vector(&[count, 2], result.element()));
        self.replace(op, &[self.reshaped("vector.shape_cast", pairs, &result.shape())])
    }

    pub(super) fn deinterleave(&self, op: Op<'m>) -> Rewritten {
        let (cx, count, result) = (self.e.cx(), op.result(0).ty().element_count(), op.result(0));
        let pairs = self.reshaped("vector.shape_cast", op.operand(0), &[count, 2]);
        let halves = [0, 1].map(|column| {
            let numbers = [("offsets", [0, column]), ("sizes", [count, 1]), ("strides", [1, 1])];
            let slice = numbers.into_iter().fold(self.e.op("vector.extract_strided_slice"), |slice, (name, pair)| {
                slice.attribute(name, cx.array(&pair.map(|n| cx.i64(n))))
            });
            let half = slice.operand(pairs).value(cx.vector(&[count, 1], result.element()));
            self.reshaped("vector.shape_cast", half, &result.shape())
        });
        self.replace(op, &halves)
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
