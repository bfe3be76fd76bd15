//! `vector.scan` and `mgpu.scan`. Along the scanned dimension, runs of registers alternate with lane bits. Totals go up
//! through those levels, and what came before each run comes back down.

use mgpu_dialect::{
    attributes::Combining,
    ir::{Op, Value},
    ops::Scan,
};
use mgpu_layout::{Arithmetic, LaneBit, Layout};

use super::{LaneLowering, combine::kind_of, tile::LaneTile};
use crate::{
    analysis::{last_along, reduced_axes, scan_totals},
    ints::Int,
};

/// The total of some neighbours in each line along the scanned dimension.
#[derive(Clone)]
struct Total<'m> {
    /// For each scanned value, a vector with a register from each line.
    values: Vec<Value<'m>>,
    /// Whether it has any element in this lane. A combiner has no identity to stand for none.
    counts: Int<'m>,
}

/// A total, and the least offset of its registers along the scanned dimension.
type Slice<'m> = (i64, Total<'m>);

#[derive(Clone, Copy)]
enum Operator<'m> {
    Kind(Combining),
    Combiner(Op<'m>),
}

struct Sweep<'s, 'm> {
    operator: Operator<'m>,
    frame: &'s Layout,
    dim: usize,
    reverse: bool,
}

impl<'m> LaneLowering<'_, 'm> {
    pub(super) fn scan_by_kind(&self, op: Op<'m>, frame: &Layout) -> Vec<LaneTile<'m>> {
        let (kind, dim, element) = (kind_of(op), reduced_axes(op)[0], op.operand(0).element());
        let widened = |old, layout| self.resized(self.tile(old, layout).value, kind.accumulator(element));
        let kept = |d: usize| (d != dim).then(|| d - usize::from(d > dim));
        let reduced = frame.moved(&op.result(1).shape(), kept);
        // As upstream lowers it, only an exclusive scan starts from the initial value.
        let inclusive = op.attribute("inclusive").and_then(|flag| flag.as_integer()) != Some(0);
        let initial = (!inclusive).then(|| Total { values: vec![widened(op.operand(1), &reduced)], counts: 1.into() });
        let sweep = Sweep { operator: Operator::Kind(kind), frame, dim, reverse: false };
        let scanned = self.sweep(&sweep, &[widened(op.operand(0), frame)], initial)[0];
        let scanned = LaneTile { layout: frame.clone(), value: self.resized(scanned, element) };
        let last = op.result(1).is_used().then(|| self.rearrange(&scanned, &reduced, &last_along(frame, dim)));
        [scanned].into_iter().chain(last).collect()
    }

    pub(super) fn scan_with_combiner(&self, scan: Scan<'m>, frame: &Layout) -> Vec<LaneTile<'m>> {
        let sweep = Sweep { operator: Operator::Combiner(scan.0), frame, dim: scan.axis(), reverse: scan.reverse() };
        let inputs = Vec::from_iter(scan.values().into_iter().map(|old| self.tile(old, frame).value));
        self.sweep(&sweep, &inputs, None).into_iter().map(|value| LaneTile { layout: frame.clone(), value }).collect()
    }

    /// Scans the registers of `inputs`. With an initial value, each element is left out of its own result.
    fn sweep(&self, sweep: &Sweep<'_, 'm>, inputs: &[Value<'m>], initial: Option<Total<'m>>) -> Vec<Value<'m>> {
        let mut registers = Vec::from_iter(inputs.iter().map(|&input| self.e.unpack(input)));
        let (places, inclusive) = (sweep.frame.registers(), initial.is_none());
        let lines = places.lines(sweep.dim);
        let slice = |(i, &c): (usize, &i64)| {
            let column = |all: &Vec<Value<'m>>| self.e.pack(&Vec::from_iter(lines.iter().map(|line| all[line[i]])));
            let counts = self.is_before_padding(sweep, self.lane(sweep.frame), c);
            (c, Total { values: registers.iter().map(column).collect(), counts })
        };
        let mut slices = Vec::from_iter(places.along(sweep.dim).iter().enumerate().map(slice));
        if sweep.reverse {
            slices.reverse();
        }
        let prefixes = self.prefixes(sweep, &slices, &sweep.frame.weights(sweep.dim), initial);
        for (step, ((_, own), before)) in slices.into_iter().zip(prefixes).enumerate() {
            // What padding gets makes no difference.
            let own = inclusive.then_some(Total { counts: 1.into(), ..own });
            let i = if sweep.reverse { lines[0].len() - 1 - step } else { step };
            for (all, column) in registers.iter_mut().zip(self.then(sweep, before, own).expect("a start").values) {
                lines.iter().zip(self.e.unpack(column)).for_each(|(line, value)| all[line[i]] = value);
            }
        }
        registers.iter().map(|all| self.e.pack(all)).collect()
    }

    /// Whether the register of `lane` at this offset counts. Going forwards padding comes last, and so does no harm.
    fn is_before_padding(&self, sweep: &Sweep<'_, 'm>, lane: Int<'m>, offset: i64) -> Int<'m> {
        let (a, &Sweep { frame, dim, reverse, .. }) = (&self.narrow, sweep);
        if reverse { a.less(a.add(frame.lane_origin(a, lane)[dim], offset), frame.shape()[dim]) } else { 1.into() }
    }

    fn then(&self, sweep: &Sweep<'_, 'm>, first: Option<Total<'m>>, second: Option<Total<'m>>) -> Option<Total<'m>> {
        let (Some(first), Some(second)) = (&first, &second) else { return first.or(second) };
        let combined = match sweep.operator {
            Operator::Kind(kind) => vec![self.combine(kind, first.values[0], second.values[0])],
            Operator::Combiner(op) => {
                let columns = Vec::from_iter(first.values.iter().chain(&second.values).map(|&it| self.e.unpack(it)));
                let line = |i: usize| self.run_combiner(op, columns.iter().map(|column| column[i]).collect());
                let lines = Vec::from_iter((0..columns[0].len()).map(line));
                let column = |v: usize| self.e.pack(&Vec::from_iter(lines.iter().map(|line| line[v])));
                (0..first.values.len()).map(column).collect()
            }
        };
        let a = &self.narrow;
        let value = |(v, both)| a.pick(first.counts, a.pick(second.counts, both, first.values[v]), second.values[v]);
        let values = combined.into_iter().enumerate().map(value).collect();
        Some(Total { values, counts: a.or(first.counts, second.counts) })
    }

    /// `total` where `condition` holds, and nothing elsewhere.
    fn only_where(&self, sweep: &Sweep<'_, 'm>, condition: Int<'m>, total: Total<'m>) -> Total<'m> {
        match (sweep.operator, total.values[0]) {
            (Operator::Kind(kind), value) => {
                let identity = self.e.splat(value.ty(), kind.identity(self.e.cx(), value.element()));
                Total { values: vec![self.narrow.pick(condition, value, identity)], ..total }
            }
            (Operator::Combiner(_), _) => Total { counts: self.narrow.and(total.counts, condition), ..total },
        }
    }

    /// For each slice, all that comes before it, in any lane. `weights` are the lane bits not yet crossed.
    fn prefixes(
        &self,
        sweep: &Sweep<'_, 'm>,
        slices: &[Slice<'m>],
        weights: &[i64],
        initial: Option<Total<'m>>,
    ) -> Vec<Option<Total<'m>>> {
        let running = |run: &[Slice<'m>], start: Option<Total<'m>>| {
            let mut totals = vec![start];
            for (_, total) in run {
                totals.push(self.then(sweep, totals[totals.len() - 1].clone(), Some(total.clone())));
            }
            (totals.pop().flatten().expect("a run is never empty"), totals)
        };
        let Some((&weight, higher)) = weights.split_first() else { return running(slices, initial).1 };
        let runs: Vec<_> = slices.chunk_by(|a, b| a.0 / weight == b.0 / weight).collect();
        let (totals, within): (Vec<_>, Vec<_>) = runs.iter().map(|run| running(run, None)).unzip();

        let (a, &Sweep { frame, dim, reverse, .. }) = (&self.narrow, sweep);
        let bit = frame.bits().iter().position(|&bit| bit == Some(LaneBit { dim, weight })).expect("a lane bit");
        let crossed = frame.lane_mask(|bit| bit.is_some_and(|bit| bit.dim == dim && bit.weight <= weight));
        let lowest_lane = a.and(self.lane(frame), !crossed & (frame.lanes() - 1));
        let exchanged =
            Vec::from_iter((0..totals[0].values.len()).map(|v| {
                self.exchange(sweep, &Vec::from_iter(totals.iter().map(|total| total.values[v])), bit, weight)
            }));
        let (mut earlier, mut pairs) = (Vec::new(), Vec::new());
        for (i, start) in runs.iter().map(|run| run[0].0 / weight * weight).enumerate() {
            let half = |upper: bool| Total {
                values: exchanged.iter().map(|halves| halves[i][usize::from(upper)]).collect(),
                counts: self.is_before_padding(sweep, lowest_lane, start + weight * i64::from(upper)),
            };
            pairs.extend(self.then(sweep, Some(half(reverse)), Some(half(!reverse))).map(|both| (start, both)));
            earlier.push(half(reverse));
        }
        let (outer, is_later) =
            (self.prefixes(sweep, &pairs, higher, initial), a.xor(self.has_bit(frame, bit), i64::from(reverse)));
        let down = |((outer, earlier), within): ((_, _), Vec<_>)| {
            let before = self.then(sweep, outer, Some(self.only_where(sweep, is_later, earlier)));
            within.into_iter().map(move |within| self.then(sweep, before.clone(), within))
        };
        outer.into_iter().zip(earlier).zip(within).flat_map(down).collect()
    }

    /// Each total as the lower and the upper of the two lanes that differ in `bit` have it.
    fn exchange(&self, sweep: &Sweep<'_, 'm>, totals: &[Value<'m>], bit: usize, weight: i64) -> Vec<[Value<'m>; 2]> {
        let own: Vec<_> = totals.iter().flat_map(|&total| self.e.unpack(total)).collect();
        let (low, high): (Vec<_>, Vec<_>) = if bit < Layout::WARP_BITS {
            own.iter().map(|&own| self.lower_and_upper(own, sweep.frame, bit)).unzip()
        } else {
            let layout = scan_totals(sweep.frame, sweep.dim, weight, own.len());
            let both = self.gather_warps(self.e.pack(&own), &layout, 1 << bit);
            (self.e.unpack(both[0]), self.e.unpack(both[1]))
        };
        let lines = own.len() / totals.len();
        low.chunks(lines).zip(high.chunks(lines)).map(|(low, high)| [self.e.pack(low), self.e.pack(high)]).collect()
    }
}
