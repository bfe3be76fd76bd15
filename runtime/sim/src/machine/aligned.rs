//! Lanes wait at an aligned instruction for their whole warp, and at some for their whole warpgroup.

use std::ops::Range;

use super::memory::Request;
use super::{Checked, Turn};
use crate::check::Touch;
use crate::isa::{Aligned, MatrixMove, Op};
use crate::registers::{Lanes, WARP_SIZE, first_lane};
use crate::report::FindingKind;
use crate::space::Space;

pub(super) const WARPGROUP_WARPS: usize = 4;

/// In a multiprocessor.
const REGISTER_FILE: u64 = 1 << 16;

impl Turn<'_, '_> {
    pub(super) fn join_aligned(&mut self, op: &Aligned, pc: u32, lanes: Lanes) -> Checked {
        self.warp().park(pc, lanes);
        if self.warp().whole_at() != Some(pc) {
            return Ok(());
        }
        let warps = self.warpgroup();
        if op.needs_warpgroup() && warps.end > self.cluster.blocks[self.rank].warps.end {
            let message = format!("`{}` needs a whole warpgroup of 128 threads", op.name());
            return Err(self.finding(FindingKind::Collective, pc, first_lane(lanes), message));
        }
        let is_whole =
            self.cluster.warps.get(warps.clone()).is_some_and(|all| all.iter().all(|warp| warp.whole_at() == Some(pc)));
        match op {
            Aligned::Move(matrices) => self.move_matrices(matrices, pc)?,
            Aligned::Product(product) => self.multiply_in_warp(product),
            Aligned::Fence => self.warp().products.fence(),
            Aligned::Commit => self.warp().products.commit(),
            Aligned::Wait(pending) => self.await_products(*pending)?,
            Aligned::Multiply(multiply) if is_whole => {
                self.multiply(multiply, pc)?;
                self.cluster.warps[warps].iter_mut().for_each(|warp| warp.unpark(Lanes::MAX));
            }
            Aligned::Registers { count, grows } if is_whole => return self.resize_registers(*count, *grows, pc),
            Aligned::Multiply(_) | Aligned::Registers { .. } => return Ok(()),
        }
        self.warp().unpark(Lanes::MAX);
        Ok(())
    }

    /// The warps of this one's warpgroup, whether or not the block has them all.
    pub(super) fn warpgroup(&self) -> Range<usize> {
        let first = self.warp - (self.warp - self.cluster.blocks[self.rank].warps.start) % WARPGROUP_WARPS;
        first..first + WARPGROUP_WARPS
    }

    /// Each eight lanes give the rows of one 8x8 matrix, and each four lanes hold one row, or column, in a register.
    fn move_matrices(&mut self, op: &MatrixMove, pc: u32) -> Checked {
        // The row of the matrix and the bit in it, for each half of a lane's register.
        let place = |matrix: usize, lane: usize, half: usize| {
            let (across, along) = (lane / 4, lane % 4 * 2 + half);
            let (row, column) = if op.transposes { (along, across) } else { (across, along) };
            (8 * matrix + row, 16 * column)
        };
        let (bases, mut rows) = (self.warp().registers[op.address.base], [0_u128; WARP_SIZE]);
        for (matrix, &reg) in op.registers.iter().enumerate().filter(|_| op.stores) {
            for (lane, half) in (0..WARP_SIZE).flat_map(|lane| [(lane, 0), (lane, 1)]) {
                let (row, bit) = place(matrix, lane, half);
                rows[row] |= u128::from((self.warp().registers[reg][lane] >> (16 * half)) as u16) << bit;
            }
        }
        let touch = if op.stores { Touch::Write } else { Touch::Read };
        let request = |lane: usize| {
            let (space, address) = op.address.resolve(bases[lane]);
            // A generic address outside shared memory stays as it is, and so is out of bounds.
            let address =
                if matches!(space, Space::Shared | Space::Cluster) { address } else { space.window() + address };
            Request { pc, lane, space: Space::Shared, address, bytes: 16, touch, strong: None }
        };
        let lanes = Lanes::MAX >> (WARP_SIZE - 8 * op.registers.len());
        self.count(lanes, request, true);
        self.device.spend(lanes.count_ones());
        self.update(lanes, request, |Request { lane, .. }, old| {
            if !op.stores {
                rows[lane] = old;
            }
            rows[lane]
        })?;
        for (matrix, &reg) in op.registers.iter().enumerate().filter(|_| !op.stores) {
            self.warp().registers.fill(reg, Lanes::MAX, |lane| {
                let [low, high] =
                    [0, 1].map(|half| place(matrix, lane, half)).map(|(row, bit)| (rows[row] >> bit) as u16);
                u64::from(high) << 16 | u64::from(low)
            });
        }
        Ok(())
    }

    /// What each thread starts with, if the entry bounds that.
    fn initial_registers(&self) -> Option<u32> {
        let bounds = &self.device.entry.bounds;
        let threads = bounds.required_threads.or(bounds.max_threads);
        let by_threads = threads
            .map(|threads| REGISTER_FILE / threads.saturating_mul(bounds.min_blocks.unwrap_or(1)).max(1) / 8 * 8);
        let declared = bounds.max_registers.map(|count| count.min(256).next_multiple_of(8));
        declared.into_iter().chain(by_threads).min().map(|count| count.min(256) as u32)
    }

    /// `setmaxnreg`, once the whole warpgroup is there. Warpgroups that ask for more wait until others have given it up.
    fn resize_registers(&mut self, count: u32, grows: bool, pc: u32) -> Checked {
        let Some(initial) = self.initial_registers() else {
            let message = "`setmaxnreg` needs a bound on the entry's registers, such as `.maxnreg`";
            return Err(self.finding(FindingKind::Collective, pc, 0, message.into()));
        };
        let (held, warps) = (self.warp().register_count.unwrap_or(initial), self.warpgroup());
        if count != held && grows != (count > held) {
            let verb = if grows { "raise" } else { "lower" };
            let message = format!("`setmaxnreg` cannot {verb} a count of {held} registers to {count}");
            return Err(self.finding(FindingKind::Collective, pc, 0, message));
        }
        if self.cluster.warps[warps.clone()].iter().any(|warp| warp.has_resized) {
            let message = "between one `setmaxnreg` and the next, the warps of a warpgroup must meet at a barrier";
            return Err(self.finding(FindingKind::Collective, pc, 0, message.into()));
        }
        self.cluster.warps[warps].iter_mut().for_each(|warp| warp.register_count = Some(held));

        let (code, block) = (&self.device.program.code, &mut self.cluster.blocks[self.rank]);
        let mut warpgroups: Vec<_> =
            self.cluster.warps[block.warps.clone()].chunks_exact_mut(WARPGROUP_WARPS).collect();
        // This one goes first, since it may give what the others wait for.
        warpgroups.rotate_left((self.warp - block.warps.start) / WARPGROUP_WARPS);
        for warps in warpgroups {
            if let Some((pc, held)) = warps[0].whole_at().zip(warps[0].register_count)
                && warps.iter().all(|warp| warp.whole_at() == Some(pc))
                && let Op::Aligned(op) = &code[pc as usize].op
                && let Aligned::Registers { count, .. } = **op
                && let Some(spare) = (block.spare_registers + held).checked_sub(count)
            {
                block.spare_registers = spare;
                for warp in warps {
                    (warp.register_count, warp.has_resized) = (Some(count), true);
                    warp.unpark(Lanes::MAX);
                }
            }
        }
        Ok(())
    }
}
