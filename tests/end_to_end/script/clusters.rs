//! What the blocks of a cluster do together. It stands at the outermost level, where the evaluator keeps them in step.

use super::{Script, Tensor, Value};

impl Script {
    /// The rank of the block that lies `distance` after this one, round the cluster.
    pub fn rank(&self, distance: Value) -> Value {
        self.arith("remui", self.arith("addi", self.block(), distance), self.index(self.cluster))
    }

    /// `buffer` is a whole allocation.
    pub fn peer(&self, buffer: Value, rank: Value) -> Value {
        let cluster = self.cluster;
        self.generic_op(("mgpu.peer", ""), &[buffer, rank], self.ty(buffer), move |m| {
            let shift = (m[rank].scalar() - m.block % cluster) * m[buffer].data.len() as i64;
            Tensor::new(&m[buffer].shape, m[buffer].data.iter().map(|address| address + shift))
        })
    }

    pub fn cluster_barrier(&self) {
        self.effect("mgpu.cluster_barrier", &[], "");
    }

    /// Each warpgroup arrives at its twin in the block of `rank`, and waits for the twin that arrives at it.
    pub fn greet(&self, rank: Value, shared_only: bool) {
        let (barriers, own) = (self.barriers(self.actors(), "arrivals = 1"), self.actor());
        self.effect("mgpu.arrive", &[barriers, own, rank], if shared_only { "{shared_only}" } else { "" });
        self.effect("mgpu.wait", &[barriers, own], "");
    }
}
