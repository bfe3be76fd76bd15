// RUN: mgpu-opt %s --split-input-file --verify-diagnostics --mgpu-merge-indexers -o /dev/null

func.func @whole_warpgroups(%x: memref<128xf32>, %tile: f32) attributes {mgpu.semantics = "warpgroup"} {
  %outer = vector.broadcast %tile : f32 to vector<128xf32>
  "mgpu.each_warp"() ({
  ^bb0(%warp: index):
    // expected-error @+1 {{`mgpu.load` has a tile, `vector<128xf32>`, in code that single warps run}}
    %v = "mgpu.load"(%x) : (memref<128xf32>) -> vector<128xf32>
    // expected-error @+1 {{`mgpu.store` has a tile}}
    "mgpu.store"(%outer, %x) : (vector<128xf32>, memref<128xf32>) -> ()
    // expected-error @+1 {{`gpu.barrier` needs the whole warpgroup, and single warps run this code}}
    gpu.barrier
    // expected-error @+1 {{`mgpu.alloc` needs the whole warpgroup}}
    %buffer = "mgpu.alloc"() : () -> memref<8xf32, #gpu.address_space<workgroup>>
    // expected-error @+1 {{`mgpu.each_warp` needs the whole warpgroup}}
    "mgpu.each_warp"() ({
    ^bb0(%again: index):
      "mgpu.yield"() : () -> ()
    }) : () -> ()
    "mgpu.inline"() ({
      %own = arith.constant dense<0.0> : vector<4xf32>
      // expected-error @+1 {{`mgpu.warpgroup_barrier` needs the whole warpgroup}}
      "mgpu.warpgroup_barrier"() : () -> ()
      "mgpu.yield"() : () -> ()
    }) {arg_layouts = [], result_layouts = []} : () -> ()
    "mgpu.yield"() : () -> ()
  }) : () -> ()
  return
}

// -----

func.func @signature() attributes {mgpu.semantics = "warpgroup"} {
  // expected-error @+1 {{takes the warp's number alone, found 0 arguments}}
  "mgpu.each_warp"() ({
    "mgpu.yield"() : () -> ()
  }) : () -> ()
  "mgpu.each_warp"() ({
  ^bb0(%warp: index):
    // expected-error @+1 {{the `mgpu.yield` of `mgpu.each_warp` takes no values}}
    "mgpu.yield"(%warp) : (index) -> ()
  }) : () -> ()
  return
}

// -----

!rows = memref<8x32xf32, strided<[?, 1], offset: ?>>
!shared = memref<8x32xf32, #gpu.address_space<workgroup>>
func.func @gathered(%y: memref<64x32xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %positions = vector.step : vector<8xindex>
  %rows = "mgpu.index"(%y, %positions) {dims = #mgpu.dims<gather, all>} : (memref<64x32xf32>, vector<8xindex>) -> !rows
  %buffer = "mgpu.alloc"() : () -> !shared
  // expected-error @+1 {{a gathered view cannot pass through `mgpu.each_warp`}}
  "mgpu.each_warp"() ({
  ^bb0(%warp: index):
    "mgpu.async_store"(%buffer, %rows) : (!shared, !rows) -> ()
    "mgpu.yield"() : () -> ()
  }) : () -> ()
  return
}
