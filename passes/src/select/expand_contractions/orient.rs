//! Decides which products are computed as their transposes: those whose second factor is computed, or whose rows are few.

use mgpu_dialect::{
    ir::{Op, Value},
    ops::{For, Kind, Upstream, joins},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Selector, in_place::view_of};
use crate::analysis::{Product, exchange_time, repeats};

/// Up to this many products, every combination is weighed. Beyond, each is weighed alone.
const MOST_TOGETHER: usize = 8;
/// Of an element that only pads a carried sum, in the unit of a product's time.
const IDLE_COST: i64 = 8;

/// The product whose result `value` is computed from element by element, and whether it has been transposed since.
fn origin<'m>(value: Value<'m>, sources: &FxHashMap<Value<'m>, Vec<Value<'m>>>) -> Option<(Op<'m>, bool)> {
    let (mut pending, mut seen) = (vec![(value, false)], FxHashSet::default());
    while let Some((value, is_turned)) = pending.pop().filter(|_| seen.len() < 64) {
        let (inputs, turns) = match value.defining_op().map(|op| (op, Kind::of(op))) {
            _ if !value.ty().is_vector() || !seen.insert(value) => continue,
            Some((op, Kind::Upstream(Upstream::Contract))) => return Some((op, is_turned)),
            Some((op, Kind::Upstream(Upstream::Arith(_) | Upstream::Select) | Kind::Saturate(_))) => {
                (op.operands(), false)
            }
            Some((op, Kind::Upstream(Upstream::Transpose))) => (op.operands(), true),
            _ => (sources.get(&value).cloned().unwrap_or_default(), false),
        };
        pending.extend(inputs.into_iter().map(|input| (input, is_turned != turns)));
    }
    None
}

/// One way round for one product.
struct Way {
    /// `None` if it does not fit.
    time: Option<i64>,
    /// Each is another product, the way round that suits this one, and the time of a conversion if it has the other.
    wishes: Vec<(usize, bool, i64)>,
}

impl<'m> Selector<'_, 'm> {
    /// For each product, whether to transpose it; `None` if it fits neither way.
    pub(super) fn orient(&self, products: &[Product<'m>]) -> Vec<Option<bool>> {
        let all = self.kernel.0.descendants().into_iter().flat_map(joins);
        let sources: FxHashMap<_, _> = all
            .flat_map(|join| join.targets.clone().into_iter().map(move |it| (it, join.source_values().collect())))
            .collect();
        let room = self.room_for_factors();
        let way = |product: Product<'m>, turns: bool| {
            let (product, op) = (if turns { product.transposed() } else { product }, product.contract.0);
            let in_place = [0, 1].map(|side| view_of(self, product, side).is_some());
            let trips = if op.ancestors().any(repeats) { 16 } else { 1 };
            let a = product.factors[0];
            let held = [(product.contract.accumulator(), turns), (a.value, a.transposed)];
            let wishes = held.into_iter().filter_map(|(value, is_turned)| {
                let (maker, since) = origin(value, &sources)?;
                let position = products.iter().take(MOST_TOGETHER).position(|other| other.contract.0 == maker)?;
                Some((position, is_turned != since, trips * 2 * exchange_time(value.ty().element_count())))
            });
            // A sum that a loop carries has registers for its padding too, which others may need.
            let (size, is_carried) = (product.size(), sources.contains_key(&product.contract.accumulator()));
            let idle = i64::from(is_carried) * (size.padded().rows - size.rows) * size.columns * IDLE_COST;
            let time = trips * (size.time(in_place) + idle) * (32 + i64::from(turns)) / 32;
            Way { time: self.fits(product, in_place, room).then_some(time), wishes: wishes.collect() }
        };
        let ways: Vec<_> = products.iter().map(|&product| [false, true].map(|turns| way(product, turns))).collect();
        let alone = |ways: &[Way; 2]| {
            [false, true].into_iter().filter_map(|it| Some((ways[usize::from(it)].time?, it))).min().map(|(_, it)| it)
        };
        let mut best: Vec<_> = ways.iter().map(alone).collect();
        if ways.len() <= MOST_TOGETHER && best.iter().all(Option::is_some) {
            let turns = |all: usize, position: usize| all >> position & 1 == 1;
            let time = |all: usize| -> Option<i64> {
                let each = ways.iter().enumerate().map(|(position, ways)| {
                    let way = &ways[usize::from(turns(all, position))];
                    let unmet = way.wishes.iter().filter(|&&(other, wished, _)| turns(all, other) != wished);
                    Some(way.time? + unmet.map(|&(_, _, time)| time).sum::<i64>())
                });
                each.sum()
            };
            let (_, all) = (0..1 << ways.len()).filter_map(|all| Some((time(all)?, all))).min().expect("a combination");
            best = (0..ways.len()).map(|position| Some(turns(all, position))).collect();
        }
        best
    }

    /// Without a pair of transposes that cancel.
    pub(super) fn transposed(&self, matrix: Value<'m>) -> Value<'m> {
        let (cx, shape) = (self.e.cx(), matrix.shape());
        let swap = cx.i64_array(&[1, 0]);
        match matrix.defining_op().filter(|op| op.attribute("permutation") == Some(swap)) {
            Some(transpose) => transpose.operand(0),
            None => self
                .e
                .op("vector.transpose")
                .operand(matrix)
                .attribute("permutation", swap)
                .value(cx.vector(&[shape[1], shape[0]], matrix.element())),
        }
    }

    /// Has the loops that carry `result`, the transpose of a product's sum, carry that sum, so that it can stay in flight.
    pub(super) fn carry_transposed(&self, result: Value<'m>) {
        let sum = result.defining_op().expect("a transpose").operand(0);
        for (end, position) in result.uses().into_iter().filter(|(user, _)| user.next().is_none()) {
            let Some(repeat) = end.parent().and_then(For::of) else { continue };
            end.set_operand(position, sum);
            self.e.move_before(repeat.0);
            let first = repeat.0.operand_count() - repeat.0.result_count();
            repeat.0.set_operand(first + position, self.transposed(repeat.initial()[position]));
            let places = [repeat.body().first_op(), repeat.0.next()];
            for (value, place) in [repeat.carried()[position], repeat.0.result(position)].into_iter().zip(places) {
                let uses = value.uses();
                value.set_type(sum.ty());
                self.e.move_before(place.expect("a terminator"));
                let back = self.transposed(value);
                for (user, position) in uses {
                    user.set_operand(position, back);
                    if Kind::of(user) == Kind::Upstream(Upstream::Transpose)
                        && user.result(0).ty() == sum.ty()
                        && self.transposed_twice(user)
                    {
                        self.editor.replace(user, &[value]);
                    }
                }
                if !back.is_used() {
                    self.editor.erase(back.defining_op().expect("a transpose"));
                } else if value.defining_op().is_some() {
                    self.carry_transposed(back);
                }
            }
        }
        if !result.is_used() {
            self.editor.erase(result.defining_op().expect("a transpose"));
        }
    }

    fn transposed_twice(&self, transpose: Op<'m>) -> bool {
        transpose.attribute("permutation") == Some(self.e.cx().i64_array(&[1, 0]))
    }
}
