//! `vector.scan`. Along the scanned dimension, runs of registers alternate with lane bits. Totals go up through those
//! levels, and what came before each run comes back down.

use mgpu_dialect::{
    attributes::Combining,
    ir::{Op, Value},
};
use mgpu_layout::{LaneBit, Layout};

use super::{LaneLowering, combine::kind_of, tile::LaneTile};
use crate::analysis::{last_along, reduced_axes, scan_totals};

/// One register from each line along the scanned dimension, as a vector, and its offset along that dimension.
type Slice<'m> = (i64, Value<'m>);

struct Scan<'s> {
    kind: Combining,
    frame: &'s Layout,
    dim: usize,
}

impl<'m> LaneLowering<'_, 'm> {
    pub(super) fn scan(&self, op: Op<'m>, frame: &Layout) -> Vec<LaneTile<'m>> {
        let (kind, dim, element) = (kind_of(op), reduced_axes(op)[0], op.operand(0).element());
        let accumulator = kind.accumulator(element);
        let mut registers = self.e.unpack(self.resized(self.tile(op.operand(0), frame).value, accumulator));
        let offsets: Vec<_> = frame.registers().offsets().collect();
        let members = |c: i64| (0..offsets.len()).filter(|&r| offsets[r][dim] == c).collect::<Vec<_>>();
        let slice = |&c: &i64| (c, self.e.pack(&members(c).into_iter().map(|r| registers[r]).collect::<Vec<_>>()));
        let slices: Vec<_> = frame.registers().along(dim).iter().map(slice).collect();

        let kept = |d: usize| (d != dim).then(|| d - usize::from(d > dim));
        let reduced = frame.moved(&op.result(1).shape(), kept);
        // As upstream lowers it, only an exclusive scan starts from the initial value.
        let inclusive = op.attribute("inclusive").and_then(|flag| flag.as_integer()) != Some(0);
        let initial = (!inclusive).then(|| self.resized(self.tile(op.operand(1), &reduced).value, accumulator));
        let scan = Scan { kind, frame, dim };
        for (&(c, own), before) in slices.iter().zip(self.prefixes(&scan, &slices, &frame.weights(dim), initial)) {
            let value = if inclusive { self.then(&scan, before, Some(own)) } else { before };
            members(c)
                .into_iter()
                .zip(self.e.unpack(value.expect("a scan has a start")))
                .for_each(|(r, value)| registers[r] = value);
        }
        let scanned = LaneTile { layout: frame.clone(), value: self.resized(self.e.pack(&registers), element) };
        let last = op.result(1).is_used().then(|| self.rearrange(&scanned, &reduced, &last_along(frame, dim)));
        [scanned].into_iter().chain(last).collect()
    }

    fn then(&self, scan: &Scan<'_>, first: Option<Value<'m>>, second: Option<Value<'m>>) -> Option<Value<'m>> {
        first.zip(second).map(|(first, second)| self.combine(scan.kind, first, second)).or(first).or(second)
    }

    /// For each slice, all that comes before it, in any lane. `weights` are the lane bits not yet crossed.
    fn prefixes(
        &self,
        scan: &Scan<'_>,
        slices: &[Slice<'m>],
        weights: &[i64],
        initial: Option<Value<'m>>,
    ) -> Vec<Option<Value<'m>>> {
        let running = |run: &[Slice<'m>], start| {
            let mut totals = vec![start];
            run.iter().for_each(|&(_, value)| totals.push(self.then(scan, totals[totals.len() - 1], Some(value))));
            (totals.pop().flatten().expect("a run is never empty"), totals)
        };
        let Some((&weight, higher)) = weights.split_first() else { return running(slices, initial).1 };
        let runs: Vec<_> = slices.chunk_by(|a, b| a.0 / weight == b.0 / weight).collect();
        let (totals, within): (Vec<_>, Vec<_>) = runs.iter().map(|run| running(run, None)).unzip();

        let bit = scan
            .frame
            .bits()
            .iter()
            .position(|&bit| bit == Some(LaneBit { dim: scan.dim, weight }))
            .expect("a lane bit");
        let is_upper = self.has_bit(scan.frame, bit);
        let identity = self.e.splat(totals[0].ty(), scan.kind.identity(self.e.cx(), totals[0].element()));
        let halves = self.exchange(scan, &totals, bit, weight);
        let pairs: Vec<_> = runs
            .iter()
            .zip(&halves)
            .map(|(run, &(low, high))| (run[0].0, self.combine(scan.kind, low, high)))
            .collect();
        let outer = self.prefixes(scan, &pairs, higher, initial);
        let down = |((outer, (low, _)), within): ((_, (Value<'m>, _)), Vec<_>)| {
            let before = self.then(scan, outer, Some(self.narrow.pick(is_upper, low, identity)));
            within.into_iter().map(move |within| self.then(scan, before, within))
        };
        outer.into_iter().zip(halves).zip(within).flat_map(down).collect()
    }

    /// Each total as the lower and the upper of the two lanes that differ in `bit` have it.
    fn exchange(&self, scan: &Scan<'_>, totals: &[Value<'m>], bit: usize, weight: i64) -> Vec<(Value<'m>, Value<'m>)> {
        let own: Vec<_> = totals.iter().flat_map(|&total| self.e.unpack(total)).collect();
        let (low, high): (Vec<_>, Vec<_>) = if bit < Layout::WARP_BITS {
            let is_upper = self.has_bit(scan.frame, bit);
            let order = |&own: &Value<'m>| {
                let other = self.shuffle(own, "xor", (1 << bit).into());
                (self.narrow.pick(is_upper, other, own), self.narrow.pick(is_upper, own, other))
            };
            own.iter().map(order).unzip()
        } else {
            let layout = scan_totals(scan.frame, scan.dim, weight, own.len());
            let both = self.gather_warps(self.e.pack(&own), &layout, 1 << bit);
            (self.e.unpack(both[0]), self.e.unpack(both[1]))
        };
        let lines = own.len() / totals.len();
        low.chunks(lines).zip(high.chunks(lines)).map(|(low, high)| (self.e.pack(low), self.e.pack(high))).collect()
    }
}
