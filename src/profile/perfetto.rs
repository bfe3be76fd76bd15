//! Chrome's trace format. A multiprocessor is a process, and its threads are the warpgroups of each place that a block
//! can take in it.

use std::collections::BTreeMap;

use serde::ser::{SerializeSeq, Serializer};
use serde::{Serialize, ser::SerializeStruct};
use serde_json::json;

use super::clock::Clock;
use super::records::{Recording, Track};

/// The most that a block has.
const WARPGROUPS: usize = 8;
const NANOSECONDS_BETWEEN_LAUNCHES: u64 = 1000;

pub(super) fn trace(recordings: &[Recording]) -> String {
    serde_json::to_string(&Trace(recordings)).expect("a trace holds only strings and finite numbers")
}

struct Trace<'a>(&'a [Recording]);

impl Serialize for Trace<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let launch = |recording: &Recording| {
            json!({
                "kernel": recording.kernel,
                "clock": if recording.gpu.is_some() { "gpu" } else { "simulated instructions" },
                "dropped_events": recording.dropped_events(),
                "unrecorded_blocks": recording.unrecorded_blocks,
            })
        };
        let mut trace = serializer.serialize_struct("Trace", 3)?;
        trace.serialize_field("displayTimeUnit", "ns")?;
        trace.serialize_field("otherData", &json!({ "launches": self.0.iter().map(launch).collect::<Vec<_>>() }))?;
        trace.serialize_field("traceEvents", &Events(self.0))?;
        trace.end()
    }
}

/// They are written as they are made, since there may be millions.
struct Events<'a>(&'a [Recording]);

#[derive(Serialize)]
struct Slice<'a> {
    ph: &'static str,
    name: &'a str,
    pid: usize,
    tid: usize,
    ts: f64,
    dur: f64,
    args: Details<'a>,
}

#[derive(Default, Serialize)]
struct Details<'a> {
    cycles: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    source: Option<&'a str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    block: Option<[u32; 3]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    warpgroup: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    dropped_events: Option<u64>,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    cut_short: bool,
}

impl Serialize for Events<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let mut events = serializer.serialize_seq(None)?;
        let mut pids: BTreeMap<_, _> = (self.0.iter())
            .flat_map(|recording| recording.tracks.iter().map(|track| ((recording.gpu, track.multiprocessor), 0)))
            .collect();
        for (number, (&(gpu, multiprocessor), pid)) in (1..).zip(&mut pids) {
            *pid = number;
            let device = gpu.map_or("simulator".into(), |ordinal| format!("GPU {ordinal}"));
            let name = format!("{device}, SM {multiprocessor:03}");
            events
                .serialize_element(&json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}}))?;
        }

        // Perfetto takes a thread's number to be unique among all processes, and no process's.
        let (mut tids, mut begins) = (BTreeMap::new(), 0u64);
        for recording in self.0 {
            let (clock, mut ends) = (Clock::new(&recording.tracks), begins);
            for (place, track) in places(&recording.tracks) {
                let pid = pids[&(recording.gpu, track.multiprocessor)];
                let fresh = pids.len() + 1 + tids.len() * WARPGROUPS;
                let (first, named) = tids.entry((pid, place)).or_insert((fresh, [false; WARPGROUPS]));
                let tid = *first + track.warpgroup as usize;
                if !std::mem::replace(&mut named[track.warpgroup as usize], true) {
                    let args = json!({ "name": format!("place {place}, warpgroup {}", track.warpgroup) });
                    let label = json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": args});
                    events.serialize_element(&label)?;
                }
                let time = |cycles| begins.saturating_add(clock.time(track, cycles));
                for (name, [start, end], details) in slices(recording, track) {
                    let [ts, dur] = [time(start), time(end) - time(start)].map(|nanoseconds| nanoseconds as f64 / 1e3);
                    let args = Details { cycles: end - start, ..details };
                    events.serialize_element(&Slice { ph: "X", name, pid, tid, ts, dur, args })?;
                }
                ends = ends.max(time(track.cycles));
            }
            begins = ends.saturating_add(NANOSECONDS_BETWEEN_LAUNCHES);
        }
        events.end()
    }
}

/// The warpgroup's time in each logical block, its ranges, and the time in which it dropped events. Each comes before those within it.
fn slices<'a>(recording: &'a Recording, track: &'a Track) -> Vec<(&'a str, [u64; 2], Details<'a>)> {
    let runs = track.runs().map(|(block, span)| {
        (&*recording.kernel, span, Details { block, warpgroup: Some(track.warpgroup), ..Details::default() })
    });
    let ranges = track.ranges.iter().map(|range| {
        let source = Some(&*recording.sources[range.name as usize]);
        let details = Details { source, cut_short: range.cut_short, ..Details::default() };
        (&*recording.names[range.name as usize], [range.start, range.end], details)
    });
    let dropped = (track.dropped_events > 0).then(|| {
        let details = Details { dropped_events: Some(track.dropped_events), ..Details::default() };
        ("(buffer full)", [track.last_event, track.cycles], details)
    });
    let mut slices: Vec<_> = runs.chain(ranges).chain(dropped).collect();
    slices.sort_by_key(|&(_, [start, _], _)| start);
    slices
}

/// Gives each block the first place in its multiprocessor that earlier blocks have left.
fn places(tracks: &[Track]) -> Vec<(usize, &Track)> {
    let start = |block: &[Track]| block.iter().map(|track| track.start.cycle).min();
    let end = |block: &[Track]| block.iter().map(|track| track.start.cycle.saturating_add(track.cycles)).max();
    let mut blocks: Vec<_> =
        tracks.chunk_by(|a, b| (a.block, a.multiprocessor) == (b.block, b.multiprocessor)).collect();
    blocks.sort_by_key(|block| (block[0].multiprocessor, start(block)));
    let mut placed = Vec::new();
    for neighbours in blocks.chunk_by(|a, b| a[0].multiprocessor == b[0].multiprocessor) {
        let mut taken_until = Vec::new();
        for &block in neighbours {
            let place = taken_until.iter().position(|&until| until <= start(block)).unwrap_or(taken_until.len());
            taken_until.resize(taken_until.len().max(place + 1), None);
            taken_until[place] = end(block);
            placed.extend(block.iter().map(|track| (place, track)));
        }
    }
    placed
}
