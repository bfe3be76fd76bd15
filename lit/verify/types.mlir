// RUN: mgpu-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{unsupported type `i24`; integers are signless, and the element types are i1, i4, i8}}
func.func private @width(%a: i24) { return }
// expected-error @+1 {{unsupported type `vector<4xui8>`; integers are signless}}
func.func private @unsigned(%a: vector<4xui8>) { return }
// expected-error @+1 {{unsupported type `memref<4xvector<4xf32>>`}}
func.func private @nested(%a: memref<4xvector<4xf32>>) { return }
// expected-error @+1 {{unsupported type `tensor<4xf32>`; hold values in a `vector`}}
func.func private @tensor(%a: tensor<4xf32>) { return }
// expected-error @+1 {{scalable ones are not supported}}
func.func private @scalable(%a: vector<[4]xf32>) { return }
// expected-error @+1 {{give the memref a rank}}
func.func private @unranked(%a: memref<*xf32>) { return }
// expected-error @+1 {{a memref has a strided layout}}
func.func private @layout(%a: memref<8xf32, affine_map<(i) -> (i mod 2)>>) { return }
// expected-error @+1 {{is in global, workgroup or private memory}}
func.func private @space(%a: memref<8xf32, 9>) { return }
// expected-error @+1 {{has rank 9; the limit is 8}}
func.func private @rank(%a: memref<1x1x1x1x1x1x1x1x1xf32>) { return }
// expected-error @+1 {{is larger than any memory}}
func.func private @huge(%a: memref<4294967296x4294967296xf32>) { return }
// expected-error @+1 {{unsupported type `!mgpu.tile`}}
func.func private @opaque(%a: !mgpu.tile) { return }
func.func private @fine(%a: vector<f32>, %b: memref<?x0xi4, strided<[-1, ?], offset: ?>>, %c: !llvm.ptr<1>) { return }

// -----

func.func @constant() attributes {mgpu.semantics = "lane"} {
  // expected-error @+1 {{a constant must be a number or `dense<...>`}}
  arith.constant sparse<[[0]], [1.0]> : vector<4xf32>
  return
}

// -----

func.func @registers() attributes {mgpu.semantics = "warpgroup"} {
  arith.constant dense<0.0> : vector<512x128xf32>
  // expected-error @+1 {{each lane would hold 513 elements in 513 registers, and the limits are 2048 and 512}}
  arith.constant dense<0.0> : vector<65537xf32>
  // expected-error @+1 {{each lane would hold 4096 elements in 128 registers}}
  arith.constant dense<true> : vector<4096x128xi1>
  // expected-error @+1 {{each lane would hold over}}
  ub.poison : vector<4294967296x4294967296xf64>
  "mgpu.inline"() ({
    // expected-error @+1 {{each lane would hold 512 elements in 1024 registers}}
    arith.constant dense<0.0> : vector<512xf64>
    "mgpu.yield"() : () -> ()
  }) {arg_layouts = [], result_layouts = []} : () -> ()
  // expected-error @+1 {{`!llvm.struct<(i32, i32)>` is a type of lane code}}
  ub.poison : !llvm.struct<(i32, i32)>
  return
}
