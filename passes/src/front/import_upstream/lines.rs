//! An array as one line, for the ops whose positions run on from one row into the next.
//!
//! Upstream adds such a position to the address of an element, in steps of the last stride. In `3x4` with the strides
//! `[6, 1]`, position 7 is the element `[1, 1]`, and position 5 lies in a gap.

use mgpu_dialect::{
    Element,
    ir::{RefType, Value},
    ops::{Address, Arith, IntPredicate, Reshape},
};

use super::{
    Importer,
    views::{DimIndex, ref_type},
};

/// A position that is inside no view.
pub(super) const NOWHERE: i64 = -1;
/// No array spans so many elements, and a few such offsets add up without wrapping.
pub(super) const REACH: i64 = 1 << 56;
/// Stands for an offset that may have wrapped.
pub(super) const FAR: i64 = 1 << 62;

pub(super) struct Line<'m> {
    /// Of rank 1.
    pub view: Value<'m>,
    /// The position of the element that the op names, or [`FAR`].
    pub start: Value<'m>,
    /// Outermost first, how far apart the rows are and how much of that they span. Empty if the type rules out gaps.
    rows: Vec<[Value<'m>; 2]>,
}

impl<'m> Importer<'_, 'm> {
    /// All of `source` if its type is dense, and otherwise the row of the element at `starts`.
    pub(super) fn line_through(&self, source: Value<'m>, starts: &[Value<'m>]) -> Line<'m> {
        let (e, ty) = (&self.e, ref_type(source));
        let reshaped = |line: RefType| Reshape::emit(e, source).value(e.cx().memref(&line));
        let (view, start) = match starts {
            [] => (reshaped(RefType::strided(ty.element, ty.space, vec![Some(1)])), e.index(0)),
            [start] => (source, *start),
            _ if is_dense(&ty) => {
                let line = RefType::dense(ty.element, ty.space, vec![count(&ty)]);
                let axes = self.dense_axes((0..ty.rank()).map(|d| self.extent(source, d)).collect());
                let start = self.offset_of(starts.iter().zip(axes).map(|(&start, (_, pitch))| [start, pitch]));
                (reshaped(RefType { offset: ty.offset, row_major: ty.row_major, ..line }), start)
            }
            [rows @ .., start] => {
                let entries: Vec<_> = rows.iter().map(|&row| DimIndex::At(row)).chain([DimIndex::All]).collect();
                (self.view(source, &entries), *start)
            }
        };
        Line { view, start, rows: Vec::new() }
    }

    /// Where [`Self::line_through`] gives one row: whether the rows follow one another at run time, and their line then.
    pub(super) fn line_by_strides(&self, source: Value<'m>, starts: &[Value<'m>]) -> Option<(Value<'m>, Line<'m>)> {
        use IntPredicate::*;
        let (e, ty) = (&self.e, ref_type(source));
        if ty.rank() < 2 || is_dense(&ty) || ty.element.stored_bits() < 8 {
            return None;
        }
        let (mut fits, mut axes) = (self.conditions_of_lying_inside(source)?, self.axes(source));
        let (zero, one) = (e.index(0), e.index(1));
        fits.extend(axes.iter().map(|&(extent, _)| e.compare(Sgt, extent, zero)));
        let (mut span, stride) = axes.pop()?;
        // A launch may pass any stride for a dimension of extent 1.
        let is_open = ty.strides[ty.rank() - 1].is_none();
        let stride = if is_open { e.select(e.compare(Eq, span, one), one, stride) } else { stride };
        let step = e.select(e.compare(Eq, stride, zero), one, stride);
        fits.push(e.compare(Eq, step, stride));
        let mut rows = Vec::new();
        for (extent, stride) in axes.into_iter().rev() {
            let stride = e.select(e.compare(Eq, extent, one), self.arith(Arith::MulI, span, step), stride);
            let pitch = self.arith(Arith::MaxSI, self.arith(Arith::DivSI, stride, step), one);
            fits.extend([e.compare(Eq, self.arith(Arith::MulI, pitch, step), stride), e.compare(Sle, span, pitch)]);
            rows.insert(0, [pitch, span]);
            span = self.arith(Arith::AddI, span, self.arith(Arith::MulI, self.arith(Arith::SubI, extent, one), pitch));
        }
        let pitches = rows.iter().map(|&[pitch, _]| pitch).chain([one]);
        let start = self.offset_of(starts.iter().zip(pitches).map(|(&start, pitch)| [start, pitch]));
        let address = Address::emit(e, source).value(e.cx().pointer(ty.space));
        let line = RefType::strided(ty.element, ty.space, vec![None]);
        let (view, _) = self.view_of_address(address, zero, &[(span, step)], Vec::new(), &line);
        Some((self.all(fits), Line { view, start, rows }))
    }

    /// The positions that lie `offsets` past the start of `line`. One in a gap is [`NOWHERE`].
    pub(super) fn positions_on(&self, line: &Line<'m>, offsets: Value<'m>) -> Value<'m> {
        let (e, shape) = (&self.e, offsets.shape());
        let spread = |scalar| self.broadcast(scalar, &shape);
        let positions = e.apply(Arith::AddI, [e.cast(Arith::IndexCast, offsets, Element::Index), spread(line.start)]);
        if line.rows.is_empty() {
            return positions;
        }
        let without_gaps = || {
            let (mut rest, mut kept) = (positions, positions);
            for &[pitch, span] in &line.rows {
                rest = e.apply(Arith::RemUI, [rest, spread(pitch)]);
                kept = e.select(e.compare(IntPredicate::Ult, rest, spread(span)), kept, spread(e.index(NOWHERE)));
            }
            vec![kept]
        };
        // A dense array is spared the divisions.
        let is_dense = self.all(line.rows.iter().map(|&[pitch, span]| e.compare(IntPredicate::Eq, pitch, span)));
        e.branch(is_dense, &[positions.ty()], || vec![positions], without_gaps)[0]
    }

    /// The sum of positions times their strides, or [`FAR`] if a product is out of [`REACH`].
    pub(super) fn offset_of(&self, terms: impl IntoIterator<Item = [Value<'m>; 2]>) -> Value<'m> {
        let (e, mut sum, mut fits) = (&self.e, self.e.index(0), Vec::new());
        for [position, stride] in terms.into_iter().filter(|[position, _]| position.as_integer() != Some(0)) {
            sum = self.arith(Arith::AddI, sum, self.arith(Arith::MulI, position, stride));
            let product = position.as_integer().zip(stride.as_integer()).and_then(|(a, b)| a.checked_mul(b));
            if !product.is_some_and(|product| (-REACH..=REACH).contains(&product)) {
                let factors = [position, stride].map(|factor| e.apply(Arith::AbsI, [factor]));
                fits.push(self.product_is_at_most(factors, e.index(REACH)));
            }
        }
        if fits.is_empty() { sum } else { e.select(self.all(fits), sum, e.index(FAR)) }
    }

    /// All three are unsigned, and the product does not wrap.
    pub(super) fn product_is_at_most(&self, factors: [Value<'m>; 2], limit: Value<'m>) -> Value<'m> {
        let e = &self.e;
        let factors = factors.map(|factor| e.cast(Arith::IndexCast, factor, Element::I64));
        let product = e.op(Arith::MulUIExtended.name()).operands(factors).results([factors[0].ty(); 2]).build();
        let [low, high] = [0, 1].map(|half| e.cast(Arith::IndexCast, product.result(half), Element::Index));
        self.all([e.compare(IntPredicate::Eq, high, e.index(0)), e.compare(IntPredicate::Ule, low, limit)])
    }
}

fn count(ty: &RefType) -> Option<i64> {
    ty.static_shape().map(|shape| shape.into_iter().fold(1, i64::saturating_mul))
}

/// Whether `mgpu.reshape` can make one line of it.
fn is_dense(ty: &RefType) -> bool {
    let has_dense_strides = ty.strides == RefType::dense(ty.element, ty.space, ty.extents.clone()).strides;
    count(ty) != Some(0) && (ty.row_major || has_dense_strides && count(ty).is_some())
}
