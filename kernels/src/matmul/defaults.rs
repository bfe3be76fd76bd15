//! Chooses a configuration by a product's shape and by how its factors lie in memory.

use super::config::{Config, Footprint, PIECE_ROWS, TILE_M, TILE_N};
use crate::number::bytes;
use crate::request::Request;
use crate::view::View;

/// Rows and columns, and the percent of the time that each product takes: a smaller tile loads more for it.
const TILES: [(i64, i64, i64); 5] = [(128, 256, 100), (128, 192, 104), (128, 128, 112), (64, 128, 150), (64, 64, 200)];
/// Of the L2 cache.
const SECTOR_BYTES: i64 = 32;
/// The products that an H100 does while it loads one element, from rows that straddle sectors and from others.
const PRODUCTS_PER_LOAD: [i64; 2] = [139, 85];
/// Of the second factor, in flight for each block of a narrow product.
const STREAMED_BYTES: i64 = 80 << 10;

/// What matters of a factor's strides.
#[derive(Clone, Copy)]
pub(super) struct Factor {
    runs_along_k: bool,
    /// In bytes.
    pitch: i64,
}

impl Factor {
    /// `side` is 0 for `a` and 1 for `b`.
    pub fn of(view: &View, column_major: bool, side: usize) -> Self {
        let pitch = view.strides()[view.rank() - if column_major { 1 } else { 2 }];
        Self { runs_along_k: column_major == (side == 1), pitch: pitch * bytes(view.element) }
    }

    /// Its rows start within sectors of the cache, so a load of 128 bytes takes five.
    fn straddles(&self) -> bool {
        self.pitch % SECTOR_BYTES != 0
    }
}

impl Config {
    /// The default for an `out` of `m` x `n`, apart from its stages.
    pub(super) fn by_shape(
        [m, n]: [i64; 2],
        factors: [Factor; 2],
        footprint: Footprint,
        may_transpose: bool,
        is_biased: bool,
        request: &Request<'_>,
    ) -> Self {
        let (large, multiprocessors) = (Self::for_target(request.target()), request.multiprocessors());
        let large = Self { tile_k: large.tile_k * 2 / bytes(footprint.factor), ..large };
        if may_transpose && m <= PIECE_ROWS {
            // Reading the second factor is all the work, so as many blocks as possible each stream a narrow strip.
            let tile_n = (m as u64).next_power_of_two().max(16) as i64;
            return Self { tile_m: 64, tile_n, tile_k: 128, consumers: 1, cluster: 1, transposed: true, ..large };
        }
        let rounds = |config: &Self| config.rounds(config.cluster_tiles(m as u64, n as u64), multiprocessors);
        let usual = TILES.map(|(tile_m, tile_n, percent)| {
            let rows = if footprint.int4 { n } else { m };
            let (consumers, cluster) = (tile_m / PIECE_ROWS, if rows > tile_m { large.cluster } else { 1 });
            // Promoted sums of 256 columns go in two halves, one after the other.
            let percent = if footprint.promoted && tile_n == 256 { 112 } else { percent };
            (Self { tile_m, tile_n, consumers, cluster, transposed: footprint.int4, ..large }, percent)
        });

        let uses_tma = large.cluster > 1 && factors.iter().all(|factor| factor.pitch % 16 == 0);
        let waits_for_loads = uses_tma && !footprint.int4 && factors.iter().any(Factor::straddles);
        let chooses_tile = request.integer(&TILE_M).or(request.integer(&TILE_N)).is_none();
        // These load least for each product. 160 are whole panels only in a factor that runs along K, and
        // beside 192 a bias would spill.
        let frugal = [(160, false), (160, true), (192, false)].into_iter().filter(|&(tile_n, transposed)| {
            let suits = if tile_n == 192 { !is_biased } else { factors[usize::from(!transposed)].runs_along_k };
            waits_for_loads && chooses_tile && suits && (may_transpose || !transposed) && !footprint.promoted
        });
        let tall = Self { tile_m: 256, side_by_side: true, band: 10, ..large };
        let frugal = frugal.map(|(tile_n, transposed)| (Self { tile_n, transposed, ..tall }, 102));

        let time = |(config, percent): &(Self, i64)| {
            let loading = if waits_for_loads { 100 * config.loading(factors) } else { 0 };
            rounds(config).saturating_mul((config.tile_m * config.tile_n * percent).max(loading) as u64)
        };
        // Where registers cannot move, a product also needs some for its operands.
        let fits = |config: &Self| config.target.limits().moves_registers || config.has_spare_registers(footprint);
        let candidates = usual.into_iter().chain(frugal);
        let best = candidates.filter(|(config, _)| fits(config)).min_by_key(time).expect("a candidate").0;
        // In a single round, what sharing loads saves is less than starting and ending a cluster costs.
        if rounds(&best) == 1 && !waits_for_loads { Self { cluster: 1, band: 16, ..best } } else { best }
    }

    /// As many as fit, but no more than memory serves best where narrow strips stream on most multiprocessors.
    pub(super) fn usual_stages(&self, [m, n]: [i64; 2], footprint: Footprint, request: &Request<'_>) -> i64 {
        let is_busy =
            4 * self.blocks(m as u64, n as u64, request.multiprocessors()) > 3 * u64::from(request.multiprocessors());
        let streams = m <= PIECE_ROWS && self.transposed && is_busy && !footprint.int4 && request.is_h100();
        let enough = STREAMED_BYTES / (self.tile_m * self.tile_k * bytes(footprint.factor));
        self.most_stages(footprint).min(if streams { enough.max(2) } else { i64::MAX })
    }

    /// How long a block loads for one element of K, in products.
    fn loading(&self, [a, b]: [Factor; 2]) -> i64 {
        let (factors, [down, across]) = (self.oriented([a, b]), self.cluster_shape());
        let elements = [self.tile_m / across, self.tile_n / down];
        (0..2).map(|side| elements[side] * PRODUCTS_PER_LOAD[usize::from(!factors[side].straddles())]).sum()
    }
}
