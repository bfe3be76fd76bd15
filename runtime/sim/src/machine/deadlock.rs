//! Says who waits for whom, in a block in which no one can run.

use super::Device;
use super::block::Block;
use super::warp::{Path, Warp};
use crate::isa::Op;
use crate::registers::{Lanes, each_lane, first_lane};
use crate::report::{Finding, FindingKind};

/// None if no one waits, because all have exited.
pub(super) fn describe(device: &Device<'_>, block: &Block) -> Option<Finding> {
    let code = &device.program.code;
    let mut parked: Vec<(usize, &Warp, Path)> = block
        .warps
        .iter()
        .enumerate()
        .flat_map(|(number, warp)| warp.parked.iter().map(move |path| (number, warp, *path)))
        .collect();
    // A warp that is at odds with itself is the likelier cause, and the rest only wait for it.
    parked
        .sort_by_key(|(_, warp, path)| (warp.waits_at.is_some(), matches!(code[path.pc as usize].op, Op::Barrier(_))));
    let mut waits = parked.into_iter().map(|(number, warp, path)| {
        let lane = first_lane(path.lanes);
        let barrier = warp.waits_at.and_then(|name| Some((name, block.barriers.phase(name)?)));
        let wait = match (&code[path.pc as usize].op, barrier) {
            (Op::Collective(collective), _) => {
                let (name, mask) = (collective.kind.name(), warp.registers[collective.mask][lane] as Lanes);
                format!(
                    "at `{name}` with mask {mask:#010x}, for lanes {}",
                    ranges(warp.party(code, collective, lane).1)
                )
            }
            (_, Some((name, phase))) => {
                let others = block.warps.iter().enumerate().filter(|(_, other)| other.waits_at != Some(name));
                let (exited, elsewhere) = others.fold((0, 0), |(exited, elsewhere), (number, other)| {
                    if other.live == 0 { (exited | 1 << number, elsewhere) } else { (exited, elsewhere | 1 << number) }
                });
                let absent = [(elsewhere, "wait elsewhere"), (exited, "have exited")]
                    .into_iter()
                    .filter(|&(warps, _)| warps != 0);
                let absent: String =
                    absent.map(|(warps, state)| format!("; warps {} {state}", ranges(warps))).collect();
                format!("at barrier {name}, which has {} of its {} warps{absent}", phase.arrived, phase.needed(block))
            }
            _ => {
                let at_barriers = warp.parked.iter().filter(|path| matches!(code[path.pc as usize].op, Op::Barrier(_)));
                format!(
                    "at a barrier, for lanes {}",
                    ranges(at_barriers.fold(warp.live, |rest, path| rest & !path.lanes))
                )
            }
        };
        (
            device.site(block.number, number, lane, path.pc),
            format!("lanes {} of warp {number} wait {wait}", ranges(path.lanes)),
        )
    });
    let (site, first) = waits.next()?;
    Some(Finding { kind: FindingKind::Deadlock, message: format!("deadlock: {first}"), site, notes: waits.collect() })
}

/// A set as `0-3, 7`.
fn ranges(set: u32) -> String {
    let (firsts, lasts) = (each_lane(set & !(set << 1)), each_lane(set & !(set >> 1)));
    let range = |(first, last)| if first == last { format!("{first}") } else { format!("{first}-{last}") };
    firsts.zip(lasts).map(range).collect::<Vec<_>>().join(", ")
}
