//! With checks off, a multiplication reads shared memory and writes its accumulator only when it ends.
//!
//! Meanwhile a `mov` may take the accumulator elsewhere, as `products` explains, and the result must follow it.

use std::collections::VecDeque;

use super::{Checked, Turn};
use crate::check::Stamp;
use crate::isa::{Aligned, FactorSource, Multiply, Op};
use crate::program::Uses;
use crate::registers::{Lanes, Reg, Registers, Row};

/// More multiplications than these are not in flight in one warpgroup.
const MAX_PRODUCTS: usize = 256;

/// The number of a multiplication, and a position in its accumulator.
type Promise = (u32, u32);

/// The warps of a warpgroup all have the same multiplications here.
#[derive(Default)]
pub(super) struct LateProducts {
    /// Oldest first.
    queue: VecDeque<Product>,
    /// By register, the result that it is to get. Empty if the queue is.
    promised: Vec<Option<Promise>>,
}

struct Product {
    pc: u32,
    stamp: Stamp,
    /// As they were at the issue, the accumulator first.
    operands: Vec<(Reg, Row, Option<Promise>)>,
}

impl LateProducts {
    pub fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    /// Gives the results of `done` to the registers and the later multiplications that wait for them.
    fn deliver(&mut self, done: &Product, registers: &mut Registers) {
        let keep = |promise: &mut Option<Promise>, row: &mut Row| {
            if let Some((_, at)) = promise.take_if(|&mut (number, _)| number == done.stamp.epoch) {
                *row = done.operands[at as usize].1;
            }
        };
        (0..).zip(&mut self.promised).for_each(|(reg, promise)| keep(promise, &mut registers[Reg(reg)]));
        let later = self.queue.iter_mut().flat_map(|product| &mut product.operands);
        later.for_each(|(_, row, promise)| keep(promise, row));
        if self.queue.is_empty() {
            self.promised.clear();
        }
    }
}

impl Turn<'_, '_> {
    pub(super) fn defer_product(&mut self, op: &Multiply, pc: u32, stamp: Stamp) -> Checked {
        let factors = [&op.a, &op.b].into_iter().flat_map(|factor| match &factor.source {
            FactorSource::Descriptor(reg) => std::slice::from_ref(reg),
            FactorSource::Registers(fragment) => fragment,
        });
        let named = op.accumulator.iter().chain(factors).chain([&op.accumulates.reg]);
        let warps = self.warpgroup();
        for warp in &mut self.cluster.warps[warps] {
            let LateProducts { queue, promised } = &mut warp.late;
            promised.resize(self.device.program.register_count as usize, None);
            let operands = named.clone().map(|&reg| (reg, warp.registers[reg], promised[reg.0 as usize])).collect();
            queue.push_back(Product { pc, stamp, operands });
            (0..).zip(&op.accumulator).for_each(|(at, reg)| promised[reg.0 as usize] = Some((stamp.epoch, at)));
        }
        if self.warp().late.queue.len() > MAX_PRODUCTS { self.end_products(u32::MAX) } else { Ok(()) }
    }

    /// Notes what an instruction other than a multiplication does to registers that await results.
    pub(super) fn follow_promises(&mut self, uses: &Uses, lanes: Lanes) -> Checked {
        let promised = &mut self.warp().late.promised;
        let promise = match (&uses.reads[..], &uses.writes[..]) {
            _ if !uses.is_move => None,
            ([], _) if lanes == Lanes::MAX => None,
            ([source], [_]) if lanes == Lanes::MAX => promised[source.0 as usize],
            // A promise is for a whole register in all lanes.
            (reads, writes) if reads.iter().chain(writes).any(|reg| promised[reg.0 as usize].is_some()) => {
                return self.end_products(u32::MAX);
            }
            _ => None,
        };
        uses.writes.iter().for_each(|reg| promised[reg.0 as usize] = promise);
        Ok(())
    }

    /// Runs the warpgroup's multiplications up to number `last`.
    pub(super) fn end_products(&mut self, last: u32) -> Checked {
        let (code, warps) = (&self.device.program.code, self.warpgroup());
        while let Some(&Product { pc, stamp, .. }) = self.warp().late.queue.front()
            && stamp.epoch <= last
        {
            let mut products = Vec::new();
            // The operands go back into their registers for the time of the multiplication.
            for warp in &mut self.cluster.warps[warps.clone()] {
                let mut product = warp.late.queue.pop_front().expect("the same multiplications in each warp");
                product.operands.iter_mut().for_each(|(reg, row, _)| std::mem::swap(row, &mut warp.registers[*reg]));
                products.push(product);
            }
            if let Op::Aligned(op) = &code[pc as usize].op
                && let Aligned::Multiply(op) = &**op
            {
                self.compute_product(op, pc, stamp)?;
            }
            for (warp, mut product) in self.cluster.warps[warps.clone()].iter_mut().zip(products) {
                let operands = product.operands.iter_mut().rev();
                operands.for_each(|(reg, row, _)| std::mem::swap(row, &mut warp.registers[*reg]));
                warp.late.deliver(&product, &mut warp.registers);
            }
        }
        Ok(())
    }
}
