//! Adds an `mgpu.wgmma_wait` wherever a register of a product in flight would be touched, and marks how each wait is
//! to be lowered.
//!
//! Invariant: on no path is a register written, or an accumulator read, while a product in flight has it.
//!
//! ```mlir
//! scf.for ... {
//!   %a = mgpu.load ...
//!   %held = mgpu.convert %a {factor}   // inserted
//!   mgpu.wgmma %held, ...
//!   mgpu.wgmma_wait {pending = 0}      // inserted: the next trip makes %a in the same registers
//! ```

mod copies;
mod factors;
mod marks;
mod registers;

use mgpu_dialect::{
    Emitter, Function,
    attributes::Syntax,
    ir::{Editor, Op, Pass},
    ops::{Kind, Wgmma, WgmmaWait},
};
use rustc_hash::FxHashMap;

use self::{
    copies::{copy_factors, copy_sums},
    factors::overtaken,
    marks::mark_waits,
    registers::Carried,
};
use crate::analysis::{Forward, Products, ProductsInFlight, end_of_trip, is_loop, solve};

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

fn insert_waits<'m>(editor: &Editor<'m>, kernel: Function<'m>) {
    copy_factors(kernel);
    copy_sums(kernel);
    let ops = kernel.0.descendants();
    let readers = readers(kernel, &ops);
    let products = Products::of_kernel(kernel, readers.values().flatten().map(|product| product.0).collect());
    let (inserted, lowered) = Default::default();
    let mut waits = Waits { products, readers, inserted, lowered };
    solve(&mut waits, kernel.body(), ProductsInFlight::default());
    for (position, &op) in ops.iter().enumerate() {
        if let Some(&(pending, Wgmma(product))) = waits.inserted.get(&op) {
            let why = match op.next().is_none() {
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

/// For each op, the products that may still need the registers that it writes.
fn readers<'m>(kernel: Function<'m>, ops: &[Op<'m>]) -> FxHashMap<Op<'m>, Vec<Wgmma<'m>>> {
    let (carried, mut readers) = (Carried::among(ops), FxHashMap::<_, Vec<_>>::default());
    for product in ops.iter().copied().filter_map(Wgmma::of) {
        let dropped = carried.dropped(product.0.result(0)).into_iter().flat_map(|sums| carried.writers(sums));
        dropped.for_each(|writer| readers.entry(writer).or_default().push(product));
    }
    // ptxas removes the copy of `a`, and then lends its registers out from the end of the trip to where the next makes
    // `a` again. So a product that nothing ends before that point has to end with its trip.
    for product in overtaken(kernel, ops, &carried) {
        let loops = product.a().defining_op().into_iter().flat_map(Op::ancestors).filter(|&outer| is_loop(outer));
        loops.for_each(|the_loop| readers.entry(end_of_trip(the_loop)).or_default().push(product));
    }
    readers
}
