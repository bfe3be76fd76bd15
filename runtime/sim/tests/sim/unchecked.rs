//! With checks off, clusters run on all cores, and asynchronous work moves its data late.

use std::sync::atomic::{AtomicU64, Ordering};

use mgpu_sim::{FindingKind, Launch, Memory, Options, Program};

use crate::kernel::{Kernel, init, wait};

#[test]
fn atomics_keep_the_order_of_blocks() {
    let body = "mad.wide.u32 %d0, blk, 4, g; atom.global.add.u32 %r0, [g], 1; st.global.b32 [%d0+4], %r0;";
    let words = Kernel::new(1, body).blocks(1000).unchecked(0).1;
    assert_eq!(words[1..1001], (0..1000).collect::<Vec<_>>());
}

#[test]
fn a_block_can_wait_for_a_much_later_one() {
    let body = "setp.eq.u32 %p0, blk, 899; @%p0 st.global.b32 [g+4], 42; @%p0 st.release.gpu.global.b32 [g], 1;
        setp.gt.u32 %p0, blk, 200; @%p0 ret;
        again: ld.acquire.gpu.global.b32 %r0, [g]; setp.eq.u32 %p1, %r0, 0; @%p1 bra again;
        ld.global.b32 %r1, [g+4]; red.global.add.u32 [g+8], %r1;";
    assert_eq!(Kernel::new(1, body).blocks(900).words()[2], 201 * 42);
}

#[test]
fn no_block_sees_the_shared_memory_of_another() {
    let body = "ld.shared.b32 %r0, [s]; st.shared.b32 [s], blk; mad.wide.u32 %d0, blk, 4, g; st.global.b32 [%d0], %r0;";
    let words = Kernel::new(1, body).blocks(1024).unchecked(0).1;
    assert_eq!(words, [words[0]; 1024]);
}

#[test]
fn the_finding_is_that_of_the_first_block_with_one() {
    let body = "sub.u32 %r0, 400, blk; mul.lo.u32 %r0, %r0, %r0; setp.lt.u32 %p0, blk, 300; @%p0 ret;
        again: sub.u32 %r0, %r0, 1; setp.gt.s32 %p0, %r0, 0; @%p0 bra again; st.global.b32 [g+4096], 0;";
    let finding = Kernel::new(1, body).blocks(400).unchecked(0).0.finding.unwrap();
    assert_eq!((finding.kind, finding.site.block), (FindingKind::Stray, [300, 0, 0]));
    assert!(finding.message.ends_with("the 4096 bytes at 0x100000"), "{finding}");
}

#[test]
fn blocks_print_in_order_and_each_reports_its_end() {
    let program = Program::parse(
        ".extern .func vprintf(.param .b64 format, .param .b64 values);
        .global .b8 text[4] = {37, 100, 32, 0};
        .entry k() {
            .local .align 8 .b8 value[8]; .reg .b32 %r; .reg .b64 %d<2>; .param .b64 format; .param .b64 values;
            mov.u32 %r, %ctaid.x; st.local.b32 [value], %r; cvta.global.u64 %d0, text; cvta.local.u64 %d1, value;
            st.param.b64 [format], %d0; st.param.b64 [values], %d1; call vprintf, (format, values);
        }",
    );
    let (program, launch) = (program.unwrap(), Launch { entry: "k", grid: [300, 1, 1], ..Launch::default() });
    for checks in [false, true] {
        let (ended, options) = (AtomicU64::new(0), Options::default().with_checks(checks));
        let progress = |blocks| _ = ended.fetch_add(blocks, Ordering::Relaxed);
        let outcome = program.run_with_progress(&launch, &mut Memory::new(), &options, &progress).unwrap();
        assert_eq!(outcome.printed, (0..300).map(|block| format!("{block} ")).collect::<String>());
        assert_eq!(ended.into_inner(), 300);
    }
}

/// Word 512 of the buffer, which starts as 513, under seed 0.
fn result(body: &str) -> u32 {
    Kernel::new(1, &format!("st.shared.b32 [s], 77; {body}")).counting().unchecked(0).1[512]
}

const SHOW: &str = "ld.shared.b32 %r0, [s]; st.global.b32 [g+2048], %r0;";

#[test]
fn a_load_without_its_wait_has_not_arrived() {
    let small = "cp.async.ca.shared.global [s], [g], 4; cp.async.commit_group;";
    assert_eq!(result(&format!("{small} cp.async.wait_group 0; {SHOW}")), 1);
    assert_eq!(result(&format!("{small} cp.async.wait_group 1; {SHOW}")), 77);
    let bulk = format!(
        "{} mbarrier.arrive.expect_tx.shared.b64 _, [bar], 16;
        cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [s], [g], 16, [bar];",
        init(1)
    );
    assert_eq!(result(&format!("{bulk} {} {SHOW}", wait("bar", "0"))), 1);
    assert_eq!(result(&format!("{bulk} {SHOW} {}", wait("bar", "0"))), 77);

    let kernel = Kernel::new(1, &format!("st.shared.b32 [s], 77; {small} nanosleep.u32 1; {SHOW}")).counting();
    let results: Vec<_> = (1..30).map(|seed| kernel.unchecked(seed).1[512]).collect();
    assert!(results.contains(&1) && results.contains(&77), "{results:?}");
}

#[test]
fn a_store_reads_and_writes_at_its_waits() {
    let store = "cp.async.bulk.global.shared::cta.bulk_group [g+2048], [s], 16; cp.async.bulk.commit_group;";
    let (drain, reuse) = ("cp.async.bulk.wait_group.read 0;", "st.shared.b32 [s], 5;");
    assert_eq!(result(&format!("{store} {drain} {reuse}")), 77);
    assert_eq!(result(&format!("{store} {reuse} {drain}")), 5);
    let bump =
        "ld.global.b32 %r0, [g+2048]; cp.async.bulk.wait_group 0; add.u32 %r0, %r0, 1; st.global.b32 [g+2048], %r0;";
    assert_eq!(result(&format!("{store} cp.async.bulk.wait_group 0; {bump}")), 78);
    assert_eq!(result(&format!("{store} {drain} {bump}")), 514);
}

#[test]
fn a_product_is_made_at_its_wait_and_follows_moves() {
    let multiply = |sums: &str| {
        format!("wgmma.mma_async.sync.aligned.m64n8k32.s32.u8.u8 {{{sums}}}, {{%r7, %r7, %r7, %r7}}, %d0, 1;")
    };
    let result = |before_wait: &str, after_wait: &str| {
        let body = format!(
            "mov.b32 %r7, 0x01010101; st.shared.b32 [sh], %r7; bar.sync 0; shr.u32 %r0, s, 4; cvt.u64.u32 %d0, %r0;
            mov.b32 %r0, 100; wgmma.fence.sync.aligned; {} mov.b32 %r4, %r0; {} mov.b32 %r5, %r4;
            wgmma.commit_group.sync.aligned; {before_wait} wgmma.wait_group.sync.aligned 0; {after_wait}",
            multiply("%r0, %r1, %r2, %r3"),
            multiply("%r4, %r1, %r2, %r3"),
        );
        // The first warp to wait ends the work of all four.
        Kernel::new(128, &body).unchecked(0).1[..128].iter().copied().min().unwrap()
    };
    let show = "st.global.b32 [gt], %r5;";
    assert_eq!(result("", show), 164);
    assert_eq!(result(show, ""), 100);
    assert_eq!(result("st.shared.b32 [sh], 0; bar.sync 0;", show), 100);
}
