//! `mgpu-strip`: what does not fit in a block's registers is done in loops over strips.
//!
//! Invariant: the same values, but for the order of reductions, and the same first fault.
//!
//! ```mlir
//! %x = mgpu.load %row : vector<131072xf32>     %top = scf.for ... { the greatest of a strip of %row, and of %top }
//! %top = vector.reduction <maxnumf>, %x        scf.for ... {
//! %y = arith.subf %x, (broadcast %top)           %x = mgpu.load (a strip of %row)
//! mgpu.store %y, %to                             mgpu.store (%x - %top), (a strip of %to)
//!                                              }
//! ```
//!
//! Each round cuts one dimension, of the ops of one block that follow from its largest value.

mod cutting;
mod emit;
mod remade;
mod schedule;
mod totals;

use std::cmp::Reverse;

use mgpu_artifact::Choice;
use mgpu_dialect::{
    Function, Semantics,
    ir::{Block, Editor, Op, Pass, Value},
    ops::{BitonicSort, Contract, Kind},
};
use rustc_hash::FxHashSet;

use self::{cutting::Cutting, remade::Remade, schedule::Schedule};
use crate::{
    analysis::{Budget, Intervals, Precedence, Pressure, Product, is_loop, registers, tile_shape},
    rewrite::erase_leftovers,
};

pub static PASS: Pass = Pass {
    name: "mgpu-strip",
    summary: "Do what does not fit in a block's registers in loops over strips",
    run: |editor| {
        let kernels = Function::kernels(editor).into_iter();
        kernels.filter(|kernel| kernel.semantics() == Semantics::Block).for_each(|kernel| run(editor, kernel));
        Ok(())
    },
};

const MOST_WARPGROUPS: i64 = 4;
/// Rounds times ops: each round looks at the whole kernel.
const MOST_WORK: usize = 1 << 20;
/// Of a lane in a strip without products, for its largest value and for all that are alive at once.
const STRIP_REGISTERS: i64 = 32;
const LIVE_REGISTERS: i64 = 80;
/// A factor of up to 128 KiB is read from shared memory, and a strip of one along K has 32 KiB. As registers of one warpgroup.
const STAGED_REGISTERS: i64 = 256;
const STAGED_STRIP_REGISTERS: i64 = 64;
/// With fewer rows or columns, a product loads too much for its work. So one round stops there, and the next cuts across.
const PRODUCT_SIDE: i64 = 128;
/// Rows of a strip that are shorter waste most of each sector.
const ROW_BITS: i64 = 512;
/// The trips that a loop is taken to have.
const USUAL_TRIPS: i64 = 16;

/// It completes "this is not done in strips, because ...".
type Reason = &'static str;

/// What is known of a kernel in one round.
struct Survey<'m> {
    kernel: Function<'m>,
    intervals: Intervals<'m>,
    precedence: Precedence<'m>,
    remade: Remade<'m>,
    sizes: Sizes<'m>,
}

/// Registers are counted as those of each lane if one warpgroup held everything.
struct Sizes<'m> {
    warpgroups: i64,
    room: i64,
    /// The factors that will be read from shared memory.
    staged: FxHashSet<Value<'m>>,
}

impl<'m> Sizes<'m> {
    fn of_kernel(kernel: Function<'m>, ops: &[Op<'m>]) -> Self {
        let room = |warpgroups| Budget::plain(kernel, warpgroups).tile_registers() * warpgroups;
        let (warpgroups, room) = match kernel.pins().get(Choice::Warpgroups).map(i64::from) {
            None if suits_one_warpgroup(ops) && !kernel.facts().grid.is_some_and(|grid| grid.few) => {
                (1, room(MOST_WARPGROUPS) / MOST_WARPGROUPS)
            }
            pinned => (pinned.unwrap_or(MOST_WARPGROUPS), room(pinned.unwrap_or(MOST_WARPGROUPS))),
        };
        let factors = ops.iter().copied().filter_map(Product::of).flat_map(|product| product.factors);
        let loaded =
            factors.filter_map(|factor| factor.load()).flat_map(|(load, chain)| chain.into_iter().chain([load.0]));
        let staged = loaded.map(|op| op.result(0)).filter(|&value| registers(value) <= STAGED_REGISTERS).collect();
        Self { warpgroups, room, staged }
    }

    fn of(&self, value: Value<'m>) -> i64 {
        if value.ty().is_vector() && !self.staged.contains(&value) { registers(value) } else { 0 }
    }

    /// Each warpgroup holds all of a value that they cannot share equally, such as a row of 50257. Its strips they can.
    fn as_shared(&self, value: Value<'m>) -> i64 {
        let shape = if value.ty().is_vector() { value.shape() } else { Vec::new() };
        let divides = |parts: &i64| shape.iter().any(|extent| extent % parts == 0);
        self.of(value) * self.warpgroups / (1..=self.warpgroups).rfind(divides).unwrap_or(1)
    }
}

/// Whether the kernel picks a few elements from single lines. Further warpgroups would only repeat its sorting networks,
/// so a multiprocessor is better filled with four blocks of one.
fn suits_one_warpgroup(ops: &[Op<'_>]) -> bool {
    let tiles = ops.iter().flat_map(|op| op.results()).filter(|value| value.ty().is_vector());
    let longest = tiles.map(|value| value.ty().element_count()).max().unwrap_or(0);
    let is_one_short_line = |sort: &BitonicSort<'_>| {
        let count = sort.0.operand(0).ty().element_count();
        count == sort.0.operand(0).shape()[sort.axis()]
            && 8 * count <= longest
            && sort.words().into_iter().map(registers).sum::<i64>() <= STRIP_REGISTERS
    };
    let sorts = Vec::from_iter(ops.iter().copied().filter_map(BitonicSort::of));
    !sorts.is_empty() && sorts.iter().all(is_one_short_line) && !ops.iter().any(|&op| Contract::of(op).is_some())
}

/// How one round cuts one block.
struct Strips<'m> {
    cutting: Cutting<'m>,
    schedule: Schedule<'m>,
    /// Of a strip, in the cutting's units. The last may be shorter.
    length: i64,
}

fn run<'m>(editor: &Editor<'m>, kernel: Function<'m>) {
    let mut work = 0;
    loop {
        let ops = kernel.0.descendants();
        let sizes = Sizes::of_kernel(kernel, &ops);
        let all: i64 = ops.iter().flat_map(|op| op.results()).map(|value| sizes.as_shared(value)).sum();
        // A loop's arguments and results count apart.
        if 2 * all <= sizes.room.min(STAGED_REGISTERS) {
            return;
        }
        let seeds = seeds(kernel, &ops, &sizes);
        let Some(&(_, largest)) = seeds.iter().min_by_key(|&&(_, seed)| Reverse(sizes.of(seed))) else { return };
        work += ops.len() * seeds.len();
        let precedence = Precedence::of_kernel(kernel);
        let (intervals, remade) = (Intervals::of_kernel(kernel), Remade::among(&ops, &precedence));
        let survey = Survey { kernel, intervals, precedence, remade, sizes };
        let mut reason = None;
        let attempt = |&(block, seed): &(Block<'m>, Value<'m>)| {
            survey.choose(block, seed).inspect_err(|why| reason = reason.or((seed == largest).then_some(*why))).ok()
        };
        let Some(strips) = seeds.iter().filter(|_| work <= MOST_WORK).find_map(attempt) else {
            let op = largest.defining_op().or_else(|| largest.block()?.parent_op()).expect("an op");
            let (ty, reason) = (largest.ty(), reason.unwrap_or("the kernel is too large"));
            return editor.report(
                op.remark(format!("registers will spill: this `{ty}` is not done in strips, because {reason}")),
            );
        };
        let op = largest.defining_op().unwrap_or(kernel.0);
        editor.report(op.remark(format!("a `{}` exceeds the registers, and is computed in strips", largest.ty())));
        emit::rewrite(editor, &survey, &strips);
        erase_leftovers(editor, kernel);
    }
}

/// Each block in which the registers overflow, with its largest value there. Outer blocks come first, since strips
/// around a loop shrink all that it holds.
fn seeds<'m>(kernel: Function<'m>, ops: &[Op<'m>], sizes: &Sizes<'m>) -> Vec<(Block<'m>, Value<'m>)> {
    let pressure = Pressure::least(kernel, |value| sizes.as_shared(value));
    let seed = |block: Block<'m>| {
        let values = block.ops().into_iter().flat_map(|op| {
            let is_crowded = pressure.peak_within(op) > sizes.room || overfills_shared_memory(op);
            // A constant takes no registers, but storing it takes code for each element.
            let is_stored = op.result_count() == 0;
            let own = op.results().into_iter().filter(|result| result.is_used() && result.as_constant().is_none());
            let values = own.chain(op.operands());
            values.filter(move |&value| {
                is_crowded || (is_stored || value.as_constant().is_none()) && sizes.as_shared(value) > sizes.room
            })
        });
        let largest = values.min_by_key(|&value| (Reverse(sizes.of(value)), value.as_constant().is_some()));
        Some((block, largest.filter(|&value| sizes.of(value) > 0)?))
    };
    let holders = ops.iter().filter(|&&op| matches!(Kind::of(op), Kind::Upstream(_)));
    [kernel.body()].into_iter().chain(holders.flat_map(|op| op.blocks())).filter_map(seed).collect()
}

/// A contraction that the tensor cores cannot take puts both factors there.
fn overfills_shared_memory(op: Op<'_>) -> bool {
    let by_lanes = Contract::of(op).filter(|_| Product::of(op).is_none());
    by_lanes.is_some_and(|contract| contract.factors().into_iter().map(registers).sum::<i64>() > STAGED_REGISTERS)
}

impl<'m> Survey<'m> {
    /// The cheapest way to cut `seed`, or else why its longest dimension cannot be.
    fn choose(&self, block: Block<'m>, seed: Value<'m>) -> Result<Strips<'m>, Reason> {
        let shape = seed.shape();
        let attempt = |dim, with_others| {
            let cutting = Cutting::from(self, block, (seed, dim), with_others)?;
            let (length, schedule) = (self.length(&cutting)?, Schedule::of(self, &cutting)?);
            Ok(Strips { cutting, schedule, length })
        };
        let attempts: Vec<Result<_, Reason>> =
            (0..shape.len()).map(|dim| attempt(dim, true).or_else(|_| attempt(dim, false))).collect();
        let rank = |(dim, attempt): &(usize, Result<Strips<'m>, Reason>)| match attempt {
            Ok(strips) => (false, strips.cost(&self.remade)),
            Err(_) => (true, -shape[*dim]),
        };
        attempts.into_iter().enumerate().min_by_key(rank).map_or(Err("it has no dimension"), |(_, attempt)| attempt)
    }

    /// The longest strip that fits, as a power of two of the cutting's units.
    fn length(&self, cutting: &Cutting<'m>) -> Result<i64, Reason> {
        let Sizes { warpgroups, room, .. } = self.sizes;
        let size = |value| if cutting.held(value).is_some() { self.sizes.of(value) } else { 0 };
        let live = Pressure::of_kernel(self.kernel, size).peak();
        let largest = cutting
            .cut_values()
            .filter(|(value, _)| value.ty().is_vector())
            .map(|(value, _)| registers(value))
            .max()
            .unwrap_or(0);
        if 4 * live.max(largest) <= room {
            return Err("other values fill the registers");
        }
        let products: Vec<_> = cutting.cuts.iter().filter(|(op, _)| Contract::of(**op).is_some()).collect();
        let limits = match products.iter().any(|(_, cut)| cut.crosses) {
            true => [(live, room), (largest, STAGED_STRIP_REGISTERS)],
            false if !products.is_empty() => [(live, room), (largest, room)],
            false => {
                let reductions = cutting.cuts.iter().filter(|(op, cut)| cut.crosses && totals::can_fold(**op));
                let folded = reductions
                    .map(|(op, _)| totals::folded_registers(*op))
                    .fold([0; 2], |[a, b], size| [a.max(size), b.max(a.min(size))]);
                [
                    (live.max(largest) + folded[0] + folded[1], LIVE_REGISTERS * warpgroups),
                    (largest, STRIP_REGISTERS * warpgroups),
                ]
            }
        };
        let fitting = limits.map(|(need, limit)| cutting.units * limit / need.max(1)).into_iter().min().unwrap_or(1);
        let sides = products.iter().filter_map(|(op, cut)| Some(op.result(0).shape()[cut.results[0]?]));
        let least = sides.filter(|&side| side > PRODUCT_SIDE).map(|side| cutting.units * PRODUCT_SIDE / side).max();
        Ok(1 << fitting.max(least.unwrap_or(1)).clamp(1, cutting.units - 1).ilog2())
    }
}

impl<'m> Strips<'m> {
    /// The elements that all loops compute, with what each strip repeats.
    fn cost(&self, remade: &Remade<'m>) -> i64 {
        let Self { cutting, length, .. } = self;
        let of_op = |op: Op<'m>| {
            let Some(tile) = op.results().into_iter().chain(op.operands()).find(|value| value.ty().is_vector()) else {
                return 0;
            };
            let repeats = match cutting
                .cuts
                .get(&op)
                .and_then(|cut| cut.results.iter().chain(&cut.operands).find_map(|dim| *dim))
            {
                None if op.result_count() == 0 || !op.blocks().is_empty() || remade.contains(tile, cutting.block) => 0,
                None => cutting.units / length,
                Some(dim) => {
                    let shape = tile_shape(tile);
                    let is_access = matches!(Kind::of(op), Kind::Load(_) | Kind::Store(_)) && dim + 1 == shape.len();
                    let bits = || shape[dim] / cutting.units * length * i64::from(tile.element().bits());
                    if is_access { (4 * ROW_BITS / bits()).clamp(4, 64) / 4 } else { 1 }
                }
            };
            let loops = op.ancestors().take_while(|&outer| Some(outer) != cutting.block.parent_op());
            tile.ty().element_count()
                * repeats
                * USUAL_TRIPS.pow(loops.filter(|&outer| is_loop(outer)).take(3).count() as u32)
        };
        let ops = self.schedule.loops.iter().flat_map(|the_loop| &the_loop.ops);
        ops.flat_map(|&op| op.with_descendants()).map(of_op).sum()
    }
}
