//! Attention's windows, caps, masks, biases and dropout, forwards and backwards.

use mgpu::Element::{self, BF16, F16, F32, I1, I32, I64};
use mgpu::{Array, Scalar, Value};
use mgpu_kernels::{Error, Setting, entry};

use crate::data::{assert_close, assert_relative, filled, numbers, permuted, poisoned};
use crate::harness::{DEVICE, TARGET, noise, ok, zeros};

tests![
    plain_gradients,
    causal_gradients_of_shared_heads,
    causal_gradients_on_every_route,
    gradients_of_many_groups,
    gradients_of_every_width,
    f32_keeps_its_digits,
    windows,
    soft_caps,
    masks_in_arrays,
    masks_on_wide_heads,
    biases_in_arrays,
    rows_that_a_bias_hides_wholly,
    huge_scores_fault_where_they_have_a_gradient,
    keys_past_the_end_weigh_nothing,
    formulas,
    hidden_tiles_are_not_read,
    dropout_is_the_same_in_both_passes,
    dropout_has_its_rate_and_no_pattern,
    packed_gradients,
    any_finite_value_under_a_window,
    empty_calls,
    rules_that_do_not_fit_are_refused,
    a_formula_faults_outside_its_table;
    gpu: long_gradients,
];

type Options<'o> = &'o [(&'o str, Setting<'o>)];
type Named<'n> = &'n [(&'n str, &'n Array)];
/// From the batch, the head, the query and the key.
type Function<'f> = &'f dyn Fn([i64; 4]) -> f64;

const CAUSAL: (&str, Setting<'_>) = ("causal", Setting::Integer(1));
const DETERMINISTIC: (&str, Setting<'_>) = ("deterministic", Setting::Integer(1));

fn random(element: Element, extents: &[i64], seed: i64) -> Array {
    filled(element, extents, |number| (noise((seed << 32) + number as i64) % 4096) as f64 / 1024.0 - 2.0)
}

fn run(name: &str, arrays: Named<'_>, options: Options<'_>) -> Result<Vec<Array>, Error> {
    let entry = entry(name)?;
    let find = |name| arrays.iter().find(|it| it.0 == name).map(|it| Value::Array(it.1.clone()));
    let number = |name| (name == "seed").then(|| Value::Scalar(Scalar::from(7i64)));
    let operands = Vec::from_iter(entry.arrays().iter().map(|spec| find(spec.name).or(number(spec.name))));
    entry.call(*DEVICE, &operands, &[options, &[("target", TARGET.limits().name.into())]].concat())
}

fn shown(is_visible: bool) -> f64 {
    if is_visible { 0.0 } else { f64::NEG_INFINITY }
}

/// A call, and what it means.
struct Case<'c> {
    element: Element,
    /// Batches, heads of queries, heads of keys, queries, keys, and the widths of keys and values.
    sizes: [i64; 7],
    arrays: Named<'c>,
    options: Options<'c>,
    /// Added to the scaled and capped scores.
    bias: Function<'c>,
    /// Multiplies the weights.
    gain: Function<'c>,
}

const PLAIN: Case<'_> = Case {
    element: F16,
    sizes: [1, 1, 1, 150, 200, 32, 32],
    arrays: &[],
    options: &[],
    bias: &|_| 0.0,
    gain: &|_| 1.0,
};

fn dot(x: &[f64], y: &[f64]) -> f64 {
    // Unoptimised, this is several times as fast as iterators.
    let (mut sum, mut i) = (0.0, 0);
    while i < x.len() {
        sum += x[i] * y[i];
        i += 1;
    }
    sum
}

fn add(sum: &mut [f64], factor: f64, x: &[f64]) {
    let mut i = 0;
    while i < x.len() && factor != 0.0 {
        sum[i] += factor * x[i];
        i += 1;
    }
}

impl Case<'_> {
    fn float(&self, name: &str) -> Option<f64> {
        self.options
            .iter()
            .find_map(|&(other, it)| if let Setting::Float(it) = it { (other == name).then_some(it) } else { None })
    }

    /// `out`, `lse`, `dq`, `dk`, `dv` and `dbias`, from `q`, `k`, `v` and `dout`.
    fn expected(&self, inputs: [&Array; 4]) -> [Vec<f64>; 6] {
        let [q, k, v, dout] = inputs.map(numbers);
        let [_, heads, shared, queries, keys, width, value_width] = self.sizes.map(|it| it as usize);
        let (scale, cap) = (self.float("scale").unwrap_or((width as f64).sqrt().recip()), self.float("soft_cap"));
        let [mut out, mut dq, mut dk, mut dv] = [&dout, &q, &k, &v].map(|like| vec![0.0; like.len()]);
        let (mut lse, mut dbias) = (Vec::new(), Vec::new());
        let span = |row: usize, width: usize| row * width..(row + 1) * width;
        for (row, (query, dout)) in q.chunks(width).zip(dout.chunks(value_width)).enumerate() {
            let (head, first) = (row / queries, row / queries / (heads / shared) * keys);
            let place = |key: usize| [head / heads, head % heads, row % queries, key].map(|it| it as i64);
            let score = |key| scale * dot(query, &k[span(first + key, width)]);
            let capped =
                Vec::from_iter((0..keys).map(|key| cap.map_or(score(key), |cap| cap * (score(key) / cap).tanh())));
            let scores = Vec::from_iter((0..keys).map(|key| capped[key] + (self.bias)(place(key))));
            let peak = scores.iter().copied().fold(f64::MIN, f64::max);
            let total: f64 = scores.iter().map(|score| (score - peak).exp()).sum();
            let weights = Vec::from_iter(scores.iter().map(|score| (score - peak).exp() / total.max(1e-300)));
            let kept = Vec::from_iter((0..keys).map(|key| weights[key] * (self.gain)(place(key))));
            let out = &mut out[span(row, value_width)];
            (0..keys).for_each(|key| add(out, kept[key], &v[span(first + key, value_width)]));
            lse.push(peak + total.ln());
            let delta = dot(out, dout);
            for key in 0..keys {
                let gradient = kept[key] * dot(dout, &v[span(first + key, value_width)]) - weights[key] * delta;
                let factor = gradient * scale * cap.map_or(1.0, |cap| 1.0 - (capped[key] / cap).powi(2));
                add(&mut dq[span(row, width)], factor, &k[span(first + key, width)]);
                add(&mut dk[span(first + key, width)], factor, query);
                add(&mut dv[span(first + key, value_width)], kept[key], dout);
                dbias.push(gradient);
            }
        }
        [out, lse, dq, dk, dv, dbias]
    }

    fn inputs(&self) -> [Array; 4] {
        let [batches, heads, shared, queries, keys, width, value_width] = self.sizes;
        let shapes = [
            [heads, queries, width],
            [shared, keys, width],
            [shared, keys, value_width],
            [heads, queries, value_width],
        ];
        std::array::from_fn(|it| random(self.element, &[&[batches], &shapes[it][..]].concat(), it as i64))
    }

    /// Both passes. The backward one runs once with each of `ways`.
    #[track_caller]
    fn check(&self, ways: &[Options<'_>]) {
        let inputs @ [q, k, v, dout] = &self.inputs();
        let expected = self.expected(inputs.each_ref());
        let (out, lse) = (&poisoned(self.element, dout.extents()), &poisoned(F32, &q.extents()[..3]));
        let arrays =
            [&[("q", q), ("k", k), ("v", v), ("out", out), ("lse", lse), ("dout", dout)], self.arrays].concat();
        ok(run("attention", &arrays, self.options));
        assert_near(out, &expected[0], self.element);
        assert_close(lse, &expected[1], 2e-3);
        for way in ways {
            let [dq, dk, dv] = &[q, k, v].map(|like| poisoned(self.element, like.extents()));
            let arrays = [&arrays[..], &[("dq", dq), ("dk", dk), ("dv", dv)]].concat();
            let gradients = ok(run("attention_backward", &arrays, &[self.options, way].concat()));
            assert_eq!(gradients.len(), 3 + usize::from(way.contains(&("return_dbias", 1.into()))));
            gradients
                .iter()
                .zip(&expected[2..])
                .for_each(|(found, expected)| assert_near(found, expected, self.element));
        }
    }
}

/// Within a few roundings of the largest element, to the `element` of the inputs.
#[track_caller]
fn assert_near(found: &Array, expected: &[f64], element: Element) {
    let largest = expected.iter().fold(0.1, |largest: f64, it| largest.max(it.abs()));
    let tolerance = match element {
        F32 => 2e-5,
        F16 => 2e-3,
        _ => 1e-2,
    };
    assert_close(found, expected, largest * tolerance);
}

const BOTH_WAYS: &[Options<'_>] = &[&[], &[DETERMINISTIC]];

fn plain_gradients() {
    Case { options: &[("scale", (-0.2).into())], ..PLAIN }.check(BOTH_WAYS);
}

fn causal_gradients_of_shared_heads() {
    // The first queries see no key.
    let bias = &|[_, _, query, key]: [i64; 4]| shown(key <= query - 60);
    Case { element: BF16, sizes: [2, 4, 2, 140, 80, 24, 24], options: &[CAUSAL], bias, ..PLAIN }.check(BOTH_WAYS);
    let (options, bias) = (&[CAUSAL, ("align", "start".into())], &|[_, _, query, key]: [i64; 4]| shown(key <= query));
    Case { sizes: [1, 1, 1, 70, 260, 32, 32], options, bias, ..PLAIN }.check(&[&[]]);
}

/// A block takes a whole group, and there are tiles of keys in both halves.
fn causal_gradients_on_every_route() {
    let bias = &|[_, _, query, key]: [i64; 4]| shown(key <= query + 70);
    Case { sizes: [2, 6, 2, 330, 400, 16, 16], options: &[CAUSAL], bias, ..PLAIN }.check(BOTH_WAYS);
    let bias = &|[_, _, query, key]: [i64; 4]| shown(key <= query);
    Case { sizes: [2, 9, 3, 130, 130, 16, 16], options: &[CAUSAL], bias, ..PLAIN }.check(&[&[]]);
}

/// So many that a block takes a whole group, where the GPU is simulated.
fn gradients_of_many_groups() {
    Case { sizes: [3, 8, 4, 9, 9, 16, 16], ..PLAIN }.check(&[&[]]);
}

fn gradients_of_every_width() {
    for [width, value_width] in [[128, 128], [72, 40], [192, 128], [256, 256]] {
        Case { element: BF16, sizes: [1, 1, 1, 66, 40, width, value_width], ..PLAIN }.check(&[&[]]);
    }
    // Enough blocks that each takes 128 keys, and few enough that a group is cut into parts.
    Case { element: BF16, sizes: [9, 1, 1, 40, 20, 256, 256], ..PLAIN }.check(&[&[]]);
    Case { sizes: [1, 6, 1, 200, 20, 72, 72], ..PLAIN }.check(&[&[]]);
}

fn f32_keeps_its_digits() {
    let case = |sizes| Case { element: F32, sizes, ..PLAIN };
    for [width, value_width] in [[7, 7], [128, 72], [256, 256]] {
        case([1, 1, 1, 66, 40, width, value_width]).check(&[&[]]);
    }
    // One query, and enough of them for the pipelined kernel.
    case([2, 4, 2, 1, 70, 32, 32]).check(&[&[]]);
    let bias = &|[_, _, query, key]: [i64; 4]| shown(key <= query - 10);
    Case { options: &[CAUSAL], bias, ..case([1, 4, 1, 170, 160, 16, 16]) }.check(BOTH_WAYS);

    let mask = filled(I1, &[1, 1, 70, 100], |i| f64::from(i % 100 < 30 || i % 100 > 64 && i % 3 == 0));
    let added = random(F32, &[1, 1, 70, 100], 9);
    let (shows, values) = (numbers(&mask), numbers(&added));
    let bias = &|[_, _, query, key]: [i64; 4]| {
        let place = (query * 100 + key) as usize;
        values[place] + shown(shows[place] != 0.0)
    };
    let (arrays, options) = (&[("mask", &mask), ("bias", &added)], &[("soft_cap", 30.0.into())]);
    for width in [16, 160] {
        Case { arrays, options, bias, ..case([1, 1, 1, 70, 100, width, width]) }
            .check(&[&[("return_dbias", 1.into())]]);
    }
}

fn windows() {
    let bias = &|[_, _, query, key]: [i64; 4]| shown((0..70).contains(&(query + 10 - key)));
    Case { sizes: [1, 1, 1, 390, 400, 16, 16], options: &[CAUSAL, ("window", 70.into())], bias, ..PLAIN }
        .check(BOTH_WAYS);
    let bias = &|[_, _, query, key]: [i64; 4]| shown((query - 130 - key).abs() < 2);
    Case { sizes: [1, 1, 1, 270, 140, 16, 16], options: &[("window", 2.into())], bias, ..PLAIN }.check(&[&[]]);
}

fn soft_caps() {
    let bias = &|[_, _, query, key]: [i64; 4]| shown(key <= query + 50);
    Case { options: &[CAUSAL, ("soft_cap", 1.5.into())], bias, ..PLAIN }.check(BOTH_WAYS);
}

fn masks_in_arrays() {
    // Tiles that are hidden, full and partial, and rows that see nothing.
    let sees = |batch, query: i64, key: i64| query != 5 && (key / 128 == batch || key >= 256 && (query + key) % 3 == 0);
    let mask =
        filled(I1, &[2, 1, 130, 270], |i| f64::from(sees(i as i64 / 270 / 130, i as i64 / 270 % 130, i as i64 % 270)));
    let bias = &|[batch, _, query, key]: [i64; 4]| shown(sees(batch, query, key));
    Case { sizes: [2, 2, 1, 130, 270, 16, 16], arrays: &[("mask", &mask)], bias, ..PLAIN }.check(BOTH_WAYS);

    let padding = filled(I1, &[2, 1, 1, 40], |i| f64::from(i % 40 >= i / 40 * 9));
    let bias = &|[batch, _, query, key]: [i64; 4]| shown(key >= batch * 9 && key <= query);
    let arrays = &[("mask", &padding)];
    Case { sizes: [2, 1, 1, 40, 40, 16, 16], arrays, options: &[CAUSAL], bias, ..PLAIN }.check(&[&[]]);
}

/// Their passes have tiles of several sizes, and each needs a list of its own tiles.
fn masks_on_wide_heads() {
    let (options, bias) =
        (&[("mask_formula", "key <= query".into())], &|[_, _, query, key]: [i64; 4]| shown(key <= query));
    Case { sizes: [1, 1, 1, 140, 140, 256, 256], options, bias, ..PLAIN }.check(BOTH_WAYS);
}

fn biases_in_arrays() {
    let value = |i: i64| if i % 7 == 0 || i / 72 == 3 { f64::NEG_INFINITY } else { (i % 5) as f64 / 2.0 };
    let array = filled(BF16, &[2, 70, 72], |i| value(i as i64));
    let bias = &|[_, head, query, key]: [i64; 4]| value((head * 70 + query) * 72 + key) + shown(key <= query + 2);
    let (dbias, options) = (("return_dbias", 1.into()), &[CAUSAL, ("soft_cap", 2.0.into())]);
    let case = Case { sizes: [2, 2, 1, 70, 72, 16, 16], arrays: &[("bias", &array)], options, bias, ..PLAIN };
    case.check(&[&[dbias], &[dbias, DETERMINISTIC]]);

    let lowest = filled(F32, &[30], |key| if key < 9 { f32::MIN.into() } else { 0.0 });
    let bias = &|[.., key]: [i64; 4]| shown(key >= 9);
    Case { sizes: [1, 1, 1, 20, 30, 16, 16], arrays: &[("bias", &lowest)], bias, ..PLAIN }.check(&[&[]]);
}

/// The scores of such a row are all the lowest `f32`, and so equal.
fn rows_that_a_bias_hides_wholly() {
    let lowest = |query: i64| if query % 2 == 0 { f32::MIN.into() } else { 0.0 };
    let (array, bias) =
        (filled(F32, &[20, 1], |query| lowest(query as i64)), &|[.., query, _]: [i64; 4]| lowest(query));
    Case { sizes: [1, 1, 1, 20, 70, 16, 16], arrays: &[("bias", &array)], bias, ..PLAIN }.check(BOTH_WAYS);
}

fn huge_scores_fault_where_they_have_a_gradient() {
    let (x, none) = (&filled(BF16, &[1, 1, 4, 16], |_| 1e5), &zeros(BF16, &[1, 1, 4, 16]));
    let results = ok(run("attention", &[("q", x), ("k", x), ("v", x)], &[("return_lse", 1.into())]));
    let arrays = |dout| [("q", x), ("k", x), ("v", x), ("out", &results[0]), ("lse", &results[1]), ("dout", dout)];
    assert!(ok(run("attention_backward", &arrays(none), &[])).iter().flat_map(numbers).all(|it| it == 0.0));
    let error = run("attention_backward", &arrays(x), &[]).unwrap_err();
    assert!(error.to_string().contains("too coarse for its gradients"), "{error}");
}

/// Their scores of 0 lie far above the others.
fn keys_past_the_end_weigh_nothing() {
    Case {
        sizes: [1, 1, 1, 64, 70, 16, 16],
        options: &[("bias_formula", "-1e2 * 2".into())],
        bias: &|_| -200.0,
        ..PLAIN
    }
    .check(BOTH_WAYS);
}

fn formulas() {
    let document = |batch: i64, token: i64| token / (70 + 60 * batch);
    let documents = filled(I64, &[2, 200], |i| document(i as i64 / 200, i as i64 % 200) as f64);
    let slopes = filled(F32, &[2], |head| 0.25 / (head + 1) as f64);
    let options = &[
        ("mask_formula", "table[batch][query] == table[batch][key] && !(key % 9 == 4) || key < 2".into()),
        ("bias_formula", "-table[head] * abs(query - key) + (key == keys - 1 ? 2.5e-1 : 0)".into()),
    ];
    let bias = &|[batch, head, query, key]: [i64; 4]| {
        shown(document(batch, query) == document(batch, key) && key % 9 != 4 || key < 2)
            + (if key == 199 { 0.25 } else { 0.0 })
            - 0.25 / (head + 1) as f64 * (query - key).abs() as f64
    };
    let arrays = &[("mask_table", &documents), ("bias_table", &slopes)];
    Case { sizes: [2, 2, 2, 200, 200, 16, 16], arrays, options, bias, ..PLAIN }.check(&[&[]]);

    let relative = filled(F16, &[49], |i| (i % 4) as f64);
    let (options, arrays) =
        (&[("bias_formula", "table[key - query + queries - 1]".into())], &[("bias_table", &relative)]);
    let bias = &|[_, _, query, key]: [i64; 4]| ((key - query + 19) % 4) as f64;
    Case { sizes: [1, 1, 1, 20, 30, 16, 16], arrays, options, bias, ..PLAIN }.check(&[&[]]);
}

/// A NaN in a value would reach every row that reads its tile.
fn hidden_tiles_are_not_read() {
    let (q, k) = (&zeros(F16, &[1, 1, 10, 16]), &zeros(F16, &[1, 1, 384, 16]));
    let v = &filled(F16, k.extents(), |i| if i / 16 / 128 == 1 { f64::NAN } else { 1.0 });
    for option in [("mask_formula", "key / 128 != 1".into()), ("window", 100.into())] {
        assert_eq!(numbers(&ok(run("attention", &[("q", q), ("k", k), ("v", v)], &[option]))[0]), [1.0; 160]);
    }
}

/// Each weight after dropout, over what it was before.
fn gains([batches, heads, queries, keys]: [i64; 4], seed: Named<'_>, rate: f64) -> Vec<f64> {
    let [q, k] = &[queries, keys].map(|tokens| zeros(F16, &[batches, heads, tokens, 16]));
    let v = &filled(F16, &[batches, heads, keys, keys], |i| {
        f64::from(i as i64 % keys == i as i64 / keys % keys) * keys as f64
    });
    numbers(&ok(run("attention", &[&[("q", q), ("k", k), ("v", v)], seed].concat(), &[("dropout", rate.into())]))[0])
}

fn dropout_is_the_same_in_both_passes() {
    let seed = filled(I64, &[1], |_| 7.0);
    let gains = gains([2, 2, 70, 130], &[("seed", &seed)], 0.25);
    let gain = &|[batch, head, query, key]: [i64; 4]| {
        f64::from(gains[(((batch * 2 + head) * 70 + query) * 130 + key) as usize] > 0.0) / 0.75
    };
    Case { sizes: [2, 2, 1, 70, 130, 16, 16], options: &[("dropout", 0.25.into())], gain, ..PLAIN }.check(BOTH_WAYS);
}

fn dropout_has_its_rate_and_no_pattern() {
    let shape = [2, 2, 64, 64];
    let [first, other] = [1.0, 2.0].map(|seed| gains(shape, &[("seed", &filled(I32, &[], |_| seed))], 0.5));
    let share = |found: usize| found as f64 / first.len() as f64;
    assert!(first.iter().all(|&gain| gain == 0.0 || gain == 2.0));
    assert!((share(first.iter().filter(|&&gain| gain == 0.0).count()) - 0.5).abs() < 0.015);
    // Neighbours along each axis and the diagonals, and another seed.
    let shifted = [1, 63, 64, 65, 4096, 8192].map(|shift| [&first[shift..], &first[..shift]].concat());
    for second in shifted.iter().chain([&other]) {
        assert!((share(first.iter().zip(second).filter(|(x, y)| x == y).count()) - 0.5).abs() < 0.02);
    }
    assert!(gains([1, 1, 3, 4], &[], 1.0).iter().all(|&gain| gain == 0.0));
}

/// The tokens outside the sequences hold NaN.
fn packed_gradients() {
    [F16, F32].into_iter().for_each(check_packed);
}

fn check_packed(element: Element) {
    let starts = [[2, 132, 132, 140, 145], [1, 71, 80, 80, 215]];
    let [q_starts, k_starts] = &starts.map(|starts| filled(I32, &[5], |i| starts[i as usize] as f64));
    let inputs @ [q, k, v, dout] = &[(0, 2, 1), (1, 1, 2), (1, 1, 3), (0, 2, 4)].map(|(side, heads, seed)| {
        let (shape, [first, .., end]) = ([starts[side][4] + 3, heads, 32], starts[side]);
        let values = numbers(&random(element, &shape, seed));
        filled(element, &shape, |i| {
            if (first..end).contains(&(i as i64 / 32 / heads)) { values[i as usize] } else { f64::NAN }
        })
    });
    let part = |array: &Array, side: usize, sequence: usize| {
        let ([first, end], heads) = ([0, 1].map(|it| starts[side][sequence + it]), array.extents()[1]);
        permuted(
            &ok(array.view(first * heads * 32, &[1, end - first, heads, 32], &[0, heads * 32, 32, 1])),
            &[0, 2, 1, 3],
        )
    };
    let options = [CAUSAL, ("window", 50.into())];
    let arrays = [("q", q), ("k", k), ("v", v), ("q_starts", q_starts), ("k_starts", k_starts), ("dout", dout)];
    let results = ok(run("packed_attention", &arrays, &[&options[..], &[("return_lse", 1.into())]].concat()));
    for way in BOTH_WAYS {
        let [dq, dk, dv] = &[q, k, v].map(|like| poisoned(element, like.extents()));
        let more = [("out", &results[0]), ("lse", &results[1]), ("dq", dq), ("dk", dk), ("dv", dv)];
        ok(run("packed_attention_backward", &[&arrays[..], &more].concat(), &[&options, *way].concat()));
        for sequence in 0..4 {
            let [queries, keys] = starts.map(|starts| starts[sequence + 1] - starts[sequence]);
            let bias = &|[_, _, query, key]: [i64; 4]| shown((0..50).contains(&(query + keys - queries - key)));
            let parts: [_; 4] = std::array::from_fn(|it| part(&inputs[it], [0, 1, 1, 0][it], sequence));
            let expected = Case { sizes: [1, 2, 1, queries, keys, 32, 32], bias, ..PLAIN }.expected(parts.each_ref());
            for (found, side, it) in [(&results[0], 0, 0), (dq, 0, 2), (dk, 1, 3), (dv, 1, 4)] {
                assert_near(&part(found, side, sequence), &expected[it], element);
            }
        }
        for gradient in [dq, dk, dv].map(numbers) {
            assert_eq!([&gradient[..32], &gradient[gradient.len() - 96..]].concat(), [0.0; 128]);
        }
    }
}

fn any_finite_value_under_a_window() {
    for (element, values) in
        [(BF16, [3e38, -1e37, 1.0, 1e-35]), (F32, [3e38, -1e37, 1.0, 1e-35]), (F16, [65504.0, -65504.0, 1.0, 1e-4])]
    {
        let (q, k) = (&random(element, &[1, 1, 30, 4], 1), &random(element, &[1, 1, 300, 4], 2));
        let v = &filled(element, k.extents(), |i| values[i as usize % 4]);
        let out = ok(run("attention", &[("q", q), ("k", k), ("v", v)], &[("window", 290.into())]));
        assert_relative(&out[0], &numbers(v)[..120], 1e-2);
    }
}

fn empty_calls() {
    for sizes in [[1, 1, 1, 3, 0, 16, 8], [1, 1, 1, 0, 3, 16, 8], [0, 1, 1, 3, 3, 16, 8], [1, 0, 1, 3, 3, 16, 8]] {
        let [q, k, v, dout] = &Case { sizes, ..PLAIN }.inputs();
        let arrays = [("q", q), ("k", k), ("v", v), ("dout", dout)];
        let results = ok(run("attention", &arrays, &[("return_lse", 1.into())]));
        let [dq, dk, dv] = &[q, k, v].map(|like| poisoned(F16, like.extents()));
        let more = [("out", &results[0]), ("lse", &results[1]), ("dq", dq), ("dk", dk), ("dv", dv)];
        ok(run("attention_backward", &[&arrays[..], &more].concat(), &[]));
        assert!([&results[0], dq, dk, dv].into_iter().flat_map(numbers).all(|it| it == 0.0));
    }
}

fn rules_that_do_not_fit_are_refused() {
    let (x, table) = (&zeros(F16, &[1, 1, 8, 16]), &zeros(F32, &[8, 8]));
    let refused = |more: Named<'_>, options: Options<'_>, expected: &str| match run(
        "attention",
        &[&[("q", x), ("k", x), ("v", x)], more].concat(),
        options,
    ) {
        Err(Error::Refused(message)) => assert!(message.contains(expected), "{message}"),
        other => panic!("expected {expected:?}, found {other:?}"),
    };
    refused(&[("mask", table)], &[], "`mask` holds f32; expected i1");
    refused(&[("bias", &zeros(F32, &[7]))], &[], "`bias` has shape 7, which does not broadcast to 1x1x8x8");
    refused(&[("bias_table", table)], &[], "`bias_table` needs a `bias_formula`");
    refused(&[], &[("soft_cap", 0.into())], "`soft_cap` is 0e0; expected a positive f32");
    refused(&[], &[("dropout", 1.5.into())], "expected a probability");
    refused(&[], &[("window", 2.into()), ("stages", 2.into())], "`stages` tunes only attention in 16 bits");
    let long = "(".repeat(300);
    for (formula, expected) in [
        ("key <= qeury", "has \"qeury\" where a number of 32 bits, `table`, a variable (batch, "),
        ("0 <= query - key < 4", "chains two comparisons"),
        ("(key", "ends where `)` should stand"),
        ("key and query", "has \"and\" where an operator should stand"),
        ("key < 3000000000", "has \"3000000000\" where"),
        ("key % 2.0", "remainder of a float"),
        ("table[key]", "must give `table` 2 integer indices"),
        ("table[query][key]", "only in the last index"),
        ("key é", "has \"é\" where"),
        ("key > 1", "does not read the `table`"),
        (&long, "more than 256"),
    ] {
        refused(&[("mask_table", table)], &[("mask_formula", formula.into())], expected);
    }
}

fn a_formula_faults_outside_its_table() {
    let (x, table) = (&zeros(F16, &[1, 1, 8, 16]), &zeros(F32, &[7]));
    let arrays = [("q", x), ("k", x), ("v", x), ("bias_table", table)];
    let error = run("attention", &arrays, &[("bias_formula", "table[key]".into())]).unwrap_err();
    assert!(error.to_string().contains("out of bounds"), "{error}");
}

/// Many tiles for each block, and many blocks.
fn long_gradients() {
    let bias = &|[_, _, query, key]: [i64; 4]| shown(key <= query);
    for width in [64, 128] {
        Case { element: BF16, sizes: [2, 4, 2, 520, 520, width, width], options: &[CAUSAL], bias, ..PLAIN }
            .check(BOTH_WAYS);
    }
}
