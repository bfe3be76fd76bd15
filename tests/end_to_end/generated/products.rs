//! Random matrix products on the tensor cores' types. Factors are small and have few digits, so every sum is exact.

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
        let product = s.contract(maps, factor(&a), factor(&b), self.addend(element, total, &c));
        self.keep_sum(self.maybe_pinned(product));
    }

    /// What products of `factor` are added to. The tensor cores would lose the fraction of a large sum of fp8.
    fn addend(&self, factor: Element, total: Element, shape: &[i64]) -> Value {
        let value = self.fitted(total, shape);
        if matches!(factor, F8E4M3 | F8E5M2) { self.whole(value) } else { value }
    }

    pub(super) fn first_sum(&self, factor: Element, shape: [i64; 2]) -> Value {
        let total = if factor == I8 { I32 } else { F32 };
        if self.one_in(2) { self.s.splat(total, &shape, 0) } else { self.addend(factor, total, &shape) }
    }

    /// An element of `mgpu.wgmma`, and a K for it.
    pub(super) fn factor_type(&self) -> (Element, i64) {
        let element = self.among(&[F16, F16, BF16, BF16, F32, F8E4M3, F8E5M2, I8]);
        (element, 256 / i64::from(element.bits()) * self.among(&[1, 1, 1, 2]))
    }

    pub(super) fn refill(&self, buffer: Value) {
        let (s, element, shape) = (self.s, self.s.element(buffer), self.s.shape(buffer));
        let in_loop = !self.scope.borrow().counters.is_empty();
        let source = || match in_loop {
            true => s.row(s.array(element, &[&[2], &shape[..]].concat()), self.varying(2)),
            false => s.own_array(element, &shape),
        };
        match self.below(4) {
            0 => s.store(self.fitted(element, &shape), buffer, false),
            1 => s.async_load(source(), buffer, None, false),
            _ => s.copy(source(), buffer, None, false),
        }
    }

    /// A matrix in shared memory, and its buffer, which stores it by rows or by columns.
    pub(super) fn staged(&self, element: Element, [rows, columns]: [i64; 2], is_b: bool) -> (Value, Value) {
        // Only factors of 16 bits can be read in place whichever way K runs.
        let (s, transposed) = (self.s, if element.bits() == 16 || self.one_in(8) { self.one_in(2) } else { is_b });
        let buffer = s.own_buffer(element, &if transposed { [columns, rows] } else { [rows, columns] });
        self.refill(buffer);
        (if transposed { s.transpose(buffer, &[1, 0]) } else { buffer }, buffer)
    }

    /// Steps along K, through tiles of two buffers.
    pub(super) fn wgmma(&self) {
        let (s, (element, depth), steps) = (self.s, self.factor_type(), self.between(1..=2));
        let (rows, columns) = (if s.actors() == 1 && self.one_in(6) { 128 } else { 64 }, self.among(&[8, 8, 16, 24]));
        let [a, b] =
            [self.staged(element, [rows, depth * steps], false), self.staged(element, [depth * steps, columns], true)];
        let product = |sum: Value, step: Value| {
            let (left, right) =
                (s.view(a.0, &[Pick::All, Pick::Tile(step, depth)]), s.view(b.0, &[Pick::Tile(step, depth)]));
            s.wgmma([if self.one_in(3) { s.load(left, None) } else { left }, right], sum, self.one_in(2))
        };
        let start = self.first_sum(element, [rows, columns]);
        let sums = if self.one_in(3) {
            s.repeat([0, steps, 1].map(|n| self.number(n)), &[start], |step, sum| {
                s.wgmma_wait(&[product(sum[0], step)], 0)
            })
        } else {
            s.wgmma_wait(&[(0..steps).map(|step| self.number(step)).fold(start, product)], 0)
        };
        self.keep_sum(sums[0]);
        [a.1, b.1].into_iter().for_each(|buffer| self.add_place(buffer, &s.shape(buffer), true));
    }
}
