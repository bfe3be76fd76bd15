// The import runs before the verifier, so it must refuse for itself what it cannot express.
// RUN: mgpu-opt %s --split-input-file --verify-diagnostics

func.func @two(%x: memref<8xf32>) attributes {mgpu.semantics = "warpgroup"} {
  // expected-note @+1 {{this is the first}}
  scf.forall (%i) in (8) {} {mapping = [#gpu.block<x>]}
  // expected-error @+1 {{a kernel can map only one `scf.forall` to blocks}}
  scf.forall (%i) in (8) {} {mapping = [#gpu.block<x>]}
  return
}

// -----

func.func @after(%x: memref<8xf32>, %y: memref<f32>, %a: f32, %n: index) attributes {mgpu.semantics = "warpgroup"} {
  // expected-note @+1 {{this is the `scf.forall`}}
  scf.forall (%i) in (8) { memref.store %a, %x[%i] : memref<8xf32> }
  // expected-error @+1 {{global memory cannot be accessed outside the `scf.forall` that is mapped to blocks}}
  %v = memref.load %x[%n] : memref<8xf32>
  return
}

// -----

func.func @repeated(%n: index) attributes {mgpu.semantics = "warpgroup"} {
  scf.for %j = %n to %n step %n {
    // expected-error @+1 {{an `scf.forall` that is mapped to blocks cannot be within `scf.for`}}
    scf.forall (%i) in (8) {} {mapping = [#gpu.block<x>]}
  }
  return
}

// -----

func.func @lanes() attributes {mgpu.semantics = "lane"} {
  // expected-error @+1 {{each iteration of this `scf.forall` would be run by several threads or warpgroups}}
  scf.forall (%i) in (8) {} {mapping = [#gpu.block<x>]}
  return
}

// -----

func.func private @helper() {
  // expected-error @+1 {{an `scf.forall` belongs in a kernel}}
  scf.forall (%i) in (8) {}
  return
}

// -----

func.func private @tensor(%t: tensor<8xf32>, %n: index, %a: f32) {
  // expected-error @+1 {{unsupported type `tensor<8xf32>` in `vector.transfer_read`}}
  %v = vector.transfer_read %t[%n], %a : tensor<8xf32>, vector<8xf32>
  return
}

// -----

func.func private @misspelt(%x: memref<8xf32>, %n: index, %a: f32) {
  // expected-error @+1 {{unknown attribute `in_bound` on `vector.transfer_read`}}
  %v = vector.transfer_read %x[%n], %a {in_bound = [true]} : memref<8xf32>, vector<8xf32>
  return
}

// -----

func.func private @open_buffer(%n: index) {
  // expected-error @+1 {{`memref.alloc` needs no layout, and a constant bound on each extent}}
  %b = memref.alloc(%n) : memref<?xf32>
  return
}

// -----

func.func private @unknown_origin(%x: memref<?x4xf32>) {
  // expected-error @+1 {{`memref.collapse_shape` with `?` extents or strides takes only views of a kernel's own arguments}}
  %flat = memref.collapse_shape %x [[0, 1]] : memref<?x4xf32> into memref<?xf32>
  return
}

// -----

func.func @cycle() attributes {mgpu.semantics = "warpgroup"} {
  "mgpu.inline"() ({
    // expected-error @+2 {{operand 0 of `affine.min` does not dominate this use}}
    // expected-note @+1 {{it is defined here}}
    %a = affine.min affine_map<(d) -> (d)>(%a)
    "mgpu.yield"() : () -> ()
  }) {arg_layouts = [], result_layouts = []} : () -> ()
  return
}

// -----

func.func @not_vectorised(%x: memref<8xf32>, %a: f32) attributes {mgpu.semantics = "warpgroup"} {
  // expected-error @+1 {{unknown op `linalg.fill`; tile, vectorize and bufferize it with `mlir-opt` first}}
  "linalg.fill"(%a, %x) : (f32, memref<8xf32>) -> ()
  return
}

// -----

// Each block would see only its own trips in the buffer.
func.func @after_the_grid() attributes {mgpu.semantics = "warpgroup"} {
  %c0 = arith.constant 0 : index
  %one = arith.constant 1 : i32
  %buffer = memref.alloc() : memref<4xi32>
  scf.forall (%k) in (4) {
    memref.store %one, %buffer[%k] : memref<4xi32>
  }
  // expected-error @+1 {{a buffer cannot be accessed after the `scf.forall` that is mapped to blocks}}
  %first = memref.load %buffer[%c0] : memref<4xi32>
  "mgpu.print"(%first) {format = "{}"} : (i32) -> ()
  return
}

// -----

// The threads that have left would never reach its barrier.
gpu.module @m {
  gpu.func @uneven(%v: f32, %n: index) kernel {
    %step = index.constant 64
    // expected-note @+1 {{this may differ between threads}}
    %t = gpu.thread_id x
    scf.for %i = %t to %n step %step {
      %promised = gpu.all_reduce add %v uniform {} : (f32) -> f32
      // expected-error @+1 {{`gpu.all_reduce` is under a branch or loop that may differ between threads}}
      %sum = gpu.all_reduce add %v {} : (f32) -> f32
    }
    gpu.return
  }
}

// -----

gpu.module @m {
  gpu.func @decomposed(%x: memref<f32>, %at: index) kernel {
    // expected-error @+1 {{`memref.reinterpret_cast` reaches beyond an argument of one element}}
    %e = memref.reinterpret_cast %x to offset: [%at], sizes: [], strides: [] : memref<f32> to memref<f32, strided<[], offset: ?>>
    gpu.return
  }
}

// -----

func.func @complex(%a: f32) attributes {mgpu.semantics = "lane"} {
  // expected-error @+1 {{compute with the real and imaginary parts, as `mlir-opt --convert-complex-to-standard --canonicalize` does}}
  %z = complex.create %a, %a : complex<f32>
  return
}

// -----

func.func @half_converted(%n: index) attributes {mgpu.semantics = "lane"} {
  // expected-error @+1 {{it is left from a conversion that is not finished}}
  %m = builtin.unrealized_conversion_cast %n : index to i64
  return
}
