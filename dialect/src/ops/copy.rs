//! Copies between global and shared memory, and the TMA ops that `select-hardware` makes of them.

use crate::attributes::{AtomicKind, ClusterAxes};

op! {
    /// A load and a store between global and shared memory, complete when the op ends.
    Copy = "mgpu.copy" {
        operands { from: One Ref => READS, to: One Ref => WRITES, fill: Optional Scalar }
        attributes { clip: Flag () }
        placed { staged: Flag () }
        results: Zero,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
!shared = memref<64x64xf16, #gpu.address_space<workgroup>>
func.func @through_shared(%x: memref<64x64xf16>, %y: memref<64x64xf16>) attributes {mgpu.semantics = "warpgroup"} {
  %buffer = "mgpu.alloc"() : () -> !shared
  "mgpu.copy"(%x, %buffer) : (memref<64x64xf16>, !shared) -> ()
  "mgpu.copy"(%buffer, %y) : (!shared, memref<64x64xf16>) -> ()
  return
}"#,
    }
}

op! {
    /// Starts a copy from global to shared memory. When it is complete, that is one arrival on barrier `index`.
    /// Neither view may be touched until a wait has seen it. Any views will do: what TMA cannot copy goes
    /// by `cp.async` or by ordinary accesses, with a remark.
    ///
    /// `multicast` names an axis of the cluster, from 0 to 2, or a list of them. All blocks that differ only along those
    /// then make the same copy, and each fetches only a part for all of them; so the target must be free in all of them.
    AsyncLoad = "mgpu.async_load" {
        operands { from: One Ref => READS, to: One Ref => WRITES, barriers: One Barriers, index: One Index, fill: Optional Scalar }
        attributes { multicast: Optional ClusterAxes }
        results: Zero,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
!shared = memref<64x64xf16, #gpu.address_space<workgroup>>
func.func @fetch(%x: memref<64x64xf16>) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %buffer = "mgpu.alloc"() : () -> !shared
  %full = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<1>
  "mgpu.async_load"(%x, %buffer, %full, %c0) : (memref<64x64xf16>, !shared, !mgpu.barriers<1>, index) -> ()
  "mgpu.wait"(%full, %c0) : (!mgpu.barriers<1>, index) -> ()
  return
}"#,
    }
}

op! {
    /// Starts a copy from shared to global memory; with `reduce`, one that combines each element into the target
    /// atomically, by any kind but `exchange` and `cas`. `mgpu.wait_stores` waits for it, and so does the kernel's end.
    /// Such stores are atomic towards each other, but race with an `mgpu.atomic` that nothing orders.
    ///
    /// The store joins the open group of stores and closes it. With `open` it leaves the group open, for a later store or
    /// `mgpu.commit_stores` to close.
    AsyncStore = "mgpu.async_store" {
        operands { from: One Ref => READS, to: One Ref => WRITES }
        attributes { clip: Flag (), reduce: Optional AtomicKind, open: Flag () }
        results: Zero,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
!shared = memref<8x64xf32, #gpu.address_space<workgroup>>
func.func @add_ones(%y: memref<8x64xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %ones = arith.constant dense<1.0> : vector<8x64xf32>
  %buffer = "mgpu.alloc"() : () -> !shared
  "mgpu.store"(%ones, %buffer) : (vector<8x64xf32>, !shared) -> ()
  "mgpu.async_store"(%buffer, %y) {reduce = #mgpu.atomic<add>} : (!shared, memref<8x64xf32>) -> ()
  return
}"#,
    }
}

op! {
    /// Waits until all but the latest `pending` closed groups of this warpgroup's stores are complete; with `sources`,
    /// only until their shared memory may be written again. It never waits for the open group.
    WaitStores = "mgpu.wait_stores" {
        operands {}
        attributes { pending: Required usize, sources: Flag () }
        sync { Completes(Store) }
        results: Zero,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
func.func @drain() attributes {mgpu.semantics = "warpgroup"} {
  "mgpu.wait_stores"() {pending = 0} : () -> ()
  return
}"#,
    }
}

op! {
    /// A hint to bring a view of global memory into the L2 cache. It never faults. Where TMA could not copy the
    /// view, the lanes prefetch rows of odd pitch, and other views are left alone.
    Prefetch = "mgpu.prefetch" {
        operands { view: One Ref }
        attributes {}
        results: Zero,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
func.func @soon(%x: memref<64x64xf16>) attributes {mgpu.semantics = "warpgroup"} {
  "mgpu.prefetch"(%x) : (memref<64x64xf16>) -> ()
  return
}"#,
    }
}

op! {
    /// The address, as an `i64`, of a descriptor of a tensor within the kernel argument `root`, which the runtime builds
    /// for each launch. `numbers` are its offset from the first element, and then an extent and a stride for each entry of
    /// `box_extents`, innermost first; all are in elements, and are computed from the kernel's arguments alone. An array of
    /// `i4` counts as one of bytes, each of two neighbours along the first entry, also for the coordinates of a copy.
    TensorMap = "mgpu.tensor_map" {
        operands { root: One Ref, numbers: Many Index }
        attributes { box_extents: Required Vec<usize>, swizzle_bytes: Required usize }
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
func.func @describe(%x: memref<1024xf32>) attributes {mgpu.semantics = "lane"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 1024 : index
  %map = "mgpu.tensor_map"(%x, %c0, %n, %c1) {box_extents = [256], swizzle_bytes = 0}
      : (memref<1024xf32>, index, index, index) -> i64
  llvm.inline_asm "prefetch.tensormap [$0];", "l" %map : (i64) -> ()
  return
}"#,
    }
}

impl TensorMap<'_> {
    /// How many of the array's elements make one of the map's.
    pub fn packed(self) -> i64 {
        (8 / i64::from(self.root().element().stored_bits())).max(1)
    }

    /// The extents of a box, in the array's elements.
    pub fn box_elements(self) -> Vec<i64> {
        let factors = [self.packed()].into_iter().chain(std::iter::repeat(1));
        self.box_extents().into_iter().zip(factors).map(|(extent, factor)| extent as i64 * factor).collect()
    }
}

op! {
    /// TMA's part of `mgpu.async_load`: it adds its bytes to those that the barrier expects, and does not
    /// arrive. `coordinates` place `from` in the tensor of `map`, and `axes` gives each view dimension's place among
    /// them. Its maker vouches that the hardware can do it.
    ///
    /// `warp` is the warp of the warpgroup that starts it.
    TmaLoad = "mgpu.tma_load" {
        operands {
            from: One Ref => READS, to: One Ref => WRITES, barriers: One Barriers, index: One Index, map: One Scalar,
            coordinates: Many Index,
        }
        attributes { axes: Required Vec<usize>, fills: Flag (), multicast: Optional ClusterAxes }
        placed { warp: Optional usize }
        sync { Starts(Load) }
        results: Zero,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
!shared = memref<256xf32, #gpu.address_space<workgroup>>
func.func @fetch(%x: memref<256xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 256 : index
  %buffer = "mgpu.alloc"() {tiling = 0} : () -> !shared
  %full = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<1>
  %map = "mgpu.tensor_map"(%x, %c0, %n, %c1) {box_extents = [256], swizzle_bytes = 0}
      : (memref<256xf32>, index, index, index) -> i64
  "mgpu.tma_load"(%x, %buffer, %full, %c0, %map, %c0) {axes = [0]}
      : (memref<256xf32>, !shared, !mgpu.barriers<1>, index, i64, index) -> ()
  "mgpu.arrive"(%full, %c0) : (!mgpu.barriers<1>, index) -> ()
  "mgpu.wait"(%full, %c0) : (!mgpu.barriers<1>, index) -> ()
  return
}"#,
    }
}

op! {
    /// TMA's part of `mgpu.async_store`, described as for `mgpu.tma_load`.
    TmaStore = "mgpu.tma_store" {
        operands { from: One Ref => READS, to: One Ref => WRITES, map: One Scalar, coordinates: Many Index }
        attributes { axes: Required Vec<usize>, clip: Flag (), reduce: Optional AtomicKind }
        sync { Starts(Store) }
        results: Zero,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
!shared = memref<256xf32, #gpu.address_space<workgroup>>
func.func @ones(%y: memref<256xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 256 : index
  %ones = arith.constant dense<1.0> : vector<256xf32>
  %buffer = "mgpu.alloc"() {tiling = 0} : () -> !shared
  "mgpu.store"(%ones, %buffer) : (vector<256xf32>, !shared) -> ()
  %map = "mgpu.tensor_map"(%y, %c0, %n, %c1) {box_extents = [256], swizzle_bytes = 0}
      : (memref<256xf32>, index, index, index) -> i64
  "mgpu.tma_store"(%buffer, %y, %map, %c0) {axes = [0]} : (!shared, memref<256xf32>, i64, index) -> ()
  "mgpu.commit_stores"() : () -> ()
  return
}"#,
    }
}

op! {
    /// TMA's part of `mgpu.prefetch`, described as for `mgpu.tma_load`.
    TmaPrefetch = "mgpu.tma_prefetch" {
        operands { view: One Ref, map: One Scalar, coordinates: Many Index }
        attributes { axes: Required Vec<usize> }
        results: Zero,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
func.func @soon(%x: memref<256xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %n = arith.constant 256 : index
  %map = "mgpu.tensor_map"(%x, %c0, %n, %c1) {box_extents = [256], swizzle_bytes = 0}
      : (memref<256xf32>, index, index, index) -> i64
  "mgpu.tma_prefetch"(%x, %map, %c0) {axes = [0]} : (memref<256xf32>, i64, index) -> ()
  return
}"#,
    }
}

op! {
    /// Closes the open group of stores, which `mgpu.wait_stores` counts from then on, even if it is empty. The group holds
    /// each `mgpu.async_store`, `mgpu.tma_store` and fallback since the last group was closed.
    CommitStores = "mgpu.commit_stores" {
        operands {}
        attributes {}
        results: Zero,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
func.func @nothing() attributes {mgpu.semantics = "warpgroup"} {
  "mgpu.commit_stores"() : () -> ()
  return
}"#,
    }
}

op! {
    /// The lanes' part of a copy from global to shared memory that TMA does not make: it starts `cp.async` where the
    /// views allow, and otherwise loads and stores. With `fills`, elements outside `from` read as `fill`, or else as zero.
    /// Neither view may be touched until `mgpu.end_copies` has seen to it.
    LaneCopy = "mgpu.lane_copy" {
        operands { from: One Ref => READS, to: One Ref => WRITES, fill: Optional Scalar }
        attributes { fills: Flag (), clip: Flag () }
        sync { Starts(LaneCopy) }
        results: Zero,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
!shared = memref<512xf32, #gpu.address_space<workgroup>>
func.func @fetch(%x: memref<512xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %buffer = "mgpu.alloc"() : () -> !shared
  "mgpu.lane_copy"(%x, %buffer) : (memref<512xf32>, !shared) -> ()
  "mgpu.end_copies"() : () -> ()
  return
}"#,
    }
}

op! {
    /// Waits for this warpgroup's `mgpu.lane_copy` ops. With a barrier it does not wait, but keeps the barrier's
    /// present phase from ending before they have; the warpgroup must then arrive there.
    EndCopies = "mgpu.end_copies" {
        operands { barriers: Optional Barriers, index: Optional Index }
        attributes {}
        sync { Completes(LaneCopy) }
        results: Zero,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
func.func @nothing() attributes {mgpu.semantics = "warpgroup"} {
  "mgpu.end_copies"() : () -> ()
  return
}"#,
    }
}

op! {
    /// The accesses from here to the next `mgpu.end_fallback` are those of an asynchronous copy that fell back: a load
    /// that arrives on barrier `index`, or without one, a store. The simulator then asks for the copy's wait, and with
    /// `multicast` that the target is free in all blocks along those axes. On a GPU it does nothing.
    BeginFallback = "mgpu.begin_fallback" {
        operands { barriers: Optional Barriers, index: Optional Index }
        attributes { multicast: Optional ClusterAxes }
        results: Zero,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
!shared = memref<5xf32, #gpu.address_space<workgroup>>
func.func @fetch(%x: memref<5xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %buffer = "mgpu.alloc"() : () -> !shared
  %full = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<1>
  "mgpu.begin_fallback"(%full, %c0) : (!mgpu.barriers<1>, index) -> ()
  %v = "mgpu.load"(%x) : (memref<5xf32>) -> vector<5xf32>
  "mgpu.store"(%v, %buffer) : (vector<5xf32>, !shared) -> ()
  "mgpu.end_fallback"() : () -> ()
  "mgpu.arrive"(%full, %c0) : (!mgpu.barriers<1>, index) -> ()
  "mgpu.wait"(%full, %c0) : (!mgpu.barriers<1>, index) -> ()
  return
}"#,
    }
}

op! {
    /// Ends what `mgpu.begin_fallback` began.
    EndFallback = "mgpu.end_fallback" {
        operands {}
        attributes {}
        results: Zero,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
func.func @nothing() attributes {mgpu.semantics = "warpgroup"} {
  "mgpu.begin_fallback"() : () -> ()
  "mgpu.end_fallback"() : () -> ()
  "mgpu.commit_stores"() : () -> ()
  return
}"#,
    }
}
