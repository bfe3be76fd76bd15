//! The programs without a product.

use mgpu::Element::{BF16, F32};

use super::{BF16_ERROR, Data, assert_rows, blank, silu, softmax, tiles};
use crate::harness::run;

tests![softmaxes, layer_norm, column_sum, row_scan, transposed_gate];

/// Rows that are aligned to 16 bytes, and rows that are not.
const SHAPES: [[i64; 2]; 2] = [[648, 72], [67, 131]];

fn softmaxes() {
    for (kernel, most) in [(program!("plain/softmax_4096"), 4096), (program!("plain/softmax_32768"), 32768)] {
        for width in [most, most - 1000, most / 2 + 3, 1] {
            let (x, y) = (Data::random(BF16, &[3, width], 2.0, 1), blank(BF16, &[3, width]));
            run(&kernel, &[3], args![&x.array, &y]);
            assert_rows(&y, BF16_ERROR, |at| softmax(x.row(at)));
        }
    }
}

fn layer_norm() {
    let kernel = program!("plain/layer_norm");
    for width in [1024, 768, 131] {
        // With a mean that is far from the zeros that fill the tile.
        let centred = Data::random(BF16, &[7, width], 1.0, 1);
        let x = Data::new(BF16, &[7, width], |n| centred.numbers[n as usize] + 2.0);
        let ([weight, bias], y) =
            ([2, 3].map(|seed| Data::random(BF16, &[width], 1.0, seed)), blank(BF16, &[7, width]));
        run(&kernel, &[2], args![&x.array, &weight.array, &bias.array, &y]);
        assert_rows(&y, BF16_ERROR, |at| {
            let mean = x.row(at).iter().sum::<f64>() / width as f64;
            let variance = x.row(at).iter().map(|x| (x - mean).powi(2)).sum::<f64>() / width as f64;
            let normal = x.row(at).iter().map(|x| (x - mean) / (variance + 1e-5).sqrt());
            (0..).zip(normal).map(|(j, x)| x * weight.at(&[j]) + bias.at(&[j])).collect()
        });
    }
}

fn column_sum() {
    let kernel = program!("plain/column_sum");
    for [height, width] in SHAPES {
        let (x, y) = (Data::random(BF16, &[height, width], 1.0, 1), blank(F32, &[width]));
        run(&kernel, &[tiles(width, 64)], args![&x.array, &y]);
        assert_rows(&y, 1e-5, |_| (0..width).map(|j| (0..height).map(|i| x.at(&[i, j])).sum()).collect());
    }
}

fn row_scan() {
    let kernel = program!("plain/row_scan");
    for width in [8200, 4099, 1] {
        let (x, y) = (Data::random(F32, &[3, width], 1.0, 1), blank(F32, &[3, width]));
        run(&kernel, &[3], args![&x.array, &y]);
        let add = |sum: &mut f64, x: &f64| {
            *sum += x;
            Some(*sum)
        };
        assert_rows(&y, 1e-5, |at| x.row(at).iter().scan(0.0, add).collect());
    }
}

fn transposed_gate() {
    let kernel = program!("plain/transposed_gate");
    for [height, width] in SHAPES {
        let (x, gate) = (Data::random(BF16, &[width, height], 4.0, 1), Data::random(BF16, &[height, width], 1.0, 2));
        let y = blank(BF16, &[height, width]);
        run(&kernel, &[tiles(height, 64), tiles(width, 64)], args![&x.array, &gate.array, &y]);
        assert_rows(&y, BF16_ERROR, |at| (0..width).map(|j| silu(x.at(&[j, at[0]])) * gate.at(&[at[0], j])).collect());
    }
}
