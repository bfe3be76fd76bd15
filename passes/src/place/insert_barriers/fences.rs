//! Places the proxy fences between the lanes' own accesses and those of TMA and `wgmma`.
//!
//! Invariant: between an ordinary access and a later TMA or `wgmma` access of the same memory, if either writes, every
//! path has a fence in the accessing lanes and then a barrier or an arrival.
//!
//! ```mlir
//! %v = mgpu.load %stage        // may still be queued behind bank conflicts
//! mgpu.proxy_fence             // inserted
//! mgpu.arrive %empty           // lets the producer refill %stage
//! ```

use mgpu_dialect::{
    Emitter, Function,
    ir::{Op, Space, Value},
    ops::{ConsumerBarrier, Kind, ProxyFence, Synchronises, Upstream, WarpgroupBarrier},
};
use rustc_hash::FxHashMap;

use super::{
    hazard::Hazards,
    lane_copies::{Ended, fence_after_waits},
};
use crate::analysis::{Forward, Lattice, argument_effects, is_in_async_proxy, is_loop, solve};

/// A read or a write of a kernel argument or a shared buffer.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Use<'m> {
    root: Value<'m>,
    writes: bool,
}

impl Use<'_> {
    pub fn is_global(self) -> bool {
        self.root.ty().as_ref().is_some_and(|ty| ty.space == Space::Global)
    }
}

/// An ordinary access that the asynchronous proxy is not yet ordered after.
#[derive(Clone, Copy, PartialEq, Eq)]
struct Pending<'m> {
    access: Use<'m>,
    /// Only the barrier is still missing.
    fenced: bool,
}

/// What an op and its regions do.
#[derive(Default)]
struct Summary<'m> {
    /// The ordinary accesses that conflict with an asynchronous one somewhere in the kernel.
    ordinary: Vec<Use<'m>>,
    asynchronous: Vec<Use<'m>>,
    /// Afterwards, another warpgroup may start TMA or `wgmma` on what this one has touched.
    releases: bool,
    /// The same, for the warpgroups of its own role alone. This is all that they start.
    handed_over: Option<Vec<Use<'m>>>,
}

/// What goes in front of an op.
#[derive(Clone, Copy, Default)]
struct Placement {
    fence: bool,
    global: bool,
    barrier: bool,
}

struct Placer<'h, 'm> {
    hazards: &'h Hazards<'m>,
    summaries: FxHashMap<Op<'m>, Summary<'m>>,
    /// The `mgpu.inline` whose body is being visited.
    inline: Option<Op<'m>>,
    /// The state at the end of each arm of a branch.
    arm_ends: FxHashMap<Op<'m>, Vec<Pending<'m>>>,
    placements: FxHashMap<Op<'m>, Placement>,
}

pub fn place_fences<'m>(kernel: Function<'m>, hazards: &Hazards<'m>) {
    let mut asynchronous = Vec::new();
    for &op in hazards.asynchronous.iter().filter(|&&op| is_in_async_proxy(op)) {
        asynchronous.join(&uses(hazards, op));
    }
    if asynchronous.is_empty() {
        return;
    }
    let ended = fence_after_waits(kernel, hazards, &asynchronous);
    let (summaries, (arm_ends, placements)) = (summarise(kernel, hazards, &asynchronous, ended), Default::default());
    let mut placer = Placer { hazards, summaries, inline: None, arm_ends, placements };
    solve(&mut placer, kernel.body(), Vec::new());
    for (op, Placement { fence, global, barrier }) in placer.placements {
        let e = Emitter::before(op);
        if fence {
            ProxyFence::emit(&e, global).build();
        }
        if barrier {
            WarpgroupBarrier::emit(&e).build();
        }
    }
}

pub fn uses<'m>(hazards: &Hazards<'m>, op: Op<'m>) -> Vec<Use<'m>> {
    let accesses = hazards.accesses(op).into_iter();
    accesses.map(|access| Use { root: hazards.first_in_place_of(access.root), writes: access.writes }).collect()
}

pub fn conflicts<'m>(hazards: &Hazards<'m>, access: Use<'m>, others: &[Use<'m>]) -> bool {
    others.iter().any(|other| (access.writes || other.writes) && hazards.may_alias(access.root, other.root))
}

fn releases(op: Op<'_>) -> bool {
    match Kind::of(op) {
        Kind::Upstream(Upstream::Assembly) => {
            let text = op.attribute("asm_string").and_then(|text| text.as_string()).unwrap_or(op.name().into());
            ["bar", "arrive", "fence", "release", "acq_rel"].iter().any(|word| text.contains(word))
        }
        kind => kind.sync().contains(&Synchronises::Releases),
    }
}

pub fn is_branch(op: Op<'_>) -> bool {
    matches!(Upstream::find(op.name()), Some(Upstream::If | Upstream::IndexSwitch))
}

/// Only the ops that do something have an entry.
fn summarise<'m>(
    kernel: Function<'m>,
    hazards: &Hazards<'m>,
    all_asynchronous: &[Use<'m>],
    mut ended: Ended<'m>,
) -> FxHashMap<Op<'m>, Summary<'m>> {
    let arguments = kernel.body().arguments().into_iter().zip(argument_effects(kernel));
    let written: Vec<_> = arguments.filter(|(_, to)| to.writes).map(|(root, _)| Use { root, writes: true }).collect();
    let mut summaries = FxHashMap::<_, Summary<'m>>::default();
    for op in kernel.body().descendants().into_iter().rev() {
        let mut summary = summaries.remove(&op).unwrap_or_default();
        if ConsumerBarrier::of(op).is_some() {
            // Each role is an arm of the branches at the top of the kernel.
            let within = |outer: Op<'m>| [op].into_iter().chain(op.ancestors()).find(|it| it.parent() == Some(outer));
            let is_apart = |other: &Op<'m>| {
                let mut pairs = [*other].into_iter().chain(other.ancestors()).zip(other.ancestors());
                let parts = |(arm, branch): (Op<'m>, Op<'m>)| {
                    is_branch(branch)
                        && within(branch).is_some_and(|own| own.block() != arm.block())
                        && !branch.ancestors().any(is_loop)
                };
                pairs.any(parts)
            };
            let started = hazards.asynchronous.iter().copied().filter(|op| is_in_async_proxy(*op) && !is_apart(op));
            summary.handed_over = Some(started.flat_map(|op| uses(hazards, op)).collect());
        } else {
            summary.releases |= releases(op);
        }
        let mut ordinary = Vec::new();
        match Kind::of(op) {
            Kind::Upstream(upstream) if upstream.is_control_flow() => {}
            Kind::EachWarp(_) => {}
            // Each multiprocessor has its own TMA unit, so a block also fences for what it acquires from other blocks.
            Kind::Atomic(_) if Kind::of(op).acquires() => ordinary = [uses(hazards, op), written.clone()].concat(),
            kind if kind.acquires() => ordinary.clone_from(&written),
            Kind::LaneCopy(_) => {}
            Kind::EndCopies(_) => ordinary = ended.remove(&op).unwrap_or_default(),
            _ if is_in_async_proxy(op) => summary.asynchronous = uses(hazards, op),
            _ => ordinary = uses(hazards, op),
        }
        ordinary.retain(|&access| conflicts(hazards, access, all_asynchronous));
        summary.ordinary.join(&ordinary);
        if summary.releases
            || summary.handed_over.is_some()
            || !summary.ordinary.is_empty()
            || !summary.asynchronous.is_empty()
        {
            let outer = summaries.entry(op.parent().expect("a kernel")).or_default();
            outer.ordinary.join(&summary.ordinary);
            outer.asynchronous.join(&summary.asynchronous);
            outer.releases |= summary.releases;
            outer.handed_over = outer.handed_over.take().or_else(|| summary.handed_over.clone());
            summaries.insert(op, summary);
        }
    }
    summaries
}

impl<'m> Forward<'m> for Placer<'_, 'm> {
    type State = Vec<Pending<'m>>;

    fn transfer(&mut self, op: Op<'m>, pending: &mut Self::State) {
        self.placements.remove(&op);
        match (Kind::of(op), self.inline) {
            (Kind::ProxyFence(fence), _) => mark_fenced(pending, |access| fence.global() || !access.is_global()),
            (Kind::Yield(_), _) => self.inline = None,
            // Assembly may touch whatever its `mgpu.inline` is given. A fence within it is the author's job.
            (Kind::Upstream(Upstream::Assembly), Some(inline)) => self.add_accesses(inline, pending),
            (Kind::Upstream(upstream), Some(_)) if upstream.is_control_flow() => {}
            (Kind::Upstream(Upstream::Terminator), None) => self.end_region(op, pending),
            // What precedes a loop is fenced once, and not in each trip.
            (Kind::Upstream(Upstream::For | Upstream::While), None) => self.prepare(op, pending),
            (Kind::Upstream(upstream), None) if upstream.is_control_flow() => {}
            // A warp cannot fence for the others, so all do before they part. They meet there anyway.
            (Kind::EachWarp(_), _) => {
                self.prepare(op, pending);
                self.placements.entry(op).and_modify(|placement| placement.barrier = false);
                pending.retain(|earlier| !earlier.fenced);
            }
            (Kind::Inline(_), _) => {
                self.prepare(op, pending);
                self.inline = Some(op);
            }
            (kind, inline) => {
                self.prepare(op, pending);
                if kind.meets() && inline.is_none() {
                    pending.retain(|earlier| !earlier.fenced);
                }
                self.add_accesses(op, pending);
            }
        }
    }
}

fn mark_fenced<'m>(pending: &mut Vec<Pending<'m>>, is_covered: impl Fn(Use<'m>) -> bool) {
    let mark = |Pending { access, fenced }| Pending { access, fenced: fenced || is_covered(access) };
    let marked = pending.drain(..).map(mark).collect();
    pending.join(&marked);
}

impl Placement {
    /// A placement with the fence that `pending` still lacks, if any.
    fn after(pending: &[Pending<'_>], barrier: bool) -> Self {
        let unfenced = || pending.iter().filter(|earlier| !earlier.fenced);
        Self { fence: unfenced().next().is_some(), global: unfenced().any(|it| it.access.is_global()), barrier }
    }

    fn apply<'m>(self, pending: &mut Vec<Pending<'m>>, is_covered: impl Fn(Use<'m>) -> bool) {
        match self.barrier {
            true => pending.retain(|earlier| !is_covered(earlier.access)),
            false => mark_fenced(pending, is_covered),
        }
    }
}

impl<'m> Placer<'_, 'm> {
    fn ordinary(&self, op: Op<'m>) -> &[Use<'m>] {
        self.summaries.get(&op).map_or(&[], |summary| &summary.ordinary)
    }

    fn add_accesses(&self, op: Op<'m>, pending: &mut Vec<Pending<'m>>) {
        pending.join(&self.ordinary(op).iter().map(|&access| Pending { access, fenced: false }).collect());
    }

    fn need(&self, op: Op<'m>, pending: &[Pending<'m>]) -> Option<Placement> {
        let summary = self.summaries.get(&op)?;
        let barrier = pending.iter().any(|earlier| conflicts(self.hazards, earlier.access, &summary.asynchronous));
        let is_handed_over = |&Pending { access, fenced }: &Pending<'m>| {
            let matters =
                |started: &Vec<_>| access.writes || access.is_global() || conflicts(self.hazards, access, started);
            !fenced && (summary.releases || summary.handed_over.as_ref().is_some_and(matters))
        };
        (barrier || pending.iter().any(is_handed_over)).then(|| Placement::after(pending, barrier))
    }

    fn prepare(&mut self, op: Op<'m>, pending: &mut Vec<Pending<'m>>) {
        if let Some((placement, parent)) = self.need(op, pending).zip(op.parent().filter(|&it| is_loop(it))) {
            let earlier = parent.blocks().into_iter().flat_map(|block| block.ops()).take_while(|&it| it != op);
            self.fence_in_branches(&Vec::from_iter(earlier), placement, pending);
        }
        if let Some(placement) = self.need(op, pending) {
            self.placements.insert(op, placement);
            placement.apply(pending, |_| true);
        }
    }

    fn end_region(&mut self, terminator: Op<'m>, pending: &mut Vec<Pending<'m>>) {
        let parent = terminator.parent().expect("an op around a terminator");
        if is_branch(parent) {
            self.arm_ends.insert(terminator, pending.clone());
        }
        let repeats = is_loop(parent) && terminator.name() != "scf.condition";
        if let Some(placement) = repeats.then(|| self.need(parent, pending)).flatten() {
            let ops = parent.blocks().into_iter().flat_map(|block| block.ops());
            self.fence_in_branches(&Vec::from_iter(ops), placement, pending);
        }
    }

    /// `ops` are the trip so far. If only branches among them make the accesses that need a fence, puts the fences at the
    /// ends of those branches, so that a trip that skips them pays nothing.
    fn fence_in_branches(&mut self, ops: &[Op<'m>], placement: Placement, pending: &mut Vec<Pending<'m>>) {
        let leaves = |&op: &Op<'m>| pending.iter().any(|earlier| self.ordinary(op).contains(&earlier.access));
        let Some(the_loop) = ops.first().and_then(|op| op.parent()) else { return };
        let sources: Vec<_> = the_loop.blocks().into_iter().flat_map(|block| block.ops()).filter(leaves).collect();
        if sources.is_empty() || !sources.iter().all(|source| is_branch(*source) && ops.contains(source)) {
            return;
        }
        let own = &self.summaries[&the_loop].ordinary;
        for arm in sources.into_iter().flat_map(Op::blocks) {
            let end = arm.last_op().expect("a terminator");
            let left = &self.arm_ends[&end];
            if arm.ops().into_iter().any(|op| left.iter().any(|earlier| self.ordinary(op).contains(&earlier.access))) {
                let barrier = placement.barrier || self.placements.get(&end).is_some_and(|it| it.barrier);
                self.placements.insert(end, Placement::after(left, barrier));
            }
        }
        placement.apply(pending, |access| own.contains(&access));
    }
}
