//! Each race, beside a twin that has none.

use mgpu_sim::{FindingKind, Memory, Options};

use crate::kernel::{BUFFER, Kernel};

/// Each thread writes its word of shared memory, and reads that of thread `t ^ distance`.
fn exchange(distance: u32, between: &str) -> Kernel {
    let body = format!(
        "st.shared.b32 [sh], -1; bar.sync 0;
        .loc 1 10 3
        st.shared.b32 [sh], t; {between}
        xor.b32 %r0, t, {distance}; mad.lo.u32 %r0, %r0, 4, s;
        .loc 1 20 5
        ld.shared.b32 %r1, [%r0]; st.global.b32 [gt], %r1;"
    );
    Kernel::new(128, &body)
}

#[test]
fn warps_need_a_barrier() {
    assert_eq!(exchange(64, "bar.sync 0;").words()[..2], [64, 65]);
    let text = exchange(64, "bar.warp.sync -1;").finding(FindingKind::Race).to_string();
    let lines: Vec<_> = text.lines().collect();
    assert!(lines[0].starts_with("kernel.mlir:10:3: error: ") && lines[0].contains("race"), "{text}");
    assert!(lines[0].contains("block (0, 0, 0), warp 1, lane 0"), "{text}");
    assert!(lines[1].starts_with("kernel.mlir:20:5: note: ") && lines[1].contains("warp 3, lane 0"), "{text}");
}

#[test]
fn lanes_need_a_warp_barrier_that_names_them() {
    let halves = "and.b32 %r2, t, 16; shl.b32 %r2, 0xffff, %r2; bar.warp.sync %r2;";
    assert_eq!(exchange(1, halves).words()[..2], [1, 0]);
    exchange(16, halves).finding(FindingKind::Race);
    exchange(1, "").finding(FindingKind::Race);
    exchange(1, "shfl.sync.idx.b32 %r2, t, 0, 31, -1;").finding(FindingKind::Race);
}

#[test]
fn a_named_barrier_orders_only_its_own_warps() {
    let pairs = "shr.u32 %r2, t, 6; add.u32 %r2, %r2, 1; bar.sync %r2, 64;";
    assert_eq!(exchange(32, pairs).words()[0], 32);
    exchange(64, pairs).finding(FindingKind::Race);
}

#[test]
fn an_arrival_releases_and_does_not_acquire() {
    let kernel = |writer: &str, reader: &str| {
        let body = format!(
            "setp.lt.u32 %p0, t, 32; setp.eq.u32 %p1, t, 0; setp.eq.u32 %p2, t, 32; @{writer} st.global.b32 [g], 7;
            @%p0 bar.arrive 1, 64; @!%p0 bar.sync 1, 64; @{reader} ld.global.b32 %r0, [g]; @{reader} st.global.b32 [g+4], %r0;"
        );
        Kernel::new(64, &body)
    };
    assert_eq!(kernel("%p1", "%p2").words()[1], 7);
    kernel("%p2", "%p1").finding(FindingKind::Race);
}

#[test]
fn a_write_must_follow_every_reader() {
    let kernel = |sync: &str| {
        Kernel::new(96, &format!("ld.global.b32 %r0, [g]; {sync} setp.eq.u32 %p0, t, 95; @%p0 st.global.b32 [g], 1;"))
    };
    assert_eq!(kernel("bar.sync 0;").words()[0], 1);
    kernel("setp.ge.u32 %p1, t, 32; @%p1 bar.sync 1, 64;").finding(FindingKind::Race);
}

#[test]
fn races_are_exact_to_the_byte() {
    let kernel = |store: &str| {
        let body = format!("setp.eq.u32 %p0, t, 0; @%p0 st.global.v4.b32 [g], {{1, 2, 3, 4}}; @!%p0 {store};");
        Kernel::new(2, &body)
    };
    assert_eq!(kernel("st.global.b8 [g+16], 9").words()[3..5], [4, 9]);
    assert!(kernel("st.global.b8 [g+15], 9").finding(FindingKind::Race).message.contains("byte 0x10000f"));
    let bytes = Kernel::new(64, "cvt.u64.u32 %d0, t; add.u64 %d0, %d0, g; st.global.b8 [%d0], t;");
    assert_eq!(bytes.words()[0], 0x0302_0100);
}

#[test]
fn blocks_may_write_only_the_same_value() {
    let kernel =
        |value: &str| Kernel::new(64, &format!("st.global.b32 [g], {value}; ld.global.b32 %r0, [g];")).blocks(9);
    assert_eq!(kernel("5").words()[0], 5);
    let finding = kernel("blk").finding(FindingKind::Race);
    assert_eq!((finding.site.block, finding.notes[0].0.block), ([1, 0, 0], [0, 0, 0]));
}

#[test]
fn warpgroups_may_each_store_a_result_and_read_it_back() {
    let kernel = |last: &str| {
        let body = format!(
            "and.b32 %r0, t, 127; mad.lo.u32 %r1, %r0, 4, s; st.shared.b32 [%r1], %r0;
            shr.u32 %r2, t, 7; add.u32 %r2, %r2, 1; bar.sync %r2, 128;
            ld.shared.b32 %r3, [s+400]; st.global.b32 [gt], %r3; bar.sync %r2, 128; {last}"
        );
        Kernel::new(256, &body)
    };
    assert_eq!(kernel("").words()[..256], [100; 256]);
    kernel("st.shared.b32 [%r1], -1;").finding(FindingKind::Race);
}

#[test]
fn strong_accesses_race_only_with_plain_ones() {
    let kernel =
        |load: &str| Kernel::new(64, &format!("red.global.add.u32 [g], 1; {load}.global.b32 %r0, [g];")).blocks(3);
    assert_eq!(kernel("ld.volatile").words()[0], 192);
    kernel("ld").finding(FindingKind::Race);
}

#[test]
fn the_first_guess_of_a_swap_loop_may_race() {
    let body = "ld.global.b32 %r0, [g];
        again: add.u32 %r1, %r0, 2; atom.global.cas.b32 %r2, [g], %r0, %r1;
        setp.ne.u32 %p0, %r2, %r0; mov.b32 %r0, %r2; @%p0 bra again;";
    assert_eq!(Kernel::new(64, body).blocks(2).words()[0], 256);
}

/// Block 0 waits for block 1, which has to become resident beside it.
#[test]
fn a_flag_orders_blocks_only_with_release_and_acquire() {
    let kernel = |signal: &str, poll: &str, after: &str| {
        let body = format!(
            "setp.eq.u32 %p0, blk, 0; @%p0 bra wait; st.global.b32 [g+4], 42; {signal}.global.b32 [g], 1; ret;
            wait: {poll}.global.b32 %r0, [g]; setp.eq.u32 %p1, %r0, 0; @%p1 bra wait;
            {after} ld.global.b32 %r1, [g+4]; st.global.b32 [g+8], %r1;"
        );
        Kernel::new(1, &body).blocks(2)
    };
    assert_eq!(kernel("st.release.gpu", "ld.acquire.gpu", "").words()[2], 42);
    assert_eq!(kernel("membar.gl; st.volatile", "ld.relaxed.gpu", "fence.acq_rel.gpu;").words()[2], 42);
    kernel("st.relaxed.gpu", "ld.acquire.gpu", "").finding(FindingKind::Race);
    kernel("st.release.gpu", "ld.relaxed.gpu", "").finding(FindingKind::Race);
    kernel("st.release.cta", "ld.acquire.gpu", "").finding(FindingKind::Race);
    kernel("membar.cta; st.volatile", "ld.acquire.gpu", "").finding(FindingKind::Race);
}

#[test]
fn the_last_block_may_read_what_all_wrote() {
    let kernel = |first_barrier: &str| {
        let body = format!(
            "setp.eq.u32 %p0, t, 0; setp.eq.u32 %p1, t, 63; mad.wide.u32 %d0, blk, 4, g; @%p1 st.global.b32 [%d0+8], blk;
            {first_barrier} mov.b32 %r0, 0; @%p0 atom.acq_rel.gpu.global.add.u32 %r0, [g], 1;
            setp.eq.u32 %p2, %r0, 63; bar.red.or.pred %p2, 0, %p2;
            @%p2 ld.global.b32 %r1, [gt+8]; @%p2 red.global.add.u32 [g+4], %r1;"
        );
        Kernel::new(64, &body).blocks(64)
    };
    assert_eq!(kernel("bar.sync 0;").words()[1], 63 * 32);
    kernel("").finding(FindingKind::Race);
}

#[test]
fn lanes_of_one_warp_can_share_a_lock() {
    let kernel = |unlock: &str| {
        let body = format!(
            "st.shared.b32 [s], 0; bar.sync 0;
            spin: atom.acquire.cta.shared.cas.b32 %r0, [s], 0, 1; setp.ne.u32 %p0, %r0, 0; @%p0 bra spin;
            ld.global.b32 %r1, [g]; add.u32 %r1, %r1, 1; st.global.b32 [g], %r1; {unlock}.cta.shared.b32 [s], 0;"
        );
        Kernel::new(64, &body)
    };
    assert_eq!(kernel("st.release").words()[0], 64);
    kernel("st.relaxed").finding(FindingKind::Race);
}

#[test]
fn non_coherent_loads_are_for_memory_that_stays_unwritten() {
    let load = "ld.global.nc.L1::no_allocate.L2::128B.b32 %r0, [gt];";
    assert_eq!(Kernel::new(32, &format!("{load} add.u32 %r0, %r0, 1; st.global.b32 [gt+128], %r0;")).words()[32], 1);
    Kernel::new(32, &format!("{load} st.global.b32 [gt], 1;")).finding(FindingKind::NonCoherent);
    Kernel::new(32, &format!("st.global.b32 [gt], 1; bar.sync 0; {load}")).finding(FindingKind::NonCoherent);
}

#[test]
fn checks_can_be_off_for_a_region_or_a_run() {
    let (kernel, mut buffer) = (Kernel::new(64, "st.global.b32 [g], t;"), [0; 4]);
    assert!(kernel.run(&mut buffer, &Options::default()).finding.is_some());
    assert_eq!(kernel.run(&mut buffer, &Options::default().with_checks(false)).finding, None);
    let mut memory = Memory::new();
    memory.map_unchecked(BUFFER, &mut buffer);
    assert_eq!(kernel.launch(&mut memory, &Options::default()).finding, None);
}

#[test]
fn a_seed_picks_one_schedule() {
    let kernel = Kernel::new(256, "atom.global.add.u32 %r0, [g], 1; st.global.b32 [gt+4], %r0;");
    let tickets = |seed| {
        let mut buffer = [0; 1028];
        kernel.run(&mut buffer, &Options::default().with_seed(seed));
        buffer
    };
    assert_eq!(tickets(1), tickets(1));
    assert_ne!(tickets(1), tickets(2));
}

#[test]
fn an_atomic_on_a_byte_leaves_the_rest_of_its_word_to_others() {
    let add = "ld.global.b32 %r0, [g+4];
        again: add.u32 %r1, %r0, 1; and.b32 %r1, %r1, 255; and.b32 %r2, %r0, -256; or.b32 %r1, %r1, %r2;
        atom.global.cas.b32 %r2, [g+4], %r0, %r1; setp.ne.u32 %p0, %r2, %r0; mov.b32 %r0, %r2; @%p0 bra again;";
    let kernel = |byte| Kernel::new(64, &format!("setp.eq.u32 %p1, t, 40; @%p1 st.global.b8 [g+{byte}], 200; {add}"));
    let mut ragged = [0; 6];
    assert_eq!(kernel(5).run(&mut ragged, &Options::default()).finding, None);
    assert_eq!(ragged[4..], [64, 200]);
    kernel(4).finding(FindingKind::Race);
    assert_eq!(kernel(0).run(&mut [0; 4], &Options::default()).finding.unwrap().kind, FindingKind::Stray);

    let (clear, set) = ("red.shared.and.b32 [s], 0xfffff0ff;", "red.shared.or.b32 [s], 0x500;");
    let show = "ld.shared.u8 %r0, [s+1]; and.b32 %r0, %r0, 15; st.global.b32 [g], %r0;";
    assert_eq!(Kernel::new(1, &format!("{clear} {set} {show}")).words()[0], 5);
    let elsewhere = format!("setp.eq.u32 %p0, t, 0; @%p0 {clear} @%p0 {set} @!%p0 {show}");
    Kernel::new(2, &elsewhere).finding(FindingKind::Race);
    Kernel::new(1, &format!("{set} {show}")).finding(FindingKind::Uninitialised);
}
