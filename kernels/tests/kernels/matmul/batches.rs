//! Leading dimensions, and vectors as factors.

use super::*;
use crate::data::permuted;

fn integers(shape: &[i64]) -> Array {
    filled(F16, shape, |i| (noise((shape.iter().sum::<i64>() << 24) + i as i64) % 5) as f64 - 2.0)
}

/// `x` with the leading dimensions `batch`.
fn repeated(x: &Array, batch: &[i64]) -> Array {
    let (own, matrix) = x.extents().split_at(x.extents().len() - 2);
    let strides = x.strides().iter().zip(x.extents()).map(|(&stride, &extent)| if extent == 1 { 0 } else { stride });
    let strides: Vec<_> = std::iter::repeat_n(0, batch.len() - own.len()).chain(strides).collect();
    ok(x.view(0, &[batch, matrix].concat(), &strides))
}

#[track_caller]
fn check_batch(a: &Array, b: &Array, batch: &[i64], options: Options<'_>) {
    let (&[.., m, k], &[.., n]) = (a.extents(), b.extents()) else { panic!("matrices") };
    let out = result_of("matmul", &[Some(a), Some(b)], &settings(options));
    assert_eq!(out.extents(), [batch, &[m, n]].concat());
    let [a, b] = [a, b].map(|factor| numbers(&repeated(factor, batch)));
    let pairs = a.chunks((m * k) as usize).zip(b.chunks((k * n) as usize));
    assert_exact(&out, &pairs.flat_map(|(a, b)| product(a, b, [m, n, k])).collect::<Vec<_>>());
}

pub fn batches_broadcast() {
    check_batch(&integers(&[2, 1, 9, 16]), &integers(&[3, 16, 72]), &[2, 3], &[]);
    check_batch(&integers(&[70, 135]), &integers(&[3, 135, 9]), &[3], &[("repack", 1), ("split_k", 2)]);
    let heads = permuted(&integers(&[2, 9, 3, 16]), &[0, 2, 1, 3]);
    check_batch(&heads, &permuted(&heads, &[0, 1, 3, 2]), &[2, 3], &[]);
    check_batch(&integers(&[0, 9, 16]), &integers(&[16, 8]), &[0], &[]);
}

pub fn vectors_are_factors() {
    let (vector, matrices) = (integers(&[24]), integers(&[2, 24, 24]));
    let (x, rows) = (numbers(&vector), numbers(&matrices));
    let columns = rows.chunks(24 * 24).flat_map(|matrix| product(&x, matrix, [1, 24, 24])).collect();
    for (factors, shape, expected) in [
        ([&vector, &vector], &[][..], product(&x, &x, [1, 1, 24])),
        ([&matrices, &vector], &[2, 24], product(&rows, &x, [48, 1, 24])),
        ([&vector, &matrices], &[2, 24], columns),
    ] {
        let out = result_of("matmul", &factors.map(Some), &[]);
        assert_eq!(out.extents(), shape);
        assert_exact(&out, &expected);
    }
}

pub fn rows_that_share_a_factor_are_one_matrix() {
    let (a, b) = (integers(&[2, 3, 5, 16]), integers(&[16, 8]));
    let plan = prepared(&[&a, &b, &zeros(F16, &[2, 3, 5, 8])], &[]);
    assert!(matches!(plan.launches()[0].args()[0], mgpu::Arg::Array(rows) if rows.extents == [30, 16]));
    check_batch(&a, &b, &[2, 3], &[]);
    check_batch(&ok(a.view(0, &[6, 4, 16], &[80, 16, 1])), &b, &[6], &[]);
}
