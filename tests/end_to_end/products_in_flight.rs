//! Nothing writes the registers of a product in flight, wherever LLVM puts the arithmetic around it.

use mgpu::{Element::*, Scalar};

use crate::harness::{compile, noise, ok, run, values, zeros};

tests![
    a_factor_computed_in_each_trip,
    a_factor_loaded_a_trip_ahead,
    a_factor_from_before_the_loop,
    a_sum_that_is_dropped,
    a_choice_between_sums_in_flight,
    a_sum_that_is_read_between_two_products
];

fn small(n: i64) -> f32 {
    (noise(n) % 5) as f32 - 2.0
}

/// `body` makes `%flying` in three trips. `factor` gives what that sums up, from one element of each of the four tiles.
fn check(body: &str, factor: impl Fn([f32; 4]) -> f32) {
    let kernel = compile(&format!(
        r#"!x = memref<4x64x16xf16>
        !part = memref<64x16xf16, strided<[16, 1], offset: ?>>
        !b = memref<16x8xf16, #gpu.address_space<workgroup>>
        !a = vector<64x16xf16>
        !sum = vector<64x8xf32>
        func.func private @tile(%x: !x, %i: index) -> !a {{
          %part = "mgpu.index"(%x, %i) {{dims = #mgpu.dims<at, all, all>}} : (!x, index) -> !part
          %a = "mgpu.load"(%part) : (!part) -> !a
          return %a : !a
        }}
        func.func @k(%x: !x, %w: memref<16x8xf16>, %y: memref<64x8xf32>, %n: index) attributes {{mgpu.semantics = "warpgroup"}} {{
          %c0 = arith.constant 0 : index
          %c1 = arith.constant 1 : index
          %zeros = arith.constant dense<0.0> : !sum
          %b = "mgpu.alloc"() : () -> !b
          "mgpu.copy"(%w, %b) : (memref<16x8xf16>, !b) -> ()
          %first = func.call @tile(%x, %c0) : (!x, index) -> !a
          {body}
          %done = "mgpu.wgmma_wait"(%flying) {{pending = 0}} : (!sum) -> !sum
          "mgpu.store"(%done, %y) : (!sum, memref<64x8xf32>) -> ()
          return
        }}"#
    ));
    let (x, w, y) = (zeros(F16, &[4, 64, 16]), zeros(F16, &[16, 8]), zeros(F32, &[64, 8]));
    ok(x.fill(|n| Scalar::rounded(F16, small(n as i64).into())));
    ok(w.fill(|n| Scalar::rounded(F16, small(-(n as i64)).into())));
    run(&kernel, &[1], args![&x, &w, &y, Scalar::index(3)]);
    let a = |at: i64| factor([0, 1, 2, 3].map(|tile| small(tile * 64 * 16 + at)));
    let product = |n: i64| (0..16).map(|k| a(n / 8 * 16 + k) * small(-(k * 8 + n % 8))).sum::<f32>();
    assert_eq!(values::<f32>(&y), (0..64 * 8).map(product).collect::<Vec<_>>());
}

fn a_factor_computed_in_each_trip() {
    let body = r#"%none = arith.constant dense<0.0> : !a
        %flying = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zeros) -> !sum {
          %tile = func.call @tile(%x, %i) : (!x, index) -> !a
          %a = arith.maximumf %tile, %none : !a
          %next = "mgpu.wgmma"(%a, %b, %sum) : (!a, !b, !sum) -> !sum
          scf.yield %next : !sum
        }"#;
    check(body, |tiles| tiles[..3].iter().map(|x| x.max(0.0)).sum());
}

fn a_factor_loaded_a_trip_ahead() {
    let body = r#"%flying, %last = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zeros, %a = %first) -> (!sum, !a) {
          %next = "mgpu.wgmma"(%a, %b, %sum) : (!a, !b, !sum) -> !sum
          %j = arith.addi %i, %c1 : index
          %tile = func.call @tile(%x, %j) : (!x, index) -> !a
          %twice = arith.addf %tile, %tile : !a
          scf.yield %next, %twice : !sum, !a
        }"#;
    check(body, |[first, second, third, _]| first + 2.0 * (second + third));
}

/// Its elements are computed one by one, and have to be packed into words.
fn a_factor_from_before_the_loop() {
    let body = r#"%numbers = arith.fptosi %first : !a to vector<64x16xi32>
        %squares = arith.muli %numbers, %numbers : vector<64x16xi32>
        %a = arith.sitofp %squares : vector<64x16xi32> to !a
        %flying = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zeros) -> !sum {
          %next = "mgpu.wgmma"(%a, %b, %sum) : (!a, !b, !sum) -> !sum
          scf.yield %next : !sum
        }"#;
    check(body, |[first, ..]| 3.0 * first * first);
}

fn a_sum_that_is_dropped() {
    let body = r#"%start = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zeros) -> !sum {
          "mgpu.wgmma"(%first, %b, %sum) : (!a, !b, !sum) -> !sum
          %fresh = "mgpu.load"(%y) : (memref<64x8xf32>) -> !sum
          scf.yield %fresh : !sum
        }
        %flying = "mgpu.wgmma"(%first, %b, %start) : (!a, !b, !sum) -> !sum"#;
    check(body, |[first, ..]| first);
}

/// Only a GPU shows it: ptxas would merge the two multiplications.
fn a_sum_that_is_read_between_two_products() {
    let body = r#"%three = arith.constant dense<3.0> : !sum
        %once = "mgpu.wgmma"(%first, %b, %zeros) : (!a, !b, !sum) -> !sum
        %early = "mgpu.wgmma_wait"(%once) {pending = 0} : (!sum) -> !sum
        %before = arith.mulf %early, %three : !sum
        %twice = "mgpu.wgmma"(%first, %b, %early) : (!a, !b, !sum) -> !sum
        %late = "mgpu.wgmma_wait"(%twice) {pending = 0} : (!sum) -> !sum
        %after = arith.mulf %late, %three : !sum
        %flying = arith.subf %after, %before : !sum"#;
    check(body, |[first, ..]| 3.0 * first);
}

/// Canonicalisation leaves this of an `scf.if` that only yields.
fn a_choice_between_sums_in_flight() {
    let body = r#"%flying = scf.for %i = %c0 to %n step %c1 iter_args(%sum = %zeros) -> !sum {
          %next = "mgpu.wgmma"(%first, %b, %sum) : (!a, !b, !sum) -> !sum
          %is_first = arith.cmpi eq, %i, %c0 : index
          %kept = arith.select %is_first, %zeros, %next : !sum
          scf.yield %kept : !sum
        }"#;
    check(body, |[first, ..]| 2.0 * first);
}
