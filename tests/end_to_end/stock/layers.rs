//! The layers of a network in `linalg`, through both kinds of stock pipeline, on shapes that the tiles do not divide.

use mgpu::Kernel;

use super::{
    in_both_semantics,
    pipelines::{SCHEDULE, float, kept, mlir_opt},
};
use crate::harness::{array, compile, run, values};

tests![
    element_wise,
    reductions,
    batched_products,
    convolutions_of_lines,
    depthwise_convolutions,
    convolutions_of_images,
    pooling
];

struct Layer {
    name: &'static str,
    /// Of `%a`, `%b` and `%c`, which is the output.
    shapes: [&'static [i64]; 3],
    op: &'static str,
    /// The iterations of each block, and the steps from a `%tile` to vectors.
    tile: &'static str,
    vectorize: &'static str,
}

const TO_THREADS: &[&str] = &[
    "--convert-linalg-to-parallel-loops",
    "--scf-parallel-loop-tiling=parallel-loop-tile-sizes=4,3,2 no-min-max-bounds=true",
    "--gpu-map-parallel-loops",
    "--convert-parallel-loops-to-gpu",
    "--lower-affine",
    "--canonicalize",
    "--gpu-launch-sink-index-computations",
    "--gpu-kernel-outlining",
];

/// Most convolutions take no masks, so a ragged tile is cut into single steps of its first dimension.
const BY_STEPS: &str = "%step, %loop = transform.structured.tile_using_for %tile tile_sizes [1] : (!op) -> (!op, !op)
    transform.structured.vectorize %step : !op";
/// A row of the output and of the window at a time, as an op on lines. Upstream decomposes only ops on tensors.
const BY_ROWS: &str =
    "%step, %loops:2 = transform.structured.tile_using_for %tile tile_sizes [0, 1, 0, 0, 1] : (!op) -> (!op, !op, !op)
    %line = transform.structured.decompose %step : (!op) -> !op
    transform.structured.vectorize %line : !op";

impl Layer {
    fn function(&self, attributes: &str, on_tensors: bool) -> String {
        let shapes = self.shapes.map(|shape| shape.iter().map(|n| format!("{n}x")).collect::<String>() + "f32");
        let each = |line: &dyn Fn(char, &str) -> String| {
            "abc".chars().zip(&shapes).map(|(it, shape)| line(it, shape)).collect::<Vec<_>>()
        };
        let (kind, prefix) = if on_tensors { ("tensor", "m") } else { ("memref", "") };
        let mut body = self.op.to_owned();
        if on_tensors {
            let views = each(&|it, shape| {
                format!("%{it} = bufferization.to_tensor %m{it} restrict writable : memref<{shape}> to !{it}\n")
            });
            let end = format!(
                "bufferization.materialize_in_destination %r in writable %mc : (!c, memref<{}>) -> ()",
                shapes[2]
            );
            body = format!("{}%r = {body} -> !c\n{end}", views.concat());
        }
        let types = each(&|it, shape| format!("!{it} = {kind}<{shape}>\n")).concat();
        let arguments = each(&|it, shape| format!("%{prefix}{it}: memref<{shape}>")).join(", ");
        format!("{types}func.func @k({arguments}) {attributes} {{\n{body}\nreturn\n}}")
    }

    fn vectorised(&self) -> [Kernel; 2] {
        let Self { name, op, tile, vectorize, .. } = self;
        let input = format!(
            r#"!op = !transform.any_op
{}
module attributes {{transform.with_named_sequence}} {{
  transform.named_sequence @__transform_main(%root: !op) {{
    %whole = transform.structured.match ops{{["{}"]}} in %root : (!op) -> !op
    %tile, %grid = transform.structured.tile_using_forall %whole tile_sizes {tile} : (!op) -> (!op, !op)
    {vectorize}
    transform.yield
  }}
}}"#,
            self.function(r#"attributes {mgpu.semantics = "warpgroup"}"#, *vectorize == BY_ROWS),
            op.split(' ').next().expect("a name"),
        );
        in_both_semantics(&kept(&format!("{name}_vectors.mlir"), || {
            mlir_opt(&input, &[&SCHEDULE[..], &["--one-shot-bufferize", "--canonicalize", "--cse"]].concat())
        }))
    }

    /// `expected` gives an element of the output from its position, its old value and the two inputs.
    fn check(&self, expected: impl Fn(&[i64], f32, &dyn Fn(usize, &[i64]) -> f32) -> f32) {
        let element = |which: usize, at: &[i64]| {
            float(at.iter().zip(self.shapes[which]).fold(0, |number, (i, n)| number * n + i) + 1000 * which as i64)
        };
        let output = self.shapes[2];
        let position = |number: i64| {
            Vec::from_iter((0..output.len()).map(|d| number / output[d + 1..].iter().product::<i64>() % output[d]))
        };
        let expected = Vec::from_iter(
            (0..output.iter().product()).map(position).map(|at| expected(&at, element(2, &at), &element)),
        );
        let launch = |kernel: &Kernel, grid: &[u64], order: &[usize]| {
            let arrays = [0, 1, 2].map(|which| array(self.shapes[which], |i| float(i + 1000 * which as i64)));
            run(kernel, grid, &Vec::from_iter(order.iter().map(|&which| (&arrays[which]).into())));
            assert_eq!(values::<f32>(&arrays[2]), expected, "on the grid {grid:?}");
        };
        self.vectorised().iter().for_each(|kernel| launch(kernel, &[3], &[0, 1, 2]));

        let outlined = kept(&format!("{}_threads.mlir", self.name), || mlir_opt(&self.function("", false), TO_THREADS));
        let line = outlined.lines().find(|line| line.contains("gpu.launch_func")).expect("a launch");
        let list = |head: &str| line.split_once(head).expect(head).1.split(')').next().expect("a list").split(", ");
        let grid = list("blocks in (")
            .map(|name| name[2..].split('_').next().and_then(|n| n.parse().ok()).expect("a constant"));
        let order = list("args(").map(|name| usize::from(name.as_bytes()[4] - b'0'));
        launch(&compile(&outlined), &Vec::from_iter(grid), &Vec::from_iter(order));
    }
}

fn element_wise() {
    let op = "linalg.max ins(%a, %b : !a, !b) outs(%c : !c)";
    let vectorize = "transform.structured.vectorize %tile vector_sizes [8, 16] : !op";
    Layer { name: "max", shapes: [&[13, 37]; 3], op, tile: "[8, 16]", vectorize }
        .check(|at, _, x| x(0, at).max(x(1, at)));
}

fn reductions() {
    let op = "linalg.reduce { arith.addf } ins(%a : !a) outs(%c : !c) dimensions = [1]";
    let vectorize =
        "%step, %loop = transform.structured.tile_using_for %tile tile_sizes [0, 8, 0] : (!op) -> (!op, !op)
        transform.structured.vectorize %step vector_sizes [4, 8, 4] : !op";
    Layer { name: "reduce", shapes: [&[7, 19, 5], &[1], &[7, 5]], op, tile: "[4, 0, 4]", vectorize }
        .check(|at, old, x| old + (0..19).map(|k| x(0, &[at[0], k, at[1]])).sum::<f32>());
}

fn batched_products() {
    let op = "linalg.batch_matmul ins(%a, %b : !a, !b) outs(%c : !c)";
    let vectorize =
        "%step, %loop = transform.structured.tile_using_for %tile tile_sizes [0, 0, 0, 4] : (!op) -> (!op, !op)
        transform.structured.vectorize %step vector_sizes [2, 8, 8, 4] : !op";
    Layer { name: "batch", shapes: [&[3, 10, 7], &[3, 7, 9], &[3, 10, 9]], op, tile: "[2, 8, 8]", vectorize }
        .check(|at, old, x| old + (0..7).map(|k| x(0, &[at[0], at[1], k]) * x(1, &[at[0], k, at[2]])).sum::<f32>());
}

fn convolutions_of_lines() {
    let op = "linalg.conv_1d ins(%a, %b : !a, !b) outs(%c : !c)";
    let vectorize = BY_STEPS;
    Layer { name: "conv_1d", shapes: [&[39], &[3], &[37]], op, tile: "[16]", vectorize }
        .check(|at, old, x| old + (0..3).map(|k| x(0, &[at[0] + k]) * x(1, &[k])).sum::<f32>());
}

fn depthwise_convolutions() {
    let op = "linalg.depthwise_conv_1d_nwc_wc ins(%a, %b : !a, !b) outs(%c : !c)";
    let vectorize = "transform.structured.vectorize %tile vector_sizes [1, 7, 8, 3] : !op";
    Layer { name: "depthwise", shapes: [&[2, 9, 11], &[3, 11], &[2, 7, 11]], op, tile: "[1, 0, 8]", vectorize }
        .check(|at, old, x| old + (0..3).map(|k| x(0, &[at[0], at[1] + k, at[2]]) * x(1, &[k, at[2]])).sum::<f32>());
}

fn convolutions_of_images() {
    let op = "linalg.conv_2d_nhwc_hwcf {strides = dense<2> : tensor<2xi64>} ins(%a, %b : !a, !b) outs(%c : !c)";
    let vectorize = BY_ROWS;
    let window = || (0..3).flat_map(|i| (0..2).flat_map(move |j| (0..3).map(move |c| [i, j, c])));
    Layer { name: "conv_2d", shapes: [&[2, 11, 10, 3], &[3, 2, 3, 5], &[2, 5, 5, 5]], op, tile: "[1, 2]", vectorize }
        .check(|at, old, x| {
            old + window()
                .map(|[i, j, c]| x(0, &[at[0], 2 * at[1] + i, 2 * at[2] + j, c]) * x(1, &[i, j, c, at[3]]))
                .sum::<f32>()
        });
}

fn pooling() {
    let op = "linalg.pooling_nhwc_max {strides = dense<2> : tensor<2xi64>} ins(%a, %b : !a, !b) outs(%c : !c)";
    Layer { name: "pool", shapes: [&[2, 11, 7, 5], &[3, 3], &[2, 5, 3, 5]], op, tile: "[1, 2]", vectorize: BY_ROWS }
        .check(|at, old, x| {
            (0..9).map(|k| x(0, &[at[0], 2 * at[1] + k / 3, 2 * at[2] + k % 3, at[3]])).fold(old, f32::max)
        });
}
