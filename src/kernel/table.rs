//! A hash table that only grows, so that a launch reads it without a lock.

use std::hash::BuildHasher;
use std::iter::successors;
use std::sync::OnceLock;

use rustc_hash::FxBuildHasher;

const BUCKETS: usize = 32;

/// Entries with equal keys are told apart by the test that each call brings.
pub struct Table<T>([Link<T>; BUCKETS]);

type Link<T> = OnceLock<Box<Node<T>>>;

struct Node<T> {
    key: Box<[u8]>,
    value: T,
    next: Link<T>,
}

impl<T> Default for Table<T> {
    fn default() -> Self {
        Self([const { OnceLock::new() }; BUCKETS])
    }
}

#[inline]
fn chain<T>(first: &Link<T>) -> impl Iterator<Item = &Node<T>> {
    successors(first.get(), |node| node.next.get()).map(|node| &**node)
}

impl<T> Table<T> {
    #[inline]
    fn bucket(&self, key: &[u8]) -> &Link<T> {
        &self.0[FxBuildHasher.hash_one(key) as usize % BUCKETS]
    }

    #[inline]
    pub fn find(&self, key: &[u8], is_wanted: impl Fn(&T) -> bool) -> Option<&T> {
        chain(self.bucket(key)).find(|node| is_wanted(&node.value) && *node.key == *key).map(|node| &node.value)
    }

    /// Gives the entry, which is another thread's if that added one first.
    pub fn add(&self, key: &[u8], is_wanted: impl Fn(&T) -> bool, new: impl Fn() -> T) -> &T {
        let new = || Box::new(Node { key: key.into(), value: new(), next: Link::new() });
        let mut node = self.bucket(key).get_or_init(new);
        while !is_wanted(&node.value) || *node.key != *key {
            node = node.next.get_or_init(new);
        }
        &node.value
    }

    pub fn values(&self) -> impl Iterator<Item = &T> {
        self.0.iter().flat_map(chain).map(|node| &node.value)
    }
}
