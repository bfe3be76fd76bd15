//! Softmax, and its gradient.

use mgpu::builder::*;

use super::parts::Parts;
use super::row::{Rows, Second};
use super::row_tiling::{Passes, ROW_OPTIONS, RowPlan, RowTiling};
use crate::entry::{WORKSPACE, output, replaceable};
use crate::number::{FLOATS, widened};
use crate::outputs::like_first;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::view::ArrayType;
use crate::{Entry, Error};

pub(crate) static SOFTMAX: Entry = Entry {
    name: "softmax",
    summary: "out = exp(x) / sum(exp(x)) along the last dimension",
    arrays: &[replaceable("x"), output("out", like_first), WORKSPACE],
    options: ROW_OPTIONS,
    plan,
};

pub(crate) static SOFTMAX_BACKWARD: Entry = Entry {
    name: "softmax_backward",
    summary: "out = y * (grad - sum(y * grad)) along the last dimension: the gradient of x, where y = softmax(x)",
    arrays: &[replaceable("y"), replaceable("grad"), output("out", like_first), WORKSPACE],
    options: ROW_OPTIONS,
    plan: plan_backward,
};

fn plan(request: &mut Request<'_>) -> Result<(), Error> {
    let mut views @ [x, out] = request.views();
    out.require_shape(x.extents())?;
    out.require_element(FLOATS)?;
    let mut plan = RowPlan::choose(request, &mut views, Passes { inputs: 1, statistics: 2, rewrites: true })?;
    plan.launch(request, &views, &[], |tiling| Softmax { arrays: views.map(|view| tiling.ty(&view)), tiling })
}

#[derive(PartialEq, Eq, Hash)]
struct Softmax {
    arrays: [ArrayType; 2],
    tiling: RowTiling,
}

impl Recipe for Softmax {
    fn resident_blocks(&self) -> Option<u8> {
        self.tiling.streams(self.arrays[0]).then_some(6)
    }

    fn build(&self) -> Builder {
        let b = self.tiling.builder("softmax");
        let [x, out] = self.arrays.map(|ty| ty.declare(&b));
        let rows = Rows::new(self.tiling, x, Second::None, f64::NEG_INFINITY);
        if let Some(&[largest, sum]) = rows.statistics(|| measure(&rows, x.element()), merge).as_deref() {
            // As exact as the powers, and without the subroutine that a rounded quotient brings along.
            let scale = b.approximate(|| 1.0 / sum);
            rows.store(out, |part| exp_below(part.x, largest) * scale);
        }
        b
    }
}

/// The largest element of this block's share, and the sum of the powers below that. The rows hold `stored`.
pub(super) fn measure<'b>(rows: &Rows<'b>, stored: Element) -> Vec<Value<'b>> {
    let largest = widened(rows.reduce(Combine::Max, stored, |part| part.x));
    // A part that is all -inf must add nothing to its row.
    let lowest = if stored == Element::F64 { f64::MIN } else { f32::MIN.into() };
    let largest = if rows.is_shared() { largest.max(lowest) } else { largest };
    vec![largest, rows.sum(|part| exp_below(part.x, largest))]
}

/// The same of a whole row.
pub(super) fn merge<'b>(parts: &Parts<'b>) -> Vec<Value<'b>> {
    let largest = parts.reduce(Combine::Max, parts.get(0));
    vec![largest, parts.sum(parts.get(1) * exp_below(parts.get(0), largest))]
}

/// Scaling both by log2(e) first would save an instruction, but overflow in a row masked with the lowest float.
pub(super) fn exp_below<'b>(x: Value<'b>, largest: Value<'b>) -> Value<'b> {
    largest.builder().approximate(|| (widened(x) - largest).exp())
}

fn plan_backward(request: &mut Request<'_>) -> Result<(), Error> {
    let mut views @ [y, ..] = request.views::<3>();
    views.iter().try_for_each(|view| view.require_shape(y.extents()).and(view.require_element(FLOATS)))?;
    let mut plan = RowPlan::choose(request, &mut views, Passes { inputs: 2, statistics: 1, rewrites: true })?;
    plan.launch(request, &views, &[], |tiling| Backward { arrays: views.map(|view| tiling.ty(&view)), tiling })
}

#[derive(PartialEq, Eq, Hash)]
struct Backward {
    arrays: [ArrayType; 3],
    tiling: RowTiling,
}

impl Recipe for Backward {
    fn build(&self) -> Builder {
        let b = self.tiling.builder("softmax_backward");
        let [y, grad, out] = self.arrays.map(|ty| ty.declare(&b));
        let rows = Rows::new(self.tiling, y, Second::Gradient(grad), 0.0);
        let measure = || vec![rows.sum(|part| widened(part.x) * part.gradient())];
        if let Some(&[mean]) = rows.statistics(measure, |parts| vec![parts.sum(parts.get(0))]).as_deref() {
            rows.store(out, |part| widened(part.x) * (part.gradient() - mean));
        }
        b
    }
}
