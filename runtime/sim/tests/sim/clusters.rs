//! Clusters: their registers, their barrier, and each other's shared memory.

use mgpu_sim::FindingKind::{Deadlock, Race, Stray};

use crate::kernel::{CLUSTER_SYNC, Kernel, init, wait};

/// Sets `%r7` to the rank, and `%r6` to that of the other block of a pair.
const RANKS: &str = "mov.u32 %r7, %cluster_ctarank; xor.b32 %r6, %r7, 1; mad.wide.u32 g, blk, 4, g;";

#[test]
fn a_block_knows_its_place() {
    let body = format!(
        "{RANKS} mov.u32 %r0, %clusterid.x; mov.u32 %r1, %cluster_nctarank; getctarank.shared::cluster.u32 %r2, s;
        mad.lo.u32 %r0, %r0, 10, %r1; mad.lo.u32 %r0, %r0, 10, %r2; st.global.b32 [g], %r0;"
    );
    let kernel = Kernel::with_entry(1, ".explicitcluster .reqnctapercluster 2, 1, 1", Vec::new(), &body);
    assert_eq!(kernel.blocks(4).cluster(2).words()[..4], [20, 21, 120, 121]);
}

/// Each block writes its number, and reads the other's.
fn swap(before: &str, read: &str, after: &str) -> Kernel {
    let body = format!(
        "{RANKS} st.shared.b32 [s], blk; {before} mapa.shared::cluster.u32 %r0, s, %r6; {read} st.global.b32 [g], %r1; {after}"
    );
    Kernel::new(1, &body).blocks(4).cluster(2)
}

const READ: &str = "ld.shared::cluster.b32 %r1, [%r0];";

#[test]
fn a_block_reads_its_peer_between_cluster_barriers() {
    let generic = "cvta.shared.u64 %d0, smem; mapa.u64 %d0, %d0, %r6; ld.b32 %r1, [%d0];";
    for read in [READ, generic, "atom.shared::cluster.add.u32 %r1, [%r0], 5;"] {
        assert_eq!(swap(CLUSTER_SYNC, read, CLUSTER_SYNC).words()[..4], [1, 0, 3, 2]);
    }
    swap("", READ, CLUSTER_SYNC).says(Race, "may not have started");
    swap(CLUSTER_SYNC, READ, "").says(Race, "exit");
    swap(CLUSTER_SYNC, "ld.shared.b32 %r1, [%r0];", CLUSTER_SYNC).finding(Stray);
}

#[test]
fn a_relaxed_arrival_needs_a_fence() {
    let relaxed = "barrier.cluster.arrive.relaxed; barrier.cluster.wait;";
    assert_eq!(swap(&format!("fence.acq_rel.cluster; {relaxed}"), READ, CLUSTER_SYNC).words()[0], 1);
    swap(relaxed, READ, CLUSTER_SYNC).says(Race, "another block's write");
    swap("barrier.cluster.wait;", READ, "").says(Deadlock, "the cluster's barrier");
}

#[test]
fn a_bulk_copy_reaches_a_peer() {
    let body = format!(
        "{RANKS} {} st.shared.v4.b32 [s], {{blk, blk, blk, blk}}; fence.proxy.async; {CLUSTER_SYNC}
        mapa.shared::cluster.u32 %r0, s, %r6; mapa.shared::cluster.u32 %r1, bar, %r6;
        cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [%r0+16], [s], 16, [%r1];
        mbarrier.arrive.expect_tx.shared.b64 _, [bar], 16; {} ld.shared.b32 %r2, [s+28]; st.global.b32 [g], %r2;",
        init(1),
        wait("bar", "0")
    );
    assert_eq!(Kernel::new(1, &format!("{body} {CLUSTER_SYNC}")).cluster(2).words()[..2], [1, 0]);
    Kernel::new(1, &body).cluster(2).says(Race, "the block's exit");
}
