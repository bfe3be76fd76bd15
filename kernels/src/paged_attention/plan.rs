//! From a checked call to its one or two launches.

use super::cache::Paging;
use super::entry::FP8;
use super::kernel::Decode;
use super::merge::Merge;
use super::rows::{ROWS, RowTiling};
use super::schedule::MOST_COUNT;
use super::scores::cap_factors;
use super::split::{Load, Split, tile_time};
use super::task::{Arrays, Numbers, TaskKind};
use crate::error::require;
use crate::parts::mask::WINDOW;
use crate::parts::softmax::ScaleKind;
use crate::request::Request;
use crate::tiling::{WARPGROUP_LANES, tiles};
use crate::view::{View, dim};
use crate::{Domain, Error, OptionSpec};

/// The elements in a row of the widest swizzle.
const PANEL: i64 = 64;
/// The elements of a tile of keys, unless shared memory or registers are scarce.
const TILE_ELEMENTS: i64 = 8192;
/// While one block of a multiprocessor starts on a sequence, the others keep the memory busy.
const MOST_RESIDENT: i64 = 4;
/// Of a lane, beside its scores and sums.
const OTHER_REGISTERS: i64 = 44;
/// The shared memory that a block needs for barriers and reductions.
const RESERVED_BYTES: i64 = 1024;
/// What the driver adds to each block's shared memory.
const DRIVER_BYTES: i64 = 1024;
/// What a block keeps in flight by TMA. On an H100, more makes the memory slower.
const BYTES_IN_FLIGHT: i64 = 56 << 10;
const MOST_STAGES: i64 = 4;

pub static TILE_TOKENS: OptionSpec = OptionSpec {
    name: "tile_tokens",
    summary: "tuning: the tokens of one step; a power of two",
    domain: Domain::Integers(16, 128),
};
pub static STAGES: OptionSpec =
    OptionSpec { name: "stages", summary: "tuning: how many steps are loaded ahead", domain: Domain::Integers(1, 8) };

/// `q` is `[batch, head, width]`, or `[batch, query, head, width]`, and the caches are `[page, token, kv_head, width]`.
pub fn plan(request: &mut Request<'_>, arrays: Arrays<View>, causal: bool) -> Result<(), Error> {
    let queries = if arrays.q.rank() == 4 { arrays.q.dim(1).0 } else { 1 };
    let without_queries = |view: View| view.with_dims(view.dims().take(1).chain(view.dims().skip(2)));
    let arrays = if arrays.q.rank() == 4 && queries == 1 { arrays.map_rows(without_queries) } else { arrays };
    let (&[batch, .., heads, width], &[pages, page_size, kv_heads, _]) =
        (arrays.q.extents(), arrays.caches[0].extents())
    else {
        unreachable!("the arrays have been checked")
    };
    let (group, columns) = (heads / kv_heads, tiles(width, PANEL) * PANEL);
    let (scale, softmax) = ScaleKind::of(request, width)?;
    let (window, cap) = (request.integer(&WINDOW).map(|window| window.min(MOST_COUNT)), cap_factors(request, width)?);

    let capacity = arrays.table.map_or(1, |table| table.dim(1).0) * page_size;
    let (rows, element_bytes) = (RowTiling::new(queries, group), i64::from(arrays.caches[0].element.stored_bytes()));
    let (across, has_few_rows) = (rows.count(queries, group), rows.are_few(queries, group));
    let load = |&Tiles { paging, resident, .. }: &Tiles| {
        let seen = window.map_or(capacity, |window| capacity.min(window + queries - 1 + paging.run() - 1));
        Load {
            batch,
            tiles: tiles(seen, paging.tokens),
            blocks_of_part: kv_heads.saturating_mul(across),
            is_uniform: arrays.lengths.is_none() || batch == 1,
            resident,
            tile_time: tile_time(paging, columns, has_few_rows),
            bytes: 2.0 * [batch, kv_heads, seen, width, element_bytes].iter().map(|&it| it as f64).product::<f64>(),
        }
    };
    // Smaller tiles let more blocks share a multiprocessor, and a sequence be cut finer.
    let usual = choose_tiles(request, &arrays, columns, false)?;
    let may_halve = usual.paging.tokens >= 64 && request.integer(&TILE_TOKENS).is_none() && !request.is_deterministic();
    let half = if may_halve { choose_tiles(request, &arrays, columns, true).ok() } else { None };
    let time = |tiles: &Tiles| Split::wanted(request, load(tiles)).time;
    let chosen @ Tiles { paging, stages, .. } = half.filter(|half| time(half) < time(&usual)).unwrap_or(usual);
    let (split, parts, partials) = Split::choose(request, load(&chosen), &arrays.q)?;

    let (is_staggered, has_window, has_cap) = (causal && queries > 1, window.is_some(), cap.is_some());
    let kind = TaskKind { paging, columns, scale, split, is_staggered, has_window, has_cap };
    let [(keys, key_steps), (values, value_steps)] = arrays.caches.map(|cache| paging.argument(&cache));
    let arrays = Arrays { caches: [keys, values], partials, ..arrays };
    let (scales, cache_steps) = (arrays.scales, [key_steps, value_steps]);
    let scalars = Numbers { softmax, pages, capacity, parts, queries, window, cap, scales, cache_steps }.scalars();

    let head_axis = arrays.q.rank() - 2;
    let by_group = arrays.map_rows(|view| {
        let stride = view.dim(head_axis).1;
        let (first, queries, rest) =
            (view.dim(0), view.dims().take(head_axis).skip(1), view.dims().skip(head_axis + 1));
        let dims = [first, dim(kv_heads, stride * group)].into_iter().chain(queries).chain([dim(group, stride)]);
        view.with_dims(dims.chain(rest))
    });
    let grid = [kv_heads, across, if split == Split::Even { parts } else { batch * parts }];
    request.launch(
        Decode { arrays: by_group.types(), kind, rows, stages, has_few_rows },
        grid,
        by_group.views(),
        &scalars,
    )?;
    if split == Split::Whole {
        return Ok(());
    }
    let keys = if split == Split::Even { batch.min(parts) } else { batch };
    let (recipe, grid) = Merge::new(
        arrays.types(),
        kind,
        [heads, keys, queries],
        if split == Split::Even { tiles(parts, batch) + 1 } else { parts },
    );
    request.launch(recipe, grid, arrays.views(), &scalars)
}

#[derive(Clone, Copy)]
struct Tiles {
    paging: Paging,
    stages: i64,
    /// The blocks that a multiprocessor holds.
    resident: i64,
}

fn choose_tiles(request: &Request<'_>, arrays: &Arrays<View>, columns: i64, halves: bool) -> Result<Tiles, Error> {
    let (limits, cache) = (request.target().limits(), arrays.caches[0]);
    let paging = |tokens| Paging::new(arrays.table.map(|_| cache.dim(1).0), tokens, limits.tma);
    // Several queries have a mask for each score, for which the registers suffice only in a narrower tile.
    let usual = 1 << (TILE_ELEMENTS / columns.max(if arrays.q.rank() == 4 { 2 * PANEL } else { PANEL })).ilog2();
    // Copies by `cp.async` and the operands of `mma.sync` both take registers.
    let is_short_of_room = !limits.tma || !limits.wgmma || paging(usual).in_registers && columns > 2 * PANEL;
    let tokens = request.integer(&TILE_TOKENS).unwrap_or(usual >> (u8::from(is_short_of_room) + u8::from(halves)));
    require!(tokens.count_ones() == 1, "`tile_tokens` is {tokens}; expected a power of two");
    let column_bytes = 2 * tokens * i64::from(cache.element.stored_bytes());
    let wide_rows = ROWS + if FP8.contains(&cache.element) { 2 * tokens } else { 0 };
    let bytes = |stages: i64| (2 * wide_rows + stages * column_bytes) * columns + RESERVED_BYTES;
    let registers = if limits.wgmma { OTHER_REGISTERS + (columns + tokens) * 5 / 8 } else { limits.registers_per_lane };
    let most = (limits.registers_per_block / WARPGROUP_LANES / registers).clamp(2, MOST_RESIDENT);
    let resident = |stages| ((limits.shared_bytes + DRIVER_BYTES) / (bytes(stages) + DRIVER_BYTES)).min(most);
    // The padding of a head is not loaded, so a narrow one takes more stages to keep the memory as busy.
    let enough = tiles(BYTES_IN_FLIGHT, column_bytes * cache.dim(3).0).clamp(2, MOST_STAGES);
    let deepest = (2..=if limits.tma { enough } else { MOST_STAGES }).rfind(|&stages| resident(stages) == resident(2));
    let stages = request.integer(&STAGES).or(paging(tokens).in_registers.then_some(1)).or(deepest).unwrap_or(2);
    require!(
        resident(stages) > 0,
        "{stages} stages of {tokens} tokens need {} bytes of shared memory; `{}` has {}",
        bytes(stages),
        limits.name,
        limits.shared_bytes
    );
    Ok(Tiles { paging: paging(tokens), stages, resident: resident(stages) })
}
