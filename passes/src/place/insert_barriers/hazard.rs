//! Whether two accesses of one warpgroup could touch the same bytes from different lanes.

use std::cell::RefCell;

use mgpu_dialect::{
    Element, Function,
    attributes::AtomicKind,
    ir::{Op, Space, Value},
    ops::{Alloc, Atomic, Kind, Work},
};
use mgpu_layout::{Abstract, Arithmetic, Indexer, Known, Layout};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::{
    analysis::{
        Intervals, MergedView, Origins, accessed_view, chosen_layout, footprint, is_asynchronous, matrix_chunks,
        touches,
    },
    ints::Int,
};

/// Past this many accesses without a barrier, only their buffers are remembered. That keeps the time linear.
pub const MAX_REMEMBERED: usize = 64;

#[derive(Clone)]
pub struct Access<'m> {
    /// A kernel argument or a shared buffer.
    pub root: Value<'m>,
    pub writes: bool,
    /// For an atomic that commutes with others of the same kind and type, so that they need no barrier between them.
    commutes: Option<(AtomicKind, Element)>,
    footprint: Option<Footprint<'m>>,
}

/// Which lane touches which element of the root.
#[derive(Clone)]
struct Footprint<'m> {
    layout: Layout,
    known: Indexer<Known>,
    /// The view's start on each axis; `None` where a later trip of a loop may have given that value another number.
    start: Vec<Option<Int<'m>>>,
    /// Lanes other than an element's owner touch it too, as with `ldmatrix`, realigned rows or a layout with copies.
    shared_by_lanes: bool,
}

impl<'m> Access<'m> {
    pub fn is_exact(&self) -> bool {
        self.footprint.is_some()
    }

    /// The same access, taken to touch all of its root.
    pub fn blurred(&self) -> Self {
        Self { footprint: None, commutes: None, ..*self }
    }

    /// Whether every access that races with `other` also races with this one, so that `other` can be forgotten.
    pub fn covers(&self, other: &Self) -> bool {
        self.root == other.root && !self.is_exact() && self.commutes.is_none() && (self.writes || !other.writes)
    }

    /// The access as seen from a later trip of `the_loop`, in which the loop's own values are different.
    pub fn in_another_trip(&self, the_loop: Op<'m>) -> Self {
        let is_inside = |value: Value<'m>| {
            let holder = value.block().and_then(|block| block.parent_op());
            holder.is_some_and(|op| op == the_loop || op.ancestors().any(|outer| outer == the_loop))
        };
        let mut access = self.clone();
        for start in access.footprint.iter_mut().flat_map(|footprint| &mut footprint.start) {
            *start = start.filter(|start| !start.as_value().is_some_and(is_inside));
        }
        access
    }
}

impl Footprint<'_> {
    /// The coordinates that it may reach along an axis of the root.
    fn reach(&self, axis: usize) -> Known {
        let along = self.known.dims.iter().filter(|dim| dim.axis == axis);
        along.fold(self.known.start[axis], |reach, dim| {
            let positions = dim.positions.unwrap_or(Known::between(0, dim.extent.max() - 1));
            Abstract.add(reach, Abstract.mul(positions, dim.step))
        })
    }

    fn is_apart_from(&self, other: &Self) -> bool {
        let apart = |axis| Abstract.equal(self.reach(axis), other.reach(axis)).constant() == Some(0);
        (0..self.known.start.len()).any(apart)
    }

    /// Whether each element that both touch is touched by one and the same lane.
    ///
    /// That holds of two tiles in one layout, if along each dimension their starts differ by a multiple of the
    /// distance after which the lanes repeat.
    fn keeps_lanes_with(&self, other: &Self) -> bool {
        let (dims, others) = (&self.known.dims, &other.known.dims);
        let alike = |d: usize| {
            let (dim, axis) = (dims[d], dims[d].axis);
            let Some(step) = dim.step.constant().filter(|&step| step != 0) else { return false };
            let same_start = self.start[axis].is_some() && self.start[axis] == other.start[axis];
            let distance = Abstract.sub(self.known.start[axis], other.known.start[axis]);
            let repeats =
                |weight: &i64| step.checked_mul(2 * weight).is_some_and(|period| distance.divisor() % period == 0);
            (others[d].axis, others[d].step) == (axis, dim.step)
                && dim.positions.or(others[d].positions).is_none()
                && dims[..d].iter().all(|earlier| earlier.axis != axis)
                && (same_start || self.layout.weights(d).last().is_none_or(repeats))
        };
        !self.shared_by_lanes && !other.shared_by_lanes && self.layout == other.layout && (0..dims.len()).all(alike)
    }
}

/// The bytes of shared memory that a buffer has been given.
fn place(buffer: Op<'_>) -> Option<(i64, i64)> {
    Some(Alloc(buffer).offset()? as i64).map(|start| (start, start + footprint(buffer)))
}

pub struct Hazards<'m> {
    pub asynchronous: Vec<Op<'m>>,
    origins: Origins<'m>,
    intervals: Intervals<'m>,
    disjoint: bool,
    /// For each range of bytes, the buffer that stands for all that occupy it.
    by_place: RefCell<FxHashMap<(i64, i64), Value<'m>>>,
    /// What each kind of wait completes.
    completed: RefCell<FxHashMap<(Work, bool), Vec<Access<'m>>>>,
}

impl<'m> Hazards<'m> {
    pub fn of_kernel(kernel: Function<'m>) -> Self {
        Self {
            asynchronous: kernel.0.descendants().into_iter().filter(|&op| is_asynchronous(op)).collect(),
            origins: Origins::of_kernel(kernel),
            intervals: Intervals::of_kernel(kernel),
            disjoint: kernel.facts().disjoint,
            by_place: RefCell::default(),
            completed: RefCell::default(),
        }
    }

    /// The accesses of `op` and of the lane code within it.
    pub fn accesses(&self, op: Op<'m>) -> Vec<Access<'m>> {
        let unordered = |atomic: &Atomic<'m>| {
            // A sum of floats rounds at each step.
            let rounds = atomic.kind() == AtomicKind::Add && atomic.view().element().is_float();
            let replaces = matches!(atomic.kind(), AtomicKind::Exchange | AtomicKind::CompareAndSwap);
            !(atomic.0.result(0).is_used() || rounds || replaces)
        };
        let commutes = Atomic::of(op).filter(unordered).map(|atomic| (atomic.kind(), atomic.view().element()));
        let mut accesses = Vec::new();
        for touch in op.with_descendants().flat_map(touches) {
            for root in self.origins.roots(touch.through) {
                accesses.push(Access {
                    root,
                    writes: touch.effect.writes,
                    commutes,
                    footprint: self.footprint(op, root),
                });
            }
        }
        accesses
    }

    fn footprint(&self, op: Op<'m>, root: Value<'m>) -> Option<Footprint<'m>> {
        // Neighbours of fewer than eight bits share a byte, and an atomic on a byte rewrites its word.
        let fewest_bits = if Atomic::of(op).is_some() { 16 } else { 8 };
        let view = accessed_view(op)
            .map(MergedView::of)
            .filter(|view| view.root == root && view.element.stored_bits() >= fewest_bits)?;
        let layout = chosen_layout(op, &view.shape);
        // The lane that gives `ldmatrix` or `stmatrix` the address of a row is not the one that holds its elements.
        let geometry = view.geometry_for(op, &self.intervals);
        let by_rows = view.space == Space::Shared
            && Atomic::of(op).is_none()
            && matrix_chunks(&layout, geometry.width(), geometry.element_bits).is_some();
        let is_realigned = geometry.realigned_in(&layout).is_some();
        Some(Footprint {
            known: view.known(&self.intervals),
            start: view.indexer.start.iter().copied().map(Some).collect(),
            shared_by_lanes: by_rows
                || is_realigned
                || layout.copy_mask() != 0 && matches!(Kind::of(op), Kind::Load(_)),
            layout,
        })
    }

    /// One root for all buffers that occupy the same bytes, which keeps sets of roots small.
    pub fn first_in_place_of(&self, root: Value<'m>) -> Value<'m> {
        root.defining_op()
            .and_then(place)
            .map_or(root, |place| *self.by_place.borrow_mut().entry(place).or_insert(root))
    }

    pub fn may_alias(&self, a: Value<'m>, b: Value<'m>) -> bool {
        match (a.defining_op(), b.defining_op()) {
            _ if a == b => true,
            (None, None) => !self.disjoint,
            (Some(a), Some(b)) => place(a).zip(place(b)).is_some_and(|(a, b)| a.0 < b.1 && b.0 < a.1),
            _ => false,
        }
    }

    /// The asynchronous accesses that a wait may end. Each warp waits only for its own part, so another warp's part may
    /// still be going on: until the next barrier, they can race like ordinary accesses.
    pub fn completed_by(&self, wait: Op<'m>) -> Vec<Access<'m>> {
        let (work, reads_only) = match Kind::of(wait) {
            Kind::WgmmaWait(_) => (Work::Product, true),
            Kind::WaitStores(wait) => (Work::Store, wait.sources()),
            Kind::EndCopies(end) if end.barriers().is_none() => (Work::LaneCopy, false),
            _ => return Vec::new(),
        };
        let gather = || {
            let started = self
                .asynchronous
                .iter()
                .filter(|&&op| Kind::of(op).starts() == Some(work))
                .flat_map(|&op| self.accesses(op));
            let all: Vec<_> = started.filter(|access| !(reads_only && access.writes)).collect();
            if all.len() <= MAX_REMEMBERED {
                return all;
            }
            // Of the buffers in one place, one stands for all.
            let mut seen = FxHashSet::default();
            let key =
                |access: &Access<'m>| (access.root.defining_op().and_then(place).ok_or(access.root), access.writes);
            all.iter().filter(|access| seen.insert(key(access))).map(Access::blurred).collect()
        };
        self.completed.borrow_mut().entry((work, reads_only)).or_insert_with(gather).clone()
    }

    pub fn may_race(&self, a: &Access<'m>, b: &Access<'m>) -> bool {
        if !(a.writes || b.writes) || (a.commutes.is_some() && a.commutes == b.commutes) {
            return false;
        }
        if a.root != b.root {
            return self.may_alias(a.root, b.root);
        }
        // A written argument never overlaps itself, so different coordinates are different bytes.
        a.footprint
            .as_ref()
            .zip(b.footprint.as_ref())
            .is_none_or(|(a, b)| !a.is_apart_from(b) && !a.keeps_lanes_with(b))
    }
}
