//! Schedules packed sequences by their lengths: those with the most keys go first, so a persistent grid ends evenly.

use mgpu::Element::{I32, Index};
use mgpu::builder::*;

use crate::Error;
use crate::arena::Arena;
use crate::attention::Arrays;
use crate::attention::sequence::{QUERIES, Sequences, position};
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::block_kernel;
use crate::view::{ArrayType, View};

/// Each sequence is compared with every other. More than these even out by themselves.
const MOST_SEQUENCES: i64 = 4096;
const CHUNK: i64 = 512;

/// Adds the launch that orders the units of a head, if that pays and there is room.
///
/// Gives `[unit, 2]`: each unit's sequence, and the first unit of that. A last row has the count of the units.
pub(super) fn plan(request: &mut Request<'_>, arrays: &Arrays, unit_rows: i64) -> Result<Option<View>, Error> {
    let Some([q_starts, k_starts]) = arrays.starts else { return Ok(None) };
    let (sequences, [units, heads, _]) = (q_starts.dim(0).0 - 1, arrays.grid(QUERIES, unit_rows));
    let (mut arena, shape) = (Arena::of(request)?, [units + 1, 2]);
    let has_rounds = units * heads > 2 * i64::from(request.multiprocessors());
    if !has_rounds || !(2..=MOST_SEQUENCES).contains(&sequences) || Arena::size(I32, &shape) > arena.room() {
        return Ok(None);
    }
    let views = [arrays.q, arrays.k, q_starts, k_starts, arena.take(request, I32, &shape)];
    request.launch(Order { arrays: views.each_ref().map(View::ty), unit_rows }, [sequences, 1, 1], views, &[])?;
    Ok(Some(views[4]))
}

#[derive(PartialEq, Eq, Hash)]
struct Order {
    arrays: [ArrayType; 5],
    unit_rows: i64,
}

impl Recipe for Order {
    fn build(&self) -> Builder {
        let b = block_kernel("order_sequences", 1);
        let [q, k, q_starts, k_starts, order] = self.arrays.map(|ty| ty.declare(&b));
        let (own, room) = (b.block_id(Axis::X), order.extent(0) - 1);
        let sequences = Sequences { tokens: [q.extent(2), k.extent(2)], starts: Some([q_starts, k_starts]) };
        let [rows, keys] = sequences.spans(own.cast(I32)).map(|[first, end]| position(end - first));
        let zeros = [(); 2].map(|()| b.full(Index, &[CHUNK], 0));
        let sums = b.fold(b.tiles(b.grid_dim(Axis::X), CHUNK), zeros, |chunk, [before, all]| {
            let first = chunk.value() * CHUNK;
            let [other_rows, other_keys] = [(q_starts, q), (k_starts, k)].map(|(starts, array)| {
                let bound = |next: i64| starts.view([slice(first + next, 1, CHUNK)]).padded(0).load().cast(Index);
                let [start, end] = [0, 1].map(|next| bound(next).clamp(0, array.extent(2)));
                (end - start).max(0)
            });
            let (units, is_earlier) = (other_rows.div_ceil(self.unit_rows), b.iota(Index, &[CHUNK], 0).lt(own - first));
            [before + (other_keys.gt(keys) | other_keys.eq(keys) & is_earlier).select(units, 0), all + units]
        });
        let [before, all] = sums.map(|it| it.sum(..));
        // Starts that fall could ask for more units than there is room for. The next launch reports them.
        let (places, pair) = (order.view([slice(0, 1, room)]), b.iota(I32, &[1, 2], 1).eq(0));
        let entries = pair.select(own.cast(I32), before.cast(I32)).broadcast(&[64, 2]);
        let own_places = places.view([slice(before, 1, rows.div_ceil(self.unit_rows))]);
        b.for_each(own_places.tiles(0, 64), |it| {
            own_places.view([tile(it, 64), slice(0, 1, 2)]).clipped().store(entries)
        });
        b.when(own.eq(0), || order.view([at(room), at(0)]).store(all.min(room).cast(I32)));
        b
    }
}
