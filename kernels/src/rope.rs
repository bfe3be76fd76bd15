//! Rotary position embedding, on interleaved pairs.

use mgpu::builder::*;

use crate::entry::{input, output};
use crate::error::require;
use crate::number::{FLOATS, bytes, widened};
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{LANES, TILE_ROWS, rounded_up, rows_within, tiles};
use crate::view::{ArrayType, View};
use crate::{Entry, Error};

const BYTES_PER_LANE: i64 = 32;

pub(crate) static ROPE: Entry = Entry {
    name: "rope",
    summary: "rotates each pair x[batch, token, head, 2i..2i+2] by the angle of cos[token, i] and sin[token, i]; \
              the batch may be left out",
    arrays: &[input("x"), input("cos"), input("sin"), output("out")],
    options: &[&TILE_ROWS],
    plan,
};

fn plan(request: &mut Request<'_>) -> Result<(), Error> {
    let [x, cos, sin, out] = request.views();
    x.require_rank(3, 4)?;
    out.require_shape(x.extents())?;
    [x, cos, sin, out].iter().try_for_each(|view| view.require_element(FLOATS))?;
    let (x, out) = (x.with_rank_at_least(4), out.with_rank_at_least(4));
    let [batch, tokens, heads, width] = std::array::from_fn(|axis| x.extents()[axis]);
    require!(width % 2 == 0, "the last extent of `x` is {width}; expected an even one");
    cos.require_shape(&[tokens, width / 2])?;
    sin.require_shape(&[tokens, width / 2])?;

    let elements = LANES * BYTES_PER_LANE / bytes(x.element);
    let pairs = rounded_up(width / 2).min(elements / 2);
    let rows = request.integer(&TILE_ROWS).unwrap_or(rows_within(elements, 2 * pairs));
    let tile_heads = rounded_up(heads).min(rows);
    let views = [x, cos, sin, out];
    let recipe =
        Rope { arrays: views.each_ref().map(View::ty), tile: [rows_within(rows, tile_heads), tile_heads, pairs] };
    let per_token = tiles(heads, tile_heads) * tiles(width / 2, pairs);
    let grid = [per_token * tiles(tokens, recipe.tile[0]), batch, 1];
    request.launch(recipe, grid, views, &[])
}

#[derive(PartialEq, Eq, Hash)]
struct Rope {
    arrays: [ArrayType; 4],
    /// Tokens, heads and pairs.
    tile: [i64; 3],
}

impl Recipe for Rope {
    fn build(&self) -> Builder {
        let b = Builder::new("rope", Semantics::Warpgroup);
        let [x, cos, sin, out] = self.arrays.map(|ty| ty.declare(&b));
        let [tokens, heads, pairs] = self.tile;
        let count = |axis, extent: i64| ((x.extent(axis) + (extent - 1)).unsigned() / extent).cast(Element::I32);
        let (block, pair_tiles, head_tiles) =
            (b.block_id(Axis::X).cast(Element::I32), count(3, 2 * pairs), count(2, heads));
        let row = block.unsigned() / pair_tiles;
        let [token, head, pair] =
            [row.unsigned() / head_tiles, row.unsigned() % head_tiles, block.unsigned() % pair_tiles]
                .map(|number| b.tile_number(number.unsigned().cast(Element::Index)));
        let here = [at(b.block_id(Axis::Y)), tile(token, tokens), tile(head, heads), tile(pair, 2 * pairs)];

        let v = widened(x.view(here).padded(0).load()).reshape(&[tokens, heads, pairs, 2]);
        let [even, odd] = [0, 1].map(|half| v.slice(&[0, 0, 0, half], &[tokens, heads, pairs, 1]));
        let [cos, sin] = [cos, sin].map(|table| {
            let part = table.view([tile(token, tokens), tile(pair, pairs)]).padded(0).load();
            part.cast(v.element()).reshape(&[tokens, 1, pairs, 1])
        });
        let rotated = b.concat(&[even.mul_add(cos, -(odd * sin)), even.mul_add(sin, odd * cos)], 3);
        out.view(here).clipped().store(rotated.cast(out.element()).reshape(&[tokens, heads, 2 * pairs]));
        b
    }
}
