//! Ops on values that upstream's `vector` and `arith` lack.

use crate::attributes::LayoutName;

op! {
    /// A vector of integers in which each element is its own coordinate along `dim`, wrapped to the element's width.
    Iota = "mgpu.iota" {
        operands {}
        attributes { dim: Required usize }
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
func.func @rows(%y: memref<8x64xi32>) attributes {mgpu.semantics = "warpgroup"} {
  %row = "mgpu.iota"() {dim = 0} : () -> vector<8x64xi32>
  "mgpu.store"(%row, %y) : (vector<8x64xi32>, memref<8x64xi32>) -> ()
  return
}"#,
    }
}

op! {
    /// Joins one or more vectors along `axis`. They agree in every other extent.
    Concat = "mgpu.concat" {
        operands { parts: Many Vector }
        attributes { axis: Required usize }
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
func.func @twice(%x: memref<100xf32>, %y: memref<200xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (memref<100xf32>) -> vector<100xf32>
  %both = "mgpu.concat"(%v, %v) {axis = 0} : (vector<100xf32>, vector<100xf32>) -> vector<200xf32>
  "mgpu.store"(%both, %y) : (vector<200xf32>, memref<200xf32>) -> ()
  return
}"#,
    }
}

op! {
    /// Element `j` of the result is element `positions[j]` of `source`, in each line along `axis` (default: 0). The two
    /// agree in every other extent, and positions are of type `index`. A position outside the source gives `fill`, and is
    /// out of bounds without it. Positions that follow from constants and `mgpu.iota` need no shared memory where the
    /// elements stay in their warps.
    Take = "mgpu.take" {
        operands { source: One Vector, positions: One Vector, fill: Optional Scalar }
        attributes { axis: Optional usize }
        results: One,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
func.func @permute(%x: memref<100xf32>, %order: memref<100xindex>) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (memref<100xf32>) -> vector<100xf32>
  %positions = "mgpu.load"(%order) : (memref<100xindex>) -> vector<100xindex>
  %permuted = "mgpu.take"(%v, %positions) : (vector<100xf32>, vector<100xindex>) -> vector<100xf32>
  "mgpu.store"(%permuted, %x) : (vector<100xf32>, memref<100xf32>) -> ()
  return
}"#,
    }
}

impl Take<'_> {
    /// The dimension along which the positions count.
    pub fn dim(self) -> usize {
        self.axis().unwrap_or(0)
    }
}

op! {
    /// The same value, held in `layout`. Inference adapts the ops around it, and converts where it cannot.
    Pin = "mgpu.pin" {
        operands { value: One Vector }
        attributes { layout: Required LayoutName }
        results: One,
        regions: 0,
        level: Warpgroup,
        pure: true,
        example: r#"
func.func @pinned(%x: memref<64x16xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (memref<64x16xf32>) -> vector<64x16xf32>
  %held = "mgpu.pin"(%v) {layout = #mgpu.wgmma} : (vector<64x16xf32>) -> vector<64x16xf32>
  "mgpu.store"(%held, %x) : (vector<64x16xf32>, memref<64x16xf32>) -> ()
  return
}"#,
    }
}

op! {
    /// `arith.truncf`, except that what is too large for the narrower float type, infinity included, becomes its
    /// largest finite value. NaN stays NaN.
    Saturate = "mgpu.saturate" {
        operands { value: One Data }
        attributes {}
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
func.func @to_fp8(%x: memref<512xf32>, %y: memref<512xf8E4M3FN>) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (memref<512xf32>) -> vector<512xf32>
  %narrow = "mgpu.saturate"(%v) : (vector<512xf32>) -> vector<512xf8E4M3FN>
  "mgpu.store"(%narrow, %y) : (vector<512xf8E4M3FN>, memref<512xf8E4M3FN>) -> ()
  return
}"#,
    }
}
