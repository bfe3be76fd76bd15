//! Quantisation to fp8, with a scale for each row.

use mgpu::builder::*;

use super::row::{Rows, Second};
use super::row_tiling::{Passes, ROW_OPTIONS, RowPlan, RowTiling};
use crate::entry::{WORKSPACE, input, output};
use crate::number::widened;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::view::ArrayType;
use crate::{Entry, Error};

/// Gives a row of zeros a scale whose reciprocal is finite.
const ZERO_MAGNITUDE: f64 = 1e-30;

pub(crate) static QUANTIZE_FP8: Entry = Entry {
    name: "quantize_fp8",
    summary: "scale = max(abs(x)) / the largest number of the fp8 type of out, along the last dimension; \
              out = x * (1 / scale), saturated",
    arrays: &[
        input("x"),
        output("out", |inputs| Ok((Element::F8E4M3, inputs.shape(0)))),
        output("scale", |inputs| {
            let mut shape = inputs.shape(0);
            shape.pop();
            Ok((Element::F32, shape))
        }),
        WORKSPACE,
    ],
    options: ROW_OPTIONS,
    plan,
};

fn plan(request: &mut Request<'_>) -> Result<(), Error> {
    let mut views @ [x, out, scale] = request.views();
    x.require_element(&[Element::F16, Element::BF16, Element::F32])?;
    out.require_element(&[Element::F8E4M3, Element::F8E5M2])?;
    out.require_shape(x.extents())?;
    scale.require_element(&[Element::F32])?;
    scale.require_shape(&x.extents()[..x.rank().saturating_sub(1)])?;
    let mut plan = RowPlan::choose(request, &mut views, Passes { inputs: 1, statistics: 1, rewrites: true })?;
    let [x, out, scale] = views;
    plan.launch(request, &views, &[], |tiling| Quantize {
        arrays: [tiling.ty(&x), tiling.ty(&out), scale.ty()],
        tiling,
    })
}

#[derive(PartialEq, Eq, Hash)]
struct Quantize {
    arrays: [ArrayType; 3],
    tiling: RowTiling,
}

impl Recipe for Quantize {
    fn resident_blocks(&self) -> Option<u8> {
        self.tiling.streams(self.arrays[0]).then_some(10)
    }

    fn build(&self) -> Builder {
        let b = self.tiling.builder("quantize_fp8");
        let [x, out, scales] = self.arrays.map(|ty| ty.declare(&b));
        let rows = Rows::new(self.tiling, x, Second::None, 0.0);

        let measure = || vec![widened(rows.reduce(Combine::Max, x.element(), |part| part.x.abs()))];
        let found = rows.statistics(measure, |parts| vec![parts.reduce(Combine::Max, parts.get(0))]);
        let Some(&[magnitude]) = found.as_deref() else { return b };
        let largest = if out.element() == Element::F8E4M3 { 448.0 } else { 57344.0 };
        // The reciprocal of a denormal scale may overflow.
        let scale = (magnitude.eq(0).select(ZERO_MAGNITUDE, magnitude) / largest).max(f32::MIN_POSITIVE);
        let inverse = 1.0 / scale;
        rows.store(out, |part| (widened(part.x) * inverse).saturate(out.element()));
        rows.store_per_row(scales, scale);
        b
    }
}
