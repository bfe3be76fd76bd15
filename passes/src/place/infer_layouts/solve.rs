//! Labels the constraint graph with layouts.

use std::{cmp::Reverse, collections::VecDeque};

use mgpu_layout::Layout;
use petgraph::{
    Direction::{Incoming, Outgoing},
    algo::dinics,
    graph::{DiGraph, NodeIndex},
    unionfind::UnionFind,
    visit::EdgeRef,
};
use rustc_hash::FxHashMap;

use super::graph::{Graph, Work};
use crate::analysis::Relation;

/// Keeps the time linear in the size of the kernel.
const MAX_PROPOSALS: usize = 8;

type Labels = FxHashMap<NodeIndex, Layout>;

/// A layout for each node, in order.
pub fn solve(graph: &Graph<'_>) -> Vec<Layout> {
    let mut sets = UnionFind::new(graph.node_count());
    for edge in graph.edge_references() {
        sets.union(edge.source(), edge.target());
    }
    let mut nodes: Vec<_> = graph.node_indices().collect();
    nodes.sort_by_key(|&node| sets.find(node));
    let components = nodes.chunk_by(|&a, &b| sets.equiv(a, b));
    let mut labels: Labels = components.flat_map(|nodes| Component { graph, nodes }.solve()).collect();
    graph.node_indices().map(|node| labels.remove(&node).expect("every node has a component")).collect()
}

struct Component<'g, 'm> {
    graph: &'g Graph<'m>,
    nodes: &'g [NodeIndex],
}

impl Component<'_, '_> {
    fn solve(&self) -> Labels {
        let graph = self.graph;
        let pinned = |node| {
            graph.edges_directed(node, Outgoing).any(|edge| matches!(edge.weight().made, Relation::Fixed(Some(_))))
                || graph
                    .edges_directed(node, Incoming)
                    .any(|edge| matches!(edge.weight().needed, Relation::Fixed(Some(_))))
        };
        let accesses = |node: NodeIndex| matches!(graph[node].work, Work::Access { .. });
        let has_preference = |node: NodeIndex| accesses(node) || matches!(graph[node].work, Work::Random);
        // Large tiles decide first: what is reduced from them or broadcast to them then follows at no cost.
        let mut seeds = self.nodes.to_vec();
        seeds.sort_by_cached_key(|&node| {
            let elements: i64 = graph[node].shape.iter().product();
            Reverse((pinned(node), elements, graph[node].frequency, accesses(node)))
        });
        let mut proposals = vec![self.spread(&seeds, false)];
        for &seed in seeds.iter().filter(|&&node| has_preference(node) || pinned(node)) {
            if proposals.len() == MAX_PROPOSALS {
                break;
            }
            let preferred = graph[seed].preferred();
            if pinned(seed) || proposals.iter().all(|labels| labels[&seed] != preferred) {
                let proposal = self.spread(&[&[seed], seeds.as_slice()].concat(), false);
                if !proposals.contains(&proposal) {
                    proposals.push(proposal);
                }
            }
        }
        // A row that is loaded and broadcast may decide for the whole tile, so that no two lanes hold the same part.
        if let Some(&seed) = seeds.iter().find(|&&node| graph[node].copies(&proposals[0][&node]) > 0) {
            proposals.push(self.spread(&[&[seed], seeds.as_slice()].concat(), true));
        }
        if proposals.len() > 1 {
            proposals.sort_by_cached_key(|labels| self.cost(labels));
        }
        proposals.into_iter().reduce(|best, next| self.fuse(best, &next)).expect("there is a first proposal")
    }

    /// Gives each seed that has no layout yet the one it prefers, and propagates that to each node that it determines.
    fn spread(&self, seeds: &[NodeIndex], widens: bool) -> Labels {
        let invert = if widens { Relation::widen } else { Relation::invert };
        let (graph, mut labels) = (self.graph, Labels::default());
        for &seed in seeds {
            let mut queue = VecDeque::new();
            labels.entry(seed).or_insert_with(|| {
                queue.push_back(seed);
                graph[seed].preferred()
            });
            while let Some(node) = queue.pop_front() {
                let forwards = graph.edges_directed(node, Outgoing).map(|e| (e.target(), e.weight(), true));
                let backwards = graph.edges_directed(node, Incoming).map(|e| (e.source(), e.weight(), false));
                for (other, edge, forwards) in forwards.chain(backwards) {
                    let (near, far) = if forwards { (&edge.made, &edge.needed) } else { (&edge.needed, &edge.made) };
                    if !labels.contains_key(&other)
                        && let Some(layout) = near.apply(&labels[&node], &edge.shape)
                        && let Some(layout) = invert(far, &layout, &graph[other].shape)
                        && !graph[other].rejects(&layout)
                    {
                        labels.insert(other, layout);
                        queue.push_back(other);
                    }
                }
            }
        }
        labels
    }

    fn cost(&self, labels: &Labels) -> i64 {
        let uses = self.nodes.iter().flat_map(|&node| self.graph.edges(node));
        let conversions: i64 =
            uses.map(|edge| edge.weight().cost(&labels[&edge.source()], &labels[&edge.target()])).sum();
        conversions + self.nodes.iter().map(|&node| self.graph[node].cost(&labels[&node])).sum::<i64>()
    }

    /// The cheapest mix of two labellings. Nodes on the source's side of the cut keep their label.
    fn fuse(&self, kept: Labels, taken: &Labels) -> Labels {
        let mut network = DiGraph::<(), u64>::new();
        let (source, sink) = (network.add_node(()), network.add_node(()));
        let twins: FxHashMap<_, _> = self.nodes.iter().map(|&node| (node, network.add_node(()))).collect();
        // What each node adds to the cost by taking the new label.
        let change =
            |&node: &NodeIndex| (node, self.graph[node].cost(&taken[&node]) - self.graph[node].cost(&kept[&node]));
        let mut changes: FxHashMap<_, _> = self.nodes.iter().map(change).collect();
        for edge in self.nodes.iter().flat_map(|&node| self.graph.edges(node)) {
            let (maker, user) = (edge.source(), edge.target());
            let cost = |a: &Labels, b: &Labels| edge.weight().cost(&a[&maker], &b[&user]);
            let [neither, user_only, maker_only, both] =
                [cost(&kept, &kept), cost(&kept, taken), cost(taken, &kept), cost(taken, taken)];
            *changes.entry(maker).or_default() += maker_only - neither;
            *changes.entry(user).or_default() += both - maker_only;
            network.add_edge(twins[&maker], twins[&user], (user_only + maker_only - neither - both).max(0) as u64);
        }
        for node in self.nodes {
            let (from, to) = if changes[node] > 0 { (source, twins[node]) } else { (twins[node], sink) };
            network.add_edge(from, to, changes[node].unsigned_abs());
        }
        let (_, flows) = dinics(&network, source, sink);
        let (mut reached, mut pending) = (vec![false; network.node_count()], vec![source]);
        while let Some(node) = pending.pop() {
            if !std::mem::replace(&mut reached[node.index()], true) {
                let open = network.edges_directed(node, Outgoing).filter(|e| flows[e.id().index()] < *e.weight());
                let reversible = network.edges_directed(node, Incoming).filter(|e| flows[e.id().index()] > 0);
                pending.extend(open.map(|e| e.target()).chain(reversible.map(|e| e.source())));
            }
        }
        let label =
            |&node: &NodeIndex| (node, if reached[twins[&node].index()] { &kept } else { taken }[&node].clone());
        let fused = self.nodes.iter().map(label).collect();
        if self.cost(&fused) < self.cost(&kept) { fused } else { kept }
    }
}
