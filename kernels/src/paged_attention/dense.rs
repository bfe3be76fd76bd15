//! Attention of a few queries on keys and values that are not paged, as a model with a static cache calls it. Each
//! sequence is one page, so no table and no lengths are in memory.

use mgpu::Element::{BF16, F16, F32};

use super::plan::plan;
use super::rows::ROWS;
use super::schedule::MOST_COUNT;
use super::scores::CacheScale;
use super::task::Arrays;
use crate::Error;
use crate::attention::MOST_WIDTH;
use crate::parts::mask::WINDOW;
use crate::request::Request;
use crate::view::View;

/// Up to this many queries, reading the keys and values is all the work.
const FEW_QUERIES: i64 = 8;
/// From this many keys on, split-KV also pays for as many queries as fill one tile of rows.
const MANY_KEYS: i64 = 1024;

/// Plans a checked call on `[batch, head, token, width]` if decoding suits it, and says whether it did. That does not
/// depend on the batch.
///
/// It honours the options `scale`, `window`, `soft_cap` and `deterministic`. The entry must have a workspace.
pub(crate) fn plan_dense(
    request: &mut Request<'_>,
    [q, k, v, out]: [View; 4],
    lse: Option<View>,
    causal: bool,
) -> Result<bool, Error> {
    let (&[batch, heads, queries, width], &[_, kv_heads, tokens, _]) = (q.extents(), k.extents()) else {
        return Ok(false);
    };
    let is_few = queries <= FEW_QUERIES || heads.saturating_mul(queries) <= ROWS * kv_heads && tokens >= MANY_KEYS;
    let has_form = matches!(q.element, F16 | BF16)
        && k.extents() == v.extents()
        && lse.is_none_or(|lse| lse.element == F32)
        && (causal || request.integer(&WINDOW).is_none());
    let fits = kv_heads > 0 && width <= MOST_WIDTH && batch.max(tokens) <= MOST_COUNT;
    if !(is_few && has_form && fits) {
        return Ok(false);
    }
    let by_token = |view: View| view.moved(2, 1);
    let ([q, k, v, out], lse) = ([q, k, v, out].map(by_token), lse.map(by_token));
    let scales = [CacheScale::Absent; 2];
    let arrays = Arrays { q, caches: [k, v], table: None, lengths: None, out, lse, partials: None, scales };
    plan(request, arrays, causal).map(|()| true)
}
