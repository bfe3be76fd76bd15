//! Tells the simulator which ordinary accesses stand in for asynchronous work, so that it can ask for the same waits.
//!
//! The annotations are comments, which cost a GPU nothing.

use mgpu_dialect::{
    Function,
    attributes::ClusterAxes,
    ir::Value,
    ops::{BeginFallback, WaitStores, Wgmma, WgmmaWait},
};

use super::{LaneLowering, tile::LaneTile};

/// Whether any `mgpu.async_store` of the kernel falls back. If so, all its groups of stores are annotated.
pub fn has_store_fallbacks(kernel: Function<'_>) -> bool {
    kernel.0.descendants().into_iter().filter_map(BeginFallback::of).any(|begin| begin.barriers().is_none())
}

impl<'m> LaneLowering<'_, 'm> {
    fn annotate(&self, text: &str, inputs: &[Value<'m>]) {
        self.instruction(&format!("// mgpu-sim: fallback.{text};\n"), inputs);
    }

    pub(super) fn begin_fallback(&self, begin: BeginFallback<'m>) {
        self.fallback.set(Some(begin));
        let maker = if self.is_single_warp.get() { "warp." } else { "" };
        match begin.barriers().zip(begin.index()) {
            Some((barriers, index)) => {
                let axes = begin.multicast().into_iter().flat_map(ClusterAxes::axes);
                let axes: String = axes.map(|axis| [".x", ".y", ".z"][axis]).collect();
                self.annotate(&format!("{maker}load{axes} [$0]"), &[self.barrier(barriers, index).1]);
            }
            None => self.annotate(&format!("{maker}store"), &[]),
        }
    }

    pub(super) fn end_fallback(&self) {
        self.fallback.set(None);
        self.annotate("end", &[]);
    }

    /// Lowers accesses that are no part of a copy, though they may stand in the middle of its fallback.
    pub(super) fn outside_fallback(&self, lower: impl FnOnce()) {
        let interrupted = self.fallback.get().inspect(|_| self.end_fallback());
        lower();
        interrupted.into_iter().for_each(|begin| self.begin_fallback(begin));
    }

    pub(super) fn annotate_commit(&self) {
        if self.has_store_fallbacks {
            self.annotate("commit.store", &[]);
        }
    }

    pub(super) fn annotate_store_wait(&self, wait: WaitStores<'m>) {
        if self.has_store_fallbacks {
            self.annotate(&format!("wait.store{} {}", if wait.sources() { ".read" } else { "" }, wait.pending()), &[]);
            // Each warp has waited for its own groups. After TMA's stores, `insert-barriers` would have them meet.
            if self.sync.has_single_warps.get() && !self.is_single_warp.get() {
                self.wait_for_warpgroup();
            }
        }
    }

    /// A product on a target without `wgmma`.
    pub(super) fn annotated_mma(&self, wgmma: Wgmma<'m>) -> LaneTile<'m> {
        self.annotate("product", &[]);
        let sum = match wgmma.predicate() {
            None => self.mma(wgmma),
            Some(predicate) => self.mma_where(self.scalar(predicate), wgmma),
        };
        self.annotate("end; fallback.commit.product", &[]);
        sum
    }

    pub(super) fn annotate_product_wait(&self, wait: WgmmaWait<'m>) {
        if !self.kernel.target().limits().wgmma {
            self.annotate(&format!("wait.product {}", wait.pending()), &[]);
        }
    }
}
