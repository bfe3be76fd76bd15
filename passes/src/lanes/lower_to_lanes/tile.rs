//! The lane's part of a value, and the lane's place in a layout.

use mgpu_dialect::{
    Semantics, WARPGROUP_LANES,
    ir::{Type, Value},
};
use mgpu_layout::{Arithmetic, Known, Layout};

use super::LaneLowering;
use crate::ints::Int;

/// A value of the input, as this lane holds it.
#[derive(Clone, Debug)]
pub struct LaneTile<'m> {
    pub layout: Layout,
    /// A vector with an element for each register; for any other value than a vector, that value.
    pub value: Value<'m>,
}

impl<'m> LaneLowering<'_, 'm> {
    /// The layout in which every lane has all of `shape`.
    pub(super) fn everywhere(&self, shape: &[i64]) -> Layout {
        let bits = if self.semantics.get() == Semantics::Warpgroup { Layout::WARPGROUP_BITS } else { 0 };
        Layout::replicated(shape, bits)
    }

    pub(super) fn register_type(&self, old: Type<'m>, layout: &Layout) -> Type<'m> {
        match old.element().filter(|_| old.is_vector()) {
            Some(element) => self.e.cx().vector(&[layout.register_count()], element),
            None => old,
        }
    }

    pub(super) fn scalar_tile(&self, value: Value<'m>) -> LaneTile<'m> {
        LaneTile { layout: self.everywhere(&[]), value }
    }

    pub(super) fn registers(&self, tile: &LaneTile<'m>) -> Vec<Value<'m>> {
        self.e.unpack(tile.value)
    }

    pub(super) fn tile_of(&self, layout: &Layout, registers: &[Value<'m>]) -> LaneTile<'m> {
        LaneTile { layout: layout.clone(), value: self.e.pack(registers) }
    }

    pub(super) fn bind(&self, old: Value<'m>, value: Value<'m>) {
        self.define(old, LaneTile { layout: self.everywhere(&old.shape()), value });
    }

    /// Records the new form of `old`. A scalar may come as a vector of one register.
    pub(super) fn define(&self, old: Value<'m>, mut tile: LaneTile<'m>) {
        if !old.ty().is_vector() {
            tile.value = self.e.unpack(tile.value)[0];
            if !old.ty().is_memref() {
                let known = self.intervals.borrow().get(old);
                self.intervals.borrow_mut().define(tile.value, known);
            }
        }
        self.values.borrow_mut().insert(old, tile);
    }

    /// The new form of a value that is no vector.
    pub(super) fn scalar(&self, old: Value<'m>) -> Value<'m> {
        self.values.borrow()[&old].value
    }

    /// A number of an indexer.
    pub(super) fn int(&self, old: Int<'m>) -> Int<'m> {
        match (self.wide.constant(old), old) {
            (_, Int::Value(value)) if value.ty().is_vector() => old,
            (None, Int::Value(value)) => Int::Value(self.scalar(value)),
            (constant, _) => constant.map_or(old, Int::Constant),
        }
    }

    /// `old`, in its own layout.
    pub(super) fn any_tile(&self, old: Value<'m>) -> LaneTile<'m> {
        let tile = self.values.borrow()[&old].clone();
        // Lane code may capture a constant of the warpgroup's, which is the same in any layout.
        match old.defining_op().filter(|_| self.semantics.get() == Semantics::Lane && !tile.layout.bits().is_empty()) {
            Some(constant) if old.ty().is_vector() => self.constant(constant, &self.everywhere(&old.shape())),
            _ => tile,
        }
    }

    /// `old`, which `insert-conversions` has brought into `layout`.
    pub(super) fn tile(&self, old: Value<'m>, layout: &Layout) -> LaneTile<'m> {
        let tile = self.any_tile(old);
        assert!(
            !old.ty().is_vector() || tile.layout == *layout,
            "an operand of `{}` has another layout",
            self.user.get().name()
        );
        tile
    }

    pub(super) fn find_thread(&self) {
        let thread = match self.kernel.has_linear_block() {
            true => self.e.along("gpu.thread_id", mgpu_dialect::attributes::Axis::X),
            false => self.e.thread_number(),
        };
        self.intervals.borrow_mut().define(thread, Known::between(0, self.kernel.threads() - 1));
        self.thread.set(self.narrow.adopt(Int::Value(thread)));
    }

    /// The lane's number among those that share a tile in `layout`.
    pub(super) fn lane(&self, layout: &Layout) -> Int<'m> {
        self.narrow.and(self.thread.get(), layout.lanes() - 1)
    }

    pub(super) fn warpgroup(&self) -> Int<'m> {
        self.narrow.div(self.thread.get(), WARPGROUP_LANES)
    }

    /// Where the register at `offset` lies in the tile.
    pub(super) fn coordinate(&self, layout: &Layout, offset: &[i64]) -> Vec<Int<'m>> {
        let origin = layout.lane_origin(&self.narrow, self.lane(layout));
        origin.into_iter().zip(offset).map(|(origin, &offset)| self.narrow.add(origin, offset)).collect()
    }

    /// Whether a coordinate lies within `shape`.
    pub(super) fn holds(&self, shape: &[i64], coordinate: &[Int<'m>]) -> Int<'m> {
        self.narrow.all(coordinate.iter().zip(shape).map(|(&c, &extent)| self.narrow.less_unsigned(c, extent)))
    }

    /// Whether this lane's elements are the originals, and not copies.
    pub(super) fn owns(&self, layout: &Layout) -> Int<'m> {
        self.narrow.equal(self.narrow.and(self.lane(layout), layout.copy_mask()), 0)
    }

    pub(super) fn zero(&self, ty: Type<'m>) -> Value<'m> {
        let element = ty.element().expect("a scalar or a vector");
        self.e.splat(
            ty,
            if element.is_float() { self.e.cx().float(element, 0.0) } else { self.e.cx().integer(element, 0) },
        )
    }

    /// Runs `then` where `condition` holds, and `otherwise` elsewhere, with a branch only if that is not known.
    pub(super) fn branch(
        &self,
        condition: Int<'m>,
        results: &[Type<'m>],
        then: impl FnOnce() -> Vec<Value<'m>>,
        otherwise: impl FnOnce() -> Vec<Value<'m>>,
    ) -> Vec<Value<'m>> {
        match condition {
            Int::Constant(0) => otherwise(),
            Int::Constant(_) => then(),
            Int::Value(_) => self.e.branch(self.wide.condition(condition), results, then, otherwise),
        }
    }

    pub(super) fn when(&self, condition: Int<'m>, then: impl FnOnce()) {
        match condition {
            Int::Constant(0) => {}
            Int::Constant(_) => then(),
            Int::Value(_) => self.e.when(self.wide.condition(condition), then),
        }
    }
}
