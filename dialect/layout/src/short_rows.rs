//! Accesses that span several rows, where those are short and follow one another in memory, as in an N x 2 array.

use crate::{Chunk, Geometry, Known, Layout, access::WIDEST_BITS};

/// Accesses of `rows` neighbours along `outer`, each with all `length` elements along `inner`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ShortRows {
    inner: usize,
    length: i64,
    pub outer: usize,
    pub rows: i64,
}

impl ShortRows {
    pub fn elements(self) -> i64 {
        self.rows * self.length
    }

    fn within(self, divisor: i64) -> Option<Self> {
        Some(Self { rows: self.rows.min(Known::from(divisor).divisor()), ..self }).filter(|short| short.rows > 1)
    }

    pub fn chunks(self, layout: &Layout) -> Vec<Chunk> {
        let registers = layout.registers();
        let chunk = |offset: Vec<i64>| {
            let mut at = offset.clone();
            let register = |element: i64| {
                (at[self.outer], at[self.inner]) = (offset[self.outer] + element / self.length, element % self.length);
                registers.find(&at).expect("the rows lie within one lane")
            };
            Chunk { registers: (0..self.elements()).map(register).collect(), offset }
        };
        registers
            .offsets()
            .filter(|offset| offset[self.inner] == 0 && offset[self.outer] % self.rows == 0)
            .map(chunk)
            .collect()
    }
}

impl Geometry {
    /// Where memory allows such accesses.
    pub fn short_rows(&self) -> Option<ShortRows> {
        let order = self.order();
        let &[inner, outer, ref others @ ..] = order.as_slice() else { return None };
        let length = self.shape[inner];
        let is_one_run = self.strides[inner] == 1.into() && self.strides[outer] == length.into();
        if !is_one_run || length.count_ones() != 1 || self.gathered[inner] || self.gathered[outer] {
            return None;
        }
        let moving = others.iter().filter(|&&dim| self.shape[dim] > 1 || self.gathered[dim]);
        let aligned = moving.map(|&dim| self.strides[dim].divisor()).fold(self.address.divisor(), i64::min);
        ShortRows { inner, length, outer, rows: aligned.min(WIDEST_BITS / self.element_bits) / length }
            .within(self.shape[outer])
    }

    /// Where `layout` allows them too.
    pub fn short_rows_in(&self, layout: &Layout) -> Option<ShortRows> {
        let short = self.short_rows().filter(|short| layout.weights(short.inner).is_empty())?;
        short.within(layout.run(short.outer))
    }
}
