//! Builds the kernel of a [`Nest`].
//!
//! A term's value is a vector with a dimension for each of its axes, in their order, as long as that axis's tile.

use std::collections::{BTreeMap, HashMap};
use std::ptr;

use mgpu::Scalar;
use mgpu::builder::{self, Builder, Combine, DYNAMIC, Element, Ref, TileNumber, Value, at, slice, tile};

use crate::dtypes::Op;
use crate::error::location;
use crate::loops::{Access, Axes, Form, Nest, Term};
use crate::shapes::{Number, Position};

/// Gives the arguments of the call, and its number of blocks.
pub fn lower(b: &Builder, nest: &Nest) -> (Vec<mgpu::Value>, u64) {
    let mut lowering = Lowering { b, nest, args: Vec::new(), extents: Vec::new(), scope: Scope::default() };
    let blocks = b.located(location(nest.term.at), || lowering.kernel());
    (lowering.args, blocks)
}

struct Lowering<'a> {
    b: &'a Builder,
    nest: &'a Nest,
    /// What the call passes for each argument that has been declared.
    args: Vec<mgpu::Value>,
    /// Of each axis.
    extents: Vec<Value<'a>>,
    scope: Scope<'a>,
}

/// What is known within the loops that are open.
#[derive(Clone, Default)]
struct Scope<'a> {
    tiles: BTreeMap<usize, TileNumber<'a>>,
    values: HashMap<*const Term, Value<'a>>,
}

impl<'a> Lowering<'a> {
    fn kernel(&mut self) -> u64 {
        let (b, nest) = (self.b, self.nest);
        self.extents = nest.axes.iter().map(|axis| self.size(axis.extent)).collect();

        let (mut rest, mut blocks) = (b.block_id(builder::Axis::X), 1);
        for (place, &axis) in nest.grid.iter().enumerate().rev() {
            let count = self.extents[axis].div_ceil(nest.axes[axis].tile);
            self.scope.tiles.insert(axis, b.tile_number(if place == 0 { rest } else { rest.unsigned() % count }));
            rest = rest.unsigned() / count;
            blocks *= (nest.axes[axis].extent as u64).div_ceil(nest.axes[axis].tile as u64);
        }

        let axes = nest.result.axes();
        self.loops(&Vec::from_iter(&axes - &nest.grid), &nest.term, (), &|this, value, ()| {
            this.view(&nest.result).clipped().store(this.align(value, &nest.term.axes, &axes));
        });
        blocks
    }

    /// A number that depends on the arrays' sizes. It becomes an argument, so that other sizes need no other kernel.
    fn size(&mut self, number: i64) -> Value<'a> {
        self.args.push(Scalar::index(number).into());
        self.b.scalar(Element::Index)
    }

    /// Loops over the tiles of `axes`, and hands `body` the value of `term` on each.
    fn loops<C: builder::Carried<'a>>(
        &mut self,
        axes: &[usize],
        term: &Term,
        carried: C,
        body: &dyn Fn(&mut Self, Value<'a>, C) -> C,
    ) -> C {
        let Some((&axis, inner)) = axes.split_first() else {
            let value = self.value(term);
            return body(self, value, carried);
        };
        self.hoist(term);
        let (b, outer) = (self.b, self.scope.clone());
        let carried = b.fold(b.tiles(self.extents[axis], self.nest.axes[axis].tile), carried, |number, carried| {
            self.scope.tiles.insert(axis, number);
            self.loops(inner, term, carried, body)
        });
        self.scope = outer;
        carried
    }

    /// Computes each part of `term` that needs no further loop. So a softmax finds a row's maximum once.
    fn hoist(&mut self, term: &Term) {
        if term.axes.iter().all(|axis| self.scope.tiles.contains_key(axis)) {
            self.value(term);
        } else {
            term.operands.iter().for_each(|operand| self.hoist(operand));
        }
    }

    fn value(&mut self, term: &Term) -> Value<'a> {
        if let Some(&value) = self.scope.values.get(&ptr::from_ref(term)) {
            return value;
        }
        let b = self.b;
        // Whatever mgpu has to say about the ops made here, it says at this place in the expression.
        let value = b.located(location(term.at), || match &term.form {
            Form::Load(access) => self.view(access).padded(0).load(),
            Form::Number(Number::Integer(number)) => b.constant(term.element, *number),
            Form::Number(Number::Float(number)) => b.constant(term.element, *number),
            Form::Number(Number::Size(number)) => self.size(*number).cast(term.element),
            Form::Reduce(how, over) => self.reduce(term, *how, over),
            Form::Apply(op) => {
                let aligned = |operand: &Term| {
                    let value = self.value(operand);
                    self.align(value, &operand.axes, &term.axes)
                };
                apply(*op, &term.operands.iter().map(aligned).collect::<Vec<_>>(), term.element)
            }
        });
        self.scope.values.insert(ptr::from_ref(term), value);
        value
    }

    /// The loops combine whole tiles, element by element. Lanes exchange their parts only once, after them.
    fn reduce(&mut self, term: &Term, how: Combine, over: &Axes) -> Value<'a> {
        let (operand, all) = (&term.operands[0], &term.axes | over);
        let identity = self.b.identity(how, term.element, &self.shape(&all, &all));
        let partial = self.loops(&Vec::from_iter(over.clone()), operand, identity, &|this, value, partial| {
            let combined = partial.combine(how, this.align(value, &operand.axes, &all));
            over.iter().fold(combined, |combined, &axis| {
                let inside = this.scope.tiles[&axis].mask(this.extents[axis], this.nest.axes[axis].tile);
                this.align(inside, &Axes::from([axis]), &all).select(combined, partial)
            })
        });
        let dims: Vec<_> = all.iter().enumerate().filter(|(_, axis)| over.contains(axis)).map(|(dim, _)| dim).collect();
        let total = partial.reduce(how, dims.as_slice());
        // The identity of a sum is -0, where NumPy's empty sum is +0.
        if how == Combine::Add { total + 0 } else { total }
    }

    /// The current tile of an array, which becomes an argument.
    fn view(&mut self, access: &Access) -> Ref<'a> {
        let Access(array, positions) = access;
        let unknown = vec![DYNAMIC; positions.len()];
        self.args.push(array.into());
        let whole = self.b.strided_array(array.element(), &unknown, &unknown);

        let indexer = |(dim, &Position { start, step, along }): (usize, &Position)| {
            // A start that is counted from the end where its walk begins is mostly 0, and then alignment is provable.
            let mut distance = |n| if n == 0 { self.b.constant(Element::Index, 0) } else { self.size(n) };
            let start = match step {
                0.. => distance(start),
                _ => whole.extent(dim) - 1 - distance(array.extents()[dim] - 1 - start),
            };
            along.map_or(at(start), |axis| slice(start, step, self.extents[axis]))
        };
        let sliced = whole.view(positions.iter().enumerate().map(indexer));

        let axes: Vec<_> = positions.iter().filter_map(|position| position.along).collect();
        let mut order: Vec<_> = (0..axes.len()).collect();
        order.sort_by_key(|&dim| axes[dim]);
        let tiles = access.axes().into_iter().map(|axis| tile(self.scope.tiles[&axis], self.nest.axes[axis].tile));
        sliced.transpose(&order).view(tiles)
    }

    /// A dimension for each of `all`, which is 1 unless its axis is `present`.
    fn shape(&self, present: &Axes, all: &Axes) -> Vec<i64> {
        all.iter().map(|axis| if present.contains(axis) { self.nest.axes[*axis].tile } else { 1 }).collect()
    }

    /// Gives a value a dimension of 1 for each axis that it lacks, along which the builder then broadcasts it.
    fn align(&self, value: Value<'a>, from: &Axes, to: &Axes) -> Value<'a> {
        value.reshape(&self.shape(from, to))
    }
}

/// Which types a function applies to is left to the builder, which refuses `x & y` on floats.
fn apply<'a>(op: Op, x: &[Value<'a>], element: Element) -> Value<'a> {
    match op {
        Op::Add if element == Element::I1 => x[0] | x[1],
        Op::Multiply if element == Element::I1 => x[0] & x[1],
        Op::Abs if element == Element::I1 => x[0],
        Op::Add => x[0] + x[1],
        Op::Subtract => x[0] - x[1],
        Op::Multiply => x[0] * x[1],
        Op::Divide => x[0] / x[1],
        Op::Power => x[0].pow(x[1]),
        Op::Negative => -x[0],
        Op::Abs => x[0].abs(),
        Op::Maximum => x[0].max(x[1]),
        Op::Minimum => x[0].min(x[1]),
        Op::And => x[0] & x[1],
        Op::Or => x[0] | x[1],
        Op::Xor => x[0] ^ x[1],
        Op::Invert => !x[0],
        Op::Less => x[0].lt(x[1]),
        Op::LessEqual => x[0].le(x[1]),
        Op::Greater => x[0].gt(x[1]),
        Op::GreaterEqual => x[0].ge(x[1]),
        Op::Equal => x[0].eq(x[1]),
        Op::NotEqual => x[0].ne(x[1]),
        Op::Where => x[0].select(x[1], x[2]),
        Op::Exp => x[0].exp(),
        Op::Log => x[0].ln(),
        Op::Sqrt => x[0].sqrt(),
        Op::Sin => x[0].sin(),
        Op::Cos => x[0].cos(),
        Op::Tanh => x[0].tanh(),
        Op::Cast => x[0].cast(element),
    }
}
