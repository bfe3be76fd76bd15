//! Makes `scf.for` loops, and takes out of them the refs that bufferisation carries round unchanged.

use mgpu_dialect::{
    Emitter,
    ir::{Block, Editor, Op, Value},
    ops::For,
};

use super::{Importer, Rewritten};

/// Given the counters and the carried values, it emits one iteration and gives what is carried on.
type Body<'b, 'm> = &'b dyn Fn(&[Value<'m>], &[Value<'m>]) -> Vec<Value<'m>>;

impl<'m> Importer<'_, 'm> {
    /// A loop for each start, end and step, outermost first.
    pub(super) fn nest(
        &self,
        intervals: &[[Value<'m>; 3]],
        initial: &[Value<'m>],
        body: Body<'_, 'm>,
    ) -> Vec<Value<'m>> {
        let Some((range, inner)) = intervals.split_first() else { return body(&[], initial) };
        let repeat = For::emit(&self.e, *range, initial);
        self.e.within(repeat.body(), || {
            let counter = [repeat.counter()];
            let next =
                self.nest(inner, &repeat.carried(), &|counters, carried| body(&[&counter, counters].concat(), carried));
            self.e.op("scf.yield").operands(next).build();
        });
        repeat.0.results()
    }

    /// Moves the ops of `block` here, with these values for its arguments, and gives the operands of its terminator.
    pub(super) fn take_block(&self, block: Block<'m>, arguments: &[Value<'m>]) -> Vec<Value<'m>> {
        let mark = self.e.op("scf.yield").build();
        move_body(block, mark);
        self.editor.erase(mark);
        block.arguments().into_iter().zip(arguments).for_each(|(old, &new)| old.replace_uses_with(new));
        block.last_op().map(Op::operands).unwrap_or_default()
    }

    /// Whoever reaches an `scf.parallel` runs all of its iterations, in order.
    pub(super) fn parallel(&self, op: Op<'m>) -> Rewritten {
        let (rank, end) = (op.body().arguments().len(), op.body().last_op().expect("a terminator"));
        let intervals: Vec<_> = (0..rank).map(|d| [0, 1, 2].map(|group| op.operand(group * rank + d))).collect();
        let results = self.nest(&intervals, &op.operands()[3 * rank..], &|counters, so_far| {
            let pairs = so_far.iter().zip(self.take_block(op.body(), counters));
            pairs
                .zip(end.blocks())
                .map(|((&so_far, own), combiner)| self.take_block(combiner, &[so_far, own])[0])
                .collect()
        });
        self.replace(op, &results)
    }
}

/// Moves all of `from` but its terminator in front of `end`.
pub(super) fn move_body<'m>(from: Block<'m>, end: Op<'m>) {
    from.ops().into_iter().filter(|op| op.next().is_some()).for_each(|op| op.move_before(end));
}

/// A carried ref would become a pointer, and would hide that a copy is from a view onto itself.
pub(super) fn forward_unchanged_refs<'m>(editor: &Editor<'m>, op: Op<'m>) {
    let Some(old) = For::of(op).filter(|_| op.result_types().into_iter().any(|ty| ty.is_memref())) else { return };
    let (initial, carried, yielded) = (old.initial(), old.carried(), old.yielded());
    let changes = |&i: &usize| !carried[i].ty().is_memref() || yielded[i] != carried[i];
    let kept: Vec<_> = (0..op.result_count()).filter(changes).collect();
    if kept.len() == op.result_count() {
        return;
    }
    let e = Emitter::before(op);
    let new = old.emit_like(&e, &kept.iter().map(|&i| initial[i]).collect::<Vec<_>>());
    move_body(
        old.body(),
        e.within(new.body(), || e.op("scf.yield").operands(kept.iter().map(|&i| yielded[i])).build()),
    );
    let (mut inside, mut results) = (initial.clone(), initial);
    for (&i, values) in kept.iter().zip(new.carried().into_iter().zip(new.0.results())) {
        (inside[i], results[i]) = values;
    }
    old.counter().replace_uses_with(new.counter());
    carried.into_iter().zip(inside).for_each(|(old, new)| old.replace_uses_with(new));
    editor.replace(op, &results);
}
