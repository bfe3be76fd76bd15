//! The positions of `gpu.func` kernels, which the compiler narrows to 32 bits and checks in front of their loops.

use mgpu::Scalar;

use super::outlined::{check, input, text, with_block};
use crate::harness::{array, fault, ok, run, try_run, values};

tests![
    checks_in_front_of_loops_miss_no_fault,
    positions_of_32_bits_miss_no_fault,
    loops_start_at_each_thread,
    threads_at_an_edge_keep_their_tests,
];

fn checks_in_front_of_loops_miss_no_fault() {
    let kernel = with_block(
        "gpu.module @m { gpu.func @k(%x: memref<?xi32>, %y: memref<2xi32>, %start: index, %end: index, %shift: index) kernel {
          %t = gpu.thread_id x
          %zero = arith.constant 0 : i32
          %c3 = index.constant 3
          %sum = scf.for %i = %start to %end step %c3 iter_args(%outer = %zero) -> i32 {
            %inner = affine.for %j = 0 to 2 iter_args(%s = %outer) -> i32 {
              %at = affine.apply affine_map<(i, j)[s, t] -> (2 * i - j + s + t)>(%i, %j)[%shift, %t]
              %v = memref.load %x[%at] : memref<?xi32>
              %next = arith.addi %s, %v : i32
              affine.yield %next : i32
            }
            scf.yield %inner : i32
          }
          memref.store %sum, %y[%t] : memref<2xi32>
          gpu.return
        } }",
        [2, 1, 1],
    );
    let half = i64::MIN / 2;
    for [start, end, shift] in
        [[0, 7, 1], [0, 9, 1], [0, 10, 1], [0, 7, 0], [0, 7, 2], [-3, 4, 7], [5, 5, 99], [half, half + 4, i64::MIN + 1]]
    {
        let positions = |t: i64| {
            (start..end).step_by(3).flat_map(move |i| [0, 1].map(|j| i.wrapping_mul(2).wrapping_add(shift) - j + t))
        };
        let y = array(&[2], |_| -9);
        let ended = try_run(
            &kernel,
            &[1],
            args![&array(&[15], input), &y, Scalar::index(start), Scalar::index(end), Scalar::index(shift)],
        );
        let is_inside = |at: &i64| (0..15).contains(at);
        assert_eq!(
            ended.is_ok(),
            (0..2).flat_map(positions).all(|at| is_inside(&at)),
            "from {start} to {end}, plus {shift}"
        );
        assert_eq!(values::<i32>(&y), [0, 1].map(|t| positions(t).filter(is_inside).map(input).sum::<i32>()));
    }
}

fn positions_of_32_bits_miss_no_fault() {
    for test in ["slt", "ult"] {
        let text = format!(
            "!x = memref<?xi32, strided<[?]>>
            gpu.module @m {{ gpu.func @k(%x: !x, %y: memref<?xi32>, %shift: index) kernel {{
              %t = gpu.thread_id x
              %c0 = index.constant 0
              %i = index.add %t, %shift
              %n = memref.dim %y, %c0 : memref<?xi32>
              %inside = index.cmp {test}(%i, %n)
              scf.if %inside {{
                %a = memref.load %x[%t] : !x
                %b = memref.load %x[%i] : !x
                %c2 = index.constant 2
                %far = index.add %i, %c2
                %c = memref.load %x[%far] : !x
                %ab = arith.addi %a, %b : i32
                %sum = arith.addi %ab, %c : i32
                memref.store %sum, %y[%t] : memref<?xi32>
              }}
              gpu.return
            }} }}"
        );
        let kernel = with_block(&text, [4, 1, 1]);
        for (length, shift) in [(6, 0), (5, 0), (6, 1), (5, 2), (6, -1), (6, 1 << 32), (6, -1 << 32)] {
            let runs = |t: i64| t + shift < 4 && (test == "slt" || t + shift >= 0);
            let positions = |t: i64| [t, t + shift, t + shift + 2];
            let is_inside = |at: &i64| (0..length).contains(at);
            // Every other element, from the end.
            let x = ok(array(&[12], input).view(11, &[length], &[-2]));
            let y = array(&[4], |_| -9);
            let ended = try_run(&kernel, &[1], args![&x, &y, Scalar::index(shift)]);
            let all_inside = (0..4).filter(|&t| runs(t)).flat_map(positions).all(|at| is_inside(&at));
            let sum = |t| positions(t).into_iter().filter(is_inside).map(|at| input(11 - 2 * at)).sum();
            let expected = Vec::from_iter((0..4).map(|t| if runs(t) { sum(t) } else { -9 }));
            assert_eq!((ended.is_ok(), values::<i32>(&y)), (all_inside, expected), "{test}, {length}, {shift}");
        }
    }
}

/// Some threads start past the end, and the first ones below zero.
fn loops_start_at_each_thread() {
    let body = "%first = index.sub %t, %c4
        %end = index.constant 41
        %sum = scf.for %j = %first to %end step %c3 iter_args(%s = %c0) -> index {
          %next = index.add %s, %j
          scf.yield %next : index
        }
        %r = index.casts %sum : index to i32";
    check(&text(body, ""), [64, 1, 1], |t, _| (t as i32 - 4..41).step_by(3).sum());
    // A position that the counter may take past 32 bits.
    let body = "%n = memref.dim %x, %c0 : !v
        %r = scf.for %j = %t to %n step %c3 iter_args(%s = %v) -> i32 {
          %at = affine.linearize_index [%j, %t] by (4) : index
          %inside = index.cmp slt(%at, %n)
          %next = scf.if %inside -> i32 {
            %more = memref.load %x[%at] : !v
            %sum = arith.addi %s, %more : i32
            scf.yield %sum : i32
          } else { scf.yield %s : i32 }
          scf.yield %next : i32
        }";
    check(&text(body, ""), [64, 1, 1], |t, n| {
        input(t) + (t..n).step_by(3).map(|j| j * 4 + t).filter(|&at| at < n).map(input).sum::<i32>()
    });
}

fn threads_at_an_edge_keep_their_tests() {
    let kernel = with_block(include_str!("../../../examples/outlined/transpose.mlir"), [32, 8, 1]);
    let (x, y) = (array(&[45, 70], |at| at as f32), array(&[70, 45], |_| -9f32));
    run(&kernel, &[3, 2], args![&x, &y]);
    assert_eq!(values::<f32>(&y), Vec::from_iter((0..70 * 45).map(|at| (at % 45 * 70 + at / 45) as f32)));
    let fault = fault(&kernel, &[3, 2], args![&x, &array(&[69, 45], |_| -9f32)]);
    assert!(fault.to_string().contains("argument 1"), "{fault}");
}
