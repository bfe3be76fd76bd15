//! Says who did something, and where. That is the logical block that the kernel has named, if it names any.

use super::cluster::Cluster;
use super::{Device, Turn};
use crate::check::Record;
use crate::registers::first_lane;
use crate::report::Site;

impl Device<'_> {
    /// Of a lane in a running cluster, through which `warp` is counted.
    pub(super) fn site(&self, cluster: &Cluster, warp: usize, lane: usize, pc: u32) -> Site {
        let rank = warp / self.block_warps();
        let neighbours = &cluster.warps[cluster.blocks[rank].warps.clone()];
        let entered = [&cluster.warps[warp]].into_iter().chain(neighbours).find_map(|warp| warp.logical_block);
        self.site_in(entered.unwrap_or_else(|| self.coordinates(cluster.number, rank)), warp, lane, pc)
    }

    /// Of an earlier access.
    pub(super) fn site_of(&self, record: &Record) -> Site {
        let (warp, cluster) = (usize::from(record.warp), record.cluster);
        let rank = warp / self.block_warps();
        let block = self.entered.get(&(cluster, rank)).copied().unwrap_or_else(|| self.coordinates(cluster, rank));
        self.site_in(block, warp, first_lane(record.lanes), record.pc)
    }

    fn site_in(&self, block: [u32; 3], warp: usize, lane: usize, pc: u32) -> Site {
        let position = self.program.code[pc as usize].position;
        Site {
            location: self.program.files.locate(position),
            ptx_line: position.ptx_line,
            block,
            warp: (warp % self.block_warps()) as u32,
            lane: lane as u32,
        }
    }
}

impl Turn<'_, '_> {
    pub(super) fn enter(&mut self, logical_block: [u32; 3]) {
        self.warp().logical_block = Some(logical_block);
        if self.device.options.checks {
            self.device.entered.insert((self.cluster.number, self.rank), logical_block);
        }
    }
}
