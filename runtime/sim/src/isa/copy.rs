//! Asynchronous copies, and the groups in which a thread waits for them.

use super::access::skip_cache_hints;
use super::{Atomic, Decoded, Op, mbarrier};
use crate::decode::{Address, Decoder};
use crate::registers::{Predicate, Reg};
use crate::space::Space;
use crate::types::Type;

/// How many groups a wait may leave pending.
pub(crate) const MAX_PENDING_GROUPS: usize = 255;

/// `cp.async`, of a few bytes for each lane.
pub(crate) struct SmallCopy {
    pub to: Address,
    pub from: Address,
    pub bytes: usize,
    /// How many of them are read; zeros follow.
    pub read_bytes: Reg,
    pub reads_nothing: Option<Predicate>,
}

/// A copy by TMA, between a run of shared memory and its far side.
pub(crate) struct BulkCopy {
    pub shared: Address,
    pub far: FarSide,
    pub direction: Direction,
    pub reduction: Option<Atomic>,
}

pub(crate) enum FarSide {
    /// `element` matters only to a reduction.
    Run {
        address: Address,
        bytes: Reg,
        element: Type,
    },
    Tensor {
        map: Address,
        coordinates: Vec<Reg>,
    },
}

pub(crate) enum Direction {
    /// Into the shared memory of each block in the mask, or else of the one addressed.
    Load {
        barrier: Address,
        multicast: Option<Reg>,
    },
    Store,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum GroupKind {
    Small,
    Bulk,
}

/// A commit, a wait, or one after the other.
#[derive(Clone, Copy)]
pub(crate) struct Grouping {
    pub kind: GroupKind,
    pub commits: bool,
    /// How many groups may stay pending.
    pub waits: Option<usize>,
    /// The wait is only for the sources to have been read.
    pub reads_only: bool,
}

pub(super) fn decode(d: &mut Decoder<'_, '_>) -> Decoded {
    d.require("async")?;
    let kind = if d.flag("bulk") { GroupKind::Bulk } else { GroupKind::Small };
    let commit = Grouping { kind, commits: true, waits: None, reads_only: false };
    match kind {
        _ if d.flag("commit_group") => Ok(Op::Grouping(commit)),
        _ if d.flag("wait_group") => {
            let reads_only = kind == GroupKind::Bulk && d.flag("read");
            Ok(Op::Grouping(Grouping { kind, commits: false, waits: Some(pending_groups(d)?), reads_only }))
        }
        GroupKind::Small if d.flag("wait_all") => Ok(Op::Grouping(Grouping { waits: Some(0), ..commit })),
        GroupKind::Small if d.flag("mbarrier") => mbarrier::arrive_after_copies(d),
        GroupKind::Small => small(d),
        GroupKind::Bulk => bulk(d),
    }
}

pub(super) fn pending_groups(d: &mut Decoder<'_, '_>) -> Result<usize, String> {
    let count = d.immediate()?;
    let fits = usize::try_from(count).ok().filter(|&count| count <= MAX_PENDING_GROUPS);
    fits.ok_or_else(|| format!("a wait leaves 0 to {MAX_PENDING_GROUPS} groups pending, not {count}"))
}

fn small(d: &mut Decoder<'_, '_>) -> Decoded {
    let sizes = d.one_of(&[("ca", &[4, 8, 16][..]), ("cg", &[16])])?;
    let (to, from) = (d.one_of(&Space::SHARED_MODIFIERS[..2])?, d.one_of(&[("global", Space::Global)])?);
    let (to, from, bytes) = (d.address(Some(to))?, d.address(Some(from))?, d.immediate()?);
    if !sizes.contains(&bytes) {
        return Err(format!("the size is one of {sizes:?}, not {bytes}"));
    }
    let mut copy =
        SmallCopy { to, from, bytes: bytes as usize, read_bytes: d.literal(bytes as u64), reads_nothing: None };
    if d.remaining().len() > usize::from(d.has_modifier("L2::cache_hint")) {
        let operand = d.operand()?;
        match d.source_of(operand, Type::B32) {
            Ok(read_bytes) => copy.read_bytes = read_bytes,
            Err(_) => copy.reads_nothing = Some(d.predicate_of(operand)?),
        }
    }
    skip_cache_hints(d)?;
    Ok(Op::SmallCopy(Box::new(copy)))
}

fn bulk(d: &mut Decoder<'_, '_>) -> Decoded {
    let mut rank = None;
    if d.flag("tensor") {
        rank = Some(d.one_of(&[("1d", 1), ("2d", 2), ("3d", 3), ("4d", 4), ("5d", 5)])?);
        d.flag("tile");
    }
    if d.flag("prefetch") {
        d.require("L2")?;
        d.require("global")?;
        match rank {
            Some(rank) => drop(d.tensor_address(rank)?),
            None => drop((d.address(Some(Space::Global))?, d.source(Type::B32)?)),
        }
        return skip_cache_hints(d).map(|()| Op::Hint);
    }

    let (to, from) = (d.one_of(&Space::MODIFIERS)?, d.one_of(&Space::MODIFIERS)?);
    let reduction = if d.flag("reduce") { Some(d.one_of(&REDUCTIONS)?) } else { None };
    let loads = match (to, from) {
        (Space::Shared | Space::Cluster, Space::Global) if reduction.is_none() => true,
        (Space::Cluster, Space::Shared) if rank.is_none() => true,
        (Space::Global, Space::Shared) => false,
        _ => return Err(format!("no such copy goes from {from} to {to} memory")),
    };
    d.require(if loads { "mbarrier::complete_tx::bytes" } else { "bulk_group" })?;
    let mut element = Type::B32;
    if let (Some(op), None) = (reduction, rank) {
        d.flag("noftz");
        element = d.ty(op.bulk_types())?;
    }

    let destination = if loads { Some(d.address(Some(to))?) } else { None };
    let (address, coordinates) = match rank {
        Some(rank) => d.tensor_address(rank)?,
        None => (d.address(Some(if loads { from } else { to }))?, Vec::new()),
    };
    let shared = destination.map_or_else(|| d.address(Some(from)), Ok)?;
    let far = match rank {
        Some(_) => FarSide::Tensor { map: address, coordinates },
        None => FarSide::Run { address, bytes: d.source(Type::B32)?, element },
    };
    let mut direction = Direction::Store;
    if loads {
        let barrier = d.address(Some(to))?;
        let is_multicast = (to, from) == (Space::Cluster, Space::Global) && d.flag("multicast::cluster");
        let multicast = is_multicast.then(|| d.source(Type::B16)).transpose()?;
        direction = Direction::Load { barrier, multicast };
    }
    skip_cache_hints(d)?;
    Ok(Op::BulkCopy(Box::new(BulkCopy { shared, far, direction, reduction })))
}

const REDUCTIONS: [(&str, Atomic); 8] = [
    ("add", Atomic::Add),
    ("min", Atomic::Min),
    ("max", Atomic::Max),
    ("inc", Atomic::Inc),
    ("dec", Atomic::Dec),
    ("and", Atomic::And),
    ("or", Atomic::Or),
    ("xor", Atomic::Xor),
];

impl Atomic {
    /// The types on which TMA does this, with spaces between.
    pub fn bulk_types(self) -> &'static str {
        match self {
            Self::Add => "u32 s32 u64 f16 bf16 f32 f64",
            Self::Min | Self::Max => "u32 s32 u64 s64 f16 bf16",
            Self::Inc | Self::Dec => "u32",
            Self::And | Self::Or | Self::Xor => "b32 b64 u32 s32 u64 s64",
            Self::Exchange => "",
        }
    }
}
