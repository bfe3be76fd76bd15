//! Which lanes of a warp reach an op together.
//!
//! The hardware's own mask may lack lanes that are merely late, and a reduction waits for each lane that its mask names.
//! So the lanes vote in front of each branch around the op, and in front of each trip of a loop that some may leave early.

use mgpu_dialect::{
    Diagnostic, Element, Emitter, Function,
    attributes::Combining,
    ir::{Block, Op, Value},
    ops::{Arith, For, If, IndexSwitch, IntPredicate, Kind, Upstream, While},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Importer, Rewritten, collectives::WHOLE_WARP};
use crate::{
    analysis::{Divergence, is_expression, is_loop},
    rewrite::{carry, terminator},
};

/// By blocks, since a loop that gets a mask to carry is replaced.
#[derive(Default)]
pub(super) struct Active<'m> {
    /// The blocks of the loops whose trips may differ between lanes.
    uneven: FxHashSet<Block<'m>>,
    masks: FxHashMap<Block<'m>, Value<'m>>,
}

impl<'m> Active<'m> {
    pub(super) fn of(function: Function<'m>) -> Result<Self, Diagnostic> {
        let ops = function.0.descendants();
        let arguments = if function.is_kernel() { Vec::new() } else { function.body().arguments() };
        let roots = arguments.into_iter().chain(ops.iter().copied().flat_map(varying_values)).collect();
        let divergence = Divergence::among(&ops, roots);
        ops.iter().try_for_each(|&op| check_block_reduction(op, &divergence))?;
        let uneven = ops.into_iter().filter(|&op| is_loop(op) && divergence.of_choice(op).is_some());
        Ok(Self { uneven: uneven.flat_map(Op::blocks).collect(), masks: FxHashMap::default() })
    }
}

/// What `op` defines that may differ between threads whatever its operands are. A load counts, since threads may make it
/// at different times.
fn varying_values(op: Op<'_>) -> Vec<Value<'_>> {
    let follows_operands = match Kind::find(op) {
        None | Some(Kind::Upstream(Upstream::ThreadId | Upstream::LaneId) | Kind::WarpgroupId(_)) => false,
        Some(Kind::Upstream(kind)) if kind.is_control_flow() => true,
        Some(_) => is_expression(op),
    };
    if follows_operands {
        return Vec::new();
    }
    op.results().into_iter().chain(op.blocks().into_iter().flat_map(Block::arguments)).collect()
}

/// Warps meet at barriers, which cannot leave threads out.
fn check_block_reduction<'m>(op: Op<'m>, divergence: &Divergence<'m>) -> Rewritten {
    let is_unpromised = op.name() == "gpu.all_reduce" && !op.has("uniform");
    let Some(origin) = divergence.of_arrival(op).filter(|_| is_unpromised) else { return Ok(()) };
    let error = op.error("`gpu.all_reduce` is under a branch or loop that may differ between threads");
    Err(error
        .help("all threads of the block must reach it together: move it out, or mark it `uniform` if they do")
        .note(origin.location().resolve(), "this may differ between threads"))
}

impl<'m> Importer<'_, 'm> {
    /// The mask of the lanes that reach `op`, in front of which the emitter is left.
    pub(super) fn lanes_at(&mut self, op: Op<'m>) -> Value<'m> {
        let holder = |block: &Block<'m>| {
            block.parent_op().filter(|it| Upstream::find(it.name()).is_some_and(Upstream::is_control_flow))
        };
        let blocks = std::iter::successors(op.block(), |block| holder(block)?.block());
        let around: Vec<_> = blocks.take_while(|block| !op.has("uniform") && holder(block).is_some()).collect();
        let mut lanes = None;
        for block in around.into_iter().rev() {
            if !self.active.masks.contains_key(&block) {
                self.find_mask(block, lanes);
            }
            lanes = self.active.masks.get(&block).copied().or(lanes);
        }
        self.e = Emitter::before(op);
        lanes.unwrap_or_else(|| self.lanes_of_warp())
    }

    /// Gives `block` a mask, unless all enter it that reach its op. Those are `outside`, or else the warp.
    fn find_mask(&mut self, block: Block<'m>, outside: Option<Value<'m>>) {
        let holder = block.parent_op().expect("a holder");
        self.e = Emitter::before(holder);
        if self.active.uneven.contains(&block) {
            self.carry_mask(holder, outside.unwrap_or_else(|| self.lanes_of_warp()));
        } else if let Some(enters) = self.enters(block, holder) {
            let mask = self.vote(enters, outside.unwrap_or_else(|| self.lanes_of_warp()));
            self.active.masks.insert(block, mask);
        }
    }

    /// The condition of `block`, if it is an arm of `holder`.
    fn enters(&self, block: Block<'m>, holder: Op<'m>) -> Option<Value<'m>> {
        let e = &self.e;
        if let Some(branch) = If::of(holder) {
            let wanted = e.integer(Element::I1, (block == branch.then_block()).into());
            return Some(e.compare(IntPredicate::Eq, branch.condition(), wanted));
        }
        let switch = IndexSwitch::of(holder)?;
        let test = |(value, arm)| {
            e.compare(if arm == block { IntPredicate::Eq } else { IntPredicate::Ne }, switch.selector(), e.index(value))
        };
        Some(self.all(switch.cases().into_iter().map(test)))
    }

    /// Each block of the loop gets the mask of the trip as its last argument. A lane votes in its last trip too.
    fn carry_mask(&mut self, old: Op<'m>, outside: Value<'m>) {
        let first = For::of(old).map_or(outside, |repeat| self.vote(self.has_trips(repeat), outside));
        let new = carry(self.editor, old, first);
        self.grid_loop = self.grid_loop.map(|it| if it == old { new } else { it });
        for block in new.blocks() {
            let (mask, end) = (block.arguments().pop().expect("the mask"), terminator(block));
            self.e = Emitter::before(end);
            let goes_on = match While::of(new) {
                Some(repeat) => (block == repeat.before()).then(|| repeat.condition()),
                None => Some(self.has_next_trip(For(new))),
            };
            let next = goes_on.map_or(mask, |goes_on| self.vote(goes_on, mask));
            end.set_operands(&[end.operands(), vec![next]].concat());
            self.active.masks.insert(block, mask);
        }
    }

    /// A loop whose step is not positive faults, and has none.
    fn has_trips(&self, repeat: For<'m>) -> Value<'m> {
        let (e, [lower, upper, step]) = (&self.e, repeat.bounds());
        let less = if repeat.is_unsigned() { IntPredicate::Ult } else { IntPredicate::Slt };
        self.all([e.compare(less, lower, upper), e.compare(less, self.zero(step.ty()), step)])
    }

    /// The counter plus the step may wrap, but what is left of the range does not.
    fn has_next_trip(&self, repeat: For<'m>) -> Value<'m> {
        let left = self.e.apply(Arith::SubI, [repeat.upper(), repeat.counter()]);
        self.e.compare(IntPredicate::Ult, repeat.step(), left)
    }

    /// The mask of those `voters` for which `condition` holds.
    fn vote(&self, condition: Value<'m>, voters: Value<'m>) -> Value<'m> {
        let e = &self.e;
        let own = e.select(condition, e.apply(Arith::ShlI, [e.i32(1), self.lane()]), e.i32(0));
        self.reduce_lanes(Combining::Or, own, voters, WHOLE_WARP)
    }
}
