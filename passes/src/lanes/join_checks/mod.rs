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
use rustc_hash::{FxHashMap, FxHashSet};

use self::proof::Prover;
use crate::{
    analysis::{Order, is_expression, parts_of},
    rewrite::Copier,
};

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

/// Whether `op` keeps accesses within the extents of arrays. Only threads at an edge then need the branch.
fn is_edge_guard(op: Op<'_>) -> bool {
    let is_extent = |value: Value<'_>| value.defining_op().is_some_and(|maker| maker.name() == "memref.dim");
    let is_edge = |(part, holds)| Order::of(part, holds).is_some_and(|order| is_extent(order.more));
    If::of(op).is_some_and(|branch| {
        !is_check(op)
            && branch.then_block().ops().into_iter().any(is_check)
            && parts_of((branch.condition(), true)).into_iter().all(is_edge)
    })
}

/// Puts `ops` into one arm of a branch and their copy into the other, if that spares at least `fewest` checks. Gives the
/// last op of the copy.
fn join<'m>(editor: &Editor<'m>, ops: &[Op<'m>], fewest: usize) -> Option<Op<'m>> {
    let checks = || ops.iter().flat_map(|op| op.with_descendants()).filter_map(|op| Some((op, passing_value(op)?)));
    if checks().count() < fewest || ops.len() > MOST_OPS {
        return None;
    }
    let staying = move_results_in_front(ops);
    let inside: FxHashSet<_> = staying.iter().flat_map(|op| op.with_descendants()).collect();
    let e = Emitter::before(*staying.first()?);
    let mut prover = Prover::new(&e, &inside);
    let mut proven: FxHashMap<_, _> =
        checks().filter(|&(check, passes)| prover.prove(check.operand(0), passes)).collect();
    if proven.len() < fewest {
        return None;
    }
    let guards = staying.iter().flat_map(|op| op.descendants()).filter(|&op| is_edge_guard(op));
    proven.extend(guards.filter(|guard| prover.prove(guard.operand(0), true)).map(|guard| (guard, true)));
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
    let pairs = staying.iter().zip(&copies).flat_map(|(op, copy)| op.with_descendants().zip(copy.with_descendants()));
    for (check, copy) in Vec::from_iter(pairs.filter(|(op, _)| proven.contains_key(op))).into_iter().rev() {
        take_arm(editor, If(copy), proven[&check]);
    }
    staying.iter().for_each(|op| op.move_to_end(slow));
    e.within(slow, || e.op("scf.yield").operands(values).build());
    for (result, uses) in branch.results().into_iter().zip(uses) {
        uses.into_iter().for_each(|(user, position)| user.set_operand(position, result));
    }
    copies.last().copied()
}

/// Gives the ops that are left to copy. An expression that later ops use goes in front, where they still see what it
/// is. The others stay, so that the copy computes nothing for faults, and may rely on the test.
fn move_results_in_front<'m>(ops: &[Op<'m>]) -> Vec<Op<'m>> {
    let mut inside: FxHashSet<_> = ops.iter().flat_map(|op| op.with_descendants()).collect();
    let mut movable = FxHashSet::default();
    for &op in ops.iter().filter(|&&op| is_expression(op)) {
        let mut makers = op.operands().into_iter().filter_map(Value::defining_op);
        if makers.all(|maker| movable.contains(&maker) || !inside.contains(&maker)) {
            movable.insert(op);
        }
    }
    for op in ops.iter().rev().filter(|op| movable.contains(op)) {
        if op.results().into_iter().flat_map(Value::uses).any(|(user, _)| !inside.contains(&user)) {
            inside.remove(op);
        }
    }
    let (staying, moving): (Vec<Op<'m>>, Vec<Op<'m>>) = ops.iter().partition(|op| inside.contains(op));
    staying.first().into_iter().for_each(|&first| moving.iter().for_each(|op| op.move_before(first)));
    staying
}

/// Replaces a branch by one of its arms.
fn take_arm<'m>(editor: &Editor<'m>, branch: If<'m>, condition: bool) {
    let mut ops =
        if condition { branch.then_block().ops() } else { branch.else_block().map(Block::ops).unwrap_or_default() };
    let results = ops.pop().map(Op::operands).unwrap_or_default();
    ops.into_iter().for_each(|op| op.move_before(branch.0));
    editor.replace(branch.0, &results);
}
