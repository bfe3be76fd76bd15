// RUN: mgpu-opt %s --mgpu-lanes-to-nvvm | FileCheck %s

// A kernel's name may be one that PTX does not allow, or one that it has a use for.
// CHECK: llvm.func @mgpu_a$2Eb$20$3B(
func.func @"a.b ;"() attributes {mgpu.semantics = "lane"} {
  return
}

// A format is text: only `{}` takes a value.
// CHECK: llvm.mlir.global internal constant @string_0("100%%s {%lld} %.9g\0A\00")
// CHECK: llvm.func @mgpu_vprintf(
// CHECK: llvm.call @vprintf
func.func @vprintf(%n: i8, %x: f32) attributes {mgpu.semantics = "lane"} {
  "mgpu.print"(%n, %x) {format = "100%s {{{}}} {}"} : (i8, f32) -> ()
  return
}

// Assembly has side effects, marked or not, unless one of our passes wrote it as pure.
// CHECK-LABEL: llvm.func @mgpu_assembly
// CHECK: llvm.inline_asm has_side_effects "mov.b32 $0, $1;", "=r,r,~{memory}"
// CHECK: llvm.inline_asm "not.b32 $0, $1;", "=r,r" %
func.func @assembly(%x: i32) attributes {mgpu.semantics = "lane"} {
  %y = llvm.inline_asm "mov.b32 $0, $1;", "=r,r" %x : (i32) -> i32
  %z = llvm.inline_asm {mgpu.pure} "not.b32 $0, $1;", "=r,r" %y : (i32) -> i32
  return
}
