//! The table of hardware limits.

use std::{fmt, str::FromStr};

/// Of a ref or a vector.
pub const MAX_RANK: usize = 8;

/// The 32-bit registers of each lane that one value may take. A lane has 255; what exceeds them spills, and is slow.
pub const MAX_REGISTERS_PER_VALUE: i64 = 512;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Target {
    #[default]
    Sm90a,
}

/// What a target has.
#[derive(Debug)]
pub struct Limits {
    pub name: &'static str,
    /// The PTX version to emit, times ten.
    pub ptx_version: u32,
    pub shared_bytes: i64,
    pub registers_per_lane: i64,
    pub registers_per_block: i64,
    /// The blocks of a cluster that any such GPU can run.
    pub cluster_size: i64,
    /// `redux.sync` on 32-bit integers.
    pub integer_redux: bool,
}

impl Target {
    pub const ALL: [Self; 1] = [Self::Sm90a];

    pub fn limits(self) -> &'static Limits {
        match self {
            Self::Sm90a => &Limits {
                name: "sm_90a",
                ptx_version: 84,
                shared_bytes: 227 << 10,
                registers_per_lane: 255,
                registers_per_block: 64 << 10,
                cluster_size: 8,
                integer_redux: true,
            },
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
