//! `memref.subview` and `memref.cast`, as `mgpu.index`.

use mgpu_dialect::{
    Element, Emitter,
    attributes::{DimKind, Dims},
    ir::{Op, RefType, Type, Value},
    ops::Index,
};

use super::{Importer, Rewritten, are_equal, checks::is_supported, integers};

/// What a view takes of one dimension.
#[derive(Clone, Copy)]
pub(super) enum DimIndex<'m> {
    All,
    At(Value<'m>),
    Slice { start: Value<'m>, step: Value<'m>, length: Value<'m> },
    Gather(Value<'m>),
}

impl<'m> DimIndex<'m> {
    fn parts(self) -> (DimKind, Vec<Value<'m>>) {
        match self {
            Self::All => (DimKind::All, Vec::new()),
            Self::At(position) => (DimKind::At, vec![position]),
            Self::Slice { start, step, length } => (DimKind::Slice, vec![start, step, length]),
            Self::Gather(positions) => (DimKind::Gather, vec![positions]),
        }
    }

    fn equals(self, other: Self) -> bool {
        let ((kind, values), (other_kind, others)) = (self.parts(), other.parts());
        kind == other_kind && values.into_iter().zip(others).all(|(a, b)| are_equal(a, b))
    }
}

pub(super) enum Link<'m> {
    Index(Value<'m>, Vec<DimIndex<'m>>),
    Reshape(Value<'m>),
    /// A view of a pointer, and whether it lies within its root.
    Pointer(Value<'m>),
}

pub(super) fn ref_type(value: Value<'_>) -> RefType {
    value.ty().as_ref().expect("a checked ref")
}

pub(super) fn is_between_refs(cast: Op<'_>) -> bool {
    is_supported(cast.operand(0).ty()) && is_supported(cast.result(0).ty())
}

/// Whether the result of a `memref.cast` has something static that its source has not.
pub(super) fn claims_more(cast: Op<'_>) -> bool {
    is_between_refs(cast) && claims_beyond(&ref_type(cast.result(0)), &ref_type(cast.operand(0)))
}

pub(super) fn claims_beyond(to: &RefType, from: &RefType) -> bool {
    let numbers = |ty: &RefType| [&ty.extents[..], &ty.strides, &[ty.offset]].concat();
    to.row_major && !from.row_major
        || numbers(from).into_iter().zip(numbers(to)).any(|(from, to)| to.is_some() && from != to)
}

/// The same ref under another type, which the verifier refuses if that claims too much.
pub(super) fn retyped<'m>(e: &Emitter<'m>, view: Value<'m>, ty: Type<'m>) -> Value<'m> {
    let dims = Dims(vec![DimKind::All; ref_type(view).rank()]);
    if ty == view.ty() { view } else { Index::emit(e, view, &[], dims, false).value(ty) }
}

fn times(a: Option<i64>, b: Option<i64>) -> Option<i64> {
    if a == Some(0) || b == Some(0) { Some(0) } else { a?.checked_mul(b?) }
}

impl<'m> Importer<'_, 'm> {
    pub(super) fn with_proven_type(&self, value: Value<'m>) -> Value<'m> {
        self.proven_refs.get(&value).copied().unwrap_or(value)
    }

    pub(super) fn extent(&self, source: Value<'m>, dim: usize) -> Value<'m> {
        let query = || self.e.op("memref.dim").operands([source, self.e.index(dim as i64)]);
        let ask = || query().value(self.e.cx().scalar(Element::Index));
        ref_type(source).extents[dim].map_or_else(ask, |extent| self.e.index(extent))
    }

    /// The length of the slice, if `extent` is a `memref.dim` of one.
    pub(super) fn length_behind(&self, extent: Value<'m>) -> Option<Value<'m>> {
        let op = extent.defining_op().filter(|op| op.name() == "memref.dim")?;
        let entries = match self.links.get(&op.operand(0)) {
            Some(Link::Index(_, entries)) => entries,
            _ => self.used_parts.get(&op.operand(0))?,
        };
        let mut kept = entries.iter().filter(|entry| !matches!(entry, DimIndex::At(_)));
        match kept.nth(usize::try_from(op.operand(1).as_integer()?).ok()?)? {
            DimIndex::Slice { length, .. } => Some(*length),
            _ => None,
        }
    }

    pub(super) fn run_from(&self, start: Value<'m>, length: Value<'m>) -> DimIndex<'m> {
        DimIndex::Slice { start, step: self.e.index(1), length }
    }

    /// An `mgpu.index`, whose type has all that constants prove.
    pub(super) fn view(&self, source: Value<'m>, entries: &[DimIndex<'m>]) -> Value<'m> {
        if entries.iter().all(|entry| matches!(entry, DimIndex::All)) {
            return source;
        }
        let from = ref_type(source);
        let mut to = RefType { extents: Vec::new(), strides: Vec::new(), row_major: false, ..from };
        let (mut kinds, mut operands) = (Vec::new(), Vec::new());
        for ((&entry, &extent), &stride) in entries.iter().zip(&from.extents).zip(&from.strides) {
            let (kind, mut values) = entry.parts();
            let (start, kept) = match entry {
                DimIndex::All => (Some(0), Some((extent, stride))),
                DimIndex::At(position) => (position.as_integer(), None),
                DimIndex::Slice { start, step, length } => {
                    let length = length.as_integer().filter(|&length| length >= 0);
                    values.truncate(if length.is_some() { 2 } else { 3 });
                    (start.as_integer(), Some((length, times(step.as_integer(), stride))))
                }
                DimIndex::Gather(positions) => (None, Some((Some(positions.shape()[0]), None))),
            };
            to.offset = to.offset.zip(times(start, stride)).and_then(|(offset, more)| offset.checked_add(more));
            to.extents.extend(kept.map(|(extent, _)| extent));
            to.strides.extend(kept.map(|(_, stride)| stride));
            kinds.push(kind);
            operands.extend(values);
        }
        Index::emit(&self.e, source, &operands, Dims(kinds), false).value(self.e.cx().memref(&to))
    }

    /// Users that are rewritten take `view` itself. Others get it with the type that they had.
    pub(super) fn as_written(&mut self, view: Value<'m>, ty: Type<'m>) -> Value<'m> {
        let written = retyped(&self.e, view, ty);
        self.proven_refs.insert(written, view);
        written
    }

    pub(super) fn replace_ref(&mut self, op: Op<'m>, view: Value<'m>) -> Rewritten {
        let written = self.as_written(view, op.result(0).ty());
        self.replace(op, &[written])
    }

    /// An op that only makes promises of its operands, which are not relied on.
    pub(super) fn same_refs(&mut self, op: Op<'m>) -> Rewritten {
        let pairs = op.operands().into_iter().zip(op.result_types());
        let results: Vec<_> = pairs.map(|(source, ty)| self.as_written(self.with_proven_type(source), ty)).collect();
        self.replace(op, &results)
    }

    pub(super) fn transpose_ref(&mut self, op: Op<'m>) -> Rewritten {
        let (source, order) =
            (self.with_proven_type(op.operand(0)), op.attribute("permutation").and_then(|it| it.as_projection()));
        let Some(order) = order.filter(|_| source != op.operand(0)) else { return Ok(()) };
        let from = ref_type(source);
        let [extents, strides] =
            [&from.extents, &from.strides].map(|numbers| order.iter().map(|&d| numbers[d]).collect());
        let ty = self.e.cx().memref(&RefType { extents, strides, row_major: false, ..from });
        self.replace_ref(op, self.e.like(op).operand(source).value(ty))
    }

    fn replace_by_view(&mut self, op: Op<'m>, source: Value<'m>, entries: Vec<DimIndex<'m>>) -> Rewritten {
        let view = self.view(source, &entries);
        if view != source {
            self.links.insert(view, Link::Index(source, entries));
        }
        self.replace_ref(op, view)
    }

    pub(super) fn subview(&mut self, op: Op<'m>) -> Rewritten {
        let mut operands = op.operands().into_iter().skip(1);
        let [starts, lengths, steps] =
            ["static_offsets", "static_sizes", "static_strides"].map(|name| self.mixed(op, name, &mut operands));
        let (from, to) = (ref_type(op.operand(0)), ref_type(op.result(0)));
        let (sizes, factors) = (integers(op, "static_sizes"), integers(op, "static_strides"));
        let (mut entries, mut kept) = (Vec::new(), 0);
        for d in 0..from.rank() {
            // Of several dimensions of size 1 in a row, the strides tell which are dropped.
            let stride = times(from.strides[d], Some(factors[d]).filter(|&factor| factor != super::DYNAMIC));
            let stays = sizes[d] != 1
                || to.extents.get(kept) == Some(&Some(1))
                    && (to.strides[kept] == stride || sizes.get(d + 1) != Some(&1));
            kept += usize::from(stays);
            entries.push(match stays {
                true => DimIndex::Slice { start: starts[d], step: steps[d], length: lengths[d] },
                false => DimIndex::At(starts[d]),
            });
        }
        if kept != to.rank() {
            return Err(op.error("the strides of this subview do not tell which dimensions it drops"));
        }
        self.replace_by_view(op, self.with_proven_type(op.operand(0)), entries)
    }

    /// A static extent that the source lacks becomes a slice, so that it is checked. Static strides are not relied on.
    pub(super) fn cast(&mut self, op: Op<'m>) -> Rewritten {
        let source = self.with_proven_type(op.operand(0));
        let entry = |(from, to): (Option<i64>, Option<i64>)| match to {
            Some(extent) if from != to => self.run_from(self.e.index(0), self.e.index(extent)),
            _ => DimIndex::All,
        };
        let entries: Vec<_> =
            ref_type(source).extents.into_iter().zip(ref_type(op.result(0)).extents).map(entry).collect();
        if entries.iter().all(|entry| matches!(entry, DimIndex::All)) {
            self.proven_refs.insert(op.result(0), source);
            return Ok(());
        }
        self.replace_by_view(op, source, entries)
    }

    /// Whether two refs are made from one source by the same steps.
    pub(super) fn is_same_view(&self, mut a: Value<'m>, mut b: Value<'m>) -> bool {
        while a != b {
            (a, b) = match (self.links.get(&a), self.links.get(&b)) {
                (Some(Link::Index(a, these)), Some(Link::Index(b, those)))
                    if these.len() == those.len() && these.iter().zip(those).all(|(x, &y)| x.equals(y)) =>
                {
                    (*a, *b)
                }
                _ => return false,
            };
        }
        true
    }
}
