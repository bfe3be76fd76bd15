//! Picks the cheapest way to do a product.

use super::config::Config;
use super::cost::Problem;
use super::factor::Path;
use super::split::Split;
use super::step::Kind;
use crate::arena::Arena;
use crate::error::require;
use crate::request::Request;
use crate::tiling::tiles;
use crate::{Domain, Error, OptionSpec};

/// What an unusual tile must save. A split of the last of many rounds must save twice that: power limits a long product,
/// so idle multiprocessors are no loss to it.
const MARGIN: f64 = 1.02;

pub(super) static BLOCKS: OptionSpec = OptionSpec {
    name: "blocks",
    summary: "the grid, rounded up to whole clusters; without this, at most as many as the GPU holds at once",
    domain: Domain::Integers(1, 1 << 16),
};
pub(super) static SPLIT_K: OptionSpec = OptionSpec {
    name: "split_k",
    summary: "the parts into which every tile is cut along K, at most one for each step; 1 never splits",
    domain: Domain::Integers(1, 256),
};
pub(super) static STREAM_K: OptionSpec = OptionSpec {
    name: "stream_k",
    summary: "1 shares the tiles of the last round among all blocks, along K; 0 never does",
    domain: Domain::Integers(0, 1),
};
pub(super) static REPACK: OptionSpec = OptionSpec {
    name: "repack",
    summary: "1 first copies each factor whose layout is slow into the workspace; 0 never does",
    domain: Domain::Integers(0, 1),
};

#[derive(Clone, Copy, Debug)]
pub(super) struct Strategy {
    pub config: Config,
    /// Whether each factor is first copied into the workspace.
    pub repacks: [bool; 2],
    pub split: Option<Split>,
    pub blocks: i64,
}

impl Strategy {
    pub fn choose(request: &Request<'_>, given: &Problem, arena: &Arena) -> Result<Self, Error> {
        let (room, repack) = (arena.room(), if arena.is_withheld() { Some(0) } else { request.integer(&REPACK) });
        let [parts, streams] = [&SPLIT_K, &STREAM_K].map(|option| request.integer(option));
        require!(parts.is_none() || streams != Some(1), "`split_k` and `stream_k=1` are both given; expected one");
        require!(
            !request.is_deterministic() || parts <= Some(1) && streams != Some(1),
            "a split along K makes a row's bits depend on the others; leave it out, or `deterministic`"
        );
        let choices = |side: usize| match (given.factors[side].path > Path::Straddling, repack) {
            (false, _) | (_, Some(0)) => &[false][..],
            (true, Some(_)) => &[true],
            (true, None) => &[false, true],
        };
        let (mut best, mut least_bytes) = (None::<(f64, Self)>, i64::MAX);
        for repacks in choices(0).iter().flat_map(|&a| choices(1).iter().map(move |&b| [a, b])) {
            let (mut problem, mut copy_time, mut copy_bytes) = (*given, 0.0, 0i64);
            for side in (0..2).filter(|&side| repacks[side]) {
                problem.factors[side] = given.factors[side].repacked();
                copy_time += given.repacking_time(side);
                copy_bytes = copy_bytes.saturating_add(given.factors[side].copy_bytes);
            }
            for (config, is_usual) in problem.candidates(request)? {
                for split in if arena.is_withheld() { vec![None] } else { splits(request, &problem, &config) } {
                    let (sum, sums) = (problem.footprint.sum(), problem.footprint.sums());
                    let size = |split: Split| Arena::size(sum, &split.extents(config.cluster, sums, config.tile()));
                    let bytes = copy_bytes.saturating_add(split.map_or(0, size));
                    let blocks = match (split, request.integer(&BLOCKS)) {
                        (Some(split), _) => split.clusters * config.cluster,
                        (None, Some(blocks)) => tiles(blocks, config.cluster) * config.cluster,
                        (None, None) => problem.blocks(&config),
                    };
                    let margin =
                        MARGIN.powi(i32::from(!is_usual) + 2 * i32::from(split.is_some_and(|it| it.rounds > 1)));
                    let time = copy_time + problem.time(&config, split.as_ref(), blocks) * margin;
                    least_bytes = least_bytes.min(bytes);
                    if bytes <= room && best.is_none_or(|(least, _)| time < least) {
                        best = Some((time, Self { config, repacks, split, blocks }));
                    }
                }
            }
        }
        let lacking =
            || format!("these options need a `workspace` of {} elements; found {}", least_bytes / 4, room / 4);
        best.map(|(_, strategy)| strategy).ok_or_else(|| Error::Refused(lacking()))
    }
}

/// Those that are worth an estimate, where `None` is the product as a whole.
fn splits(request: &Request<'_>, problem: &Problem, config: &Config) -> Vec<Option<Split>> {
    let (total, steps) = (problem.cluster_tiles(config), problem.steps(config));
    let resident = config.resident_clusters(problem.multiprocessors) as i64;
    let clusters = request.integer(&BLOCKS).map_or(resident, |blocks| tiles(blocks, config.cluster));
    // The kernel counts parts and steps in 32 bits.
    let is_countable = total < 1 << 22 && steps < 1 << 31;
    match [&SPLIT_K, &STREAM_K].map(|option| request.integer(option)) {
        _ if problem.kind == Kind::Grouped || request.is_deterministic() || !is_countable => vec![None],
        [Some(parts), _] => vec![Split::equal(total, total, clusters, steps, parts)],
        [_, Some(1)] => vec![Split::stream(total, clusters, steps)],
        [_, Some(_)] if total > clusters => vec![None],
        [_, streams] => {
            let (last, most) = (total % clusters, clusters / (total % clusters).max(1));
            let equal = [2, 3, 4, most / 2, most].map(|parts| Split::equal(total, last, clusters, steps, parts));
            let stream = Split::stream(total, clusters, steps).filter(|_| streams.is_none());
            // Beside the widest sums, these kinds have no registers for two ways to end a tile.
            let may_mix = config.tile_n <= 192 || !matches!(problem.kind, Kind::Tf32 | Kind::Mxfp4);
            let suits = |split: &Option<Split>| split.is_some_and(|split| may_mix || split.rounds == 0);
            [None].into_iter().chain(equal.into_iter().chain([stream]).filter(suits)).collect()
        }
    }
}
