//! Products in tf32.

use mgpu::builder::{Element::*, *};

use crate::harness::{array, build, compile, run, values, zeros};

tests![every_product_rounds_to_nearest, false_is_off];

/// Each with the nearest tf32, and with its low 13 bits cut off.
const CASES: [[u32; 3]; 6] = [
    [0x3f7f_fff0, 0x3f80_0000, 0x3f7f_e000],
    [0xbf80_1001, 0xbf80_2000, 0xbf80_0000],
    [0x3f80_0fff, 0x3f80_0000, 0x3f80_0000],
    [0x3f80_1000, 0x3f80_0000, 0x3f80_0000],
    [0x3f80_3000, 0x3f80_4000, 0x3f80_2000],
    [0x7fff_ffff, 0x7fff_e000, 0x7fff_e000],
];

fn every_product_rounds_to_nearest() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let (x, y) = (b.scalar(F32), b.array(F32, &[5]));
        let (left, right) = (b.iota(I32, &[64, 8], 1).eq(0).select(x, 0), x.broadcast(&[8, 8]));
        let (a, transposed) = (b.alloc(F32, &[64, 8]), b.alloc(F32, &[8, 8]));
        a.store(left);
        transposed.store(right);
        let (zero, shared) = (b.constant(F32, 0), transposed.transpose(&[1, 0]));
        let start = || Accumulator::new(b.full(F32, &[64, 8], 0));
        let products = [
            b.with_tf32(|| left.matmul(right, zero)),
            // The tensor cores take no matrix times a vector.
            b.with_tf32(|| left.contract("mk,k->m", x.broadcast(&[8]), zero)).reshape(&[64, 1]),
            start().wgmma(a, shared).wait(0),
            start().wgmma(left, shared).wait(0),
            start().wgmma_truncating(a, shared).wait(0),
        ];
        products.iter().zip(0..).for_each(|(product, i)| y.view([at(i)]).store(product.extract([63, 0])));
    });
    for [x, nearest, cut] in CASES.map(|case| case.map(f32::from_bits)) {
        let y = zeros(F32, &[5]);
        run(&kernel, &[1], args![x, &y]);
        let expected = [nearest, nearest, nearest, nearest, cut].map(|x| x * x);
        assert_eq!(format!("{:?}", values::<f32>(&y)), format!("{expected:?}"));
    }
}

fn false_is_off() {
    for (flag, expected) in [("false", 4097f32), ("true", 4096.0)] {
        let kernel = compile(&format!(
            r#"func.func @k(%x: memref<8x8xf32>) attributes {{mgpu.semantics = "warpgroup"}} {{
              %zeros = arith.constant dense<0.0> : vector<8x8xf32>
              %eighths = arith.constant dense<0.125> : vector<8x8xf32>
              %v = "mgpu.load"(%x) : (memref<8x8xf32>) -> vector<8x8xf32>
              %p = vector.contract {{mgpu.tf32 = {flag}, iterator_types = ["parallel", "parallel", "reduction"],
                  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>]}}
                  %v, %eighths, %zeros : vector<8x8xf32>, vector<8x8xf32> into vector<8x8xf32>
              "mgpu.store"(%p, %x) : (vector<8x8xf32>, memref<8x8xf32>) -> ()
              return
            }}"#
        ));
        let x = array(&[8, 8], |_| 4097f32);
        run(&kernel, &[1], args![&x]);
        assert_eq!(values::<f32>(&x), [expected; 64]);
    }
}
