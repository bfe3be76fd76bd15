//! Barriers, whose phases the compiler tracks.

use mgpu::Element::*;

use super::{
    data::{assert_holds, blank, marks, numbers},
    text::{Id, Key, Text},
};
use crate::harness::TARGET;

tests![
    phases_pass_through_control_flow,
    rings_of_any_length,
    two_copies_on_one_barrier,
    ordinary_writes_reach_tma_of_another_warpgroup,
    single_warps,
    barriers_outside_their_array_fault,
];

/// A wait for the wrong phase would pass early, and see the tile before.
fn phases_pass_through_control_flow() {
    let (x, y, k) = (marks(I32, &[4, 8, 32]), blank(I32, &[8, 32]), Text::default());
    let (from, total, buffer) = (k.array(&x), k.array(&y), k.alloc(I32, &[8, 32], None));
    let (full, last) = (k.barriers(32, "arrivals = 1"), k.given(31));
    let add = |tile: Id| {
        k.op("async_load", &[k.at(from, tile), buffer, full, last], "");
        k.op("wait", &[full, last], "");
        k.store(k.apply("addi", k.load(total), k.load(buffer)), total);
    };
    k.repeat(k.given(3), |trip| k.when(k.compare("ne", trip, k.index(1)), || add(trip)));
    k.repeat(k.given(0), add);
    k.repeat_while(k.given(2), || add(k.index(3)), add);
    k.line(format!("scf.index_switch {} case 0 {{ scf.yield }} case 1 {{", k.given(1)));
    add(k.index(2));
    k.line("scf.yield } default {");
    add(k.index(0));
    add(k.index(0));
    k.line("}");
    add(k.index(1));
    k.run_fast();
    let (tiles, start) = (numbers(&x), super::data::UNTOUCHED);
    let sum = |i: usize| start + [0, 2, 3, 0, 3, 1, 3, 2, 1].map(|tile| tiles[tile * 256 + i]).iter().sum::<i64>();
    assert_holds(&y, &(0..256).map(sum).collect::<Vec<_>>(), "the sum");
}

/// One producer, and two consumers that each see every tile.
fn rings_of_any_length() {
    for (trips, columns) in [(0, 32), (1, 32), (2, 32), (8, 32), (7, 31)] {
        let (x, y) = (marks(I32, &[8, 8, columns]), blank(I32, &[2, 8, columns]));
        let k = Text::with("mgpu.threads = 384");
        let (from, to, ring, count) = (k.array(&x), k.array(&y), k.alloc(I32, &[3, 8, columns], None), k.given(trips));
        let (full, free) = (k.barriers(3, "arrivals = 1"), k.barriers(3, "arrivals = 2, primed"));
        k.in_warpgroup(2, || {
            k.op("set_registers", &[], "count = 40");
            k.repeat(count, |trip| {
                let slot = k.apply("remui", trip, k.index(3));
                k.op("wait", &[free, slot], "");
                k.op("async_load", &[k.at(from, trip), k.at(ring, slot), full, slot], "");
            });
        });
        k.when(k.compare("ult", k.warpgroup(), k.index(2)), || {
            k.op("set_registers", &[], "count = 232");
            let sum = k.fold(count, k.splat(I32, &[8, columns], 0), |trip, sum| {
                let slot = k.apply("remui", trip, k.index(3));
                k.op("wait", &[full, slot], "");
                let tile = k.load(k.at(ring, slot));
                k.op("arrive", &[free, slot], "");
                k.apply("addi", k.apply("addi", sum, sum), tile)
            });
            k.store(sum, k.at(to, k.warpgroup()));
        });
        assert_eq!(k.run().falls_back(), columns == 31 && TARGET.limits().tma);
        let (tiles, size) = (numbers(&x), 8 * columns);
        let sum = |i: i64| (0..trips).fold(0, |sum, trip| 2 * sum + tiles[(trip * size + i % size) as usize]);
        assert_holds(&y, &(0..2 * size).map(sum).collect::<Vec<_>>(), (trips, columns));
    }
}

/// One goes by TMA, and the other does not.
fn two_copies_on_one_barrier() {
    let (x, y, k) = (marks(F32, &[8, 64]), blank(F32, &[8, 32]), Text::default());
    let (from, full, zero) = (k.array(&x), k.barriers(1, "arrivals = 2"), k.index(0));
    let [a, b] = [1, 2].map(|step| {
        let buffer = k.alloc(F32, &[8, 32], None);
        k.op("async_load", &[k.view(from, &[Key::All, Key::Slice(zero, k.index(step), 32)]), buffer, full, zero], "");
        buffer
    });
    k.op("wait", &[full, zero], "");
    k.store(k.apply("subf", k.load(a), k.load(b)), k.array(&y));
    assert_eq!(k.run().falls_back(), TARGET.limits().tma);
    let x = numbers(&x);
    assert_holds(&y, &Vec::from_iter((0..256).map(|i| x[i / 32 * 64 + i % 32] - x[2 * i])), "the difference");
}

fn ordinary_writes_reach_tma_of_another_warpgroup() {
    let (x, y, k) = (marks(F32, &[4, 8, 32]), blank(F32, &[4, 8, 32]), Text::with("mgpu.threads = 256"));
    let (from, to, buffer, zero) = (k.array(&x), k.array(&y), k.alloc(F32, &[8, 32], None), k.index(0));
    let (full, free) = (k.barriers(1, "arrivals = 1"), k.barriers(1, "arrivals = 1, primed"));
    k.repeat(k.given(4), |trip| {
        k.in_warpgroup(0, || {
            k.op("wait", &[free, zero], "");
            k.store(k.load(k.at(from, trip)), buffer);
            k.op("arrive", &[full, zero], "");
        });
        k.in_warpgroup(1, || {
            k.op("wait", &[full, zero], "");
            k.op("async_store", &[buffer, k.at(to, trip)], "");
            k.op("wait_stores", &[], "pending = 0, sources");
            k.op("arrive", &[free, zero], "");
        });
    });
    k.run_fast();
    assert_holds(&y, &numbers(&x), "handed over");
}

/// Warps 1 and 2 take turns to change a row: one doubles it, and the other adds one.
fn single_warps() {
    let (x, k) = (marks(I32, &[32]), Text::default());
    let (expected, row) = (Vec::from_iter(numbers(&x).iter().map(|n| 8 * n + 7)), k.array(&x));
    let turns =
        ["warp_arrivals = 1, primed", "warp_arrivals = 1"].map(|more| k.barriers(1, &format!("arrivals = 0, {more}")));
    let (buffer, trips) = (k.staged(row, None), k.given(3));
    k.in_lanes(buffer, |buffer, thread| {
        let [warp, lane] = ["divui", "remui"].map(|name| k.apply(name, thread, k.index(32)));
        for (own, name, operand) in [(0, "muli", 2), (1, "addi", 1)] {
            k.when(k.compare("eq", warp, k.index(own as i64 + 1)), || {
                k.repeat(trips, |_| {
                    k.op("wait", &[turns[own], k.index(0)], "");
                    let cell = k.at(buffer, lane);
                    k.store(k.apply(name, k.load(cell), k.splat(I32, &[], operand)), cell);
                    k.op("arrive", &[turns[1 - own], k.index(0)], "");
                });
            });
        }
    });
    k.copy(buffer, row);
    k.run_fast();
    assert_holds(&x, &expected, "three rounds");
}

fn barriers_outside_their_array_fault() {
    let k = Text::default();
    let (barriers, outside) = (k.barriers(2, "arrivals = 1"), k.given(2));
    k.op("arrive", &[barriers, outside], "");
    k.op("wait", &[barriers, outside], "");
    let message = k.try_run().fault.expect("a fault").to_string();
    assert!(message.contains("index 2") && message.contains("extent 2"), "{message}");
}
