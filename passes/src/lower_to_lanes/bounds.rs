//! Whether an access may go ahead, and the fault where it may not.

use mgpu_dialect::attributes::FaultName;
use mgpu_layout::{Arithmetic, Indexer};

use super::{Lowering, none};
use crate::{analysis::MergedView, ints::Int};

impl<'m> Lowering<'_, 'm> {
    fn placed(&self, indexer: &Indexer<Int<'m>>) -> Int<'m> {
        if self.kernel.checks_bounds() { self.wide.not(indexer.misplaced.is) } else { 1.into() }
    }

    /// Whether any element can be inside.
    pub(super) fn reachable(&self, indexer: &Indexer<Int<'m>>) -> Int<'m> {
        self.wide.and(self.placed(indexer), indexer.present)
    }

    /// Whether no dimension overhangs, leaving aside gathered ones.
    pub(super) fn whole(&self, indexer: &Indexer<Int<'m>>) -> Int<'m> {
        self.wide.all(indexer.dims.iter().filter(|dim| dim.positions.is_none()).map(|dim| dim.is_whole(&self.wide)))
    }

    /// Whether an access is in bounds. `guarded` says that it has a `fill` or a `clip`.
    pub(super) fn allows(&self, indexer: &Indexer<Int<'m>>, guarded: bool) -> Int<'m> {
        match guarded || !self.kernel.checks_bounds() {
            true => self.placed(indexer),
            false => self.wide.and(self.reachable(indexer), self.whole(indexer)),
        }
    }

    /// The fault of an access that is out of bounds.
    pub(super) fn report(&self, indexer: &Indexer<Int<'m>>, guarded: bool) {
        let (outside, misplaced) = (indexer.outside, indexer.misplaced);
        self.branch(
            if guarded { 1.into() } else { misplaced.is },
            &[],
            || {
                none(|| {
                    self.fault(FaultName::View, [misplaced.witness.index, misplaced.witness.extent, misplaced.tile])
                })
            },
            || none(|| self.fault(FaultName::Element, [outside.index, outside.extent, 0.into()])),
        );
    }

    /// [`Self::allows`], with the fault where it does not.
    pub(super) fn check_view(&self, view: &MergedView<'m>, guarded: bool) -> Int<'m> {
        let indexer = view.indexer.map(|old, _| self.int(old));
        let allowed = self.allows(&indexer, guarded);
        self.when(self.wide.not(allowed), || self.report(&indexer, guarded));
        allowed
    }
}
