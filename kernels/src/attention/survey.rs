//! Which tiles a block has to visit. A band gives a range of them. A mask is surveyed first, which gives a list.

use mgpu::Element::{I32, Index};
use mgpu::builder::*;

use super::Arrays;
use super::rules::{Rules, Scoring};
use super::scores::{Patch, Scores};
use super::sequence::{KEYS, QUERIES, Sequence, position};
use crate::Error;
use crate::arena::Arena;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{block_kernel, tiles};
use crate::view::{ArrayType, View};

/// The states of a tile. With neither, the mask hides all of it.
const PARTIAL: i64 = 1;
const FULL: i64 = 2;
/// The states that are listed at a time.
const CHUNK: i64 = 128;

/// Adds the launches that survey the call's mask, if it has one and there is room.
///
/// Gives `[batch, head, tile of side, entry]`. A row has a count, and then for each tile of the other side that is not
/// hidden twice its number, plus 1 if a part is.
pub(super) fn plan(
    request: &mut Request<'_>,
    (arrays, scoring): (&Arrays, &Scoring),
    arena: &mut Arena,
    side: usize,
    size: [i64; 2],
) -> Result<Option<View>, Error> {
    let pairs = arrays.pairs();
    let [batches, heads] = [0, 1].map(|dim| if scoring.mask_varies[dim] { pairs[dim] } else { 1 });
    let counts = [QUERIES, KEYS].map(|side| tiles(pairs[2 + side], size[side]));
    // A single tile is not worth two launches.
    if !scoring.rules.mask.is_given() || counts[1 - side] < 2 || counts[side] == 0 {
        return Ok(None);
    }
    let shapes = [0, 1].map(|more| [batches, heads, counts[side], counts[1 - side] + more]);
    if Arena::size(I32, &shapes[1]) > arena.room() / 2 {
        return Ok(None);
    }
    let [states, lists] = shapes.map(|shape| arena.take(request, I32, &shape));

    let views = [arrays.q, arrays.k, if side == QUERIES { states } else { states.moved(3, 2) }];
    let recipe = Classify { arrays: views.each_ref().map(View::ty), rules: scoring.rules.clone(), size };
    let grid = [counts[QUERIES] * counts[KEYS], heads, batches];
    request.launch(recipe, grid, [&views[..], &scoring.views].concat(), &scoring.scalars)?;
    request.launch(List([states.ty(), lists.ty()]), [counts[side], heads, batches], [states, lists], &[])?;
    Ok(Some(lists))
}

/// Finds the state of each tile.
#[derive(PartialEq, Eq, Hash)]
struct Classify {
    arrays: [ArrayType; 3],
    rules: Rules,
    size: [i64; 2],
}

impl Recipe for Classify {
    fn build(&self) -> Builder {
        let b = block_kernel("classify_tiles", 2);
        let [q, k, states] = self.arrays.map(|ty| ty.declare(&b));
        let (scores, number) = (Scores::declare(&self.rules, q, k), b.block_id(Axis::X).unsigned());
        let (sequence, head) = (scores.sequences.batch(b.block_id(Axis::Z)), b.block_id(Axis::Y));
        let tile = [number / states.extent(3), number % states.extent(3)];
        let first = [QUERIES, KEYS].map(|side| tile[side] * self.size[side]);
        let visible = scores.visible(&Patch { sequence, head, first, size: self.size, rows: QUERIES });
        let exists = b.iota(Index, &[self.size[QUERIES], 1], 0).lt(sequence.lengths[QUERIES] - first[QUERIES]);
        let (seen, all) = ((visible & exists).cast(I32).sum(..), self.size[QUERIES] * self.size[KEYS]);
        let state = seen.eq(all).select(FULL, seen.min(PARTIAL));
        states.view([sequence.number, head, tile[QUERIES], tile[KEYS]].map(at)).store(state);
        b
    }
}

/// Lists each row of the states.
#[derive(PartialEq, Eq, Hash)]
struct List([ArrayType; 2]);

impl Recipe for List {
    fn build(&self) -> Builder {
        let b = block_kernel("list_tiles", 1);
        let row = [Axis::Z, Axis::Y, Axis::X].map(|axis| at(b.block_id(axis)));
        let [states, list] = self.0.map(|ty| ty.declare(&b)).map(|array| array.view(row));
        let count = b.fold(states.tiles(0, CHUNK), b.constant(I32, 0), |chunk, count| {
            let state = states.view([tile(chunk, CHUNK)]).padded(0).load();
            let (is_listed, number) = (state.ne(0), b.iota(I32, &[CHUNK], 0) + chunk.value().cast(I32) * CHUNK);
            let place = is_listed.select(count + is_listed.cast(I32).scan(Combine::Add, 0), -1);
            list.view([gather(place)]).clipped().store(number * 2 + state.eq(PARTIAL).cast(I32));
            count + is_listed.cast(I32).sum(..)
        });
        list.view([at(0)]).store(count);
        b
    }
}

/// A block's tile of queries or of keys, whose scores have a row for each of those.
pub(super) struct Walk<'b, 's> {
    pub scores: &'s Scores<'b, 's>,
    /// What [`plan`] gave.
    pub lists: Option<Ref<'b>>,
    pub sequence: Sequence<'b>,
    pub side: usize,
    pub first: Value<'b>,
    pub size: [i64; 2],
    /// With lists, it is the default.
    pub route: Route,
}

/// The order in which a block visits the tiles of the other side.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Route {
    pub direction: Direction,
    /// It visits a tile in this many consecutive heads before it moves on.
    pub heads: i64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum Direction {
    Forwards,
    Backwards,
    /// Backwards if the block's own tile lies in the later half of its sequence.
    ByHalf,
}

impl Default for Route {
    fn default() -> Self {
        Self { direction: Direction::Forwards, heads: 1 }
    }
}

/// Puts its second argument in the place of the hidden elements of a tile.
pub(super) type Hide<'b, 'h> = &'h dyn Fn(Value<'b>, f64) -> Value<'b>;

impl<'b> Walk<'b, '_> {
    fn list(&self, head: Value<'b>) -> Option<Ref<'b>> {
        self.lists.map(|it| self.sequence.plane(it, head).view([at(self.first.unsigned() / self.size[self.side])]))
    }

    /// The first of the steps that start at `head`, and their end.
    pub fn steps(&self, head: Value<'b>) -> [Value<'b>; 2] {
        let [zero, one] = [0, 1].map(|it| head.builder().constant(Index, it));
        self.entry(head, zero)
            .map_or_else(|| self.reach().map(|tile| tile * self.route.heads), |count| [one, count + 1])
    }

    fn reach(&self) -> [Value<'b>; 2] {
        self.scores.reach(&self.sequence, self.side, self.first, self.size)
    }

    fn entry(&self, head: Value<'b>, step: Value<'b>) -> Option<Value<'b>> {
        self.list(head).map(|list| position(list.view([at(step)]).padded(0).load()))
    }

    /// The head of queries and the first token of the other side in a step of the route, which may be past the last.
    pub fn place(&self, head: Value<'b>, step: Value<'b>) -> [Value<'b>; 2] {
        let (Route { direction, heads }, size) = (self.route, self.size[1 - self.side]);
        let narrow = step.cast(I32).unsigned();
        let [head, tile] =
            if heads == 1 { [head, step] } else { [head + position(narrow % heads), position(narrow / heads)] };
        let mirrored = || {
            let [start, end] = self.reach().map(|tile| tile.cast(I32));
            position((start + end - 1 - tile.cast(I32)).max(0))
        };
        let tile = match direction {
            Direction::Forwards => tile,
            Direction::Backwards => mirrored(),
            Direction::ByHalf => (self.first * 2).lt(self.sequence.lengths[self.side]).select(tile, mirrored()),
        };
        [head, tile * size]
    }

    /// Visits the tiles that are not all hidden, in the route's heads of queries from `head` on.
    pub fn fold<C: Carried<'b>>(
        &self,
        head: Value<'b>,
        initial: C,
        body: impl FnOnce(&Patch<'b>, Hide<'b, '_>, C) -> C,
    ) -> C {
        let (b, &Self { scores, sequence, side, first, size, .. }) = (head.builder(), self);
        let [start, end] = self.steps(head);
        b.fold(steps(start, end, 1), initial, |step, carried| {
            let (entry, mut corner) = (self.entry(head, step), [first; 2]);
            let [head, token] = match entry {
                Some(entry) => [head, entry.unsigned() / 2 * size[1 - side]],
                None => self.place(head, step),
            };
            corner[1 - side] = token;
            let patch = Patch { sequence, head, first: corner, size, rows: side };
            let hide = |tile: Value<'b>, hidden: f64| {
                let hide = || scores.visible(&patch).select(tile, hidden);
                match entry {
                    Some(entry) => b.if_else((entry & 1).eq(1), hide, || tile),
                    None if scores.has_mask() => hide(),
                    None => b.if_else(scores.is_cut(&patch), hide, || tile),
                }
            };
            body(&patch, &hide, carried)
        })
    }
}
