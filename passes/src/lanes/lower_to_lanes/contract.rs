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

/// The multiplications of a lane in one trip. Several steps in a trip read the operands in wider runs.
const MOST_UNROLLED: i64 = 512;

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

    /// The dimension of the result that goes with one of operand `side`.
    fn kept(&self, side: usize, dim: usize) -> Option<usize> {
        self.maps[2].iter().position(|iterator| self.maps[side].get(dim) == Some(iterator))
    }

    /// An operand keeps the order of its registers in shared memory, and lanes that hold results as `frame` says read
    /// runs of it: along their results, or along the `unroll` steps of a trip.
    fn staging(&self, side: usize, operand: &LaneTile<'_>, frame: &Layout, unroll: i64) -> Staging {
        let (layout, bytes) = (&operand.layout, staged_bytes(operand.value.element()));
        let Some(dim) = (0..layout.shape().len()).max_by_key(|&dim| layout.run(dim).min(16 / bytes)) else {
            return Staging::plain(layout, bytes);
        };
        let run = match self.kept(side, dim) {
            Some(kept) => frame.run(kept),
            None if self.reduced.last() == Some(&self.maps[side][dim]) => unroll,
            None => 1,
        };
        let elements = 1 << (run | layout.shape()[dim] | (16 / bytes)).trailing_zeros();
        let first =
            Vec::from_iter((0..32).map(|lane| self.coordinate(&Host, side, &frame.lane_origin(&Host, lane), 0)));
        Staging::along(layout, dim, bytes, (elements, &first))
    }

    /// All bits that may be set in the unswizzled offset at which a lane starts one of its trips.
    fn start_bits(&self, side: usize, staging: &Staging, frame: &Layout, unroll: i64) -> i64 {
        let offset =
            |lane, k| staging.unswizzled(&Host, &self.coordinate(&Host, side, &frame.lane_origin(&Host, lane), k));
        let of_lanes = (0..frame.lanes()).fold(0, |bits, lane| bits | offset(lane, 0));
        let trips = 0..self.extents.iter().product::<i64>() / unroll;
        let of_trips = trips.fold(0, |bits, trip| bits | offset(0, trip * unroll));
        if of_lanes & of_trips == 0 { of_lanes | of_trips } else { -1 }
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
            let last = iterators.extents.last().copied().unwrap_or(1);
            let unroll =
                (1 << last.trailing_zeros().min(3)).min(1 << (MOST_UNROLLED / offsets.len() as i64).max(1).ilog2());
            let staged = self
                .stage_operands(&operands, [0, 1].map(|side| iterators.staging(side, &operands[side], frame, unroll)));
            self.count_up(steps / unroll, start, |trip, total| {
                let [left, right] = [0, 1].map(|side| {
                    let (staging, origin) = (&staged[side].0, frame.lane_origin(&self.narrow, self.lane(frame)));
                    let first = iterators.coordinate(&self.narrow, side, &origin, self.narrow.mul(trip, unroll));
                    let (width, bits) = (staging.read, iterators.start_bits(side, staging, frame, unroll));
                    let locate = |(k, offset): (i64, &Vec<i64>)| {
                        let place = iterators
                            .coordinate(&Host, side, offset, k)
                            .get(width.dim)
                            .map_or(0, |at| at % width.elements);
                        let (mut offset, mut k) = (offset.clone(), k);
                        match iterators.kept(side, width.dim) {
                            Some(dim) => offset[dim] -= place,
                            None => k -= place,
                        }
                        (iterators.coordinate(&Host, side, &offset, k), place as usize)
                    };
                    let wanted = (0..unroll).flat_map(|k| offsets.iter().map(move |offset| (k, offset)));
                    self.read_staged(&operands[side], &staged[side], (&first, bits), wanted.map(locate))
                });
                let steps = left.chunks(offsets.len()).zip(right.chunks(offsets.len()));
                steps.fold(total, |total, (left, right)| {
                    let factors = [(left, &operands[0]), (right, &operands[1])];
                    accumulate(
                        total,
                        factors.map(|(elements, tile)| self.restored(self.e.pack(elements), tile.value.element())),
                    )
                })
            })
        };
        LaneTile { layout: frame.clone(), value: self.resized(total, element) }
    }

    fn stage_operands(&self, operands: &[LaneTile<'m>; 2], [left, right]: [Staging; 2]) -> [(Staging, Region<'m>); 2] {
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

    /// Each of the `wanted` elements comes as the coordinate of a run from `first`, which is read once, and its place in that.
    fn read_staged(
        &self,
        tile: &LaneTile<'m>,
        (staging, region): &(Staging, Region<'m>),
        (first, bits): (&[Int<'m>], i64),
        wanted: impl Iterator<Item = (Vec<i64>, usize)>,
    ) -> Vec<Value<'m>> {
        let mut runs = rustc_hash::FxHashMap::default();
        let element =
            if tile.value.element().bits() < 8 { Element::I8 } else { Self::stored_element(tile.value.element()) };
        let run = [Chunk { registers: (0..staging.read.elements as usize).collect(), offset: Vec::new() }];
        let read = |rest: &Vec<i64>| {
            let at = Vec::from_iter(first.iter().zip(rest).map(|(&first, &rest)| self.narrow.add(first, rest)));
            let (shared, immediate) = staging.offset_from(&self.narrow, (first, bits), rest);
            let region = Region { start: self.narrow.add(region.start, shared), ..*region };
            let place = |_: &Chunk| self.scratch_place(region, immediate.into(), self.holds(tile.layout.shape(), &at));
            self.read_chunks(element, &run, None, false, place)
        };
        wanted.map(|(at, place)| runs.entry(at).or_insert_with_key(read)[place]).collect()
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
