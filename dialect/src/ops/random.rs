//! Counter-based random numbers.

op! {
    /// 32 random bits for each of `positions`, as `i32`, which depend on the operands alone. They are word `position % 4` of
    /// Philox 4x32-10 with the key `seed`, whose counter has `position / 4` in its lower half and `subsequence` in its
    /// upper. All three are unsigned `i64`. `subsequence` is a scalar, or has the shape of `positions`.
    ///
    /// Four neighbours along the last dimension share one evaluation where their positions are known to count up from a
    /// multiple of four, in one subsequence. Elsewhere each has its own, with a remark.
    Random = "mgpu.random" {
        operands { seed: One Scalar, subsequence: One Data, positions: One Data }
        attributes {}
        results: One,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
func.func @noise(%seed: i64, %y: memref<512xi32>) attributes {mgpu.semantics = "warpgroup"} {
  %zero = arith.constant 0 : i64
  %positions = "mgpu.iota"() {dim = 0} : () -> vector<512xi64>
  %bits = "mgpu.random"(%seed, %zero, %positions) : (i64, i64, vector<512xi64>) -> vector<512xi32>
  "mgpu.store"(%bits, %y) : (vector<512xi32>, memref<512xi32>) -> ()
  return
}"#,
    }
}
