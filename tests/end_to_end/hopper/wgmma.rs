//! `mgpu.wgmma`, on small integers, whose products every type sums exactly.

use mgpu::{
    Array,
    Element::{self, *},
    Target,
};

use super::{
    data::{assert_holds, blank, factors, filled, numbers, product, transposed},
    text::{Id, Key, Text, Type},
};
use crate::harness::TARGET;

tests![
    every_type,
    unsigned_operands,
    every_order_and_tiling,
    narrow_types_in_every_tiling,
    every_width,
    every_integer_width,
    several_instructions_each_way,
    parts_of_buffers,
    staged_operands,
    in_flight_across_a_loop,
    in_flight_across_branches,
    skipped_by_a_predicate,
    operands_outside_fault,
    without_wgmma,
];

#[derive(Clone, Copy, Debug, PartialEq)]
enum Place {
    Registers,
    /// With the tiling, if that is pinned.
    Rows(Option<i64>),
    Columns(Option<i64>),
}
use Place::*;

fn sum_of(element: Element) -> Element {
    if element.is_float() { F32 } else { I32 }
}

fn operand(k: &Text, matrix: &Array, place: Place) -> Id {
    let &[rows, columns] = matrix.extents() else { panic!("no matrix") };
    match place {
        Registers => k.load(k.array(matrix)),
        Rows(tiling) => k.staged(k.array(matrix), tiling),
        Columns(tiling) => {
            let turned = transposed(&numbers(matrix), [rows, columns]);
            let turned = filled(matrix.element(), &[columns, rows], |i| turned[i as usize]);
            k.permute(k.staged(k.array(&turned), tiling), &[1, 0])
        }
    }
}

/// One product, added to an accumulator that is not zero. Gives whether both operands were read in place.
#[track_caller]
fn multiply(elements: [Element; 2], shape: [i64; 3], places: [Place; 2]) -> bool {
    multiply_on(*TARGET, elements, shape, places)
}

#[track_caller]
fn multiply_on(target: Target, elements: [Element; 2], [m, n, depth]: [i64; 3], places: [Place; 2]) -> bool {
    let (a, b) = (factors(elements[0], &[m, depth], 1), factors(elements[1], &[depth, n], 2));
    let (c, k) = (factors(sum_of(elements[0]), &[m, n], 3), Text::default());
    let sums = product(&numbers(&a), &numbers(&b), [m, n, depth]);
    let (expected, out) = (Vec::from_iter(sums.iter().zip(numbers(&c)).map(|(sum, c)| sum + c)), k.array(&c));
    let flags = if elements[0] == F32 { "truncate" } else { "" };
    k.store(k.awaited(k.wgmma(operand(&k, &a, places[0]), operand(&k, &b, places[1]), k.load(out), flags)), out);
    let outcome = k.run_on(target);
    assert_holds(&c, &expected, (elements, [m, n, depth], places));
    assert!(outcome.multiplies());
    !outcome.remarks.contains("waits for the product")
}

fn every_type() {
    let alike = [F16, BF16, F32, F8E4M3, F8E5M2, I8].map(|element| [element; 2]);
    for elements in alike.into_iter().chain([[F8E4M3, F8E5M2], [F8E5M2, F8E4M3]]) {
        for a in [Rows(None), Registers] {
            assert!(multiply(elements, [64, 16, 512 / i64::from(elements[0].bits())], [a, Columns(None)]));
        }
    }
}

fn unsigned_operands() {
    for (flags, unsigned) in [("a_unsigned", [1, 0]), ("b_unsigned", [0, 1]), ("a_unsigned, b_unsigned", [1, 1])] {
        let (a, b, c, k) = (factors(I8, &[64, 32], 1), factors(I8, &[32, 8], 2), blank(I32, &[64, 8]), Text::default());
        let (left, right) = (operand(&k, &a, Rows(None)), operand(&k, &b, Columns(None)));
        k.store(k.awaited(k.wgmma(left, right, k.splat(I32, &[64, 8], 0), flags)), k.array(&c));
        let ptx = k.run_fast().ptx;
        let version = ptx.lines().find_map(|line| line.strip_prefix(".version ")).expect("a version");
        assert!(version >= "8.4", "mixed signs need PTX 8.4");
        let read =
            |x: &Array, unsigned| Vec::from_iter(numbers(x).iter().map(|&n| if unsigned == 1 { n & 255 } else { n }));
        assert_holds(&c, &product(&read(&a, unsigned[0]), &read(&b, unsigned[1]), [64, 8, 32]), flags);
    }
}

/// Every dimension takes at least two panels, and two groups of rows, in one of the shapes.
fn every_order_and_tiling() {
    for tiling in [16, 32, 64, 128].map(Some) {
        assert!(multiply([F16; 2], [64, 16, 128], [Rows(tiling), Columns(tiling)]));
        assert!(multiply([BF16; 2], [128, 128, 32], [Columns(tiling), Rows(tiling)]));
    }
}

fn narrow_types_in_every_tiling() {
    for (element, panel) in [(F32, 16), (F32, 128), (I8, 16), (I8, 64), (F8E4M3, 32), (F8E5M2, 128)] {
        let depth = 2 * panel.max(32) * 8 / i64::from(element.bits());
        assert!(multiply([element; 2], [64, 16, depth], [Rows(Some(panel)), Columns(Some(panel))]));
    }
}

/// Products with the first N columns of one matrix, for each N.
fn widths(element: Element, widths: &[i64]) {
    let depth = 256 / i64::from(element.bits());
    let (a, b) = (factors(element, &[64, depth], 1), factors(element, &[depth, 256], 2));
    let whole = product(&numbers(&a), &numbers(&b), [64, 256, depth]);
    for widths in widths.chunks(8) {
        let k = Text::default();
        let (left, right) = (operand(&k, &a, Rows(None)), operand(&k, &b, Columns(None)));
        let results = Vec::from_iter(widths.iter().map(|&n| blank(sum_of(element), &[64, n])));
        for (&n, c) in widths.iter().zip(&results) {
            let part = k.view(right, &[Key::All, k.span(0, n)]);
            k.store(k.awaited(k.wgmma(left, part, k.splat(sum_of(element), &[64, n], 0), "")), k.array(c));
        }
        let outcome = k.run_fast();
        for (&n, c) in widths.iter().zip(&results) {
            assert_eq!(outcome.ptx.contains(&format!(".m64n{n}k{depth}.")), outcome.has_wgmma(), "{n}");
            assert_holds(c, &Vec::from_iter(whole.chunks(256).flat_map(|row| &row[..n as usize]).copied()), n);
        }
    }
}

fn every_width() {
    widths(F16, &Vec::from_iter((8..=256).step_by(8)));
}

fn every_integer_width() {
    widths(I8, &Vec::from_iter([8, 24].into_iter().chain((16..=256).step_by(16))));
}

fn several_instructions_each_way() {
    assert!(multiply([F16; 2], [128, 24, 48], [Registers, Rows(None)]));
    assert!(multiply([I8; 2], [128, 40, 64], [Registers, Columns(None)]));
    assert!(multiply([F32; 2], [192, 8, 24], [Rows(None), Columns(None)]));
    assert!(multiply([F16; 2], [64, 272, 16], [Rows(None), Rows(None)]));
}

/// Rows 64 to 128 of `a`, times columns 32 to 48 of `b`, over a part of K.
fn parts_of_buffers() {
    for (first, depth, at_run_time, in_place) in [(16, 64, false, true), (64, 64, true, true), (4, 32, false, false)] {
        let (a, b, c) = (factors(F16, &[128, 128], 1), factors(F16, &[128, 64], 2), blank(F32, &[64, 16]));
        let k = Text::default();
        let along = if at_run_time { Key::Tile(k.varying(first / depth), depth) } else { k.span(first, depth) };
        let left = k.view(operand(&k, &a, Rows(Some(128))), &[Key::Tile(k.varying(1), 64), along]);
        let right = k.view(operand(&k, &b, Rows(None)), &[along, Key::Tile(k.varying(2), 16)]);
        k.store(k.awaited(k.wgmma(left, right, k.splat(F32, &[64, 16], 0), "")), k.array(&c));
        assert_eq!(k.run().remarks.contains("waits for the product"), !in_place);
        let (a, b, steps) = (numbers(&a), numbers(&b), first as usize..(first + depth) as usize);
        let sum = |i: usize| steps.clone().map(|s| a[(64 + i / 16) * 128 + s] * b[s * 64 + 32 + i % 16]).sum();
        assert_holds(&c, &Vec::from_iter((0..1024).map(sum)), first);
    }
}

fn staged_operands() {
    assert!(!multiply([I8; 2], [64, 16, 32], [Columns(None), Rows(None)]));
    assert!(!multiply([F32; 2], [64, 16, 16], [Registers, Rows(None)]));
    assert!(!multiply([F16; 2], [64, 16, 32], [Rows(Some(0)), Rows(Some(0))]));
}

/// Each of two warpgroups keeps one product in flight while it fetches the operands of the next.
fn in_flight_across_a_loop() {
    for (trips, a_in_registers) in [(0, false), (1, false), (5, false), (3, true)] {
        let (a, b, c) = (factors(BF16, &[128, 160], 1), factors(BF16, &[160, 32], 2), blank(F32, &[128, 32]));
        let k = Text::with("mgpu.threads = 256");
        let (rows, right) = (k.view(k.array(&a), &[Key::Tile(k.warpgroup(), 64)]), k.array(&b));
        let rings = [[64, 32], [32, 32]].map(|[r, c]| k.at(k.alloc(BF16, &[2, 2, r, c], None), k.warpgroup()));
        let flying = k.fold(k.given(trips), k.splat(F32, &[64, 32], 0), |trip, sum| {
            let [left, slot] = rings.map(|ring| k.at(ring, k.apply("remui", trip, k.index(2))));
            k.copy(k.view(rows, &[Key::All, Key::Tile(trip, 32)]), left);
            k.copy(k.view(right, &[Key::Tile(trip, 32)]), slot);
            let flying = k.wgmma(if a_in_registers { k.load(left) } else { left }, slot, sum, "");
            k.op("wgmma_wait", &[], "pending = 1");
            flying
        });
        k.store(k.awaited(flying), k.view(k.array(&c), &[Key::Tile(k.warpgroup(), 64)]));
        let outcome = k.run_fast();
        assert_eq!(outcome.remarks.contains("is waited for in each trip"), a_in_registers && outcome.has_wgmma());
        let mut b = numbers(&b);
        b[trips as usize * 32 * 32..].fill(0);
        assert_holds(&c, &product(&numbers(&a), &b, [128, 32, 160]), trips);
    }
}

/// The other arms would like another layout, and converting a product in flight would read it too early.
fn in_flight_across_branches() {
    let (a, b, c, k) = (factors(F16, &[64, 16], 1), factors(F16, &[16, 8], 2), blank(F32, &[64, 8]), Text::default());
    let (left, right, out) = (operand(&k, &a, Rows(None)), operand(&k, &b, Columns(None)), k.array(&c));
    let (ty, selector) = (Type::tile(F32, &[64, 8]), k.given(9));
    let chosen = k.define(ty.clone(), format!("scf.index_switch {selector} -> vector<64x8xf32>"));
    for case in 0..4 {
        k.line(format!("case {case} {{"));
        let other = k.value("mgpu.pin", &[k.load(out)], "layout = #mgpu.strided<4>", ty.clone());
        k.line(format!("scf.yield {other} : vector<64x8xf32> }}"));
    }
    k.line("default {");
    k.line(format!("scf.yield {} : vector<64x8xf32> }}", k.wgmma(left, right, k.splat(F32, &[64, 8], 0), "")));
    k.store(k.awaited(chosen), out);
    k.run_fast();
    assert_holds(&c, &product(&numbers(&a), &numbers(&b), [64, 8, 16]), "the last arm");
}

fn skipped_by_a_predicate() {
    // A slice from column 4 is copied first.
    for (target, start, runs) in
        [*TARGET, Target::Sm80].into_iter().flat_map(|it| [(it, 0, 0), (it, 0, 1), (it, 4, 0), (it, 4, 1)])
    {
        let (a, b, c, k) =
            (factors(F16, &[64, 32], 1), factors(F16, &[16, 8], 2), filled(F32, &[64, 8], |_| 5), Text::default());
        let left = k.view(operand(&k, &a, Rows(None)), &[Key::All, k.span(start, 16)]);
        let (right, out) = (operand(&k, &b, Columns(None)), k.array(&c));
        let operands = [left, right, k.load(out), k.compare("ne", k.given(runs), k.index(0))];
        k.store(k.awaited(k.value("mgpu.wgmma", &operands, "", Type::tile(F32, &[64, 8]))), out);
        k.run_on(target);
        let columns: Vec<_> = numbers(&a).chunks(32).flat_map(|row| row[start as usize..][..16].to_vec()).collect();
        let expected: Vec<_> = product(&columns, &numbers(&b), [64, 8, 16]).iter().map(|sum| 5 + runs * sum).collect();
        assert_holds(&c, &expected, "the sum");
    }
}

fn operands_outside_fault() {
    for by_constant in [false, true] {
        let (a, c, k) = (factors(F16, &[64, 64], 1), blank(F32, &[64, 64]), Text::default());
        let (buffer, out) = (operand(&k, &a, Rows(None)), k.array(&c));
        k.repeat(k.given(1), |_| {
            let keys = if by_constant { [Key::All, k.span(48, 64)] } else { [Key::Tile(k.given(4096), 64), Key::All] };
            k.store(k.awaited(k.wgmma(k.view(buffer, &keys), buffer, k.splat(F32, &[64, 64], 0), "")), out);
        });
        assert!(k.try_run().fault.expect("a fault").to_string().contains("out of bounds"));
    }
}

fn without_wgmma() {
    assert!(multiply_on(Target::Sm80, [F16; 2], [128, 24, 48], [Registers, Rows(None)]));
    assert!(multiply_on(Target::Sm80, [BF16; 2], [128, 32, 32], [Columns(Some(64)), Columns(Some(16))]));
    assert!(multiply_on(Target::Sm80, [F32; 2], [64, 16, 64], [Rows(Some(128)), Columns(Some(32))]));
    for target in [Target::Sm80, Target::Sm89] {
        assert!(multiply_on(target, [F8E4M3, F8E5M2], [64, 24, 64], [Rows(None), Columns(None)]));
    }
}
