//! The loads that could go through shared memory ahead of their use, and the rings that they become.
//!
//! Invariant: a tile's value is used only after the op that fetches it, in that op's block, so a stage can stand for it.
//!
//! ```mlir
//! %w = mgpu.load %weights            // feeds the product, through arithmetic
//! %y = arith.sitofp %w
//! %c = vector.contract %x, %y, %sum
//! ```

use mgpu_dialect::{
    Function, WARPGROUP_LANES,
    ir::{Op, Space, Value},
    ops::{Alloc, Arith, If, IntPredicate, Kind, Load, Ring, RingFill, RingRelease, RingTake, Upstream, WarpgroupId},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Intervals, Product, Trace, Transfer, is_argument, plan_tma, repeats, shape_of};

/// A tile of global memory: an `mgpu.load`, or an `mgpu.copy` into a buffer that is only loaded whole.
#[derive(Clone)]
pub struct Tile<'m> {
    pub op: Op<'m>,
    pub source: Value<'m>,
    pub fill: Option<Value<'m>>,
    pub loads: Vec<Op<'m>>,
    /// The first product that it is, or goes into, a factor of.
    pub product: Option<Op<'m>>,
}

impl<'m> Tile<'m> {
    /// In the order of the text.
    pub fn all(kernel: Function<'m>) -> Vec<Self> {
        let ops = kernel.0.descendants();
        let mut feeds = FxHashMap::default();
        for &op in ops.iter().rev() {
            let vectors = op.operands().into_iter().filter(|operand| operand.ty().is_vector());
            if let Some(product) = Product::of(op) {
                feeds.extend(product.contract.factors().map(|factor| (factor, op)));
            } else if let Some(&product) = op.results().first().and_then(|result| feeds.get(result))
                && Kind::of(op).is_pure()
                && Kind::of(op) != Kind::Upstream(Upstream::Contract)
            {
                feeds.extend(vectors.map(|operand| (operand, product)));
            }
        }
        let tile = |op| {
            let (source, fill, loads) = match Kind::of(op) {
                Kind::Load(load) if op.result(0).ty().is_vector() => (load.view(), load.fill(), vec![op]),
                Kind::Copy(copy) => (copy.from(), copy.fill(), only_loads(op, copy.to())?),
                _ => return None,
            };
            let product = loads.iter().find_map(|load| feeds.get(&load.result(0)).copied());
            let is_global = source.ty().as_ref()?.space == Space::Global;
            is_global.then_some(Self { op, source, fill, loads, product })
        };
        ops.into_iter().filter_map(tile).collect()
    }

    pub fn bytes(&self) -> i64 {
        let bits = shape_of(self.source).iter().product::<i64>() * i64::from(self.source.element().stored_bits());
        (bits + 1023) / 1024 * 128
    }

    /// Its copy into a buffer that is not yet made.
    pub fn transfer(&self) -> Transfer<'m> {
        Transfer { fill: self.fill, ..Transfer::between(self.op, self.source, None) }
    }

    pub fn suits_tma(&self, kernel: Function<'m>, intervals: &Intervals<'m>) -> bool {
        kernel.target().limits().tma && plan_tma(kernel, intervals, &self.transfer(), None).is_ok()
    }

    /// Whether one block fetches it again and again.
    pub fn is_repeated(&self) -> bool {
        self.op.ancestors().any(repeats)
    }
}

/// The other users of the buffer that `copy` fills, if they all load it whole and follow the copy in its block.
fn only_loads<'m>(copy: Op<'m>, buffer: Value<'m>) -> Option<Vec<Op<'m>>> {
    buffer.defining_op().and_then(Alloc::of).filter(|alloc| alloc.over().is_none())?;
    let users = buffer.uses().into_iter().map(|(user, _)| user).filter(|&user| user != copy);
    let follows = |&user: &Op<'m>| {
        let outer = in_block_of(copy, user);
        Load::of(user).is_some() && std::iter::successors(copy.next(), |op| op.next()).any(|op| Some(op) == outer)
    };
    Some(Vec::from_iter(users))
        .filter(|loads| !loads.is_empty() && loads.iter().all(follows) && !shape_of(buffer).is_empty())
}

/// `op`, or the op around it, that stands in the block of `sibling`.
pub fn in_block_of<'m>(sibling: Op<'m>, op: Op<'m>) -> Option<Op<'m>> {
    [op].into_iter().chain(op.ancestors()).find(|outer| outer.block() == sibling.block())
}

/// One use of a ring as `mgpu-stage-operands` makes it: a step is filled, taken at once, and released, in the one stage that
/// its warpgroups have. A ring's uses are in blocks that are [apart](are_apart).
#[derive(Clone, Copy)]
pub struct PlainRing<'m> {
    pub ring: Ring<'m>,
    pub fill: RingFill<'m>,
    /// The fill, or the branch in which the first warpgroup makes it for all.
    pub site: Op<'m>,
    pub take: RingTake<'m>,
    pub release: RingRelease<'m>,
}

impl<'m> PlainRing<'m> {
    /// All uses of the ring `op`, if each is plain.
    pub fn uses(kernel: Function<'m>, op: Op<'m>) -> Option<Vec<Self>> {
        let ring = Ring::of(op).filter(|it| it.turns().or(it.arrivals()).is_none() && it.multicast().is_none())?;
        let users: Vec<_> = op.result(0).uses().into_iter().map(|(user, _)| user).collect();
        let fills = users.iter().rev().copied().filter_map(RingFill::of);
        let uses: Vec<_> = fills.map(|fill| Self::at(kernel, ring, fill)).collect::<Option<_>>()?;
        let is_own = |buffer: &Value<'m>| {
            buffer.uses().len() == 1 && buffer.defining_op().is_some_and(|it| it.operand_count() == 0)
        };
        let is_plain = users.len() == 3 * uses.len()
            && uses.iter().enumerate().all(|(i, a)| uses[..i].iter().all(|b| are_apart(a.site, b.site)))
            && op.parent() == Some(kernel.0)
            && ring.buffers().iter().all(is_own);
        Some(uses).filter(|uses| is_plain && !uses.is_empty())
    }

    fn at(kernel: Function<'m>, ring: Ring<'m>, fill: RingFill<'m>) -> Option<Self> {
        let site =
            if ring.consumers().is_some() { fill.0.parent().filter(|&it| is_for_the_first(it))? } else { fill.0 };
        let is_own = |op: &Op<'m>| op.operands() == [fill.ring(), fill.step()];
        let take = site.next().filter(is_own).and_then(RingTake::of)?;
        let release = std::iter::successors(take.0.next(), |op| op.next()).filter(is_own).find_map(RingRelease::of)?;
        let warpgroups = kernel.threads() / WARPGROUP_LANES;
        let has_one_stage = match ring.consumers() {
            Some(consumers) => consumers as i64 == warpgroups && ring.stages() == 1,
            None if warpgroups == 1 => ring.stages() == 1,
            None => ring.stages() == warpgroups && fill.step().defining_op().and_then(WarpgroupId::of).is_some(),
        };
        has_one_stage.then_some(Self { ring, fill, site, take, release })
    }
}

/// Whether neither op's block holds the other, as in two loops that follow one another. What one block takes is then
/// released before the other starts, so they can share a ring.
pub fn are_apart<'m>(a: Op<'m>, b: Op<'m>) -> bool {
    in_block_of(a, b).is_none() && in_block_of(b, a).is_none()
}

/// Whether `op` is a branch with one op, which only the first warpgroup runs.
pub fn is_for_the_first(op: Op<'_>) -> bool {
    let Some(branch) = If::of(op).filter(|it| it.else_block().is_none() && it.then_block().ops().len() == 2) else {
        return false;
    };
    matches!(Arith::defining(branch.condition()), Some((Arith::CmpI, test))
        if IntPredicate::of(test) == IntPredicate::Eq
            && test.operand(0).defining_op().and_then(WarpgroupId::of).is_some()
            && test.operand(1).as_integer() == Some(0))
}

/// Whether one warpgroup runs the kernel, and nothing in it would tell if several shared the work.
pub fn is_block_code(kernel: Function<'_>) -> bool {
    let suits = |op| match Kind::of(op) {
        Kind::Ring(ring) => ring.consumers().is_none() && PlainRing::uses(kernel, op).is_some(),
        Kind::RingFill(_) | Kind::RingTake(_) | Kind::RingRelease(_) | Kind::LogicalGrid(_) | Kind::EnterBlock(_) => {
            true
        }
        kind => kind.suits_blocks(),
    };
    kernel.has_block_tiles()
        && kernel.semantics() != mgpu_dialect::Semantics::Lane
        && kernel.threads() == WARPGROUP_LANES
        && kernel.0.descendants().into_iter().all(suits)
}

/// The ops of the kernel's own block that stay outside a loop over blocks, and outside roles.
pub fn set_up(kernel: Function<'_>) -> FxHashSet<Op<'_>> {
    let mut has_begun = false;
    let stays = |&op: &Op<'_>| match Kind::of(op) {
        Kind::Alloc(_) | Kind::Ring(_) | Kind::Barriers(_) | Kind::Upstream(Upstream::Constant) => true,
        Kind::AwaitPreviousKernel(_) | Kind::AdmitNextKernel(_) => !has_begun,
        kind => {
            has_begun |= !kind.is_pure();
            false
        }
    };
    kernel.body().ops().into_iter().filter(stays).collect()
}

/// Whether the columns of `view` are runs in memory. TMA needs a buffer to have the same order.
pub fn is_column_major<'m>(view: Value<'m>, intervals: &Intervals<'m>) -> bool {
    Trace::of(view).filter(|trace| is_argument(trace.root)).is_some_and(|trace| {
        let is_run = |axis| intervals.stride(trace.root, axis).constant() == Some(1);
        matches!(trace.axes[..], [.., rows, columns] if is_run(rows) && !is_run(columns))
    })
}

/// The ops that read the stage of `take`, through any view.
pub fn readers(take: RingTake<'_>) -> Vec<Op<'_>> {
    let (mut found, mut views) = (Vec::new(), take.0.results());
    while let Some(view) = views.pop() {
        for (user, _) in view.uses() {
            match user.results()[..] {
                [result] if result.ty().is_memref() => views.push(result),
                _ => found.push(user),
            }
        }
    }
    found
}
