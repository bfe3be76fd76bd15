//! Cross-entropy of logits against the numbers of classes, and its gradient.
//!
//! The logarithm of a row's sum of powers is kept as its largest logit and the rest, since their sum would round the rest
//! away where logits are large.

use mgpu::Scalar;
use mgpu::artifact::MAX_RANK;
use mgpu::builder::*;
use smallvec::SmallVec;

use super::pairwise::Tree;
use super::parts::Parts;
use super::row::{Part, Rows, Second};
use super::row_tiling::{Passes, RowPlan, RowTiling, WARPGROUPS};
use super::softmax;
use crate::arena::Arena;
use crate::entry::{WORKSPACE, input, output, replaceable};
use crate::error::require;
use crate::number::{FLOATS, widened, working};
use crate::option::{DTYPE, choices};
use crate::outputs::{Extents, Inputs, like_first};
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::block_kernel;
use crate::view::{ArrayType, UNIT, View};
use crate::{Domain, Entry, Error, OptionSpec};

static REDUCTION: OptionSpec = OptionSpec {
    name: "reduction",
    summary: "`mean`, the default, divides the sum of the losses by total_weight; with `none` each row has its own",
    domain: Reduction::DOMAIN,
};
static IGNORE_INDEX: OptionSpec = OptionSpec {
    name: "ignore_index",
    summary: "a row with this label has no loss and no weight; -100 by default",
    domain: Domain::Integers(i64::MIN, i64::MAX),
};
static LABEL_SMOOTHING: OptionSpec = OptionSpec {
    name: "label_smoothing",
    summary: "the share of each label that is spread over all classes, up to 1; 0 by default",
    domain: Domain::NonNegative,
};
static OPTIONS: &[&OptionSpec] = &[&REDUCTION, &IGNORE_INDEX, &LABEL_SMOOTHING, &DTYPE, &WARPGROUPS];

choices!(Reduction { None = "none", Sum = "sum", Mean = "mean" });

pub(crate) static CROSS_ENTROPY: Entry = Entry {
    name: "cross_entropy",
    summary: "out = -weight[label] * log(softmax(logits)[label]), with the classes along the last dimension; \
              the other outputs are for cross_entropy_backward",
    arrays: &[
        input("logits"),
        input("labels"),
        input("weight").or_nothing(),
        output("out", |inputs| Ok((inputs.element(0)?, reduced(inputs)?.1))),
        output("total_weight", reduced),
        output("largest", per_row),
        output("log_sum", per_row),
        WORKSPACE,
    ],
    options: OPTIONS,
    plan,
};

pub(crate) static CROSS_ENTROPY_BACKWARD: Entry = Entry {
    name: "cross_entropy_backward",
    summary: "out = the gradient of logits, where grad is that of the out of cross_entropy, under the same options",
    arrays: &[
        replaceable("logits"),
        input("labels"),
        input("grad"),
        input("total_weight"),
        input("largest"),
        input("log_sum"),
        input("weight").or_nothing(),
        output("out", like_first),
        WORKSPACE,
    ],
    options: OPTIONS,
    plan: plan_backward,
};

fn per_row(inputs: &Inputs<'_>) -> Result<(Element, Extents), Error> {
    let mut shape = inputs.shape_of_rank(0, 1, MAX_RANK)?;
    shape.pop();
    Ok((working(inputs.element(0)?), shape))
}

fn reduced(inputs: &Inputs<'_>) -> Result<(Element, Extents), Error> {
    let ((element, shape), has_rows) = (per_row(inputs)?, inputs.options.get(&REDUCTION) == Some("none".into()));
    Ok((element, if has_rows { shape } else { Extents::new() }))
}

/// What both entries make of a call.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Loss {
    reduction: Reduction,
    has_weight: bool,
    smooths: bool,
}

impl Loss {
    /// `views` are the logits, the labels, the loss or its gradient, and the three arrays that the entries share. It also
    /// gives the kernels' scalars.
    fn check(request: &Request<'_>, views: &[View; 6], weight: Option<View>) -> Result<(Self, [Scalar; 2]), Error> {
        let ([logits, labels, loss, total_weight, ..], element) = (views, RowPlan::check(&views[0])?);
        let reduction = request.choice(&REDUCTION, Reduction::ALL).unwrap_or(Reduction::Mean);
        let (rows, classes) = logits.extents().split_at(logits.rank() - 1);
        require!(classes[0] > 0, "the last dimension of `logits` is empty, so there are no classes");
        labels.require_element(&[Element::I32, Element::I64])?;
        [labels, &views[4], &views[5]].iter().try_for_each(|view| view.require_shape(rows))?;
        let reduced = if reduction == Reduction::None { rows } else { &[] };
        loss.require_shape(reduced).and(total_weight.require_shape(reduced)).and(loss.require_element(FLOATS))?;
        views[3..].iter().try_for_each(|view| view.require_element(&[element]))?;
        weight.iter().try_for_each(|weight| weight.require_shape(classes).and(weight.require_element(FLOATS)))?;
        let smoothing = request.float(&LABEL_SMOOTHING).unwrap_or(0.0);
        require!((0.0..=1.0).contains(&smoothing), "`label_smoothing` is {smoothing:?}; expected 0 to 1");
        let ignored = request.integer(&IGNORE_INDEX).unwrap_or(-100).into();
        let scalars = [ignored, Scalar::from_float(element, smoothing).map_err(mgpu::Error::from)?];
        Ok((Self { reduction, has_weight: weight.is_some(), smooths: smoothing > 0.0 }, scalars))
    }

    /// `views` have the logits first, then five arrays with an element for each row, and then arrays of whole rows.
    fn kernel(self, views: &[View], tiling: RowTiling, is_backward: bool) -> CrossEntropy {
        let ty = |(i, view): (usize, &View)| if (1..6).contains(&i) { view.ty() } else { tiling.ty(view) };
        CrossEntropy { arrays: views.iter().enumerate().map(ty).collect(), loss: self, tiling, is_backward }
    }
}

fn plan(request: &mut Request<'_>) -> Result<(), Error> {
    let (mut views @ [logits, _, out, total_weight, ..], weight) =
        ([0, 1, 3, 4, 5, 6].map(|position| request.array(position)), request.view(2));
    let (loss, scalars) = Loss::check(request, &views, weight)?;
    let (mut workspace, count) =
        (Arena::holding(request, working(logits.element))?, views[1].extents().iter().product());
    // With no row there is no scratch space, and any empty array stands for the losses and their weights.
    let mut terms = [total_weight.with_dims([UNIT, (0, 0)]); 2];
    if loss.reduction != Reduction::None && count > 0 {
        for (view, terms) in views[2..4].iter_mut().zip(&mut terms) {
            *view = workspace.demand_like(request, &logits, logits.rank() - 1)?;
            *terms = view.with_dims([UNIT, (count, 1)]);
        }
    }
    if count > 0 {
        let passes = Passes { inputs: 1, statistics: if loss.smooths { 4 } else { 2 }, rewrites: false };
        let mut plan = RowPlan::with_workspace(request, workspace, &mut views, passes);
        let views = [&views, weight.as_slice()].concat();
        plan.launch(request, &views, &scalars, |tiling| loss.kernel(&views, tiling, false))?;
    }
    if loss.reduction == Reduction::None {
        return Ok(());
    }
    let (views, tree) = ([terms[0], terms[1], out, total_weight], Tree::choose(&terms[0], terms[0].element, 2));
    let recipe = Total { arrays: views.map(|view| view.ty()), tree, divides: loss.reduction == Reduction::Mean };
    request.launch(recipe, [1; 3], views, &[])
}

fn plan_backward(request: &mut Request<'_>) -> Result<(), Error> {
    let (views, weight, out) = (request.views(), request.view(6), request.array(7));
    let (loss, scalars) = Loss::check(request, &views, weight)?;
    out.require_shape(views[0].extents()).and(out.require_element(FLOATS))?;
    let (mut views, rows) = ([&views[..], &[out]].concat(), views[1].extents());
    for view in &mut views[2..4] {
        *view = view.broadcast(rows)?;
    }
    let passes = Passes { inputs: 1, statistics: (loss.smooths && loss.has_weight).into(), rewrites: true };
    let mut plan = RowPlan::choose(request, &mut views, passes)?;
    views.extend(weight);
    plan.launch(request, &views, &scalars, |tiling| loss.kernel(&views, tiling, true))
}

#[derive(PartialEq, Eq, Hash)]
struct CrossEntropy {
    /// As for [`Loss::check`], then the gradient of the logits if it `is_backward`, and the weight if there is one.
    arrays: SmallVec<[ArrayType; 8]>,
    loss: Loss,
    tiling: RowTiling,
    is_backward: bool,
}

/// A block's rows, with their labels.
struct Labelled<'b> {
    rows: Rows<'b>,
    arrays: Vec<Ref<'b>>,
    loss: Loss,
    counts: Value<'b>,
    /// 0 where the row does not count.
    classes: Value<'b>,
    /// That of each row's class.
    weights: Value<'b>,
    smoothing: Value<'b>,
}

impl Recipe for CrossEntropy {
    fn build(&self) -> Builder {
        let b = self.tiling.builder(if self.is_backward { "cross_entropy_backward" } else { "cross_entropy" });
        let arrays: Vec<_> = self.arrays.iter().map(|ty| ty.declare(&b)).collect();
        let rows = Rows::new(self.tiling, arrays[0], Second::None, f64::NEG_INFINITY);
        let (ignored, smoothing) = (b.scalar(Element::I64), b.scalar(rows.element()));
        let labels = rows.load_per_row(arrays[1]).cast(Element::I64);
        let (counts, count) = (labels.ne(ignored), arrays[0].extent(self.arrays[0].rank - 1).cast(Element::I64));
        let classes = counts.select(labels, 0);
        b.assert(classes.unsigned().lt(count), "a label is neither a class nor `ignore_index`");
        let weights = match self.loss.has_weight {
            true => arrays[arrays.len() - 1].view([gather(classes.reshape(&[self.tiling.rows]))]).padded(0).load(),
            false => b.full(rows.element(), &[self.tiling.rows], 1),
        };
        let weights = weights.cast(rows.element()).reshape(&[self.tiling.rows, 1]);
        let labelled = Labelled { rows, arrays, loss: self.loss, counts, classes, weights, smoothing };
        if self.is_backward {
            labelled.backward()
        } else {
            labelled.forward()
        }
        b
    }
}

impl<'b> Labelled<'b> {
    /// `value` times the weight of each class.
    fn weighted(&self, part: Part<'b>, value: Value<'b>) -> Value<'b> {
        if self.loss.has_weight { value * part.of(self.arrays[self.arrays.len() - 1]) } else { value }
    }

    /// Of the classes in this block's share.
    fn sum_of_weights(&self) -> Value<'b> {
        let ones = self.counts.builder().full(self.rows.element(), &self.counts.shape(), 1);
        if self.loss.has_weight {
            self.rows.sum(|part| self.weighted(part, ones))
        } else {
            ones * self.rows.own_width()
        }
    }

    fn forward(&self) {
        let Self { rows, arrays, counts, weights, smoothing, .. } = self;
        // Smoothing also needs the weighted sum of how far the logits lie below the largest, and that of the weights.
        let measure = || {
            let mut found = softmax::measure(rows, arrays[0].element());
            if self.loss.smooths {
                let below = rows.sum(|part| self.weighted(part, part.masked(found[0] - widened(part.x))));
                found.extend([below, self.sum_of_weights()]);
            }
            found
        };
        let merge = |parts: &Parts<'b>| {
            let mut found = softmax::merge(parts);
            if self.loss.smooths {
                let below = (found[0] - parts.get(0)).mul_add(parts.get(3), parts.get(2));
                found.extend([below, parts.get(3)].map(|each| parts.sum(each)));
            }
            found
        };
        let Some(found) = rows.statistics(measure, merge) else { return };
        let (largest, log_sum) = (found[0], found[1].ln());
        let mut loss = (largest - rows.pick(self.classes) + log_sum) * *weights;
        if let [_, _, below, all_weights] = found[..] {
            loss = loss * (1.0 - *smoothing) + log_sum.mul_add(all_weights, below) * (*smoothing / rows.width());
        }
        let results = [counts.select(loss, 0), counts.select(*weights, 0), largest, log_sum];
        arrays[2..].iter().zip(results).for_each(|(&array, value)| rows.store_per_row(array, value));
    }

    fn backward(&self) {
        let Self { rows, arrays, counts, weights, smoothing, .. } = self;
        let (mut on_label, mut spread) = (*weights, None);
        let mut on_all = on_label;
        if self.loss.smooths {
            let all_weights = match self.loss.has_weight {
                true => rows.statistics(|| vec![self.sum_of_weights()], |parts| vec![parts.sum(parts.get(0))]),
                false => Some(vec![rows.width()]),
            };
            let Some(all_weights) = all_weights else { return };
            let each = *smoothing / rows.width();
            (on_label, spread) = (*weights * (1.0 - *smoothing), Some(each));
            on_all = all_weights[0].mul_add(each, on_label);
        }
        let [grad, total_weight, largest, log_sum] =
            [2, 3, 4, 5].map(|i| rows.load_per_row(arrays[i]).cast(rows.element()));
        let grad = if self.loss.reduction == Reduction::Mean { grad / total_weight } else { grad };
        let on_all = on_all * (-log_sum).exp();
        rows.store(arrays[6], |part| {
            let share = softmax::exp_below(part.x, largest) * on_all;
            let share = spread.map_or(share, |each| share - self.weighted(part, each));
            counts.select(rows.is_at(part, self.classes).select(share - on_label, share) * grad, 0)
        });
    }
}

/// Sums the rows' losses and their weights, in one block.
#[derive(PartialEq, Eq, Hash)]
struct Total {
    /// The two arrays of one row, and the two results.
    arrays: [ArrayType; 4],
    tree: Tree,
    divides: bool,
}

impl Recipe for Total {
    fn build(&self) -> Builder {
        let b = block_kernel("cross_entropy_total", 1);
        let [losses, weights, out, total_weight] = self.arrays.map(|ty| ty.declare(&b));
        let rows = slice(0, 1, self.tree.sweep.rows);
        let terms = |positions| [losses, weights].map(|array| array.view([rows, positions]).padded(0).load()).into();
        let sums = self.tree.sums(losses.extent(1), (2, losses.element()), &terms);
        let [loss, weight] = [0, 1].map(|i| sums[i].extract([0]));
        out.store(if self.divides { loss / weight } else { loss }.cast(out.element()));
        total_weight.store(weight);
        b
    }
}
