//! The constraint graph: a node for each frame to choose, and an edge for each use of a vector.

use std::{cell::RefCell, rc::Rc};

use mgpu_dialect::{
    Function,
    ir::{Op, Space, Value},
    ops::{Kind, LaneCopy, Random, Upstream, joins},
};
use mgpu_layout::{Geometry, Layout, Mapping, Plan};
use petgraph::graph::{DiGraph, NodeIndex};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::{
    Derived, Intervals, LEAST_POOL_BYTES, MergedView, Relation, Rule, accessed_view, accumulators, free_bytes, is_loop,
    reduced_axes, shares_counters, warpgroup_ops,
};

/// The cost of scratch space in a kernel whose buffers leave none, which outweighs any number of narrow accesses.
const NO_ROOM: i64 = 1 << 30;

/// The cost of a register that a load fills with what another lane has too, beyond the first few. Without products,
/// registers decide how many blocks a multiprocessor holds, and so how many loads are in flight.
const COPY: i64 = 4;
const FREE_COPIES: i64 = 8;

pub type Graph<'m> = DiGraph<Node<'m>, Use>;

pub enum Site<'m> {
    Op(Op<'m>),
    /// A value that control flow carries. With `in_flight` it is an unfinished product, which no conversion may read.
    Join {
        sources: Vec<(Op<'m>, usize)>,
        in_flight: bool,
    },
}

pub enum Work {
    Access {
        geometry: Geometry,
        global: bool,
        stores: bool,
    },
    Reduction {
        axes: Vec<usize>,
    },
    /// Of `mgpu.random`, where four neighbours in one lane share the work.
    Random,
    Other,
}

pub struct Node<'m> {
    pub site: Site<'m>,
    pub shape: Vec<i64>,
    pub work: Work,
    /// How often the op is guessed to run.
    pub frequency: i64,
    /// The extra cost of a conversion that needs scratch space.
    pub scratch: i64,
    /// [`COPY`], or 0 in a kernel with products.
    pub copy: i64,
}

/// From the node that makes a vector to one that uses it.
pub struct Use {
    pub shape: Vec<i64>,
    pub made: Relation,
    pub needed: Relation,
    pub frequency: i64,
    /// Whether its elements have 16 bits or fewer, so that fewer words move.
    is_narrow: bool,
    room: Rc<Room>,
}

const FEW_ROUNDS: i64 = 4;

/// The shared memory that the kernel's buffers leave.
struct Room {
    /// For each warpgroup.
    bytes: i64,
    /// What it costs to need any.
    cost: i64,
    /// Whether each conversion needs any. Planning one is slow, and a kernel has few that differ.
    needed: RefCell<FxHashMap<(Layout, Layout), bool>>,
}

impl Room {
    fn surcharge(&self, from: Layout, to: Layout) -> i64 {
        // An exchange that is larger than the room goes in rounds, each with all of its code.
        let rounds = 2 * from.shape().iter().product::<i64>() / self.bytes.max(1);
        let cost = self.cost + if rounds > FEW_ROUNDS { 60 * rounds } else { 0 };
        let plan = |(from, to): &(Layout, Layout)| Plan::between(from, to, &Mapping::identity(from.shape().len()));
        let is_needed = cost > 0
            && from != to
            && *self.needed.borrow_mut().entry((from, to)).or_insert_with_key(|pair| plan(pair) == Plan::ThroughShared);
        if is_needed { cost } else { 0 }
    }
}

impl Node<'_> {
    pub fn preferred(&self) -> Layout {
        match &self.work {
            Work::Access { geometry, .. } => geometry.preferred_layout(),
            Work::Random => Layout::coalesced(&self.shape, &Vec::from_iter((0..self.shape.len()).rev()), 4, 1),
            _ => Layout::default_for(&self.shape),
        }
    }

    /// Whether a layout from elsewhere is too wasteful of registers to consider.
    pub fn rejects(&self, layout: &Layout) -> bool {
        let count = layout.register_count();
        count > 128 && count > 2 * self.shape.iter().product::<i64>() / layout.lanes()
    }

    /// The cost of the registers that a load fills with what other lanes have too.
    pub fn copies(&self, layout: &Layout) -> i64 {
        let count = layout.register_count();
        match self.work {
            Work::Access { global: true, stores: false, .. } => {
                self.copy * (count - (count >> layout.copy_mask().count_ones()).max(count.min(FREE_COPIES)))
            }
            _ => 0,
        }
    }

    pub fn cost(&self, layout: &Layout) -> i64 {
        let registers = layout.register_count();
        self.frequency
            * match &self.work {
                Work::Access { geometry, global, stores } => {
                    geometry.cost(layout, *global, *stores) + self.copies(layout)
                }
                Work::Reduction { axes } => {
                    let crossed = layout.lane_mask(|bit| bit.is_some_and(|bit| axes.contains(&bit.dim)));
                    let kept = layout.registers();
                    let results =
                        (0..self.shape.len()).filter(|dim| !axes.contains(dim)).map(|dim| kept.along(dim).len() as i64);
                    let between_warps = if crossed >> Layout::WARP_BITS == 0 { 0 } else { 60 + self.scratch };
                    registers + 4 * results.product::<i64>() * i64::from(crossed.count_ones()) + between_warps
                }
                Work::Random => 64 * registers / layout.run(self.shape.len() - 1).min(4),
                Work::Other => registers,
            }
    }
}

impl Use {
    pub fn cost(&self, maker: &Layout, user: &Layout) -> i64 {
        self.frequency
            * match (self.made.apply(maker, &self.shape), self.needed.apply(user, &self.shape)) {
                (Some(made), Some(needed)) => {
                    Plan::estimate(&made, &needed) * if self.is_narrow { 3 } else { 4 } / 4
                        + self.room.surcharge(made, needed)
                }
                // One side's layout cannot be put in terms of this shape, so assume a trip through shared memory.
                _ => self.room.cost + 60 + 12 * (self.shape.iter().product::<i64>() / maker.lanes()).max(1),
            }
    }
}

/// How often `op` runs, guessing eight trips for each loop around it.
fn frequency(op: Op<'_>) -> i64 {
    let loops = op.ancestors().filter(|&outer| is_loop(outer));
    8i64.pow(loops.take(4).count() as u32)
}

pub fn build<'m>(kernel: Function<'m>) -> Graph<'m> {
    let ops = warpgroup_ops(kernel);
    let free = free_bytes(kernel);
    let scratch = if free < LEAST_POOL_BYTES { NO_ROOM } else { 0 };
    let (intervals, derived) = (Intervals::of_kernel(kernel), Derived::among(&ops));
    let flying: FxHashSet<_> = accumulators(kernel).into_iter().map(|(value, _)| value).collect();
    let copy = if flying.is_empty() { COPY } else { 0 };
    let mut graph = Graph::new();
    let mut makers: FxHashMap<Value<'m>, (NodeIndex, Relation)> = FxHashMap::default();
    let mut uses = Vec::new();
    for op in ops.into_iter().filter(|&op| !derived.defines(op)) {
        match Kind::of(op) {
            Kind::Upstream(Upstream::Terminator) => {}
            Kind::Upstream(upstream) if upstream.is_control_flow() => {
                for join in joins(op).into_iter().filter(|join| join.targets[0].ty().is_vector()) {
                    let in_flight = flying.contains(&join.targets[0]);
                    let site = Site::Join { sources: join.sources.clone(), in_flight };
                    let relation = match in_flight {
                        true => Relation::Fixed(Layout::wgmma(&join.targets[0].shape()).ok()),
                        false => Relation::Same,
                    };
                    let node = Node {
                        site,
                        shape: join.targets[0].shape(),
                        work: Work::Other,
                        frequency: frequency(op),
                        scratch,
                        copy,
                    };
                    let node = graph.add_node(node);
                    makers.extend(join.targets.iter().map(|&target| (target, (node, relation.clone()))));
                    uses.extend(
                        join.sources
                            .iter()
                            .map(|&(user, i)| (user.operand(i), node, relation.clone(), frequency(user))),
                    );
                }
            }
            _ => {
                let Rule { shape, inputs, outputs } = Rule::of(op);
                if shape.is_empty() && inputs.is_empty() && !op.result_types().iter().any(|ty| ty.is_vector()) {
                    continue;
                }
                let frequency = frequency(op);
                let node = graph.add_node(Node {
                    site: Site::Op(op),
                    shape,
                    work: work(op, &intervals),
                    frequency,
                    scratch,
                    copy,
                });
                makers
                    .extend(op.results().into_iter().zip(outputs).map(|(result, relation)| (result, (node, relation))));
                uses.extend(inputs.into_iter().map(|(input, relation)| (input, node, relation, frequency)));
            }
        }
    }
    let room = Rc::new(Room { bytes: free, cost: scratch, needed: RefCell::default() });
    for (value, user, needed, frequency) in uses {
        if let Some((maker, made)) = makers.get(&value).cloned() {
            graph.add_edge(
                maker,
                user,
                Use {
                    shape: value.shape(),
                    made,
                    needed,
                    frequency,
                    is_narrow: value.element().bits() <= 16,
                    room: room.clone(),
                },
            );
        }
    }
    graph
}

fn work<'m>(op: Op<'m>, intervals: &Intervals<'m>) -> Work {
    if let Some(view) = accessed_view(op).or(LaneCopy::of(op).map(|copy| copy.from())).map(MergedView::of) {
        return Work::Access {
            geometry: view.geometry_for(op, intervals),
            global: view.space == Space::Global,
            stores: !matches!(Kind::of(op), Kind::Load(_) | Kind::LaneCopy(_)),
        };
    }
    if Random::of(op).is_some_and(|random| shares_counters(random, intervals)) {
        return Work::Random;
    }
    match reduced_axes(op) {
        axes if axes.is_empty() => Work::Other,
        axes => Work::Reduction { axes },
    }
}
