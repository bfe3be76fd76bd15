//! The products of the registry.

use mgpu::Element::{self, BF16, F8E4M3, F8E5M2, F8E8M0, F16, F32, I8, I32, I64};
use mgpu::artifact::Shape;

use super::activation::{ACTIVATION, Activation};
use super::batch::{Shapes, result_shape};
use super::config::*;
use super::operands::{Operands, Role};
use super::product;
use super::step::{Kind, MX_GROUP, SCALE_BLOCK};
use super::strategy::{BLOCKS, REPACK, SPLIT_K, STREAM_K};
use crate::clear::{self, CLEAR_OUT};
use crate::entry::{WORKSPACE, input, output, replaceable};
use crate::error::require;
use crate::option::DTYPE;
use crate::outputs::Extents;
use crate::request::Request;
use crate::tiling::tiles;
use crate::view::{UNIT, View};
use crate::{ArraySpec, Domain, Entry, Error, OptionSpec};

pub(crate) const ENTRIES: &[&Entry] = &[&MATMUL, &SCALED_MATMUL, &INT4_MATMUL, &MXFP4_MATMUL, &GROUPED_MATMUL];

const HALVES: &[Element] = &[F16, BF16];
const RESULTS: &[Element] = &[F16, BF16, F32];
const BIAS: ArraySpec = input("bias").or_nothing();
const RESIDUAL: ArraySpec = replaceable("residual").or_nothing();
const OUT: ArraySpec =
    output("out", |inputs| Ok((inputs.element(0).map(|it| if it == I8 { I32 } else { it })?, result_shape(inputs)?)));

static TF32: OptionSpec = OptionSpec {
    name: "tf32",
    summary: "1 rounds f32 factors to tf32, for the tensor cores; without this they keep all their bits",
    domain: Domain::Integers(0, 1),
};
static FAST_ACCUMULATION: OptionSpec = OptionSpec {
    name: "fast_accumulation",
    summary: "1 keeps sums in about 14 bits for all of K; without this they move into f32 at least every 128 of K",
    domain: Domain::Integers(0, 1),
};
static GROUP_SIZE: OptionSpec = OptionSpec {
    name: "group_size",
    summary: "the rows of weights that share a row of scales, a multiple of 32; 128 without this",
    domain: Domain::Integers(32, 1 << 30),
};

macro_rules! options {
    ($($own:ident),*) => {
        &[$(&$own,)* &ACTIVATION, &DTYPE, &TILE_M, &TILE_N, &TILE_K, &STAGES, &CONSUMERS, &CLUSTER, &SIDE_BY_SIDE, &BAND, &PING_PONG, &EARLY_LAUNCH, &BLOCKS, &REPACK]
    };
}

pub(crate) static MATMUL: Entry = Entry {
    name: "matmul",
    summary: "out = activation(a @ b + bias) + residual, or activation(a @ gate) * (a @ b) + residual, with NumPy's \
              batches; f16, bf16 and f32 are summed in f32, and i8 in i32",
    arrays: &[input("a"), input("b"), OUT, BIAS, RESIDUAL, input("gate").or_nothing(), WORKSPACE],
    options: options![TF32, TRANSPOSED, SPLIT_K, STREAM_K],
    plan: |request| {
        let ([a, b], gate, is_tf32) = (request.views(), request.view(5), request.integer(&TF32) == Some(1));
        require!(!is_tf32 || a.element == F32, "`tf32` is for factors of f32, and `a` holds {}", a.element);
        a.require_element(&[F16, BF16, F32, I8]).and(b.require_element(&[a.element]))?;
        let shapes = Shapes::of(&a, &b)?;
        let mut operands = operands(request, &shapes, [a, shapes.second(&b, shapes.k)?], 2)?;
        if let Some(gate) = gate {
            require!(a.element != I8, "`gate` is given for i8 factors; expected floats");
            require!(operands.get(Role::Bias).is_none(), "`gate` and `bias` are both given; expected one of them");
            gate.require_element(&[a.element]).and(gate.require_shape(b.extents()))?;
            operands = operands.with(Role::Gate, Some(shapes.second(&gate, shapes.k)?));
        }
        product::plan(request, if is_tf32 { Kind::Tf32 } else { Kind::Plain }, shapes.align(operands, true)?, &[])
    },
};

pub(crate) static SCALED_MATMUL: Entry = Entry {
    name: "scaled_matmul",
    summary: "out = activation((a * scale_a) @ (b * scale_b) + bias) + residual, for fp8; a scale is for a whole \
              factor, for each row of a or column of b, or for blocks of 128",
    arrays: &[
        input("a"),
        input("b"),
        input("scale_a").or_number(),
        input("scale_b").or_number(),
        output("out", |inputs| Ok((BF16, result_shape(inputs)?))),
        BIAS,
        RESIDUAL,
        WORKSPACE,
    ],
    options: options![FAST_ACCUMULATION, TRANSPOSED, SPLIT_K, STREAM_K],
    plan: |request| {
        let factors @ [a, b] = request.views();
        a.require_element(&[F8E4M3, F8E5M2]).and(b.require_element(&[F8E4M3, F8E5M2]))?;
        let shapes = Shapes::of(&a, &b)?;
        let mut operands = operands(request, &shapes, [a, shapes.second(&b, shapes.k)?], 4)?;
        let (mut numbers, mut blocked) = (Vec::new(), [false; 2]);
        for (side, role) in [Role::ScaleA, Role::ScaleB].into_iter().enumerate() {
            numbers.extend(request.number(2 + side, F32)?);
            let Some(scale) = request.view(2 + side) else { continue };
            let matrices;
            (matrices, blocked[side]) = scales(scale, factors[side].rank(), side, &shapes)?;
            operands = operands.with(role, Some(matrices));
        }
        let kind = Kind::Fp8 { fast_accumulation: request.integer(&FAST_ACCUMULATION) == Some(1), blocked };
        product::plan(request, kind, shapes.align(operands, !blocked[0])?, &numbers)
    },
};

pub(crate) static INT4_MATMUL: Entry = Entry {
    name: "int4_matmul",
    summary: "out = activation(a @ (w * scales) + bias) + residual, where row i of the i8 weights holds rows 2i and \
              2i + 1 of the signed 4-bit w in its low and high halves, and scales has a row for each group of rows of w",
    arrays: &[input("a"), input("weights"), input("scales"), OUT, BIAS, RESIDUAL, WORKSPACE],
    options: options![GROUP_SIZE, SPLIT_K, STREAM_K],
    plan: |request| {
        let group_size = request.integer(&GROUP_SIZE).unwrap_or(128);
        require!(group_size % 32 == 0, "`group_size` is {group_size}; expected a multiple of 32");
        plan_packed(request, Kind::Int4 { group_size }, group_size, &[request.array(0).element])
    },
};

pub(crate) static MXFP4_MATMUL: Entry = Entry {
    name: "mxfp4_matmul",
    summary: "out = activation(a @ (w * scales) + bias) + residual, where row i of the i8 weights holds rows 2i and \
              2i + 1 of the e2m1 w in its low and high halves, and the e8m0 scales have a row for each 32 rows of w",
    arrays: &[input("a"), input("weights"), input("scales"), OUT, BIAS, RESIDUAL, WORKSPACE],
    options: options![SPLIT_K, STREAM_K],
    plan: |request| plan_packed(request, Kind::Mxfp4, MX_GROUP, &[F8E8M0, I8]),
};

pub(crate) static GROUPED_MATMUL: Entry = Entry {
    name: "grouped_matmul",
    summary: "out[rows] = activation(a[rows] @ b[g]) for the rows from ends[g - 1], or 0, up to ends[g]; groups may be \
              empty, and rows after the last are left as they are, or are 0 in a new out",
    arrays: &[
        input("a"),
        input("b"),
        input("ends"),
        output("out", |inputs| {
            let shape = [inputs.shape_of_rank(0, 2, 2)?[0], inputs.shape_of_rank(1, 3, 3)?[2]];
            Ok((inputs.element(0)?, Extents::from_slice(&shape)))
        })
        .cleared_by(&CLEAR_OUT),
        WORKSPACE,
    ],
    options: options![CLEAR_OUT],
    plan: |request| {
        let [a, b, ends, out] = request.views();
        a.require_rank(2, 2).and(out.require_rank(2, 2))?;
        let [m, k, n] = [a.extents()[0], a.extents()[1], out.extents()[1]];
        out.require_element(RESULTS).and(out.require_shape(&[m, n]))?;
        a.require_element(HALVES)?;
        ends.require_element(&[I32, I64]).and(ends.require_rank(1, 1))?;
        b.require_element(&[a.element]).and(b.require_shape(&[ends.extents()[0], k, n]))?;
        product::plan(request, Kind::Grouped, Operands::new(a, b, out).with(Role::Ends, Some(ends)), &[])?;
        clear::plan(request, out.with_dims([out.dim(0), UNIT, out.dim(1)]), ends)
    },
};

/// The factors, with `out` at `position` in the call, and the bias and the residual that follow it.
fn operands(
    request: &Request<'_>,
    shapes: &Shapes,
    [a, b]: [View; 2],
    position: usize,
) -> Result<Operands<View>, Error> {
    let (out, [bias, residual]) = (request.array(position), [1, 2].map(|after| request.view(position + after)));
    let results = if a.element == I8 { &[I32] } else { RESULTS };
    [out].iter().chain(&bias).chain(&residual).try_for_each(|view| view.require_element(results))?;
    out.require_shape(&shapes.result())?;
    bias.map_or(Ok(()), |bias| bias.require_shape(&[shapes.n]))?;
    let suits = a.element != I8 || Activation::of(request).suits_integers();
    require!(suits, "this `activation` needs floats; expected none or relu for i8 factors");
    let residual = residual.map(|residual| shapes.like_result(&residual)).transpose()?;
    Ok(Operands::new(a, b, shapes.like_result(&out)?).with(Role::Bias, bias).with(Role::Residual, residual))
}

/// The scales of the factor on `side`, which has `rank` dimensions, as matrices. It also tells whether one is for a block
/// of the result's rows or columns.
fn scales(scale: View, rank: usize, side: usize, shapes: &Shapes) -> Result<(View, bool), Error> {
    scale.require_element(&[F32])?;
    if scale.extents().iter().all(|&extent| extent == 1) {
        return Ok((scale.with_dims([UNIT; 2]), false));
    }
    // Without K, it has the shape that `quantize_fp8` gives. A vector has only K.
    let last = scale.with_dims(scale.dims().chain([UNIT]));
    let matrices = match (scale.rank() < rank, side == 0) {
        (true, true) => last,
        (true, false) => last.moved(scale.rank(), scale.rank() - 1),
        (false, false) if rank == 1 => last,
        (false, _) => scale.with_rank_at_least(2),
    };
    let [own, depth] = [2 - side, 1 + side].map(|back| matrices.dim(matrices.rank() - back).0);
    let (extent, lines) = if side == 0 { (shapes.m, "rows") } else { (shapes.n, "columns") };
    let [blocks, steps] = [extent, shapes.k].map(|extent| tiles(extent, SCALE_BLOCK));
    require!(
        scale.rank() <= rank && [1, extent, blocks].contains(&own) && [1, steps].contains(&depth),
        "`{}` has shape {}; expected 1, {blocks} or {extent} scales for the {lines}, and 1 or {steps} along K",
        scale.name,
        Shape(scale.extents())
    );
    Ok((matrices, own != 1 && own != extent))
}

/// For weights of four bits, whose scales hold one of `elements`.
fn plan_packed(request: &mut Request<'_>, kind: Kind, group_size: i64, elements: &[Element]) -> Result<(), Error> {
    let [a, weights, scales] = request.views();
    a.require_element(HALVES)?;
    weights.require_element(&[I8]).and(weights.require_rank(2, mgpu::artifact::MAX_RANK))?;
    let shapes = Shapes::of(&a, &weights)?;
    let operands = operands(request, &shapes, [a, shapes.second(&weights, tiles(shapes.k, 2))?], 3)?;
    let shape = [&weights.extents()[..weights.rank() - 2], &[tiles(shapes.k, group_size), shapes.n]].concat();
    scales.require_element(elements).and(scales.require_shape(&shape))?;
    product::plan(request, kind, shapes.align(operands.with(Role::WeightScales, Some(scales)), true)?, &[])
}
