//! Chooses how the tokens of a call are shared among blocks, and lays out the partial results in the workspace.

use mgpu::Element::F32;

use super::schedule::{LEAST_SHARE, MOST_COUNT};
use crate::error::require;
use crate::request::Request;
use crate::tiling::tiles;
use crate::view::{View, dim};
use crate::{Domain, Error, OptionSpec};

/// Keeps the facts of the workspace, and so the kernel's variant, the same for any number of parts.
const SLOT_MULTIPLE: i64 = 4;
/// The parts of one sequence that the merge loads at a time, where sequences are few.
pub const MERGED_AT_ONCE: i64 = 48;
/// A merge takes about as long as this many tiles.
const MERGE_TILES: i64 = 2;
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
}

impl Split {
    /// The fewest tiles of a part, where each sequence is cut for itself.
    pub fn least_share(self) -> i64 {
        if self == Self::Fixed { SHORT_SHARE } else { 1 }
    }

    /// With the number of parts, and the arrays of their results, which have the rows of `q` for each slot.
    pub fn choose(request: &Request<'_>, load: Load, q: &View) -> Result<(Self, i64, Option<[View; 3]>), Error> {
        let (workspace, batch) = (request.workspace(F32)?.filter(|workspace| workspace.dim(0).1 != 0), load.batch);
        let (split, wanted) = Self::wanted(request, load);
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

    /// With an ample workspace.
    fn wanted(
        request: &Request<'_>,
        Load { batch, tiles: most, blocks_of_part, is_uniform, resident }: Load,
    ) -> (Self, i64) {
        if request.is_deterministic() {
            // Where there are fewer parts than `FIXED_PARTS`, each has the least share, as it would with more.
            return (Self::Fixed, tiles(most, SHORT_SHARE).min(FIXED_PARTS));
        }
        let blocks = request.integer(&BLOCKS).unwrap_or(resident * i64::from(request.multiprocessors()));
        let (parts, units) = (blocks / blocks_of_part.max(1), batch.saturating_mul(most + 1));
        // Past this root, more parts lengthen the merge by more than they shorten the rest.
        let each = (parts / batch.max(1)).min((MERGED_AT_ONCE * most).isqrt());
        let share = tiles(most, each.max(1));
        match each > 0 && (is_uniform || share <= SHORT_SHARE) {
            _ if most <= MERGE_TILES => (Self::Whole, 1),
            true if most - share <= MERGE_TILES => (Self::Whole, 1),
            true => (Self::Each, tiles(most, share)),
            false if units > MOST_COUNT => (Self::Whole, 1),
            false => (Self::Even, parts.min(units / LEAST_SHARE)),
        }
    }
}
