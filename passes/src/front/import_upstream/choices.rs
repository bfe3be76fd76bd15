//! Refs that are a buffer on one path and an argument on another, as bufferisation leaves them.
//!
//! The two lie in different kinds of memory, which need different instructions. So such a ref becomes a condition and a
//! ref of each kind, and each op that uses it becomes a branch.

use mgpu_dialect::{
    Element, Emitter, Function, Semantics,
    ir::{Block, Editor, Op, RefType, Space, Value},
    ops::{Upstream, joins},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{carried::made_from, loops::move_body, views::ref_type};
use crate::rewrite::{Copier, terminator};

/// Whether it is the buffer, the buffer, and the other ref.
type Choice<'m> = [Value<'m>; 3];

/// Whether the op only passes values on. These go first, so that any op but a select or an `scf` op makes its refs from
/// one source.
pub(super) fn is_wrapper(name: &str) -> bool {
    matches!(name, "memref.distinct_objects" | "memref.alloca_scope")
}

pub(super) fn split<'m>(editor: &Editor<'m>, function: Function<'m>) {
    for op in function.0.descendants().into_iter().filter(|op| is_wrapper(op.name())) {
        let end = op.blocks().pop().map_or(op, |body| {
            move_body(body, op);
            terminator(body)
        });
        editor.replace(op, &end.operands());
    }
    let (ops, is_plain) =
        (function.0.descendants(), |value: &Value<'m>| value.ty().as_ref().is_some_and(|ty| ty.space == Space::Global));
    let made_by =
        |names: &[&str]| Vec::from_iter(ops.iter().filter(|op| names.contains(&op.name())).map(|op| op.result(0)));
    let reached = |roots: Vec<Value<'m>>| -> FxHashSet<_> {
        made_from(roots.into_iter().filter(is_plain)).into_iter().map(|(value, _)| value).collect()
    };
    let buffers = reached(made_by(&["memref.alloc", "memref.alloca"]));
    if buffers.is_empty() {
        return;
    }
    let others = reached([function.body().arguments(), made_by(&["memref.get_global"])].concat());
    let mixed: FxHashSet<_> = buffers.intersection(&others).copied().filter(is_plain).collect();
    if !mixed.is_empty() {
        let space = if function.semantics() == Semantics::Lane { Space::Local } else { Space::Shared };
        let (choices, into_mixed, retired) = Default::default();
        let mut splitter = Splitter { space, buffers, mixed, choices, into_mixed, retired };
        splitter.block(function.body());
        splitter.retired.into_iter().for_each(|op| editor.erase(op));
    }
}

struct Splitter<'m> {
    /// That of the buffers.
    space: Space,
    buffers: FxHashSet<Value<'m>>,
    mixed: FxHashSet<Value<'m>>,
    choices: FxHashMap<Value<'m>, Choice<'m>>,
    /// The operands that become a mixed result or argument of a block.
    into_mixed: FxHashSet<(Op<'m>, usize)>,
    retired: Vec<Op<'m>>,
}

impl<'m> Splitter<'m> {
    fn block(&mut self, block: Block<'m>) {
        for op in block.ops() {
            let e = Emitter::before(op);
            match Upstream::find(op.name()) {
                Some(Upstream::Terminator) => op.set_operands(&self.operands(&e, op)),
                Some(kind) if kind.is_control_flow() => self.control_flow(&e, op),
                Some(Upstream::Select) if self.mixed.contains(&op.result(0)) => {
                    let [yes, no] = [1, 2].map(|i| self.choice(&e, op.operand(i)));
                    self.choices.insert(op.result(0), [0, 1, 2].map(|i| e.select(op.operand(0), yes[i], no[i])));
                    self.retired.push(op);
                }
                _ => self.user(&e, op),
            }
        }
    }

    fn choice(&self, e: &Emitter<'m>, value: Value<'m>) -> Choice<'m> {
        let nowhere = |ty| e.op("ub.poison").value(ty);
        self.choices.get(&value).copied().unwrap_or_else(|| {
            if self.buffers.contains(&value) {
                return [e.integer(Element::I1, 1), value, nowhere(value.ty())];
            }
            let buffer = nowhere(e.cx().memref(&RefType { space: self.space, ..ref_type(value) }));
            [e.integer(Element::I1, 0), e.op("memref.memory_space_cast").operand(buffer).value(value.ty()), value]
        })
    }

    /// Those of `op`, with the other ref in place of each mixed one, and the conditions and buffers at the end.
    fn operands(&self, e: &Emitter<'m>, op: Op<'m>) -> Vec<Value<'m>> {
        let mut operands = op.operands();
        for position in (0..op.operand_count()).filter(|&position| self.into_mixed.contains(&(op, position))) {
            let [is_buffer, buffer, other] = self.choice(e, operands[position]);
            operands[position] = other;
            operands.extend([is_buffer, buffer]);
        }
        operands
    }

    fn control_flow(&mut self, e: &Emitter<'m>, old: Op<'m>) {
        let joins = Vec::from_iter(joins(old).into_iter().filter(|join| self.mixed.contains(&join.targets[0])));
        if joins.is_empty() {
            return old.blocks().into_iter().for_each(|block| self.block(block));
        }
        self.into_mixed.extend(joins.into_iter().flat_map(|join| join.sources));
        let condition = e.cx().scalar(Element::I1);
        let more = old.results().into_iter().filter(|it| self.mixed.contains(it)).flat_map(|it| [condition, it.ty()]);
        let new = e.like(old).operands(self.operands(e, old)).results(old.result_types()).results(more).build();
        new.regions().into_iter().zip(old.regions()).for_each(|(new, old)| new.take_body(old));
        for block in new.blocks() {
            for other in block.arguments().into_iter().filter(|it| self.mixed.contains(it)) {
                let [is_buffer, buffer] = [condition, other.ty()].map(|ty| block.add_argument(ty, other.location()));
                self.choices.insert(other, [is_buffer, buffer, other]);
            }
            self.block(block);
        }
        let mut more = new.results().split_off(old.result_count()).into_iter();
        for (old, new) in old.results().into_iter().zip(new.results()) {
            if self.mixed.contains(&old) {
                let [is_buffer, buffer] = [(); 2].map(|()| more.next().expect("two results for each"));
                self.choices.insert(old, [is_buffer, buffer, new]);
            } else {
                self.buffers.extend(self.buffers.contains(&old).then_some(new));
                old.replace_uses_with(new);
            }
        }
        self.retired.push(old);
    }

    fn user(&mut self, e: &Emitter<'m>, op: Op<'m>) {
        let whole = if op.name() == "vector.mask" { op.with_descendants().collect() } else { vec![op] };
        let chosen: Vec<_> =
            whole.into_iter().flat_map(Op::operands).filter(|it| self.choices.contains_key(it)).collect();
        op.blocks().into_iter().filter(|_| op.name() != "vector.mask").for_each(|block| self.block(block));
        let Some(first) = chosen.first() else { return };
        let results = if op.result_types().iter().any(|ty| ty.is_memref()) {
            // A view is taken of both, since that touches no memory.
            let [of_buffers, of_others] = [1, 2].map(|kind| {
                let mut copier = Copier::default();
                copier.set(&chosen, &Vec::from_iter(chosen.iter().map(|it| self.choices[it][kind])));
                copier.copy(e, op).results()
            });
            let is_buffer = self.choices[first][0];
            let both = op.results().into_iter().zip(of_buffers.into_iter().zip(of_others));
            let choose = |(old, (buffer, other)): (Value<'m>, _)| {
                self.choices.extend(old.ty().is_memref().then_some((old, [is_buffer, buffer, other])));
                if old.ty().is_memref() { old } else { e.select(is_buffer, buffer, other) }
            };
            both.map(choose).collect()
        } else {
            self.branches(e, op, &chosen, Copier::default())
        };
        op.results().into_iter().zip(results).for_each(|(old, new)| old.replace_uses_with(new));
        self.retired.push(op);
    }

    /// A copy of `op` for each combination of the `chosen` refs.
    fn branches(&self, e: &Emitter<'m>, op: Op<'m>, chosen: &[Value<'m>], mut copier: Copier<'m>) -> Vec<Value<'m>> {
        let Some((first, rest)) = chosen.split_first() else { return copier.copy(e, op).results() };
        let arm = |kind: usize| {
            let mut copier = copier.clone();
            copier.set(&[*first], &[self.choices[first][kind]]);
            self.branches(e, op, rest, copier)
        };
        e.branch(self.choices[first][0], &op.result_types(), || arm(1), || arm(2))
    }
}
