//! What a release reaches: its scope, its restriction, and the writes that pass it on.

use mgpu_sim::FindingKind::Race;

use crate::kernel::{CLUSTER_SYNC, Kernel};

/// In a cluster of two, block 1 writes a word and sets the flag at `g`. Block 0 waits for that, and reads the word.
fn message(signal: &str, poll: &str, after: &str) -> Kernel {
    let body = format!(
        "setp.eq.u32 %p0, blk, 0; @%p0 bra wait; st.global.b32 [g+4], 42; {signal}; ret;
        wait: {poll}.global.b32 %r0, [g]; setp.eq.u32 %p1, %r0, 0; @%p1 bra wait;
        {after} ld.global.b32 %r1, [g+4]; st.global.b32 [g+8], %r1;"
    );
    Kernel::new(1, &body).cluster(2)
}

#[test]
fn the_scope_of_a_block_does_not_reach_its_peer() {
    let set = |how: &str| format!("{how}.global.b32 [g], 1");
    assert_eq!(message(&set("st.release.cluster"), "ld.acquire.cluster", "").words()[2], 42);
    message(&set("st.release.cta"), "ld.acquire.cluster", "").finding(Race);
    message(&set("st.release.cluster"), "ld.acquire.cta", "").finding(Race);
    message(&set("fence.acq_rel.cta; st.relaxed.cluster"), "ld.acquire.cluster", "").finding(Race);
    message(&set("st.release.cluster"), "ld.relaxed.cluster", "fence.acq_rel.cta;").finding(Race);
}

#[test]
fn atomics_need_scopes_that_include_each_other() {
    let kernel = |scope: &str| Kernel::new(32, &format!("red.{scope}.global.add.u32 [g], 1;"));
    assert_eq!(kernel("cta").words()[0], 32);
    assert_eq!(kernel("cluster").cluster(2).words()[0], 64);
    kernel("cta").cluster(2).says(Race, "scopes that include both");
    kernel("cluster").blocks(2).says(Race, "scopes that include both");
}

#[test]
fn a_reduction_acquires_nothing() {
    let kernel = |touch: &str| {
        let body = format!(
            "setp.eq.u32 %p0, blk, 0; @%p0 bra wait;
            st.global.b32 [g+4], 42; st.release.gpu.global.b32 [g], 1; st.relaxed.gpu.global.b32 [g+12], 1; ret;
            wait: ld.relaxed.gpu.global.b32 %r0, [g+12]; setp.eq.u32 %p1, %r0, 0; @%p1 bra wait;
            {touch} [g], 1; fence.acq_rel.gpu; ld.global.b32 %r1, [g+4]; st.global.b32 [g+8], %r1;"
        );
        Kernel::new(1, &body).blocks(2)
    };
    assert_eq!(kernel("atom.global.add.u32 %r0,").words()[2], 42);
    kernel("red.global.add.u32").finding(Race);
}

/// Block 2 releases 1 through the flag, block 1 turns that into 2, and block 0 acquires the 2.
#[test]
fn only_atomic_updates_pass_a_release_on() {
    let kernel = |relay: &str| {
        let body = format!(
            "setp.eq.u32 %p0, blk, 2; @%p0 st.global.b32 [g+4], 42; @%p0 st.release.gpu.global.b32 [g], 1; @%p0 ret;
            setp.eq.u32 %p0, blk, 0; @%p0 bra wait;
            first: ld.relaxed.gpu.global.b32 %r0, [g]; setp.eq.u32 %p1, %r0, 0; @%p1 bra first;
            {relay}; st.relaxed.gpu.global.b32 [g+12], 1; ret;
            wait: ld.relaxed.gpu.global.b32 %r0, [g+12]; setp.eq.u32 %p1, %r0, 0; @%p1 bra wait;
            ld.acquire.gpu.global.b32 %r0, [g]; ld.global.b32 %r1, [g+4]; st.global.b32 [g+8], %r1;"
        );
        Kernel::new(1, &body).blocks(3)
    };
    assert_eq!(kernel("red.global.add.u32 [g], 1").words()[..3], [2, 42, 42]);
    kernel("st.relaxed.gpu.global.b32 [g], 2").finding(Race);
    let continued = "st.release.gpu.global.b32 [g], 0; st.relaxed.gpu.global.b32 [g], 1";
    assert_eq!(message(continued, "ld.acquire.gpu", "").words()[2], 42);
}

#[test]
fn a_restricted_fence_orders_only_its_part() {
    let kernel = |store: &str, fence: &str, load: &str| {
        let body = format!(
            "mov.u32 %r7, %cluster_ctarank; xor.b32 %r6, %r7, 1; mapa.shared::cluster.u32 %r0, s, %r6;
            mad.wide.u32 %d0, %r7, 4, g; mad.wide.u32 %d1, %r6, 4, g; {store}, 7;
            {fence}; barrier.cluster.arrive.relaxed; barrier.cluster.wait;
            {load}; st.global.b32 [%d0+8], %r1; {CLUSTER_SYNC}"
        );
        Kernel::new(1, &body).cluster(2)
    };
    let shared = |fence| kernel("st.shared.b32 [s]", fence, "ld.shared::cluster.b32 %r1, [%r0]");
    let global = |fence| kernel("st.global.b32 [%d0]", fence, "ld.global.b32 %r1, [%d1]");
    let of_shared_memory = "fence.release.sync_restrict::shared::cta.cluster";
    assert_eq!(shared(of_shared_memory).words()[2], 7);
    assert_eq!(global("fence.release.cluster").words()[2], 7);
    global(of_shared_memory).finding(Race);
    shared("fence.mbarrier_init.release.cluster").finding(Race);
    shared("fence.acq_rel.cta").finding(Race);
}

#[test]
fn an_early_launch_races_with_the_previous_kernel() {
    let kernel = |before: &str| Kernel::new(64, &format!("{before} st.global.b32 [gt], 1; griddepcontrol.wait;"));
    let one_waits = "setp.eq.u32 %p0, t, 0; @%p0 griddepcontrol.wait;";
    assert_eq!(kernel(&format!("{one_waits} bar.sync 0;")).words()[63], 1);
    kernel(one_waits).says(Race, "the previous kernel");
}
