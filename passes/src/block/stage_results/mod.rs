//! Sends the results of products out through shared memory and TMA, in pieces, so that the next tile need not wait for them.
//!
//! Where TMA cannot take a view, the lanes copy the pieces out. That still spares the whole tile a conversion of its layout.
//!
//! ```mlir
//! mgpu.store %result, %tile    // for each piece:
//!                              //   mgpu.wait_stores {pending = 1, sources}
//!                              //   mgpu.store %piece, %slot
//!                              //   mgpu.async_store %slot, %tile[piece]
//! ```

mod outbox;

use mgpu_artifact::Choice;
use mgpu_dialect::{
    Emitter, Function, WARPGROUP_LANES,
    attributes::AtomicKind,
    ir::{Editor, Op, Pass, Space, Value},
    ops::{Kind, WaitStores},
};
use rustc_hash::{FxHashMap, FxHashSet};

use self::outbox::Outbox;
use super::chosen;
use crate::analysis::{Precedence, is_made_in, join_targets, moves_on, repeats, shape_of};

pub static PASS: Pass = Pass {
    name: "mgpu-stage-results",
    summary: "Store the results of products through shared memory and TMA, while the next tile starts",
    run: |editor| {
        for kernel in Function::kernels(editor) {
            if chosen(kernel, Choice::Stages) > Some(0) && !kernel.0.descendants().into_iter().any(has_own_order) {
                stage_results(editor, kernel);
            }
        }
        Ok(())
    },
};

/// Whether `op` rests on an order of stores that this pass cannot keep.
fn has_own_order(op: Op<'_>) -> bool {
    let kind = Kind::of(op);
    kind.publishes() || matches!(kind, Kind::AsyncStore(_) | Kind::TmaStore(_) | Kind::Inline(_))
}

/// A store of a tile to global memory, or an atomic sum whose old contents nothing uses.
#[derive(Clone, Copy)]
struct Output<'m> {
    op: Op<'m>,
    value: Value<'m>,
    view: Value<'m>,
    reduce: Option<AtomicKind>,
}

impl<'m> Output<'m> {
    fn of(op: Op<'m>) -> Option<Self> {
        let reduce = match Kind::of(op) {
            Kind::Store(_) => None,
            Kind::Atomic(atomic)
                if atomic.kind() == AtomicKind::Add && !op.result(0).is_used() && !Kind::of(op).acquires() =>
            {
                Some(AtomicKind::Add)
            }
            _ => return None,
        };
        let (value, view) = (op.operand(0), op.operand(1));
        let is_tile =
            matches!(shape_of(view)[..], [.., rows, columns] if rows >= 8 && columns >= 8 && rows * columns >= 1024);
        (is_tile && value.element().bits() >= 8 && view.ty().as_ref()?.space == Space::Global).then_some(Self {
            op,
            value,
            view,
            reduce,
        })
    }
}

/// The vectors that products have made or gone into.
fn made_by_products<'m>(ops: &[Op<'m>]) -> FxHashSet<Value<'m>> {
    let mut pending: Vec<_> =
        ops.iter().filter(|&&op| matches!(Kind::of(op), Kind::WgmmaWait(_))).flat_map(|op| op.results()).collect();
    let (targets, mut made) = (join_targets(ops), FxHashSet::default());
    while let Some(value) = pending.pop() {
        if value.ty().is_vector() && made.insert(value) {
            for used @ (user, _) in value.uses() {
                pending.extend(targets.get(&used).cloned().unwrap_or_else(|| user.results()));
            }
        }
    }
    made
}

fn stage_results<'m>(editor: &Editor<'m>, kernel: Function<'m>) {
    let ops = kernel.0.descendants();
    let made = made_by_products(&ops);
    let suits = |it: &Output<'m>| made.contains(&it.value) && (it.reduce.is_none() || kernel.target().limits().tma);
    let outputs: Vec<_> = ops.iter().copied().filter_map(Output::of).filter(suits).collect();
    if outputs.is_empty() {
        return;
    }
    let precedence = Precedence::of_kernel(kernel);
    let conflicts = |output: &Output<'m>| -> Vec<Op<'m>> {
        let writes = precedence.accesses(output.op);
        let conflicts =
            |&op: &Op<'m>| precedence.accesses(op).iter().any(|it| writes.iter().any(|write| write.conflicts_with(it)));
        ops.iter().copied().filter(conflicts).collect()
    };
    let conflicts: Vec<_> = outputs.iter().map(conflicts).collect();
    let followers: Vec<_> = outputs
        .iter()
        .zip(&conflicts)
        .map(|(output, conflicts)| followers(kernel, &ops, &precedence, output, conflicts))
        .collect();

    let e = Emitter::before(kernel.body().first_op().expect("a terminator"));
    let mut outbox = Outbox::new(editor, &e, kernel);
    let mut sent: Vec<_> = outputs.iter().map(|output| outbox.send(output)).collect();
    // TMA's sums are atomic only towards one another.
    let is_sent_sum =
        |op: &Op<'m>| outputs.iter().zip(&sent).any(|(it, sent)| it.op == *op && it.reduce.is_some() && sent.is_ok());
    let mixes: Vec<_> = outputs
        .iter()
        .zip(&conflicts)
        .map(|(it, conflicts)| it.reduce.is_some() && !conflicts.iter().all(is_sent_sum))
        .collect();
    for ((output, sent), _) in outputs.iter().zip(&mut sent).zip(mixes).filter(|&(_, mixes)| mixes) {
        if let Ok(first) = *sent {
            outbox.take_back(first, output.op);
            *sent = Err("other accesses may touch the same memory");
        }
    }
    outbox.close();

    let (mut waiting, mut starts) = (FxHashSet::default(), FxHashMap::default());
    for ((output, sent), followers) in outputs.iter().zip(sent).zip(followers) {
        match sent {
            Ok(first) => {
                starts.insert(output.op, first);
                waiting.extend(followers);
            }
            Err(reason) => {
                editor.report(output.op.remark(format!("this result is stored from registers, because {reason}")))
            }
        }
    }
    for op in ops.into_iter().filter(|op| waiting.contains(op)) {
        e.move_before(starts.get(&op).copied().unwrap_or(op));
        WaitStores::emit(&e, 0, false).build();
    }
    starts.into_keys().for_each(|store| editor.erase(store));
}

/// The ops that need `output` to be complete: those of its `conflicts` that may come later, and if there are any, the
/// barriers through which other warpgroups learn of it.
fn followers<'m>(
    kernel: Function<'m>,
    ops: &[Op<'m>],
    precedence: &Precedence<'m>,
    output: &Output<'m>,
    conflicts: &[Op<'m>],
) -> Vec<Op<'m>> {
    let is_ordered_by_text = kernel.has_block_tiles() || kernel.threads() == WARPGROUP_LANES;
    let follows = |&op: &Op<'m>| match op == output.op {
        true => op
            .ancestors()
            .filter(|&it| repeats(it))
            .any(|it| !is_made_in(output.view, it) || !moves_on(output.view, it)),
        false => !is_ordered_by_text || precedence.positions.may_precede(output.op, op),
    };
    let mut found: Vec<_> = conflicts.iter().copied().filter(follows).collect();
    let meets = |&op: &Op<'m>| match Kind::of(op) {
        Kind::Arrive(arrive) => op
            .next()
            .is_some_and(|next| matches!(Kind::of(next), Kind::Wait(wait) if wait.barriers() == arrive.barriers())),
        kind => kind.is_block_barrier(),
    };
    if !found.is_empty() || !is_ordered_by_text {
        found.extend(ops.iter().copied().filter(meets));
    }
    found
}
