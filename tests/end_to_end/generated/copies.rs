//! Random copies between a buffer and tiles of an argument, which keep near the rules of TMA.

use mgpu::Element;

use super::Generator;
use crate::script::{Pick, Value};

impl Generator<'_> {
    /// An argument with rows of stride 1, most often aligned to `unit` elements.
    fn pitched(&self, element: Element, extents: &[i64], unit: i64) -> Value {
        let (rank, slack) = (extents.len(), || self.among(&[0, 0, 0, 0, 0, 0, 0, 0, unit, unit, unit, 1]));
        let (mut strides, mut span) = (vec![1; rank], (extents[rank - 1] + unit - 1) / unit * unit + slack());
        for dim in self.shuffled(rank - 1) {
            (strides[dim], span) = (span, span * extents[dim]);
        }
        let offset = slack();
        let storage = self.s.storage(element, offset + self.s.blocks * self.s.actors() * span);
        self.own_argument(storage, [offset, span], extents, &strides)
    }

    /// A tile of `root`, which may overhang it or a window between the two.
    fn tile_of(&self, root: Value, extents: &[i64], shape: &[i64], unit: i64) -> Value {
        let (s, rank) = (self.s, shape.len());
        let grain = |d: usize| if d + 1 == rank && !self.one_in(10) { unit } else { 1 };
        let step = |d: usize| self.number(if d + 1 < rank { self.among(&[1, 1, 1, 2, 3]) } else { 1 });
        let (mut source, mut extents) = (root, extents.to_vec());
        if self.one_in(3) {
            let window = |(d, extent): (usize, &mut i64)| {
                *extent = (*extent - grain(d) * self.between(0..=1)).max(1);
                Pick::Window(self.number(grain(d) * self.between(0..=1)), step(d), self.number(*extent))
            };
            source = s.view(root, &extents.iter_mut().enumerate().map(window).collect::<Vec<_>>());
        }
        let pick = |d: usize| match self.one_in(3) {
            true => Pick::Slice(self.number(grain(d) * self.among(&[0, 1, 2, -1])), step(d), shape[d]),
            false => Pick::Tile(self.position((extents[d] + shape[d] - 1) / shape[d]), shape[d]),
        };
        s.view(source, &(0..rank).map(pick).collect::<Vec<_>>())
    }

    pub(super) fn copies(&self) {
        let (s, element) = (self.s, self.among(&crate::harness::ordinary_elements()[2..]));
        let unit = 128 / i64::from(element.bits());
        let mut shape = vec![unit * self.among(&[1, 2, 3, 4, 8, 8, 16]) + i64::from(self.one_in(16))];
        for _ in 0..self.among(&[0, 1, 1, 1, 2]) {
            let room = (2 * self.room).min(2048) / shape.iter().product::<i64>();
            shape.insert(0, self.among(&[1, 2, 3, 8, 8, 16, 20, 64, 300]).min(room.max(1)));
        }
        let ragged = |(d, &extent): (usize, &i64)| {
            let grain = if d + 1 == shape.len() && !self.one_in(4) { unit } else { 1 };
            (extent * self.between(1..=2) + grain * self.among(&[0, 0, 1, -1])).max(1)
        };
        let extents: Vec<_> = shape.iter().enumerate().map(ragged).collect();
        let root = self.pitched(element, &extents, unit);
        let buffer = match self.one_in(4) {
            true => s.row(s.own_buffer(element, &[&[2], &shape[..]].concat()), self.position(2)),
            false => s.own_buffer(element, &shape),
        };
        for round in 0..self.between(1..=2) {
            let tile = self.tile_of(root, &extents, &shape, unit);
            let (loads, is_async) = (self.one_in(2), self.one_in(2) && !self.s.is_plain);
            if !loads && (round == 0 || self.one_in(2)) {
                s.store(self.fitted(element, &shape), buffer, false);
            }
            let fill = Some(self.among(&[0, 0, 0, 0, 0, 1]));
            let may_reduce = element.bits() >= 16 && !element.is_float() && self.one_in(2);
            let reduce = may_reduce.then(|| self.among(&["add", "minsi", "maxui", "xor"]));
            match (loads, is_async) {
                (true, true) => s.async_load(tile, buffer, fill, false),
                (true, false) => s.copy(tile, buffer, fill, false),
                (false, true) => s.async_store(buffer, tile, reduce, true),
                (false, false) => s.copy(buffer, tile, None, true),
            }
            if loads {
                self.keep(s.load(buffer, None));
            }
        }
        self.add_place(root, &extents, true);
        self.add_place(buffer, &shape, true);
    }
}
