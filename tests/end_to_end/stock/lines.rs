//! Positions that run on from one row into the next, and views that are flattened.

use mgpu::{Array, Kernel, Scalar};

use super::{
    outlined::with_block,
    pipelines::{SCHEDULE, kept, mlir_opt},
};
use crate::harness::{array, compile, fault, ok, run, values};

tests![
    gathers_follow_the_strides_of_the_call,
    scatters_and_expansions_run_on,
    rows_far_outside_do_not_wrap,
    a_flat_view_ends_with_its_base,
    flattened_memrefs,
    tensors_by_the_documented_flags,
];

const OPEN: &str = "memref<?x?xi32, strided<[?, ?], offset: ?>>";
/// Four times this is zero.
const WRAPS: i64 = 1 << 62;

/// Kernels of `%x`, `%y`, `%row` and `%n`. `y` gets `%r`, of the type `!r`, and `%mask` enables the first element alone.
fn kernels(ty: &str, body: &str) -> [Kernel; 2] {
    ["lane", "block"].map(|semantics| {
        compile(&format!(
            "!x = {ty}\n!r = vector<2xi32>\n!m = vector<2xi1>\n!at = vector<2xindex>
            func.func @k(%x: !x, %y: memref<2xi32>, %row: index, %n: index) attributes {{mgpu.semantics = {semantics:?}}} {{
              %c0 = index.constant 0
              %at = vector.broadcast %n : index to !at
              %mask = arith.constant dense<[true, false]> : !m
              %else = arith.constant dense<-5> : !r
              {body}
              vector.store %r, %y[%c0] : memref<2xi32>, !r
              return
            }}"
        ))
    })
}

const GATHER: &str = "%r = vector.gather %x[%row, %c0] [%at], %mask, %else : !x, !at, !m, !r into !r";

fn counting(extents: &[i64]) -> Array {
    array(extents, |i| i as i32)
}

#[track_caller]
fn first(kernel: &Kernel, x: &Array, row: i64, n: i64) -> i32 {
    let y = counting(&[2]);
    run(kernel, &[1], args![x, &y, Scalar::index(row), Scalar::index(n)]);
    values(&y)[0]
}

#[track_caller]
fn faults(kernel: &Kernel, x: &Array, row: i64, n: i64, message: &str) {
    let fault = fault(kernel, &[1], args![x, &counting(&[2]), Scalar::index(row), Scalar::index(n)]).to_string();
    assert!(fault.contains(message), "{fault}");
}

fn gathers_follow_the_strides_of_the_call() {
    let view = |offset, extents: [i64; 2], strides: [i64; 2]| ok(counting(&[40]).view(offset, &extents, &strides));
    let [dense, padded, turned] = [[4, 1], [6, 1], [1, 3]].map(|strides| view(0, [3, 4], strides));
    for kernel in &kernels(OPEN, GATHER) {
        for (x, row, n, expected) in [
            (&dense, 0, 5, 5),
            (&dense, 2, -1, 7),
            (&padded, 0, 7, 7),
            (&padded, 1, 9, 15),
            (&turned, 1, 3, 10),
            (&view(0, [3, 4], [8, 2]), 0, 11, 22),
            (&view(11, [3, 4], [-4, -1]), 0, 5, 6),
            (&view(0, [3, 1], [1, 1]), 0, 2, 2),
            (&view(0, [3, 4], [0, 1]), 2, 3, 3),
        ] {
            assert_eq!(first(kernel, x, row, n), expected);
        }
        for (x, row, n) in [(&dense, 0, 12), (&dense, 0, -1), (&padded, 0, 5), (&padded, 2, 4), (&turned, 0, 4)] {
            faults(kernel, x, row, n, "out of bounds");
        }
    }
}

fn scatters_and_expansions_run_on() {
    let body = "%all = arith.constant dense<true> : !m
        %v = vector.expandload %x[%row, %n], %all, %else : !x, !m, !r into !r
        vector.compressstore %x[%c0, %n], %all, %v : !x, !m, !r
        %to = arith.constant dense<[10, 99]> : !at
        vector.scatter %x[%c0, %c0] [%to], %mask, %else : !x, !at, !m, !r
        %r = arith.addi %v, %v : !r";
    for kernel in &kernels(OPEN, body) {
        let x = counting(&[3, 4]);
        assert_eq!(first(kernel, &x, 1, 3), 14);
        assert_eq!(values::<i32>(&x), [0, 1, 2, 7, 8, 5, 6, 7, 8, 9, -5, 11]);
    }
}

fn rows_far_outside_do_not_wrap() {
    let x = counting(&[3, 4]);
    let expand = "%r = vector.expandload %x[%row, %n], %mask, %else : !x, !m, !r into !r";
    for (ty, body) in [(OPEN, GATHER), ("memref<3x4xi32>", GATHER), ("memref<?x?xi32>", expand)] {
        for kernel in &kernels(ty, body) {
            for n in [5, -WRAPS] {
                faults(kernel, &x, WRAPS, n, &format!("index {WRAPS} is outside a dimension of extent 3"));
            }
        }
    }
    let metadata = "%part = memref.subview %x[%row, 0] [1, 4] [1, 1] : !x to memref<4xi32, strided<[1], offset: ?>>
        %base, %offset, %size, %stride = memref.extract_strided_metadata %part
            : memref<4xi32, strided<[1], offset: ?>> -> memref<i32>, index, index, index
        %flat = memref.reinterpret_cast %base to offset: [%offset], sizes: [4], strides: [1]
            : memref<i32> to memref<4xi32, strided<[1], offset: ?>>
        %r = vector.load %flat[%n] : memref<4xi32, strided<[1], offset: ?>>, !r";
    for kernel in &kernels("memref<3x4xi32>", metadata) {
        assert_eq!(first(kernel, &x, 2, 1), 9);
        faults(kernel, &x, WRAPS, 1, "out of bounds");
    }
    let matrix = r#"gpu.module @m { gpu.func @k(%x: memref<64x4xf32>, %row: index) kernel {
        %c0 = index.constant 0
        %one = arith.constant 1.0 : f32
        %ones = gpu.subgroup_mma_constant_matrix %one : !gpu.mma_matrix<16x16xf32, "COp">
        gpu.subgroup_mma_store_matrix %ones, %x[%row, %c0] {leadDimension = 16 : index}
            : !gpu.mma_matrix<16x16xf32, "COp">, memref<64x4xf32>
        gpu.return
    } }"#;
    let (kernel, x) = (with_block(matrix, [32, 1, 1]), array(&[64, 4], |_| 0f32));
    run(&kernel, &[1], args![&x, Scalar::index(0)]);
    assert_eq!(values::<f32>(&x), [1.0; 256]);
    fault(&kernel, &[1], args![&x, Scalar::index(WRAPS)]);
}

fn a_flat_view_ends_with_its_base() {
    let cast = |stride: i64| {
        format!(
            "%v = memref.reinterpret_cast %x to offset: [%row], sizes: [9], strides: [{stride}] : !x to memref<9xi32, strided<[{stride}], offset: ?>>
            %e = memref.load %v[%n] : memref<9xi32, strided<[{stride}], offset: ?>>
            %r = vector.broadcast %e : i32 to !r"
        )
    };
    let (x, at_cast, at_load) = (counting(&[3, 4]), ":10:", ":11:");
    for (stride, last, element) in [(1, 4, 11), (3, 1, 10), (-2, 3, 1), (0, 8, 7), (WRAPS, 0, 7)] {
        for kernel in &kernels("memref<?x?xi32>", &cast(stride)) {
            assert_eq!(first(kernel, &x, 7, last), element);
            faults(kernel, &x, 7, last + 1, at_load);
            faults(kernel, &x, 12, 0, at_cast);
        }
    }
}

fn flattened_memrefs() {
    let text = "!part = memref<2x3xi32, strided<[?, 1], offset: ?>>
    gpu.module @m { gpu.func @k(%x: memref<?x?xi32>, %y: memref<?x?xi32>) kernel {
        %i = gpu.thread_id y
        %j = gpu.thread_id x
        %part = memref.subview %x[1, 1] [2, 3] [2, 1] : memref<?x?xi32> to !part
        %v = memref.load %part[%i, %j] : !part
        memref.store %v, %y[%i, %j] : memref<?x?xi32>
        gpu.return
    } }";
    for flags in [&["--flatten-memref"][..], &["--expand-strided-metadata", "--flatten-memref"]] {
        let flat = kept(&format!("flattened_{}.mlir", flags.len()), || mlir_opt(text, flags));
        let y = counting(&[2, 3]);
        run(&with_block(&flat, [3, 2, 1]), &[1], args![&counting(&[4, 5]), &y]);
        assert_eq!(values::<i32>(&y), [6, 7, 8, 16, 17, 18]);
    }
}

fn tensors_by_the_documented_flags() {
    let text = r#"#same = affine_map<(d) -> (d)>
    func.func @lookup(%x: tensor<3x4xi32>, %rows: tensor<3xi32>) -> tensor<3xi32> attributes {mgpu.semantics = "block"} {
      %c1 = arith.constant 1 : index
      %empty = tensor.empty() : tensor<3xi32>
      %r = linalg.generic {indexing_maps = [#same, #same], iterator_types = ["parallel"]}
          ins(%rows : tensor<3xi32>) outs(%empty : tensor<3xi32>) {
      ^body(%row: i32, %old: i32):
        %i = arith.index_cast %row : i32 to index
        %e = tensor.extract %x[%i, %c1] : tensor<3x4xi32>
        linalg.yield %e : i32
      } -> tensor<3xi32>
      return %r : tensor<3xi32>
    }
    module attributes {transform.with_named_sequence} {
      transform.named_sequence @__transform_main(%root: !transform.any_op) {
        %all = transform.structured.match ops{["linalg.generic"]} in %root : (!transform.any_op) -> !transform.any_op
        transform.structured.vectorize %all vector_sizes [3] {vectorize_nd_extract} : !transform.any_op
        transform.yield
      }
    }"#;
    let command = mgpu_dialect::BUFFERIZE.split('`').nth(1).expect("a command");
    let flags = Vec::from_iter(command.split(' ').skip(1));
    assert!(include_str!("../../../docs/upstream.md").contains(&flags.join(" ")));
    let kernel = compile(&kept("lookup.mlir", || mlir_opt(text, &[&SCHEDULE[..], &flags].concat())));
    let y = counting(&[3]);
    run(&kernel, &[1], args![&counting(&[3, 4]), &array(&[3], |i| 2 - i as i32), &y]);
    assert_eq!(values::<i32>(&y), [9, 5, 1]);
}
