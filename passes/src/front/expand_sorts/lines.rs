//! Ops on the lines of a tile along one axis.

use mgpu_dialect::{
    Element, Emitter, Function, Semantics,
    ir::{Attribute, Op, Type, Value},
    ops::{Arith, Iota, Load, Store, Take},
};

use super::reload::Places;
use crate::{
    parts::{buffer_for, has_room_for_buffers, suits_buffer},
    rewrite::vector_box,
};

/// The longest line that is held in registers as a whole, unless it has to be.
pub const SHORT_ELEMENTS: i64 = 8192;

#[derive(Clone, Copy)]
pub struct Lines<'e, 'm> {
    pub e: &'e Emitter<'m>,
    pub axis: usize,
    pub kernel: Function<'m>,
    /// The op that `e` writes in front of.
    pub sort: Op<'m>,
}

impl<'m> Lines<'_, 'm> {
    pub fn extent(self, value: Value<'m>) -> i64 {
        value.shape()[self.axis]
    }

    pub fn is_long(self, value: Value<'m>) -> bool {
        self.extent(value) > SHORT_ELEMENTS
    }

    /// The type of `value` with these dimensions in the place of the axis.
    pub fn with_extents(self, value: Value<'m>, extents: &[i64]) -> Type<'m> {
        let mut shape = value.shape();
        shape.splice(self.axis..=self.axis, extents.iter().copied());
        self.e.cx().vector(&shape, value.element())
    }

    /// `value` and a number, by an op on integers.
    pub fn with(self, arith: Arith, value: Value<'m>, number: i64) -> Value<'m> {
        self.e.apply(arith, [value, self.full(value, number)])
    }

    pub fn full(self, like: Value<'m>, number: i64) -> Value<'m> {
        self.e.splat(like.ty(), self.e.cx().integer(like.element(), number))
    }

    /// Unsigned integers, in another width.
    pub fn resized(self, value: Value<'m>, to: Element) -> Value<'m> {
        let cast = match value.element() {
            from if from == Element::Index || to == Element::Index => Arith::IndexCastUI,
            from if from.bits() < to.bits() => Arith::ExtUI,
            _ => Arith::TruncI,
        };
        self.e.cast(cast, value, to)
    }

    /// The position of each element of `like` in its line.
    pub fn positions(self, like: Value<'m>, element: Element) -> Value<'m> {
        Iota::emit(self.e, self.axis).value(like.ty().with_element(element))
    }

    /// Whether `value` is just that.
    pub fn is_position(self, value: Value<'m>) -> bool {
        value.defining_op().and_then(Iota::of).is_some_and(|iota| iota.dim() == self.axis)
    }

    pub fn take(self, source: Value<'m>, positions: Value<'m>, fill: Attribute<'m>) -> Value<'m> {
        if let Some(gathered) = self.reloaded(source, Places::At(positions), fill) {
            return gathered;
        }
        let (positions, fill) = (self.resized(positions, Element::Index), self.e.constant(fill));
        let take = Take::emit(self.e, source, positions, Some(fill), Some(self.axis));
        take.value(positions.ty().with_element(source.element()))
    }

    pub fn padded(self, value: Value<'m>, extent: i64, fill: Attribute<'m>) -> Value<'m> {
        if extent == self.extent(value) {
            return value;
        }
        self.reloaded(value, Places::First(extent), fill).unwrap_or_else(|| {
            let (cx, ty) = (self.e.cx(), self.with_extents(value, &[extent]));
            let all = |number| cx.array(&vec![cx.i64(number); ty.shape().len()]);
            let op = self.e.op("vector.insert_strided_slice").operands([value, self.e.splat(ty, fill)]);
            op.attribute("offsets", all(0)).attribute("strides", all(1)).value(ty)
        })
    }

    /// `value`, by way of a buffer if there is room for one. Strips and warpgroups then share the work that makes it,
    /// and none of what follows, which is too little to be worth their exchanges.
    pub fn collected(self, value: Value<'m>) -> Value<'m> {
        let kernel = self.kernel;
        if kernel.semantics() != Semantics::Block || !suits_buffer(value) || !has_room_for_buffers(kernel, [value]) {
            return value;
        }
        let buffer = buffer_for(kernel, value);
        Store::emit(self.e, value, buffer, false).build();
        Load::emit(self.e, buffer, None).value(value.ty())
    }

    pub fn shortened(self, value: Value<'m>, extent: i64) -> Value<'m> {
        let shape = self.with_extents(value, &[extent]).shape();
        vector_box(self.e, value, &vec![0; shape.len()], &shape)
    }

    /// Each line as runs of `length`, which lie along a new dimension behind the axis.
    pub fn split(self, value: Value<'m>, length: i64) -> Value<'m> {
        let ty = self.with_extents(value, &[self.extent(value) / length, length]);
        self.e.op("vector.shape_cast").operand(value).value(ty)
    }

    /// The reverse of [`Self::split`].
    pub fn joined(self, value: Value<'m>) -> Value<'m> {
        let mut shape = value.shape();
        let length = shape.remove(self.axis + 1);
        shape[self.axis] *= length;
        self.e.op("vector.shape_cast").operand(value).value(self.e.cx().vector(&shape, value.element()))
    }
}
