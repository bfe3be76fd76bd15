//! FlashAttention on batches and on packed sequences, with GQA: the entries of the forward pass.

mod arrays;
mod backward;
mod formula;
mod forward;
mod gaps;
mod pipelined;
mod rules;
mod scores;
mod sequence;
mod survey;

use mgpu::Element::{self, F32};

use self::arrays::{Arrays, of_heads, shared_head};
use self::pipelined::config::{CLUSTER, CONSUMERS, STAGES, TILE_KEYS};
use self::rules::*;
use self::sequence::QUERIES;
use crate::clear::{CLEAR_LSE, CLEAR_OUT};
use crate::entry::{WORKSPACE, input, lse, output};
use crate::error::require;
use crate::option::RETURN_LSE;
use crate::outputs::{Extents, Inputs};
use crate::paged_attention::plan_dense;
use crate::parts::mask::WINDOW;
use crate::parts::softmax::{SCALE, SOFT_CAP};
use crate::request::Request;
use crate::{ArraySpec, Entry, Error};

pub(crate) const ENTRIES: &[&Entry] =
    &[&ATTENTION, &PACKED_ATTENTION, &backward::ATTENTION_BACKWARD, &backward::PACKED_ATTENTION_BACKWARD];

pub(crate) const MOST_WIDTH: i64 = 256;
/// Positions, and their sums with a tile's extent, are `i32`.
const MOST_TOKENS: i64 = 1 << 30;

const MASK: ArraySpec = input("mask").or_nothing();
const BIAS: ArraySpec = input("bias").or_nothing();
const MASK_TABLE: ArraySpec = input("mask_table").or_nothing();
const BIAS_TABLE: ArraySpec = input("bias_table").or_nothing();
const SEED: ArraySpec = input("seed").or_number().or_nothing();

static ATTENTION: Entry = Entry {
    name: "attention",
    summary: "out = softmax(scale * q @ k.T + bias) @ v, for f16, bf16 or f32 as [batch, head, token, width]; k and v may \
              have fewer heads (GQA), mask is false for hidden keys, and lse[batch, head, token] is the log-sum-exp of the scores",
    arrays: &[
        input("q"),
        input("k"),
        input("v"),
        output("out", like_queries::<4>),
        lse(|inputs| Ok((F32, inputs.shape_of_rank(0, 4, 4)?[..3].into()))),
        MASK,
        BIAS,
        MASK_TABLE,
        BIAS_TABLE,
        SEED,
        WORKSPACE,
    ],
    options: &[
        &CAUSAL,
        &SCALE,
        &RETURN_LSE,
        &ALIGN,
        &WINDOW,
        &SOFT_CAP,
        &DROPOUT,
        &MASK_FORMULA,
        &BIAS_FORMULA,
        &TILE_KEYS,
        &CONSUMERS,
        &STAGES,
        &CLUSTER,
    ],
    plan,
};

static PACKED_ATTENTION: Entry = Entry {
    name: "packed_attention",
    summary: "varlen attention: sequences of any lengths, one after another in [token, head, width]; sequence s has the \
              tokens from starts[s] up to starts[s + 1], and lse is [head, token]",
    arrays: &[
        input("q"),
        input("k"),
        input("v"),
        input("q_starts"),
        input("k_starts"),
        output("out", like_queries::<3>).cleared_by(&CLEAR_OUT),
        lse(|inputs| {
            let q = inputs.shape_of_rank(0, 3, 3)?;
            Ok((F32, Extents::from_slice(&[q[1], q[0]])))
        })
        .cleared_by(&CLEAR_LSE),
        SEED,
        WORKSPACE,
    ],
    options: &[
        &CAUSAL,
        &SCALE,
        &RETURN_LSE,
        &ALIGN,
        &WINDOW,
        &SOFT_CAP,
        &DROPOUT,
        &CLEAR_OUT,
        &CLEAR_LSE,
        &TILE_KEYS,
        &CONSUMERS,
        &STAGES,
    ],
    plan,
};

/// With the width of the values.
fn like_queries<const RANK: usize>(inputs: &Inputs<'_>) -> Result<(Element, Extents), Error> {
    let mut shape = inputs.shape_of_rank(0, RANK, RANK)?;
    shape[RANK - 1] = inputs.shape_of_rank(2, RANK, RANK)?[RANK - 1];
    Ok((inputs.element(0)?, shape))
}

fn plan(request: &mut Request<'_>) -> Result<(), Error> {
    let arrays = Arrays::of(request)?;
    let scoring = Scoring::of(request, &arrays)?;
    let (rules, Arrays { q, k, v, out, lse, starts }) = (&scoring.rules, arrays);
    let pinned = [&TILE_KEYS, &CONSUMERS, &STAGES, &CLUSTER].into_iter().find(|it| request.integer(it).is_some());
    let may_decode = rules.suit_decoding() && starts.is_none() && pinned.is_none();
    if may_decode && plan_dense(request, [q, k, v, out], lse, rules.causal)? {
        return Ok(());
    }
    let is_plain =
        rules.suit_decoding() && !rules.has_window && !rules.has_cap && k.dim(3).0 == v.dim(3).0 && !arrays.is_by_fma();
    require!(
        is_plain || pinned.is_none(),
        "`{}` tunes only attention in 16 bits that is plain, or causal with the usual `align`",
        pinned.map_or("", |it| it.name)
    );
    let is_pipelined = is_plain && (pinned.is_some() || !forward::are_short(request, &arrays));
    let asked = [(Some(out), &CLEAR_OUT), (lse, &CLEAR_LSE)].into_iter().filter(|it| request.integer(it.1) == Some(1));
    let cleared = Vec::from_iter(asked.filter_map(|(view, _)| Some((view?, QUERIES))));
    // Both kernels check the starts by themselves.
    if !cleared.is_empty() {
        gaps::plan(request, &arrays, &cleared)?;
    }
    if is_pipelined {
        pipelined::plan(request, &arrays, rules.causal)
    } else {
        forward::plan(request, &arrays, &scoring)
    }
}
