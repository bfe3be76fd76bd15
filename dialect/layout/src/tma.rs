//! The TMA planner: whether TMA can make a copy, and in which boxes.
//!
//! That is a question about layouts, since TMA writes each box in the order of a [`PanelLayout`]. The passes ask
//! it of what is [`Known`] about a view, and `mgpu-artifact` checks the tensor map's numbers at each launch.

use std::cmp::Reverse;

use crate::{Abstract, Arithmetic, Host, Indexer, Known, PanelLayout, unflatten};

/// Of a box in shared memory. The swizzle follows from the address, so a box may start within its pattern.
const BOX_ALIGNMENT: i64 = 128;
const MAX_RANK: usize = 5;
const MAX_BOX_EXTENT: i64 = 256;
/// A box must fit in any target's shared memory, even that of a prefetch, which has no buffer.
const MAX_BOX_BYTES: i64 = 64 << 10;
/// Of the tensor's start, its outer strides, and the start and length of a box's rows.
pub const TMA_UNIT_BYTES: i64 = 16;
const MAX_STRIDE_BYTES: i64 = (1 << 40) - 1;
/// Each box is an instruction, so more are slower than ordinary accesses.
pub const MAX_BOXES: usize = 256;

/// One dimension of the tensor that a view of global memory lies in. Distances are in elements.
#[derive(Clone, Copy, Debug)]
pub struct TensorDim {
    pub extent: Known,
    pub stride: Known,
    /// Where the view starts.
    pub coordinate: Known,
    /// The view's dimension, unless the view has dropped this one.
    pub view_dim: Option<usize>,
    /// The view may start before the tensor.
    pub may_start_outside: bool,
    pub may_end_outside: bool,
}

#[derive(Clone, Debug)]
pub struct TmaCopy<'c> {
    pub shape: &'c [i64],
    /// Of the tensor's first element, in bytes.
    pub address: Known,
    pub tensor: &'c [TensorDim],
    pub tiling: &'c PanelLayout,
    pub shared: &'c Indexer<Known>,
    pub stores: bool,
    /// The blocks that share the work of a multicast.
    pub peers: i64,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum TmaPlan {
    Boxes {
        /// The tensor's dimensions in the descriptor's order, innermost first, each with the extent of a box.
        order: Vec<(usize, i64)>,
        multicast: bool,
    },
    /// Boxes of one size do not cover it. Plan each side of this position along this dimension of the view.
    Split { dim: usize, at: i64 },
}

/// The corner of each box, in the view's coordinates.
pub fn box_corners(shape: &[i64], box_shape: &[i64]) -> Vec<Vec<i64>> {
    let counts: Vec<_> = shape.iter().zip(box_shape).map(|(extent, size)| extent / size).collect();
    let corner = |number| unflatten(&Host, &counts, number).iter().zip(box_shape).map(|(n, size)| n * size).collect();
    (0..counts.iter().product()).map(corner).collect()
}

impl TmaCopy<'_> {
    /// The one place that knows TMA's rules. An error completes the sentence "it cannot, because ...".
    pub fn plan(&self) -> Result<TmaPlan, &'static str> {
        let (dims, unit) = (&self.shared.dims, self.unit());
        let mut inward: Vec<_> = (0..dims.len()).collect();
        inward.sort_by_key(|&d| Reverse(dims[d].axis));
        let plain = dims.iter().all(|dim| dim.step == 1.into() && dim.positions.is_none());
        if !plain || inward.first().is_none_or(|&d| dims[d].axis + 1 != self.tiling.shape.len()) {
            return Err("the shared view does not run along its buffer's rows in steps of 1");
        }
        let place = |d| self.tensor.iter().position(|dim| dim.view_dim == Some(d)).expect("the views have one rank");
        let dropped = (0..self.tensor.len()).rev().filter(|&t| self.tensor[t].view_dim.is_none());
        let order: Vec<_> = inward.iter().map(|&d| place(d)).chain(dropped).collect();
        self.check_tensor(&order)?;

        let mut box_shape = vec![1; dims.len()];
        for (depth, &d) in inward.iter().enumerate() {
            let (extent, axis) = (self.shape[d], dims[d].axis);
            let is_panel = depth == 0 && self.tiling.panel != 0;
            let room = MAX_BOX_BYTES * 8 / self.tiling.element_bits / box_shape.iter().product::<i64>();
            let most = MAX_BOX_EXTENT.min(if extent <= room { room } else { 1 << room.ilog2() });
            box_shape[d] = if is_panel { self.tiling.panel_columns() } else { extent.min(most) };
            match extent % box_shape[d] {
                0 => {}
                _ if is_panel => return Err("its rows are no whole number of the buffer's panels"),
                rest => return self.split(d, extent - rest),
            }
            // A box is dense in shared memory, so it goes on into the next dimension only from a complete one.
            let complete = is_panel || self.tiling.panel == 0 && box_shape[d] == self.tiling.shape[axis];
            if !complete || inward.get(depth + 1).is_none_or(|&next| dims[next].axis + 1 != axis) {
                break;
            }
        }
        if box_shape[inward[0]] % unit != 0 {
            return Err("its rows are no multiple of 16 bytes");
        }
        self.check_boxes(&box_shape)?;
        let shared_out = self.shared_out(&box_shape, &inward[1..]);
        let multicast = shared_out.is_some();
        let box_shape = shared_out.unwrap_or(box_shape);
        let order = order.into_iter().map(|t| (t, self.tensor[t].view_dim.map_or(1, |d| box_shape[d]))).collect();
        Ok(TmaPlan::Boxes { order, multicast })
    }

    /// The elements of 16 bytes.
    fn unit(&self) -> i64 {
        TMA_UNIT_BYTES * 8 / self.tiling.element_bits
    }

    /// TMA takes pairs of `i4` as bytes.
    fn is_whole_bytes(&self, elements: Known) -> bool {
        elements.divisor() >= 8 / self.tiling.element_bits
    }

    /// A split is of use only if TMA can take the larger side.
    fn split(&self, dim: usize, at: i64) -> Result<TmaPlan, &'static str> {
        let mut shape = self.shape.to_vec();
        shape[dim] = at;
        TmaCopy { shape: &shape, ..*self }.plan().map(|_| TmaPlan::Split { dim, at })
    }

    fn check_tensor(&self, order: &[usize]) -> Result<(), &'static str> {
        let aligned = |elements: Known| elements.divisor() >= self.unit();
        let inner = self.tensor[order[0]];
        let outer = || order[1..].iter().map(|&t| self.tensor[t]).filter(|dim| dim.extent.max() > 1);
        let rules = [
            (order.len() <= MAX_RANK, "the array has more than five dimensions"),
            (inner.stride == 1.into(), "the buffer's rows are not known to have a stride of 1 in global memory"),
            (outer().all(|dim| dim.stride.min() > 0), "an outer stride is not known to be positive"),
            (outer().all(|dim| aligned(dim.stride)), "an outer stride is not known to be a multiple of 16 bytes"),
            (
                self.address.divisor() >= TMA_UNIT_BYTES && aligned(inner.coordinate),
                "its start is not known to be aligned to 16 bytes",
            ),
            (
                outer().all(|dim| self.tiling.bytes(&Abstract, dim.stride).max() <= MAX_STRIDE_BYTES)
                    && self.tensor.iter().all(|dim| dim.extent.max() <= i32::MAX.into()),
                "the array may be too large",
            ),
            (self.is_whole_bytes(inner.extent), "the array's rows are not known to be whole bytes"),
            (
                !self.stores || self.tensor.iter().all(|dim| !dim.may_start_outside),
                "the store may start before the array",
            ),
            (
                !self.stores || !inner.may_end_outside || aligned(inner.extent),
                "the store would write past a row whose end is not known to be aligned to 16 bytes",
            ),
        ];
        rules.into_iter().find(|&(holds, _)| !holds).map_or(Ok(()), |(_, reason)| Err(reason))
    }

    fn check_boxes(&self, box_shape: &[i64]) -> Result<(), &'static str> {
        let counts = self.shape.iter().zip(box_shape).map(|(extent, size)| extent / size);
        if counts.fold(1, i64::saturating_mul) > MAX_BOXES as i64 {
            return Err("it would take too many boxes");
        }
        let aligned = |corner: Vec<i64>| {
            let mut start = self.shared.start.clone();
            self.shared.dims.iter().zip(corner).for_each(|(dim, c)| start[dim.axis] = Abstract.add(start[dim.axis], c));
            self.is_whole_bytes(start[start.len() - 1])
                && self.tiling.unswizzled(&Abstract, &start).divisor() >= BOX_ALIGNMENT
        };
        match box_corners(self.shape, box_shape).into_iter().all(aligned) {
            true => Ok(()),
            false => Err("its place in shared memory is not known to be aligned to 128 bytes"),
        }
    }

    /// Boxes of which each block of a multicast can take an equal number, if there are such.
    fn shared_out(&self, box_shape: &[i64], outer: &[usize]) -> Option<Vec<i64>> {
        let cut = |(depth, &d): (usize, &usize)| {
            let mut smaller = box_shape.to_vec();
            smaller[d] /= self.peers;
            // A box is dense in shared memory, so it ends with the dimension that is cut.
            outer[depth + 1..].iter().for_each(|&further| smaller[further] = 1);
            (box_shape[d] % self.peers == 0 && self.check_boxes(&smaller).is_ok()).then_some(smaller)
        };
        match box_corners(self.shape, box_shape).len() as i64 % self.peers {
            _ if self.peers == 1 => None,
            0 => Some(box_shape.to_vec()),
            _ => outer.iter().enumerate().rev().find_map(cut),
        }
    }
}
