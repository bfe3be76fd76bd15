//! Special registers that stay the same for the life of a thread.

use crate::registers::WARP_SIZE;
use crate::space::Space;

/// As on an H100.
pub(crate) const MULTIPROCESSORS: u32 = 132;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Special {
    Fixed(u32),
    Thread,
    Threads,
    Block(usize),
    Blocks(usize),
    Cluster(usize),
    Clusters(usize),
    BlockInCluster(usize),
    BlocksInCluster(usize),
    Rank,
    Ranks,
    HasClusters,
    /// That of a variable, in the thread's own block.
    SharedAddress(u32),
    Lane,
    Warp,
    Multiprocessor,
    /// The lanes below this one, this one, and those above: each if set.
    LaneMask([bool; 3]),
    DynamicShared,
    TotalShared,
}

/// What the special registers of one thread depend on.
#[derive(Clone, Copy)]
pub(crate) struct Thread {
    pub thread: u32,
    pub threads: u32,
    pub block: [u32; 3],
    pub grid: [u32; 3],
    pub cluster: [u32; 3],
    pub rank: u32,
    pub has_clusters: bool,
    pub dynamic_shared: u32,
    pub static_shared: u32,
}

impl Special {
    pub fn named(name: &str, component: Option<&str>) -> Option<Self> {
        let axis = match component {
            Some(component) => Some(["x", "y", "z"].iter().position(|&axis| axis == component)?),
            None => None,
        };
        Some(match (name.strip_prefix('%')?, axis) {
            ("tid", Some(0)) => Self::Thread,
            ("ntid", Some(0)) => Self::Threads,
            ("tid", Some(_)) => Self::Fixed(0),
            ("ntid", Some(_)) | ("gridid", None) => Self::Fixed(1),
            ("ctaid", Some(axis)) => Self::Block(axis),
            ("nctaid", Some(axis)) => Self::Blocks(axis),
            ("clusterid", Some(axis)) => Self::Cluster(axis),
            ("nclusterid", Some(axis)) => Self::Clusters(axis),
            ("cluster_ctaid", Some(axis)) => Self::BlockInCluster(axis),
            ("cluster_nctaid", Some(axis)) => Self::BlocksInCluster(axis),
            ("cluster_ctarank", None) => Self::Rank,
            ("cluster_nctarank", None) => Self::Ranks,
            ("is_explicit_cluster", None) => Self::HasClusters,
            ("laneid", None) => Self::Lane,
            ("warpid", None) => Self::Warp,
            ("nwarpid", None) => Self::Fixed(64),
            ("smid", None) => Self::Multiprocessor,
            ("nsmid", None) => Self::Fixed(MULTIPROCESSORS),
            ("lanemask_lt", None) => Self::LaneMask([true, false, false]),
            ("lanemask_le", None) => Self::LaneMask([true, true, false]),
            ("lanemask_eq", None) => Self::LaneMask([false, true, false]),
            ("lanemask_ge", None) => Self::LaneMask([false, true, true]),
            ("lanemask_gt", None) => Self::LaneMask([false, false, true]),
            ("dynamic_smem_size", None) => Self::DynamicShared,
            ("total_smem_size", None) => Self::TotalShared,
            _ => return None,
        })
    }

    #[inline]
    pub fn value(self, of: &Thread) -> u32 {
        let lane = of.thread % WARP_SIZE as u32;
        match self {
            Self::Fixed(value) => value,
            Self::Thread => of.thread,
            Self::Threads => of.threads,
            Self::Block(axis) => of.block[axis],
            Self::Blocks(axis) => of.grid[axis],
            Self::Cluster(axis) => of.block[axis] / of.cluster[axis],
            Self::Clusters(axis) => of.grid[axis] / of.cluster[axis],
            Self::BlockInCluster(axis) => of.block[axis] % of.cluster[axis],
            Self::BlocksInCluster(axis) => of.cluster[axis],
            Self::Rank => of.rank,
            Self::Ranks => of.cluster.iter().product(),
            Self::HasClusters => of.has_clusters.into(),
            Self::SharedAddress(address) => address.wrapping_add(Space::in_block(0, of.rank as usize) as u32),
            Self::Lane => lane,
            Self::Warp => of.thread / WARP_SIZE as u32,
            Self::Multiprocessor => of.block[0] % MULTIPROCESSORS,
            Self::LaneMask(wanted) => {
                let parts = [(1 << lane) - 1, 1 << lane, !1 << lane];
                parts.iter().zip(wanted).map(|(part, wanted)| part * u32::from(wanted)).sum()
            }
            Self::DynamicShared => of.dynamic_shared,
            Self::TotalShared => of.static_shared + of.dynamic_shared,
        }
    }
}
