// RUN: mgpu-opt %s --verify-diagnostics

func.func private @sort(%v: vector<4x8xf32>, %w: vector<4x9xi32>, %long: vector<20000xi8>, %odd: vector<6xi32>) {
  // expected-error @+1 {{`mgpu.sort` needs at least one vector}}
  "mgpu.sort"() {axis = 0} : () -> ()
  // expected-error @+1 {{`vector<4x8xf32>` has no dimension 2}}
  "mgpu.sort"(%v) {axis = 2} : (vector<4x8xf32>) -> vector<4x8xf32>
  // expected-error @+1 {{operand 1 of `mgpu.sort` must be `vector<4x8xi32>`, found `vector<4x9xi32>`}}
  "mgpu.sort"(%v, %w) {axis = 1} : (vector<4x8xf32>, vector<4x9xi32>) -> (vector<4x8xf32>, vector<4x9xi32>)
  // expected-error @+1 {{have 9 elements along dimension 1, and its operands only 8}}
  "mgpu.sort"(%v) {axis = 1} : (vector<4x8xf32>) -> vector<4x9xf32>
  // expected-error @+1 {{the results of `mgpu.sort` must be (vector<4x8xf32>), found (vector<2x8xf32>)}}
  "mgpu.sort"(%v) {axis = 1} : (vector<4x8xf32>) -> vector<2x8xf32>
  // expected-error @+1 {{the results of `mgpu.sort` must be (vector<4x8xf32>), found ()}}
  "mgpu.sort"(%v) {axis = 1} : (vector<4x8xf32>) -> ()
  // expected-error @+1 {{`unsigned` is for keys that are integers}}
  "mgpu.sort"(%v) {axis = 1, unsigned} : (vector<4x8xf32>) -> vector<4x8xf32>
  // expected-error @+1 {{puts 20000 elements of a line in order; the limit is 16384}}
  "mgpu.sort"(%long) {axis = 0} : (vector<20000xi8>) -> vector<20000xi8>
  // expected-error @+1 {{takes `i32` and `i64`, and extents that are powers of two}}
  "mgpu.bitonic_sort"(%odd) {axis = 0} : (vector<6xi32>) -> vector<4xi32>
  // expected-error @+1 {{takes `i32` and `i64`, and extents that are powers of two}}
  "mgpu.bitonic_sort"(%v) {axis = 1} : (vector<4x8xf32>) -> vector<4x8xf32>
  return
}

func.func private @take_along(%v: vector<4x8xf32>, %at: vector<3x2xindex>) {
  // expected-error @+1 {{may differ only along dimension 1}}
  "mgpu.take"(%v, %at) {axis = 1} : (vector<4x8xf32>, vector<3x2xindex>) -> vector<3x2xf32>
  // expected-error @+1 {{`vector<4x8xf32>` has no dimension 2}}
  "mgpu.take"(%v, %at) {axis = 2} : (vector<4x8xf32>, vector<3x2xindex>) -> vector<3x2xf32>
  return
}
