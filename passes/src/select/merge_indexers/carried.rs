//! Refs that pass through `scf` ops and selects. Each becomes a pointer, and the numbers of its indexer travel beside it.

use mgpu_dialect::{
    Diagnostic, Element,
    ir::{Op, Type, Value},
};
use mgpu_layout::{Arithmetic, Chain, Dim, Indexer};

use super::{Merged, Merger};
use crate::ints::Int;

/// The indexer of any ref of this type, with `None` for each number that has to travel.
fn pattern(ty: Type<'_>) -> Indexer<Option<i64>> {
    let ty = ty.as_ref().expect("a verified ref");
    let dim = |(&extent, &step)| Dim { axis: 0, extent, step, first: None, end: None, positions: None };
    Indexer::new(vec![None], ty.extents.iter().zip(&ty.strides).map(dim).collect(), |_| None)
}

fn numbers<I: Copy>(indexer: &Indexer<I>) -> Vec<(I, bool)> {
    let mut numbers = Vec::new();
    indexer.map(|number, is_condition| numbers.push((number, is_condition)));
    numbers
}

impl<'m> Merger<'_, 'm> {
    /// The pointer and the travelling numbers of an operand. The positions of its gathered dimensions come last.
    fn pack(&self, user: Op<'m>, position: usize) -> Result<(Value<'m>, Vec<Value<'m>>), Diagnostic> {
        let mut merged = self.flattened(self.refs[&user.operand(position)].clone());
        let mut positions = Vec::new();
        for (d, extent) in self.gathered.of_operand(user, position) {
            let own = merged.chain.indexer.dims[d].positions.take().and_then(Int::as_value);
            positions.push(own.unwrap_or_else(|| self.e.op("vector.step").value(self.positions_type(extent))));
        }
        if merged.chain.indexer.dims.iter().any(|dim| dim.positions.is_some()) {
            let error =
                user.error(format!("a gathered dimension needs a static extent to pass through `{}`", user.name()));
            return Err(error.help("do not cast its extent to `?`"));
        }
        let travelling = numbers(&pattern(merged.ty)).into_iter().zip(numbers(&merged.chain.indexer));
        let values = travelling
            .filter(|((fixed, _), _)| fixed.is_none())
            .map(|(_, (int, is_condition))| if is_condition { self.ints.condition(int) } else { self.ints.value(int) });
        Ok((merged.root, values.chain(positions).collect()))
    }

    fn positions_type(&self, extent: i64) -> Type<'m> {
        self.e.cx().vector(&[extent], Element::Index)
    }

    /// The reverse of [`Self::pack`], taking each number from `next`.
    fn unpack(&self, old: Value<'m>, root: Value<'m>, mut next: impl FnMut(Type<'m>) -> Value<'m>) -> Merged<'m> {
        let ty = old.ty();
        let mut indexer = pattern(ty).map(|fixed, is_condition| {
            let ty = self.e.cx().scalar(if is_condition { Element::I1 } else { Element::Index });
            fixed.map_or_else(|| Int::Value(next(ty)), Int::Constant)
        });
        // Restates what holds anyway, since intervals are not followed around a loop.
        for dim in &mut indexer.dims {
            dim.extent = self.ints.max(dim.extent, 0);
        }
        for (d, extent) in self.gathered.of(old) {
            indexer.dims[d].positions = Some(Int::Value(next(self.positions_type(extent))));
        }
        Merged { ty, root, chain: Chain::resume(indexer) }
    }

    /// What stands in for a poison ref: one with no element inside, so that its pointer is never followed.
    pub(super) fn nowhere(&self, ty: Type<'m>) -> Merged<'m> {
        let indexer = pattern(ty).map(|fixed, _| Int::Constant(fixed.unwrap_or(0)));
        Merged { ty, root: self.e.op("ub.poison").value(self.pointer_for(ty)), chain: Chain::resume(indexer) }
    }

    fn pointer_for(&self, ty: Type<'m>) -> Type<'m> {
        ty.as_ref().map_or(ty, |ty| self.e.cx().pointer(ty.space))
    }

    /// The operands of `op`, with a pointer in place of each ref and the numbers of all refs at the end.
    pub(super) fn pass_on(&self, op: Op<'m>) -> Result<Vec<Value<'m>>, Diagnostic> {
        let (mut operands, mut numbers) = (op.operands(), Vec::new());
        for (position, operand) in
            operands.iter_mut().enumerate().filter(|(_, operand)| self.refs.contains_key(operand))
        {
            let (pointer, travelling) = self.pack(op, position)?;
            *operand = pointer;
            numbers.extend(travelling);
        }
        operands.extend(numbers);
        Ok(operands)
    }

    pub(super) fn merge_control_flow(&mut self, old: Op<'m>) -> Result<(), Diagnostic> {
        let is_ref = |value: &Value<'m>| value.ty().is_memref();
        let arguments = old.blocks().into_iter().flat_map(|block| block.arguments());
        if !arguments.chain(old.results()).any(|value| is_ref(&value)) {
            return old.blocks().into_iter().try_for_each(|block| self.merge_block(block));
        }
        let mut types: Vec<_> = old.result_types().into_iter().map(|ty| self.pointer_for(ty)).collect();
        for result in old.results().into_iter().filter(is_ref) {
            let travelling = numbers(&pattern(result.ty())).into_iter().filter(|(fixed, _)| fixed.is_none());
            types.extend(
                travelling.map(|(_, is_condition)| {
                    self.e.cx().scalar(if is_condition { Element::I1 } else { Element::Index })
                }),
            );
            types.extend(self.gathered.of(result).into_iter().map(|(_, extent)| self.positions_type(extent)));
        }
        let operands = self.pass_on(old)?;
        let new = self.e.like(old).operands(operands).results(types).build();
        new.regions().into_iter().zip(old.regions()).for_each(|(new, old)| new.take_body(old));
        for block in new.blocks() {
            self.e.move_before(block.first_op().expect("a terminator"));
            let ops = block.ops();
            for argument in block.arguments().into_iter().filter(is_ref) {
                let merged = self.unpack(argument, argument, |ty| block.add_argument(ty, argument.location()));
                argument.set_type(self.pointer_for(merged.ty));
                self.refs.insert(argument, merged);
            }
            ops.into_iter().try_for_each(|op| self.merge_op(op))?;
        }
        self.e.move_before(old);
        let mut numbers = new.results().split_off(old.result_count()).into_iter();
        for (old, new) in old.results().into_iter().zip(new.results()) {
            if is_ref(&old) {
                let merged = self.unpack(old, new, |_| numbers.next().expect("a result for each number"));
                self.refs.insert(old, merged);
            } else {
                let known = self.intervals.borrow().get(old);
                self.intervals.borrow_mut().define(new, known);
                old.replace_uses_with(new);
            }
        }
        self.retired.push(old);
        Ok(())
    }

    pub(super) fn select(&self, op: Op<'m>) -> Result<Merged<'m>, Diagnostic> {
        let ((yes, yes_numbers), (no, no_numbers)) = (self.pack(op, 1)?, self.pack(op, 2)?);
        let mut numbers =
            yes_numbers.into_iter().zip(no_numbers).map(|(yes, no)| self.e.select(op.operand(0), yes, no));
        let root = self.e.select(op.operand(0), yes, no);
        Ok(self.unpack(op.result(0), root, |_| numbers.next().expect("both sides have one type")))
    }
}
