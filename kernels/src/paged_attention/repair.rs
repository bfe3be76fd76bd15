//! The [second pass](crate::parts::overflow) for heads of a query whose results have overflowed.

use mgpu::builder::*;

use super::cache::Cache;
use super::scores::{Factor, Scores};
use super::task::Task;
use crate::parts::overflow::{Row, for_each_row};

impl<'b> Task<'b> {
    /// Computes and stores up to `count` rows of `out` from `first` on. `q` and `out` are `[head, width]`, and
    /// `kv_head` gives the KV head of each of their rows.
    pub fn repair(
        &self,
        [q, out]: [Ref<'b>; 2],
        (first, count): (Value<'b>, i64),
        [sequence, length, query]: [Value<'b>; 3],
        kv_head: impl FnOnce(Value<'b>) -> Value<'b>,
    ) {
        let (Self { kind, softmax, scores, caches: [keys, values], .. }, table) = (*self, self.arrays.table);
        let tokens = self.lengths.sight.range(length, query);
        // Lane code takes every array as an operand, so `q` stands in for those that the call lacks.
        let [k_scale, v_scale] = self.arrays.scales.map(|scale| scale.array().unwrap_or(q));
        let arrays = [q, out, table.unwrap_or(q), keys.array, values.array, k_scale, v_scale];
        for_each_row((out.extent(0) - first).min(count), arrays, |row, [q, out, entries, k, v, scales @ ..]| {
            let (head, [query, result]) = (kv_head(first + row), [q, out].map(|array| array.view([at(first + row)])));
            let caches = [Cache { array: k, ..keys }, Cache { array: v, ..values }].map(|cache| cache.head(head));
            let scales = [0, 1].map(|cache| match scores.scales[cache] {
                Some(Factor::ByHead(_)) => Some(Factor::ByHead(scales[cache])),
                other => other,
            });
            let scores = Scores { scales, ..scores }.of_head(head);
            let token = |token| {
                let place = kind.paging.locate(table.map(|_| entries), [sequence, token], at);
                caches.map(|cache| cache.token(place))
            };
            let adjust = |[score, value]: [Value<'b>; 2]| [scores.adjust(score), scores.restore(value)];
            Row { query, result, columns: kind.columns }.attend_adjusted(&softmax, tokens, token, adjust);
        });
    }
}
