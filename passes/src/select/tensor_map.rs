//! The ops that describe a tensor to TMA.

use mgpu_dialect::{
    Element,
    ir::Value,
    ops::{Arith, Stride, TensorMap},
};
use mgpu_layout::{Arithmetic, Known, Step};

use super::Selector;
use crate::{
    analysis::{Tensor, launch_formula, lies_inside, window},
    ints::Int,
};

impl<'m> Selector<'_, 'm> {
    fn query(&self, value: Value<'m>, known: Known) -> Int<'m> {
        self.intervals.borrow_mut().define(value, known);
        self.ints.lift(value)
    }

    /// The root's extent along an axis, and the links of the view.
    fn axis(&self, tensor: &Tensor<'m>, axis: usize) -> (Int<'m>, Vec<Step<Int<'m>>>) {
        let (e, root) = (self.e, tensor.trace.root);
        let known = self.intervals.borrow().extent(root, axis);
        let extent =
            e.op("memref.dim").operands([root, self.constant(axis as i64)]).value(e.cx().scalar(Element::Index));
        let lift = |int: Int<'m>| int.as_value().map_or(int, |value| self.ints.lift(value));
        (self.query(extent, known), tensor.trace.links[axis].iter().map(|link| link.map(lift)).collect())
    }

    /// Whether the view passes none of the edges that TMA does not see.
    pub(super) fn is_inside(&self, tensor: &Tensor<'m>) -> Value<'m> {
        let axes = tensor.ragged.iter().map(|&axis| self.axis(tensor, axis));
        let inside = Vec::from_iter(axes.map(|(extent, links)| lies_inside(&self.ints, extent, &links)));
        self.ints.condition(self.ints.all(inside))
    }

    /// The tensor map, and the view's coordinates in it. `order` gives each of its dimensions, with a box's extent.
    pub(super) fn describe(
        &self,
        tensor: &Tensor<'m>,
        order: &[(usize, i64)],
        swizzle_bytes: i64,
    ) -> Result<(Value<'m>, Vec<Value<'m>>), &'static str> {
        let (a, e, root) = (&self.ints, self.e, tensor.trace.root);
        let (mut offset, mut numbers, mut coordinates) = (Int::from(0), Vec::new(), Vec::new());
        for &(axis, _) in order {
            let stride = self.intervals.borrow().stride(root, axis);
            let (extent, links) = self.axis(tensor, axis);
            let stride = self.query(Stride::emit(e, root, axis).value(e.cx().scalar(Element::Index)), stride);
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
                self.query(half, Known::between(known.min() / 2, known.max() / 2))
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
