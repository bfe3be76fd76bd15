//! How the backward pass shares its work among blocks.

use crate::attention::Arrays;
use crate::attention::rules::Rules;
use crate::attention::sequence::{KEYS, QUERIES};
use crate::attention::survey::{Direction, Route};
use crate::request::Request;
use crate::tiling::tiles;

/// On an H100, in µs: for each score and each column of a key or a value; to start and end a block; and for a launch.
const PRODUCT_TIME: f64 = 9.5e-7;
const BLOCK_TIME: f64 = 5.0;
const LAUNCH_TIME: f64 = 2.5;
/// Of partial gradients, which are written and read again.
const BYTES_PER_MICROSECOND: f64 = 1.3e6;
const MOST_PARTS: i64 = 64;
/// A grid that is not persistent takes about so much longer over the same tiles.
const UNEVEN: f64 = 1.15;

#[derive(Clone, Copy)]
pub(super) struct Tiling {
    /// The tokens that a block owns, and those of the other side in each step.
    pub own: i64,
    other: i64,
    /// The sums of `dk` and `dv` do not fit in registers together.
    pub is_wide: bool,
    /// The blocks that sum `dk` also add to `dq`.
    pub adds_dq: bool,
}

impl Tiling {
    /// `is_light` says that nothing takes registers beside the scores.
    pub fn choose(request: &Request<'_>, arrays: &Arrays, is_light: bool) -> Self {
        let (widths, [batches, heads, ..], is_free) = (arrays.widths(), arrays.pairs(), !request.is_deterministic());
        let (width, blocks) = (widths[0] + widths[1], arrays.grid(KEYS, 128)[0].saturating_mul(batches * heads));
        let (is_wide, is_few) = (width > 256, is_free && blocks <= 2 * i64::from(request.multiprocessors()));
        if arrays.is_by_fma() {
            // Adding to `dq` would take as many instructions as a pass of its own, and more registers than there are.
            return Self { own: if is_wide { 32 } else { 64 }, other: 32, is_wide, adds_dq: false };
        }
        let own = if request.target().limits().wgmma && !(is_wide && is_few) { 128 } else { 64 };
        let adds_dq = is_free && (!is_wide || own == 128 && widths == [256; 2]);
        let other = match width {
            ..=128 if own == 128 && adds_dq && is_light && arrays.usual_lengths()[QUERIES] > 64 => 128,
            ..=384 => 64,
            _ => 32,
        };
        Self { own, other, is_wide, adds_dq }
    }

    /// The queries and the keys of a step, for blocks that own tokens of `side`. A pass that sums `dv` alone loads no
    /// values, which leaves room for more queries where shared memory is large.
    pub fn size(self, request: &Request<'_>, side: usize, only_dv: bool) -> [i64; 2] {
        let other =
            if only_dv && self.own >= 64 && request.target().limits().wgmma { self.other.max(64) } else { self.other };
        if side == QUERIES { [self.own, other] } else { [other, self.own] }
    }
}

/// With GQA, a block of this many `keys` goes through all heads of a group. Where that leaves multiprocessors idle, the
/// groups are cut into parts, whose gradients another launch adds up.
///
/// `bytes` gives the size of the partial gradients, or `None` if there is no room.
pub(super) fn parts_of_groups(
    request: &Request<'_>,
    (arrays, causal): (&Arrays, bool),
    keys: i64,
    bytes: impl Fn(i64) -> Option<i64>,
) -> i64 {
    let [_, heads, queries, _] = arrays.pairs();
    let group = if request.is_deterministic() { 1 } else { heads / arrays.k.dim(1).0.max(1) };
    // Only the GPU knows the lengths of packed sequences.
    let ([usual, _], multiprocessors) = (arrays.usual_lengths(), f64::from(request.multiprocessors()));
    let longest = (2 * usual).min(queries);
    let usual = if causal { (usual + keys).min(2 * usual) / 2 } else { usual };
    let time = |parts: i64| {
        let blocks = arrays.grid(KEYS, keys).iter().map(|&it| it as f64).product::<f64>() * parts as f64;
        let each = (group / parts) as f64 * (keys * arrays.widths().iter().sum::<i64>()) as f64 * PRODUCT_TIME;
        let [usual, longest] = [usual, longest].map(|queries| BLOCK_TIME + each * (tiles(queries, 64) * 64) as f64);
        let rounds = blocks / multiprocessors;
        let busy = if usual == longest { rounds.ceil() * usual } else { longest.max((rounds + 0.5) * usual) };
        Some(busy + if parts == 1 { 0.0 } else { LAUNCH_TIME + bytes(parts)? as f64 / BYTES_PER_MICROSECOND })
    };
    let timed =
        (1..=group.min(MOST_PARTS)).filter(|parts| group % parts == 0).filter_map(|parts| Some((time(parts)?, parts)));
    timed.min_by(|a, b| a.0.total_cmp(&b.0)).map_or(1, |(_, parts)| parts)
}

/// Whether a persistent grid would end unevenly. Under a causal mask it takes its tiles in pairs of a long and a short one.
pub(super) fn is_uneven(request: &Request<'_>, rules: &Rules, [count, heads, batches]: [i64; 3]) -> bool {
    let rounds = (count * heads) as f64 * batches as f64 / f64::from(2 * request.multiprocessors());
    rules.has_window || rules.causal && (count <= 3 || rounds.ceil() > UNEVEN * rounds)
}

/// The route of a block that owns keys and serves this many `heads`. Blocks find their queries and the sums of `dq` in L2
/// only if they come to them at the same time.
///
/// Under a causal mask, the tiles of keys have only their last queries in common. So blocks that start together go
/// backwards from there, and blocks that end together go forwards. A persistent grid has both kinds: each pair starts with
/// a short tile, and ends with a long one.
pub(super) fn route(request: &Request<'_>, (arrays, rules): (&Arrays, &Rules), heads: i64, is_uneven: bool) -> Route {
    if !rules.causal || rules.has_window {
        return Route::default();
    }
    // The order of a deterministic sum must not depend on the size of the grid.
    let is_paired = arrays.starts.is_none() && (request.is_deterministic() || !is_uneven);
    Route { direction: if is_paired { Direction::ByHalf } else { Direction::Backwards }, heads: heads.max(1) }
}
