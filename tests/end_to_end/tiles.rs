//! Ops on tiles, in layouts that are pinned so that every way of moving elements is taken.

use mgpu::Element::{self, BF16, F16, F32, F64, I1, I4, I8, I16, I32, I64, Index};

use crate::harness::{array, compile, noise, run, values, zeros};
use crate::script::{Held, Pick::*, Script, Value};

tests![
    every_pair_of_layouts_converts,
    vector_ops_move_elements,
    reductions_over_any_axes,
    scans_along_any_axis,
    every_kind_reduces_and_scans,
    narrow_floats_round_once,
    argmax_takes_the_first,
    welford_gives_mean_and_variance,
    contractions,
    inline_regions_see_the_contracts_layouts,
    barriers_surround_inline_regions;
    hopper: a_conversion_larger_than_the_scratch_takes_rounds,
];

/// Of a 3x5x21 tile: with padding, copies, and each dimension across warps.
const RAGGED: [&str; 3] = [
    "lanes<d2<1>, d2<2>, d2<4>, d1<1>, d1<2>, d2<8>, d0<1>>",
    "lanes<d0<2>, same, d2<12>, d2<3>, d0<1>, d1<4>, d1<1>>",
    "lanes<d1<1>, d1<2>, d1<4>, d2<4>, d2<8>, same, d2<2>>",
];

/// Calls `write` with a ragged tile in each layout, and with a small one in lane code.
fn ragged(element: Element, write: impl Fn(&Script, Value)) {
    for layout in RAGGED {
        let s = Script::warpgroup();
        write(&s, s.pin(s.input(element, &[3, 5, 21]), layout));
        s.check();
    }
    let s = Script::lanes();
    write(&s, s.load(s.own_array(element, &[2, 3, 5]), None));
    s.check();
}

fn every_pair_of_layouts_converts() {
    let layouts = [
        "wgmma",
        "strided<1>",
        "strided<4>",
        "lanes<d0<1>, d0<2>, d0<4>, d0<8>, d0<16>, d0<32>, d1<4>>",
        "lanes<d0<4>, d1<4>, d0<1>, d0<2>, d1<2>, d0<16>, d0<32>>",
        "lanes<d1<2>, same, d0<1>, d0<2>, d0<4>, d0<16>, same>",
        "lanes<d0<3>, d0<6>, d1<3>, d0<12>, d1<6>, d0<24>, d0<48>>",
    ];
    for element in [I8, I16, I32, I64] {
        let s = Script::warpgroup();
        // Steps of each size, from each start, walk every ordered pair once, since seven is a prime.
        let mut tile = s.pin(s.input(element, &[64, 8]), layouts[0]);
        for step in 1..7 {
            tile = (1..=7).fold(tile, |tile, n| s.pin(tile, layouts[n * step % 7]));
            s.output(tile);
        }
        s.check();
    }
}

fn a_conversion_larger_than_the_scratch_takes_rounds() {
    let s = Script::warpgroup();
    let hog = s.own_buffer(I8, &[crate::harness::TARGET.limits().shared_bytes - (7 << 10)]);
    s.store(s.splat(I8, &[], 1), s.row(hog, s.index(0)), false);
    s.output(s.pin(s.pin(s.input(I32, &[64, 32]), "wgmma"), "strided<1>"));
    s.check();
}

fn vector_ops_move_elements() {
    ragged(I16, |s, x| {
        let (shape, [one, two]) = (s.shape(x), [1, 2].map(|n| s.index(n)));
        let (plane, line, flat) =
            (s.extract(x, &[one]), s.extract(x, &[s.unknown(1), two]), s.reshape(x, &[s.shape(x).iter().product()]));
        let corner = s.slice(x, &[1, 1, 2], &[1, 2, 3]);
        let results = [
            s.transpose(x, &[2, 0, 1]),
            s.broadcast(s.slice(plane, &[0, 3], &[shape[1], 1]), &shape),
            s.insert(line, s.insert(plane, x, &[s.unknown(0)]), &[one, one]),
            s.insert(s.extract(x, &[one, two, two]), line, &[s.unknown(4)]),
            s.insert_slice(s.extract(corner, &[s.index(0)]), x, &[0, 1, 1]),
            s.concat(&[x, s.iota(I16, &shape, 1), s.slice(x, &[0, 0, 0], &[shape[0], 1, shape[2]])], 1),
            s.take(flat, s.table(Index, &[29, 0, 7, 7, 13])),
            s.bitcast(x, I8),
            s.bitcast(s.slice(x, &[0, 0, 1], &[2, 3, 4]), I64),
            s.assemble(&s.disassemble(corner).into_iter().rev().collect::<Vec<_>>(), &[3, 2]),
        ];
        results.into_iter().for_each(|result| s.output(result));
    });
}

fn reductions_over_any_axes() {
    ragged(I32, |s, x| {
        for axes in [&[0][..], &[1], &[2], &[0, 1], &[0, 2], &[1, 2], &[0, 1, 2]] {
            s.output(s.reduce("add", x, s.input(I32, &s.kept(x, axes)), axes));
        }
    });
}

fn scans_along_any_axis() {
    ragged(I32, |s, x| {
        for (axis, inclusive) in (0..3).flat_map(|axis| [(axis, true), (axis, false)]) {
            s.scan("add", x, 5, axis, inclusive).into_iter().for_each(|result| s.output(result));
        }
    });
}

fn every_kind_reduces_and_scans() {
    for element in [I1, I4, I8, I64, F16, F64] {
        let s = Script::warpgroup();
        let kinds: &[_] = match element.is_float() {
            true => &["add", "minimumf", "maximumf", "minnumf", "maxnumf"],
            false => &["add", "mul", "minsi", "minui", "maxsi", "maxui", "and", "or", "xor"],
        };
        let x = s.pin(s.input(element, &[2, 21]), "lanes<d1<6>, same, same, same, same, d1<12>, d0<1>>");
        for &kind in kinds {
            let x = if kind == "mul" { s.arith("ori", x, s.like(x, 1)) } else { x };
            for result in [s.reduce(kind, x, s.input(element, &[2]), &[1]), s.scan(kind, x, 1, 1, true)[0]] {
                s.output(s.cast(result, I64, true));
            }
        }
        s.check();
    }
}

/// In 16 bits, these sums would stop growing long before the end.
fn narrow_floats_round_once() {
    let s = Script::warpgroup();
    for element in [F16, BF16] {
        let x = s.select(s.input(I1, &[2000]), s.splat(element, &[2000], 3), s.splat(element, &[2000], 4));
        s.output(s.reduce("add", x, s.splat(element, &[], 1), &[0]));
        s.output(s.scan("add", x, 0, 0, true)[0]);
    }
    s.check();
}

fn argmax_takes_the_first() {
    ragged(I8, |s, x| {
        let ties = s.arith("andi", x, s.like(x, 3));
        (0..3).flat_map(|axis| s.argmax(ties, axis)).for_each(|result| s.output(result));
    });
}

fn welford_gives_mean_and_variance() {
    let kernel = compile(
        r#"
!tile = vector<3x333xf32>
func.func @k(%x: memref<3x333xf32>, %means: memref<3xf32>, %squares: memref<3xf32>) attributes {mgpu.semantics = "warpgroup"} {
  %v = "mgpu.load"(%x) : (memref<3x333xf32>) -> !tile
  %zeros = arith.constant dense<0.0> : !tile
  %ones = arith.constant dense<1.0> : !tile
  %mean, %m2, %count = "mgpu.reduce"(%v, %zeros, %ones) ({
  ^bb0(%a: f32, %a2: f32, %an: f32, %b: f32, %b2: f32, %bn: f32):
    %n = arith.addf %an, %bn : f32
    %delta = arith.subf %b, %a : f32
    %share = arith.divf %bn, %n : f32
    %moved = arith.mulf %delta, %share : f32
    %both = arith.addf %a, %moved : f32
    %weight = arith.mulf %delta, %an : f32
    %within = arith.addf %a2, %b2 : f32
    %all = math.fma %weight, %moved, %within : f32
    "mgpu.yield"(%both, %all, %n) : (f32, f32, f32) -> ()
  }) {axis = 1} : (!tile, !tile, !tile) -> (vector<3xf32>, vector<3xf32>, vector<3xf32>)
  "mgpu.store"(%mean, %means) : (vector<3xf32>, memref<3xf32>) -> ()
  "mgpu.store"(%m2, %squares) : (vector<3xf32>, memref<3xf32>) -> ()
  return
}"#,
    );
    let (x, means, squares) =
        (array(&[3, 333], |n| 1000.0 + (noise(n) % 64) as f32), zeros(F32, &[3]), zeros(F32, &[3]));
    run(&kernel, &[1], args![&x, &means, &squares]);
    for ((row, found_mean), found) in
        values::<f32>(&x).chunks(333).zip(values::<f32>(&means)).zip(values::<f32>(&squares))
    {
        let mean = row.iter().map(|&v| f64::from(v)).sum::<f64>() / 333.0;
        let squares: f64 = row.iter().map(|&v| (f64::from(v) - mean).powi(2)).sum();
        assert!((f64::from(found_mean) - mean).abs() < 1e-3, "{found_mean} for {mean}");
        assert!((f64::from(found) / squares - 1.0).abs() < 1e-5, "{found} for {squares}");
    }
}

fn contractions() {
    for s in [Script::warpgroup(), Script::lanes()] {
        let [m, n, k] = if s.per_lane { [3, 2, 4] } else { [33, 10, 19] };
        let cases: [(_, _, _, [&[i64]; 3]); 5] = [
            (["ac", "cb", "ab"], F32, F32, [&[m, k], &[k, n], &[m, n]]),
            (["ca", "bc", "ba"], BF16, F32, [&[k, m], &[n, k], &[n, m]]),
            (["ab", "b", "a"], I8, I32, [&[m, k], &[k], &[m]]),
            (["abd", "adc", "abc"], F16, F16, [&[2, m, k], &[2, k, n], &[2, m, n]]),
            (["ab", "ab", ""], I64, I64, [&[n, k], &[n, k], &[]]),
        ];
        for (maps, factor, total, [a, b, c]) in cases {
            s.output(s.contract(maps, s.input(factor, a), s.input(factor, b), s.input(total, c)));
        }
        s.check();
    }
}

fn inline_regions_see_the_contracts_layouts() {
    let s = Script::warpgroup();
    let x = s.input(I32, &[64, 24]);
    for layouts in [[Held::Wgmma, Held::Strided(4)], [Held::Strided(3), Held::Wgmma]] {
        s.output(s.inline(x, layouts, &[], |registers, _| {
            let lane = s.broadcast(s.cast(s.thread(), I32, true), &[12]);
            s.arith("xori", s.arith("muli", registers, s.iota(I32, &[12], 0)), lane)
        }));
    }
    s.check();
}

/// Each lane touches an element that another warp stored just before, and loads just after.
fn barriers_surround_inline_regions() {
    let s = Script::warpgroup();
    for memory in [s.array(I32, &[128]), s.own_buffer(I32, &[128])] {
        let reversed = s.view(memory, &[Slice(s.index(127), s.index(-1), 128)]);
        for by_assembly in [false, true] {
            s.store(s.input(I32, &[128]), memory, false);
            s.output(s.inline(s.input(I32, &[128]), [Held::Strided(1); 2], &[reversed], |registers, refs| {
                let (cell, own) = (s.row(refs[0], s.thread()), s.extract(registers, &[s.index(0)]));
                let old = if by_assembly { s.exchange_by_assembly(cell, own) } else { s.load(cell, None) };
                if !by_assembly {
                    s.store(own, cell, false);
                }
                s.broadcast(old, &[1])
            }));
            s.output(s.load(memory, None));
        }
    }
    s.check();
}
