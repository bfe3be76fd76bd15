//! `scf` ops, which carry registers in place of tiles.

use std::cell::RefCell;

use mgpu_dialect::{
    Element,
    attributes::FaultName,
    ir::{Op, Value},
    ops::{For, IntPredicate, Kind, LAYOUT, Upstream, joins},
};
use mgpu_layout::Layout;
use rustc_hash::FxHashMap;

use super::{LaneLowering, tile::LaneTile};
use crate::{analysis::is_loop, ints::Int};

impl<'m> LaneLowering<'_, 'm> {
    pub(super) fn control_flow(&self, op: Op<'m>) {
        let joins = joins(op);
        let carried = joins.iter().flat_map(|join| join.sources.iter().map(|&source| (source, &join.targets)));
        let targets: FxHashMap<_, _> = carried.collect();
        // A carried value has the layout of its sources.
        let layouts = RefCell::new(FxHashMap::<Value<'m>, Layout>::default());
        let target_layout =
            |old: Value<'m>| layouts.borrow().get(&old).cloned().unwrap_or_else(|| self.everywhere(&[]));
        let target_type = |old: Value<'m>| self.register_type(old.ty(), &target_layout(old));
        let define = |olds: Vec<Value<'m>>, news: Vec<Value<'m>>| {
            olds.into_iter()
                .zip(news)
                .for_each(|(old, value)| self.define(old, LaneTile { layout: target_layout(old), value }));
        };
        let operands = |user: Op<'m>| -> Vec<Value<'m>> {
            let operand = |(i, old): (usize, Value<'m>)| {
                let tile = self.any_tile(old);
                for &target in targets.get(&(user, i)).into_iter().copied().flatten().filter(|_| old.ty().is_vector()) {
                    let other = layouts.borrow_mut().insert(target, tile.layout.clone());
                    assert!(other.is_none_or(|other| other == tile.layout), "`{}` carries two layouts", op.name());
                }
                tile.value
            };
            user.operands().into_iter().enumerate().map(operand).collect()
        };

        let mut entering = operands(op);
        if Kind::of(op) == Kind::Upstream(Upstream::For) {
            self.check_step(op, &mut entering);
        }
        // The phases of the barriers that the op waits on travel after its own values.
        let awaited = self.awaited_within(op);
        let phases = || awaited.iter().map(|array| self.sync.phases.borrow()[array]).collect::<Vec<_>>();
        let set_phases = |values: &[Value<'m>]| {
            self.sync.phases.borrow_mut().extend(awaited.iter().copied().zip(values.iter().copied()))
        };
        let (before, loops) = (phases(), is_loop(op));
        let carried = if loops { before.as_slice() } else { &[] };
        let new = self.e.like(op).without(LAYOUT).operands(entering).operands(carried.iter().copied());
        let new = new.results(op.result_types().into_iter().chain(before.iter().map(|phase| phase.ty()))).build();
        for (old, region) in op.regions().into_iter().zip(new.regions()) {
            let Some(old) = old.first_block() else {
                if !before.is_empty() {
                    self.e.within(region.append_block(&[], op.location()), || {
                        self.e.op("scf.yield").operands(before.clone()).build()
                    });
                }
                continue;
            };
            let types: Vec<_> =
                old.arguments().into_iter().map(target_type).chain(carried.iter().map(|phase| phase.ty())).collect();
            let block = region.append_block(&types, op.location());
            self.e.within(block, || {
                define(old.arguments(), block.arguments());
                set_phases(&if loops { block.arguments().split_off(old.arguments().len()) } else { before.clone() });
                let terminator = self.lower_body(old);
                let leaving = operands(terminator);
                self.e.like(terminator).operands(leaving).operands(phases()).build();
            });
        }
        op.results().into_iter().zip(new.results()).for_each(|(old, new)| new.set_type(target_type(old)));
        define(op.results(), new.results());
        set_phases(&new.results()[op.result_count()..]);
    }

    /// A loop whose step is not positive faults, and runs no trips.
    fn check_step(&self, op: Op<'m>, operands: &mut [Value<'m>]) {
        if self.wide.known(Int::Value(For(op).step())).min() > 0 {
            return;
        }
        let [low, high, step] = [operands[0], operands[1], operands[2]];
        let unsigned = For(op).is_unsigned();
        let at_most = if unsigned { IntPredicate::Ule } else { IntPredicate::Sle };
        let bad = self.e.compare(at_most, step, self.zero(step.ty()));
        self.e.when(bad, || {
            let step = self.e.cast("arith.index_cast", step, Element::Index);
            self.fault(FaultName::LoopStep, [Int::Value(step), 0.into(), 0.into()]);
        });
        operands[1] = self.e.select(bad, low, high);
        operands[2] = self.e.select(bad, self.e.integer(step.element(), 1), step);
    }
}
