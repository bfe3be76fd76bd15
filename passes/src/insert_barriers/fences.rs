//! The copy engine and the tensor cores see an ordinary write only after its lane has passed a proxy fence, and then
//! met the lane that starts them.

use mgpu_dialect::{
    Emitter, Function,
    ir::{Block, Op, Space, Value},
    ops::{Kind, ProxyFence, Upstream, WarpgroupBarrier},
};

use super::hazard::Hazards;
use crate::analysis::is_asynchronous;

#[derive(Clone, Copy, PartialEq, Eq)]
struct Write<'m> {
    root: Value<'m>,
    /// Only the meeting is still missing.
    fenced: bool,
}

struct Placer<'h, 'm> {
    hazards: &'h Hazards<'m>,
    /// The roots that the hardware touches anywhere in the kernel.
    watched: Vec<Value<'m>>,
}

pub fn place_fences<'m>(kernel: Function<'m>, hazards: &Hazards<'m>) {
    let mut watched = Vec::new();
    for access in hazards.asynchronous.iter().flat_map(|&op| hazards.accesses(op)) {
        if !watched.contains(&access.root) {
            watched.push(access.root);
        }
    }
    if !watched.is_empty() {
        Placer { hazards, watched }.walk(kernel.body(), Vec::new());
    }
}

/// After such an op, another warpgroup may start the hardware on what this one wrote.
fn releases(op: Op<'_>) -> bool {
    matches!(
        Kind::of(op),
        Kind::Arrive(_) | Kind::Signal(_) | Kind::ClusterBarrier(_) | Kind::Upstream(Upstream::Barrier)
    )
}

fn is_global(write: &Write<'_>) -> bool {
    write.root.ty().as_ref().is_some_and(|ty| ty.space == Space::Global)
}

fn add<'m>(writes: &mut Vec<Write<'m>>, more: impl IntoIterator<Item = Write<'m>>) {
    for write in more {
        if !writes.contains(&write) {
            writes.push(write);
        }
    }
}

impl<'m> Placer<'_, 'm> {
    fn walk(&self, block: Block<'m>, mut writes: Vec<Write<'m>>) -> Vec<Write<'m>> {
        for op in block.ops() {
            if releases(op) {
                self.fence(op, &mut writes);
            } else if self.needs(op, &writes) {
                self.settle(op, &mut writes);
            }
            match Kind::of(op) {
                Kind::ProxyFence(fence) => {
                    writes.iter_mut().for_each(|write| write.fenced |= fence.global() || !is_global(write))
                }
                Kind::WarpgroupBarrier(_)
                | Kind::ClusterBarrier(_)
                | Kind::Signal(_)
                | Kind::Upstream(Upstream::Barrier) => writes.retain(|write| !write.fenced),
                Kind::Upstream(Upstream::For | Upstream::While) => {
                    // What was written before the loop is seen to once, and not in each trip.
                    if op.descendants().into_iter().any(|inner| self.needs(inner, &writes)) {
                        self.settle(op, &mut writes);
                    } else if op.descendants().into_iter().any(releases) {
                        self.fence(op, &mut writes);
                    }
                    let (blocks, mut trip) = (op.blocks(), writes.clone());
                    let mut leaving = Vec::new();
                    for &block in &blocks {
                        trip = self.walk(block, trip);
                        if block != blocks[blocks.len() - 1] {
                            leaving = trip.clone();
                        }
                    }
                    // The body was walked with the writes from before the loop. It must not meet others in a later trip.
                    let new: Vec<_> = trip.iter().copied().filter(|write| !writes.contains(write)).collect();
                    let unfenced = new.iter().any(|write| !write.fenced);
                    if op.descendants().into_iter().any(|inner| self.needs(inner, &new) || unfenced && releases(inner))
                    {
                        match blocks[..] {
                            [body] if self.settle_in_branches(body) => trip.retain(|write| writes.contains(write)),
                            _ => self.settle(blocks[blocks.len() - 1].last_op().expect("a terminator"), &mut trip),
                        }
                    }
                    add(&mut writes, trip.into_iter().chain(leaving));
                }
                Kind::Upstream(upstream) if upstream.is_control_flow() => {
                    let entering = if op.blocks().len() < op.regions().len() {
                        writes.clone()
                    } else {
                        std::mem::take(&mut writes)
                    };
                    op.blocks().into_iter().for_each(|arm| add(&mut writes, self.walk(arm, entering.clone())));
                }
                _ => add(&mut writes, self.written(op)),
            }
        }
        writes
    }

    /// The ordinary writes of `op` that the hardware may meet.
    fn written(&self, op: Op<'m>) -> Vec<Write<'m>> {
        let accesses = self.hazards.accesses(op).into_iter().filter(|access| access.writes && !is_asynchronous(op));
        let is_watched = |&root: &Value<'m>| self.watched.iter().any(|&other| self.hazards.may_alias(root, other));
        accesses.map(|access| access.root).filter(is_watched).map(|root| Write { root, fenced: false }).collect()
    }

    /// If a loop writes only within branches, settles at their ends, so that the trips that skip them pay nothing.
    fn settle_in_branches(&self, body: Block<'m>) -> bool {
        let writers: Vec<_> = body.ops().into_iter().filter(|&op| !self.written(op).is_empty()).collect();
        let is_branch = |&op: &Op<'m>| matches!(Kind::of(op), Kind::Upstream(Upstream::If | Upstream::IndexSwitch));
        let can = !writers.is_empty() && writers.iter().all(is_branch);
        for arm in writers.iter().filter(|_| can).flat_map(|branch| branch.blocks()) {
            let mut left = self.walk(arm, Vec::new());
            if !left.is_empty() {
                self.settle(arm.last_op().expect("a terminator"), &mut left);
            }
        }
        can
    }

    fn needs(&self, op: Op<'m>, writes: &[Write<'m>]) -> bool {
        let written = |root| writes.iter().any(|write| self.hazards.may_alias(write.root, root));
        is_asynchronous(op) && self.hazards.accesses(op).iter().any(|access| written(access.root))
    }

    fn fence(&self, before: Op<'m>, writes: &mut [Write<'m>]) {
        if writes.iter().any(|write| !write.fenced) {
            ProxyFence::emit(&Emitter::before(before), writes.iter().any(|write| !write.fenced && is_global(write)))
                .build();
            writes.iter_mut().for_each(|write| write.fenced = true);
        }
    }

    fn settle(&self, before: Op<'m>, writes: &mut Vec<Write<'m>>) {
        self.fence(before, writes);
        WarpgroupBarrier::emit(&Emitter::before(before)).build();
        writes.clear();
    }
}
