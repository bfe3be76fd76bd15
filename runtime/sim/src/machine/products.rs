//! A warp's multiplications in flight, and the registers that they hold.
//!
//! LLVM copies accumulators between its blocks of assembly, and `ptxas` removes the copies again. So a `mov` is no
//! use of a register: its result inherits whatever is true of its source.

use std::collections::VecDeque;

use super::{Checked, Turn};
use crate::check::{Stamp, Unit};
use crate::isa::{Aligned, MAX_PENDING_GROUPS, Multiply, Op};
use crate::program::Uses;
use crate::registers::Reg;
use crate::report::{Finding, FindingKind};

#[derive(Default)]
pub(super) struct Products {
    /// In whose epochs its parts of the warpgroup's multiplications count from 1. Its wait is for those parts alone.
    slot: Option<usize>,
    issued: u32,
    /// The last multiplication of each recent group, newest first.
    groups: VecDeque<u32>,
    retired: u32,
    fences: u32,
    /// By register; those past the end have the default.
    marks: Vec<Mark>,
}

/// Each part is a number, which is 0 if there was no such event, and the position of the instruction.
#[derive(Clone, Copy, Default)]
struct Mark {
    /// The last multiplication into this register, and the last that had it in A.
    sum: (u32, u32),
    factor: (u32, u32),
    /// The first fence that follows the last write.
    write: (u32, u32),
}

impl Products {
    pub fn fence(&mut self) {
        self.fences = self.fences.saturating_add(1);
    }

    pub fn commit(&mut self) {
        self.groups.truncate(MAX_PENDING_GROUPS);
        self.groups.push_front(self.issued);
    }

    fn mark(&mut self, reg: Reg) -> &mut Mark {
        let at = reg.0 as usize;
        if self.marks.len() <= at {
            self.marks.resize(at + 1, Mark::default());
        }
        &mut self.marks[at]
    }
}

const AWAIT: &str = "wait for it with `wgmma.wait_group` first";

impl Turn<'_, '_> {
    /// Checks and notes what an instruction other than a multiplication does to registers.
    pub(super) fn watch_registers(&mut self, uses: &Uses, pc: u32, lane: usize) -> Checked {
        let products = &mut self.cluster.warps[self.warp].products;
        let (retired, fence) = (products.retired, products.fences.saturating_add(1));
        let mut result = Mark::default();
        for &reg in &uses.reads {
            let mark = products.mark(reg);
            (result.sum, result.write) = (result.sum.max(mark.sum), result.write.max(mark.write));
        }
        if !uses.is_move {
            let held = uses.writes.iter().map(|&reg| *products.mark(reg)).map(|mark| mark.sum.max(mark.factor));
            if let Some((_, holder)) = held.chain([result.sum]).find(|&(number, _)| number > retired) {
                let message =
                    format!("this use of a register is in a race with a `wgmma` that still holds it; {AWAIT}");
                return Err(self.register_race(pc, lane, message, holder, "`wgmma`"));
            }
            result = Mark { write: (fence, pc), ..Mark::default() };
        }
        uses.writes.iter().for_each(|&reg| *products.mark(reg) = result);
        Ok(())
    }

    fn register_race(&self, pc: u32, lane: usize, message: String, other: u32, what: &str) -> Box<Finding> {
        let mut finding = self.finding(FindingKind::Race, pc, lane, message);
        finding.notes.push((self.device.site(self.cluster, self.warp, lane, other), format!("that {what} is here")));
        finding
    }

    /// Lets a multiplication take its registers in all warps of the warpgroup, and gives the stamp of the first warp's
    /// reads. The others have the next slots.
    pub(super) fn issue_product(&mut self, op: &Multiply, pc: u32) -> Checked<Stamp> {
        let (warps, checks) = (self.warpgroup(), self.device.options.checks);
        let Products { slot, issued, .. } = self.cluster.warps[warps.start].products;
        let slot = slot.unwrap_or_else(|| self.cluster.order.add_slots(warps.len()));
        let number = issued.saturating_add(1);
        for warp in warps.clone().filter(|_| checks) {
            Turn::new(self.device, self.cluster, warp).take_registers(op, pc, number)?;
        }
        for (own, warp) in (slot..).zip(&mut self.cluster.warps[warps]) {
            (warp.products.slot, warp.products.issued) = (Some(own), number);
        }
        Ok(Stamp { unit: Unit::Matrix, slot, epoch: number })
    }

    fn take_registers(&mut self, op: &Multiply, pc: u32, number: u32) -> Checked {
        let code = &self.device.program.code;
        let warp = &mut self.cluster.warps[self.warp];
        let (products, accumulates) = (&mut warp.products, op.accumulates.lanes(&warp.registers) != 0);
        if products.fences == 0 {
            let message = "a warp's first `wgmma.mma_async` needs a `wgmma.fence` before it";
            return Err(self.finding(FindingKind::Asynchronous, pc, 0, message.into()));
        }
        let has_same_shape = |other: u32| match &code[other as usize].op {
            Op::Aligned(other) => {
                matches!(&**other, Aligned::Multiply(other) if (other.columns, other.sum) == (op.columns, op.sum))
            }
            _ => false,
        };
        let (retired, fences) = (products.retired, products.fences);
        let sums = op.accumulator.iter().map(|&reg| (reg, true));
        for (reg, is_sum) in sums.chain(op.a.registers().iter().map(|&reg| (reg, false))) {
            let mark = products.mark(reg);
            let Mark { sum: (producer, producer_pc), write: (fence, write_pc), .. } = *mark;
            if producer > retired && !(is_sum && has_same_shape(producer_pc)) {
                let message =
                    format!("this `wgmma` is in a race with another that still holds one of its registers; {AWAIT}");
                return Err(self.register_race(pc, 0, message, producer_pc, "`wgmma`"));
            }
            if fence > fences && (accumulates || !is_sum) {
                let message =
                    "this `wgmma` is in a race with a write of one of its registers; put a `wgmma.fence` between them";
                return Err(self.register_race(pc, 0, message.into(), write_pc, "write"));
            }
            if is_sum {
                *mark = Mark { sum: (number, pc), ..Mark::default() };
            } else {
                mark.factor = (number, pc);
            }
        }
        Ok(())
    }

    pub(super) fn await_products(&mut self, pending: usize) -> Checked {
        let products = &mut self.cluster.warps[self.warp].products;
        if let Some(&number) = products.groups.get(pending)
            && let Some(slot) = products.slot.filter(|_| number > products.retired)
        {
            products.retired = number;
            if !self.device.options.checks {
                return self.end_products(number);
            }
            let stamp = Stamp { unit: Unit::Matrix, slot, epoch: number };
            self.cluster.order.await_product(self.warp, stamp);
        }
        Ok(())
    }
}
