//! Who calls whom: no recursion, and a bounded size once the helpers are inlined.

use rustc_hash::FxHashMap;

use super::{Errors, MAX_DEPTH, MAX_OPS};
use crate::{Function, ir::Op};

pub(super) struct CallGraph<'m> {
    pub nodes: Vec<Node<'m>>,
}

pub(super) struct Node<'m> {
    pub function: Function<'m>,
    pub calls: Vec<Call<'m>>,
    /// As it is written.
    size: Size,
}

#[derive(Clone, Copy)]
pub(super) struct Call<'m> {
    pub op: Op<'m>,
    /// A position in [`CallGraph::nodes`].
    pub callee: usize,
    depth: usize,
}

#[derive(Clone, Copy, Default)]
struct Size {
    ops: usize,
    depth: usize,
}

#[derive(Clone, Copy)]
enum Visit {
    Pending,
    Open,
    /// With the size after inlining.
    Done(Size),
}

impl<'m> CallGraph<'m> {
    pub fn new(functions: &[Function<'m>], errors: &mut Errors) -> Self {
        let mut by_name = FxHashMap::default();
        for (position, function) in functions.iter().enumerate() {
            // MLIR has compared their bytes, but names that are not UTF-8 may still read the same.
            if by_name.insert(function.name(), position).is_some() {
                errors.push(function.0.error(format!("two functions are named `@{}`", function.name())));
            }
        }
        let node = |&function: &Function<'m>| {
            let mut node = Node { function, calls: Vec::new(), size: Size::default() };
            let mut pending = vec![(function.body(), 1)];
            while let Some((block, depth)) = pending.pop() {
                node.size.depth = node.size.depth.max(depth);
                for op in block.ops() {
                    node.size.ops += 1;
                    pending.extend(op.blocks().into_iter().map(|inner| (inner, depth + 1)));
                    let Some(name) = Function::callee(op) else { continue };
                    match by_name.get(&name) {
                        Some(&callee) if !functions[callee].is_kernel() => node.calls.push(Call { op, callee, depth }),
                        Some(_) => errors.push(
                            op.error(format!("`@{name}` is a kernel, which cannot be called"))
                                .help("mark it `private` to make it a helper"),
                        ),
                        None => {
                            errors.push(op.error(format!("call to `@{name}`, which is not a function of this module")))
                        }
                    }
                }
            }
            node
        };
        let graph = Self { nodes: functions.iter().map(node).collect() };
        graph.check_inlined(errors);
        graph
    }

    fn check_inlined(&self, errors: &mut Errors) {
        let mut visits = vec![Visit::Pending; self.nodes.len()];
        let mut total = 0usize;
        for (position, node) in self.nodes.iter().enumerate() {
            let Size { ops, depth } = self.inlined_size(position, &mut visits, errors);
            if !node.function.is_kernel() {
                continue;
            }
            let (op, name) = (node.function.0, node.function.name());
            if depth > MAX_DEPTH {
                errors.push(
                    op.error(format!("regions and calls nest {depth} deep in `@{name}`; the limit is {MAX_DEPTH}")),
                );
            }
            let before = total;
            total = total.saturating_add(ops);
            if before <= MAX_OPS && total > MAX_OPS {
                let message = format!("with its helpers inlined, `@{name}` takes the module past {MAX_OPS} ops");
                errors.push(op.error(message).help("repeat work with `scf.for` instead of with calls"));
            }
        }
    }

    /// A depth-first search, with a stack of its own because the depth is yet unchecked.
    fn inlined_size(&self, root: usize, visits: &mut [Visit], errors: &mut Errors) -> Size {
        let mut stack = vec![(root, self.nodes[root].calls.iter())];
        loop {
            if let Visit::Done(size) = visits[root] {
                return size;
            }
            let (position, calls) = stack.last_mut().expect("the root is open");
            let node = &self.nodes[*position];
            visits[*position] = Visit::Open;
            let Some(call) = calls.next() else {
                let with_callee = |size: Size, call: &Call<'_>| match visits[call.callee] {
                    Visit::Done(callee) => Size {
                        ops: size.ops.saturating_add(callee.ops),
                        depth: size.depth.max(call.depth + callee.depth),
                    },
                    Visit::Pending | Visit::Open => size,
                };
                visits[*position] = Visit::Done(node.calls.iter().fold(node.size, with_callee));
                stack.pop();
                continue;
            };
            match visits[call.callee] {
                Visit::Pending => stack.push((call.callee, self.nodes[call.callee].calls.iter())),
                Visit::Open => errors.push(
                    call.op
                        .error(format!("the call to `@{}` is recursive", self.nodes[call.callee].function.name()))
                        .help("helpers are inlined; write the recursion as `scf.for` or `scf.while`"),
                ),
                Visit::Done(_) => {}
            }
        }
    }
}
