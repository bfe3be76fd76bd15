//! Finds the positions of the keys that come first.
//!
//! The first `k` keys of a line lie in the `k` groups of neighbours whose own first keys come first. So for 64 of 4096, one
//! network picks 64 of 512 groups of eight, and another picks 64 of their 512 keys.

use mgpu_dialect::{
    Element::{self, I1, I8, I16, I32, I64, Index},
    Emitter, WARPGROUP_LANES,
    attributes::Combining,
    ir::{Attribute, Value},
    ops::{Arith, BitonicSort, FloatPredicate, IntPredicate, Iota, Sort},
};
use mgpu_layout::MAX_RANK;

use super::lines::{Lines, SHORT_ELEMENTS};
use crate::parts::reduce_along;

/// The barriers and trips through shared memory that grouping adds, as stages on one register.
const GROUPING_STAGES: i64 = 48;
/// A long line has a multiple of this many groups, which strips and warpgroups can share evenly.
const GROUPS_OF_LONG_LINES: i64 = 256;

#[derive(Clone, Copy)]
pub struct Order {
    descending: bool,
    unsigned: bool,
}

pub fn power_of_two(least: i64) -> i64 {
    (least as u64).next_power_of_two() as i64
}

/// The cheapest way to find `count` of `extent` keys in each of this many lines: its cost, and the size of its groups.
fn plan(lines: i64, extent: i64, count: i64) -> (i64, Option<i64>) {
    let bits = i64::from(count.ilog2());
    let network = |extent| (lines * power_of_two(extent)).max(WARPGROUP_LANES) * (bits * (bits + 3) / 2 + 2);
    let grouped = |size: i64| {
        let groups = plan(lines, (extent + size - 1) / size, count).0;
        (groups + network(count * size) + lines * extent + GROUPING_STAGES * WARPGROUP_LANES, Some(size))
    };
    // The first keys of the groups are needed all at once.
    let is_few = |size: i64| extent <= size * SHORT_ELEMENTS || size == 32;
    let sizes = [4, 8, 16, 32].into_iter().filter(|&size| extent > 2 * count * size && is_few(size));
    sizes.map(grouped).chain([(network(extent), None)]).min().expect("one way at least")
}

impl Order {
    pub fn of(sort: Sort<'_>) -> Self {
        Self { descending: sort.descending(), unsigned: sort.unsigned() || sort.values()[0].element() == I1 }
    }

    /// The reduction that gives the key that comes first.
    fn first(self, element: Element) -> Combining {
        match (element.is_float(), self.unsigned, self.descending) {
            (true, _, false) => Combining::MinNumber,
            (true, _, true) => Combining::Maximum,
            (false, false, false) => Combining::MinSigned,
            (false, false, true) => Combining::MaxSigned,
            (false, true, false) => Combining::MinUnsigned,
            (false, true, true) => Combining::MaxUnsigned,
        }
    }

    /// A key that comes before no other, and so can pad the end of a line.
    pub fn last<'m>(self, e: &Emitter<'m>, element: Element) -> Attribute<'m> {
        self.first(element).identity(e.cx(), element)
    }

    /// The `i32` positions of the first `count` keys in order, and of more up to a power of two.
    pub fn first_positions<'m>(self, lines: Lines<'_, 'm>, keys: Value<'m>, count: i64) -> Value<'m> {
        let (e, extent, count) = (lines.e, lines.extent(keys), power_of_two(count));
        let (_, size) = plan(keys.ty().element_count() / extent, extent, count);
        let Some(size) = size.filter(|_| keys.shape().len() < MAX_RANK) else {
            return self.network(lines, keys, lines.positions(keys, I32), extent, count);
        };
        let unit = if lines.is_long(keys) { GROUPS_OF_LONG_LINES } else { 1 };
        let (groups, last) = ((extent + size * unit - 1) / (size * unit) * unit, self.last(e, keys.element()));
        let grouped = lines.split(lines.padded(keys, groups * size, last), size);
        let start = e.splat(lines.with_extents(keys, &[groups]), last);
        let leaders = reduce_along(e, self.first(keys.element()), grouped, &[lines.axis + 1], start);
        let leaders = if lines.is_long(keys) && lines.can_gather(keys) { lines.collected(leaders) } else { leaders };
        let chosen = self.first_positions(lines, leaders, count);

        let slots = Iota::emit(e, lines.axis).value(lines.with_extents(chosen, &[count * size]));
        let group = lines.take(chosen, lines.with(Arith::ShrUI, slots, size.ilog2().into()), e.cx().integer(I32, 0));
        let positions =
            e.apply(Arith::AddI, [lines.with(Arith::MulI, group, size), lines.with(Arith::AndI, slots, size - 1)]);
        self.network(lines, lines.take(keys, positions, last), positions, groups * size, count)
    }

    /// The first `count` of `positions`, which are below `end`, in the order of their keys.
    fn network<'m>(
        self,
        lines: Lines<'_, 'm>,
        keys: Value<'m>,
        positions: Value<'m>,
        end: i64,
        count: i64,
    ) -> Value<'m> {
        let (e, ranks, low_bits) = (lines.e, self.ranks(lines, keys), power_of_two(end).ilog2());
        let words = match [I32, I64].into_iter().find(|word| keys.element().bits() + low_bits <= word.bits()) {
            Some(word) => {
                let high =
                    lines.with(Arith::ShlI, lines.resized(ranks, word), if word == I64 { 32 } else { low_bits.into() });
                vec![e.apply(Arith::OrI, [high, lines.resized(positions, word)])]
            }
            None => vec![ranks, positions],
        };
        let pad =
            |word: Value<'m>| lines.padded(word, power_of_two(lines.extent(word)), e.cx().integer(word.element(), -1));
        let words = Vec::from_iter(words.into_iter().map(pad));
        let types = words.iter().map(|&word| lines.with_extents(word, &[count]));
        let sorted = BitonicSort::emit(e, &words, lines.axis).results(types).build().result(words.len() - 1);
        lines.with(Arith::AndI, lines.resized(sorted, I32), (1 << low_bits) - 1)
    }

    /// Unsigned numbers in this order, as `i32` or `i64`, that use no more bits than the keys have.
    fn ranks<'m>(self, lines: Lines<'_, 'm>, keys: Value<'m>) -> Value<'m> {
        let (e, element) = (lines.e, keys.element());
        let word = if element.bits() > 32 { I64 } else { I32 };
        let (sign, all) = (1i64 << (element.bits() - 1), (u64::MAX >> (64 - element.bits())) as i64);
        if !element.is_float() {
            let keys = if element == Index { e.cast(Arith::IndexCast, keys, I64) } else { keys };
            let flipped = if self.unsigned { 0 } else { sign } ^ if self.descending { all } else { 0 };
            return lines.with(Arith::XorI, lines.resized(keys, word), flipped);
        }
        let integer = [I8, I16, I32, I64].into_iter().find(|it| it.bits() == element.bits()).expect("whole bytes");
        let bits = lines.resized(e.cast(Arith::Bitcast, keys, integer), word);
        // Both zeros fall on the middle.
        let (size, middle) = (lines.with(Arith::AndI, bits, all ^ sign), lines.full(bits, sign));
        let [below, above] = [Arith::SubI, Arith::AddI].map(|away| e.apply(away, [middle, size]));
        let is_positive = e.compare(IntPredicate::Eq, bits, size);
        let (number, nan) = match self.descending {
            true => (e.select(is_positive, below, above), 0),
            false => (e.select(is_positive, above, below), all),
        };
        e.select(e.compare_floats(FloatPredicate::Uno, keys, keys), lines.full(bits, nan), number)
    }
}
