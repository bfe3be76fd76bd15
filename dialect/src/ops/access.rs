//! Memory accesses: checked ones through views, and the raw ones that they lower to.

use crate::attributes::{AtomicKind, Ordering, Swizzle};

op! {
    /// The whole view, as a vector of its static shape; a scalar for rank 0. Elements outside read as `fill`, and
    /// are out of bounds without it.
    Load = "mgpu.load" {
        operands { view: One Ref => READS, fill: Optional Scalar }
        attributes {}
        placed { staged: Flag () }
        results: One,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
func.func @pad(%x: memref<?xf32>, %y: memref<128xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0.0 : f32
  %t = "mgpu.index"(%x, %c0) {dims = #mgpu.dims<tile>} : (memref<?xf32>, index) -> memref<128xf32>
  %v = "mgpu.load"(%t, %zero) : (memref<128xf32>, f32) -> vector<128xf32>
  "mgpu.store"(%v, %y) : (vector<128xf32>, memref<128xf32>) -> ()
  return
}"#,
    }
}

op! {
    /// Writes `value` to the whole view. Elements outside are skipped with `clip`, and are out of bounds without it.
    Store = "mgpu.store" {
        operands { value: One Data, view: One Ref => WRITES }
        attributes { clip: Flag () }
        results: Zero,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
func.func @ones(%y: memref<?xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %block = gpu.block_id x
  %ones = arith.constant dense<1.0> : vector<128xf32>
  %t = "mgpu.index"(%y, %block) {dims = #mgpu.dims<tile>} : (memref<?xf32>, index) -> memref<128xf32, strided<[1], offset: ?>>
  "mgpu.store"(%ones, %t) {clip} : (vector<128xf32>, memref<128xf32, strided<[1], offset: ?>>) -> ()
  return
}"#,
    }
}

op! {
    /// Combines each element of `value` into the view atomically, once, and gives the old contents. The scope is
    /// the whole GPU. `cas` takes `expected`, and compares bits. With `clip`, elements outside
    /// are skipped and give zero. Elements have 8 bits or more, and floats 16 or more. A warpgroup's atomics on one
    /// element keep their program order. The hardware has no atomic of 8 bits, so one of those rewrites
    /// the aligned four bytes around its element, and leaves the other three as they are.
    ///
    /// `order` is `#mgpu.order<relaxed>`, the default, or `acquire`, `release` or `acq_rel`. Whoever acquires an element
    /// sees all that was done before a release of it. That covers all accesses of the block, the warpgroup or the lane
    /// that runs the op.
    Atomic = "mgpu.atomic" {
        operands { value: One Data, view: One Ref => UPDATES, expected: Optional Data }
        attributes { kind: Required AtomicKind, clip: Flag (), order: Optional Ordering }
        results: One,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
func.func @histogram(%x: memref<256xi32>, %bins: memref<16xi32>) attributes {mgpu.semantics = "warpgroup"} {
  %ones = arith.constant dense<1> : vector<256xi32>
  %v = "mgpu.load"(%x) : (memref<256xi32>) -> vector<256xi32>
  %hit = "mgpu.index"(%bins, %v) {dims = #mgpu.dims<gather>}
      : (memref<16xi32>, vector<256xi32>) -> memref<256xi32, strided<[?], offset: ?>>
  %old = "mgpu.atomic"(%ones, %hit) {kind = #mgpu.atomic<add>}
      : (vector<256xi32>, memref<256xi32, strided<[?], offset: ?>>) -> vector<256xi32>
  return
}"#,
    }
}

op! {
    /// A buffer in the block's shared memory, of static shape and without a layout. With `private`, each warpgroup
    /// has a buffer of its own, whose memory is reused by liveness however many warpgroups there are. In a loop, each
    /// iteration gets a new buffer in the same memory, and a kernel that could tell is refused.
    ///
    /// With `over`, another buffer, it starts where that one does, or `at` bytes further: a multiple of 128. If both have
    /// the `tiling` 0, each reads the bytes that the other wrote. Otherwise a write to either leaves the other undefined,
    /// unless they do not overlap.
    ///
    /// `tiling` pins how it is stored: 0 for row-major order, or 16, 32, 64 or 128 for panels of that many bytes of
    /// each row, with the hardware's swizzle of that width. `allocate-shared` sets `offset`, in bytes, and for a
    /// buffer without a tiling a `swizzle` against bank conflicts.
    Alloc = "mgpu.alloc" {
        operands { over: Optional Ref }
        attributes { private: Flag (), tiling: Optional usize, offset: Optional usize, swizzle: Optional Swizzle, at: Optional usize }
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
!shared = memref<128xf32, #gpu.address_space<workgroup>>
func.func @staged(%x: memref<128xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %buffer = "mgpu.alloc"() : () -> !shared
  %v = "mgpu.load"(%x) : (memref<128xf32>) -> vector<128xf32>
  "mgpu.store"(%v, %buffer) : (vector<128xf32>, !shared) -> ()
  return
}"#,
    }
}

op! {
    /// One unchecked load of 1, 2, 4, 8 or 16 bytes, at `offset` bytes from `base` and aligned to its size. Its type is
    /// `i8`, `i16`, `i32`, or a vector of two or four `i32`. Where `predicate` is false nothing is read, and the result
    /// is `otherwise`; the two come together. `invariant` says that nothing writes this memory during the launch, and
    /// `peer` that the address is one in the shared memory of the whole cluster; it needs a predicate.
    Read = "mgpu.read" {
        operands { base: One Pointer => READS, offset: One Offset, predicate: Optional I1, otherwise: Optional Data }
        attributes { invariant: Flag (), peer: Flag () }
        results: One,
        regions: 0,
        level: Lane,
        pure: true,
        example: r#"
func.func @second(%x: memref<2xi32>, %y: memref<i32>) attributes {mgpu.semantics = "lane"} {
  %c4 = arith.constant 4 : index
  %p = "mgpu.address"(%x) : (memref<2xi32>) -> !llvm.ptr<1>
  %v = "mgpu.read"(%p, %c4) : (!llvm.ptr<1>, index) -> i32
  "mgpu.store"(%v, %y) : (i32, memref<i32>) -> ()
  return
}"#,
    }
}

op! {
    /// One unchecked store, with the types and alignment of `mgpu.read`. Where `predicate` is false nothing is written.
    Write = "mgpu.write" {
        operands { value: One Data, base: One Pointer => WRITES, offset: One Offset, predicate: Optional I1 }
        attributes { peer: Flag () }
        results: Zero,
        regions: 0,
        level: Lane,
        pure: false,
        example: r#"
func.func @seven(%x: memref<2xi32>) attributes {mgpu.semantics = "lane"} {
  %c4 = arith.constant 4 : index
  %seven = arith.constant 7 : i32
  %p = "mgpu.address"(%x) : (memref<2xi32>) -> !llvm.ptr<1>
  "mgpu.write"(%seven, %p, %c4) : (i32, !llvm.ptr<1>, index) -> ()
  return
}"#,
    }
}

op! {
    /// One unchecked `mgpu.atomic` on a scalar, at `offset` bytes from `base`. With `peer`, the address is one in the
    /// shared memory of the whole cluster, which includes the block's own, and the cluster is the scope.
    Update = "mgpu.update" {
        operands { value: One Scalar, base: One Pointer => UPDATES, offset: One Offset, expected: Optional Scalar }
        attributes { kind: Required AtomicKind, peer: Flag () }
        results: One,
        regions: 0,
        level: Lane,
        pure: false,
        example: r#"
func.func @count(%x: memref<i32>) attributes {mgpu.semantics = "lane"} {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1 : i32
  %p = "mgpu.address"(%x) : (memref<i32>) -> !llvm.ptr<1>
  %old = "mgpu.update"(%one, %p, %c0) {kind = #mgpu.atomic<add>} : (i32, !llvm.ptr<1>, index) -> i32
  return
}"#,
    }
}
