//! Whether an access may go ahead, and the fault where it may not.

use mgpu_artifact::FaultDimension;
use mgpu_dialect::{
    Element,
    attributes::FaultName,
    ir::{Space, Value},
};
use mgpu_layout::{Arithmetic, Indexer, Witness};

use super::{LaneLowering, none};
use crate::{
    analysis::name_of,
    analysis::{MergedView, Origins, is_argument},
    ints::Int,
};

/// Of a ref that may lie in more arguments than these, a fault names them all and does not tell them apart.
const MOST_TOLD_APART: usize = 8;

/// What a fault calls the gathered dimension `d`, whose positions count from the start of what was gathered from.
pub fn gathered_dimension(view: &MergedView<'_>, d: usize) -> FaultDimension {
    let (dim, Some(root)) = (view.indexer.dims[d], view.root.ty().as_ref()) else { return FaultDimension::OfView(d) };
    let has_roots_extent = match dim.end {
        Int::Constant(end) => root.extents[dim.axis] == Some(end),
        Int::Value(end) => end.defining_op().is_some_and(|op| op.name() == "memref.dim" && op.operand(0) == view.root),
    };
    let is_whole = has_roots_extent && (view.indexer.start[dim.axis], dim.step) == (0.into(), 1.into());
    if is_whole { FaultDimension::Own(dim.axis) } else { FaultDimension::Along(dim.axis) }
}

impl<'m> LaneLowering<'_, 'm> {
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
    pub(super) fn report(&self, root: Value<'m>, indexer: &Indexer<Int<'m>>, guarded: bool) {
        let (outside, misplaced) = (indexer.outside, indexer.misplaced);
        self.branch(
            if guarded { 1.into() } else { misplaced.is },
            &[],
            || none(|| self.out_of_bounds(root, FaultName::View, misplaced.witness, misplaced.tile)),
            || none(|| self.out_of_bounds(root, FaultName::Element, outside, 0.into())),
        );
    }

    /// The fault names the argument or the buffer that `root` is, or that it points to after control flow.
    pub(super) fn out_of_bounds(&self, root: Value<'m>, kind: FaultName, witness: Witness<Int<'m>>, detail: Int<'m>) {
        let fault = |subject| self.fault_in(subject, witness.dimension, kind, [witness.index, witness.extent, detail]);
        let mut roots = match root.defining_op().map_or(is_argument(root), |op| op.name() == "mgpu.alloc") {
            true => vec![root],
            false => self.origins.get_or_init(|| Origins::of_kernel(self.kernel)).roots(root),
        };
        roots.sort_by_cached_key(|root| (root.defining_op().map(|op| op.source_location()), root.position()));
        if (2..=MOST_TOLD_APART).contains(&roots.len()) && roots.iter().all(|&root| is_argument(root)) {
            // Only the first fault is recorded, so the last needs no test.
            let (last, others) = roots.split_last().expect("two roots");
            let address = |root| {
                let bits = self.address_bits(self.base(root, Space::Global), Element::I64);
                Int::Value(self.e.cast("arith.index_cast", bits, Element::Index))
            };
            for &other in others {
                self.when(self.wide.equal(address(root), address(other)), || fault(name_of(other)));
            }
            return fault(name_of(*last));
        }
        fault(roots.into_iter().map(name_of).collect::<Vec<_>>().join(" or "));
    }

    /// [`Self::allows`], with the fault where it does not.
    pub(super) fn check_view(&self, view: &MergedView<'m>, guarded: bool) -> Int<'m> {
        let indexer = view.indexer.map(|old, _| self.int(old));
        let allowed = self.allows(&indexer, guarded);
        self.when(self.wide.not(allowed), || self.report(view.root, &indexer, guarded));
        allowed
    }
}
