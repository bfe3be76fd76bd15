//! The tensor cores.

op! {
    /// Starts `accumulator + a * b` on the tensor cores, for `a` of M x K, `b` of K x N and an accumulator of M x N.
    /// `b` is a view of shared memory, and `a` is one too, or a vector. M is a multiple of 64, N of 8, and K of as many
    /// elements as fill 32 bytes.
    ///
    /// The operands are both `f16`, both `bf16`, both `f32` or of either fp8 type, with an accumulator of
    /// `f32`; or both `i8`, signed unless marked, with one of `i32`. Sums of fp8 products keep only about 14 bits.
    /// Products of `f16` or fp8 may have an accumulator of `f16`, which takes half the registers and is less precise.
    ///
    /// Operands of `f32` are rounded to the nearest tf32, for which views are copied and the product is waited for. With
    /// `truncate` they are read in place, and the hardware ignores their low 13 bits.
    ///
    /// The result is in flight: it may only be the accumulator of another `mgpu.wgmma`, pass through `scf` ops, or go to
    /// `mgpu.wgmma_wait`. The operands must not be written until then. Any views will do: one that the hardware cannot
    /// read in place is copied first, with a remark.
    ///
    /// Where `predicate` is false, nothing is read and the result is the accumulator. Waits still count the product.
    Wgmma = "mgpu.wgmma" {
        operands { a: One RefOrVector => READS, b: One Ref => READS, accumulator: One Vector, predicate: Optional I1 }
        attributes { a_unsigned: Flag (), b_unsigned: Flag (), truncate: Flag () }
        sync { Starts(Product) }
        results: One,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
!shared = memref<64x64xf16, #gpu.address_space<workgroup>>
func.func @square(%x: memref<64x64xf16>, %y: memref<64x64xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %zeros = arith.constant dense<0.0> : vector<64x64xf32>
  %a = "mgpu.alloc"() : () -> !shared
  "mgpu.copy"(%x, %a) : (memref<64x64xf16>, !shared) -> ()
  %flying = "mgpu.wgmma"(%a, %a, %zeros) : (!shared, !shared, vector<64x64xf32>) -> vector<64x64xf32>
  %product = "mgpu.wgmma_wait"(%flying) {pending = 0} : (vector<64x64xf32>) -> vector<64x64xf32>
  "mgpu.store"(%product, %y) : (vector<64x64xf32>, memref<64x64xf32>) -> ()
  return
}"#,
    }
}

op! {
    /// Waits until all but the latest `pending` `mgpu.wgmma` ops of this warpgroup are complete, and gives back
    /// `accumulators`, which must be among the complete ones, as ordinary values.
    ///
    /// The compiler lowers `pending` if on some paths an accumulator would stay in flight, and refuses the wait if it would on
    /// all. An `implied` wait has nothing left to wait for. An `overlapped` one is kept below the arithmetic in front of it.
    WgmmaWait = "mgpu.wgmma_wait" {
        operands { accumulators: Many Vector }
        attributes { pending: Required usize }
        placed { implied: Flag (), overlapped: Flag () }
        sync { Completes(Product) }
        results: Many,
        regions: 0,
        level: Warpgroup,
        pure: false,
        example: r#"
func.func @all_but_one() attributes {mgpu.semantics = "warpgroup"} {
  "mgpu.wgmma_wait"() {pending = 1} : () -> ()
  return
}"#,
    }
}
