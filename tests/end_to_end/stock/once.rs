//! Kernels whose `scf.forall` upstream has folded away.

use mgpu::Element::I32;

use crate::harness::{compile, run, values, zeros};

tests![upstream_stores_run_once, atomics_and_block_ids_run_in_each_block];

fn count(attributes: &str, body: &str) -> Vec<i32> {
    let kernel = compile(&format!(
        r#"func.func private @increment(%y: memref<6xi32>, %i: index) {{
          %one = arith.constant 1 : i32
          %old = memref.load %y[%i] : memref<6xi32>
          %new = arith.addi %old, %one : i32
          memref.store %new, %y[%i] : memref<6xi32>
          return
        }}
        func.func @k(%y: memref<6xi32>) attributes {{{attributes}}} {{
          %c0 = arith.constant 0 : index
          {body}
          return
        }}"#
    ));
    let y = zeros(I32, &[6]);
    run(&kernel, if body.contains("block_id") { &[3] } else { &[3, 2, 2] }, args![&y]);
    values(&y)
}

const BLOCK: &str = r#"mgpu.semantics = "block""#;
const WARPGROUP: &str = r#"mgpu.semantics = "warpgroup""#;

fn upstream_stores_run_once() {
    for attributes in [BLOCK, WARPGROUP, &format!("{WARPGROUP}, mgpu.threads = 384"), r#"mgpu.semantics = "lane""#] {
        assert_eq!(
            count(attributes, "func.call @increment(%y, %c0) : (memref<6xi32>, index) -> ()"),
            [1, 0, 0, 0, 0, 0]
        );
    }
}

fn atomics_and_block_ids_run_in_each_block() {
    let own = "%i = gpu.block_id x  func.call @increment(%y, %i) : (memref<6xi32>, index) -> ()";
    assert_eq!(count(WARPGROUP, own), [1, 1, 1, 0, 0, 0]);
    let atomic = r#"%ones = arith.constant dense<1> : vector<6xi32>
        %old = "mgpu.atomic"(%ones, %y) {kind = #mgpu.atomic<add>} : (vector<6xi32>, memref<6xi32>) -> vector<6xi32>
        %first = vector.extract %old[0] : i32 from vector<6xi32>
        %c99 = arith.constant 99 : i32
        %never = arith.cmpi eq, %first, %c99 : i32
        scf.if %never { memref.store %first, %y[%c0] : memref<6xi32> }"#;
    assert_eq!(count(WARPGROUP, atomic), [12; 6]);
}
