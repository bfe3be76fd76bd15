//! The gradients, as a block program. The weights are computed again from the scores and the log-sum-exp.
//!
//! A block that sums `dk` or `dv` owns a tile of keys, and its scores have a row for each key. It can add its share of
//! `dq` to sums in memory, in any order. A block that sums `dq` alone owns a tile of queries.
//!
//! A bias such as the lowest `f32` leaves the log-sum-exp no digits for the logarithm of the sum. So with a bias, a pass
//! without gradients first finds that excess again, for the rows that need it.

use mgpu::Element::{F32, I32};
use mgpu::builder::*;

use crate::attention::rules::Rules;
use crate::attention::scores::{Patch, Scores};
use crate::attention::sequence::{KEYS, QUERIES, rows};
use crate::attention::shared_head;
use crate::attention::survey::{Hide, Route, Walk};
use crate::recipe::Recipe;
use crate::tiling::pinned_kernel;
use crate::view::ArrayType;

/// A log-sum-exp up to this gives weights to 1 part in 2^13.
const PRECISE: f64 = 2048.0;

#[derive(PartialEq, Eq, Hash)]
pub(super) struct Gradients {
    /// `q`, `k`, `v`, `dout`, and the two arrays of [`Prepare`](super::rows::Prepare).
    pub inputs: [ArrayType; 6],
    /// Those of `dq`, `dk`, `dv` and `dbias` that it computes. Beside `dk`, `dq` is the sums in `f32`, still unscaled.
    /// `dk` and `dv` may have a head for each part of a group.
    pub outputs: [Option<ArrayType>; 4],
    pub excess: Option<ArrayType>,
    pub lists: Option<ArrayType>,
    pub rules: Rules,
    /// The side whose tiles the blocks own.
    pub side: usize,
    pub size: [i64; 2],
    pub widths: [i64; 2],
    /// See [`is_uneven`](super::shares::is_uneven).
    pub is_uneven: bool,
    pub route: Route,
}

impl Recipe for Gradients {
    fn build(&self) -> Builder {
        let adds_dq = self.side == KEYS && self.outputs[0].is_some();
        let is_full =
            adds_dq && self.outputs[2].is_some() && self.size[QUERIES] * self.widths.iter().sum::<i64>() > 192 * 64;
        let pins = [
            // Rotation would take away the product that covers the results of `dq` on their way out.
            (Choice::Rotate, 0, adds_dq),
            (Choice::Persistent, 0, self.is_uneven),
            // Two sums and two tiles of scores need all the registers that there are.
            (Choice::ProducerRegisters, 24, is_full),
            // Each lane of four warpgroups would have too few registers for a product by FMA.
            (Choice::Warpgroups, 2, self.inputs[0].element == F32),
        ];
        let b = pinned_kernel("attention_backward", pins.into_iter().filter(|pin| pin.2).map(|pin| (pin.0, pin.1)));
        let inputs = self.inputs.map(|ty| ty.declare(&b));
        let outputs = self.outputs.map(|ty| ty.map(|ty| ty.declare(&b)));
        let [excess, lists] = [self.excess, self.lists].map(|ty| ty.map(|ty| ty.declare(&b)));
        let scores = Scores::declare(&self.rules, inputs[0], inputs[1]);
        let (sequence, first) = scores.sequences.of_block(self.side, self.size[self.side]);
        let walk =
            Walk { scores: &scores, lists, sequence, side: self.side, first, size: self.size, route: self.route };
        let loads_ahead = is_full && self.size[QUERIES] == 64 && self.rules.is_light();
        let pass = Pass { walk, inputs, outputs, excess, widths: self.widths, loads_ahead };
        match (self.side, outputs[0]) {
            (KEYS, _) => pass.by_keys(),
            (_, Some(dq)) => pass.by_queries(dq),
            _ => pass.find_excess(),
        }
        b
    }
}

struct Pass<'b, 's> {
    walk: Walk<'b, 's>,
    inputs: [Ref<'b>; 6],
    outputs: [Option<Ref<'b>>; 4],
    excess: Option<Ref<'b>>,
    widths: [i64; 2],
    /// Each step loads the offsets of the next, so that its products need not wait for them.
    loads_ahead: bool,
}

impl<'b> Pass<'b, '_> {
    fn tile(&self, array: Ref<'b>, side: usize, head: Value<'b>, first: Value<'b>, width: i64) -> Ref<'b> {
        rows(self.walk.sequence.of(array, side, head), first, [self.walk.size[side], width])
    }

    /// A tile of `q` and of `dout`, or of `k` and of `v`.
    fn factors(&self, side: usize, head: Value<'b>, first: Value<'b>) -> [Value<'b>; 2] {
        let arrays = if side == QUERIES { [0, 3] } else { [1, 2] };
        [0, 1].map(|it| self.tile(self.inputs[arrays[it]], side, head, first, self.widths[it]).padded(0).load())
    }

    /// Of the offsets, the deltas or the excess.
    fn line(&self, array: Ref<'b>, head: Value<'b>, first: Value<'b>) -> Value<'b> {
        self.walk.sequence.of_padded(array, head, first, self.walk.size[QUERIES]).padded(0).load()
    }

    fn zeros(&self, side: usize, width: i64) -> Value<'b> {
        self.walk.first.builder().full(F32, &[self.walk.size[side], width], 0)
    }

    /// The weights that dropout keeps, and a function that gives the gradient of the products, but for the scale.
    /// `ahead` has the offsets, if they are loaded already.
    fn weigh<'p>(
        &'p self,
        (patch, hide): (&'p Patch<'b>, Hide<'b, '_>),
        [own, other]: [[Value<'b>; 2]; 2],
        ahead: Option<Value<'b>>,
    ) -> (Value<'b>, impl FnOnce() -> Value<'b> + 'p) {
        let (b, scores, element) = (patch.head.builder(), self.walk.scores, own[0].element());
        let first = patch.first[QUERIES];
        let line = move |array| self.line(array, patch.head, first).reshape(&patch.line(QUERIES));
        // Loads from shared memory are slow under a product, so they come first where there are registers for them. The
        // deltas then start the sum of their product.
        let has_room = patch.shape()[1] <= 64 || patch.rows == QUERIES;
        let (early, zeros) = (ahead.or_else(|| has_room.then(|| line(self.inputs[4]))), b.full(F32, &patch.shape(), 0));
        let start = (has_room && scores.gain().is_none()).then(|| line(self.inputs[5]).broadcast(&patch.shape()));
        let multiply = |it: usize, start| own[it].contract("mk,nk->mn", other[it], start);
        // Where registers are short, ptxas spills less in the other order.
        let products = has_room.then(|| multiply(0, zeros));
        let spread = multiply(1, start.unwrap_or(zeros));
        let products = products.unwrap_or_else(|| multiply(0, zeros));
        let (logits, slope) = scores.logits(products, patch);
        let offset = early.unwrap_or_else(|| line(self.inputs[4]));
        let (weights, kept) = (hide(scores.weights(logits, offset, self.excess.map(&line)), 0.0), scores.kept(patch));
        let gradient = move || {
            let spread = match kept.zip(scores.gain()) {
                Some((kept, gain)) => kept.select(spread, 0).mul_add(gain, line(self.inputs[5])),
                None if start.is_some() => spread,
                None => spread + line(self.inputs[5]),
            };
            if let Some(dbias) = self.outputs[3] {
                patch.of(dbias).clipped().store(patch.turned(weights * spread).cast(dbias.element()));
            }
            (slope.map_or(weights, |slope| weights * slope) * spread).cast(element)
        };
        (kept.map_or(weights, |kept| kept.select(weights, 0)).cast(element), gradient)
    }

    fn by_keys(&self) {
        let (b, Walk { scores, first, route, .. }, [dq, dk, dv, _]) =
            (self.walk.first.builder(), &self.walk, self.outputs);
        let (heads, [q, k, ..]) = (dk.or(dv).expect("one of the two").extent(1), self.inputs);
        let (shared, group) = (b.block_id(Axis::Y), q.extent(1).unsigned() / heads);
        let own = self.factors(KEYS, shared_head(shared * group, q, k), *first);
        // A sum that is not wanted would still count against the registers.
        let zeros = [(dk, 0), (dv, 1)]
            .map(|(array, it)| array.map_or(b.constant(F32, 0), |_| self.zeros(KEYS, self.widths[it])));
        let sums = b.fold(steps(shared * group, (shared + 1) * group, route.heads), zeros, |head, sums| {
            let [start, _] = self.walk.steps(head);
            let line = |step| {
                let [head, token] = self.walk.place(head, step);
                self.line(self.inputs[4], head, token).reshape(&[1, self.walk.size[QUERIES]])
            };
            let ahead = |step| Vec::from_iter(self.loads_ahead.then(|| line(step)));
            let (sums, ..) = self.walk.fold(
                head,
                (sums, start, ahead(start)),
                |patch, hide, ([of_keys, of_values], step, offsets)| {
                    let other @ [queries, dout] = self.factors(QUERIES, patch.head, patch.first[QUERIES]);
                    let (weights, gradient) = self.weigh((patch, hide), [own, other], offsets.first().copied());
                    let add_values = || dv.map_or(of_values, |_| weights.matmul(dout, of_values));
                    // While both are in `f32`, a larger tile's weights and gradient leave no room for the weights' product.
                    let early = (patch.size[QUERIES] <= 64).then(add_values);
                    let gradient = dk.map(|_| gradient());
                    // Here they share the fence of the gradient's exchange.
                    let offsets = ahead(step + 1);
                    let of_values = early.unwrap_or_else(add_values);
                    let of_keys = gradient.map_or(of_keys, |gradient| {
                        // This product comes first, so that its results leave while the next one runs.
                        let share =
                            dq.map(|_| gradient.contract("km,kn->mn", own[0], self.zeros(QUERIES, self.widths[0])));
                        let of_keys = gradient.matmul(queries, of_keys);
                        if let Some((dq, share)) = dq.zip(share) {
                            let sums =
                                patch.sequence.of_padded(dq, patch.head, patch.first[QUERIES], patch.size[QUERIES]);
                            sums.clipped().atomic(Atomic::Add, share);
                        }
                        of_keys
                    });
                    ([of_keys, of_values], step + 1, offsets)
                },
            );
            sums
        });
        for (it, (array, factor)) in [(dk, Some(scores.scale)), (dv, scores.gain())].into_iter().enumerate() {
            let Some(array) = array else { continue };
            let sum = factor.map_or(sums[it], |factor| sums[it] * factor).cast(array.element());
            self.tile(array, KEYS, shared, *first, self.widths[it]).clipped().store(sum);
        }
    }

    fn find_excess(&self) {
        let (b, &Walk { scores, sequence, first, size, .. }) = (self.walk.first.builder(), &self.walk);
        let (head, shape, [q, k, ..]) = (b.block_id(Axis::Y), [size[QUERIES], 1], self.inputs);
        let offset = self.line(self.inputs[4], head, first).reshape(&shape);
        let (is_coarse, zeros) = (offset.abs().gt(PRECISE) & offset.is_finite(), b.full(F32, &shape, 0));
        let find = || {
            let [queries, _] = self.factors(QUERIES, head, first);
            let total = self.walk.fold(head, zeros, |patch, hide, total| {
                let [keys, _] = self.factors(KEYS, shared_head(head, q, k), patch.first[KEYS]);
                let (logits, _) = scores.logits(queries.contract("mk,nk->mn", keys, b.full(F32, &size, 0)), patch);
                total + hide(scores.weights(logits, offset, Some(zeros)), 0.0).sum(keep(1))
            });
            is_coarse.select(b.approximate(|| total.log2()), 0)
        };
        b.when(first.lt(sequence.lengths[QUERIES]), || {
            let excess = b.if_else(is_coarse.cast(I32).sum(..).gt(0), find, || zeros);
            let line = sequence.of_padded(self.excess.expect("it is all that this pass gives"), head, first, shape[0]);
            line.clipped().store(excess.reshape(&shape[..1]));
        });
    }

    fn by_queries(&self, dq: Ref<'b>) {
        let (Walk { scores, first, .. }, head) = (&self.walk, dq.builder().block_id(Axis::Y));
        let own = self.factors(QUERIES, head, *first);
        let sum = self.walk.fold(head, self.zeros(QUERIES, self.widths[0]), |patch, hide, sum| {
            let other = self.factors(KEYS, shared_head(head, self.inputs[0], self.inputs[1]), patch.first[KEYS]);
            self.weigh((patch, hide), [own, other], None).1().matmul(other[0], sum)
        });
        self.tile(dq, QUERIES, head, *first, self.widths[0]).clipped().store((sum * scores.scale).cast(dq.element()));
    }
}
