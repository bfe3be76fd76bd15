// RUN: mgpu-opt %s --split-input-file --verify-diagnostics

// expected-error @+1 {{kernel `@k` needs `mgpu.semantics = "block"`, `"warpgroup"` or `"lane"`}}
func.func @k() { return }
// expected-error @+1 {{found "warpgrup"; the nearest known name is `warpgroup`}}
func.func @misspelt() attributes {mgpu.semantics = "warpgrup"} { return }
// expected-error @+1 {{must be "block", "warpgroup" or "lane", found 1}}
func.func @number() attributes {mgpu.semantics = 1} { return }
// expected-error @+1 {{a kernel has no results, and `@result` has 1}}
func.func @result(%a: i32) -> i32 attributes {mgpu.semantics = "lane"} { return %a : i32 }
// expected-error @+1 {{argument 0 of a kernel must be a scalar or a memref in global memory, found `vector<4xf32>`}}
func.func @vector(%a: vector<4xf32>) attributes {mgpu.semantics = "lane"} { return }
// expected-error @+1 {{argument 1 of a kernel must be a scalar or a memref in global memory}}
func.func @shared(%n: i8, %a: memref<4xf32, #gpu.address_space<workgroup>>) attributes {mgpu.semantics = "lane"} { return }
// expected-error @+1 {{`mgpu.resident_blocks` must be 1 to 32, found 0}}
func.func @absent() attributes {mgpu.semantics = "lane", mgpu.resident_blocks = 0} { return }
// expected-error @+1 {{`mgpu.threads` must be 1 to 1024 under lane semantics, found 1025}}
func.func @crowded() attributes {mgpu.semantics = "lane", mgpu.threads = 1025} { return }
// expected-error @+1 {{a block has 1 to 1024 threads in three dimensions, found [4, 0, 1]}}
func.func @flat() attributes {mgpu.semantics = "lane", mgpu.block = array<i32: 4, 0, 1>} { return }
// expected-error @+1 {{`mgpu.block` is for lane semantics}}
func.func @shaped() attributes {mgpu.semantics = "warpgroup", mgpu.block = array<i32: 128, 1, 1>} { return }
// expected-error @+1 {{must be a multiple of 128 up to 512 under warpgroup semantics, found 640}}
func.func @many() attributes {mgpu.semantics = "warpgroup", mgpu.threads = 640} { return }
// expected-error @+1 {{found 0}}
func.func @none() attributes {mgpu.semantics = "warpgroup", mgpu.threads = 0} { return }
// expected-error @+1 {{unknown target `sm_1`}}
func.func @target() attributes {mgpu.semantics = "lane", mgpu.target = "sm_1"} { return }
// expected-error @+1 {{`mgpu.no_bounds_checks` of `func.func`: expected no value, found `false`}}
func.func @flag() attributes {mgpu.semantics = "lane", mgpu.no_bounds_checks = false} { return }
// expected-error @+1 {{`mgpu.shared_bytes` is 4294967296, which no shared memory holds}}
func.func @bytes() attributes {mgpu.semantics = "lane", mgpu.shared_bytes = 4294967296} { return }
// expected-error @+1 {{`@declared` has no body}}
func.func private @declared()
// expected-error @+1 {{`mgpu.threads` belongs on a kernel, and `@helper` is a helper}}
func.func private @helper() attributes {mgpu.threads = 128} { return }
// expected-error @+1 {{a module holds only functions, `gpu.module` and `memref.global` ops, found `builtin.module`}}
module {}

// -----

// The passes trust the facts, so they must be about these arguments.
// expected-error @+1 {{`mgpu.facts` must describe all 2 arguments or none, found 1}}
func.func @count(%a: index, %b: index) attributes {mgpu.semantics = "lane", mgpu.facts = #mgpu.facts<scalar<?>>} { return }
// expected-error @+1 {{a memref takes `array<...>`}}
func.func @kind(%a: memref<f32>) attributes {mgpu.semantics = "lane", mgpu.facts = #mgpu.facts<scalar<?>>} { return }
// expected-error @+1 {{only an `index` has a fact other than `?`}}
func.func @float(%a: f32) attributes {mgpu.semantics = "lane", mgpu.facts = #mgpu.facts<scalar<4>>} { return }
// expected-error @+1 {{it takes an extent and a stride for each dimension}}
func.func @rank(%a: memref<?x?xf32>) attributes {mgpu.semantics = "lane",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?>, strides<?>>>} { return }
// expected-error @+1 {{the fact is `?` where the type fixes the value}}
func.func @fixed(%a: memref<6xf32>) attributes {mgpu.semantics = "lane",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<times<4>>, strides<?>>>} { return }
// expected-error @+1 {{an extent is negative}}
func.func @negative(%a: memref<?xf32>) attributes {mgpu.semantics = "lane",
    mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<-4>, strides<?>>>} { return }
func.func @fine(%n: index, %a: memref<?xf32>) attributes {mgpu.semantics = "lane", mgpu.threads = 96, mgpu.target = "sm_90a",
    mgpu.facts = #mgpu.facts<disjoint, scalar<times<8>>, array<align<16, 0>, extents<times<4>>, strides<?>>>} { return }
