//! A ref after `merge-indexers`: a root and one indexer.
//!
//! Invariant: the indexer is in the root's coordinates, so two views of one root can be compared axis by axis. A buffer
//! that is used directly counts as the view of all of it.
//!
//! ```mlir
//! %v = mgpu.view %x, %start, ... {indexer = ...}    // each `?` of the indexer takes the next operand
//! mgpu.load %v
//! ```

use mgpu_dialect::{
    Element,
    ir::{Op, Space, Value},
    ops::{Kind, Peer, Store, View},
};
use mgpu_layout::{Abstract, Arithmetic, Chain, Geometry, Indexer, Known, Realigned};

use super::{Intervals, is_loop};
use crate::ints::Int;

#[derive(Clone, Debug)]
pub struct MergedView<'m> {
    /// A kernel argument, an `mgpu.alloc` or a pointer.
    pub root: Value<'m>,
    pub indexer: Indexer<Int<'m>>,
    pub element: Element,
    pub space: Space,
    /// Empty where an extent is `?`: such a view has an address, but is never loaded.
    pub shape: Vec<i64>,
}

/// The view of a load, a store or an atomic.
pub fn accessed_view(op: Op<'_>) -> Option<Value<'_>> {
    match Kind::of(op) {
        Kind::Load(load) => Some(load.view()),
        Kind::Store(store) => Some(store.view()),
        Kind::Atomic(atomic) => Some(atomic.view()),
        _ => None,
    }
}

impl<'m> MergedView<'m> {
    pub fn of(value: Value<'m>) -> Self {
        let ty = value.ty().as_ref().expect("a ref");
        let shape = ty.static_shape().unwrap_or_default();
        let (root, indexer) = match value.defining_op().and_then(View::of) {
            Some(view) => {
                let mut operands = view.values().into_iter();
                let mut next = || Int::Value(operands.next().expect("an operand for each `?`"));
                (view.root(), view.indexer().map(|fixed, _| fixed.map_or_else(&mut next, Int::Constant)))
            }
            None => (value, Chain::whole(&shape.iter().map(|&extent| extent.into()).collect::<Vec<_>>()).indexer),
        };
        Self { root, indexer, element: ty.element, space: ty.space, shape }
    }

    pub fn is_of_peer(&self) -> bool {
        self.root.defining_op().and_then(Peer::of).is_some()
    }

    pub fn known(&self, intervals: &Intervals<'m>) -> Indexer<Known> {
        self.indexer.map(|int, _| int.known(intervals))
    }

    pub fn geometry(&self, intervals: &Intervals<'m>) -> Geometry {
        geometry(self.root, self.known(intervals), &self.shape, self.element, intervals)
    }

    /// As `op` accesses it.
    ///
    /// Realigning takes more instructions than accesses of two bytes do, and half their registers. So it pays for bytes,
    /// and for a copy into shared memory, whose speed is that of the loads in flight. Elsewhere it gains a few percent
    /// on long rows, and loses more on short ones and in loops, where its shuffles lengthen each trip. That is, unless
    /// neighbours are then grouped, which would take more shuffles from a lane each.
    pub fn geometry_for(&self, op: Op<'m>, intervals: &Intervals<'m>) -> Geometry {
        let geometry = self.geometry(intervals);
        let stages =
            |(user, _)| Store::of(user).is_some_and(|store| MergedView::of(store.view()).space == Space::Shared);
        let realigns_from = match Kind::of(op) {
            Kind::Atomic(_) => return geometry.one_at_a_time(),
            _ if self.space == Space::Shared || geometry.element_bits > 16 => None,
            Kind::LaneCopy(_) => Some(Realigned::SHORTEST),
            Kind::Load(_) if op.result(0).uses().into_iter().all(stages) => Some(Realigned::SHORTEST),
            Kind::Load(_) if is_grouped(op.result(0)) => Some(Realigned::LONGEST),
            _ if geometry.element_bits == 8 => Some(Realigned::SHORTEST),
            _ => (!op.ancestors().any(is_loop)).then_some(Realigned::LONGEST),
        };
        Geometry { realigns_from, ..geometry }
    }

    /// Each gathered dimension, with its vector of positions.
    pub fn gathers(&self) -> Vec<(usize, Value<'m>)> {
        let gather = |(d, dim): (usize, &mgpu_layout::Dim<Int<'m>>)| Some((d, dim.positions?.as_value()?));
        self.indexer.dims.iter().enumerate().filter_map(gather).collect()
    }
}

/// Whether `value` goes through a few element-wise ops and nowhere else, and then has its rows split into short runs.
fn is_grouped<'m>(value: Value<'m>) -> bool {
    use mgpu_dialect::ops::Upstream::{Arith, Broadcast, Select, ShapeCast};
    const MOST_STEPS: usize = 16;
    const LONGEST_RUN: i64 = 32;
    let next = |value: &Value<'m>| {
        let [(user, _)] = value.uses()[..] else { return None };
        let passes_on =
            matches!(Kind::of(user), Kind::Convert(_) | Kind::Upstream(Arith(_) | Select | Broadcast | ShapeCast));
        passes_on.then(|| user.result(0))
    };
    let row = |value: Value<'m>| value.shape().last().copied().unwrap_or(1);
    let mut later = std::iter::successors(Some(value), next).take(MOST_STEPS);
    later.any(|it| row(it) < row(value) && (2..=LONGEST_RUN).contains(&row(it)))
}

/// Of a view of `root` with this shape and element.
pub(super) fn geometry<'m>(
    root: Value<'m>,
    indexer: Indexer<Known>,
    shape: &[i64],
    element: Element,
    intervals: &Intervals<'m>,
) -> Geometry {
    let strides: Vec<_> = (0..indexer.start.len()).map(|axis| intervals.stride(root, axis)).collect();
    let mut chain = Chain::resume(indexer);
    chain.flatten(&Abstract, &strides);
    let element_bits = i64::from(element.stored_bits());
    // Only the lowest bits of the address matter, and they survive the wrapping.
    let base = Abstract.div(Abstract.mul(intervals.address(root), 8), element_bits).with_range_of(Known::ANY);
    let dims = &chain.indexer.dims;
    Geometry {
        shape: shape.to_vec(),
        element_bits,
        address: Abstract.add(base, chain.indexer.start[0]),
        strides: dims.iter().map(|dim| dim.step).collect(),
        gathered: dims.iter().map(|dim| dim.positions.is_some()).collect(),
        realigns_from: None,
    }
}

/// The shape of a vector, or of a ref whose shape is static.
pub fn shape_of(value: Value<'_>) -> Vec<i64> {
    value.ty().as_ref().map_or_else(|| value.shape(), |ty| ty.static_shape().expect("a verified shape"))
}
