//! RMSNorm and LayerNorm.
//!
//! Rows are measured as they are. Where that loses a row, because its squares overflow or underflow or its mean dwarfs
//! its deviation, the block reads its rows again, scaled by a power of two and shifted.

use mgpu::Scalar;
use mgpu::builder::*;
use smallvec::SmallVec;

use super::row::{Part, ROW_OPTIONS_WITH_EPS, RowTiling, Rows};
use crate::entry::{input, output, replaceable};
use crate::number::{FLOATS, widened, working};
use crate::outputs::like_first;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::view::{ArrayType, View};
use crate::{Domain, Entry, Error, OptionSpec};

pub(crate) static EPS: OptionSpec =
    OptionSpec { name: "eps", summary: "added under the root; 1e-5 by default", domain: Domain::NonNegative };

pub(crate) static RMS_NORM: Entry = Entry {
    name: "rms_norm",
    summary: "out = x / sqrt(mean(x²) + eps) * weight, along the last dimension",
    arrays: &[replaceable("x"), input("weight").or_nothing(), output("out", like_first)],
    options: ROW_OPTIONS_WITH_EPS,
    plan: |request| plan(request, request.array(2), None, false),
};

pub(crate) static LAYER_NORM: Entry = Entry {
    name: "layer_norm",
    summary: "out = (x - mean(x)) / sqrt(variance(x) + eps) * weight + bias, along the last dimension",
    arrays: &[replaceable("x"), input("weight").or_nothing(), input("bias").or_nothing(), output("out", like_first)],
    options: ROW_OPTIONS_WITH_EPS,
    plan: |request| plan(request, request.array(3), request.view(2), true),
};

fn plan(request: &mut Request<'_>, out: View, bias: Option<View>, centres: bool) -> Result<(), Error> {
    let (x, weight) = (request.array(0), request.view(1));
    let mut views: Vec<_> = [x, out].into_iter().chain(weight).chain(bias).collect();
    views.iter().try_for_each(|view| view.require_element(FLOATS))?;
    views[1].require_shape(x.extents())?;
    let tiling = RowTiling::choose(request, &mut views[..2])?;
    views[2..].iter().try_for_each(|vector| vector.require_shape(&x.extents()[x.rank() - 1..]))?;
    let eps = request.float(&EPS).unwrap_or(1e-5);
    let scalar = |number| Scalar::from_float(working(x.element), number).map_err(mgpu::Error::from);
    let arrays = views.iter().map(|view| tiling.ty(view)).collect();
    let recipe = Norm { arrays, has_weight: weight.is_some(), centres, tiling };
    request.launch(recipe, tiling.grid(&views[0]), views, &[scalar(eps)?, scalar(eps.sqrt())?])
}

#[derive(PartialEq, Eq, Hash)]
struct Norm {
    /// `x`, `out`, and those of the weight and the bias that there are.
    arrays: SmallVec<[ArrayType; 4]>,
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
        (!self.centres && self.tiling.streams(self.arrays[0])).then_some(8)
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
        let [eps, root_of_eps] = [(); 2].map(|()| b.scalar(element));
        let store = |rows: &Rows<'b>, terms: Terms<'_, 'b>, (mean, scale): Statistics<'b>| {
            rows.store(out, |part| {
                let normed = mean.map_or_else(|| terms(part), |mean| terms(part) - mean) * scale;
                match arrays[2..] {
                    [weight, bias] => normed.mul_add(part.of(weight), part.of(bias)),
                    [weight] if self.has_weight => normed * part.of(weight),
                    [bias] => normed + part.of(bias),
                    _ => normed,
                }
            });
        };
        let (rows, plain) = (self.tiling.rows_of(x, 0.0), |part: Part<'b>| widened(part.x));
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
            let largest = widened(rows.reduce(Combine::Max, x.element(), |part| part.x.abs()));
            let unit = is_sound.select(1, inverse_power_of_two(largest.max(root_of_eps)));
            // Relative to one of its own elements, a constant row is exactly zero.
            let pivot = self.centres.then(|| is_sound.select(0, widened(rows.first_column()) * unit));
            let terms = |part: Part<'b>| match pivot {
                Some(pivot) => part.masked(plain(part).mul_add(unit, -pivot)),
                None => plain(part) * unit,
            };
            // An `eps` that underflows here is all that keeps a constant row from 0 / 0.
            let root = root_of_eps * unit;
            let eps = root_of_eps.gt(0).select((root * root).max(least_normal(element)), 0);
            let (new_mean, new_scale) = self.measure(rows, &terms, eps);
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

/// Of a working type.
fn least_normal(element: Element) -> f64 {
    if element == Element::F64 { f64::MIN_POSITIVE } else { f32::MIN_POSITIVE.into() }
}

/// The power of two that brings `magnitude` into 1..2, or as near as a normal number does.
fn inverse_power_of_two(magnitude: Value<'_>) -> Value<'_> {
    let (element, least) = (magnitude.element(), least_normal(magnitude.element()));
    let (integer, fraction, bias) =
        if element == Element::F64 { (Element::I64, 52, 1023i64) } else { (Element::I32, 23, 127) };
    let exponent = magnitude.clamp(least, least.recip()).bitcast(integer) >> fraction;
    ((2 * bias - exponent) << fraction).bitcast(element)
}
