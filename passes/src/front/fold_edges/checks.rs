//! Loads that are there only for their bounds checks, such as those that hold a masked transfer to its `in_bounds`.
//!
//! Those that cannot fail go. The others, as a rule, fail only if one argument is shorter than another. They move into a
//! copy of their loops, which runs first, and only in such a launch.
//!
//! Invariant: a block's first fault stays the same, since checks leave a loop only if nothing else in it may fault.
//!
//! ```mlir
//! scf.if (dim %b < dim %a) {
//!   scf.for %k ... { mgpu.load %corner }
//! }
//! scf.for %k ... { all else }
//! ```

use mgpu_dialect::{
    Emitter, Function,
    ir::{Block, Editor, Op, Value},
    ops::{Arith, For, If, IntPredicate, Load},
};
use rustc_hash::FxHashSet;

use super::emit_sum;
use crate::{
    analysis::{Atom, Intervals, Linear, Relations, is_defined_within, is_expression, makers_within, may_fault},
    rewrite::{Copier, erase_unused},
};

pub(super) fn is_check(op: Op<'_>) -> bool {
    Load::of(op).is_some_and(|load| load.fill().is_none()) && !op.result(0).is_used() && !op.result(0).ty().is_vector()
}

pub(super) fn simplify<'m>(editor: &Editor<'m>, kernel: Function<'m>, intervals: &Intervals<'m>) {
    let checks = kernel.0.descendants().into_iter().filter(|&op| is_check(op));
    checks.filter(|&check| !may_fault(check, intervals)).for_each(|check| erase(editor, check));
    let mut pending = kernel.body().ops();
    while let Some(op) = pending.pop() {
        match For::of(op).and_then(|repeat| Split::of(repeat, intervals)) {
            Some(split) => split.apply(editor),
            None if op.name().starts_with("scf.") => pending.extend(op.blocks().into_iter().flat_map(Block::ops)),
            None => {}
        }
    }
}

fn erase<'m>(editor: &Editor<'m>, check: Op<'m>) {
    let view = Load(check).view();
    editor.erase(check);
    erase_unused(editor, view);
}

struct Split<'m> {
    repeat: For<'m>,
    checks: Vec<Op<'m>>,
    /// The checks, the loops and branches around them, and what those are computed from.
    copied: FxHashSet<Op<'m>>,
    /// No check fails unless one of these is negative.
    margins: Vec<Linear<'m>>,
}

impl<'m> Split<'m> {
    fn of(repeat: For<'m>, intervals: &Intervals<'m>) -> Option<Self> {
        let ops = repeat.0.descendants();
        let (checks, others): (Vec<_>, Vec<_>) = ops.into_iter().partition(|&op| is_check(op));
        let works = |&op: &Op<'m>| !is_expression(op) && !op.name().starts_with("scf.");
        let faults = |&op: &Op<'m>| may_fault(op, intervals);
        if checks.is_empty() || !others.iter().any(works) || others.iter().chain([&repeat.0]).any(faults) {
            return None;
        }
        let (mut copied, mut inputs, mut margins) = (FxHashSet::from_iter([repeat.0]), Vec::new(), Vec::new());
        for &check in &checks {
            copied.insert(check);
            inputs.push(Load(check).view());
            for outer in check.ancestors().take_while(|&outer| copied.insert(outer)) {
                match For::of(outer) {
                    Some(inner) => inputs.extend(inner.bounds()),
                    None => inputs.push(If::of(outer)?.condition()),
                }
            }
            let relations = Relations::at(check, intervals);
            for condition in relations.inside_if(Load(check).view())?.iter().filter(|c| !relations.holds(c)) {
                let is_known_before = |floor: &Linear<'m>| {
                    floor.terms.iter().all(|term| !matches!(term.0, Atom::Value(v) if is_defined_within(v, repeat.0)))
                };
                let floors = condition.iter().flat_map(|sum| relations.launch_floors(sum)).filter(is_known_before);
                let margin = floors.max_by_key(|floor| floor.constant)?;
                if !margins.iter().any(|other| margin.clone() - other == Linear::default()) {
                    margins.push(margin);
                }
            }
        }
        let is_counter = |value: Value<'m>| {
            value.block().and_then(Block::parent_op).and_then(For::of).is_some_and(|outer| outer.counter() == value)
        };
        copied.extend(makers_within(inputs, repeat.0, is_counter)?);
        Some(Self { repeat, checks, copied, margins })
    }

    fn apply(self, editor: &Editor<'m>) {
        let e = Emitter::before(self.repeat.0);
        let fails = self.margins.iter().map(|margin| e.compare(IntPredicate::Slt, emit_sum(&e, margin), e.index(0)));
        if let Some(may_fail) = fails.reduce(|a, b| e.apply(Arith::OrI, [a, b])) {
            e.when(may_fail, || self.copy(&e, &mut Copier::default(), self.repeat.0));
        }
        self.checks.into_iter().for_each(|check| erase(editor, check));
    }

    /// Loops and branches lose their results.
    fn copy(&self, e: &Emitter<'m>, copier: &mut Copier<'m>, op: Op<'m>) {
        let operands = match (For::of(op), If::of(op)) {
            (Some(repeat), _) => repeat.bounds().to_vec(),
            (_, Some(branch)) => vec![branch.condition()],
            _ => {
                copier.copy(e, op);
                return;
            }
        };
        let copy = e.like(op).operands(copier.all(&operands)).build();
        for (region, new_region) in op.regions().into_iter().zip(copy.regions()) {
            let Some(block) = region.first_block() else { continue };
            let new_block = new_region.append_block(&[], op.location());
            if let Some(&counter) = block.arguments().first() {
                copier.set(&[counter], &[new_block.add_argument(counter.ty(), counter.location())]);
            }
            e.within(new_block, || {
                block.ops().into_iter().filter(|op| self.copied.contains(op)).for_each(|op| self.copy(e, copier, op));
                e.op("scf.yield").build();
            });
        }
    }
}
