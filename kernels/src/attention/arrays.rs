//! The arrays that both passes take, checked, and arranged alike for batches and for packed sequences.

use mgpu::Element::{BF16, F16, F32, I32, I64};
use mgpu::builder::{Ref, Value};

use super::{MOST_TOKENS, MOST_WIDTH};
use crate::Error;
use crate::error::require;
use crate::request::Request;
use crate::tiling::tiles;
use crate::view::{ArrayType, View};

/// They are `[batch, head, token, width]`, and `lse` lacks the width. Packed sequences are one batch.
#[derive(Clone, Copy)]
pub(super) struct Arrays {
    pub q: View,
    pub k: View,
    pub v: View,
    pub out: View,
    pub lse: Option<View>,
    pub starts: Option<[View; 2]>,
}

impl Arrays {
    pub fn of(request: &Request<'_>) -> Result<Self, Error> {
        let [q, k, v, out] = ["q", "k", "v", "out"].map(|name| request.array(request.position(name)));
        let starts = request.named("q_starts").zip(request.named("k_starts")).map(<[_; 2]>::from);
        check([q, k, v, out], if starts.is_some() { 3 } else { 4 })?;
        if let Some([q_starts, k_starts]) = starts {
            q_starts.require_rank(1, 1).and(k_starts.require_shape(q_starts.extents()))?;
            q_starts.require_element(&[I32, I64]).and(k_starts.require_element(&[I32, I64]))?;
            let expected = "expected each sequence's start, and the last one's end";
            require!(q_starts.extents()[0] > 0, "`q_starts` is empty; {expected}");
        }
        let given = Self { q, k, v, out, lse: request.named("lse"), starts };
        let [q, k, v, out] = [q, k, v, out].map(|view| given.by_head(view));
        if let Some(lse) = given.lse {
            lse.require_shape(&q.extents()[usize::from(starts.is_some())..3]).and(lse.require_element(&[F32]))?;
        }
        for (name, tokens) in [q, k].map(|view| (view.name, view.extents()[2])) {
            require!(tokens <= MOST_TOKENS, "`{name}` has {tokens} tokens; expected up to 2^30");
        }
        let count = starts.map_or(q.dim(0).0, |[starts, _]| starts.dim(0).0 - 1).saturating_mul(q.dim(1).0);
        require!(count <= MOST_TOKENS, "the sequences have {count} heads in all; expected up to 2^30");
        Ok(Self { q, k, v, out, lse: given.lse.map(|lse| lse.with_rank_at_least(3)), starts })
    }

    /// Arranges another array of tokens as these are.
    pub fn by_head(&self, view: View) -> View {
        if self.starts.is_some() { view.moved(1, 0).with_rank_at_least(4) } else { view }
    }

    /// The tensor cores would round `f32`, so the lanes multiply it by themselves.
    pub fn is_by_fma(&self) -> bool {
        self.q.element == F32
    }

    /// The shape of the scores.
    pub fn pairs(&self) -> [i64; 4] {
        [self.q.dim(0).0, self.q.dim(1).0, self.q.dim(2).0, self.k.dim(2).0]
    }

    /// The queries and the keys of a sequence, on average.
    pub fn usual_lengths(&self) -> [i64; 2] {
        let sequences = self.starts.map_or(1, |[starts, _]| starts.dim(0).0 - 1).max(1);
        [self.q, self.k].map(|view| tiles(view.dim(2).0, sequences))
    }

    /// Of the tiles of keys and of values.
    pub fn widths(&self) -> [i64; 2] {
        [self.k, self.v].map(padded_width)
    }

    /// The grid that [`Sequences::of_block`](super::sequence::Sequences::of_block) expects, with the heads of that side along y.
    pub fn grid(&self, side: usize, size: i64) -> [i64; 3] {
        let [batches, heads, tokens] = [0, 1, 2].map(|dim| [self.q, self.k][side].dim(dim).0);
        let count = match self.starts.map(|[starts, _]| starts.dim(0).0 - 1) {
            Some(0) => 0,
            Some(sequences) => tokens / size + sequences,
            None => tiles(tokens, size),
        };
        [count, heads, batches]
    }
}

/// `k` and `v` differ from `q` in their tokens and in their heads, which are dimension 1 at either rank.
fn check([q, k, v, out]: [View; 4], rank: usize) -> Result<(), Error> {
    [q, k, v].iter().try_for_each(|view| view.require_rank(rank, rank))?;
    q.require_element(&[F16, BF16, F32])?;
    [k, v, out].iter().try_for_each(|view| view.require_element(&[q.element]))?;
    let (last, mut shape) = (rank - 1, k.extents().to_vec());
    shape[..rank - 3].copy_from_slice(&q.extents()[..rank - 3]);
    for (view, like) in [(k, q), (v, v)] {
        let (name, width) = (like.name, like.dim(last).0);
        view.require_shape(&[&shape[..last], &[width]].concat())?;
        require!((1..=MOST_WIDTH).contains(&width), "a head of `{name}` is {width} wide; expected 1 to {MOST_WIDTH}");
    }
    out.require_shape(&[&q.extents()[..last], &v.extents()[last..]].concat())?;
    let [heads, shared] = [q, k].map(|view| view.extents()[1]);
    require!(heads.checked_rem(shared).unwrap_or(heads) == 0, "`k` has {shared} heads; expected a divisor of {heads}");
    Ok(())
}

fn padded_width(view: View) -> i64 {
    tiles(view.dim(3).0, 32) * 32
}

/// The type of an array of tokens. It states a width that needs no padding.
pub(super) fn of_heads(view: View) -> ArrayType {
    ArrayType { last_extent: Some(padded_width(view)).filter(|&width| width == view.dim(3).0), ..view.ty() }
}

/// GQA: this many consecutive heads of queries share one of keys and values. It is an `i32`.
pub(super) fn group<'b>(q: Ref<'b>, k: Ref<'b>) -> Value<'b> {
    q.extent(1).cast(I32).unsigned() / k.extent(1).cast(I32)
}

/// The head of keys and values that a head of queries uses.
pub(super) fn shared_head<'b>(head: Value<'b>, q: Ref<'b>, k: Ref<'b>) -> Value<'b> {
    let group = group(q, k);
    super::sequence::position(head.cast(I32).unsigned() / group)
}
