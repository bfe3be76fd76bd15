//! Ops on the lines of a tile along one axis.

use mgpu_dialect::{
    Element, Emitter,
    ir::{Attribute, Type, Value},
    ops::{Arith, Concat, Iota, Take},
};

use crate::rewrite::vector_box;

#[derive(Clone, Copy)]
pub struct Lines<'e, 'm> {
    pub e: &'e Emitter<'m>,
    pub axis: usize,
}

impl<'m> Lines<'_, 'm> {
    pub fn extent(self, value: Value<'m>) -> i64 {
        value.shape()[self.axis]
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
        let (positions, fill) = (self.resized(positions, Element::Index), self.e.constant(fill));
        let take = Take::emit(self.e, source, positions, Some(fill), Some(self.axis));
        take.value(positions.ty().with_element(source.element()))
    }

    pub fn padded(self, value: Value<'m>, extent: i64, fill: Attribute<'m>) -> Value<'m> {
        match extent - self.extent(value) {
            0 => value,
            missing => {
                let padding = self.e.splat(self.with_extents(value, &[missing]), fill);
                Concat::emit(self.e, &[value, padding], self.axis).value(self.with_extents(value, &[extent]))
            }
        }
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
