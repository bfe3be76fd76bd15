//! The bugs that random kernels have found, each in its smallest form.

use mgpu::Element::{BF16, I8, I16, I32, Index};
use mgpu::Facts;

use crate::harness::{array, compile, ok, run, values, zeros};
use crate::script::{Pick, Route, Script, Typed};

tests![
    canonicalising_keeps_a_narrowing_cast_of_an_index,
    a_word_that_two_lanes_share_is_not_moved_by_matrices,
    a_warpgroups_own_barrier_hands_nothing_over,
    a_misaligned_tile_may_have_whole_rows_outside,
    moving_a_pointer_writes_nothing;
    hopper: a_reversed_view_of_a_peer_stays_in_its_block,
    a_barrier_parts_an_access_by_matrices_from_others,
];

/// Constants tell which of a lane's rows are inside, so the choice between two rows is one of integers, and not of `i1`.
fn a_misaligned_tile_may_have_whole_rows_outside() {
    let s = Script::warpgroup();
    let x = s.argument(s.storage(BF16, 2049), 1, &[16, 128], &[128, 1], Typed::ExtentsOnly);
    s.repeat([0, 2, 1].map(|n| s.index(n)), &[], |column, _| {
        s.output(s.load(s.view(x, &[Pick::Tile(s.index(0), 32), Pick::Tile(column, 64)]), Some(0)));
        Vec::new()
    });
    s.check();
}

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

fn a_word_that_two_lanes_share_is_not_moved_by_matrices() {
    let kernel = compile(
        r#"!shared = memref<16x64xi16, #gpu.address_space<workgroup>>
        !tile = vector<16x64xi16>
        func.func @k(%x: memref<16x64xi16>, %y: memref<16x64xi16>) attributes {mgpu.semantics = "warpgroup"} {
          %buffer = "mgpu.alloc"() : () -> !shared
          %v = "mgpu.load"(%x) : (memref<16x64xi16>) -> !tile
          %held = "mgpu.pin"(%v) {layout = #mgpu.lanes<d1<2>, d1<4>, d0<4>, d0<8>, d1<8>, d1<16>, d1<1>>} : (!tile) -> !tile
          "mgpu.store"(%held, %buffer) : (!tile, !shared) -> ()
          %back = "mgpu.load"(%buffer) : (!shared) -> !tile
          "mgpu.store"(%back, %y) : (!tile, memref<16x64xi16>) -> ()
          return
        }"#,
    );
    let (x, y) = (array(&[16, 64], |i| i as i16), zeros(I16, &[16, 64]));
    run(&kernel, &[1], args![&x, &y]);
    assert_eq!(values::<i16>(&y), values::<i16>(&x));
}

/// Each warpgroup has its own row of a buffer that the loop makes, and only the second reads its row.
fn a_warpgroups_own_barrier_hands_nothing_over() {
    let kernel = compile(
        r#"!shared = memref<2x32xi32, #gpu.address_space<workgroup>>
        !own = memref<32xi32, strided<[1], offset: ?>, #gpu.address_space<workgroup>>
        !row = memref<32xi32, strided<[1], offset: ?>>
        func.func @k(%x: memref<3x32xi32>, %y: memref<3x32xi32>) attributes {mgpu.semantics = "warpgroup", mgpu.threads = 256} {
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %c3 = arith.constant 3 : index
          %id = "mgpu.warpgroup_id"() : () -> index
          %full = "mgpu.barriers"() {arrivals = 1} : () -> !mgpu.barriers<2>
          %is_second = arith.cmpi eq, %id, %c1 : index
          scf.for %i = %c0 to %c3 step %c1 {
            %buffer = "mgpu.alloc"() : () -> !shared
            %own = "mgpu.index"(%buffer, %id) {dims = #mgpu.dims<at, all>} : (!shared, index) -> !own
            %from = "mgpu.index"(%x, %i) {dims = #mgpu.dims<at, all>} : (memref<3x32xi32>, index) -> !row
            "mgpu.async_load"(%from, %own, %full, %id) : (!row, !own, !mgpu.barriers<2>, index) -> ()
            "mgpu.wait"(%full, %id) : (!mgpu.barriers<2>, index) -> ()
            scf.if %is_second {
              %v = "mgpu.load"(%own) : (!own) -> vector<32xi32>
              %to = "mgpu.index"(%y, %i) {dims = #mgpu.dims<at, all>} : (memref<3x32xi32>, index) -> !row
              "mgpu.store"(%v, %to) : (vector<32xi32>, !row) -> ()
            }
          }
          return
        }"#,
    );
    let (x, y) = (array(&[3, 32], |i| i as i32 + 1), zeros(I32, &[3, 32]));
    run(&kernel, &[1], args![&x, &y]);
    assert_eq!(values::<i32>(&y), values::<i32>(&x));
}

/// Only a GPU shows it: the part of the address without its constant is below 0.
fn a_reversed_view_of_a_peer_stays_in_its_block() {
    let kernel = compile(
        r#"!shared = memref<128x9xi32, #gpu.address_space<workgroup>>
        !reversed = memref<128x9xi32, strided<[?, 1], offset: ?>, #gpu.address_space<workgroup>>
        !own = memref<128x9xi32, strided<[9, 1], offset: ?>>
        func.func @k(%x: memref<128x9xi32>, %y: memref<2x128x9xi32>, %step: index)
            attributes {mgpu.semantics = "warpgroup", mgpu.cluster = array<i32: 2, 1, 1>} {
          %c127 = arith.constant 127 : index
          %block = gpu.block_id x
          %buffer = "mgpu.alloc"() : () -> !shared
          %v = "mgpu.load"(%x) : (memref<128x9xi32>) -> vector<128x9xi32>
          "mgpu.store"(%v, %buffer) : (vector<128x9xi32>, !shared) -> ()
          %peer = "mgpu.peer"(%buffer, %block) : (!shared, index) -> !shared
          %reversed = "mgpu.index"(%peer, %c127, %step) {dims = #mgpu.dims<slice, all>} : (!shared, index, index) -> !reversed
          %back = "mgpu.load"(%reversed) : (!reversed) -> vector<128x9xi32>
          %own = "mgpu.index"(%y, %block) {dims = #mgpu.dims<at, all, all>} : (memref<2x128x9xi32>, index) -> !own
          "mgpu.store"(%back, %own) : (vector<128x9xi32>, !own) -> ()
          return
        }"#,
    );
    let (x, y) = (array(&[128, 9], |i| i as i32), zeros(I32, &[2, 128, 9]));
    run(&kernel, &[2], args![&x, &y, mgpu::Scalar::index(-1)]);
    assert_eq!(values::<i32>(&y), (0..2 * 128 * 9).map(|i| (127 - i / 9 % 128) * 9 + i % 9).collect::<Vec<_>>());
}
