//! Refuses a use of an accumulator while the tensor cores may still be writing it.

use std::iter::successors;

use mgpu_dialect::{
    Diagnostic, Function,
    ir::{Op, Value},
    ops::{Kind, Upstream, Wgmma, WgmmaWait},
};

use rustc_hash::FxHashSet;

use crate::analysis::{Forward, Products, ProductsInFlight, accumulators, is_loop, solve};

pub fn check_accumulators(kernel: Function<'_>) -> Result<(), Diagnostic> {
    let sums = accumulators(kernel);
    if sums.is_empty() {
        return Ok(());
    }
    let mut early =
        EarlyWaits { products: Products::of_kernel(kernel, FxHashSet::default()), found: FxHashSet::default() };
    solve(&mut early, kernel.body(), ProductsInFlight::default());
    for (value, Wgmma(start)) in sums {
        for (user, position) in value.uses() {
            let (problem, help) = match Kind::of(user) {
                Kind::Upstream(Upstream::For | Upstream::While | Upstream::Terminator) => continue,
                Kind::WgmmaWait(_) if !early.found.contains(&(user, value)) => continue,
                Kind::WgmmaWait(_) => ("that it leaves in flight", "let fewer products stay pending"),
                Kind::Wgmma(_) if position == 2 && !needs_a_copy(user, value) => continue,
                Kind::Wgmma(_) if position == 2 => {
                    ("in flight that is also needed elsewhere", "pass it through `mgpu.wgmma_wait` first")
                }
                _ => ("that is still in flight", "pass it through `mgpu.wgmma_wait` first"),
            };
            let error = user.error(format!("`{}` uses an accumulator {problem}", user.name())).help(help);
            return Err(error.note(start.source_location(), "the product starts here"));
        }
    }
    Ok(())
}

/// Finds the accumulators that a wait gives back too early: on every path, its `pending` leaves their product in flight.
struct EarlyWaits<'m> {
    products: Products<'m>,
    found: FxHashSet<(Op<'m>, Value<'m>)>,
}

impl<'m> Forward<'m> for EarlyWaits<'m> {
    type State = ProductsInFlight<'m>;

    fn transfer(&mut self, op: Op<'m>, flight: &mut ProductsInFlight<'m>) {
        if let Some(wait) = WgmmaWait::of(op) {
            for sum in wait.accumulators() {
                match flight.age(sum).is_some_and(|age| age.most < wait.pending()) {
                    true => self.found.insert((op, sum)),
                    false => self.found.remove(&(op, sum)),
                };
            }
        }
        self.products.transfer(op, flight);
    }
}

/// Whether `value` is still needed after `wgmma` has overwritten its registers with the new sum.
fn needs_a_copy<'m>(wgmma: Op<'m>, value: Value<'m>) -> bool {
    let path = |op: Op<'m>| -> Vec<_> {
        successors(Some(op), |op| op.parent().filter(|_| op.block() != value.block())).collect()
    };
    let own = path(wgmma);
    let repeats = own.iter().any(|&op| is_loop(op));
    let later = |op: Op<'m>| own.iter().any(|&outer| successors(outer.next(), |op| op.next()).any(|next| next == op));
    repeats || value.uses().into_iter().any(|(user, _)| path(user).into_iter().any(later))
}
