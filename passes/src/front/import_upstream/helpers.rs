//! Inlines helpers ahead of the import, since what a ref or a reduction becomes depends on the kernel that it is in.

use mgpu_dialect::{
    Function, MAX_DEPTH, MAX_OPS,
    ir::{Editor, Op},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Rewritten, checks, rewrite_of};
use crate::front::inlining::inline_calls;

type Functions<'m> = FxHashMap<String, Function<'m>>;

/// `functions`, and all that their calls lead to.
pub(super) fn called_by<'m>(mut functions: Vec<Function<'m>>, by_name: &Functions<'m>) -> FxHashSet<Op<'m>> {
    let mut reached = FxHashSet::default();
    while let Some(function) = functions.pop() {
        if reached.insert(function.0) {
            let callees = function.0.descendants().into_iter().filter_map(Function::callee);
            functions.extend(callees.filter_map(|name| by_name.get(&name)));
        }
    }
    reached
}

/// Calls that the verifier will refuse stay as they are.
pub(super) fn inline<'m>(editor: &Editor<'m>) -> Rewritten {
    let (by_name, mut inlined, mut room) = (Function::by_name(editor), FxHashSet::default(), MAX_OPS);
    for kernel in Function::kernels(editor) {
        let reached = called_by(vec![kernel], &by_name);
        let imports = |function: &Op<'m>| function.descendants().into_iter().any(|op| rewrite_of(op).is_some());
        if reached.len() == 1 || !reached.iter().any(imports) {
            continue;
        }
        let mut sizes = Sizes { kernel, by_name: &by_name, known: FxHashMap::default() };
        let Some(left) = sizes.of(kernel, 0).and_then(|(ops, _)| room.checked_sub(ops)) else { continue };
        room = left;
        let functions: Vec<_> = Function::all(editor).into_iter().filter(|it| reached.contains(&it.0)).collect();
        functions.iter().try_for_each(|function| checks::check(&function.0.descendants()))?;
        inline_calls(editor, kernel, &functions.iter().map(|it| (it.name(), it.body())).collect());
        inlined.extend(reached.into_iter().filter(|&function| function != kernel.0));
    }
    let others = Function::all(editor).into_iter().filter(|function| !inlined.contains(&function.0));
    let needed = called_by(others.collect(), &by_name);
    inlined.difference(&needed).for_each(|&helper| editor.erase(helper));
    Ok(())
}

struct Sizes<'f, 'm> {
    kernel: Function<'m>,
    by_name: &'f Functions<'m>,
    known: FxHashMap<Op<'m>, (usize, usize)>,
}

impl<'m> Sizes<'_, 'm> {
    /// The ops of `function` with its calls inlined, and how deep they nest. `None` if they cannot be inlined.
    fn of(&mut self, function: Function<'m>, depth: usize) -> Option<(usize, usize)> {
        if let Some(&known) = self.known.get(&function.0) {
            return Some(known);
        }
        let suits = !function.0.has(Function::SEMANTICS) || function.semantics() == self.kernel.semantics();
        let is_callable = depth == 0 || !function.is_kernel() && suits && !function.0.blocks().is_empty();
        let size = self.within(function.0, depth).filter(|_| is_callable)?;
        self.known.insert(function.0, size);
        Some(size)
    }

    fn within(&mut self, holder: Op<'m>, depth: usize) -> Option<(usize, usize)> {
        if depth > MAX_DEPTH || holder.regions().into_iter().any(|region| region.blocks().len() > 1) {
            return None;
        }
        let (mut ops, mut height) = (1usize, 0);
        for op in holder.blocks().into_iter().flat_map(|block| block.ops()) {
            let inner = match Function::callee(op) {
                Some(name) => self.of(*self.by_name.get(&name)?, depth + 1)?,
                None => self.within(op, depth + 1)?,
            };
            (ops, height) = (ops.saturating_add(inner.0), height.max(inner.1 + 1));
        }
        (height <= MAX_DEPTH).then_some((ops, height))
    }
}
