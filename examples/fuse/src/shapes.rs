//! Gives each part of an expression its shape and element type, or refuses it as NumPy would.

use mgpu::builder::Combine;
use mgpu::{Array, Element};

use crate::dtypes::{self, Op};
use crate::error::{Error, refuse};
use crate::syntax::{Argument, Expr, Kind};

pub struct Node {
    pub at: usize,
    pub shape: Vec<i64>,
    pub element: Element,
    /// Made of Python's numbers alone: see [`dtypes::common`].
    weak: bool,
    pub what: What,
}

pub enum What {
    Array(Array),
    Number(Number),
    /// The operands have the types that the function computes in, and broadcast.
    Apply(Op, Vec<Node>),
    /// A slice, a transpose or a new axis: for each dimension of the operand, where our elements lie in it.
    View(Box<Node>, Vec<Position>),
    /// Over these dimensions, each of which stays with an extent of 1.
    Reduce(Combine, Box<Node>, Vec<usize>),
}

#[derive(Clone, Copy)]
pub enum Number {
    Integer(i64),
    Float(f64),
    /// One that depends on the arrays' sizes.
    Size(i64),
}

/// `start + step * i`, where `i` counts along something: here a dimension of the view, and later a loop's axis.
#[derive(Clone, Copy)]
pub struct Position {
    pub start: i64,
    pub step: i64,
    pub along: Option<usize>,
}

impl Position {
    pub fn fixed(start: i64) -> Self {
        Self { start, step: 0, along: None }
    }

    pub fn whole(along: usize) -> Self {
        Self { start: 0, step: 1, along: Some(along) }
    }
}

pub fn check(expr: &Expr<'_>, arrays: &[(&str, Array)]) -> Result<Node, Error> {
    let at = expr.at;
    let number = |element, number| Node { weak: true, ..Node::new(at, Vec::new(), element, What::Number(number)) };
    match &expr.kind {
        Kind::Integer(integer) => Ok(number(Element::I64, Number::Integer(*integer))),
        Kind::Float(float) => Ok(number(Element::F64, Number::Float(*float))),
        Kind::Name(name) => match arrays.iter().find(|(known, _)| known == name) {
            Some((_, array)) if dtypes::NAMES.iter().any(|&(_, element)| element == array.element()) => {
                Ok(Node::new(at, array.extents().to_vec(), array.element(), What::Array(array.clone())))
            }
            Some((_, array)) => refuse(at, format!("`{name}` holds {}, which NumPy lacks", array.element())),
            None => {
                let known: Vec<_> = arrays.iter().map(|(name, _)| name).collect();
                refuse(at, format!("there is no array `{name}`; the arrays are {known:?}"))
            }
        },
        Kind::Tuple(_) | Kind::Slice(_) => refuse(at, "expected an array or a number"),
        Kind::Index(operand, subscripts) => index(at, check(operand, arrays)?, subscripts),
        Kind::Call(name, arguments) => call(at, name, arguments, arrays),
    }
}

fn call(at: usize, name: &str, arguments: &[Argument<'_>], arrays: &[(&str, Array)]) -> Result<Node, Error> {
    let operand = |given: Option<&Expr<'_>>| match given {
        Some(expr) => check(expr, arrays),
        None => refuse(at, format!("`{name}` lacks an operand")),
    };
    if let Some((op, count)) = Op::named(name) {
        let given = bind(&["x1", "x2", "x3"][..count], arguments)?;
        apply(at, op, given.into_iter().map(operand).collect::<Result<_, _>>()?)
    } else if let Some(&(_, element)) = dtypes::NAMES.iter().find(|(known, _)| *known == name) {
        Ok(Node { weak: false, ..operand(bind(&["a"], arguments)?[0])?.cast(element) })
    } else if name == "transpose" {
        let given = bind(&["a", "axes"], arguments)?;
        transpose(at, operand(given[0])?, given[1])
    } else if let "sum" | "mean" | "max" | "min" = name {
        let given = bind(&["a", "axis", "keepdims"], arguments)?;
        reduce(at, name, operand(given[0])?, given[1], given[2])
    } else {
        refuse(at, format!("there is no function `{name}`"))
    }
}

/// The argument that each of `parameters` is given, by position or by keyword.
fn bind<'a, 't>(parameters: &[&str], arguments: &'a [Argument<'t>]) -> Result<Vec<Option<&'a Expr<'t>>>, Error> {
    let mut bound = vec![None; parameters.len()];
    for (position, Argument { keyword, value }) in arguments.iter().enumerate() {
        let position = keyword.map_or(Some(position), |keyword| parameters.iter().position(|&name| name == keyword));
        match position.and_then(|position| bound.get_mut(position)) {
            Some(slot @ None) => *slot = Some(value),
            _ => return refuse(value.at, format!("unexpected argument; the parameters are {}", parameters.join(", "))),
        }
    }
    Ok(bound)
}

impl Node {
    fn new(at: usize, shape: Vec<i64>, element: Element, what: What) -> Self {
        Self { at, shape, element, weak: false, what }
    }

    fn view(self, at: usize, shape: Vec<i64>, positions: Vec<Position>) -> Self {
        Self::new(at, shape, self.element, What::View(self.into(), positions))
    }

    fn cast(self, element: Element) -> Self {
        if self.element == element {
            return self;
        }
        Self::new(self.at, self.shape.clone(), element, What::Apply(Op::Cast, vec![self]))
    }

    /// As `cast`, but a number must fit its new type.
    fn promote(self, element: Element) -> Result<Self, Error> {
        match self.what {
            // To mgpu an integer has no sign, so it would take 200 for an `i8`.
            What::Number(Number::Integer(n)) if !element.is_float() && !matches!(n >> (element.bits() - 1), 0 | -1) => {
                refuse(self.at, format!("{n} does not fit int{}", element.bits()))
            }
            What::Number(_) => Ok(Self { element, ..self }),
            _ => Ok(self.cast(element)),
        }
    }
}

fn apply(at: usize, op: Op, mut operands: Vec<Node>) -> Result<Node, Error> {
    let shape = operands.iter().try_fold(Vec::new(), |shape, operand| broadcast(at, &shape, &operand.shape))?;
    let choices = operands.split_off(usize::from(op == Op::Where));
    let (computed, element) = op.types(dtypes::common(choices.iter().map(|node| (node.element, node.weak))));
    let weak = op.is_python() && choices.iter().all(|node| node.weak);
    let condition = operands.into_iter().map(|condition| Ok(condition.cast(Element::I1)));
    let operands = condition.chain(choices.into_iter().map(|node| node.promote(computed))).collect::<Result<_, _>>()?;
    Ok(Node { at, shape, element, weak, what: What::Apply(op, operands) })
}

fn broadcast(at: usize, a: &[i64], b: &[i64]) -> Result<Vec<i64>, Error> {
    let from_end = |shape: &[i64], back: usize| shape.len().checked_sub(back).map_or(1, |dim| shape[dim]);
    let extent = |back| match (from_end(a, back), from_end(b, back)) {
        (1, extent) | (extent, 1) => Ok(extent),
        (extent, other) if extent == other => Ok(extent),
        _ => refuse(at, format!("the shapes {a:?} and {b:?} do not broadcast")),
    };
    (1..=a.len().max(b.len())).rev().map(extent).collect()
}

/// One of `count` things, counted from the end if it is negative.
fn wrap(expr: &Expr<'_>, count: i64, what: &str, among: &str) -> Result<i64, Error> {
    match expr.integer()? {
        number if (-count..count).contains(&number) => Ok(number.rem_euclid(count)),
        number => refuse(expr.at, format!("{what} {number} is out of bounds for {among} {count}")),
    }
}

fn index(at: usize, operand: Node, subscripts: &[Expr<'_>]) -> Result<Node, Error> {
    let rank = operand.shape.len();
    let taken = subscripts.iter().filter(|subscript| !matches!(subscript.kind, Kind::Name(_))).count();
    if taken > rank {
        return refuse(at, format!("{taken} indices are too many for the shape {:?}", operand.shape));
    }
    let (mut shape, mut positions, mut skipped) = (Vec::new(), Vec::new(), Some(rank - taken));
    let take_whole = |count: usize, shape: &mut Vec<i64>, positions: &mut Vec<Position>| {
        for &extent in &operand.shape[positions.len()..][..count] {
            positions.push(Position::whole(shape.len()));
            shape.push(extent);
        }
    };
    for subscript in subscripts {
        match subscript.kind {
            Kind::Name("None" | "newaxis") => shape.push(1),
            Kind::Name("...") => match skipped.take() {
                Some(count) => take_whole(count, &mut shape, &mut positions),
                None => return refuse(subscript.at, "an index can have only one `...`"),
            },
            Kind::Slice([_, _, Some(0)]) => return refuse(subscript.at, "a slice's step cannot be 0"),
            Kind::Slice(bounds) => {
                let (start, step, length) = clamp(bounds, operand.shape[positions.len()]);
                positions.push(Position { start, step, along: Some(shape.len()) });
                shape.push(length);
            }
            Kind::Integer(_) => {
                let extent = operand.shape[positions.len()];
                positions.push(Position::fixed(wrap(subscript, extent, "index", "an extent of")?));
            }
            _ => return refuse(subscript.at, "expected an integer, a slice, `None` or `...`"),
        }
    }
    take_whole(skipped.unwrap_or(0), &mut shape, &mut positions);
    Ok(operand.view(at, shape, positions))
}

/// The start, step and length of a slice. A step that is never taken becomes 1, so that steps multiply safely.
fn clamp([start, stop, step]: [Option<i64>; 3], extent: i64) -> (i64, i64, i64) {
    let step = step.unwrap_or(1);
    let (first, end) = if step > 0 { (0, extent) } else { (extent - 1, -1) };
    let inside = |bound: i64| (if bound < 0 { bound + extent } else { bound }).clamp(first.min(end), first.max(end));
    let (start, stop) = (start.map_or(first, inside), stop.map_or(end, inside));
    match ((stop - start) * step.signum()).max(0).unsigned_abs().div_ceil(step.unsigned_abs()) {
        0 => (0, 1, 0),
        1 => (start, 1, 1),
        length => (start, step, length as i64),
    }
}

/// The dimensions that an integer or a tuple names. `None` if it is left out.
fn dimensions(given: Option<&Expr<'_>>, rank: usize) -> Result<Option<Vec<usize>>, Error> {
    let items = match given {
        None | Some(Expr { kind: Kind::Name("None"), .. }) => return Ok(None),
        Some(Expr { kind: Kind::Tuple(items), .. }) => items.as_slice(),
        Some(one) => std::slice::from_ref(one),
    };
    let mut dims = Vec::new();
    for item in items {
        let dim = wrap(item, rank as i64, "axis", "rank")? as usize;
        if dims.contains(&dim) {
            return refuse(item.at, format!("axis {dim} is named twice"));
        }
        dims.push(dim);
    }
    Ok(Some(dims))
}

fn transpose(at: usize, operand: Node, axes: Option<&Expr<'_>>) -> Result<Node, Error> {
    let rank = operand.shape.len();
    let order = dimensions(axes, rank)?.unwrap_or_else(|| (0..rank).rev().collect());
    let place = |dim| order.iter().position(|&other| other == dim).map(Position::whole);
    let Some(positions) = (0..rank).map(place).collect::<Option<_>>() else {
        return refuse(at, format!("`transpose` is given {} of {rank} axes", order.len()));
    };
    let shape = order.iter().map(|&dim| operand.shape[dim]).collect();
    Ok(operand.view(at, shape, positions))
}

fn reduce(at: usize, name: &str, of: Node, axis: Option<&Expr<'_>>, keep: Option<&Expr<'_>>) -> Result<Node, Error> {
    let rank = of.shape.len();
    let dims = dimensions(axis, rank)?.unwrap_or_else(|| (0..rank).collect());
    let keep = match keep {
        None | Some(Expr { kind: Kind::Name("False"), .. }) => false,
        Some(Expr { kind: Kind::Name("True"), .. }) => true,
        Some(other) => return refuse(other.at, "expected `True` or `False`"),
    };
    let count = dims.iter().map(|&dim| of.shape[dim]).fold(1, i64::saturating_mul);
    let (how, element) = match name {
        "max" | "min" if count == 0 => return refuse(at, format!("`{name}` of no elements has no value")),
        "max" => (Combine::Max, of.element),
        "min" => (Combine::Min, of.element),
        _ if of.element.is_float() => (Combine::Add, of.element),
        "sum" => (Combine::Add, Element::I64),
        _ => (Combine::Add, Element::F64),
    };

    let wide = if element == Element::F16 { Element::F32 } else { element };
    let kept: Vec<_> = (0..rank).map(|dim| if dims.contains(&dim) { 1 } else { of.shape[dim] }).collect();
    let mut node = Node::new(at, kept.clone(), wide, What::Reduce(how, of.cast(wide).into(), dims.clone()));
    if name == "mean" {
        node = apply(at, Op::Divide, vec![node, Node::new(at, Vec::new(), wide, What::Number(Number::Size(count)))])?;
    }
    let (mut shape, mut positions) = (Vec::new(), vec![Position::fixed(0); rank]);
    for dim in (0..rank).filter(|dim| keep || !dims.contains(dim)) {
        positions[dim] = Position::whole(shape.len());
        shape.push(kept[dim]);
    }
    Ok(node.cast(element).view(at, shape, positions))
}
