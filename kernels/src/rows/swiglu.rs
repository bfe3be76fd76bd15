//! SwiGLU, and its gradients.

use mgpu::builder::*;

use super::elementwise::{self, Function};
use crate::entry::{input, output, replaceable};
use crate::number::{FLOATS, widened};
use crate::outputs::like_first;
use crate::request::Request;
use crate::tiling::{TILE_COLUMNS, TILE_ROWS};
use crate::{Entry, Error};

pub(crate) static SWIGLU: Entry = Entry {
    name: "swiglu",
    summary: "out = silu(gate) * up",
    arrays: &[replaceable("gate"), replaceable("up"), output("out", like_first)],
    options: &[&TILE_ROWS, &TILE_COLUMNS],
    plan: |request| plan(request, Function::Swiglu, &[2, 0, 1]),
};

pub(crate) static SWIGLU_BACKWARD: Entry = Entry {
    name: "swiglu_backward",
    summary: "the gradients of gate and up, where grad is that of swiglu(gate, up)",
    arrays: &[
        input("gate"),
        input("up"),
        input("grad"),
        output("grad_gate", like_first),
        output("grad_up", like_first),
    ],
    options: &[&TILE_ROWS, &TILE_COLUMNS],
    plan: |request| plan(request, Function::SwigluBackward, &[3, 4, 0, 1, 2]),
};

/// `positions` are those of the outputs and then of the inputs.
fn plan(request: &mut Request<'_>, function: Function, positions: &[usize]) -> Result<(), Error> {
    let (gate, views) = (request.array(0), Vec::from_iter(positions.iter().map(|&position| request.array(position))));
    gate.require_element(FLOATS)?;
    views
        .iter()
        .rev()
        .try_for_each(|view| view.require_shape(gate.extents()).and(view.require_element(&[gate.element])))?;
    elementwise::plan(request, function, views, None)
}

fn sigmoid(x: Value<'_>) -> Value<'_> {
    x.builder().approximate(|| 1.0 / ((-x).exp() + 1.0))
}

pub(super) fn forward<'b>(inputs: &[Value<'b>]) -> Value<'b> {
    let [gate, up] = [0, 1].map(|i| widened(inputs[i]));
    gate * sigmoid(gate) * up
}

pub(super) fn backward<'b>(inputs: &[Value<'b>]) -> [Value<'b>; 2] {
    let [gate, up, grad] = [0, 1, 2].map(|i| widened(inputs[i]));
    let open = sigmoid(gate);
    [grad * up * (open * gate.mul_add(1.0 - open, 1.0)), grad * (gate * open)]
}
