//! Collects the pages of a KV cache that a table names.

use mgpu::artifact::MAX_RANK;
use mgpu::builder::*;

use crate::entry::{input, output};
use crate::number::bytes;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{TILE_COLUMNS, TILE_ROWS, TileShape, block_kernel};
use crate::view::{ArrayType, View, simplify};
use crate::{Entry, Error};

/// Half of an H100's L2, which is what one multiprocessor sees of it.
const CACHED_BYTES: i64 = 24 << 20;

pub(crate) static PAGED_GATHER: Entry = Entry {
    name: "paged_gather",
    summary: "out = cache[table]: the pages that an integer table of any shape names; \
              a negative entry gives zeros, and one past the last page is a fault",
    arrays: &[
        input("cache"),
        input("table"),
        output("out", |inputs| {
            let mut shape = inputs.shape(1);
            shape.extend_from_slice(&inputs.shape_of_rank(0, 1, MAX_RANK)?[1..]);
            Ok((inputs.element(0)?, shape))
        }),
    ],
    options: &[&TILE_ROWS, &TILE_COLUMNS],
    plan,
};

fn plan(request: &mut Request<'_>) -> Result<(), Error> {
    let [cache, table, out] = request.views();
    cache.require_rank(1, MAX_RANK)?;
    table.require_element(&[Element::I32, Element::I64])?;
    out.require_element(&[cache.element])?;
    out.require_shape(&[table.extents(), &cache.extents()[1..]].concat())?;

    let mut entries = [out.with_dims(out.dims().take(table.rank())), table];
    simplify(&mut entries);
    let mut pages = [out.with_dims(out.dims().skip(table.rank())), cache.with_dims(cache.dims().skip(1))];
    let tiling = TileShape::choose(request, &mut pages, i64::MAX);
    // Where one tile of every page fits in L2, a page that the table names again is not read from memory again.
    let one_of_each = cache.dim(0).0.saturating_mul(tiling.elements() * bytes(cache.element));
    let tiling = tiling.with_batch_first(one_of_each <= CACHED_BYTES);
    let joined = |page: &View| entries[0].with_dims(entries[0].dims().chain(page.dims()));
    let grid = tiling.grid(&joined(&pages[0]));
    // The tiling pads a page to two dimensions, for which a table of a high rank leaves no room.
    let surplus = (entries[0].rank() + pages[0].rank()).saturating_sub(MAX_RANK);
    let pages = pages.map(|page| page.with_dims(page.dims().skip(surplus)));
    let mut out = joined(&pages[0]);
    out.offset += pages[0].offset;
    let views = [pages[1].with_dims([cache.dim(0)].into_iter().chain(pages[1].dims())), entries[1], out];
    request.launch(PagedGather { arrays: views.each_ref().map(View::ty), tiling }, grid, views, &[])
}

#[derive(PartialEq, Eq, Hash)]
struct PagedGather {
    arrays: [ArrayType; 3],
    tiling: TileShape,
}

impl Recipe for PagedGather {
    fn build(&self) -> Builder {
        let b = block_kernel("paged_gather", 1);
        let [cache, table, out] = self.arrays.map(|ty| ty.declare(&b));
        let here = self.tiling.tile_of(out, (cache.shape().len() - 1).min(2));
        let (entry, within_page) = here.split_at(table.shape().len());
        let page = table.view(entry.to_vec()).load().cast(Element::Index);
        b.assert(page.lt(cache.extent(0)), "an entry of the table is past the cache's last page");
        let part = cache.view([at(page)]).view(within_page.to_vec()).padded(0).load();
        out.view(here.to_vec()).clipped().store(part);
        b
    }
}
