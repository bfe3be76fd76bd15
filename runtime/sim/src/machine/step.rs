//! The loop that steps a warp, and control flow.

use super::warp::{Path, Warp};
use super::{Checked, Turn};
use crate::decode::Address;
use crate::isa::{Call, Control, Op, SlotCopy};
use crate::registers::{Lanes, each_lane, first_lane};
use crate::report::FindingKind;
use crate::space::Space;

/// What becomes of the lanes that ran an instruction.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Flow {
    Next,
    /// On to the next instruction, but after others have had a turn.
    Yield,
    /// The instruction has put them wherever they belong.
    Placed,
}

impl Turn<'_, '_> {
    pub(super) fn warp(&mut self) -> &mut Warp {
        &mut self.cluster.warps[self.warp]
    }

    /// Where `address` points for `lane`.
    pub(super) fn resolve(&self, address: Address, lane: usize) -> (Space, u64) {
        address.resolve(self.cluster.warps[self.warp].registers[address.base][lane])
    }

    /// Runs up to `steps` instructions.
    pub(super) fn run(&mut self, steps: u64) -> Checked {
        let code = &self.device.program.code;
        let end = self.device.deadline.min(self.device.steps + steps);
        while let Some((Path { mut pc, lanes }, meeting)) = self.warp().take_path(code) {
            loop {
                if self.device.steps >= end {
                    self.warp().resume(pc, lanes);
                    return self.check_budget(pc, lanes);
                }
                if self.device.steps >= self.device.checkpoint && !self.device.pass_checkpoint() {
                    return self.give_way(pc, lanes);
                }
                self.device.steps += 1;
                let instruction = &code[pc as usize];
                let active = instruction.guard.map_or(lanes, |guard| lanes & guard.lanes(&self.warp().registers));
                if self.device.gives_head_starts && active != 0 && self.needs_order(&instruction.op, active) {
                    return self.give_way(pc, lanes);
                }
                match &instruction.uses {
                    Some(_) if active == 0 => {}
                    Some(uses) if self.device.options.checks => self.watch_registers(uses, pc, first_lane(active))?,
                    Some(uses) if !self.warp().late.is_empty() => self.follow_promises(uses, active)?,
                    _ => {}
                }
                pc = match &instruction.op {
                    _ if active == 0 => pc + 1,
                    Op::Control(Control::Branch(target)) if active == lanes => *target,
                    op => match self.execute(op, pc, active)? {
                        Flow::Next => pc + 1,
                        Flow::Yield => {
                            self.warp().resume(pc + 1, lanes);
                            self.warp().yield_to_others(lanes);
                            return Ok(());
                        }
                        Flow::Placed => {
                            self.warp().resume(pc + 1, lanes & !active);
                            break;
                        }
                    },
                };
                if code[pc as usize].rank >= meeting {
                    self.warp().resume(pc, lanes);
                    break;
                }
            }
        }
        Ok(())
    }

    /// Ends the cluster's turn, with `lanes` yet to run the instruction at `pc`.
    fn give_way(&mut self, pc: u32, lanes: Lanes) -> Checked {
        self.warp().resume(pc, lanes);
        self.cluster.gives_way = true;
        Ok(())
    }

    fn check_budget(&self, pc: u32, lanes: Lanes) -> Checked {
        if self.device.steps < self.device.deadline {
            return Ok(());
        }
        let mut message = format!(
            "no block ended within the step budget of {}; look for an endless loop, or raise the budget",
            self.device.options.step_budget
        );
        let awaited = self.cluster.warps[self.warp].polls.awaited();
        if let Some(name) = awaited.and_then(|(pc, address)| self.device.name_at(Space::Global, address, pc)) {
            message += &format!("; this warp last waited for {name} to change");
        }
        Err(self.finding(FindingKind::StepBudget, pc, first_lane(lanes), message))
    }

    #[inline]
    fn execute(&mut self, op: &Op, pc: u32, lanes: Lanes) -> Checked<Flow> {
        let Warp { registers, failed_waits, .. } = &mut self.cluster.warps[self.warp];
        if matches!(op, Op::Access(_) | Op::Barrier(_) | Op::SmallCopy(_) | Op::BulkCopy(_) | Op::Aligned(_)) {
            *failed_waits = 0;
        }
        if matches!(op, Op::Barrier(_) | Op::Collective(_) | Op::ClusterBarrier(_) | Op::Mbarrier(_)) {
            self.device.spend(lanes.count_ones());
        }
        match op {
            Op::Compute(compute) => compute(registers, lanes),
            Op::Hint => {}
            Op::ActiveMask(result) => registers.fill(*result, lanes, |_| lanes.into()),
            Op::Time(result) => registers.fill(*result, lanes, |_| self.device.steps),
            Op::Sleep => return Ok(Flow::Yield),
            Op::Access(access) => return self.access(access, pc, lanes),
            Op::Fence(semantics, restriction) if self.device.options.checks => {
                self.cluster.order.fence(self.warp, lanes, *semantics, *restriction)
            }
            Op::ProxyFence(spaces) if self.device.options.checks => {
                self.cluster.order.fence_proxy(&self.device.order, self.warp, lanes, *spaces)
            }
            Op::AwaitPreviousKernel if self.device.options.checks => {
                self.cluster.order.await_previous_kernel(self.warp, lanes)
            }
            Op::Fallback(op) if self.device.options.checks => self.fallback(*op, pc, lanes)?,
            Op::Fence(..) | Op::ProxyFence(_) | Op::AwaitPreviousKernel | Op::Fallback(_) => {}
            Op::Enter(block) => {
                let block = block.map(|coordinate| registers[coordinate][first_lane(lanes)] as u32);
                self.enter(block)
            }
            Op::Grouping(grouping) => self.group_copies(*grouping, lanes)?,
            Op::Mbarrier(op) => return self.mbarrier(op, pc, lanes),
            Op::SmallCopy(copy) => self.small_copy(copy, pc, lanes)?,
            Op::BulkCopy(copy) => each_lane(lanes).try_for_each(|lane| self.bulk_copy(copy, pc, lane))?,
            Op::Aligned(op) => return self.join_aligned(op, pc, lanes).map(|()| Flow::Placed),
            Op::ClusterBarrier(barrier) => return self.cluster_barrier(*barrier, pc, lanes).map(|()| Flow::Placed),
            Op::Collective(collective) => return self.join_collective(collective, pc, lanes).map(|()| Flow::Placed),
            Op::Barrier(_) => {
                self.warp().park(pc, lanes);
                return self.arrive_if_whole().map(|()| Flow::Placed);
            }
            Op::Print { format, arguments, result } => {
                each_lane(lanes).try_for_each(|lane| self.print(pc, lane, *format, *arguments, *result))?;
            }
            Op::Control(control) => return self.control(control, pc, lanes).map(|()| Flow::Placed),
        }
        Ok(Flow::Next)
    }

    fn control(&mut self, control: &Control, pc: u32, lanes: Lanes) -> Checked {
        match control {
            Control::Branch(target) => self.warp().resume(*target, lanes),
            Control::Switch { index, targets } => {
                for lane in each_lane(lanes) {
                    let index = self.warp().registers[*index][lane] as u32;
                    let Some(&target) = targets.get(index as usize) else {
                        let message = format!("`brx.idx` has {} targets, and no target {index}", targets.len());
                        return Err(self.finding(FindingKind::Trap, pc, lane, message));
                    };
                    self.warp().resume(target, 1 << lane);
                }
            }
            Control::Call(call) => {
                let Call { target, link, arguments, .. } = &**call;
                for lane in each_lane(lanes) {
                    self.warp().registers[*link][lane] = pc.into();
                    self.copy_slots(arguments, lane);
                }
                self.warp().resume(*target, lanes);
            }
            Control::Return(link) => {
                for lane in each_lane(lanes) {
                    let caller = self.warp().registers[*link][lane] as u32;
                    let program = self.device.program;
                    if let Op::Control(Control::Call(call)) = &program.code[caller as usize].op {
                        self.copy_slots(&call.results, lane);
                    }
                    self.warp().resume(caller + 1, 1 << lane);
                }
            }
            Control::Exit => {
                // The hardware waits for no lane that has exited.
                self.warp().live &= !lanes;
                self.warp().exit = Path { pc, lanes };
                self.complete_collectives()?;
                self.arrive_if_whole()?;
                if self.warp().live == 0 {
                    self.complete_barriers()?;
                    self.check_departure(pc, first_lane(lanes))?;
                }
                self.complete_cluster_barrier();
            }
            Control::Trap => {
                return Err(self.finding(FindingKind::Trap, pc, first_lane(lanes), "the kernel ran `trap`".into()));
            }
        }
        Ok(())
    }

    fn copy_slots(&mut self, copies: &[SlotCopy], lane: usize) {
        let local = self.warp().local(lane);
        copies.iter().for_each(|copy| local.copy_within(copy.from..copy.from + copy.bytes, copy.to));
    }
}
