//! The ops that take a ref apart into its base and its numbers, and that put one together from those.
//!
//! A view that is put together ends, along its first dimension, where it would leave its base. So one of rank 1 that
//! `--flatten-memref` has rounded up keeps all that is valid. It is empty if it leaves the base in any other way.

use mgpu_dialect::{
    Diagnostic, Element,
    ir::{Op, RefType, Value},
    ops::{Address, Alloc, Arith, IntPredicate, IsAligned, Kind, Upstream},
};

use super::{
    Importer, Rewritten, are_equal,
    reshape::Axis,
    views::{DimIndex, Link, ref_type},
};
use crate::analysis::is_argument;

#[derive(Clone, Copy)]
pub(super) struct Placement<'m> {
    /// The offset from the address of its source.
    start: Value<'m>,
    has_elements: Value<'m>,
}

impl<'m> Importer<'_, 'm> {
    pub(super) fn strided_metadata(&mut self, op: Op<'m>) -> Rewritten {
        let source = self.with_proven_type(op.operand(0));
        let base = self.base_of(op, source)?;
        let (one, mut view) = (self.e.index(1), source);
        let mut terms = vec![[self.e.index(ref_type(base).offset.unwrap_or(0)), one]];
        while view != base {
            view = match self.links.get(&view) {
                Some(Link::Index(source, entries)) => {
                    for (entry, (_, stride)) in entries.iter().zip(self.axes(*source)) {
                        if let DimIndex::At(start) | DimIndex::Slice { start, .. } = *entry {
                            terms.push([start, stride]);
                        }
                    }
                    *source
                }
                Some(Link::Reshape(source)) => *source,
                Some(Link::Pointer(_)) => {
                    terms.extend(self.placements.get(&view).map(|placement| [placement.start, one]));
                    let address = view.defining_op().and_then(|view| Address::of(view.operand(0).defining_op()?));
                    address.ok_or_else(|| lost(op))?.source()
                }
                None => return Err(lost(op)),
            };
        }
        let offset = self.offset_of(terms);
        let first = self.element(base, &vec![self.e.index(0); ref_type(base).rank()]);
        let (extents, strides): (Vec<_>, Vec<_>) = self.axes(source).into_iter().unzip();
        let results = [vec![self.as_written(first, op.result(0).ty()), offset], extents, strides].concat();
        self.replace(op, &results)
    }

    pub(super) fn reinterpret_cast(&mut self, op: Op<'m>) -> Rewritten {
        let base = self.base_of(op, self.with_proven_type(op.operand(0)))?;
        let mut operands = op.operands().into_iter().skip(1);
        let [offset, sizes, strides] =
            ["static_offsets", "static_sizes", "static_strides"].map(|name| self.mixed(op, name, &mut operands));
        // A launch passes the address of the first element.
        let first = self.e.index(ref_type(base).offset.unwrap_or(0));
        let start = self.arith(Arith::SubI, offset[0], first);
        let axes: Vec<_> = sizes.into_iter().zip(strides).collect();
        let stays =
            |(extent, stride): &Axis<'m>| matches!(extent.as_integer(), Some(..=1)) || stride.as_integer() == Some(0);
        let is_one_element = is_argument(base) && ref_type(base).rank() == 0;
        if is_one_element && !(are_equal(offset[0], first) && axes.iter().all(stays)) {
            let error = op.error(format!("`{}` reaches beyond an argument of one element", op.name()));
            return Err(error.help("bounds are checked, so pass the whole memref: drop `--gpu-decompose-memrefs`"));
        }
        self.rearrange(op, base, start, axes)
    }

    /// If `op` is sure to access a view that is empty because it leaves its base, the fault is at the op that made that.
    pub(super) fn blame_empty_view(&self, op: Op<'m>) {
        let target = match op.name() {
            "memref.load" | "memref.generic_atomic_rmw" | "vector.load" => op.operand(0),
            "memref.store" | "memref.atomic_rmw" | "vector.store" => op.operand(1),
            _ => return,
        };
        let source = |view: &Value<'m>| match self.links.get(view)? {
            Link::Index(source, _) | Link::Reshape(source) => Some(*source),
            Link::Pointer(_) => None,
        };
        let Some(view) = std::iter::successors(Some(self.with_proven_type(target)), source).last() else { return };
        let (e, Some(placement)) = (&self.e, self.placements.get(&view)) else { return };
        e.set_location(view.location());
        let is_empty = e.apply(Arith::XorI, [placement.has_elements, self.all([])]);
        e.when(is_empty, || _ = self.load_at(view, &vec![e.index(0); ref_type(view).rank()]));
        e.set_location(op.location());
    }

    /// `memref.reshape`, whose shape is in memory.
    pub(super) fn reshape_by_array(&mut self, op: Op<'m>) -> Rewritten {
        let [source, shape] = [0, 1].map(|i| self.with_proven_type(op.operand(i)));
        if may_have_gaps(source) {
            return Err(lost(op));
        }
        let read =
            |d: usize| self.e.cast(Arith::IndexCast, self.load_at(shape, &[self.e.index(d as i64)]), Element::Index);
        let extents = ref_type(op.result(0)).extents.into_iter().enumerate();
        let axes =
            self.dense_axes(extents.map(|(d, extent)| extent.map_or_else(|| read(d), |n| self.e.index(n))).collect());
        self.rearrange(op, source, self.e.index(0), axes)
    }

    /// `memref.view`, of bytes as any other element.
    pub(super) fn view_of_bytes(&mut self, op: Op<'m>) -> Rewritten {
        let (e, source, ty) = (&self.e, self.with_proven_type(op.operand(0)), ref_type(op.result(0)));
        let (bytes, shift, mut sizes) =
            (i64::from(ty.element.stored_bits() / 8).max(1), op.operand(1), op.operands().split_off(2).into_iter());
        let extents =
            ty.extents.iter().map(|extent| extent.map_or_else(|| sizes.next().expect("a size"), |n| e.index(n)));
        let (axes, address) = (
            self.dense_axes(extents.collect()),
            Address::emit(e, source).value(e.cx().pointer(ref_type(source).space)),
        );
        let last =
            self.arith(Arith::SubI, self.arith(Arith::DivUI, self.extent(source, 0), e.index(bytes)), e.index(1));
        let fits = vec![
            IsAligned::emit(e, address, bytes as usize).value(e.cx().scalar(Element::I1)),
            e.compare(IntPredicate::Eq, self.arith(Arith::RemUI, shift, e.index(bytes)), e.index(0)),
            e.compare(IntPredicate::Eq, self.axes(source)[0].1, e.index(1)),
        ];
        let start = self.arith(Arith::DivUI, shift, e.index(bytes));
        let view = self.view_between(op, source, [e.index(0), last], start, axes, fits)?;
        self.bases.insert(view);
        self.replace_ref(op, view)
    }

    /// A dense view of all the memory at `address`, of a static shape.
    pub(super) fn whole_memory(&mut self, address: Value<'m>, ty: &RefType) -> Value<'m> {
        let numbers = ty.extents.iter().zip(&ty.strides);
        let axes: Vec<_> = numbers
            .map(|(extent, stride)| (self.e.index(extent.unwrap_or(0)), self.e.index(stride.unwrap_or(0))))
            .collect();
        let (view, link) = self.view_of_address(address, self.e.index(0), &axes, Vec::new(), ty);
        self.links.insert(view, link);
        self.bases.insert(view);
        view
    }

    /// The argument, the buffer or the result of `memref.view` that `view` is taken from.
    fn base_of(&self, op: Op<'m>, mut view: Value<'m>) -> Result<Value<'m>, Diagnostic> {
        while !(self.bases.contains(&view) || view.defining_op().and_then(Alloc::of).is_some() || is_argument(view)) {
            // The rows of a padded buffer are further apart than its type says.
            let is_padded = self
                .used_parts
                .get(&view)
                .is_some_and(|parts| parts.iter().skip(1).any(|it| !matches!(it, DimIndex::All)));
            view = match view.defining_op().filter(|_| !is_padded).and_then(|maker| Some((Kind::find(maker)?, maker))) {
                Some((
                    Kind::Index(_)
                    | Kind::Reshape(_)
                    | Kind::View(_)
                    | Kind::Address(_)
                    | Kind::Upstream(Upstream::TransposeRef),
                    maker,
                )) if maker.operand_count() > 0 => maker.operand(0),
                _ => return Err(lost(op)),
            };
        }
        Ok(view)
    }

    pub(super) fn dense_axes(&self, extents: Vec<Value<'m>>) -> Vec<Axis<'m>> {
        let (mut stride, mut axes) = (self.e.index(1), Vec::new());
        for extent in extents.into_iter().rev() {
            axes.insert(0, (extent, stride));
            stride = self.arith(Arith::MulI, stride, extent);
        }
        axes
    }

    /// Replaces `op` by a view among the elements of `source`.
    fn rearrange(&mut self, op: Op<'m>, source: Value<'m>, start: Value<'m>, axes: Vec<Axis<'m>>) -> Rewritten {
        let (zero, old) = (self.e.index(0), self.axes(source));
        let has_elements = old.iter().map(|&(extent, _)| self.e.compare(IntPredicate::Sgt, extent, zero)).collect();
        let view = self.view_between(op, source, self.ends(zero, &old), start, axes, has_elements)?;
        self.replace_ref(op, view)
    }

    /// The lowest and the highest offset of any element.
    fn ends(&self, start: Value<'m>, axes: &[Axis<'m>]) -> [Value<'m>; 2] {
        [Arith::MinSI, Arith::MaxSI].map(|furthest| {
            axes.iter().fold(start, |sum, &(extent, stride)| {
                let reach = self.arith(Arith::MulI, self.arith(Arith::SubI, extent, self.e.index(1)), stride);
                self.arith(Arith::AddI, sum, self.arith(furthest, reach, self.e.index(0)))
            })
        })
    }

    /// The result of `op`, at `start` from the address of `source`.
    fn view_between(
        &mut self,
        op: Op<'m>,
        source: Value<'m>,
        [low, high]: [Value<'m>; 2],
        start: Value<'m>,
        mut axes: Vec<Axis<'m>>,
        mut fits: Vec<Value<'m>>,
    ) -> Result<Value<'m>, Diagnostic> {
        let (e, written) = (&self.e, ref_type(op.result(0)));
        if written.element.stored_bits() < 8 {
            return Err(op
                .error(format!("`{}` takes elements of 8 bits or more", op.name()))
                .help("use `mgpu.reinterpret`"));
        }
        fits.extend(self.conditions_of_lying_inside(source).ok_or_else(|| lost(op))?);
        for ((extent, _), claimed) in axes.iter_mut().zip(&written.extents) {
            *extent = claimed.map_or_else(|| self.arith(Arith::MaxSI, *extent, e.index(0)), |n| e.index(n));
        }
        let (span, inner) = (self.arith(Arith::SubI, high, low), axes.get(1..).unwrap_or_default());
        for &(extent, stride) in inner {
            // With each reach in range, their sums cannot wrap.
            let factors = [self.arith(Arith::SubI, extent, e.index(1)), e.apply(Arith::AbsI, [stride])];
            fits.push(self.product_is_at_most(factors, span));
        }
        let [lowest, highest] = self.ends(start, inner);
        for offset in [lowest, highest, start] {
            fits.extend([e.compare(IntPredicate::Sle, low, offset), e.compare(IntPredicate::Sle, offset, high)]);
        }
        let room = [self.arith(Arith::SubI, lowest, low), self.arith(Arith::SubI, high, highest)];
        let end = axes.first().map(|&axis| self.end_within(axis, room));
        let mut ty = RefType::strided(written.element, ref_type(source).space, written.extents);
        ty.strides = axes.iter().map(|(_, stride)| stride.as_integer()).collect();
        if written.row_major && op.name() != "memref.reinterpret_cast" {
            ty = RefType::dense(ty.element, ty.space, ty.extents);
        }
        let address = Address::emit(e, source).value(e.cx().pointer(ty.space));
        let has_elements = self.all(fits);
        let (view, link) = self.short_view_of_address(address, start, &axes, end, vec![has_elements], &ty);
        self.links.insert(view, link);
        self.placements.insert(view, Placement { start, has_elements });
        Ok(view)
    }

    /// How many positions along an axis lie no further than `below` and `above` from the first.
    fn end_within(&self, (extent, stride): Axis<'m>, [below, above]: [Value<'m>; 2]) -> Value<'m> {
        let (e, zero, one) = (&self.e, self.e.index(0), self.e.index(1));
        let room = self.arith(Arith::MaxSI, e.select(e.compare(IntPredicate::Slt, stride, zero), below, above), zero);
        let steps = self.arith(Arith::DivUI, room, self.arith(Arith::MaxUI, e.apply(Arith::AbsI, [stride]), one));
        let end = self.arith(Arith::MinUI, extent, self.arith(Arith::AddI, steps, one));
        e.select(e.compare(IntPredicate::Eq, stride, zero), extent, end)
    }
}

/// Whether the elements are not known to follow one another, whatever the written type says.
fn may_have_gaps(source: Value<'_>) -> bool {
    let ty = ref_type(source);
    !ty.row_major
        && (ty.strides.contains(&None) || ty.strides != RefType::dense(ty.element, ty.space, ty.extents).strides)
}

fn lost(op: Op<'_>) -> Diagnostic {
    op.error(format!("`{}` takes only views that lead back to an argument or a buffer of static size", op.name()))
        .help("use it before the ref passes through an `scf` op, or use `memref.subview`")
}
