//! Program order across the proxies, and how buffers are placed and read.

use mgpu::Element::*;

use super::{
    data::{assert_holds, blank, factors, marks, numbers, product},
    text::{Key, Text},
};
use crate::harness::{TARGET, ok};

tests![
    reads_back_what_was_stored,
    aliasing_arguments,
    refills_in_a_loop,
    stores_stay_pending,
    parts_of_buffers,
    reuse_by_liveness,
    overlays,
    matrix_instructions,
];

fn reads_back_what_was_stored() {
    let (x, [first, second, third]) = (marks(I32, &[16, 32]), [0; 3].map(|_| blank(I32, &[16, 32])));
    let k = Text::default();
    let [a, b] = [&first, &second].map(|array| k.array(array));
    k.store(k.load(k.array(&x)), a);
    let buffer = k.staged(a, None);
    k.store(k.apply("addi", k.load(buffer), k.load(a)), buffer);
    k.copy(buffer, b);
    k.store(k.apply("addi", k.load(b), k.load(k.staged(b, None))), k.array(&third));
    k.run_fast();
    assert_holds(&third, &numbers(&x).iter().map(|n| 4 * n).collect::<Vec<_>>(), "twice doubled");
}

/// Each trip copies what the last one wrote through another argument.
fn aliasing_arguments() {
    let (storage, k) = (marks(I32, &[32, 32]), Text::default());
    let first = numbers(&storage)[..256].to_vec();
    let [from, to] = [0, 256].map(|offset| k.open(&ok(storage.view(offset, &[24, 32], &[32, 1]))));
    k.repeat(k.given(3), |trip| {
        let tile = |whole| k.view(whole, &[Key::Tile(trip, 8), k.span(0, 32)]);
        k.store(k.apply("addi", k.load(k.staged(tile(from), None)), k.splat(I32, &[8, 32], 1)), tile(to));
    });
    k.run_fast();
    assert_holds(&storage, &(0..4).flat_map(|trip| first.iter().map(move |n| n + trip)).collect::<Vec<_>>(), "chain");
}

fn refills_in_a_loop() {
    let (x, y, k) = (marks(I32, &[2, 5, 8, 32]), blank(I32, &[2, 5, 8, 32]), Text::with("mgpu.threads = 256"));
    let own = |whole| k.at(whole, k.warpgroup());
    let (from, to, buffer) = (own(k.array(&x)), own(k.array(&y)), own(k.alloc(I32, &[2, 8, 32], None)));
    k.repeat(k.given(5), |trip| {
        k.copy(k.at(from, trip), buffer);
        k.store(k.apply("muli", k.load(buffer), k.splat(I32, &[8, 32], 3)), buffer);
        k.copy(buffer, k.at(to, trip));
    });
    k.run_fast();
    assert_holds(&y, &numbers(&x).iter().map(|n| 3 * n).collect::<Vec<_>>(), "tripled");
}

fn stores_stay_pending() {
    for (columns, by_tma) in [(32, true), (31, false)] {
        let (x, y, k) = (marks(F32, &[5, 8, columns]), blank(F32, &[5, 8, columns]), Text::default());
        let (from, to, buffers) = (k.array(&x), k.array(&y), k.alloc(F32, &[2, 8, columns], None));
        k.repeat(k.given(5), |trip| {
            let buffer = k.at(buffers, k.apply("remui", trip, k.index(2)));
            k.op("wait_stores", &[], "pending = 1, sources");
            k.store(k.load(k.at(from, trip)), buffer);
            k.op("async_store", &[buffer, k.at(to, trip)], "");
        });
        assert_eq!(k.run().falls_back(), !by_tma && TARGET.limits().tma);
        assert_holds(&y, &numbers(&x), columns);
    }
}

fn parts_of_buffers() {
    for (tiling, row, by_tma) in [
        (None, 8, true),
        (Some(64), 8, true),
        (Some(128), 3, true),
        (Some(64), 3, false),
        (Some(64), 2, true),
        (None, 3, true),
    ] {
        let (x, y, k) = (marks(F16, &[8, 64]), blank(F16, &[16, 128]), Text::default());
        let buffer = k.alloc(F16, &[16, 128], tiling);
        k.store(k.splat(F16, &[16, 128], 0), buffer);
        k.copy(k.array(&x), k.view(buffer, &[k.span(row, 8), Key::Tile(k.varying(1), 64)]));
        k.copy(buffer, k.array(&y));
        assert_eq!(k.run().falls_back(), !by_tma && TARGET.limits().tma, "{tiling:?} at row {row}");
        let mut expected = vec![0; 2048];
        (0..).zip(numbers(&x)).for_each(|(i, n)| expected[(row as usize + i / 64) * 128 + 64 + i % 64] = n);
        assert_holds(&y, &expected, (tiling, row));
    }
}

/// The first buffer lasts throughout; the others take turns.
fn reuse_by_liveness() {
    let (x, y, k) = (marks(I32, &[5, 32, 32]), blank(I32, &[5, 32, 32]), Text::default());
    let (from, to) = (k.array(&x), k.array(&y));
    let lasting = k.staged(k.at(from, k.index(0)), None);
    for part in 1..5 {
        let (from, to, buffer) = (k.at(from, k.index(part)), k.at(to, k.index(part)), k.alloc(I32, &[32, 32], None));
        if part % 2 == 0 {
            k.copy(from, buffer)
        } else {
            k.store(k.load(from), buffer)
        }
        if part < 3 { k.copy(buffer, to) } else { k.store(k.load(buffer), to) }
    }
    k.copy(lasting, k.at(to, k.index(0)));
    assert!(k.run_fast().shared_bytes < 3 * 4096);
    assert_holds(&y, &numbers(&x), "five parts");
}

fn overlays() {
    let (a, c, k) = (factors(F16, &[64, 64], 1), blank(F32, &[64, 64]), Text::with("mgpu.threads = 256"));
    let operand = k.alloc(F16, &[64, 64], None);
    let result = k.overlay(operand, F32, &[64, 64]);
    k.in_warpgroup(1, || {
        k.copy(k.array(&a), operand);
        k.store(k.awaited(k.wgmma(operand, operand, k.splat(F32, &[64, 64], 0), "")), result);
        k.copy(result, k.array(&c));
    });
    assert!(k.run_fast().shared_bytes < 16384 + 8192);
    assert_holds(&c, &product(&numbers(&a), &numbers(&a), [64; 3]), "a square");
}

fn matrix_instructions() {
    for (element, tiling) in [(F16, None), (BF16, Some(32)), (F16, Some(16))] {
        let (a, b, c) = (factors(element, &[64, 32], 1), factors(element, &[32, 48], 2), blank(element, &[64, 48]));
        let k = Text::default();
        let (left, right) = (k.load(k.staged(k.array(&a), tiling)), k.staged(k.array(&b), None));
        let (sum, out) =
            (k.awaited(k.wgmma(left, right, k.splat(F32, &[64, 48], 0), "")), k.alloc(element, &[64, 48], tiling));
        k.store(k.cast("truncf", sum, element), out);
        k.copy(out, k.array(&c));
        let ptx = k.run_fast().ptx;
        assert!(ptx.contains("ldmatrix") && ptx.contains("stmatrix") == TARGET.limits().sm90_instructions, "{ptx}");
        assert_holds(&c, &product(&numbers(&a), &numbers(&b), [64, 48, 32]), (element, tiling));
    }
}
