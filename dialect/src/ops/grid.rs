//! Working with other blocks and other kernels.

op! {
    /// Waits for all threads of the cluster, and orders their memory accesses. The kernel's `mgpu.cluster` gives the
    /// cluster's shape in blocks: at most 16, and the grid is a multiple of it.
    ClusterBarrier = "mgpu.cluster_barrier" {
        operands {}
        attributes {}
        sync { Meets, Releases, Acquires }
        results: Zero,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
func.func @pairs() attributes {mgpu.semantics = "warpgroup", mgpu.cluster = array<i32: 2, 1, 1>} {
  "mgpu.cluster_barrier"() : () -> ()
  return
}"#,
    }
}

op! {
    /// The same `mgpu.alloc` in the block with rank `block` of this cluster (x counts fastest). Views of it can be
    /// loaded, stored and updated by `mgpu.atomic`, and nothing else. No block of the cluster ends before all have.
    Peer = "mgpu.peer" {
        operands { buffer: One Ref, block: One Index }
        attributes {}
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
!shared = memref<128xf32, #gpu.address_space<workgroup>>
func.func @from_the_first(%x: memref<128xf32>) attributes {mgpu.semantics = "warpgroup", mgpu.cluster = array<i32: 2, 1, 1>} {
  %c0 = arith.constant 0 : index
  %ones = arith.constant dense<1.0> : vector<128xf32>
  %own = "mgpu.alloc"() : () -> !shared
  "mgpu.store"(%ones, %own) : (vector<128xf32>, !shared) -> ()
  "mgpu.cluster_barrier"() : () -> ()
  %first = "mgpu.peer"(%own, %c0) : (!shared, index) -> !shared
  %v = "mgpu.load"(%first) : (!shared) -> vector<128xf32>
  "mgpu.store"(%v, %x) : (vector<128xf32>, memref<128xf32>) -> ()
  return
}"#,
    }
}

op! {
    /// Adds `amount` to a semaphore: one `i32` in global memory. Whoever awaits the sum sees all that this warpgroup
    /// did before.
    Signal = "mgpu.signal" {
        operands { semaphore: One Ref => UPDATES, amount: One I32 }
        attributes {}
        sync { Meets, Releases }
        results: Zero,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
func.func @done(%count: memref<i32>) attributes {mgpu.semantics = "warpgroup"} {
  %one = arith.constant 1 : i32
  "mgpu.signal"(%count, %one) : (memref<i32>, i32) -> ()
  return
}"#,
    }
}

op! {
    /// Waits until a semaphore holds `least` or more, as signed numbers. The blocks that signal it must be able to run
    /// meanwhile: they have lower numbers, or the whole grid fits on the GPU at once.
    Await = "mgpu.await" {
        operands { semaphore: One Ref => READS, least: One I32 }
        attributes {}
        sync { Acquires }
        results: Zero,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
func.func @in_turn(%turn: memref<i32>) attributes {mgpu.semantics = "warpgroup"} {
  %one = arith.constant 1 : i32
  %block = gpu.block_id x
  %mine = arith.index_cast %block : index to i32
  "mgpu.await"(%turn, %mine) : (memref<i32>, i32) -> ()
  "mgpu.signal"(%turn, %one) : (memref<i32>, i32) -> ()
  return
}"#,
    }
}

op! {
    /// Waits until the kernel before this one in the stream has ended. A kernel that holds this op may start earlier
    /// than that, and run up to it (programmatic dependent launch). The compiler adds another, with a remark, in front of
    /// any access to global memory that could come first. `mgpu.prefetch` is no access.
    ///
    /// With `early_reads`, the author vouches that the previous kernel writes nothing that this one reads first. Reads
    /// of the arguments that this kernel does not write then stay where they are.
    AwaitPreviousKernel = "mgpu.await_previous_kernel" {
        operands {}
        attributes { early_reads: Flag () }
        results: Zero,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
func.func @early(%x: memref<f32>) attributes {mgpu.semantics = "warpgroup"} {
  %one = arith.constant 1.0 : f32
  "mgpu.await_previous_kernel"() : () -> ()
  "mgpu.store"(%one, %x) : (f32, memref<f32>) -> ()
  return
}"#,
    }
}

op! {
    /// Lets the next kernel in the stream start, once every block has passed this op or ended, if that kernel holds an
    /// `mgpu.await_previous_kernel`.
    AdmitNextKernel = "mgpu.admit_next_kernel" {
        operands {}
        attributes {}
        results: Zero,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
func.func @generous() attributes {mgpu.semantics = "warpgroup"} {
  "mgpu.admit_next_kernel"() : () -> ()
  return
}"#,
    }
}

op! {
    /// The extent of the caller's grid on the axis `dim`, from 0 to 2, as an `index`. It belongs in a kernel with
    /// `mgpu.persistent`, where `gpu.block_id` and `gpu.grid_dim` are those of the hardware's launch.
    LogicalGrid = "mgpu.logical_grid" {
        operands {}
        attributes { dim: Required usize }
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
func.func @width(%x: memref<index>) attributes {mgpu.semantics = "warpgroup", mgpu.persistent} {
  %width = "mgpu.logical_grid"() {dim = 0} : () -> index
  "mgpu.store"(%width, %x) : (index, memref<index>) -> ()
  return
}"#,
    }
}

op! {
    /// Says that the ops after it in its block, with their regions, belong to this block of the caller's grid. Their
    /// faults, findings and profiles name that block. It is for kernels that are persistent or renumber their blocks, and
    /// has no effect on memory.
    EnterBlock = "mgpu.enter_block" {
        operands { x: One Index, y: One Index, z: One Index }
        attributes {}
        results: Zero,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
func.func @each() attributes {mgpu.semantics = "warpgroup", mgpu.persistent} {
  %c0 = arith.constant 0 : index
  %first = gpu.block_id x
  %step = gpu.grid_dim x
  %blocks = "mgpu.logical_grid"() {dim = 0} : () -> index
  scf.for %x = %first to %blocks step %step {
    "mgpu.enter_block"(%x, %c0, %c0) : (index, index, index) -> ()
    "mgpu.print"(%x) {format = "block {}"} : (index) -> ()
  }
  return
}"#,
    }
}
