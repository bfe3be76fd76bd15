// In 64 bits, a thread with one element would spend most of its instructions on positions.
// RUN: mgpu compile %S/../../examples/outlined/stencil.mlir --emit ptx | FileCheck %s --check-prefix STENCIL
// RUN: mgpu compile %S/../../examples/outlined/convolution.mlir --emit ptx | FileCheck %s --check-prefix SUM

// Behind the author's own test, two comparisons cover six accesses.
// STENCIL: bra
// STENCIL-NOT: setp
// STENCIL: setp.{{.*}}.u32
// STENCIL-NOT: setp
// STENCIL: setp.{{.*}}.u32
// STENCIL-NOT: setp
// STENCIL: mul.wide.s32
// STENCIL-NOT: setp
// STENCIL: st.global

// The stock pipeline stores the sum in each trip.
// SUM-COUNT-25: add.rn.f32
// SUM-NOT: add.rn.f32
// SUM: st.global
