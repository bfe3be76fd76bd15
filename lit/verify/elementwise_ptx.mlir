// Wrong constraints would end the process in LLVM, or cut a value short.
// RUN: mgpu-opt %s --split-input-file --mgpu-validate-inline --verify-diagnostics

func.func private @constraints(%h: vector<8xf16>, %w: vector<4xf32>, %p: vector<8xi1>) {
  %a = "mgpu.elementwise_ptx"(%h) {asm_string = "", constraints = "=h,=&r,=f,r", pack = 2, output = 1} : (vector<8xf16>) -> vector<8xf32>
  // expected-error @+1 {{the constraint `=r` is unknown or out of place}}
  %b = "mgpu.elementwise_ptx"(%h) {asm_string = "", constraints = "h,=r"} : (vector<8xf16>) -> vector<8xf16>
  // expected-error @+1 {{the operands take registers of [32, 32] bits, and the constraints have [32]}}
  %c = "mgpu.elementwise_ptx"(%h) {asm_string = "", constraints = "=r,=r,r", pack = 4} : (vector<8xf16>) -> vector<8xf16>
  // expected-error @+1 {{the result takes registers of [32] bits, and the constraints have [16]}}
  %d = "mgpu.elementwise_ptx"(%h) {asm_string = "", constraints = "=h,h"} : (vector<8xf16>) -> vector<8xf32>
  // expected-error @+1 {{the result takes registers of [16] bits, and the constraints have []}}
  %e = "mgpu.elementwise_ptx"(%h) {asm_string = "", constraints = "=h,h", output = 5} : (vector<8xf16>) -> vector<8xf16>
  // expected-error @+1 {{`pack` must be a power of two up to 64, found 3}}
  %f = "mgpu.elementwise_ptx"(%h) {asm_string = "", constraints = "=h,h", pack = 3} : (vector<8xf16>) -> vector<8xf16>
  // expected-error @+1 {{must have one shape}}
  %g = "mgpu.elementwise_ptx"(%w) {asm_string = "", constraints = "=h,f"} : (vector<4xf32>) -> vector<8xf16>
  // expected-error @+1 {{takes numbers of 8 to 64 bits, found `vector<8xi1>`}}
  %i = "mgpu.elementwise_ptx"(%p) {asm_string = "", constraints = "=h,h"} : (vector<8xi1>) -> vector<8xf16>
  return
}

// -----

func.func private @references(%x: f32) {
  // expected-error @+1 {{the assembly names `$2`, but has 2 outputs and inputs}}
  %y = "mgpu.elementwise_ptx"(%x) {asm_string = "add.f32 $0, $1, $2;", constraints = "=f,f"} : (f32) -> f32
  return
}
