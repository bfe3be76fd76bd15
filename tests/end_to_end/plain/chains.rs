//! The programs with arithmetic between their products.

use mgpu::Element::{BF16, F32, I32};

use super::{BF16_ERROR, Data, assert_rows, blank, dot, gelu, softmax, tiles};
use crate::harness::run;

tests![attention, causal_attention, paged_attention, mlp, linear_attention, attention_backward];

const HEADS: i64 = 2;
const WIDTH: i64 = 128;

fn heads(tokens: i64, seed: i64) -> Data {
    Data::random(BF16, &[HEADS, tokens, WIDTH], 2.0, seed)
}

fn rows(data: &Data, head: i64) -> impl Iterator<Item = &[f64]> {
    data.row(&[head]).chunks(WIDTH as usize)
}

fn scores<'a>(query: &[f64], keys: impl Iterator<Item = &'a [f64]>) -> Vec<f64> {
    keys.map(|key| dot(query, key) / (WIDTH as f64).sqrt()).collect()
}

/// The sum of the rows that have a weight.
fn weighted<'a>(weights: &[f64], rows: impl Iterator<Item = &'a [f64]>) -> Vec<f64> {
    let scaled = weights.iter().zip(rows).map(|(weight, row)| row.iter().map(|x| weight * x).collect::<Vec<_>>());
    scaled.reduce(|sum, row| sum.iter().zip(row).map(|(a, b)| a + b).collect()).expect("a row")
}

fn attention() {
    let kernel = program!("plain/attention");
    for (queries, keys) in [(131, 512), (5, 128)] {
        let (q, k, v, o) = (heads(queries, 1), heads(keys, 2), heads(keys, 3), blank(BF16, &[HEADS, queries, WIDTH]));
        run(&kernel, &[tiles(queries, 128), HEADS as u64], args![&q.array, &k.array, &v.array, &o]);
        assert_rows(&o, BF16_ERROR, |at| weighted(&softmax(&scores(q.row(at), rows(&k, at[0]))), rows(&v, at[0])));
    }
}

fn causal_attention() {
    const TOKENS: i64 = 259;
    // Scores large enough for the cap to matter.
    let q = Data::random(BF16, &[HEADS, TOKENS, WIDTH], 8.0, 1);
    let (k, v, o) = (heads(TOKENS, 2), heads(TOKENS, 3), blank(BF16, &[HEADS, TOKENS, WIDTH]));
    run(&program!("plain/causal_attention"), &[3, HEADS as u64], args![&q.array, &k.array, &v.array, &o]);
    assert_rows(&o, BF16_ERROR, |at| {
        let visible = scores(q.row(at), rows(&k, at[0]).take(at[1] as usize + 1));
        let capped: Vec<_> = visible.iter().map(|score| 30.0 * (score / 30.0).tanh()).collect();
        weighted(&softmax(&capped), rows(&v, at[0]))
    });
}

fn paged_attention() {
    let [k, v] = [2, 3].map(|seed| Data::random(BF16, &[7, 64, WIDTH], 2.0, seed));
    // No page past a sequence's end exists.
    let pages = [6, 0, 3, 1, 4, 2, 5, -1, -1, -1, -1, -1];
    let table = Data::new(I32, &[HEADS, 6], |n| pages[n as usize].into());
    let lengths = Data::new(I32, &[HEADS], |n| [333.0, 7.0][n as usize]);
    let (q, o) = (heads(131, 1), blank(BF16, &[HEADS, 131, WIDTH]));
    let arguments = args![&q.array, &k.array, &v.array, &table.array, &lengths.array, &o];
    run(&program!("plain/paged_attention"), &[2, HEADS as u64], arguments);
    assert_rows(&o, BF16_ERROR, |at| {
        let [keys, values] = [&k, &v].map(|pool| {
            let all = table.row(&at[..1]).iter().flat_map(|&page| rows(pool, page as i64));
            all.take(lengths.at(&at[..1]) as usize)
        });
        weighted(&softmax(&scores(q.row(at), keys)), values)
    });
}

fn mlp() {
    let kernel = program!("plain/mlp");
    for (height, hidden) in [(131, 200), (5, 7)] {
        let [x, up, down] =
            [(height, 1), (hidden, 2), (hidden, 3)].map(|(n, seed)| Data::random(BF16, &[n, 256], 0.5, seed));
        let y = blank(BF16, &[height, 256]);
        run(&kernel, &[tiles(height, 128)], args![&x.array, &up.array, &down.array, &y]);
        assert_rows(&y, BF16_ERROR, |at| {
            let activations: Vec<_> = up.numbers.chunks(256).map(|row| gelu(dot(x.row(at), row))).collect();
            weighted(&activations, down.numbers.chunks(256))
        });
    }
}

fn linear_attention() {
    const TOKENS: i64 = 261;
    let ([q, k, v], o) = ([1, 2, 3].map(|seed| heads(TOKENS, seed)), blank(BF16, &[HEADS, TOKENS, WIDTH]));
    run(&program!("plain/linear_attention"), &[HEADS as u64], args![&q.array, &k.array, &v.array, &o]);
    assert_rows(&o, BF16_ERROR, |at| {
        let visible: Vec<_> = rows(&k, at[0]).take(at[1] as usize + 1).map(|key| dot(q.row(at), key)).collect();
        weighted(&visible, rows(&v, at[0]))
    });
}

fn attention_backward() {
    const QUERIES: i64 = 197;
    const KEYS: i64 = 131;
    let (q, k, v, grads) = (heads(QUERIES, 1), heads(KEYS, 2), heads(KEYS, 3), heads(QUERIES, 4));
    // Each of these has a row for each query of each head.
    let queries = || (0..HEADS * QUERIES).map(|n| [n / QUERIES, n % QUERIES]);
    let logits: Vec<_> = queries().map(|at| scores(q.row(&at), rows(&k, at[0]))).collect();
    let shares: Vec<_> = logits.iter().map(|row| softmax(row)).collect();
    let of_shares: Vec<Vec<_>> =
        queries().map(|at| rows(&v, at[0]).map(|v| dot(grads.row(&at), v)).collect()).collect();
    let lse = Data::new(F32, &[HEADS, QUERIES], |n| logits[n as usize].iter().map(|x| x.exp()).sum::<f64>().log2());
    let delta = Data::new(F32, &[HEADS, QUERIES], |n| dot(&shares[n as usize], &of_shares[n as usize]));

    let [dk, dv] = [(); 2].map(|()| blank(BF16, &[HEADS, KEYS, WIDTH]));
    let arguments = args![&q.array, &k.array, &v.array, &grads.array, &lse.array, &delta.array, &dk, &dv];
    run(&program!("plain/attention_backward"), &[2, HEADS as u64], arguments);
    let column = |at: &[i64], weight: &dyn Fn(usize, usize) -> f64| -> Vec<_> {
        (0..QUERIES).map(|query| weight((at[0] * QUERIES + query) as usize, at[1] as usize)).collect()
    };
    let of_scores =
        |n: usize, key: usize| shares[n][key] * (of_shares[n][key] - delta.numbers[n]) / (WIDTH as f64).sqrt();
    assert_rows(&dk, BF16_ERROR, |at| weighted(&column(at, &of_scores), rows(&q, at[0])));
    assert_rows(&dv, BF16_ERROR, |at| weighted(&column(at, &|n, key| shares[n][key]), rows(&grads, at[0])));
}
