//! The hardware's blocks that run a variant.

use serde::{Deserialize, Serialize};

use crate::{Grid, GridError, GridPart};

/// The most blocks in a cluster that any GPU takes.
const MOST_CLUSTER_BLOCKS: u128 = 16;

/// How a [`Variant`](crate::Variant) is launched.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Geometry {
    /// CUDA threads in a block.
    pub threads: u32,
    /// Blocks in a cluster, along x, y and z.
    pub cluster: [u32; 3],
    /// The launch has one axis and any number of clusters, which loop over the logical grid. Otherwise each logical block
    /// has a block of the hardware.
    pub persistent: bool,
}

impl Geometry {
    /// Takes the fields in their order.
    pub fn new(threads: u32, cluster: [u32; 3], persistent: bool) -> Self {
        Self { threads, cluster, persistent }
    }

    /// The blocks that run `grid`. A persistent variant has at most `resident` clusters, and no more than the grid can fill.
    #[inline]
    #[doc(hidden)]
    pub fn hardware_grid(self, grid: Grid, resident: u32) -> Grid {
        if self.persistent { grid.folded(self.cluster[0], resident) } else { grid }
    }

    /// The launches that make up the [`hardware_grid`](Self::hardware_grid).
    #[inline]
    #[doc(hidden)]
    pub fn parts(self, grid: Grid, resident: u32) -> Result<impl Iterator<Item = GridPart>, GridError> {
        Ok(self.hardware_grid(grid, resident).parts(self.cluster)?.map(move |part| part.of(grid)))
    }

    pub(crate) fn problem(self) -> Option<&'static str> {
        if !(1..=1024).contains(&self.threads) {
            Some("has a block of no threads, or of more than 1024")
        } else if !(1..=MOST_CLUSTER_BLOCKS).contains(&self.cluster.map(u128::from).iter().product()) {
            Some("has a cluster of no blocks, or of more than 16")
        } else if self.persistent && self.cluster[1..] != [1, 1] {
            Some("is persistent, and has a cluster that does not lie along x")
        } else {
            None
        }
    }
}
