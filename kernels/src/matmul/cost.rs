//! Estimates how long a product takes, in nanoseconds of an H100. Only the order of the estimates matters.
//!
//! Those of the tensor cores are fitted to the times of some 3800 choices on 180 shapes, and are within about 6%.

use mgpu::Element;

use super::config::{Config, Footprint};
use super::factor::{Factor, Path};
use super::split::Split;
use super::step::Kind;
use crate::number::bytes;
use crate::tiling::tiles;

/// Of a multiprocessor: its tensor cores on 16-bit factors, and its lanes in `f32`.
const PRODUCTS_PER_NS: f64 = 4830.0;
const FMAS_PER_NS: f64 = 165.0;
/// Into shared memory. TMA takes three times as long over the part of a tile that lies outside its array.
const FILLED_BYTES_PER_NS: f64 = 240.0;
/// What L2 adds to that while all multiprocessors load.
const CACHED_BYTES_PER_NS: f64 = 320.0;
/// The most that L2 then gives each, of rows that start at its sectors and of those that straddle them.
const MOST_CACHED_BYTES_PER_NS: [f64; 2] = [121.0, 50.0];
/// L2 serves neighbours together in any case, so multicast saves less than half.
const MULTICAST: f64 = 0.85;
/// From the release of a stage until it is full again, alone and in a cluster.
const REFILL_NS: [f64; 2] = [885.0, 1080.0];
/// Of the whole GPU.
const MEMORY_BYTES_PER_NS: f64 = 2930.0;
const MERGED_BYTES_PER_NS: f64 = 3600.0;
/// What one more launch adds, and what it costs to start and end a cluster.
const LAUNCH_NS: f64 = 2500.0;
const CLUSTER_NS: f64 = 830.0;
const MERGE_NS: f64 = 1320.0;
/// The int4 weights that a multiprocessor would unpack if it never stalled.
const UNPACKED_PER_NS: f64 = 82.0;

/// All of a call that decides how it is best done.
#[derive(Clone, Copy, Debug)]
pub(super) struct Problem {
    pub kind: Kind,
    pub footprint: Footprint,
    pub batch: i64,
    /// M, N and K.
    pub extents: [i64; 3],
    pub factors: [Factor; 2],
    pub stores_by_tma: bool,
    /// A scale changes along K.
    pub scales_steps: bool,
    pub multiprocessors: u32,
}

impl Problem {
    pub fn cluster_tiles(&self, config: &Config) -> i64 {
        let each = config.cluster_tiles(self.extents[0] as u64, self.extents[1] as u64);
        (each as i64).saturating_mul(self.batch)
    }

    pub fn steps(&self, config: &Config) -> i64 {
        tiles(self.extents[2], config.tile_k)
    }

    /// Of the copy of a factor.
    pub fn repacking_time(&self, side: usize) -> f64 {
        LAUNCH_NS + 2.0 * self.factors[side].bytes as f64 / MEMORY_BYTES_PER_NS
    }

    /// On a grid of this many `blocks`.
    pub fn time(&self, config: &Config, split: Option<&Split>, blocks: i64) -> f64 {
        let ([m, n, _], [rows, columns], steps) = (self.extents, config.tile(), self.steps(config));
        let sharing = tiles(blocks, self.multiprocessors.into()).clamp(1, config.resident_blocks());
        let (rounds, active) = (
            tiles(self.cluster_tiles(config) * config.cluster, blocks.max(1)),
            blocks.min(self.multiprocessors.into()),
        );
        let step = self.step_time(config, [sharing, active, rounds]);
        let result_bytes = (rows * columns * bytes(self.footprint.out)) as f64;
        let partial_bytes = (rows * columns * 4 * self.footprint.sums()) as f64;
        // The tensor cores wait while results go to shared memory, or for as long as the lanes store them.
        let rate = (74 * config.consumers.min(2)) as f64 / if columns % 64 == 0 { 1.0 } else { 1.6 };
        let work = |steps: i64, stored: f64| steps as f64 * step + 250.0 + stored / rate;
        let whole = work(steps, result_bytes * if self.stores_by_tma { 1.0 } else { 4.0 });
        // Nothing hides the stores of a block's last tile.
        let (busy, last_bytes, merge) = match split {
            None => (rounds as f64 * whole, result_bytes, 0.0),
            Some(split) => {
                let [leader, other] =
                    split.shares(steps).map(|(count, steps)| count as f64 * work(steps, partial_bytes));
                let merged = (split.tiles * split.parts * config.cluster) as f64 * partial_bytes;
                // A block of the merge loads eight parts at a time.
                let merge = MERGE_NS + merged / MERGED_BYTES_PER_NS + 300.0 * ((split.parts - 1) / 8) as f64;
                (split.rounds as f64 * whole + leader.max(other), partial_bytes, merge)
            }
        };
        let out_bytes = (self.batch * m * n) as f64 * bytes(self.footprint.out) as f64;
        let memory = (self.factors[0].bytes as f64 + self.factors[1].bytes as f64 + out_bytes) / MEMORY_BYTES_PER_NS;
        let start = 1130.0
            + (160 * config.consumers + 3 * active * sharing) as f64
            + if config.cluster > 1 { CLUSTER_NS } else { 0.0 };
        // Where the two limits are close, each also holds up the other. `hypot` would need glibc 2.35.
        start + 0.6 * (busy * busy + memory * memory).sqrt() + 0.4 * busy.max(memory) + last_bytes / 48.0 + merge
    }

    /// Where `sharing` blocks are on each of the `active` multiprocessors, and take this many `rounds` of tiles.
    fn step_time(&self, config: &Config, [sharing, active, rounds]: [i64; 3]) -> f64 {
        let (footprint, loads) = (self.footprint, config.step_bytes(self.footprint).map(|bytes| bytes as f64));
        let [rows, columns] = [config.tile()[0] as f64, (config.tile()[1] * footprint.sums()) as f64];
        let slowness = match footprint.factor {
            Element::F32 if self.kind == Kind::Tf32 => 4.0,
            // Promoted sums of 256 columns go in two halves, one after the other.
            _ if footprint.promoted && config.tile_n == 256 => 0.55,
            other => bytes(other) as f64 / 2.0,
        };
        // The traffic of shared memory for each product, where that of a tile of 128x256 is 1. Each instruction reads
        // 64 rows and `tile_n` columns, and each element is written once.
        let traffic = 32.0 * (1.0 / 64.0 + 1.0 / config.tile_n as f64 + 1.0 / rows + 1.0 / columns);
        let reading = 1.0 + 0.58 * (traffic - 1.0).max(0.0);
        // While a warpgroup waits or does arithmetic, only another can multiply.
        let has_arithmetic = footprint.promoted || self.scales_steps || footprint.factor == Element::F32;
        let idling = if config.consumers * sharing == 1 && has_arithmetic { 1.27 } else { 1.0 };
        let each = match (footprint.factor, self.kind) {
            // Only what TMA can copy is loaded ahead of the lanes' own products.
            (Element::F32, Kind::Plain) => {
                let waits = self.factors.iter().any(|factor| factor.path > Path::Straddling);
                (1.0 + 10.0 / rows + 10.0 / columns) / FMAS_PER_NS * if waits { 2.0 } else { 1.0 }
            }
            _ => slowness * reading / PRODUCTS_PER_NS,
        };
        let multiplying = rows * columns * config.tile_k as f64 * each * idling;

        let [down, across] = config.cluster_shape();
        let sharers = config.oriented([across, down]);
        let demand = active as f64 / f64::from(self.multiprocessors);
        let (mut loading, mut least, mut waiting) = (0f64, 0f64, 0f64);
        for (side, (factor, size)) in self.factors.iter().zip(loads).enumerate() {
            let (extent, tile, span) =
                (self.extents[side], config.tile()[side], config.oriented(config.cluster_tile())[side]);
            // The slowest block has a tile at the edge, and its share of the others.
            let edges = (1.0 / rounds.max(1) as f64 + span as f64 / extent.max(1) as f64).min(1.0);
            let outside = (tiles(extent, span) * span - extent).min(tile) as f64 / tile as f64 * edges;
            let fetched = size * if sharers[side] > 1 { MULTICAST } else { 1.0 };
            least += size / sharers[side] as f64 * demand
                / MOST_CACHED_BYTES_PER_NS[usize::from(factor.path == Path::Straddling)];
            loading += size * (1.0 + 1.85 * outside) / FILLED_BYTES_PER_NS + fetched * demand / CACHED_BYTES_PER_NS;
            // The producer's own time. Beside two consumers it has few registers, and so few loads in flight.
            let crowding = if config.consumers > 1 { 5.0 } else { 1.0 };
            waiting += match factor.path {
                Path::Direct | Path::Straddling => 0.0,
                Path::ShortRuns => size / 35.0,
                Path::Registers => 400.0 + crowding * size / 13.0,
                Path::Scattered => 400.0 + crowding * size / 4.0,
            };
        }
        let ahead = (config.stages / config.resident_blocks() - 1).max(1);
        let waiting = waiting.max(REFILL_NS[usize::from(config.cluster > 1)] / ahead as f64);
        let weights = if footprint.is_packed() { columns * config.tile_k as f64 } else { 0.0 };
        // Each step also waits for its weights, which shows less in a longer one.
        let effort = if self.kind == Kind::Mxfp4 { 1.75 } else { 1.0 } * if config.tile_k < 128 { 1.1 } else { 0.9 };
        // One warpgroup stalls for half of the time, and others fill those gaps.
        let unpacking = weights * effort / UNPACKED_PER_NS * (1.0 + 1.0 / (config.consumers * sharing) as f64);
        // The shorter of two kinds of work still shows in part.
        let both = |a: f64, b: f64, shown: f64| a.max(b) + shown * a.min(b);
        // Multicast saves a little even where the loads keep up.
        let shared =
            both(both(multiplying, unpacking, 0.76), loading, 0.4) * if config.cluster > 1 { 1.0 } else { 1.02 };
        (sharing as f64 * (shared + 12.0).max(least)).max(waiting)
    }
}
