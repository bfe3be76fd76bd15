//! The registers and the shared memory that a plan leaves a block.
//!
//! Invariant: every pass that spends either asks here, so together they stay within the multiprocessor.
//!
//! ```mlir
//! mgpu.plan = {warpgroups = 2, producer = 1}    // 168 registers at the launch, and then 232, 232 and 40
//! ```

use mgpu_artifact::Choice;
use mgpu_dialect::{
    Function, WARPGROUP_LANES,
    ops::{Kind, Upstream},
};

use super::{BUFFER_ALIGNMENT, LEAST_POOL_BYTES, Product, TIGHT_POOL_BYTES, tile_shape};

/// One piece of results on its way out.
pub const RESULT_PIECE_BYTES: i64 = 8 << 10;
/// Of a lane, for addresses, counters and the values that arithmetic has in hand.
const WORKING_REGISTERS: i64 = 24;
/// The driver's share of each block's shared memory.
const SYSTEM_BYTES: i64 = 1024;

#[derive(Clone, Copy)]
pub struct Budget<'m> {
    pub kernel: Function<'m>,
    /// Those that compute.
    pub warpgroups: i64,
    pub has_producer: bool,
    /// The least that it keeps, if that is not the usual.
    pub producer_registers: Option<i64>,
    pub resident_blocks: i64,
}

impl<'m> Budget<'m> {
    /// Of a kernel whose plan is made.
    pub fn of_kernel(kernel: Function<'m>) -> Self {
        let plan = kernel.plan();
        let get = |choice| plan.get(choice).map(i64::from);
        Self {
            kernel,
            warpgroups: get(Choice::Warpgroups).unwrap_or(kernel.threads() / WARPGROUP_LANES),
            has_producer: get(Choice::Producer) == Some(1),
            producer_registers: get(Choice::ProducerRegisters),
            resident_blocks: get(Choice::ResidentBlocks).unwrap_or(1),
        }
    }

    /// Of one block on a multiprocessor, without a producer.
    pub fn plain(kernel: Function<'m>, warpgroups: i64) -> Self {
        Self { kernel, warpgroups, has_producer: false, producer_registers: None, resident_blocks: 1 }
    }

    pub fn all_warpgroups(&self) -> i64 {
        self.warpgroups + i64::from(self.has_producer)
    }

    /// What each lane starts with.
    pub fn equal_share(&self) -> i64 {
        let limits = self.kernel.target().limits();
        let lanes = WARPGROUP_LANES * self.all_warpgroups() * self.resident_blocks;
        (limits.registers_per_block / lanes).min(limits.registers_per_lane) / 8 * 8
    }

    /// Of a lane of each computing warpgroup and of the producer, if the producer gives some away.
    pub fn moved_registers(&self) -> Option<[i64; 2]> {
        let (share, moves) = (self.equal_share(), self.kernel.target().limits().moves_registers);
        let total = share * self.all_warpgroups();
        let least = self.producer_registers.unwrap_or(if total / self.warpgroups > 200 { 40 } else { 32 });
        let own = (total - least) / self.warpgroups / 8 * 8;
        (moves && self.has_producer && share < own && own <= 240).then_some([own, total - own * self.warpgroups])
    }

    /// What a computing lane has for tiles.
    pub fn tile_registers(&self) -> i64 {
        self.moved_registers().map_or(self.equal_share(), |[own, _]| own) - WORKING_REGISTERS
    }

    /// What a block's buffers may take, beside the barriers of this many rings and the scratch space of exchanges.
    pub fn shared_bytes(&self, rings: usize) -> i64 {
        let (mut pool, limit) = (TIGHT_POOL_BYTES, self.kernel.target().limits().shared_bytes);
        for op in self.kernel.0.descendants() {
            pool = pool.max(match Kind::of(op) {
                Kind::Upstream(Upstream::Contract) if Product::of(op).is_none() => {
                    let bytes = |side| {
                        let factor = op.operand(side);
                        tile_shape(factor).iter().product::<i64>() * i64::from(factor.element().bits().div_ceil(8))
                    };
                    bytes(0) + bytes(1) + LEAST_POOL_BYTES
                }
                Kind::Reduce(_)
                | Kind::Scan(_)
                | Kind::BitonicSort(_)
                | Kind::Upstream(Upstream::Reduction | Upstream::MultiReduction | Upstream::Scan) => {
                    2 * LEAST_POOL_BYTES
                }
                _ => 0,
            });
        }
        let barriers = (2 * rings as i64 + 3) * BUFFER_ALIGNMENT;
        (limit + SYSTEM_BYTES) / self.resident_blocks - SYSTEM_BYTES - barriers - pool * self.all_warpgroups()
    }
}
