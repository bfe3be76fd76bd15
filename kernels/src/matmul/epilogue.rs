//! What the registry's products do with their sums.

use mgpu::Scalar;
use mgpu::builder::*;

use super::Matmul;
use super::activation::Activation;
use super::operands::{Operands, Role, Stored, as_column};
use super::order::Tile;
use super::step::Kind;
use crate::request::Request;
use crate::view::View;

/// A product as both of its launches know it.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Formula {
    pub kind: Kind,
    pub operands: Operands<Stored>,
    /// How many of the two scales are numbers.
    pub numbers: usize,
    pub activation: Activation,
}

pub(super) struct Epilogue<'b> {
    product: Matmul<'b>,
    numbers: Vec<Value<'b>>,
    activation: Activation,
}

impl Formula {
    /// With the views to pass, of the operands that a launch uses.
    pub fn of(
        request: &Request<'_>,
        kind: Kind,
        operands: &Operands<View>,
        numbers: &[Scalar],
        is_used: impl Fn(Role) -> bool,
    ) -> (Self, Vec<View>) {
        let batch = operands[Role::Out].rank() - 2;
        let stored = operands.filter_map(|role, view| is_used(role).then(|| Stored::of(role, view, batch)));
        let (operands, activation) = (stored.map(|_, (stored, _)| stored), Activation::of(request));
        (
            Self { kind, operands, numbers: numbers.len(), activation },
            stored.iter().map(|(_, (_, view))| view).collect(),
        )
    }

    pub fn declare_arrays<'b>(&self, b: &'b Builder) -> Matmul<'b> {
        Matmul { operands: self.operands.map(|_, stored| stored.declare(b)), kind: self.kind }
    }

    /// Declares the numbers.
    pub fn epilogue<'b>(&self, product: Matmul<'b>) -> Epilogue<'b> {
        let b = product.operands[Role::Out].array.builder();
        let numbers = (0..self.numbers).map(|_| b.scalar(Element::F32)).collect();
        Epilogue { product, numbers, activation: self.activation }
    }
}

impl<'b> Epilogue<'b> {
    /// Loads what `tile` needs, and gives the function from its sums to its results.
    pub fn begin(&self, tile: &Tile<'b>) -> impl FnOnce(Vec<Value<'b>>) -> Value<'b> + use<'b> {
        let (Matmul { operands, kind }, activation) = (self.product, self.activation);
        let mut scales = [kind.scales(&operands, tile, None), self.numbers.clone()].concat();
        // The product of a row and a column would fill a tile, so it waits.
        if scales.len() == 2 && scales.iter().any(|scale| scale.shape().is_empty()) {
            scales = vec![scales[0] * scales[1]];
        }
        let place = |role, it| if role == Role::Bias { tile.place() } else { tile.place_in(it, operands[Role::Out]) };
        let [bias, residual] = [Role::Bias, Role::Residual].map(|role| {
            let (matrix, values) = operands.get(role).map(|it| (it, it.load(&tile.batch, place(role, it))))?;
            Some(if matrix.axes[1] { values } else { as_column(values) })
        });
        let out = operands[Role::Out].element();
        move |sums| {
            let add = |sum: Value<'b>, term: Option<Value<'b>>| term.map_or(sum, |it| sum + it.cast(sum.element()));
            let scaled = scales.into_iter().reduce(|x, y| x * y).map_or(sums[0], |scale| sums[0] * scale);
            let activated = match sums.get(1) {
                Some(&gate) => activation.apply(gate, out) * scaled,
                None => activation.apply(add(scaled, bias), out),
            };
            add(activated, residual)
        }
    }
}
