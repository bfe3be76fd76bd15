//! Nothing may look at an accumulator while the tensor cores still write it.

use std::iter::successors;

use mgpu_dialect::{
    Diagnostic, Function,
    ir::{Op, Value},
    ops::{Kind, Upstream, Wgmma, WgmmaWait},
};

use crate::analysis::{in_flight, is_loop};

pub fn check_accumulators(kernel: Function<'_>) -> Result<(), Diagnostic> {
    for (value, Wgmma(start)) in in_flight(kernel) {
        for (user, position) in value.uses() {
            let (problem, help) = match Kind::of(user) {
                Kind::Upstream(Upstream::For | Upstream::While | Upstream::Terminator) => continue,
                Kind::WgmmaWait(wait) if !comes_too_early(wait, value) => continue,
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

/// Whether a product in the same block is certain to be among those that stay pending.
fn comes_too_early<'m>(wait: WgmmaWait<'m>, value: Value<'m>) -> bool {
    let mut later = 0;
    for op in successors(value.defining_op().and_then(Wgmma::of).and_then(|start| start.0.next()), |op| op.next()) {
        match Kind::of(op) {
            Kind::WgmmaWait(other) if other.pending() <= later => return false,
            _ if op == wait.0 => return true,
            Kind::Wgmma(_) => later += 1,
            _ if !op.blocks().is_empty() => return false,
            _ => {}
        }
    }
    false
}

/// A product overwrites its accumulator's registers, so that whoever needs the old sum as well needs a copy of them.
fn needs_a_copy<'m>(wgmma: Op<'m>, value: Value<'m>) -> bool {
    let path = |op: Op<'m>| -> Vec<_> {
        successors(Some(op), |op| op.parent().filter(|_| op.block() != value.block())).collect()
    };
    let own = path(wgmma);
    let repeats = own.iter().any(|&op| is_loop(op));
    let later = |op: Op<'m>| own.iter().any(|&outer| successors(outer.next(), |op| op.next()).any(|next| next == op));
    repeats || value.uses().into_iter().any(|(user, _)| path(user).into_iter().any(later))
}
