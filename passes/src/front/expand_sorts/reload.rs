//! Makes other elements of a long line from the loads that it follows from, so that nothing needs all of it at once.
//!
//! Invariant: within the line, each element is the one that the line has at that position. Beyond it they are any.
//!
//! ```mlir
//! %x = mgpu.load %row : vector<50257xf32>
//! %keys = arith.mulf %x, %scale
//! %few = mgpu.take %keys, %positions     // %few = arith.mulf (mgpu.load %row[gather %positions]), %scale
//! ```

use mgpu_dialect::{
    Element, Emitter,
    attributes::{DimKind, Dims},
    ir::{Attribute, Constant, Op, Space, Value},
    ops::{Arith, Index, IntPredicate, Kind, Load, Upstream},
};
use rustc_hash::FxHashMap;

use super::lines::Lines;
use crate::{
    analysis::{faults_by_element, is_fence, touches},
    parts::fit_attributes,
    rewrite::{view_box, view_type},
};

/// The ops that are followed from a line back to its loads, and from those on to the sort.
const MOST_MAKERS: usize = 64;
const MOST_PASSED: usize = 1024;

#[derive(Clone, Copy)]
pub enum Places<'m> {
    /// This many from the start of each line.
    First(i64),
    /// Integers in the shape of the result, which has only one line.
    At(Value<'m>),
}

/// The axis in the source of a broadcast, unless the source is stretched along it.
fn kept_axis(broadcast: Op<'_>, axis: usize) -> Option<usize> {
    let (from, to) = (broadcast.operand(0).shape(), broadcast.result(0).shape());
    (axis + from.len()).checked_sub(to.len()).filter(|&own| from[own] == to[axis])
}

/// Whether `value` follows element by element from coordinates, broadcasts and loads that are `suitable`.
fn follows_from_loads<'m>(
    value: Value<'m>,
    axis: usize,
    suitable: &dyn Fn(Op<'m>) -> bool,
    budget: &mut usize,
) -> bool {
    let (Some(op), 1..) = (value.defining_op().filter(|op| op.result_count() == 1), *budget) else { return false };
    *budget -= 1;
    let mut follows = |operand, axis| follows_from_loads(operand, axis, suitable, budget);
    match Kind::of(op) {
        Kind::Load(_) => !faults_by_element(op) && suitable(op),
        Kind::Upstream(Upstream::Constant) => matches!(value.as_constant(), Some(Constant::Splat(_))),
        Kind::Upstream(Upstream::Broadcast) => kept_axis(op, axis).is_none_or(|own| follows(op.operand(0), own)),
        Kind::Upstream(Upstream::Arith(_) | Upstream::Select)
        | Kind::Iota(_)
        | Kind::Saturate(_)
        | Kind::Random(_)
        | Kind::ElementwisePtx(_) => {
            op.operands().into_iter().all(|operand| !operand.ty().is_vector() || follows(operand, axis))
        }
        _ => false,
    }
}

/// Whether `load` is of global memory, and would give the same in front of `later`.
fn is_unchanged<'m>(load: Op<'m>, later: Op<'m>) -> bool {
    let is_shared = |view: Value<'m>| view.ty().as_ref().is_some_and(|ty| ty.space == Space::Shared);
    let may_change = |op: Op<'m>| {
        is_fence(op)
            || !Kind::of(op).sync().is_empty()
            || touches(op).iter().any(|touch| touch.effect.writes && !is_shared(touch.through))
    };
    let following = std::iter::successors(load.next(), |op| op.next()).flat_map(Op::with_descendants);
    following.take(MOST_PASSED).find(|&op| op == later || may_change(op)) == Some(later)
        && !is_shared(load.operand(0))
        && load.block() == later.block()
}

impl<'m> Lines<'_, 'm> {
    /// Whether [`Self::reloaded`] finds any positions of `value`.
    pub fn can_gather(self, value: Value<'m>) -> bool {
        value.ty().element_count() == self.extent(value)
            && follows_from_loads(value, self.axis, &|load| is_unchanged(load, self.sort), &mut { MOST_MAKERS })
    }

    /// The elements of `value` in these places, and `fill` beyond its lines.
    pub fn reloaded(self, value: Value<'m>, places: Places<'m>, fill: Attribute<'m>) -> Option<Value<'m>> {
        let is_possible = || match places {
            Places::First(_) => follows_from_loads(value, self.axis, &|_| true, &mut { MOST_MAKERS }),
            Places::At(_) => self.can_gather(value),
        };
        if !self.is_long(value) || !is_possible() {
            return None;
        }
        let e = self.e;
        let mut reloader = Reloader { e, places, made: FxHashMap::default() };
        if let Some(load) = value.defining_op().and_then(Load::of).filter(|load| load.fill().is_none()) {
            return Some(reloader.load(load, self.axis, Some(fill)));
        }
        let elements = reloader.make(value, self.axis);
        let positions = match places {
            Places::First(_) => self.positions(elements, Element::I32),
            Places::At(positions) => positions,
        };
        let is_inside = e.compare(IntPredicate::Ult, positions, self.full(positions, self.extent(value)));
        Some(e.select(is_inside, elements, e.splat(elements.ty(), fill)))
    }
}

struct Reloader<'e, 'm> {
    e: &'e Emitter<'m>,
    places: Places<'m>,
    made: FxHashMap<Value<'m>, Value<'m>>,
}

impl<'m> Reloader<'_, 'm> {
    fn shape(&self, value: Value<'m>, axis: usize) -> Vec<i64> {
        let mut shape = value.shape();
        shape[axis] = match self.places {
            Places::First(count) => count,
            Places::At(positions) => positions.ty().element_count(),
        };
        shape
    }

    /// `positions` as `index`, in another shape.
    fn reshaped(&self, positions: Value<'m>, shape: &[i64]) -> Value<'m> {
        let wide = self.e.cast(Arith::IndexCastUI, positions, Element::Index);
        match wide.shape() == shape {
            true => wide,
            false => self.e.op("vector.shape_cast").operand(wide).value(self.e.cx().vector(shape, Element::Index)),
        }
    }

    fn make(&mut self, value: Value<'m>, axis: usize) -> Value<'m> {
        if let Some(&made) = self.made.get(&value) {
            return made;
        }
        let (e, op, shape) = (self.e, value.defining_op().expect("a followed op"), self.shape(value, axis));
        let made = match (Kind::of(op), self.places) {
            (Kind::Load(load), _) => self.load(load, axis, None),
            (Kind::Iota(iota), Places::At(positions)) if iota.dim() == axis => {
                e.cast(Arith::IndexCastUI, self.reshaped(positions, &shape), value.element())
            }
            (kind, _) => {
                let along = if kind == Kind::Upstream(Upstream::Broadcast) { kept_axis(op, axis) } else { Some(axis) };
                let operand = |operand: Value<'m>| match along.filter(|_| operand.ty().is_vector()) {
                    Some(axis) => self.make(operand, axis),
                    None => operand,
                };
                let operands = Vec::from_iter(op.operands().into_iter().map(operand));
                let copy = e.like(op).operands(operands).result(e.cx().vector(&shape, value.element())).build();
                fit_attributes(copy);
                copy.result(0)
            }
        };
        self.made.insert(value, made);
        made
    }

    /// It never faults for an element, since `load` keeps its check. `fill` stands in where that has none.
    fn load(&self, load: Load<'m>, axis: usize, fill: Option<Attribute<'m>>) -> Value<'m> {
        let (element, shape, beside) = (load.view().element(), self.shape(load.0.result(0), axis), load.0.next());
        let beside = Emitter::before(beside.expect("a terminator"));
        beside.set_location(load.0.location());
        let (e, view) = match self.places {
            Places::First(_) => (&beside, view_box(&beside, load.view(), &[(axis, beside.index(0))], &shape, false)),
            Places::At(positions) => {
                let mut dims = vec![DimKind::All; shape.len()];
                dims[axis] = DimKind::Gather;
                let positions = self.reshaped(positions, &shape[axis..=axis]);
                let gathered = Index::emit(self.e, load.view(), &[positions], Dims(dims), false);
                (self.e, gathered.value(view_type(load.view(), &shape)))
            }
        };
        let fill = load.fill().unwrap_or_else(|| e.constant(fill.unwrap_or_else(|| e.cx().bits(element, 0))));
        Load::emit(e, view, Some(fill)).value(e.cx().vector(&shape, element))
    }
}
