//! Orders instructions so that divergent lanes meet again.
//!
//! The order of the text will not do, because LLVM moves unlikely blocks past the point where they rejoin. In this
//! order an instruction follows all that lead to it, a loop precedes what follows it, and a callee precedes its callers.

use petgraph::algo::{kosaraju_scc, toposort};
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::FxHashMap;

use crate::isa::{Control, Op};
use crate::program::Instruction;
use crate::report::SimError;
use crate::syntax::Module;

/// Loops nested deeper than this keep the order of the text, which only makes lanes meet later.
const MAX_LOOP_DEPTH: u32 = 32;

pub(super) fn assign(module: &Module<'_>, code: &mut [Instruction]) -> Result<(), SimError> {
    let mut calls = DiGraph::<(), ()>::new();
    module.functions.iter().for_each(|_| _ = calls.add_node(()));
    let function_at = |pc| NodeIndex::new(module.functions.partition_point(|function| function.body.end <= pc));
    for (pc, instruction) in (0..).zip(&*code) {
        if let Op::Control(Control::Call(call)) = &instruction.op {
            calls.add_edge(function_at(call.target), function_at(pc), ());
        }
    }
    let callees_first = toposort(&calls, None).map_err(|cycle| {
        let function = &module.functions[cycle.node_id().index()];
        let message = format!("`{}` is part of a recursion, which is not simulated", function.name);
        module.files.refuse(code[function.body.start as usize].position, message)
    })?;
    let mut order = Vec::with_capacity(code.len());
    for function in callees_first {
        let body: Vec<u32> = module.functions[function.index()].body.clone().collect();
        arrange(code, &body, 0, &mut order);
    }
    for (rank, pc) in (0..).zip(order) {
        code[pc as usize].rank = rank;
    }
    Ok(())
}

fn successors(code: &[Instruction], pc: u32) -> impl Iterator<Item = u32> {
    let instruction = &code[pc as usize];
    let targets = if let Op::Control(control) = &instruction.op { control.targets() } else { None };
    let next = (targets.is_none() || instruction.guard.is_some()).then_some(pc + 1);
    targets.unwrap_or_default().iter().copied().chain(next)
}

/// Appends `region` to `order`. Edges to its first instruction are left out, which opens the loop that it heads.
fn arrange(code: &[Instruction], region: &[u32], depth: u32, order: &mut Vec<u32>) {
    if region.len() == 1 || depth > MAX_LOOP_DEPTH {
        return order.extend(region);
    }
    let mut graph = DiGraph::<u32, ()>::new();
    let nodes: FxHashMap<u32, NodeIndex> = region.iter().map(|&pc| (pc, graph.add_node(pc))).collect();
    for &pc in region {
        for next in successors(code, pc).filter(|&next| next != region[0]).filter_map(|next| nodes.get(&next)) {
            graph.add_edge(nodes[&pc], *next, ());
        }
    }
    for mut component in kosaraju_scc(&graph).into_iter().rev() {
        component.sort_unstable();
        let is_entered = |&node: &NodeIndex| {
            graph.neighbors_directed(node, petgraph::Incoming).any(|from| component.binary_search(&from).is_err())
        };
        let header = component.iter().position(is_entered).unwrap_or(0);
        component.swap(0, header);
        arrange(code, &component.iter().map(|&node| graph[node]).collect::<Vec<_>>(), depth + 1, order);
    }
}
