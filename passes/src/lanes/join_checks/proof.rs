//! Writes the test, in front of a stretch of code, that conditions within it hold in every trip of its loops.

use mgpu_dialect::{
    Element, Emitter,
    ir::{Op, Value},
    ops::{Arith, For, IntPredicate, Kind, Upstream},
};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::{Order, is_expression};

/// The test requires each term of a sum to be less than this from zero, and the sum of their factors to be at most
/// [`MOST_WEIGHT`]. So no sum wraps.
const TERM_LIMIT: i64 = 1 << 40;
const MOST_WEIGHT: u64 = 1 << 21;
/// The ops that are followed from a condition.
const DEPTH: usize = 32;

/// The least and the greatest value of an `index`, as values in front of the stretch.
#[derive(Clone, Copy)]
struct Range<'m> {
    low: Value<'m>,
    high: Value<'m>,
    /// Both are less than this many times [`TERM_LIMIT`] from zero.
    weight: u64,
}

pub(super) struct Prover<'p, 'm> {
    e: &'p Emitter<'m>,
    inside: &'p FxHashSet<Op<'m>>,
    invariants: FxHashMap<Value<'m>, Option<Value<'m>>>,
    ranges: FxHashMap<Value<'m>, Option<Range<'m>>>,
    verdicts: FxHashMap<(Value<'m>, bool), Option<Value<'m>>>,
    /// All that the test requires.
    demands: Vec<Value<'m>>,
}

impl<'p, 'm> Prover<'p, 'm> {
    pub(super) fn new(e: &'p Emitter<'m>, inside: &'p FxHashSet<Op<'m>>) -> Self {
        let (invariants, ranges, verdicts, demands) = Default::default();
        Self { e, inside, invariants, ranges, verdicts, demands }
    }

    /// Whether the test now implies that `condition` is always `wanted`.
    pub(super) fn prove(&mut self, condition: Value<'m>, wanted: bool) -> bool {
        self.verdict(condition, wanted, DEPTH).map(|demand| self.demands.push(demand)).is_some()
    }

    pub(super) fn finish(self) -> Value<'m> {
        self.demands.into_iter().reduce(|a, b| self.e.apply(Arith::AndI, [a, b])).expect("a proven check")
    }

    /// A value that implies it.
    fn verdict(&mut self, condition: Value<'m>, wanted: bool, depth: usize) -> Option<Value<'m>> {
        if let Some(&known) = self.verdicts.get(&(condition, wanted)) {
            return known;
        }
        let found = self.derive_verdict(condition, wanted, depth.checked_sub(1)?);
        self.verdicts.insert((condition, wanted), found);
        found
    }

    fn derive_verdict(&mut self, condition: Value<'m>, wanted: bool, depth: usize) -> Option<Value<'m>> {
        let e = self.e;
        if let Some(same) = self.invariant(condition, depth) {
            return Some(if wanted { same } else { e.apply(Arith::XorI, [same, e.integer(Element::I1, 1)]) });
        }
        let (arith, op) = Arith::defining(condition)?;
        let (a, b) = (op.operand(0), op.get_operand(1)?);
        match (arith, wanted) {
            (Arith::AndI, true) | (Arith::OrI, false) => {
                Some(e.apply(Arith::AndI, [self.verdict(a, wanted, depth)?, self.verdict(b, wanted, depth)?]))
            }
            (Arith::XorI, _) => self.verdict(a, wanted ^ (b.as_integer()? != 0), depth),
            _ => {
                use IntPredicate::*;
                let Order { less, more, is_strict, is_signed } = Order::of(condition, wanted)?;
                let (less, more) = (self.side(less, depth)?, self.side(more, depth)?);
                let ordered = e.compare(if is_strict { Slt } else { Sle }, less.high, more.low);
                Some(if is_signed {
                    ordered
                } else {
                    e.apply(Arith::AndI, [ordered, e.compare(Sge, less.low, e.index(0))])
                })
            }
        }
    }

    /// The same value in front of the stretch, if it is the same throughout.
    fn invariant(&mut self, value: Value<'m>, depth: usize) -> Option<Value<'m>> {
        let home = value.defining_op().or_else(|| value.block()?.parent_op())?;
        if !self.inside.contains(&home) {
            return Some(value);
        }
        if let Some(&known) = self.invariants.get(&value) {
            return known;
        }
        let (maker, depth) = (value.defining_op().filter(|&op| is_expression(op))?, depth.checked_sub(1)?);
        let operands: Option<Vec<_>> = maker.operands().into_iter().map(|it| self.invariant(it, depth)).collect();
        let copy = operands.map(|operands| self.e.like(maker).operands(operands).results(maker.result_types()).build());
        let found = copy.map(|copy| copy.result(value.position()));
        self.invariants.insert(value, found);
        found
    }

    /// Of a value that nothing is added to, which may therefore be of any size.
    fn side(&mut self, value: Value<'m>, depth: usize) -> Option<Range<'m>> {
        let same = self.invariant(value, depth).map(|same| Range { low: same, high: same, weight: 0 });
        same.or_else(|| self.range(value, depth))
    }

    fn range(&mut self, value: Value<'m>, depth: usize) -> Option<Range<'m>> {
        if let Some(&known) = self.ranges.get(&value) {
            return known;
        }
        let found = self.derive_range(value, depth.checked_sub(1)?).filter(|range| range.weight <= MOST_WEIGHT);
        self.ranges.insert(value, found);
        found
    }

    fn derive_range(&mut self, value: Value<'m>, depth: usize) -> Option<Range<'m>> {
        let e = self.e;
        if value.ty().as_scalar() != Some(Element::Index) {
            return None;
        }
        if let Some(term) = self.invariant(value, depth) {
            let shifted = e.apply(Arith::AddI, [term, e.index(TERM_LIMIT)]);
            self.demands.push(e.compare(IntPredicate::Ult, shifted, e.index(2 * TERM_LIMIT)));
            return Some(Range { low: term, high: term, weight: 1 });
        }
        let Some(op) = value.defining_op() else { return self.counter(value, depth) };
        let Kind::Upstream(Upstream::Arith(arith)) = Kind::of(op) else { return None };
        let (a, b) = (op.operand(0), op.get_operand(1)?);
        match arith {
            Arith::AddI | Arith::SubI | Arith::MinSI | Arith::MaxSI => {
                let (a, b) = (self.range(a, depth)?, self.range(b, depth)?);
                let (low, high) = if arith == Arith::SubI { (b.high, b.low) } else { (b.low, b.high) };
                Some(Range {
                    low: e.apply(arith, [a.low, low]),
                    high: e.apply(arith, [a.high, high]),
                    weight: a.weight + b.weight,
                })
            }
            Arith::MulI => {
                let (term, factor) =
                    [(a, b), (b, a)].into_iter().find_map(|(term, factor)| Some((term, factor.as_integer()?)))?;
                let Range { low, high, weight } = self.range(term, depth)?;
                let ends = if factor < 0 { [high, low] } else { [low, high] };
                let [low, high] = ends.map(|end| e.apply(arith, [end, e.index(factor)]));
                Some(Range { low, high, weight: weight.checked_mul(factor.unsigned_abs())? })
            }
            _ => None,
        }
    }

    /// In a loop without trips, any range is true of the counter.
    fn counter(&mut self, value: Value<'m>, depth: usize) -> Option<Range<'m>> {
        let repeat = For::of(value.block()?.parent_op()?).filter(|it| it.counter() == value && !it.is_unsigned())?;
        let (e, lower, upper) = (self.e, self.range(repeat.lower(), depth)?, self.range(repeat.upper(), depth)?);
        let mut high = e.apply(Arith::SubI, [upper.high, e.index(1)]);
        // With one start, the last trip is known exactly.
        if let Some(step) = repeat.step().as_integer().filter(|&step| step > 1 && lower.low == lower.high) {
            let span = e.apply(Arith::MaxSI, [e.apply(Arith::SubI, [high, lower.low]), e.index(0)]);
            high = e.apply(Arith::SubI, [high, e.apply(Arith::RemUI, [span, e.index(step)])]);
        }
        Some(Range { low: lower.low, high, weight: lower.weight + upper.weight + 1 })
    }
}
