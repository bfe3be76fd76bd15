//! Reductions of tiles: within each lane, then within each warp, then across the warps.
//!
//! The order of the operations depends on the layout alone, so the same input gives the same bits on every run.

use mgpu_dialect::{
    Element, WARP_LANES,
    attributes::Combining,
    ir::{Op, Value},
    ops::{Arith, Reduce, Redux},
};
use mgpu_layout::{Arithmetic, Host, Layout, Mapping};

use super::{LaneLowering, combine::kind_of, tile::LaneTile};
use crate::{
    analysis::{across_warps, reduced_axes},
    ints::Int,
};

/// How the registers and lanes of a layout fall when some axes are reduced.
struct Grouping {
    axes: Vec<usize>,
    result: Layout,
    /// For each register of the result, those of the source that go into it, in order.
    groups: Vec<Vec<usize>>,
    /// The lane bits along the axes.
    crossed: i64,
}

impl Grouping {
    fn new(frame: &Layout, axes: Vec<usize>) -> Self {
        let kept: Vec<_> = (0..frame.shape().len()).filter(|dim| !axes.contains(dim)).collect();
        let project = |all: &[i64]| kept.iter().map(|&dim| all[dim]).collect::<Vec<_>>();
        let result = frame.moved(&project(frame.shape()), |dim| kept.iter().position(|&kept| kept == dim));
        let results = result.registers();
        let mut groups = vec![Vec::new(); results.count()];
        for (register, offset) in frame.registers().offsets().enumerate() {
            groups[results.find(&project(&offset)).expect("a register of the result")].push(register);
        }
        let crossed = frame.lane_mask(|bit| bit.is_some_and(|bit| axes.contains(&bit.dim)));
        Self { axes, result, groups, crossed }
    }

    /// Whether a slot at `coordinate` is no padding of the reduced axes.
    fn counts<A: Arithmetic>(&self, a: &A, frame: &Layout, coordinate: &[A::Int]) -> A::Int {
        a.all(self.axes.iter().map(|&axis| a.less(coordinate[axis], frame.shape()[axis])))
    }
}

impl<'m> LaneLowering<'_, 'm> {
    /// `vector.reduction` and `vector.multi_reduction`.
    pub(super) fn reduce_by_kind(&self, op: Op<'m>, frame: &Layout) -> LaneTile<'m> {
        let (kind, source) = (kind_of(op), op.operand(0));
        let grouping = Grouping::new(frame, reduced_axes(op));
        let accumulator = kind.accumulator(source.element());
        let bytes = self.extended_bytes(source, frame).filter(|_| kind == Combining::Add);
        let start = bytes.map_or_else(|| self.resized(self.tile(source, frame).value, accumulator), |(bytes, _)| bytes);

        let identity = self.e.constant(kind.identity(self.e.cx(), start.element()));
        let mask = |(register, offset): (Value<'m>, Vec<i64>)| {
            self.narrow.pick(grouping.counts(&self.narrow, frame, &self.coordinate(frame, &offset)), register, identity)
        };
        let registers: Vec<_> = self.e.unpack(start).into_iter().zip(frame.registers().offsets()).map(mask).collect();
        let members = |group: &Vec<usize>| group.iter().map(|&r| registers[r]).collect::<Vec<_>>();
        let neighbours_are_results = grouping.groups.get(1).is_some_and(|second| second[0] == 1);
        let mut partial = match bytes {
            Some((_, signed)) => {
                self.e.pack(&grouping.groups.iter().map(|g| self.sum_bytes(&members(g), signed)).collect::<Vec<_>>())
            }
            None if neighbours_are_results => {
                let row = |i: usize| {
                    self.e.pack(&grouping.groups.iter().map(|group| registers[group[i]]).collect::<Vec<_>>())
                };
                self.fold_rows(kind, (0..grouping.groups[0].len()).map(row).collect())
            }
            None => {
                self.e.pack(&grouping.groups.iter().map(|group| self.fold(kind, &members(group))).collect::<Vec<_>>())
            }
        };

        let in_warp = grouping.crossed % WARP_LANES;
        if in_warp != 0 {
            partial = Redux::emit(self.e, partial, None, kind, (in_warp != WARP_LANES - 1).then_some(in_warp as usize))
                .value(partial.ty());
        }
        partial = self.fold_rows(kind, self.gather_warps(partial, &grouping.result, grouping.crossed));
        partial = self.resized(partial, accumulator);
        if let Some(start) = op.get_operand(1) {
            let start = self.e.pack(&self.registers(&self.tile(start, &grouping.result)));
            partial = self.combine(kind, self.resized(start, accumulator), partial);
        }
        LaneTile { layout: grouping.result, value: self.resized(partial, source.element()) }
    }

    /// The bytes that `source` extends, if they are at hand in `frame`, and whether they are signed. Their sum fits
    /// 32 bits, since a tile has far fewer than 2^23 elements.
    fn extended_bytes(&self, source: Value<'m>, frame: &Layout) -> Option<(Value<'m>, bool)> {
        let (kind @ (Arith::ExtSI | Arith::ExtUI), extension) = Arith::defining(source)? else { return None };
        let bytes = Some(extension.operand(0)).filter(|bytes| bytes.element() == Element::I8)?;
        let tile = Some(self.any_tile(bytes)).filter(|tile| tile.layout == *frame)?;
        Some((tile.value, kind == Arith::ExtSI))
    }

    fn fold_rows(&self, kind: Combining, mut rows: Vec<Value<'m>>) -> Value<'m> {
        while rows.len() > 1 {
            rows =
                rows.chunks(2).map(|pair| pair[1..].iter().fold(pair[0], |a, &b| self.combine(kind, a, b))).collect();
        }
        rows[0]
    }

    /// The registers of `layout` as each warp holds them that differs from this one in the `crossed` bits, in the order
    /// of those bits. Those bits make copies in `layout`.
    pub(super) fn gather_warps(&self, registers: Value<'m>, layout: &Layout, crossed: i64) -> Vec<Value<'m>> {
        let Some((spread, gathered)) = across_warps(layout, crossed) else { return vec![registers] };
        let (rank, warps) = (gathered.shape().len(), gathered.shape()[layout.shape().len()]);
        let spread = LaneTile { layout: spread, value: registers };
        let all = self.registers(&self.rearrange(&spread, &gathered, &Mapping::identity(rank)));
        let of_warp = |warp| self.e.pack(&all.iter().copied().skip(warp).step_by(warps as usize).collect::<Vec<_>>());
        (0..warps as usize).map(of_warp).collect()
    }

    /// `mgpu.reduce`. A combiner has no identity, so padding is kept out by selects.
    pub(super) fn reduce_with_combiner(&self, reduce: Reduce<'m>, frame: &Layout) -> Vec<LaneTile<'m>> {
        let (a, grouping) = (&self.narrow, Grouping::new(frame, vec![reduce.axis()]));
        let inputs: Vec<_> = reduce.values().into_iter().map(|old| self.registers(&self.tile(old, frame))).collect();
        let merge = |low: Vec<Value<'m>>, high: Vec<Value<'m>>, high_counts: Int<'m>| -> Vec<Value<'m>> {
            if high_counts == 0.into() {
                return low;
            }
            let combined = self.run_combiner(reduce.0, [low.as_slice(), &high].concat());
            combined.into_iter().zip(low).map(|(combined, low)| a.pick(high_counts, combined, low)).collect()
        };
        let offsets = frame.registers();
        let within_lane = |group: &Vec<usize>| {
            let slot = |&r: &usize| {
                let counts = grouping.counts(a, frame, &self.coordinate(frame, &offsets.offset(r)));
                (inputs.iter().map(|registers| registers[r]).collect::<Vec<_>>(), counts)
            };
            // Padding comes last along the axis, so the lower of two counts whenever the upper does.
            let mut slots: Vec<_> = group.iter().map(slot).collect();
            while slots.len() > 1 {
                let pair = |pair: &[(Vec<Value<'m>>, Int<'m>)]| {
                    pair[1..]
                        .iter()
                        .fold(pair[0].clone(), |(low, counts), high| (merge(low, high.0.clone(), high.1), counts))
                };
                slots = slots.chunks(2).map(pair).collect();
            }
            slots.remove(0).0
        };
        let mut partials: Vec<_> = grouping.groups.iter().map(within_lane).collect();

        let mut merged = 0;
        for bit in (0..Layout::WARP_BITS).filter(|bit| grouping.crossed >> bit & 1 == 1) {
            let upper_lane = a.or(a.and(self.lane(frame), !merged & (frame.lanes() - 1)), 1 << bit);
            let upper_counts = grouping.counts(a, frame, &frame.lane_origin(a, upper_lane));
            for partial in &mut partials {
                // Both lanes combine in one order, so that they agree even if the combiner rounds.
                let (low, high) = partial.iter().map(|&own| self.lower_and_upper(own, frame, bit)).unzip();
                *partial = merge(low, high, upper_counts);
            }
            merged |= 1 << bit;
        }

        let column = |i: usize| self.e.pack(&partials.iter().map(|partial| partial[i]).collect::<Vec<_>>());
        let by_warp = |i| {
            self.gather_warps(column(i), &grouping.result, grouping.crossed)
                .into_iter()
                .map(|v| self.e.unpack(v))
                .collect()
        };
        let gathered: Vec<Vec<Vec<Value<'m>>>> = (0..inputs.len()).map(by_warp).collect();
        let warps: Vec<_> =
            (0..frame.lanes()).step_by(WARP_LANES as usize).filter(|lane| lane & !grouping.crossed == 0).collect();
        let across_warps = |r: usize| {
            let of_warp = |w: usize| gathered.iter().map(|input| input[w][r]).collect::<Vec<_>>();
            let counts = |w: usize| grouping.counts(&Host, frame, &frame.lane_origin(&Host, warps[w]));
            (1..warps.len()).fold(of_warp(0), |low, w| merge(low, of_warp(w), counts(w).into()))
        };
        let totals: Vec<_> = (0..partials.len()).map(across_warps).collect();
        (0..inputs.len())
            .map(|i| self.tile_of(&grouping.result, &totals.iter().map(|total| total[i]).collect::<Vec<_>>()))
            .collect()
    }

    /// A scalar as the lower and the upper of the two lanes that differ in `bit` have it.
    pub(super) fn lower_and_upper(&self, own: Value<'m>, frame: &Layout, bit: usize) -> (Value<'m>, Value<'m>) {
        let (is_upper, other) = (self.has_bit(frame, bit), self.shuffle(own, "xor", (1 << bit).into()));
        (self.narrow.pick(is_upper, other, own), self.narrow.pick(is_upper, own, other))
    }

    pub(super) fn run_combiner(&self, op: Op<'m>, arguments: Vec<Value<'m>>) -> Vec<Value<'m>> {
        let body = op.body();
        body.arguments().into_iter().zip(arguments).for_each(|(old, value)| self.bind(old, value));
        let results = self.lower_body(body).operands().into_iter().map(|old| self.scalar(old)).collect();
        self.locate_at(op);
        results
    }
}
