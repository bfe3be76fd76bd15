//! The rules of a call on a tile of scores, in block code. Both passes use them, so they cannot disagree.

use mgpu::Element::{F32, I1, I32, I64, Index};
use mgpu::builder::*;

use super::rules::{Rules, Term};
use super::sequence::{KEYS, QUERIES, Sequence, Sequences, position};
use crate::parts::softmax::{Softmax, Tuning};

/// 2^32 over the golden ratio. Its multiples lie far apart.
const SPREAD: i64 = 0x9e37_79b9_u32.cast_signed() as i64;

/// A tile of the scores of one head.
#[derive(Clone, Copy)]
pub(super) struct Patch<'b> {
    pub sequence: Sequence<'b>,
    pub head: Value<'b>,
    /// Its first query and key, and how many it has.
    pub first: [Value<'b>; 2],
    pub size: [i64; 2],
    /// Which of the two it has a row for.
    pub rows: usize,
}

impl<'b> Patch<'b> {
    pub fn shape(&self) -> [i64; 2] {
        [self.size[self.rows], self.size[1 - self.rows]]
    }

    /// The shape of what depends on the query alone, or on the key.
    pub fn line(&self, side: usize) -> [i64; 2] {
        if side == self.rows { [self.size[side], 1] } else { [1, self.size[side]] }
    }

    /// From its first query or key.
    fn offsets(&self, side: usize) -> Value<'b> {
        self.head.builder().iota(I32, &self.line(side), usize::from(side != self.rows))
    }

    fn positions(&self, side: usize) -> Value<'b> {
        self.offsets(side) + self.first[side].cast(I32)
    }

    /// Its part of an array of `[batch, head, query, key]`, with a row for each query.
    pub fn of(&self, array: Ref<'b>) -> Ref<'b> {
        let sides = (0..2).skip(4 - array.shape().len()).map(|side| slice(self.first[side], 1, self.size[side]));
        self.sequence.plane(array, self.head).view(sides)
    }

    /// From a row for each query to its own rows, or back.
    pub fn turned(&self, tile: Value<'b>) -> Value<'b> {
        if self.rows == QUERIES { tile } else { tile.transpose(&[1, 0]) }
    }

    fn load(&self, array: Ref<'b>) -> Value<'b> {
        let tile = self.of(array).padded(0).load();
        if tile.shape().len() == 1 { tile.reshape(&self.line(KEYS)) } else { self.turned(tile) }
    }
}

struct Dropout<'b> {
    /// A weight is dropped if its 32 bits are less.
    threshold: Value<'b>,
    gain: Value<'b>,
    seed: Value<'b>,
}

pub(super) struct Scores<'b, 'r> {
    rules: &'r Rules,
    pub sequences: Sequences<'b>,
    /// The array and the table of each.
    mask: [Option<Ref<'b>>; 2],
    bias: [Option<Ref<'b>>; 2],
    /// It takes [`logits`](Self::logits).
    pub softmax: Softmax<'b>,
    pub scale: Value<'b>,
    /// The scale over the cap.
    inner: Value<'b>,
    cap: Value<'b>,
    /// The inputs are `f32`.
    is_f32: bool,
    window: Option<Value<'b>>,
    dropout: Option<Dropout<'b>>,
}

impl<'b, 'r> Scores<'b, 'r> {
    /// Adds the arguments of [`Scoring`](super::rules::Scoring) to a kernel, after its own arrays.
    pub fn declare(rules: &'r Rules, q: Ref<'b>, k: Ref<'b>) -> Self {
        let b = q.builder();
        let starts = rules.starts.map(|starts| starts.map(|ty| ty.declare(b)));
        let declare = |term: &Term| [term.array, term.table].map(|ty| ty.map(|ty| ty.declare(b)));
        let (mask, bias, seed) = (declare(&rules.mask), declare(&rules.bias), rules.seed.map(|ty| ty.declare(b)));
        let softmax = Softmax::declare(b, rules.scale, Tuning::default());
        let [scale, inner, cap] = [(); 3].map(|()| b.scalar(F32));
        let window = rules.has_window.then(|| position(b.scalar(I32)));
        let dropout = rules.has_dropout.then(|| Dropout {
            threshold: b.scalar(I32),
            gain: b.scalar(F32),
            seed: seed.map_or_else(|| b.scalar(I64), |seed| seed.load().cast(I64)),
        });
        let sequences = Sequences { tokens: [q.extent(2), k.extent(2)], starts };
        Self { rules, sequences, mask, bias, softmax, scale, inner, cap, is_f32: q.element() == F32, window, dropout }
    }

    pub fn has_mask(&self) -> bool {
        self.rules.mask.is_given()
    }

    /// The least and the most that a visible key's position exceeds its query's, where the rules limit that.
    fn band(&self, sequence: &Sequence<'b>) -> [Option<Value<'b>>; 2] {
        let [queries, keys] = sequence.lengths;
        let own = if self.rules.aligns_starts { keys.builder().constant(Index, 0) } else { keys - queries };
        let later = self.window.map(|window| own + window - 1);
        [self.window.map(|window| own - window + 1), if self.rules.causal { Some(own) } else { later }]
    }

    /// The tiles of the other side that the band leaves to the tile of `side` from `first`: the first, and the end.
    pub fn reach(&self, sequence: &Sequence<'b>, side: usize, first: Value<'b>, size: [i64; 2]) -> [Value<'b>; 2] {
        let ([least, most], other) = (self.band(sequence), 1 - side);
        let [least, most] = if side == QUERIES { [least, most] } else { [most, least].map(|it| it.map(|it| -it)) };
        let (length, zero) = (sequence.lengths[other], first.builder().constant(Index, 0));
        let end = most.map_or(length, |most| (first + size[side] + most).clamp(0, length));
        let end = if self.sequences.starts.is_some() { first.lt(sequence.lengths[side]).select(end, 0) } else { end };
        let start = least.map_or(zero, |least| (first + least).max(0).unsigned() / size[other]);
        [start, (end + (size[other] - 1)).unsigned() / size[other]]
    }

    /// Whether the band or the end of the sequence hides a part of `patch`.
    pub fn is_cut(&self, patch: &Patch<'b>) -> Value<'b> {
        let ([least, most], [queries, keys]) = (self.band(&patch.sequence), patch.size);
        let overhangs = |side: usize| (patch.first[side] + patch.size[side]).gt(patch.sequence.lengths[side]);
        let corner = patch.first[KEYS] - patch.first[QUERIES];
        let cuts = [least.map(|it| (corner - (queries - 1)).lt(it)), most.map(|it| (corner + (keys - 1)).gt(it))];
        let ends = if patch.rows == KEYS { overhangs(KEYS) | overhangs(QUERIES) } else { overhangs(KEYS) };
        cuts.into_iter().flatten().fold(ends, |is_cut, cut| is_cut | cut)
    }

    /// Whether each query sees each key. A query past the end may see some, if it has a row of its own.
    pub fn visible(&self, patch: &Patch<'b>) -> Value<'b> {
        let ([least, most], corner) = (self.band(&patch.sequence), patch.first[KEYS] - patch.first[QUERIES]);
        // Each limit is one number for each row, so an element costs a comparison with a constant.
        let (row, column) = (patch.offsets(patch.rows), patch.offsets(1 - patch.rows));
        let near = |distance: Value<'b>| distance.clamp(-1024, 1024).cast(I32);
        let [low, high] = match [least, most].map(|limit| limit.map(|it| near(it - corner))) {
            limits if patch.rows == QUERIES => limits.map(|limit| limit.map(|it| row + it)),
            [least, most] => [most, least].map(|limit| limit.map(|it| row - it)),
        };
        let last = |side: usize| near(patch.sequence.lengths[side] - patch.first[side] - 1);
        let last = if patch.rows == KEYS { row.le(last(KEYS)).select(last(QUERIES), -1) } else { last(KEYS) };
        let terms = self.terms(&self.rules.mask, self.mask, patch).map(|it| it.cast(I1));
        let visible = column.le(high.map_or(last, |high| high.min(last)));
        terms.chain(low.map(|low| column.ge(low))).fold(visible, |all, it| all & it).broadcast(&patch.shape())
    }

    fn terms(
        &self,
        term: &Term,
        [array, table]: [Option<Ref<'b>>; 2],
        patch: &Patch<'b>,
    ) -> impl Iterator<Item = Value<'b>> + use<'b> {
        let computed = term.formula.as_ref().map(|formula| {
            let [queries, keys] = patch.sequence.lengths.map(|length| length.cast(I32));
            // A formula never sees a position past the end.
            let [query, key] = [(QUERIES, queries), (KEYS, keys)].map(|(side, end)| patch.positions(side).min(end - 1));
            let [batch, head] = [patch.sequence.number, patch.head].map(|it| it.cast(I32));
            formula.evaluate(&[batch, head, query, key, queries, keys], table)
        });
        array.map(|array| patch.load(array)).into_iter().chain(computed)
    }

    /// The scores but for the factor that the softmax applies, and under a soft cap their slope.
    pub fn logits(&self, products: Value<'b>, patch: &Patch<'b>) -> (Value<'b>, Option<Value<'b>>) {
        let cap = || (products * self.inner).tanh();
        // The approximation has only the digits of a 16-bit float.
        let capped = self.rules.has_cap.then(|| if self.is_f32 { cap() } else { products.builder().approximate(cap) });
        let (unscaled, factor) = capped.map_or((products, self.scale), |capped| (capped, self.cap));
        let bias = self.terms(&self.rules.bias, self.bias, patch).map(|it| it.cast(F32)).reduce(|sum, it| sum + it);
        (bias.map_or(unscaled, |bias| unscaled.mul_add(factor, bias)), capped.map(|it| it.mul_add(-it, 1.0)))
    }

    /// The normalised weights. `offset` is the log-sum-exp, in base 2 unless there is an `excess`, which is in that base.
    pub fn weights(&self, logits: Value<'b>, offset: Value<'b>, excess: Option<Value<'b>>) -> Value<'b> {
        match excess {
            Some(excess) => self.softmax.normalised(logits - offset, excess),
            None => self.softmax.normalised(logits, offset),
        }
    }

    /// Whether dropout keeps each weight. That depends on its position and the seed alone.
    ///
    /// Philox gives each head a key. A hash of the position does the rest, in a tenth of the instructions, and as
    /// cheaply in either orientation.
    pub fn kept(&self, patch: &Patch<'b>) -> Option<Value<'b>> {
        let Dropout { threshold, seed, .. } = *self.dropout.as_ref()?;
        let key = seed.builder().random_bits(seed, patch.sequence.number.cast(I64), patch.head.cast(I64));
        let step = |state: Value<'b>, side| scramble(state + patch.positions(side) * SPREAD);
        Some(step(step(key, QUERIES), KEYS).unsigned().ge(threshold))
    }

    /// What dropout multiplies the kept weights by.
    pub fn gain(&self) -> Option<Value<'b>> {
        self.dropout.as_ref().map(|dropout| dropout.gain)
    }
}

/// A bijection whose high bits depend on all bits. The multipliers are those of MurmurHash3's finaliser.
fn scramble(bits: Value<'_>) -> Value<'_> {
    [(16, 0x85eb_ca6b_u32), (13, 0xc2b2_ae35)].into_iter().fold(bits, |bits, (shift, multiplier)| {
        (bits ^ (bits.unsigned() >> shift)) * i64::from(multiplier.cast_signed())
    })
}
