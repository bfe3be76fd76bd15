//! Lanes wait at a collective until all that its mask names have come.

use std::sync::Arc;

use super::deadlock::ranges;
use super::warp::Warp;
use super::{Checked, Turn};
use crate::check::Clock;
use crate::isa::{Collective, CollectiveKind, Op};
use crate::program::Instruction;
use crate::registers::{Lanes, WARP_SIZE, each_lane, first_lane, lanes_where};
use crate::report::{Finding, FindingKind};

impl Warp {
    /// The collectives at which lanes wait.
    fn collectives<'c>(&self, code: &'c [Instruction]) -> impl Iterator<Item = (&'c Collective, Lanes)> {
        self.parked.iter().filter_map(|path| match &code[path.pc as usize].op {
            Op::Collective(collective) => Some((&**collective, path.lanes)),
            _ => None,
        })
    }

    /// The lanes that wait for the same thing as `lane` does at `collective`, and those that have yet to come.
    pub(super) fn party(&self, code: &[Instruction], collective: &Collective, lane: usize) -> (Lanes, Lanes) {
        let mask = self.registers[collective.mask][lane] as Lanes;
        let alike = self.collectives(code).filter(|(other, _)| other.kind == collective.kind);
        let members = alike.fold(0, |members, (other, lanes)| {
            let masks = &self.registers[other.mask];
            members | lanes_where(lanes, |lane| masks[lane] as Lanes == mask)
        });
        (members, mask & self.live & !members)
    }
}

impl Turn<'_, '_> {
    pub(super) fn join_collective(&mut self, collective: &Collective, pc: u32, lanes: Lanes) -> Checked {
        let masks = &self.cluster.warps[self.warp].registers[collective.mask];
        if let Some(lane) = each_lane(lanes).find(|&lane| masks[lane] >> lane & 1 == 0) {
            let (name, mask) = (collective.kind.name(), masks[lane] as Lanes);
            let message = format!("lane {lane} runs `{name}`, but its mask {mask:#010x} does not name it");
            return Err(self.finding(FindingKind::Collective, pc, lane, message));
        }
        self.warp().park(pc, lanes);
        self.complete_collectives()
    }

    /// Lanes of `warp` have exited, and `lane` of warp `waiter` needs them at the collective or barrier at `pc`.
    #[cold]
    pub(super) fn desertion(
        &self,
        what: &str,
        (waiter, lane, pc): (usize, usize, u32),
        warp: usize,
        lanes: Lanes,
    ) -> Box<Finding> {
        let exit = self.cluster.warps[warp].exit;
        let last = if lanes & exit.lanes == 0 { exit.lanes } else { lanes & exit.lanes };
        let other = self.device.site(self.cluster, warp, first_lane(last), exit.pc);
        let message = format!(
            "threads diverge at {what}: lanes {} of warp {} exit without reaching it; all must reach it, or none",
            ranges(lanes),
            other.warp
        );
        let (site, notes) = (self.device.site(self.cluster, waiter, lane, pc), vec![(other, "lanes exit here".into())]);
        Box::new(Finding { kind: FindingKind::Collective, message, site, notes })
    }

    /// Runs each collective whose lanes have all come.
    pub(super) fn complete_collectives(&mut self) -> Checked {
        let code = &self.device.program.code;
        let warp = &mut self.cluster.warps[self.warp];
        let mut considered = 0;
        loop {
            let next = warp.collectives(code).find(|(_, lanes)| lanes & !considered != 0);
            let Some((collective, lanes)) = next else { return Ok(()) };
            let lane = first_lane(lanes & !considered);
            let (members, missing) = warp.party(code, collective, lane);
            considered |= members;
            if missing != 0 {
                continue;
            }
            let (mask, exited) = (warp.registers[collective.mask][lane] as Lanes, warp.present & !warp.live);
            if self.device.options.checks && mask & exited != 0 {
                let what = format!("`{}` with mask {mask:#010x}", collective.kind.name());
                let pc = warp.parked.iter().find(|path| path.lanes >> lane & 1 == 1).map_or(0, |path| path.pc);
                return Err(self.desertion(&what, (self.warp, lane, pc), self.warp, mask & exited));
            }
            let mut inputs = [0; WARP_SIZE];
            warp.collectives(code).for_each(|(part, lanes)| part.gather(&warp.registers, lanes & members, &mut inputs));
            for path in warp.parked.iter().filter(|path| path.lanes & members != 0) {
                if let Op::Collective(part) = &code[path.pc as usize].op {
                    part.deliver(&mut warp.registers, path.lanes & members, members, &inputs);
                }
            }
            warp.unpark(members);
            // The other collectives exchange registers, and promise nothing about memory.
            if collective.kind == CollectiveKind::Sync && self.device.options.checks {
                let mut clock = Clock::default();
                self.cluster.order.release(self.warp, members, &mut clock);
                self.cluster.order.adopt(self.warp, members, &Arc::new(clock));
            }
        }
    }
}
