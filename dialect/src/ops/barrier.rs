//! The warpgroups of a block, and waiting within one.

op! {
    /// The number of this warpgroup within its block, as an `index`.
    WarpgroupId = "mgpu.warpgroup_id" {
        operands {}
        attributes {}
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
!cell = memref<index, strided<[], offset: ?>>
func.func @who(%y: memref<2xindex>) attributes {mgpu.semantics = "warpgroup", mgpu.threads = 256} {
  %id = "mgpu.warpgroup_id"() : () -> index
  %mine = "mgpu.index"(%y, %id) {dims = #mgpu.dims<at>} : (memref<2xindex>, index) -> !cell
  "mgpu.store"(%id, %mine) : (index, !cell) -> ()
  return
}"#,
    }
}

op! {
    /// Waits for the 128 lanes of this warpgroup, and orders their memory accesses. `insert-barriers` places these in
    /// warpgroup code. The block must consist of whole warpgroups.
    WarpgroupBarrier = "mgpu.warpgroup_barrier" {
        operands {}
        attributes {}
        results: Zero,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
func.func @wait() attributes {mgpu.semantics = "lane", mgpu.threads = 256} {
  "mgpu.warpgroup_barrier"() : () -> ()
  return
}"#,
    }
}
