//! The accesses of the `vector` dialect whose elements have positions of their own.

use mgpu_dialect::{
    Element,
    attributes::{Combining, Syntax},
    ir::{Op, RefType, Value},
    ops::{Arith, Load, Reshape, Store},
};

use super::{
    Importer, Rewritten,
    masks::Mask,
    views::{DimIndex, ref_type},
};

/// A position that is inside no view.
const NOWHERE: i64 = -1;

impl<'m> Importer<'_, 'm> {
    /// `vector.gather`, `scatter`, `expandload` and `compressstore`. `outer` and `passthru` are those of a `vector.mask`.
    pub(super) fn gather(&self, op: Op<'m>, outer: Option<Value<'m>>, passthru: Option<Value<'m>>) -> Rewritten {
        let (e, operands) = (&self.e, op.operands());
        let (source, vector) = (self.with_proven_type(operands[0]), operands[operands.len() - 1]);
        let (starts, rest) = operands[1..].split_at(ref_type(source).rank());
        let mask = self.all(outer.into_iter().chain([rest[rest.len() - 2]]));
        let as_line = |value| self.reshaped("vector.shape_cast", value, &[vector.ty().element_count()]);
        let enabled = as_line(mask);
        let offsets = if rest.len() == 3 { as_line(rest[0]) } else { self.enabled_before(enabled) };
        let (line, start) = self.line_through(source, starts);
        let shape = offsets.shape();
        let positions =
            e.apply(Arith::AddI, [e.cast(Arith::IndexCast, offsets, Element::Index), self.broadcast(start, &shape)]);
        let is_masked = !matches!(self.classify(Some(mask)), Mask::All);
        let or_else = |other| e.select(enabled, positions, self.broadcast(e.index(other), &shape));
        if is_masked {
            // A fill or a clip would hide an enabled position that is outside, so the greatest is checked alone.
            let furthest = self.reduce(Combining::MaxUnsigned, or_else(0));
            e.when(self.reduce(Combining::Or, enabled), || _ = self.load_at(line, &[furthest]));
        }
        let view = self.view(line, &[DimIndex::Gather(if is_masked { or_else(NOWHERE) } else { positions })]);
        if op.result_count() == 0 {
            Store::emit(e, as_line(vector), view, is_masked).build();
            return self.replace(op, &[]);
        }
        let fill = is_masked.then(|| self.zero(e.cx().scalar(vector.element())));
        let loaded = Load::emit(e, view, fill).value(e.cx().vector(&shape, vector.element()));
        let loaded = self.reshaped("vector.shape_cast", loaded, &vector.shape());
        let result = if is_masked { e.select(mask, loaded, vector) } else { loaded };
        self.replace(op, &[outer.zip(passthru).map_or(result, |(outer, passthru)| e.select(outer, result, passthru))])
    }

    /// A view of rank 1 with the element at `starts`, and its position there. Upstream's vectoriser counts on from one row
    /// of a dense array into the next.
    pub(super) fn line_through(&self, source: Value<'m>, starts: &[Value<'m>]) -> (Value<'m>, Value<'m>) {
        let (e, ty) = (&self.e, ref_type(source));
        let is_dense = ty.strides == RefType::dense(ty.element, ty.space, ty.extents.clone()).strides;
        let count = ty.static_shape().map(|shape| shape.into_iter().fold(1, i64::saturating_mul));
        match starts {
            [start] => (source, *start),
            _ if count != Some(0) && (ty.row_major || is_dense && count.is_some()) => {
                let line = RefType {
                    offset: ty.offset,
                    row_major: ty.row_major,
                    ..RefType::dense(ty.element, ty.space, vec![count])
                };
                let append = |sum, (d, &start)| {
                    self.arith(Arith::AddI, self.arith(Arith::MulI, sum, self.extent(source, d)), start)
                };
                (
                    Reshape::emit(e, source).value(e.cx().memref(&line)),
                    starts.iter().enumerate().fold(e.index(0), append),
                )
            }
            [rows @ .., start] => (
                self.view(
                    source,
                    &rows.iter().map(|&row| DimIndex::At(row)).chain([DimIndex::All]).collect::<Vec<_>>(),
                ),
                *start,
            ),
            [] => (
                Reshape::emit(e, source).value(e.cx().memref(&RefType::strided(ty.element, ty.space, vec![Some(1)]))),
                e.index(0),
            ),
        }
    }

    /// For each element of a mask, how many enabled ones precede it.
    fn enabled_before(&self, mask: Value<'m>) -> Value<'m> {
        let (e, cx) = (&self.e, self.e.cx());
        let (ones, start) = (e.cast(Arith::ExtUI, mask, Element::I32), self.zero(cx.vector(&[], Element::I32)));
        let scan = e.op("vector.scan").operands([ones, start]).attribute("kind", Combining::Add.to_attribute(cx));
        let scan = scan.attribute("reduction_dim", cx.i64(0)).attribute("inclusive", cx.integer(Element::I1, 0));
        scan.results([ones.ty(), start.ty()]).build().result(0)
    }

    pub(super) fn reduce(&self, kind: Combining, line: Value<'m>) -> Value<'m> {
        let reduction = self.e.op("vector.reduction").operand(line).attribute("kind", kind.to_attribute(self.e.cx()));
        reduction.value(self.e.cx().scalar(line.element()))
    }
}
