//! Decode attention: one query for each sequence, over a paged KV cache, with split-KV.
//!
//! With GQA, the query heads that share a KV head are the rows of one product, so that each key and value is read once.

mod cache;
mod gather;
mod kernel;
mod merge;
mod repair;
mod schedule;

use mgpu::Element::{BF16, F16, F32, I32, I64};
use mgpu::Scalar;

use self::cache::Paging;
use self::kernel::{Decode, ROWS};
use self::merge::Merge;
use self::schedule::{LEAST_SHARE, MOST_COUNT};
use crate::attention::MOST_WIDTH;
use crate::entry::{WORKSPACE, input, lse, output, replaceable};
use crate::error::require;
use crate::option::RETURN_LSE;
use crate::outputs::like_first;
use crate::parts::softmax::{SCALE, ScaleKind};
use crate::request::Request;
use crate::tiling::tiles;
use crate::view::{View, dim};
use crate::{Domain, Entry, Error, OptionSpec};

/// The elements in a row of the widest swizzle.
const PANEL: i64 = 64;
/// The elements of a tile of keys, unless shared memory or registers are scarce.
const TILE_ELEMENTS: i64 = 8192;
/// While one block of a multiprocessor starts on a sequence, the other keeps the memory busy. Registers allow no more.
const RESIDENT_BLOCKS: i64 = 2;
/// The shared memory that a block needs for barriers and reductions.
const RESERVED_BYTES: i64 = 1024;
/// What the driver adds to each block's shared memory.
const DRIVER_BYTES: i64 = 1024;
/// Keeps the facts of the workspace, and so the kernel's variant, the same for any number of parts.
const SLOT_MULTIPLE: i64 = 4;

pub(crate) const ENTRIES: &[&Entry] = &[&PAGED_ATTENTION, &gather::PAGED_GATHER];

pub(crate) static PAGED_ATTENTION: Entry = Entry {
    name: "paged_attention",
    summary: "out[batch, head, :] = softmax(scale * q @ K.T) @ V, over the first lengths[batch] tokens of the pages \
              table[batch, :] of the caches [page, token, kv_head, :]",
    arrays: &[
        replaceable("q"),
        input("k_cache"),
        input("v_cache"),
        input("table"),
        input("lengths"),
        output("out", like_first),
        lse(|inputs| Ok((F32, inputs.shape_of_rank(0, 3, 3)?[..2].into()))),
        WORKSPACE,
    ],
    options: &[&SCALE, &RETURN_LSE, &TILE_TOKENS, &STAGES, &BLOCKS],
    plan,
};

static TILE_TOKENS: OptionSpec = OptionSpec {
    name: "tile_tokens",
    summary: "tuning: the tokens of one step; a power of two",
    domain: Domain::Integers(16, 128),
};
static STAGES: OptionSpec =
    OptionSpec { name: "stages", summary: "tuning: how many steps are loaded ahead", domain: Domain::Integers(1, 8) };
static BLOCKS: OptionSpec = OptionSpec {
    name: "blocks",
    summary: "tuning: how many blocks share the tokens; 1 gives each sequence blocks of its own",
    domain: Domain::Integers(1, 1 << 16),
};

fn plan(request: &mut Request<'_>) -> Result<(), Error> {
    check(request)?;
    let ([q, k, v, table, lengths, out], lse) = (request.views(), request.view(6));
    let (&[batch, heads, width], &[_, page_size, kv_heads, _]) = (q.extents(), k.extents()) else { unreachable!() };
    let columns = tiles(width, PANEL) * PANEL;
    let (paging @ Paging { tokens, .. }, stages, resident) = choose_tiles(request, page_size, columns)?;
    let (scale, scale_arguments) = ScaleKind::of(request, width)?;

    let (group, capacity) = (heads / kv_heads, table.dim(1).0 * page_size);
    let blocks = request.integer(&BLOCKS).unwrap_or(resident * i64::from(request.multiprocessors()));
    let across = tiles(group, ROWS);
    let units = batch.saturating_mul(tiles(capacity, tokens) + 1);
    let wanted = if units > MOST_COUNT { 1 } else { (blocks / (kv_heads * across).max(1)).min(units / LEAST_SHARE) };
    let split =
        request.workspace(F32)?.and_then(|workspace| partial_results(&workspace, wanted, [batch, heads, width]));

    let by_group = |view: &View| {
        let (stride, rest) = (view.dim(1).1, view.dims().skip(2));
        view.with_dims([view.dim(0), dim(kv_heads, stride * group), dim(group, stride)].into_iter().chain(rest))
    };
    let [(keys, key_steps), (values, value_steps)] = [k, v].map(|cache| paging.argument(&cache));
    let results = || [out].into_iter().chain(lse).chain(split.iter().flat_map(|&(_, partials)| partials));
    let views: Vec<_> =
        [by_group(&q), keys, values, table, lengths].into_iter().chain(results().map(|view| by_group(&view))).collect();
    let recipe = Decode { arrays: views.iter().map(View::ty).collect(), paging, columns, stages, scale };
    let counts = [count(k.dim(0).0), count(capacity)];
    let grid = [kv_heads, across, split.map_or(batch, |(parts, _)| parts)];
    request.launch(recipe, grid, views, &[&scale_arguments[..], &counts, &key_steps, &value_steps].concat())?;

    let Some((parts, _)) = split else { return Ok(()) };
    let views: Vec<_> = [q, keys, values, table, lengths].into_iter().chain(results()).collect();
    let (recipe, grid) = Merge::new(&views, paging, columns, scale, [heads, batch.min(parts)]);
    let counts = [count(capacity), count(parts)];
    request.launch(recipe, grid, views, &[&scale_arguments[..], &counts, &key_steps, &value_steps].concat())
}

fn check(request: &Request<'_>) -> Result<(), Error> {
    let [q, k, v, table, lengths, out] = request.views();
    [(q, 3), (k, 4), (table, 2)].iter().try_for_each(|&(view, rank)| view.require_rank(rank, rank))?;
    let (&[batch, heads, width], &[pages, page_size, kv_heads, _]) = (q.extents(), k.extents()) else { unreachable!() };
    q.require_element(&[F16, BF16])?;
    [k, v, out].iter().try_for_each(|view| view.require_element(&[q.element]))?;
    [table, lengths].iter().try_for_each(|view| view.require_element(&[I32, I64]))?;
    require!((1..=MOST_WIDTH).contains(&width), "the heads of `q` are {width} wide; expected 1 to {MOST_WIDTH}");
    [k, v].iter().try_for_each(|cache| cache.require_shape(&[pages, page_size, kv_heads, width]))?;
    require!(pages <= i32::MAX.into(), "`k_cache` has {pages} pages; expected fewer than 2^31");
    require!(page_size > 0, "the pages of `k_cache` hold no tokens; expected at least 1");
    require!(
        kv_heads > 0 && heads % kv_heads == 0,
        "`k_cache` has {kv_heads} heads; expected a divisor of the {heads} of `q`"
    );
    let entries = table.dim(1).0;
    table.require_shape(&[batch, entries])?;
    require!(
        entries.max(1).saturating_mul(page_size) <= MOST_COUNT,
        "a row of `table` stands for {entries} pages of {page_size} tokens; expected at most 2^30 tokens"
    );
    lengths.require_shape(&[batch])?;
    out.require_shape(q.extents())?;
    if let Some(lse) = request.view(6) {
        lse.require_element(&[F32])?;
        lse.require_shape(&[batch, heads])?;
    }
    Ok(())
}

/// The tiles, their stages, and the blocks that a multiprocessor then holds.
fn choose_tiles(request: &Request<'_>, page_size: i64, columns: i64) -> Result<(Paging, i64, i64), Error> {
    let limits = request.target().limits();
    let paging = |tokens| Paging::new(page_size, tokens, limits.tma);
    let usual = 1 << (TILE_ELEMENTS / columns).ilog2();
    let is_short_of_room = !limits.tma || paging(usual).in_registers && columns > 2 * PANEL;
    let tokens = request.integer(&TILE_TOKENS).unwrap_or(if is_short_of_room { usual / 2 } else { usual });
    require!(tokens.count_ones() == 1, "`tile_tokens` is {tokens}; expected a power of two");
    let bytes = |stages: i64| (ROWS + 2 * stages * tokens) * columns * 2 + RESERVED_BYTES;
    let resident =
        |stages| ((limits.shared_bytes + DRIVER_BYTES) / (bytes(stages) + DRIVER_BYTES)).min(RESIDENT_BLOCKS);
    // On an H100, more bytes in flight make the memory slower.
    let most = if limits.tma { 2 } else { 4 };
    let deepest = (2..=most).rfind(|&stages| resident(stages) == resident(2));
    let stages = request.integer(&STAGES).or(paging(tokens).in_registers.then_some(1)).or(deepest).unwrap_or(2);
    require!(
        resident(stages) > 0,
        "{stages} stages of {tokens} tokens need {} bytes of shared memory; `{}` has {}",
        bytes(stages),
        limits.name,
        limits.shared_bytes
    );
    Ok((paging(tokens), stages, resident(stages)))
}

/// The number of parts, if the workspace has room for several, and its pieces that hold, for each slot and head, the
/// reference score, the sum of the weights and the weighted sum of the values.
fn partial_results(workspace: &View, wanted: i64, [batch, heads, width]: [i64; 3]) -> Option<(i64, [View; 3])> {
    let (room, stride) = workspace.dim(0);
    let most_slots = room / (heads * (width + 2)).max(1) / SLOT_MULTIPLE * SLOT_MULTIPLE;
    let parts = wanted.min((most_slots / 2).max(most_slots - batch));
    if parts < 2 || stride == 0 {
        return None;
    }
    let slots = tiles(batch.min(parts) + parts, SLOT_MULTIPLE) * SLOT_MULTIPLE;
    let piece = |first: i64, width: i64| {
        let dims = [dim(slots, heads * width * stride), dim(heads, width * stride), dim(width, stride)];
        let mut piece = workspace.with_dims(dims);
        piece.offset += slots * heads * first * stride;
        piece
    };
    Some((parts, [piece(width, 1), piece(width + 1, 1), piece(0, width)]))
}

/// Unlike an `index`, an `i32` has no facts, so a new number compiles nothing.
fn count(number: i64) -> Scalar {
    (number as i32).into()
}
