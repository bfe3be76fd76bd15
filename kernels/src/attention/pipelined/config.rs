//! Attention's tiling: the choices, their limits, and the defaults by shape.

use mgpu::Target;

use crate::error::require;
use crate::parts::softmax::Tuning;
use crate::request::Request;
use crate::tiling::tiles;
use crate::{Domain, Error, OptionSpec};

/// The rows of queries that a consumer takes.
pub(super) const ROWS: i64 = 64;
/// What it costs to start and end a tile of queries, in keys.
const TILE_OVERHEAD: i64 = 96;
/// Left for barriers and alignment.
const RESERVED_BYTES: i64 = 2048;
/// The registers of a thread that queries, scores and sums may take, with 1, 2 and 3 consumers.
const TILE_REGISTERS: [i64; 3] = [208, 208, 128];

const fn knob(name: &'static str, least: i64, most: i64, summary: &'static str) -> OptionSpec {
    OptionSpec { name, summary, domain: Domain::Integers(least, most) }
}

pub(in crate::attention) static TILE_KEYS: OptionSpec =
    knob("tile_keys", 16, 256, "keys of a step, a multiple of 16; this and the following are chosen by shape");
pub(in crate::attention) static CONSUMERS: OptionSpec =
    knob("consumers", 1, 3, "warpgroups that compute, each for 64 queries");
pub(in crate::attention) static STAGES: OptionSpec =
    knob("stages", 2, 10, "tiles of keys or values that shared memory holds");
pub(in crate::attention) static CLUSTER: OptionSpec =
    knob("cluster", 1, 2, "blocks that share keys and values by TMA multicast");

/// What a call asks for, besides its sizes.
pub(super) struct Form {
    pub causal: bool,
    /// Varlen: the sequences lie end to end.
    pub packed: bool,
    pub has_lse: bool,
}

/// The choices that are compiled in, besides the arrays' types.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Config {
    pub causal: bool,
    packed: bool,
    /// The head dimension, padded to a multiple of 32.
    pub width: i64,
    pub tile_keys: i64,
    pub consumers: i64,
    pub stages: i64,
    pub cluster: i64,
    /// A unit of work is an early and a late tile of queries, so that under a causal mask all units take equally long.
    pub paired: bool,
    /// Queries stay in registers, which spares shared memory a read of them in each step.
    pub holds_queries: bool,
    /// Weights are converted from f32 after the epilogue's branch. That takes more registers, but lets ptxas overlap the
    /// conversion with the next step's waits for barriers.
    pub narrows_late: bool,
    /// Ping-pong: consumers start their products in a fixed order, so that one's softmax overlaps another's products.
    /// With wide heads and many steps in each tile they alternate by themselves, and the barriers only cost time.
    pub turns: bool,
    pub softmax: Tuning,
    target: Target,
}

impl Config {
    /// For this many `heads`, in all sequences, with about this many `rows` of queries and `length` of keys each, of a
    /// padded `width`.
    pub fn choose(
        request: &Request<'_>,
        [heads, rows, length, width]: [i64; 4],
        Form { causal, packed, has_lse }: Form,
    ) -> Result<Self, Error> {
        let (target, blocks) = (request.target(), i64::from(request.multiprocessors()));
        let limits = target.limits();
        let given = |option, default| request.integer(option).unwrap_or(default);
        // The keys of a step and the consumers show in a row's bits, so they depend on the batch only where they may.
        let is_free = !request.is_deterministic();
        let is_short = is_free && rows.max(length) <= ROWS && limits.wgmma;
        let keys = |consumers| {
            let most = if consumers == 3 && width > 64 { 128 - (width.min(128) - 64) } else { 128 };
            given(&TILE_KEYS, most >> (u8::from(width > 128 || is_short) + u8::from(!limits.wgmma)))
        };
        let spare = |consumers: i64| TILE_REGISTERS[consumers as usize - 1] - width / 2 - keys(consumers) * 3 / 4;
        let is_paired = |tile_rows| causal && heads * tiles(rows, tile_rows) > blocks;
        let rounds = |tile_rows: i64, cluster: i64| {
            let units = heads * tiles(rows, (tile_rows * cluster) << u8::from(is_paired(tile_rows)));
            tiles(units, (blocks / cluster).max(1))
        };

        // Each candidate is a number of consumers and its time for a row of queries, in percent of that with two.
        let time = |&(consumers, percent): &(i64, i64)| {
            let (tile_rows, longest) = (ROWS * consumers, length + TILE_OVERHEAD);
            let count = heads.saturating_mul(tiles(rows, tile_rows));
            let shortest = if causal { (length - rows).max(0) + tile_rows + TILE_OVERHEAD } else { longest };
            let dealt =
                (count.saturating_mul((longest + shortest) / 2) / blocks).saturating_add(shortest / 2).max(longest);
            let whole = tiles(count, blocks).saturating_mul(longest);
            if causal { dealt.min(whole) } else { whole }.saturating_mul(consumers * percent)
        };
        // The operands of `mma.sync` take registers too, which a third consumer does not leave.
        let most = if limits.moves_registers { 2 + i64::from(limits.wgmma) } else { 1 };
        let has_room = |consumers| free_rows(target, width, ROWS * consumers, 1) >= 2 * keys(consumers);
        let fits = |&(consumers, _): &(i64, i64)| {
            consumers == 1 || consumers <= most && spare(consumers) >= 0 && has_room(consumers)
        };
        let three = 88 + 6 * (i64::from(causal) + i64::from(width > 64));
        // Varlen sequences need more registers for positions.
        let candidates = [(2, 100), (1, 150), (3, three)].into_iter().take(if packed || width > 96 { 2 } else { 3 });
        let consumers = given(
            &CONSUMERS,
            candidates.filter(fits).min_by_key(|it| if is_free { time(it) } else { 0 }).expect("a candidate").0,
        );
        let (tile_rows, tile_keys, spare) = (ROWS * consumers, keys(consumers), spare(consumers));
        require!(tile_keys % 16 == 0, "`tile_keys` is {tile_keys}; expected a multiple of 16");
        require!(spare >= 0, "the tiles take {} registers too many; lower `tile_keys` or `consumers`", -spare);

        // Under a causal mask, one block of a cluster would step through keys that only the other needs.
        let shares = !causal
            && !packed
            && width > 96
            && limits.gains_by_multicast()
            && (2..=rounds(tile_rows, 1)).contains(&rounds(tile_rows, 2));
        let cluster = given(&CLUSTER, 1 + i64::from(shares));
        require!(cluster <= limits.cluster_size, "`cluster` is {cluster}; expected 1 for `{target}`");
        let holds_queries = limits.wgmma && !packed && spare >= width / 4;
        let spare = spare - i64::from(holds_queries) * width / 4 - 24 * i64::from(has_lse);
        let (widest, longest) = if causal && !packed { (96, 8192) } else { (64, 2048) };
        let turns = consumers > 2 || consumers == 2 && (width <= widest || rows < longest);
        let config = Self {
            causal,
            packed,
            width,
            tile_keys,
            consumers,
            stages: 0,
            cluster,
            paired: is_paired(tile_rows),
            holds_queries,
            narrows_late: !packed && spare >= 16,
            turns,
            // Measured on an H100. Lazy rescaling pays unless the tensor cores wait for the softmax.
            softmax: Tuning {
                lazy: width > 64 || consumers == 3,
                low_latency: turns && (consumers == 2 || width <= 64),
            },
            target,
        };
        let fitting = (config.free_rows(config.query_stages()) / tile_keys).max(0);
        let stages = given(&STAGES, fitting.clamp(2, 6));
        require!(stages <= fitting, "shared memory holds {fitting} stages of {tile_keys} keys, and not {stages}");
        Ok(Self { stages, ..config })
    }

    pub fn tile_rows(&self) -> i64 {
        ROWS * self.consumers
    }

    pub fn cluster_rows(&self) -> i64 {
        self.tile_rows() * self.cluster
    }

    pub fn unit_rows(&self) -> i64 {
        self.cluster_rows() << u8::from(self.paired)
    }

    /// Queries that stay in shared memory get a second stage, if four of keys and values still fit.
    pub fn query_stages(&self) -> i64 {
        1 + i64::from(!self.holds_queries && self.free_rows(2) >= 4 * self.tile_keys)
    }

    fn free_rows(&self, query_stages: i64) -> i64 {
        free_rows(self.target, self.width, self.tile_rows(), query_stages)
    }

    /// The `setmaxnreg` counts of the producer and of each consumer.
    pub fn registers(&self) -> Option<[usize; 2]> {
        [None, Some(if self.packed { [56, 224] } else { [40, 232] }), Some([32, 160])][self.consumers as usize - 1]
    }
}

/// The rows of keys or values that fit in shared memory beside the queries and the staged results.
fn free_rows(target: Target, width: i64, tile_rows: i64, query_stages: i64) -> i64 {
    (target.limits().shared_bytes - RESERVED_BYTES) / (2 * width) - (query_stages + 1) * tile_rows
}
