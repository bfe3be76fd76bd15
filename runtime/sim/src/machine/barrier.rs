//! The named barriers of a block. They count whole warps, each of which arrives once all its live lanes have.

use std::sync::Arc;

use super::aligned::WARPGROUP_WARPS;
use super::cluster::Cluster;
use super::warp::Warp;
use super::{Checked, Turn};
use crate::check::Clock;
use crate::isa::{Barrier, Op};
use crate::registers::{Lanes, WARP_SIZE, each_lane, first_lane};
use crate::report::FindingKind;

const BARRIERS: usize = 16;
const MAX_WARPS: usize = 32;

/// The barriers at which some warp has arrived.
#[derive(Default)]
pub(super) struct Barriers(Vec<Phase>);

/// One barrier between two completions.
#[derive(Default)]
pub(super) struct Phase {
    name: usize,
    /// The warps to wait for; none for all that have not exited.
    expected: Option<usize>,
    pub arrived: usize,
    /// By warp of the block, the lanes that have arrived.
    lanes: [Lanes; MAX_WARPS],
    clock: Clock,
    votes: u32,
    true_votes: u32,
}

impl Barriers {
    pub fn phase(&self, name: usize) -> Option<&Phase> {
        self.0.iter().find(|phase| phase.name == name)
    }
}

impl Phase {
    pub fn needed(&self, warps: &[Warp]) -> usize {
        self.expected.unwrap_or_else(|| warps.iter().filter(|warp| warp.live != 0).count())
    }
}

/// The name and the thread count that a lane gives.
type Operands = (u32, Option<u32>);

impl Turn<'_, '_> {
    /// Lets the warp arrive if all its live lanes wait at a barrier.
    pub(super) fn arrive_if_whole(&mut self) -> Checked {
        let code = &self.device.program.code;
        let warp = &self.cluster.warps[self.warp];
        let barriers = warp.parked.iter().filter_map(|path| match &code[path.pc as usize].op {
            Op::Barrier(barrier) => Some((&**barrier, *path)),
            _ => None,
        });
        let parked = barriers.clone().fold(0, |lanes, (_, path)| lanes | path.lanes);
        let Some((first, leader)) = barriers.clone().next().filter(|_| parked == warp.live) else { return Ok(()) };
        let operands = |barrier: &Barrier, lane: usize| -> Operands {
            (
                warp.registers[barrier.name][lane] as u32,
                barrier.threads.map(|threads| warp.registers[threads][lane] as u32),
            )
        };
        let agreed = operands(first, first_lane(leader.lanes));
        let mut true_votes = 0;
        for (barrier, path) in barriers {
            let is_apart = path.pc != leader.pc && (barrier.aligned || first.aligned || barrier.waits != first.waits);
            if let Some(lane) = each_lane(path.lanes).find(|&lane| is_apart || operands(barrier, lane) != agreed) {
                let message =
                    "the lanes of a warp diverge at a barrier: all must reach the same one, with the same operands";
                let mut finding = self.finding(FindingKind::Collective, path.pc, lane, message.into());
                let other = self.device.site(self.cluster, self.warp, first_lane(leader.lanes), leader.pc);
                finding.notes.push((other, "other lanes wait here".into()));
                return Err(finding);
            }
            true_votes |= barrier.tally.map_or(0, |(_, vote, _)| vote.lanes(&warp.registers) & path.lanes);
        }
        self.arrive(agreed, first.waits, true_votes)
            .map_err(|message| self.finding(FindingKind::Collective, leader.pc, first_lane(leader.lanes), message))?;
        self.complete_barriers()
    }

    fn arrive(&mut self, (name, threads): Operands, waits: bool, true_votes: Lanes) -> Result<(), String> {
        let Cluster { warps, blocks, order, .. } = &mut *self.cluster;
        let block = &mut blocks[self.rank];
        let (name, all, Barriers(phases)) = (name as usize, block.warps.len(), &mut block.barriers);
        if name >= BARRIERS {
            return Err(format!("a block has barriers 0 to {}, and no barrier {name}", BARRIERS - 1));
        }
        let expected = match threads.map(|threads| threads as usize) {
            Some(0) if waits => None,
            Some(threads) if threads == 0 || !threads.is_multiple_of(WARP_SIZE) => {
                return Err(format!(
                    "the thread count of a barrier is a positive multiple of {WARP_SIZE}, not {threads}"
                ));
            }
            threads => threads.map(|threads| threads / WARP_SIZE),
        };
        let at = phases.iter().position(|phase| phase.name == name).unwrap_or_else(|| {
            phases.push(Phase { name, expected, ..Phase::default() });
            phases.len() - 1
        });
        let (phase, warp) = (&mut phases[at], &mut warps[self.warp]);
        let [theirs, ours] = [phase.expected, expected].map(|warps| warps.unwrap_or(all) * WARP_SIZE);
        if theirs != ours {
            return Err(format!(
                "this warp expects {ours} threads at barrier {name}, but an earlier one expects {theirs}"
            ));
        }
        phase.arrived += 1;
        phase.lanes[self.warp - block.warps.start] |= warp.live;
        phase.votes += warp.live.count_ones();
        phase.true_votes += true_votes.count_ones();
        if self.device.options.checks {
            // Lanes that have exited count as arrived, and so what they did is past too.
            order.release(self.warp, warp.present, &mut phase.clock);
        }
        if waits {
            warp.waits_at = Some(name);
        } else {
            warp.unpark(warp.live);
        }
        Ok(())
    }

    /// Frees the warps at each barrier that has all its arrivals.
    pub(super) fn complete_barriers(&mut self) -> Checked {
        let Cluster { warps, blocks, order, .. } = &mut *self.cluster;
        let (block, checks) = (&mut blocks[self.rank], self.device.options.checks);
        let warps = &mut warps[block.warps.clone()];
        while let Some(at) = block.barriers.0.iter().position(|phase| phase.arrived >= phase.needed(warps)) {
            let phase = block.barriers.0.swap_remove(at);
            let is_for_all = phase.expected.is_none_or(|expected| expected == warps.len());
            let deserters = |at: usize| warps[at].present & !warps[at].live & !phase.lanes[at];
            if checks
                && is_for_all
                && let Some(absent) = (0..warps.len()).find(|&at| deserters(at) != 0)
                && let Some(waiter) = warps.iter().position(|warp| warp.waits_at == Some(phase.name))
            {
                let (first, path, lanes) = (block.warps.start, warps[waiter].parked[0], deserters(absent));
                let waiter = (first + waiter, first_lane(path.lanes), path.pc);
                return Err(self.desertion("a barrier of the whole block", waiter, first + absent, lanes));
            }
            let clock = Arc::new(phase.clock);
            for (number, warp) in
                block.warps.clone().zip(&mut *warps).filter(|(_, warp)| warp.waits_at == Some(phase.name))
            {
                for path in &warp.parked {
                    if let Op::Barrier(barrier) = &self.device.program.code[path.pc as usize].op
                        && let Some((tally, _, result)) = barrier.tally
                    {
                        let value = tally.result(phase.true_votes, phase.votes);
                        warp.registers.fill(result, path.lanes, |_| value);
                    }
                }
                if checks {
                    order.adopt(number, warp.live, &clock);
                }
                let warpgroup = (number - block.warps.start) / WARPGROUP_WARPS * WARPGROUP_WARPS;
                warp.has_resized &= phase.lanes[warpgroup..][..WARPGROUP_WARPS].contains(&0);
                warp.waits_at = None;
                warp.unpark(warp.live);
            }
        }
        Ok(())
    }
}
