//! Copies and element-wise functions, between arrays of any strides.

use mgpu::Scalar;
use mgpu::artifact::MAX_RANK;
use mgpu::builder::*;
use smallvec::SmallVec;

use super::swiglu;
use crate::entry::{output, replaceable};
use crate::error::require;
use crate::gelu::gelu;
use crate::number::{FLOATS, NUMBERS, widened, working};
use crate::option::{DTYPE, choices};
use crate::outputs::like_first;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::{TILE_COLUMNS, TILE_ROWS, TileShape, block_kernel};
use crate::view::{ArrayType, View};
use crate::{Entry, Error, OptionSpec};

/// A small call takes as long as one lane does, so its lanes get few elements. An H100 holds all of its blocks at once.
const FEW_ELEMENTS: i64 = 1 << 20;
const FEW_IN_A_LANE: i64 = 8;

pub(crate) static COPY: Entry = Entry {
    name: "copy",
    summary: "out = x, broadcast to the shape of out and cast to its type",
    arrays: &[replaceable("x").or_number(), output("out", like_first)],
    options: &[&DTYPE, &TILE_ROWS, &TILE_COLUMNS],
    plan: |request| {
        let out = request.array(1);
        let number = request.number(0, out.element)?.map(|number| (0, number));
        plan(request, Function::Identity, [out].into_iter().chain(request.view(0)).collect(), number)
    },
};

pub(crate) static TRANSPOSE: Entry = Entry {
    name: "transpose",
    summary: "out = x with its last two dimensions exchanged, cast to the type of out",
    arrays: &[
        replaceable("x"),
        output("out", |inputs| {
            let mut shape = inputs.shape_of_rank(0, 2, MAX_RANK)?;
            let last = shape.len() - 1;
            shape.swap(last - 1, last);
            Ok((inputs.element(0)?, shape))
        }),
    ],
    options: &[&DTYPE, &TILE_ROWS, &TILE_COLUMNS],
    plan: |request| {
        let [x, out] = request.views();
        x.require_rank(2, MAX_RANK)?;
        let x = x.moved(x.rank() - 1, x.rank() - 2);
        out.require_shape(x.extents())?;
        plan(request, Function::Identity, vec![out, x], None)
    },
};

pub(crate) static UNARY: Entry = Entry {
    name: "unary",
    summary: "out = op(x), with x broadcast to the shape of out",
    arrays: &[replaceable("x"), output("out", like_first)],
    options: &[&UNARY_OP, &TILE_ROWS, &TILE_COLUMNS],
    plan: |request| {
        let ([x, out], op) = (request.views(), request.choice(&UNARY_OP, Unary::ALL)?);
        x.require_element(if matches!(op, Unary::Neg | Unary::Abs | Unary::Relu) { NUMBERS } else { FLOATS })?;
        out.require_element(&[x.element])?;
        plan(request, Function::Unary(op), vec![out, x], None)
    },
};

pub(crate) static BINARY: Entry = Entry {
    name: "binary",
    summary: "out = op(x, y), with x and y broadcast to the shape of out",
    arrays: &[
        replaceable("x").or_number(),
        replaceable("y").or_number(),
        output("out", |inputs| {
            Ok((inputs.form(0).element.map_or_else(|| inputs.element(1), Ok)?, inputs.broadcast([0, 1])))
        }),
    ],
    options: &[&BINARY_OP, &TILE_ROWS, &TILE_COLUMNS],
    plan: |request| {
        let op = request.choice(&BINARY_OP, Binary::ALL)?;
        let views: Vec<_> = [2, 0, 1].into_iter().filter_map(|position| request.view(position)).collect();
        require!(views.len() > 1, "`x` and `y` are both numbers; expected an array for one");
        let element = views[1].element;
        views[1].require_element(if op == Binary::Div { FLOATS } else { NUMBERS })?;
        views.iter().rev().try_for_each(|view| view.require_element(&[element]))?;
        // As in PyTorch, the number is not rounded to a narrow float.
        let other = 1 - views[1].array;
        let number = request.number(other, working(element))?.map(|number| (other, number));
        plan(request, Function::Binary(op), views, number)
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
#[expect(private_interfaces, reason = "other entries use only their own variants")]
pub(super) enum Function {
    Identity,
    Unary(Unary),
    Binary(Binary),
    Swiglu,
    SwigluBackward,
}

impl Function {
    fn outputs(self) -> usize {
        if self == Self::SwigluBackward { 2 } else { 1 }
    }

    fn apply<'b>(self, inputs: &[Value<'b>]) -> Vec<Value<'b>> {
        let only = match self {
            Self::SwigluBackward => return swiglu::backward(inputs).into(),
            Self::Swiglu => swiglu::forward(inputs),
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
                    Unary::Gelu => gelu(x),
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
        };
        vec![only]
    }
}

/// `views` are the outputs and then the inputs, but for one that is a `number`, which comes with its place among them.
pub(super) fn plan(
    request: &mut Request<'_>,
    function: Function,
    mut views: Vec<View>,
    number: Option<(usize, Scalar)>,
) -> Result<(), Error> {
    let (out, inputs) = views.split_first_mut().expect("there is an output");
    for view in inputs.iter_mut().filter(|view| view.extents().iter().ne(out.extents())) {
        *view = view.broadcast(out.extents())?;
    }
    let is_small = views[0].extents().iter().product::<i64>() <= FEW_ELEMENTS;
    let tiling = TileShape::choose(request, &mut views, if is_small { FEW_IN_A_LANE } else { i64::MAX });
    let is_cheap =
        matches!(function, Function::Identity | Function::Binary(_)) && function != Function::Binary(Binary::Div);
    let streams = is_cheap && tiling.streams(&views);
    let (arrays, value) = (views.iter().map(View::ty).collect(), number.map(|(_, value)| value));
    let number = number.map(|(place, value)| (place, value.element()));
    let recipe = Elementwise { function, arrays, number, tiling, streams };
    request.launch(recipe, tiling.grid(&views[0]), views, value.as_slice())
}

#[derive(PartialEq, Eq, Hash)]
struct Elementwise {
    function: Function,
    arrays: SmallVec<[ArrayType; 3]>,
    number: Option<(usize, Element)>,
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
        let number = self.number.map(|(place, element)| (place, b.scalar(element)));
        let here = self.tiling.tile_of(arrays[0], 2);
        let tiles: Vec<_> = arrays.iter().map(|array| array.view(here.clone())).collect();
        let mut inputs: Vec<_> = tiles[self.function.outputs()..].iter().map(|input| input.padded(0).load()).collect();
        if let Some((place, number)) = number {
            inputs.iter_mut().for_each(|input| *input = input.cast(number.element()));
            inputs.insert(place, b.full(number.element(), &tiles[0].shape(), number));
        }
        for (out, result) in tiles.iter().zip(self.function.apply(&inputs)) {
            out.clipped().store(result.cast(out.element()));
        }
        b
    }
}
