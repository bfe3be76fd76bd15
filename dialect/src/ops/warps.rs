//! Roles for the warps of one warpgroup.

use crate::ir::Op;

op! {
    /// Each of the warpgroup's four warps runs the body by itself, with its number as an `index`. The warps meet at the
    /// start and at the end. The body has scalars but no tiles, may use the values around it, and ends in an empty
    /// `mgpu.yield`. An access, a copy, an arrival or a signal in it is made once by each warp that gets there, and counts
    /// as a warpgroup's would. [pipelines.md](pipelines.md#roles-for-warps) has the rules.
    EachWarp = "mgpu.each_warp" {
        operands {}
        attributes {}
        sync { Meets }
        results: Zero,
        regions: 1,
        level: Warpgroup,
        pure: false,
        example: r#"
!cell = memref<index, strided<[], offset: ?>>
func.func @numbers(%y: memref<4xindex>) attributes {mgpu.semantics = "warpgroup"} {
  "mgpu.each_warp"() ({
  ^bb0(%warp: index):
    %mine = "mgpu.index"(%y, %warp) {dims = #mgpu.dims<at>} : (memref<4xindex>, index) -> !cell
    "mgpu.store"(%warp, %mine) : (index, !cell) -> ()
    "mgpu.yield"() : () -> ()
  }) : () -> ()
  return
}"#,
    }
}

impl EachWarp<'_> {
    /// Whether `op` stands in the body of one.
    pub fn holds(op: Op<'_>) -> bool {
        op.ancestors().any(|outer| outer.name() == Self::NAME)
    }
}
