//! The products of the registry.

use mgpu::Element::{self, BF16, F8E4M3, F8E5M2, F16, F32, I8, I32, I64};
use mgpu::Scalar;
use mgpu::builder::{Builder, Value};

use super::activation::{ACTIVATION, Activation};
use super::config::*;
use super::defaults::Factor;
use super::{Matmul, Matrix};
use crate::clear::{self, CLEAR_OUT};
use crate::entry::{input, output};
use crate::error::require;
use crate::option::DTYPE;
use crate::outputs::{Extents, Inputs};
use crate::recipe::Recipe;
use crate::request::Request;
use crate::view::{ArrayType, UNIT, View};
use crate::{ArraySpec, Domain, Entry, Error, OptionSpec};

pub(crate) const ENTRIES: &[&Entry] = &[&MATMUL, &SCALED_MATMUL, &INT4_MATMUL, &GROUPED_MATMUL];

const HALVES: &[Element] = &[F16, BF16];
const RESULTS: &[Element] = &[F16, BF16, F32];
const BIAS: ArraySpec = input("bias").or_nothing();
const OUT: ArraySpec = output("out", |inputs| Ok((inputs.element(0)?, shape(inputs, 2)?)));

static BLOCKS: OptionSpec = OptionSpec {
    name: "blocks",
    summary: "the grid, rounded up to whole clusters; without this, at most as many as the GPU holds at once",
    domain: Domain::Integers(1, 1 << 16),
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
        &[$(&$own,)* &ACTIVATION, &DTYPE, &TILE_M, &TILE_N, &TILE_K, &STAGES, &CONSUMERS, &CLUSTER, &SIDE_BY_SIDE, &BAND, &PING_PONG, &EARLY_LAUNCH, &BLOCKS]
    };
}

pub(crate) static MATMUL: Entry = Entry {
    name: "matmul",
    summary: "out = activation(a @ b + bias), for f16 or bf16, summed in f32",
    arrays: &[input("a"), input("b"), OUT, BIAS],
    options: options![TRANSPOSED],
    plan: |request| {
        let [a, b, out] = request.views();
        let [_, k, n] = extents(&a, &out)?;
        a.require_element(HALVES)?;
        b.require_element(&[a.element]).and(b.require_shape(&[k, n]))?;
        plan(request, Kind::Plain, [a, b, out], &[], &[])
    },
};

pub(crate) static SCALED_MATMUL: Entry = Entry {
    name: "scaled_matmul",
    summary: "out = activation(scale_a * scale_b * (a @ b) + bias), for fp8; fast where both run along K in memory",
    arrays: &[
        input("a"),
        input("b"),
        input("scale_a").or_number(),
        input("scale_b").or_number(),
        output("out", |inputs| Ok((BF16, shape(inputs, 2)?))),
        BIAS,
    ],
    options: options![FAST_ACCUMULATION, TRANSPOSED],
    plan: |request| {
        let ([a, b], out) = (request.views(), request.array(4));
        let [_, k, n] = extents(&a, &out)?;
        a.require_element(&[F8E4M3, F8E5M2])?;
        b.require_element(&[F8E4M3, F8E5M2]).and(b.require_shape(&[k, n]))?;
        let (mut arrays, mut numbers) = (Vec::new(), Vec::new());
        for position in [2, 3] {
            numbers.extend(request.number(position, F32)?);
            let Some(scale) = request.view(position) else { continue };
            scale.require_element(&[F32])?;
            scale.require_shape(&vec![1; scale.rank()])?;
            arrays.push(scale.with_dims([]));
        }
        let kind = Kind::Scaled { fast: request.integer(&FAST_ACCUMULATION) == Some(1) };
        plan(request, kind, [a, b, out], &arrays, &numbers)
    },
};

pub(crate) static INT4_MATMUL: Entry = Entry {
    name: "int4_matmul",
    summary: "out = activation(a @ (w * scales) + bias), where row i of the i8 weights holds rows 2i and 2i + 1 of the \
              signed 4-bit w in its low and high halves, and scales has a row for each group of rows of w",
    arrays: &[input("a"), input("weights"), input("scales"), OUT, BIAS],
    options: options![GROUP_SIZE],
    plan: |request| {
        let ([a, weights, scales, out], group_size) = (request.views(), request.integer(&GROUP_SIZE).unwrap_or(128));
        let [_, k, n] = extents(&a, &out)?;
        require!(group_size % 32 == 0, "`group_size` is {group_size}; expected a multiple of 32");
        a.require_element(HALVES)?;
        weights.require_element(&[I8]).and(weights.require_shape(&[(k + 1) / 2, n]))?;
        scales.require_element(&[a.element]).and(scales.require_shape(&[(k + group_size - 1) / group_size, n]))?;
        plan(request, Kind::Int4 { group_size }, [a, weights, out], &[scales], &[])
    },
};

pub(crate) static GROUPED_MATMUL: Entry = Entry {
    name: "grouped_matmul",
    summary: "out[rows] = activation(a[rows] @ b[g]) for the rows from ends[g - 1], or 0, up to ends[g]; groups may be \
              empty, and rows after the last are left as they are, or are 0 in a new out",
    arrays: &[
        input("a"),
        input("b"),
        input("ends"),
        output("out", |inputs| Ok((inputs.element(0)?, shape(inputs, 3)?))).cleared_by(&CLEAR_OUT),
    ],
    options: options![CLEAR_OUT],
    plan: |request| {
        let [a, b, ends, out] = request.views();
        let [_, k, n] = extents(&a, &out)?;
        a.require_element(HALVES)?;
        ends.require_element(&[I32, I64]).and(ends.require_rank(1, 1))?;
        b.require_element(&[a.element]).and(b.require_shape(&[ends.extents()[0], k, n]))?;
        plan(request, Kind::Grouped, [a, b, out], &[ends], &[])?;
        clear::plan(request, &CLEAR_OUT, out.with_dims([out.dim(0), UNIT, out.dim(1)]), ends, false)
    },
};

/// M and N, where the second factor has `rank` dimensions.
fn shape(inputs: &Inputs<'_>, rank: usize) -> Result<Extents, Error> {
    Ok(Extents::from_slice(&[inputs.shape_of_rank(0, 2, 2)?[0], inputs.shape_of_rank(1, rank, rank)?[rank - 1]]))
}

/// M, K and N.
fn extents(a: &View, out: &View) -> Result<[i64; 3], Error> {
    a.require_rank(2, 2).and(out.require_rank(2, 2))?;
    let [m, k, n] = [a.extents()[0], a.extents()[1], out.extents()[1]];
    out.require_element(RESULTS).and(out.require_shape(&[m, n]))?;
    Ok([m, k, n])
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Kind {
    Plain,
    Scaled { fast: bool },
    Int4 { group_size: i64 },
    Grouped,
}

/// `others` and `numbers` are the operands that `kind` needs.
fn plan(
    request: &mut Request<'_>,
    kind: Kind,
    matrices: [View; 3],
    others: &[View],
    numbers: &[Scalar],
) -> Result<(), Error> {
    let ([a, _, out], multiprocessors) = (matrices, request.multiprocessors());
    let [m, n] = [out.extents()[0], out.extents()[1]];
    let bias = if kind == Kind::Grouped { None } else { request.view(out.array + 1) };
    bias.map_or(Ok(()), |bias| bias.require_element(RESULTS).and(bias.require_shape(&[n])))?;

    let (int4, promoted) = (matches!(kind, Kind::Int4 { .. }), kind == Kind::Scaled { fast: false });
    let footprint = Footprint { factor: a.element, out: out.element, int4, promoted };
    let column_major = matrices.map(|view| matches!(view.strides(), [.., 1, last] if *last != 1));
    let factors = [0, 1].map(|side| Factor::of(&matrices[side], column_major[side], side));
    let mut config = Config::by_shape([m, n], factors, footprint, kind != Kind::Grouped, bias.is_some(), request);
    if let Kind::Int4 { group_size } = kind {
        config.tile_k = config.tile_k.min(1 << group_size.trailing_zeros());
        let tile_k = config.overridden(request).tile_k;
        require!(group_size % tile_k == 0, "`tile_k` is {tile_k}; expected a divisor of `group_size`, {group_size}");
    }
    config.stages = config.overridden(request).usual_stages([m, n], footprint, request);
    let config = config.overridden(request);
    config.check(footprint)?;

    let tiles = config.cluster_tiles(m as u64, n as u64);
    require!(tiles <= i32::MAX as u64, "`out` has {tiles} tiles; expected fewer than 2^31");
    let blocks = match request.integer(&BLOCKS) {
        _ if tiles == 0 => 0,
        Some(blocks) => blocks,
        // Each group may add a row of tiles, and only the kernel sees where.
        None if kind == Kind::Grouped => config.resident_clusters(multiprocessors) as i64 * config.cluster,
        None => config.blocks(m as u64, n as u64, multiprocessors) as i64,
    };
    let grid = [(blocks + config.cluster - 1) / config.cluster * config.cluster, 1, 1];

    let stored =
        |(view, turned): (&View, bool)| if turned { view.moved(view.rank() - 1, view.rank() - 2) } else { *view };
    let views: Vec<_> =
        matrices.iter().zip(column_major).map(stored).chain(others.iter().copied()).chain(bias).collect();
    let (arrays, activation) = (views.iter().map(View::ty).collect(), Activation::of(request));
    let recipe =
        Product { kind, config, arrays, numbers: numbers.len(), column_major, biased: bias.is_some(), activation };
    request.launch(recipe, grid, views, numbers)
}

#[derive(PartialEq, Eq, Hash)]
struct Product {
    kind: Kind,
    config: Config,
    /// The two factors and the result as they are stored, those of the kind, and the bias.
    arrays: Vec<ArrayType>,
    /// How many of the two scales are numbers.
    numbers: usize,
    column_major: [bool; 3],
    biased: bool,
    activation: Activation,
}

impl Recipe for Product {
    fn build(&self) -> Builder {
        let b = self.config.builder("matmul");
        self.write(&b);
        b
    }
}

impl Product {
    fn write<'b>(&self, b: &'b Builder) {
        let arrays: Vec<_> = self.arrays.iter().map(|ty| ty.declare(b)).collect();
        let numbers: Vec<_> = (0..self.numbers).map(|_| b.scalar(F32)).collect();
        let [left, right, out] = [0, 1, 2].map(|i| {
            let stored = Matrix::row_major(arrays[i]);
            if self.column_major[i] { stored.transposed() } else { stored }
        });
        let matmul = Matmul::new(left, right, out);
        let matmul = match self.kind {
            Kind::Plain | Kind::Scaled { fast: false } => matmul,
            Kind::Scaled { fast: true } => matmul.with_fast_accumulation(),
            Kind::Int4 { group_size } => matmul.with_int4_weights(arrays[3], group_size),
            Kind::Grouped => matmul.with_groups(arrays[3]),
        };
        let built = matmul.build(&self.config, |[_, columns]| {
            let scale = matches!(self.kind, Kind::Scaled { .. }).then(|| {
                let mut scales: Vec<_> = arrays[3..5 - self.numbers].iter().map(|scale| scale.load()).collect();
                scales.extend(&numbers);
                scales[0] * scales[1]
            });
            let bias = self.biased.then(|| arrays[arrays.len() - 1].view([columns]).padded(0).load());
            move |sum: Value<'b>| {
                let scaled = scale.map_or(sum, |scale| sum * scale);
                self.activation.apply(bias.map_or(scaled, |bias| scaled + bias.cast(F32)), self.arrays[2].element)
            }
        });
        built.expect("the plan has checked the configuration");
    }
}
