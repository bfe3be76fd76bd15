//! Named ranges, which the profiler times.

op! {
    /// Opens a range that the [profiler](profiling.md) times for each warpgroup, by its first lane. An
    /// `mgpu.end_range` later in the same block closes it. Ranges nest, and values pass in and out of them freely.
    /// Without `mgpu.profile` on the kernel, the two ops leave no code.
    BeginRange = "mgpu.begin_range" {
        operands {}
        attributes { name: Required String }
        results: Zero,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
func.func @copy(%x: memref<512xf32>, %y: memref<512xf32>) attributes {mgpu.semantics = "warpgroup", mgpu.profile} {
  "mgpu.begin_range"() {name = "load"} : () -> ()
  %v = "mgpu.load"(%x) : (memref<512xf32>) -> vector<512xf32>
  "mgpu.end_range"() : () -> ()
  "mgpu.store"(%v, %y) : (vector<512xf32>, memref<512xf32>) -> ()
  return
}"#,
    }
}

op! {
    /// Closes the innermost range that is open in its block.
    EndRange = "mgpu.end_range" {
        operands {}
        attributes {}
        results: Zero,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
func.func @meet() attributes {mgpu.semantics = "lane"} {
  "mgpu.begin_range"() {name = "barrier"} : () -> ()
  gpu.barrier
  "mgpu.end_range"() : () -> ()
  return
}"#,
    }
}
