//! Lays arrays of several types out in one workspace.

use mgpu::Element;

use crate::Error;
use crate::error::require;
use crate::number::bytes;
use crate::request::Request;
use crate::view::{View, dim};

/// A line of the cache. Each array takes a multiple of it.
pub(crate) const LINE_BYTES: i64 = 128;

pub(crate) struct Arena {
    workspace: Option<View>,
    /// In bytes from the start of the workspace.
    next: i64,
}

impl Arena {
    pub fn of(request: &Request<'_>) -> Result<Self, Error> {
        let workspace = request.workspace(Element::F32)?;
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
