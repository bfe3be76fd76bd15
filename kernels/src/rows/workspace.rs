//! Deals a call's scratch space out to the arrays that its launches hand on to one another.

use std::cmp::Reverse;

use mgpu::Element;

use crate::Error;
use crate::error::require;
use crate::request::Request;
use crate::view::{View, dim};

pub(super) struct Workspace {
    whole: Option<View>,
    used: i64,
}

impl Workspace {
    pub fn of(request: &Request<'_>, element: Element) -> Result<Self, Error> {
        Ok(Self { whole: request.workspace(element)?.filter(|whole| whole.dim(0).0 > 0), used: 0 })
    }

    pub fn exists(&self) -> bool {
        self.whole.is_some()
    }

    /// The elements that are left.
    pub fn room(&self) -> i64 {
        self.whole.map_or(0, |whole| whole.dim(0).0 - self.used)
    }

    /// From one element of an array that is taken to the next.
    pub fn step(&self) -> i64 {
        self.whole.map_or(0, |whole| whole.dim(0).1)
    }

    /// A row-major array.
    pub fn take(&mut self, extents: &[i64]) -> Result<View, Error> {
        let missing = || Error::Refused("this call needs scratch space; pass a `workspace`".into());
        let (mut view, first) = (self.whole.ok_or_else(missing)?, self.used);
        let (length, step) = view.dim(0);
        self.used += extents.iter().product::<i64>();
        require!(self.used <= length, "`workspace` has {length} elements; expected {} or more", self.used);
        view.offset += first * step;
        let dims = (0..extents.len()).map(|i| dim(extents[i], step * extents[i + 1..].iter().product::<i64>()));
        Ok(view.with_dims(dims))
    }

    /// A dense array like the first `count` dimensions of `x`, and in their order, so that the same ones can be merged.
    pub fn take_like(&mut self, x: &View, count: usize) -> Result<View, Error> {
        let mut order = Vec::from_iter(0..count);
        order.sort_by_key(|&axis| Reverse(x.dim(axis).1.unsigned_abs()));
        let dense = self.take(&Vec::from_iter(order.iter().map(|&axis| x.dim(axis).0)))?;
        let place = |axis| order.iter().position(|&other| other == axis).expect("a permutation");
        Ok(dense.with_dims((0..count).map(|axis| dense.dim(place(axis)))))
    }

    /// An array of the shape `rows` with one more dimension, of `parts`. That is the slowest one if it is `crosswise`.
    pub fn take_parts(&mut self, rows: &[i64], parts: i64, crosswise: bool) -> Result<View, Error> {
        match crosswise {
            true => Ok(self.take(&[&[parts], rows].concat())?.moved(0, rows.len())),
            false => self.take(&[rows, &[parts]].concat()),
        }
    }
}
