//! Adds an `mgpu.wgmma_wait` wherever a register of a product in flight would be touched, and marks how each wait is
//! to be lowered.
//!
//! Invariant: on no path is a register written, or an accumulator read, while a product in flight has it.
//!
//! ```mlir
//! scf.for ... {
//!   %a = mgpu.load ...
//!   mgpu.wgmma_wait {pending = 0}      // inserted: the last trip's product still reads %held
//!   %held = mgpu.convert %a {factor}   // inserted
//!   mgpu.wgmma %held, ...
//! ```

use mgpu_dialect::{
    Emitter, Function,
    attributes::{LayoutName, Syntax},
    ir::{Editor, Op, Pass, Value},
    ops::{Arith, Convert, Kind, LAYOUT, Upstream, Wgmma, WgmmaWait, joins},
};
use mgpu_layout::Layout;
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::{Forward, Products, ProductsInFlight, is_loop, outside_loops, solve};

pub static PASS: Pass = Pass {
    name: "mgpu-insert-waits",
    summary: "Wait for a product wherever its registers would otherwise be touched while it is in flight",
    run: |editor| {
        for kernel in Function::kernels(editor).into_iter().filter(|kernel| kernel.target().limits().wgmma) {
            if kernel.0.descendants().into_iter().any(|op| Wgmma::of(op).is_some()) {
                insert_waits(editor, kernel);
            }
            mark_waits(kernel);
        }
        Ok(())
    },
};

struct Waits<'m> {
    products: Products<'m>,
    /// For each op, the products whose `a` may be in the registers that it writes.
    readers: FxHashMap<Op<'m>, Vec<Wgmma<'m>>>,
    /// For an op that needs a wait in front of it: how many products may stay pending, and one that must end.
    inserted: FxHashMap<Op<'m>, (usize, Wgmma<'m>)>,
    /// The waits that must leave fewer products pending than they say.
    lowered: FxHashMap<Op<'m>, usize>,
}

impl<'m> Forward<'m> for Waits<'m> {
    type State = ProductsInFlight<'m>;

    fn transfer(&mut self, op: Op<'m>, flight: &mut ProductsInFlight<'m>) {
        if let Some(readers) = self.readers.get(&op) {
            let reading = flight.products().filter(|(product, _)| readers.contains(product));
            if let Some((product, age)) = reading.min_by_key(|&(_, age)| age) {
                self.inserted.insert(op, (age, product));
                flight.wait(age);
            }
        }
        if let Some(wait) = WgmmaWait::of(op) {
            let youngest = wait.accumulators().into_iter().filter_map(|sum| flight.age(sum)).map(|age| age.least).min();
            if let Some(age) = youngest.filter(|&age| age < wait.pending()) {
                self.lowered.entry(op).and_modify(|pending| *pending = age.min(*pending)).or_insert(age);
                flight.wait(age);
            }
        }
        self.products.transfer(op, flight);
    }
}

/// LLVM may compute `a` anywhere in a block, even above a wait. So in a loop a product reads a copy, which stays in its
/// place. That place is outside the loops in which `a` does not change.
fn copy_factors(kernel: Function<'_>) {
    let mut copies = FxHashMap::default();
    for Wgmma(product) in kernel.0.descendants().into_iter().filter_map(Wgmma::of) {
        let a = product.operand(0);
        if a.ty().is_vector() && product.ancestors().any(is_loop) {
            let place = outside_loops(a, product);
            let copy = || {
                let (e, layout) =
                    (Emitter::before(place), Layout::wgmma_operand(&a.shape(), a.element().bits().into()));
                e.set_location(product.location());
                let layout = LayoutName::from(&layout).to_attribute(e.cx());
                Convert::emit(&e, a, false, true).attribute(LAYOUT, layout).value(a.ty())
            };
            product.set_operand(0, *copies.entry((a, place)).or_insert_with(copy));
        }
    }
}

fn insert_waits<'m>(editor: &Editor<'m>, kernel: Function<'m>) {
    copy_factors(kernel);
    let ops = kernel.0.descendants();
    let readers = readers(&ops);
    let products = Products::of_kernel(kernel, readers.values().flatten().map(|product| product.0).collect());
    let (inserted, lowered) = Default::default();
    let mut waits = Waits { products, readers, inserted, lowered };
    solve(&mut waits, kernel.body(), ProductsInFlight::default());
    for (position, &op) in ops.iter().enumerate() {
        if let Some(&(pending, Wgmma(product))) = waits.inserted.get(&op) {
            let why = match Convert::of(op).is_some_and(Convert::factor) {
                true => "is waited for in each trip, because the next overwrites the registers of `a`",
                false => "is waited for, because on some path its sum is dropped and its registers are written again",
            };
            editor.report(product.remark(why));
            let scratch = position
                .checked_sub(1)
                .map(|before| ops[before])
                .filter(|&before| matches!(Kind::of(before), Kind::UseScratch(_)));
            let e = Emitter::before(scratch.unwrap_or(op));
            e.set_location(product.location());
            WgmmaWait::emit(&e, &[], pending).build();
        }
        if let Some(&pending) = waits.lowered.get(&op) {
            let message =
                format!("leaves only {pending} products pending, because on some paths more would include its own");
            editor.report(op.remark(message));
            op.set_attribute("pending", pending.to_attribute(op.cx()));
        }
    }
}

/// How vectors pass through control flow.
#[derive(Default)]
struct Carried<'m> {
    sources: FxHashMap<Value<'m>, Vec<Value<'m>>>,
    targets: FxHashMap<(Op<'m>, usize), Vec<Value<'m>>>,
}

impl<'m> Carried<'m> {
    /// The ops that write the registers of `values`. An op that only renames registers leaves them those of its
    /// operands, so the ops that write those count too.
    fn writers(&self, mut values: Vec<Value<'m>>) -> Vec<Op<'m>> {
        let (mut seen, mut writers) = (FxHashSet::default(), Vec::new());
        while let Some(value) = values.pop() {
            match (self.sources.get(&value), value.defining_op().map(|op| (op, Kind::of(op)))) {
                _ if !value.ty().is_vector() || !seen.insert(value) => {}
                (Some(sources), _) => values.extend(sources),
                (None, Some((_, Kind::Wgmma(earlier)))) => values.push(earlier.accumulator()),
                (None, Some((_, Kind::WgmmaWait(_) | Kind::Upstream(Upstream::Constant))) | None) => {}
                (None, Some((writer, _))) => {
                    writers.push(writer);
                    values.extend(writer.operands().into_iter().filter(|_| !computes_anew(writer)));
                }
            }
        }
        writers
    }

    /// The values that `sum` becomes, if on some path no op takes it. LLVM then takes its registers to be free.
    fn dropped(&self, sum: Value<'m>) -> Option<Vec<Value<'m>>> {
        let (mut all, mut next, mut is_dropped) = (vec![sum], 0, false);
        while let Some(&value) = all.get(next) {
            let uses = value.uses();
            is_dropped |= uses.iter().all(|(user, _)| user.block() != value.block());
            let targets: Vec<_> = uses.iter().filter_map(|used| self.targets.get(used)).flatten().collect();
            for &target in targets {
                if !all.contains(&target) {
                    all.push(target);
                }
            }
            next += 1;
        }
        is_dropped.then_some(all)
    }
}

/// For each op, the products that may still need the registers that it writes.
fn readers<'m>(ops: &[Op<'m>]) -> FxHashMap<Op<'m>, Vec<Wgmma<'m>>> {
    let mut carried = Carried::default();
    for join in ops.iter().flat_map(|&op| joins(op)) {
        carried.sources.extend(join.targets.iter().map(|&target| (target, join.source_values().collect())));
        carried.targets.extend(join.sources.iter().map(|&source| (source, join.targets.clone())));
    }
    let mut readers = FxHashMap::<_, Vec<_>>::default();
    for product in ops.iter().copied().filter_map(Wgmma::of) {
        let copy = product.a().defining_op().filter(|&op| Convert::of(op).is_some_and(Convert::factor));
        let dropped = carried.dropped(product.0.result(0)).into_iter().flat_map(|sums| carried.writers(sums));
        let writers = copy.into_iter().chain(dropped);
        writers.for_each(|writer| readers.entry(writer).or_default().push(product));
    }
    readers
}

fn computes_anew(op: Op<'_>) -> bool {
    match Kind::of(op) {
        Kind::Upstream(Upstream::Arith(arith)) => arith != Arith::Bitcast,
        Kind::Inline(_) => {
            let yielded = op.body().last_op().expect("a terminator").operands();
            yielded.into_iter().all(|value| value.defining_op().is_some_and(computes_anew))
        }
        kind => matches!(kind, Kind::Saturate(_) | Kind::Upstream(Upstream::Assembly)),
    }
}

fn mark_waits(kernel: Function<'_>) {
    let ops = kernel.0.descendants();
    let (mut implied, mut overlapped) = (FxHashSet::default(), FxHashSet::default());
    for &op in &ops {
        match Kind::of(op) {
            Kind::Wgmma(_) => overlapped.extend(end_of_overlap(op)),
            Kind::WgmmaWait(wait) => {
                implied.extend(implied_by(wait));
                overlapped.extend(end_of_overlap(op).filter(|_| wait.pending() > 0));
                op.set_flag("implied", implied.contains(&op));
                op.set_flag("overlapped", overlapped.contains(&op));
            }
            _ => {}
        }
    }
}

/// The next wait in the block, if `wait` already ends all the products that it would. Pipelines often end so.
fn implied_by(wait: WgmmaWait<'_>) -> Option<Op<'_>> {
    let matters = |op: Op<'_>| matches!(Kind::of(op), Kind::Wgmma(_) | Kind::WgmmaWait(_) | Kind::Inline(_));
    let mut later = std::iter::successors(wait.0.next(), |op| op.next());
    let next = later.find(|&op| matters(op) || op.descendants().into_iter().any(matters))?;
    WgmmaWait::of(next).is_some_and(|next| next.pending() >= wait.pending()).then_some(next)
}

/// The next wait in the block, if tiles are computed before it while the products at `start` are in flight.
fn end_of_overlap(start: Op<'_>) -> Option<Op<'_>> {
    let mut computes = false;
    for op in std::iter::successors(start.next(), |op| op.next()) {
        match Kind::of(op) {
            Kind::Wgmma(_) => break,
            Kind::WgmmaWait(_) => return computes.then_some(op),
            Kind::Upstream(Upstream::Constant) => {}
            _ => computes |= op.results().iter().any(|result| result.ty().is_vector()),
        }
    }
    None
}
