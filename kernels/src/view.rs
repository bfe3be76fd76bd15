//! Arrays as the host rearranges them, so that few kernels serve every rank and order.

use std::cmp::Reverse;

use mgpu::artifact::{MAX_RANK, Shape};
use mgpu::builder::{Builder, DYNAMIC, Ref};
use mgpu::{ArrayArg, Element};
use smallvec::SmallVec;

use crate::Error;
use crate::error::require;

/// A call may add two dimensions of extent 1.
const CAPACITY: usize = MAX_RANK + 2;
/// A last stride up to this is part of the kernel's type, which makes a lane's offsets constants.
const MOST_STATIC_STRIDE: u64 = 4;

/// Some of the elements of one array of a call.
#[derive(Clone, Copy, Debug)]
pub(crate) struct View {
    /// The array's position in the call.
    pub array: usize,
    pub name: &'static str,
    pub element: Element,
    /// From the array's first element, in elements.
    pub offset: i64,
    pub array_address: u64,
    rank: usize,
    extents: [i64; CAPACITY],
    strides: [i64; CAPACITY],
}

/// An extent and a stride.
pub(crate) type Dim = (i64, i64);

/// A stride that is never taken can be anything, and must not choose the kernel.
pub(crate) fn dim(extent: i64, stride: i64) -> Dim {
    (extent, if extent > 1 { stride } else { 0 })
}

/// A dimension that adds no element.
pub(crate) const UNIT: Dim = (1, 0);

impl View {
    #[inline]
    pub fn of(array: usize, name: &'static str, arg: &ArrayArg<'_>) -> Self {
        let element = if arg.element == Element::Index { Element::I64 } else { arg.element };
        let (extents, strides) = ([0; CAPACITY], [0; CAPACITY]);
        let (rank, is_empty) = (arg.extents.len(), arg.is_empty());
        let mut view = Self { array, name, element, offset: 0, array_address: arg.address, rank, extents, strides };
        for (axis, (&extent, &stride)) in arg.extents.iter().zip(arg.strides).enumerate() {
            (view.extents[axis], view.strides[axis]) = dim(extent, if is_empty { 0 } else { stride });
        }
        view
    }

    #[inline]
    pub fn with_dims(mut self, dims: impl IntoIterator<Item = Dim>) -> Self {
        self.rank = 0;
        for dim in dims {
            (self.extents[self.rank], self.strides[self.rank]) = dim;
            self.rank += 1;
        }
        self
    }

    pub fn rank(&self) -> usize {
        self.rank
    }

    pub fn extents(&self) -> &[i64] {
        &self.extents[..self.rank]
    }

    pub fn strides(&self) -> &[i64] {
        &self.strides[..self.rank]
    }

    pub fn dim(&self, axis: usize) -> Dim {
        (self.extents()[axis], self.strides()[axis])
    }

    pub fn dims(&self) -> impl Iterator<Item = Dim> {
        (0..self.rank).map(|axis| self.dim(axis))
    }

    #[inline]
    pub fn as_arg(&self) -> ArrayArg<'_> {
        let bytes = self.offset * i64::from(self.element.stored_bits()) / 8;
        let address = self.array_address.wrapping_add_signed(bytes);
        ArrayArg { element: self.element, address, extents: self.extents(), strides: self.strides() }
    }

    /// With dimension `axis` moved so that it becomes dimension `to`.
    pub fn moved(&self, axis: usize, to: usize) -> Self {
        let others = || self.dims().enumerate().filter(|&(other, _)| other != axis).map(|(_, dim)| dim);
        self.with_dims(others().take(to).chain([self.dim(axis)]).chain(others().skip(to)))
    }

    /// With leading dimensions of extent 1, up to `rank` in all.
    #[inline]
    pub fn with_rank_at_least(mut self, rank: usize) -> Self {
        self.raise_rank(rank);
        self
    }

    /// As [`Self::with_rank_at_least`], without the copies.
    #[inline]
    pub fn raise_rank(&mut self, rank: usize) {
        let added = rank.saturating_sub(self.rank);
        self.rank += added;
        for axis in (0..self.rank).rev() {
            (self.extents[axis], self.strides[axis]) = axis.checked_sub(added).map_or(UNIT, |old| self.dim(old));
        }
    }

    /// By NumPy's rule.
    pub fn broadcast(&self, shape: &[i64]) -> Result<Self, Error> {
        let aligned = self.with_rank_at_least(shape.len());
        require!(
            aligned.rank == shape.len() && aligned.extents().iter().zip(shape).all(|(&n, &m)| n == m || n == 1),
            "`{}` has shape {}, which does not broadcast to {}",
            self.name,
            Shape(self.extents()),
            Shape(shape)
        );
        Ok(self.with_dims(shape.iter().copied().zip(aligned.strides().iter().copied())))
    }

    /// Whether each position is the same memory in both.
    pub fn coincides(&self, other: &Self) -> bool {
        let place = |view: &Self| (view.as_arg().address, view.element.stored_bits());
        place(self) == place(other) && self.dims().eq(other.dims())
    }

    /// Its type in a kernel.
    pub fn ty(&self) -> ArrayType {
        let last_stride = self.strides().last().copied().filter(|stride| stride.unsigned_abs() <= MOST_STATIC_STRIDE);
        ArrayType { element: self.element, rank: self.rank, last_extent: None, last_stride }
    }
}

/// Rearranges views of one shape alike, so that the first runs forwards through memory in as few dimensions as all
/// allow. None of extent 1 is left.
pub(crate) fn simplify(views: &mut [View]) {
    let first = views[0];
    let mut order: SmallVec<[_; CAPACITY]> = (0..first.rank).filter(|&axis| first.extents[axis] != 1).collect();
    order.sort_by_key(|&axis| Reverse(first.strides[axis].unsigned_abs()));
    // A view of 4-bit elements cannot start within a byte.
    let may_flip = views.iter().all(|view| !view.element.is_packed());
    let flips = |axis: usize| may_flip && first.strides[axis] < 0;
    let stays = order.iter().copied().eq(0..first.rank) && !order.iter().any(|&axis| flips(axis));
    for view in views.iter_mut().filter(|_| !stays) {
        let flipped = order.iter().filter(|&&axis| flips(axis));
        view.offset += flipped.map(|&axis| (view.extents[axis] - 1) * view.strides[axis]).sum::<i64>();
        let dim = |&axis: &usize| (view.extents[axis], view.strides[axis] * if flips(axis) { -1 } else { 1 });
        *view = view.with_dims(order.iter().map(dim));
    }
    for inner in (1..order.len()).rev() {
        let is_one_run =
            |view: &View| view.strides[inner].checked_mul(view.extents[inner]) == Some(view.strides[inner - 1]);
        if views.iter().all(is_one_run) {
            for view in views.iter_mut() {
                let merged = (view.extents[inner - 1] * view.extents[inner], view.strides[inner]);
                *view = view.with_dims(view.dims().take(inner - 1).chain([merged]).chain(view.dims().skip(inner + 1)));
            }
        }
    }
}

/// As [`simplify`], for the first `count` dimensions alone. At least one is left.
pub(crate) fn simplify_leading(views: &mut [View], count: usize) {
    let mut leading: Vec<_> = views.iter().map(|view| view.with_dims(view.dims().take(count))).collect();
    simplify(&mut leading);
    for (view, leading) in views.iter_mut().zip(leading) {
        *view = leading.with_dims(leading.with_rank_at_least(1).dims().chain(view.dims().skip(count)));
    }
}

/// The type of a kernel's array. What it leaves open, the compiler specialises on at the launch.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct ArrayType {
    pub element: Element,
    pub rank: usize,
    pub last_extent: Option<i64>,
    pub last_stride: Option<i64>,
}

impl ArrayType {
    #[track_caller]
    pub fn declare(self, b: &Builder) -> Ref<'_> {
        let ending_in = |last: Option<i64>| -> Vec<_> {
            (1..=self.rank).map(|count| last.filter(|_| count == self.rank).unwrap_or(DYNAMIC)).collect()
        };
        b.strided_array(self.element, &ending_in(self.last_extent), &ending_in(self.last_stride))
    }
}
