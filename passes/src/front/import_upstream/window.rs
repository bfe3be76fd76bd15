//! Loads and stores of a box of memory under a mask, in the order of the memory's dimensions.

use mgpu_dialect::{
    Element,
    attributes::Combining,
    ir::{Constant, Value},
    ops::{Arith, IntPredicate, Load, Store},
};

use super::{DYNAMIC, Importer, masks::Mask, views::DimIndex};

pub(super) struct Window<'m> {
    pub source: Value<'m>,
    /// One for each dimension of the source.
    pub starts: Vec<Value<'m>>,
    /// In ascending order of `dim`.
    pub sides: Vec<Side>,
}

/// A dimension of the source that the vector runs along.
#[derive(Clone, Copy)]
pub(super) struct Side {
    pub dim: usize,
    pub length: i64,
    /// Whether an enabled element past the source is a fault, and not padding.
    pub in_bounds: bool,
}

impl Window<'_> {
    pub fn shape(&self) -> Vec<i64> {
        self.sides.iter().map(|side| side.length).collect()
    }

    fn may_overhang(&self) -> bool {
        self.sides.iter().any(|side| !side.in_bounds)
    }
}

impl<'m> Importer<'_, 'm> {
    /// A scalar where the window has no sides.
    pub(super) fn read(&self, window: &Window<'m>, mask: &Mask<'m>, padding: Value<'m>) -> Value<'m> {
        let (e, shape) = (&self.e, window.shape());
        let ty = e.cx().tile(&shape, window.source.element());
        let load = |view, fill| Load::emit(e, view, fill).value(ty);
        match mask {
            Mask::All => load(self.whole(window), window.may_overhang().then_some(padding)),
            _ if shape.is_empty() => {
                e.branch(self.is_enabled(mask), &[ty], || vec![load(self.whole(window), None)], || vec![padding])[0]
            }
            Mask::Leading(counts) => {
                let value = load(self.leading_part(window, counts), Some(padding));
                if padding.as_constant() == Some(Constant::Splat(0)) {
                    self.products.borrow_mut().zero_past.insert(value, counts.clone());
                }
                value
            }
            Mask::Any(mask) => {
                let row_type = e.cx().vector(&shape[shape.len() - 1..], window.source.element());
                let padded = self.broadcast(padding, &shape);
                self.nest(&self.rows(&shape), &[padded], &|at, so_far| {
                    let row = Load::emit(e, self.enabled_of_row(window, *mask, at), Some(padding)).value(row_type);
                    let insert = e.op("vector.insert").operands([row, so_far[0]]).operands(at.iter().copied());
                    let position = e.cx().i64_array(&vec![DYNAMIC; at.len()]);
                    vec![if at.is_empty() { row } else { insert.attribute("static_position", position).value(ty) }]
                })[0]
            }
        }
    }

    pub(super) fn write(&self, window: &Window<'m>, mask: &Mask<'m>, value: Value<'m>) {
        let store = |value, view, clip| {
            Store::emit(&self.e, value, view, clip).build();
        };
        match mask {
            Mask::All => store(value, self.whole(window), window.may_overhang()),
            _ if window.sides.is_empty() => {
                self.e.when(self.is_enabled(mask), || store(value, self.whole(window), false))
            }
            Mask::Leading(counts) => {
                let store = Store::emit(&self.e, value, self.leading_part(window, counts), true).build();
                self.products.borrow_mut().skipped_past.insert(store, counts.clone());
            }
            Mask::Any(mask) => {
                self.nest(&self.rows(&window.shape()), &[], &|at, _| {
                    store(self.extract(value, at), self.enabled_of_row(window, *mask, at), true);
                    Vec::new()
                });
            }
        }
    }

    fn lengths(&self, window: &Window<'m>) -> Vec<Value<'m>> {
        window.sides.iter().map(|side| self.e.index(side.length)).collect()
    }

    fn part(&self, window: &Window<'m>, lengths: &[Value<'m>]) -> Value<'m> {
        let mut entries: Vec<_> = window.starts.iter().map(|&start| DimIndex::At(start)).collect();
        for (side, &length) in window.sides.iter().zip(lengths) {
            entries[side.dim] = self.run_from(window.starts[side.dim], length);
        }
        self.view(window.source, &entries)
    }

    fn whole(&self, window: &Window<'m>) -> Value<'m> {
        let lengths = self.lengths(window);
        if window.may_overhang() {
            self.probe(window, &vec![self.e.index(0); lengths.len()], &lengths);
        }
        self.part(window, &lengths)
    }

    /// The whole window, of which only the first `counts` are inside.
    fn leading_part(&self, window: &Window<'m>, counts: &[Value<'m>]) -> Value<'m> {
        let (zero, lengths) = (self.e.index(0), self.lengths(window));
        let counts: Vec<_> =
            counts.iter().zip(&lengths).map(|(&count, &n)| self.arith(Arith::MinSI, count, n)).collect();
        self.probe(window, &vec![zero; counts.len()], &counts);
        let entries: Vec<_> = lengths.into_iter().map(|length| self.run_from(zero, length)).collect();
        self.view(self.part(window, &counts), &entries)
    }

    /// A gather takes positions along one dimension, so any other mask is taken a row at a time.
    fn rows(&self, shape: &[i64]) -> Vec<[Value<'m>; 3]> {
        shape[..shape.len() - 1].iter().map(|&length| [0, length, 1].map(|n| self.e.index(n))).collect()
    }

    /// The row `at` of the window, in which what is masked off is outside.
    fn enabled_of_row(&self, window: &Window<'m>, mask: Value<'m>, at: &[Value<'m>]) -> Value<'m> {
        let (e, enabled) = (&self.e, self.extract(mask, at));
        let (shape, one) = (enabled.shape(), e.index(1));
        let step = e.op("vector.step").value(e.cx().vector(&shape, Element::Index));
        let positions_or = |other| e.select(enabled, step, self.broadcast(e.index(other), &shape));
        let positions = positions_or(-1);
        let firsts = [at, &[self.reduce(Combining::MinSigned, positions_or(shape[0]))]].concat();
        let lasts = [at, &[self.reduce(Combining::MaxSigned, positions)]].concat();
        self.probe(
            window,
            &firsts,
            &lasts.into_iter().map(|last| self.arith(Arith::AddI, last, one)).collect::<Vec<_>>(),
        );
        let entries: Vec<_> = at.iter().map(|&row| DimIndex::At(row)).chain([DimIndex::Gather(positions)]).collect();
        self.view(self.part(window, &self.lengths(window)), &entries)
    }

    /// A fill or a clip would hide a broken promise of `in_bounds`. So two opposite corners of the enabled box are
    /// loaded without one: nothing uses their values, and only the bounds checks remain.
    fn probe(&self, window: &Window<'m>, firsts: &[Value<'m>], ends: &[Value<'m>]) {
        if !window.sides.iter().any(|side| side.in_bounds) {
            return;
        }
        let e = &self.e;
        let (mut corners, mut has_elements) = ([window.starts.clone(), window.starts.clone()], Vec::new());
        for ((side, &first), &end) in window.sides.iter().zip(firsts).zip(ends) {
            let [mut low, mut high] = [first, end].map(|n| self.arith(Arith::AddI, window.starts[side.dim], n));
            if side.in_bounds {
                has_elements.push(e.compare(IntPredicate::Slt, first, end));
            } else {
                low = self.arith(Arith::MaxSI, low, e.index(0));
                high = self.arith(Arith::MinSI, high, self.extent(window.source, side.dim));
                has_elements.push(e.compare(IntPredicate::Slt, low, high));
            }
            (corners[0][side.dim], corners[1][side.dim]) = (low, self.arith(Arith::SubI, high, e.index(1)));
        }
        e.when(self.all(has_elements), || {
            for corner in corners {
                self.load_at(window.source, &corner);
            }
        });
    }

    /// Of a mask of one element.
    fn is_enabled(&self, mask: &Mask<'m>) -> Value<'m> {
        match mask {
            Mask::All => self.all([]),
            Mask::Leading(counts) => self.e.compare(IntPredicate::Sgt, counts[0], self.e.index(0)),
            Mask::Any(mask) => self.e.unpack(*mask)[0],
        }
    }

    fn extract(&self, vector: Value<'m>, at: &[Value<'m>]) -> Value<'m> {
        if at.is_empty() {
            return vector;
        }
        let (cx, extract) = (self.e.cx(), self.e.op("vector.extract").operand(vector).operands(at.iter().copied()));
        let extract = extract.attribute("static_position", cx.i64_array(&vec![DYNAMIC; at.len()]));
        extract.value(cx.vector(&vector.shape()[at.len()..], vector.element()))
    }
}
