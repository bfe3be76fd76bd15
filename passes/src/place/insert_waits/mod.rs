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

mod copies;
mod marks;
mod registers;

use mgpu_dialect::{
    Emitter, Function,
    attributes::Syntax,
    ir::{Editor, Op, Pass},
    ops::{Convert, Kind, Wgmma, WgmmaWait},
};
use rustc_hash::FxHashMap;

use self::{
    copies::{copy_factors, copy_sums},
    marks::mark_waits,
    registers::Carried,
};
use crate::analysis::{Forward, Products, ProductsInFlight, solve};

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

/// For each op, the products that may still need the registers that it writes.
fn readers<'m>(ops: &[Op<'m>]) -> FxHashMap<Op<'m>, Vec<Wgmma<'m>>> {
    let carried = Carried::among(ops);
    let mut readers = FxHashMap::<_, Vec<_>>::default();
    for product in ops.iter().copied().filter_map(Wgmma::of) {
        let copy = product.a().defining_op().filter(|&op| Convert::of(op).is_some_and(Convert::factor));
        let dropped = carried.dropped(product.0.result(0)).into_iter().flat_map(|sums| carried.writers(sums));
        let writers = copy.into_iter().chain(dropped);
        writers.for_each(|writer| readers.entry(writer).or_default().push(product));
    }
    readers
}
