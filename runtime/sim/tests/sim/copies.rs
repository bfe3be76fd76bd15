//! Asynchronous copies. The buffer counts from 1, so that a word tells where it came from.

use mgpu_sim::FindingKind::{Asynchronous, Deadlock, Misaligned, Race, Stray};
use mgpu_sim::{TensorDim, TensorElement, TensorMap};

use crate::kernel::{BUFFER, Kernel, init, wait};

/// Copies each thread's word of shared memory to the second half of the buffer.
const SHOW: &str = "ld.shared.b32 %r0, [sh]; st.global.b32 [gt+2048], %r0;";
const COPY: &str = "cp.async.ca.shared.global [sh], [gt], 4;";

#[test]
fn a_small_copy_ends_with_its_group() {
    let kernel = |after: &str| Kernel::new(32, &format!("{COPY} {after} {SHOW}")).counting();
    let commit = "cp.async.commit_group;";
    for after in ["cp.async.wait_all;", &format!("{commit} {commit} cp.async.wait_group 1;")] {
        assert_eq!(kernel(after).words()[512..515], [1, 2, 3]);
    }
    let neighbour = "cp.async.wait_all; xor.b32 sh, sh, 4;";
    for after in ["bar.sync 0;", "cp.async.wait_group 0;", &format!("{commit} cp.async.wait_group 1;"), neighbour] {
        kernel(after).says(Race, "an asynchronous copy's write");
    }
    kernel("st.global.b32 [gt], 0; cp.async.wait_all;").says(Race, "an asynchronous copy's read");
}

#[test]
fn a_small_copy_fills_with_zeros() {
    let kernel = |copy: &str| {
        let body = format!(
            "setp.eq.u32 %p0, t, 0; @%p0 cp.async.cg.shared.global{copy}; cp.async.wait_all; bar.sync 0; {SHOW}"
        );
        Kernel::new(4, &body).counting()
    };
    assert_eq!(kernel(".L2::128B [s], [g+16], 16, 9").words()[512..516], [5, 6, 7, 0]);
    assert_eq!(kernel(" [s], [g+8192], 16, 0").words()[512..516], [0; 4]);
    assert_eq!(kernel(".L2::cache_hint [s], [g], 16, %p0, g").words()[512..516], [0; 4]);
    kernel(" [s], [g+4], 16").finding(Misaligned);
    kernel(" [s], [g+8192], 16").finding(Stray);
}

#[test]
fn small_copies_can_signal_a_barrier() {
    let kernel = |arrive: &str| {
        Kernel::new(64, &format!("{} {COPY} {arrive} {} xor.b32 sh, sh, 128; {SHOW}", init(64), wait("bar", "0")))
            .counting()
    };
    let arrive = "mbarrier.arrive.shared.b64 _, [bar];";
    assert_eq!(kernel("cp.async.mbarrier.arrive.noinc.shared.b64 [bar];").words()[512], 33);
    assert_eq!(kernel(&format!("cp.async.mbarrier.arrive.shared.b64 [bar]; {arrive}")).words()[512], 33);
    kernel(arrive).finding(Race);
}

#[test]
fn a_barrier_must_expect_just_the_bytes_of_its_copies() {
    let kernel = |bytes: u32, wait: &str| {
        let copy = "@%p7 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes";
        let body = format!(
            "{} @%p7 mbarrier.arrive.expect_tx.shared.b64 _, [bar], {bytes};
            {copy} [s], [g+64], 64, [bar]; {copy} [s+64], [g], 64, [bar]; {wait} {SHOW}",
            init(1)
        );
        Kernel::new(32, &body).counting()
    };
    assert_eq!(kernel(128, &wait("bar", "0")).words()[527..529], [32, 1]);
    kernel(128, "bar.sync 0;").finding(Race);
    kernel(144, &wait("bar", "0")).says(Deadlock, "16 of the bytes");
    kernel(112, &wait("bar", "0")).says(Deadlock, "16 bytes more");
    kernel(64, &wait("bar", "0")).always_fails();
}

/// Of the first half of the buffer, from (extent, stride in words, box extent) for each dimension.
fn map(dims: &[(u64, u64, u32)], swizzle_bytes: u32) -> TensorMap {
    let dims =
        dims.iter().map(|&(extent, stride, box_extent)| TensorDim { extent, stride_bytes: 4 * stride, box_extent });
    TensorMap { address: BUFFER, element: TensorElement::U32, dims: dims.collect(), swizzle_bytes }
}

/// A thread for each word of the box shows it.
fn load(map: TensorMap, to: &str, start: &str) -> Kernel {
    let (rank, words) = (map.dims.len(), map.dims.iter().map(|dim| dim.box_extent).product::<u32>());
    let body = format!(
        "{} prefetch.tensormap [map]; cp.async.bulk.prefetch.tensor.{rank}d.L2.global.tile [map, {{{start}}}];
        @%p7 mbarrier.arrive.expect_tx.shared.b64 _, [bar], {};
        @%p7 cp.async.bulk.tensor.{rank}d.shared::cluster.global.mbarrier::complete_tx::bytes [{to}], [map, {{{start}}}], [bar];
        {} add.u32 sh, sh, {}; {SHOW}",
        init(1),
        4 * words,
        wait("bar", "0"),
        to.strip_prefix("s+").unwrap_or("0")
    );
    Kernel::with_entry(words, "", vec![map], &body).counting()
}

#[test]
fn a_box_is_zero_outside_its_tensor() {
    let matrix = || map(&[(6, 1, 8), (3, 12, 2)], 0);
    assert_eq!(load(matrix(), "s", "0, 2").words()[512..528], [25, 26, 27, 28, 29, 30, 0, 0, 0, 0, 0, 0, 0, 0, 0, 0]);
    assert_eq!(load(matrix(), "s", "-4, -1").words()[520..528], [0, 0, 0, 0, 1, 2, 3, 4]);
    let five = map(&[(4, 1, 4), (2, 256, 2), (2, 4, 1), (2, 16, 1), (3, 64, 2)], 0);
    let firsts: Vec<_> = load(five, "s", "0, 0, 1, 1, 1").words()[512..528].iter().copied().step_by(4).collect();
    assert_eq!(firsts, [85, 341, 149, 405]);
    load(matrix(), "s", "2, 0").says(Misaligned, "innermost start");
    load(matrix(), "s+64", "0, 0").says(Misaligned, "a multiple of 128");
}

#[test]
fn swizzles_permute_the_pieces_of_each_line() {
    // Which piece of the dense box starts each of the eight lines of 128 bytes.
    for (width, expected) in [
        (32, [0, 9, 16, 25, 32, 41, 48, 57]),
        (64, [0, 9, 18, 27, 32, 41, 50, 59]),
        (128, [0, 9, 18, 27, 36, 45, 54, 63]),
    ] {
        let dense = || map(&[(u64::from(width / 4), 1, width / 4), (32, u64::from(width / 4), 1024 / width)], width);
        let words = load(dense(), "s", "0, 0").words();
        assert_eq!(std::array::from_fn(|line| words[512 + 32 * line] / 4), expected);
        // The pattern goes by the address, so a box that starts one line later starts with its second line.
        assert_eq!(load(dense(), "s+128", "0, 0").words()[512] / 4, 1);
    }
}

const FENCE: &str = "fence.proxy.async.shared::cta; bar.sync 0;";
const STORE: &str = "cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [map, {0, 1}], [s];";
const DRAIN: &str = "cp.async.bulk.commit_group; cp.async.bulk.wait_group.read 0;";

/// Stores a box of 2x12 words, each 100 plus its position, to a tensor of 2x6 in rows of 12.
fn store(before: &str, copy: &str, after: &str) -> Kernel {
    let body = format!(
        "add.u32 %r0, t, 100; st.shared.b32 [sh], %r0; {before} setp.ne.u32 %p0, t, 0; @%p0 ret; {copy} {after}"
    );
    Kernel::with_entry(24, "", vec![map(&[(6, 1, 12), (2, 12, 2)], 0)], &body).counting()
}

#[test]
fn a_store_is_clipped_to_whole_pieces() {
    assert_eq!(
        store(FENCE, STORE, DRAIN).words()[11..25],
        [12, 100, 101, 102, 103, 104, 105, 106, 107, 21, 22, 23, 24, 25]
    );
    store(FENCE, &STORE.replace("0, 1", "0, -1"), DRAIN).says(Asynchronous, "negative coordinate");
}

#[test]
fn reducing_stores_do_not_race_with_each_other() {
    let add = "cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.tile.bulk_group [map, {0, 1}], [s];";
    assert_eq!(store(FENCE, add, DRAIN).blocks(3).words()[12..14], [313, 317]);
    let max = "cp.reduce.async.bulk.global.shared::cta.bulk_group.max.u32 [g+400], [s+16], 16;";
    assert_eq!(store(FENCE, max, DRAIN).blocks(2).words()[99..105], [100, 104, 105, 106, 107, 105]);
}

#[test]
fn a_store_needs_a_proxy_fence_after_the_writes() {
    assert_eq!(store("bar.sync 0; fence.proxy.async;", STORE, DRAIN).words()[12], 100);
    for before in [
        "bar.sync 0;",
        "fence.proxy.async.global; bar.sync 0;",
        "fence.proxy.async; st.shared.b32 [sh], t; bar.sync 0;",
    ] {
        store(before, STORE, DRAIN).says(Race, "no `fence.proxy.async`");
    }
}

#[test]
fn a_store_holds_its_source_and_then_its_destination() {
    let (reuse, read) = ("st.shared.b32 [s], 0;", "ld.global.b32 %r0, [g+48]; st.global.b32 [g], %r0;");
    assert_eq!(store(FENCE, STORE, &format!("{DRAIN} {reuse} cp.async.bulk.wait_group 0; {read}")).words()[0], 100);
    store(FENCE, STORE, &format!("{reuse} {DRAIN}")).says(Race, "copy's read");
    store(FENCE, STORE, &format!("{DRAIN} {read}")).says(Race, "copy's write");
    store(FENCE, STORE, "").says(Race, "the block's exit");
}
