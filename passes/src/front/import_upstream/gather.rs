//! The accesses of the `vector` dialect whose elements have positions of their own.

use mgpu_dialect::{
    Element,
    attributes::{Combining, Syntax},
    ir::{Op, Value},
    ops::{Arith, IntPredicate, Load, Store},
};

use super::{
    Importer, Rewritten,
    lines::{FAR, Line, NOWHERE},
    masks::Mask,
    views::{DimIndex, ref_type},
};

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
        let is_masked = !matches!(self.classify(Some(mask)), Mask::All);
        let loads = Vec::from_iter((op.result_count() > 0).then(|| e.cx().vector(&offsets.shape(), vector.element())));
        let access = |line: Line<'m>| {
            let view = self.gathered(source, starts, &line, offsets, is_masked.then_some(enabled));
            let Some(&ty) = loads.first() else {
                Store::emit(e, as_line(vector), view, is_masked).build();
                return Vec::new();
            };
            vec![Load::emit(e, view, is_masked.then(|| self.zero(e.cx().scalar(vector.element())))).value(ty)]
        };
        let by_type = || access(self.line_through(source, starts));
        let loaded = match self.line_by_strides(source, starts) {
            Some((runs_on, line)) => e.branch(runs_on, &loads, || access(line), by_type),
            None => by_type(),
        };
        let Some(&loaded) = loaded.first() else { return self.replace(op, &[]) };
        let loaded = self.reshaped("vector.shape_cast", loaded, &vector.shape());
        let result = if is_masked { e.select(mask, loaded, vector) } else { loaded };
        self.replace(op, &[outer.zip(passthru).map_or(result, |(outer, passthru)| e.select(outer, result, passthru))])
    }

    /// The view of `line` at `offsets`, in which what is not `enabled` is outside.
    fn gathered(
        &self,
        source: Value<'m>,
        starts: &[Value<'m>],
        line: &Line<'m>,
        offsets: Value<'m>,
        enabled: Option<Value<'m>>,
    ) -> Value<'m> {
        let (e, mut positions) = (&self.e, self.positions_on(line, offsets));
        let any = enabled.map(|enabled| self.reduce(Combining::Or, enabled));
        if line.start.as_integer().is_none() && !starts.contains(&line.start) {
            // This fault names the position that was written, and no offset can make up for it.
            let is_far = e.compare(IntPredicate::Eq, line.start, e.index(FAR));
            e.when(self.all(any.into_iter().chain([is_far])), || _ = self.load_at(source, starts));
        }
        if let Some((enabled, any)) = enabled.zip(any) {
            let or_else = |other| e.select(enabled, positions, self.broadcast(e.index(other), &offsets.shape()));
            // A fill or a clip would hide an enabled position that is outside, so the greatest is checked alone.
            let furthest = self.reduce(Combining::MaxUnsigned, or_else(0));
            e.when(any, || _ = self.load_at(line.view, &[furthest]));
            positions = or_else(NOWHERE);
        }
        self.view(line.view, &[DimIndex::Gather(positions)])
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
