//! Counts what accesses cost on the hardware: passes over the banks of shared memory, and sectors of global memory.

use super::Turn;
use super::memory::Request;
use crate::check::Touch;
use crate::program::Program;
use crate::registers::{Lanes, WARP_SIZE, each_lane, first_lane, lanes_where};
use crate::report::{AccessCost, LineCounts, Location, sum_by_line};
use crate::space::Space;

const BANKS: usize = 32;
const BANK_BYTES: usize = 4;
const SECTOR_BYTES: u64 = 32;

/// By instruction, the cost in shared and in global memory. Empty if nothing is counted.
pub(super) type Counts = Vec<[AccessCost; 2]>;

pub(super) fn by_line<'c>(program: &Program, parts: impl Iterator<Item = &'c Counts>) -> Vec<LineCounts> {
    let costs = parts.flat_map(|counts| program.code.iter().zip(counts));
    let made = costs.filter(|(_, [shared, global])| shared.requests + global.requests != 0);
    sum_by_line(made.map(|(instruction, &[shared, global])| {
        let Location { file, line, .. } = program.files.locate(instruction.position);
        LineCounts { file, line, shared, global }
    }))
}

impl Turn<'_, '_> {
    /// Counts one instruction's requests. Those of `ldmatrix` are rows, which never share a phase with other matrices.
    #[inline]
    pub(super) fn count(&mut self, lanes: Lanes, request: impl Fn(usize) -> Request, are_rows: bool) {
        if !self.device.counts.is_empty() && lanes != 0 {
            self.count_requests(lanes, &std::array::from_fn(request), are_rows);
        }
    }

    fn count_requests(&mut self, lanes: Lanes, requests: &[Request; WARP_SIZE], are_rows: bool) {
        let Request { pc, bytes, touch, .. } = requests[first_lane(lanes)];
        let addresses = requests.map(|request| request.address);
        let [shared, global] = &mut self.device.counts[pc as usize];
        if let lanes @ 1.. = lanes_where(lanes, |lane| matches!(requests[lane].space, Space::Shared | Space::Cluster)) {
            let is_doubled = !are_rows && !touch.writes() && has_pairs(lanes, &addresses);
            let phase_lanes = ((BANKS * BANK_BYTES / bytes) << usize::from(is_doubled)).min(WARP_SIZE);
            shared.add(passes(lanes, &addresses, phase_lanes, bytes, touch == Touch::Atomic));
        }
        if let lanes @ 1.. = lanes_where(lanes, |lane| requests[lane].space == Space::Global) {
            global.add(sectors(lanes, &addresses, bytes));
        }
    }
}

/// Whether each lane reads what its neighbour does, or each what the next but one does.
fn has_pairs(lanes: Lanes, addresses: &[u64; WARP_SIZE]) -> bool {
    let agrees = |lane: usize, other: usize| lanes >> other & 1 == 0 || addresses[lane] == addresses[other];
    [1, 2].into_iter().any(|distance| each_lane(lanes).all(|lane| agrees(lane, lane ^ distance)))
}

/// A phase takes as many passes as its busiest bank has words. Lanes share a word, but for atomics, which take turns.
fn passes(lanes: Lanes, addresses: &[u64; WARP_SIZE], phase_lanes: usize, bytes: usize, is_atomic: bool) -> AccessCost {
    let mut cost = AccessCost { requests: 1, ..AccessCost::default() };
    // Aligned accesses of one size meet in all their banks or in none, so one unit can stand for its words.
    let unit = bytes.max(BANK_BYTES);
    for first in (0..WARP_SIZE).step_by(phase_lanes) {
        let phase = lanes & Lanes::MAX >> (WARP_SIZE - phase_lanes) << first;
        let mut units: Vec<_> = each_lane(phase).map(|lane| addresses[lane] as usize / unit).collect();
        if !is_atomic {
            units.sort_unstable();
            units.dedup();
        }
        let mut depths = [0; BANKS];
        units.iter().for_each(|number| depths[number * (unit / BANK_BYTES) % BANKS] += 1);
        cost.taken += depths.into_iter().max().unwrap_or(0);
        cost.least += u64::from(phase != 0);
    }
    cost
}

fn sectors(lanes: Lanes, addresses: &[u64; WARP_SIZE], bytes: usize) -> AccessCost {
    let mut distinct: Vec<_> = each_lane(lanes).map(|lane| addresses[lane]).collect();
    distinct.sort_unstable();
    distinct.dedup();
    let least = ((distinct.len() * bytes) as u64).div_ceil(SECTOR_BYTES);
    distinct.dedup_by_key(|address| *address / SECTOR_BYTES);
    AccessCost { requests: 1, taken: distinct.len() as u64, least }
}
