//! Lane code within a warpgroup kernel.

use crate::attributes::LayoutName;

op! {
    /// Each lane runs the body on its own registers. Every operand and result has one layout, from which its type in
    /// the body follows. The body may hold `nvvm` ops and `llvm.inline_asm`; assembly is taken to touch every ref
    /// passed in.
    Inline = "mgpu.inline" {
        operands { operands: Many Any }
        attributes { arg_layouts: Required Vec<LayoutName>, result_layouts: Required Vec<LayoutName> }
        results: Many,
        regions: 1,
        level: Warpgroup,
        pure: false,
        example: r#"
func.func @double(%x: memref<512xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (memref<512xf32>) -> vector<512xf32>
  %twice = "mgpu.inline"(%v) ({
  ^bb0(%mine: vector<4xf32>):
    %sum = arith.addf %mine, %mine : vector<4xf32>
    "mgpu.yield"(%sum) : (vector<4xf32>) -> ()
  }) {arg_layouts = [#mgpu.strided<4>], result_layouts = [#mgpu.strided<4>]} : (vector<512xf32>) -> vector<512xf32>
  "mgpu.store"(%twice, %x) : (vector<512xf32>, memref<512xf32>) -> ()
  return
}"#,
    }
}

op! {
    /// Ends the region of an `mgpu` op, and gives its results.
    Yield = "mgpu.yield" {
        operands { values: Many Data }
        attributes {}
        results: Zero,
        regions: 0,
        level: Both,
        pure: false,
        example: r#"
func.func @nothing() attributes {mgpu.semantics = "warpgroup"} {
  "mgpu.inline"() ({
    "mgpu.yield"() : () -> ()
  }) {arg_layouts = [], result_layouts = []} : () -> ()
  return
}"#,
    }
}
