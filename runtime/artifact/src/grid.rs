use crate::{HIDDEN_PARAMS, MAX_GRID_EXTENT};

/// The most blocks that the hardware takes on y and on z.
const HARDWARE_EXTENT: u32 = 65535;

/// The logical grid of a launch: how many blocks run along x, y and z.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Grid([u32; 3]);

/// A grid beyond the limits.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum GridError {
    /// It has this many axes.
    #[error("the grid has {0} axes; expected 1 to 3")]
    Axes(usize),
    /// It has this many blocks on one axis.
    #[error("the grid has {0} blocks on one axis; the limit is {MAX_GRID_EXTENT}")]
    Extent(u64),
    /// It does not divide into clusters.
    #[error("the grid {grid:?} is no multiple of the kernel's cluster {cluster:?}; round it up on each axis")]
    Cluster {
        /// Its extents.
        grid: [u32; 3],
        /// The kernel's cluster.
        cluster: [u32; 3],
    },
}

impl Grid {
    /// Takes one to three extents; those left out are 1.
    #[inline]
    pub fn new(extents: &[u64]) -> Result<Self, GridError> {
        if !(1..=3).contains(&extents.len()) {
            return Err(GridError::Axes(extents.len()));
        }
        let mut grid = [1; 3];
        for (axis, &extent) in grid.iter_mut().zip(extents) {
            if extent > MAX_GRID_EXTENT {
                return Err(GridError::Extent(extent));
            }
            *axis = extent as u32;
        }
        Ok(Self(grid))
    }

    /// Along x, y and z.
    pub fn extents(self) -> [u32; 3] {
        self.0
    }

    /// How many blocks it has in all, or `u64::MAX` if they are more.
    #[inline]
    pub fn blocks(self) -> u64 {
        let [x, y, z] = self.0.map(u64::from);
        (x * y).saturating_mul(z)
    }

    /// Whether it has no blocks, so that a launch does nothing.
    #[inline]
    pub fn is_empty(self) -> bool {
        self.0.contains(&0)
    }

    /// One axis of whole clusters: the fewest that run this grid's blocks in as few rounds as `most` would. Rounds that are
    /// all full keep neighbouring blocks together, which the L2 cache rewards.
    #[inline]
    pub(crate) fn folded(self, cluster: u32, most: u32) -> Self {
        let cluster = cluster.max(1);
        let most = most.min(MAX_GRID_EXTENT as u32 / cluster).max(1);
        let units = self.blocks().div_ceil(cluster.into());
        Self([units.div_ceil(units.div_ceil(most.into()).max(1)) as u32 * cluster, 1, 1])
    }

    /// The hardware launches that together run each block once, in whole clusters of the given shape.
    ///
    /// They keep the order of the clusters' numbers, in which x runs fastest and z slowest: a block may wait for a lower
    /// one, which must not be in a later launch.
    #[inline]
    #[doc(hidden)]
    pub fn parts(self, cluster: [u32; 3]) -> Result<impl Iterator<Item = GridPart>, GridError> {
        let divides =
            |axis: usize| (1..=HARDWARE_EXTENT).contains(&cluster[axis]) && self.0[axis].is_multiple_of(cluster[axis]);
        if !(0..3).all(divides) {
            return Err(GridError::Cluster { grid: self.0, cluster });
        }
        let [_, most_y, most_z] = cluster.map(|blocks| HARDWARE_EXTENT - HARDWARE_EXTENT % blocks);
        let [x, y, z] = self.0;
        let most_z = if y > most_y { cluster[2] } else { most_z };
        let mut next = (!self.is_empty()).then_some([0, 0]);
        Ok(std::iter::from_fn(move || {
            let origin @ [from_y, from_z] = next?;
            let blocks = [x, most_y.min(y - from_y), most_z.min(z - from_z)];
            let (to_y, to_z) = (from_y + blocks[1], from_z + blocks[2]);
            next = if to_y < y { Some([to_y, from_z]) } else { (to_z < z).then_some([0, to_z]) };
            Some(GridPart { grid: self, blocks, origin })
        }))
    }
}

/// One hardware launch of a [`Grid`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub struct GridPart {
    grid: Grid,
    /// The hardware's grid.
    pub blocks: [u32; 3],
    /// The logical y and z of its first block.
    pub origin: [u32; 2],
}

impl GridPart {
    #[inline]
    pub(crate) fn of(self, grid: Grid) -> Self {
        Self { grid, ..self }
    }

    /// The values of the [`HIDDEN_PARAMS`].
    #[inline]
    pub fn hidden_params(&self, fault_record: u64) -> [u64; HIDDEN_PARAMS.len()] {
        let [x, y, z] = self.grid.0.map(u64::from);
        [fault_record, x, y, z, self.origin[0].into(), self.origin[1].into()]
    }
}
