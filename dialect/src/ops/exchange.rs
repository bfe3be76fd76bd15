//! Moving the elements of a tile between lanes. The passes write these ops, and drop those that they find in their input.

op! {
    /// The same value, in the layout that its `mgpu.layout` names. With `from_owners`, only one lane's copy of each element
    /// is right, as after an atomic, and the other copies are made from it.
    /// With `factor` or `sum`, the result is the `a` or the first accumulator of products, in registers of its own. A frontend
    /// asks for a layout with `mgpu.pin`.
    Convert = "mgpu.convert" {
        operands { value: One Vector }
        attributes { from_owners: Flag (), factor: Flag (), sum: Flag () }
        results: One,
        regions: 0,
        level: Warpgroup,
        pure: true,
        example: r#"
func.func @converted(%x: memref<64x16xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (memref<64x16xf32>) -> vector<64x16xf32>
  %moved = "mgpu.convert"(%v) {mgpu.layout = #mgpu.wgmma} : (vector<64x16xf32>) -> vector<64x16xf32>
  "mgpu.store"(%moved, %x) : (vector<64x16xf32>, memref<64x16xf32>) -> ()
  return
}"#,
    }
}

op! {
    /// Keeps the registers of a product's `a` from other use up to here. It stands after a loop that does not change that
    /// `a` and has a product with another, to which ptxas would give the same registers.
    KeepFactor = "mgpu.keep_factor" {
        operands { factor: One Vector }
        attributes {}
        results: Zero,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
func.func @kept(%x: memref<64x16xf16>) attributes {mgpu.semantics = "warpgroup"} {
  %a = "mgpu.load"(%x) : (memref<64x16xf16>) -> vector<64x16xf16>
  "mgpu.keep_factor"(%a) : (vector<64x16xf16>) -> ()
  return
}"#,
    }
}

op! {
    /// Gives the next op its scratch space: a buffer for each exchange that it makes between warps, with a row of bytes for
    /// each warpgroup. In an exchange the lanes write, meet at a barrier, and read. One that is larger than its row takes
    /// several rounds.
    UseScratch = "mgpu.use_scratch" {
        operands { buffers: Many Ref => UPDATES }
        attributes {}
        sync { Meets }
        results: Zero,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
!scratch = memref<1x128xi8, #gpu.address_space<workgroup>>
func.func @total(%x: memref<512xf32>, %y: memref<f32>) attributes {mgpu.semantics = "warpgroup"} {
  %scratch = "mgpu.alloc"() : () -> !scratch
  %v = "mgpu.load"(%x) : (memref<512xf32>) -> vector<512xf32>
  "mgpu.use_scratch"(%scratch) : (!scratch) -> ()
  %sum = vector.reduction <add>, %v : vector<512xf32> into f32
  "mgpu.store"(%sum, %y) : (f32, memref<f32>) -> ()
  return
}"#,
    }
}
