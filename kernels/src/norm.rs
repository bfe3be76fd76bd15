//! RMSNorm and LayerNorm.

use mgpu::Scalar;
use mgpu::builder::*;

use crate::entry::{input, output};
use crate::number::{FLOATS, widened, working};
use crate::recipe::Recipe;
use crate::request::Request;
use crate::row::{ROW_OPTIONS_WITH_EPS, RowTiling};
use crate::view::{ArrayType, View};
use crate::{Domain, Entry, Error, OptionSpec};

pub(crate) static EPS: OptionSpec =
    OptionSpec { name: "eps", summary: "added under the root; 1e-5 by default", domain: Domain::NonNegative };

pub(crate) static RMS_NORM: Entry = Entry {
    name: "rms_norm",
    summary: "out = x / sqrt(mean(x²) + eps) * weight, along the last dimension",
    arrays: &[input("x"), input("weight"), output("out")],
    options: ROW_OPTIONS_WITH_EPS,
    plan: |request| {
        let [x, weight, out] = request.views();
        let (tiling, views, eps) = prepare(request, [x, out, weight])?;
        let recipe = RmsNorm { arrays: views.map(|view| tiling.ty(&view)), tiling };
        request.launch(recipe, tiling.grid(&views[0]), views, &[eps])
    },
};

pub(crate) static LAYER_NORM: Entry = Entry {
    name: "layer_norm",
    summary: "out = (x - mean(x)) / sqrt(variance(x) + eps) * weight + bias, along the last dimension",
    arrays: &[input("x"), input("weight"), input("bias"), output("out")],
    options: ROW_OPTIONS_WITH_EPS,
    plan: |request| {
        let [x, weight, bias, out] = request.views();
        let (tiling, views, eps) = prepare(request, [x, out, weight, bias])?;
        let recipe = LayerNorm { arrays: views.map(|view| tiling.ty(&view)), tiling };
        request.launch(recipe, tiling.grid(&views[0]), views, &[eps])
    },
};

/// `views` are `x`, `out` and then vectors.
fn prepare<const N: usize>(
    request: &Request<'_>,
    mut views: [View; N],
) -> Result<(RowTiling, [View; N], Scalar), Error> {
    let x = views[0];
    views.iter().try_for_each(|view| view.require_element(FLOATS))?;
    views[1].require_shape(x.extents())?;
    let tiling = RowTiling::choose(request, &mut views[..2])?;
    views[2..].iter().try_for_each(|vector| vector.require_shape(&x.extents()[x.rank() - 1..]))?;
    let eps = Scalar::from_float(working(x.element), request.float(&EPS).unwrap_or(1e-5));
    Ok((tiling, views, eps.map_err(mgpu::Error::from)?))
}

#[derive(PartialEq, Eq, Hash)]
struct RmsNorm {
    arrays: [ArrayType; 3],
    tiling: RowTiling,
}

impl Recipe for RmsNorm {
    fn resident_blocks(&self) -> Option<u8> {
        self.tiling.streams(self.arrays[0]).then_some(8)
    }

    fn build(&self) -> Builder {
        let b = self.tiling.builder("rms_norm");
        let [x, out, weight] = self.arrays.map(|ty| ty.declare(&b));
        let eps = b.scalar(working(x.element()));
        let rows = self.tiling.rows_of(x, 0.0);

        let squares = rows.reduce(Combine::Add, eps.element(), |part| widened(part.x) * widened(part.x));
        let scale = b.approximate(|| (squares / rows.width() + eps).rsqrt());
        rows.store(out, |part| widened(part.x) * scale * part.of(weight));
        b
    }
}

#[derive(PartialEq, Eq, Hash)]
struct LayerNorm {
    arrays: [ArrayType; 4],
    tiling: RowTiling,
}

impl Recipe for LayerNorm {
    fn build(&self) -> Builder {
        let b = self.tiling.builder("layer_norm");
        let [x, out, weight, bias] = self.arrays.map(|ty| ty.declare(&b));
        let eps = b.scalar(working(x.element()));
        let rows = self.tiling.rows_of(x, 0.0);

        // The variance is taken around the mean, since mean(x²) - mean(x)² cancels where the mean is large.
        let mean = rows.reduce(Combine::Add, eps.element(), |part| widened(part.x)) / rows.width();
        let squares = rows.reduce(Combine::Add, eps.element(), |part| {
            let centred = part.masked(widened(part.x) - mean);
            centred * centred
        });
        let scale = b.approximate(|| (squares / rows.width() + eps).rsqrt());
        rows.store(out, |part| ((widened(part.x) - mean) * scale).mul_add(part.of(weight), part.of(bias)));
        b
    }
}
