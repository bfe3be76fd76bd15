//! `vector.contract` by multiplying and adding in each lane. In warpgroup code the operands go to shared memory, from
//! where each lane reads those that its results need.

use mgpu_dialect::{
    Element,
    attributes::Combining,
    ir::{Op, Value},
    ops::Contract,
};
use mgpu_layout::{Arithmetic, Chunk, Host, Known, Layout, Staging, flatten, unflatten};

use super::{LaneLowering, combine::kind_of, scratch::Region, tile::LaneTile};
use crate::{
    analysis::{staged_bytes, whole_lines},
    ints::Int,
};

/// Which iterator each dimension of the two operands and the result is.
struct Iterators {
    maps: Vec<Vec<usize>>,
    /// The iterators that are summed over, and their extents.
    reduced: Vec<usize>,
    extents: Vec<i64>,
}

impl Iterators {
    fn of(op: Op<'_>) -> Self {
        let maps = Contract(op).maps().expect("verified maps").to_vec();
        let all = (0..2).flat_map(|side| maps[side].iter().copied().zip(op.operand(side).shape()));
        let mut summed: Vec<_> = all.filter(|(iterator, _)| !maps[2].contains(iterator)).collect();
        summed.sort_unstable();
        summed.dedup();
        let (reduced, extents) = summed.into_iter().unzip();
        Self { maps, reduced, extents }
    }

    /// The coordinate in operand `side` for an element of the result, at step `k` of the sum.
    fn coordinate<A: Arithmetic>(&self, a: &A, side: usize, result: &[A::Int], k: A::Int) -> Vec<A::Int> {
        let summed = unflatten(a, &self.extents, k);
        let along = |iterator: &usize| match self.maps[2].iter().position(|other| other == iterator) {
            Some(dim) => result[dim],
            None => summed[self.reduced.binary_search(iterator).expect("an iterator is kept or summed")],
        };
        self.maps[side].iter().map(along).collect()
    }
}

impl<'m> LaneLowering<'_, 'm> {
    pub(super) fn contract(&self, op: Op<'m>, frame: &Layout) -> LaneTile<'m> {
        let (kind, iterators, element) = (kind_of(op), Iterators::of(op), op.result(0).element());
        let accumulator = Combining::Add.accumulator(element);
        let operands = [0, 1].map(|side| self.any_tile(op.operand(side)));
        let start = self.resized(self.e.pack(&self.registers(&self.tile(op.operand(2), frame))), accumulator);
        let steps: i64 = iterators.extents.iter().product();
        let accumulate = |total, [a, b]: [Value<'m>; 2]| {
            let [a, b] = [a, b].map(|factor| self.resized(factor, accumulator));
            match kind {
                Combining::Add if accumulator.is_float() => self.e.apply("math.fma", [a, b, total]),
                _ => self.combine(kind, total, self.combine(Combining::Mul, a, b)),
            }
        };
        let offsets: Vec<_> = frame.registers().offsets().collect();
        let total = if frame.bits().is_empty() {
            let registers = operands.each_ref().map(|tile| self.registers(tile));
            (0..steps).fold(start, |total, k| {
                let factors = [0, 1].map(|side| {
                    let at = |offset: &Vec<i64>| {
                        flatten(&Host, operands[side].layout.shape(), &iterators.coordinate(&Host, side, offset, k))
                    };
                    self.e.pack(&offsets.iter().map(|offset| registers[side][at(offset) as usize]).collect::<Vec<_>>())
                });
                accumulate(total, factors)
            })
        } else {
            let staged = self.stage_operands(&operands);
            self.count_up(steps, start, |k, total| {
                let factors = [0, 1].map(|side| {
                    let at = |offset: &Vec<i64>| {
                        iterators.coordinate(&self.narrow, side, &self.coordinate(frame, offset), k)
                    };
                    self.read_staged(&operands[side], &staged[side], offsets.iter().map(at).collect())
                });
                accumulate(total, factors)
            })
        };
        LaneTile { layout: frame.clone(), value: self.resized(total, element) }
    }

    fn stage_operands(&self, operands: &[LaneTile<'m>; 2]) -> [(Staging, Region<'m>); 2] {
        let [left, right] =
            operands.each_ref().map(|tile| Staging::plain(&tile.layout, staged_bytes(tile.value.element())));
        let gap = whole_lines(left.bytes);
        let region = self.claim_scratch();
        let staged = [(left, region), (right, Region { start: self.narrow.add(region.start, gap), ..region })];
        for (tile, (staging, region)) in operands.iter().zip(&staged) {
            let layout = &tile.layout;
            self.write_chunks(&self.staged_registers(tile), &staging.write.chunks(layout), |chunk| {
                let at = self.coordinate(layout, &chunk.offset);
                let enabled = self.narrow.and(self.owns(layout), self.holds(layout.shape(), &at));
                self.scratch_place(*region, staging.offset(&self.narrow, &at), enabled)
            });
        }
        self.wait_for_warpgroup();
        staged
    }

    /// The staged elements at `coordinates`, reading each distinct one once.
    fn read_staged(
        &self,
        tile: &LaneTile<'m>,
        (staging, region): &(Staging, Region<'m>),
        coordinates: Vec<Vec<Int<'m>>>,
    ) -> Value<'m> {
        let mut read = rustc_hash::FxHashMap::default();
        let element =
            if tile.value.element().bits() < 8 { Element::I8 } else { Self::stored_element(tile.value.element()) };
        let mut element_at = |at: Vec<Int<'m>>| {
            *read.entry(at).or_insert_with_key(|at| {
                let place = |_: &Chunk| {
                    self.scratch_place(*region, staging.offset(&self.narrow, at), self.holds(tile.layout.shape(), at))
                };
                self.read_chunks(element, &[Chunk { registers: vec![0], offset: Vec::new() }], None, false, place)[0]
            })
        };
        let elements: Vec<_> = coordinates.into_iter().map(&mut element_at).collect();
        self.restored(self.e.pack(&elements), tile.value.element())
    }

    /// An `scf.for` from 0 to `count` that carries one value.
    fn count_up(&self, count: i64, start: Value<'m>, body: impl FnOnce(Int<'m>, Value<'m>) -> Value<'m>) -> Value<'m> {
        let bounds = [0, count, 1].map(|bound| self.e.i32(bound));
        let op = self.e.op("scf.for").operands(bounds).operand(start).result(start.ty()).regions(1).build();
        let block = op.regions()[0].append_block(&[bounds[0].ty(), start.ty()], self.e.location());
        let arguments = block.arguments();
        self.intervals.borrow_mut().define(arguments[0], Known::between(0, count - 1));
        self.e.within(block, || {
            let next = body(self.narrow.lift(arguments[0]), arguments[1]);
            self.e.op("scf.yield").operand(next).build()
        });
        op.result(0)
    }
}
