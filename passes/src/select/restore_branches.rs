//! Canonicalisation turns an `scf.if` that only yields into `arith.select`, which would read an accumulator in flight.
//! This turns it back.

use mgpu_dialect::{
    Emitter, Function,
    ir::{Editor, Pass},
    ops::{Kind, Upstream},
};
use rustc_hash::FxHashSet;

use crate::analysis::accumulators;

pub static PASS: Pass = Pass {
    name: "mgpu-restore-branches",
    summary: "Rewrite each choice of a whole accumulator in flight as a branch",
    run: |editor| {
        // A new branch can put more values in flight, through the loops around it.
        Function::kernels(editor).into_iter().for_each(|kernel| while restore(editor, kernel) {});
        Ok(())
    },
};

/// Whether it changed anything.
fn restore<'m>(editor: &Editor<'m>, kernel: Function<'m>) -> bool {
    let mut flying: FxHashSet<_> = accumulators(kernel).into_iter().map(|(sum, _)| sum).collect();
    let before = flying.len();
    if before == 0 {
        return false;
    }
    for op in kernel.0.descendants().into_iter().filter(|&op| Kind::of(op) == Kind::Upstream(Upstream::Select)) {
        let [condition, yes, no] = [0, 1, 2].map(|position| op.operand(position));
        if !condition.ty().is_vector() && (flying.contains(&yes) || flying.contains(&no)) {
            let chosen = Emitter::before(op).branch(condition, &[yes.ty()], || vec![yes], || vec![no]);
            editor.replace(op, &chosen);
            flying.extend(chosen);
        }
    }
    flying.len() > before
}
