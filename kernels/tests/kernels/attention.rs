use std::ops::Range;

use mgpu::Array;
use mgpu::Element::{self, BF16, F16, F32, I32, I64};
use mgpu_kernels::{Error, Setting, entry};

use crate::data::{assert_close, assert_relative, call, filled, numbers, permuted, poisoned};
use crate::harness::{DEVICE, TARGET, noise, ok, zeros};

tests![
    every_width,
    ragged_lengths,
    causal_tiles_are_paired_and_dealt,
    a_deterministic_head_ignores_the_others,
    rows_without_keys_are_zeros,
    every_arrangement,
    any_strides,
    any_scale,
    scores_that_rise_slowly_or_jump,
    vast_negative_scores_hide_their_keys,
    any_finite_score,
    close_scores_of_any_size,
    infinite_scores,
    any_finite_value,
    the_largest_f16_values,
    huge_values_in_packed_sequences,
    a_tile_leaves_nothing_to_the_next,
    packed_sequences,
    the_last_of_the_most_tokens,
    wrong_starts_are_faults,
    aligned_attention_takes_no_slow_path,
    attention_that_does_not_fit_is_refused;
    gpu: long_sequences,
];

type Options<'o> = &'o [(&'o str, Setting<'o>)];

const CAUSAL: (&str, Setting<'_>) = ("causal", Setting::Integer(1));

/// From -2 to 2.
fn random(element: Element, extents: &[i64], seed: i64) -> Array {
    filled(element, extents, |number| (noise((seed << 32) + number as i64) % 4096) as f64 / 1024.0 - 2.0)
}

/// The results and the log-sum-exps of one head of one sequence.
fn reference([q, k, v]: [&[f64]; 3], width: usize, options: Options<'_>) -> (Vec<f64>, Vec<f64>) {
    let scale = match options.iter().find(|(name, _)| *name == "scale") {
        Some(&(_, Setting::Float(scale))) => scale,
        _ => (width as f64).sqrt().recip(),
    };
    let (rows, keys) = (q.len() / width, k.len() / width);
    let (mut out, mut lse) = (vec![0.0; q.len()], Vec::new());
    for (row, (query, out)) in q.chunks(width).zip(out.chunks_mut(width)).enumerate() {
        let seen = if options.contains(&CAUSAL) { (keys + row + 1).saturating_sub(rows) } else { keys };
        let score = |key: &[f64]| {
            // Unoptimised, this is several times as fast as iterators.
            let (mut sum, mut i) = (0.0, 0);
            while i < width {
                sum += query[i] * key[i];
                i += 1;
            }
            sum * scale
        };
        let scores: Vec<_> = k.chunks(width).take(seen).map(score).collect();
        let peak = scores.iter().copied().fold(f64::MIN, f64::max);
        let total: f64 = scores.iter().map(|score| (score - peak).exp()).sum();
        for (score, value) in scores.iter().zip(v.chunks(width)) {
            let (weight, mut i) = ((score - peak).exp() / total, 0);
            while i < width {
                out[i] += weight * value[i];
                i += 1;
            }
        }
        lse.push(f64::from((peak + total.ln()) as f32));
    }
    (out, lse)
}

/// Weights are rounded as the results are, and values reach 2.
#[track_caller]
fn assert_attends(out: &Array, lse: &Array, (results, logarithms): &(Vec<f64>, Vec<f64>)) {
    assert_close(out, results, if out.element() == BF16 { 5e-3 } else { 7e-4 });
    assert_close(lse, logarithms, 1e-4);
}

#[track_caller]
fn check_arrays(arrays @ [q, k, v, out]: [&Array; 4], options: Options<'_>) {
    let expected = expected([q, k, v], options);
    for options in both_kernels(options) {
        let lse = poisoned(F32, &q.extents()[..3]);
        call("attention", &[&arrays[..], &[&lse]].concat(), &options);
        assert_attends(out, &lse, &expected);
    }
}

/// Short sequences go to a block program, unless an option of the pipelined kernel is given.
fn both_kernels<'o>(options: Options<'o>) -> Vec<Vec<(&'o str, Setting<'o>)>> {
    let is_pinned = options.iter().any(|option| ["tile_keys", "consumers", "stages"].contains(&option.0));
    let pinned = (!is_pinned).then(|| [options, &[("stages", 2.into())]].concat());
    [options.to_vec()].into_iter().chain(pinned).collect()
}

/// The [`reference`] of every head.
fn expected(arrays @ [q, k, v]: [&Array; 3], options: Options<'_>) -> (Vec<f64>, Vec<f64>) {
    let [queries, keys, values] = arrays.map(numbers);
    let [heads, group, width] = [q.extents()[0] * q.extents()[1], q.extents()[1] / k.extents()[1], q.extents()[3]];
    let part = |array: &Array, head: i64| {
        let size = array.extents()[2] * width;
        (head * size) as usize..((head + 1) * size) as usize
    };
    let mut expected = (Vec::new(), Vec::new());
    for head in 0..heads {
        let parts = [&queries[part(q, head)], &keys[part(k, head / group)], &values[part(v, head / group)]];
        let (results, logarithms) = reference(parts, width as usize, options);
        expected.0.extend(results);
        expected.1.extend(logarithms);
    }
    expected
}

/// `shape` is that of the queries.
#[track_caller]
fn check(element: Element, shape: [i64; 4], [heads, keys]: [i64; 2], options: Options<'_>) {
    let [k, v] = [2, 3].map(|seed| random(element, &[shape[0], heads, keys, shape[3]], seed));
    check_arrays([&random(element, &shape, 1), &k, &v, &poisoned(element, &shape)], options);
}

fn every_width() {
    check(BF16, [1, 1, 130, 128], [1, 260], &[]);
    check(F16, [1, 1, 70, 96], [1, 140], &[CAUSAL]);
    check(F16, [1, 1, 9, 40], [1, 140], &[]);
    check(BF16, [1, 1, 9, 256], [1, 70], &[]);
}

fn ragged_lengths() {
    // An odd number of tiles in a head, and more than there are blocks.
    check(BF16, [1, 2, 390, 64], [1, 390], &[CAUSAL]);
    check(BF16, [2, 4, 1, 64], [2, 129], &[CAUSAL]);
    check(BF16, [1, 5, 129, 64], [5, 1], &[CAUSAL]);
}

/// On four multiprocessors these have rounds of pairs with a gap, and then dealt rounds. With three consumers, the first
/// tile of a head starts before its first row.
fn causal_tiles_are_paired_and_dealt() {
    for (heads, tokens, consumers) in [(7, 290, 1), (9, 250, 3), (3, 450, 3)] {
        check(BF16, [1, heads, tokens, 32], [1, tokens], &[CAUSAL, ("consumers", consumers.into())]);
    }
}

fn a_deterministic_head_ignores_the_others() {
    let first_head = |heads| {
        let [q, k, v] = [(heads, 1), (1, 2), (1, 3)].map(|(heads, seed)| random(F16, &[1, heads, 190, 32], seed));
        let out = poisoned(F16, q.extents());
        call("attention", &[&q, &k, &v, &out], &[("deterministic", 1.into())]);
        numbers(&out)[..190 * 32].to_vec()
    };
    assert_eq!(first_head(1), first_head(4));
}

fn rows_without_keys_are_zeros() {
    let [q, k] = [[1, 1, 200, 64], [1, 1, 10, 64]].map(|shape| random(BF16, &shape, 1));
    let (v, out) = (random(BF16, k.extents(), 2), poisoned(BF16, q.extents()));
    check_arrays([&q, &k, &v, &out], &[CAUSAL]);
    assert_eq!(numbers(&out)[..190 * 64], [0.0; 190 * 64]);
    check(BF16, [1, 1, 3, 64], [1, 0], &[CAUSAL]);
    check(BF16, [1, 1, 0, 64], [1, 3], &[CAUSAL]);
    check(BF16, [0, 1, 3, 64], [1, 3], &[CAUSAL]);
}

fn every_arrangement() {
    for (consumers, tile_keys, stages, cluster) in [(1, 16, 2, 1), (3, 48, 3, 1), (2, 32, 2, 2)] {
        let knobs = [("consumers", consumers), ("tile_keys", tile_keys), ("stages", stages), ("cluster", cluster)];
        let options: Vec<_> = knobs.into_iter().map(|(name, number)| (name, Setting::Integer(number))).collect();
        check(F16, [1, 3, 270, 32], [1, 100], &[&options[..], &[CAUSAL]].concat());
    }
}

fn any_strides() {
    // All three come from one projection, as [batch, token, 3, head, width].
    let fused = random(BF16, &[2, 70, 3, 2, 64], 1);
    let part = |which: i64| ok(fused.view(which * 128, &[2, 2, 70, 64], &[70 * 384, 64, 384, 1]));
    let out = permuted(&poisoned(BF16, &[2, 70, 2, 64]), &[0, 2, 1, 3]);
    check_arrays([&part(0), &part(1), &part(2), &out], &[CAUSAL]);

    // TMA can take none of these.
    let q = ok(random(F16, &[20, 41], 1).view(19 * 41, &[1, 1, 20, 20], &[0, 0, -41, 2]));
    let [k, v] = [2, 3].map(|seed| permuted(&random(F16, &[1, 1, 20, 33], seed), &[0, 1, 3, 2]));
    check_arrays([&q, &k, &v, &poisoned(F16, &[1, 1, 20, 20])], &[]);
}

fn any_scale() {
    for scale in [0.0, 3.0, -0.5] {
        check(F16, [1, 1, 20, 32], [1, 300], &[CAUSAL, ("scale", Setting::Float(scale))]);
    }
}

/// The arrays of one head, in which the score of a query and a key is the product of their factors.
fn along_first_column(
    element: Element,
    width: i64,
    [rows, keys]: [i64; 2],
    factors: [&dyn Fn(u64) -> f64; 2],
) -> [Array; 4] {
    let [q, k] = [(rows, factors[0]), (keys, factors[1])].map(|(tokens, factor)| {
        filled(element, &[1, 1, tokens, width], |i| if i % width as u64 == 0 { factor(i / width as u64) } else { 0.0 })
    });
    let (v, out) = (random(element, k.extents(), 3), poisoned(element, q.extents()));
    [q, k, v, out]
}

/// In f16, and in steps of 16 keys.
#[track_caller]
fn check_factors(width: i64, tokens: [i64; 2], [row, key]: [fn(u64) -> f64; 2]) {
    let options = [("scale", Setting::Float(1.0)), ("tile_keys", Setting::Integer(16))];
    check_arrays(along_first_column(F16, width, tokens, [&row, &key]).each_ref(), &options);
}

/// Wide heads are rescaled lazily, from the last key on. A lane has two rows, and only one of them rises.
fn scores_that_rise_slowly_or_jump() {
    let row = |row| if (8..24).contains(&row) { (1 << (row % 8)) as f64 / 8.0 } else { -1.0 };
    check_factors(96, [32, 96], [row, |key| (96 - key) as f64 / 8.0]);
}

/// As when a further column of the keys masks the padding. The first steps see nothing else.
fn vast_negative_scores_hide_their_keys() {
    for width in [32, 96] {
        check_factors(width, [16, 48], [|row| 6e4 - 992.0 * row as f64, |key| if key < 9 { 0.0 } else { -6e4 }]);
    }
}

/// Rows of every size and both signs, whose largest score is tied, and comes in the first step or in a later one.
fn any_finite_score() {
    const SIZES: [f64; 12] = [0.0, 1e-30, 1.0, 3e4, 5e7, 3e8, 1e9, 1e12, 1e20, 1e30, 1e37, 1.6e38];
    let row = |row: u64| SIZES[row as usize / 2] * if row.is_multiple_of(2) { 1.0 } else { -1.0 };
    let key = |key: u64| if key < 8 { 2.0 } else { 0.25 + (key % 5) as f64 / 4.0 };
    for (width, scale) in
        [(32, 0.125), (96, 0.3), (32, -1.0), (96, 1.0), (96, 1e-36), (32, 1e38), (32, -3e38), (96, 0.0)]
    {
        let arrays = along_first_column(BF16, width, [24, 48], [&row, &key]);
        check_each_softmax(arrays.each_ref(), scale);
    }
}

/// In steps of 16 keys. Consumers that take turns compute a row's offset in another way than one alone does.
#[track_caller]
fn check_each_softmax(arrays: [&Array; 4], scale: f64) {
    for consumers in [1, 2] {
        let [keys, consumers] = [16, consumers].map(Setting::Integer);
        check_arrays(arrays, &[("scale", Setting::Float(scale)), ("tile_keys", keys), ("consumers", consumers)]);
    }
}

/// Scores rise by single ulps, from key to key and from step to step, while f16 has to hold the weights.
fn close_scores_of_any_size() {
    for (width, scale) in [(32, 0.11), (96, 0.11), (96, 0.6), (96, 0.9)] {
        let column = |values: [f64; 2], i: u64| values.get((i % width as u64) as usize).copied().unwrap_or(0.0);
        let size = |i: u64| f64::from(1 << (i / width as u64));
        let q = filled(F16, &[1, 1, 16, width], |i| column([size(i) * 1.5, size(i) / 128.0], i));
        let k = filled(F16, &[1, 1, 48, width], |i| column([6e4, ((47 - i / width as u64) / 7) as f64], i));
        let [v, out] = [random(F16, k.extents(), 3), poisoned(F16, q.extents())];
        check_each_softmax([&q, &k, &v, &out], scale);
    }
}

fn infinite_scores() {
    let row = |row| if row == 0 { f64::INFINITY } else { f64::NEG_INFINITY };
    let [q, k, v, out] = &along_first_column(F16, 32, [2, 5], [&row, &|_| 1.0]);
    call("attention", &[q, k, v, out], &[]);
    assert_close(out, &[[f64::NAN; 32], [0.0; 32]].concat(), 0.0);
}

/// Sums of the first columns overflow f32, in one head of two. Tiny columns beside them keep their precision.
fn any_finite_value() {
    const SIZES: [f64; 8] = [3.38e38, -1e38, 2e37, 1.0, 1e-20, 1e-36, 2e-38, 0.0];
    for (width, rows, keys, options) in [
        (32, 3, 300, &[][..]),
        (40, 70, 20, &[CAUSAL, ("consumers", 2.into()), ("scale", (-0.1).into())]),
        (128, 66, 9, &[("consumers", 1.into()), ("cluster", TARGET.limits().cluster_size.min(2).into())]),
    ] {
        let (q, k) = (random(BF16, &[1, 4, rows, width], 1), random(BF16, &[1, 2, keys, width], 2));
        let size = |i: u64| if (i as i64) < keys * width { 1.0 } else { SIZES[i as usize % 8] };
        let v = filled(BF16, k.extents(), |i| size(i) * (1.0 - (noise(i as i64) % 8) as f64 / 32.0));
        let out = poisoned(BF16, q.extents());
        call("attention", &[&q, &k, &v, &out], options);
        assert_relative(&out, &expected([&q, &k, &v], options).0, 1e-2);
    }
    // The huge values overflow in the first step, and then weigh nothing.
    let [q, k, _, out] = &along_first_column(BF16, 32, [2, 32], [&|_| 1.0, &|key| if key < 16 { 400.0 } else { 0.0 }]);
    let v = filled(BF16, k.extents(), |i| if i < 16 * 32 { 1e-37 } else { 1e38 });
    call("attention", &[q, k, &v, out], &[("scale", 1.0.into()), ("tile_keys", 16.into())]);
    assert_relative(out, &[1e-37; 64], 4e-3);
}

/// All weights but one round up, by almost half an ulp.
fn the_largest_f16_values() {
    let [q, k, _, out] = &along_first_column(F16, 32, [1, 40], [&|_| 1.0, &|key| f64::from(key == 0)]);
    let v = filled(F16, k.extents(), |_| 65504.0);
    call("attention", &[q, k, &v, out], &[("scale", (-(0.5f64 + 0.55 / 2048.0).ln()).into())]);
    assert_eq!(numbers(out), [65504.0; 32]);
}

/// Each sequence has one value throughout, and the second has more queries than keys.
fn huge_values_in_packed_sequences() {
    let [q_starts, k_starts] = [[1, 4, 9, 11], [0, 6, 9, 20]].map(|starts| ok(Array::from_slice(&[4], &starts)));
    let (q, k, out) = (zeros(BF16, &[12, 2, 32]), zeros(BF16, &[20, 1, 32]), poisoned(BF16, &[12, 2, 32]));
    let v = filled(BF16, k.extents(), |i| [1e38, 1e38, -2e38, 3.0][(i as usize / 32 / 3).min(3)]);
    call("packed_attention", &[&q, &k, &v, &q_starts, &k_starts, &out], &[CAUSAL]);
    let rows = [320.0, 1e38, 1e38, 1e38, 0.0, 0.0, -2e38, -2e38, -2e38, 3.0, 3.0, 320.0];
    assert_relative(&out, &rows.map(|row| [row; 64]).concat(), 4e-3);
}

fn a_tile_leaves_nothing_to_the_next() {
    let shape = [1, 300, 2, 32];
    let spoilt = |seed: i64| {
        let value = |number: u64| (noise(seed + number as i64) % 5) as f64 - 2.0;
        filled(F16, &shape, |number| if number < 3 * 64 { f64::NAN } else { value(number) })
    };
    let shape = if *DEVICE == mgpu::Device::Gpu { shape } else { [1, 9, 2, 32] };
    let [q, k, v] = [1, 2, 3].map(|seed| ok(spoilt(seed).view(0, &shape, &[0, 64, 32, 1])));
    check_arrays([&q, &k, &v, &poisoned(F16, &shape)], &[]);
}

/// Tokens outside the sequences, and those of sequence `spoilt`, hold NaN. The very last query is vast instead.
#[track_caller]
fn check_packed(index: Element, starts: [&[i64]; 2], spoilt: usize, options: Options<'_>) {
    const WIDTH: usize = 64;
    let span = |side: usize, sequence: usize| starts[side][sequence] as usize..starts[side][sequence + 1] as usize;
    let (sequences, tokens) = (starts[0].len() - 1, starts.map(|starts| starts[starts.len() - 1] + 3));
    let [q, k, v] = [(0, 2, 1), (1, 1, 2), (1, 1, 3)].map(|(side, heads, seed)| {
        let shape = [tokens[side], heads, WIDTH as i64];
        let is_sound = |token| (0..sequences).any(|s| s != spoilt && span(side, s).contains(&token));
        let (sound, values): (Vec<_>, _) =
            ((0..shape[0] as usize).map(is_sound).collect(), numbers(&random(BF16, &shape, seed)));
        filled(BF16, &shape, |i| match i as usize / WIDTH / heads as usize {
            token if sound[token] => values[i as usize],
            token if side == 0 && token + 1 == sound.len() => 1e30,
            _ => f64::NAN,
        })
    });
    let [q_starts, k_starts] =
        starts.map(|starts| filled(index, &[starts.len() as i64], |i| starts[i as usize] as f64));

    let [queries, keys, values] = [&q, &k, &v].map(|array| numbers(&permuted(array, &[1, 0, 2])));
    let mut expected = (vec![320.0; queries.len()], vec![320.0; queries.len() / WIDTH]);
    let elements = |tokens: Range<usize>| tokens.start * WIDTH..tokens.end * WIDTH;
    for (first, sequence) in
        [0, tokens[0] as usize].into_iter().flat_map(|first| (0..sequences).map(move |s| (first, s)))
    {
        let (rows, seen) =
            (first + span(0, sequence).start..first + span(0, sequence).end, elements(span(1, sequence)));
        let parts = [&queries[elements(rows.clone())], &keys[seen.clone()], &values[seen]];
        let (results, logarithms) = reference(parts, WIDTH, options);
        expected.0[elements(rows.clone())].copy_from_slice(&results);
        expected.1[rows].copy_from_slice(&logarithms);
    }
    for options in both_kernels(options) {
        let (out, lse) = (poisoned(BF16, q.extents()), poisoned(F32, &[2, tokens[0]]));
        call("packed_attention", &[&q, &k, &v, &q_starts, &k_starts, &out, &lse], &options);
        assert_attends(&permuted(&out, &[1, 0, 2]), &lse, &expected);
    }
}

fn packed_sequences() {
    check_packed(I32, [&[0, 5, 5, 135, 138, 140, 400], &[0, 131, 140, 200, 209, 209, 470]], 3, &[CAUSAL]);
    check_packed(I64, [&[260, 261, 263, 270], &[2, 130, 133, 140]], 1, &[]);
    check_packed(I32, [&[4], &[4]], 0, &[]);
    // More sequences than tokens, and rows without keys after rows with some.
    check_packed(I32, [&[0, 0, 0, 1, 1, 1, 1, 2, 2], &[0, 1, 1, 3, 3, 3, 4, 4, 4]], 0, &[]);
}

fn the_last_of_the_most_tokens() {
    let (q, out, most) = (random(F16, &[4, 1, 32], 1), poisoned(F16, &[4, 1, 32]), 1i64 << 30);
    let repeated = ok(q.view(0, &[most, 1, 32], &[0, 0, 1]));
    let q_starts = ok(ok(Array::from_slice(&[5], &[4, 9, 2, 9, 0])).view(4, &[3], &[-2]));
    let k_starts = ok(Array::from_slice(&[3], &[most - 200, most - 3, most]));
    call("packed_attention", &[&q, &repeated, &repeated, &q_starts, &k_starts, &out], &[CAUSAL]);
    assert_close(&out, &numbers(&q)[..32].repeat(4), 7e-4);
}

fn long_sequences() {
    for (element, width) in [(BF16, 128), (F16, 96), (F16, 64)] {
        check(element, [3, 50, 40, width], [10, 140], &[CAUSAL]);
        check(element, [1, 1, 300, width], [1, 2100], &[]);
    }
    let starts: Vec<_> =
        (0..300).scan(0, |end, i| Some(std::mem::replace(end, *end + (noise(i) % 150) as i64))).collect();
    check_packed(I32, [&starts, &starts], 7, &[CAUSAL]);
}

fn run(name: &str, arrays: &[&Array], options: Options<'_>) -> Result<(), Error> {
    entry(name)?.run(*DEVICE, arrays, &[options, &[("target", TARGET.limits().name.into())]].concat())
}

fn wrong_starts_are_faults() {
    let faults = |result: Result<(), Error>, expected: &str| match result {
        Err(Error::Kernel(error)) => assert!(error.is_fault() && error.to_string().contains(expected), "{error}"),
        other => panic!("expected {expected:?}, found {other:?}"),
    };
    let [x, out] = &[(); 2].map(|()| zeros(F16, &[8, 1, 32]));
    let sound = &ok(Array::from_slice(&[3], &[0, 4, 8]));
    for wrong in [[-1, 4, 8], [0, 4, 9], [0, 0, -1]].map(|starts| ok(Array::from_slice(&[3], &starts))) {
        faults(run("packed_attention", &[x, x, x, &wrong, sound, out], &[]), "the starts must rise");
        faults(run("packed_attention", &[x, x, x, sound, &wrong, out], &[]), "the starts must rise");
    }
    let beyond = &ok(Array::from_slice(&[3], &[0, (1i64 << 32) + 4, 8]));
    faults(run("packed_attention", &[x, x, x, beyond, sound, out], &[]), "the starts must rise");
}

fn aligned_attention_takes_no_slow_path() {
    for width in [64, 96, 128] {
        let [q, k, v, out] = [(); 4].map(|()| zeros(BF16, &[1, 2, 300, width]));
        let arrays = [&q, &k, &v, &out].map(Array::as_arg);
        let plan = ok(ok(entry("attention")).plan(None, &arrays, &[CAUSAL]));
        let launch = &plan.launches()[0];
        let facts = ok(launch.kernel().signature().bind(&launch.args())).facts();
        let ptx = ok(launch.kernel().specialize(&facts)).variant().ptx.clone();
        assert!(ptx.contains("wgmma.wait_group.sync.aligned 1") && ptx.contains("cp.async.bulk.tensor"), "{ptx}");
        // The second wait stands in a loop, above which ptxas cannot move it.
        assert!(ptx.contains("again: wgmma.wait_group.sync.aligned 0;"), "{ptx}");
        assert_eq!(ptx.matches("ld.shared").count(), 1, "only the flag of an overflow is read: {ptx}");
        assert!(!ptx.contains("mgpu-sim: fallback"), "{ptx}");
    }
}

fn attention_that_does_not_fit_is_refused() {
    let refused = |name, arrays: &[&Array], options: Options<'_>, expected: &str| match run(name, arrays, options) {
        Err(Error::Refused(message)) => assert!(message.contains(expected), "{message}"),
        other => panic!("expected {expected:?}, found {other:?}"),
    };
    let [x, out, three, narrow, other] =
        &[[1, 4, 8, 64], [1, 4, 8, 64], [1, 3, 8, 64], [1, 4, 8, 32], [2, 4, 8, 64]].map(|shape| zeros(F16, &shape));
    let [wide, wide_out] = &[(); 2].map(|()| zeros(F16, &[1, 1, 1, 264]));
    refused("attention", &[x, three, three, out], &[], "`k` has 3 heads; expected a divisor of 4");
    refused("attention", &[x, narrow, narrow, out], &[], "`k` has shape 1x4x8x32; expected 1x4x8x64");
    refused("attention", &[x, other, other, out], &[], "`k` has shape 2x4x8x64; expected 1x4x8x64");
    refused("attention", &[x, x, narrow, out], &[], "`out` has shape 1x4x8x64; expected 1x4x8x32");
    refused("attention", &[&zeros(F16, &[4, 8, 64]), x, x, out], &[], "`q` has 3 dimensions; expected exactly 4");
    refused("attention", &[x, x, &zeros(BF16, x.extents()), out], &[], "`v` holds bf16; expected f16");
    refused("attention", &[x, x, x, x], &[], "`out` overlaps `q`");
    refused("attention", &[x, x, x, out, &zeros(F16, &[1, 4, 8])], &[], "`lse` holds f16; expected f32");
    refused("attention", &[wide, wide, wide, wide_out], &[], "264 wide; expected 1 to 256");
    refused("attention", &[x, x, x, out], &[("scale", 4e38.into())], "`scale` is 4e38; expected one that f32 holds");
    refused("attention", &[x, x, x, out], &[("tile_keys", 24.into())], "expected a multiple of 16");
    refused("attention", &[x, x, x, out], &[("tile_keys", 256.into())], "lower `tile_keys`");
    let ([x, out], none) = (&[(); 2].map(|()| zeros(F16, &[8, 1, 32])), &zeros(I32, &[0]));
    refused("packed_attention", &[x, x, x, none, none, out], &[], "`q_starts` is empty");
}
