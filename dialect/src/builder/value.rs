//! The handles that a kernel is written with.

use std::fmt;

use super::{
    Builder,
    site::{Built, Site},
    tape::ValueId,
    types::{Data, Type},
};
use crate::{
    Element,
    ir::{RefType, Space},
};

/// A scalar, or a vector of static shape. Under warpgroup semantics a vector is one tile, spread over 128 lanes.
///
/// Rust's arithmetic and bitwise operators work on values, and on a value and a number. Integers have no sign of
/// their own: operations read them as signed, unless they go through [`Self::unsigned`]. Integer arithmetic wraps,
/// and `/` rounds towards zero.
#[derive(Clone, Copy)]
pub struct Value<'b> {
    pub(super) builder: &'b Builder,
    pub(super) id: ValueId,
}

/// An array in global or shared memory, or a view of one.
#[derive(Clone, Copy, Debug)]
pub struct Ref<'b>(pub(super) Value<'b>);

/// A position counted in tiles. It comes from [`Builder::block_tile`], [`Builder::tiles`], [`Ref::tiles`] or
/// [`Builder::tile_number`].
///
/// It has no arithmetic, and a [`Value`] does not convert to it, so an element offset cannot be passed by accident:
///
/// ```compile_fail,E0308
/// # use mgpu_dialect::builder::*;
/// # let b = Builder::new("k", Semantics::Warpgroup);
/// # let x = b.array(Element::F32, &[DYNAMIC]);
/// x.view([tile(b.block_id(Axis::X) * 1024, 1024)]);
/// ```
#[derive(Clone, Copy, Debug)]
pub struct TileNumber<'b>(pub(super) Value<'b>);

impl<'b> Value<'b> {
    pub(super) fn ty(self) -> Type {
        self.builder.tape.borrow().slots[self.id].ty.clone()
    }

    /// The type of each element.
    pub fn element(self) -> Element {
        self.ty().outline().element
    }

    /// The extents; none for a scalar.
    pub fn shape(self) -> Vec<i64> {
        self.ty().outline().shape
    }

    /// The builder of this value's kernel.
    pub fn builder(self) -> &'b Builder {
        self.builder
    }

    /// A value that `make` derives from this one, given its type.
    #[track_caller]
    pub(super) fn derive(self, make: impl FnOnce(&Site<'b>, Data) -> Built<Self>) -> Self {
        self.builder.make(self.ty(), |site| make(site, site.data(self)?))
    }
}

impl<'b> Ref<'b> {
    /// The type of each element.
    pub fn element(self) -> Element {
        self.0.element()
    }

    /// The extents, with [`DYNAMIC`](super::DYNAMIC) for those that only [`Self::extent`] can give.
    pub fn shape(self) -> Vec<i64> {
        self.0.shape()
    }

    /// Whether it lies in shared memory, and not in global memory.
    pub fn is_shared(self) -> bool {
        matches!(self.0.ty(), Type::Ref(ty) if ty.space == Space::Shared)
    }

    /// The builder of this ref's kernel.
    pub fn builder(self) -> &'b Builder {
        self.0.builder
    }
}

impl<'b> TileNumber<'b> {
    /// The number as an `index`, to compute with.
    pub fn value(self) -> Value<'b> {
        self.0
    }
}

impl<'b> Site<'b> {
    pub fn ref_type(&self, source: Ref<'b>) -> Built<RefType> {
        match self.check(source.0)? {
            Type::Ref(ty) => Ok(ty),
            other => unreachable!("a `Ref` of type `{other}`"),
        }
    }
}

impl fmt::Debug for Value<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "%{}: {}", self.id, self.ty())
    }
}
