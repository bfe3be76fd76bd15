//! Gathered dimensions. A later link on one changes its vector of positions, and nothing else.

use mgpu_dialect::{
    Diagnostic, Element,
    ir::{Op, Value},
    ops::{Arith, EachWarp, IntPredicate, Take},
};
use mgpu_layout::{Arithmetic, Chain, Step};

use super::Merger;
use crate::ints::Int;

/// A position that is inside no view.
const NOWHERE: i64 = -1;

impl<'m> Merger<'_, 'm> {
    pub(super) fn gather(&self, chain: &mut Chain<Int<'m>>, d: usize, positions: Value<'m>) {
        let mut positions = self.e.cast(Arith::IndexCast, positions, Element::Index);
        let dim = &mut chain.indexer.dims[d];
        if let Some(Int::Value(earlier)) = dim.positions {
            positions = self.take(earlier, positions);
        }
        (dim.extent, dim.positions) = (positions.shape()[0].into(), Some(Int::Value(positions)));
    }

    pub(super) fn step_gathered(
        &self,
        op: Op<'m>,
        chain: &mut Chain<Int<'m>>,
        d: usize,
        step: Step<Int<'m>>,
    ) -> Result<(), Diagnostic> {
        let (e, dim) = (self.e, chain.indexer.dims[d]);
        let earlier = dim.positions.and_then(Int::as_value).expect("a gathered dimension");
        if let Step::At(position) = step {
            let extract = e.op("vector.extract").operands([earlier, self.ints.value(position)]);
            let found = extract.attribute("static_position", e.cx().i64_array(&[i64::MIN])).value(self.index_type());
            let position = self.ints.select(self.ints.less_unsigned(position, dim.extent), Int::Value(found), NOWHERE);
            (chain.indexer.dims[d].extent, chain.indexer.dims[d].positions) = (dim.end, None);
            chain.step(&self.ints, d, Step::At(position));
            return Ok(());
        }
        let mut window = Chain::whole(&[dim.extent]);
        window.step(&self.ints, 0, step);
        let (start, inner) = (window.indexer.start[0], window.indexer.dims[0]);
        let Int::Constant(length @ 1..) = inner.extent else {
            let error = op.error("a slice of a gathered dimension needs a static length above zero");
            return Err(error.help("slice the positions, and gather afterwards"));
        };
        window.indexer.misplaced.witness.dimension = chain.dimension(d).sliced().code().into();
        chain.misplace(&self.ints, window.indexer.misplaced);
        let j = e.op("vector.step").value(e.cx().vector(&[length], Element::Index));
        let moved = e.apply(Arith::MulI, [j, self.spread(j, inner.step)]);
        let bound = |predicate, int| e.compare(predicate, j, self.spread(j, int));
        let inside = e.apply(Arith::AndI, [bound(IntPredicate::Sge, inner.first), bound(IntPredicate::Slt, inner.end)]);
        let taken = self.take(earlier, e.apply(Arith::AddI, [moved, self.spread(j, start)]));
        let positions = e.select(inside, taken, self.spread(j, NOWHERE.into()));
        (chain.indexer.dims[d].extent, chain.indexer.dims[d].positions) = (inner.extent, Some(Int::Value(positions)));
        Ok(())
    }

    /// Positions are a tile, spread over the lanes, so they cannot go where there are no tiles.
    pub(super) fn refuse_gathered(&self, user: Op<'m>, view: Value<'m>) -> Result<(), Diagnostic> {
        if self.refs[&view].chain.indexer.dims.iter().all(|dim| dim.positions.is_none()) {
            return Ok(());
        }
        let error = user.error(format!("a gathered view cannot pass through `{}`", user.name()));
        Err(error.help(match EachWarp::of(user) {
            Some(_) => "its positions are a tile, so take one position at a time",
            None => "pass the ref and the positions, and gather afterwards",
        }))
    }

    fn take(&self, earlier: Value<'m>, positions: Value<'m>) -> Value<'m> {
        Take::emit(self.e, earlier, positions, Some(self.ints.value(NOWHERE.into())), None).value(positions.ty())
    }

    fn spread(&self, like: Value<'m>, int: Int<'m>) -> Value<'m> {
        self.e.op("vector.broadcast").operand(self.ints.value(int)).value(like.ty())
    }
}
