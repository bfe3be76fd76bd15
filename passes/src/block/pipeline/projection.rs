//! Copies a slice, with only the values that it needs of its control flow.

use mgpu_dialect::{
    Emitter,
    ir::{Op, Value},
    ops::{Kind, joins},
};
use rustc_hash::FxHashSet;

use crate::{
    analysis::Slice,
    rewrite::{Copier, terminator},
};

pub struct Projection<'e, 'm> {
    e: &'e Emitter<'m>,
    slice: &'e Slice<'m>,
    copier: Copier<'m>,
}

impl<'e, 'm> Projection<'e, 'm> {
    pub fn new(e: &'e Emitter<'m>, slice: &'e Slice<'m>) -> Self {
        Self { e, slice, copier: Copier::default() }
    }

    pub fn copy_ops(&mut self, ops: &[Op<'m>]) {
        for &op in ops.iter().filter(|op| self.slice.ops.contains(op)) {
            match Kind::of(op) {
                Kind::Upstream(upstream) if upstream.is_control_flow() => self.copy_control_flow(op),
                _ => _ = self.copier.copy(self.e, op),
            }
        }
    }

    fn copy_control_flow(&mut self, op: Op<'m>) {
        let e = self.e;
        let unneeded: Vec<_> =
            joins(op).into_iter().filter(|join| !self.slice.values.contains(&join.targets[0])).collect();
        let sources: FxHashSet<_> = unneeded.iter().flat_map(|join| join.sources.iter().copied()).collect();
        let needed = |mut values: Vec<Value<'m>>| {
            values.retain(|value| !unneeded.iter().any(|join| join.targets.contains(value)));
            values
        };
        let types = |values: &[Value<'m>]| Vec::from_iter(values.iter().map(|value| value.ty()));
        let like = |op: Op<'m>, copier: &Copier<'m>| {
            e.set_location(op.location());
            let operands =
                op.operands().into_iter().enumerate().filter(|&(position, _)| !sources.contains(&(op, position)));
            e.like(op).operands(operands.map(|(_, operand)| copier.get(operand)))
        };
        let results = needed(op.results());
        let copy = like(op, &self.copier).results(types(&results)).build();
        for (region, new_region) in op.regions().into_iter().zip(copy.regions()) {
            let Some(block) = region.first_block() else { continue };
            let arguments = needed(block.arguments());
            let new_block = new_region.append_block(&types(&arguments), op.location());
            self.copier.set(&arguments, &new_block.arguments());
            e.within(new_block, || {
                self.copy_ops(&block.ops());
                like(terminator(block), &self.copier).build();
            });
        }
        self.copier.set(&results, &copy.results());
    }
}
