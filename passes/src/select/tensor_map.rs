//! The ops that describe a tensor to TMA.

use mgpu_dialect::{
    Element,
    ir::Value,
    ops::{Arith, Stride, TensorMap},
};
use mgpu_layout::{Arithmetic, Known};

use super::Selector;
use crate::{
    analysis::{Tensor, launch_formula, window},
    ints::Int,
};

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
            self.intervals.borrow_mut().define(value, known);
            a.lift(value)
        };
        let (mut offset, mut numbers, mut coordinates) = (Int::from(0), Vec::new(), Vec::new());
        for &(axis, _) in order {
            let (index, intervals) = (e.cx().scalar(Element::Index), self.intervals.borrow());
            let (extent, stride) = (intervals.extent(root, axis), intervals.stride(root, axis));
            drop(intervals);
            let extent = query(e.op("memref.dim").operands([root, self.constant(axis as i64)]).value(index), extent);
            let stride = query(Stride::emit(e, root, axis).value(index), stride);
            let lift = |int: Int<'m>| int.as_value().map_or(int, |value| a.lift(value));
            let links: Vec<_> = tensor.trace.links[axis].iter().map(|link| link.map(lift)).collect();
            let window = window(a, extent, &links, tensor.cuts[axis]);
            offset = a.add(offset, a.mul(window.start, stride));
            numbers.extend([window.extent, a.mul(window.step, stride)]);
            coordinates.push(a.value(window.coordinate));
        }
        let mut box_extents: Vec<_> = order.iter().map(|&(_, extent)| extent as usize).collect();
        if root.element().is_packed() {
            // The plan has seen to it that all of these are even.
            let halved = |number: Int<'m>| {
                let known = a.known(number);
                let half = e.apply(Arith::DivSI, [a.value(number), self.constant(2)]);
                query(half, Known::between(known.min() / 2, known.max() / 2))
            };
            (offset, numbers[0], box_extents[0]) = (halved(offset), halved(numbers[0]), box_extents[0] / 2);
            numbers.iter_mut().skip(3).step_by(2).for_each(|stride| *stride = halved(*stride));
            coordinates[0] = a.value(halved(Int::Value(coordinates[0])));
        }
        let numbers: Vec<_> = [offset].into_iter().chain(numbers).map(|number| a.value(number)).collect();
        if numbers.iter().any(|&number| launch_formula(number).is_none()) {
            return Err("its chain of views is too long for a launch to follow");
        }
        let map = TensorMap::emit(e, root, &numbers, box_extents, swizzle_bytes as usize);
        Ok((map.value(e.cx().scalar(Element::I64)), coordinates))
    }
}
