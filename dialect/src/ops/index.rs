//! Views of refs.

use crate::attributes::{Dims, IndexerPattern};

op! {
    /// A view of `source`. `dims` has one entry for each of its dimensions, and each entry takes its operands in order:
    /// `all` none; `at` a position; `slice` a start, a step and, where the result's extent is `?`, a length; `tile` a
    /// tile number; `gather` a vector of positions, of rank 1 and any integer type but `i1`, read as signed.
    ///
    /// A view may overhang. An element is inside if it lies within every view of its chain. With `part`, the result is one
    /// of several parts in which all of `source` is accessed: none of its elements is inside unless all of those are, so
    /// the parts fault as the whole would.
    Index = "mgpu.index" {
        operands { source: One Ref, indices: Many Data }
        attributes { dims: Required Dims, part: Flag () }
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
func.func @every_other(%x: memref<256xf32>, %y: memref<128xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %c2 = arith.constant 2 : index
  %even = "mgpu.index"(%x, %c0, %c2) {dims = #mgpu.dims<slice>}
      : (memref<256xf32>, index, index) -> memref<128xf32, strided<[2]>>
  %v = "mgpu.load"(%even) : (memref<128xf32, strided<[2]>>) -> vector<128xf32>
  "mgpu.store"(%v, %y) : (vector<128xf32>, memref<128xf32>) -> ()
  return
}"#,
    }
}

op! {
    /// The elements of `source`, in row-major order, under another shape. Dimensions that are `?` are kept as they are
    /// and in order; between them, static dimensions are split and merged. Merging needs strides that provably make
    /// the dimensions one run. Between dense types, any leading dimensions can also become one `?`, as from
    /// `memref<?x?x8xf32>` to `memref<?x8xf32>`. Those may not overhang.
    ///
    /// Dimensions that are split or merged may overhang only by whole steps of the first of them, in both shapes. Any
    /// other overhang makes an access out of bounds, even with `fill` or `clip`.
    Reshape = "mgpu.reshape" {
        operands { source: One Ref }
        attributes {}
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
func.func @pairs(%x: memref<256xf32>, %y: memref<128x2xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %pairs = "mgpu.reshape"(%x) : (memref<256xf32>) -> memref<128x2xf32>
  %v = "mgpu.load"(%pairs) : (memref<128x2xf32>) -> vector<128x2xf32>
  "mgpu.store"(%v, %y) : (vector<128x2xf32>, memref<128x2xf32>) -> ()
  return
}"#,
    }
}

op! {
    /// The bytes of `source` as elements of another type. If their size differs, the last dimension is rescaled, and must
    /// have stride 1 and not be gathered. For larger elements, the array, the view and each of its rows must start at a
    /// multiple of their size, and rows must consist of whole ones. What types do not settle is checked at run time: a
    /// view that fails is a fault, and has no element inside.
    Reinterpret = "mgpu.reinterpret" {
        operands { source: One Ref }
        attributes {}
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
func.func @words(%x: memref<512xi8>, %y: memref<128xi32>) attributes {mgpu.semantics = "warpgroup"} {
  %words = "mgpu.reinterpret"(%x) : (memref<512xi8>) -> memref<128xi32>
  %v = "mgpu.load"(%words) : (memref<128xi32>) -> vector<128xi32>
  "mgpu.store"(%v, %y) : (vector<128xi32>, memref<128xi32>) -> ()
  return
}"#,
    }
}

op! {
    /// Whether `address` is a multiple of `bytes`, a power of two, as an `i1`.
    IsAligned = "mgpu.is_aligned" {
        operands { address: One Pointer }
        attributes { bytes: Required usize }
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
func.func @check(%x: memref<512xi8>) attributes {mgpu.semantics = "warpgroup"} {
  %p = "mgpu.address"(%x) : (memref<512xi8>) -> !llvm.ptr<1>
  %aligned = "mgpu.is_aligned"(%p) {bytes = 4} : (!llvm.ptr<1>) -> i1
  cf.assert %aligned, "x is not aligned"
  return
}"#,
    }
}

op! {
    /// A whole chain of views as one indexer: what `merge-indexers` leaves. `root` is a kernel argument, an
    /// `mgpu.alloc`, or a pointer, which counts as one dense dimension. Each `?` of the indexer takes the next operand.
    ///
    /// Its maker vouches that the elements it calls inside lie within the root.
    View = "mgpu.view" {
        operands { root: One RefOrPointer, values: Many Data }
        attributes { indexer: Required IndexerPattern }
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
func.func @reversed(%x: memref<128xf32>, %y: memref<128xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %r = "mgpu.view"(%x) {indexer = #mgpu.indexer<start<127>, dim<axis<0>, extent<128>, step<-1>, inside<0, 128>>>}
      : (memref<128xf32>) -> memref<128xf32, strided<[?], offset: ?>>
  %v = "mgpu.load"(%r) : (memref<128xf32, strided<[?], offset: ?>>) -> vector<128xf32>
  "mgpu.store"(%v, %y) : (vector<128xf32>, memref<128xf32>) -> ()
  return
}"#,
    }
}

op! {
    /// The stride of dimension `dim` of `source`, in elements, as an `index`.
    Stride = "mgpu.stride" {
        operands { source: One Ref }
        attributes { dim: Required usize }
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
func.func @pitch(%x: memref<?x?xf32>, %y: memref<index>) attributes {mgpu.semantics = "warpgroup"} {
  %pitch = "mgpu.stride"(%x) {dim = 0} : (memref<?x?xf32>) -> index
  "mgpu.store"(%pitch, %y) : (index, memref<index>) -> ()
  return
}"#,
    }
}

op! {
    /// The address of element `(0, ..., 0)` of `source`, for assembly: an `!llvm.ptr<1>` into global memory, or an
    /// `!llvm.ptr<3>` into shared memory. A shared buffer whose address is taken is stored in plain row-major order.
    Address = "mgpu.address" {
        operands { source: One Ref }
        attributes {}
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
func.func @count(%x: memref<i32>) attributes {mgpu.semantics = "lane"} {
  %p = "mgpu.address"(%x) : (memref<i32>) -> !llvm.ptr<1>
  llvm.inline_asm "red.global.add.u32 [$0], 1;", "l" %p : (!llvm.ptr<1>) -> ()
  return
}"#,
    }
}

impl Reshape<'_> {
    /// How many leading dimensions of a dense source become the result's first, where that is `?` and the others stay.
    pub fn merged_leading(self) -> Option<usize> {
        let (from, to) = (self.source().ty().as_ref()?, self.0.result(0).ty().as_ref()?);
        let leading = from.extents.strip_suffix(to.extents.strip_prefix(&[None])?)?;
        (from.row_major && to.row_major && leading.contains(&None)).then_some(leading.len())
    }
}
