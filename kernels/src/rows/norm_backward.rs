//! The gradients of RMSNorm and LayerNorm.
//!
//! A block measures its rows again and writes the gradient of `x`. For the gradients of the weight and the bias it
//! takes many rows in turn, and sums their columns on the way. One more launch adds the sums of the blocks.

use mgpu::builder::*;
use smallvec::SmallVec;

use super::moments::Moments;
use super::norm::{EPS, eps_and_root};
use super::pairwise;
use super::parts::Parts;
use super::row::{Part, Rows, Second};
use super::row_tiling::{Passes, RowPlan, RowTiling, WARPGROUPS};
use super::sweep::BLOCKS;
use crate::arena::Arena;
use crate::entry::{WORKSPACE, input, output};
use crate::number::{FLOATS, working};
use crate::outputs::{Extents, Inputs, like_first};
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::batch_count;
use crate::view::{ArrayType, UNIT, View};
use crate::{ArraySpec, Domain, Entry, Error, OptionSpec};

static RETURN_GRAD_WEIGHT: OptionSpec = OptionSpec {
    name: "return_grad_weight",
    summary: "1 allocates and returns grad_weight, where that is left out",
    domain: Domain::Integers(0, 1),
};
static RETURN_GRAD_BIAS: OptionSpec = OptionSpec {
    name: "return_grad_bias",
    summary: "1 allocates and returns grad_bias, where that is left out",
    domain: Domain::Integers(0, 1),
};

const X: ArraySpec = input("x");
const GRAD: ArraySpec = input("grad");
const WEIGHT: ArraySpec = input("weight").or_nothing();
const GRAD_X: ArraySpec = output("grad_x", like_first);

const fn on_request(name: &'static str, option: &'static OptionSpec) -> ArraySpec {
    ArraySpec { on_request: Some(option), ..output(name, like_weight).or_nothing() }
}

fn like_weight(inputs: &Inputs<'_>) -> Result<(Element, Extents), Error> {
    Ok((inputs.element(if inputs.has(2) { 2 } else { 0 })?, inputs.shape(0).pop().into_iter().collect()))
}

pub(crate) static RMS_NORM_BACKWARD: Entry = Entry {
    name: "rms_norm_backward",
    summary: "the gradients of x and weight, where grad is that of rms_norm(x, weight)",
    arrays: &[X, GRAD, WEIGHT, GRAD_X, on_request("grad_weight", &RETURN_GRAD_WEIGHT), WORKSPACE],
    options: &[&EPS, &RETURN_GRAD_WEIGHT, &WARPGROUPS, &BLOCKS],
    plan: |request| plan(request, [request.view(4), None], false),
};

pub(crate) static LAYER_NORM_BACKWARD: Entry = Entry {
    name: "layer_norm_backward",
    summary: "the gradients of x, weight and bias, where grad is that of layer_norm(x, weight, bias)",
    arrays: &[
        X,
        GRAD,
        WEIGHT,
        GRAD_X,
        on_request("grad_weight", &RETURN_GRAD_WEIGHT),
        on_request("grad_bias", &RETURN_GRAD_BIAS),
        WORKSPACE,
    ],
    options: &[&EPS, &RETURN_GRAD_WEIGHT, &RETURN_GRAD_BIAS, &WARPGROUPS, &BLOCKS],
    plan: |request| plan(request, [request.view(4), request.view(5)], true),
};

/// `sums` are the gradients of the weight and the bias, where they are wanted.
fn plan(request: &mut Request<'_>, sums: [Option<View>; 2], centres: bool) -> Result<(), Error> {
    let (x, weight, mut views) = (request.array(0), request.view(2), Vec::from([0, 1, 3].map(|at| request.array(at))));
    let workspace = Arena::holding(request, RowPlan::check(&x)?)?;
    let width = &x.extents()[x.rank() - 1..];
    let check = |view: &View, shape| view.require_shape(shape).and(view.require_element(FLOATS));
    views.iter().try_for_each(|view| check(view, x.extents()))?;
    sums.iter().chain([&weight]).flatten().try_for_each(|vector| check(vector, width))?;
    let (wanted, sums) = (sums.map(|sum| sum.is_some()), Vec::from_iter(sums.into_iter().flatten()));
    if x.as_arg().is_empty() {
        let nothing = x.with_dims([(width[0], 0), (0, 0)]);
        return sums.into_iter().try_for_each(|sum| pairwise::finish(request, nothing, &[sum]));
    }
    let statistics = (Moments::count(centres) + 1 + usize::from(centres)) as i64;
    let mut plan =
        RowPlan::with_workspace(request, workspace, &mut views, Passes { inputs: 2, statistics, rewrites: true });
    let turns = if sums.is_empty() { 0 } else { plan.take_turns(request, &views[0]) };
    let count = turns * batch_count(&views[0], 2);
    let partial =
        (count > 1).then(|| plan.workspace.demand(request, &[sums.len() as i64, count, width[0]])).transpose()?;
    views.extend((0..).zip(&sums).map(|(number, sum)| match partial {
        Some(mut all) => {
            all.offset += number * all.dim(0).1;
            all.with_dims(all.dims().skip(1))
        }
        None => sum.with_dims([UNIT, sum.dim(0)]),
    }));
    views.extend(weight);
    plan.launch(request, &views, &eps_and_root(request, &x)?[1..], |tiling| Gradients {
        arrays: views.iter().map(|view| tiling.ty(view)).collect(),
        wanted,
        centres,
        tiling,
    })?;
    partial.map_or(Ok(()), |partial| pairwise::finish(request, partial.moved(1, 2), &sums))
}

#[derive(PartialEq, Eq, Hash)]
struct Gradients {
    /// `x`, `grad`, `grad_x`, the sums that are `wanted` with a row for each block, and the weight if there is one.
    arrays: SmallVec<[ArrayType; 6]>,
    /// Whether it sums the columns for the weight, and for the bias.
    wanted: [bool; 2],
    centres: bool,
    tiling: RowTiling,
}

impl Recipe for Gradients {
    fn build(&self) -> Builder {
        let (tiling, name) = (self.tiling, if self.centres { "layer_norm_backward" } else { "rms_norm_backward" });
        let count = self.wanted.iter().filter(|&&is_wanted| is_wanted).count();
        let takes_turns = count > 0 && tiling.split.is_none_or(|split| !split.measures);
        let b = if takes_turns { tiling.builder_for_turns(name) } else { tiling.builder(name) };
        let arrays: Vec<_> = self.arrays.iter().map(|ty| ty.declare(&b)).collect();
        let weight = arrays.get(3 + count).copied();
        if takes_turns {
            self.write_in_turns(&arrays[..3 + count], weight);
        } else {
            let rows = Rows::new(tiling, arrays[0], Second::Gradient(arrays[1]), 0.0);
            self.write(&rows, &arrays, |part| weight.map(|weight| part.of(weight)));
        }
        b
    }
}

impl Gradients {
    /// `arrays` end in the sums.
    fn write_in_turns<'b>(&self, arrays: &[Ref<'b>], weight: Option<Ref<'b>>) {
        let (b, tiling, element) = (arrays[0].builder(), self.tiling, working(arrays[0].element()));
        let (outs, columns) = (&arrays[3..], slice(tiling.first_column(b), 1, tiling.columns));
        let weight = weight.map(|weight| weight.view([columns]).padded(0).load());
        let zeros = vec![b.full(element, &[tiling.rows, tiling.columns], 0); outs.len()];
        let sums = Rows::fold(tiling, arrays[0], Second::Gradient(arrays[1]), zeros, |rows, mut sums| {
            let (moments, scale) =
                self.write(rows, arrays, |_| weight.map(|it| it.cast(element))).expect("it rewrites");
            let part = rows.resident().expect("a block that takes turns holds its columns");
            if self.wanted[0] {
                sums[0] = (moments.deviation(part) * rows.masked(scale)).mul_add(part.gradient(), sums[0]);
            }
            if self.wanted[1] {
                sums[outs.len() - 1] += part.gradient();
            }
            sums
        });
        let own = at(b.block_id(Axis::Z) * b.grid_dim(tiling.axis_of_rows()) + b.block_id(tiling.axis_of_rows()));
        // With longer runs in a lane, each store would write halves of sectors.
        let lanes = tiling.lanes.within(4).layout(&[1, tiling.columns / tiling.warpgroups]);
        for (out, sum) in outs.iter().zip(sums) {
            let sum = sum.sum(keep(0)).pin(lanes).reshape(&[tiling.columns]);
            out.view([own, columns]).clipped().store(sum.cast(out.element()));
        }
    }

    /// Writes `grad_x`, and gives the moments with what normalises the deviations, unless this launch only measures.
    /// It declares the kernel's scalar.
    fn write<'b>(
        &self,
        rows: &Rows<'b>,
        arrays: &[Ref<'b>],
        weight: impl Fn(Part<'b>) -> Option<Value<'b>>,
    ) -> Option<(Moments<'b>, Value<'b>)> {
        let (b, x, grad_x, centres) = (arrays[0].builder(), arrays[0], arrays[2], self.centres);
        let (root_of_eps, width, first) = (b.scalar(rows.element()), rows.width(), Moments::count(centres));
        let weighted = |part: Part<'b>| weight(part).map_or_else(|| part.gradient(), |it| part.gradient() * it);

        // After the moments come the sum of the gradient's products with the deviations, and its own sum.
        let measure = || {
            let moments = Moments::measure(rows, x.element(), centres, root_of_eps);
            let product = rows.sum(|part| weighted(part) * moments.deviation(part));
            moments.to_vec().into_iter().chain([product]).chain(centres.then(|| rows.sum(weighted))).collect()
        };
        let merge = |parts: &Parts<'b>| {
            let (moments, rebasing) = Moments::merge(parts, width, centres);
            let (products, sums) = (parts.get(first) * rebasing.factor, centres.then(|| parts.get(first + 1)));
            let products = rebasing.shift.zip(sums).map_or(products, |(shift, sums)| shift.mul_add(sums, products));
            moments.to_vec().into_iter().chain([products].into_iter().chain(sums).map(|it| parts.sum(it))).collect()
        };
        let found = rows.statistics(measure, merge)?;
        let moments = Moments::from_slice(&found, centres);
        let scale = moments.scale(width, root_of_eps);
        let (slope, mean) = (found[first] * scale / width * scale, centres.then(|| found[first + 1] / width));
        // In a huge constant row, the scaled `eps` has underflowed.
        let is_flat = moments.squares.eq(0);
        let factors = [is_flat.select(b.approximate(|| 1.0 / root_of_eps), scale), is_flat.select(1, moments.unit)];
        rows.store(grad_x, |part| {
            let centred = mean.map_or_else(|| weighted(part), |mean| weighted(part) - mean);
            moments.deviation(part).mul_add(-slope, centred) * factors[0] * factors[1]
        });
        Some((moments, scale))
    }
}
