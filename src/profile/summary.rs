//! A table of where the cycles went.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::Profiler;
use super::records::Recording;

impl fmt::Display for Profiler {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.recordings().iter().try_for_each(|recording| table(recording, f))
    }
}

fn table(recording: &Recording, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    // Ranges of one name share the row of the first, which lists all their lines.
    let mut named = BTreeMap::<&str, (u32, BTreeSet<&str>)>::new();
    for (position, (name, source)) in (0..).zip(recording.names.iter().zip(&recording.sources)) {
        named.entry(name).or_insert((position, BTreeSet::new())).1.insert(source);
    }
    let first: Vec<_> = recording.names.iter().map(|name| named[&**name].0).collect();
    // By warpgroup and name, a count and a sum of cycles. No name stands for the whole of a logical block.
    let mut rows = BTreeMap::<(u32, Option<u32>), (u64, f64)>::new();
    // By warpgroup, the cycles in which no event was dropped.
    let mut observed = BTreeMap::<u32, f64>::new();
    for track in &recording.tracks {
        let seen = if track.dropped_events > 0 { track.last_event } else { track.cycles };
        *observed.entry(track.warpgroup).or_default() += seen as f64;
        let whole = track.ranges.iter().filter(|range| !range.cut_short);
        let runs = track.runs().map(|(_, [start, end])| (None, end - start));
        for (name, cycles) in whole.map(|range| (Some(first[range.name as usize]), range.end - range.start)).chain(runs)
        {
            let (count, sum) = rows.entry((track.warpgroup, name)).or_default();
            (*count, *sum) = (*count + 1, *sum + cycles as f64);
        }
    }
    let unit = if recording.gpu.is_some() { "cycles" } else { "simulated instructions" };
    writeln!(f, "`{}`, in {unit}:", recording.kernel.escape_debug())?;
    writeln!(f, "warpgroup      count        mean   share  range")?;
    for ((warpgroup, name), (count, sum)) in rows {
        let (share, name) = match name.map(|name| &*recording.names[name as usize]) {
            Some(name) => {
                let sources = Vec::from_iter(named[name].1.iter().copied()).join(", ");
                (100.0 * sum / observed[&warpgroup].max(1.0), format!("{name} ({sources})"))
            }
            None => (100.0, "(kernel)".into()),
        };
        let (mean, name) = (sum / count as f64, name.escape_debug());
        writeln!(f, "{warpgroup:>9} {count:>10} {mean:>11.0} {share:>6.1}%  {name}")?;
    }
    if let dropped @ 1.. = recording.dropped_events() {
        writeln!(f, "{dropped} events were dropped: allow more ranges, or record fewer blocks")?;
    }
    if let blocks @ 1.. = recording.unrecorded_blocks {
        writeln!(f, "{}{blocks} blocks were not recorded", if recording.persistent { "" } else { "the last " })?;
    }
    Ok(())
}
