//! The [second pass](crate::parts::overflow) for heads of a sequence whose results have overflowed.

use mgpu::builder::*;

use super::cache::{Cache, Paging};
use crate::parts::overflow::{Row, for_each_row};
use crate::parts::softmax::Softmax;

#[derive(Clone, Copy)]
pub struct Repair<'b> {
    pub softmax: Softmax<'b>,
    pub paging: Paging,
    pub table: Ref<'b>,
    pub caches: [Cache<'b>; 2],
    pub columns: i64,
}

impl<'b> Repair<'b> {
    /// Computes and stores up to `count` rows of `out` from `first` on. `q` and `out` are `[head, width]`, and
    /// `kv_head` gives the KV head of each of their rows.
    pub fn run(
        self,
        [q, out]: [Ref<'b>; 2],
        (first, count): (Value<'b>, i64),
        [sequence, length]: [Value<'b>; 2],
        kv_head: impl FnOnce(Value<'b>) -> Value<'b>,
    ) {
        let (Self { softmax, paging, table, caches: [keys, values], columns }, b) = (self, q.builder());
        let arrays = [q, out, table, keys.array, values.array];
        for_each_row((out.extent(0) - first).min(count), arrays, |row, [q, out, table, k, v]| {
            let (head, [query, result]) = (kv_head(first + row), [q, out].map(|array| array.view([at(first + row)])));
            let caches = [Cache { array: k, ..keys }, Cache { array: v, ..values }].map(|cache| cache.head(head));
            Row { query, result, columns }.attend(&softmax, [b.constant(Element::I32, 0), length], |token| {
                let place = paging.locate(table, [sequence, token], at);
                caches.map(|cache| cache.token(place))
            });
        });
    }
}
