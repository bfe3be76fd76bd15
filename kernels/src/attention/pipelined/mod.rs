//! The forward pass of plain and of causal attention, on a schedule that is written by hand.

pub(super) mod config;
mod kernel;
mod order;
mod schedule;

use mgpu::builder::{Builder, Semantics};

use self::config::{Config, Form};
use self::kernel::Attention;
use super::sequence::QUERIES;
use super::{Arrays, MOST_TOKENS, of_heads};
use crate::Error;
use crate::error::require;
use crate::parts::softmax::{ScaleKind, Softmax};
use crate::recipe::Recipe;
use crate::request::Request;
use crate::view::{ArrayType, View};

pub(super) fn plan(request: &mut Request<'_>, arrays: &Arrays, causal: bool) -> Result<(), Error> {
    let &Arrays { q, k, v, out, lse, starts } = arrays;
    let (views, [batches, heads, width]) = ([q, k, v, out], [0, 1, 3].map(|dim| q.extents()[dim]));
    let sequences = starts.map(|[starts, _]| starts.extents()[0] - 1);
    let count = sequences.unwrap_or(batches).saturating_mul(heads);
    let form = Form { causal, packed: starts.is_some(), has_lse: lse.is_some() };
    let [rows, keys] = arrays.usual_lengths();
    let config = Config::choose(request, [count, rows, keys, arrays.widths()[0]], form)?;
    let units = arrays.grid(QUERIES, config.unit_rows())[0].saturating_mul(batches * heads);
    require!(units <= MOST_TOKENS, "`q` has {units} tiles; expected up to 2^30");
    let clusters = units.min((i64::from(request.multiprocessors()) / config.cluster).max(1));

    let order = order::plan(request, arrays, config.unit_rows())?;
    let (scale, scalars) = ScaleKind::of(request, width)?;
    let recipe = Flash {
        config,
        arrays: views.map(of_heads),
        lse: lse.as_ref().map(View::ty),
        starts: starts.map(|starts| starts.each_ref().map(View::ty)),
        order: order.as_ref().map(View::ty),
        scale,
    };
    let views: Vec<_> = views.into_iter().chain(lse).chain(starts.into_iter().flatten()).chain(order).collect();
    request.launch(recipe, [clusters * config.cluster, 1, 1], views, &scalars)
}

#[derive(PartialEq, Eq, Hash)]
struct Flash {
    config: Config,
    arrays: [ArrayType; 4],
    lse: Option<ArrayType>,
    starts: Option<[ArrayType; 2]>,
    order: Option<ArrayType>,
    scale: ScaleKind,
}

impl Recipe for Flash {
    fn build(&self) -> Builder {
        let config = &self.config;
        let b = Builder::new("attention", Semantics::Warpgroup).with_threads(128 * (config.consumers as u32 + 1));
        let b = if config.cluster > 1 { b.with_cluster([config.cluster as u8, 1, 1]) } else { b };
        let (arrays, lse) = (self.arrays.map(|ty| ty.declare(&b)), self.lse.map(|ty| ty.declare(&b)));
        let starts = self.starts.map(|starts| starts.map(|ty| ty.declare(&b)));
        let order = self.order.map(|ty| ty.declare(&b));
        let softmax = Softmax::declare(&b, self.scale, config.softmax);
        Attention { config, arrays, lse, starts, order, softmax }.build();
        b
    }
}
