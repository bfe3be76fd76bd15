//! The bugs that random kernels have found, each in its smallest form.

use mgpu::Element::{I8, I32, Index};
use mgpu::Facts;

use crate::harness::{array, compile, ok, run, values, zeros};
use crate::script::{Route, Script};

tests![
    canonicalising_keeps_a_narrowing_cast_of_an_index,
    moving_a_pointer_writes_nothing;
    hopper: a_barrier_parts_an_access_by_matrices_from_others,
];

fn canonicalising_keeps_a_narrowing_cast_of_an_index() {
    let s = Script::warpgroup();
    for wide in [s.unknown(-(1 << 40) - 9), s.input(Index, &[5])] {
        for (narrow, signed) in [(I8, true), (I8, false), (I32, true), (I32, false)] {
            s.output(s.cast(s.cast(wide, narrow, signed), Index, signed));
        }
    }
    s.check_by(Route::Canonicalised);
}

/// Both accesses of the buffer have one layout, but the lanes of `stmatrix` name whole rows.
fn a_barrier_parts_an_access_by_matrices_from_others() {
    let kernel = compile(
        r#"!shared = memref<64x16xi32, #gpu.address_space<workgroup>>
        !tile = vector<64x16xi32>
        #quads = #mgpu.lanes<d1<1>, d1<2>, d0<1>, d0<2>, d0<4>, d0<16>, d0<32>>
        func.func @k(%x: memref<64x16xi32>, %y: memref<64x16xi32>) attributes {mgpu.semantics = "warpgroup"} {
          %buffer = "mgpu.alloc"() : () -> !shared
          %loaded = "mgpu.load"(%x) : (memref<64x16xi32>) -> !tile
          %new = "mgpu.pin"(%loaded) {layout = #quads} : (!tile) -> !tile
          "mgpu.store"(%new, %buffer) : (!tile, !shared) -> ()
          %old = "mgpu.atomic"(%new, %buffer) {kind = #mgpu.atomic<add>} : (!tile, !shared) -> !tile
          %held = "mgpu.pin"(%old) {layout = #quads} : (!tile) -> !tile
          "mgpu.store"(%held, %y) : (!tile, memref<64x16xi32>) -> ()
          return
        }"#,
    );
    let (x, y) = (array(&[64, 16], |i| i as i32), zeros(I32, &[64, 16]));
    assert!(ok(kernel.specialize(&Facts::typical(kernel.signature()))).variant().ptx.contains("stmatrix"));
    run(&kernel, &[1], args![&x, &y]);
    assert_eq!(values::<i32>(&y), values::<i32>(&x));
}

/// Lowering moves pointers so. An array that is written could not have a stride of 0.
fn moving_a_pointer_writes_nothing() {
    let kernel = compile(
        r#"!repeated = memref<4xi32, strided<[?], offset: ?>>
        func.func @k(%x: !repeated, %y: memref<i32>) attributes {mgpu.semantics = "lane"} {
          %c0 = arith.constant 0 : index
          %base = "mgpu.address"(%x) : (!repeated) -> !llvm.ptr<1>
          %moved = llvm.getelementptr %base[0] : (!llvm.ptr<1>) -> !llvm.ptr<1>, i8
          %v = "mgpu.read"(%moved, %c0) : (!llvm.ptr<1>, index) -> i32
          "mgpu.store"(%v, %y) : (i32, memref<i32>) -> ()
          return
        }"#,
    );
    let (x, y) = (ok(array(&[1], |_| 7i32).view(0, &[4], &[0])), zeros(I32, &[]));
    run(&kernel, &[1], args![&x, &y]);
    assert_eq!(values::<i32>(&y), [7]);
}
