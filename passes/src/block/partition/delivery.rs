//! Gives an op the part of a value that it wants: by making it again, by picking it out, or through shared memory.

use mgpu_dialect::{
    attributes::DimKind,
    ir::{Op, Value},
    ops::{Arith, Index, IntPredicate, Kind, Load, Store, Upstream},
};

use super::{Partitioner, barriers::Owner};
use crate::{
    analysis::{cuts, part_shape, tile_shape},
    parts::count_from,
    rewrite::{Copier, vector_box, view_box, view_type},
};

impl<'m> Partitioner<'_, 'm> {
    /// This warpgroup's part of `value` along `dim`, or all of it, for `user`.
    pub(super) fn deliver(&mut self, value: Value<'m>, dim: Option<usize>, user: Op<'m>) -> Value<'m> {
        match self.held.get(&value).copied() {
            held if held == dim && !self.partition.is_remade(value) => value,
            Some(held) => {
                let buffer = self.exchange(value, held);
                self.e.move_before(user);
                let view = dim.map_or(buffer, |dim| self.own_view(buffer, dim, false));
                Load::emit(self.e, view, None).value(self.e.cx().vector(&tile_shape(view), value.element()))
            }
            None => {
                if let Some(&part) = self.parts.get(&(value, dim)) {
                    return part;
                }
                let part = self.make_part(value, dim);
                self.parts.insert((value, dim), part);
                part
            }
        }
    }

    /// The value of which `whole` was delivered as all.
    fn original(&self, whole: Value<'m>) -> Value<'m> {
        self.parts
            .iter()
            .find(|&(&(_, dim), &part)| dim.is_none() && part == whole)
            .map_or(whole, |(&(value, _), _)| value)
    }

    fn make_part(&mut self, value: Value<'m>, dim: Option<usize>) -> Value<'m> {
        let Some(op) = value.defining_op().filter(|_| self.partition.is_remade(value)) else {
            self.move_after(value);
            return self.pick(value, dim.expect("a whole value is delivered as it is"));
        };
        let cut = cuts(op, self.partition.parts).into_iter().find(|cut| cut.results[0] == dim);
        if let (Some(dim), None) = (dim, &cut) {
            let whole = self.deliver(value, None, op);
            self.e.move_before(op);
            return self.pick(whole, dim);
        }
        self.e.move_before(op);
        let copy = Copier::default().copy(self.e, op);
        match &cut {
            Some(cut) => self.cut(copy, cut),
            None => self.leave_whole(copy, true),
        }
        let part = copy.result(0);
        self.e.move_before(op);
        dim.map_or(part, |dim| count_from(self.e, copy, dim, || self.start(part.shape()[dim])))
    }

    /// A load that nothing uses may still fault.
    pub(super) fn erase_remade(&mut self) {
        let ops = std::mem::take(&mut self.remade);
        for &op in ops.iter().filter(|&&op| Load::of(op).is_some()) {
            let value = op.result(0);
            let mut dims = (0..value.shape().len()).map(Some).chain([None]);
            if !dims.any(|dim| self.parts.contains_key(&(value, dim))) {
                let dim = cuts(op, self.partition.parts).first().and_then(|cut| cut.results[0]);
                self.make_part(value, dim);
            }
        }
        ops.into_iter().rev().for_each(|op| self.editor.erase(op));
    }

    pub(super) fn move_after(&self, value: Value<'m>) {
        let next = value.defining_op().map_or_else(|| value.block()?.first_op(), Op::next);
        self.e.move_before(next.expect("a terminator"));
        self.e.set_location(value.location());
    }

    /// Where this warpgroup's part starts, if each has this extent.
    fn start(&self, extent: i64) -> Value<'m> {
        let top = mgpu_dialect::Emitter::before(self.number.defining_op().and_then(Op::next).expect("a terminator"));
        top.apply(Arith::MulI, [self.number, self.e.index(extent)])
    }

    pub(super) fn own_view(&self, whole: Value<'m>, dim: usize, faults_as_whole: bool) -> Value<'m> {
        let shape = part_shape(whole, Some(dim), self.partition.parts);
        let (start, is_part) = (self.start(shape[dim]), faults_as_whole && may_overhang(whole));
        let Some((slice, position)) = slice_start(whole, dim).filter(|_| !is_part) else {
            return view_box(self.e, whole, &[(dim, start)], &shape, is_part);
        };
        // A slice of a slice would be clamped to both, at each access.
        let start = self.e.apply(Arith::AddI, [slice.operand(position), start]);
        let own = Copier::default().copy(self.e, slice);
        own.set_operand(position, start);
        own.result(0).set_type(view_type(whole, &shape));
        own.result(0)
    }

    /// The same for a dimension that `whole` itself gathers, from this warpgroup's part of the positions.
    pub(super) fn own_gather(&mut self, whole: Value<'m>, dim: usize, user: Op<'m>) -> Option<Value<'m>> {
        let index = whole.defining_op().and_then(Index::of)?;
        let kept: Vec<_> = index.dims().0.into_iter().filter(|&kind| kind != DimKind::At).collect();
        let earlier = kept[..dim].iter().filter(|&&kind| kind == DimKind::Gather).count();
        let (position, positions) = index
            .0
            .operands()
            .into_iter()
            .enumerate()
            .filter(|(_, it)| it.ty().is_vector())
            .nth(earlier)
            .filter(|_| kept[dim] == DimKind::Gather)?;
        let part = self.deliver(self.original(positions), Some(0), user);
        self.e.move_before(user);
        let ty = view_type(whole, &part_shape(whole, Some(dim), self.partition.parts));
        let own = self.e.like(index.0).operands(index.0.operands()).result(ty).build();
        own.set_operand(position, part);
        Some(own.result(0))
    }

    /// This warpgroup's part of a value that each has whole.
    fn pick(&self, whole: Value<'m>, dim: usize) -> Value<'m> {
        let (e, shape) = (self.e, part_shape(whole, Some(dim), self.partition.parts));
        let part = |number: i64| {
            let mut offsets = vec![0; shape.len()];
            offsets[dim] = number * shape[dim];
            vector_box(e, whole, &offsets, &shape)
        };
        let choose =
            |other, number| e.select(e.compare(IntPredicate::Eq, self.number, e.index(number)), part(number), other);
        (1..self.partition.parts).fold(part(0), choose)
    }

    /// The buffer in which the warpgroups put their parts of `value` together.
    fn exchange(&mut self, value: Value<'m>, dim: usize) -> Value<'m> {
        if let Some(&buffer) = self.exchanged.get(&value) {
            return buffer;
        }
        self.move_after(value);
        let mut shape = value.shape();
        shape[dim] *= self.partition.parts;
        let buffer = self.allocate(&shape, value.element());
        let store = Store::emit(self.e, value, self.own_view(buffer, dim, false), false).build();
        self.owners.insert(store, Owner::Each { whole: buffer, dim });
        self.editor.report(store.remark(format!(
            "the warpgroups exchange their parts of a `{}`",
            self.e.cx().vector(&shape, value.element())
        )));
        self.exchanged.insert(value, buffer);
        buffer
    }

    /// The first warpgroup makes `atomic`, and all get what it found.
    pub(super) fn hand_on(&mut self, atomic: Op<'m>) {
        let (e, found) = (self.e, atomic.result(0));
        self.move_after(found);
        let buffer = self.allocate(&tile_shape(found), found.element());
        let load = Load::emit(e, buffer, None).result(found.ty()).build();
        found.replace_uses_with(load.result(0));
        e.move_before(load);
        let store = Store::emit(e, found, buffer, false).build();
        self.owners.extend([(atomic, Owner::First), (store, Owner::First)]);
    }
}

/// The `mgpu.index` that makes dimension `dim` of `view` as a slice of step 1, and the operand that is its start.
fn slice_start(view: Value<'_>, dim: usize) -> Option<(Op<'_>, usize)> {
    let index = view.defining_op().and_then(Index::of)?;
    let kinds = index.dims().0;
    let (own, _) = kinds.iter().enumerate().filter(|&(_, &kind)| kind != DimKind::At).nth(dim)?;
    // An accessed view has a static shape, so no slice has a length among its operands.
    let operands = |kind: &DimKind| match kind {
        DimKind::All => 0,
        DimKind::At | DimKind::Tile | DimKind::Gather => 1,
        DimKind::Slice => 2,
    };
    let position = 1 + kinds[..own].iter().map(operands).sum::<usize>();
    (kinds[own] == DimKind::Slice && index.0.operand(position + 1).as_integer() == Some(1))
        .then_some((index.0, position))
}

/// Whether `view` is anything but all of a buffer or of a stage, in any order.
fn may_overhang(view: Value<'_>) -> bool {
    match view.defining_op().map(Kind::of) {
        None | Some(Kind::Alloc(_) | Kind::RingTake(_)) => false,
        Some(Kind::Index(index)) if index.dims().0.iter().all(|&dim| dim == DimKind::All) => {
            may_overhang(index.source())
        }
        Some(Kind::Upstream(Upstream::TransposeRef)) => may_overhang(view.defining_op().expect("an op").operand(0)),
        _ => true,
    }
}
