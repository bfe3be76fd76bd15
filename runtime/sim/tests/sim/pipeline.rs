//! A warp-specialised matmul, whole and with one of its safeguards taken out.
//!
//! A block computes 128x64 of the result, with a producer warp and two consumer warpgroups. Two blocks that lie side
//! by side each load half of their common tile of A, and multicast it.

use half::bf16;
use mgpu_sim::{Options, TensorDim, TensorElement, TensorMap};

use crate::kernel::{BUFFER, Kernel, wait};

const STAGES: usize = 2;
const STAGE_BYTES: usize = (128 + 64) * 128;

fn element(at: usize) -> f32 {
    (at.wrapping_mul(2_654_435_761) >> 13 & 7) as f32 - 3.0
}

/// The buffer holds A, then B with K contiguous, then the result.
fn matmul([m, n, k]: [usize; 3], edit: (&str, &str)) -> (Kernel, Vec<u8>) {
    let map = |first: usize, rows: usize| {
        let dims =
            [k, rows].map(|extent| TensorDim { extent: extent as u64, stride_bytes: 2 * k as u64, box_extent: 64 });
        TensorMap {
            address: BUFFER + 2 * first as u64,
            element: TensorElement::BF16,
            dims: dims.into(),
            swizzle_bytes: 128,
        }
    };
    let accumulator = (0..32).map(|n| format!("%a{n}")).collect::<Vec<_>>().join(", ");
    let zeros: String = (0..32).map(|n| format!("mov.b32 %a{n}, 0;")).collect();
    let stores: String = (0..32)
        .map(|at| {
            format!("st.global.b32 [g+{}], %a{at};", 2 * (m + n) * k + 4 * (at / 2 % 2 * 8 * n + at / 4 * 8 + at % 2))
        })
        .collect();
    let products = format!(
        "wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 {{{accumulator}}}, %d0, %d1, 1, 1, 1, 0, 0;
        add.u64 %d0, %d0, 2; add.u64 %d1, %d1, 2;"
    )
    .repeat(4);
    let stage = format!(
        "rem.u32 %r0, step, {STAGES}; mad.lo.u32 full, %r0, 16, bar; mad.lo.u32 tile, %r0, {STAGE_BYTES}, s;
        div.u32 parity, step, {STAGES}; and.b32 parity, parity, 1;"
    );
    let load = "cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes";
    let release = "@%p1 mbarrier.arrive.shared::cluster.b64 _, [last+8];";
    let (steps, wait_full, wait_empty) = (k.div_ceil(64), wait("full", "parity"), wait("full+8", "parity"));
    let body = format!(
        ".reg .b32 %a<32>, step, full, last, tile, parity, rank, row, column, group; .reg .b16 both;
        mov.u32 rank, %cluster_ctarank; mov.u32 step, 0; shr.u32 group, t, 7; add.u32 bar, s, {};
        div.u32 row, blk, {}; shl.b32 row, row, 7; shl.b32 column, blk, 6; rem.u32 column, column, {n};
        setp.lt.u32 %p0, t, {STAGES}; mad.lo.u32 full, t, 16, bar;
        @%p0 mbarrier.init.shared.b64 [full], 1; @%p0 mbarrier.init.shared.b64 [full+8], 16;
        fence.mbarrier_init.release.cluster; barrier.cluster.arrive.relaxed.aligned; barrier.cluster.wait.aligned;
        setp.lt.u32 %p0, group, 2; @%p0 bra consumer;

        elect.sync _|%p0, -1; @!%p0 ret; cvta.param.u64 %d0, map1; mov.b16 both, 3; mad.lo.u32 row, rank, 64, row;
    produce:
        {stage} xor.b32 parity, parity, 1; {wait_empty}
        setp.ge.u32 %p0, step, {steps}; @%p0 bra produced; shl.b32 %r1, step, 6; mad.lo.u32 %r2, rank, 8192, tile;
        mbarrier.arrive.expect_tx.shared.b64 _, [full], {STAGE_BYTES};
        {load}.multicast::cluster [%r2], [map, {{%r1, row}}], [full], both;
        {load} [tile+16384], [%d0, {{%r1, column}}], [full];
    produced:
        add.u32 step, step, 1; setp.lt.u32 %p0, step, {steps} + {STAGES}; @%p0 bra produce; ret;

    consumer:
        {zeros} and.b32 t, t, 127; setp.ne.u32 %p1, 0, 0;
    consume:
        {stage} {wait_full} bfe.u32 %r0, tile, 4, 14; cvt.u64.u32 %d1, %r0; or.b64 %d1, %d1, 0x4000004000010000;
        mad.wide.u32 %d0, group, 512, %d1; add.u64 %d1, %d1, 1024;
        wgmma.fence.sync.aligned; {products} wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;
        {release} and.b32 %r0, t, 31; setp.lt.u32 %p1, %r0, 2; mapa.shared::cluster.u32 last, full, %r0;
        add.u32 step, step, 1; setp.lt.u32 %p0, step, {steps}; @%p0 bra consume;
        wgmma.wait_group.sync.aligned 0; {release}
        shr.u32 %r0, t, 5; bfe.u32 %r1, t, 2, 3; and.b32 %r2, t, 3; mad.lo.u32 row, group, 64, row;
        mad.lo.u32 row, %r0, 16, row; add.u32 row, row, %r1; mad.lo.u32 column, %r2, 2, column;
        mad.lo.u32 %r0, row, {n}, column; mad.wide.u32 g, %r0, 4, g; {stores}",
        STAGES * STAGE_BYTES,
        n / 64,
    );
    assert!(body.contains(edit.0));
    let mut input: Vec<u8> = (0..(m + n) * k).flat_map(|at| bf16::from_f32(element(at)).to_le_bytes()).collect();
    input.resize(input.len() + 4 * m * n, 0);
    let kernel = Kernel::with_entry(288, "", vec![map(0, m), map(m * k, n)], &body.replace(edit.0, edit.1));
    let kernel = kernel.blocks((m / 128 * n / 64) as u32).cluster(2).shared_bytes((STAGES * (STAGE_BYTES + 16)) as u32);
    (kernel.input(input.clone()), input)
}

#[test]
fn the_pipeline_is_exact_and_raises_nothing() {
    let size @ [m, n, k] = [256, 128, 296];
    let (kernel, mut unchecked) = matmul(size, ("", ""));
    let words = kernel.words();
    for (at, &word) in words[(m + n) * k / 2..].iter().enumerate() {
        let expected: f32 = (0..k).map(|depth| element(at / n * k + depth) * element((m + at % n) * k + depth)).sum();
        assert_eq!(f32::from_bits(word), expected, "at {at}");
    }
    assert_eq!(kernel.run(&mut unchecked, &Options::default().with_checks(false)).finding, None);
    assert!(words.iter().flat_map(|word| word.to_le_bytes()).eq(unchecked));
}

#[test]
fn each_safeguard_is_missed() {
    for edit in [
        ("fence.mbarrier_init.release.cluster;", ""),
        (&wait("full", "parity"), ""),
        (&wait("full+8", "parity"), ""),
        ("wait_group.sync.aligned 1", "wait_group.sync.aligned 2"),
        ("wgmma.wait_group.sync.aligned 0;", ""),
        ("[full+8], 16", "[full+8], 15"),
        ("xor.b32 parity, parity, 1;", ""),
        // The producer exits without waiting for the last releases of its stages, some of which come from the peer.
        (" + 2;", ";"),
    ] {
        matmul([128, 128, 320], edit).0.always_fails();
    }
}
