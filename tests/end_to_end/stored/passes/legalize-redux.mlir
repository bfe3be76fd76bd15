module {
  func.func @column_sums(%arg0: memref<?x64x16xf16>, %arg1: memref<16x8xf16>, %arg2: memref<8xf32>) attributes {mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?, ?, ?>, strides<?, ?, ?>>, array<align<16, 0>, extents<?, ?>, strides<?, ?>>, array<align<16, 0>, extents<?>, strides<?>>>, mgpu.semantics = "lane", mgpu.shared_bytes = 512 : i64} {
    %c16_i32 = arith.constant 16 : i32
    %c8_i32 = arith.constant 8 : i32
    %c31_i32 = arith.constant 31 : i32
    %c4_i32 = arith.constant 4 : i32
    %c-1_i32 = arith.constant -1 : i32
    %c4 = arith.constant 4 : index
    %c124_i32 = arith.constant 124 : i32
    %c28_i32 = arith.constant 28 : i32
    %0 = "mgpu.alloc"() {offset = 384 : i64} : () -> memref<128xi8, #gpu.address_space<workgroup>>
    %1 = "mgpu.address"(%0) : (memref<128xi8, #gpu.address_space<workgroup>>) -> !llvm.ptr<3>
    %c68719476736_i64 = arith.constant 68719476736 : i64
    %c524288_i32 = arith.constant 524288 : i32
    %c16383_i32 = arith.constant 16383 : i32
    %c4_i32_0 = arith.constant 4 : i32
    %cst = arith.constant dense<0.000000e+00> : vector<8xf16>
    %c272 = arith.constant 272 : index
    %c256 = arith.constant 256 : index
    %c32 = arith.constant 32 : index
    %c2 = arith.constant 2 : index
    %c16_i32_1 = arith.constant 16 : i32
    %c5_i32 = arith.constant 5 : i32
    %c7_i32 = arith.constant 7 : i32
    %c2_i32 = arith.constant 2 : i32
    %c3_i32 = arith.constant 3 : i32
    %c1024 = arith.constant 1024 : index
    %cst_2 = arith.constant 0.000000e+00 : f32
    %c1_i32 = arith.constant 1 : i32
    %c1 = arith.constant 1 : index
    %c8 = arith.constant 8 : index
    %c16 = arith.constant 16 : index
    %c0 = arith.constant 0 : index
    %c32_i32 = arith.constant 32 : i32
    %c0_i32 = arith.constant 0 : i32
    %thread_id_x = gpu.thread_id  x
    %2 = arith.index_cast %thread_id_x : index to i32
    %3 = "mgpu.alloc"() {offset = 256 : i64} : () -> memref<1xi64, #gpu.address_space<workgroup>>
    %4 = "mgpu.address"(%3) : (memref<1xi64, #gpu.address_space<workgroup>>) -> !llvm.ptr<3>
    %5 = llvm.ptrtoint %4 : !llvm.ptr<3> to i32
    %6 = arith.divui %2, %c32_i32 : i32
    %shuffleResult, %valid = gpu.shuffle  idx %6, %c0_i32, %c32_i32 : i32
    %7 = arith.cmpi eq, %2, %c0_i32 : i32
    scf.if %7 {
      llvm.inline_asm has_side_effects "{ mbarrier.init.shared::cta.b64 [$0+0], 128; }", "r" %5 : (i32) -> ()
    }
    gpu.barrier
    %dim = memref.dim %arg0, %c0 : memref<?x64x16xf16>
    %8 = "mgpu.alloc"() {offset = 0 : i64} : () -> memref<16x8xf16, #gpu.address_space<workgroup>>
    %9 = "mgpu.tensor_map"(%arg1, %c0, %c8, %c1, %c16, %c8) {box_extents = [8, 16], swizzle_bytes = 0 : i64} : (memref<16x8xf16>, index, index, index, index, index) -> i64
    %10 = arith.cmpi eq, %shuffleResult, %c0_i32 : i32
    scf.if %10 {
      llvm.inline_asm has_side_effects "{ .reg .pred elected; elect.sync _|elected, -1; @elected mbarrier.expect_tx.shared::cta.b64 [$0], 256; }", "r" %5 : (i32) -> ()
      %73 = "mgpu.address"(%8) : (memref<16x8xf16, #gpu.address_space<workgroup>>) -> !llvm.ptr<3>
      %74 = llvm.ptrtoint %73 : !llvm.ptr<3> to i32
      llvm.inline_asm has_side_effects "{ .reg .pred elected; elect.sync _|elected, -1; @elected cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$2, {$3, $4}], [$1]; }", "r,r,l,r,r" %74, %5, %9, %c0_i32, %c0_i32 : (i32, i32, i64, i32, i32) -> ()
    }
    llvm.inline_asm has_side_effects "{ .reg .pred elected; elect.sync _|elected, -1; @elected mbarrier.arrive.shared::cta.b64 _, [$0], 32; }", "r" %5 : (i32) -> ()
    %11 = arith.andi %c0_i32, %c1_i32 : i32
    llvm.inline_asm has_side_effects "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1; @!done bra again; }", "r,r" %5, %11 : (i32, i32) -> ()
    %12 = vector.from_elements %cst_2, %cst_2, %cst_2, %cst_2 : vector<4xf32>
    %13 = scf.for %arg3 = %c0 to %dim step %c1 iter_args(%arg4 = %12) -> (vector<4xf32>) {
      %73 = arith.cmpi slt, %arg3, %dim : index
      %74 = arith.muli %arg3, %c1024 : index
      %75 = "mgpu.address"(%arg0) : (memref<?x64x16xf16>) -> !llvm.ptr<1>
      %76 = scf.if %73 -> (vector<8xf16>) {
        %93 = arith.andi %2, %c3_i32 : i32
        %94 = arith.muli %93, %c2_i32 : i32
        %95 = arith.shrui %2, %c2_i32 : i32
        %96 = arith.andi %95, %c7_i32 : i32
        %97 = arith.shrui %2, %c5_i32 : i32
        %98 = arith.muli %97, %c16_i32_1 : i32
        %99 = arith.addi %96, %98 : i32
        %100 = arith.muli %74, %c2 : index
        %101 = arith.index_cast %99 : i32 to index
        %102 = arith.muli %101, %c32 : index
        %103 = arith.addi %100, %102 : index
        %104 = arith.index_cast %94 : i32 to index
        %105 = arith.muli %104, %c2 : index
        %106 = arith.addi %103, %105 : index
        %107 = "mgpu.read"(%75, %106) : (!llvm.ptr<1>, index) -> i32
        %108 = arith.addi %106, %c16 : index
        %109 = "mgpu.read"(%75, %108) : (!llvm.ptr<1>, index) -> i32
        %110 = arith.addi %106, %c256 : index
        %111 = "mgpu.read"(%75, %110) : (!llvm.ptr<1>, index) -> i32
        %112 = arith.addi %106, %c272 : index
        %113 = "mgpu.read"(%75, %112) : (!llvm.ptr<1>, index) -> i32
        %114 = vector.from_elements %107, %109, %111, %113 : vector<4xi32>
        %115 = vector.bitcast %114 : vector<4xi32> to vector<8xf16>
        scf.yield %115 : vector<8xf16>
      } else {
        "mgpu.fault"(%arg3, %dim, %c0) {kind = #mgpu.fault<element>} : (index, index, index) -> ()
        scf.yield %cst : vector<8xf16>
      }
      %77:4 = vector.to_elements %arg4 : vector<4xf32>
      %78 = "mgpu.address"(%8) : (memref<16x8xf16, #gpu.address_space<workgroup>>) -> !llvm.ptr<3>
      %79 = llvm.ptrtoint %78 : !llvm.ptr<3> to i32
      %80 = arith.shrui %79, %c4_i32_0 : i32
      %81 = arith.andi %80, %c16383_i32 : i32
      %82 = arith.ori %81, %c524288_i32 : i32
      %83 = arith.extui %82 : i32 to i64
      %84 = arith.ori %83, %c68719476736_i64 : i64
      %85 = vector.bitcast %76 : vector<8xf16> to vector<4xi32>
      %86:4 = vector.to_elements %85 : vector<4xi32>
      %87 = llvm.inline_asm has_side_effects "{ .reg .b64 a, b; .reg .pred keep, drop; setp.eq.u32 keep, 0, 0; setp.ne.u32 drop, 0, 0;\0Awgmma.fence.sync.aligned;\0Aadd.s64 b, $4, 0;\0Awgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {$0, $1, $2, $3}, {$5, $7, $6, $8}, b, keep, 1, 1, 1;\0Awgmma.commit_group.sync.aligned; }", "=f,=f,=f,=f,l,r,r,r,r,0,1,2,3" %84, %86#0, %86#1, %86#2, %86#3, %77#0, %77#1, %77#2, %77#3 : (i64, i32, i32, i32, i32, f32, f32, f32, f32) -> !llvm.struct<(f32, f32, f32, f32)>
      %88 = llvm.extractvalue %87[0] : !llvm.struct<(f32, f32, f32, f32)> 
      %89 = llvm.extractvalue %87[1] : !llvm.struct<(f32, f32, f32, f32)> 
      %90 = llvm.extractvalue %87[2] : !llvm.struct<(f32, f32, f32, f32)> 
      %91 = llvm.extractvalue %87[3] : !llvm.struct<(f32, f32, f32, f32)> 
      %92 = vector.from_elements %88, %89, %90, %91 : vector<4xf32>
      llvm.inline_asm has_side_effects "{ wgmma.wait_group.sync.aligned 0; }", ""  : () -> ()
      scf.yield %92 : vector<4xf32>
    }
    %14:4 = vector.to_elements %13 : vector<4xf32>
    %15 = llvm.inline_asm has_side_effects "{ wgmma.wait_group.sync.aligned 0; }", "=f,=f,=f,=f,0,1,2,3" %14#0, %14#1, %14#2, %14#3 : (f32, f32, f32, f32) -> !llvm.struct<(f32, f32, f32, f32)>
    %16 = llvm.extractvalue %15[0] : !llvm.struct<(f32, f32, f32, f32)> 
    %17 = llvm.extractvalue %15[1] : !llvm.struct<(f32, f32, f32, f32)> 
    %18 = llvm.extractvalue %15[2] : !llvm.struct<(f32, f32, f32, f32)> 
    %19 = llvm.extractvalue %15[3] : !llvm.struct<(f32, f32, f32, f32)> 
    %20 = arith.andi %2, %c3_i32 : i32
    %21 = arith.muli %20, %c2_i32 : i32
    %22 = arith.shrui %2, %c5_i32 : i32
    %23 = arith.addi %21, %c1_i32 : i32
    %24 = vector.from_elements %16, %17 : vector<2xf32>
    %25 = vector.from_elements %18, %19 : vector<2xf32>
    %26 = arith.addf %24, %25 : vector<2xf32>
    %27:2 = vector.to_elements %26 : vector<2xf32>
    %28 = nvvm.shfl.sync  bfly %c-1_i32, %27#0, %c4_i32, %c31_i32 : f32 -> f32
    %29 = arith.addf %27#0, %28 : f32
    %30 = nvvm.shfl.sync  bfly %c-1_i32, %29, %c8_i32, %c31_i32 : f32 -> f32
    %31 = arith.addf %29, %30 : f32
    %32 = nvvm.shfl.sync  bfly %c-1_i32, %31, %c16_i32, %c31_i32 : f32 -> f32
    %33 = arith.addf %31, %32 : f32
    %34 = nvvm.shfl.sync  bfly %c-1_i32, %27#1, %c4_i32, %c31_i32 : f32 -> f32
    %35 = arith.addf %27#1, %34 : f32
    %36 = nvvm.shfl.sync  bfly %c-1_i32, %35, %c8_i32, %c31_i32 : f32 -> f32
    %37 = arith.addf %35, %36 : f32
    %38 = nvvm.shfl.sync  bfly %c-1_i32, %37, %c16_i32, %c31_i32 : f32 -> f32
    %39 = arith.addf %37, %38 : f32
    %40 = vector.from_elements %33, %39 : vector<2xf32>
    %41 = vector.bitcast %40 : vector<2xf32> to vector<2xi32>
    %42:2 = vector.to_elements %41 : vector<2xi32>
    %43 = arith.andi %2, %c28_i32 : i32
    %44 = arith.cmpi eq, %43, %c0_i32 : i32
    %45 = arith.muli %21, %c16_i32_1 : i32
    %46 = arith.muli %22, %c4_i32_0 : i32
    %47 = arith.addi %45, %46 : i32
    "mgpu.write"(%42#0, %1, %47, %44) : (i32, !llvm.ptr<3>, i32, i1) -> ()
    %48 = arith.muli %23, %c16_i32_1 : i32
    %49 = arith.addi %48, %46 : i32
    "mgpu.write"(%42#1, %1, %49, %44) : (i32, !llvm.ptr<3>, i32, i1) -> ()
    "mgpu.warpgroup_barrier"() : () -> ()
    %50 = "mgpu.read"(%1, %45) : (!llvm.ptr<3>, i32) -> vector<4xi32>
    %51:4 = vector.to_elements %50 : vector<4xi32>
    %52 = "mgpu.read"(%1, %48) : (!llvm.ptr<3>, i32) -> vector<4xi32>
    %53:4 = vector.to_elements %52 : vector<4xi32>
    %54 = vector.from_elements %51#0, %51#1, %51#2, %51#3, %53#0, %53#1, %53#2, %53#3 : vector<8xi32>
    %55 = vector.bitcast %54 : vector<8xi32> to vector<8xf32>
    %56:8 = vector.to_elements %55 : vector<8xf32>
    %57 = vector.from_elements %56#0, %56#4 : vector<2xf32>
    %58 = vector.from_elements %56#1, %56#5 : vector<2xf32>
    %59 = vector.from_elements %56#2, %56#6 : vector<2xf32>
    %60 = vector.from_elements %56#3, %56#7 : vector<2xf32>
    %61 = arith.addf %57, %58 : vector<2xf32>
    %62 = arith.addf %59, %60 : vector<2xf32>
    %63 = arith.addf %61, %62 : vector<2xf32>
    %64 = vector.from_elements %cst_2, %cst_2 : vector<2xf32>
    %65 = arith.addf %64, %63 : vector<2xf32>
    %66 = arith.addf %65, %65 : vector<2xf32>
    "mgpu.warpgroup_barrier"() : () -> ()
    %67 = "mgpu.address"(%arg2) : (memref<8xf32>) -> !llvm.ptr<1>
    %68 = vector.bitcast %66 : vector<2xf32> to vector<2xi32>
    %69 = arith.andi %2, %c124_i32 : i32
    %70 = arith.cmpi eq, %69, %c0_i32 : i32
    %71 = arith.index_cast %21 : i32 to index
    %72 = arith.muli %71, %c4 : index
    "mgpu.write"(%68, %67, %72, %70) : (vector<2xi32>, !llvm.ptr<1>, index, i1) -> ()
    return
  }
}
