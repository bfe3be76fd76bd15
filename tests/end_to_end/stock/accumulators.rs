//! Views that a loop loads and stores in each trip, which stay in registers only where nothing can tell.

use mgpu::{Array, Kernel, Scalar};

use super::in_both_semantics;
use crate::harness::{array, fault, run, values};

tests![
    nested_loops_and_none,
    an_input_that_is_the_accumulator,
    the_outside_reads_as_the_fill_in_each_trip,
    the_first_fault_stays_the_first,
    several_accesses_in_a_trip,
];

/// `body` runs for each `%j` below `%n`, `%m` times. `%from` is tile `%j` of `%x`, and `%to` the block's tile of `%y`.
fn kernels(body: &str) -> [Kernel; 2] {
    in_both_semantics(&format!(
        r#"!all = memref<?xi32>
!tile = memref<8xi32, strided<[?], offset: ?>>
!v = vector<8xi32>
func.func @k(%x: !all, %y: !all, %m: index, %n: index) attributes {{mgpu.semantics = "warpgroup"}} {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1 : i32
  %block = gpu.block_id x
  scf.for %i = %c0 to %m step %c1 {{
    scf.for %j = %c0 to %n step %c1 {{
      %from = "mgpu.index"(%x, %j) {{dims = #mgpu.dims<tile>}} : (!all, index) -> !tile
      %to = "mgpu.index"(%y, %block) {{dims = #mgpu.dims<tile>}} : (!all, index) -> !tile
      %v = "mgpu.load"(%from, %one) : (!tile, i32) -> !v
      %old = "mgpu.load"(%to, %one) : (!tile, i32) -> !v
      {body}
      "mgpu.store"(%new, %to) {{clip}} : (!v, !tile) -> ()
    }}
  }}
  return
}}"#
    ))
}

const ADD: &str = "%new = arith.addi %old, %v : !v";

fn counting(count: i64) -> Array {
    array(&[count], |i| i as i32)
}

fn result(kernel: &Kernel, blocks: u64, [x, y]: [&Array; 2], [m, n]: [i64; 2]) -> Vec<i32> {
    run(kernel, &[blocks], args![x, y, Scalar::index(m), Scalar::index(n)]);
    values(y)
}

fn nested_loops_and_none() {
    for kernel in kernels(ADD) {
        let expected: Vec<_> = (0..11).map(|i| i + 3 * (2 * (i % 8) + 8)).collect();
        assert_eq!(result(&kernel, 2, [&counting(16), &counting(11)], [3, 2]), expected);
        // The third block's tile starts past `%y`, but no trip takes it.
        for trips in [[0, 2], [2, 0], [-1, -1]] {
            assert_eq!(result(&kernel, 3, [&counting(16), &counting(3)], trips), [0, 1, 2]);
        }
    }
}

fn an_input_that_is_the_accumulator() {
    for kernel in kernels(ADD) {
        let both = counting(4);
        assert_eq!(result(&kernel, 1, [&both, &both], [3, 1]), [0, 8, 16, 24]);
    }
}

fn the_outside_reads_as_the_fill_in_each_trip() {
    let body = "%sum = vector.reduction <add>, %old : !v into i32\n %new = vector.broadcast %sum : i32 to !v";
    for kernel in kernels(body) {
        // 0 + 1 and six fills, and then 7 + 7 and six fills.
        assert_eq!(result(&kernel, 1, [&counting(8), &counting(2)], [2, 1]), [20, 20]);
    }
}

fn the_first_fault_stays_the_first() {
    let text = |first: i64| format!("%c = arith.constant {first} : index\n %at = arith.addi %j, %c : index");
    for (first, line) in [(5, 12), (0, 15)] {
        let kernels = in_both_semantics(&format!(
            r#"!all = memref<?xi32>
!tile = memref<8xi32, strided<[?], offset: ?>>
!v = vector<8xi32>
func.func @k(%x: !all, %y: !all, %n: index) attributes {{mgpu.semantics = "warpgroup"}} {{
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %one = arith.constant 1 : i32
  scf.for %j = %c0 to %n step %c1 {{
    {}
    %from = "mgpu.index"(%x, %at) {{dims = #mgpu.dims<tile>}} : (!all, index) -> !tile
    %v = "mgpu.load"(%from, %one) : (!tile, i32) -> !v
    %to = "mgpu.index"(%y, %n) {{dims = #mgpu.dims<tile>}} : (!all, index) -> !tile
    // It faults in each trip, and the load above from the first or the second on.
    %old = "mgpu.load"(%to, %one) : (!tile, i32) -> !v
    {ADD}
    "mgpu.store"(%new, %to) {{clip}} : (!v, !tile) -> ()
  }}
  return
}}"#,
            text(first)
        ));
        for kernel in kernels {
            let fault = fault(&kernel, &[1], args![&counting(8), &counting(8), Scalar::index(3)]);
            assert_eq!((fault.site.location.line, fault.record.extent), (line, 8));
        }
    }
}

fn several_accesses_in_a_trip() {
    let body = r#""mgpu.store"(%v, %to) {clip} : (!v, !tile) -> ()
      scf.for %k = %c0 to %j step %c1 {
        %inner = "mgpu.load"(%to, %one) : (!tile, i32) -> !v
        %twice = arith.addi %inner, %inner : !v
        "mgpu.store"(%twice, %to) {clip} : (!v, !tile) -> ()
      }
      %again = "mgpu.load"(%to, %one) : (!tile, i32) -> !v
      %new = arith.addi %old, %again : !v"#;
    for kernel in kernels(body) {
        let expected: Vec<_> = (0..5).map(|i| i + i + 2 * (i + 8) + 4 * (i + 16)).collect();
        assert_eq!(result(&kernel, 1, [&counting(24), &counting(5)], [1, 3]), expected);
    }
}
