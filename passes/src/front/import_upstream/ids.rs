//! The positions that follow from those of a block and a thread.

use mgpu_dialect::{
    Semantics, WARP_LANES,
    attributes::Axis,
    ir::{Op, Value},
    ops::Arith,
};

use super::{Importer, Rewritten};

impl<'m> Importer<'_, 'm> {
    /// The verifier would speak of the ops that `op` becomes. A helper that is left does not know who calls it.
    pub(super) fn require_lane_code(&self, op: Op<'m>) -> Rewritten {
        if self.is_lane_code(op) || !self.function.is_kernel() {
            return Ok(());
        }
        let error =
            op.error(format!("`{}` is lane-level, and this is {} code", op.name(), self.function.semantics().name()));
        Err(error.help(format!(
            "put it in a `gpu.func`, or give the kernel `mgpu.semantics = {:?}`",
            Semantics::Lane.name()
        )))
    }

    /// The threads of the block. A constant in the end, but the launch may be the first to tell.
    pub(super) fn threads(&self) -> Value<'m> {
        let extents = Axis::ALL.iter().map(|&axis| self.e.along("gpu.block_dim", axis));
        extents.fold(self.e.index(1), |all, extent| self.arith(Arith::MulI, all, extent))
    }

    pub(super) fn warp(&self) -> Value<'m> {
        self.arith(Arith::DivUI, self.e.thread_number(), self.e.index(WARP_LANES))
    }

    pub(super) fn warps(&self) -> Value<'m> {
        let padded = self.arith(Arith::AddI, self.threads(), self.e.index(WARP_LANES - 1));
        self.arith(Arith::DivUI, padded, self.e.index(WARP_LANES))
    }

    pub(super) fn thread_position(&self, op: Op<'m>) -> Rewritten {
        self.require_lane_code(op)?;
        let result = match op.name() {
            "gpu.subgroup_size" => self.e.index(WARP_LANES),
            "gpu.subgroup_id" => self.warp(),
            "gpu.num_subgroups" => self.warps(),
            _ => {
                let [block, threads, thread] =
                    ["gpu.block_id", "gpu.block_dim", "gpu.thread_id"].map(|name| self.e.along(name, Axis::of(op)));
                self.arith(Arith::AddI, self.arith(Arith::MulI, block, threads), thread)
            }
        };
        self.replace(op, &[result])
    }

    pub(super) fn cluster_position(&self, op: Op<'m>) -> Rewritten {
        let axis = Axis::of(op);
        let blocks = self.e.index(self.function.cluster()[axis as usize]);
        let result = match op.name() {
            "gpu.cluster_id" => self.arith(Arith::DivUI, self.e.along("gpu.block_id", axis), blocks),
            "gpu.cluster_block_id" => self.arith(Arith::RemUI, self.e.along("gpu.block_id", axis), blocks),
            "gpu.cluster_dim" => self.arith(Arith::DivUI, self.e.along("gpu.grid_dim", axis), blocks),
            _ => blocks,
        };
        self.replace(op, &[result])
    }
}
