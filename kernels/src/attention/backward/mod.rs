//! The backward pass: its entries, and the launches that they come to.

mod kernel;
mod rows;
mod shares;

use mgpu::Element::{BF16, F16, F32};

use self::kernel::Gradients;
use self::rows::{Prepare, Round, SumGroups};
use self::shares::Tiling;
use super::rules::*;
use super::sequence::{KEYS, PADDING, QUERIES};
use super::survey::Route;
use super::{Arrays, BIAS, BIAS_TABLE, MASK, MASK_TABLE, SEED, gaps, of_heads, survey};
use crate::arena::Arena;
use crate::entry::{WORKSPACE, input, output};
use crate::error::require;
use crate::outputs::{Extents, like};
use crate::parts::mask::WINDOW;
use crate::parts::softmax::{SCALE, SOFT_CAP, scale_of};
use crate::request::Request;
use crate::tiling::tiles;
use crate::view::View;
use crate::{ArraySpec, Domain, Entry, Error, OptionSpec};

static RETURN_DBIAS: OptionSpec = OptionSpec {
    name: "return_dbias",
    summary: "1 allocates and returns dbias, where that is left out",
    domain: Domain::Integers(0, 1),
};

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
    let scoring = Scoring::of(request, &arrays)?;
    let (rules, widths) = (&scoring.rules, arrays.widths());
    let tiling @ Tiling { own, is_wide, adds_dq, .. } =
        Tiling::choose(request, &arrays, rules.is_light() && dbias.is_none());
    let (mut arena, by_rows) = (Arena::of(request)?, arrays.grid(QUERIES, PADDING));
    let rows = if arrays.starts.is_some() { by_rows[0] * PADDING } else { tiles(pairs[2], 16) * 16 };
    let (shape, has_excess) = ([batches, heads, rows, widths[0]], scoring.rules.bias.is_given());
    let lines = Arena::size(F32, &shape[..3]).saturating_mul(2 + i64::from(has_excess));
    let bytes = lines.saturating_add(if adds_dq { Arena::size(F32, &shape) } else { 0 });
    require!(arena.exists() && bytes <= arena.room(), "`workspace` must have {} elements or more", bytes / 4 + 4);
    let mut line = || arena.take(request, F32, &shape[..3]);
    let (offsets, deltas, excess) = (line(), line(), has_excess.then(line));
    let sums = adds_dq.then(|| arena.take(request, F32, &shape));
    let starts = arrays.starts.map(|[starts, _]| starts);

    gaps::plan(request, &arrays, &[(dq, QUERIES), (dk, KEYS), (dv, KEYS)])?;
    let views = [out, dout, arrays.lse.expect("the entry needs it"), offsets, deltas];
    let prepare = Prepare {
        arrays: std::array::from_fn(|it| if it < 2 { of_heads(views[it]) } else { views[it].ty() }),
        cleared: [sums.map(of_heads), dbias.as_ref().map(View::ty)],
        starts: starts.as_ref().map(View::ty),
        widths,
        is_binary: excess.is_none(),
    };
    request.launch(prepare, by_rows, Vec::from_iter(views.into_iter().chain(sums).chain(dbias).chain(starts)), &[])?;

    let shapes_of = |parts: i64| widths.map(|width| [batches, k.dim(1).0 * parts, pairs[3], width]);
    let bytes_of = |parts| shapes_of(parts).map(|shape| Arena::size(F32, &shape));
    let parts = shares::parts_of_groups(request, (&arrays, rules.causal), own, |parts| {
        Some(bytes_of(parts)).filter(|sizes| sizes.iter().all(|&size| size <= arena.room() / 2)).map(|[dk, dv]| dk + dv)
    });
    let (ungroups, shapes) = (parts > 1, shapes_of(parts));
    let whole = [dk, dv];
    let [dk, dv] = if ungroups { shapes.map(|shape| arena.take(request, F32, &shape)) } else { whole };
    let passes = match (adds_dq, is_wide) {
        (true, true) => vec![(KEYS, [sums, Some(dk), None, dbias]), (KEYS, [None, None, Some(dv), None])],
        (true, _) => vec![(KEYS, [sums, Some(dk), Some(dv), dbias])],
        (_, false) => vec![(KEYS, [None, Some(dk), Some(dv), None]), (QUERIES, [Some(dq), None, None, dbias])],
        (_, true) => vec![
            (KEYS, [None, Some(dk), None, None]),
            (KEYS, [None, None, Some(dv), None]),
            (QUERIES, [Some(dq), None, None, dbias]),
        ],
    };
    let mut surveys = [([0; 2], None); 2];
    for (side, outputs) in excess.map(|_| (QUERIES, [None; 4])).into_iter().chain(passes) {
        let size = tiling.size(request, side, side == KEYS && outputs[1].is_none());
        if surveys[side].0 != size && outputs.iter().any(Option::is_some) {
            surveys[side] = (size, survey::plan(request, (&arrays, &scoring), &mut arena, side, size)?);
        }
        let grid = [arrays.grid(side, own)[0], [dq, dk][side].dim(1).0, batches];
        let (inputs, lists) = ([q, k, v, dout, offsets, deltas], surveys[side].1);
        let is_uneven = shares::is_uneven(request, rules, grid);
        let route = match (side, lists) {
            (KEYS, None) => shares::route(request, (&arrays, rules), heads / grid[1].max(1), is_uneven),
            _ => Route::default(),
        };
        let recipe = Gradients {
            inputs: std::array::from_fn(|it| if it < 4 { of_heads(inputs[it]) } else { inputs[it].ty() }),
            outputs: std::array::from_fn(|it| outputs[it].map(|view| if it < 3 { of_heads(view) } else { view.ty() })),
            excess: excess.as_ref().map(View::ty),
            lists: lists.as_ref().map(View::ty),
            rules: rules.clone(),
            side,
            size,
            widths,
            is_uneven,
            route,
        };
        let views = inputs
            .into_iter()
            .chain(outputs.into_iter().flatten())
            .chain(excess)
            .chain(lists)
            .chain(scoring.views.clone());
        request.launch(recipe, grid, Vec::from_iter(views), &scoring.scalars)?;
    }

    if ungroups {
        let (grid, views) =
            ([tiles(pairs[3], SumGroups::TOKENS), k.dim(1).0, batches], [[dk, whole[0]], [dv, whole[1]]]);
        request.launch(
            SumGroups { arrays: views.map(|pair| pair.map(of_heads)), widths },
            grid,
            views.concat(),
            &[],
        )?;
    }
    if let Some(sums) = sums {
        let scale = scale_of(request, q.dim(3).0)? as f32;
        let round = Round { arrays: [sums, dq].map(of_heads), starts: starts.as_ref().map(View::ty), width: widths[0] };
        request.launch(round, by_rows, Vec::from_iter([sums, dq].into_iter().chain(starts)), &[scale.into()])?;
    }
    Ok(())
}
