//! The ranges of positions, with what the branches around an op add to them.

use mgpu_dialect::{ir::Value, ops::Arith};
use mgpu_layout::{IntOp, Known};
use rustc_hash::FxHashMap;

use crate::analysis::{Claim, Intervals, Order, parts_of};

/// The ops that are followed from a position to those that a branch has bounded.
const DEPTH: usize = 4;
const MODEST: i64 = 1 << 61;

pub(super) struct Ranges<'m> {
    pub(super) intervals: Intervals<'m>,
    /// For each value, the orders in which the branches have found it the lesser, and its range after each.
    bounds: FxHashMap<Value<'m>, Vec<(Order<'m>, Known)>>,
}

impl<'m> Ranges<'m> {
    pub(super) fn new(intervals: Intervals<'m>) -> Self {
        Self { intervals, bounds: FxHashMap::default() }
    }

    /// Gives the values to [`forget`](Self::forget) where the claim ends.
    pub(super) fn assume(&mut self, claim: Claim<'m>) -> Vec<Value<'m>> {
        let orders = parts_of(claim).into_iter().filter_map(|(condition, holds)| Order::of(condition, holds));
        let note = |order: Order<'m>| {
            let bound = self.bound(order)?;
            self.bounds.entry(order.less).or_default().push((order, bound));
            Some(order.less)
        };
        orders.filter_map(note).collect()
    }

    pub(super) fn forget(&mut self, values: Vec<Value<'m>>) {
        values.into_iter().for_each(|value| _ = self.bounds.entry(value).or_default().pop());
    }

    pub(super) fn is_known(&self, order @ Order { less, more, is_strict, is_signed }: Order<'m>) -> bool {
        let [low, high] = [less, more].map(|value| self.get(value));
        let is_apart = if is_strict { low.max() < high.min() } else { low.max() <= high.min() };
        (is_signed || low.min() >= 0) && (is_apart || self.is_taken_from(less, more, is_strict, DEPTH))
            || self.bounds.get(&less).into_iter().flatten().any(|&(known, _)| self.implies(known, order))
    }

    /// Whether `value` is `limit` less something, as the last trip of a loop is of its bound.
    fn is_taken_from(&self, value: Value<'m>, limit: Value<'m>, is_strict: bool, depth: usize) -> bool {
        let (rest, least) = match (Arith::defining(value), split(value)) {
            _ if value == limit || depth == 0 => return value == limit && !is_strict,
            (Some((Arith::SubI, op)), _) if self.is_modest(op.operand(1)) => {
                (op.operand(0), self.get(op.operand(1)).min())
            }
            (_, (rest, offset)) if (-MODEST..0).contains(&offset) => (rest, -offset),
            _ => return false,
        };
        least >= 0 && self.is_modest(rest) && self.is_taken_from(rest, limit, is_strict && least == 0, depth - 1)
    }

    /// Whether no sum or difference of two such values wraps.
    pub(super) fn is_modest(&self, value: Value<'m>) -> bool {
        let known = self.get(value);
        known.min() >= -MODEST && known.max() <= MODEST
    }

    /// Whether `strong` puts the same position, or one a constant further on, below the same limit.
    pub(super) fn implies(&self, strong: Order<'m>, weak: Order<'m>) -> bool {
        let [(base, reach), (other, needed)] = [strong, weak].map(|order| {
            let (base, offset) = split(order.less);
            (base, i128::from(offset) + i128::from(order.is_strict))
        });
        // Then no sum has wrapped, and the sign plays no part.
        let is_natural = |value| self.get(value).min() >= 0;
        strong.more == weak.more
            && base == other
            && reach >= needed
            && [base, strong.less, weak.less, weak.more].into_iter().all(is_natural)
    }

    pub(super) fn get(&self, value: Value<'m>) -> Known {
        self.derive(value, DEPTH)
    }

    /// Of the lesser value.
    fn bound(&self, Order { less, more, is_strict, is_signed }: Order<'m>) -> Option<Known> {
        let [less, more] = [less, more].map(|value| self.get(value));
        let min = if is_signed { less.min() } else { (more.min() >= 0).then_some(less.min().max(0))? };
        let max = less.max().min(more.max().checked_sub(is_strict.into())?);
        (min <= max).then(|| Known::between(min, max))
    }

    fn derive(&self, value: Value<'m>, depth: usize) -> Known {
        let from_operands = || {
            let (arith, op) = Arith::defining(value).filter(|_| depth > 0)?;
            let int_op = match arith {
                Arith::AddI => IntOp::Add,
                Arith::SubI => IntOp::Sub,
                Arith::MulI => IntOp::Mul,
                _ => return None,
            };
            let [a, b] = [0, 1].map(|i| self.derive(op.operand(i), depth - 1));
            Some(Known::apply(int_op, a, b))
        };
        let bound = self.bounds.get(&value).and_then(|bounds| Some(bounds.last()?.1));
        bound.or_else(from_operands).unwrap_or_else(|| self.intervals.get(value))
    }
}

/// A position as a value plus a constant.
pub(super) fn split(position: Value<'_>) -> (Value<'_>, i64) {
    let Some((Arith::AddI, sum)) = Arith::defining(position) else { return (position, 0) };
    let with_constant = |i: usize| Some((sum.operand(1 - i), sum.operand(i).as_integer()?));
    with_constant(1).or_else(|| with_constant(0)).unwrap_or((position, 0))
}
