//! Where the bytes of a shared buffer lie, and what an access to them costs.

use crate::Arithmetic;

/// The 32 banks span this many bytes.
const LINE: i64 = 128;

/// Permutes the units within each 128-byte line, so that a column is spread across banks.
///
/// A unit's place in its line is xored with the number of periods before it. With a unit of 16 and a period of 128,
/// which is the hardware's 128-byte swizzle, offset 128 moves to 144.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Swizzle {
    unit: i64,
    period: i64,
}

impl Swizzle {
    pub fn new(unit: i64, period: i64) -> Option<Self> {
        let power_within = |n: i64, low, high| (low..=high).contains(&n) && n.count_ones() == 1;
        (power_within(unit, 4, LINE / 2) && power_within(period, LINE, 1 << 18)).then_some(Self { unit, period })
    }

    pub fn unit(self) -> i64 {
        self.unit
    }

    pub fn period(self) -> i64 {
        self.period
    }

    /// The bits of an offset that the swizzle may change.
    pub fn mask(self) -> i64 {
        LINE - self.unit
    }

    /// How far above those bits are the ones that change them.
    pub fn shift(self) -> i64 {
        (self.period / self.unit).ilog2().into()
    }

    pub fn apply<A: Arithmetic>(self, a: &A, offset: A::Int) -> A::Int {
        a.xor(offset, a.and(a.shr(offset, self.shift()), self.mask()))
    }

    /// The swizzle of least `cost` that keeps accesses of `width` bytes whole; none where none helps.
    pub fn cheapest(width: i64, bytes: i64, cost: impl Fn(Option<Self>) -> i64) -> Option<Self> {
        let units = [16, 8, 4, 32].into_iter().filter(|&unit| unit >= width);
        let periods = (7..18).map(|power| 1 << power).take_while(|&period| period < bytes);
        let swizzles = units.flat_map(|unit| periods.clone().map(move |period| Self::new(unit, period)));
        [None].into_iter().chain(swizzles).min_by_key(|&swizzle| cost(swizzle)).flatten()
    }
}

/// The passes that shared memory needs for one access of `width` bytes by a warp, given each lane's byte offset.
/// Without conflicts that is one for each 128 bytes.
pub fn wavefronts(offsets: &[i64], width: i64) -> i64 {
    let words_per_lane = (width / 4).max(1);
    let phase = |lanes: &[i64]| {
        let mut words: Vec<_> =
            lanes.iter().flat_map(|offset| (0..words_per_lane).map(move |i| offset / 4 + i)).collect();
        words.sort_unstable();
        words.dedup();
        let mut banks = [0; 32];
        words.into_iter().for_each(|word| banks[word.rem_euclid(32) as usize] += 1);
        banks.into_iter().max().unwrap_or(0)
    };
    offsets.chunks(32 / words_per_lane as usize).map(phase).sum()
}
