//! The kernels of `examples/`, and of the op table.

use mgpu::{Device, Element, Facts, Module, Options, Scalar, Target};

use crate::harness::{DEVICE, TARGET, array, compile, fault, noise, ok, run, values, zeros};

tests![
    the_tutorial_shows_the_code_that_runs,
    every_other_takes_any_length_and_alignment,
    every_other_faults_in_a_block_too_many,
    row_sum_does_not_wrap,
    matmul_takes_any_shape_on_every_target,
    warp_max_is_signed,
    reverse_bits_stops_at_the_end;
    hopper: the_example_of_every_op_compiles;
    gpu: row_sum_reaches_past_four_gibibytes,
];

pub const EVERY_OTHER: &str = include_str!("../../examples/every_other.mlir");
pub const ROW_SUM: &str = include_str!("../../examples/row_sum.mlir");
const MATMUL: &str = include_str!("../../examples/matmul.mlir");
pub const WARP_MAX: &str = include_str!("../../examples/warp_max.mlir");
pub const REVERSE_BITS: &str = include_str!("../../examples/reverse_bits.mlir");

fn the_example_of_every_op_compiles() {
    for spec in mgpu_dialect::ops::TABLE {
        let kernel = compile(spec.example);
        for facts in [Facts::default(), Facts::typical(kernel.signature())] {
            assert!(ok(kernel.specialize(&facts)).variant().ptx.contains(".entry"), "{}", spec.name);
        }
    }
}

fn the_tutorial_shows_the_code_that_runs() {
    let blocks: Vec<_> = include_str!("../../docs/tutorial-rust.md").split("```rust\n").skip(1).collect();
    assert!(!blocks.is_empty());
    for (code, _) in blocks.iter().map(|block| block.split_once("```").expect("a closed block")) {
        assert!(include_str!("../../examples/tutorial.rs").contains(code), "the example lacks:\n{code}");
    }
}

fn every_other_takes_any_length_and_alignment() {
    let kernel = compile(EVERY_OTHER);
    for length in [1, 7, 2047, 2048, 4099] {
        let (x, half) = (array(&[length], |n| n as f32), (length + 1) / 2);
        let whole = array(&[half + 1], |_| -1f32);
        let y = ok(whole.view(0, &[half], &[1]));
        run(&kernel, &[(half as u64).div_ceil(1024)], args![&x, &y]);
        let expected: Vec<_> = (0..half).map(|n| 2.0 * n as f32).chain([-1.0]).collect();
        assert_eq!(values::<f32>(&whole), expected, "length {length}");
    }
    let (x, y) = (ok(array(&[3001], |n| n as f32).view(1, &[3000], &[1])), zeros(Element::F32, &[1500]));
    run(&kernel, &[2], args![&x, &y]);
    assert_eq!(values::<f32>(&y), (0..1500).map(|n| (2 * n + 1) as f32).collect::<Vec<_>>());
}

fn every_other_faults_in_a_block_too_many() {
    let (x, y) = (array(&[2000], |n| n as f32), zeros(Element::F32, &[1000]));
    let fault = fault(&compile(EVERY_OTHER), &[2], args![&x, &y]);
    assert_eq!((fault.record.block, fault.record.index, fault.record.extent), ([1, 0, 0], 1, 1000), "{fault}");
    assert_eq!(values::<f32>(&y)[999], 1998.0);
}

fn row_sum_does_not_wrap() {
    let x = array(&[5, 4096], |n| [i8::MIN, i8::MAX].get(n as usize / 4096).copied().unwrap_or(noise(n) as i8));
    let y = zeros(Element::I64, &[5]);
    run(&compile(ROW_SUM), &[5], args![&x, &y]);
    let sum = |row: &[i8]| row.iter().map(|&byte| i64::from(byte)).sum();
    assert_eq!(values::<i64>(&y), values(&x).chunks(4096).map(sum).collect::<Vec<i64>>());
}

fn row_sum_reaches_past_four_gibibytes() {
    const ROWS: i64 = (1 << 20) + 2;
    let (x, y) = (zeros(Element::I8, &[ROWS, 4096]), zeros(Element::I64, &[ROWS]));
    ok(ok(x.view((ROWS - 1) * 4096, &[4096], &[1])).set_bytes(&[3; 4096]));
    run(&compile(ROW_SUM), &[ROWS as u64], args![&x, &y]);
    let filled: Vec<_> = (0..).zip(values::<i64>(&y)).filter(|&(_, sum)| sum != 0).collect();
    assert_eq!(filled, [(ROWS - 1, 3 * 4096)]);
}

fn matmul_takes_any_shape_on_every_target() {
    // Sums of these are exact.
    let number = |position: i64| (noise(position) % 9) as f32 - 4.0;
    let factor = |extents: [i64; 2], first: i64| {
        let matrix = zeros(Element::F16, &extents);
        ok(matrix.fill(|position| Scalar::rounded(Element::F16, number(first + position as i64).into())));
        matrix
    };
    // More steps than stages, with ragged edges; rows that TMA cannot take; and no steps.
    let shapes = [[130, 136, 264], [9, 5, 67], [8, 8, 0]];
    let runs = shapes.map(|shape| (*DEVICE, *TARGET, shape)).into_iter();
    for (device, target, [m, n, k]) in runs.chain(Target::ALL.map(|target| (Device::Sim, target, [70, 24, 264]))) {
        let kernel = ok(ok(Module::load("matmul.mlir", MATMUL, &Options::default().with_target(target))).only_kernel());
        let (grid, c) = ([m, n].map(|extent| (extent as u64).div_ceil(128)), array(&[m, n], |_| f32::NAN));
        ok(kernel.run(device, &grid, args![&factor([m, k], 0), &factor([k, n], m * k), &c]));
        let sum = |i: i64| (0..k).map(|l| number(i / n * k + l) * number(m * k + l * n + i % n)).sum::<f32>();
        assert_eq!(values::<f32>(&c), (0..m * n).map(sum).collect::<Vec<_>>(), "{m} x {n} x {k} on {target}");
    }
}

fn warp_max_is_signed() {
    let x = array(&[4, 32], |n| if n < 32 { -5 - n as i16 } else { noise(n) as i16 });
    let y = zeros(Element::I16, &[4]);
    run(&compile(WARP_MAX), &[4], args![&x, &y]);
    let expected: Vec<i16> = values(&x).chunks(32).filter_map(|row| row.iter().copied().max()).collect();
    assert_eq!(values::<i16>(&y), expected);
}

fn reverse_bits_stops_at_the_end() {
    let whole = array(&[302], |n| noise(n) as u32);
    let mut expected = values::<u32>(&whole);
    expected[..301].iter_mut().for_each(|word| *word = word.reverse_bits());
    run(&compile(REVERSE_BITS), &[2], args![&ok(whole.view(0, &[301], &[1]))]);
    assert_eq!(values::<u32>(&whole), expected);
}
