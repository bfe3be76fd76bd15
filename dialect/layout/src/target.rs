//! The GPUs that mgpu compiles for, with the limits and instructions of each. The verifier, the passes and the kernel
//! library all ask this one table.

use std::{fmt, str::FromStr};

/// Of a ref or a vector.
pub const MAX_RANK: usize = 8;

/// The 32-bit registers of each lane that one value may take. A lane has 255; what exceeds them spills, and is slow.
pub const MAX_REGISTERS_PER_VALUE: i64 = 512;

/// An architecture to compile for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[warn(missing_docs)]
pub enum Target {
    /// A100 and A30. Its code also runs on every later GPU that has the shared memory.
    Sm80,
    /// GeForce RTX 30, A10, A40 and Jetson Orin.
    Sm86,
    /// GeForce RTX 40, L4 and L40.
    Sm89,
    /// H100 and H200. Its code runs on no other GPU.
    #[default]
    Sm90a,
    /// GeForce RTX 50.
    Sm120,
}

/// What a target has, as far as the compiler uses it.
#[derive(Debug)]
pub struct Limits {
    pub name: &'static str,
    /// The PTX version to emit, times ten.
    pub ptx_version: u32,
    pub shared_bytes: i64,
    pub registers_per_lane: i64,
    pub registers_per_block: i64,
    /// The most blocks in a cluster; 1 where there are no clusters.
    pub cluster_size: i64,
    /// `redux.sync` on 32-bit integers.
    pub integer_redux: bool,
    /// Without it, products are made by `mma.sync`.
    pub wgmma: bool,
    /// Without it, copies are made by `cp.async`, and there is no second proxy to fence.
    pub tma: bool,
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

const SM80: Limits = Limits {
    name: "sm_80",
    ptx_version: 84,
    shared_bytes: 163 << 10,
    registers_per_lane: 255,
    registers_per_block: 64 << 10,
    cluster_size: 1,
    integer_redux: true,
    wgmma: false,
    tma: false,
    moves_registers: false,
    fp8_mma: false,
    fp8_conversions: false,
    sm90_instructions: false,
};
const SM86: Limits = Limits { name: "sm_86", shared_bytes: 99 << 10, ..SM80 };
const SM89: Limits = Limits { name: "sm_89", fp8_mma: true, fp8_conversions: true, ..SM86 };
const SM90A: Limits = Limits {
    name: "sm_90a",
    shared_bytes: 227 << 10,
    cluster_size: 16,
    wgmma: true,
    tma: true,
    moves_registers: true,
    sm90_instructions: true,
    ..SM89
};
/// The hardware has more, but the code of `sm_89` can be tried on other GPUs.
const SM120: Limits = Limits { name: "sm_120", ptx_version: 87, ..SM89 };

#[warn(missing_docs)]
impl Target {
    /// Oldest first. No interface, since its length is part of its type.
    #[doc(hidden)]
    pub const ALL: [Self; 5] = [Self::Sm80, Self::Sm86, Self::Sm89, Self::Sm90a, Self::Sm120];

    /// The best target for a GPU of this compute capability, whose code it runs and whose shared memory it has.
    /// There is none before 8.0.
    pub fn for_capability(capability: (u32, u32)) -> Option<Self> {
        match capability {
            (..8, _) => None,
            (9, 0) => Some(Self::Sm90a),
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
            Self::Sm120 => &SM120,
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
        let found = Self::ALL.into_iter().find(|target| target.limits().name == name);
        found.ok_or_else(|| format!("unknown target `{name}`; the known targets are {}", known()))
    }
}
