//! One call of the builder: it checks values, records ops and reports mistakes, all at the caller's location.

use mgpu_layout::MAX_RANK;

use super::{
    Builder, Value,
    tape::{BODY, Block, BlockId, Node},
    types::{Data, Type},
};
use crate::{
    Diagnostic, Severity, SourceLocation,
    attributes::Syntax,
    ir::{Attribute, Cx},
};

/// Well within what the parser accepts, when the finished text is read again.
const MAX_DEPTH: usize = 64;

/// A mistake has been recorded, by this call or by the one that made an operand.
#[derive(Clone, Copy)]
pub(super) struct Reported;

pub(super) type Built<T> = Result<T, Reported>;

pub(super) struct Site<'b> {
    pub builder: &'b Builder,
    pub location: SourceLocation,
}

impl<'b> Site<'b> {
    fn error(&self, message: impl Into<String>, help: impl Into<String>) -> Diagnostic {
        Diagnostic::new(Severity::Error, self.location.clone(), message).help(help)
    }

    pub fn refuse<T>(&self, message: impl Into<String>, help: impl Into<String>) -> Built<T> {
        self.builder.report(self.error(message, help));
        Err(Reported)
    }

    /// The type of a value that may be used here.
    pub fn check(&self, value: Value<'b>) -> Built<Type> {
        let (ty, block, made_at) = {
            let slot = &value.builder.tape.borrow().slots[value.id];
            (slot.ty.clone(), slot.block, slot.location.clone())
        };
        if !std::ptr::eq(value.builder, self.builder) {
            let (theirs, ours) = (&value.builder.name, &self.builder.name);
            let message = format!("a value of kernel `{theirs}` is used with another kernel, `{ours}`");
            let error = self.error(message, "kernels share no values: pass it as an argument of each");
            let error = error.note(made_at, "the value is made here");
            // Nothing tells which of the two kernels the op was meant for, so neither may finish without it.
            value.builder.report(error.clone());
            self.builder.report(error);
            return Err(Reported);
        }
        if !self.builder.tape.borrow().open.contains(&block.ok_or(Reported)?) {
            let help = "return it from the region's body, and use the result";
            let error = self.error("a value is used outside the region that made it", help);
            self.builder.report(error.note(made_at, "the value is made here"));
            return Err(Reported);
        }
        Ok(ty)
    }

    pub fn data(&self, value: Value<'b>) -> Built<Data> {
        match self.check(value)? {
            Type::Data(data) => Ok(data),
            other => self.refuse(format!("expected a scalar or a vector, found `{other}`"), "load it first"),
        }
    }

    pub fn check_rank(&self, rank: usize) -> Built<()> {
        if rank > MAX_RANK {
            return self.refuse(format!("the rank is {rank}; expected at most {MAX_RANK}"), "merge some dimensions");
        }
        Ok(())
    }

    /// Checks the shape of a vector or of a shared buffer.
    pub fn check_shape(&self, shape: &[i64]) -> Built<()> {
        self.check_rank(shape.len())?;
        if shape.iter().any(|&extent| extent <= 0) {
            let help = "take a slice or a tile of a fixed length, and pad or clip the access";
            return self.refuse(format!("the shape is {}; expected static, positive extents", Shape(shape)), help);
        }
        if shape.iter().copied().fold(1, i64::saturating_mul) > i32::MAX.into() {
            return self.refuse(format!("the shape {shape:?} has 2^31 elements or more"), "loop over smaller tiles");
        }
        Ok(())
    }

    pub fn check_axis(&self, axis: usize, rank: usize) -> Built<()> {
        if axis >= rank {
            return self.refuse(format!("there is no dimension {axis} at rank {rank}"), "dimensions count from 0");
        }
        Ok(())
    }

    pub fn check_permutation(&self, order: &[usize], rank: usize) -> Built<()> {
        if order.len() != rank || !(0..rank).all(|axis| order.contains(&axis)) {
            let message = format!("{order:?} is no permutation of {rank} dimensions");
            return self.refuse(message, "name each dimension once, counting from 0");
        }
        Ok(())
    }

    fn define(&self, ty: Type, block: Option<BlockId>) -> Value<'b> {
        Value { builder: self.builder, id: self.builder.tape.borrow_mut().define(ty, block, &self.location) }
    }

    /// The outcome of a mistake. Its type is a guess, so that code that asks for a rank or a shape can go on.
    pub fn broken(&self, guess: impl Into<Type>) -> Value<'b> {
        self.define(guess.into(), None)
    }

    fn argument_of(&self, block: BlockId, ty: Type) -> Value<'b> {
        let value = self.define(ty, Some(block));
        self.builder.tape.borrow_mut().blocks[block].arguments.push(value.id);
        value
    }

    pub fn kernel_argument(&self, ty: impl Into<Type>) -> Value<'b> {
        self.argument_of(BODY, ty.into())
    }

    /// Records what `fill` builds in a block of its own. An argument is broken where its type is only a guess.
    pub fn region<R>(&self, arguments: &[Result<Type, Type>], fill: impl FnOnce(Vec<Value<'b>>) -> R) -> (BlockId, R) {
        let (block, depth) = {
            let tape = &mut *self.builder.tape.borrow_mut();
            tape.blocks.push(Block::default());
            tape.open.push(tape.blocks.len() - 1);
            (tape.current(), tape.open.len() - 1)
        };
        let argument = |ty: Result<_, _>| ty.map_or_else(|guess| self.broken(guess), |ty| self.argument_of(block, ty));
        let result = fill(arguments.iter().cloned().map(argument).collect());
        self.builder.tape.borrow_mut().open.truncate(depth);
        (block, result)
    }

    /// An op on checked operands.
    pub fn op(&self, name: &'static str, operands: impl IntoIterator<Item = Value<'b>>) -> Draft<'_, 'b> {
        let operands = operands.into_iter().map(|value| value.id).collect();
        let (attributes, regions, results) = Default::default();
        Draft {
            site: self,
            node: Node { name, location: self.location.clone(), operands, attributes, regions, results },
        }
    }
}

/// Prints `[?, 64]`.
pub(super) struct Shape<'s>(pub &'s [i64]);

impl std::fmt::Display for Shape<'_> {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let extents = super::types::known(self.0).into_iter().map(|n| n.map_or("?".into(), |n| n.to_string()));
        write!(f, "[{}]", extents.collect::<Vec<String>>().join(", "))
    }
}

/// An op in the making.
#[must_use]
pub(super) struct Draft<'s, 'b> {
    site: &'s Site<'b>,
    node: Node,
}

impl<'b> Draft<'_, 'b> {
    pub fn attribute(
        mut self,
        name: &'static str,
        make: impl for<'m> Fn(Cx<'m>) -> Attribute<'m> + Send + 'static,
    ) -> Self {
        self.node.attributes.push((name, Box::new(make)));
        self
    }

    pub fn syntax(self, name: &'static str, value: impl Syntax + Send + 'static) -> Self {
        self.attribute(name, move |cx| value.to_attribute(cx))
    }

    pub fn optional(self, name: &'static str, value: Option<impl Syntax + Send + 'static>) -> Self {
        value.into_iter().fold(self, |op, value| op.syntax(name, value))
    }

    /// An attribute by its spelling, which holds no text of the user's.
    pub fn spelt(self, name: &'static str, spelling: impl Into<String>) -> Self {
        let spelling = spelling.into();
        self.attribute(name, move |cx| cx.attribute(&spelling))
    }

    /// `array<i64: ...>`
    pub fn integers(self, name: &'static str, values: impl IntoIterator<Item = i64>) -> Self {
        let values: Vec<_> = values.into_iter().collect();
        self.attribute(name, move |cx| cx.i64_array(&values))
    }

    pub fn flag(self, name: &'static str, set: bool) -> Self {
        if set { self.syntax(name, ()) } else { self }
    }

    pub fn regions(mut self, blocks: impl IntoIterator<Item = BlockId>) -> Built<Self> {
        // Deeper regions lie within the one refused here, and need no word of their own.
        if self.site.builder.tape.borrow().open.len() == MAX_DEPTH + 1 {
            return self.site.refuse(format!("regions nest more than {MAX_DEPTH} deep"), "flatten the control flow");
        }
        self.node.regions.extend(blocks);
        Ok(self)
    }

    pub fn results(mut self, types: impl IntoIterator<Item = impl Into<Type>>) -> Vec<Value<'b>> {
        let block = self.site.builder.tape.borrow().current();
        let results: Vec<_> = types.into_iter().map(|ty| self.site.define(ty.into(), Some(block))).collect();
        self.node.results = results.iter().map(|value| value.id).collect();
        self.site.builder.tape.borrow_mut().blocks[block].nodes.push(self.node);
        results
    }

    pub fn value(self, ty: impl Into<Type>) -> Value<'b> {
        self.results([ty])[0]
    }

    pub fn effect(self) {
        self.results(None::<Type>);
    }
}
