//! Factors other than 16-bit floats, and their scales.

use mgpu::Element::F8E8M0;

use super::*;
use crate::data::{permuted, random};

pub fn f32_keeps_its_bits_unless_tf32() {
    for size @ [m, n, k] in [[70, 24, 40], [3, 70, 70]] {
        // A thousandth is lost to tf32, and sums of these are exact in f32.
        let exact = |i: u64| (noise(i as i64) % 3 + 1) as f64;
        let (a, b) = (filled(F32, &[m, k], |i| exact(i) + 1.0 / 4096.0), small(F32, [k, n], Rows));
        for (tf32, kept) in [(0, numbers(&a)), (1, (0..a.count()).map(exact).collect())] {
            let out = result_of("matmul", &[Some(&a), Some(&b)], &[("tf32", tf32.into())]);
            assert_exact(&out, &product(&kept, &numbers(&b), size));
        }
    }
}

/// Up to four rows by columns have a kernel of their own.
pub fn f32_in_every_order() {
    for m in [1, 3, 20, 70] {
        for orders in [[Rows, Columns, Rows], [Columns, Rows, Rows], [TightRows, Columns, Columns]] {
            check(F32, [m, 22, if m < 5 { 1101 } else { 70 }], orders, &[]);
        }
    }
}

pub fn i8_sums_are_exact() {
    for (size @ [m, n, k], options) in [([70, 40, 75], &[][..]), ([9, 72, 300], &[("split_k", 2), ("repack", 1)])] {
        let (a, b, bias) = (random(I8, &[m, k]), random(I8, &[k, n]), filled(I32, &[n], |_| f64::from(1 << 30)));
        let out = result_of("matmul", &[Some(&a), Some(&b), None, Some(&bias)], &settings(options));
        let expected = product(&numbers(&a), &numbers(&b), size).into_iter().map(|sum| sum + f64::from(1 << 30));
        assert_eq!((out.element(), numbers(&out)), (I32, expected.collect()));
    }
}

/// The scales have these shapes, and `blocks` has the rows and columns of its factor that each covers.
#[track_caller]
fn check_scales(size @ [m, n, k]: [i64; 3], shapes: [&[i64]; 2], blocks: [[i64; 2]; 2], options: Options<'_>) {
    let factors = [small(F8E4M3, [m, k], Rows), small(F8E4M3, [k, n], Columns)];
    let scales = shapes.map(|shape| filled(F32, shape, |i| (noise(i as i64) % 7 + 1) as f64 / 4.0));
    let [a, b] = [0, 1].map(|side| {
        let (scales, columns, [height, width]) = (numbers(&scales[side]), factors[side].extents()[1], blocks[side]);
        let scale =
            |i: i64| scales[(i / columns / height * ((columns + width - 1) / width) + i % columns / width) as usize];
        numbers(&factors[side]).into_iter().zip(0..).map(|(x, i)| x * scale(i)).collect::<Vec<_>>()
    });
    let out = poisoned(F32, &[m, n]);
    call("scaled_matmul", &[&factors[0], &factors[1], &scales[0], &scales[1], &out], &settings(options));
    assert_exact(&out, &product(&a, &b, size));
}

pub fn fp8_scales_by_row_and_column() {
    check_scales([70, 70, 48], [&[70], &[70]], [[1, 48], [48, 1]], &[]);
    check_scales([9, 70, 200], [&[9, 1], &[1, 70]], [[1, 200], [200, 1]], &[("split_k", 2)]);
    check_scales([9, 70, 48], [&[], &[70]], [[9, 48], [48, 1]], &[]);
}

pub fn fp8_scales_by_block() {
    check_scales([70, 136, 200], [&[70, 2], &[2, 2]], [[1, 128], [128, 128]], &[]);
    check_scales([9, 136, 200], [&[9], &[2, 136]], [[1, 200], [128, 1]], &[("split_k", 2)]);
    check_scales([130, 16, 200], [&[2, 2], &[1]], [[128, 128], [200, 16]], &[]);
}

pub fn quantized_rows_feed_the_product() {
    let (x, weights) = (random(BF16, &[2, 5, 64]), random(BF16, &[24, 64]));
    let quantized = |x: &Array| ok(ok(entry("quantize_fp8")).call(*DEVICE, &[Some(x.into())], &[]));
    let (left, right) = (quantized(&x), quantized(&weights));
    let arrays = [&left[0], &permuted(&right[0], &[1, 0]), &left[1], &right[1]];
    let out = result_of("scaled_matmul", &arrays.map(Some), &[]);
    assert_eq!(out.extents(), [2, 5, 24]);
    // Sums are about 40, and each factor is within 6%.
    assert_close(&out, &product(&numbers(&x), &numbers(&permuted(&weights, &[1, 0])), [10, 24, 64]), 7.0);
}

pub fn mxfp4_weights() {
    for (element, size @ [m, n, k], order, scale_element) in
        [(BF16, [13, 136, 288], Columns, F8E8M0), (F16, [70, 72, 75], Rows, I8)]
    {
        let weights = laid_out(I8, [(k + 1) / 2, n], order, |i| f64::from(noise(i as i64) as i8));
        let exponent = |i: u64| (noise(i as i64) % 4) as i32 - 3;
        let code = |i| if scale_element == I8 { f64::from(127 + exponent(i)) } else { 2f64.powi(exponent(i)) };
        let (a, scales) = (small(element, [m, k], Rows), filled(scale_element, &[(k + 31) / 32, n], code));
        let (out, bytes) = (poisoned(F32, &[m, n]), numbers(&weights));
        call("mxfp4_matmul", &[&a, &weights, &scales, &out], &[]);
        let weight = |row: i64, column: i64| {
            let code = (bytes[(row / 2 * n + column) as usize] as i8 as u8 >> (row % 2 * 4)) as usize;
            let magnitude = [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 4.0, 6.0][code & 7];
            magnitude * [1.0, -1.0][code >> 3 & 1] * 2f64.powi(exponent((row / 32 * n + column) as u64))
        };
        assert_exact(&out, &product(&numbers(&a), &(0..k * n).map(|i| weight(i / n, i % n)).collect::<Vec<_>>(), size));
    }
}

pub fn new_operands_that_do_not_fit_are_refused() {
    let [x, y, bias] = &[zeros(BF16, &[256, 256]), zeros(BF16, &[256, 256]), zeros(BF16, &[256])];
    let [two, three] = &[2, 3].map(|count| zeros(BF16, &[count, 8, 8]));
    refused("matmul", &[two, three, y], &[], "expected leading dimensions that broadcast");
    refused("matmul", &[x, x, y, bias, two], &[], "`residual` has shape 2x8x8, which does not broadcast to 256x256");
    refused("matmul", &[x, x, y, bias, &permuted(y, &[1, 0])], &[], "`out` overlaps `residual`");
    refused("matmul", &[x, x, y, bias, x, x], &[], "`gate` and `bias` are both given");
    refused("matmul", &[x, x, y], &[("tf32", 1)], "`tf32` is for factors of f32, and `a` holds bf16");
    refused("matmul", &[x, x, y], &[("split_k", 2), ("deterministic", 1)], "a split along K");
    let [bytes, fp8] = &[I8, F8E4M3].map(|element| zeros(element, &[256, 256]));
    refused("matmul", &[bytes, bytes, y], &[], "`out` holds bf16; expected i32");
    let [blocks, wrong] = &[[2, 2], [256, 3]].map(|shape| zeros(F32, &shape));
    refused("scaled_matmul", &[fp8, fp8, wrong, blocks, y], &[], "`scale_a` has shape 256x3; expected 1, 2 or 256");
    refused("scaled_matmul", &[fp8, fp8, blocks, blocks, y], &[("tile_n", 96)], "expected divisors of 128");
}
