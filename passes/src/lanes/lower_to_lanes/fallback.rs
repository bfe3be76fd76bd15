//! Tells the simulator which ordinary accesses stand in for asynchronous work, so that it can ask for the same waits.
//!
//! The annotations are comments, which cost a GPU nothing.

use mgpu_dialect::{
    Function,
    ir::Value,
    ops::{BeginFallback, WaitStores, Wgmma, WgmmaWait},
};

use super::{Lowering, tile::Tile};

/// Whether any `mgpu.async_store` of the kernel falls back. If so, all its groups of stores are annotated.
pub fn has_store_fallbacks(kernel: Function<'_>) -> bool {
    kernel.0.descendants().into_iter().filter_map(BeginFallback::of).any(|begin| begin.barriers().is_none())
}

impl<'m> Lowering<'_, 'm> {
    fn annotate(&self, text: &str, inputs: &[Value<'m>]) {
        self.instruction(&format!("// mgpu-sim: fallback.{text};\n"), inputs);
    }

    pub(super) fn begin_fallback(&self, begin: BeginFallback<'m>) {
        let bytes = self.kernel.shared_bytes();
        match begin.barriers().zip(begin.index()) {
            Some((barriers, index)) => {
                self.annotate(&format!("load [$0], {bytes}"), &[self.barrier(barriers, index).1])
            }
            None => self.annotate(&format!("store {bytes}"), &[]),
        }
    }

    pub(super) fn end_fallback(&self) {
        self.annotate("end", &[]);
    }

    pub(super) fn annotate_commit(&self) {
        if self.has_store_fallbacks {
            self.annotate("commit.store", &[]);
        }
    }

    pub(super) fn annotate_store_wait(&self, wait: WaitStores<'m>) {
        if self.has_store_fallbacks {
            self.annotate(&format!("wait.store{} {}", if wait.sources() { ".read" } else { "" }, wait.pending()), &[]);
        }
    }

    /// A product on a target without `wgmma`.
    pub(super) fn annotated_mma(&self, wgmma: Wgmma<'m>) -> Tile<'m> {
        self.annotate(&format!("product {}", self.kernel.shared_bytes()), &[]);
        let sum = self.mma(wgmma);
        self.annotate("end; fallback.commit.product", &[]);
        sum
    }

    pub(super) fn annotate_product_wait(&self, wait: WgmmaWait<'m>) {
        if !self.kernel.target().limits().wgmma {
            self.annotate(&format!("wait.product {}", wait.pending()), &[]);
        }
    }
}
