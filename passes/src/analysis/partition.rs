//! How the warpgroups of a block share its tiles: a cut for each op, chosen so that they exchange little.
//!
//! Invariant: any choice is right, since a value is exchanged wherever its user wants another part than its maker has.
//!
//! ```mlir
//! %s = vector.contract %q, %k, %zeros    // cut by rows, and so is all that follows from it:
//! %m = vector.multi_reduction %s [1]     // each warpgroup reduces its own rows
//! %k = mgpu.load ...                     // remade: each user gets the part that it wants
//! ```

use std::{cmp::Reverse, collections::VecDeque};

use mgpu_dialect::{
    Function, WARPGROUP_LANES,
    ir::{Op, Value},
    ops::{Kind, Upstream, joins},
};
use rustc_hash::{FxHashMap, FxHashSet};

use super::{Cut, Intervals, Product, cuts, exchange_time, part_shape, repeats};

/// Arithmetic on loaded values of up to this size is repeated for each user.
const SMALL_ELEMENTS: i64 = 1024;
/// The trips that a loop is taken to have.
const USUAL_TRIPS: i64 = 16;

/// An op, or a point where control flow joins values.
struct Node<'m> {
    op: Option<Op<'m>>,
    inputs: Vec<Value<'m>>,
    outputs: Vec<Value<'m>>,
    cuts: Vec<Cut>,
    /// A position among `cuts`. Without one, each warpgroup does all of it.
    chosen: Option<usize>,
    is_decided: bool,
    trips: i64,
}

impl Node<'_> {
    fn cut(&self) -> Option<&Cut> {
        self.chosen.map(|position| &self.cuts[position])
    }

    fn is_product(&self) -> bool {
        self.op.and_then(Product::of).is_some()
    }

    fn size(&self) -> i64 {
        let vectors = self.inputs.iter().chain(&self.outputs).filter(|value| value.ty().is_vector());
        vectors.map(|value| value.ty().element_count()).max().unwrap_or(0)
    }
}

pub struct Partition<'m> {
    pub parts: i64,
    nodes: Vec<Node<'m>>,
    of_op: FxHashMap<Op<'m>, usize>,
    /// Each as a node and a position among its outputs or inputs.
    makers: FxHashMap<Value<'m>, (usize, usize)>,
    users: FxHashMap<Value<'m>, Vec<(usize, usize)>>,
    remade: FxHashSet<Op<'m>>,
    intervals: Intervals<'m>,
    /// A product's cut does not follow from those of its neighbours.
    products_choose: bool,
}

impl<'m> Partition<'m> {
    pub fn of_kernel(kernel: Function<'m>, parts: i64) -> Self {
        let (of_op, makers, users, remade) = Default::default();
        let mut partition = Self {
            parts,
            nodes: Vec::new(),
            of_op,
            makers,
            users,
            remade,
            intervals: Intervals::of_kernel(kernel),
            products_choose: false,
        };
        let mut loaded = FxHashSet::default();
        for op in kernel.0.descendants() {
            partition.add(op, &mut loaded);
        }
        let mut seeds: Vec<_> = (0..partition.nodes.len()).filter(|_| parts > 1).collect();
        seeds.sort_by_cached_key(|&node| {
            let node = &partition.nodes[node];
            Reverse((node.is_product(), partition.time(node, None)))
        });
        seeds.iter().for_each(|&seed| partition.decide(seed));
        // A product may lose more by following the others than an exchange would cost.
        if partition.nodes.iter().any(|node| node.is_product() && partition.has_faster_cut(node)) {
            let (time, first) =
                (partition.total_time(), Vec::from_iter(partition.nodes.iter().map(|node| node.chosen)));
            partition.nodes.iter_mut().for_each(|node| (node.chosen, node.is_decided) = (None, false));
            partition.products_choose = true;
            seeds.iter().for_each(|&seed| partition.decide(seed));
            if partition.total_time() >= time || partition.exchange_bytes().is_none() {
                partition.nodes.iter_mut().zip(first).for_each(|(node, chosen)| node.chosen = chosen);
            }
        }
        partition
    }

    fn has_faster_cut(&self, node: &Node<'m>) -> bool {
        self.parts > 1 && node.cuts.iter().any(|cut| 5 * self.time(node, Some(cut)) < 4 * self.time(node, node.cut()))
    }

    /// `loaded` gathers the remade values that come from memory.
    fn add(&mut self, op: Op<'m>, loaded: &mut FxHashSet<Value<'m>>) {
        let trips = USUAL_TRIPS.pow(op.ancestors().filter(|&outer| repeats(outer)).take(3).count() as u32);
        let node =
            |op, inputs, outputs, cuts| Node { op, inputs, outputs, cuts, chosen: None, is_decided: false, trips };
        match Kind::of(op) {
            Kind::Upstream(upstream) if upstream.is_control_flow() => {
                for join in joins(op).into_iter().filter(|join| join.targets[0].ty().is_vector()) {
                    let (shape, inputs) = (join.targets[0].shape(), Vec::from_iter(join.source_values()));
                    let along = |dim| Cut {
                        operands: vec![Some(dim); inputs.len()],
                        results: vec![Some(dim); join.targets.len()],
                        crosses: false,
                    };
                    let cuts = (0..shape.len()).filter(|&dim| shape[dim] % self.parts == 0).map(along).collect();
                    self.push(node(None, inputs, join.targets, cuts));
                }
            }
            Kind::Upstream(Upstream::Terminator) => {}
            _ if !op.operands().iter().chain(&op.results()).any(|value| value.ty().is_vector()) => {}
            _ if self.can_be_remade(op, loaded) => {
                if matches!(Kind::of(op), Kind::Load(_)) || op.operands().iter().any(|value| loaded.contains(value)) {
                    loaded.insert(op.result(0));
                }
                self.remade.insert(op);
            }
            _ => {
                self.of_op.insert(op, self.nodes.len());
                self.push(node(Some(op), op.operands(), op.results(), cuts(op, self.parts)));
            }
        }
    }

    fn can_be_remade(&self, op: Op<'m>, loaded: &FxHashSet<Value<'m>>) -> bool {
        use Upstream::*;
        let operands = op.operands();
        let is_cheap = match Kind::of(op) {
            Kind::Load(_) | Kind::Iota(_) | Kind::Upstream(Constant | Poison | Step) => true,
            Kind::Upstream(Broadcast | ShapeCast | Transpose | Extract | ExtractSlice) => true,
            Kind::Upstream(Arith(_) | Select) if op.result_count() == 1 => {
                let is_factor = |(user, _): (Op<'m>, usize)| {
                    Product::of(user).is_some_and(|it| it.factors.iter().any(|factor| factor.value == operands[0]))
                };
                op.result(0).ty().element_count() <= SMALL_ELEMENTS
                    || !operands.iter().any(|operand| loaded.contains(operand))
                    || op.result(0).uses().into_iter().all(is_factor)
            }
            _ => false,
        };
        is_cheap
            && op.result(0).ty().is_vector()
            && operands.into_iter().all(|operand| !operand.ty().is_vector() || self.is_remade(operand))
    }

    fn push(&mut self, node: Node<'m>) {
        let number = self.nodes.len();
        let vectors = |values: &[Value<'m>]| {
            values.iter().copied().zip(0..).filter(|(it, _)| it.ty().is_vector()).collect::<Vec<_>>()
        };
        self.makers.extend(vectors(&node.outputs).into_iter().map(|(value, position)| (value, (number, position))));
        for (value, position) in vectors(&node.inputs) {
            self.users.entry(value).or_default().push((number, position));
        }
        self.nodes.push(node);
    }

    /// Tries each cut of `seed`, with all that follows from it, and keeps the one that saves most.
    fn decide(&mut self, seed: usize) {
        if self.nodes[seed].is_decided {
            return;
        }
        let mut best = (0, None);
        for position in 0..self.nodes[seed].cuts.len() {
            let reached = self.spread(seed, position);
            let with = self.time_around(&reached);
            for &node in &reached {
                (self.nodes[node].chosen, self.nodes[node].is_decided) = (None, false);
            }
            let saving = self.time_around(&reached) - with;
            if saving > best.0 {
                best = (saving, Some(position));
            }
            if position + 1 == self.nodes[seed].cuts.len() && best.1.is_none() {
                // Trying again from each of its neighbours would take quadratic time.
                reached.into_iter().for_each(|node| self.nodes[node].is_decided = true);
            }
        }
        best.1.into_iter().for_each(|position| drop(self.spread(seed, position)));
        self.nodes[seed].is_decided = true;
    }

    /// Cuts the undecided neighbours to suit, and theirs in turn. Gives all the nodes that it decided.
    fn spread(&mut self, seed: usize, position: usize) -> Vec<usize> {
        let (mut reached, mut pending) = (Vec::new(), VecDeque::from([(seed, position)]));
        while let Some((number, position)) = pending.pop_front() {
            if std::mem::replace(&mut self.nodes[number].is_decided, true) {
                continue;
            }
            self.nodes[number].chosen = Some(position);
            reached.push(number);
            let (node, cut) = (&self.nodes[number], &self.nodes[number].cuts[position]);
            let suiting = |other: usize, suits: &dyn Fn(&Cut) -> bool| {
                let follows = !self.products_choose || !self.nodes[other].is_product();
                self.nodes[other].cuts.iter().position(suits).filter(|_| follows).map(|position| (other, position))
            };
            for (input, dim) in node.inputs.iter().zip(&cut.operands).filter(|(_, dim)| dim.is_some()) {
                let maker = self.makers.get(input);
                pending.extend(maker.and_then(|&(maker, i)| suiting(maker, &|cut| cut.results[i] == *dim)));
            }
            for (output, dim) in node.outputs.iter().zip(&cut.results).filter(|(_, dim)| dim.is_some()) {
                let users = self.users.get(output).into_iter().flatten();
                pending.extend(users.filter_map(|&(user, i)| suiting(user, &|cut| cut.operands[i] == *dim)));
            }
        }
        reached
    }

    /// That of one warpgroup, for the op itself.
    fn time(&self, node: &Node<'m>, cut: Option<&Cut>) -> i64 {
        let share = if cut.is_some() { self.parts } else { 1 };
        let once = match node.op.map(|op| (Product::of(op), Kind::of(op))) {
            None => 0,
            Some((Some(product), _)) => {
                let (mut size, result) = (product.size(), node.outputs[0]);
                let shape = part_shape(result, cut.and_then(|cut| cut.results[0]), self.parts);
                [size.rows, size.columns] = [shape[shape.len() - 2], shape[shape.len() - 1]];
                let [a, b] = [0, 1].map(|side| product.can_read_in_place(side, &self.intervals));
                let batch: i64 = shape[..shape.len() - 2].iter().product();
                batch * size.time([a, b]).min(size.transposed().time([b, a]) * 33 / 32)
            }
            Some((_, Kind::Upstream(Upstream::Contract))) => {
                let counts = node.inputs.iter().map(|value| value.ty().element_count() as u64);
                (counts.fold(1, u64::saturating_mul).isqrt() as i64) / share
            }
            Some((_, Kind::BitonicSort(_) | Kind::Random(_))) => 16 * node.size() / share,
            Some(_) => node.size() / share,
        };
        node.trips * (once + if cut.is_some_and(|cut| cut.crosses) { exchange_time(0) / 8 } else { 0 })
    }

    fn wanted(&self, (user, position): (usize, usize)) -> Option<usize> {
        self.nodes[user].cut().and_then(|cut| cut.operands[position])
    }

    /// The time that it takes to give `value` to its users.
    fn delivery_time(&self, value: Value<'m>) -> i64 {
        let (Some(&(maker, _)), held) = (self.makers.get(&value), self.held(value)) else { return 0 };
        let mut users = self.users.get(&value).into_iter().flatten();
        let elements = value.ty().element_count();
        match users.any(|&user| self.wanted(user) != held) {
            false => 0,
            true => self.nodes[maker].trips * if held.is_some() { exchange_time(elements) } else { elements },
        }
    }

    fn time_around(&self, nodes: &[usize]) -> i64 {
        let nodes = nodes.iter().map(|&node| &self.nodes[node]);
        let values: FxHashSet<_> = nodes.clone().flat_map(|node| node.inputs.iter().chain(&node.outputs)).collect();
        nodes.map(|node| self.time(node, node.cut())).sum::<i64>()
            + values.into_iter().map(|&value| self.delivery_time(value)).sum::<i64>()
    }

    /// An estimate for one warpgroup, in the unit of [`super::ProductSize::time`].
    pub fn total_time(&self) -> i64 {
        self.time_around(&Vec::from_iter(0..self.nodes.len()))
    }

    /// Whether each user of `value` makes the part that it wants, as of a load or a mask.
    pub fn is_remade(&self, value: Value<'m>) -> bool {
        value.defining_op().is_some_and(|op| self.remade.contains(&op))
    }

    /// `None` where each warpgroup does all of the op, or if it is remade.
    pub fn cut(&self, op: Op<'m>) -> Option<&Cut> {
        self.nodes[*self.of_op.get(&op)?].cut()
    }

    /// The dimension along which a value that is not remade is cut.
    pub fn held(&self, value: Value<'m>) -> Option<usize> {
        let &(maker, position) = self.makers.get(&value)?;
        self.nodes[maker].cut()?.results[position]
    }

    /// Whether some user wants another part of `value` than the warpgroup has.
    pub fn is_exchanged(&self, value: Value<'m>) -> bool {
        let (held, mut users) = (self.held(value), self.users.get(&value).into_iter().flatten());
        held.is_some() && users.any(|&user| self.wanted(user) != held)
    }

    /// The shared memory that exchanges take, or `None` if one is of elements that share their bytes.
    pub fn exchange_bytes(&self) -> Option<i64> {
        let sized = |value: Value<'m>, elements: i64, least_bits: u32| {
            let bits = Some(value.element().stored_bits().max(least_bits)).filter(|&bits| bits >= 8)?;
            Some(((elements * i64::from(bits / 8)) as u64).next_multiple_of(1024) as i64)
        };
        let bytes = |value: Value<'m>, copies: i64, least_bits| {
            sized(value, value.ty().element_count().max(1) * copies, least_bits)
        };
        let whole = self.makers.keys().filter(|&&value| self.is_exchanged(value)).map(|&value| bytes(value, 1, 0));
        let crossing = self.nodes.iter().filter(|node| node.cut().is_some_and(|cut| cut.crosses));
        let totals = crossing.flat_map(|node| match node.op.map(Kind::of) {
            Some(Kind::Reduce(_)) => Vec::from_iter(node.outputs.iter().map(|&total| bytes(total, self.parts, 0))),
            Some(Kind::Scan(scan)) => {
                let of_lines =
                    |&it: &Value<'m>| sized(it, it.ty().element_count() / it.shape()[scan.axis()] * self.parts, 0);
                node.outputs.iter().map(of_lines).collect()
            }
            _ => vec![bytes(*node.outputs.last().expect("a result"), self.parts, 32)],
        });
        // The first warpgroup makes an atomic that is not cut, and hands on what it found.
        let atomics = self
            .nodes
            .iter()
            .filter(|node| node.chosen.is_none() && matches!(node.op.map(Kind::of), Some(Kind::Atomic(_))));
        whole.chain(totals).chain(atomics.map(|node| bytes(node.outputs[0], 1, 0))).sum()
    }

    /// The 32-bit registers that `value` takes in each lane.
    pub fn registers(&self, value: Value<'m>) -> i64 {
        let share = if self.is_remade(value) || self.held(value).is_some() { self.parts } else { 1 };
        let bits = value.ty().element_count() / share * i64::from(value.element().bits().max(8));
        (bits + 32 * WARPGROUP_LANES - 1) / (32 * WARPGROUP_LANES)
    }
}
