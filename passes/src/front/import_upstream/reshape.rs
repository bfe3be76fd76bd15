//! `memref.expand_shape` and `memref.collapse_shape`.
//!
//! `mgpu.reshape` takes static extents and strides that are proven. Any other reshape becomes a view of the source's
//! address, in which no element is inside unless the run-time numbers fit.

use mgpu_dialect::{
    Diagnostic, Element,
    ir::{Attribute, Op, RefType, Value},
    ops::{Address, Alloc, Arith, IntPredicate, Reshape, Stride, View},
};
use mgpu_layout::{Dim, Indexer};

use super::{
    Importer, Rewritten,
    views::{DimIndex, Link, ref_type},
};
use crate::analysis::is_argument;

/// The extent and the stride of a dimension.
pub(super) type Axis<'m> = (Value<'m>, Value<'m>);

impl<'m> Importer<'_, 'm> {
    pub(super) fn reshape(&mut self, op: Op<'m>) -> Rewritten {
        let groups = op.attribute("reassociation").and_then(Attribute::as_array).unwrap_or_default();
        let groups = groups.into_iter().map(|group| group.as_integers().unwrap_or_default());
        let groups: Vec<Vec<_>> = groups.map(|group| group.into_iter().map(|d| d as usize).collect()).collect();
        let (source, expands) = (self.with_proven_type(op.operand(0)), op.name() == "memref.expand_shape");
        let (from, written, mut to) = (ref_type(source), ref_type(op.operand(0)), ref_type(op.result(0)));
        // The result's strides follow from the written ones, so they are proven only if those are.
        if (&from.strides, from.offset) != (&written.strides, written.offset) {
            to = RefType::strided(to.element, to.space, to.extents);
        }
        (to.space, to.row_major) = (from.space, to.row_major && from.row_major);
        let mut is_static = !from.extents.contains(&Some(0)) && (!groups.is_empty() || !from.extents.contains(&None));
        for (d, group) in groups.iter().enumerate() {
            let (old, new) = if expands { (&[d][..], &group[..]) } else { (&group[..], &[d][..]) };
            if let ([old], [new]) = (old, new)
                && (from.extents[*old].is_some() || to.extents[*new].is_none())
            {
                to.extents[*new] = from.extents[*old];
                continue;
            }
            is_static &= old.iter().all(|&d| from.extents[d].is_some() && (expands || from.strides[d].is_some()))
                && new.iter().all(|&d| to.extents[d].is_some());
        }
        let (view, link) = match is_static {
            true => (Reshape::emit(&self.e, source).value(self.e.cx().memref(&to)), Link::Reshape(source)),
            false => self.reshape_at_run_time(op, source, &groups, &to)?,
        };
        self.links.insert(view, link);
        self.replace_ref(op, view)
    }

    fn reshape_at_run_time(
        &self,
        op: Op<'m>,
        source: Value<'m>,
        groups: &[Vec<usize>],
        to: &RefType,
    ) -> Result<(Value<'m>, Link<'m>), Diagnostic> {
        let (e, name) = (&self.e, op.name());
        if to.element.stored_bits() < 8 {
            return Err(op.error(format!("`{name}` of {} needs static extents and strides", to.element)));
        }
        let mut fits = self.conditions_of_lying_inside(source).ok_or_else(|| {
            op.error(format!("`{name}` with `?` extents or strides takes only views of a kernel's own arguments"))
                .help("reshape before the ref passes through an `scf` op or an `mgpu` op")
        })?;
        let old = self.axes(source);
        let mut new = Vec::new();
        if name == "memref.expand_shape" {
            let sizes = self.mixed(op, "static_output_shape", &mut op.operands().into_iter().skip(1));
            let size =
                |d: usize| to.extents[d].map_or_else(|| self.arith(Arith::MaxSI, sizes[d], e.index(0)), |n| e.index(n));
            for (&axis, group) in old.iter().zip(groups) {
                new.extend(self.split(axis, group.iter().map(|&d| size(d)).collect(), &mut fits));
            }
        } else {
            for (d, group) in groups.iter().enumerate() {
                let (extent, step) =
                    self.merge(&group.iter().map(|&d| old[d]).collect::<Vec<_>>(), to.strides[d], &mut fits);
                fits.extend(to.extents[d].map(|claimed| e.compare(IntPredicate::Sle, e.index(claimed), extent)));
                new.push((to.extents[d].map_or(extent, |claimed| e.index(claimed)), step));
            }
        }
        if groups.is_empty() {
            fits.extend(old.iter().map(|&(extent, _)| e.compare(IntPredicate::Sgt, extent, e.index(0))));
            new = vec![(e.index(1), e.index(0)); to.rank()];
        }
        let address = Address::emit(e, source).value(e.cx().pointer(to.space));
        Ok(self.view_of_address(address, e.index(0), &new, fits, to))
    }

    pub(super) fn axes(&self, source: Value<'m>) -> Vec<Axis<'m>> {
        let ask = |d| Stride::emit(&self.e, source, d).value(self.e.cx().scalar(Element::Index));
        let strides = ref_type(source).strides.into_iter().enumerate();
        strides
            .map(|(d, stride)| (self.extent(source, d), stride.map_or_else(|| ask(d), |n| self.e.index(n))))
            .collect()
    }

    /// No element of it is inside unless all of `fits` hold.
    pub(super) fn view_of_address(
        &self,
        address: Value<'m>,
        start: Value<'m>,
        axes: &[Axis<'m>],
        fits: Vec<Value<'m>>,
        ty: &RefType,
    ) -> (Value<'m>, Link<'m>) {
        self.short_view_of_address(address, start, axes, None, fits, ty)
    }

    /// The same, of which only the positions below `end` of the first dimension are inside.
    pub(super) fn short_view_of_address(
        &self,
        address: Value<'m>,
        start: Value<'m>,
        axes: &[Axis<'m>],
        end: Option<Value<'m>>,
        fits: Vec<Value<'m>>,
        ty: &RefType,
    ) -> (Value<'m>, Link<'m>) {
        let e = &self.e;
        let dim =
            |&(extent, step): &Axis<'m>| Dim { axis: 0, extent, step, first: e.index(0), end: extent, positions: None };
        let mut indexer = Indexer::new(vec![start], axes.iter().map(dim).collect(), |n| e.index(n));
        indexer.present = self.all(fits);
        let mut is_whole = indexer.present;
        if let Some(end) = end {
            indexer.dims[0].end = end;
            is_whole = self.all([is_whole, e.compare(IntPredicate::Eq, end, axes[0].0)]);
        }
        let mut operands = Vec::new();
        let pattern = indexer.map(|value, _| {
            let constant = value.as_integer().filter(|_| value != indexer.present);
            operands.extend(constant.is_none().then_some(value));
            constant
        });
        (View::emit(e, address, &operands, pattern).value(e.cx().memref(ty)), Link::Pointer(is_whole))
    }

    fn split(&self, (extent, stride): Axis<'m>, sizes: Vec<Value<'m>>, fits: &mut Vec<Value<'m>>) -> Vec<Axis<'m>> {
        // Dividing the extent cannot overflow, as multiplying the sizes could.
        let (mut room, mut step, mut axes) = (extent, stride, Vec::new());
        for size in sizes.into_iter().rev() {
            room = self.arith(Arith::DivUI, room, self.arith(Arith::MaxSI, size, self.e.index(1)));
            axes.insert(0, (size, step));
            step = self.arith(Arith::MulI, step, size);
        }
        fits.push(self.e.compare(IntPredicate::Sgt, room, self.e.index(0)));
        axes
    }

    fn merge(&self, axes: &[Axis<'m>], claimed: Option<i64>, fits: &mut Vec<Value<'m>>) -> Axis<'m> {
        let e = &self.e;
        // The stride of a dimension of extent 1 means nothing.
        let is_unit = |extent| e.compare(IntPredicate::Sle, extent, e.index(1));
        let innermost = |outer, &(extent, stride): &Axis<'m>| e.select(is_unit(extent), outer, stride);
        let step = claimed.map_or_else(|| axes[1..].iter().fold(axes[0].1, innermost), |step| e.index(step));
        let mut count = e.index(1);
        for &(extent, stride) in axes.iter().rev() {
            let follows = e.compare(IntPredicate::Eq, stride, self.arith(Arith::MulI, count, step));
            fits.push(e.apply(Arith::OrI, [is_unit(extent), follows]));
            count = self.arith(Arith::MulI, count, extent);
        }
        (count, step)
    }

    /// What must hold for no element of `view` to be outside. `None` where its chain cannot be followed to a root.
    pub(super) fn conditions_of_lying_inside(&self, mut view: Value<'m>) -> Option<Vec<Value<'m>>> {
        let mut conditions = Vec::new();
        loop {
            view = match self.links.get(&view) {
                Some(Link::Index(source, entries)) => {
                    let fits = |(d, &entry)| self.fits(entry, self.extent(*source, d));
                    conditions.extend(entries.iter().enumerate().flat_map(fits));
                    *source
                }
                Some(Link::Reshape(source)) => *source,
                Some(Link::Pointer(fits)) => return Some([conditions, vec![*fits]].concat()),
                None => {
                    let is_buffer = view.defining_op().and_then(Alloc::of).is_some();
                    return (is_buffer || is_argument(view) && self.function.is_kernel()).then_some(conditions);
                }
            };
        }
    }

    fn fits(&self, entry: DimIndex<'m>, extent: Value<'m>) -> Vec<Value<'m>> {
        let (e, zero, one) = (&self.e, self.e.index(0), self.e.index(1));
        match entry {
            DimIndex::All | DimIndex::Gather(_) => Vec::new(),
            DimIndex::At(position) => vec![e.compare(IntPredicate::Ult, position, extent)],
            DimIndex::Slice { start, step, length } => {
                let backwards = e.compare(IntPredicate::Slt, step, zero);
                let room =
                    e.select(backwards, start, self.arith(Arith::SubI, self.arith(Arith::SubI, extent, one), start));
                let steps = self.arith(Arith::DivUI, room, self.arith(Arith::MaxUI, e.apply(Arith::AbsI, [step]), one));
                let ends_inside = e.compare(IntPredicate::Ule, self.arith(Arith::SubI, length, one), steps);
                let stands_still = e.compare(IntPredicate::Eq, step, zero);
                vec![e.compare(IntPredicate::Ult, start, extent), e.apply(Arith::OrI, [ends_inside, stands_still])]
            }
        }
    }
}
