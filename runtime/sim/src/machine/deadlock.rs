//! Says who waits for whom, in a cluster in which no one can run.

use super::Device;
use super::aligned::WARPGROUP_WARPS;
use super::cluster::{Block, Cluster};
use super::warp::{Path, Warp};
use crate::isa::{Aligned, Op};
use crate::registers::{Lanes, each_lane, first_lane};
use crate::report::{Finding, FindingKind, Site};
use crate::space::Space;

/// None if no one waits, because all have exited.
pub(super) fn describe(device: &Device<'_>, cluster: &Cluster) -> Option<Finding> {
    let code = &device.program.code;
    let mut parked: Vec<(usize, &Warp, Path)> = cluster
        .warps
        .iter()
        .enumerate()
        .flat_map(|(number, warp)| warp.parked.iter().map(move |path| (number, warp, *path)))
        .collect();
    // A warp that is at odds with itself is the likelier cause, and those at barriers only wait for the rest.
    parked.sort_by_key(|(_, warp, path)| {
        let op = &code[path.pc as usize].op;
        (matches!(op, Op::ClusterBarrier(_)), warp.waits_at.is_some(), matches!(op, Op::Barrier(_)))
    });
    let waits = parked.into_iter().map(|(number, _, path)| {
        let block = &cluster.blocks[number / device.block_warps()];
        let site = device.site(cluster, number, first_lane(path.lanes), path.pc);
        let wait = explain(device, cluster, block, site.warp as usize, path);
        (site, path, wait)
    });
    let mut waits = by_warpgroup(&waits.collect::<Vec<_>>()).into_iter();
    let (site, first) = waits.next()?;
    Some(Finding { kind: FindingKind::Deadlock, message: format!("deadlock: {first}"), site, notes: waits.collect() })
}

/// Says who waits, in one line for a warpgroup whose lanes all wait alike.
fn by_warpgroup(waits: &[(Site, Path, String)]) -> Vec<(Site, String)> {
    let warpgroup = |site: &Site| site.warp as usize / WARPGROUP_WARPS;
    let alike = waits.chunk_by(|(a, a_path, a_wait), (b, b_path, b_wait)| {
        (a.block, warpgroup(a), a_path.pc, a_path.lanes, a_wait)
            == (b.block, warpgroup(b), b_path.pc, b_path.lanes, b_wait)
    });
    let lines = alike.flat_map(|warps| match warps {
        [(site, Path { lanes: Lanes::MAX, .. }, wait), ..] if warps.len() == WARPGROUP_WARPS => {
            vec![(site.clone(), format!("warpgroup {} waits {wait}", warpgroup(site)))]
        }
        _ => Vec::from_iter(warps.iter().map(|(site, path, wait)| {
            (site.clone(), format!("lanes {} of warp {} wait {wait}", ranges(path.lanes), site.warp))
        })),
    });
    lines.collect()
}

/// What `path` of the block's warp `number` waits for.
fn explain(device: &Device<'_>, cluster: &Cluster, block: &Block, number: usize, path: Path) -> String {
    let (code, warps, lane) = (&device.program.code, &cluster.warps[block.warps.clone()], first_lane(path.lanes));
    let warp = &warps[number];
    let barrier = warp.waits_at.and_then(|name| Some((name, block.barriers.phase(name)?)));
    match (&code[path.pc as usize].op, barrier) {
        (Op::Collective(collective), _) => {
            let (name, mask) = (collective.kind.name(), warp.registers[collective.mask][lane] as Lanes);
            format!("at `{name}` with mask {mask:#010x}, for lanes {}", ranges(warp.party(code, collective, lane).1))
        }
        (Op::Mbarrier(op), _) => {
            let (_, address) = op.address.resolve(warp.registers[op.address.base][lane]);
            let state = cluster.mbarriers.get(&address).map(|state| state.describe(device.arrival_units(address)));
            let state = state.map(|state| format!(", {state}")).unwrap_or_default();
            format!("at {}{state}", device.name_barrier(Space::Shared, address, path.pc))
        }
        (Op::ClusterBarrier(_), _) => {
            let is_absent = |warp: &Warp| warp.live & !warp.arrived_in_cluster != 0;
            let absent = members(&cluster.blocks, |_, block| cluster.warps[block.warps.clone()].iter().any(is_absent));
            format!("at the cluster's barrier, for threads of its blocks {}", ranges(absent))
        }
        (Op::Aligned(op), _) => {
            let is_partner = |other: usize| other / WARPGROUP_WARPS == number / WARPGROUP_WARPS;
            let absent = members(warps, |other, warp| is_partner(other) && warp.whole_at() != Some(path.pc));
            let wanted = match **op {
                _ if path.lanes != Lanes::MAX => format!("lanes {}", ranges(!path.lanes)),
                Aligned::Registers { count, .. } if absent == 0 => {
                    let (held, spare) = (warp.register_count.unwrap_or(0), block.spare_registers);
                    format!("{count} registers; they have {held}, and other warpgroups have given up {spare}")
                }
                _ => format!("warps {}", ranges(absent)),
            };
            format!("at `{}`, for {wanted}", op.name())
        }
        (_, Some((name, phase))) => {
            let elsewhere = members(warps, |_, other| other.live != 0 && other.waits_at != Some(name));
            let absent = [(elsewhere, "wait elsewhere"), (members(warps, |_, other| other.live == 0), "have exited")];
            let absent = absent.into_iter().filter(|&(warps, _)| warps != 0);
            let absent: String = absent.map(|(warps, state)| format!("; warps {} {state}", ranges(warps))).collect();
            let needed = phase.needed(warps);
            // An author who has other names for memory did not choose the barrier's number either.
            let barrier = match device.labels {
                [] => format!("barrier {name}"),
                _ if needed == WARPGROUP_WARPS && needed < warps.len() => "a barrier of the warpgroup".into(),
                _ => "a barrier of the block".into(),
            };
            format!("at {barrier}, which has {} of its {needed} warps{absent}", phase.arrived)
        }
        _ => {
            let elsewhere = warp.live & !warp.parked_at(code, |op| matches!(op, Op::Barrier(_)));
            format!("at a barrier, for lanes {}", ranges(elsewhere))
        }
    }
}

/// The set of the positions at which `keep` holds.
fn members<T>(items: &[T], keep: impl Fn(usize, &T) -> bool) -> u32 {
    items.iter().enumerate().fold(0, |set, (at, item)| set | u32::from(keep(at, item)) << at)
}

/// A set as `0-3, 7`.
pub(super) fn ranges(set: u32) -> String {
    let (firsts, lasts) = (each_lane(set & !(set << 1)), each_lane(set & !(set >> 1)));
    let range = |(first, last)| if first == last { format!("{first}") } else { format!("{first}-{last}") };
    firsts.zip(lasts).map(range).collect::<Vec<_>>().join(", ")
}
