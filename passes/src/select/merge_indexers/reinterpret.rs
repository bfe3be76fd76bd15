//! `mgpu.reinterpret`: the view goes on from a pointer, in units of the new element.

use mgpu_dialect::{
    Diagnostic, Element,
    ops::{Arith, IsAligned, Reinterpret},
};
use mgpu_layout::{Arithmetic, Chain, Dim, Indexer, Known};

use super::{Merged, Merger};
use crate::ints::Int;

impl<'m> Merger<'_, 'm> {
    pub(super) fn reinterpret(&self, view: Reinterpret<'m>) -> Result<Merged<'m>, Diagnostic> {
        let (a, op, source) = (&self.ints, view.0, &self.refs[&view.source()]);
        let element = op.result(0).element();
        let [from, to] = [view.source().element(), element].map(|element| i64::from(element.stored_bits()));
        let merged = self.flattened(source.clone());
        if from == to {
            return Ok(merged);
        }
        let mut indexer = merged.chain.indexer;
        let row = *indexer.dims.last().expect("a verified rank");
        if row.positions.is_some() {
            let error = op.error("the last dimension is gathered, so it cannot be rescaled");
            return Err(error.help("change the element type first, and gather afterwards"));
        }
        let mut needs = vec![(a.or(a.equal(row.step, 1), a.less(row.extent, 2)), "its rows are not contiguous")];
        if from < to {
            let divides = |number| a.equal(a.and(number, to / from - 1), 0);
            let outer = indexer.dims.iter().rev().skip(1).map(|dim| a.or(divides(dim.step), self.is_one_place(dim)));
            let bytes = to / 8;
            let is_aligned = match self.intervals.borrow().address(source.root).divisor() >= bytes {
                true => 1.into(),
                false => {
                    let test = IsAligned::emit(self.e, merged.root, bytes as usize);
                    Int::Value(test.value(self.e.cx().scalar(Element::I1)))
                }
            };
            needs.push((a.all(outer.chain([is_aligned, divides(indexer.start[0])])), "its rows are not aligned"));
            needs.push((divides(row.extent), "its rows do not consist of whole elements"));
        }
        for (holds, problem) in needs.into_iter().filter(|&(holds, _)| holds != 1.into()) {
            let message = self.e.cx().string(format!("this ref cannot be viewed as {element}, because {problem}"));
            self.e.op("cf.assert").operand(a.condition(holds)).attribute("msg", message).build();
            indexer.present = a.and(indexer.present, holds);
        }
        self.rescale(&mut indexer, from, to);
        Ok(Merged { chain: Chain::resume(indexer), ..merged })
    }

    /// Whether no step along `dim` is ever taken.
    fn is_one_place(&self, dim: &Dim<Int<'m>>) -> Int<'m> {
        if dim.positions.is_some() { 0.into() } else { self.ints.less(dim.extent, 2) }
    }

    /// From elements of `from` bits to those of `to`. One that is only partly inside is outside.
    fn rescale(&self, indexer: &mut Indexer<Int<'m>>, from: i64, to: i64) {
        let a = &self.ints;
        let scaled = |number| if from > to { a.mul(number, from / to) } else { self.floor_div(number, to / from) };
        indexer.start[0] = scaled(indexer.start[0]);
        let (row, outer) = indexer.dims.split_last_mut().expect("a verified rank");
        outer.iter_mut().for_each(|dim| dim.step = scaled(dim.step));
        let extent = scaled(row.extent);
        let first = a.min(scaled(a.add(row.first, (to / from - 1).max(0))), extent);
        *row = Dim { extent, step: 1.into(), first, end: scaled(row.end), ..*row };
    }

    /// By a power of two.
    fn floor_div(&self, number: Int<'m>, divisor: i64) -> Int<'m> {
        let (a, known, shift) = (&self.ints, self.ints.known(number), divisor.ilog2());
        if known.min() >= 0 {
            return a.div(number, divisor);
        }
        let quotient = self.e.apply(Arith::ShrSI, [a.value(number), self.e.index(shift.into())]);
        self.intervals.borrow_mut().define(quotient, Known::between(known.min() >> shift, known.max() >> shift));
        a.lift(quotient)
    }
}
