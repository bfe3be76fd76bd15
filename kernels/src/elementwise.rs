//! Copies and element-wise functions, between arrays of any strides.

use std::f64::consts::FRAC_1_SQRT_2;

use mgpu::artifact::MAX_RANK;
use mgpu::builder::*;
use smallvec::SmallVec;

use crate::entry::{output, replaceable};
use crate::number::{FLOATS, NUMBERS, widened};
use crate::option::choices;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{TILE_COLUMNS, TILE_ROWS, TileShape, block_kernel};
use crate::view::{ArrayType, View};
use crate::{Entry, Error, OptionSpec};

pub(crate) static COPY: Entry = Entry {
    name: "copy",
    summary: "out = x, broadcast to the shape of out and cast to its type",
    arrays: &[replaceable("x"), output("out")],
    options: &[&TILE_ROWS, &TILE_COLUMNS],
    plan: |request| {
        let [x, out] = request.views();
        plan(request, Function::Identity, vec![out, x])
    },
};

pub(crate) static TRANSPOSE: Entry = Entry {
    name: "transpose",
    summary: "out = x with its last two dimensions exchanged, cast to the type of out",
    arrays: &[replaceable("x"), output("out")],
    options: &[&TILE_ROWS, &TILE_COLUMNS],
    plan: |request| {
        let [x, out] = request.views();
        x.require_rank(2, MAX_RANK)?;
        let x = x.moved(x.rank() - 1, x.rank() - 2);
        out.require_shape(x.extents())?;
        plan(request, Function::Identity, vec![out, x])
    },
};

pub(crate) static UNARY: Entry = Entry {
    name: "unary",
    summary: "out = op(x), with x broadcast to the shape of out",
    arrays: &[replaceable("x"), output("out")],
    options: &[&UNARY_OP, &TILE_ROWS, &TILE_COLUMNS],
    plan: |request| {
        let ([x, out], op) = (request.views(), request.choice(&UNARY_OP, Unary::ALL)?);
        x.require_element(if matches!(op, Unary::Neg | Unary::Abs | Unary::Relu) { NUMBERS } else { FLOATS })?;
        out.require_element(&[x.element])?;
        plan(request, Function::Unary(op), vec![out, x])
    },
};

pub(crate) static BINARY: Entry = Entry {
    name: "binary",
    summary: "out = op(x, y), with x and y broadcast to the shape of out",
    arrays: &[replaceable("x"), replaceable("y"), output("out")],
    options: &[&BINARY_OP, &TILE_ROWS, &TILE_COLUMNS],
    plan: |request| {
        let ([x, y, out], op) = (request.views(), request.choice(&BINARY_OP, Binary::ALL)?);
        x.require_element(if op == Binary::Div { FLOATS } else { NUMBERS })?;
        y.require_element(&[x.element])?;
        out.require_element(&[x.element])?;
        plan(request, Function::Binary(op), vec![out, x, y])
    },
};

static UNARY_OP: OptionSpec = OptionSpec { name: "op", summary: "the function; required", domain: Unary::DOMAIN };
static BINARY_OP: OptionSpec = OptionSpec { name: "op", summary: "the function; required", domain: Binary::DOMAIN };

choices!(Unary {
    Neg = "neg",
    Abs = "abs",
    Relu = "relu",
    Exp = "exp",
    Log = "log",
    Sqrt = "sqrt",
    Tanh = "tanh",
    Sigmoid = "sigmoid",
    Silu = "silu",
    Gelu = "gelu",
});

choices!(Binary { Add = "add", Sub = "sub", Mul = "mul", Div = "div", Min = "min", Max = "max" });

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Function {
    Identity,
    Unary(Unary),
    Binary(Binary),
}

impl Function {
    fn apply<'b>(self, inputs: &[Value<'b>]) -> Value<'b> {
        match self {
            Self::Identity => inputs[0],
            Self::Unary(op) => {
                let x = widened(inputs[0]);
                match op {
                    Unary::Neg => -x,
                    Unary::Abs => x.abs(),
                    Unary::Relu => x.max(0),
                    Unary::Exp => x.exp(),
                    Unary::Log => x.ln(),
                    Unary::Sqrt => x.sqrt(),
                    Unary::Tanh => x.tanh(),
                    Unary::Sigmoid => 1.0 / ((-x).exp() + 1.0),
                    Unary::Silu => x / ((-x).exp() + 1.0),
                    Unary::Gelu => 0.5 * x * (x * -FRAC_1_SQRT_2).erfc(),
                }
            }
            Self::Binary(op) => {
                let (x, y) = (inputs[0], inputs[1]);
                match op {
                    Binary::Add => x + y,
                    Binary::Sub => x - y,
                    Binary::Mul => x * y,
                    Binary::Div => x / y,
                    Binary::Min => x.min(y),
                    Binary::Max => x.max(y),
                }
            }
        }
    }
}

/// `views` are the output and then the inputs.
fn plan(request: &mut Request<'_>, function: Function, mut views: Vec<View>) -> Result<(), Error> {
    let (out, inputs) = views.split_first_mut().expect("there is an output");
    for view in inputs.iter_mut().filter(|view| view.extents().iter().ne(out.extents())) {
        *view = view.broadcast(out.extents())?;
    }
    let tiling = TileShape::choose(request, &mut views);
    let is_cheap = !matches!(function, Function::Unary(_) | Function::Binary(Binary::Div));
    let streams = is_cheap && tiling.streams(&views);
    let recipe = Elementwise { function, arrays: views.iter().map(View::ty).collect(), tiling, streams };
    request.launch(recipe, tiling.grid(&views[0]), views, &[])
}

#[derive(PartialEq, Eq, Hash)]
struct Elementwise {
    function: Function,
    arrays: SmallVec<[ArrayType; 3]>,
    tiling: TileShape,
    /// Memory alone sets its pace.
    streams: bool,
}

impl Recipe for Elementwise {
    fn resident_blocks(&self) -> Option<u8> {
        self.streams.then_some(8)
    }

    fn build(&self) -> Builder {
        let b = block_kernel("elementwise", 1);
        let arrays: Vec<_> = self.arrays.iter().map(|ty| ty.declare(&b)).collect();
        let here = self.tiling.tile_of(arrays[0], 2);
        let tiles: Vec<_> = arrays.iter().map(|array| array.view(here.clone())).collect();
        let inputs: Vec<_> = tiles[1..].iter().map(|input| input.padded(0).load()).collect();
        tiles[0].clipped().store(self.function.apply(&inputs).cast(tiles[0].element()));
        b
    }
}
