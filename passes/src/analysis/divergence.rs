//! Which values and branches may differ between lanes.
//!
//! Invariant: each one to which data or control dependences lead from a value that varies by itself has an origin.
//!
//! ```mlir
//! %t = gpu.thread_id x
//! %n = scf.for %i = %t to %end step %c32 ...    // the loop's trips, %i and %n come from %t
//! ```

use std::collections::hash_map::Entry;

use mgpu_dialect::{
    ir::{Op, Value},
    ops::{Upstream, joins},
};
use rustc_hash::FxHashMap;

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
enum Node<'m> {
    Value(Value<'m>),
    /// The path that a control-flow op takes.
    Choice(Op<'m>),
    /// Whether a lane enters the regions of a control-flow op, and how often: its own choice, and those around it.
    Entry(Op<'m>),
}

/// Each node that depends on the lane, with a value that makes it so.
pub struct Divergence<'m>(FxHashMap<Node<'m>, Value<'m>>);

impl<'m> Divergence<'m> {
    /// `roots` vary by themselves.
    pub fn among(ops: &[Op<'m>], roots: Vec<Value<'m>>) -> Self {
        let mut feeds = FxHashMap::<_, Vec<_>>::default();
        let mut edge = |from, to| feeds.entry(from).or_default().push(to);
        for &op in ops {
            let kind = Upstream::find(op.name());
            let deciding = match kind {
                Some(Upstream::For) => op.operands()[..3].to_vec(),
                Some(Upstream::While) => Vec::from_iter(op.body().last_op().map(|end| end.operand(0))),
                _ => op.operands(),
            };
            // For an op without control flow, its `Choice` just links all its operands to all its results.
            deciding.into_iter().for_each(|value| edge(Node::Value(value), Node::Choice(op)));
            op.results().into_iter().for_each(|value| edge(Node::Choice(op), Node::Value(value)));
            if !kind.is_some_and(Upstream::is_control_flow) {
                // What the combiner of a reduction captures reaches the results too.
                op.descendants().into_iter().for_each(|inner| edge(Node::Choice(inner), Node::Choice(op)));
                continue;
            }
            edge(Node::Choice(op), Node::Entry(op));
            op.parent().into_iter().for_each(|parent| edge(Node::Entry(parent), Node::Entry(op)));
            let arguments = op.blocks().into_iter().flat_map(|block| block.arguments());
            arguments.for_each(|value| edge(Node::Choice(op), Node::Value(value)));
            for join in joins(op) {
                for source in join.source_values() {
                    join.targets.iter().for_each(|&target| edge(Node::Value(source), Node::Value(target)));
                }
            }
        }
        let mut origins = FxHashMap::default();
        let mut pending: Vec<_> = roots.into_iter().rev().map(|root| (Node::Value(root), root)).collect();
        while let Some((node, origin)) = pending.pop() {
            if let Entry::Vacant(unseen) = origins.entry(node) {
                unseen.insert(origin);
                pending.extend(feeds.get(&node).into_iter().flatten().map(|&next| (next, origin)));
            }
        }
        Self(origins)
    }

    /// The root that makes `value` differ.
    pub fn of_value(&self, value: Value<'m>) -> Option<Value<'m>> {
        self.0.get(&Node::Value(value)).copied()
    }

    /// The root that makes lanes take different arms of `op`, or different numbers of its trips.
    pub fn of_choice(&self, op: Op<'m>) -> Option<Value<'m>> {
        self.0.get(&Node::Choice(op)).copied()
    }

    /// The root that makes some lanes reach `op` more often than others.
    pub fn of_arrival(&self, op: Op<'m>) -> Option<Value<'m>> {
        self.0.get(&Node::Entry(op.parent()?)).copied()
    }
}
