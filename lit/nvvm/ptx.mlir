// DEFINE: %{ptx} = mgpu compile %s --emit ptx --kernel
// RUN: %{ptx} lines | FileCheck %s --check-prefix LINES
// RUN: %{ptx} rounding | FileCheck %s --check-prefix ROUNDING
// RUN: %{ptx} nvvm_ops | FileCheck %s --check-prefix NVVM
// RUN: not %{ptx} too_new 2>&1 | FileCheck %s --check-prefix TOO-NEW

// A target of `debug` would switch off optimisation in ptxas.
// LINES: .target sm_90a{{$}}
// LINES: .loc [[FILE:[0-9]+]] 12 5
// LINES-NEXT: bar.sync
// LINES: .file [[FILE]] "a%22b.py"
func.func @lines() attributes {mgpu.semantics = "lane"} {
  gpu.barrier loc(callsite("name"("a\22b.py":12:5) at "caller.py":1:1))
  return
}

// ptxas fuses a product and a sum unless they name their rounding.
// ROUNDING: mul.rn.f32
// ROUNDING: add.rn.f32
// ROUNDING: fma.rn.f32
func.func @rounding(%a: f32, %b: f32, %c: f32) attributes {mgpu.semantics = "lane"} {
  %product = arith.mulf %a, %b : f32
  %twice_rounded = arith.addf %product, %c : f32
  %fusable = arith.mulf %twice_rounded, %b fastmath<contract> : f32
  %fused = arith.addf %fusable, %c fastmath<contract> : f32
  "mgpu.print"(%fused) {format = "{}"} : (f32) -> ()
  return
}

// LLVM has intrinsics for some `nvvm` ops, and the others become inline PTX.
// NVVM: .extern .shared .align 1024 .b8 shared_memory[];
// NVVM: vote.sync.ballot.b32
// NVVM: mbarrier.init.shared.b64
// NVVM: ldmatrix.sync.aligned.m8n8.x2.shared.b16
// NVVM: mma.sync.aligned.m16n8k8.row.col.f32.f16.f16.f32
// NVVM: mbarrier.try_wait.parity.shared.b64
// NVVM: fence.proxy.async
// NVVM: add.f16x2
func.func @nvvm_ops(%flag: i1, %h: f16, %c: f32) attributes {mgpu.semantics = "lane"} {
  %all = arith.constant -1 : i32
  %buffer = "mgpu.alloc"() {offset = 0} : () -> memref<64xi64, #gpu.address_space<workgroup>>
  %p = "mgpu.address"(%buffer) : (memref<64xi64, #gpu.address_space<workgroup>>) -> !llvm.ptr<3>
  %votes = nvvm.vote.sync ballot %all, %flag -> i32
  nvvm.mbarrier.init %p, %votes : !llvm.ptr<3>, i32
  %matrices = nvvm.ldmatrix %p {num = 2 : i32, layout = #nvvm.mma_layout<row>, eltType = #nvvm.ld_st_matrix_elt_type<b16>,
      shape = #nvvm.ld_st_matrix_shape<m = 8, n = 8>} : (!llvm.ptr<3>) -> !llvm.struct<(i32, i32)>
  %word = llvm.extractvalue %matrices[1] : !llvm.struct<(i32, i32)>
  %a = llvm.bitcast %word : i32 to vector<2xf16>
  %b = vector.from_elements %h, %h : vector<2xf16>
  %d = nvvm.mma.sync A[%a, %a] B[%b] C[%c, %c, %c, %c]
      {layoutA = #nvvm.mma_layout<row>, layoutB = #nvvm.mma_layout<col>, shape = #nvvm.shape<m = 16, n = 8, k = 8>}
      : (vector<2xf16>, vector<2xf16>, f32) -> !llvm.struct<(f32, f32, f32, f32)>
  %first = llvm.extractvalue %d[0] : !llvm.struct<(f32, f32, f32, f32)>
  %phase = arith.bitcast %first : f32 to i32
  nvvm.mbarrier.try_wait.parity %p, %phase, %votes : !llvm.ptr<3>, i32, i32
  nvvm.fence.proxy {kind = #nvvm.proxy_kind<async>}
  %sum = llvm.inline_asm "add.f16x2 $0, $1, $2;", "=r,r,r" %a, %b : (vector<2xf16>, vector<2xf16>) -> vector<2xf16>
  return
}

// This is a fatal error to LLVM, which would end the process.
// TOO-NEW: ptx.mlir:[[@LINE+1]]:1: error: LLVM cannot compile this kernel: {{.*}}redux.sync.fmax
func.func @too_new(%x: f32) attributes {mgpu.semantics = "lane"} {
  %all = arith.constant -1 : i32
  %most = nvvm.redux.sync fmax %x, %all : f32 -> f32
  return
}
