//! The programs that are matrix products.

use mgpu::Element::{BF16, F8E4M3, F16, F32, I4, I8, I32};
use mgpu::{Kernel, Value};

use super::{BF16_ERROR, Data, assert_rows, blank, dot, gelu, silu, tiles};
use crate::harness::run;

tests![matmul, residual, swiglu, int8_weights, int4_weights, fp8_blocks, experts, skinny, batched, stock_matmuls];

/// Several ragged tiles with more steps than stages; rows of odd pitch; and no steps.
const SHAPES: [[i64; 3]; 3] = [[136, 264, 328], [9, 5, 67], [8, 8, 0]];

fn factor(extents: &[i64], seed: i64) -> Data {
    Data::random(BF16, extents, 0.5, seed)
}

fn sum(depth: i64, term: impl Fn(i64) -> f64) -> f64 {
    (0..depth).map(term).sum()
}

/// Runs a kernel with a block for each `tile` of its output, which is its last argument.
#[track_caller]
fn check(kernel: &Kernel, inputs: &[&Data], [m, n]: [i64; 2], tile: [u64; 2], expected: impl Fn(i64, i64) -> f64) {
    let c = blank(BF16, &[m, n]);
    let arrays = inputs.iter().map(|input| &input.array).chain([&c]);
    run(kernel, &[tiles(m, tile[0]), tiles(n, tile[1])], &arrays.map(Value::from).collect::<Vec<_>>());
    assert_rows(&c, BF16_ERROR, |at| (0..n).map(|j| expected(at[0], j)).collect());
}

/// The transpose of a matrix, as its rows.
fn columns(matrix: &Data) -> Vec<Vec<f64>> {
    let &[height, width] = matrix.array.extents() else { panic!("a matrix") };
    (0..width).map(|j| (0..height).map(|i| matrix.at(&[i, j])).collect()).collect()
}

fn matmul() {
    let kernel = program!("plain/matmul");
    for [m, n, k] in SHAPES {
        let (a, b) = (factor(&[m, k], 1), factor(&[k, n], 2));
        let right = columns(&b);
        check(&kernel, &[&a, &b], [m, n], [128, 256], |i, j| dot(a.row(&[i]), &right[j as usize]));
    }
}

fn residual() {
    let kernel = program!("plain/residual");
    for [m, n, k] in SHAPES {
        let (a, b, bias, skip) = (factor(&[k, m], 1), factor(&[k, n], 2), factor(&[n], 3), factor(&[m, n], 4));
        let (left, right) = (columns(&a), columns(&b));
        check(&kernel, &[&a, &b, &bias, &skip], [m, n], [128, 128], |i, j| {
            gelu(dot(&left[i as usize], &right[j as usize]) + bias.at(&[j])) + skip.at(&[i, j])
        });
    }
}

fn swiglu() {
    let kernel = program!("plain/swiglu");
    for [m, n, k] in SHAPES {
        let (a, gate, up) = (factor(&[m, k], 1), factor(&[n, k], 2), factor(&[n, k], 3));
        check(&kernel, &[&a, &gate, &up], [m, n], [128, 128], |i, j| {
            silu(dot(a.row(&[i]), gate.row(&[j]))) * dot(a.row(&[i]), up.row(&[j]))
        });
    }
}

fn int8_weights() {
    let kernel = program!("plain/int8_weights");
    for [m, n, k] in [[264, 144, 328], [9, 5, 67]] {
        let (a, w) = (factor(&[m, k], 1), Data::random(I8, &[k, n], 127.0, 2));
        let scales = factor(&[tiles(k, 128) as i64, n], 3);
        let right = columns(&Data::new(BF16, &[k, n], |e| w.numbers[e as usize] * scales.at(&[e / n / 128, e % n])));
        check(&kernel, &[&a, &w, &scales], [m, n], [256, 128], |i, j| dot(a.row(&[i]), &right[j as usize]));
    }
}

fn int4_weights() {
    let kernel = program!("plain/int4_weights");
    for [m, n, k] in [[19, 72, 672], [3, 5, 134]] {
        let (a, w) = (factor(&[m, k], 1), Data::random(I4, &[n, k], 7.9, 2));
        let scales = factor(&[tiles(k, 128) as i64, n], 3);
        check(&kernel, &[&a, &w, &scales], [m, n], [16, 64], |i, j| {
            sum(k, |l| a.at(&[i, l]) * w.at(&[j, l]) * scales.at(&[l / 128, j]))
        });
    }
}

fn fp8_blocks() {
    let kernel = program!("plain/fp8_blocks");
    for [m, n, k] in [[132, 136, 400], [9, 5, 131]] {
        let ([a, b], steps) = ([m, n].map(|rows| Data::random(F8E4M3, &[rows, k], 4.0, rows)), tiles(k, 128) as i64);
        let (of_a, of_b) = (Data::random(F32, &[steps, m], 1.0, 1), Data::random(F32, &[n / 128 + 1, steps], 1.0, 2));
        check(&kernel, &[&a, &b, &of_a, &of_b], [m, n], [128, 128], |i, j| {
            let parts = (0..).zip(a.row(&[i]).chunks(128).zip(b.row(&[j]).chunks(128)));
            parts.map(|(l, (x, y))| dot(x, y) * of_a.at(&[l, i]) * of_b.at(&[j / 128, l])).sum()
        });
    }
}

fn experts() {
    let (kernel, table) = (program!("plain/experts"), Data::new(I32, &[3], |tile| [2.0, 0.0, 2.0][tile as usize]));
    for [m, n, k] in [[264, 264, 136], [9, 5, 67]] {
        let (a, w) = (factor(&[m, k], 1), factor(&[3, n, k], 2));
        check(&kernel, &[&a, &w, &table], [m, n], [128, 256], |i, j| {
            dot(a.row(&[i]), w.row(&[table.at(&[i / 128]) as i64, j]))
        });
    }
}

fn skinny() {
    let kernel = program!("plain/skinny");
    for [m, n, k] in [[19, 72, 1544], [3, 5, 259]] {
        let (a, w) = (factor(&[m, k], 1), factor(&[n, k], 2));
        check(&kernel, &[&a, &w], [m, n], [16, 64], |i, j| dot(a.row(&[i]), w.row(&[j])));
    }
}

fn batched() {
    let kernel = program!("plain/batched");
    for [m, n, k] in [[136, 24, 72], [9, 131, 5]] {
        let (a, b, c) = (factor(&[3, m, k], 1), factor(&[3, k, n], 2), blank(BF16, &[3, m, n]));
        run(&kernel, &[tiles(m, 128), tiles(n, 128), 3], args![&a.array, &b.array, &c]);
        assert_rows(&c, BF16_ERROR, |at| {
            (0..n).map(|j| sum(k, |l| a.at(&[at[0], at[1], l]) * b.at(&[at[0], l, j]))).collect()
        });
    }
}

fn stock_matmuls() {
    for kernel in [program!("stock/warpgroup_matmul"), program!("stock/block_matmul")] {
        for [m, n, k] in SHAPES {
            let (a, b) = (Data::random(F16, &[m, k], 1.0, 1), Data::random(F16, &[k, n], 1.0, 2));
            let (c, right) = (Data::random(F32, &[m, n], 1.0, 3), columns(&b));
            run(&kernel, &[3], args![&a.array, &b.array, &c.array]);
            assert_rows(&c.array, 1e-5, |at| {
                c.row(at).iter().zip(&right).map(|(c, b)| c + dot(a.row(at), b)).collect()
            });
        }
    }
}
