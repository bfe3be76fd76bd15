// RUN: mgpu-opt %s --mgpu-lanes-to-nvvm --split-input-file --verify-diagnostics

// expected-error @below {{takes only flat lane code, but found a kernel of warpgroup semantics}}
func.func @too_early() attributes {mgpu.semantics = "warpgroup"} {
  return
}

// -----

func.func @checked_access(%x: memref<f32>, %v: f32) attributes {mgpu.semantics = "lane"} {
  // expected-error @below {{takes only flat lane code, but found `mgpu.store`}}
  "mgpu.store"(%v, %x) : (f32, memref<f32>) -> ()
  return
}

// -----

func.func @narrow_redux(%v: i8) attributes {mgpu.semantics = "lane"} {
  // expected-error @below {{a form of `mgpu.redux` that the hardware lacks}}
  %sum = "mgpu.redux"(%v) {kind = #vector.kind<add>} : (i8) -> i8
  return
}

// -----

func.func @too_few_constraints(%v: i32) attributes {mgpu.semantics = "lane"} {
  // expected-error @below {{the constraints name 1 results and 0 operands, but the assembly has 1 and 1}}
  %w = llvm.inline_asm "mov.b32 $0, $1;", "=r" %v : (i32) -> i32
  return
}

// -----

// LLVM would pass the low half alone.
func.func @too_wide(%v: i64) attributes {mgpu.semantics = "lane"} {
  // expected-error @below {{operand 0 of type `i64` does not fit the constraint `r`}}
  %w = llvm.inline_asm "mov.b32 $0, $1;", "=r,r" %v : (i64) -> i32
  return
}

// -----

func.func @no_such_operand(%v: i32) attributes {mgpu.semantics = "lane"} {
  // expected-error @below {{`$2` is none of the assembly's 2 results and operands}}
  %w = llvm.inline_asm "mov.b32 $0, $2;", "=r,r" %v : (i32) -> i32
  return
}
