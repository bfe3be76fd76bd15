//! Lays arrays of several types out in one workspace.

use std::cmp::Reverse;

use mgpu::Element;

use crate::Error;
use crate::error::require;
use crate::number::bytes;
use crate::request::Request;
use crate::view::{View, dim};

/// A line of the cache. Each array takes a multiple of it.
pub(crate) const LINE_BYTES: i64 = 128;
/// The least that the cache reads.
pub(crate) const SECTOR_BYTES: i64 = 32;

pub(crate) struct Arena {
    workspace: Option<View>,
    /// In bytes from the start of the workspace.
    next: i64,
}

impl Arena {
    pub fn of(request: &Request<'_>) -> Result<Self, Error> {
        Self::holding(request, Element::F32)
    }

    /// For an entry whose workspace is a vector of `element`.
    pub fn holding(request: &Request<'_>, element: Element) -> Result<Self, Error> {
        let workspace = request.workspace(element)?;
        if let Some((length, stride)) = workspace.map(|view| view.dim(0)) {
            require!(length <= 1 || stride == 1, "`workspace` has a stride of {stride}; expected 1");
        }
        // TMA needs 16 bytes.
        Ok(Self { workspace, next: workspace.map_or(0, |view| (view.array_address.wrapping_neg() % 16) as i64) })
    }

    pub fn exists(&self) -> bool {
        self.workspace.is_some()
    }

    /// In bytes.
    pub fn room(&self) -> i64 {
        self.workspace.map_or(0, |view| (view.dim(0).0 * bytes(view.element) - self.next).max(0))
    }

    /// Whether the caller has passed an empty workspace, to have none used.
    pub fn is_withheld(&self) -> bool {
        self.workspace.is_some_and(|view| view.dim(0).0 == 0)
    }

    /// A dense array, whose [`Self::size`] must be within [`Self::room`].
    pub fn take(&mut self, request: &mut Request<'_>, element: Element, extents: &[i64]) -> View {
        let mut view = self.workspace.filter(|_| Self::size(element, extents) <= self.room()).expect("room");
        (view.element, view.offset) = (element, self.next / bytes(element));
        self.next += Self::size(element, extents);
        request.reserve_scratch(self.next);
        view.with_dims((0..extents.len()).map(|axis| dim(extents[axis], extents[axis + 1..].iter().product())))
    }

    pub fn size(element: Element, extents: &[i64]) -> i64 {
        let size = extents.iter().fold(bytes(element), |size, &extent| size.saturating_mul(extent));
        size.saturating_add(LINE_BYTES - 1) / LINE_BYTES * LINE_BYTES
    }
}

/// Arrays of the workspace's own type. A call that has no room for one is refused.
impl Arena {
    /// Whether blocks may hand results on to one another.
    pub fn is_usable(&self) -> bool {
        self.exists() && !self.is_withheld()
    }

    /// The most elements that each of this many more `arrays` can have.
    pub fn capacity(&self, arrays: i64) -> i64 {
        self.workspace.map_or(0, |view| self.room() / arrays / LINE_BYTES * LINE_BYTES / bytes(view.element))
    }

    pub fn demand(&mut self, request: &mut Request<'_>, extents: &[i64]) -> Result<View, Error> {
        let missing = || Error::Refused("this call needs scratch space; pass a `workspace`".into());
        let whole = self.workspace.filter(|_| self.is_usable()).ok_or_else(missing)?;
        let needed = Self::size(whole.element, extents).saturating_add(self.next) / bytes(whole.element);
        require!(needed <= whole.dim(0).0, "`workspace` has {} elements; expected {needed} or more", whole.dim(0).0);
        Ok(self.take(request, whole.element, extents))
    }

    /// One like the first `count` dimensions of `x`, and in their order, so that the same ones can be merged.
    pub fn demand_like(&mut self, request: &mut Request<'_>, x: &View, count: usize) -> Result<View, Error> {
        let mut order = Vec::from_iter(0..count);
        order.sort_by_key(|&axis| Reverse(x.dim(axis).1.unsigned_abs()));
        let dense = self.demand(request, &Vec::from_iter(order.iter().map(|&axis| x.dim(axis).0)))?;
        let place = |axis| order.iter().position(|&other| other == axis).expect("a permutation");
        Ok(dense.with_dims((0..count).map(|axis| dense.dim(place(axis)))))
    }

    /// One of the shape `rows` with one more dimension, of `parts`. That is the slowest one if it is `crosswise`.
    pub fn demand_parts(
        &mut self,
        request: &mut Request<'_>,
        rows: &[i64],
        parts: i64,
        crosswise: bool,
    ) -> Result<View, Error> {
        match crosswise {
            true => Ok(self.demand(request, &[&[parts], rows].concat())?.moved(0, rows.len())),
            false => self.demand(request, &[rows, &[parts]].concat()),
        }
    }
}
