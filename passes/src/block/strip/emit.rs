//! Writes the loops of a schedule, and erases the ops that they replace.

use mgpu_dialect::{
    Emitter,
    ir::{Editor, Op, Type, Value},
    ops::{Arith, Contract, For, Load, Store},
};
use rustc_hash::FxHashMap;

use super::{
    Strips, Survey,
    schedule::Loop,
    totals::{Total, can_fold, zeros},
};
use crate::{
    analysis::{checked_view, tile_shape},
    parts::{buffer_for, count_from, fit_attributes},
    rewrite::{Copier, check_like, view_box},
};

pub(super) fn rewrite<'m>(editor: &Editor<'m>, survey: &Survey<'m>, strips: &Strips<'m>) {
    let ops = strips.cutting.block.ops();
    let (e, (wholes, buffers)) = (Emitter::before(ops[0]), Default::default());
    let mut writer = Writer { survey, strips, e: &e, wholes, buffers };
    let mut loops = strips.schedule.loops.iter().peekable();
    for &op in &ops {
        while let Some(the_loop) = loops.next_if(|the_loop| the_loop.before == op) {
            writer.write(the_loop);
        }
        if let Some((view, _)) = checked_view(op).filter(|_| strips.schedule.checks.contains(&op)) {
            e.move_before(op);
            check_like(&e, op, view);
        }
    }
    for op in ops.into_iter().rev().filter(|op| strips.schedule.moved.contains(op)) {
        editor.replace(op, &writer.wholes.all(&op.results()));
    }
}

struct Writer<'e, 'm> {
    survey: &'e Survey<'m>,
    strips: &'e Strips<'m>,
    e: &'e Emitter<'m>,
    /// What the loops so far give in place of their ops' results.
    wholes: Copier<'m>,
    buffers: FxHashMap<Value<'m>, Value<'m>>,
}

/// One strip, from `start` on. Both numbers count the cutting's units.
struct Strip<'m> {
    start: Value<'m>,
    length: i64,
    /// For the values that are not cut.
    wholes: Copier<'m>,
    parts: FxHashMap<Value<'m>, Value<'m>>,
    /// Whether it stores a whole value to a buffer, as every other strip does too.
    has_picked: bool,
}

/// What a loop carries for one op.
struct State<'e, 'm> {
    op: Op<'m>,
    /// Without one, the op is a loop or a branch, and each strip gives its results that are not cut.
    total: Option<Total<'e, 'm>>,
    values: Vec<Value<'m>>,
}

impl<'e, 'm> Writer<'e, 'm> {
    fn write(&mut self, the_loop: &Loop<'m>) {
        let (e, Strips { cutting, length, .. }) = (self.e, self.strips);
        let location = the_loop.ops[the_loop.ops.len() - 1].location();
        e.move_before(the_loop.before);
        e.set_location(location);
        let mut states: Vec<_> = the_loop.ops.iter().filter_map(|&op| self.state(op, the_loop)).collect();
        let carried = |states: &[State<'e, 'm>]| Vec::from_iter(states.iter().flat_map(|state| state.values.clone()));
        let take = |states: &mut [State<'e, 'm>], values: Vec<Value<'m>>| {
            states.iter_mut().flat_map(|state| &mut state.values).zip(values).for_each(|(old, new)| *old = new)
        };
        let rest = cutting.units % length;
        let repeat = For::emit(e, [0, cutting.units - rest, *length].map(|n| e.index(n)), &carried(&states));
        e.within(repeat.body(), || {
            take(&mut states, repeat.carried());
            let has_picked = self.write_strip(the_loop, repeat.counter(), *length, &mut states);
            repeat.0.set_flag(For::INDEPENDENT, the_loop.is_independent && !has_picked);
            e.op("scf.yield").operands(carried(&states)).build();
        });
        take(&mut states, repeat.0.results());
        for State { total, values, .. } in &mut states {
            total.iter_mut().for_each(|total| total.unfold(values, &self.wholes));
        }
        if rest > 0 {
            self.write_strip(the_loop, e.index(cutting.units - rest), rest, &mut states);
        }
        for State { op, total, values } in states {
            match total {
                Some(total) => self.wholes.set(&op.results(), &total.finish(&values)),
                None => self.wholes.set(&self.uncut_results(op), &values),
            }
        }
        for value in the_loop.ops.iter().flat_map(|&op| self.gathered(op, the_loop)).collect::<Vec<_>>() {
            let whole = Load::emit(e, self.buffer(value), None).value(value.ty());
            self.wholes.set(&[value], &[whole]);
        }
    }

    fn uncut_results(&self, op: Op<'m>) -> Vec<Value<'m>> {
        op.results()
            .into_iter()
            .filter(|&result| result.is_used() && self.strips.cutting.held(result).is_none())
            .collect()
    }

    fn gathered(&self, op: Op<'m>, the_loop: &Loop<'m>) -> Vec<Value<'m>> {
        let is_gathered =
            |result: &Value<'m>| the_loop.due.contains(&op) && self.strips.cutting.gathered.contains(result);
        op.results().into_iter().filter(is_gathered).collect()
    }

    fn state(&self, op: Op<'m>, the_loop: &Loop<'m>) -> Option<State<'e, 'm>> {
        let Strips { cutting, length, .. } = self.strips;
        match cutting.cuts.get(&op) {
            Some(cut) if cut.crosses => {
                // Products leave no registers for it.
                let folds = can_fold(op) && !cutting.cuts.keys().any(|&op| Contract::of(op).is_some());
                let folded = cut.operands[0].filter(|_| folds).map(|dim| self.shape(op.operand(0), dim, *length));
                let total = Total { e: self.e, op, folded };
                Some(State { op, values: total.start(&self.wholes), total: Some(total) })
            }
            None if the_loop.due.contains(&op) => {
                let values = self.uncut_results(op).into_iter().map(|result| zeros(self.e, result.ty())).collect();
                Some(State { op, total: None, values })
            }
            _ => None,
        }
    }

    /// The strip that follows `done` units. Says whether it stores a whole value to a buffer.
    fn write_strip(&mut self, the_loop: &Loop<'m>, done: Value<'m>, length: i64, states: &mut [State<'e, 'm>]) -> bool {
        let start = match the_loop.is_backwards {
            true => self.e.apply(Arith::SubI, [self.e.index(self.strips.cutting.units - length), done]),
            false => done,
        };
        let mut strip =
            Strip { start, length, wholes: self.wholes.clone(), parts: FxHashMap::default(), has_picked: false };
        for &op in &the_loop.ops {
            match states.iter_mut().find(|state| state.op == op) {
                Some(State { total: Some(total), values, .. }) => {
                    let cutting = &self.strips.cutting;
                    let operands = self.operands(op, &|position| cutting.wanted(op, position), &mut strip);
                    let scanned = total.add(values, &operands, done, &mut strip.wholes);
                    strip.parts.extend(op.results().into_iter().zip(scanned));
                }
                state => {
                    self.copy(op, &mut strip);
                    state.into_iter().for_each(|state| state.values = strip.wholes.all(&self.uncut_results(op)));
                }
            }
            for value in self.gathered(op, the_loop) {
                let (buffer, dim) = (self.buffer(value), self.strips.cutting.held(value).expect("a value in strips"));
                Store::emit(self.e, strip.parts[&value], self.view(buffer, dim, &strip, false), false).build();
            }
        }
        strip.has_picked
    }

    fn shape(&self, value: Value<'m>, dim: usize, length: i64) -> Vec<i64> {
        let mut shape = tile_shape(value);
        shape[dim] = shape[dim] / self.strips.cutting.units * length;
        shape
    }

    fn ty(&self, value: Value<'m>, dim: Option<usize>, strip: &Strip<'m>) -> Type<'m> {
        dim.map_or(value.ty(), |dim| self.e.cx().vector(&self.shape(value, dim, strip.length), value.element()))
    }

    /// Where the strip starts in `value`.
    fn start(&self, value: Value<'m>, dim: usize, strip: &Strip<'m>) -> Value<'m> {
        match self.shape(value, dim, 1)[dim] {
            1 => strip.start,
            scale => self.e.apply(Arith::MulI, [strip.start, self.e.index(scale)]),
        }
    }

    fn view(&self, whole: Value<'m>, dim: usize, strip: &Strip<'m>, faults_as_whole: bool) -> Value<'m> {
        view_box(
            self.e,
            whole,
            &[(dim, self.start(whole, dim, strip))],
            &self.shape(whole, dim, strip.length),
            faults_as_whole,
        )
    }

    fn buffer(&mut self, value: Value<'m>) -> Value<'m> {
        *self.buffers.entry(value).or_insert_with(|| buffer_for(self.survey.kernel, value))
    }

    fn operands(
        &mut self,
        op: Op<'m>,
        wanted: &dyn Fn(usize) -> Option<usize>,
        strip: &mut Strip<'m>,
    ) -> Vec<Value<'m>> {
        let operand = |(position, value): (usize, Value<'m>)| match wanted(position) {
            None => strip.wholes.get(value),
            Some(dim) if value.ty().is_memref() => {
                self.e.set_location(op.location());
                self.view(
                    strip.wholes.get(value),
                    dim,
                    strip,
                    checked_view(op).is_some_and(|(_, is_guarded)| !is_guarded),
                )
            }
            Some(dim) => self.part(value, dim, strip),
        };
        let operands = op.operands().into_iter().enumerate().map(operand).collect();
        self.e.set_location(op.location());
        operands
    }

    fn part(&mut self, value: Value<'m>, dim: usize, strip: &mut Strip<'m>) -> Value<'m> {
        let (e, cutting) = (self.e, &self.strips.cutting);
        if cutting.held(value) == Some(dim) {
            return strip.parts[&value];
        }
        if let Some((op, cut)) = self.survey.remade.maker(value, dim, cutting.block) {
            let operands = self.operands(op, &|position| cut.operands[position], strip);
            let part = e.like(op).operands(operands).result(self.ty(value, Some(dim), strip)).build();
            fit_attributes(part);
            return count_from(e, part, dim, || self.start(value, dim, strip));
        }
        let buffer = self.buffer(value);
        if !cutting.gathered.contains(&value) {
            Store::emit(e, strip.wholes.get(value), buffer, false).build();
            strip.has_picked = true;
        }
        Load::emit(e, self.view(buffer, dim, strip, false), None).value(self.ty(value, Some(dim), strip))
    }

    /// The op on this strip, with its regions.
    fn copy(&mut self, op: Op<'m>, strip: &mut Strip<'m>) {
        let (e, cutting) = (self.e, &self.strips.cutting);
        let types = |this: &Self, values: Vec<Value<'m>>, strip: &Strip<'m>| {
            Vec::from_iter(values.into_iter().map(|value| this.ty(value, cutting.held(value), strip)))
        };
        let note = |old: Vec<Value<'m>>, new: Vec<Value<'m>>, strip: &mut Strip<'m>| {
            for (old, new) in old.into_iter().zip(new) {
                match cutting.held(old) {
                    Some(_) => _ = strip.parts.insert(old, new),
                    None => strip.wholes.set(&[old], &[new]),
                }
            }
        };
        let operands = self.operands(op, &|position| cutting.wanted(op, position), strip);
        let copy = e.like(op).operands(operands).results(types(self, op.results(), strip)).build();
        if cutting.cuts.contains_key(&op) {
            fit_attributes(copy);
        }
        for (region, new_region) in op.regions().into_iter().zip(copy.regions()) {
            let Some(block) = region.first_block() else { continue };
            let new_block = new_region.append_block(&types(self, block.arguments(), strip), op.location());
            note(block.arguments(), new_block.arguments(), strip);
            e.within(new_block, || block.ops().into_iter().for_each(|inner| self.copy(inner, strip)));
        }
        note(op.results(), copy.results(), strip);
    }
}
