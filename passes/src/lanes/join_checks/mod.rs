//! Makes the bounds checks of a loop, or of a run of accesses, all at once.
//!
//! Code of single threads has a check for each element, and no load can move past the branch of one. So such a stretch
//! gets a copy without the checks, which runs if a test in front shows that all would pass. Otherwise the original runs,
//! and faults as it always would. Tiles have one check for many elements, and need none of this.

mod proof;

use mgpu_dialect::{
    Emitter, Function,
    ir::{Block, Editor, Op, Pass, Value},
    ops::{For, If, Kind, Upstream},
};
use rustc_hash::FxHashSet;

use self::proof::Prover;
use crate::{analysis::is_expression, rewrite::Copier};

pub static PASS: Pass = Pass {
    name: "mgpu-join-checks",
    summary: "In a kernel with mgpu.block, make the bounds checks of each loop and run of accesses at once",
    run: |editor| {
        for kernel in Function::kernels(editor).into_iter().filter(|kernel| kernel.block_attribute().is_some()) {
            join_block(editor, kernel.body(), MOST_COPIES);
        }
        Ok(())
    },
};

/// Of one op, since the copy of a loop is searched again for checks that only its inner loops can join.
const MOST_COPIES: usize = 3;
/// A longer stretch is not copied, so that the driver's time stays in proportion.
const MOST_OPS: usize = 20_000;

fn join_block<'m>(editor: &Editor<'m>, block: Block<'m>, copies: usize) {
    let mut run = Vec::new();
    for op in block.ops() {
        let is_free = op.with_descendants().take(MOST_OPS + 1).all(may_diverge) && op.descendants().len() < MOST_OPS;
        if is_free && op.next().is_some() && (op.regions().is_empty() || is_check(op)) {
            run.push(op);
            continue;
        }
        join(editor, &std::mem::take(&mut run), 2);
        let fast = (is_free && For::of(op).is_some()).then(|| join(editor, &[op], 1)).flatten();
        match fast {
            Some(fast) if copies > 1 => {
                fast.blocks().into_iter().for_each(|inner| join_block(editor, inner, copies - 1))
            }
            None if !op.has(If::JOINED_CHECKS) => {
                op.blocks().into_iter().for_each(|inner| join_block(editor, inner, copies))
            }
            _ => {}
        }
    }
}

/// Whether threads may run different copies of `op`.
fn may_diverge(op: Op<'_>) -> bool {
    match Kind::of(op) {
        Kind::Read(_) | Kind::Write(_) | Kind::Update(_) | Kind::Fault(_) => true,
        Kind::Upstream(kind) if kind.is_control_flow() => !op.has(If::JOINED_CHECKS),
        kind => kind == Kind::Upstream(Upstream::Terminator) || is_expression(op),
    }
}

/// Whether `op` is a branch with a fault in one arm.
fn is_check(op: Op<'_>) -> bool {
    passing_value(op).is_some()
}

/// What the condition of a check is when there is no fault.
fn passing_value(op: Op<'_>) -> Option<bool> {
    let faults = |block: Block<'_>| block.ops().into_iter().any(|op| matches!(Kind::of(op), Kind::Fault(_)));
    // In front of a fault, a branch only chooses its message.
    let branch = If::of(op).filter(|branch| faults(branch.then_block()) || branch.else_block().is_some_and(faults))?;
    (!op.next().is_some_and(|next| matches!(Kind::of(next), Kind::Fault(_)))).then(|| !faults(branch.then_block()))
}

/// Puts `ops` into one arm of a branch and their copy into the other, if that spares at least `fewest` checks. Gives the
/// last op of the copy.
fn join<'m>(editor: &Editor<'m>, ops: &[Op<'m>], fewest: usize) -> Option<Op<'m>> {
    let checks = || ops.iter().flat_map(|op| op.with_descendants()).filter_map(|op| Some((op, passing_value(op)?)));
    if checks().count() < fewest || ops.len() > MOST_OPS {
        return None;
    }
    // What stays in front of the branch needs no copy, and a constant remains one.
    let (mut inside, mut staying) = (FxHashSet::<Op<'m>>::default(), Vec::new());
    for &op in ops {
        let follows =
            op.operands().iter().any(|operand| operand.defining_op().is_some_and(|maker| inside.contains(&maker)));
        match staying.first() {
            _ if follows || !is_expression(op) => {
                inside.extend(op.with_descendants());
                staying.push(op);
            }
            Some(&first) => op.move_before(first),
            None => {}
        }
    }
    let e = Emitter::before(*staying.first()?);
    let mut prover = Prover::new(&e, &inside);
    let proven: Vec<_> = checks().filter(|&(check, passes)| prover.prove(check.operand(0), passes)).collect();
    if proven.len() < fewest {
        return None;
    }
    let is_outside = |(user, _): &(Op<'m>, usize)| !inside.contains(user);
    let results = staying.iter().flat_map(|op| op.results());
    let escaping: Vec<(Value<'m>, Vec<_>)> =
        results.map(|it| (it, it.uses().into_iter().filter(is_outside).collect())).collect();
    let (values, uses): (Vec<_>, Vec<_>) = escaping.into_iter().filter(|(_, uses)| !uses.is_empty()).unzip();
    let branch = e.op(If::NAME).operand(prover.finish()).results(values.iter().map(|value| value.ty()));
    let branch = branch.flag(If::JOINED_CHECKS, true).regions(2).build();
    let [fast, slow] = [0, 1].map(|arm| branch.regions()[arm].append_block(&[], e.location()));
    let mut copier = Copier::default();
    let copies: Vec<_> = e.within(fast, || staying.iter().map(|&op| copier.copy(&e, op)).collect());
    e.within(fast, || e.op("scf.yield").operands(values.iter().map(|&value| copier.get(value))).build());
    let proven: FxHashSet<_> = proven.into_iter().map(|(check, _)| check).collect();
    let pairs = staying.iter().zip(&copies).flat_map(|(op, copy)| op.with_descendants().zip(copy.with_descendants()));
    for (check, copy) in Vec::from_iter(pairs.filter(|(op, _)| proven.contains(op))).into_iter().rev() {
        take_arm(editor, If(copy), passing_value(check) == Some(true));
    }
    staying.iter().for_each(|op| op.move_to_end(slow));
    e.within(slow, || e.op("scf.yield").operands(values).build());
    for (result, uses) in branch.results().into_iter().zip(uses) {
        uses.into_iter().for_each(|(user, position)| user.set_operand(position, result));
    }
    copies.last().copied()
}

/// Replaces a branch by one of its arms.
fn take_arm<'m>(editor: &Editor<'m>, branch: If<'m>, condition: bool) {
    let mut ops =
        if condition { branch.then_block().ops() } else { branch.else_block().map(Block::ops).unwrap_or_default() };
    let results = ops.pop().map(Op::operands).unwrap_or_default();
    ops.into_iter().for_each(|op| op.move_before(branch.0));
    editor.replace(branch.0, &results);
}
