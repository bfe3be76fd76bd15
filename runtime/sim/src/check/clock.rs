//! Vector clocks.
//!
//! A slot stands for anything that accesses memory in an order of its own: each thread of a cluster, and after those,
//! each stream of asynchronous work. It holds the latest of that one's epochs that is known to be past, or 0.

use std::sync::Arc;

/// What one thread, barrier or location of a cluster knows to be past.
#[derive(Clone, Default)]
pub(crate) struct Clock {
    own: Vec<u32>,
    /// By [`Part`], the epochs of which only that part is past.
    partial: [Vec<u32>; 4],
    /// The epochs that precede a proxy fence: on global memory, and then on the shared memory of each block.
    fenced: Vec<Vec<u32>>,
    others: Export,
    /// The kernel before this one in the stream has ended.
    pub(super) follows_previous_kernel: bool,
}

/// The accesses to which some synchronisation is restricted.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Part {
    SharedMemory,
    Initialisations,
    Arrivals,
    /// No memory at all: the accesses have run, but a wider scope would be needed to order them.
    Execution,
}

/// What a proxy fence is on.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Memory {
    Global,
    /// Of the block with this rank.
    Shared(usize),
}

impl Memory {
    fn position(self) -> usize {
        match self {
            Self::Global => 0,
            Self::Shared(rank) => 1 + rank,
        }
    }
}

/// Knowledge in the form that passes between clusters.
#[derive(Clone, Default)]
pub(super) struct Export {
    past: GridClock,
    /// The part that precedes a proxy fence on global memory.
    fenced: GridClock,
}

impl Export {
    pub fn is_empty(&self) -> bool {
        self.past.0.is_none()
    }

    pub fn join(&mut self, other: &Self) {
        *self = Self { past: self.past.join(&other.past), fenced: self.fenced.join(&other.fenced) };
    }
}

fn epoch_at(epochs: &[u32], slot: usize) -> u32 {
    epochs.get(slot).copied().unwrap_or(0)
}

impl Clock {
    #[inline]
    pub fn own(&self, slot: usize) -> u32 {
        epoch_at(&self.own, slot)
    }

    pub(super) fn partial(&self, part: Part, slot: usize) -> u32 {
        epoch_at(&self.partial[part as usize], slot)
    }

    pub(super) fn fenced(&self, memory: Memory, slot: usize) -> u32 {
        self.fenced.get(memory.position()).map_or(0, |fenced| epoch_at(fenced, slot))
    }

    pub(super) fn other(&self, cluster: u32, slot: usize) -> u32 {
        epoch_at(self.others.past.cluster(cluster), slot)
    }

    pub(super) fn other_fenced(&self, cluster: u32, slot: usize) -> u32 {
        epoch_at(self.others.fenced.cluster(cluster), slot)
    }

    pub fn raise(&mut self, slot: usize, epoch: u32) {
        raise_one(&mut self.own, slot, epoch);
    }

    pub(super) fn raise_partial(&mut self, part: Part, slot: usize, epoch: u32) {
        raise_one(&mut self.partial[part as usize], slot, epoch);
    }

    /// Puts all that is past, and `slots` up to `epoch`, before a proxy fence.
    pub(super) fn fence_proxy(&mut self, memory: Memory, slots: impl Iterator<Item = usize>, epoch: u32) {
        let fenced = grown(&mut self.fenced, memory.position());
        raise_all(fenced, &self.own);
        slots.for_each(|slot| raise_one(fenced, slot, epoch));
        match memory {
            Memory::Global => self.others.fenced = self.others.past.clone(),
            Memory::Shared(_) => raise_all(fenced, &self.partial[Part::SharedMemory as usize]),
        }
    }

    pub(super) fn join(&mut self, other: &Self) {
        raise_all(&mut self.own, &other.own);
        self.partial.iter_mut().zip(&other.partial).for_each(|(own, other)| raise_all(own, other));
        other.fenced.iter().enumerate().for_each(|(at, fenced)| raise_all(grown(&mut self.fenced, at), fenced));
        if !other.others.is_empty() {
            self.others.join(&other.others);
        }
        self.follows_previous_kernel |= other.follows_previous_kernel;
    }

    /// Joins what `other` says of shared memory.
    pub(super) fn join_shared(&mut self, other: &Self) {
        self.partial.iter_mut().zip(&other.partial).for_each(|(own, other)| raise_all(own, other));
        raise_all(&mut self.partial[Part::SharedMemory as usize], &other.own);
        other.fenced.iter().enumerate().skip(1).for_each(|(at, fenced)| raise_all(grown(&mut self.fenced, at), fenced));
    }

    /// Joins what `other` says of shared memory and of the slots from `first` on.
    pub(super) fn join_shared_from(&mut self, other: &Self, first: usize) {
        for epochs in [&other.own, &other.partial[Part::SharedMemory as usize]] {
            for (slot, &epoch) in epochs.iter().enumerate().skip(first).filter(|&(_, &epoch)| epoch != 0) {
                self.raise_partial(Part::SharedMemory, slot, epoch);
            }
        }
    }

    /// Joins that all which `other` knows of has run.
    pub(super) fn join_execution(&mut self, other: &Self) {
        for epochs in
            [&other.own, &other.partial[Part::SharedMemory as usize], &other.partial[Part::Execution as usize]]
        {
            raise_all(&mut self.partial[Part::Execution as usize], epochs);
        }
    }

    /// Joins what came from other clusters into a clock of `cluster`.
    pub(super) fn import(&mut self, cluster: u32, export: &Export) {
        raise_all(&mut self.own, export.past.cluster(cluster));
        raise_all(grown(&mut self.fenced, Memory::Global.position()), export.fenced.cluster(cluster));
        self.others.join(export);
    }

    /// This clock of `cluster`, for other clusters to read.
    pub(super) fn export(&self, cluster: u32) -> Export {
        let fenced = self.fenced.get(Memory::Global.position()).filter(|fenced| !fenced.is_empty());
        let mut export = Export {
            past: GridClock::single(cluster, &self.own),
            fenced: fenced.map(|fenced| GridClock::single(cluster, fenced)).unwrap_or_default(),
        };
        export.join(&self.others);
        export
    }
}

fn grown(all: &mut Vec<Vec<u32>>, at: usize) -> &mut Vec<u32> {
    if all.len() <= at {
        all.resize(at + 1, Vec::new());
    }
    &mut all[at]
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
struct GridClock(Option<Arc<Node>>);

enum Node {
    Branch(Box<[GridClock; 16]>),
    Leaf(Vec<u32>),
}

const LEVELS: u32 = u32::BITS / 4;

fn digit(cluster: u32, level: u32) -> usize {
    (cluster >> (4 * level) & 15) as usize
}

impl GridClock {
    fn single(cluster: u32, epochs: &[u32]) -> Self {
        let root = (0..LEVELS).fold(Node::Leaf(epochs.to_vec()), |node, level| {
            let mut children = Box::<[Self; 16]>::default();
            children[digit(cluster, level)] = Self(Some(Arc::new(node)));
            Node::Branch(children)
        });
        Self(Some(Arc::new(root)))
    }

    fn cluster(&self, cluster: u32) -> &[u32] {
        let leaf = (0..LEVELS).rev().try_fold(self, |clock, level| match clock.0.as_deref()? {
            Node::Branch(children) => Some(&children[digit(cluster, level)]),
            Node::Leaf(_) => None,
        });
        if let Some(Node::Leaf(epochs)) = leaf.and_then(|leaf| leaf.0.as_deref()) { epochs } else { &[] }
    }

    fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Arc::as_ptr) == other.0.as_ref().map(Arc::as_ptr)
    }

    /// Gives one of the two, and not a copy, wherever that one holds the result.
    fn join(&self, other: &Self) -> Self {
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
