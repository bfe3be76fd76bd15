//! `vector.contract` on the tensor cores.

use mgpu::{
    Element::{self, *},
    Target,
};

use super::{
    data::{assert_holds, blank, factors, filled, numbers, product, transposed},
    text::{Id, Key, Text},
};
use crate::harness::TARGET;

tests![
    ragged_shapes,
    ragged_shapes_without_wgmma,
    transposed_maps,
    narrow_accumulators,
    extended_operands,
    tf32_only_on_request,
    fp8_sums_are_promoted,
    too_thin_to_pad,
    batches,
    many_in_each_of_several_warpgroups,
];

const USUAL: [&str; 3] = ["m, k", "k, n", "m, n"];

fn contract(k: &Text, operands: [Id; 3], maps: [&str; 3], flag: &str) -> Id {
    let maps = maps.map(|map| format!("affine_map<(m, n, k) -> ({map})>")).join(", ");
    let kinds = ["parallel", "parallel", "reduction"].map(|kind| format!("#vector.iterator_type<{kind}>")).join(", ");
    k.value(
        "vector.contract",
        &operands,
        &format!("{flag}indexing_maps = [{maps}], iterator_types = [{kinds}]"),
        k.ty(operands[2]),
    )
}

/// Gives whether the tensor cores did it.
#[track_caller]
fn multiply(elements: [Element; 2], shape: [i64; 3], maps: [&str; 3], flag: &str) -> bool {
    multiply_on(*TARGET, elements, shape, maps, flag)
}

#[track_caller]
fn multiply_on(
    target: Target,
    [element, sum]: [Element; 2],
    [m, n, depth]: [i64; 3],
    maps: [&str; 3],
    flag: &str,
) -> bool {
    let shapes = [[m, depth], [depth, n], [m, n]];
    let matrices = [0, 1, 2].map(|i| numbers(&factors(I8, &shapes[i], i as i64)));
    let mut expected = product(&matrices[0], &matrices[1], [m, n, depth]);
    expected.iter_mut().zip(&matrices[2]).for_each(|(sum, start)| *sum += start);
    let mapped = |i: usize, matrix: &[i64]| {
        let ([rows, columns], element) = (shapes[i], if i == 2 { sum } else { element });
        let wrap = |n: i64| if element == I8 { (n as i8).into() } else { n };
        let turned = transposed(matrix, [rows, columns]);
        match maps[i] == USUAL[i] {
            true => filled(element, &[rows, columns], |at| wrap(matrix[at as usize])),
            false => filled(element, &[columns, rows], |at| wrap(turned[at as usize])),
        }
    };
    let (arrays, k) = ([0, 1, 2].map(|i| mapped(i, &matrices[i])), Text::default());
    let refs = [0, 1, 2].map(|i| k.array(&arrays[i]));
    k.store(contract(&k, refs.map(|view| k.load(view)), maps, flag), refs[2]);
    let outcome = k.run_on(target);
    assert_holds(&arrays[2], &numbers(&mapped(2, &expected)), (element, sum, [m, n, depth], maps));
    outcome.multiplies()
}

fn ragged_shapes() {
    assert!(multiply([F16, F32], [1, 1, 1], USUAL, ""));
    assert!(multiply([BF16, F32], [70, 13, 21], USUAL, ""));
    assert!(multiply([I8, I32], [5, 37, 33], USUAL, ""));
    assert!(multiply([F8E5M2, F32], [17, 9, 130], USUAL, ""));
}

fn ragged_shapes_without_wgmma() {
    assert!(multiply_on(Target::Sm80, [BF16, F32], [70, 13, 21], USUAL, ""));
    assert!(multiply_on(Target::Sm80, [I8, I32], [5, 37, 33], USUAL, ""));
}

fn transposed_maps() {
    for maps in [["k, m", "k, n", "m, n"], ["m, k", "n, k", "m, n"], ["m, k", "k, n", "n, m"], ["k, m", "n, k", "n, m"]]
    {
        assert!(multiply([F16, F32], [24, 16, 20], maps, ""));
        assert!(multiply([I8, I32], [24, 16, 20], maps, ""));
    }
}

fn narrow_accumulators() {
    for elements in [[F16, F16], [BF16, BF16], [F8E4M3, F16], [I8, I8], [I8, I16]] {
        assert!(multiply(elements, [16, 16, 96], USUAL, ""));
    }
}

fn extended_operands() {
    for (element, casts, sum) in [(BF16, ["extf"; 2], F32), (I8, ["extsi", "extui"], I32), (I8, ["extui"; 2], I32)] {
        let (a, b, c) = (factors(element, &[16, 32], 1), factors(element, &[32, 8], 2), blank(sum, &[16, 8]));
        let k = Text::default();
        let [left, right] = [(&a, casts[0]), (&b, casts[1])].map(|(x, cast)| k.cast(cast, k.load(k.array(x)), sum));
        k.store(contract(&k, [left, right, k.splat(sum, &[16, 8], 0)], USUAL, ""), k.array(&c));
        assert!(k.run().multiplies());
        let read = |x, cast| Vec::from_iter(numbers(x).iter().map(|&n| if cast == "extui" { n & 255 } else { n }));
        assert_holds(&c, &product(&read(&a, casts[0]), &read(&b, casts[1]), [16, 8, 32]), casts);
    }
}

fn tf32_only_on_request() {
    assert!(multiply([F32, F32], [20, 12, 10], USUAL, "mgpu.tf32, "));
    assert!(!multiply([F32, F32], [20, 12, 10], USUAL, ""));
}

/// The tensor cores would lose ones that follow a sum of 2^16, if that stayed with them.
fn fp8_sums_are_promoted() {
    let large_then_ones = |step: i64| if step == 0 { 256 } else { i64::from(step >= 128) };
    let a = filled(F8E4M3, &[8, 256], |i| large_then_ones(i % 256));
    let (b, c, k) =
        (filled(F8E4M3, &[256, 8], |i| large_then_ones(i / 8)), filled(F32, &[8, 8], |_| 1), Text::default());
    let refs = [&a, &b, &c].map(|array| k.array(array));
    k.store(contract(&k, refs.map(|view| k.load(view)), USUAL, ""), refs[2]);
    let outcome = k.run();
    assert_eq!(outcome.ptx.matches("wgmma.wait_group").count(), if outcome.has_wgmma() { 2 } else { 0 });
    assert_holds(&c, &[65536 + 128 + 1; 64], "promoted");
    assert!(multiply([F8E4M3, F32], [8, 8, 256], USUAL, "mgpu.fast_accumulation, "));
}

/// Padded to 64 rows, these would fit neither the registers nor shared memory.
fn too_thin_to_pad() {
    // Its transpose needs little padding.
    assert!(multiply([F16, F32], [1, 1024, 2], USUAL, ""));
    assert!(!multiply([F16, F32], [1, 2, 2048], USUAL, ""));
}

/// Together, the operands would not fit in shared memory.
fn many_in_each_of_several_warpgroups() {
    let (a, b, c) = (factors(F16, &[256, 128], 1), factors(F16, &[128, 8], 2), blank(F32, &[256, 8]));
    let (k, depths) = (Text::with("mgpu.threads = 512"), [128, 96, 112, 128, 64]);
    let (left, right, rows) = (k.array(&a), k.array(&b), Key::Tile(k.warpgroup(), 64));
    let sum = depths.into_iter().fold(k.splat(F32, &[64, 8], 0), |sum, depth| {
        let steps = k.span(0, depth);
        contract(&k, [k.load(k.view(left, &[rows, steps])), k.load(k.view(right, &[steps])), sum], USUAL, "")
    });
    k.store(sum, k.view(k.array(&c), &[rows]));
    assert!(k.run().multiplies());
    let times = |step: i64| depths.iter().filter(|&&depth| step < depth).count() as i64;
    let weighted = Vec::from_iter((0..).zip(numbers(&b)).map(|(i, n)| n * times(i / 8)));
    assert_holds(&c, &product(&numbers(&a), &weighted, [256, 8, 128]), "five products");
}

fn batches() {
    let [batch, m, n, depth] = [3, 20, 9, 17];
    let (a, b, out) =
        (factors(F16, &[batch, m, depth], 0), factors(F16, &[batch, depth, n], 1), blank(F32, &[batch, m, n]));
    let k = Text::default();
    let operands = [k.load(k.array(&a)), k.load(k.array(&b)), k.splat(F32, &[batch, m, n], 0)];
    let maps = ["m, k", "k, n", "m, n"].map(|map| format!("affine_map<(m, b, n, k) -> (b, {map})>")).join(", ");
    let kinds = ["parallel", "parallel", "parallel", "reduction"].map(|kind| format!("#vector.iterator_type<{kind}>"));
    let attributes = format!("indexing_maps = [{maps}], iterator_types = [{}]", kinds.join(", "));
    k.store(k.value("vector.contract", &operands, &attributes, k.ty(operands[2])), k.array(&out));
    assert!(k.run().multiplies());
    let (a, b) = (numbers(&a), numbers(&b));
    let pairs = a.chunks((m * depth) as usize).zip(b.chunks((depth * n) as usize));
    assert_holds(&out, &pairs.flat_map(|(a, b)| product(a, b, [m, n, depth])).collect::<Vec<_>>(), "three products");
}
