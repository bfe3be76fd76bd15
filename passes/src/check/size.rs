//! Refuses a kernel whose code would be too large once helpers are inlined and vectors are unrolled into registers.

use mgpu_dialect::{
    Diagnostic, Function, Semantics, WARPGROUP_LANES,
    attributes::read,
    ir::{Block, Editor, Op, Value},
    ops::{Kind, Upstream},
};
use rustc_hash::FxHashMap;

/// The limit on the estimate below. Compiling that many instructions takes some gigabytes of memory.
const MAX_INSTRUCTIONS: u64 = 8_000_000;

pub fn check_unrolled(editor: &Editor<'_>) -> Result<(), Diagnostic> {
    let bodies = Function::all(editor).into_iter().map(|function| (function.name(), function.body())).collect();
    let mut estimate = Estimate { bodies, helpers: FxHashMap::default() };
    for kernel in Function::kernels(editor) {
        let count = estimate.of_block(kernel.body(), kernel.semantics());
        if count > MAX_INSTRUCTIONS {
            let message = format!(
                "with its helpers inlined and its vectors unrolled, `@{}` has about {count} instructions; the limit is \
                 {MAX_INSTRUCTIONS}",
                kernel.name()
            );
            return Err(kernel.0.error(message).help("repeat work with a loop that is not unrolled, on smaller tiles"));
        }
    }
    Ok(())
}

struct Estimate<'m> {
    bodies: FxHashMap<String, Block<'m>>,
    helpers: FxHashMap<(String, Semantics), u64>,
}

impl<'m> Estimate<'m> {
    fn of_block(&mut self, block: Block<'m>, semantics: Semantics) -> u64 {
        block.ops().into_iter().map(|op| self.of_op(op, semantics)).fold(0, u64::saturating_add)
    }

    fn of_helper(&mut self, name: String, semantics: Semantics) -> u64 {
        let key = (name, semantics);
        if let Some(&count) = self.helpers.get(&key) {
            return count;
        }
        let count = self.of_block(self.bodies[&key.0], semantics);
        self.helpers.insert(key, count);
        count
    }

    fn of_op(&mut self, op: Op<'m>, semantics: Semantics) -> u64 {
        if let Some(callee) = Function::callee(op) {
            return self.of_helper(callee, semantics);
        }
        let lanes = if semantics == Semantics::Lane { 1 } else { WARPGROUP_LANES as u64 };
        let per_lane = |value: Value<'m>| (value.ty().element_count() as u64).div_ceil(lanes);
        let most = |values: Vec<Value<'m>>| values.into_iter().map(per_lane).max().unwrap_or(1);
        let (made, kind) = (most(op.results()), Kind::of(op));
        let elements = made.max(most(op.operands()));
        let inner = if matches!(kind, Kind::Inline(_)) { Semantics::Lane } else { semantics };
        let within = op.blocks().into_iter().map(|block| self.of_block(block, inner)).fold(0, u64::saturating_add);
        match kind {
            // In lane code it is unrolled into M x N x K multiplications.
            Kind::Upstream(Upstream::Contract) if semantics == Semantics::Lane => {
                op.operands().into_iter().map(per_lane).product::<u64>().isqrt()
            }
            // It only names a register.
            Kind::Upstream(Upstream::Extract) if op.operand_count() == 1 => made,
            Kind::Reduce(_) => within.saturating_mul(elements + 7),
            Kind::Scan(_) => within.saturating_mul(2 * elements + 14),
            Kind::Random(_) => 16 * elements,
            Kind::Sort(_) | Kind::BitonicSort(_) => {
                let count = read(op, "axis").map_or(1, |axis: usize| op.result(0).shape()[axis]);
                // A lane that holds all of a vector picks each element of a result from all its registers.
                let is_in_one_lane = elements == op.operand(0).ty().element_count() as u64;
                let picked = op.results().iter().map(|it| it.ty().element_count() as u64).sum::<u64>();
                2 * elements * (u64::from(count.ilog2() + 2).pow(2) + picked * u64::from(is_in_one_lane))
            }
            Kind::Load(_) | Kind::Store(_) | Kind::Atomic(_) | Kind::Print(_) => 16 * elements,
            Kind::Upstream(Upstream::Arith(arith)) if arith.is_math() && !arith.is_fma() => 32 * elements,
            _ => within.saturating_add(elements),
        }
    }
}
