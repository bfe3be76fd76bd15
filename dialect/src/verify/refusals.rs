//! The ops of upstream's dialects that no kernel may hold, each with the reason and a way out.

/// The way out for tensors.
pub const BUFFERIZE: &str = "bufferize first, with `mlir-opt --one-shot-bufferize=bufferize-function-boundaries \
    --buffer-results-to-out-params=modify-public-functions`";

/// Why some ops are refused.
pub struct Refusal {
    pub ops: &'static [&'static str],
    pub reason: &'static str,
    pub way_out: &'static str,
}

pub const REFUSALS: &[Refusal] = &[
    Refusal {
        ops: &["gpu.launch", "gpu.terminator"],
        reason: "a kernel is a function of its own",
        way_out: "run `mlir-opt --gpu-kernel-outlining` first",
    },
    Refusal {
        ops: &[
            "gpu.launch_func",
            "gpu.alloc",
            "gpu.dealloc",
            "gpu.memcpy",
            "gpu.memset",
            "gpu.wait",
            "gpu.host_register",
            "gpu.host_unregister",
            "gpu.set_default_device",
        ],
        reason: "it is the host's work",
        way_out: "do it in the program that launches the kernel",
    },
    Refusal {
        ops: &["gpu.binary"],
        reason: "it is compiled already",
        way_out: "take the IR from before `--gpu-module-to-binary`",
    },
    Refusal {
        ops: &[
            "gpu.create_2to4_spmat",
            "gpu.create_bsr",
            "gpu.create_coo",
            "gpu.create_coo_aos",
            "gpu.create_csc",
            "gpu.create_csr",
            "gpu.create_dn_tensor",
            "gpu.destroy_dn_tensor",
            "gpu.destroy_sp_mat",
            "gpu.sddmm",
            "gpu.sddmm_buffer_size",
            "gpu.set_csr_pointers",
            "gpu.spgemm_copy",
            "gpu.spgemm_create_descr",
            "gpu.spgemm_destroy_descr",
            "gpu.spgemm_work_estimation_or_compute",
            "gpu.spmat_get_size",
            "gpu.spmm",
            "gpu.spmm_buffer_size",
            "gpu.spmv",
            "gpu.spmv_buffer_size",
        ],
        reason: "it stands for a call of cuSPARSE by the host",
        way_out: "let the sparsifier generate loops, and not library calls",
    },
    Refusal {
        ops: &["gpu.warp_execute_on_lane_0"],
        reason: "its vectors are only half distributed",
        way_out: "finish the distribution, or keep whole vectors in a kernel of block semantics",
    },
    Refusal {
        ops: &["memref.dma_start", "memref.dma_wait"],
        reason: "a GPU's copies have no tags",
        way_out: "use `memref.copy`, or `mgpu.async_load` and a barrier",
    },
    Refusal { ops: &["memref.realloc"], reason: "a kernel has no heap", way_out: "allocate the largest size at once" },
    Refusal {
        ops: &["vector.vscale", "vector.scalable.extract", "vector.scalable.insert"],
        reason: "vectors have a fixed size on a GPU",
        way_out: "vectorize with fixed sizes",
    },
    Refusal {
        ops: &["vector.type_cast"],
        reason: "a memref holds scalars",
        way_out: "access the source with `vector.load` and `vector.store`",
    },
    Refusal {
        ops: &["vector.print"],
        reason: "it calls the host's runtime",
        way_out: "use `gpu.printf`, or `mgpu.print` for vectors",
    },
];

impl Refusal {
    pub fn of(name: &str) -> Option<&'static Self> {
        REFUSALS.iter().find(|refusal| refusal.ops.contains(&name))
    }

    /// The error at `op`, if it is refused.
    pub fn check(op: crate::ir::Op<'_>) -> Result<(), crate::Diagnostic> {
        let Some(Self { reason, way_out, .. }) = Self::of(op.name()) else { return Ok(()) };
        Err(op.error(format!("a kernel cannot hold `{}`: {reason}", op.name())).help(*way_out))
    }
}
