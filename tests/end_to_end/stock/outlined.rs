//! `gpu.func` kernels: the shapes of blocks, and what their threads do together.

use mgpu::{Array, Kernel, Module, Scalar};

use super::pipelines::float;
use crate::harness::{array, compile, fault, noise, ok, options, run, values};

tests![
    blocks_have_three_dimensions,
    a_block_is_stated_or_given,
    blocks_of_any_size_reduce,
    a_combiner_keeps_the_order_of_threads,
    warps_reduce_what_reaches_the_op,
    warps_reduce_what_is_left_in_each_trip,
    lanes_leave_reductions_by_breaks_and_returns,
    a_lane_whose_step_faults_is_not_waited_for,
    clusters_of_lanes_reduce,
    lanes_rotate_and_broadcast,
    warps_multiply_matrices,
    branches_return_and_break,
    private_arrays_pass_through_helpers_and_loops,
    a_scope_gives_a_buffer_or_an_argument,
    a_failed_assertion_ends_the_loops_of_its_thread,
    what_is_unreachable_is_a_fault,
    atomics_of_every_kind,
    the_host_is_dropped_and_names_are_kept_apart,
];

/// A kernel of `%x` and `%y`. It has `%t`, the thread's number, `%v`, which is `x[t]`, and `%c0` to `%c4`. `y[t]` gets `%r`.
pub(super) fn text(body: &str, others: &str) -> String {
    let constants: String = (0..5).map(|n| format!("%c{n} = index.constant {n}\n")).collect();
    format!(
        "!v = memref<?xi32>
gpu.module @m {{
{others}
gpu.func @k(%x: !v, %y: !v) kernel {{
{constants}%tx = gpu.thread_id x
%ty = gpu.thread_id y
%tz = gpu.thread_id z
%nx = gpu.block_dim x
%ny = gpu.block_dim y
%nz = gpu.block_dim z
%t = affine.linearize_index [%tz, %ty, %tx] by (%nz, %ny, %nx) : index
%v = memref.load %x[%t] : !v
{body}
memref.store %r, %y[%t] : !v
gpu.return
}}
}}"
    )
}

pub(super) fn with_block(text: &str, block: [u32; 3]) -> Kernel {
    ok(ok(Module::load("test.mlir", text, &options().with_block(block))).only_kernel())
}

pub(super) fn input(thread: i64) -> i32 {
    (noise(thread) % 1000) as i32
}

/// Each thread's result must be `expected` of its number and the number of threads.
#[track_caller]
pub(super) fn check(text: &str, block: [u32; 3], expected: impl Fn(i64, i64) -> i32) {
    let n = block.iter().product::<u32>().into();
    let y = array(&[n], |_| -9);
    run(&with_block(text, block), &[1], args![&array(&[n], input), &y]);
    assert_eq!(values::<i32>(&y), Vec::from_iter((0..n).map(|t| expected(t, n))), "in a block of {block:?}");
}

fn blocks_have_three_dimensions() {
    let body = "%warp = gpu.subgroup_id : index
        %warps = gpu.num_subgroups : index
        %lane = gpu.lane_id
        %gy = gpu.global_id y
        %all = affine.linearize_index [%warps, %warp, %lane, %tz, %gy, %tx] by (9, 9, 32, 9, 9, 9) : index
        %r = index.casts %all : index to i32";
    check(&text(body, ""), [5, 3, 7], |t, _| {
        (((((4 * 9 + t / 32) * 32 + t % 32) * 9 + t / 15) * 9 + t / 5 % 3) * 9 + t % 5) as i32
    });
}

fn a_block_is_stated_or_given() {
    let open = text("%r = arith.addi %v, %v : i32", "");
    let stated = open.replace("kernel {", "kernel attributes {known_block_size = array<i32: 4, 2, 1>} {");
    check(&stated, [4, 2, 1], |t, _| 2 * input(t));
    let plain =
        stated.replace("gpu.module @m {", "module {").replace("gpu.func", "func.func").replace("gpu.return", "return");
    check(&plain.replace("kernel attributes {", "attributes {mgpu.semantics = \"lane\", gpu."), [4, 2, 1], |t, _| {
        2 * input(t)
    });
    let refusal = |kernel: Kernel| kernel.specialize(&Default::default()).expect_err("a refusal").to_string();
    assert!(refusal(compile(&open)).contains("does not state the size of its blocks"));
    assert!(refusal(with_block(&stated, [8, 1, 1])).contains("cannot have blocks of 8x1x1 threads: it states 4x2x1"));
    assert!(refusal(with_block(&open, [32, 33, 1])).contains("a block has 1 to 1024 threads"));
    let copy = ok(Kernel::from_bytes(&with_block(&open, [3, 1, 1]).to_bytes()));
    let y = array(&[4], |_| -9);
    run(&copy, &[1], args![&array(&[4], |i| i as i32), &y]);
    assert_eq!(values::<i32>(&y), [0, 2, 4, -9]);
}

fn blocks_of_any_size_reduce() {
    let body = "%most = gpu.all_reduce maxsi %v uniform {} : (i32) -> i32
        %r = scf.for %i = %c0 to %c2 step %c1 iter_args(%s = %most) -> i32 {
          %own = arith.addi %s, %v : i32
          %f = arith.sitofp %own : i32 to f64
          %sum = gpu.all_reduce add %f {} : (f64) -> f64
          %next = arith.fptosi %sum : f64 to i32
          scf.yield %next : i32
        }";
    for block in [[1, 1, 1], [13, 1, 1], [128, 1, 1], [11, 3, 3], [32, 32, 1]] {
        check(&text(body, ""), block, |_, n| {
            (0..2).fold((0..n).map(input).max().expect("a thread"), |sum, _| (0..n).map(|t| sum + input(t)).sum())
        });
    }
}

fn a_combiner_keeps_the_order_of_threads() {
    // The last value above 900, or else the first.
    let body = "%r = gpu.all_reduce %v uniform {
        ^bb0(%a: i32, %b: i32):
          %bar = arith.constant 900 : i32
          %above = arith.cmpi sgt, %b, %bar : i32
          %last = arith.select %above, %b, %a : i32
          gpu.yield %last : i32
        } : (i32) -> i32";
    for block in [[1, 1, 1], [35, 3, 1], [128, 1, 1]] {
        check(&text(body, ""), block, |_, n| (0..n).map(input).rfind(|&v| v > 900).unwrap_or(input(0)));
    }
}

fn warps_reduce_what_reaches_the_op() {
    let body = "%odd = arith.trunci %v : i32 to i1
        cf.cond_br %odd, ^leave, ^stay
        ^leave: gpu.return
        ^stay: %r = gpu.subgroup_reduce add %v : (i32) -> i32";
    check(&text(body, ""), [15, 5, 1], |t, n| match input(t) % 2 {
        0 => (0..n).filter(|other| other / 32 == t / 32).map(input).filter(|v| v % 2 == 0).sum(),
        _ => -9,
    });
}

/// The threads in the warp of `t`, in a block of `n`.
fn warp_of(t: i64, n: i64) -> impl Iterator<Item = i64> {
    t / 32 * 32..n.min(t / 32 * 32 + 32)
}

fn warps_reduce_what_is_left_in_each_trip() {
    // The inner counter of some lanes would wrap after their last trip.
    let body = "%low = arith.trunci %v : i32 to i8
        %end = arith.constant 127 : i8
        %step = arith.constant 50 : i8
        %trips = index.remu %t, %c3
        %own = scf.for %i = %c0 to %trips step %c1 iter_args(%outer = %v) -> i32 {
          %inner = scf.for %j = %low to %end step %step iter_args(%s = %outer) -> i32 : i8 {
            %sum = gpu.subgroup_reduce add %v : (i32) -> i32
            %next = arith.addi %s, %sum : i32
            scf.yield %next : i32
          }
          %first = gpu.subgroup_broadcast %v, first_active_lane : i32
          %next = arith.subi %inner, %first : i32
          scf.yield %next : i32
        }
        %most = gpu.subgroup_reduce maxsi %v : (i32) -> i32
        %r = arith.addi %own, %most : i32";
    let inner_trips = |t| (input(t) as i8..127).step_by(50).count();
    check(&text(body, ""), [15, 5, 1], |t, n| {
        let trip = |i| {
            let left = || warp_of(t, n).filter(move |other| i < other % 3);
            let sums = (0..inner_trips(t)).flat_map(|j| left().filter(move |&other| j < inner_trips(other)));
            sums.map(input).sum::<i32>() - input(left().next().expect("itself"))
        };
        input(t) + (0..t % 3).map(trip).sum::<i32>() + warp_of(t, n).map(input).max().expect("itself")
    });
}

fn lanes_leave_reductions_by_breaks_and_returns() {
    // In each trip the least of those that are left leaves: by a return if it is odd, and otherwise by a break.
    let body = "cf.br ^head(%v : i32)
        ^head(%s: i32):
          %least = gpu.subgroup_reduce minsi %v : (i32) -> i32
          %leaves = arith.cmpi eq, %least, %v : i32
          cf.cond_br %leaves, ^leave, ^stay
        ^stay:
          %sum = gpu.subgroup_reduce add %v : (i32) -> i32
          %next = arith.addi %s, %sum : i32
          cf.br ^head(%next : i32)
        ^leave:
          %odd = arith.trunci %v : i32 to i1
          cf.cond_br %odd, ^return, ^after
        ^return:
          gpu.return
        ^after:
          %all = gpu.subgroup_reduce xor %v : (i32) -> i32
          %r = arith.addi %s, %all : i32";
    check(&text(body, ""), [45, 1, 1], |t, n| {
        let inputs = || warp_of(t, n).map(input);
        let earlier = std::collections::BTreeSet::from_iter(inputs().filter(|&v| v < input(t)));
        let sums: i32 = earlier.into_iter().flat_map(|least| inputs().filter(move |&v| v > least)).sum();
        let all = inputs().filter(|v| v % 2 == 0).fold(0, |a, b| a ^ b);
        if input(t) % 2 == 0 { input(t) + sums + all } else { -9 }
    });
}

fn a_lane_whose_step_faults_is_not_waited_for() {
    let body = "%r = scf.for %i = %c0 to %c2 step %t iter_args(%s = %v) -> i32 {
          %sum = gpu.subgroup_reduce add %s : (i32) -> i32
          scf.yield %sum : i32
        }
        %all = gpu.subgroup_reduce add %r : (i32) -> i32
        memref.store %all, %x[%t] : !v";
    let (x, y) = (array(&[3], |t| 1 << t), array(&[3], |_| -9));
    let fault = fault(&with_block(&text(body, ""), [3, 1, 1]), &[1], args![&x, &y]);
    assert!(fault.to_string().contains("step"), "{fault}");
    assert_eq!((values::<i32>(&x), values::<i32>(&y)), (vec![13; 3], vec![1, 6, 6]));
}

fn clusters_of_lanes_reduce() {
    let body = "%r = gpu.subgroup_reduce minsi %v uniform cluster(size = 4, stride = 2) : (i32) -> i32";
    check(&text(body, ""), [45, 1, 1], |t, n| {
        (0..n).filter(|other| (other ^ t) & !6 == 0).map(input).min().expect("itself")
    });
}

fn lanes_rotate_and_broadcast() {
    let body = "%five = arith.constant 5 : i32
        %next, %valid = gpu.rotate %v, 3, 32 : i32
        %f = arith.sitofp %v : i32 to f32
        %g = gpu.subgroup_broadcast %f, specific_lane %five : f32
        %fifth = arith.fptosi %g : f32 to i32
        %first = gpu.subgroup_broadcast %v, first_active_lane : i32
        %both = arith.subi %fifth, %first : i32
        %r = arith.addi %next, %both : i32";
    check(&text(body, ""), [64, 1, 1], |t, _| {
        input(t / 32 * 32 + (t + 3) % 32) + input(t / 32 * 32 + 5) - input(t / 32 * 32)
    });
}

fn warps_multiply_matrices() {
    for (m, n) in [(16, 16), (32, 8), (8, 32)] {
        let text = format!(
            r#"!a = !gpu.mma_matrix<{m}x16xf16, "AOp">
            !b = !gpu.mma_matrix<16x{n}xf16, "BOp">
            !c = !gpu.mma_matrix<{m}x{n}xf32, "COp">
            gpu.module @m {{ gpu.func @k(%x: memref<32x32xf32>, %y: memref<?xf32>) workgroup(%h: memref<32x32xf16, 3>) kernel {{
              %t = gpu.thread_id x
              %c0 = index.constant 0
              %row = vector.load %x[%t, %c0] : memref<32x32xf32>, vector<32xf32>
              %halves = arith.truncf %row : vector<32xf32> to vector<32xf16>
              vector.store %halves, %h[%t, %c0] : memref<32x32xf16, 3>, vector<32xf16>
              gpu.barrier
              %one = arith.constant 1.0 : f32
              %ones = gpu.subgroup_mma_constant_matrix %one : !c
              %sum = affine.for %k = 0 to 32 step 16 iter_args(%c = %ones) -> !c {{
                %a = gpu.subgroup_mma_load_matrix %h[%c0, %k] {{leadDimension = 32 : index, transpose}} : memref<32x32xf16, 3> -> !a
                %b = gpu.subgroup_mma_load_matrix %h[%k, %c0] {{leadDimension = 32 : index}} : memref<32x32xf16, 3> -> !b
                %next = gpu.subgroup_mma_compute %a, %b, %c {{a_transpose}} : !a, !b -> !c
                affine.yield %next : !c
              }}
              %less = gpu.subgroup_mma_elementwise subf %ones, %sum : (!c, !c) -> !c
              gpu.subgroup_mma_store_matrix %less, %y[%c0] {{leadDimension = {n} : index}} : !c, memref<?xf32>
              gpu.return
            }} }}"#
        );
        // The first factor is read by columns where they fit.
        let text = if m == 32 { text.replace(", transpose}", "}") } else { text };
        let a = |i: i64, k: i64| if m == 32 { float(i * 32 + k) } else { float(k % 16 * 32 + k / 16 * 16 + i) };
        let y = array(&[m * n], |_| 0f32);
        run(&with_block(&text, [32, 1, 1]), &[1], args![&array(&[32, 32], float), &y]);
        let expected = (0..m * n).map(|at| -(0..32).map(|k| a(at / n, k) * float(k * 32 + at % n)).sum::<f32>());
        assert_eq!(values::<f32>(&y), Vec::from_iter(expected), "{m}x{n}");
    }
}

fn branches_return_and_break() {
    // The position of the first earlier value that is greater; the thread returns if there is none.
    let body = "cf.br ^head(%c0 : index)
        ^head(%i: index):
          %more = index.cmp ult(%i, %t)
          cf.cond_br %more, ^look, ^none
        ^look:
          %w = memref.load %x[%i] : !v
          %greater = arith.cmpi sgt, %w, %v : i32
          %next = index.add %i, %c1
          cf.cond_br %greater, ^found, ^head(%next : index)
        ^unreachable:
          cf.br ^none
        ^none:
          gpu.return
        ^found:
          %at = index.castu %i : index to i32
          %key = arith.subi %v, %w : i32
          %sign = arith.constant 8 : i32
          %case = arith.shrsi %key, %sign : i32
          cf.switch %case : i32, [default: ^end(%at : i32), -1: ^end(%key : i32), -3: ^none]
        ^end(%r: i32):";
    check(&text(body, ""), [70, 1, 1], |t, _| match (0..t).find(|&i| input(i) > input(t)) {
        Some(i) if (input(t) - input(i)) >> 8 == -1 => input(t) - input(i),
        Some(i) if (input(t) - input(i)) >> 8 != -3 => i as i32,
        _ => -9,
    });
}

fn private_arrays_pass_through_helpers_and_loops() {
    let helper = "func.func @shift(%from: memref<4xi32>, %to: memref<4xi32>) {
          affine.for %i = 0 to 4 {
            %a = affine.load %from[(%i + 1) mod 4] : memref<4xi32>
            %b = affine.load %from[0] : memref<4xi32>
            %sum = arith.addi %a, %b : i32
            affine.store %sum, %to[%i] : memref<4xi32>
          }
          return
        }";
    let body = "%a = memref.alloca() : memref<4xi32>
        %b = memref.alloca() : memref<4xi32>
        %start = arith.constant dense<[1, 2, 3, 4]> : vector<4xi32>
        vector.store %start, %a[%c0] : memref<4xi32>, vector<4xi32>
        %at = index.remu %t, %c4
        %old = memref.atomic_rmw addi %v, %a[%at] : (i32, memref<4xi32>) -> i32
        %trips = index.remu %t, %c3
        %last:2 = scf.for %i = %c0 to %trips step %c1 iter_args(%p = %a, %q = %b) -> (memref<4xi32>, memref<4xi32>) {
          func.call @shift(%p, %q) : (memref<4xi32>, memref<4xi32>) -> ()
          scf.yield %q, %p : memref<4xi32>, memref<4xi32>
        }
        %r = memref.load %last#0[%c1] : memref<4xi32>";
    check(&text(body, helper), [40, 1, 1], |t, _| {
        let first: [i32; 4] = std::array::from_fn(|i| i as i32 + 1 + if i as i64 == t % 4 { input(t) } else { 0 });
        (0..t % 3).fold(first, |from, _| std::array::from_fn(|i| from[(i + 1) % 4] + from[0]))[1]
    });
    let past = "%a = memref.alloca() : memref<4xi32, 5>\nmemref.store %v, %a[%t] : memref<4xi32, 5>\n%r = arith.addi %v, %v : i32";
    let fault = fault(&with_block(&text(past, ""), [5, 1, 1]), &[1], args![&array(&[5], input), &array(&[5], input)]);
    assert!(fault.to_string().contains("the private array at"), "{fault}");
}

fn a_scope_gives_a_buffer_or_an_argument() {
    let body = "%own = memref.alloca() : memref<8xi32>
        %twice = arith.addi %v, %v : i32
        memref.store %twice, %own[%t] : memref<8xi32>
        %either = memref.alloca_scope -> !v {
          %odd = arith.trunci %v : i32 to i1
          %buffer = memref.cast %own : memref<8xi32> to !v
          %chosen = arith.select %odd, %buffer, %x : !v
          memref.alloca_scope.return %chosen : !v
        }
        %r = memref.load %either[%t] : !v";
    check(&text(body, ""), [8, 1, 1], |t, _| input(t) * (1 + input(t) % 2));
}

fn a_failed_assertion_ends_the_loops_of_its_thread() {
    let body = r#"%zero = arith.constant 0 : i32
        %end = arith.constant 9 : i32
        %r = scf.while (%i = %zero) : (i32) -> i32 {
          %more = arith.cmpi slt, %i, %end : i32
          scf.condition(%more) %i : i32
        } do {
        ^bb0(%i: i32):
          %advances = arith.cmpi sgt, %v, %zero : i32
          cf.assert %advances, "the step is positive"
          %next = arith.addi %i, %v : i32
          scf.yield %next : i32
        }"#;
    let y = array(&[3], |_| -9);
    let fault = fault(&with_block(&text(body, ""), [3, 1, 1]), &[1], args![&array(&[3], |t| 2 * t as i32), &y]);
    assert!(fault.to_string().contains("the step is positive"), "{fault}");
    assert_eq!(values::<i32>(&y), [0, 10, 12]);
}

fn what_is_unreachable_is_a_fault() {
    for op in ["ub.unreachable", "llvm.unreachable"] {
        let branch = format!("%low = index.cmp ult(%t, %c4)\ncf.cond_br %low, ^ok, ^never\n^never:\n{op}\n^ok:");
        let helper = format!("func.func @same(%t: index, %c4: index, %v: i32) -> i32 {{ {branch}\nreturn %v : i32 }}");
        for text in [
            text(&format!("{branch}\n%r = arith.ori %v, %v : i32"), ""),
            text(&format!("%r = scf.execute_region -> i32 {{ {branch}\nscf.yield %v : i32 }}"), ""),
            text("%r = func.call @same(%t, %c4, %v) : (index, index, i32) -> i32", &helper),
        ] {
            check(&text, [4, 1, 1], |t, _| input(t));
            let fault = fault(&with_block(&text, [5, 1, 1]), &[1], args![&array(&[5], input), &array(&[5], input)]);
            assert!(fault.to_string().contains(&format!("`{op}` was reached")), "{fault}");
        }
    }
}

fn atomics_of_every_kind() {
    let update = |ty: &str, statement: &str, x: &Array, y: &Array| {
        let text = format!(
            "gpu.module @m {{ gpu.func @k(%x: memref<?x{ty}>, %y: memref<1x{ty}>, %at: index) kernel {{
              %t = gpu.global_id x
              %v = memref.load %x[%t] : memref<?x{ty}>
              %old = {statement}
              gpu.return
            }} }}"
        );
        run(&with_block(&text, [9, 1, 1]), &[2], args![x, y, Scalar::index(0)]);
    };
    let rmw = |kind: &str, ty: &str| format!("memref.atomic_rmw {kind} %v, %y[%at] : ({ty}, memref<1x{ty}>) -> {ty}");
    let integer = |t| 2 * input(t) - 999;
    type Combiner = fn(i32, i32) -> i32;
    let integers: [(&str, Combiner); _] = [
        ("addi", |a, b| a + b),
        ("muli", i32::wrapping_mul),
        ("andi", |a, b| a & b),
        ("ori", |a, b| a | b),
        ("xori", |a, b| a ^ b),
        ("maxs", i32::max),
        ("mins", i32::min),
        ("maxu", |a, b| (a as u32).max(b as u32) as i32),
        ("minu", |a, b| (a as u32).min(b as u32) as i32),
    ];
    for (kind, combine) in integers {
        let y = array(&[1], |_| -77);
        update("i32", &rmw(kind, "i32"), &array(&[18], integer), &y);
        assert_eq!(values::<i32>(&y), [(0..18).map(integer).fold(-77, combine)], "{kind}");
    }
    let generic = "memref.generic_atomic_rmw %y[%at] : memref<1xf32> { ^bb0(%a: f32):
        %b = arith.subf %a, %v : f32
        memref.atomic_yield %b : f32 }";
    let float = |t: i64| [2.0, -0.5, 4.0f32][t as usize % 3];
    let floats =
        [("addf", 34.0), ("mulf", 4096.0), ("maximumf", 4.0), ("maxnumf", 4.0), ("minimumf", -0.5), ("minnumf", -0.5)];
    for (statement, expected) in
        floats.map(|(kind, it)| (rmw(kind, "f32"), it)).into_iter().chain([(generic.into(), -32.0)])
    {
        let y = array(&[1], |_| 1.0f32);
        update("f32", &statement, &array(&[18], float), &y);
        assert_eq!(values::<f32>(&y), [expected], "{statement}");
    }
}

fn the_host_is_dropped_and_names_are_kept_apart() {
    let module = |name: &str, number: i32| {
        format!(
            r#"gpu.module @{name} {{
  memref.global "private" constant @number : memref<i32> = dense<{number}>
  func.func @get() -> i32 {{
    %table = memref.get_global @number : memref<i32>
    %n = memref.load %table[] : memref<i32>
    return %n : i32
  }}
  gpu.func @main_kernel(%y: memref<4xi32>) kernel attributes {{known_block_size = array<i32: 2, 1, 1>}} {{
    %t = gpu.thread_id x
    %c4 = arith.constant 4 : index
    %bytes = gpu.dynamic_shared_memory : memref<?xi8, #gpu.address_space<workgroup>>
    %words = memref.view %bytes[%c4][] : memref<?xi8, #gpu.address_space<workgroup>> to memref<2xi32, #gpu.address_space<workgroup>>
    %n = func.call @get() : () -> i32
    memref.store %n, %words[%t] : memref<2xi32, #gpu.address_space<workgroup>>
    gpu.barrier
    %other = affine.load %words[1 - symbol(%c4) floordiv 4] : memref<2xi32, #gpu.address_space<workgroup>>
    %rank = gpu.cluster_block_id x
    %at = affine.linearize_index [%rank, %t] by (2, 2) : index
    memref.store %other, %y[%at] : memref<4xi32>
    gpu.return
  }}
}}"#
        )
    };
    let launch = |name: &str| {
        format!(
            "gpu.launch_func @{name}::@main_kernel clusters in (%n, %c1, %c1) blocks in (%c2, %c1, %c1) threads in (%c2, %c1, %c1)
             dynamic_shared_memory_size %size args(%y : memref<4xi32>)\n"
        )
    };
    let cluster = crate::harness::TARGET.limits().cluster_size.min(2);
    let names = ["main_kernel", "main_kernel_0"];
    let text = format!(
        "module attributes {{gpu.container_module}} {{ func.func @main(%y: memref<4xi32>) {{
           %c1 = arith.constant 1 : index\n%c2 = arith.constant 2 : index\n%n = arith.constant {cluster} : index
           %tensor = tensor.empty() : tensor<4xf32>
           %clone = bufferization.clone %y : memref<4xi32> to memref<4xi32>
           %complex = complex.constant [1.0 : f32, 0.0 : f32] : complex<f32>
           %size = arith.constant 12 : i32\n{}return }}\n{}\n{} }}",
        names.map(launch).concat(),
        module(names[0], 7),
        module(names[1], 8)
    );
    let module = ok(Module::load("test.mlir", text, &options()));
    for (name, number) in names.into_iter().zip([7, 8]) {
        let y = array(&[4], |_| -9);
        run(&ok(module.kernel(name)), &[cluster as u64], args![&y]);
        assert_eq!(values::<i32>(&y), Vec::from_iter((0..4).map(|i| if i < 2 * cluster { number } else { -9 })));
    }
}
