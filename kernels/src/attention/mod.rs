//! FlashAttention forward, dense and varlen, with GQA: its entries, and what they check.

mod config;
mod kernel;
mod schedule;

use mgpu::Element::{BF16, F16, F32, I32, I64};
use mgpu::builder::{Builder, Semantics};

use self::config::*;
use self::kernel::Attention;
use crate::clear::{self, CLEAR_LSE, CLEAR_OUT};
use crate::entry::{WORKSPACE, input, lse, output};
use crate::error::require;
use crate::option::RETURN_LSE;
use crate::outputs::{Extents, like_first};
use crate::parts::softmax::{SCALE, ScaleKind, Softmax};
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::tiles;
use crate::view::{ArrayType, UNIT, View};
use crate::{Domain, Entry, Error, OptionSpec};

pub(crate) const ENTRIES: &[&Entry] = &[&ATTENTION, &PACKED_ATTENTION];

pub(crate) const MOST_WIDTH: i64 = 256;
/// Positions, and their sums with a tile's extent, are `i32`.
const MOST_TOKENS: i64 = 1 << 30;

static CAUSAL: OptionSpec = OptionSpec {
    name: "causal",
    summary: "1 lets the last query of a sequence see all its keys, and each query before it one key fewer",
    domain: Domain::Integers(0, 1),
};

pub(crate) static ATTENTION: Entry = Entry {
    name: "attention",
    summary: "out = softmax(scale * q @ k.T) @ v, for f16 or bf16 as [batch, head, token, width]; k and v may have fewer \
              heads (GQA), and lse[batch, head, token] is the log-sum-exp of the scaled scores",
    arrays: &[
        input("q"),
        input("k"),
        input("v"),
        output("out", like_first),
        lse(|inputs| Ok((F32, inputs.shape_of_rank(0, 4, 4)?[..3].into()))),
        WORKSPACE,
    ],
    options: &[&CAUSAL, &SCALE, &RETURN_LSE, &TILE_KEYS, &CONSUMERS, &STAGES, &CLUSTER],
    plan: |request| {
        let (views, lse) = (request.views(), request.view(4));
        check_arrays(views, 4)?;
        lse.map_or(Ok(()), |lse| lse.require_shape(&views[0].extents()[..3]))?;
        let is_pinned = [&TILE_KEYS, &CONSUMERS, &STAGES, &CLUSTER].iter().any(|it| request.integer(it).is_some());
        let causal = request.integer(&CAUSAL) == Some(1);
        if !is_pinned && crate::paged_attention::plan_dense(request, views, lse, causal)? {
            return Ok(());
        }
        plan(request, views, lse, None)
    },
};

pub(crate) static PACKED_ATTENTION: Entry = Entry {
    name: "packed_attention",
    summary: "varlen attention: sequences of any lengths, one after another in [token, head, width]; sequence s has the \
              tokens from starts[s] up to starts[s + 1], and lse is [head, token]",
    arrays: &[
        input("q"),
        input("k"),
        input("v"),
        input("q_starts"),
        input("k_starts"),
        output("out", like_first).cleared_by(&CLEAR_OUT),
        lse(|inputs| {
            let q = inputs.shape_of_rank(0, 3, 3)?;
            Ok((F32, Extents::from_slice(&[q[1], q[0]])))
        })
        .cleared_by(&CLEAR_LSE),
    ],
    options: &[&CAUSAL, &SCALE, &RETURN_LSE, &CLEAR_OUT, &CLEAR_LSE, &TILE_KEYS, &CONSUMERS, &STAGES],
    plan: |request| {
        let ([q, k, v, q_starts, k_starts, out], lse) = (request.views(), request.view(6));
        check_arrays([q, k, v, out], 3)?;
        lse.map_or(Ok(()), |lse| lse.require_shape(&[q.extents()[1], q.extents()[0]]))?;
        q_starts.require_rank(1, 1).and(k_starts.require_shape(q_starts.extents()))?;
        q_starts.require_element(&[I32, I64]).and(k_starts.require_element(&[I32, I64]))?;
        require!(
            q_starts.extents()[0] > 0,
            "`q_starts` is empty; expected each sequence's start, and the last one's end"
        );
        let views = [q, k, v, out].map(|view| view.moved(1, 0).with_rank_at_least(4));
        plan(request, views, lse.map(|lse| lse.with_rank_at_least(3)), Some([q_starts, k_starts]))?;
        clear::plan(request, &CLEAR_OUT, out, q_starts, true)?;
        let by_token = lse.map(|lse| lse.with_dims([lse.dim(1), UNIT, lse.dim(0)]));
        by_token.map_or(Ok(()), |lse| clear::plan(request, &CLEAR_LSE, lse, q_starts, true))
    },
};

/// `k` and `v` differ from `q` in their tokens and in their heads, which are dimension 1 at either rank.
fn check_arrays([q, k, v, out]: [View; 4], rank: usize) -> Result<(), Error> {
    q.require_rank(rank, rank).and(k.require_rank(rank, rank))?;
    q.require_element(&[F16, BF16])?;
    [k, v, out].iter().try_for_each(|view| view.require_element(&[q.element]))?;
    let (mut shape, width) = (k.extents().to_vec(), q.extents()[rank - 1]);
    shape[rank - 1] = width;
    shape[..rank - 3].copy_from_slice(&q.extents()[..rank - 3]);
    k.require_shape(&shape).and(v.require_shape(&shape)).and(out.require_shape(q.extents()))?;
    require!((1..=MOST_WIDTH).contains(&width), "a head of `q` is {width} wide; expected 1 to {MOST_WIDTH}");
    let [heads, shared] = [q, k].map(|view| view.extents()[1]);
    require!(heads.checked_rem(shared).unwrap_or(heads) == 0, "`k` has {shared} heads; expected a divisor of {heads}");
    Ok(())
}

fn plan(
    request: &mut Request<'_>,
    views: [View; 4],
    lse: Option<View>,
    starts: Option<[View; 2]>,
) -> Result<(), Error> {
    let ([q, k, ..], causal) = (views, request.integer(&CAUSAL) == Some(1));
    lse.map_or(Ok(()), |lse| lse.require_element(&[F32]))?;
    for (name, tokens) in [q, k].map(|view| (view.name, view.extents()[2])) {
        require!(tokens <= MOST_TOKENS, "`{name}` has {tokens} tokens; expected up to 2^30");
    }
    let [batches, heads, rows, width] = [0, 1, 2, 3].map(|dim| q.extents()[dim]);
    let sequences = starts.map(|[starts, _]| starts.extents()[0] - 1);
    let count = sequences.unwrap_or(batches).saturating_mul(heads);
    require!(count <= MOST_TOKENS, "the sequences have {count} heads in all; expected up to 2^30");
    let form = Form { causal, packed: starts.is_some(), has_lse: lse.is_some() };
    let config = Config::choose(request, [count, tiles(rows, sequences.unwrap_or(1).max(1)), width], form)?;
    let units = match sequences {
        Some(0) => 0,
        Some(sequences) => rows / config.unit_rows() + sequences,
        None => tiles(rows, config.unit_rows()),
    };
    let units = units.saturating_mul(batches * heads);
    require!(units <= MOST_TOKENS, "`q` has {units} tiles; expected up to 2^30");
    let clusters = units.min((i64::from(request.multiprocessors()) / config.cluster).max(1));

    let (scale, scalars) = ScaleKind::of(request, width)?;
    let typed = |view: View| ArrayType { last_extent: (width == config.width).then_some(width), ..view.ty() };
    let recipe = Flash {
        config,
        arrays: views.map(typed),
        lse: lse.as_ref().map(View::ty),
        starts: starts.map(|starts| starts.each_ref().map(View::ty)),
        scale,
    };
    let views: Vec<_> = views.into_iter().chain(lse).chain(starts.into_iter().flatten()).collect();
    request.launch(recipe, [clusters * config.cluster, 1, 1], views, &scalars)
}

#[derive(PartialEq, Eq, Hash)]
struct Flash {
    config: Config,
    arrays: [ArrayType; 4],
    lse: Option<ArrayType>,
    starts: Option<[ArrayType; 2]>,
    scale: ScaleKind,
}

impl Recipe for Flash {
    fn build(&self) -> Builder {
        let config = &self.config;
        let b = Builder::new("attention", Semantics::Warpgroup).with_threads(128 * (config.consumers as u32 + 1));
        let b = if config.cluster > 1 { b.with_cluster([config.cluster as u8, 1, 1]) } else { b };
        let (arrays, lse) = (self.arrays.map(|ty| ty.declare(&b)), self.lse.map(|ty| ty.declare(&b)));
        let starts = self.starts.map(|starts| starts.map(|ty| ty.declare(&b)));
        let softmax = Softmax::declare(&b, self.scale, config.softmax);
        Attention { config, arrays, lse, starts, softmax }.build();
        b
    }
}
