//! Reductions that upstream has no op for.

use crate::attributes::Combining;

op! {
    /// Reduces `value` over the lanes of a warp that `mask` names (default: all), and gives each of them the result.
    /// It takes every kind, on every type that the kind applies to, and vectors element by element.
    ///
    /// In place of a mask, `across` splits the warp into groups that all reduce at once: two lanes are in one group
    /// if their numbers differ only in these bits. So 7 makes groups of eight neighbours, and 24 groups of every eighth
    /// lane. All 32 lanes must then reach the op.
    Redux = "mgpu.redux" {
        operands { value: One Data, mask: Optional I32 }
        attributes { kind: Required Combining, across: Optional usize }
        results: One,
        regions: 0,
        level: Lane,
        pure: false,
        example: r#"
!cell = memref<i8, strided<[], offset: ?>>
func.func @smallest(%x: memref<128xi8>) attributes {mgpu.semantics = "lane"} {
  %thread = gpu.thread_id x
  %mine = "mgpu.index"(%x, %thread) {dims = #mgpu.dims<at>} : (memref<128xi8>, index) -> !cell
  %v = "mgpu.load"(%mine) : (!cell) -> i8
  %least = "mgpu.redux"(%v) {kind = #vector.kind<minsi>} : (i8) -> i8
  "mgpu.store"(%least, %mine) : (i8, !cell) -> ()
  return
}"#,
    }
}

op! {
    /// Reduces several vectors of one shape together along `axis`; vectors of rank 1 give scalars. The combiner takes
    /// one scalar of each, then another of each, ends in `mgpu.yield`, touches no memory, and is associative and
    /// commutative.
    Reduce = "mgpu.reduce" {
        operands { values: Many Vector }
        attributes { axis: Required usize }
        results: Many,
        regions: 1,
        level: Both,
        pure: true,
        example: r#"
func.func @row_max(%x: memref<4x200xf32>, %y: memref<4xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (memref<4x200xf32>) -> vector<4x200xf32>
  %max = "mgpu.reduce"(%v) ({
  ^bb0(%a: f32, %b: f32):
    %larger = arith.maximumf %a, %b : f32
    "mgpu.yield"(%larger) : (f32) -> ()
  }) {axis = 1} : (vector<4x200xf32>) -> vector<4xf32>
  "mgpu.store"(%max, %y) : (vector<4xf32>, memref<4xf32>) -> ()
  return
}"#,
    }
}

op! {
    /// Scans several vectors of one shape together along `axis`: each element of the results combines its own with all
    /// before it, or with `reverse` all after it. The combiner is as that of `mgpu.reduce`, but need not be commutative:
    /// its first scalars stand for the elements that the scan meets earlier.
    Scan = "mgpu.scan" {
        operands { values: Many Vector }
        attributes { axis: Required usize, reverse: Flag () }
        results: Many,
        regions: 1,
        level: Both,
        pure: true,
        example: r#"
// h[t] = a[t] * h[t - 1] + x[t]
func.func @recurrence(%a: memref<500xf32>, %x: memref<500xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %decay = "mgpu.load"(%a) : (memref<500xf32>) -> vector<500xf32>
  %input = "mgpu.load"(%x) : (memref<500xf32>) -> vector<500xf32>
  %product, %h = "mgpu.scan"(%decay, %input) ({
  ^bb0(%a1: f32, %h1: f32, %a2: f32, %h2: f32):
    %both = arith.mulf %a1, %a2 : f32
    %state = math.fma %h1, %a2, %h2 : f32
    "mgpu.yield"(%both, %state) : (f32, f32) -> ()
  }) {axis = 0} : (vector<500xf32>, vector<500xf32>) -> (vector<500xf32>, vector<500xf32>)
  "mgpu.store"(%h, %x) : (vector<500xf32>, memref<500xf32>) -> ()
  return
}"#,
    }
}
