//! The backward pass: its entries, and the launches that they come to.

mod kernel;
mod rows;

use mgpu::Element::{BF16, F16, F32};

use self::kernel::Gradients;
use self::rows::{Prepare, Round, SumGroups};
use super::rules::*;
use super::sequence::{KEYS, PADDING, QUERIES};
use super::{Arrays, BIAS, BIAS_TABLE, MASK, MASK_TABLE, SEED, of_heads, survey};
use crate::arena::Arena;
use crate::entry::{WORKSPACE, input, output};
use crate::error::require;
use crate::outputs::{Extents, Inputs};
use crate::parts::mask::WINDOW;
use crate::parts::softmax::{SCALE, SOFT_CAP, scale_of};
use crate::request::Request;
use crate::tiling::tiles;
use crate::view::View;
use crate::{ArraySpec, Domain, Entry, Error, OptionSpec, clear};

/// Up to so many, the last wave and the longest block decide the time.
const FEW_WAVES: i64 = 3;

static RETURN_DBIAS: OptionSpec = OptionSpec {
    name: "return_dbias",
    summary: "1 allocates and returns dbias, where that is left out",
    domain: Domain::Integers(0, 1),
};

fn like<const ARRAY: usize>(inputs: &Inputs<'_>) -> Result<(mgpu::Element, Extents), Error> {
    Ok((inputs.element(ARRAY)?, inputs.shape(ARRAY)))
}

const DQ: ArraySpec = output("dq", like::<0>);
const DK: ArraySpec = output("dk", like::<1>);
const DV: ArraySpec = output("dv", like::<2>);
const DBIAS: ArraySpec = ArraySpec {
    on_request: Some(&RETURN_DBIAS),
    ..output("dbias", |inputs| {
        let [q, k] = [inputs.shape_of_rank(0, 4, 4)?, inputs.shape_of_rank(1, 4, 4)?];
        Ok((F32, Extents::from_slice(&[q[0], q[1], q[2], k[2]])))
    })
    .or_nothing()
};

pub(super) static ATTENTION_BACKWARD: Entry = Entry {
    name: "attention_backward",
    summary: "the gradients of attention, from the out and lse of a call with the same arrays and options, and the \
              gradient dout of out; dbias[batch, head, query, key] is that of the scores",
    arrays: &[
        input("q"),
        input("k"),
        input("v"),
        input("out"),
        input("lse"),
        input("dout"),
        DQ,
        DK,
        DV,
        DBIAS,
        MASK,
        BIAS,
        MASK_TABLE,
        BIAS_TABLE,
        SEED,
        WORKSPACE,
    ],
    options: &[&CAUSAL, &SCALE, &ALIGN, &WINDOW, &SOFT_CAP, &DROPOUT, &MASK_FORMULA, &BIAS_FORMULA, &RETURN_DBIAS],
    plan,
};

pub(super) static PACKED_ATTENTION_BACKWARD: Entry = Entry {
    name: "packed_attention_backward",
    summary: "the gradients of packed_attention, from the out and lse of a call with the same arrays and options, and \
              the gradient dout of out; those of tokens outside every sequence are 0",
    arrays: &[
        input("q"),
        input("k"),
        input("v"),
        input("q_starts"),
        input("k_starts"),
        input("out"),
        input("lse"),
        input("dout"),
        DQ,
        DK,
        DV,
        SEED,
        WORKSPACE,
    ],
    options: &[&CAUSAL, &SCALE, &ALIGN, &WINDOW, &SOFT_CAP, &DROPOUT],
    plan,
};

fn plan(request: &mut Request<'_>) -> Result<(), Error> {
    let arrays @ Arrays { q, k, v, out, .. } = Arrays::of(request)?;
    let like = |name, other: View| {
        let [given, other] = [name, other.name].map(|name| request.array(request.position(name)));
        given.require_element(&[other.element]).and(given.require_shape(other.extents()))?;
        Ok::<_, Error>(arrays.by_head(given))
    };
    let [dout, dq, dk, dv] = [like("dout", out)?, like("dq", q)?, like("dk", k)?, like("dv", v)?];
    let (dbias, pairs @ [batches, heads, ..]) = (request.named("dbias"), arrays.pairs());
    dbias.map_or(Ok(()), |it| it.require_element(&[F16, BF16, F32]).and(it.require_shape(&pairs)))?;
    let (scoring, widths) = (Scoring::of(request, &arrays)?, arrays.widths());

    // The sums of wide heads do not fit in registers together.
    let (is_hopper, is_wide) = (request.target().limits().wgmma, widths[0] + widths[1] > 256);
    let adds_dq = !is_wide && !request.is_deterministic();
    let (mut arena, by_rows) = (Arena::of(request)?, arrays.grid(QUERIES, PADDING));
    let (shape, has_excess) = ([batches, heads, by_rows[0] * PADDING, widths[0]], scoring.rules.bias.is_given());
    let lines = Arena::size(F32, &shape[..3]).saturating_mul(2 + i64::from(has_excess));
    let bytes = lines.saturating_add(if adds_dq { Arena::size(F32, &shape) } else { 0 });
    require!(arena.exists() && bytes <= arena.room(), "`workspace` must have {} elements or more", bytes / 4 + 4);
    let mut line = || arena.take(request, F32, &shape[..3]);
    let (offsets, deltas, excess) = (line(), line(), has_excess.then(line));
    let sums = adds_dq.then(|| arena.take(request, F32, &shape));
    let starts = arrays.starts.map(|[starts, _]| starts);

    arrays.check_starts(request)?;
    let views = [out, dout, arrays.lse.expect("the entry needs it"), offsets, deltas];
    let prepare = Prepare {
        arrays: std::array::from_fn(|it| if it < 2 { of_heads(views[it]) } else { views[it].ty() }),
        cleared: [sums.map(of_heads), dbias.as_ref().map(View::ty)],
        starts: starts.as_ref().map(View::ty),
        widths,
        is_binary: excess.is_none(),
    };
    request.launch(prepare, by_rows, Vec::from_iter(views.into_iter().chain(sums).chain(dbias).chain(starts)), &[])?;

    let rules = &scoring.rules;
    let [own, other] = [if is_hopper { 128 } else { 64 }, if widths[0] + widths[1] > 384 { 32 } else { 64 }];
    // With few blocks, each head of a group gets its own.
    let is_few = arrays.grid(KEYS, own).iter().product::<i64>() < FEW_WAVES * i64::from(request.multiprocessors());
    let shapes = widths.map(|width| [batches, heads, pairs[3], width]);
    let has_room = shapes.iter().all(|shape| Arena::size(F32, shape) <= arena.room() / 2);
    let ungroups = is_few && heads > k.dim(1).0 && has_room && !request.is_deterministic();
    let whole = [dk, dv];
    let [dk, dv] = if ungroups { shapes.map(|shape| arena.take(request, F32, &shape)) } else { whole };
    let passes = match (adds_dq, is_wide) {
        (true, _) => vec![(KEYS, [sums, Some(dk), Some(dv), dbias])],
        (_, false) => vec![(KEYS, [None, Some(dk), Some(dv), None]), (QUERIES, [Some(dq), None, None, dbias])],
        (_, true) => vec![
            (KEYS, [None, Some(dk), None, None]),
            (KEYS, [None, None, Some(dv), None]),
            (QUERIES, [Some(dq), None, None, dbias]),
        ],
    };
    let mut surveys = [None; 2];
    for (side, outputs) in excess.map(|_| (QUERIES, [None; 4])).into_iter().chain(passes) {
        let size = if side == QUERIES { [own, other] } else { [other, own] };
        if surveys[side].is_none() && outputs.iter().any(Option::is_some) {
            surveys[side] = survey::plan(request, (&arrays, &scoring), &mut arena, side, size)?;
        }
        let (inputs, lists) = ([q, k, v, dout, offsets, deltas], surveys[side]);
        let recipe = Gradients {
            inputs: std::array::from_fn(|it| if it < 4 { of_heads(inputs[it]) } else { inputs[it].ty() }),
            outputs: std::array::from_fn(|it| outputs[it].map(|view| if it < 3 { of_heads(view) } else { view.ty() })),
            excess: excess.as_ref().map(View::ty),
            lists: lists.as_ref().map(View::ty),
            rules: rules.clone(),
            side,
            size,
            widths,
        };
        let views = inputs
            .into_iter()
            .chain(outputs.into_iter().flatten())
            .chain(excess)
            .chain(lists)
            .chain(scoring.views.clone());
        let ([tiles, ..], heads) = (arrays.grid(side, own), [dq, dk][side].dim(1).0);
        request.launch(recipe, [tiles, heads, batches], Vec::from_iter(views), &scoring.scalars)?;
    }

    for ((parts, whole), width) in [dk, dv].into_iter().zip(whole).zip(widths).filter(|_| ungroups) {
        let grid = [tiles(pairs[3], SumGroups::TOKENS), k.dim(1).0, batches];
        request.launch(SumGroups { arrays: [parts, whole].map(of_heads), width }, grid, [parts, whole], &[])?;
    }
    if let Some(sums) = sums {
        let scale = scale_of(request, q.dim(3).0)? as f32;
        let round = Round { arrays: [sums, dq].map(of_heads), starts: starts.as_ref().map(View::ty), width: widths[0] };
        request.launch(round, by_rows, Vec::from_iter([sums, dq].into_iter().chain(starts)), &[scale.into()])?;
    }
    for (gradient, side) in [(dq, QUERIES), (whole[0], KEYS), (whole[1], KEYS)] {
        let Some(starts) = arrays.starts else { break };
        clear::fill(request, gradient.with_dims([2, 1, 3].map(|dim| gradient.dim(dim))), starts[side], true, false)?;
    }
    Ok(())
}
