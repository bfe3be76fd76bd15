//! Estimates how long a product takes, in nanoseconds of an H100. Only the order of the estimates matters.

use mgpu::Element;

use super::config::{Config, Footprint};
use super::factor::{Factor, Path};
use super::split::Split;
use super::step::Kind;
use crate::number::bytes;
use crate::tiling::tiles;

/// Of a multiprocessor's tensor cores, on 16-bit factors.
const PRODUCTS_PER_NS: f64 = 3480.0;
/// From L2 into one multiprocessor, while all of them load. Rows that straddle sectors are slower.
const LOADED_BYTES_PER_NS: f64 = 88.0;
const STRADDLING_BYTES_PER_NS: f64 = 50.0;
/// Into shared memory, where multicast has taken the load off L2.
const FILLED_BYTES_PER_NS: f64 = 110.0;
/// From the release of a stage until it is full again, alone and in a cluster.
const REFILL_NS: [f64; 2] = [1100.0, 1400.0];
/// Of the whole GPU.
const MEMORY_BYTES_PER_NS: f64 = 2900.0;
const MERGED_BYTES_PER_NS: f64 = 3500.0;
/// What one more launch adds, and what it costs to start and end a cluster.
const LAUNCH_NS: f64 = 2500.0;
const CLUSTER_NS: f64 = 800.0;
/// The launch of a merge whose blocks wait beside those of the product, and of one that starts after them.
const MERGE_NS: [f64; 2] = [2000.0, 2800.0];
/// The int4 weights that a multiprocessor would unpack if it issued an instruction in each cycle.
const UNPACKED_PER_NS: f64 = 51.0;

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

    /// On a grid of so many `blocks`.
    pub fn time(&self, config: &Config, split: Option<&Split>, blocks: i64) -> f64 {
        let ([m, n, _], [rows, columns], steps) = (self.extents, config.tile(), self.steps(config));
        let step =
            self.step_time(config, tiles(blocks, self.multiprocessors.into()).clamp(1, config.resident_blocks()));
        let result_bytes = (rows * columns * bytes(self.footprint.out)) as f64;
        let partial_bytes = (rows * columns * 4 * self.footprint.sums()) as f64;
        // The tensor cores wait while results go to shared memory, or for as long as the lanes store them.
        let work =
            |steps: i64, stored: f64| steps as f64 * step + 300.0 + stored / (50 * config.consumers.min(2)) as f64;
        let whole = work(steps, result_bytes * if self.stores_by_tma { 1.0 } else { 4.0 });
        // Nothing hides the stores of a block's last tile.
        let (busy, last_bytes, merge) = match split {
            None => {
                (tiles(self.cluster_tiles(config) * config.cluster, blocks.max(1)) as f64 * whole, result_bytes, 0.0)
            }
            Some(split) => {
                let [leader, other] =
                    split.shares(steps).map(|(count, steps)| count as f64 * work(steps, partial_bytes));
                let merged = (split.tiles * split.parts * config.cluster) as f64 * partial_bytes;
                // A block of the merge loads eight parts at a time.
                let merge = MERGE_NS[usize::from(config.consumers > 1)]
                    + merged / MERGED_BYTES_PER_NS
                    + 500.0 * ((split.parts - 1) / 8) as f64;
                (split.rounds as f64 * whole + leader.max(other), partial_bytes, merge)
            }
        };
        let out_bytes = (self.batch * m * n) as f64 * bytes(self.footprint.out) as f64;
        let memory = (self.factors[0].bytes as f64 + self.factors[1].bytes as f64 + out_bytes) / MEMORY_BYTES_PER_NS;
        let start = LAUNCH_NS + if config.cluster > 1 { CLUSTER_NS } else { 0.0 };
        // Where the two limits are close, each also holds up the other.
        // `hypot` would need glibc 2.35.
        start + (busy * busy + memory * memory).sqrt() + last_bytes / 40.0 + merge
    }

    /// Where so many blocks share the multiprocessor.
    fn step_time(&self, config: &Config, sharing: i64) -> f64 {
        let (footprint, loads) = (self.footprint, config.step_bytes(self.footprint).map(|bytes| bytes as f64));
        let [rows, columns] = [config.tile()[0] as f64, (config.tile()[1] * footprint.sums()) as f64];
        let slowness = match footprint.factor {
            Element::F32 if self.kind == Kind::Tf32 => 4.0,
            Element::F32 => 20.0,
            // Promoted sums of 256 columns go in two halves, one after the other.
            _ if footprint.promoted && config.tile_n == 256 => 0.56,
            other => bytes(other) as f64 / 2.0,
        };
        // The traffic of shared memory for each product, where that of a tile of 128x256 is 1. Each instruction reads
        // 64 rows and `tile_n` columns, and each element is written once.
        let traffic = 32.0 * (1.0 / 64.0 + 1.0 / config.tile_n as f64 + 1.0 / rows + 1.0 / columns);
        let reading = 1.0 + 0.6 * (traffic - 1.0).max(0.0);
        // While a warpgroup waits or does arithmetic, only another can multiply.
        let has_arithmetic = footprint.promoted || self.scales_steps || footprint.factor == Element::F32;
        let idling = if config.consumers * sharing > 1 {
            1.0
        } else if has_arithmetic {
            1.6
        } else {
            1.1
        };
        let multiplying = rows * columns * config.tile_k as f64 * slowness * reading * idling / PRODUCTS_PER_NS;

        let [down, across] = config.cluster_shape();
        let sharers = config.oriented([across, down]);
        let (mut loading, mut waiting) = (0f64, 0f64);
        for ((factor, size), sharers) in self.factors.iter().zip(loads).zip(sharers) {
            let rate = if factor.path == Path::Straddling { STRADDLING_BYTES_PER_NS } else { LOADED_BYTES_PER_NS };
            loading += size / sharers as f64 / rate;
            // The producer's own time. Beside two consumers it has few registers, and so few loads in flight.
            let crowding = if config.consumers > 1 { 5.0 } else { 1.0 };
            waiting += match factor.path {
                Path::Direct | Path::Straddling => 0.0,
                Path::ShortRuns => size / 35.0,
                Path::Registers => 400.0 + crowding * size / 13.0,
                Path::Scattered => 400.0 + crowding * size / 4.0,
            };
        }
        let loading = loading.max((loads[0] + loads[1]) / FILLED_BYTES_PER_NS);
        let ahead = (config.stages / config.resident_blocks() - 1).max(1);
        let waiting = waiting.max(REFILL_NS[usize::from(config.cluster > 1)] / ahead as f64);
        let weights = if footprint.is_packed() { columns * config.tile_k as f64 } else { 0.0 };
        let effort = if self.kind == Kind::Mxfp4 { 1.4 } else { 1.0 };
        // One warpgroup stalls for half of the time, and others fill those gaps.
        let unpacking = weights * effort / UNPACKED_PER_NS * (1.0 + 1.0 / (config.consumers * sharing) as f64);
        // Multicast saves a little even where the loads keep up.
        let shared = multiplying.max(loading).max(unpacking) * if config.cluster > 1 { 1.0 } else { 1.02 };
        (sharing as f64 * shared).max(waiting)
    }
}
