//! How values flow through `scf` ops, so that no analysis needs to know each op's shape.

use super::{For, Upstream};
use crate::ir::{Op, Value};

/// A point where values meet: each of `targets` is one of the `sources`, depending on the path taken.
#[derive(Clone, Debug)]
pub struct Join<'m> {
    /// Results and block arguments.
    pub targets: Vec<Value<'m>>,
    /// Operands, as an op and a position.
    pub sources: Vec<(Op<'m>, usize)>,
}

impl<'m> Join<'m> {
    pub fn source_values(&self) -> impl Iterator<Item = Value<'m>> {
        self.sources.iter().map(|&(op, position)| op.operand(position))
    }
}

/// The joins of a verified op; none for an op without control flow. Those of its results come last, in order.
pub fn joins<'m>(op: Op<'m>) -> Vec<Join<'m>> {
    let ends = || op.blocks().into_iter().filter_map(|block| block.last_op()).collect::<Vec<_>>();
    let results = op.results().into_iter().enumerate();
    match Upstream::find(op.name()) {
        Some(Upstream::For) => {
            let (carried, end) = (For(op).carried(), ends()[0]);
            let join = |(i, result)| Join {
                targets: vec![result, carried[i]],
                sources: vec![(op, For::BOUNDS + i), (end, i)],
            };
            results.map(join).collect()
        }
        Some(Upstream::If | Upstream::IndexSwitch | Upstream::ExecuteRegion) if op.result_count() > 0 => {
            let ends = ends();
            let sources = |i| ends.iter().map(|&end| (end, i)).collect();
            results.map(|(i, result)| Join { targets: vec![result], sources: sources(i) }).collect()
        }
        Some(Upstream::While) => {
            let (blocks, ends) = (op.blocks(), ends());
            let after = blocks[1].arguments();
            let entering = |(i, argument)| Join { targets: vec![argument], sources: vec![(op, i), (ends[1], i)] };
            let leaving = |(i, result)| Join { targets: vec![result, after[i]], sources: vec![(ends[0], i + 1)] };
            blocks[0].arguments().into_iter().enumerate().map(entering).chain(results.map(leaving)).collect()
        }
        _ => Vec::new(),
    }
}
