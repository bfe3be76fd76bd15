//! An estimate of the registers that a kernel's vectors take at each op.
//!
//! Invariant: a vector lives from its op to its last use in the text, and through every loop that uses it from outside.
//! It decides only speed.
//!
//! ```mlir
//! %a = mgpu.load ...            // %a
//! %b = vector.broadcast %a      // still %a: a broadcast has no registers of its own
//! %c = arith.addf %b, %b        // %c
//! ```

use mgpu_dialect::{
    Function, WARPGROUP_LANES,
    ir::{Block, Op, Value},
    ops::{Kind, Upstream},
};
use rustc_hash::FxHashMap;

use super::{Derived, Positions, Product, is_loop, outside_loops, product::MOST_PARTIAL_REGISTERS};

/// What `value` takes in each lane of a warpgroup that holds all of it.
pub fn registers(value: Value<'_>) -> i64 {
    let bits = value.ty().element_count() * i64::from(value.element().bits().max(8));
    (bits + 32 * WARPGROUP_LANES - 1) / (32 * WARPGROUP_LANES)
}

fn gathers(upstream: Upstream) -> bool {
    matches!(upstream, Upstream::Reduction | Upstream::MultiReduction | Upstream::Scan | Upstream::Contract)
}

pub struct Pressure<'m> {
    positions: Positions<'m>,
    /// After the op at each position.
    live: Vec<i64>,
}

impl<'m> Pressure<'m> {
    /// `size` gives the registers of a vector.
    pub fn of_kernel(kernel: Function<'m>, size: impl Fn(Value<'m>) -> i64) -> Self {
        Self::new(kernel, size, false)
    }

    /// What the kernel needs so as not to spill. Short of registers, ptxas also loads a few elements at a time.
    pub fn least(kernel: Function<'m>, size: impl Fn(Value<'m>) -> i64) -> Self {
        Self::new(kernel, size, true)
    }

    fn new(kernel: Function<'m>, size: impl Fn(Value<'m>) -> i64, runs_have_loads: bool) -> Self {
        let ops = kernel.0.descendants();
        let (positions, derived) = (Positions::of(&ops), Derived::among(&ops));
        let (mut owners, mut lives) = (FxHashMap::default(), FxHashMap::<Value<'m>, (usize, usize)>::default());
        for (position, &op) in ops.iter().enumerate() {
            let kind = Kind::of(op);
            for (i, operand) in op.operands().into_iter().enumerate() {
                let owner = owners.get(&operand).copied().unwrap_or(operand);
                let Some((_, last)) = lives.get_mut(&owner) else { continue };
                let outermost = outside_loops(owner, op);
                // A product needs its factors until it ends, and so beside its result.
                let is_factor = i < 2 && matches!(kind, Kind::Wgmma(_) | Kind::Upstream(Upstream::Contract));
                // A branch that only hands a value on does not keep it alive through the others.
                let branch =
                    op.parent().filter(|&parent| !is_loop(parent) && op.block().and_then(Block::first_op) == Some(op));
                *last = match branch {
                    _ if outermost != op => positions.end(outermost),
                    Some(branch) if kind == Kind::Upstream(Upstream::Terminator) => positions.start(branch),
                    _ => position + usize::from(is_factor),
                }
                .max(*last);
            }
            let renames = matches!(
                kind,
                Kind::Pin(_) | Kind::Upstream(Upstream::Broadcast | Upstream::ShapeCast | Upstream::Transpose)
            );
            let results = op.results().into_iter().map(|result| (result, positions.end(op) - 1));
            let arguments = op.blocks().into_iter().flat_map(|block| {
                let start = block.first_op().map_or(position, |first| positions.start(first) - 1);
                block.arguments().into_iter().map(move |argument| (argument, start))
            });
            for (value, start) in results.chain(arguments).filter(|(value, _)| value.ty().is_vector()) {
                if renames {
                    owners.insert(value, owners.get(&op.operand(0)).copied().unwrap_or(op.operand(0)));
                } else if !derived.contains(value) {
                    lives.insert(value, (start, start));
                }
            }
        }
        let mut live = vec![0; ops.len() + 1];
        for (value, (first, last)) in lives {
            live[first] += size(value);
            live[last] -= size(value);
        }
        // A promoted product has its own sums, or half of them, beside those that it adds to.
        for (position, &op) in ops.iter().enumerate() {
            if Product::of(op).is_some_and(Product::is_promoted) && op.operand(2).as_constant().is_none() {
                let whole = size(op.result(0));
                let partial = if whole > MOST_PARTIAL_REGISTERS { whole / 2 } else { whole };
                live[position] += partial;
                live[position + 1] -= partial;
            }
        }
        (1..live.len()).for_each(|position| live[position] += live[position - 1]);
        // A run of arithmetic works through its tiles a few elements at a time, and so needs no more than its two ends.
        let is_in_run = |op: &Op<'m>| {
            let kind = Kind::of(*op);
            matches!(kind, Kind::Saturate(_) | Kind::Iota(_) | Kind::Random(_) | Kind::ElementwisePtx(_))
                || matches!(kind, Kind::Pin(_))
                || kind.is_range_edge()
                || runs_have_loads && matches!(kind, Kind::Index(_) | Kind::Load(_))
                || matches!(kind, Kind::Upstream(it) if it.is_pure() && !gathers(it))
        };
        ops.iter().skip(1).zip(&mut live).filter(|(next, _)| is_in_run(next)).for_each(|(_, live)| *live = 0);
        Self { positions, live }
    }

    pub fn peak(&self) -> i64 {
        self.live.iter().copied().max().unwrap_or(0)
    }

    /// At `op` and in its regions.
    pub fn peak_within(&self, op: Op<'m>) -> i64 {
        self.live[self.positions.start(op)..self.positions.end(op)].iter().copied().max().unwrap_or(0)
    }
}
