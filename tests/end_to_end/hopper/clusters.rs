//! Blocks that work together.

use mgpu::Element::*;

use super::{
    data::{assert_holds, blank, filled, marks, numbers},
    text::{Id, Key, Text},
};
use crate::harness::TARGET;

tests![
    semaphores,
    awaited_data_is_read_afresh,
    early_launch;
    hopper: multicast_along_each_axis, multicast_in_a_ring, peers,
];

fn clustered(cluster: [u64; 3], grid: [u64; 3]) -> Text {
    let [x, y, z] = cluster;
    let k = Text::with(&format!("mgpu.cluster = array<i32: {x}, {y}, {z}>"));
    k.grid(grid);
    k
}

fn own_part(k: &Text, whole: Id) -> Id {
    k.view(whole, &["z", "y", "x"].map(|axis| Key::At(k.block(axis))))
}

/// Each line of blocks along the axis shares one tile.
fn multicast_along_each_axis() {
    let cases = [
        ([2, 2, 2], 0, [16, 64], true),
        ([2, 2, 2], 1, [8, 128], true),
        ([2, 2, 2], 2, [32, 16], true),
        ([4, 2, 1], 0, [32, 64], true),
        ([2, 3, 1], 1, [24, 64], true),
        ([2, 1, 1], 0, [1, 64], false),
        ([2, 1, 1], 1, [16, 64], false),
    ];
    for (cluster, axis, [rows, columns], shares) in cases {
        let grid = [2 * cluster[0], cluster[1], cluster[2]];
        let ([gx, gy, gz], k) = (grid.map(|n| n as i64), clustered(cluster, grid));
        let (x, y) = (marks(F16, &[gz, gy, gx, rows, columns]), blank(F16, &[gz, gy, gx, rows, columns]));
        let line = |d: usize| {
            let block = k.block(["x", "y", "z"][d]);
            Key::At(if d == axis { k.apply("divui", block, k.index(cluster[d] as i64)) } else { block })
        };
        let (buffer, full, zero) = (k.alloc(F16, &[rows, columns], None), k.barriers(1, "arrivals = 1"), k.index(0));
        let from = k.view(k.array(&x), &[2, 1, 0].map(line));
        k.op("async_load", &[from, buffer, full, zero], &format!("multicast = {axis}"));
        k.op("wait", &[full, zero], "");
        k.store(k.load(buffer), own_part(&k, k.array(&y)));
        assert_eq!(
            k.run_fast().ptx.contains("multicast::cluster"),
            shares && TARGET.limits().multicast,
            "{cluster:?} {axis}"
        );
        let source = numbers(&x);
        let tile = |block: i64| {
            let mut at = [block % gx, block / gx % gy, block / gx / gy];
            at[axis] /= cluster[axis] as i64;
            source.chunks((rows * columns) as usize).nth(((at[2] * gy + at[1]) * gx + at[0]) as usize).expect("a tile")
        };
        assert_holds(&y, &(0..gx * gy * gz).flat_map(tile).copied().collect::<Vec<_>>(), (cluster, axis));
    }
}

/// A slot is free once both blocks have read it. The last tile overhangs.
fn multicast_in_a_ring() {
    let (x, y, k) = (marks(I32, &[70, 32]), blank(I32, &[2, 16, 32]), clustered([2, 1, 1], [2, 1, 1]));
    let (from, ring) = (k.array(&x), k.alloc(I32, &[2, 16, 32], None));
    let (full, free) = (k.barriers(2, "arrivals = 1"), k.barriers(2, "arrivals = 2, primed"));
    let sum = k.fold(k.given(5), k.splat(I32, &[16, 32], 0), |trip, sum| {
        let (slot, tile) = (k.apply("remui", trip, k.index(2)), k.view(from, &[Key::Tile(trip, 16)]));
        k.op("wait", &[free, slot], "");
        k.op("async_load", &[tile, k.at(ring, slot), full, slot, k.splat(I32, &[], 0)], "multicast = 0");
        k.op("wait", &[full, slot], "");
        let sum = k.apply("addi", sum, k.load(k.at(ring, slot)));
        (0..2).for_each(|block| k.op("arrive", &[free, slot, k.index(block)], ""));
        sum
    });
    k.store(sum, k.at(k.array(&y), k.block("x")));
    assert_eq!(k.run_fast().ptx.contains("multicast::cluster"), TARGET.limits().multicast);
    let source = numbers(&x);
    assert_holds(&y, &Vec::from_iter((0..1024).map(|i| source.iter().skip(i % 512).step_by(512).sum())), "the sums");
}

/// Each block reads from the next, and writes to the one after that, which stores it by TMA.
fn peers() {
    let (x, y, k) = (marks(F32, &[4, 8, 32]), blank(F32, &[4, 8, 32]), clustered([4, 1, 1], [4, 1, 1]));
    let (inbox, outbox) = (k.staged(k.at(k.array(&x), k.block("x")), None), k.alloc(F32, &[8, 32], None));
    let peer = |buffer, distance| {
        let rank = k.apply("remui", k.apply("addi", k.block("x"), k.index(distance)), k.index(4));
        k.value("mgpu.peer", &[buffer, rank], "", k.ty(buffer))
    };
    k.op("cluster_barrier", &[], "");
    k.store(k.load(peer(inbox, 1)), peer(outbox, 2));
    k.op("cluster_barrier", &[], "");
    k.copy(outbox, k.at(k.array(&y), k.block("x")));
    k.run_fast();
    let mut expected = numbers(&x);
    expected.rotate_right(256);
    assert_holds(&y, &expected, "passed on");
}

/// Blocks change a tile in turn: by lanes and by TMA, in all four combinations.
fn semaphores() {
    let (tile, turn, k) = (filled(I32, &[8, 32], |i| i), filled(I32, &[], |_| 0), Text::default());
    k.grid([8, 1, 1]);
    let (data, semaphore, block) = (k.array(&tile), k.array(&turn), k.block("x"));
    let buffer = k.alloc(I32, &[8, 32], None);
    let either = |bit, from, to| {
        let chosen = k.apply("andi", block, k.index(bit));
        k.when(k.compare("eq", chosen, k.index(0)), || k.copy(from, to));
        k.when(k.compare("ne", chosen, k.index(0)), || k.store(k.load(from), to));
    };
    k.op("await", &[semaphore, k.cast("index_cast", block, I32)], "");
    either(1, data, buffer);
    k.store(k.apply("addi", k.load(buffer), k.load(buffer)), buffer);
    either(2, buffer, data);
    k.op("signal", &[semaphore, k.splat(I32, &[], 1)], "");
    k.run_fast();
    assert_holds(&tile, &Vec::from_iter((0..256).map(|i| i << 8)), "doubled by each");
    assert_holds(&turn, &[8], "the semaphore");
}

/// Whoever signals may be another kernel, so that this one's never writing an array says nothing.
fn awaited_data_is_read_afresh() {
    let (x, y, ready, k) = (marks(F32, &[128]), blank(F32, &[128]), filled(I32, &[], |_| 1), Text::default());
    k.op("await", &[k.array(&ready), k.splat(I32, &[], 1)], "");
    k.store(k.load(k.array(&x)), k.array(&y));
    assert!(!k.run().ptx.contains("ld.global.nc"));
    assert_holds(&y, &numbers(&x), "awaited");
}

fn early_launch() {
    let (x, y, k) = (marks(F32, &[128]), blank(F32, &[128]), Text::default());
    k.op("admit_next_kernel", &[], "");
    k.op("await_previous_kernel", &[], "");
    k.store(k.load(k.array(&x)), k.array(&y));
    let outcome = k.run();
    assert_eq!(outcome.ptx.contains("griddepcontrol.wait"), outcome.target.limits().sm90_instructions);
    assert!(!outcome.ptx.contains("ld.global.nc"));
    assert_holds(&y, &numbers(&x), "after the previous kernel");
}
