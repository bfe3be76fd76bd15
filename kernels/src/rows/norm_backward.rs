//! The gradients of RMSNorm and LayerNorm.
//!
//! One kernel measures the rows again, and writes the gradient of `x` and what normalises each row. Another sums the
//! columns for the gradients of the weight and the bias, as a pairwise tree.

use mgpu::builder::*;
use smallvec::SmallVec;

use super::moments::Moments;
use super::norm::{EPS, eps_and_root};
use super::pairwise::{self, Tree};
use super::parts::Parts;
use super::row::{Part, Rows, Second};
use super::row_tiling::{Passes, RowPlan, RowTiling, WARPGROUPS};
use super::workspace::Workspace;
use crate::entry::{WORKSPACE, input, output};
use crate::number::{FLOATS, widened, working};
use crate::outputs::{Extents, Inputs, like_first};
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::block_kernel;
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
    options: &[&EPS, &RETURN_GRAD_WEIGHT, &WARPGROUPS],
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
    options: &[&EPS, &RETURN_GRAD_WEIGHT, &RETURN_GRAD_BIAS, &WARPGROUPS],
    plan: |request| plan(request, [request.view(4), request.view(5)], true),
};

/// `sums` are the gradients of the weight and the bias, where they are wanted.
fn plan(request: &mut Request<'_>, sums: [Option<View>; 2], centres: bool) -> Result<(), Error> {
    let (x, weight, mut views) = (request.array(0), request.view(2), Vec::from([0, 1, 3].map(|at| request.array(at))));
    let mut workspace = Workspace::of(request, RowPlan::check(&x)?)?;
    let (leading, width) = x.extents().split_at(x.rank() - 1);
    let check = |view: &View, shape| view.require_shape(shape).and(view.require_element(FLOATS));
    views.iter().try_for_each(|view| check(view, x.extents()))?;
    sums.iter().chain([&weight]).flatten().try_for_each(|vector| check(vector, width))?;
    if x.as_arg().is_empty() {
        let nothing = x.with_dims([(width[0], 0), (0, 0)]);
        return sums.into_iter().flatten().try_for_each(|sum| pairwise::finish(request, nothing, sum));
    }
    let kept = if sums[0].is_some() { 2 + usize::from(centres) } else { 0 };
    for _ in 0..kept {
        views.push(workspace.take_like(&x, leading.len())?);
    }
    let statistics = (Moments::count(centres) + 1 + usize::from(centres)) as i64;
    let mut plan =
        RowPlan::with_workspace(request, workspace, &mut views, Passes { inputs: 2, statistics, rewrites: true });
    views.extend(weight);
    plan.launch(request, &views, &eps_and_root(request, &x)?[1..], |tiling| {
        let ty = |(i, view): (usize, &View)| if (3..3 + kept).contains(&i) { view.ty() } else { tiling.ty(view) };
        GradientOfRows { arrays: views.iter().enumerate().map(ty).collect(), kept, centres, tiling }
    })?;
    plan_columns(request, &mut plan.workspace, [views[0], views[1]], &views[3..3 + kept], sums)
}

#[derive(PartialEq, Eq, Hash)]
struct GradientOfRows {
    /// `x`, `grad`, `grad_x`, so many arrays as are `kept`, and the weight if there is one.
    arrays: SmallVec<[ArrayType; 7]>,
    /// How many of each row's unit, scale and centre it writes, for [`GradientOfColumns`].
    kept: usize,
    centres: bool,
    tiling: RowTiling,
}

impl Recipe for GradientOfRows {
    fn build(&self) -> Builder {
        let b = self.tiling.builder(if self.centres { "layer_norm_backward" } else { "rms_norm_backward" });
        self.write(&b);
        b
    }
}

impl GradientOfRows {
    fn write<'b>(&self, b: &'b Builder) {
        let arrays: Vec<_> = self.arrays.iter().map(|ty| ty.declare(b)).collect();
        let (rows, centres) = (Rows::new(self.tiling, arrays[0], Second::Gradient(arrays[1]), 0.0), self.centres);
        let (root_of_eps, width, first) = (b.scalar(rows.element()), rows.width(), Moments::count(centres));
        let weight = arrays.get(3 + self.kept);
        let weighted = |part: Part<'b>| weight.map_or_else(|| part.gradient(), |&it| part.gradient() * part.of(it));

        // After the moments come the sum of the gradient's products with the deviations, and its own sum.
        let measure = || {
            let moments = Moments::measure(&rows, arrays[0].element(), centres, root_of_eps);
            let product = rows.sum(|part| weighted(part) * moments.deviation(part));
            moments.to_vec().into_iter().chain([product]).chain(centres.then(|| rows.sum(weighted))).collect()
        };
        let merge = |parts: &Parts<'b>| {
            let (moments, rebasing) = Moments::merge(parts, width, centres);
            let (products, sums) = (parts.get(first) * rebasing.factor, centres.then(|| parts.get(first + 1)));
            let products = rebasing.shift.zip(sums).map_or(products, |(shift, sums)| shift.mul_add(sums, products));
            moments.to_vec().into_iter().chain([products].into_iter().chain(sums).map(|it| parts.sum(it))).collect()
        };
        let Some(found) = rows.statistics(measure, merge) else { return };
        let moments = Moments::from_slice(&found, centres);
        let scale = moments.scale(width, root_of_eps);
        let (slope, mean) = (found[first] * scale / width * scale, centres.then(|| found[first + 1] / width));
        // In a huge constant row, the scaled `eps` has underflowed.
        let is_flat = moments.squares.eq(0);
        let factors = [is_flat.select(b.approximate(|| 1.0 / root_of_eps), scale), is_flat.select(1, moments.unit)];
        rows.store(arrays[2], |part| {
            let centred = mean.map_or_else(|| weighted(part), |mean| weighted(part) - mean);
            moments.deviation(part).mul_add(-slope, centred) * factors[0] * factors[1]
        });
        let per_row = [moments.unit, scale].into_iter().chain(moments.centre.map(|[pivot, mean]| pivot + mean));
        arrays[3..3 + self.kept].iter().zip(per_row).for_each(|(&array, value)| rows.store_per_row(array, value));
    }
}

/// `matrices` are `x` and `grad` as they have been rearranged, and `kept` is what normalises their rows.
fn plan_columns(
    request: &mut Request<'_>,
    workspace: &mut Workspace,
    matrices: [View; 2],
    kept: &[View],
    sums: [Option<View>; 2],
) -> Result<(), Error> {
    let (has_bias, sums) = (sums[1].is_some(), Vec::from_iter(sums.into_iter().flatten()));
    if sums.is_empty() {
        return Ok(());
    }
    let matrices @ [x, grad] = matrices.map(|view| view.moved(view.rank() - 1, view.rank() - 2));
    let (batch, width) = (&x.extents()[..x.rank() - 2], x.dim(x.rank() - 2).0);
    let most = workspace.room() / (batch.iter().product::<i64>() * width * sums.len() as i64);
    let tree = Tree::choose(&grad, working(x.element), 2).split(request, &x, most);
    let grid @ [_, parts, count] = tree.grid(&x);
    let mut partials = Vec::new();
    for sum in &sums {
        partials.push(match parts * count {
            1 => sum.with_dims([sum.dim(0), UNIT]),
            _ => workspace.take(&[batch, &[parts, width]].concat())?.moved(batch.len() + 1, batch.len()),
        });
    }
    let views = [&matrices, kept, &partials].concat();
    let recipe = GradientOfColumns { arrays: views.iter().map(View::ty).collect(), kept: kept.len(), has_bias, tree };
    request.launch(recipe, grid, views, &[])?;
    partials.iter().zip(sums).filter(|_| parts * count > 1).try_for_each(|(partial, sum)| {
        pairwise::finish(
            request,
            partial.with_dims([partial.dim(batch.len()), (parts * count, workspace.step() * width)]),
            sum,
        )
    })
}

#[derive(PartialEq, Eq, Hash)]
struct GradientOfColumns {
    /// `x` and `grad` transposed, so many arrays as are `kept`, and the sums of the parts.
    arrays: SmallVec<[ArrayType; 7]>,
    /// None without a gradient for the weight.
    kept: usize,
    has_bias: bool,
    tree: Tree,
}

impl Recipe for GradientOfColumns {
    fn build(&self) -> Builder {
        let b = block_kernel("norm_backward_sums", 1);
        let arrays: Vec<_> = self.arrays.iter().map(|ty| ty.declare(&b)).collect();
        let (here, total) = (self.tree.sweep.rows_of(arrays[0]), working(arrays[0].element()));
        let (kept, outputs) = arrays[2..].split_at(self.kept);
        let terms = |positions| {
            let load = |array| Ref::view(array, here.clone()).view([all(), positions]).padded(0).load();
            let grad = load(arrays[1]).cast(total);
            let of_rows =
                |array: &_| Ref::view(*array, [&here[..here.len() - 1], &[positions]].concat()).padded(0).load();
            let normed = match Vec::from_iter(kept.iter().map(of_rows))[..] {
                [unit, scale] => Some(widened(load(arrays[0])) * unit * scale),
                [unit, scale, centre] => Some(widened(load(arrays[0])).mul_add(unit, -centre) * scale),
                _ => None,
            };
            normed.map(|normed| normed * grad).into_iter().chain(self.has_bias.then_some(grad)).collect()
        };
        let sums = self.tree.sums(arrays[0].extent(here.len()), (outputs.len(), total), &terms);
        for (out, sum) in outputs.iter().zip(sums) {
            out.view(here.clone()).view([all(), at(b.block_id(Axis::Y))]).clipped().store(sum.cast(out.element()));
        }
        b
    }
}
