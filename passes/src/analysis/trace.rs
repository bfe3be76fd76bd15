//! Follows a view back to its root, and lists the indexing steps (*links*) along each axis of the root.
//!
//! Invariant: applying the links to the root, in order, gives the view. A chain that they cannot express has no trace.
//!
//! ```mlir
//! %rows = mgpu.index %x, %i {tile, all}    // axis 0 has the link `Tile`, and axis 1 none
//! %t = memref.transpose %rows              // the view's dimensions are axes 1 and 0
//! ```

use mgpu_dialect::{
    attributes::DimKind,
    ir::Value,
    ops::{Alloc, Kind, Ring, RingTake, Upstream},
};
use mgpu_layout::{Abstract, Chain, Indexer, Known, PanelLayout, Step};

use super::{Intervals, MergedView, is_argument, shape_of};
use crate::ints::Int;

/// Each copy follows its own chain, so long ones would take quadratic time.
const MAX_LINKS: usize = 256;

pub struct Trace<'m> {
    pub root: Value<'m>,
    /// For each axis of the root, what was done to it.
    pub links: Vec<Vec<Step<Int<'m>>>>,
    /// For each dimension of the view, its axis.
    pub axes: Vec<usize>,
    /// Whether a link is a `part`, so that elements may be outside although the links leave them inside.
    pub has_part: bool,
}

impl<'m> Trace<'m> {
    /// `None` where the chain holds anything but indexing and transposes, or is too long.
    pub fn of(view: Value<'m>) -> Option<Self> {
        Self::with_gathers(view).and_then(|(trace, gathered)| gathered.is_empty().then_some(trace))
    }

    /// With the axes that are gathered. A gather counts as a slice from any of its positions, which is enough to tell
    /// the view's alignment.
    pub(super) fn with_gathers(view: Value<'m>) -> Option<(Self, Vec<usize>)> {
        let (mut ops, mut root) = (Vec::new(), view);
        while !is_argument(root) && root.defining_op().and_then(Alloc::of).is_none() {
            ops.push(root.defining_op().filter(|_| ops.len() < MAX_LINKS)?);
            root = match root.defining_op().and_then(RingTake::of) {
                Some(take) => Ring::used_by(take.0)?.buffers()[root.position()],
                None => root.defining_op()?.get_operand(0)?,
            };
        }
        let rank = root.ty().as_ref()?.rank();
        let mut trace = Self { root, links: vec![Vec::new(); rank], axes: (0..rank).collect(), has_part: false };
        let mut gathered = Vec::new();
        for op in ops.into_iter().rev() {
            match Kind::of(op) {
                Kind::Upstream(Upstream::CastRef) => {}
                // Any stage will do, since a ring is expanded before a trace gives addresses.
                Kind::RingTake(_) => trace.links[trace.axes.remove(0)].push(Step::At(Int::Constant(0))),
                Kind::Upstream(Upstream::TransposeRef) => {
                    trace.axes =
                        op.attribute("permutation")?.as_projection()?.into_iter().map(|d| trace.axes[d]).collect();
                }
                Kind::Index(index) => {
                    trace.has_part |= index.part();
                    let mut extents = op.result(0).ty().as_ref()?.extents.into_iter();
                    let mut operands = index.indices().into_iter().map(Int::Value);
                    for (kind, axis) in index.dims().0.into_iter().zip(std::mem::take(&mut trace.axes)) {
                        let extent = if kind == DimKind::At { None } else { extents.next()? };
                        trace.links[axis].extend(match kind {
                            DimKind::All => None,
                            DimKind::At => Some(Step::At(operands.next()?)),
                            DimKind::Tile => Some(Step::Tile { number: operands.next()?, extent: extent? }),
                            DimKind::Slice => {
                                let (start, step) = (operands.next()?, operands.next()?);
                                Some(Step::Slice {
                                    start,
                                    step,
                                    length: extent.map(Int::Constant).or_else(|| operands.next())?,
                                })
                            }
                            DimKind::Gather => {
                                gathered.push(axis);
                                Some(Step::Slice { start: operands.next()?, step: 1.into(), length: extent?.into() })
                            }
                        });
                        trace.axes.extend((kind != DimKind::At).then_some(axis));
                    }
                }
                _ => return None,
            }
        }
        Some((trace, gathered))
    }

    pub(super) fn indexer(&self, intervals: &Intervals<'m>) -> Option<Indexer<Known>> {
        let extents: Vec<_> = (0..self.links.len()).map(|axis| intervals.extent(self.root, axis)).collect();
        let mut chain = Chain::whole(&extents);
        for (axis, links) in self.links.iter().enumerate().rev() {
            links.iter().for_each(|link| chain.step(&Abstract, axis, link.map(|int| int.known(intervals))));
        }
        let position = |axis: &usize| chain.indexer.dims.iter().position(|dim| dim.axis == *axis);
        chain.transpose(&self.axes.iter().map(position).collect::<Option<Vec<_>>>()?);
        if self.has_part {
            chain.indexer.present = chain.indexer.present.union(0.into());
        }
        Some(chain.indexer)
    }
}

/// A view of a buffer, with what is known of its indexer.
pub struct SharedView<'m> {
    pub buffer: Alloc<'m>,
    pub indexer: Indexer<Known>,
}

impl<'m> SharedView<'m> {
    pub fn of(view: Value<'m>, intervals: &Intervals<'m>) -> Option<Self> {
        if let Some(Kind::View(merged)) = view.defining_op().map(Kind::of) {
            let buffer = merged.root().defining_op().and_then(Alloc::of)?;
            return Some(Self { buffer, indexer: MergedView::of(view).known(intervals) });
        }
        let trace = Trace::of(view)?;
        let buffer = trace.root.defining_op().and_then(Alloc::of)?;
        Some(Self { buffer, indexer: trace.indexer(intervals)? })
    }

    pub fn tiling(&self, panel: i64) -> Option<PanelLayout> {
        let buffer = self.buffer.0.result(0);
        PanelLayout::new(&shape_of(buffer), buffer.element().stored_bits().into(), panel)
    }
}
