//! Writes the keys and values of new tokens into a paged cache.

use mgpu::Element::{BF16, F16, F32, I32, I64, Index};
use mgpu::builder::*;

use super::entry::{FP8, check_cache};
use super::scores::CacheScale;
use crate::attention::MOST_WIDTH;
use crate::entry::{input, output};
use crate::error::require;
use crate::outputs::{Extents, Inputs};
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{block_kernel, power_of_two, tiles};
use crate::view::{ArrayType, UNIT, View};
use crate::{Entry, Error};

/// Of the keys that one block moves: 16 bytes for each lane.
const TILE_ELEMENTS: i64 = 1024;

pub static PAGED_APPEND: Entry = Entry {
    name: "paged_append",
    summary: "writes k and v, as [batch, kv_head, :] or [batch, token, kv_head, :], into the caches \
              [page, token, kv_head, :], at positions[batch] and on of the pages table[batch, :]; \
              a negative position writes nothing",
    arrays: &[
        input("k"),
        input("v"),
        output("k_cache", never_allocated),
        output("v_cache", never_allocated),
        input("table"),
        input("positions"),
        input("k_scale").or_nothing().or_number(),
        input("v_scale").or_nothing().or_number(),
    ],
    options: &[],
    plan,
};

fn never_allocated(_: &Inputs<'_>) -> Result<(Element, Extents), Error> {
    Err(Error::Refused("`k_cache` and `v_cache` are changed in place; pass both".into()))
}

fn plan(request: &mut Request<'_>) -> Result<(), Error> {
    let [k, v, k_cache, v_cache, table, positions] = request.views();
    k.require_rank(3, 4).and(k.require_element(&[F16, BF16, F32]))?;
    v.require_element(&[k.element]).and(v.require_shape(k.extents()))?;
    let &[batch, .., width] = k.extents() else { unreachable!() };
    require!((1..=MOST_WIDTH).contains(&width), "the heads of `k` are {width} wide; expected 1 to {MOST_WIDTH}");
    check_cache([k_cache, v_cache], table, &[F16, BF16], [batch, width])?;
    let (leading, &[_, page_size, heads, _]) = (&k.extents()[..k.rank() - 2], k_cache.extents()) else {
        unreachable!()
    };
    k.require_shape(&[leading, &[heads, width]].concat())?;
    positions.require_element(&[I32, I64]).and(positions.require_rank(1, leading.len()))?;
    positions.require_shape(&leading[..positions.rank()])?;
    let scales = [CacheScale::of(request, 6, &k_cache)?, CacheScale::of(request, 7, &v_cache)?];

    let by_token =
        |new: View| if new.rank() == 4 { new } else { new.with_dims([new.dim(0), UNIT, new.dim(1), new.dim(2)]) };
    let views = [by_token(k), by_token(v), k_cache, v_cache, table, positions];
    let columns = power_of_two(width);
    let recipe = Append {
        arrays: views.each_ref().map(View::ty),
        scales: scales.map(|scale| scale.map(|view| view.ty())),
        page_size,
        columns,
    };
    let grid = [views[0].dim(1).0, batch, tiles(heads, TILE_ELEMENTS / columns)];
    let views: Vec<_> = views.into_iter().chain(scales.into_iter().filter_map(CacheScale::array)).collect();
    request.launch(recipe, grid, views, &scales.into_iter().filter_map(CacheScale::number).collect::<Vec<_>>())
}

/// The grid runs through the new tokens, the sequences, and tiles of heads.
#[derive(PartialEq, Eq, Hash)]
struct Append {
    arrays: [ArrayType; 6],
    scales: [CacheScale<ArrayType>; 2],
    page_size: i64,
    columns: i64,
}

impl Recipe for Append {
    fn build(&self) -> Builder {
        let b = block_kernel("paged_append", 1);
        let [k, v, k_cache, v_cache, table, positions] = self.arrays.map(|ty| ty.declare(&b));
        let scales = self.scales.map(|scale| scale.map(|ty| ty.declare(&b))).map(|scale| scale.declare(&b));
        let ([token, sequence], rows) = ([Axis::X, Axis::Y].map(|axis| b.block_id(axis)), TILE_ELEMENTS / self.columns);
        let part = [tile(b.block_tile(Axis::Z), rows), slice(0, 1, self.columns)];
        // These loads do not wait for those of the position and the page.
        let new = [(k, scales[0]), (v, scales[1])].map(|(array, scale)| {
            let (stored, element) =
                (array.view([at(sequence), at(token)]).view(part).padded(0).load(), k_cache.element());
            let scaled = scale
                .map_or(stored, |scale| stored.cast(F32) / scale.of(part[0]).broadcast(&[rows]).reshape(&[rows, 1]));
            if FP8.contains(&element) { scaled.saturate(element) } else { scaled.cast(element) }
        });
        let rank = positions.shape().len();
        let given = positions.view([at(sequence), at(token)].into_iter().take(rank)).load().cast(Index);
        b.when(given.ge(0), || {
            let position = if rank == 1 { given + token } else { given };
            let (entry, slot) = (position.unsigned() / self.page_size, position.unsigned() % self.page_size);
            b.assert(entry.unsigned().lt(table.extent(1)), "a position is past what its row of the table holds");
            let page = table.view([at(sequence), at(entry)]).padded(-1).load().cast(Index);
            b.assert(page.unsigned().lt(k_cache.extent(0)), "an entry of the table is outside the cache");
            for (cache, new) in [k_cache, v_cache].into_iter().zip(new) {
                cache.view([at(page), at(slot)]).view(part).clipped().store(new);
            }
        });
        b
    }
}
