//! The plans that a tuner has found. They are kept in memory too, since the cache may be off.

use mgpu_artifact::{Facts, Plan};
use serde::{Deserialize, Serialize};

use super::{CachedProgram, Key};
use crate::{Options, Tuning};

/// The calls of a kernel that differ only in size. One entry holds the winners for them all, so that a kernel looks for
/// them once and not for each size.
///
/// A plan decides only speed, so it need not come from this very build, and `mgpu bench` can tune for another program.
#[derive(Hash)]
pub struct Problems<'a> {
    pub kernel: &'a str,
    pub facts: &'a Facts,
    pub target: &'a str,
    pub options: Options,
    /// A compiler that chooses otherwise by default gets a new search.
    pub default_plan: &'a Plan,
    /// Its product name, or `None` for the simulator.
    pub gpu: Option<&'a str>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Winner {
    /// As [`Call::size`](mgpu_artifact::Call::size).
    pub size: Vec<u64>,
    pub tuning: Tuning,
}

impl CachedProgram {
    fn key_of(&self, problems: &Problems<'_>) -> Key {
        Key::of_release().and(&self.source.bytes()).and(problems)
    }

    /// Of several for one size, the first counts.
    pub fn winners(&self, problems: &Problems<'_>) -> Vec<Winner> {
        let key = self.key_of(problems);
        let mut winners = self.winners.read(|winners| winners.get(&key).cloned()).unwrap_or_default();
        winners.extend(self.stored_winners(key));
        winners
    }

    /// Of two processes that add one at the same moment, one may lose its own, which costs it a search.
    pub fn add_winner(&self, problems: &Problems<'_>, winner: &Winner) {
        let key = self.key_of(problems);
        self.winners.write(|winners| winners.entry(key).or_default().push(winner.clone()));
        let mut stored = self.stored_winners(key);
        stored.push(winner.clone());
        self.keep(key, &stored);
    }

    fn stored_winners(&self, key: Key) -> Vec<Winner> {
        self.store.as_ref().and_then(|(store, _)| store.read(key).ok()).unwrap_or_default()
    }
}
