//! The forward pass under any rules, as a block program.

use mgpu::Element::{F16, F32, I32};
use mgpu::builder::*;

use super::rules::{Rules, Scoring};
use super::scores::Scores;
use super::sequence::{KEYS, QUERIES, rows};
use super::survey::{self, Route, Walk};
use super::{Arrays, of_heads, shared_head};
use crate::Error;
use crate::arena::Arena;
use crate::parts::softmax::no_keys;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::view::{ArrayType, View};

const LARGEST_F16: f64 = 65504.0;

/// Up to this many tokens in a usual sequence, a pipeline is never full, and small blocks are faster. But for the shortest,
/// a persistent grid wins again from this many tiles of queries for each multiprocessor.
const SHORT: i64 = 144;
const SHORT_IF_PACKED: i64 = 256;
const SHORTEST: i64 = 32;
const MANY_TILES: i64 = 16;

pub(super) fn are_short(request: &Request<'_>, arrays: &Arrays) -> bool {
    let (count, [queries, keys]) =
        (arrays.grid(QUERIES, 64).into_iter().fold(1, i64::saturating_mul), arrays.usual_lengths());
    let most = if count <= MANY_TILES * i64::from(request.multiprocessors()) {
        if arrays.starts.is_some() { SHORT_IF_PACKED } else { SHORT }
    } else {
        SHORTEST
    };
    !request.is_deterministic() && queries.max(keys) <= most
}

pub(super) fn plan(request: &mut Request<'_>, arrays: &Arrays, scoring: &Scoring) -> Result<(), Error> {
    let (rules, widths) = (&scoring.rules, arrays.widths());
    let is_hopper = request.target().limits().wgmma;
    // The hash, the bias and wide heads each take registers or shared memory from the scores.
    let is_light = !rules.has_dropout && !rules.bias.is_given() && widths[0] + widths[1] <= 256 && widths[1] <= 128;
    let has_over = |queries| arrays.pairs()[2] > queries || request.is_deterministic();
    let size = if arrays.is_by_fma() {
        // Without the tensor cores, each row of padding costs as much as a query.
        [if has_over(16) { 64 } else { 16 }, if widths[0] + widths[1] <= 256 { 64 } else { 32 }]
    } else if are_short(request, arrays) {
        [64, if arrays.usual_lengths()[KEYS] <= SHORTEST { 32 } else { 64 }]
    } else {
        [has_over(64), is_light].map(|is_large| if is_large && is_hopper { 128 } else { 64 })
    };

    let lists = survey::plan(request, (arrays, scoring), &mut Arena::of(request)?, QUERIES, size)?;
    let views = [arrays.q, arrays.k, arrays.v, arrays.out];
    let recipe = Forward {
        arrays: views.map(of_heads),
        lse: arrays.lse.as_ref().map(View::ty),
        lists: lists.as_ref().map(View::ty),
        rules: rules.clone(),
        size,
        widths,
    };
    let views = views.into_iter().chain(arrays.lse).chain(lists).chain(scoring.views.iter().copied());
    request.launch(recipe, arrays.grid(QUERIES, size[QUERIES]), Vec::from_iter(views), &scoring.scalars)
}

#[derive(PartialEq, Eq, Hash)]
struct Forward {
    arrays: [ArrayType; 4],
    lse: Option<ArrayType>,
    lists: Option<ArrayType>,
    rules: Rules,
    size: [i64; 2],
    widths: [i64; 2],
}

impl Recipe for Forward {
    fn build(&self) -> Builder {
        let (b, size, [width, value_width]) = (Builder::new("attention", Semantics::Block), self.size, self.widths);
        let [q, k, v, out] = self.arrays.map(|ty| ty.declare(&b));
        let [lse, lists] = [self.lse, self.lists].map(|ty| ty.map(|ty| ty.declare(&b)));
        let scores = Scores::declare(&self.rules, q, k);
        let (softmax, height) = (scores.softmax, size[QUERIES]);
        let ((sequence, first), head) = (scores.sequences.of_block(QUERIES, height), b.block_id(Axis::Y));
        if scores.sequences.starts.is_some() {
            b.when(head.eq(0), || scores.sequences.check_starts());
        }
        let queries = rows(sequence.of(q, QUERIES, head), first, [height, width]).padded(0).load();
        let [k, v] = [k, v].map(|array| sequence.of(array, KEYS, shared_head(head, q, k)));
        let shrink = (q.element() != F16).then(|| shrinkage(sequence.lengths[KEYS]));

        let start = (no_keys(&b, height), b.full(F32, &[height, value_width], 0));
        let walk = Walk { scores: &scores, lists, sequence, side: QUERIES, first, size, route: Route::default() };
        let partial = walk.fold(head, start, |patch, hide, ([old, total], sum)| {
            let tile = |array, width| rows(array, patch.first[KEYS], [size[KEYS], width]).padded(0).load();
            let products = queries.contract("mk,nk->mn", tile(k, width), b.full(F32, &size, 0));
            let logits = hide(scores.logits(products, patch).0, softmax.hidden());
            let (weights, [reference, parts], rescale) = softmax.weigh(old, logits);
            let weights = scores.kept(patch).map_or(weights, |kept| kept.select(weights, 0)).cast(q.element());
            let weights = shrink.map_or(weights, |shrink| weights * shrink.cast(q.element()));
            ([reference, total.mul_add(rescale, parts)], weights.matmul(tile(v, value_width), sum * rescale))
        });

        let (mean, logarithms) = softmax.finish(partial);
        let mean = shrink.map_or(mean, |shrink| mean * (b.constant(I32, 254 << 23) - shrink.bitcast(I32)).bitcast(F32));
        // Rounded weights can carry a mean past the largest f16.
        let mean = match q.element() {
            F16 => mean.is_finite().select(mean.clamp(-LARGEST_F16, LARGEST_F16), mean),
            _ => mean,
        };
        let mean = scores.gain().map_or(mean, |gain| mean * gain).cast(out.element());
        rows(sequence.of(out, QUERIES, head), first, [height, value_width]).clipped().store(mean);
        if let Some(lse) = lse {
            sequence.of(lse, QUERIES, head).view([slice(first, 1, height)]).clipped().store(logarithms);
        }
        b
    }
}

/// A power of two below `1 / keys`. Weights of bf16 and f32 are multiplied by it, so that no sum of finite values overflows.
fn shrinkage(keys: Value<'_>) -> Value<'_> {
    let exponent = keys.cast(I32).max(1).cast(F32).bitcast(I32) & 0x7f80_0000;
    (keys.builder().constant(I32, 253 << 23) - exponent).bitcast(F32)
}
