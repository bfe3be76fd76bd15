//! Chooses how the tokens of a call are shared among blocks, and lays out the partial results in the workspace.

use mgpu::Element::F32;

use super::cache::Paging;
use super::schedule::{LEAST_SHARE, MOST_COUNT};
use crate::error::require;
use crate::request::Request;
use crate::tiling::tiles;
use crate::view::{View, dim};
use crate::{Domain, Error, OptionSpec};

/// Keeps the facts of the workspace, and so the kernel's variant, the same for any number of parts.
const SLOT_MULTIPLE: i64 = 4;
/// The estimates are in µs of an H100: for a block to start and end a sequence; for a merge, and each part in it; and to
/// find even shares.
const SEQUENCE_TIME: f64 = 2.5;
const MERGE_TIME: [f64; 2] = [3.0, 0.05];
const SCHEDULE_TIME: f64 = 4.0;
const BYTES_PER_MICROSECOND: f64 = 2.9e6;
/// Where lengths may differ, one block takes no longer than this over its part of a sequence. Beyond, shares are even.
const LONGEST_PART: f64 = 20.0;
/// In a part of up to this many tiles, waiting for the first takes much of the time.
const SHORT_SHARE: i64 = 4;
/// The most parts of a sequence under [`Split::Fixed`].
pub const FIXED_PARTS: i64 = 16;

pub static BLOCKS: OptionSpec = OptionSpec {
    name: "blocks",
    summary: "tuning: how many blocks share the tokens; 1 gives each sequence blocks of its own",
    domain: Domain::Integers(1, 1 << 16),
};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Split {
    /// Each sequence is one part, and there is no merge.
    Whole,
    /// Each sequence has the same number of parts, so a block finds its tokens without a look at the others.
    Each,
    /// The same, where the cuts and the order of the merge depend on nothing but the sequence's length.
    Fixed,
    /// The parts share the tokens of the whole batch evenly.
    Even,
}

/// What the host knows of the work.
#[derive(Clone, Copy)]
pub struct Load {
    pub batch: i64,
    /// The most of a sequence.
    pub tiles: i64,
    /// One for each KV head and tile of rows.
    pub blocks_of_part: i64,
    /// Whether all sequences have one length.
    pub is_uniform: bool,
    /// The blocks that a multiprocessor holds.
    pub resident: i64,
    /// What [`tile_time`] gives.
    pub tile_time: f64,
    /// The most of all keys and values.
    pub bytes: f64,
}

/// A split with an ample workspace, and an estimate of its time.
#[derive(Clone, Copy)]
pub struct Wanted {
    split: Split,
    parts: i64,
    pub time: f64,
}

/// For one block that memory does not hold up.
pub fn tile_time(paging: Paging, columns: i64, has_few_rows: bool) -> f64 {
    let of_token = if has_few_rows { 0.0015 } else { 0.004 };
    0.4 + paging.tokens as f64 * (of_token + columns as f64 * 3.3e-5)
        + (paging.tokens / paging.run()).min(16) as f64 * 0.1
}

impl Split {
    /// The fewest tiles of a part, where each sequence is cut for itself.
    pub fn least_share(self) -> i64 {
        if self == Self::Fixed { SHORT_SHARE } else { 1 }
    }

    /// With the number of parts, and the arrays of their results, which have the rows of `q` for each slot.
    pub fn choose(request: &Request<'_>, load: Load, q: &View) -> Result<(Self, i64, Option<[View; 3]>), Error> {
        let (workspace, batch) = (request.workspace(F32)?.filter(|workspace| workspace.dim(0).1 != 0), load.batch);
        let Wanted { split, parts: wanted, .. } = Self::wanted(request, load);
        let Some(workspace) = workspace.filter(|_| batch > 0 && wanted > 1) else { return Ok((Self::Whole, 1, None)) };
        let &[_, ref leading @ .., width] = q.extents() else { unreachable!() };
        let (rows, (room, stride)) = (leading.iter().product::<i64>(), workspace.dim(0));
        let slot_size = (rows * (width + 2)).max(1);
        let most_slots = (room / slot_size).min(MOST_COUNT) / SLOT_MULTIPLE * SLOT_MULTIPLE;
        let parts =
            wanted.min(if split == Self::Even { (most_slots / 2).max(most_slots - batch) } else { most_slots / batch });
        let slots = |parts: i64| {
            let used = if split == Self::Even { batch.min(parts) + parts } else { batch.saturating_mul(parts) };
            tiles(used, SLOT_MULTIPLE).saturating_mul(SLOT_MULTIPLE)
        };
        require!(
            split != Self::Fixed || parts == wanted,
            "`workspace` has {room} elements; with `deterministic`, expected {}",
            slots(wanted).saturating_mul(slot_size)
        );
        if parts < 2 {
            return Ok((Self::Whole, 1, None));
        }
        let piece = |first: i64, width: i64| {
            let extents = [&[slots(parts)], leading, &[width]].concat();
            let dense = |axis: usize| dim(extents[axis], extents[axis + 1..].iter().product::<i64>() * stride);
            let mut piece = workspace.with_dims((0..extents.len()).map(dense));
            piece.offset += slots(parts) * rows * first * stride;
            piece
        };
        Ok((split, parts, Some([piece(width, 1), piece(width + 1, 1), piece(0, width)])))
    }

    pub fn wanted(request: &Request<'_>, load: Load) -> Wanted {
        let Load { batch, tiles: most, blocks_of_part, is_uniform, resident, tile_time, bytes } = load;
        if request.is_deterministic() {
            // Where there are fewer parts than `FIXED_PARTS`, each has the least share, as it would with more.
            return Wanted { split: Self::Fixed, parts: tiles(most, SHORT_SHARE).min(FIXED_PARTS), time: 0.0 };
        }
        let (pinned, multiprocessors) = (request.integer(&BLOCKS), i64::from(request.multiprocessors()));
        let (slots, memory) = (pinned.unwrap_or(resident * multiprocessors), bytes / BYTES_PER_MICROSECOND);
        let (blocks, units) = (batch.saturating_mul(blocks_of_part).max(1), batch.saturating_mul(most + 1));
        let merge = |parts: i64| MERGE_TIME[0] + MERGE_TIME[1] * parts as f64;
        // Blocks that share a multiprocessor slow one another, and so does a memory that is nearly as busy as they are.
        let together = |count: i64, own: f64, memory: f64| {
            let busy = tiles(count, slots) as f64
                * own
                * (1.0 + 0.15 * (tiles(count.min(slots) * resident, slots) - 1) as f64);
            busy.max(SEQUENCE_TIME + memory) + 0.15 * busy.min(memory)
        };
        let each = |parts: i64| {
            let share = tiles(most, parts).max(1);
            let (parts, own) = (tiles(most, share).max(1), SEQUENCE_TIME + share as f64 * tile_time);
            let count = blocks.saturating_mul(parts);
            // A last wave leaves the memory idle.
            let time = together(count, own, memory + if count > slots { own / 2.0 } else { 0.0 });
            let (split, time) = if parts > 1 { (Self::Each, time + merge(parts)) } else { (Self::Whole, time) };
            let suits = (is_uniform || own <= LONGEST_PART) && (pinned.is_none() || count <= slots);
            (suits || units > MOST_COUNT).then_some(Wanted { split, parts, time })
        };
        // More than two blocks on a multiprocessor only add parts to merge.
        let parts =
            (pinned.unwrap_or(slots.min(2 * multiprocessors)) / blocks_of_part.max(1)).min(units / LEAST_SHARE).max(1);
        let busy = SEQUENCE_TIME + tiles(units, parts) as f64 * tile_time;
        let time = together(parts * blocks_of_part, busy, memory) + SCHEDULE_TIME + merge(parts / batch.max(1));
        let even = (units <= MOST_COUNT).then_some(Wanted { split: Self::Even, parts, time });
        let all = (1..=(slots / blocks).min(most).max(1)).filter_map(each).chain(even);
        all.min_by(|a, b| a.time.total_cmp(&b.time)).expect("one of the two")
    }
}
