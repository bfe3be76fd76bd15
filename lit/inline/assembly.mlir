// LLVM crashes on a wrong count of constraints, and silently truncates a value that is too wide for its register.
// RUN: mgpu-opt %s --mgpu-validate-inline --verify-diagnostics

func.func @k(%a: i32, %wide: i64, %f: f32, %p: i1) attributes {mgpu.semantics = "lane"} {
  %c4 = arith.constant 4 : i32
  %halves = arith.constant dense<1.0> : vector<2xf16>
  %three = arith.constant dense<1> : vector<3xi32>
  llvm.inline_asm "mov.b64 {$0, $1}, ${2}; // $$", "=r,=&f,l,~{memory}" %wide : (i64) -> !llvm.struct<(i32, f32)>
  llvm.inline_asm "@$4 mad.lo.s32 $0, $0, $2, $3;", "=r,0,r,n,b" %a, %halves, %c4, %p : (i32, vector<2xf16>, i32, i1) -> i32
  // expected-error @+1 {{the constraints "=r,r" name 1 inputs, but the assembly has 2 operands}}
  llvm.inline_asm "", "=r,r" %a, %a : (i32, i32) -> i32
  // expected-error @+1 {{the constraints "r" name 0 outputs, but the assembly gives 1 values}}
  llvm.inline_asm "", "r" %a : (i32) -> i32
  // expected-error @+1 {{the constraint `+r` is out of place}}
  llvm.inline_asm "", "+r" %a : (i32) -> i32
  // expected-error @+1 {{operand 0 has the constraint `r`, which holds 32 bits, but is `i64`; `i64` takes `l`}}
  llvm.inline_asm "", "r" %wide : (i64) -> ()
  // expected-error @+1 {{output 0 has the constraint `f`, which holds `f32`, but is `i32`; `i32` takes `r`}}
  llvm.inline_asm "", "=f" : () -> i32
  // expected-error @+1 {{no register holds `vector<3xi32>`}}
  llvm.inline_asm "", "r" %three : (vector<3xi32>) -> ()
  // expected-error @+1 {{operand 0 has the unknown constraint `x`; `f32` takes `f`}}
  llvm.inline_asm "", "x" %f : (f32) -> ()
  // expected-error @+1 {{operand 0 has the constraint `n`, but is not an integer constant}}
  llvm.inline_asm "", "n" %a : (i32) -> ()
  // expected-error @+1 {{which ties it to an output that does not exist}}
  llvm.inline_asm "", "=r,1" %a : (i32) -> i32
  // expected-error @+1 {{which ties it to `i32`, but is `i64`}}
  llvm.inline_asm "", "=r,0" %wide : (i64) -> i32
  // expected-error @+1 {{operand 1 has the constraint `0`, as an earlier operand has}}
  llvm.inline_asm "", "=r,0,0" %a, %a : (i32, i32) -> i32
  // expected-error @+1 {{the assembly names `$2`, but has 2 outputs and inputs}}
  llvm.inline_asm "popc.b32 $1, $2;", "=r,r" %a : (i32) -> i32
  // expected-error @+1 {{the assembly has a `$` that names no operand}}
  llvm.inline_asm "bra $done;", "" : () -> ()
  // expected-error @+1 {{PTX has no assembly dialects}}
  llvm.inline_asm asm_dialect = intel "", "" : () -> ()
  return
}
