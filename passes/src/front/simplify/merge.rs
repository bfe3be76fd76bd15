//! Common subexpressions.
//!
//! Invariant: an op is replaced only by an equal one that dominates it, with none but `scf` regions between them. So the
//! body of an `mgpu.inline` captures nothing new, and its vectors, which are a lane's, are never taken for tiles.
//!
//! ```mlir
//! %a = mgpu.index %x, %i
//! scf.if %c {
//!   %b = mgpu.index %x, %i     // becomes %a
//!   %v = mgpu.load %b          // stays, as every access does
//! }
//! ```

use std::collections::hash_map::Entry;

use mgpu_dialect::{
    Function, Semantics,
    ir::{Attribute, Block, Editor, Op, Type, Value},
    ops::{Kind, LAYOUT, Upstream},
};
use rustc_hash::FxHashMap;

use crate::analysis::is_expression;

/// All that two equal ops share. The attributes include the layout; the location is that of the first.
#[derive(PartialEq, Eq, Hash)]
struct Expression<'m> {
    name: &'m str,
    operands: Vec<Value<'m>>,
    attributes: Vec<(&'m str, Attribute<'m>)>,
    results: Vec<Type<'m>>,
}

impl<'m> Expression<'m> {
    fn of(op: Op<'m>) -> Self {
        Self { name: op.name(), operands: op.operands(), attributes: op.attributes(), results: op.result_types() }
    }
}

pub(super) fn common_subexpressions<'m>(editor: &Editor<'m>, function: Function<'m>) {
    Merger::new(editor, function.semantics()).visit(function.body());
}

struct Merger<'e, 'm> {
    editor: &'e Editor<'m>,
    semantics: Semantics,
    /// The latest op of each expression, with the number of its block.
    seen: FxHashMap<Expression<'m>, (Op<'m>, usize)>,
    /// For each block by its number, whether the walk is within it. Just then do its ops dominate the one at hand.
    is_open: Vec<bool>,
}

impl<'e, 'm> Merger<'e, 'm> {
    fn new(editor: &'e Editor<'m>, semantics: Semantics) -> Self {
        Self { editor, semantics, seen: FxHashMap::default(), is_open: Vec::new() }
    }

    fn visit(&mut self, block: Block<'m>) {
        let number = self.is_open.len();
        self.is_open.push(true);
        for op in block.ops() {
            if is_expression(op) && !self.may_want_two_layouts(op) {
                match self.seen.entry(Expression::of(op)) {
                    Entry::Occupied(seen) if self.is_open[seen.get().1] => {
                        self.editor.replace(op, &seen.get().0.results())
                    }
                    entry => _ = entry.insert_entry((op, number)),
                }
                continue;
            }
            for inner in op.blocks() {
                match Kind::of(op) {
                    Kind::Upstream(_) => self.visit(inner),
                    Kind::Inline(_) => Self::new(self.editor, Semantics::Lane).visit(inner),
                    _ => Self::new(self.editor, self.semantics).visit(inner),
                }
            }
        }
        self.is_open[number] = false;
    }

    /// Two broadcasts of a tile cost no instruction. One, for users in two layouts, would cost a conversion of the large
    /// result in place of one of the small source.
    fn may_want_two_layouts(&self, op: Op<'m>) -> bool {
        self.semantics != Semantics::Lane
            && Upstream::find(op.name()) == Some(Upstream::Broadcast)
            && op.operand(0).ty().is_vector()
            && !op.has(LAYOUT)
    }
}
