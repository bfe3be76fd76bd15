//! Softmax.

use mgpu::builder::*;

use super::row::{Part, ROW_OPTIONS, RowTiling};
use crate::entry::{output, replaceable};
use crate::number::{FLOATS, widened, working};
use crate::outputs::like_first;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::view::ArrayType;
use crate::{Entry, Error};

pub(crate) static SOFTMAX: Entry = Entry {
    name: "softmax",
    summary: "out = exp(x) / sum(exp(x)) along the last dimension",
    arrays: &[replaceable("x"), output("out", like_first)],
    options: ROW_OPTIONS,
    plan,
};

fn plan(request: &mut Request<'_>) -> Result<(), Error> {
    let mut views @ [x, out] = request.views();
    out.require_shape(x.extents())?;
    out.require_element(FLOATS)?;
    let tiling = RowTiling::choose(request, &mut views)?;
    request.launch(Softmax { arrays: views.map(|view| tiling.ty(&view)), tiling }, tiling.grid(&views[0]), views, &[])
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
        let rows = self.tiling.rows_of(x, f64::NEG_INFINITY);

        let largest = widened(rows.reduce(Combine::Max, x.element(), |part| part.x));
        let power = |part| exp_below(part, largest);
        let sum = rows.reduce(Combine::Add, working(x.element()), power);
        // As exact as the powers, and without the subroutine that a rounded quotient brings along.
        let scale = b.approximate(|| 1.0 / sum);
        rows.store(out, |part| power(part) * scale);
        b
    }
}

/// Scaling both by log2(e) first would save an instruction, but overflow in a row masked with the lowest float.
fn exp_below<'b>(part: Part<'b>, largest: Value<'b>) -> Value<'b> {
    largest.builder().approximate(|| (widened(part.x) - largest).exp())
}
