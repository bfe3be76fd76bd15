//! Whether an op may fault, for passes that change the order in which ops run.
//!
//! Invariant: the answers err towards a fault. Only the first fault is reported, so two ops that may both fault keep
//! the order of their checks.
//!
//! ```mlir
//! %t = mgpu.index %x, %i {tile}     // may start past %x
//! mgpu.load %t, %zero               // so this may fault, though it has a fill
//! %s = mgpu.index %x, %i, %c1 {slice}
//! mgpu.load %s, %zero               // cannot
//! ```

use std::iter::successors;

use mgpu_dialect::{
    attributes::DimKind,
    ir::{Op, Value},
    ops::{For, Kind, Upstream},
};
use mgpu_layout::Step;

use super::{Atom, Intervals, Linear, Relations, Trace, linear::sums};
use crate::ints::Int;

/// The links along one axis that are reasoned about.
const MAX_LINKS: usize = 16;
/// The sums that a position may be the least of.
const MAX_SUMS: usize = 16;

/// A link of step 1.
pub struct Run<'m> {
    pub start: Linear<'m>,
    /// It is the least of these.
    pub length: Vec<Linear<'m>>,
}

/// It holds if any of its sums is not negative.
pub type Condition<'m> = Vec<Linear<'m>>;

impl<'m> Relations<'_, 'm> {
    /// The root along `axis`, and then each link. `None` unless all have a step of 1.
    pub fn runs(&self, trace: &Trace<'m>, axis: usize) -> Option<Vec<Run<'m>>> {
        let run = |link: &Step<Int<'m>>| match *link {
            Step::At(position) => Some(Run { start: self.sum(position), length: vec![1.into()] }),
            Step::Slice { start, step, length } => (step.known(self.intervals) == 1.into())
                .then(|| Run { start: self.sum(start), length: self.least_of(length) }),
            Step::Tile { number, extent } => i32::try_from(extent)
                .is_ok()
                .then(|| Run { start: self.sum(number).times(extent), length: vec![extent.into()] }),
        };
        let root = Run { start: 0.into(), length: vec![self.atom(Atom::Extent(trace.root, axis))] };
        let links = Some(&trace.links[axis]).filter(|links| links.len() <= MAX_LINKS)?;
        [Some(root)].into_iter().chain(links.iter().map(run)).collect()
    }

    /// Conditions under which every element of `view`, whose shape is static, is inside.
    pub fn inside_if(&self, view: Value<'m>) -> Option<Vec<Condition<'m>>> {
        let trace = Trace::of(view)
            .filter(|trace| !trace.has_part && !view.ty().as_ref().is_some_and(|ty| ty.extents.contains(&Some(0))))?;
        let mut conditions = Vec::new();
        for axis in 0..trace.links.len() {
            let runs = self.runs(&trace, axis)?;
            let (length, mut first) = (&runs.last()?.length[0], vec![Linear::default()]);
            for (pair, link) in runs.windows(2).zip(&trace.links[axis]).rev() {
                // The last element of a tile that is cut short is at the least of several positions.
                let start = if let Step::At(at) = *link { self.least_of(at) } else { vec![pair[1].start.clone()] };
                first = Some(sums(&first, &start)).filter(|first| first.len() <= MAX_SUMS)?;
                conditions.extend(first.iter().map(|first| vec![first.clone()]));
                let room = |end: &Linear<'m>| first.iter().map(|first| end.clone() - first - length).collect();
                conditions.extend(pair[0].length.iter().map(room));
            }
        }
        Some(conditions)
    }

    /// Whether two views of one root share no element. A launch refuses a written array that overlaps itself, so they then
    /// share no byte either.
    pub fn are_apart(&self, a: Value<'m>, b: Value<'m>) -> bool {
        let (Some(a), Some(b)) = (Trace::of(a), Trace::of(b)) else { return false };
        let span = |trace: &Trace<'m>, axis| {
            let runs = self.runs(trace, axis)?;
            let start = runs.iter().fold(Linear::default(), |sum, run| sum + &run.start);
            Some((start.clone() + &runs.last()?.length[0], start))
        };
        let is_apart = |axis| {
            span(&a, axis).zip(span(&b, axis)).is_some_and(|((a_end, a_start), (b_end, b_start))| {
                self.is_natural(&(b_start - &a_end)) || self.is_natural(&(a_start - &b_end))
            })
        };
        a.root == b.root && (0..a.links.len()).any(is_apart)
    }

    pub fn holds(&self, condition: &Condition<'m>) -> bool {
        condition.iter().any(|sum| self.is_natural(sum))
    }

    pub fn is_inside(&self, view: Value<'m>) -> bool {
        self.inside_if(view).is_some_and(|conditions| conditions.iter().all(|condition| self.holds(condition)))
    }
}

/// The view of a load, a store or an atomic, and whether it has a `fill` or a `clip`.
pub fn checked_view(op: Op<'_>) -> Option<(Value<'_>, bool)> {
    match Kind::of(op) {
        Kind::Load(load) => Some((load.view(), load.fill().is_some())),
        Kind::Store(store) => Some((store.view(), store.clip())),
        Kind::Atomic(atomic) => Some((atomic.view(), atomic.clip())),
        _ => None,
    }
}

/// Of the op itself, apart from those in its regions.
pub fn may_fault<'m>(op: Op<'m>, intervals: &Intervals<'m>) -> bool {
    if let Some((view, is_guarded)) = checked_view(op) {
        let may_be_misplaced =
            |link: &Step<Int<'m>>| matches!(link, Step::Tile { number, .. } if number.known(intervals) != 0.into());
        let is_placed = || Trace::of(view).is_some_and(|trace| !trace.links.iter().flatten().any(may_be_misplaced));
        return !(is_guarded && is_placed() || Relations::at(op, intervals).is_inside(view));
    }
    match Kind::of(op) {
        Kind::Upstream(Upstream::For) => intervals.get(For(op).step()).min() <= 0,
        Kind::Upstream(Upstream::Terminator) | Kind::Yield(_) => false,
        Kind::Upstream(upstream) if upstream.is_control_flow() => false,
        Kind::Print(_) | Kind::BeginRange(_) | Kind::EndRange(_) => false,
        kind => !kind.is_pure(),
    }
}

/// Whether `op` may fault for some elements and not for others. Any other fails in each part as it does whole.
pub fn faults_by_element(op: Op<'_>) -> bool {
    match (Kind::of(op), checked_view(op)) {
        (Kind::Take(take), _) => take.fill().is_none(),
        (_, Some((view, false))) => {
            let mut links = successors(view.defining_op(), |link| link.get_operand(0)?.defining_op());
            links.any(|link| match Kind::of(link) {
                Kind::Index(index) => index.dims().0.contains(&DimKind::Gather),
                kind => matches!(kind, Kind::View(_)),
            })
        }
        _ => false,
    }
}
