//! Which keys each query of a sequence sees.

use mgpu::Element::I32;
use mgpu::builder::*;

use crate::{Domain, OptionSpec};

pub static WINDOW: OptionSpec = OptionSpec {
    name: "window",
    summary: "hides the keys that lie this many tokens or more from a query's own",
    domain: Domain::Integers(1, i64::MAX),
};

/// The mask of one sequence. Positions are `i32`, and come as a query's and a key's.
#[derive(Clone, Copy)]
pub struct Mask<'b> {
    /// Aligned to the bottom right: the last query sees the last key, and each query before it one key fewer.
    pub causal: bool,
    /// Where the sequence's queries and keys end.
    pub ends: [Value<'b>; 2],
}

impl<'b> Mask<'b> {
    /// How many keys from `first_key` on a query sees. It is negative if the last of them is earlier still.
    pub fn seen(self, [query, first_key]: [Value<'b>; 2]) -> Value<'b> {
        let [query_end, key_end] = self.ends;
        let left = key_end - first_key;
        if self.causal { (left - (query_end - 1 - query)).min(left) } else { left }
    }

    /// Puts `hidden` in place of the masked scores of the `[query, key]` tile that starts at the given positions. A tile
    /// with none of those costs one comparison.
    pub fn apply(self, scores: Value<'b>, [first_query, first_key]: [Value<'b>; 2], hidden: f64) -> Value<'b> {
        let (b, shape, left) = (scores.builder(), scores.shape(), self.ends[1] - first_key);
        let fewest = self.seen([first_query, first_key]);
        let masked = || {
            let visible = if self.causal { (fewest + b.iota(I32, &[shape[0], 1], 0)).min(left) } else { left };
            b.iota(I32, &shape, 1).lt(visible).select(scores, hidden)
        };
        b.if_else(fewest.lt(shape[1]), masked, || scores)
    }
}
