//! State spaces, and where each lies among generic addresses.

use std::fmt;

use crate::Memory;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Space {
    Global,
    Const,
    /// The shared memory of the thread's own block.
    Shared,
    /// That of any block of its cluster. The addresses are the same.
    Cluster,
    Local,
    /// The parameters of the entry.
    Param,
}

/// Every space but the global one has 32-bit addresses, and a window of that size above this generic address.
const WINDOWS: u64 = Memory::ADDRESS_LIMIT << 1;

/// As on Hopper, the top byte of a shared address is its block's rank in the cluster.
const RANK_SHIFT: u32 = 24;

impl Space {
    pub const MODIFIERS: [(&str, Self); 9] = [
        ("global", Self::Global),
        ("const", Self::Const),
        ("shared", Self::Shared),
        ("shared::cta", Self::Shared),
        ("shared::cluster", Self::Cluster),
        ("local", Self::Local),
        ("param", Self::Param),
        ("param::entry", Self::Param),
        ("param::func", Self::Local),
    ];

    /// The first two name the thread's own block.
    pub const SHARED_MODIFIERS: [(&str, Self); 3] =
        [("shared", Self::Shared), ("shared::cta", Self::Shared), ("shared::cluster", Self::Cluster)];

    /// The rank of the block that a shared address, or its generic form, points into.
    #[inline]
    pub fn rank_of(address: u64) -> usize {
        (address >> RANK_SHIFT & 0xff) as usize
    }

    /// The like address in the block of this rank.
    #[inline]
    pub fn in_block(address: u64, rank: usize) -> u64 {
        address & !(0xff << RANK_SHIFT) | (rank.min(0xff) as u64) << RANK_SHIFT
    }

    /// The generic address of this space's address 0.
    pub fn window(self) -> u64 {
        match self {
            Self::Global => 0,
            Self::Const => WINDOWS,
            Self::Shared | Self::Cluster => WINDOWS + (1 << 32),
            Self::Local => WINDOWS + (2 << 32),
            Self::Param => WINDOWS + (3 << 32),
        }
    }

    /// The space that a generic address points into, and the address within it.
    #[inline]
    pub fn of_generic(address: u64) -> (Self, u64) {
        let space = match address.wrapping_sub(WINDOWS) >> 32 {
            0 => Self::Const,
            1 => Self::Cluster,
            2 => Self::Local,
            3 => Self::Param,
            _ => return (Self::Global, address),
        };
        (space, address & 0xffff_ffff)
    }

    /// The part of a register that is an address in this space.
    #[inline]
    pub fn truncate(self, address: u64) -> u64 {
        if self == Self::Global { address } else { address & 0xffff_ffff }
    }

    /// Where the module's variables start. Hopper keeps the first KiB of shared memory for itself.
    pub fn first_address(self) -> u64 {
        match self {
            Self::Global => Memory::ADDRESS_LIMIT,
            Self::Shared | Self::Cluster => 1024,
            Self::Const | Self::Local | Self::Param => 0,
        }
    }

    /// How many bytes the module's variables may take.
    pub fn capacity(self) -> u64 {
        match self {
            Self::Global => 256 << 20,
            Self::Const => 64 << 10,
            Self::Shared | Self::Cluster => 227 << 10,
            Self::Local => 512 << 10,
            Self::Param => 32764,
        }
    }
}

impl fmt::Display for Space {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Global => "global",
            Self::Const => "constant",
            Self::Shared | Self::Cluster => "shared",
            Self::Local => "local",
            Self::Param => "parameter",
        })
    }
}
