//! Rewrites an expression as a formula for one element, and chooses the tiles.
//!
//! `sum(x[1::2, ::-1] * w, axis=1)` becomes `result[i] = sum over j of x[1 + 2 i, last - j] * w[j]`. Slices, transposes
//! and broadcasts end up in the positions of the loads, so nothing between the arrays and the result needs memory.

use std::collections::BTreeSet;

use mgpu::builder::Combine;
use mgpu::{Array, Element};

use crate::dtypes::Op;
use crate::shapes::{Node, Number, Position, What};

/// The most elements in one value: 8 for each lane.
const TILE_ELEMENTS: i64 = 1024;

pub type Axes = BTreeSet<usize>;

pub struct Axis {
    pub extent: i64,
    pub tile: i64,
}

pub struct Term {
    pub at: usize,
    pub element: Element,
    /// Those that its value varies along.
    pub axes: Axes,
    pub form: Form,
    pub operands: Vec<Term>,
}

pub enum Form {
    Load(Access),
    Number(Number),
    Apply(Op),
    Reduce(Combine, Axes),
}

/// An array, with a position in each of its dimensions.
pub struct Access(pub Array, pub Vec<Position>);

pub struct Nest {
    /// Those of the result, then those of each reduction.
    pub axes: Vec<Axis>,
    pub term: Term,
    pub result: Access,
    /// The result's axes that are spread over blocks. Each block loops over the others.
    pub grid: Axes,
}

impl Access {
    pub fn axes(&self) -> Axes {
        self.1.iter().filter_map(|position| position.along).collect()
    }

    /// The axis along which its elements lie closest together.
    fn densest(&self) -> Option<usize> {
        let moving = self.1.iter().zip(self.0.strides()).filter(|(position, _)| position.along.is_some());
        moving.min_by_key(|(position, stride)| (position.step * **stride).abs())?.0.along
    }
}

impl Nest {
    pub fn new(node: &Node, result: &Array) -> Self {
        let mut axes = Vec::new();
        let positions: Vec<_> = node.shape.iter().map(|&extent| new_axis(&mut axes, extent)).collect();
        let term = element_at(node, &positions, &mut axes);
        let result = Access(result.clone(), positions);
        let mut grid = result.axes();
        keep_shared_axes(&term, &mut grid);
        let mut nest = Self { axes, term, result, grid };
        nest.choose_tiles();
        nest
    }

    /// Doubles the tiles in turn while all values fit: first along the axes that memory runs along, then along all.
    fn choose_tiles(&mut self) {
        let (mut values, mut dense) = (vec![self.result.axes()], Axes::new());
        let mut terms = vec![&self.term];
        while let Some(term) = terms.pop() {
            terms.extend(&term.operands);
            match &term.form {
                Form::Load(access) => dense.extend(access.densest()),
                Form::Reduce(_, over) => values.push(&term.axes | over),
                Form::Number(_) | Form::Apply(_) => {}
            }
        }
        // After a reduction, stores are few beside the loads.
        dense.extend(self.result.densest().filter(|_| values.len() == 1));
        for candidates in [dense, (0..self.axes.len()).collect()] {
            for _ in 0..TILE_ELEMENTS.ilog2() {
                for &axis in candidates.iter().rev() {
                    let size = |value: &Axes| value.iter().map(|&axis| self.axes[axis].tile).product::<i64>();
                    let fits = values.iter().all(|value| !value.contains(&axis) || size(value) < TILE_ELEMENTS);
                    if fits && self.axes[axis].tile < self.axes[axis].extent {
                        self.axes[axis].tile *= 2;
                    }
                }
            }
        }
    }
}

fn new_axis(axes: &mut Vec<Axis>, extent: i64) -> Position {
    if extent == 1 {
        return Position::fixed(0);
    }
    axes.push(Axis { extent, tile: 1 });
    Position::whole(axes.len() - 1)
}

/// The element of `node` at `positions`. By the rule of broadcasting, they align with its last dimensions, and an
/// extent of 1 ignores its position.
fn element_at(node: &Node, positions: &[Position], axes: &mut Vec<Axis>) -> Term {
    let aligned = positions[positions.len() - node.shape.len()..].iter().zip(&node.shape);
    let mut positions: Vec<_> =
        aligned.map(|(&at, &extent)| if extent == 1 { Position::fixed(0) } else { at }).collect();
    let (form, operands) = match &node.what {
        What::Array(array) => (Form::Load(Access(array.clone(), positions)), Vec::new()),
        What::Number(number) => (Form::Number(*number), Vec::new()),
        What::Apply(op, operands) => {
            (Form::Apply(*op), operands.iter().map(|operand| element_at(operand, &positions, axes)).collect())
        }
        What::View(operand, view) => {
            let compose = |&Position { start, step, along }: &Position| {
                let inner = along.map_or(Position::fixed(0), |dim| positions[dim]);
                Position { start: start + step * inner.start, step: step * inner.step, along: inner.along }
            };
            return element_at(operand, &view.iter().map(compose).collect::<Vec<_>>(), axes);
        }
        What::Reduce(how, operand, dims) => {
            for dim in (0..positions.len()).filter(|dim| dims.contains(dim)) {
                positions[dim] = new_axis(axes, operand.shape[dim]);
            }
            let over = dims.iter().filter_map(|&dim| positions[dim].along).collect();
            (Form::Reduce(*how, over), vec![element_at(operand, &positions, axes)])
        }
    };
    let axes = match &form {
        Form::Load(access) => access.axes(),
        Form::Reduce(_, over) => &operands[0].axes - over,
        Form::Number(_) | Form::Apply(_) => operands.iter().flat_map(|operand| &operand.axes).copied().collect(),
    };
    Term { at: node.at, element: node.element, axes, form, operands }
}

/// Drops the axes that some outermost reduction does not vary along, since each block along them would repeat it.
fn keep_shared_axes(term: &Term, grid: &mut Axes) {
    match term.form {
        Form::Reduce(..) => grid.retain(|axis| term.axes.contains(axis)),
        _ => term.operands.iter().for_each(|operand| keep_shared_axes(operand, grid)),
    }
}
