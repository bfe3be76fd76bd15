//! Random matrix products on the tensor cores' types. Factors are small whole numbers, so every sum is exact.

use mgpu::Element::{self, BF16, F8E4M3, F8E5M2, F16, F32, I8, I16, I32};

use super::Generator;
use crate::script::{Pick, Value};

/// `a` is M, `b` is N, `c` is K and `d` a batch.
const MAPS: [[&str; 3]; 7] = [
    ["ac", "cb", "ab"],
    ["ac", "bc", "ab"],
    ["ca", "cb", "ab"],
    ["ca", "bc", "ba"],
    ["cb", "ac", "ab"],
    ["dac", "dcb", "dab"],
    ["ac", "cb", "ba"],
];

impl Generator<'_> {
    pub(super) fn contraction(&self) {
        let (s, maps, element) = (self.s, self.among(&MAPS), self.among(&[F16, BF16, F8E4M3, F8E5M2, I8, I8]));
        let mut extents = match self.room > 1200 || self.one_in(12) {
            true => [self.among(&[64, 65, 128]), self.among(&[8, 24, 33]), self.among(&[16, 64, 130]), 2],
            false => [self.among(&[1, 5, 16, 33, 64]), self.among(&[1, 3, 8, 12]), self.among(&[1, 7, 16, 32, 40]), 2],
        };
        if maps[2].len() == 3 {
            extents[0] = extents[0].min(64);
        }
        let [a, b, c] =
            maps.map(|map| map.bytes().map(|letter| extents[usize::from(letter - b'a')]).collect::<Vec<_>>());
        let total = match element {
            I8 => self.among(&[I32, I32, I16]),
            F16 | BF16 => self.among(&[F32, F32, element]),
            _ => F32,
        };
        let extends = self.one_in(4);
        let factor = |shape: &[i64]| {
            let narrow = self.fitted(element, shape);
            if extends { s.cast(narrow, total, self.one_in(2)) } else { narrow }
        };
        let product = s.contract(maps, factor(&a), factor(&b), self.fitted(total, &c));
        self.keep_sum(self.maybe_pinned(product));
    }

    /// A matrix in shared memory, stored by rows or by columns.
    fn staged(&self, element: Element, [rows, columns]: [i64; 2]) -> Value {
        let (s, transposed) = (self.s, self.one_in(2));
        let shape = if transposed { [columns, rows] } else { [rows, columns] };
        let buffer = s.own_buffer(element, &shape);
        match self.below(4) {
            0 => s.store(self.fitted(element, &shape), buffer, false),
            1 => s.async_load(s.own_array(element, &shape), buffer, None),
            _ => s.copy(s.own_array(element, &shape), buffer, None, false),
        }
        self.add_place(buffer, &shape, true);
        if transposed { s.transpose(buffer, &[1, 0]) } else { buffer }
    }

    /// Steps along K, in a loop or all in flight together.
    pub(super) fn wgmma(&self) {
        let (s, element) = (self.s, self.among(&[F16, BF16, F32, F8E4M3, F8E5M2, I8]));
        let (rows, columns) = (if s.actors() == 1 && self.one_in(6) { 128 } else { 64 }, self.among(&[8, 8, 16, 24]));
        let (depth, steps) = (256 / i64::from(element.bits()) * self.among(&[1, 1, 2]), self.between(1..=2));
        let (a, b) = (self.staged(element, [rows, depth * steps]), self.staged(element, [depth * steps, columns]));
        let pair = |step: Value| {
            let left = s.view(a, &[Pick::All, Pick::Tile(step, depth)]);
            [if self.one_in(3) { s.load(left, None) } else { left }, s.view(b, &[Pick::Tile(step, depth)])]
        };
        let start = self.fitted(if element == I8 { I32 } else { F32 }, &[rows, columns]);
        self.keep_sum(if self.one_in(3) {
            s.repeat([0, steps, 1].map(|n| self.number(n)), &[start], |step, sum| vec![s.wgmma(&[pair(step)], sum[0])])
                [0]
        } else {
            s.wgmma(&(0..steps).map(|step| pair(self.number(step))).collect::<Vec<_>>(), start)
        });
    }
}
