//! The buffer that a launch fills, and what it says of each warpgroup.

use mgpu_artifact::{Geometry, Grid, RangeBuffer, RangeSite, Signature, SourceLocation, Variant};
use mgpu_dialect::WARPGROUP_LANES;
use rustc_hash::FxHashSet;

use crate::Error;

/// A trace repeats a name for each of up to millions of ranges.
const MOST_NAME_CHARACTERS: usize = 200;
/// The bits of the cycle counter that an event holds.
const CYCLE_MASK: u64 = u64::MAX >> RangeBuffer::CODE_BITS;

/// The host's copy of a [`RangeBuffer`].
pub(crate) struct Records<'a> {
    signature: &'a Signature,
    sites: &'a [RangeSite],
    warpgroups: u64,
    persistent: bool,
    grid: Grid,
    shape: RangeBuffer,
    words: Vec<u64>,
}

/// One launch.
pub(super) struct Recording {
    pub kernel: String,
    pub names: Vec<String>,
    /// Of each name, as `file:line`.
    pub sources: Vec<String>,
    /// `None` for the simulator.
    pub gpu: Option<u32>,
    pub persistent: bool,
    /// Of the logical grid.
    pub unrecorded_blocks: u64,
    /// Block by block.
    pub tracks: Vec<Track>,
}

/// One warpgroup of one block of the hardware. Its times are cycles since its start.
pub(super) struct Track {
    /// The number of that block.
    pub block: u64,
    /// The logical blocks that it works on, each with the time at which it enters that.
    pub entries: Vec<([u32; 3], u64)>,
    pub warpgroup: u32,
    pub multiprocessor: u32,
    pub start: Stamp,
    /// `None` if assembly made the lane exit early.
    pub end: Option<Stamp>,
    pub cycles: u64,
    pub last_event: u64,
    pub dropped_events: u64,
    /// In the order of their beginnings.
    pub ranges: Vec<Range>,
}

/// A multiprocessor's cycle counter and the GPU's timer, read together.
#[derive(Clone, Copy)]
pub(super) struct Stamp {
    pub cycle: u64,
    pub nanosecond: u64,
}

pub(super) struct Range {
    pub name: u32,
    pub start: u64,
    pub end: u64,
    /// Its own end was not recorded, so it ends at the last event that was.
    pub cut_short: bool,
}

impl Track {
    /// Its whole life, cut where it goes on to another logical block. A persistent kernel may enter none.
    pub fn runs(&self) -> impl Iterator<Item = (Option<[u32; 3]>, [u64; 2])> {
        let starts = [0].into_iter().chain(self.entries.iter().skip(1).map(|&(_, time)| time));
        let spans = starts.clone().zip(starts.skip(1).chain([self.cycles]));
        spans.enumerate().map(|(number, span)| (self.entries.get(number).map(|&(block, _)| block), span.into()))
    }
}

impl Recording {
    pub fn dropped_events(&self) -> u64 {
        self.tracks.iter().map(|track| track.dropped_events).sum()
    }
}

fn slot_words(shape: RangeBuffer) -> usize {
    RangeBuffer::HEAD + shape.events as usize + RangeBuffer::TAIL
}

/// Without the folder, since a trace repeats this too.
fn source(location: &SourceLocation) -> String {
    let file = location.file.rsplit('/').next().unwrap_or_default();
    format!("{}:{}", shortened(file), location.line)
}

fn shortened(name: &str) -> String {
    name.char_indices().nth(MOST_NAME_CHARACTERS).map_or(name.into(), |(end, _)| format!("{}…", &name[..end]))
}

impl<'a> Records<'a> {
    pub(super) fn new(
        signature: &'a Signature,
        variant: &'a Variant,
        grid: Grid,
        blocks: u64,
        ranges: u32,
    ) -> Result<Self, Error> {
        let sites = variant.ranges.as_deref().unwrap_or_default();
        let Geometry { threads, persistent, .. } = variant.geometry(signature);
        let warpgroups = u64::from(threads.div_ceil(WARPGROUP_LANES as u32));
        let slots = blocks * warpgroups;
        let events = if sites.is_empty() && !persistent { 0 } else { 2 * (u64::from(ranges) / slots.max(1)) };
        let shape = RangeBuffer { address: 0, blocks, events };
        let count = slots as usize * slot_words(shape);
        let words = bytemuck::try_zeroed_vec(count).map_err(|()| {
            let bytes = count * size_of::<u64>();
            Error::Profile(format!(
                "the profiler needs {bytes} bytes, which the host does not have; record fewer ranges"
            ))
        })?;
        Ok(Self { signature, sites, warpgroups, persistent, grid, shape, words })
    }

    pub fn bytes(&mut self) -> &mut [u8] {
        bytemuck::cast_slice_mut(&mut self.words)
    }

    /// What a kernel is told of a copy at `address`.
    pub fn at(&self, address: u64) -> RangeBuffer {
        RangeBuffer { address, ..self.shape }
    }

    pub(super) fn read(&self, gpu: Option<u32>) -> Recording {
        let slots = self.words.chunks_exact(slot_words(self.shape)).enumerate();
        // A kernel that was compiled without profiling leaves its slots as they were.
        let tracks: Vec<_> =
            slots.filter(|(_, slot)| slot[0] != 0).map(|(number, slot)| self.track(number, slot)).collect();
        let entered = || FxHashSet::from_iter(tracks.iter().flat_map(|track| &track.entries).map(|&(block, _)| block));
        let recorded = if self.persistent { entered().len() as u64 } else { self.shape.blocks };
        Recording {
            kernel: shortened(&self.signature.name),
            names: self.sites.iter().map(|site| shortened(&site.name)).collect(),
            sources: self.sites.iter().map(|site| source(&site.location)).collect(),
            gpu,
            persistent: self.persistent,
            unrecorded_blocks: self.grid.blocks().saturating_sub(recorded),
            tracks,
        }
    }

    fn track(&self, number: usize, slot: &[u64]) -> Track {
        let (head, rest) = slot.split_at(RangeBuffer::HEAD);
        let (events, tail) = rest.split_at(self.shape.events as usize);
        let stamp = |words: &[u64]| Stamp { cycle: words[0], nanosecond: words[1] };
        let (start, end) = (stamp(head), (tail[0] != 0).then(|| stamp(tail)));
        let cycles = end.map(|end| end.cycle.saturating_sub(start.cycle));
        let (ranges, entries, last_event) = pair_up(events, start.cycle, cycles.unwrap_or(u64::MAX), self.sites.len());
        let (warpgroups, [x, y, _]) = (self.warpgroups, self.grid.extents().map(u64::from));
        let block = number as u64 / warpgroups;
        let entries = if self.persistent { entries } else { vec![(block, 0)] };
        let place =
            |(number, time): (u64, u64)| ([number % x, number / x % y, number / x / y].map(|at| at as u32), time);
        Track {
            block,
            entries: entries.into_iter().map(place).collect(),
            warpgroup: (number as u64 % warpgroups) as u32,
            multiprocessor: head[2] as u32,
            start,
            end,
            cycles: cycles.unwrap_or(last_event),
            last_event,
            dropped_events: tail[2].saturating_sub(((number + 1) * slot.len() - RangeBuffer::TAIL) as u64),
            ranges,
        }
    }
}

/// The ranges of `events`, the numbers of the logical blocks that they enter with the times of that, and the time of the
/// last event. Times stay within `cycles` of `first_cycle`, even where the driver has moved a block to another
/// multiprocessor, whose counter differs.
fn pair_up(events: &[u64], first_cycle: u64, cycles: u64, names: usize) -> (Vec<Range>, Vec<(u64, u64)>, u64) {
    let (mut ranges, mut open, mut now) = (Vec::<Range>::new(), Vec::new(), 0u64);
    let (mut events, mut entries) = (events.iter().copied(), Vec::new());
    while let Some(event) = events.next() {
        let code = (event >> 32) as u32 % (1 << RangeBuffer::CODE_BITS);
        if code == 0 || code as usize >= RangeBuffer::FIRST_NAME as usize + names {
            break;
        }
        let cycle = event & u64::from(u32::MAX) | event >> (32 + RangeBuffer::CODE_BITS) << 32;
        now = now.saturating_add(cycle.wrapping_sub(first_cycle).wrapping_sub(now) & CYCLE_MASK).min(cycles);
        if code == RangeBuffer::ENTER {
            entries.extend(events.next().map(|block| (block, now)));
        } else if code != RangeBuffer::END {
            open.push(ranges.len());
            ranges.push(Range { name: code - RangeBuffer::FIRST_NAME, start: now, end: now, cut_short: false });
        } else if let Some(position) = open.pop() {
            ranges[position].end = now;
        }
    }
    for position in open {
        (ranges[position].end, ranges[position].cut_short) = (now, true);
    }
    (ranges, entries, now)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn times_go_on_where_32_and_40_bits_of_the_counter_wrap() {
        let event = |cycle: u64, code: u32| cycle & 0xffff_ffff | u64::from(code) << 32 | cycle >> 32 << 56;
        let (first, long) = ((7 << 40) - 10, 3 << 38);
        let times = [5, 20, 20 + (1 << 33), long, 2 * long];
        let events: Vec<_> = times.into_iter().zip([3, 4, 1, 4, 1]).map(|(at, code)| event(first + at, code)).collect();
        let (ranges, _, last) = pair_up(&events, first, u64::MAX, 2);
        let found: Vec<_> = ranges.iter().map(|range| (range.name, range.start, range.end, range.cut_short)).collect();
        assert_eq!(found, [(0, 5, 2 * long, true), (1, 20, times[2], false), (1, long, 2 * long, false)]);
        assert_eq!(last, 2 * long);
    }
}
