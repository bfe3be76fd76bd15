//! Makes `scf.for` loops, and takes out of them the refs that bufferisation carries round unchanged.

use mgpu_dialect::{
    Emitter,
    ir::{Block, Editor, Op, Value},
};

use super::Importer;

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
        let repeat = self.e.op("scf.for").regions(1).operands([range, initial].concat());
        let repeat = repeat.results(initial.iter().map(|value| value.ty())).build();
        let block = open_body(repeat);
        self.e.within(block, || {
            let arguments = block.arguments();
            let (counter, carried) = arguments.split_at(1);
            let next = self.nest(inner, carried, &|counters, carried| body(&[counter, counters].concat(), carried));
            self.e.op("scf.yield").operands(next).build();
        });
        repeat.results()
    }
}

fn open_body(repeat: Op<'_>) -> Block<'_> {
    let types = [vec![repeat.operand(0).ty()], repeat.result_types()].concat();
    repeat.regions()[0].append_block(&types, repeat.location())
}

/// Moves all of `from` but its terminator in front of `end`.
pub(super) fn move_body<'m>(from: Block<'m>, end: Op<'m>) {
    from.ops().into_iter().filter(|op| op.next().is_some()).for_each(|op| op.move_before(end));
}

/// A carried ref would become a pointer, and would hide that a copy is from a view onto itself.
pub(super) fn forward_unchanged_refs<'m>(editor: &Editor<'m>, op: Op<'m>) {
    if op.name() != "scf.for" || !op.result_types().into_iter().any(|ty| ty.is_memref()) {
        return;
    }
    let (arguments, end) = (op.body().arguments(), op.body().last_op().expect("a terminator"));
    let changes = |&i: &usize| !arguments[i + 1].ty().is_memref() || end.operand(i) != arguments[i + 1];
    let kept: Vec<_> = (0..op.result_count()).filter(changes).collect();
    if kept.len() == op.result_count() {
        return;
    }
    let (e, operands) = (Emitter::before(op), op.operands());
    let repeat = e.like(op).operands(operands[..3].iter().copied()).operands(kept.iter().map(|&i| operands[i + 3]));
    let repeat = repeat.results(kept.iter().map(|&i| op.result(i).ty())).build();
    let block = open_body(repeat);
    move_body(op.body(), e.within(block, || e.op("scf.yield").operands(kept.iter().map(|&i| end.operand(i))).build()));
    let (mut inside, mut results) = (operands[2..].to_vec(), operands[3..].to_vec());
    let new_arguments = block.arguments();
    inside[0] = new_arguments[0];
    for (new, &old) in kept.iter().enumerate() {
        (inside[old + 1], results[old]) = (new_arguments[new + 1], repeat.result(new));
    }
    arguments.into_iter().zip(inside).for_each(|(old, new)| old.replace_uses_with(new));
    editor.replace(op, &results);
}
