//! A copy as loads and stores of pieces that fit in registers.

use mgpu_dialect::{
    Element, Function, WARP_LANES, WARPGROUP_LANES,
    attributes::{DimKind, LayoutName},
    ir::{Op, Value},
    ops::{Atomic, EachWarp, For, Inline, Load, SetRegisters, Store, Yield},
};
use mgpu_layout::{Host, Known, unflatten};

use super::Selector;
use crate::{
    analysis::{
        COPY_OVERHEAD_REGISTERS, Fallback, MOST_LOADING_REGISTERS, Transfer, is_loop, producer_registers, shape_of,
    },
    ints::Int,
};

/// 32 elements for each lane of a warpgroup.
const PIECE_ELEMENTS: i64 = 4096;
/// For aligned stores, by a warpgroup that may have given most of its registers away.
const LEAN_PIECE_ELEMENTS: i64 = 512;
/// In lane code.
const LANE_PIECE_ELEMENTS: i64 = 64;
/// By each lane, of a piece that passes by the registers.
const ASYNC_COPIES: i64 = 16;
const FEWEST_SPARE_REGISTERS: i64 = 4;
/// More pieces than this, all of one shape, go round a loop.
const MAX_UNROLLED: i64 = 2;

impl<'m> Selector<'_, 'm> {
    pub(super) fn copy_in_pieces(&self, copy: &Transfer<'m>) {
        match copy.to {
            Some(to) if self.is_warpgroup_code(copy.op) && EachWarp::holds(copy.op) => self.copy_in_one_warp(copy, to),
            _ => self.for_each_piece(copy, |from, to| self.copy_piece(copy, from, to)),
        }
    }

    fn copy_piece(&self, copy: &Transfer<'m>, from: Value<'m>, to: Value<'m>) {
        let e = self.e;
        let value = Load::emit(e, from, copy.fill).value(e.cx().tile(&shape_of(to), to.element()));
        match copy.reduce {
            Some(kind) => Atomic::emit(e, value, to, None, kind, copy.clip, None).result(value.ty()).build(),
            None => Store::emit(e, value, to, copy.clip).build(),
        };
    }

    /// A warp holds no tile, so this is lane code, in which the lanes take the elements in turn.
    fn copy_in_one_warp(&self, copy: &Transfer<'m>, to: Value<'m>) {
        let (e, shape) = (self.e, shape_of(to));
        let count: i64 = shape.iter().product();
        let inline = Inline::emit(e, &[copy.from, to], vec![LayoutName::Ref; 2], Vec::new()).build();
        let body = inline.regions()[0].append_block(&[copy.from.ty(), to.ty()], e.location());
        e.within(body, || {
            let lane = e.op("gpu.lane_id").value(e.cx().scalar(Element::Index));
            let repeat = For::emit(e, [lane, self.constant(count), self.constant(WARP_LANES)], &[]);
            self.intervals.borrow_mut().define(repeat.counter(), Known::between(0, count - 1));
            e.within(repeat.body(), || {
                let place = unflatten(&self.ints, &shape, Int::Value(repeat.counter()));
                let place: Vec<_> = place.into_iter().map(|position| self.ints.value(position)).collect();
                let element = |i: usize| self.view(body.arguments()[i], vec![DimKind::At; shape.len()], &place, &[]);
                self.copy_piece(copy, element(0), element(1));
                e.op("scf.yield").build();
            });
            Yield::emit(e, &[]).build();
        });
    }

    /// The loads of a piece are in flight together, so it is as large as the registers allow.
    fn piece_elements(&self, copy: &Transfer<'m>) -> i64 {
        if !self.is_warpgroup_code(copy.op) {
            return LANE_PIECE_ELEMENTS;
        }
        let fallback = Fallback::of(&self.intervals.borrow(), copy);
        let is_counted = self.kernel.0.has(Function::REGISTERS);
        let fitting = || fallback.elements_in(self.spare_registers(copy.op));
        match fallback.async_elements {
            Some(elements) if is_counted => ASYNC_COPIES * elements * WARPGROUP_LANES,
            Some(_) => PIECE_ELEMENTS,
            None if copy.stores() && is_counted && fallback.is_wide => LEAN_PIECE_ELEMENTS,
            // Shared memory answers soon, so a store gains nothing from more.
            None if copy.stores() && is_counted => fitting().min(PIECE_ELEMENTS),
            None if is_counted => {
                let wanted = producer_registers(self.kernel, &self.intervals.borrow(), copy);
                if wanted > self.register_budget(copy.op) {
                    let message =
                        format!("with {wanted} registers, this warpgroup would have more of the copy in flight");
                    self.editor.report(copy.op.remark(message));
                }
                fitting()
            }
            // Without a limit, the registers of a copy outside loops would only leave room for fewer blocks.
            None if copy.stores() || !copy.op.ancestors().any(is_loop) => PIECE_ELEMENTS,
            None => fitting().max(PIECE_ELEMENTS),
        }
    }

    /// Of each lane of the warpgroup that runs `op`. Where that is not plain to see, the least that any has.
    fn register_budget(&self, op: Op<'m>) -> i64 {
        let blocks: Vec<_> = [op].into_iter().chain(op.ancestors()).filter_map(Op::block).collect();
        let sets = self
            .register_sets
            .get_or_init(|| self.kernel.0.descendants().into_iter().filter_map(SetRegisters::of).collect());
        let own = sets.iter().find(|set| set.0.block().is_some_and(|block| blocks.contains(&block)));
        let counted = own.or_else(|| sets.iter().min_by_key(|set| set.count()));
        counted
            .filter(|_| self.kernel.0.has(Function::REGISTERS))
            .map_or(self.kernel.first_registers(), |set| set.count() as i64)
    }

    /// What the budget leaves beside the values of the outermost loop around `op`. Those are taken to be the largest
    /// that any one op gives, and half as much again.
    fn spare_registers(&self, op: Op<'m>) -> i64 {
        let scope = op.ancestors().filter(|&outer| is_loop(outer)).last().or(op.parent()).expect("a kernel");
        let registers = |op: Op<'m>| {
            let vectors = op.results().into_iter().filter(|value| value.ty().is_vector());
            vectors.map(|value| value.ty().element_count() * i64::from(value.element().bits()) / 32).sum::<i64>()
        };
        let largest =
            || scope.descendants().into_iter().chain([scope]).map(registers).max().unwrap_or(0) / WARPGROUP_LANES;
        let held = *self.held_registers.borrow_mut().entry(scope).or_insert_with(largest) * 3 / 2;
        (self.register_budget(op) - COPY_OVERHEAD_REGISTERS - held)
            .clamp(FEWEST_SPARE_REGISTERS, MOST_LOADING_REGISTERS)
    }

    /// `emit` gets the source and the target of a piece.
    pub(super) fn for_each_piece(&self, copy: &Transfer<'m>, emit: impl Fn(Value<'m>, Value<'m>)) {
        let (e, shape) = (self.e, shape_of(copy.from));
        let Some(to) = copy.to else { return };
        let mut room = self.piece_elements(copy);
        let mut piece = shape.clone();
        for extent in piece.iter_mut().rev() {
            *extent = (*extent).min(1 << room.max(1).ilog2()).max(1);
            room /= *extent;
        }
        let transfer = |part: &dyn Fn(Value<'m>) -> Value<'m>| emit(part(copy.from), part(to));
        let counts: Vec<_> = shape.iter().zip(&piece).map(|(extent, piece)| (extent + piece - 1) / piece).collect();
        let count: i64 = counts.iter().product();
        if count > MAX_UNROLLED && shape.iter().zip(&piece).all(|(extent, piece)| extent % piece == 0) {
            let repeat = For::emit(e, [0, count, 1].map(|bound| self.constant(bound)), &[]);
            let number = repeat.counter();
            self.intervals.borrow_mut().define(number, Known::between(0, count - 1));
            return e.within(repeat.body(), || {
                let tiles: Vec<_> = unflatten(&self.ints, &counts, Int::Value(number))
                    .into_iter()
                    .map(|n| self.ints.value(n))
                    .collect();
                transfer(&|whole| self.view(whole, vec![DimKind::Tile; shape.len()], &tiles, &piece));
                e.op("scf.yield").build();
            });
        }
        for number in 0..count {
            let starts: Vec<_> =
                unflatten(&Host, &counts, number).iter().zip(&piece).map(|(n, piece)| n * piece).collect();
            let extents: Vec<_> = (0..shape.len()).map(|dim| piece[dim].min(shape[dim] - starts[dim])).collect();
            transfer(&|whole| self.slice(whole, &starts, &extents));
        }
    }
}
