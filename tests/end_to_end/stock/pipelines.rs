//! `linalg` ops as `mlir-opt` tiles and vectorises them, on shapes that the tiles do not divide.

use std::{
    env, fs,
    io::Write,
    path::{Path, PathBuf},
    process::{Command, Stdio},
};

use mgpu::{Array, Element, Facts, Kernel, Scalar, Stage};

use super::in_both_semantics;
use crate::harness::{array, fault, noise, ok, run, values, zeros};

tests![
    element_wise,
    a_short_array_is_a_fault,
    transposes,
    reductions,
    matmuls,
    matmuls_of_tensors,
    transposed_and_batched_halves,
    longer_factors_end_with_the_others,
    shorter_factors_are_faults,
    fused_with_a_temporary
];

pub(super) const SCHEDULE: [&str; 2] = ["--transform-interpreter", "--test-transform-dialect-erase-schedule"];

#[derive(Clone, Copy)]
struct Recipe {
    name: &'static str,
    /// With `$M`, `$N` and `$K` for its extents.
    source: &'static str,
    op: &'static str,
    block_tile: &'static str,
    mapping: &'static str,
    /// With one size that is not zero.
    loop_tile: &'static str,
    vector: &'static str,
    bufferize: bool,
}

const AXPY: Recipe = Recipe {
    name: "axpy",
    source: include_str!("linalg/axpy.mlir"),
    op: "linalg.generic",
    block_tile: "[16, 32]",
    mapping: "[#gpu.block<y>, #gpu.block<x>]",
    loop_tile: "[8, 0]",
    vector: "[8, 32]",
    bufferize: false,
};

const MATMUL: Recipe = Recipe {
    name: "matmul",
    source: include_str!("linalg/matmul.mlir"),
    op: "linalg.matmul",
    block_tile: "[64, 64, 0]",
    loop_tile: "[0, 0, 32]",
    vector: "[64, 64, 32]",
    ..AXPY
};

impl Recipe {
    fn input(self, extents: [&str; 3]) -> String {
        let Self { op, block_tile, mapping, loop_tile, vector, .. } = self;
        let kernel = self.source.replace("$M", extents[0]).replace("$N", extents[1]).replace("$K", extents[2]);
        format!(
            r#"!op = !transform.any_op
{kernel}
module attributes {{transform.with_named_sequence}} {{
  transform.named_sequence @__transform_main(%root: !op) {{
    %whole = transform.structured.match ops{{["{op}"]}} in %root : (!op) -> !op
    %tile, %grid = transform.structured.tile_using_forall %whole tile_sizes {block_tile} (mapping = {mapping}) : (!op) -> (!op, !op)
    %step, %loop = transform.structured.tile_using_for %tile tile_sizes {loop_tile} : (!op) -> (!op, !op)
    transform.structured.vectorize %step vector_sizes {vector} : !op
    transform.yield
  }}
}}"#
        )
    }

    fn kernel(self, label: &str, extents: [&str; 3], cleanup: &[&str]) -> [Kernel; 2] {
        let bufferize = Vec::from_iter(self.bufferize.then_some("--one-shot-bufferize"));
        let flags = [&SCHEDULE[..], &bufferize[..], cleanup];
        in_both_semantics(&kept(&format!("{}_{label}.mlir", self.name), || {
            mlir_opt(&self.input(extents), &flags.concat())
        }))
    }

    /// As it is vectorised, with `?` extents; and with static ones, lowered masks and clean-up.
    fn kernels(self, extents: [i64; 3]) -> impl Iterator<Item = Kernel> {
        let extents = extents.map(|extent| extent.to_string());
        let cleanup = ["--lower-vector-mask", "--canonicalize", "--cse"];
        [self.kernel("raw", ["?"; 3], &[]), self.kernel("clean", extents.each_ref().map(String::as_str), &cleanup)]
            .into_iter()
            .flatten()
    }
}

/// Keeps outputs in the folder `MGPU_TEST_STOCK`, if that is set, for a machine without `mlir-opt`.
pub(super) fn kept(file: &str, make: impl FnOnce() -> String) -> String {
    let Some(path) = env::var_os("MGPU_TEST_STOCK").map(|folder| Path::new(&folder).join(file)) else { return make() };
    if !path.exists() {
        ok(fs::create_dir_all(path.parent().expect("a folder")));
        ok(fs::write(&path, make()));
    }
    ok(fs::read_to_string(path))
}

pub(super) fn mlir_opt(input: &str, flags: &[&str]) -> String {
    let program = PathBuf::from(env!("MLIR_SYS_220_PREFIX")).join("bin/mlir-opt");
    let child = Command::new(&program).args(flags).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
    let mut child = ok(child.map_err(|error| format!("{}: {error}; set MGPU_TEST_STOCK", program.display())));
    ok(child.stdin.take().expect("a pipe").write_all(input.as_bytes()));
    let output = ok(child.wait_with_output());
    assert!(output.status.success(), "mlir-opt refuses:\n{input}");
    ok(String::from_utf8(output.stdout))
}

/// Small whole numbers, so that sums are exact in any order.
fn small(number: i64) -> i8 {
    (noise(number) % 15) as i8 - 7
}

pub(super) fn float(number: i64) -> f32 {
    small(number).into()
}

fn element_wise() {
    let (m, n) = (37, 70);
    let expected: Vec<_> = (0..m * n).map(|i| 2.0 * float(i) + float(i % n + 1) + float(i + 2)).collect();
    for kernel in AXPY.kernels([m, n, 0]) {
        // One block, one for each tile, too few, and too many.
        for grid in [&[1][..], &[3, 3], &[2, 1, 2], &[5, 2, 2]] {
            let (x, bias, y) = (array(&[m, n], float), array(&[n], |j| float(j + 1)), array(&[m, n], |i| float(i + 2)));
            run(&kernel, grid, args![&x, &bias, &y]);
            assert_eq!(values::<f32>(&y), expected, "on the grid {grid:?}");
        }
    }
}

fn a_short_array_is_a_fault() {
    for kernel in AXPY.kernel("raw_for_a_fault", ["?"; 3], &[]) {
        let (x, bias, y) = (array(&[20, 40], float), array(&[40], float), array(&[19, 40], float));
        let fault = fault(&kernel, &[1], args![&x, &bias, &y]).to_string();
        assert!(fault.contains("out of bounds"), "{fault}");
    }
}

fn transposes() {
    let source = include_str!("linalg/transpose.mlir");
    let (block_tile, loop_tile, vector) = ("[8, 4, 0]", "[0, 0, 16]", "[8, 4, 16]");
    let recipe = Recipe { name: "transpose", source, op: "linalg.transpose", block_tile, loop_tile, vector, ..AXPY };
    let (m, n, k) = (5, 21, 11);
    for kernel in recipe.kernels([m, n, k]) {
        let (x, y) = (array(&[m, n, k], |i| i as f32), array(&[k, m, n], |_| -1f32));
        run(&kernel, &[2, 2], args![&x, &y]);
        assert_eq!(
            values::<f32>(&y),
            (0..k * m * n).map(|i| (i % (m * n) * k + i / (m * n)) as f32).collect::<Vec<_>>()
        );
    }
}

fn reductions() {
    let (source, mapping) = (include_str!("linalg/row_max.mlir"), "[#gpu.block<x>]");
    let (block_tile, loop_tile, vector) = ("[4, 0]", "[0, 64]", "[4, 64]");
    let recipe =
        Recipe { name: "row_max", source, op: "linalg.reduce", block_tile, mapping, loop_tile, vector, ..AXPY };
    let (m, n) = (10, 150);
    // All are negative, so that padding with zeros would show.
    let element = |i| -1.0 - (noise(i) % 10_000) as f32;
    let expected: Vec<_> = (0..m).map(|row| (row * n..(row + 1) * n).map(element).fold(f32::MIN, f32::max)).collect();
    for kernel in recipe.kernels([m, n, 0]) {
        let (x, y) = (array(&[m, n], element), array(&[m], |_| f32::MIN));
        run(&kernel, &[3], args![&x, &y]);
        assert_eq!(values::<f32>(&y), expected);
    }
}

fn product([m, n, k]: [i64; 3]) -> Vec<i32> {
    let term = |i: i64, step| i32::from(small(i / n * k + step)) * i32::from(small(step * n + i % n + 1));
    (0..m * n).map(|i| i32::from(small(i + 2)) + (0..k).map(|step| term(i, step)).sum::<i32>()).collect()
}

fn matmuls() {
    let extents @ [m, n, k] = [70, 40, 45];
    let named = Recipe { name: "contraction", vector: "[64, 64, 32] {create_named_contraction}", ..MATMUL };
    for kernel in [MATMUL.kernel("raw", ["?"; 3], &[]), named.kernel("clean", ["70", "40", "45"], &["--canonicalize"])]
        .into_iter()
        .flatten()
    {
        let (a, b) = (array(&[m, k], small), array(&[k, n], |i| small(i + 1)));
        let c = array(&[m, n], |i| i32::from(small(i + 2)));
        run(&kernel, &[2], args![&a, &b, &c]);
        assert_eq!(values::<i32>(&c), product(extents));
        assert!(ok(kernel.specialize(&Facts::default())).variant().ptx.contains("wgmma.mma_async"));
    }
}

fn matmuls_of_tensors() {
    let source = include_str!("linalg/tensor_matmul.mlir");
    let (block_tile, loop_tile, vector) = ("[16, 16, 0]", "[0, 0, 8]", "[16, 16, 8]");
    let extents @ [m, n, k] = [20, 19, 13];
    for kernel in
        (Recipe { name: "tensors", source, block_tile, loop_tile, vector, bufferize: true, ..MATMUL }).kernels(extents)
    {
        let (a, b, c) = (array(&[m, k], float), array(&[k, n], |i| float(i + 1)), array(&[m, n], |i| float(i + 2)));
        run(&kernel, &[2, 2], args![&a, &b, &c]);
        assert_eq!(values::<f32>(&c), product(extents).into_iter().map(|sum| sum as f32).collect::<Vec<_>>());
    }
}

const HALVES: Recipe = Recipe {
    name: "halves",
    source: include_str!("linalg/batch_matmul.mlir"),
    op: "linalg.batch_matmul",
    block_tile: "[1, 64, 32, 0]",
    mapping: "[#gpu.block<z>, #gpu.block<y>, #gpu.block<x>]",
    loop_tile: "[0, 0, 0, 32]",
    vector: "[1, 64, 32, 32]",
    bufferize: false,
};

/// `value` takes the coordinates.
fn halves(extents: [i64; 3], value: impl Fn([i64; 3]) -> f32) -> Array {
    let ([_, rows, columns], array) = (extents, zeros(Element::F16, &extents));
    let at = |i: i64| [i / columns / rows, i / columns % rows, i % columns];
    ok(array.fill(|i| Scalar::rounded(Element::F16, value(at(i as i64)).into())));
    array
}

fn left([batch, row, step]: [i64; 3]) -> f32 {
    float(batch << 20 | row << 10 | step)
}

fn right([batch, column, step]: [i64; 3]) -> f32 {
    float(!(batch << 20 | column << 10 | step))
}

fn batched_sum([batch, row, column]: [i64; 3], steps: i64) -> f32 {
    1.0 + (0..steps).map(|step| left([batch, row, step]) * right([batch, column, step])).sum::<f32>()
}

fn transposed_and_batched_halves() {
    let extents @ [m, n, k] = [72, 40, 56];
    let expected: Vec<_> = (0..2 * m * n).map(|i| batched_sum([i / n / m, i / n % m, i % n], k)).collect();
    for kernel in HALVES.kernels(extents) {
        let (a, b, c) = (halves([2, m, k], left), halves([2, n, k], right), array(&[2, m, n], |_| 1f32));
        run(&kernel, &[3], args![&a, &b, &c]);
        assert_eq!(values::<f32>(&c), expected);
        let typical = Facts::typical(kernel.signature());
        let said = format!("{:?}", ok(kernel.specialize(&typical)).remarks());
        assert!(!said.contains("in each trip") && !said.contains("an edge"), "{said}");
        let selected = ok(kernel.emit(&typical, Stage::Selected));
        assert!(!selected.contains("mgpu.iota"), "a mask is computed:\n{selected}");
    }
}

/// What lies past the extents that the loops take is NaN in the factors, and stays as it is in the sum.
fn longer_factors_end_with_the_others() {
    let [m, n, k] = [40, 24, 40];
    for kernel in HALVES.kernel("raw_and_longer", ["?"; 3], &[]) {
        let b = halves([2, n, 64], |at @ [batch, _, step]| if batch < 1 && step < k { right(at) } else { f32::NAN });
        let (a, c) = (halves([1, m, k], left), array(&[2, 64, 32], |_| 1f32));
        run(&kernel, &[1], args![&a, &b, &c]);
        let sum = |i: i64| if i / 32 < m && i % 32 < n { batched_sum([0, i / 32, i % 32], k) } else { 1.0 };
        assert_eq!(values::<f32>(&c), (0..2 * 64 * 32).map(sum).collect::<Vec<_>>());
    }
}

/// The last element that a trip's mask enables is reported, from the first trip that passes the end.
fn shorter_factors_are_faults() {
    for kernel in HALVES.kernel("raw_and_shorter", ["?"; 3], &[]) {
        let cases =
            [([2, 8, 40], [2, 80, 8], 63, 40), ([2, 8, 72], [2, 72, 8], 79, 72), ([1, 8, 72], [2, 80, 8], 1, 1)];
        for (b, c, index, extent) in cases {
            let (a, b, c) = (halves([2, 80, 72], left), halves(b, right), zeros(Element::F32, &c));
            let record = fault(&kernel, &[1], args![&a, &b, &c]).record;
            assert_eq!((record.index, record.extent), (index, extent));
        }
    }
}

fn fused_with_a_temporary() {
    let flags = [&SCHEDULE[..], &["--canonicalize", "--lower-vector-mask", "--one-shot-bufferize"]].concat();
    for kernel in in_both_semantics(&kept("fused.mlir", || mlir_opt(include_str!("linalg/fused.mlir"), &flags))) {
        let extents @ [m, n, k] = [20, 19, 13];
        let (a, b, c) = (array(&[m, k], float), array(&[k, n], |i| float(i + 1)), array(&[m, n], |_| f32::NAN));
        run(&kernel, &[3], args![&a, &b, &c]);
        let expected = (0..).zip(product(extents)).map(|(i, sum)| (sum - i32::from(small(i + 2))).max(0) as f32);
        assert_eq!(values::<f32>(&c), expected.collect::<Vec<_>>());
    }
}
