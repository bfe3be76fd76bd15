//! Chooses the layout of every op of warpgroup code, so that accesses and conversions together cost least.
//!
//! Each access, pin or inline region suggests a layout, which spreads through the ops around it to give a proposal
//! for all. Proposals are then fused: a minimum cut finds the cheapest set of ops to take from the next proposal.

mod graph;
mod solve;

use mgpu_dialect::{
    Diagnostics, Function, Semantics,
    attributes::{LayoutName, Syntax},
    ir::{Editor, Op, Pass},
    ops::{JOIN_LAYOUTS, LAYOUT},
};
use rustc_hash::FxHashMap;

use self::graph::Site;

pub static PASS: Pass = Pass {
    name: "mgpu-infer-layouts",
    summary: "Choose the register layout of every op, at the least cost in accesses and conversions",
    run,
};

fn run<'m>(editor: &Editor<'m>) -> Result<(), Diagnostics> {
    for kernel in Function::kernels(editor).into_iter().filter(|kernel| kernel.semantics() == Semantics::Warpgroup) {
        let graph = graph::build(kernel);
        let mut joins: FxHashMap<Op<'m>, Vec<LayoutName>> = FxHashMap::default();
        for (node, layout) in graph.node_weights().zip(solve::solve(&graph)) {
            let name = if node.shape.is_empty() { LayoutName::Uniform } else { LayoutName::from(&layout) };
            match node.site {
                Site::Op(op) if name == LayoutName::Uniform => op.remove_attribute(LAYOUT),
                Site::Op(op) => op.set_attribute(LAYOUT, name.to_attribute(editor.cx())),
                Site::Join { op, position, count, flies } => {
                    let name = if flies { LayoutName::Wgmma } else { name };
                    joins.entry(op).or_insert_with(|| vec![LayoutName::Uniform; count])[position] = name;
                }
            }
        }
        joins.into_iter().for_each(|(op, names)| op.set_attribute(JOIN_LAYOUTS, names.to_attribute(editor.cx())));
    }
    Ok(())
}
