//! Chooses the layout of every op of warpgroup code, so that accesses and conversions together cost least.
//!
//! Each access, pin or inline region suggests a layout, which spreads through the ops around it to give a proposal
//! for all. Proposals are then fused: a minimum cut finds the cheapest set of ops to take from the next proposal.

mod flatten;
mod graph;
mod solve;

use mgpu_dialect::{
    Diagnostics, Emitter, Function, Semantics,
    attributes::{LayoutName, Syntax},
    ir::{Editor, Pass},
    ops::{Convert, LAYOUT, Pin},
};
use mgpu_layout::Layout;

use self::graph::Site;
use crate::analysis::{reduced_axes, warpgroup_ops};

pub static PASS: Pass = Pass {
    name: "mgpu-infer-layouts",
    summary: "Choose the register layout of every op, at the least cost in accesses and conversions",
    run,
};

fn run(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    for kernel in Function::kernels(editor).into_iter().filter(|kernel| kernel.semantics() == Semantics::Warpgroup) {
        warpgroup_ops(kernel).into_iter().for_each(flatten::flatten_operands);
        let graph = graph::build(kernel);
        for (node, layout) in graph.node_weights().zip(solve::solve(&graph)) {
            let layout = pinned_frame(&node.site).unwrap_or(layout);
            let name = if node.shape.is_empty() { LayoutName::Uniform } else { LayoutName::from(&layout) };
            match &node.site {
                Site::Op(op) if name == LayoutName::Uniform => op.remove_attribute(LAYOUT),
                Site::Op(op) => op.set_attribute(LAYOUT, name.to_attribute(editor.cx())),
                // A carried value has the layout of its sources.
                Site::Join { sources, in_flight } => {
                    let name = if *in_flight { LayoutName::Wgmma } else { name }.to_attribute(editor.cx());
                    for &(user, position) in sources {
                        let (e, source) = (Emitter::before(user), user.operand(position));
                        user.set_operand(
                            position,
                            Convert::emit(&e, source, false, false, false).attribute(LAYOUT, name).value(source.ty()),
                        );
                    }
                }
            }
        }
    }
    Ok(())
}

/// A reduction or a scan of a pinned value works in the pin's layout at any cost, since that fixes the order of its sums.
fn pinned_frame(site: &Site<'_>) -> Option<Layout> {
    let &Site::Op(op) = site else { return None };
    let source = (!reduced_axes(op).is_empty()).then(|| op.operand(0))?;
    let pin = source.defining_op().and_then(Pin::of)?;
    pin.layout().resolve(&source.shape()).ok()?.reshaped(&source.shape())
}
