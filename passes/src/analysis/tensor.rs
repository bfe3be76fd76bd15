//! The tensor that TMA sees behind a view of global memory: what its tensor map describes.
//!
//! Along each axis the chain of views is cut in two. The links before the cut give the tensor, with their steps folded
//! into its strides. Those after it give only the view's coordinate in the tensor.
//!
//! Invariant: the links before the cut are the same for the whole launch, since the host builds the tensor map. TMA does
//! not see an edge after the cut, so it takes such a view only where a check at run time finds it inside.
//!
//! ```mlir
//! %odd = mgpu.index %x, %c1, %c2, %n {slice}    // before the cut: the tensor is x[1::2]
//! %tile = mgpu.index %odd, %i {tile}            // after it: the coordinate is i * extent
//! ```

use mgpu_artifact::Facts;
use mgpu_dialect::ir::Value;
use mgpu_layout::{Abstract, Arithmetic, Chain, Known, Step, TMA_UNIT_BYTES, TensorDim};

use super::{Intervals, Trace, is_argument, is_launch_constant};
use crate::ints::Int;

/// One axis of a tensor, in the root's coordinates.
pub struct Window<I> {
    pub start: I,
    pub step: I,
    pub extent: I,
    pub coordinate: I,
    /// The first position that is inside, after the links before the cut.
    first: I,
}

pub fn window<A: Arithmetic>(a: &A, root_extent: A::Int, links: &[Step<A::Int>], cut: usize) -> Window<A::Int> {
    let mut chain = Chain::whole(&[root_extent]);
    links[..cut].iter().for_each(|&link| chain.step(a, 0, link));
    let dim = chain.indexer.dims[0];
    let start = a.add(chain.indexer.start[0], a.mul(dim.first, dim.step));
    let advance = |sum, link: &Step<A::Int>| match *link {
        Step::At(start) | Step::Slice { start, .. } => a.add(sum, start),
        Step::Tile { number, extent } => a.add(sum, a.mul(number, extent)),
    };
    let coordinate = links[cut..].iter().fold(a.sub(0, dim.first), advance);
    Window { start, step: dim.step, extent: a.sub(dim.end, dim.first), coordinate, first: dim.first }
}

/// Whether all that `links` select lies inside an axis of `extent`, and inside each of them.
pub fn lies_inside<A: Arithmetic>(a: &A, extent: A::Int, links: &[Step<A::Int>]) -> A::Int {
    let mut chain = Chain::whole(&[extent]);
    links.iter().for_each(|&link| chain.step(a, 0, link));
    a.all(chain.indexer.dims.iter().map(|dim| dim.is_whole(a)).chain([chain.indexer.present]))
}

/// Whether the view stays within the result of the first of `links`.
fn stays_within(links: &[Step<Known>]) -> Known {
    match *links {
        [Step::Tile { extent, .. }, _, ..] => lies_inside(&Abstract, extent.into(), &links[1..]),
        [Step::Slice { length, .. }, _, ..] => lies_inside(&Abstract, length, &links[1..]),
        _ => 1.into(),
    }
}

pub struct Tensor<'m> {
    pub trace: Trace<'m>,
    pub cuts: Vec<usize>,
    pub dims: Vec<TensorDim>,
    pub address: Known,
    /// The axes along which the view may pass an edge that TMA does not see.
    pub ragged: Vec<usize>,
}

impl<'m> Tensor<'m> {
    /// `guarded` says that the view may overhang, and `may_branch` that the lanes can take over where it does.
    pub fn of(
        view: Value<'m>,
        [guarded, may_branch]: [bool; 2],
        facts: &Facts,
        intervals: &Intervals<'m>,
    ) -> Result<Self, &'static str> {
        let trace = Trace::of(view).filter(|trace| is_argument(trace.root));
        let trace = trace
            .ok_or("the global view is gathered or reshaped, or has passed through control flow or too many views")?;
        if guarded && trace.has_part {
            return Err("the global view is a `part`, whose edges are not those of its array");
        }
        let bits = i64::from(view.element().stored_bits());
        let bytes = |elements: Known| match bits {
            8.. => Abstract.mul(elements, bits / 8),
            _ if elements.divisor() >= 8 / bits => Abstract.div(elements, 8 / bits),
            _ => Known::ANY,
        };
        let (mut cuts, mut dims, mut address) = (Vec::new(), Vec::new(), intervals.address(trace.root));
        let mut ragged = Vec::new();
        for (axis, links) in trace.links.iter().enumerate() {
            let known: Vec<_> = links.iter().map(|link| link.map(|int| int.known(intervals))).collect();
            let mut root_stride = intervals.stride(trace.root, axis);
            if facts.forward && root_stride.constant().is_none() {
                root_stride = root_stride.with_range_of(Known::between(1, root_stride.max()));
            }
            let is_fixed = |link: &Step<Int<'m>>| {
                let mut fixed = !matches!(link, Step::At(_));
                link.map(|int| fixed &= int.as_value().is_none_or(is_launch_constant));
                fixed
            };
            let only_places = |cut: &usize| {
                known[*cut..].iter().all(|link| !matches!(link, Step::Slice { step, .. } if *step != 1.into()))
            };
            let inside = |cut: usize| if guarded { stays_within(&known[cut..]) } else { 1.into() };
            let at = |cut| window(&Abstract, intervals.extent(trace.root, axis), &known, cut);
            let is_aligned =
                |&cut: &usize| root_stride != 1.into() || at(cut).coordinate.divisor() >= TMA_UNIT_BYTES * 8 / bits;
            let placing = (0..=links.iter().take_while(|link| is_fixed(link)).count()).filter(only_places);
            let best = |wanted: &dyn Fn(Known) -> bool| {
                let mut possible = placing.clone().filter(|&cut| wanted(inside(cut)));
                possible.clone().find(is_aligned).or_else(|| possible.next())
            };
            let sure = best(&|inside| inside == 1.into());
            let cut = sure.or_else(|| best(&|inside| may_branch && inside != 0.into()));
            let cut = cut.ok_or("a step or an edge of the global view is not the same for the whole launch")?;
            ragged.extend(sure.is_none().then_some(axis));
            let guarded = guarded && sure.is_some();

            let Window { start, step, mut extent, coordinate, first } = at(cut);
            let at_most =
                |known: Known, most: i64| known.with_range_of(Known::between(known.min(), known.max().min(most)));
            if !step.admits(0) {
                extent = at_most(extent, intervals.extent(trace.root, axis).max());
            }
            // A stride counts only where there are two elements, and is then the distance between them.
            let stride = at_most(Abstract.mul(step, root_stride), if facts.small { i32::MAX.into() } else { i64::MAX });
            let goes_back = |link: &Step<Known>| matches!(link, Step::Slice { start, .. } if start.min() < 0);
            address = Abstract.add(address, bytes(Abstract.mul(start, root_stride)));
            cuts.push(cut);
            dims.push(TensorDim {
                extent,
                stride,
                coordinate,
                view_dim: trace.axes.iter().position(|&other| other == axis),
                may_start_outside: guarded && (first != 0.into() || known[cut..].iter().any(goes_back)),
                may_end_outside: guarded,
            });
        }
        Ok(Self { trace, cuts, dims, address, ragged })
    }
}
