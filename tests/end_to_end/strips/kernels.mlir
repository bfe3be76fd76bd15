// Each kernel has more than one warpgroup's registers hold, and is pinned to one, which keeps the arrays small.
!row = memref<?xi32>
!matrix = memref<?x?xi32>
!long = memref<32768xi32, strided<[?], offset: ?>>
!odd = memref<32771xi32, strided<[?], offset: ?>>
!wide = memref<4x9000xi32, strided<[?, ?], offset: ?>>
!square = memref<192x192xi32, strided<[?, ?], offset: ?>>
!l = vector<32768xi32>
!o = vector<32771xi32>
!w = vector<4x9000xi32>
!s = vector<192x192xi32>

// y = x - max(x) + (max(x) + sum(x - max(x))) + position. The length is prime, so the last strip is short.
func.func @normalise(%x: !row, %y: !row) attributes {mgpu.semantics = "block", mgpu.plan = {warpgroups = 1}} {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i32
  %from = "mgpu.index"(%x, %c0) {dims = #mgpu.dims<tile>} : (!row, index) -> !odd
  %v = "mgpu.load"(%from, %zero) : (!odd, i32) -> !o
  %top = vector.reduction <maxsi>, %v : !o into i32
  %tops = vector.broadcast %top : i32 to !o
  %low = arith.subi %v, %tops : !o
  %sum = vector.reduction <add>, %low, %top : !o into i32
  %sums = vector.broadcast %sum : i32 to !o
  %at = "mgpu.iota"() {dim = 0} : () -> !o
  %moved = arith.addi %low, %sums : !o
  %out = arith.addi %moved, %at : !o
  %to = "mgpu.index"(%y, %c0) {dims = #mgpu.dims<tile>} : (!row, index) -> !odd
  "mgpu.store"(%out, %to) {clip} : (!o, !odd) -> ()
  return
}

// x += x, and then y = x + sum(x). The store to x has to wait for the last strips that load it.
func.func @in_place(%x: !row, %y: !row) attributes {mgpu.semantics = "block", mgpu.plan = {warpgroups = 1}} {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i32
  %from = "mgpu.index"(%x, %c0) {dims = #mgpu.dims<tile>} : (!row, index) -> !long
  %v = "mgpu.load"(%from, %zero) : (!long, i32) -> !l
  %twice = arith.addi %v, %v : !l
  "mgpu.store"(%twice, %from) {clip} : (!l, !long) -> ()
  %sum = vector.reduction <add>, %twice : !l into i32
  %sums = vector.broadcast %sum : i32 to !l
  %out = arith.addi %twice, %sums : !l
  %to = "mgpu.index"(%y, %c0) {dims = #mgpu.dims<tile>} : (!row, index) -> !long
  "mgpu.store"(%out, %to) {clip} : (!l, !long) -> ()
  return
}

// x[1:] = x[:-1], where a strip would overwrite the first element of the next.
func.func @shifted(%x: !row) attributes {mgpu.semantics = "block", mgpu.plan = {warpgroups = 1}} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i32
  %from = "mgpu.index"(%x, %c0) {dims = #mgpu.dims<tile>} : (!row, index) -> !long
  %v = "mgpu.load"(%from, %zero) : (!long, i32) -> !l
  %to = "mgpu.index"(%x, %c1, %c1) {dims = #mgpu.dims<slice>} : (!row, index, index) -> !long
  "mgpu.store"(%v, %to) {clip} : (!l, !long) -> ()
  return
}

// y = x + sum(x), with neither a fill nor a clip.
func.func @unguarded(%x: !row, %y: !row) attributes {mgpu.semantics = "block", mgpu.plan = {warpgroups = 1}} {
  %block = gpu.block_id x
  %from = "mgpu.index"(%x, %block) {dims = #mgpu.dims<tile>} : (!row, index) -> !long
  %v = "mgpu.load"(%from) : (!long) -> !l
  %sum = vector.reduction <add>, %v : !l into i32
  %sums = vector.broadcast %sum : i32 to !l
  %out = arith.addi %v, %sums : !l
  %to = "mgpu.index"(%y, %block) {dims = #mgpu.dims<tile>} : (!row, index) -> !long
  "mgpu.store"(%out, %to) : (!l, !long) -> ()
  return
}

// y = the inclusive sums of x, plus the exclusive maxima from 3 on.
func.func @scans(%x: !row, %y: !row) attributes {mgpu.semantics = "block", mgpu.plan = {warpgroups = 1}} {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i32
  %from = "mgpu.index"(%x, %c0) {dims = #mgpu.dims<tile>} : (!row, index) -> !odd
  %v = "mgpu.load"(%from, %zero) : (!odd, i32) -> !o
  %three = arith.constant dense<3> : vector<i32>
  %sums, %0 = vector.scan <add>, %v, %three {inclusive = true, reduction_dim = 0 : i64} : !o, vector<i32>
  %tops, %1 = vector.scan <maxsi>, %v, %three {inclusive = false, reduction_dim = 0 : i64} : !o, vector<i32>
  %out = arith.addi %sums, %tops : !o
  %to = "mgpu.index"(%y, %c0) {dims = #mgpu.dims<tile>} : (!row, index) -> !odd
  "mgpu.store"(%out, %to) {clip} : (!o, !odd) -> ()
  return
}

// y = the greatest of x, its first position, and the sum of squares.
func.func @argmax(%x: !row, %y: memref<3xi32>) attributes {mgpu.semantics = "block", mgpu.plan = {warpgroups = 1}} {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i32
  %from = "mgpu.index"(%x, %c0) {dims = #mgpu.dims<tile>} : (!row, index) -> !odd
  %v = "mgpu.load"(%from, %zero) : (!odd, i32) -> !o
  %at = "mgpu.iota"() {dim = 0} : () -> !o
  %best:2 = "mgpu.reduce"(%v, %at) ({
  ^bb0(%a: i32, %i: i32, %b: i32, %j: i32):
    %top = arith.maxsi %a, %b : i32
    %ties = arith.cmpi eq, %a, %b : i32
    %wins = arith.cmpi sgt, %a, %b : i32
    %first = arith.minsi %i, %j : i32
    %winner = arith.select %wins, %i, %j : i32
    %where = arith.select %ties, %first, %winner : i32
    "mgpu.yield"(%top, %where) : (i32, i32) -> ()
  }) {axis = 0} : (!o, !o) -> (i32, i32)
  %dot = vector.contract {indexing_maps = [affine_map<(k) -> (k)>, affine_map<(k) -> (k)>, affine_map<(k) -> ()>],
      iterator_types = ["reduction"]} %v, %v, %zero : !o, !o into i32
  %all = vector.from_elements %best#0, %best#1, %dot : vector<3xi32>
  "mgpu.store"(%all, %y) : (vector<3xi32>, memref<3xi32>) -> ()
  return
}

// y = x transposed, plus the sum of x's last row, plus the column's number, or in column 7 that sum again.
func.func @turned(%x: !matrix, %y: !matrix) attributes {mgpu.semantics = "block", mgpu.plan = {warpgroups = 1}} {
  %c0 = arith.constant 0 : index
  %zero = arith.constant 0 : i32
  %from = "mgpu.index"(%x, %c0, %c0) {dims = #mgpu.dims<tile, tile>} : (!matrix, index, index) -> !square
  %v = "mgpu.load"(%from, %zero) : (!square, i32) -> !s
  %zeros = arith.constant dense<0> : vector<192xi32>
  %sums = vector.multi_reduction <add>, %v, %zeros [1] : !s to vector<192xi32>
  %last = vector.extract %sums[191] : i32 from vector<192xi32>
  %lasts = vector.broadcast %last : i32 to !s
  %numbers = vector.step : vector<192xindex>
  %narrow = arith.index_cast %numbers : vector<192xindex> to vector<192xi32>
  %table = vector.insert %last, %narrow[7] : i32 into vector<192xi32>
  %entries = vector.broadcast %table : vector<192xi32> to !s
  %t = vector.transpose %v, [1, 0] : !s to !s
  %some = arith.addi %t, %entries : !s
  %out = arith.addi %some, %lasts : !s
  %to = "mgpu.index"(%y, %c0, %c0) {dims = #mgpu.dims<tile, tile>} : (!matrix, index, index) -> !square
  "mgpu.store"(%out, %to) {clip} : (!s, !square) -> ()
  return
}

// For each of n tiles of x, y = x * gain + the sum of its row. The gains are loaded once.
func.func @rows(%x: !matrix, %gain: !matrix, %y: !matrix, %n: index) attributes {mgpu.semantics = "block", mgpu.plan = {warpgroups = 1}} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i32
  %gain_from = "mgpu.index"(%gain, %c0, %c0) {dims = #mgpu.dims<tile, tile>} : (!matrix, index, index) -> !wide
  %gains = "mgpu.load"(%gain_from, %zero) : (!wide, i32) -> !w
  %zeros = arith.constant dense<0> : vector<4xi32>
  scf.for %i = %c0 to %n step %c1 {
    %from = "mgpu.index"(%x, %i, %c0) {dims = #mgpu.dims<tile, tile>} : (!matrix, index, index) -> !wide
    %v = "mgpu.load"(%from, %zero) : (!wide, i32) -> !w
    %sum = vector.multi_reduction <add>, %v, %zeros [1] : !w to vector<4xi32>
    %column = vector.shape_cast %sum : vector<4xi32> to vector<4x1xi32>
    %sums = vector.broadcast %column : vector<4x1xi32> to !w
    %scaled = arith.muli %v, %gains : !w
    %out = arith.addi %scaled, %sums : !w
    %to = "mgpu.index"(%y, %i, %c0) {dims = #mgpu.dims<tile, tile>} : (!matrix, index, index) -> !wide
    "mgpu.store"(%out, %to) {clip} : (!w, !wide) -> ()
  }
  return
}

// y = the sum of n tiles of x, plus their count, plus the first element of z.
func.func @carried(%x: !row, %z: !row, %y: !row, %n: index) attributes {mgpu.semantics = "block", mgpu.plan = {warpgroups = 1}} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %zero = arith.constant 0 : i32
  %zeros = arith.constant dense<0> : !l
  %one = arith.constant 1 : i32
  %end:2 = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zeros, %count = %zero) -> (!l, i32) {
    %from = "mgpu.index"(%x, %i) {dims = #mgpu.dims<tile>} : (!row, index) -> !long
    %v = "mgpu.load"(%from, %zero) : (!long, i32) -> !l
    %next = arith.addi %sum, %v : !l
    %more = arith.addi %count, %one : i32
    scf.yield %next, %more : !l, i32
  }
  %cell = "mgpu.index"(%z, %c0) {dims = #mgpu.dims<at>} : (!row, index) -> memref<i32, strided<[], offset: ?>>
  %first = "mgpu.load"(%cell) : (memref<i32, strided<[], offset: ?>>) -> i32
  %both = arith.addi %first, %end#1 : i32
  %all = vector.broadcast %both : i32 to !l
  %out = arith.addi %end#0, %all : !l
  %to = "mgpu.index"(%y, %c0) {dims = #mgpu.dims<tile>} : (!row, index) -> !long
  "mgpu.store"(%out, %to) {clip} : (!l, !long) -> ()
  return
}

// y = the rows of x that are listed.
func.func @gathered(%x: !matrix, %listed: memref<4xi32>, %y: !matrix) attributes {mgpu.semantics = "block", mgpu.plan = {warpgroups = 1}} {
  %c0 = arith.constant 0 : index
  %rows = "mgpu.load"(%listed) : (memref<4xi32>) -> vector<4xi32>
  %from = "mgpu.index"(%x, %rows, %c0) {dims = #mgpu.dims<gather, tile>} : (!matrix, vector<4xi32>, index) -> !wide
  %v = "mgpu.load"(%from) : (!wide) -> !w
  %to = "mgpu.index"(%y, %c0, %c0) {dims = #mgpu.dims<tile, tile>} : (!matrix, index, index) -> !wide
  "mgpu.store"(%v, %to) : (!w, !wide) -> ()
  return
}

// y = the position.
func.func @counting(%y: !row) attributes {mgpu.semantics = "block", mgpu.plan = {warpgroups = 1}} {
  %c0 = arith.constant 0 : index
  %at = "mgpu.iota"() {dim = 0} : () -> !l
  %to = "mgpu.index"(%y, %c0) {dims = #mgpu.dims<tile>} : (!row, index) -> !long
  "mgpu.store"(%at, %to) {clip} : (!l, !long) -> ()
  return
}

// y = the sum of 65536 halves, which is rounded once.
func.func @narrow_sum(%y: memref<f32>, %x: f32) attributes {mgpu.semantics = "block", mgpu.plan = {warpgroups = 1}} {
  %half = arith.truncf %x : f32 to f16
  %all = vector.broadcast %half : f16 to vector<65536xf16>
  %sum = vector.reduction <add>, %all : vector<65536xf16> into f16
  %wide = arith.extf %sum : f16 to f32
  "mgpu.store"(%wide, %y) : (f32, memref<f32>) -> ()
  return
}

// c += a b, with an accumulator that is first kept in registers and then cut.
!left = memref<128x32xi8, strided<[?, ?], offset: ?>>
!right = memref<32x256xi8, strided<[?, ?], offset: ?>>
!sum = memref<128x256xi32, strided<[?, ?], offset: ?>>
func.func @product(%a: memref<?x?xi8>, %b: memref<?x?xi8>, %c: !matrix, %n: index) attributes {mgpu.semantics = "block", mgpu.plan = {warpgroups = 1}} {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %none = arith.constant 0 : i8
  %zero = arith.constant 0 : i32
  scf.for %k = %c0 to %n step %c1 {
    %x_from = "mgpu.index"(%a, %c0, %k) {dims = #mgpu.dims<tile, tile>} : (memref<?x?xi8>, index, index) -> !left
    %y_from = "mgpu.index"(%b, %k, %c0) {dims = #mgpu.dims<tile, tile>} : (memref<?x?xi8>, index, index) -> !right
    %to = "mgpu.index"(%c, %c0, %c0) {dims = #mgpu.dims<tile, tile>} : (!matrix, index, index) -> !sum
    %x = "mgpu.load"(%x_from, %none) : (!left, i8) -> vector<128x32xi8>
    %y = "mgpu.load"(%y_from, %none) : (!right, i8) -> vector<32x256xi8>
    %old = "mgpu.load"(%to, %zero) : (!sum, i32) -> vector<128x256xi32>
    %new = vector.contract {indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
        iterator_types = ["parallel", "parallel", "reduction"]} %x, %y, %old : vector<128x32xi8>, vector<32x256xi8> into vector<128x256xi32>
    "mgpu.store"(%new, %to) {clip} : (vector<128x256xi32>, !sum) -> ()
  }
  return
}
