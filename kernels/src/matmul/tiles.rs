//! The configurations among which a product's cost decides.

use mgpu::Element;

use super::config::{CONSUMERS, Config, PIECE_ROWS, TILE_M, TILE_N};
use super::cost::Problem;
use super::factor::Path;
use super::step::{Kind, SCALE_BLOCK};
use crate::Error;
use crate::error::require;
use crate::number::bytes;
use crate::request::Request;
use crate::tiling::{power_of_two, tiles};

/// These serve most products, which then share few kernels.
const USUAL_TILES: [(i64, i64); 5] = [(128, 256), (128, 192), (128, 128), (64, 128), (64, 64)];
/// Of the second factor, in flight for each block of a narrow product.
const STREAMED_BYTES: i64 = 80 << 10;

/// Of the same, on their way into L2 when the previous kernel ends.
const PREFETCHED_BYTES: i64 = 48 << 10;
/// Of a matrix that stays in L2 while another streams through it.
const KEPT_BYTES: i64 = 16 << 20;

/// A configuration, and whether it is a usual one.
pub(super) type Candidate = (Config, bool);

impl Problem {
    /// Those that fit, with the options of the call. There is at least one.
    pub fn candidates(&self, request: &Request<'_>) -> Result<Vec<Candidate>, Error> {
        let large = Config::for_target(request.target());
        let mut tile_k = (large.tile_k * 2 / bytes(self.footprint.factor)).max(32);
        let is_narrow = self.kind != Kind::Grouped && self.extents[0] <= PIECE_ROWS;
        // How often fp8 sums move into f32 shows in their bits.
        let depth_shows = self.footprint.promoted || self.scales_steps;
        if is_narrow && !(depth_shows && request.is_deterministic()) {
            tile_k = if self.footprint.factor == Element::F32 { 64 } else { 128 };
        }
        if let Some(size) = self.footprint.group_size.filter(|size| size % tile_k != 0 && tile_k % size != 0) {
            tile_k = 1 << size.trailing_zeros();
        }
        let is_pinned = [&TILE_M, &TILE_N, &CONSUMERS].iter().any(|option| request.integer(option).is_some());
        let large = Config { tile_k, ..large };
        let all = if is_narrow { self.narrow(large, is_pinned) } else { self.wide(large, is_pinned) };

        let (mut fitting, mut refusal) = (Vec::new(), None);
        for (config, is_usual) in all {
            let config = config.overridden(request);
            let config = Config { stages: self.usual_stages(&config, request), ..config }.overridden(request);
            let prefetches = is_narrow
                && config.early_launch
                && config.target.limits().tma
                && self.factors[1].path <= Path::Straddling
                && config.consumers == 1;
            let config = Config {
                prefetched: i64::from(prefetches) * PREFETCHED_BYTES
                    / config.residents
                    / config.step_bytes(self.footprint)[1].max(1),
                ..config
            };
            match self.check(&config) {
                Ok(()) => fitting.push((config, is_usual)),
                Err(error) => refusal = refusal.or(Some(error)),
            }
        }
        refusal.filter(|_| fitting.is_empty()).map_or(Ok(fitting), Err)
    }

    /// Reading the second factor is all the work, so the transpose is computed, and each block streams a narrow strip.
    fn narrow(&self, large: Config, is_pinned: bool) -> Vec<Candidate> {
        // The lanes' own products pay for each row.
        let tile_n = if self.footprint.factor == Element::F32 {
            tiles(self.extents[0], 16) * 16
        } else {
            power_of_two(self.extents[0])
        }
        .max(16);
        let strip = Config { tile_m: 64, tile_n, consumers: 1, cluster: 1, transposed: true, ..large };
        let mut all = vec![(strip, true), (Config { tile_k: 64, ..strip }, false)];
        all.truncate(if self.footprint.gated { 2 } else { 1 });
        if !is_pinned && large.target.limits().wgmma {
            // Two strips of half the rows may fill the GPU without a split.
            all.extend((tile_n % 32 == 0).then_some((Config { tile_n: tile_n / 2, ..strip }, false)));
            // One warpgroup that unpacks weights, loads them through its registers or multiplies by FMA cannot keep up with memory.
            let pair = Config { tile_m: 128, consumers: 2, ..strip };
            if self.footprint.is_packed() {
                all.extend([(pair, true), (Config { residents: 2, ..strip }, true)]);
                all.extend((tile_n <= 32).then_some((Config { residents: 2, ..pair }, true)));
            } else if self.factors[1].path > Path::Straddling || self.footprint.factor == Element::F32 {
                all.push((Config { residents: 2, ..strip }, true));
            }
        }
        all
    }

    fn wide(&self, large: Config, is_pinned: bool) -> Vec<Candidate> {
        let (is_packed, limits) = (self.footprint.is_packed(), large.target.limits());
        let tile = |(tile_m, tile_n), transposed| {
            let consumers = if tile_m == 256 { 2 } else { tile_m / PIECE_ROWS };
            Config { tile_m, tile_n, consumers, transposed, ..large }
        };
        let mut all = Vec::from(USUAL_TILES.map(|shape| (tile(shape, is_packed), true)));
        if !is_pinned && limits.wgmma && self.footprint.factor != Element::F32 && self.kind != Kind::Grouped {
            // Only the first factor of an instruction may be in registers, and a lane has few of its rows to scale.
            for transposed in [false, true].into_iter().filter(|&it| if it { !self.scales_steps } else { !is_packed }) {
                // Other widths are whole panels only in a factor that runs along K.
                let takes_any_width = self.factors[usize::from(!transposed)].runs_along_k;
                let widths = (16..=256).step_by(8).filter(|width| width % 32 == 0 || *width < 128);
                let widths = widths.filter(|width| takes_any_width || width % 64 == 0 || 32 % width == 0);
                let shapes = widths.flat_map(|width| [64, 128, 192, 256].map(|height| (height, width)));
                for shape @ (height, width) in shapes {
                    // The stages of a small tile need longer steps to hold as much.
                    let is_small = height + width <= 160 && self.footprint.factor.bits() == 16 && !is_packed;
                    let depths = [large.tile_k]
                        .into_iter()
                        .chain((is_small || is_packed && width <= 128).then_some(2 * large.tile_k));
                    all.extend(depths.map(|tile_k| (Config { tile_k, ..tile(shape, transposed) }, false)));
                }
            }
        }
        // Unless a residual comes through shared memory, transposed sums would have to change their layout.
        let takes_residual = |config: &Config| {
            !config.transposed
                || self.footprint.element_bytes == 0
                || config.stages_beside_residual(self.footprint).is_some()
        };
        all.retain(|(config, _)| self.leaves_registers(config) && takes_residual(config));

        let is_in_place =
            self.factors.iter().all(|it| it.path <= Path::Straddling) && self.footprint.factor != Element::F32;
        let shares = is_in_place && large.cluster > 1;
        let arrangements = |(config, is_usual): Candidate| {
            // Neighbouring blocks share the larger matrix, so that it comes from memory once, if L2 keeps the other. The
            // tallest tiles share their larger factor in any case.
            let [first, second] = config.oriented(self.factors.map(|factor| factor.bytes));
            let goes_across = first > second && second <= KEPT_BYTES;
            let band = if config.tile_m == 256 { 10 } else { config.band };
            let clustered = Config { side_by_side: goes_across || config.tile_m == 256, band, ..config };
            let alone = Config { cluster: 1, band: if goes_across { 2 } else { 16 }, ..config };
            shares.then_some((clustered, is_usual)).into_iter().chain([(alone, is_usual)])
        };
        all.into_iter().flat_map(arrangements).collect()
    }

    /// Whether the registers beside the sums are enough for all else.
    fn leaves_registers(&self, config: &Config) -> bool {
        let (footprint, sums) = (self.footprint, config.tile_m * config.tile_n * self.footprint.sums());
        let has_operands = !config.target.limits().wgmma || footprint.factor == Element::F32;
        let is_plain = !footprint.is_packed() && !footprint.promoted;
        let loads_nothing = footprint.row_bytes + footprint.column_bytes + footprint.element_bytes == 0;
        match config.tile_m {
            _ if !config.holds_epilogue(footprint) => false,
            _ if has_operands => config.has_spare_registers(footprint),
            _ if self.scales_steps => sums <= 8192 * config.consumers && config.consumers < 3,
            _ if footprint.gated => sums <= 16384 * config.consumers && config.tile_m <= 128,
            192 => is_plain && config.tile_n <= 192,
            256 => {
                is_plain
                    && self.factors.iter().all(|factor| factor.path <= Path::ShortRuns)
                    && config.tile_n
                        <= if !self.stores_by_tma {
                            128
                        } else if loads_nothing {
                            192
                        } else {
                            160
                        }
            }
            _ => true,
        }
    }

    fn check(&self, config: &Config) -> Result<(), Error> {
        config.check(self.footprint)?;
        let ([rows, columns], [by_rows, by_columns]) = (config.tile(), self.kind.blocked());
        let sides = [(config.tile_k, self.scales_steps), (rows, by_rows), (columns, by_columns)];
        require!(
            sides.iter().all(|&(side, is_blocked)| !is_blocked || SCALE_BLOCK % side == 0),
            "the tile is {rows}x{columns}x{}; expected divisors of {SCALE_BLOCK} along the blocks of the scales",
            config.tile_k
        );
        Ok(())
    }

    /// As many as fit, but no more than memory serves best where narrow strips stream on most multiprocessors.
    fn usual_stages(&self, config: &Config, request: &Request<'_>) -> i64 {
        let (footprint, is_narrow) = (self.footprint, self.extents[0] <= PIECE_ROWS && config.transposed);
        let is_busy = 4 * self.blocks(config) > 3 * i64::from(self.multiprocessors);
        let streams = is_narrow && is_busy && !footprint.is_packed() && config.residents == 1 && request.is_h100();
        let enough = if streams { (STREAMED_BYTES / config.step_bytes(footprint)[1]).max(3) } else { i64::MAX };
        config.most_stages(footprint).min(enough)
    }

    /// The grid of a product that is not split.
    pub fn blocks(&self, config: &Config) -> i64 {
        match self.kind {
            // Each group may add a row of tiles, and only the kernel sees where.
            Kind::Grouped => config.resident_clusters(self.multiprocessors) as i64 * config.cluster,
            _ => config.blocks_for(self.cluster_tiles(config) as u64, self.multiprocessors) as i64,
        }
    }
}
