//! Vector clocks.
//!
//! A slot stands for anything that accesses memory in an order of its own: each thread of a cluster, and after those,
//! each stream of asynchronous work. It holds the latest of that one's epochs that is known to be past, or 0.

use std::sync::Arc;

/// What one thread, barrier or location of a cluster knows to be past.
#[derive(Clone, Default)]
pub(crate) struct Clock {
    own: Vec<u32>,
    others: GridClock,
    /// The part of `own` that precedes a proxy fence on shared memory, and one on global memory.
    fenced: [Vec<u32>; 2],
    /// For each warp, the epoch up to which its reads are past, though its writes may not be.
    reads: Vec<u32>,
}

impl Clock {
    #[inline]
    pub fn own(&self, slot: usize) -> u32 {
        self.own.get(slot).copied().unwrap_or(0)
    }

    pub(super) fn fenced(&self, is_global: bool, slot: usize) -> u32 {
        self.fenced[usize::from(is_global)].get(slot).copied().unwrap_or(0)
    }

    #[inline]
    pub(super) fn reads(&self, warp: usize) -> u32 {
        self.reads.get(warp).copied().unwrap_or(0)
    }

    pub(super) fn other(&self, cluster: u32, slot: usize) -> u32 {
        self.others.cluster(cluster).get(slot).copied().unwrap_or(0)
    }

    pub fn raise(&mut self, slot: usize, epoch: u32) {
        raise_one(&mut self.own, slot, epoch);
    }

    pub(super) fn raise_reads(&mut self, warp: usize, epoch: u32) {
        raise_one(&mut self.reads, warp, epoch);
    }

    /// Puts all that is past, and `slots` up to `epoch`, before a proxy fence.
    pub(super) fn fence_proxy(&mut self, is_global: bool, slots: impl Iterator<Item = usize>, epoch: u32) {
        let fenced = &mut self.fenced[usize::from(is_global)];
        raise_all(fenced, &self.own);
        slots.for_each(|slot| raise_one(fenced, slot, epoch));
    }

    pub(super) fn join(&mut self, other: &Self) {
        raise_all(&mut self.own, &other.own);
        raise_all(&mut self.reads, &other.reads);
        self.fenced.iter_mut().zip(&other.fenced).for_each(|(own, other)| raise_all(own, other));
        self.others = self.others.join(&other.others);
    }

    /// Joins what came from other clusters into a clock of `cluster`.
    pub(super) fn import(&mut self, cluster: u32, clock: &GridClock) {
        raise_all(&mut self.own, clock.cluster(cluster));
        self.others = self.others.join(clock);
    }

    /// This clock of `cluster`, in the form that other clusters can read.
    pub(super) fn export(&self, cluster: u32) -> GridClock {
        let single = (0..LEVELS).fold(Node::Leaf(self.own.clone()), |node, level| {
            let mut children = Box::<[GridClock; 16]>::default();
            children[digit(cluster, level)] = GridClock(Some(Arc::new(node)));
            Node::Branch(children)
        });
        self.others.join(&GridClock(Some(Arc::new(single))))
    }
}

fn raise_one(epochs: &mut Vec<u32>, at: usize, epoch: u32) {
    if epochs.len() <= at {
        epochs.resize((at + 1).next_multiple_of(128), 0);
    }
    epochs[at] = epochs[at].max(epoch);
}

#[inline]
fn raise_all(epochs: &mut Vec<u32>, others: &[u32]) {
    if epochs.len() < others.len() {
        epochs.resize(others.len(), 0);
    }
    epochs.iter_mut().zip(others).for_each(|(epoch, &other)| *epoch = other.max(*epoch));
}

/// The epochs of many clusters, as a trie whose copies share their nodes.
///
/// When each cluster of a grid releases through one counter, the counter's clock grows to the size of the grid. Sharing
/// makes a join cost only as much as the two clocks differ.
#[derive(Clone, Default)]
pub(super) struct GridClock(Option<Arc<Node>>);

enum Node {
    Branch(Box<[GridClock; 16]>),
    Leaf(Vec<u32>),
}

const LEVELS: u32 = u32::BITS / 4;

fn digit(cluster: u32, level: u32) -> usize {
    (cluster >> (4 * level) & 15) as usize
}

impl GridClock {
    fn cluster(&self, cluster: u32) -> &[u32] {
        let leaf = (0..LEVELS).rev().try_fold(self, |clock, level| match clock.0.as_deref()? {
            Node::Branch(children) => Some(&children[digit(cluster, level)]),
            Node::Leaf(_) => None,
        });
        if let Some(Node::Leaf(epochs)) = leaf.and_then(|leaf| leaf.0.as_deref()) { epochs } else { &[] }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    /// Gives one of the two, and not a copy, wherever that one holds the result.
    pub fn join(&self, other: &Self) -> Self {
        let node = match (self.0.as_deref(), other.0.as_deref()) {
            (Some(Node::Branch(a)), Some(Node::Branch(b))) if !self.is(other) => {
                let joined: [Self; 16] = std::array::from_fn(|at| a[at].join(&b[at]));
                let equals = |children: &[Self; 16]| joined.iter().zip(children).all(|(x, y)| x.is(y));
                match (equals(a), equals(b)) {
                    (true, _) => return self.clone(),
                    (_, true) => return other.clone(),
                    _ => Node::Branch(Box::new(joined)),
                }
            }
            (Some(Node::Leaf(a)), Some(Node::Leaf(b))) if !self.is(other) => {
                let mut joined = a.clone();
                raise_all(&mut joined, b);
                match (joined == *a, joined == *b) {
                    (true, _) => return self.clone(),
                    (_, true) => return other.clone(),
                    _ => Node::Leaf(joined),
                }
            }
            (Some(_), _) => return self.clone(),
            (None, _) => return other.clone(),
        };
        Self(Some(Arc::new(node)))
    }
}
