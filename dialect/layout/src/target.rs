//! The GPUs that mgpu compiles for, with the limits and instructions of each. The verifier, the passes, the
//! runtime and the kernel library all ask this one table for a feature, and never for a name.

use std::{fmt, str::FromStr};

/// Of a ref or a vector.
pub const MAX_RANK: usize = 8;

/// The 32-bit registers of each lane that one value may take. A lane has 255; what exceeds them spills, and is slow.
pub const MAX_REGISTERS_PER_VALUE: i64 = 512;

/// The blocks of a cluster, on the targets that have the most.
pub const MAX_CLUSTER_SIZE: i64 = 16;

/// An architecture to compile for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum Target {
    /// A100 and A30. Its code also runs on every later GPU that has the shared memory.
    Sm80,
    /// GeForce RTX 30, A10 and A40.
    Sm86,
    /// GeForce RTX 40, L4 and L40.
    Sm89,
    /// H100 and H200. Its code runs on no other GPU.
    #[default]
    Sm90a,
    /// GeForce RTX 50 and later GPUs, with the features of [`Self::Sm89`].
    Sm120,
    /// B200. Its code runs on no other GPU.
    Sm100a,
    /// B300. Its code runs on no other GPU.
    Sm103a,
    /// GeForce RTX 50 and RTX PRO Blackwell. Its code runs on no other GPU.
    Sm120a,
    /// For tests: the features of `sm_100a`, in code that an H100 runs.
    #[doc(hidden)]
    Sm100aOnSm90a,
    /// The same for `sm_120a`.
    #[doc(hidden)]
    Sm120aOnSm90a,
}

/// What a target has, as far as the compiler uses it.
#[derive(Debug)]
pub struct Limits {
    pub name: &'static str,
    /// As in PTX. Only a stand-in has another name.
    pub architecture: &'static str,
    /// The compute capability of the first GPU that runs the code.
    pub capability: (u32, u32),
    /// The PTX version to emit, times ten.
    pub ptx_version: u32,
    pub shared_bytes: i64,
    pub registers_per_lane: i64,
    pub registers_per_block: i64,
    /// The most blocks in a cluster; 1 where there are no clusters.
    pub cluster_size: i64,
    /// `redux.sync` on 32-bit integers.
    pub integer_redux: bool,
    /// `redux.sync` for the minima and maxima of `f32`.
    pub float_redux: bool,
    /// Without it, products are made by `mma.sync`.
    pub wgmma: bool,
    /// Without it, copies are made by `cp.async`, and there is no second proxy to fence.
    pub tma: bool,
    /// TMA writes into other blocks of a cluster. Elsewhere ptxas turns each load that names `shared::cluster` into a
    /// call of the driver's code, and then ignores `setmaxnreg`.
    pub multicast: bool,
    /// `setmaxnreg`.
    pub moves_registers: bool,
    /// `mma.sync` on 8-bit floats.
    pub fp8_mma: bool,
    /// `cvt` to and from 8-bit floats.
    pub fp8_conversions: bool,
    /// The rest that came with `sm_90`: `elect`, `stmatrix`, `griddepcontrol`, waits that suspend, counted arrivals,
    /// `bf16` arithmetic other than `fma`, and vector and `bf16` atomics.
    pub sm90_instructions: bool,
}

impl Limits {
    /// Whether plans should form clusters to share loads. `mma.sync` takes its operands by ordinary reads, after which
    /// the release of a stage to a peer is slow.
    pub fn gains_by_multicast(&self) -> bool {
        self.multicast && self.wgmma
    }
}

const SM80: Limits = Limits {
    name: "sm_80",
    architecture: "sm_80",
    capability: (8, 0),
    ptx_version: 84,
    shared_bytes: 163 << 10,
    registers_per_lane: 255,
    registers_per_block: 64 << 10,
    cluster_size: 1,
    integer_redux: true,
    float_redux: false,
    wgmma: false,
    tma: false,
    multicast: false,
    moves_registers: false,
    fp8_mma: false,
    fp8_conversions: false,
    sm90_instructions: false,
};
const SM86: Limits =
    Limits { name: "sm_86", architecture: "sm_86", capability: (8, 6), shared_bytes: 99 << 10, ..SM80 };
const SM89: Limits =
    Limits { name: "sm_89", architecture: "sm_89", capability: (8, 9), fp8_mma: true, fp8_conversions: true, ..SM86 };
const SM90A: Limits = Limits {
    name: "sm_90a",
    architecture: "sm_90a",
    capability: (9, 0),
    shared_bytes: 227 << 10,
    cluster_size: MAX_CLUSTER_SIZE,
    wgmma: true,
    tma: true,
    multicast: true,
    moves_registers: true,
    sm90_instructions: true,
    ..SM89
};
const SM100A: Limits = Limits {
    name: "sm_100a",
    architecture: "sm_100a",
    capability: (10, 0),
    ptx_version: 86,
    float_redux: true,
    wgmma: false,
    ..SM90A
};
const SM103A: Limits =
    Limits { name: "sm_103a", architecture: "sm_103a", capability: (10, 3), ptx_version: 88, ..SM100A };
/// Only the portable size of a cluster is documented for these GPUs.
const SM120A: Limits = Limits {
    name: "sm_120a",
    architecture: "sm_120a",
    capability: (12, 0),
    ptx_version: 87,
    shared_bytes: 99 << 10,
    cluster_size: 8,
    wgmma: false,
    multicast: false,
    ..SM90A
};
/// The hardware has more, but the code of `sm_89` asks the least of a GPU that is not known yet.
const SM120: Limits = Limits { name: "sm_120", architecture: "sm_120", capability: (12, 0), ptx_version: 87, ..SM89 };
const SM100A_ON_SM90A: Limits = on_sm90a("sm_100a_on_sm_90a", SM100A);
const SM120A_ON_SM90A: Limits = on_sm90a("sm_120a_on_sm_90a", SM120A);

/// As much of `limits` as an H100 can run.
const fn on_sm90a(name: &'static str, limits: Limits) -> Limits {
    Limits { name, architecture: SM90A.architecture, capability: SM90A.capability, float_redux: false, ..limits }
}

#[warn(missing_docs)]
impl Target {
    /// Oldest first. No interface, since its length is part of its type.
    #[doc(hidden)]
    pub const ALL: [Self; 8] =
        [Self::Sm80, Self::Sm86, Self::Sm89, Self::Sm90a, Self::Sm100a, Self::Sm103a, Self::Sm120, Self::Sm120a];
    const STAND_INS: [Self; 2] = [Self::Sm100aOnSm90a, Self::Sm120aOnSm90a];

    /// The best target for a GPU of this compute capability, whose code it runs and whose shared memory it has.
    /// There is none before 8.0.
    pub fn for_capability(capability: (u32, u32)) -> Option<Self> {
        match capability {
            (..8, _) => None,
            (9, 0) => Some(Self::Sm90a),
            (10, 0) => Some(Self::Sm100a),
            (10, 3) => Some(Self::Sm103a),
            (12, 0) => Some(Self::Sm120a),
            (8, 0) | (9..=11, _) => Some(Self::Sm80),
            (8, ..6) => None,
            (8, 6..9) => Some(Self::Sm86),
            (8, _) => Some(Self::Sm89),
            (12.., _) => Some(Self::Sm120),
        }
    }

    #[doc(hidden)]
    pub fn limits(self) -> &'static Limits {
        match self {
            Self::Sm80 => &SM80,
            Self::Sm86 => &SM86,
            Self::Sm89 => &SM89,
            Self::Sm90a => &SM90A,
            Self::Sm100a => &SM100A,
            Self::Sm103a => &SM103A,
            Self::Sm120 => &SM120,
            Self::Sm120a => &SM120A,
            Self::Sm100aOnSm90a => &SM100A_ON_SM90A,
            Self::Sm120aOnSm90a => &SM120A_ON_SM90A,
        }
    }
}

impl fmt::Display for Target {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.limits().name)
    }
}

impl FromStr for Target {
    type Err = String;

    fn from_str(name: &str) -> Result<Self, String> {
        let known = || Self::ALL.map(|target| target.limits().name).join(", ");
        let found = Self::ALL.into_iter().chain(Self::STAND_INS).find(|target| target.limits().name == name);
        found.ok_or_else(|| format!("unknown target `{name}`; the known targets are {}", known()))
    }
}
