//! The tensor that a view of global memory lies in, for the copy engine.
//!
//! Along each axis the chain is cut in two. The first links are the same for the whole launch: what they leave inside
//! is the tensor, with their steps folded into its strides. The others only place the view in it. So for tile `i` of
//! `x[1::2]` the tensor is `x[1::2]`, and the coordinate `i * extent`.

use mgpu_artifact::Facts;
use mgpu_dialect::{
    Element,
    ir::Value,
    ops::{Stride, TensorMap},
};
use mgpu_layout::{Abstract, Arithmetic, Chain, Known, Step, TMA_UNIT_BYTES, TensorDim};

use super::{Selector, trace::Trace};
use crate::{
    analysis::{Ranges, is_argument},
    ints::Int,
    launch_formula::{is_launch_constant, launch_formula},
};

/// One axis of a tensor, in the root's coordinates.
struct Window<I> {
    start: I,
    step: I,
    extent: I,
    coordinate: I,
    /// Of the links before the cut.
    first: I,
}

fn window<A: Arithmetic>(a: &A, root_extent: A::Int, links: &[Step<A::Int>], cut: usize) -> Window<A::Int> {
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

/// Whether the view never leaves the result of the first of `links`.
fn stays_within(links: &[Step<Known>]) -> bool {
    let (extent, rest) = match *links {
        [Step::Tile { extent, .. }, _, ..] => (extent.into(), &links[1..]),
        [Step::Slice { length, .. }, _, ..] => (length, &links[1..]),
        _ => return true,
    };
    let mut chain = Chain::whole(&[extent]);
    rest.iter().for_each(|&link| chain.step(&Abstract, 0, link));
    Abstract.all(chain.indexer.dims.iter().map(|dim| dim.is_whole(&Abstract)).chain([chain.indexer.present]))
        == 1.into()
}

pub struct Tensor<'m> {
    trace: Trace<'m>,
    cuts: Vec<usize>,
    pub dims: Vec<TensorDim>,
    pub address: Known,
}

impl<'m> Tensor<'m> {
    /// `guarded` says that the view may overhang.
    pub fn of(view: Value<'m>, guarded: bool, facts: &Facts, ranges: &Ranges<'m>) -> Result<Self, &'static str> {
        let trace = Trace::of(view).filter(|trace| is_argument(trace.root));
        let trace = trace
            .ok_or("the global view is gathered or reshaped, or has passed through control flow or too many views")?;
        let size = i64::from(view.element().stored_bits() / 8);
        let (mut cuts, mut dims, mut address) = (Vec::new(), Vec::new(), ranges.address(trace.root));
        for (axis, links) in trace.links.iter().enumerate() {
            let known: Vec<_> = links.iter().map(|link| link.map(|int| int.known(ranges))).collect();
            let mut root_stride = ranges.stride(trace.root, axis);
            if facts.forward && root_stride.constant().is_none() {
                root_stride = root_stride.with_range_of(Known::between(1, root_stride.max()));
            }
            let is_fixed = |link: &Step<Int<'m>>| {
                let mut fixed = !matches!(link, Step::At(_));
                link.map(|int| fixed &= int.as_value().is_none_or(is_launch_constant));
                fixed
            };
            let only_places = |cut: &usize| {
                let rest = &known[*cut..];
                rest.iter().all(|link| !matches!(link, Step::Slice { step, .. } if *step != 1.into()))
                    && (!guarded || stays_within(rest))
            };
            let at = |cut| window(&Abstract, ranges.extent(trace.root, axis), &known, cut);
            let is_aligned =
                |&cut: &usize| root_stride != 1.into() || at(cut).coordinate.divisor() >= TMA_UNIT_BYTES / size.max(1);
            let mut possible = (0..=links.iter().take_while(|link| is_fixed(link)).count()).filter(only_places);
            let cut = possible.clone().find(is_aligned).or_else(|| possible.next());
            let cut = cut.ok_or("a step or an edge of the global view is not the same for the whole launch")?;

            let Window { start, step, mut extent, coordinate, first } = at(cut);
            let at_most =
                |known: Known, most: i64| known.with_range_of(Known::between(known.min(), known.max().min(most)));
            if !step.admits(0) {
                extent = at_most(extent, ranges.extent(trace.root, axis).max());
            }
            // A stride counts only where there are two elements, and is then the distance between them.
            let stride = at_most(Abstract.mul(step, root_stride), if facts.small { i32::MAX.into() } else { i64::MAX });
            let goes_back = |link: &Step<Known>| matches!(link, Step::Slice { start, .. } if start.min() < 0);
            address = Abstract.add(address, Abstract.mul(Abstract.mul(start, root_stride), size));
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
        Ok(Self { trace, cuts, dims, address })
    }
}

impl<'m> Selector<'_, 'm> {
    /// The tensor map, and the view's coordinates in it. `order` gives each of its dimensions, with a box's extent.
    pub(super) fn describe(
        &self,
        tensor: &Tensor<'m>,
        order: &[(usize, i64)],
        swizzle_bytes: i64,
    ) -> Result<(Value<'m>, Vec<Value<'m>>), &'static str> {
        let (a, e, root) = (&self.ints, self.e, tensor.trace.root);
        let query = |value: Value<'m>, known| {
            self.ranges.borrow_mut().set(value, known);
            a.lift(value)
        };
        let (mut offset, mut numbers, mut coordinates) = (Int::from(0), Vec::new(), Vec::new());
        for &(axis, _) in order {
            let (index, ranges) = (e.cx().scalar(Element::Index), self.ranges.borrow());
            let (extent, stride) = (ranges.extent(root, axis), ranges.stride(root, axis));
            drop(ranges);
            let extent = query(e.op("memref.dim").operands([root, self.constant(axis as i64)]).value(index), extent);
            let stride = query(Stride::emit(e, root, axis).value(index), stride);
            let lift = |int: Int<'m>| int.as_value().map_or(int, |value| a.lift(value));
            let links: Vec<_> = tensor.trace.links[axis].iter().map(|link| link.map(lift)).collect();
            let window = window(a, extent, &links, tensor.cuts[axis]);
            offset = a.add(offset, a.mul(window.start, stride));
            numbers.extend([window.extent, a.mul(window.step, stride)]);
            coordinates.push(a.value(window.coordinate));
        }
        let numbers: Vec<_> = [offset].into_iter().chain(numbers).map(|number| a.value(number)).collect();
        if numbers.iter().any(|&number| launch_formula(number).is_none()) {
            return Err("its chain of views is too long for a launch to follow");
        }
        let box_extents = order.iter().map(|&(_, extent)| extent as usize).collect();
        let map = TensorMap::emit(e, root, &numbers, box_extents, swizzle_bytes as usize);
        Ok((map.value(e.cx().scalar(Element::I64)), coordinates))
    }
}
