module {
  func.func @column_sums(%arg0: memref<?x64x16xf16>, %arg1: memref<16x8xf16>, %arg2: memref<8xf32>) attributes {mgpu.facts = #mgpu.facts<array<align<16, 0>, extents<?, ?, ?>, strides<?, ?, ?>>, array<align<16, 0>, extents<?, ?>, strides<?, ?>>, array<align<16, 0>, extents<?>, strides<?>>>, mgpu.semantics = "lane", mgpu.shared_bytes = 512 : i64} {
    %c4 = arith.constant 4 : index
    %c124_i32 = arith.constant 124 : i32
    %c28_i32 = arith.constant 28 : i32
    %0 = "mgpu.alloc"() {offset = 384 : i64} : () -> memref<128xi8, #gpu.address_space<workgroup>>
    %1 = "mgpu.address"(%0) : (memref<128xi8, #gpu.address_space<workgroup>>) -> !llvm.ptr<3>
    %c68719476736_i64 = arith.constant 68719476736 : i64
    %c524288_i32 = arith.constant 524288 : i32
    %c16383_i32 = arith.constant 16383 : i32
    %c4_i32 = arith.constant 4 : i32
    %cst = arith.constant dense<0.000000e+00> : vector<8xf16>
    %c272 = arith.constant 272 : index
    %c256 = arith.constant 256 : index
    %c32 = arith.constant 32 : index
    %c2 = arith.constant 2 : index
    %c16_i32 = arith.constant 16 : i32
    %c5_i32 = arith.constant 5 : i32
    %c7_i32 = arith.constant 7 : i32
    %c2_i32 = arith.constant 2 : i32
    %c3_i32 = arith.constant 3 : i32
    %c1024 = arith.constant 1024 : index
    %cst_0 = arith.constant 0.000000e+00 : f32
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
      %60 = "mgpu.address"(%8) : (memref<16x8xf16, #gpu.address_space<workgroup>>) -> !llvm.ptr<3>
      %61 = llvm.ptrtoint %60 : !llvm.ptr<3> to i32
      llvm.inline_asm has_side_effects "{ .reg .pred elected; elect.sync _|elected, -1; @elected cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [$0], [$2, {$3, $4}], [$1]; }", "r,r,l,r,r" %61, %5, %9, %c0_i32, %c0_i32 : (i32, i32, i64, i32, i32) -> ()
    }
    llvm.inline_asm has_side_effects "{ .reg .pred elected; elect.sync _|elected, -1; @elected mbarrier.arrive.shared::cta.b64 _, [$0], 32; }", "r" %5 : (i32) -> ()
    %11 = arith.andi %c0_i32, %c1_i32 : i32
    llvm.inline_asm has_side_effects "{ .reg .pred done; again: mbarrier.try_wait.parity.shared::cta.b64 done, [$0], $1; @!done bra again; }", "r,r" %5, %11 : (i32, i32) -> ()
    %12 = vector.from_elements %cst_0, %cst_0, %cst_0, %cst_0 : vector<4xf32>
    %13 = scf.for %arg3 = %c0 to %dim step %c1 iter_args(%arg4 = %12) -> (vector<4xf32>) {
      %60 = arith.cmpi slt, %arg3, %dim : index
      %61 = arith.muli %arg3, %c1024 : index
      %62 = "mgpu.address"(%arg0) : (memref<?x64x16xf16>) -> !llvm.ptr<1>
      %63 = scf.if %60 -> (vector<8xf16>) {
        %80 = arith.andi %2, %c3_i32 : i32
        %81 = arith.muli %80, %c2_i32 : i32
        %82 = arith.shrui %2, %c2_i32 : i32
        %83 = arith.andi %82, %c7_i32 : i32
        %84 = arith.shrui %2, %c5_i32 : i32
        %85 = arith.muli %84, %c16_i32 : i32
        %86 = arith.addi %83, %85 : i32
        %87 = arith.muli %61, %c2 : index
        %88 = arith.index_cast %86 : i32 to index
        %89 = arith.muli %88, %c32 : index
        %90 = arith.addi %87, %89 : index
        %91 = arith.index_cast %81 : i32 to index
        %92 = arith.muli %91, %c2 : index
        %93 = arith.addi %90, %92 : index
        %94 = "mgpu.read"(%62, %93) : (!llvm.ptr<1>, index) -> i32
        %95 = arith.addi %93, %c16 : index
        %96 = "mgpu.read"(%62, %95) : (!llvm.ptr<1>, index) -> i32
        %97 = arith.addi %93, %c256 : index
        %98 = "mgpu.read"(%62, %97) : (!llvm.ptr<1>, index) -> i32
        %99 = arith.addi %93, %c272 : index
        %100 = "mgpu.read"(%62, %99) : (!llvm.ptr<1>, index) -> i32
        %101 = vector.from_elements %94, %96, %98, %100 : vector<4xi32>
        %102 = vector.bitcast %101 : vector<4xi32> to vector<8xf16>
        scf.yield %102 : vector<8xf16>
      } else {
        "mgpu.fault"(%arg3, %dim, %c0) {kind = #mgpu.fault<element>} : (index, index, index) -> ()
        scf.yield %cst : vector<8xf16>
      }
      %64:4 = vector.to_elements %arg4 : vector<4xf32>
      %65 = "mgpu.address"(%8) : (memref<16x8xf16, #gpu.address_space<workgroup>>) -> !llvm.ptr<3>
      %66 = llvm.ptrtoint %65 : !llvm.ptr<3> to i32
      %67 = arith.shrui %66, %c4_i32 : i32
      %68 = arith.andi %67, %c16383_i32 : i32
      %69 = arith.ori %68, %c524288_i32 : i32
      %70 = arith.extui %69 : i32 to i64
      %71 = arith.ori %70, %c68719476736_i64 : i64
      %72 = vector.bitcast %63 : vector<8xf16> to vector<4xi32>
      %73:4 = vector.to_elements %72 : vector<4xi32>
      %74 = llvm.inline_asm has_side_effects "{ .reg .b64 a, b; .reg .pred keep, drop; setp.eq.u32 keep, 0, 0; setp.ne.u32 drop, 0, 0;\0Awgmma.fence.sync.aligned;\0Aadd.s64 b, $4, 0;\0Awgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {$0, $1, $2, $3}, {$5, $7, $6, $8}, b, keep, 1, 1, 1;\0Awgmma.commit_group.sync.aligned; }", "=f,=f,=f,=f,l,r,r,r,r,0,1,2,3" %71, %73#0, %73#1, %73#2, %73#3, %64#0, %64#1, %64#2, %64#3 : (i64, i32, i32, i32, i32, f32, f32, f32, f32) -> !llvm.struct<(f32, f32, f32, f32)>
      %75 = llvm.extractvalue %74[0] : !llvm.struct<(f32, f32, f32, f32)> 
      %76 = llvm.extractvalue %74[1] : !llvm.struct<(f32, f32, f32, f32)> 
      %77 = llvm.extractvalue %74[2] : !llvm.struct<(f32, f32, f32, f32)> 
      %78 = llvm.extractvalue %74[3] : !llvm.struct<(f32, f32, f32, f32)> 
      %79 = vector.from_elements %75, %76, %77, %78 : vector<4xf32>
      llvm.inline_asm has_side_effects "{ wgmma.wait_group.sync.aligned 0; }", ""  : () -> ()
      scf.yield %79 : vector<4xf32>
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
    %27 = "mgpu.redux"(%26) {across = 28 : i64, kind = #vector.kind<add>} : (vector<2xf32>) -> vector<2xf32>
    %28 = vector.bitcast %27 : vector<2xf32> to vector<2xi32>
    %29:2 = vector.to_elements %28 : vector<2xi32>
    %30 = arith.andi %2, %c28_i32 : i32
    %31 = arith.cmpi eq, %30, %c0_i32 : i32
    %32 = arith.muli %21, %c16_i32 : i32
    %33 = arith.muli %22, %c4_i32 : i32
    %34 = arith.addi %32, %33 : i32
    "mgpu.write"(%29#0, %1, %34, %31) : (i32, !llvm.ptr<3>, i32, i1) -> ()
    %35 = arith.muli %23, %c16_i32 : i32
    %36 = arith.addi %35, %33 : i32
    "mgpu.write"(%29#1, %1, %36, %31) : (i32, !llvm.ptr<3>, i32, i1) -> ()
    "mgpu.warpgroup_barrier"() : () -> ()
    %37 = "mgpu.read"(%1, %32) : (!llvm.ptr<3>, i32) -> vector<4xi32>
    %38:4 = vector.to_elements %37 : vector<4xi32>
    %39 = "mgpu.read"(%1, %35) : (!llvm.ptr<3>, i32) -> vector<4xi32>
    %40:4 = vector.to_elements %39 : vector<4xi32>
    %41 = vector.from_elements %38#0, %38#1, %38#2, %38#3, %40#0, %40#1, %40#2, %40#3 : vector<8xi32>
    %42 = vector.bitcast %41 : vector<8xi32> to vector<8xf32>
    %43:8 = vector.to_elements %42 : vector<8xf32>
    %44 = vector.from_elements %43#0, %43#4 : vector<2xf32>
    %45 = vector.from_elements %43#1, %43#5 : vector<2xf32>
    %46 = vector.from_elements %43#2, %43#6 : vector<2xf32>
    %47 = vector.from_elements %43#3, %43#7 : vector<2xf32>
    %48 = arith.addf %44, %45 : vector<2xf32>
    %49 = arith.addf %46, %47 : vector<2xf32>
    %50 = arith.addf %48, %49 : vector<2xf32>
    %51 = vector.from_elements %cst_0, %cst_0 : vector<2xf32>
    %52 = arith.addf %51, %50 : vector<2xf32>
    %53 = arith.addf %52, %52 : vector<2xf32>
    "mgpu.warpgroup_barrier"() : () -> ()
    %54 = "mgpu.address"(%arg2) : (memref<8xf32>) -> !llvm.ptr<1>
    %55 = vector.bitcast %53 : vector<2xf32> to vector<2xi32>
    %56 = arith.andi %2, %c124_i32 : i32
    %57 = arith.cmpi eq, %56, %c0_i32 : i32
    %58 = arith.index_cast %21 : i32 to index
    %59 = arith.muli %58, %c4 : index
    "mgpu.write"(%55, %54, %59, %57) : (vector<2xi32>, !llvm.ptr<1>, index, i1) -> ()
    return
  }
}
