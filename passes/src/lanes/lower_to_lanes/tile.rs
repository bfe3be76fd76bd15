//! The lane's part of a value, and the lane's place in a layout.

use mgpu_dialect::{
    Element, Function, LANES, Semantics,
    ir::{Type, Value},
    ops::Pin,
};
use mgpu_layout::{Arithmetic, Known, Layout, Mapping};

use super::Lowering;
use crate::{analysis::Rule, ints::Int};

/// A value of the input, as this lane holds it.
#[derive(Clone, Debug)]
pub struct Tile<'m> {
    pub layout: Layout,
    /// A vector with an element for each register; for any other value than a vector, that value.
    pub value: Value<'m>,
}

impl<'m> Lowering<'_, 'm> {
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

    pub(super) fn scalar_tile(&self, value: Value<'m>) -> Tile<'m> {
        Tile { layout: self.everywhere(&[]), value }
    }

    pub(super) fn registers(&self, tile: &Tile<'m>) -> Vec<Value<'m>> {
        self.e.unpack(tile.value)
    }

    pub(super) fn tile_of(&self, layout: &Layout, registers: &[Value<'m>]) -> Tile<'m> {
        Tile { layout: layout.clone(), value: self.e.pack(registers) }
    }

    pub(super) fn bind(&self, old: Value<'m>, value: Value<'m>) {
        self.define(old, Tile { layout: self.everywhere(&old.shape()), value });
    }

    /// Records the new form of `old`. A scalar may come as a vector of one register.
    pub(super) fn define(&self, old: Value<'m>, mut tile: Tile<'m>) {
        if !old.ty().is_vector() {
            tile.value = self.e.unpack(tile.value)[0];
            // A value may stand for several old ones, of which different things are known.
            let (known, present) = (self.intervals.borrow().get(old), self.intervals.borrow().get(tile.value));
            if present.constant().is_none() && !old.ty().is_memref() {
                self.intervals.borrow_mut().set(tile.value, known);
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

    /// `old` in whichever layout is cheapest: its own, or `wanted` if it can be derived there.
    pub(super) fn any_tile(&self, old: Value<'m>, wanted: Option<Layout>) -> Tile<'m> {
        if !self.derived.contains(old) {
            return self.values.borrow()[&old].clone();
        }
        let default = || match self.semantics.get() {
            Semantics::Warpgroup => Layout::default_for(&old.shape()),
            Semantics::Lane => self.everywhere(&old.shape()),
        };
        let (op, layout) = (old.defining_op().expect("a derived value"), wanted.unwrap_or_else(default));
        self.converted.get_or(self.e, (old, layout.clone()), || self.compute(op, &Rule::of(op), &layout).remove(0))
    }

    /// `old` in `layout`, converted if need be.
    pub(super) fn tile(&self, old: Value<'m>, layout: &Layout) -> Tile<'m> {
        let tile = self.any_tile(old, Some(layout.clone()));
        if tile.layout == *layout || !old.ty().is_vector() {
            return tile;
        }
        self.converted.get_or(self.e, (old, layout.clone()), || self.convert(&tile, layout))
    }

    /// The same elements in the same row-major order, in `layout`.
    pub(super) fn convert(&self, tile: &Tile<'m>, layout: &Layout) -> Tile<'m> {
        let same_shape = tile.layout.shape() == layout.shape();
        let mapping = if same_shape { Mapping::identity(layout.shape().len()) } else { Mapping::Flat };
        let (converted, cost) = self.rearrange(tile, layout, &mapping);
        self.report_movement(tile, cost);
        converted
    }

    pub(super) fn report_movement(&self, tile: &Tile<'m>, cost: Option<&str>) {
        let user = self.user.get();
        if let Some(cost) = cost {
            let shape: String = tile.layout.shape().iter().map(|extent| format!("{extent}x")).collect();
            let message = format!("converts the layout of a {shape}{} tile {cost}", tile.value.element());
            if self.kernel.0.has(Function::NO_CONVERSIONS) && Pin::of(user).is_none() {
                let help = "conversions are switched off; `mgpu.pin` asks for one";
                self.errors.borrow_mut().push(user.error(format!("this op {message}")).help(help));
            } else {
                self.editor.report(user.remark(message));
            }
        }
    }

    pub(super) fn find_thread(&self) {
        let axis = self.e.cx().attribute("#gpu<dim x>");
        let thread = self.e.op("gpu.thread_id").attribute("dimension", axis).value(self.scalar_type(Element::Index));
        self.intervals.borrow_mut().set(thread, Known::between(0, self.kernel.threads() - 1));
        self.thread.set(self.narrow.adopt(Int::Value(thread)));
    }

    /// The lane's number among those that share a tile in `layout`.
    pub(super) fn lane(&self, layout: &Layout) -> Int<'m> {
        self.narrow.and(self.thread.get(), layout.lanes() - 1)
    }

    pub(super) fn warpgroup(&self) -> Int<'m> {
        self.narrow.div(self.thread.get(), LANES)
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
