//! What a fault says, and what the kernel does after one.

use mgpu::Element::I32;
use mgpu::{Fault, Kernel, Scalar};

use crate::harness::{array, compile, fault, run, values, zeros};

tests![
    a_fault_gives_line_block_index_and_extent,
    the_innermost_view_that_is_left_is_named,
    a_view_that_was_carried_counts_from_its_inside,
    a_tile_past_the_end_faults_even_with_a_fill,
    a_gathered_position_outside_is_named,
    a_reshape_that_cuts_a_row_faults,
    the_access_is_skipped_and_the_kernel_carries_on,
    undefined_arithmetic_removes_no_check,
    a_loop_with_a_negative_step_runs_no_trips,
    an_assertion_names_its_message,
];

/// `body` starts at line 10, and may use `%x` of any length, `%y` of 8 elements and the indices `%a` and `%b`.
fn kernel(semantics: &str, body: &str) -> Kernel {
    compile(&format!(
        r#"!cell = memref<i32, strided<[], offset: ?>>
!eight = memref<8xi32, strided<[?], offset: ?>>
!open = memref<?xi32, strided<[?], offset: ?>>
func.func @k(%x: memref<?xi32>, %y: memref<8xi32>, %a: index, %b: index) attributes {{mgpu.semantics = "{semantics}"}} {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1 : i32
  %ones = arith.constant dense<1> : vector<8xi32>
  %block = gpu.block_id y{body}
  return
}}"#
    ))
}

/// On an `%x` of 20 elements, in a grid of 1 by `blocks`.
#[track_caller]
fn fault_of(kernel: &Kernel, blocks: u64, [a, b]: [i64; 2]) -> Fault {
    fault(kernel, &[1, blocks], args![&zeros(I32, &[20]), &zeros(I32, &[8]), Scalar::index(a), Scalar::index(b)])
}

#[track_caller]
fn assert_says(fault: Fault, line: u32, message: &str) {
    assert!(fault.site.location.line == line && fault.to_string().contains(message), "{fault}");
}

const SLICE: &str = r#"
  %view = "mgpu.index"(%x, %a, %b) {dims = #mgpu.dims<slice>} : (memref<?xi32>, index, index) -> !eight"#;

fn a_fault_gives_line_block_index_and_extent() {
    let body = r#"
  %start = arith.muli %block, %a : index
  %view = "mgpu.index"(%x, %start, %b) {dims = #mgpu.dims<slice>} : (memref<?xi32>, index, index) -> !eight
  %v = "mgpu.load"(%view) : (!eight) -> vector<8xi32>"#;
    for semantics in ["warpgroup", "lane"] {
        let kernel = kernel(semantics, body);
        let past = "error: out of bounds: index 20 is outside a dimension of extent 20 (dimension 0 of argument 0), in block (0, 2, 0)";
        assert_says(fault_of(&kernel, 3, [7, 1]), 12, past);
        assert_says(fault_of(&kernel, 1, [0, -3]), 12, "index -3 is outside a dimension of extent 20");
    }
}

fn the_innermost_view_that_is_left_is_named() {
    let body = r#"
  %window = "mgpu.index"(%x, %c1, %c1, %a) {dims = #mgpu.dims<slice>} : (memref<?xi32>, index, index, index) -> !open
  %cell = "mgpu.index"(%window, %b) {dims = #mgpu.dims<at>} : (!open, index) -> !cell
  %old = "mgpu.atomic"(%one, %cell) {kind = #mgpu.atomic<add>} : (i32, !cell) -> i32"#;
    let kernel = kernel("warpgroup", body);
    assert_says(fault_of(&kernel, 1, [5, 5]), 12, "index 5 is outside a dimension of extent 5");
    assert_says(fault_of(&kernel, 1, [5, -1]), 12, "index -1 is outside a dimension of extent 5");
    assert_says(fault_of(&kernel, 1, [50, 30]), 12, "index 31 is outside a dimension of extent 20");
}

fn a_view_that_was_carried_counts_from_its_inside() {
    let body = r#"
  %carried = scf.execute_region -> !eight { scf.yield %view : !eight }
  %v = "mgpu.load"(%carried) : (!eight) -> vector<8xi32>"#;
    let fault = fault_of(&kernel("warpgroup", &[SLICE, body].concat()), 1, [-3, 1]);
    assert_says(fault, 12, "index -3 is outside a dimension of extent 5 (dimension 0 of a view of argument 0)");
}

fn a_tile_past_the_end_faults_even_with_a_fill() {
    let body = r#"
  %tile = "mgpu.index"(%x, %a) {dims = #mgpu.dims<tile>} : (memref<?xi32>, index) -> !eight
  %v = "mgpu.load"(%tile, %one) : (!eight, i32) -> vector<8xi32>"#;
    let kernel = kernel("warpgroup", body);
    for number in [3, -1, 1 << 61] {
        let message =
            format!("tile index {number}, in tiles of 8 elements, does not start within a dimension of extent 20");
        assert_says(fault_of(&kernel, 1, [number, 0]), 11, &message);
    }
}

fn a_gathered_position_outside_is_named() {
    let body = r#"
  %window = "mgpu.index"(%x, %a, %c1, %b) {dims = #mgpu.dims<slice>} : (memref<?xi32>, index, index, index) -> !open
  %positions = arith.constant dense<[3, 4, 5, 6, 7, 2, 12, 8]> : vector<8xi16>
  %view = "mgpu.index"(%window, %positions) {dims = #mgpu.dims<gather>} : (!open, vector<8xi16>) -> !eight
  "mgpu.store"(%ones, %view) : (vector<8xi32>, !eight) -> ()"#;
    let kernel = kernel("warpgroup", body);
    assert_says(fault_of(&kernel, 1, [0, 10]), 13, "index 12 is outside a dimension of extent 10");
    assert_says(fault_of(&kernel, 1, [-3, 20]), 13, "index -1 is outside a dimension of extent 17");
}

fn a_reshape_that_cuts_a_row_faults() {
    let body = r#"
  %rows = "mgpu.reshape"(%view) : (!eight) -> memref<2x4xi32, strided<[?, ?], offset: ?>>
  %v = "mgpu.load"(%rows, %one) : (memref<2x4xi32, strided<[?, ?], offset: ?>>, i32) -> vector<2x4xi32>"#;
    let fault = fault_of(&kernel("warpgroup", &[SLICE, body].concat()), 1, [14, 1]);
    assert_says(
        fault,
        12,
        "a reshaped view overhangs from index 6 of extent 8 (a view along dimension 0 of argument 0)",
    );
}

fn the_access_is_skipped_and_the_kernel_carries_on() {
    let body = r#"
  "mgpu.store"(%ones, %view) : (vector<8xi32>, !eight) -> ()
  gpu.barrier
  "mgpu.store"(%ones, %y) : (vector<8xi32>, memref<8xi32>) -> ()"#;
    let (kernel, x, y) = (kernel("warpgroup", &[SLICE, body].concat()), array(&[20], |_| 7), zeros(I32, &[8]));
    fault(&kernel, &[1], args![&x, &y, Scalar::index(13), Scalar::index(1)]);
    assert_eq!((values::<i32>(&x), values::<i32>(&y)), (vec![7; 20], vec![1; 8]));
    run(&kernel, &[1], args![&x, &y, Scalar::index(12), Scalar::index(1)]);
    assert_eq!(values::<i32>(&x)[11..13], [7, 1]);
}

/// Whatever the undefined value is, setting bit 5 puts it outside.
fn undefined_arithmetic_removes_no_check() {
    for op in ["remui %c1, %a", "divui %c1, %a", "shrui %c1, %b", "shli %c1, %b"] {
        let body = format!(
            r#"
  %undefined = arith.{op} : index
  %c32 = arith.constant 32 : index
  %position = arith.ori %undefined, %c32 : index
  %cell = "mgpu.index"(%x, %position) {{dims = #mgpu.dims<at>}} : (memref<?xi32>, index) -> !cell
  "mgpu.store"(%one, %cell) : (i32, !cell) -> ()"#
        );
        assert_says(fault_of(&kernel("warpgroup", &body), 1, [0, 64]), 14, "is outside a dimension of extent 20");
    }
}

fn a_loop_with_a_negative_step_runs_no_trips() {
    let body = r#"
  scf.for %i = %c0 to %a step %b {
    "mgpu.store"(%ones, %y) : (vector<8xi32>, memref<8xi32>) -> ()
  }"#;
    let (x, y) = (zeros(I32, &[1]), zeros(I32, &[8]));
    let fault = fault(&kernel("warpgroup", body), &[1], args![&x, &y, Scalar::index(4), Scalar::index(-2)]);
    assert_says(fault, 10, "the loop's step is -2");
    assert_eq!(values::<i32>(&y), [0; 8]);
}

fn an_assertion_names_its_message() {
    let body = r#"
  %thread = gpu.thread_id x
  %fine = arith.cmpi ne, %thread, %a : index
  cf.assert %fine, "an unlucky thread""#;
    let fault = fault_of(&kernel("lane", body), 1, [77, 0]);
    assert_says(fault, 12, "assertion failed: an unlucky thread, in block (0, 0, 0), thread 77");
}
