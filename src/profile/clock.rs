//! One time base for a launch.
//!
//! Each multiprocessor counts cycles from an origin and at a rate of its own. The GPU's timer is the same for all, but
//! too coarse and too slow for a range. So a line through a multiprocessor's first and last stamp ties the two.

use rustc_hash::FxHashMap;

use super::records::{Stamp, Track};

/// Over fewer nanoseconds, the timer's steps would spoil a rate, and that of all multiprocessors together is taken.
const LEAST_SPAN: u64 = 10_000;

pub(super) struct Clock {
    /// For each multiprocessor, its first stamp and its nanoseconds in a cycle.
    lines: FxHashMap<u32, (Stamp, f64)>,
    origin: u64,
}

impl Clock {
    pub fn new(tracks: &[Track]) -> Self {
        let mut ends = FxHashMap::<u32, [Stamp; 2]>::default();
        for track in tracks {
            let [first, last] = ends.entry(track.multiprocessor).or_insert([track.start; 2]);
            *first = std::cmp::min_by_key(*first, track.start, |stamp| stamp.cycle);
            *last = std::cmp::max_by_key(*last, track.end.unwrap_or(track.start), |stamp| stamp.cycle);
        }
        let span =
            |[first, last]: [Stamp; 2]| [last.nanosecond.saturating_sub(first.nanosecond), last.cycle - first.cycle];
        let total = [0, 1].map(|part| ends.values().map(|&ends| span(ends)[part]).fold(0, u64::saturating_add));
        let rate = |span: [u64; 2]| if span.contains(&0) { 1.0 } else { span[0] as f64 / span[1] as f64 };
        let line = |ends: [Stamp; 2]| (ends[0], rate(if span(ends)[0] < LEAST_SPAN { total } else { span(ends) }));
        Self {
            lines: ends.iter().map(|(&multiprocessor, &ends)| (multiprocessor, line(ends))).collect(),
            origin: ends.values().map(|[first, _]| first.nanosecond).min().unwrap_or(0),
        }
    }

    /// The nanoseconds since the start of the launch, `cycles` after the start of `track`.
    pub fn time(&self, track: &Track, cycles: u64) -> u64 {
        let (first, rate) = self.lines[&track.multiprocessor];
        let cycles = (track.start.cycle - first.cycle).saturating_add(cycles);
        (first.nanosecond - self.origin).saturating_add((cycles as f64 * rate).round() as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn counters_of_other_origins_and_rates_give_one_time() {
        const NOW: u64 = 1_800_000_000_000_000_000;
        let track = |multiprocessor, cycle, after, cycles, nanoseconds| Track {
            block: 0,
            entries: Vec::new(),
            warpgroup: 0,
            multiprocessor,
            start: Stamp { cycle, nanosecond: NOW + after },
            end: Some(Stamp { cycle: cycle + cycles, nanosecond: NOW + after + nanoseconds }),
            cycles,
            last_event: 0,
            dropped_events: 0,
            ranges: Vec::new(),
        };
        // The timer did not step at all during the last.
        let tracks = [track(0, 77, 0, 40_000, 20_000), track(1, 1 << 50, 1000, 32_000, 20_000), track(2, 5, 64, 18, 0)];
        let clock = Clock::new(&tracks);
        let times = [(0, 10_000), (1, 6400), (2, 18)].map(|(track, cycles)| clock.time(&tracks[track], cycles));
        assert_eq!(times, [5000, 5000, 74]);
    }
}
