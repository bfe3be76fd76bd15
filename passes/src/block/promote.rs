//! `mgpu-promote-accumulators`: a view that a loop loads and stores in each trip stays in registers.
//!
//! Invariant: nothing can tell. No other access in the loop may touch the view, nothing in it orders memory with other
//! warpgroups or blocks, a loop without trips touches nothing, and the first fault stays the same.
//!
//! ```mlir
//! scf.for ... {                         %first = scf.if %has_trips { mgpu.load %c }
//!   %old = mgpu.load %c                 %last = scf.for ... iter_args(%old = %first) {
//!   %new = vector.contract .., %old       %new = vector.contract .., %old
//!   mgpu.store %new, %c                 }
//! }                                     scf.if %has_trips { mgpu.store %last, %c }
//! ```

use std::iter::successors;

use mgpu_dialect::{
    Emitter, Function, Semantics, WARPGROUP_LANES,
    ir::{Editor, Op, Pass, Value},
    ops::{Arith, For, IntPredicate, Kind, Load, Store, Upstream},
};
use rustc_hash::FxHashSet;

use crate::{
    analysis::{Intervals, Precedence, Relations, checked_view, destinations, is_injective, makers_within, may_fault},
    rewrite::{Copier, carry, check_like, erase_unused, pass_on},
};

pub static PASS: Pass = Pass {
    name: "mgpu-promote-accumulators",
    summary: "Keep a view that a loop loads and stores in each trip in registers",
    run: |editor| {
        let kernels = Function::kernels(editor).into_iter().filter(|kernel| kernel.semantics() != Semantics::Lane);
        kernels.filter(|kernel| !kernel.0.has(Function::SHARED_BYTES)).for_each(|kernel| run(editor, kernel));
        Ok(())
    },
};

/// Each view that is looked at takes a walk over the kernel.
const MAX_VIEWS: usize = 32;
/// What a loop with several accumulators may carry, in bits: 192 registers of one warpgroup, or of two in block code.
const CARRIED_BITS: i64 = 192 * 32 * WARPGROUP_LANES;

fn run<'m>(editor: &Editor<'m>, kernel: Function<'m>) {
    let (mut seen, mut known) = (FxHashSet::default(), None);
    let loads = kernel.0.descendants().into_iter().filter_map(Load::of);
    let loads: Vec<_> = loads.filter(|&load| seen.insert((load.view(), load.0.block())) && accumulates(load)).collect();
    for load in loads.into_iter().take(MAX_VIEWS).filter(|load| load.0.block().is_some()) {
        let (intervals, precedence) =
            known.get_or_insert_with(|| (Intervals::of_kernel(kernel), Precedence::of_kernel(kernel)));
        let nest: Vec<_> = successors(load.0.parent().and_then(For::of), |inner| For::of(inner.0.parent()?)).collect();
        let plan = |depth| Promotion::of(kernel, load, &nest[..depth], intervals, precedence);
        match plan(1) {
            Ok(innermost) => {
                (2..=nest.len())
                    .map_while(|depth| plan(depth).ok())
                    .last()
                    .unwrap_or(innermost)
                    .apply(editor, intervals);
                known = None;
            }
            Err(reason) => {
                editor.report(load.0.remark(format!("this is loaded and stored in each trip, because {reason}")))
            }
        }
    }
}

/// Whether the body of a loop stores to the view that it loads, and that is the same in each trip.
fn accumulates<'m>(load: Load<'m>) -> bool {
    let Some(repeat) = load.0.parent().and_then(For::of).filter(|_| load.0.result(0).is_used()) else { return false };
    let stores = |(user, _): (Op<'m>, usize)| Store::of(user).is_some() && user.block() == load.0.block();
    load.view().uses().into_iter().any(stores)
        && !load.0.ancestors().any(|outer| matches!(Kind::find(outer), Some(Kind::Inline(_))))
        && makers_within(load.0.operands(), repeat.0, |_| false).is_some()
}

struct Promotion<'m> {
    /// The first access of the view.
    load: Load<'m>,
    /// Any store of it.
    store: Store<'m>,
    /// The loops around the load, from the inside out.
    nest: Vec<For<'m>>,
    /// What the bounds of the inner loops are computed from within the nest, in order.
    bound_makers: Vec<Op<'m>>,
    /// The same for the view and the fill.
    view_makers: Vec<Op<'m>>,
    /// The accesses that may fault before the load does, and their makers, in order.
    earlier: Vec<Op<'m>>,
}

impl<'m> Promotion<'m> {
    /// An error completes "this is loaded and stored in each trip, because ...".
    fn of(
        kernel: Function<'m>,
        load: Load<'m>,
        nest: &[For<'m>],
        intervals: &Intervals<'m>,
        precedence: &Precedence<'m>,
    ) -> Result<Self, String> {
        let (view, outer) = (load.view(), nest[nest.len() - 1].0);
        let ops = outer.descendants();
        let in_order = |set: FxHashSet<Op<'m>>| ops.iter().copied().filter(|op| set.contains(op)).collect();
        let makers = |values| makers_within(values, outer, |_| false).map(in_order).ok_or("it differs between trips");
        let bound_makers = makers(nest.iter().flat_map(|repeat| repeat.bounds()).collect())?;
        let view_makers = makers(load.0.operands())?;
        if nest.iter().any(|repeat| may_fault(repeat.0, intervals)) {
            return Err("the loop's step is not known to be positive".into());
        }
        if !is_injective(view) {
            return Err("its elements are not known to be distinct".into());
        }
        let is_own = |op: Op<'m>| Load::of(op).map(Load::view).or(Store::of(op).map(Store::view)) == Some(view);
        let (own, others): (Vec<_>, Vec<_>) = ops.iter().partition(|&&op| is_own(op));
        let is_in_loops =
            |op: &Op<'m>| op.ancestors().find(|&op| op == nest[0].0 || For::of(op).is_none()) == Some(nest[0].0);
        if own[0] != load.0 || !own.iter().all(is_in_loops) {
            return Err("the loop also accesses it earlier, or in a branch".into());
        }
        let store = own.iter().find_map(|&op| Store::of(op).filter(|_| op.block() == load.0.block())).expect("a store");
        for op in others {
            check_independent(op, store, intervals, precedence)?;
        }
        let is_guarded = load.fill().is_some();
        if !Relations::at(load.0, intervals).is_inside(view) {
            // What lies outside is loaded anew in each trip, but is carried from now on.
            let is_alike = |op: Op<'m>| checked_view(op) == Some((view, is_guarded));
            let only_goes_back = |value: Value<'m>| {
                let keeps_place = |(at, origin): (usize, &Option<usize>)| origin.is_none_or(|origin| origin == at);
                let goes_back = |(store, origins): &(Op<'m>, Vec<_>)| {
                    is_alike(*store) && origins.iter().enumerate().all(keeps_place)
                };
                destinations(value).is_some_and(|found| found.stores.iter().all(goes_back))
            };
            if !own.iter().all(|&op| is_alike(op) && op.results().into_iter().all(only_goes_back)) {
                return Err("it may overhang, and the elements outside are used".into());
            }
        }
        let bits = |value: Value<'m>| match value.ty().element() {
            Some(element) if !value.ty().is_memref() => value.ty().element_count() * i64::from(element.bits()),
            _ => 0,
        };
        let carried: i64 =
            nest.iter().flat_map(|repeat| repeat.carried()).filter(|v| v.ty().is_vector()).map(bits).sum();
        let room = CARRIED_BITS * if kernel.semantics() == Semantics::Block { 2 } else { 1 };
        if carried > 0 && carried + bits(load.0.result(0)) > room {
            return Err("the registers hold the loop's other accumulators".into());
        }
        let earlier = earlier_checks(load, nest, &ops, intervals).ok_or("an op before it may fault first")?;
        Ok(Self { load, store, nest: nest.to_vec(), bound_makers, view_makers, earlier: in_order(earlier) })
    }

    fn apply(self, editor: &Editor<'m>, intervals: &Intervals<'m>) {
        let (outer, view, ty) = (self.nest[self.nest.len() - 1], self.load.view(), self.load.0.result(0).ty());
        let e = Emitter::before(outer.0);
        let with = |makers: &[Op<'m>]| {
            let mut copier = Copier::default();
            makers.iter().for_each(|&maker| _ = copier.copy(&e, maker));
            copier
        };
        let bounds = with(&self.bound_makers);
        let has_trips = self.has_trips(&e, &bounds, intervals);
        let load = || {
            let mut copier = with(&self.view_makers);
            for repeat in &self.nest {
                copier.set(&[repeat.counter()], &[bounds.get(repeat.lower())]);
            }
            for &op in self.earlier.iter().filter(|op| !self.view_makers.contains(op)) {
                match checked_view(op) {
                    Some((view, _)) => check_like(&e, op, copier.get(view)),
                    None => _ = copier.copy(&e, op),
                }
            }
            copier.copy(&e, self.load.0).results()
        };
        let zeros = || vec![e.splat(ty, e.cx().bits(view.element(), 0))];
        let first = has_trips.map_or_else(load, |has_trips| e.branch(has_trips, &[ty], load, zeros))[0];

        e.move_before(outer.0.next().expect("a terminator"));
        let mut store = None;
        let mut emit_store = || {
            let mut copier = with(&self.view_makers);
            copier.set(&[self.store.value()], &[first]);
            store = Some(copier.copy(&e, self.store.0));
        };
        match has_trips {
            Some(has_trips) => e.when(has_trips, emit_store),
            None => emit_store(),
        }
        store.expect("a store").set_operand(0, hold(editor, outer, view, first));
        erase_unused(editor, view);
    }

    /// `None` where that is certain.
    fn has_trips(&self, e: &Emitter<'m>, copier: &Copier<'m>, intervals: &Intervals<'m>) -> Option<Value<'m>> {
        let may_be_empty = |repeat: &&For<'m>| {
            let [lower, upper, _] = repeat.bounds().map(|bound| intervals.get(bound));
            lower.max() >= upper.min() || repeat.is_unsigned() && lower.min() < 0
        };
        let has_trips = |repeat: &For<'m>| {
            let less = if repeat.is_unsigned() { IntPredicate::Ult } else { IntPredicate::Slt };
            e.compare(less, copier.get(repeat.lower()), copier.get(repeat.upper()))
        };
        self.nest.iter().filter(may_be_empty).map(has_trips).reduce(|a, b| e.apply(Arith::AndI, [a, b]))
    }
}

/// Whether `op`, in the loop, works the same with the view of `store` in registers.
fn check_independent<'m>(
    op: Op<'m>,
    store: Store<'m>,
    intervals: &Intervals<'m>,
    precedence: &Precedence<'m>,
) -> Result<(), String> {
    let is_plain = match Kind::of(op) {
        // Only its bounds check remains.
        Kind::Load(_) if !op.result(0).is_used() => return Ok(()),
        Kind::Load(_) | Kind::Store(_) | Kind::Copy(_) | Kind::Take(_) | Kind::Yield(_) => true,
        Kind::Print(_) | Kind::BeginRange(_) | Kind::EndRange(_) => true,
        Kind::Upstream(Upstream::Terminator | Upstream::Assert) => true,
        Kind::Upstream(upstream) if upstream.is_control_flow() => true,
        kind => kind.is_pure(),
    };
    if !is_plain {
        return Err(format!("`{}` in the loop may order it with the work of others", op.name()));
    }
    let (own, accesses) = (precedence.accesses(store.0), precedence.accesses(op));
    let mut conflicts = accesses.iter().filter(|access| own.iter().any(|own| own.conflicts_with(access)));
    match conflicts.any(|access| !Relations::at(op, intervals).are_apart(store.view(), access.view)) {
        true => Err(format!("the access at {} may touch the same memory", op.source_location())),
        false => Ok(()),
    }
}

/// The accesses of the first trip whose faults come before that of `load`, with their makers. `ops` are those of the nest.
fn earlier_checks<'m>(
    load: Load<'m>,
    nest: &[For<'m>],
    ops: &[Op<'m>],
    intervals: &Intervals<'m>,
) -> Option<FxHashSet<Op<'m>>> {
    let matters = may_fault(load.0, intervals);
    let before = ops.iter().copied().take_while(|&op| matters && op != load.0);
    let checks: Vec<_> = before.filter(|&op| may_fault(op, intervals)).collect();
    let view_of = |&op: &Op<'m>| {
        checked_view(op).filter(|_| nest.iter().any(|repeat| op.parent() == Some(repeat.0))).map(|(view, _)| view)
    };
    let views = checks.iter().map(view_of).collect::<Option<Vec<_>>>()?;
    let is_counter = |value| nest.iter().any(|repeat| repeat.counter() == value);
    let mut found = makers_within(views, nest[nest.len() - 1].0, is_counter)?;
    found.extend(checks);
    Some(found)
}

/// Has `old` carry the contents of `view` in place of its accesses, and gives what it leaves there.
fn hold<'m>(editor: &Editor<'m>, old: For<'m>, view: Value<'m>, first: Value<'m>) -> Value<'m> {
    let new = carry(editor, old.0, first);
    let mut held = For(new).carried().pop().expect("the new value");
    let accesses = |op: Op<'m>| checked_view(op).is_some_and(|(accessed, _)| accessed == view);
    for op in new.body().ops() {
        match Kind::of(op) {
            Kind::Load(_) if accesses(op) => editor.replace(op, &[held]),
            Kind::Store(store) if accesses(op) => {
                held = store.value();
                editor.erase(op);
            }
            Kind::Upstream(Upstream::For) if op.descendants().into_iter().any(accesses) => {
                held = hold(editor, For(op), view, held)
            }
            _ => {}
        }
    }
    pass_on(editor, new.body(), held);
    new.result(new.result_count() - 1)
}
