//! Bitonic sorting networks over the registers and lanes of a warpgroup.
//!
//! Each lane holds a run of neighbours, so that the low bits of a position, which most stages compare across, name a
//! register. The first stage of each merge compares mirror images, and so every comparator puts the lesser first.

use crate::{LaneBit, Layout};

/// Each element is compared with the one whose register along the line and whose lane differ by these masks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NetworkStage {
    pub registers: usize,
    pub lanes: i64,
    /// Only the lesser of each pair is kept. Otherwise the greater goes where the highest bit of the masks is set.
    pub halves: bool,
}

/// Finds the least elements of each line along an axis, in order.
#[derive(Clone, Debug)]
pub struct SortingNetwork {
    /// The order within a line makes no difference, so this one suits loads.
    pub input: Layout,
    pub output: Layout,
    pub stages: Vec<NetworkStage>,
}

impl SortingNetwork {
    /// `count` and the extent along `axis` are powers of two. Lane code has no `lane_bits`.
    pub fn new(shape: &[i64], axis: usize, count: i64, lane_bits: usize) -> Self {
        let bits = share_lanes(shape, axis, lane_bits);
        let per_lane = shape[axis] >> bits.iter().filter(|bit| bit.dim == axis).count();
        let layout = |extent: i64, run: i64| {
            let scaled = |&bit: &LaneBit| match bit.dim == axis {
                true => Some(LaneBit { weight: bit.weight * run, ..bit }).filter(|bit| bit.weight < extent),
                false => Some(bit),
            };
            let (mut bits, mut shape) = (Vec::from_iter(bits.iter().map(scaled)), shape.to_vec());
            bits.resize(lane_bits, None);
            shape[axis] = extent;
            Layout::new(&shape, &bits).expect("each weight doubles the last")
        };

        let stage =
            |mask: i64, halves| NetworkStage { registers: (mask % per_lane) as usize, lanes: mask / per_lane, halves };
        // Sorts runs of `length` that first rise and then fall.
        let merge = |length: i64| (0..length.ilog2()).rev().map(move |bit| stage(1 << bit, false));
        let mut stages = Vec::new();
        for half in (0..count.ilog2()).map(|bit| 1 << bit) {
            stages.push(stage(2 * half - 1, false));
            stages.extend(merge(half));
        }
        // Runs in one lane meet first, the furthest apart before the others, so that each halving frees registers.
        let (within, across): (Vec<i64>, Vec<i64>) =
            (count.ilog2()..shape[axis].ilog2()).map(|bit| 1 << bit).partition(|&distance| distance < per_lane);
        for distance in within.into_iter().rev().chain(across) {
            stages.push(stage(distance | (count - 1), true));
            stages.extend(merge(count));
        }
        Self { input: layout(shape[axis], per_lane.min(4)), output: layout(count, per_lane), stages }
    }

    /// A lane's registers as one column of a matrix, which is how warps exchange them. Every stage across lanes finds as
    /// many registers as the output has.
    pub fn columns(&self) -> Layout {
        let bits = Vec::from_iter((0..Layout::WARPGROUP_BITS).map(|bit| Some(LaneBit { dim: 1, weight: 1 << bit })));
        Layout::new(&[self.output.register_count(), self.output.lanes()], &bits).expect("dense bits")
    }
}

impl NetworkStage {
    pub fn crosses_warps(self) -> bool {
        self.lanes >> Layout::WARP_BITS != 0
    }
}

/// Lanes go to different lines unless that pads them much. Those that share a line have the lowest bits.
fn share_lanes(shape: &[i64], axis: usize, lane_bits: usize) -> Vec<LaneBit> {
    let (mut bits, mut next) = (Vec::new(), vec![1; shape.len()]);
    while bits.len() < lane_bits {
        let cost = |bit: &LaneBit| {
            let with = Vec::from_iter(bits.iter().chain([bit]).copied().map(Some));
            let registers = Layout::new(shape, &with).expect("each weight doubles the last").register_count();
            registers * if bit.dim == axis { 9 } else { 8 }
        };
        let open = (0..shape.len()).rev().map(|dim| LaneBit { dim, weight: next[dim] });
        let Some(bit) = open.filter(|bit| bit.weight < shape[bit.dim]).min_by_key(cost) else { break };
        next[bit.dim] *= 2;
        bits.push(bit);
    }
    bits.sort_by_key(|bit| (bit.dim != axis, shape.len() - bit.dim, bit.weight));
    bits
}
