//! Vector clocks.
//!
//! An actor is anything that accesses memory in an order of its own, and has 32 slots in its block's part of a clock:
//! a warp has one for each lane. A slot holds the latest of the actor's epochs that is known to be past, or 0.

use std::rc::Rc;

/// What one thread, barrier or location of a block knows to be past.
#[derive(Clone, Default)]
pub(crate) struct Clock {
    own: Vec<u32>,
    others: GridClock,
}

impl Clock {
    #[inline]
    pub(super) fn own(&self, slot: usize) -> u32 {
        self.own.get(slot).copied().unwrap_or(0)
    }

    pub(super) fn other(&self, block: u32, slot: usize) -> u32 {
        self.others.block(block).get(slot).copied().unwrap_or(0)
    }

    pub(super) fn raise(&mut self, slot: usize, epoch: u32) {
        if self.own.len() <= slot {
            self.own.resize((slot + 1).next_multiple_of(128), 0);
        }
        self.own[slot] = self.own[slot].max(epoch);
    }

    pub(super) fn join(&mut self, other: &Self) {
        raise_all(&mut self.own, &other.own);
        self.others = self.others.join(&other.others);
    }

    /// Joins what came from other blocks into a clock of `block`.
    pub(super) fn import(&mut self, block: u32, clock: &GridClock) {
        raise_all(&mut self.own, clock.block(block));
        self.others = self.others.join(clock);
    }

    /// This clock of `block`, in the form that other blocks can read.
    pub(super) fn export(&self, block: u32) -> GridClock {
        let single = (0..LEVELS).fold(Node::Leaf(self.own.clone()), |node, level| {
            let mut children = Box::<[GridClock; 16]>::default();
            children[digit(block, level)] = GridClock(Some(Rc::new(node)));
            Node::Branch(children)
        });
        self.others.join(&GridClock(Some(Rc::new(single))))
    }
}

fn raise_all(epochs: &mut Vec<u32>, others: &[u32]) {
    if epochs.len() < others.len() {
        epochs.resize(others.len(), 0);
    }
    epochs.iter_mut().zip(others).for_each(|(epoch, &other)| *epoch = other.max(*epoch));
}

/// The epochs of many blocks, as a trie whose copies share their nodes.
///
/// When each block of a grid releases through one counter, the counter's clock grows to the size of the grid. Sharing
/// makes a join cost only as much as the two clocks differ.
#[derive(Clone, Default)]
pub(super) struct GridClock(Option<Rc<Node>>);

enum Node {
    Branch(Box<[GridClock; 16]>),
    Leaf(Vec<u32>),
}

const LEVELS: u32 = u32::BITS / 4;

fn digit(block: u32, level: u32) -> usize {
    (block >> (4 * level) & 15) as usize
}

impl GridClock {
    fn block(&self, block: u32) -> &[u32] {
        let leaf = (0..LEVELS).rev().try_fold(self, |clock, level| match clock.0.as_deref()? {
            Node::Branch(children) => Some(&children[digit(block, level)]),
            Node::Leaf(_) => None,
        });
        if let Some(Node::Leaf(epochs)) = leaf.and_then(|leaf| leaf.0.as_deref()) { epochs } else { &[] }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    fn is(&self, other: &Self) -> bool {
        self.0.as_ref().map(Rc::as_ptr) == other.0.as_ref().map(Rc::as_ptr)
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
        Self(Some(Rc::new(node)))
    }
}
