//! What the blocks that share a long row have found, as each of them reads it afterwards.

use mgpu::builder::*;

use crate::number::identity;

/// Its values have one column for each part of the row, and some to spare.
pub(super) struct Parts<'b> {
    /// Each statistic of all parts, one after another.
    found: Ref<'b>,
    count: Value<'b>,
    columns: i64,
    /// The elements in each part.
    pub lengths: Value<'b>,
}

impl<'b> Parts<'b> {
    /// For a row of `width` in parts of `length`, which are at most `columns`.
    pub fn new(found: Ref<'b>, width: Value<'b>, length: i64, columns: i64) -> Self {
        let starts = found.builder().iota(Element::Index, &[1, columns], 1) * length;
        let lengths = (width - starts).clamp(0, length).cast(found.element());
        Self { found, count: width.div_ceil(length), columns, lengths }
    }

    fn some(&self, statistic: usize, columns: i64) -> Value<'b> {
        let all_parts = self.found.view([all(), slice(self.count * statistic, 1, self.count)]);
        all_parts.view([all(), slice(0, 1, columns)]).padded(0).load()
    }

    pub fn get(&self, statistic: usize) -> Value<'b> {
        self.some(statistic, self.columns)
    }

    /// Of the first part alone.
    pub fn first(&self, statistic: usize) -> Value<'b> {
        self.some(statistic, 1)
    }

    pub fn reduce(&self, how: Combine, value: Value<'b>) -> Value<'b> {
        let terms = self.lengths.gt(0).select(value, identity(how, value.element()));
        terms.pin(Layout::coalesced(&[1, self.columns], 1, 1)).reduce(how, keep(1))
    }

    pub fn sum(&self, value: Value<'b>) -> Value<'b> {
        self.reduce(Combine::Add, value)
    }
}
