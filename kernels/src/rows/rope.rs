//! Rotary position embedding, on interleaved pairs or on halves.

use mgpu::builder::*;
use smallvec::SmallVec;

use crate::entry::{input, output, replaceable};
use crate::error::require;
use crate::number::{FLOATS, bytes, widened};
use crate::option::{DTYPE, choices};
use crate::outputs::like_first;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{BYTES_PER_LANE, TILE_ROWS, WARPGROUP_LANES, block_kernel, rounded_up, rows_within, tiles};
use crate::view::{ArrayType, View};
use crate::{Domain, Entry, Error, OptionSpec};

pub(crate) static ROPE: Entry = Entry {
    name: "rope",
    summary: "rotates pair i of each x[batch, token, head, :] by the angle of cos[token, i] and sin[token, i]; the \
              batch may be left out, the tables may have one, and positions[batch, token] may choose their rows",
    arrays: &[replaceable("x"), input("cos"), input("sin"), output("out", like_first), input("positions").or_nothing()],
    options: &[&STYLE, &INVERSE, &DTYPE, &TILE_ROWS],
    plan,
};

static STYLE: OptionSpec = OptionSpec {
    name: "style",
    summary: "pair i is elements 2i and 2i + 1 for `pairs`, the default, and i and i + width / 2 for `halves`",
    domain: Style::DOMAIN,
};
static INVERSE: OptionSpec = OptionSpec {
    name: "inverse",
    summary: "1 rotates the other way, which turns the gradient of out into that of x",
    domain: Domain::Integers(0, 1),
};

choices!(Style { Pairs = "pairs", Halves = "halves" });

fn plan(request: &mut Request<'_>) -> Result<(), Error> {
    let ([x, cos, sin, out], style) = (request.views(), request.choice(&STYLE, Style::ALL).unwrap_or(Style::Pairs));
    x.require_rank(3, 4)?;
    out.require_shape(x.extents())?;
    [x, cos, sin, out].iter().try_for_each(|view| view.require_element(FLOATS))?;
    let (x, out) = (x.with_rank_at_least(4), out.with_rank_at_least(4));
    let [batch, tokens, heads, width] = std::array::from_fn(|axis| x.extents()[axis]);
    require!(width % 2 == 0, "the last extent of `x` is {width}; expected an even one");
    let positions = request.view(4).map(|positions| {
        positions.require_rank(1, 2).and(positions.require_element(&[Element::I32, Element::I64]))?;
        for_each_sequence(positions, batch, &[tokens])
    });
    let positions = positions.transpose()?;
    cos.require_rank(2, if positions.is_some() { 2 } else { 3 })?;
    sin.require_shape(cos.extents())?;
    let angles = if style == Style::Halves && cos.extents().last() == Some(&width) { width } else { width / 2 };
    let [cos, sin] = [cos, sin].map(|table| match table.extents() {
        &[length, _] => {
            table.require_shape(&[if positions.is_some() { length } else { tokens }, angles]).map(|()| table)
        }
        _ => for_each_sequence(table, batch, &[tokens, angles]),
    });

    let elements = WARPGROUP_LANES * BYTES_PER_LANE / bytes(x.element);
    let pairs = rounded_up(width / 2).min(elements / 2);
    let rows = request.integer(&TILE_ROWS).unwrap_or(rows_within(elements, 2 * pairs));
    let tile_heads = rounded_up(heads).min(rows);
    let views = [x, cos?, sin?, out];
    let arrays = views.iter().map(|view| ArrayType { last_extent: view.extents().last().copied(), ..view.ty() });
    let (arrays, inverse) = (arrays.chain(positions.map(|it| it.ty())).collect(), request.integer(&INVERSE) == Some(1));
    let recipe = Rope { arrays, tile: [rows_within(rows, tile_heads), tile_heads, pairs], style, inverse };
    let grid = [if width > 0 { tiles(heads, tile_heads) } else { 0 }, tiles(tokens, recipe.tile[0]), batch];
    request.launch(recipe, grid, [&views, positions.as_slice()].concat(), &[])
}

/// `view` has the shape `each`, after a batch that may be 1 or missing.
fn for_each_sequence(view: View, batch: i64, each: &[i64]) -> Result<View, Error> {
    let own = if view.rank() == each.len() {
        &[][..]
    } else if view.dim(0).0 == 1 {
        &[1]
    } else {
        &[batch]
    };
    view.require_shape(&[own, each].concat())?;
    view.broadcast(&[&[batch], each].concat())
}

#[derive(PartialEq, Eq, Hash)]
struct Rope {
    /// `x`, `cos`, `sin`, `out`, and the positions if there are any.
    arrays: SmallVec<[ArrayType; 5]>,
    /// Tokens, heads and pairs.
    tile: [i64; 3],
    style: Style,
    inverse: bool,
}

impl Rope {
    /// Each of the two elements of a pair has a cosine and a sine.
    fn rotated<'b>(&self, [first, second]: [Value<'b>; 2], cos: [Value<'b>; 2], sin: [Value<'b>; 2]) -> [Value<'b>; 2] {
        let sin = if self.inverse { [-sin[1], -sin[0]] } else { sin };
        [first.mul_add(cos[0], -(second * sin[0])), first.mul_add(sin[1], second * cos[1])]
    }
}

impl Recipe for Rope {
    fn resident_blocks(&self) -> Option<u8> {
        (self.arrays[0].last_stride == Some(1)).then_some(12)
    }

    fn build(&self) -> Builder {
        let b = block_kernel("rope", 1);
        let arrays: Vec<_> = self.arrays.iter().map(|ty| ty.declare(&b)).collect();
        let ([tokens, heads, pairs], [x, cos, sin, out]) = (self.tile, std::array::from_fn(|i| arrays[i]));
        let (token, head) = (tile(b.block_tile(Axis::Y), tokens), tile(b.block_tile(Axis::X), heads));
        let (sequence, half) = (at(b.block_id(Axis::Z)), x.shape()[3] / 2);
        let rows = arrays.get(4).map_or(token, |positions| {
            let positions = positions.view([sequence, token]).padded(0).load().cast(Element::I64);
            let is_inside = positions.unsigned().lt(cos.extent(0).cast(Element::I64));
            b.assert(is_inside, "a position lies outside of `cos` and `sin`");
            gather(positions)
        });
        let tables = [cos, sin].map(|table| if table.shape().len() == 3 { table.view([sequence]) } else { table });

        b.for_each(b.tiles(half, pairs), |number| {
            if self.style == Style::Pairs {
                let here = [sequence, token, head, tile(number, 2 * pairs)];
                let v = x.view(here).padded(0).load();
                let angles = tables.map(|table| table.view([rows, tile(number, pairs)]).padded(0).load());
                let v = widened(v).reshape(&[tokens, heads, pairs, 2]);
                let both = [0, 1].map(|which| v.slice(&[0, 0, 0, which], &[tokens, heads, pairs, 1]));
                let [cos, sin] = angles.map(|part| [part.cast(v.element()).reshape(&[tokens, 1, pairs, 1]); 2]);
                let rotated = b.concat(&self.rotated(both, cos, sin), 3).cast(out.element());
                return out.view(here).clipped().store(rotated.reshape(&[tokens, heads, 2 * pairs]));
            }
            let [from, to] = [x, out].map(|array| {
                let half_at = |start| array.view([sequence, all(), all(), slice(start, 1, half)]);
                [0, half].map(|start| half_at(start).view([token, head, tile(number, pairs)]))
            });
            let both = from.map(|half| widened(half.padded(0).load()));
            let [cos, sin] = tables.map(|table| {
                let angles = |start| {
                    let part = table.view([all(), slice(start, 1, half)]).view([rows, tile(number, pairs)]);
                    part.padded(0).load().cast(both[0].element()).reshape(&[tokens, 1, pairs])
                };
                if table.shape()[1] == half { [angles(0); 2] } else { [0, half].map(angles) }
            });
            for (half, rotated) in to.into_iter().zip(self.rotated(both, cos, sin)) {
                half.clipped().store(rotated.cast(out.element()));
            }
        });
        b
    }
}
