//! How a product is cut up: the choices and their limits.

use mgpu::builder::{Builder, Choice, Plan, Semantics};
use mgpu::{Element, Target};

use crate::error::require;
use crate::number::bytes;
use crate::request::Request;
use crate::{Domain, Error, OptionSpec};

/// The rows of one instruction of the tensor cores, and of each piece of results on its way out.
pub(super) const PIECE_ROWS: i64 = 64;
/// Left for barriers and alignment.
const RESERVED_BYTES: i64 = 2048;
/// The registers of a lane that sums may take, by the number of consumers.
const SUM_REGISTERS: [i64; 3] = [208, 208, 128];
/// The same where the producer cannot give its registers away.
const EQUAL_SUM_REGISTERS: [i64; 3] = [208, 128, 96];

/// The choices that decide a product's speed, and never its result beyond the order of its sums.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Config {
    /// The rows of a block's tile: a multiple of 64 for each consumer that shares it.
    pub tile_m: i64,
    /// Its columns: a multiple of 8, up to 256.
    pub tile_n: i64,
    /// How much of K a step takes: a multiple of 32.
    pub tile_k: i64,
    /// The steps that shared memory holds. What they leave of it holds results on their way out.
    pub stages: i64,
    /// The warpgroups that multiply: 1 to 3.
    pub consumers: i64,
    /// The blocks, one above another, that share their loads of the second factor: 1, 2 or 4. Four share in pairs.
    pub cluster: i64,
    /// The blocks of a cluster lie side by side instead, and share their loads of the first factor.
    pub side_by_side: bool,
    /// How many clusters' rows a band of the tile order has.
    pub band: i64,
    /// A consumer takes whole tiles, in a block of its own. Two such blocks share a multiprocessor and the stages, so
    /// that one's epilogue overlaps the other's products.
    pub ping_pong: bool,
    /// `tile_m` runs along N and `tile_n` along M. That suits a small M, for which the transpose is computed.
    pub transposed: bool,
    /// Lets the kernel start while the one before it ends.
    pub early_launch: bool,
    /// Whose registers and shared memory it must fit. Compile the kernel for the same.
    pub target: Target,
    /// The blocks on a multiprocessor without `ping_pong`. Several hide one another's waits, and divide the stages.
    pub(super) residents: i64,
    /// The steps whose weights a block brings into L2 before the previous kernel has ended.
    pub(super) prefetched: i64,
}

impl Default for Config {
    /// For large products of 16-bit factors on `sm_90a`.
    fn default() -> Self {
        Self {
            tile_m: 128,
            tile_n: 256,
            tile_k: 64,
            stages: 4,
            consumers: 2,
            cluster: 2,
            side_by_side: false,
            band: 8,
            ping_pong: false,
            transposed: false,
            early_launch: true,
            target: Target::Sm90a,
            residents: 1,
            prefetched: 0,
        }
    }
}

/// What decides the registers and shared memory that a configuration takes.
#[derive(Clone, Copy, Debug)]
pub(super) struct Footprint {
    pub factor: Element,
    pub out: Element,
    /// For weights of four bits, how many share a scale.
    pub group_size: Option<i64>,
    /// Each step's fp8 products are summed apart, and then added.
    pub promoted: bool,
    /// There are two second factors, each with its own sums.
    pub gated: bool,
    /// What the epilogue loads for each row of the result, for each column, and for each element.
    pub row_bytes: i64,
    pub column_bytes: i64,
    pub element_bytes: i64,
}

impl Footprint {
    pub fn is_packed(self) -> bool {
        self.group_size.is_some()
    }

    pub fn sums(self) -> i64 {
        1 + i64::from(self.gated)
    }

    /// The type of the sums.
    pub fn sum(self) -> Element {
        if self.factor.is_float() { Element::F32 } else { Element::I32 }
    }
}

macro_rules! knobs {
    ($($option:ident = $field:ident, $least:literal..=$most:literal, $summary:literal;)*) => {
        $(pub(super) static $option: OptionSpec =
            OptionSpec { name: stringify!($field), summary: $summary, domain: Domain::Integers($least, $most) };)*

        impl Config {
            /// With the options that the call gives.
            pub(super) fn overridden(mut self, request: &Request<'_>) -> Self {
                $(request.integer(&$option).inspect(|&number| self.$field = Knob::from_number(number));)*
                self
            }

            fn check_ranges(&self) -> Result<(), Error> {
                $(let (name, number) = ($option.name, i64::from(self.$field));
                require!(($least..=$most).contains(&number), "`{name}` is {number}; expected {}", $option.domain);)*
                Ok(())
            }
        }
    };
}

trait Knob {
    fn from_number(number: i64) -> Self;
}

impl Knob for i64 {
    fn from_number(number: i64) -> Self {
        number
    }
}

impl Knob for bool {
    fn from_number(number: i64) -> Self {
        number != 0
    }
}

knobs! {
    TILE_M = tile_m, 64..=384, "rows of a block's tile; this and the following are chosen by shape";
    TILE_N = tile_n, 8..=256, "columns of a block's tile";
    TILE_K = tile_k, 32..=256, "how much of K a step takes";
    STAGES = stages, 2..=16, "steps that shared memory holds";
    CONSUMERS = consumers, 1..=3, "warpgroups that multiply";
    CLUSTER = cluster, 1..=4, "blocks that share their loads of the second factor";
    SIDE_BY_SIDE = side_by_side, 0..=1, "1 has them share the first factor instead";
    BAND = band, 1..=1024, "how many rows of clusters run side by side, so that they share tiles in L2 (Triton's GROUP_M)";
    PING_PONG = ping_pong, 0..=1, "1 runs a block of one warpgroup for each consumer, so that one stores while another multiplies";
    TRANSPOSED = transposed, 0..=1, "1 lays tile_m along N and tile_n along M";
    EARLY_LAUNCH = early_launch, 0..=1, "programmatic dependent launch; 0 turns it off";
}

impl Config {
    /// For large products of 16-bit factors on `target`.
    pub fn for_target(target: Target) -> Self {
        let (limits, hopper) = (target.limits(), Self { target, ..Self::default() });
        // Four stages fit either way.
        let tile_k = if limits.shared_bytes < 160 << 10 { 32 } else { 64 };
        if limits.wgmma { hopper } else { Self { tile_n: 128, tile_k, cluster: 1, band: 16, ..hopper } }
    }

    /// An empty kernel of block semantics, whose plan this configuration pins.
    #[track_caller]
    pub fn builder(&self, name: &str) -> Builder {
        let pins = [
            (Choice::Warpgroups, if self.ping_pong { 1 } else { self.consumers }),
            (Choice::ResidentBlocks, self.resident_blocks()),
            (Choice::Stages, (self.stages / self.resident_blocks()).max(2)),
            (Choice::Producer, 1),
            (Choice::EarlyLaunch, self.early_launch.into()),
            (Choice::Cluster, self.cluster),
            (Choice::ClusterAxis, 0),
            // The program goes through its tiles by itself, but only a persistent grid has clusters.
            (Choice::Persistent, (self.cluster > 1).into()),
            (Choice::Band, 0),
        ];
        // A field that is out of range is for `Matmul::build` to refuse.
        let pin = |plan: Plan, (choice, value): (Choice, i64)| {
            let (least, most) = choice.range().into_inner();
            plan.with(choice, value.clamp(least.into(), most.into())).expect("a value within its range")
        };
        Builder::new(name, Semantics::Block).with_plan(pins.into_iter().fold(Plan::default(), pin))
    }

    /// The grid along X for an `out` of `m` x `n`: the fewest blocks that take no more rounds than all that the
    /// multiprocessors hold would. Any other multiple of the cluster is right too.
    pub fn blocks(&self, m: u64, n: u64, multiprocessors: u32) -> u64 {
        self.blocks_for(self.cluster_tiles(m, n), multiprocessors)
    }

    pub(super) fn blocks_for(&self, cluster_tiles: u64, multiprocessors: u32) -> u64 {
        let rounds = cluster_tiles.div_ceil(self.resident_clusters(multiprocessors));
        cluster_tiles.div_ceil(rounds.max(1)) * self.cluster.max(1) as u64
    }

    pub(super) fn cluster_tiles(&self, m: u64, n: u64) -> u64 {
        let [m, n] = self.oriented([m, n]);
        let [down, across] = self.cluster_tile().map(|size| size.max(1) as u64);
        m.div_ceil(down).saturating_mul(n.div_ceil(across))
    }

    /// The blocks of a cluster, down and across.
    pub(super) fn cluster_shape(&self) -> [i64; 2] {
        if self.side_by_side { [1, self.cluster] } else { [self.cluster, 1] }
    }

    pub(super) fn cluster_tile(&self) -> [i64; 2] {
        let [down, across] = self.cluster_shape();
        [self.tile_m.saturating_mul(down), self.tile_n.saturating_mul(across)]
    }

    pub(super) fn resident_clusters(&self, multiprocessors: u32) -> u64 {
        (u64::from(multiprocessors) * self.resident_blocks() as u64 / self.cluster.max(1) as u64).max(1)
    }

    /// On each multiprocessor.
    pub(super) fn resident_blocks(&self) -> i64 {
        if self.ping_pong { self.consumers.clamp(1, 2) } else { self.residents }
    }

    /// The rows and columns of `out` in a block's tile.
    pub(super) fn tile(&self) -> [i64; 2] {
        self.oriented([self.tile_m, self.tile_n])
    }

    /// From along `tile_m` and `tile_n` to the rows and columns of `out`, or back.
    pub(super) fn oriented<T>(&self, [first, second]: [T; 2]) -> [T; 2] {
        if self.transposed { [second, first] } else { [first, second] }
    }

    /// As many stages as leave room for two pieces of each consumer's results.
    pub(super) fn most_stages(&self, footprint: Footprint) -> i64 {
        let plain = self.stages_beside(0, footprint);
        self.stages_beside_residual(footprint).unwrap_or(plain).clamp(2, 8 * self.residents)
    }

    /// The compiler loads a residual ahead wherever that leaves four stages.
    pub(super) fn stages_beside_residual(&self, footprint: Footprint) -> Option<i64> {
        let size = self.resident_blocks() * self.tile_m * self.tile_n * footprint.element_bytes;
        Some(self.stages_beside(size, footprint)).filter(|&stages| size > 0 && stages >= 4 * self.resident_blocks())
    }

    fn stages_beside(&self, other_bytes: i64, footprint: Footprint) -> i64 {
        // A tile whose columns are no multiple of 32 leaves in one piece.
        let slots = if self.tile_n % 32 == 0 { 2 } else { (self.tile_n / self.piece_columns()).max(2) };
        (self.shared_bytes() - slots * self.slot_bytes(footprint) - other_bytes) / self.stage_bytes(footprint)
    }

    fn consumer_rows(&self) -> i64 {
        if self.ping_pong { self.tile_m } else { self.tile_m / self.consumers }
    }

    /// The largest power of two, up to 64, that divides the tile's columns.
    fn piece_columns(&self) -> i64 {
        1 << self.tile_n.trailing_zeros().min(6)
    }

    fn sum_registers(&self, footprint: Footprint) -> i64 {
        // The compiler makes a promoted product of 256 columns in halves.
        let partial = if self.tile_n == 256 { 128 } else { self.tile_n };
        let others = if footprint.promoted { partial } else { i64::from(footprint.is_packed()) * self.tile_k / 2 };
        self.consumer_rows() * (self.tile_n * footprint.sums() + others) / 128
    }

    /// Whether what the epilogue loads can wait in registers during the products.
    pub(super) fn has_spare_registers(&self, footprint: Footprint) -> bool {
        self.sum_registers(footprint) + self.epilogue_registers(footprint).max(64) <= self.most_sum_registers()
    }

    /// Whether what the epilogue loads fits beside the finished sums, with a margin where those are promoted.
    pub(super) fn holds_epilogue(&self, footprint: Footprint) -> bool {
        let sums = self.consumer_rows() * self.tile_n * footprint.sums() / 128;
        sums + self.epilogue_registers(footprint) + 16 * i64::from(footprint.promoted) <= self.most_sum_registers()
    }

    /// A lane has two of each 64 rows of an instruction, and a quarter of its columns.
    fn epilogue_registers(&self, footprint: Footprint) -> i64 {
        let [rows, columns] = self.oriented([footprint.row_bytes, footprint.column_bytes]);
        let elements = self.consumer_rows() * self.tile_n / 128 * footprint.element_bytes;
        (self.consumer_rows() / 32 * rows + self.tile_n / 4 * columns + elements) / 4
    }

    fn most_sum_registers(&self) -> i64 {
        let most = if self.target.limits().moves_registers { SUM_REGISTERS } else { EQUAL_SUM_REGISTERS };
        most[self.consumers as usize - 1]
    }

    fn shared_bytes(&self) -> i64 {
        self.target.limits().shared_bytes - RESERVED_BYTES * (2 * self.residents - 1)
    }

    fn stage_bytes(&self, footprint: Footprint) -> i64 {
        self.step_bytes(footprint).iter().sum()
    }

    /// What a step loads of the first factor, and of the second.
    pub(super) fn step_bytes(&self, footprint: Footprint) -> [i64; 2] {
        let ([rows, columns], size) = (self.tile(), bytes(footprint.factor));
        let packed = |group_size: i64| self.tile_k / 2 + size * (self.tile_k / group_size).max(1);
        [
            rows * self.tile_k * size,
            columns * footprint.group_size.map_or(self.tile_k * size, packed) * footprint.sums(),
        ]
    }

    /// Of one piece of results for each consumer.
    fn slot_bytes(&self, footprint: Footprint) -> i64 {
        self.residents * self.consumers * PIECE_ROWS * (self.piece_columns() * bytes(footprint.out)).min(128)
    }

    /// Refuses what the compiler could make only by spilling registers or by dropping stages.
    pub(super) fn check(&self, footprint: Footprint) -> Result<(), Error> {
        self.check_ranges()?;
        let Self { tile_m, tile_n, tile_k, stages, consumers, cluster, .. } = *self;
        let rows = PIECE_ROWS * if self.ping_pong { 1 } else { consumers };
        require!(tile_m % rows == 0, "`tile_m` is {tile_m}; expected a multiple of {rows}, with {consumers} consumers");
        require!(tile_n % 8 == 0, "`tile_n` is {tile_n}; expected a multiple of 8");
        require!(tile_k % 32 == 0, "`tile_k` is {tile_k}; expected a multiple of 32");
        let target = self.target;
        require!(cluster <= target.limits().cluster_size, "`cluster` is {cluster}; expected 1 for `{target}`");
        require!(cluster != 3, "`cluster` is 3; expected 1, 2 or 4");
        require!(
            !footprint.promoted || tile_k <= 128,
            "`tile_k` is {tile_k}; expected up to 128, or fast accumulation"
        );
        if let Some(group_size) = footprint.group_size {
            require!(
                group_size % tile_k == 0 || tile_k % group_size == 0,
                "`tile_k` is {tile_k}; expected a divisor of `group_size`, {group_size}, or a multiple"
            );
        }

        let (registers, most) = (self.sum_registers(footprint), self.most_sum_registers());
        require!(registers <= most, "the sums take {registers} registers, and {most} are free; use a smaller tile");
        let (needed, most) = (stages * self.stage_bytes(footprint) + self.slot_bytes(footprint), self.shared_bytes());
        require!(
            needed <= most,
            "{stages} stages take {needed} bytes of shared memory, and {most} are free; use fewer, or a smaller tile"
        );
        Ok(())
    }
}
