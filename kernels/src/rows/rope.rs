//! Rotary position embedding, on interleaved pairs.

use mgpu::builder::*;

use crate::entry::{input, output, replaceable};
use crate::error::require;
use crate::number::{FLOATS, bytes, widened};
use crate::option::DTYPE;
use crate::outputs::like_first;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{BYTES_PER_LANE, TILE_ROWS, WARPGROUP_LANES, block_kernel, rounded_up, rows_within, tiles};
use crate::view::ArrayType;
use crate::{Entry, Error};

pub(crate) static ROPE: Entry = Entry {
    name: "rope",
    summary: "rotates each pair x[batch, token, head, 2i..2i+2] by the angle of cos[token, i] and sin[token, i]; \
              the batch may be left out",
    arrays: &[replaceable("x"), input("cos"), input("sin"), output("out", like_first)],
    options: &[&DTYPE, &TILE_ROWS],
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

    let elements = WARPGROUP_LANES * BYTES_PER_LANE / bytes(x.element);
    let pairs = rounded_up(width / 2).min(elements / 2);
    let rows = request.integer(&TILE_ROWS).unwrap_or(rows_within(elements, 2 * pairs));
    let tile_heads = rounded_up(heads).min(rows);
    let views = [x, cos, sin, out];
    let widths = [width, width / 2, width / 2, width];
    let arrays = std::array::from_fn(|i| ArrayType { last_extent: Some(widths[i]), ..views[i].ty() });
    let recipe = Rope { arrays, tile: [rows_within(rows, tile_heads), tile_heads, pairs] };
    let grid = [tiles(heads, tile_heads), tiles(tokens, recipe.tile[0]), batch];
    request.launch(recipe, grid, views, &[])
}

#[derive(PartialEq, Eq, Hash)]
struct Rope {
    arrays: [ArrayType; 4],
    /// Tokens, heads and pairs.
    tile: [i64; 3],
}

impl Recipe for Rope {
    fn resident_blocks(&self) -> Option<u8> {
        (self.arrays[0].last_stride == Some(1)).then_some(12)
    }

    fn build(&self) -> Builder {
        let b = block_kernel("rope", 1);
        let [x, cos, sin, out] = self.arrays.map(|ty| ty.declare(&b));
        let [tokens, heads, pairs] = self.tile;
        let (token, head) = (tile(b.block_tile(Axis::Y), tokens), tile(b.block_tile(Axis::X), heads));

        b.for_each(cos.tiles(1, pairs), |number| {
            let here = [at(b.block_id(Axis::Z)), token, head, tile(number, 2 * pairs)];
            let v = x.view(here).padded(0).load();
            let angles = [cos, sin].map(|table| table.view([token, tile(number, pairs)]).padded(0).load());
            let v = widened(v).reshape(&[tokens, heads, pairs, 2]);
            let [even, odd] = [0, 1].map(|half| v.slice(&[0, 0, 0, half], &[tokens, heads, pairs, 1]));
            let [cos, sin] = angles.map(|part| part.cast(v.element()).reshape(&[tokens, 1, pairs, 1]));
            let rotated = b.concat(&[even.mul_add(cos, -(odd * sin)), even.mul_add(sin, odd * cos)], 3);
            out.view(here).clipped().store(rotated.cast(out.element()).reshape(&[tokens, heads, 2 * pairs]));
        });
        b
    }
}
