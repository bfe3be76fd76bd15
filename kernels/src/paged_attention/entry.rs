//! The entry `paged_attention`, and the checks of a paged cache.

use mgpu::Element::{self, BF16, F8E4M3, F8E5M2, F16, F32, I32, I64};

use super::plan::{STAGES, TILE_TOKENS, plan};
use super::schedule::MOST_COUNT;
use super::scores::CacheScale;
use super::split::BLOCKS;
use super::task::Arrays;
use crate::attention::MOST_WIDTH;
use crate::entry::{WORKSPACE, input, lse, output, replaceable};
use crate::error::require;
use crate::option::RETURN_LSE;
use crate::outputs::like_first;
use crate::parts::mask::WINDOW;
use crate::parts::softmax::{SCALE, SOFT_CAP};
use crate::request::Request;
use crate::view::View;
use crate::{Entry, Error};

pub const FP8: [Element; 2] = [F8E4M3, F8E5M2];

pub static PAGED_ATTENTION: Entry = Entry {
    name: "paged_attention",
    summary: "out[batch, head, :] = softmax(scale * q @ K.T) @ V, over the first lengths[batch] tokens of the pages \
              table[batch, :] of the caches [page, token, kv_head, :]; q[batch, query, head, :] holds the queries of \
              the last tokens, each of which sees those up to its own",
    arrays: &[
        replaceable("q"),
        input("k_cache"),
        input("v_cache"),
        input("table"),
        input("lengths"),
        output("out", like_first),
        lse(|inputs| {
            let shape = inputs.shape_of_rank(0, 3, 4)?;
            Ok((F32, shape[..shape.len() - 1].into()))
        }),
        WORKSPACE,
        input("k_scale").or_nothing().or_number(),
        input("v_scale").or_nothing().or_number(),
    ],
    options: &[&SCALE, &WINDOW, &SOFT_CAP, &RETURN_LSE, &TILE_TOKENS, &STAGES, &BLOCKS],
    plan: |request| {
        check(request)?;
        let ([q, k, v, table, lengths, out], lse) = (request.views(), request.view(6));
        let scales = [CacheScale::of(request, 8, &k)?, CacheScale::of(request, 9, &v)?];
        let (table, lengths) = (Some(table), Some(lengths));
        plan(request, Arrays { q, caches: [k, v], table, lengths, out, lse, partials: None, scales }, true)
    },
};

fn check(request: &Request<'_>) -> Result<(), Error> {
    let [q, k, v, table, lengths, out] = request.views();
    q.require_rank(3, 4).and(q.require_element(&[F16, BF16]))?;
    let &[batch, ref queries @ .., heads, width] = q.extents() else { unreachable!() };
    require!((1..=MOST_WIDTH).contains(&width), "the heads of `q` are {width} wide; expected 1 to {MOST_WIDTH}");
    require!(queries <= &[MOST_COUNT][..], "`q` has {} queries for a sequence; expected at most 2^30", queries[0]);
    check_cache([k, v], table, &[q.element], [batch, width])?;
    let kv_heads = k.dim(2).0;
    require!(
        kv_heads > 0 && heads % kv_heads == 0,
        "`k_cache` has {kv_heads} heads; expected a divisor of the {heads} of `q`"
    );
    lengths.require_element(&[I32, I64]).and(lengths.require_shape(&[batch]))?;
    out.require_element(&[q.element]).and(out.require_shape(q.extents()))?;
    let check_lse = |lse: View| lse.require_element(&[F32]).and(lse.require_shape(&q.extents()[..q.rank() - 1]));
    request.view(6).map_or(Ok(()), check_lse)
}

/// The caches hold fp8 of one kind, or else one of `wide`.
pub fn check_cache([k, v]: [View; 2], table: View, wide: &[Element], [batch, width]: [i64; 2]) -> Result<(), Error> {
    k.require_rank(4, 4).and(table.require_rank(2, 2))?;
    let (&[pages, page_size, kv_heads, _], entries) = (k.extents(), table.dim(1).0) else { unreachable!() };
    k.require_element(&[wide, &FP8].concat()).and(v.require_element(&[k.element]))?;
    [k, v].iter().try_for_each(|cache| cache.require_shape(&[pages, page_size, kv_heads, width]))?;
    require!(pages <= i32::MAX.into(), "`k_cache` has {pages} pages; expected fewer than 2^31");
    require!(page_size > 0, "the pages of `k_cache` hold no tokens; expected at least 1");
    table.require_element(&[I32, I64]).and(table.require_shape(&[batch, entries]))?;
    require!(
        entries.max(1).saturating_mul(page_size) <= MOST_COUNT,
        "a row of `table` stands for {entries} pages of {page_size} tokens; expected at most 2^30 tokens"
    );
    Ok(())
}
