// A conversion is a slow path, so each is reported with its kind, and can be made an error.
// RUN: mgpu-opt %s --mgpu-lower-to-lanes --split-input-file --remarks --verify-diagnostics -o /dev/null

!tile = vector<64x8xi32>
func.func @kinds(%n: index) attributes {mgpu.semantics = "warpgroup"} {
  %iota = "mgpu.iota"() {dim = 0} : () -> !tile
  %a = "mgpu.pin"(%iota) {layout = #mgpu.lanes<d0<1>, d0<2>, d0<4>, d0<8>, d0<16>, d0<32>, same>} : (!tile) -> !tile
  %free = "mgpu.pin"(%a) {layout = #mgpu.lanes<d0<1>, d0<2>, d0<4>, d0<8>, d0<16>, d0<32>, d1<4>>} : (!tile) -> !tile
  // expected-remark @+1 {{converts the layout of a 64x8xi32 tile by shuffles}}
  %b = "mgpu.pin"(%free) {layout = #mgpu.lanes<d0<2>, d0<1>, d0<4>, d0<8>, d0<16>, d0<32>, d1<4>>} : (!tile) -> !tile
  // expected-remark @+1 {{converts the layout of a 64x8xi32 tile through shared memory}}
  %c = "mgpu.pin"(%b) {layout = #mgpu.wgmma} : (!tile) -> !tile
  // expected-remark @+1 {{indexes a tile at run time, through shared memory}}
  %element = vector.extract %c[%n, %n] : i32 from !tile
  "mgpu.print"(%element) {format = "{}"} : (i32) -> ()
  return
}

// -----

!tile = vector<64x8xi32>
func.func @switched_off() attributes {mgpu.semantics = "warpgroup", mgpu.no_conversions} {
  %iota = "mgpu.iota"() {dim = 0} : () -> !tile
  %a = "mgpu.pin"(%iota) {layout = #mgpu.wgmma} : (!tile) -> !tile
  %b = "mgpu.pin"(%iota) {layout = #mgpu.strided<1>} : (!tile) -> !tile
  // expected-remark @+1 {{by shuffles}}
  %asked = "mgpu.pin"(%a) {layout = #mgpu.strided<4>} : (!tile) -> !tile
  // expected-error @+1 {{this op converts the layout of a 64x8xi32 tile through shared memory}}
  %sum = arith.addi %a, %b : !tile
  "mgpu.print"(%asked) {format = "{}"} : (!tile) -> ()
  "mgpu.print"(%sum) {format = "{}"} : (!tile) -> ()
  return
}
