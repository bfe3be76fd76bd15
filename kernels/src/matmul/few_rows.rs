//! A product of a few rows by weights that run along K, where the tensor cores cannot take those: they are `f32`, or TMA
//! cannot load them. Its results are too few to share among the lanes, so those share K, and each weight goes straight from
//! memory into the one lane that needs it.

use mgpu::Element::{BF16, F16, F32};
use mgpu::builder::*;

use super::config::{CONSUMERS, TILE_K, TILE_M, TILE_N};
use super::cost::Problem;
use super::epilogue::Formula;
use super::factor::Path;
use super::operands::{Operands, Role};
use super::order::{Tile, position};
use super::step::Kind;
use super::strategy::{BLOCKS, REPACK, SPLIT_K, STREAM_K};
use crate::Error;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{WARPGROUP_LANES, block_kernel, power_of_two, tiles};
use crate::view::View;

const MOST_ROWS: i64 = 4;
/// With more rows of 16 bits, it pays to copy the weights for the tensor cores.
const MOST_NARROW_ROWS: i64 = 2;
const COLUMNS: i64 = 4;
/// The elements of the widest access to `f32`.
const RUN: i64 = 4;
/// Where blocks are few, a split along K is faster than this many steps.
const MOST_STEPS: i64 = 16;

#[derive(PartialEq, Eq, Hash)]
struct FewRows {
    formula: Formula,
    rows: i64,
    /// The runs of a lane in each step.
    runs: i64,
}

/// Other kernels add in another order, so a call that must be `deterministic` keeps to those.
pub(super) fn suits(request: &Request<'_>, problem: &Problem) -> bool {
    let ([m, n, k], [_, weights]) = (problem.extents, problem.factors);
    let blocks = tiles(n, COLUMNS).saturating_mul(problem.batch);
    let is_pinned = [&TILE_M, &TILE_N, &TILE_K, &CONSUMERS, &BLOCKS, &REPACK, &SPLIT_K, &STREAM_K]
        .iter()
        .any(|it| request.integer(it).is_some());
    let most_rows = match problem.footprint.factor {
        F32 => MOST_ROWS,
        F16 | BF16 if weights.path > Path::Straddling => MOST_NARROW_ROWS,
        _ => 0,
    };
    problem.kind == Kind::Plain
        && (1..=most_rows).contains(&m)
        && weights.runs_along_k
        && weights.path < Path::Scattered
        && k >= WARPGROUP_LANES
        && (1..=i32::MAX.into()).contains(&blocks)
        && (blocks >= problem.multiprocessors.into() || k <= MOST_STEPS * RUN * WARPGROUP_LANES)
        && !is_pinned
        && !request.is_deterministic()
}

pub(super) fn plan(request: &mut Request<'_>, problem: &Problem, operands: &Operands<View>) -> Result<(), Error> {
    let ([m, n, k], (formula, views)) = (problem.extents, Formula::of(request, problem.kind, operands, &[], |_| true));
    let runs = if k > RUN * WARPGROUP_LANES && !problem.footprint.gated { 2 } else { 1 };
    request.launch(
        FewRows { formula, rows: power_of_two(m), runs },
        [tiles(n, COLUMNS) * problem.batch, 1, 1],
        views,
        &[],
    )
}

impl Recipe for FewRows {
    fn build(&self) -> Builder {
        let b = block_kernel("matmul_of_few_rows", 1);
        let product = self.formula.declare_arrays(&b);
        let (operands, depth) = (product.operands, RUN * WARPGROUP_LANES);
        let (a, out, shape @ [rows, columns]) = (operands[Role::A], operands[Role::Out], [self.rows, COLUMNS]);
        let (batch, column) = position(&out.batch_extents(), b.block_id(Axis::X), out.extent(1).div_ceil(columns));
        let tile = Tile { batch, corner: [b.constant(Element::Index, 0), column * columns], shape };
        let finish = self.formula.epilogue(product).begin(&tile);

        let seconds = Vec::from_iter([Role::B, Role::Gate].into_iter().filter_map(|role| operands.get(role)));
        let zeros = vec![b.full(F32, &[columns, depth], 0); seconds.len() * rows as usize];
        let sums = b.fold(steps(0, a.extent(1), self.runs * depth), zeros, |first, mut sums: Vec<_>| {
            for along in (0..self.runs).map(|run| slice(first + run * depth, 1, depth)) {
                for (second, sums) in seconds.iter().zip(sums.chunks_mut(rows as usize)) {
                    let weights = second.transposed().load(&tile.batch, [tile.place()[1], along]).cast(F32);
                    for (row, sum) in (0i64..).zip(sums) {
                        *sum = weights.mul_add(a.load(&tile.batch, [at(row), along]).cast(F32), *sum);
                    }
                }
            }
            sums
        });
        let total = |rows: &[_]| b.concat(rows, 0).sum(1).reshape(&tile.shape);
        tile.store(out, finish(sums.chunks(rows as usize).map(total).collect()));
        b
    }
}
