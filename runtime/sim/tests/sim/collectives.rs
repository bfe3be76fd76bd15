//! Collectives and barriers, among lanes that diverge.

use mgpu_sim::FindingKind;

use crate::kernel::Kernel;

/// Checks what `body` leaves in `%r0`, in each lane of a warp.
#[track_caller]
fn each_lane(body: &str, expected: impl Fn(u32) -> u32) {
    let words = Kernel::new(32, &format!("{body}; st.global.b32 [gt], %r0;")).words();
    assert_eq!(words[..32], (0..32).map(expected).collect::<Vec<_>>(), "{body}");
}

#[test]
fn shuffles_stay_within_their_segments() {
    each_lane("shfl.sync.bfly.b32 %r0, t, 5, 31, -1", |t| t ^ 5);
    each_lane("shfl.sync.up.b32 %r0, t, 3, 0x1800, -1", |t| if t % 8 < 3 { t } else { t - 3 });
    each_lane("shfl.sync.down.b32 %r0|%p0, t, 3, 0x181f, -1; @!%p0 mov.b32 %r0, 99", |t| {
        if t % 8 < 5 { t + 3 } else { 99 }
    });
    each_lane("mov.b32 %r0, t; shfl.sync.idx.b32 %r0, %r0, 9, 0x181f, -1", |t| t / 8 * 8 + 1);
}

#[test]
fn votes_matches_and_elections() {
    each_lane("setp.lt.u32 %p0, t, 4; vote.sync.ballot.b32 %r0, !%p0, -1", |_| !15);
    each_lane("setp.lt.u32 %p0, t, 4; vote.sync.uni.pred %p1, %p0, -1; selp.b32 %r0, 1, 2, %p1", |_| 2);
    each_lane("shr.u32 %r1, t, 2; match.any.sync.b32 %r0, %r1, -1", |t| 15 << (t / 4 * 4));
    each_lane("match.all.sync.b64 %r0|%p0, g, -1", |_| !0);
    each_lane("elect.sync _|%p0, -1; selp.b32 %r0, 1, 0, %p0", |t| (t == 0).into());
    each_lane("sub.s32 %r1, t, 5; redux.sync.min.s32 %r0, %r1, -1", |_| -5_i32 as u32);
    each_lane("mov.b32 %r0, %lanemask_le", |t| u32::MAX >> (31 - t));
}

#[test]
fn float_reductions_order_zeros_and_choose_about_nans() {
    let from_minus_20 = "sub.s32 %r1, t, 20; cvt.rn.f32.s32 %r1, %r1";
    let with_nan = &format!("{from_minus_20}; setp.eq.u32 %p0, t, 0; @%p0 mov.b32 %r1, 0xffc00001");
    for (inputs, form, expected) in [
        (from_minus_20, "max", 11f32.to_bits()),
        (from_minus_20, "max.abs", 20f32.to_bits()),
        (with_nan, "min", (-19f32).to_bits()),
        (with_nan, "min.NaN", 0x7fff_ffff),
        ("mov.b32 %r1, 0xffc00001", "max", 0x7fff_ffff),
        ("shl.b32 %r1, t, 31", "min", 1 << 31),
        ("shl.b32 %r1, t, 31", "max", 0),
    ] {
        each_lane(&format!("{inputs}; redux.sync.{form}.f32 %r0, %r1, -1"), |_| expected);
    }
}

#[test]
fn disjoint_masks_share_an_instruction() {
    each_lane("and.b32 %r1, t, 1; shl.b32 %r1, 0x55555555, %r1; redux.sync.add.u32 %r0, t, %r1", |t| 240 + t % 2 * 16);
}

#[test]
fn lanes_meet_from_different_instructions() {
    let body = "setp.lt.u32 %p0, t, 16; @%p0 bra low; shfl.sync.bfly.b32 %r0, 2, 16, 31, -1; bra done;
        low: shfl.sync.bfly.b32 %r1, 1, 16, 31, -1; mov.b32 %r0, %r1; done: add.u32 %r0, %r0, 10";
    each_lane(body, |t| if t < 16 { 12 } else { 11 });
}

#[test]
fn lanes_reconverge_after_loops_and_blocks_out_of_line() {
    let body = "mov.b32 %r1, 0;
        again: add.u32 %r1, %r1, 1; setp.eq.u32 %p0, %r1, 7; @%p0 bra cold;
        latch: setp.lt.u32 %p0, %r1, t; @%p0 bra again;
        activemask.b32 %r0; bra done;
        cold: add.u32 %r1, %r1, 1; bra latch;
        done: not.b32 %r0, %r0";
    each_lane(body, |_| 0);
    each_lane("setp.lt.u32 %p0, t, 3; mov.b32 %r0, 0; @%p0 activemask.b32 %r0", |t| if t < 3 { 7 } else { 0 });
}

#[test]
fn only_the_checks_miss_threads_that_have_exited() {
    let body = "st.shared.b32 [sh], t; setp.ge.u32 %p0, t, 40; @%p0 ret;
        redux.sync.add.u32 %r0, 1, -1; setp.lt.u32 %p1, t, 35; bar.red.popc.u32 %r1, 0, %p1;
        ld.shared.b32 %r2, [s+396]; mad.wide.u32 %d0, t, 16, g; st.global.v4.b32 [%d0], {%r0, %r1, %r2, t};";
    assert_eq!(Kernel::new(100, body).unchecked(0).1[4 * 39..][..3], [8, 35, 99]);
    Kernel::new(64, body).says(FindingKind::Collective, "`redux.sync` with mask 0xffffffff: lanes 8-31 of warp 1 exit");
}

#[test]
fn all_threads_reach_a_barrier_of_the_block_or_none() {
    let kernel =
        |some: u32, rest: &str| Kernel::new(64, &format!("setp.lt.u32 %p0, t, {some}; @%p0 barrier.sync 0; {rest}"));
    for rest in ["", "barrier.sync 0;"] {
        kernel(32, rest).says(FindingKind::Collective, "lanes 0-31 of warp 1 exit without reaching it");
        kernel(48, rest).says(FindingKind::Collective, "lanes 16-31 of warp 1 exit without reaching it");
    }
    assert_eq!(kernel(32, "@!%p0 barrier.sync 0; st.global.b32 [gt], 1;").words()[..64], [1; 64]);
}

#[test]
fn a_mask_names_the_lane_that_uses_it() {
    let finding = Kernel::new(32, "bar.warp.sync 0xffff;").finding(FindingKind::Collective);
    assert!(finding.message.contains("mask 0x0000ffff") && finding.site.lane == 16, "{finding}");
}

#[test]
fn a_deadlock_says_who_waits_for_whom() {
    let kernel = |mask| {
        let body = format!(
            "setp.lt.u32 %p0, t, 16;
            .loc 1 7 1
            @%p0 redux.sync.add.u32 %r0, t, {mask};
            .loc 1 8 1
            bar.sync 0; @%p0 st.global.b32 [g], %r0;"
        );
        Kernel::new(64, &body)
    };
    assert_eq!(kernel(0xffff).words()[0], 120);
    let text = kernel(-1).finding(FindingKind::Deadlock).to_string();
    let lines: Vec<_> = text.lines().map(|line| line.split(" [").next().unwrap()).collect();
    assert_eq!(
        lines,
        [
            "kernel.mlir:7:1: error: deadlock: lanes 0-15 of warp 0 wait at `redux.sync` with mask 0xffffffff, for lanes 16-31",
            "kernel.mlir:8:1: note: lanes 16-31 of warp 0 wait at a barrier, for lanes 0-15",
            "kernel.mlir:8:1: note: lanes 0-31 of warp 1 wait at barrier 0, which has 1 of its 2 warps; warps 0 wait elsewhere",
        ]
    );
}

#[test]
fn barriers_keep_their_rules() {
    let apart =
        |barrier| format!("setp.lt.u32 %p0, t, 16; @%p0 {barrier} 0; @!%p0 {barrier} 0; st.global.b32 [gt], 1;");
    assert_eq!(Kernel::new(64, &apart("barrier.sync")).words()[..64], [1; 64]);
    Kernel::new(64, &apart("bar.sync")).finding(FindingKind::Collective);
    Kernel::new(64, "bar.sync 0, 96;").finding(FindingKind::Deadlock);
    Kernel::new(64, "shr.u32 %r0, t, 5; bar.sync %r0;").finding(FindingKind::Deadlock);
    Kernel::new(64, "mov.b32 %r0, 48; bar.sync 0, %r0;").finding(FindingKind::Collective);
    Kernel::new(64, "mov.b32 %r0, 16; bar.sync %r0;").finding(FindingKind::Collective);
    Kernel::new(64, "and.b32 %r0, t, 32; add.u32 %r0, %r0, 64; bar.sync 0, %r0;").finding(FindingKind::Collective);
}

#[test]
fn traps_and_endless_loops_end_the_launch() {
    assert_eq!(Kernel::new(64, "setp.eq.u32 %p0, t, 33; @%p0 trap;").finding(FindingKind::Trap).site.warp, 1);
    Kernel::new(32, "again: bra again;").finding(FindingKind::StepBudget);
}

#[test]
fn polling_ends_the_launch_early_only_if_it_has_no_limit() {
    let finding = |step: u32| {
        let body = format!(
            "mov.b32 %r1, 0; again: ld.volatile.global.b32 %r0, [g]; add.u32 %r1, %r1, {step}; add.u32 %r0, %r0, %r1;
            setp.lt.u32 %p0, %r0, 200000; @%p0 bra again;"
        );
        Kernel::new(1, &body).run(&mut [0; 4], &mgpu_sim::Options::default()).finding.map(|finding| finding.kind)
    };
    assert_eq!([finding(0), finding(1)], [Some(FindingKind::StepBudget), None]);
}
