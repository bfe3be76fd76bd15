//! RMSNorm and LayerNorm.
//!
//! Rows are measured as they are. Where that loses a row, because its squares overflow or underflow or its mean dwarfs
//! its deviation, the block reads its rows again, scaled by a power of two and shifted. The parts of a
//! row that blocks share cannot be read again, so those are always measured with that care.

use mgpu::Scalar;
use mgpu::builder::*;
use smallvec::SmallVec;

use super::moments::{Moments, least_normal, scaled_eps, unit_for};
use super::row::{Part, Rows, Second};
use super::row_tiling::{Passes, RowPlan, RowTiling, WARPGROUPS};
use crate::entry::{WORKSPACE, input, output, replaceable};
use crate::number::{FLOATS, widened, working};
use crate::option::DTYPE;
use crate::outputs::like_first;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{TILE_COLUMNS, TILE_ROWS};
use crate::view::{ArrayType, View};
use crate::{ArraySpec, Domain, Entry, Error, OptionSpec};

pub(super) static EPS: OptionSpec =
    OptionSpec { name: "eps", summary: "added under the root; 1e-5 by default", domain: Domain::NonNegative };

static OPTIONS: &[&OptionSpec] = &[&EPS, &DTYPE, &TILE_ROWS, &TILE_COLUMNS, &WARPGROUPS];

const X: ArraySpec = replaceable("x");
const RESIDUAL: ArraySpec = replaceable("residual");
const WEIGHT: ArraySpec = input("weight").or_nothing();
const BIAS: ArraySpec = input("bias").or_nothing();
const OUT: ArraySpec = output("out", like_first);
const SUM: ArraySpec = output("sum", like_first);

pub(crate) static RMS_NORM: Entry = Entry {
    name: "rms_norm",
    summary: "out = x / sqrt(mean(x²) + eps) * weight, along the last dimension",
    arrays: &[X, WEIGHT, OUT, WORKSPACE],
    options: OPTIONS,
    plan: |request| plan(request, &[0, 2], &[1]),
};

pub(crate) static LAYER_NORM: Entry = Entry {
    name: "layer_norm",
    summary: "out = (x - mean(x)) / sqrt(variance(x) + eps) * weight + bias, along the last dimension",
    arrays: &[X, WEIGHT, BIAS, OUT, WORKSPACE],
    options: OPTIONS,
    plan: |request| plan(request, &[0, 3], &[1, 2]),
};

pub(crate) static ADD_RMS_NORM: Entry = Entry {
    name: "add_rms_norm",
    summary: "sum = x + residual, rounded to their type; out = rms_norm(sum, weight)",
    arrays: &[X, RESIDUAL, WEIGHT, OUT, SUM, WORKSPACE],
    options: OPTIONS,
    plan: |request| plan(request, &[0, 3, 1, 4], &[2]),
};

pub(crate) static ADD_LAYER_NORM: Entry = Entry {
    name: "add_layer_norm",
    summary: "sum = x + residual, rounded to their type; out = layer_norm(sum, weight, bias)",
    arrays: &[X, RESIDUAL, WEIGHT, BIAS, OUT, SUM, WORKSPACE],
    options: OPTIONS,
    plan: |request| plan(request, &[0, 4, 1, 5], &[2, 3]),
};

/// `matrices` are the positions of `x`, `out` and any residual and sum, and `vectors` of the weight and any bias.
fn plan(request: &mut Request<'_>, matrices: &[usize], vectors: &[usize]) -> Result<(), Error> {
    let (centres, adds, has_weight) = (vectors.len() == 2, matrices.len() == 4, request.view(vectors[0]).is_some());
    let mut views: Vec<_> = matrices.iter().chain(vectors).filter_map(|&position| request.view(position)).collect();
    views.iter().try_for_each(|view| view.require_element(FLOATS))?;
    let (x, (matrices, vectors)) = (views[0], views.split_at_mut(matrices.len()));
    matrices.iter().try_for_each(|view| view.require_shape(x.extents()))?;
    matrices[2..].iter().try_for_each(|view| view.require_element(&[x.element]))?;
    let passes = Passes { inputs: 1, statistics: Moments::count(centres) as i64, rewrites: true };
    let mut plan = RowPlan::choose(request, matrices, passes)?;
    vectors.iter().try_for_each(|vector| vector.require_shape(&x.extents()[x.rank() - 1..]))?;
    plan.launch(request, &views, &eps_and_root(request, &x)?, |tiling| Norm {
        arrays: views.iter().map(|view| tiling.ty(view)).collect(),
        adds,
        has_weight,
        centres,
        tiling,
    })
}

/// In the working type of `x`.
pub(super) fn eps_and_root(request: &Request<'_>, x: &View) -> Result<[Scalar; 2], Error> {
    let eps = request.float(&EPS).unwrap_or(1e-5);
    let scalar = |number| Scalar::from_float(working(x.element), number).map_err(mgpu::Error::from);
    Ok([scalar(eps)?, scalar(eps.sqrt())?])
}

#[derive(PartialEq, Eq, Hash)]
struct Norm {
    /// `x`, `out`, and those of the residual, the sum, the weight and the bias that there are.
    arrays: SmallVec<[ArrayType; 6]>,
    adds: bool,
    has_weight: bool,
    /// Whether it is LayerNorm, and not RMSNorm.
    centres: bool,
    tiling: RowTiling,
}

/// For each row, what is subtracted, if anything, and what the rest is multiplied by.
type Statistics<'b> = (Option<Value<'b>>, Value<'b>);

/// The numbers of a part that are normalised, with zeros past the end of the rows.
type Terms<'t, 'b> = &'t dyn Fn(Part<'b>) -> Value<'b>;

impl Recipe for Norm {
    fn resident_blocks(&self) -> Option<u8> {
        (!self.centres && self.tiling.streams(self.arrays[0])).then_some(if self.adds { 6 } else { 8 })
    }

    fn build(&self) -> Builder {
        let b = self.tiling.builder(if self.centres { "layer_norm" } else { "rms_norm" });
        self.write(&b);
        b
    }
}

impl Norm {
    fn write<'b>(&self, b: &'b Builder) {
        let arrays: Vec<_> = self.arrays.iter().map(|ty| ty.declare(b)).collect();
        let (x, out, element) = (arrays[0], arrays[1], working(arrays[0].element()));
        let (second, vectors) = if self.adds { (Second::Addend(arrays[2]), 4) } else { (Second::None, 2) };
        let rows = Rows::new(self.tiling, x, second, 0.0);
        let [eps, root_of_eps] = [(); 2].map(|()| b.scalar(element));
        let store = |rows: &Rows<'b>, terms: Terms<'_, 'b>, (mean, scale): Statistics<'b>| {
            rows.store(out, |part| {
                let normed = mean.map_or_else(|| terms(part), |mean| terms(part) - mean) * scale;
                match arrays[vectors..] {
                    [weight, bias] => normed.mul_add(part.of(weight), part.of(bias)),
                    [weight] if self.has_weight => normed * part.of(weight),
                    [bias] => normed + part.of(bias),
                    _ => normed,
                }
            });
        };
        if self.adds && self.tiling.split.is_none_or(|split| split.measures) {
            rows.store(arrays[3], |part| part.x);
        }
        if rows.is_shared() {
            let measure = || Moments::measure(&rows, x.element(), self.centres, root_of_eps).to_vec();
            let merge = |parts: &_| Moments::merge(parts, rows.width(), self.centres).0.to_vec();
            let Some(found) = rows.statistics(measure, merge) else { return };
            let moments = Moments::from_slice(&found, self.centres);
            return store(&rows, &|part| moments.deviation(part), (None, moments.scale(rows.width(), root_of_eps)));
        }
        let plain = |part: Part<'b>| widened(part.x);
        let (mean, scale) = self.measure(&rows, &plain, eps);

        // The sum under the root has to be a normal number, and the rounding of the mean must not show in `out`.
        let is_sound = |(mean, scale): Statistics<'b>| {
            let in_range = scale.gt(0) & scale.lt(least_normal(element).sqrt().recip());
            let most_deviations = if out.element().bits() > 16 { 32 } else { 1024 };
            mean.map_or(in_range, |mean| in_range & (mean * scale).abs().le(most_deviations))
        };
        let with_care = |rows: &Rows<'b>, first_try: &[Value<'b>]| {
            let (mean, scale) = (first_try.get(1).copied(), first_try[0]);
            let is_sound = is_sound((mean, scale));
            let unit = is_sound.select(1, unit_for(rows, x.element(), root_of_eps));
            // Relative to one of its own elements, a constant row is exactly zero.
            let pivot = self.centres.then(|| is_sound.select(0, widened(rows.first_column()) * unit));
            let terms = |part: Part<'b>| match pivot {
                Some(pivot) => part.masked(plain(part).mul_add(unit, -pivot)),
                None => plain(part) * unit,
            };
            let (new_mean, new_scale) = self.measure(rows, &terms, scaled_eps(root_of_eps, unit));
            // A row's bits do not depend on the other rows of its block.
            let mean = mean.zip(new_mean).map(|(old, new)| is_sound.select(old, new));
            store(rows, &terms, (mean, is_sound.select(scale, new_scale)));
        };
        b.if_else(
            is_sound((mean, scale)).reduce(Combine::And, ..),
            || store(&rows, &plain, (mean, scale)),
            || rows.in_pieces(&Vec::from_iter([scale].into_iter().chain(mean)), with_care),
        );
    }

    fn measure<'b>(&self, rows: &Rows<'b>, terms: Terms<'_, 'b>, eps: Value<'b>) -> Statistics<'b> {
        // The variance is taken around the mean, since mean(x²) - mean(x)² cancels where the mean is large.
        let mean = self.centres.then(|| rows.reduce(Combine::Add, eps.element(), terms) / rows.width());
        let squares = rows.reduce(Combine::Add, eps.element(), |part| {
            let centred = mean.map_or_else(|| terms(part), |mean| part.masked(terms(part) - mean));
            centred * centred
        });
        (mean, eps.builder().approximate(|| (squares / rows.width() + eps).rsqrt()))
    }
}
