use std::collections::BTreeSet;
use std::time::Duration;

use mgpu::Element::{self, BF16, F8E4M3, F8E5M2, F16, F32, I8, I32};
use mgpu::artifact::Variant;
use mgpu::builder::{Choice, DYNAMIC};
use mgpu::{Array, Scalar};
use mgpu_kernels::matmul::{Config, Matmul, Matrix, Tuner};
use mgpu_kernels::{Error, Plan, Setting, entry};

use crate::data::{assert_close, call, filled, numbers, poisoned};
use crate::harness::{DEVICE, TARGET, finish, noise, ok, run, zeros};

mod batches;
mod epilogues;
mod factors;
mod splits;

use self::{batches::*, epilogues::*, factors::*, splits::*};

tests![
    large_and_ragged,
    every_order,
    every_arrangement,
    empty_and_tiny,
    any_strides,
    bias_and_activations,
    an_epilogue_of_the_users,
    fp8_in_both_modes,
    fp8_sums_move_into_f32,
    int4_weights,
    groups_may_be_empty,
    aligned_products_take_no_slow_path,
    a_configuration_pins_the_plan,
    a_product_runs_on_any_grid_of_whole_clusters,
    factors_that_straddle_sectors_get_the_frugal_tile,
    a_few_rows_read_weights_of_an_odd_pitch_in_place,
    instructions_fit_the_registers_of_four_warpgroups,
    products_that_do_not_fit_are_refused,
    the_tuner_remembers_the_fastest,
    split_k_gives_the_whole_sum,
    stream_k_shares_the_last_round,
    a_long_sum_is_split_by_default,
    parts_are_added_in_order,
    a_deterministic_row_ignores_the_others,
    odd_pitches_are_repacked,
    a_workspace_may_be_given,
    batches_broadcast,
    vectors_are_factors,
    rows_that_share_a_factor_are_one_matrix,
    a_gate_multiplies,
    a_residual_is_added_last,
    a_single_row_or_column_is_added_in_place,
    f32_in_every_order,
    f32_keeps_its_bits_unless_tf32,
    i8_sums_are_exact,
    fp8_scales_by_row_and_column,
    fp8_scales_by_block,
    quantized_rows_feed_the_product,
    mxfp4_weights,
    new_operands_that_do_not_fit_are_refused;
    gpu: every_kind_large_and_ragged, the_tuner_times_the_gpu,
];

type Options<'o> = &'o [(&'o str, i64)];

#[derive(Clone, Copy)]
enum Order {
    Rows,
    Columns,
    /// Dense, at an odd extent, which TMA cannot take.
    TightRows,
}

use Order::{Columns, Rows, TightRows};

/// Pitches are multiples of 16 elements, unless tight. The elements between the rows are set too.
fn laid_out(element: Element, [rows, columns]: [i64; 2], order: Order, value: impl Fn(u64) -> f64) -> Array {
    let pitch = |extent: i64| (extent + 15) / 16 * 16;
    let (strides, count) = match order {
        Rows => ([pitch(columns), 1], rows * pitch(columns)),
        Columns => ([1, pitch(rows)], columns * pitch(rows)),
        TightRows => ([columns, 1], rows * columns),
    };
    ok(filled(element, &[count], value).view(0, &[rows, columns], &strides))
}

/// Integers from -2 to 2, whose sums of products are exact.
fn small(element: Element, shape: [i64; 2], order: Order) -> Array {
    laid_out(element, shape, order, |i| (noise(((shape[0] * 31 + shape[1]) << 24) + i as i64) % 5) as f64 - 2.0)
}

fn product(a: &[f64], b: &[f64], [m, n, k]: [i64; 3]) -> Vec<f64> {
    let [m, n, k] = [m, n, k].map(|extent| extent as usize);
    let mut sums = vec![0.0; m * n];
    for (i, &factor) in a.iter().enumerate() {
        let (sums, row) = (&mut sums[i / k * n..][..n], &b[i % k * n..][..n]);
        let mut j = 0;
        // Unoptimised, this is several times as fast as iterators.
        while j < n {
            sums[j] += factor * row[j];
            j += 1;
        }
    }
    sums
}

#[track_caller]
fn assert_exact(out: &Array, expected: &[f64]) {
    let (found, rounded) = (numbers(out), |&x| Scalar::rounded(out.element(), x).to_f64());
    assert_eq!(found.len(), expected.len());
    let wrong =
        found.iter().zip(expected.iter().map(rounded)).enumerate().find(|(_, (found, wanted))| *found != wanted);
    assert_eq!(wrong, None, "in {out:?}");
}

fn settings<'o>(options: Options<'o>) -> Vec<(&'o str, Setting<'o>)> {
    options.iter().map(|&(name, number)| (name, number.into())).collect()
}

#[track_caller]
fn check(element: Element, size @ [m, n, k]: [i64; 3], orders: [Order; 3], options: Options<'_>) {
    let (a, b) = (small(element, [m, k], orders[0]), small(element, [k, n], orders[1]));
    let out = laid_out(element, [m, n], orders[2], |_| 320.0);
    call("matmul", &[&a, &b, &out], &settings(options));
    assert_exact(&out, &product(&numbers(&a), &numbers(&b), size));
}

/// As [`call`], for arrays that may be left out. It gives `out`.
#[track_caller]
fn result_of(name: &str, arrays: &[Option<&Array>], options: &[(&str, Setting<'_>)]) -> Array {
    let operands: Vec<_> = arrays.iter().map(|array| array.map(Into::into)).collect();
    let options = [options, &[("target", TARGET.limits().name.into())]].concat();
    ok(ok(entry(name)).call(*DEVICE, &operands, &options)).remove(0)
}

/// What a call of `matmul` comes to where scratch space is found for it.
fn prepared(arrays: &[&Array], options: Options<'_>) -> Plan {
    let operands: Vec<_> = arrays.iter().map(|array| Some(array.as_arg().into())).collect();
    ok(ok(entry("matmul")).prepare(None, &operands, &settings(options))).with_scratch(1 << 60)
}

const LARGE: [i64; 3] = [1000, 777, 203];
const WIDE_TILES: Options<'_> = &[("tile_m", 128), ("tile_n", 256), ("consumers", 2), ("cluster", 2)];
const SMALL_TILES: Options<'_> = &[("tile_m", 64), ("tile_n", 64), ("consumers", 1), ("cluster", 1), ("transposed", 0)];

const ARRANGEMENTS: &[Options<'_>] = &[
    &[("tile_m", 128), ("tile_n", 256), ("consumers", 2), ("cluster", 2), ("stages", 3)],
    &[("tile_m", 256), ("tile_n", 128), ("consumers", 2), ("cluster", 1), ("early_launch", 0)],
    &[("tile_m", 128), ("tile_n", 128), ("consumers", 2), ("cluster", 2), ("ping_pong", 1), ("stages", 3)],
    &[("tile_m", 256), ("tile_n", 160), ("consumers", 2), ("cluster", 2), ("side_by_side", 1), ("transposed", 1)],
    &[("tile_m", 192), ("tile_n", 96), ("consumers", 3), ("cluster", 1), ("band", 1)],
    &[("tile_m", 64), ("tile_n", 64), ("consumers", 1), ("cluster", 4), ("stages", 2), ("transposed", 1)],
];

fn large_and_ragged() {
    check(BF16, LARGE, [Rows; 3], WIDE_TILES);
}

fn every_kind_large_and_ragged() {
    for orders in [[TightRows; 3], [Rows, Columns, Rows], [Columns, Rows, Columns], [Columns, Columns, Rows]] {
        check(F16, LARGE, orders, &[]);
    }
    ARRANGEMENTS.iter().for_each(|options| check(BF16, LARGE, [Rows; 3], options));
    for fast in [0, 1] {
        check_fp8(LARGE, [F8E4M3; 2], [Rows, Columns], &[("fast_accumulation", fast)]);
    }
    check_int4(BF16, LARGE, Columns, 128);
    check_groups(LARGE, &[0, 300, 300, 301, 770, 1000, 1000], &[]);
}

fn every_order() {
    for orders in [[Rows, Columns, Rows], [Columns, Rows, Rows], [Columns; 3], [TightRows; 3]] {
        check(F16, [72, 77, 67], orders, SMALL_TILES);
    }
}

fn every_arrangement() {
    for options in ARRANGEMENTS {
        check(BF16, [270, 264, 200], [Rows; 3], &[options, &[("blocks", 1)][..]].concat());
    }
}

fn empty_and_tiny() {
    for size in [[0, 8, 8], [8, 0, 8], [16, 72, 0], [1, 1, 1], [13, 136, 264]] {
        check(BF16, size, [Rows; 3], &[]);
    }
}

fn any_strides() {
    let size @ [m, n, k] = [70, 40, 48];
    let (a, b) = (small(BF16, [2 * m, 2 * k], Rows), small(BF16, [k, n], TightRows));
    let every_other_row = (ok(a.view(0, &[m, k], &[4 * k, 1])), b.clone());
    let stepped_and_reversed = (ok(a.view(1, &[m, k], &[2 * k, 2])), ok(b.view(k * n - 1, &[k, n], &[-n, -1])));
    for (a, b) in [every_other_row, stepped_and_reversed] {
        let whole = poisoned(F32, &[m, n + 8]);
        let out = ok(whole.view(4, &[m, n - 1], &[n + 8, 1]));
        let b = ok(b.view(0, &[k, n - 1], b.strides()));
        call("matmul", &[&a, &b, &out], &[]);
        assert_exact(&out, &product(&numbers(&a), &numbers(&b), [size[0], n - 1, k]));
        let untouched = numbers(&whole).into_iter().filter(|&x| x == 320.0).count();
        assert_eq!(untouched as i64, m * 9);
    }
}

/// The normal distribution's mass below `x`, by Simpson's rule.
fn normal_below(x: f64) -> f64 {
    let (density, step) = (|t: f64| (-t * t / 2.0).exp() / std::f64::consts::TAU.sqrt(), x.clamp(-9.0, 9.0) / 200.0);
    let panel = |start: f64| density(start) + 4.0 * density(start + step / 2.0) + density(start + step);
    0.5 + (0..200).map(|i| panel(f64::from(i) * step)).sum::<f64>() * step / 6.0
}

fn bias_and_activations() {
    let gelu: fn(f64) -> f64 = |x| x * normal_below(x);
    let relu = |x: f64| x.max(0.0);
    let by_tanh = |x: f64| 0.5 * x * (1.0 + (std::f64::consts::FRAC_2_PI.sqrt() * (x + 0.044715 * x.powi(3))).tanh());
    for (name, function, m, element) in
        [("gelu", gelu, 66, F16), ("gelu", gelu, 9, F32), ("gelu_tanh", by_tanh, 9, F16), ("relu", relu, 66, BF16)]
    {
        let size @ [_, n, k] = [m, 72, 8];
        let (a, b, out) = (small(F16, [m, k], Rows), small(F16, [k, n], Rows), poisoned(element, &[m, n]));
        let bias = filled(F16, &[n], |i| i as f64 / 71.0);
        call("matmul", &[&a, &b, &out, &bias], &[("activation", name.into())]);
        let sums = product(&numbers(&a), &numbers(&b), size).into_iter().zip(numbers(&bias).into_iter().cycle());
        assert_close(&out, &sums.map(|(sum, bias)| function(sum + bias)).collect::<Vec<_>>(), 1e-7);
    }
}

fn an_epilogue_of_the_users() {
    let size @ [m, n, k] = [70, 72, 40];
    let mut config = Config::for_target(*TARGET);
    config.tile_n = 64;
    let builder = config.builder("residual");
    let [a, b, c, out] = [(); 4].map(|()| builder.array(F16, &[DYNAMIC, DYNAMIC]));
    let matmul = Matmul::new(Matrix::row_major(a), Matrix::row_major(b).transposed(), Matrix::row_major(out));
    ok(matmul.build(&config, |place| move |sum| sum - c.view(place).padded(0).load().cast(F32)));

    let [a, b, c] = [[m, k], [n, k], [m, n]].map(|shape| small(F16, shape, TightRows));
    let out = poisoned(F16, &[m, n]);
    run(&finish(builder), &[config.blocks(70, 72, 2)], &[&a, &b, &c, &out].map(Into::into));
    let sums = product(&numbers(&a), &numbers(&ok(b.view(0, &[k, n], &[1, k]))), size);
    assert_exact(&out, &sums.iter().zip(numbers(&c)).map(|(sum, c)| sum - c).collect::<Vec<_>>());
}

#[track_caller]
fn check_fp8(size @ [m, n, k]: [i64; 3], elements: [Element; 2], orders: [Order; 2], options: Options<'_>) {
    let (a, b) = (small(elements[0], [m, k], orders[0]), small(elements[1], [k, n], orders[1]));
    let (scale_a, scale_b, out) = (filled(F32, &[], |_| 0.5), filled(F32, &[1], |_| 3.0), poisoned(F32, &[m, n]));
    call("scaled_matmul", &[&a, &b, &scale_a, &scale_b, &out], &settings(options));
    assert_exact(&out, &product(&numbers(&a), &numbers(&b), size).iter().map(|sum| 1.5 * sum).collect::<Vec<_>>());
}

fn fp8_in_both_modes() {
    let tiles = if TARGET.limits().moves_registers { WIDE_TILES } else { &[] };
    check_fp8([130, 260, 203], [F8E4M3; 2], [Rows, Columns], tiles);
    check_fp8([70, 72, 203], [F8E4M3, F8E5M2], [Rows, Columns], &[("fast_accumulation", 1)]);
    check_fp8([9, 70, 35], [F8E5M2, F8E4M3], [Columns, TightRows], &[]);
}

/// A first product of 2^16 leaves the tensor cores' short sum no room for the ones of later steps.
fn fp8_sums_move_into_f32() {
    let factor =
        |order| laid_out(F8E4M3, [384, 384], order, |i| [256.0, 0.0, 1.0][(i % 384).div_ceil(127).min(2) as usize]);
    let (a, b) = (ok(factor(Rows).view(0, &[8, 384], &[384, 1])), ok(factor(Columns).view(0, &[384, 8], &[1, 384])));
    let (one, out) = (filled(F32, &[], |_| 1.0), poisoned(F32, &[8, 8]));
    call("scaled_matmul", &[&a, &b, &one, &one, &out], &[]);
    assert_exact(&out, &[65536.0 + 256.0; 64]);
}

#[track_caller]
fn check_int4(element: Element, size @ [m, n, k]: [i64; 3], order: Order, group_size: i64) {
    let weights = laid_out(I8, [(k + 1) / 2, n], order, |i| f64::from(noise(i as i64) as i8));
    let (a, scales) = (small(element, [m, k], Rows), small(element, [(k + group_size - 1) / group_size, n], Rows));
    let out = poisoned(element, &[m, n]);
    call("int4_matmul", &[&a, &weights, &scales, &out], &[("group_size", group_size.into())]);
    let (bytes, scales) = (numbers(&weights), numbers(&scales));
    let weight = |row: i64, column: i64| {
        let byte = bytes[(row / 2 * n + column) as usize] as i8;
        f64::from(if row % 2 == 0 { byte << 4 } else { byte } >> 4) * scales[(row / group_size * n + column) as usize]
    };
    assert_exact(&out, &product(&numbers(&a), &(0..k * n).map(|i| weight(i / n, i % n)).collect::<Vec<_>>(), size));
}

fn int4_weights() {
    check_int4(BF16, [13, 136, 267], Columns, 128);
    check_int4(F16, [70, 77, 75], TightRows, 32);
    check_int4(F16, [3, 520, 300], Rows, 64);
    check_int4(BF16, [20, 40, 200], Rows, 96);
}

#[track_caller]
fn check_groups([m, n, k]: [i64; 3], ends: &[i64], options: Options<'_>) {
    let count = ends.len() as i64;
    let (a, stacked, out) = (small(BF16, [m, k], Rows), small(BF16, [count * k, n], Rows), poisoned(BF16, &[m, n]));
    let b = ok(stacked.view(0, &[count, k, n], &[k * stacked.strides()[0], stacked.strides()[0], 1]));
    call("grouped_matmul", &[&a, &b, &filled(I32, &[count], |g| ends[g as usize] as f64), &out], &settings(options));
    let (a, b, mut expected, mut start) = (numbers(&a), numbers(&b), Vec::new(), 0);
    for (&end, b) in ends.iter().zip(b.chunks((k * n) as usize)) {
        expected.extend(product(&a[(start * k) as usize..(end * k) as usize], b, [end - start, n, k]));
        start = end;
    }
    expected.resize((m * n) as usize, 320.0);
    assert_exact(&out, &expected);
}

fn groups_may_be_empty() {
    check_groups([200, 72, 67], &[0, 131, 131, 132, 190, 190], &[]);
    check_groups([200, 72, 67], &[], &[]);
    let side_by_side = [("tile_m", 64), ("tile_n", 64), ("consumers", 1), ("cluster", 2), ("side_by_side", 1)];
    if TARGET.limits().cluster_size > 1 {
        check_groups([200, 136, 67], &[70, 200], &side_by_side);
    }
    let ping_pong = [("tile_m", 64), ("tile_n", 64), ("consumers", 2), ("cluster", 1), ("ping_pong", 1), ("blocks", 3)];
    check_groups([200, 72, 67], &[70, 70, 71, 200], &ping_pong);

    // A block passes over most groups, or has several tiles in one.
    let ends = Vec::from_iter((1..=40).map(|group| group * group / 6));
    for blocks in [1, 3, 29] {
        check_groups([270, 72, 16], &ends, &[("tile_m", 64), ("tile_n", 64), ("cluster", 1), ("blocks", blocks)]);
    }

    let (a, b, out) = (zeros(BF16, &[200, 64]), zeros(BF16, &[2, 64, 64]), zeros(BF16, &[200, 64]));
    for ends in [[9, 8], [9, 201], [-1, 8], [9, 1i64 << 32]] {
        let ends = ok(Array::from_slice(&[2], &ends));
        let error = ok(entry("grouped_matmul")).run(*DEVICE, &[&a, &b, &ends, &out], &[]).expect_err("a fault");
        assert!(error.to_string().contains("the ends of the groups"), "{error}");
    }
}

fn plan(name: &str, arrays: &[&Array], options: Options<'_>) -> Result<Plan, Error> {
    entry(name)?.plan(None, &arrays.iter().map(|array| array.as_arg()).collect::<Vec<_>>(), &settings(options))
}

fn aligned_products_take_no_slow_path() {
    let (wide, half) = (zeros(BF16, &[1024, 512]), |shape: [i64; 2]| zeros(BF16, &shape));
    let (a, b, out, bias) =
        (ok(wide.view(0, &[512, 512], &[1024, 1])), half([512, 512]), half([512, 512]), zeros(BF16, &[512]));
    for plan in [
        plan("matmul", &[&a, &b, &out, &bias], WIDE_TILES),
        plan("matmul", &[&half([16, 512]), &b, &half([16, 512])], &[]),
    ] {
        let plan = ok(plan);
        let launch = &plan.launches()[0];
        let compiled = ok(launch.kernel().specialize(&ok(launch.kernel().signature().bind(&launch.args())).facts()));
        let ptx = &compiled.variant().ptx;
        assert!(ptx.contains("cp.async.bulk.tensor") && !ptx.contains("st.global"), "{:#?}", compiled.remarks());
    }
}

fn variant_of(plan: &Plan) -> Variant {
    let launch = &plan.launches()[0];
    ok(launch.kernel().specialize_for_grid(None, launch.grid(), &launch.args())).variant().clone()
}

fn a_configuration_pins_the_plan() {
    let [a, b, out] = &[(); 3].map(|()| zeros(BF16, &[512, 512]));
    let variant = |options| variant_of(&ok(plan("matmul", &[a, b, out], options)));
    let choices = |variant: &Variant| {
        [Choice::Warpgroups, Choice::ResidentBlocks, Choice::Stages, Choice::Cluster, Choice::EarlyLaunch]
            .map(|choice| variant.plan.get(choice).expect("a choice"))
    };
    let expected =
        [[2, 1, 3, 2, 1], [2, 1, 4, 1, 0], [1, 2, 2, 2, 1], [2, 1, 4, 2, 1], [3, 1, 5, 1, 1], [1, 1, 2, 2, 1]];
    for (options, expected) in ARRANGEMENTS.iter().zip(expected) {
        let variant = variant(options);
        assert_eq!((choices(&variant), variant.ptx.contains("multicast")), (expected, expected[3] > 1), "{options:?}");
    }

    // Both types of fp8 go to the tensor cores as they are, and a promoted sum of 256 columns goes in halves.
    let (a, b) = (zeros(F8E4M3, &[512, 512]), ok(zeros(F8E5M2, &[512, 512]).view(0, &[512, 512], &[1, 512])));
    let one = &zeros(F32, &[]);
    let ptx = variant_of(&ok(plan("scaled_matmul", &[&a, &b, one, one, out], WIDE_TILES))).ptx;
    assert!(ptx.contains("m64n128k32.f32.e4m3.e5m2") && !ptx.contains("m64n256"));
}

fn a_product_runs_on_any_grid_of_whole_clusters() {
    let cluster = TARGET.limits().cluster_size.min(2);
    for blocks in [3, 7, 40].map(|clusters| clusters * cluster) {
        let options = [("tile_m", 64), ("tile_n", 32), ("consumers", 1), ("cluster", cluster), ("blocks", blocks)];
        check(BF16, [200, 136, 72], [Rows; 3], &options);
    }
}

/// The widths of the instructions with which `sm_90a` multiplies dense matrices.
fn instruction_widths([m, n, k]: [i64; 3], options: Options<'_>) -> BTreeSet<i64> {
    let plan = ok(plan("matmul", &[&zeros(BF16, &[m, k]), &zeros(BF16, &[k, n]), &zeros(BF16, &[m, n])], options));
    let ptx = variant_of(&plan).ptx;
    let widths = ptx.split(".m64n").skip(1).filter_map(|rest| rest.split('k').next());
    widths.map(|width| ok(width.parse())).collect()
}

fn factors_that_straddle_sectors_get_the_frugal_tile() {
    // Both pitches are multiples of 16 bytes, but only the first are multiples of 32.
    assert_eq!(instruction_widths([2048, 2032, 2032], &[]), [256].into());
    assert_eq!(instruction_widths([2048, 2040, 2040], &[]), [192].into());
}

fn a_few_rows_read_weights_of_an_odd_pitch_in_place() {
    for (element, size @ [m, n, k]) in [(BF16, [1, 37, 1117]), (F16, [2, 18, 130])] {
        let (a, out) = (small(element, [m, k], TightRows), poisoned(element, &[m, n]));
        let b = ok(small(element, [n, k], TightRows).view(0, &[k, n], &[1, k]));
        let plan = ok(plan("matmul", &[&a, &b, &out], &[]));
        assert_eq!(
            Vec::from_iter(plan.launches().iter().map(|it| &it.kernel().signature().name[..])),
            ["matmul_of_few_rows"]
        );
        call("matmul", &[&a, &b, &out], &[]);
        assert_exact(&out, &product(&numbers(&a), &numbers(&b), size));
    }
}

/// Each lane starts with 128 registers, and the assembler rejects an instruction whose sums take them all.
fn instructions_fit_the_registers_of_four_warpgroups() {
    let options = [("tile_m", 192), ("tile_n", 256), ("consumers", 3), ("cluster", 1)];
    assert_eq!(instruction_widths([192, 256, 64], &options), [64, 192].into());
    check(BF16, [70, 250, 40], [Rows; 3], &options);
}

#[track_caller]
fn refused(name: &str, arrays: &[&Array], options: Options<'_>, expected: &str) {
    match plan(name, arrays, options) {
        Err(Error::Refused(message)) => assert!(message.contains(expected), "{message}"),
        other => panic!("expected {expected:?}, found {other:?}"),
    }
}

fn products_that_do_not_fit_are_refused() {
    let [x, y, row] = &[zeros(BF16, &[128, 128]), zeros(BF16, &[128, 128]), zeros(BF16, &[1, 128])];
    refused("matmul", &[x, row, y], &[], "`b` has shape 1x128; expected 128x128");
    refused("matmul", &[x, y, x], &[], "`out` overlaps `a`");
    refused("matmul", &[x, x, y, row], &[], "`bias` has shape 1x128; expected 128");
    refused("matmul", &[x, x, y], &[("tile_m", 64), ("consumers", 2)], "`tile_m` is 64; expected a multiple of 128");
    refused("matmul", &[x, x, y], &[("tile_m", 256), ("tile_n", 256)], "registers");
    refused("matmul", &[x, x, y], &[WIDE_TILES, &[("stages", 5)]].concat(), "5 stages take 262144 bytes");
    refused("scaled_matmul", &[x, x, row, row, y], &[], "`a` holds bf16");
    refused("int4_matmul", &[x, &zeros(I8, &[64, 128]), row, y], &[("tile_k", 96)], "a divisor of `group_size`");
}

fn the_tuner_remembers_the_fastest() {
    let (folder, matmul) = (ok(tempfile::tempdir()), ok(entry("matmul")));
    let arrays = [(); 3].map(|()| zeros(BF16, &[256, 256]));
    let (arrays, file) = (arrays.each_ref().map(Array::as_arg), folder.path().join("choices"));
    // By this measure the smallest tile wins: it has the shortest epilogue.
    let length = |plan: &Plan| Ok(Duration::from_nanos(plan.launches()[0].source().bytes().len() as u64));
    let untimed = |_: &Plan| Err(Error::Refused("timed again".into()));
    let tuner = Tuner::with_file(&file);
    let choice = ok(tuner.tune_by(matmul, None, &arrays, &[], length));
    assert!(choice.contains(&("tile_n", 64.into())), "{choice:?}");
    assert_eq!(ok(Tuner::with_file(&file).tune_by(matmul, None, &arrays, &[], untimed)), choice);
    ok(std::fs::write(&file, "damaged\n"));
    assert_eq!(ok(tuner.tune_by(matmul, None, &arrays, &[], untimed)), choice);
    assert!(Tuner::with_file(&file).tune_by(matmul, None, &arrays, &[], length).is_err());
    assert_eq!(ok(std::fs::read_to_string(&file)), "damaged\n");
    ok(std::fs::write(&file, ""));
    assert!(tuner.tune_by(matmul, None, &arrays, &[("activation", "relu".into())], untimed).is_err());
}

#[expect(unsafe_code, reason = "a driver call")]
fn the_tuner_times_the_gpu() {
    let (gpu, shape) = (ok(mgpu::Gpu::open(0)), [256, 256]);
    let (a, out) = (small(BF16, shape, Rows), zeros(BF16, &shape));
    let [x, y] = [&a, &out].map(|array| ok(gpu.upload(&ok(array.to_bytes()))));
    let arrays = [&x, &x, &y].map(|buffer| mgpu::ArrayArg { address: buffer.address(), ..a.as_arg() });
    // SAFETY: the buffers are on this GPU, and as large as the arrays.
    ok(unsafe { Tuner::default().tune(ok(entry("matmul")), gpu, mgpu::Stream::DEFAULT, &arrays, &[]) });
    let mut bytes = vec![0; y.size()];
    ok(y.read(&mut bytes));
    ok(out.set_bytes(&bytes));
    assert_exact(&out, &product(&numbers(&a), &numbers(&a), [256; 3]));
}
