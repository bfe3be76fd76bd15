//! Reductions and scans along the dimension that the warpgroups share. Each finds the total of its own part, and all
//! then combine those totals in the same order.

use mgpu_dialect::{
    attributes::{Combining, read},
    ir::{Op, Value},
    ops::{Arith, IntPredicate, Iota, Kind, Load, Scan, Store, Upstream},
};

use super::{Partitioner, barriers::Owner};
use crate::{
    analysis::{reduced_axes, tile_shape},
    parts::{choose, reduce_along, scan_after, scan_end, scan_like},
    rewrite::{Copier, view_at},
};

impl<'m> Partitioner<'_, 'm> {
    /// `op` already takes this warpgroup's parts.
    pub(super) fn cross(&mut self, op: Op<'m>) {
        self.e.move_before(op);
        let results = match Kind::of(op) {
            Kind::Reduce(_) => self.cross_combiner(op),
            Kind::Scan(scan) => self.cross_scan_with_combiner(scan),
            Kind::Upstream(Upstream::Scan) => self.cross_scan(op),
            _ => vec![self.cross_reduction(op)],
        };
        for (old, &new) in op.results().into_iter().zip(&results) {
            self.held.extend(self.held.get(&old).map(|&dim| (new, dim)));
        }
        self.editor.replace(op, &results);
    }

    /// A buffer with the `total` of each warpgroup, along a new first dimension.
    fn share(&mut self, total: Value<'m>) -> Value<'m> {
        let buffer = self.allocate(&[vec![self.partition.parts], tile_shape(total)].concat(), total.element());
        let store = Store::emit(self.e, total, view_at(self.e, buffer, self.number), false).build();
        self.owners.insert(store, Owner::Each { whole: buffer, dim: 0 });
        buffer
    }

    /// The `totals` of all warpgroups, each stacked along a new first dimension.
    fn gather(&mut self, totals: &[Value<'m>]) -> Vec<Value<'m>> {
        let (e, buffers) = (self.e, Vec::from_iter(totals.iter().map(|&total| self.share(total))));
        let load =
            |buffer: Value<'m>| Load::emit(e, buffer, None).value(e.cx().vector(&tile_shape(buffer), buffer.element()));
        buffers.into_iter().map(load).collect()
    }

    fn cross_combiner(&mut self, op: Op<'m>) -> Vec<Value<'m>> {
        let own = Copier::default().copy(self.e, op);
        let all = self.gather(&own.results());
        let last = Copier::default().copy(self.e, op);
        last.set_operands(&all);
        last.set_attribute("axis", self.e.cx().i64(0));
        last.results()
    }

    fn cross_scan_with_combiner(&mut self, scan: Scan<'m>) -> Vec<Value<'m>> {
        let (e, parts, copier) = (self.e, self.partition.parts, &mut Copier::default());
        let own = scan_like(e, scan, &scan.values(), scan.axis(), copier);
        let buffers = Vec::from_iter(own.iter().map(|&own| self.share(scan_end(e, scan, own))));
        let total = |part: i64| {
            let load = |&buffer: &Value<'m>| {
                let view = view_at(e, buffer, e.index(part));
                Load::emit(e, view, None).value(e.cx().vector(&tile_shape(view), view.element()))
            };
            Vec::from_iter(buffers.iter().map(load))
        };
        let order = Vec::from_iter((0..parts).map(|step| if scan.reverse() { parts - 1 - step } else { step }));
        let (mut before, has_none_before) =
            (total(order[0]), if scan.reverse() { IntPredicate::Sge } else { IntPredicate::Sle });
        for &part in &order[1..order.len() - 1] {
            let is_not_due = e.compare(has_none_before, self.number, e.index(part));
            let with = scan_after(e, scan, (&before, &total(part)), copier);
            before = choose(e, is_not_due, &before, &with);
        }
        let is_first = e.compare(IntPredicate::Eq, self.number, e.index(order[0]));
        choose(e, is_first, &own, &scan_after(e, scan, (&before, &own), copier))
    }

    /// The kind of `op`, its source in the type in which that accumulates, and its identity in the shape of `total`.
    fn accumulation(&self, op: Op<'m>, total: Value<'m>) -> (Combining, Value<'m>, Value<'m>) {
        let (e, kind) = (self.e, read(op, "kind").unwrap_or(Combining::Add));
        let wide = kind.accumulator(total.element());
        (
            kind,
            e.cast(Arith::ExtF, op.operand(0), wide),
            e.splat(total.ty().with_element(wide), kind.identity(e.cx(), wide)),
        )
    }

    fn cross_reduction(&mut self, op: Op<'m>) -> Value<'m> {
        let (e, result) = (self.e, op.result(0));
        let (kind, source, identity) = self.accumulation(op, result);
        let buffer = self.share(reduce_along(e, kind, source, &reduced_axes(op), identity));
        let initial = op.get_operand(1).map(|initial| e.cast(Arith::ExtF, initial, source.element()));
        // Each lane reads every part of its own totals, so none has to be shuffled.
        let part = |number| Load::emit(e, view_at(e, buffer, e.index(number)), None).value(identity.ty());
        let (parts, combine) = ((0..self.partition.parts).map(part), kind.op_name(source.element()));
        let total = initial.into_iter().chain(parts).reduce(|a, b| e.apply(combine.expect("a verified kind"), [a, b]));
        e.cast(Arith::TruncF, total.expect("a part"), result.element())
    }

    fn cross_scan(&mut self, op: Op<'m>) -> Vec<Value<'m>> {
        let (e, cx, axis) = (self.e, self.e.cx(), reduced_axes(op)[0]);
        let (kind, source, identity) = self.accumulation(op, op.result(1));
        let (wide, combine) = (source.element(), kind.op_name(source.element()).expect("a verified kind"));
        let is_line = source.shape().len() == 1;
        let start = if is_line { e.constant(kind.identity(cx, wide)) } else { identity };
        let all = self.gather(&[reduce_along(self.e, kind, source, &[axis], start)])[0];
        let numbers = all.ty().with_element(mgpu_dialect::Element::I32);
        let own = e
            .op("vector.broadcast")
            .operand(e.cast(Arith::IndexCast, self.number, mgpu_dialect::Element::I32))
            .value(numbers);
        let is_earlier = e.compare(IntPredicate::Slt, Iota::emit(e, 0).value(numbers), own);
        let earlier = e.select(is_earlier, all, e.splat(all.ty(), kind.identity(cx, wide)));
        let mut before = reduce_along(self.e, kind, earlier, &[0], start);
        if !is_line {
            let mut shape = source.shape();
            shape[axis] = 1;
            before = e.op("vector.shape_cast").operand(before).value(cx.vector(&shape, wide));
        }
        let initial = e.cast(Arith::ExtF, op.operand(1), wide);
        let scanned = e.like(op).operands([source, initial]).results([source.ty(), initial.ty()]).build().result(0);
        let total = e.apply(combine, [e.op("vector.broadcast").operand(before).value(source.ty()), scanned]);
        vec![e.cast(Arith::TruncF, total, op.result(0).element()), op.operand(1)]
    }
}
