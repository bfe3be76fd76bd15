//! Sorting, and the network that it becomes.

op! {
    /// Sorts the first of `values`, the keys, along `axis`, and moves the elements of the others with them. All have one
    /// shape. Equal keys keep their order, also with `descending`. Integers are signed unless `unsigned` is set or they
    /// are `i1`. NaN is greater than every number, and the two zeros are equal.
    ///
    /// The results may be shorter along `axis`, and then hold the first elements only, which is far cheaper. So top-k is a
    /// descending sort that carries an `mgpu.iota`. Their extent along `axis` is at most 16384. In lane code
    /// each thread sorts its own vectors, in time that grows with the square of their length.
    Sort = "mgpu.sort" {
        operands { values: Many Vector }
        attributes { axis: Required usize, descending: Flag (), unsigned: Flag () }
        results: Many,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
func.func @top_5(%x: memref<4x200xf32>, %y: memref<4x5xi32>) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (memref<4x200xf32>) -> vector<4x200xf32>
  %column = "mgpu.iota"() {dim = 1} : () -> vector<4x200xi32>
  %largest, %where = "mgpu.sort"(%v, %column) {axis = 1, descending}
      : (vector<4x200xf32>, vector<4x200xi32>) -> (vector<4x5xf32>, vector<4x5xi32>)
  "mgpu.store"(%where, %y) : (vector<4x5xi32>, memref<4x5xi32>) -> ()
  return
}"#,
    }
}

impl Sort<'_> {
    /// A longer line would not fit the registers of the one warpgroup that sorts it.
    pub const MAX_COUNT: i64 = 16384;
}

op! {
    /// What `mgpu-expand-sorts` makes of `mgpu.sort`: a sorting network on unsigned numbers of one or more `words`, each
    /// an `i32` or an `i64`, the most significant first. The results are the least numbers of each line along `axis`, in
    /// order. Both extents along it are powers of two.
    BitonicSort = "mgpu.bitonic_sort" {
        operands { words: Many Vector }
        attributes { axis: Required usize }
        results: Many,
        regions: 0,
        level: Both,
        pure: true,
        example: r#"
func.func @least_8(%x: memref<256xi32>, %y: memref<8xi32>) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (memref<256xi32>) -> vector<256xi32>
  %least = "mgpu.bitonic_sort"(%v) {axis = 0} : (vector<256xi32>) -> vector<8xi32>
  "mgpu.store"(%least, %y) : (vector<8xi32>, memref<8xi32>) -> ()
  return
}"#,
    }
}
