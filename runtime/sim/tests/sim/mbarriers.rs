//! Barriers in shared memory, and `setmaxnreg`.

use mgpu_sim::FindingKind::{Asynchronous, Collective, Deadlock, Race};

use crate::kernel::{Kernel, init, wait};

/// Each thread writes its word, arrives, waits, and reads that of a thread in the other warp.
fn exchange(arrivals: u32, arrive: &str, wait: &str) -> Kernel {
    let body = format!(
        "st.shared.b32 [sh], -1; {} st.shared.b32 [sh], t; {arrive} {wait}
        xor.b32 %r0, t, 32; mad.lo.u32 %r0, %r0, 4, s; ld.shared.b32 %r1, [%r0]; st.global.b32 [gt], %r1;",
        init(arrivals)
    );
    Kernel::new(64, &body)
}

const ARRIVE: &str = "mbarrier.arrive.shared.b64 %d0, [bar];";

#[test]
fn a_phase_orders_arrivals_before_waits() {
    let by_state = "again: mbarrier.test_wait.shared.b64 %p0, [bar], %d0; @!%p0 bra again;";
    for waiting in [&wait("bar", "0"), by_state] {
        assert_eq!(exchange(64, ARRIVE, waiting).words()[..2], [32, 33]);
    }
    exchange(64, ARRIVE, &wait("bar", "1")).always_fails();
    exchange(64, ARRIVE, "mbarrier.try_wait.parity.shared.b64 %p0, [bar], 0;").finding(Race);
    exchange(64, "mbarrier.arrive.relaxed.cta.shared.b64 _, [bar];", &wait("bar", "0")).finding(Race);
}

#[test]
fn one_lane_arrives_for_its_warp_only_after_a_warp_barrier() {
    let elected = "elect.sync _|%p0, -1; @%p0 mbarrier.arrive.shared.b64 _, [bar], 32;";
    assert_eq!(exchange(64, &format!("bar.warp.sync -1; {elected}"), &wait("bar", "0")).words()[1], 33);
    exchange(64, elected, &wait("bar", "0")).finding(Race);
}

#[test]
fn a_deadlock_names_the_barrier_and_what_it_lacks() {
    exchange(65, ARRIVE, &wait("bar", "0")).says(Deadlock, "address 0x13f0, whose phase 0 lacks 1 of its 65 arrivals");
    let expecting = format!("@%p7 mbarrier.expect_tx.shared.b64 [bar], 48; {ARRIVE}");
    exchange(64, &expecting, &wait("bar", "0")).says(Deadlock, "48 of the bytes");
    let completing = format!("{expecting} @%p7 mbarrier.complete_tx.relaxed.cta.shared.b64 [bar], 48;");
    assert_eq!(exchange(64, &completing, &wait("bar", "0")).words()[0], 32);
}

#[test]
fn a_wait_may_give_up() {
    let body = format!(
        "{} mov.u32 %r0, 0; again: mbarrier.try_wait.parity.shared.b64 %p0, [bar], 0, 1000;
        add.u32 %r0, %r0, 1; setp.lt.u32 %p1, %r0, 50; @%p1 bra again; st.global.b32 [gt], %r0;",
        init(1)
    );
    assert_eq!(Kernel::new(64, &body).words()[63], 50);
}

#[test]
fn counts_can_be_dropped_and_read() {
    let body = format!(
        "{} mbarrier.arrive_drop.noComplete.shared.b64 %d0, [bar], 2; mbarrier.pending_count.b64 %r0, %d0;
        {ARRIVE} {} {ARRIVE} {} st.global.b32 [g], %r0;
        mbarrier.inval.shared.b64 [bar]; mbarrier.init.shared.b64 [bar], 1; {ARRIVE} {}",
        init(3),
        wait("bar", "0"),
        wait("bar", "1"),
        wait("bar", "0"),
    );
    assert_eq!(Kernel::new(1, &body).words()[0], 3);
}

#[test]
fn misuse_is_named() {
    for (body, says) in [
        ("mbarrier.arrive.shared.b64 _, [bar+8];", "uninitialised"),
        ("st.shared.b32 [bar], 0; mbarrier.arrive.shared.b64 _, [bar];", "uninitialised"),
        ("mbarrier.init.shared.b64 [bar], 1;", "initialised twice"),
        ("mbarrier.arrive.shared.b64 _, [bar], 2;", "cannot take 2 more arrivals"),
        ("mbarrier.arrive.noComplete.shared.b64 %d0, [bar], 1;", "`.noComplete`"),
        ("mbarrier.expect_tx.shared.b64 [bar], 1048576;", "the limit is"),
        (&ARRIVE.repeat(2), "before any wait has seen"),
    ] {
        Kernel::new(1, &format!("{} {body}", init(1))).says(Asynchronous, says);
    }
    Kernel::new(64, &format!("{} {ARRIVE}", init(64).replace("bar.sync 0;", ""))).always_fails();
}

#[test]
fn registers_come_only_from_other_warpgroups() {
    let kernel = |bound: &str, given_up: u32, wanted: u32| {
        let body = format!(
            "setp.ge.u32 %p0, t, 256; @%p0 bra producer; setmaxnreg.inc.sync.aligned.u32 {wanted}; st.global.b32 [gt], 1; ret;
            producer: setmaxnreg.dec.sync.aligned.u32 {given_up};"
        );
        Kernel::with_entry(384, bound, Vec::new(), &body)
    };
    assert_eq!(kernel(".reqntid 384 .minnctapersm 1", 40, 232).words()[255], 1);
    kernel(".maxnreg 168", 40, 240).says(Deadlock, "for 240 registers; they have 168");
    kernel(".maxnreg 168", 40, 160).says(Collective, "cannot raise");
    kernel("", 40, 232).says(Collective, "needs a bound");
}

#[test]
fn warps_meet_between_two_settings_of_their_registers() {
    let kernel = |between: &str| {
        let set = "setmaxnreg.dec.sync.aligned.u32 40;";
        Kernel::with_entry(128, ".maxnreg 168", Vec::new(), &format!("{set} {between} {set} st.global.b32 [gt], 1;"))
    };
    assert_eq!(kernel("bar.sync 1, 128;").words()[127], 1);
    kernel("").says(Collective, "must meet at a barrier");
    kernel("bar.sync 1, 32;").says(Collective, "must meet at a barrier");
}
