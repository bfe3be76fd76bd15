//! TMA's instructions, which one lane of the warpgroup issues.

use mgpu_dialect::{
    Element,
    attributes::ClusterAxes,
    ir::{Space, Value},
    ops::{Alloc, TensorMap, TmaLoad, TmaPrefetch, TmaStore},
};
use mgpu_layout::{Arithmetic, PanelLayout, box_corners};

use super::{LaneLowering, assembly::ELECT};
use crate::{analysis::MergedView, ints::Int};

/// No box that starts here reaches the tensor, and it is aligned for every element type.
const FAR_OUTSIDE: i64 = -1 << 20;

/// A view of global memory, as boxes of a tensor map.
struct Boxes<'m> {
    map: Value<'m>,
    /// Of the view's first element.
    coordinates: Vec<Int<'m>>,
    axes: Vec<usize>,
    corners: Vec<Vec<Int<'m>>>,
    /// The view's elements in each of the map's, along its first dimension.
    packed: i64,
    /// Whether the view has any element inside. If so, its coordinates fit 32 bits.
    touches: Int<'m>,
}

impl<'m> Boxes<'m> {
    /// `[$1, {$2, $3}]`, for operands from `first` on.
    fn spelling(&self, first: usize) -> String {
        let coordinates: Vec<_> = (1..=self.coordinates.len()).map(|i| format!("${}", first + i)).collect();
        format!("[${first}, {{{}}}]", coordinates.join(", "))
    }

    fn rank(&self) -> usize {
        self.coordinates.len()
    }
}

impl<'m> LaneLowering<'_, 'm> {
    fn boxes(&self, view: &MergedView<'m>, map: Value<'m>, coordinates: Vec<Value<'m>>, axes: Vec<usize>) -> Boxes<'m> {
        let (a, indexer) = (&self.wide, view.indexer.map(|old, _| self.int(old)));
        let described = map.defining_op().and_then(TensorMap::of).expect("a verified map");
        let extents = described.box_elements();
        let box_shape: Vec<_> = axes.iter().map(|&axis| extents[axis]).collect();
        let corners =
            box_corners(&view.shape, &box_shape).into_iter().map(|corner| corner.into_iter().map(Int::from).collect());
        Boxes {
            map: self.scalar(map),
            coordinates: coordinates.into_iter().map(|old| self.narrow.adopt(self.int(Int::Value(old)))).collect(),
            axes,
            corners: corners.collect(),
            packed: described.packed(),
            touches: a.all(indexer.dims.iter().map(|dim| a.less(dim.first, dim.end)).chain([indexer.present])),
        }
    }

    /// The map, and then the coordinates of one box.
    fn box_operands(&self, boxes: &Boxes<'m>, corner: &[Int<'m>]) -> Vec<Value<'m>> {
        let mut coordinates = boxes.coordinates.clone();
        for (&axis, &c) in boxes.axes.iter().zip(corner) {
            coordinates[axis] =
                self.narrow.add(coordinates[axis], self.narrow.div(c, if axis == 0 { boxes.packed } else { 1 }));
        }
        [boxes.map].into_iter().chain(coordinates.into_iter().map(|c| self.narrow.value(c))).collect()
    }

    /// The tiling of the buffer that a view is of.
    pub(super) fn tiling_of(&self, view: &MergedView<'m>) -> Option<PanelLayout> {
        let buffer = view.root.defining_op().and_then(Alloc::of)?;
        PanelLayout::new(
            &view.root.ty().as_ref()?.static_shape()?,
            view.element.stored_bits().into(),
            buffer.tiling().unwrap_or(0) as i64,
        )
    }

    /// For a view that `select-hardware` has not seen.
    pub(super) fn refuse_view(&self, reason: &str) {
        let op = self.user.get();
        let message = format!("`{}` cannot take this shared view, because {reason}", op.name());
        if self.errors.borrow().last().is_none_or(|last| last.message != message) {
            self.errors.borrow_mut().push(op.error(message));
        }
    }

    /// The address that the hardware is given for the element of a shared view at `corner`.
    pub(super) fn hardware_address(&self, view: &MergedView<'m>, corner: &[Int<'m>]) -> Int<'m> {
        let (a, Some(tiling)) = (&self.narrow, self.tiling_of(view)) else {
            self.refuse_view("it is a peer's, or has been reshaped or passed through control flow");
            return 0.into();
        };
        let mut start: Vec<_> = view.indexer.start.iter().map(|&old| a.adopt(self.int(old))).collect();
        view.indexer.dims.iter().zip(corner).for_each(|(dim, &c)| start[dim.axis] = a.add(start[dim.axis], c));
        let base = self.address_bits(self.base(view.root, Space::Shared), Element::I32);
        a.add(Int::Value(base), tiling.unswizzled(a, &start))
    }

    pub(super) fn tma_load(&self, load: TmaLoad<'m>) {
        let (a, from, to) = (&self.narrow, MergedView::of(load.from()), MergedView::of(load.to()));
        let allowed = a.and(self.check_view(&from, load.fills()), self.check_view(&to, false));
        let (_, barrier) = self.barrier(load.barriers(), load.index());
        self.in_warp(load.warp().unwrap_or(0) as i64, allowed, || {
            let mut boxes = self.boxes(&from, load.map(), load.coordinates(), load.axes());
            // One coordinate outside is enough to make the whole box zeros, and the others may have wrapped.
            let usable = self.tma_finds_edges(load).unwrap_or(boxes.touches);
            boxes.coordinates[0] = a.select(usable, boxes.coordinates[0], FAR_OUTSIDE);
            let bytes = from.shape.iter().product::<i64>() * i64::from(from.element.stored_bits()) / 8;
            self.instruction(&format!("{ELECT} @elected mbarrier.expect_tx.shared::cta.b64 [$0], {bytes};"), &[barrier]);
            let mask = load.multicast().map(|axes| self.share_among_peers(&mut boxes, axes));
            let (suffix, last) = match mask {
                Some(_) => (".multicast::cluster", format!(", ${}", 3 + boxes.rank())),
                None => ("", String::new()),
            };
            let (rank, source) = (boxes.rank(), boxes.spelling(2));
            let scope = if self.kernel.target().limits().multicast { "cluster" } else { "cta" };
            let text = format!(
                "{ELECT} @elected cp.async.bulk.tensor.{rank}d.shared::{scope}.global.mbarrier::complete_tx::bytes{suffix} \
                 [$0], {source}, [$1]{last};"
            );
            for corner in &boxes.corners {
                let shared = [a.value(self.hardware_address(&to, corner)), barrier];
                self.instruction(&text, &[&shared[..], &self.box_operands(&boxes, corner), mask.as_slice()].concat());
            }
        });
    }

    /// Where no coordinate can wrap, TMA itself finds what is outside, except in an empty tensor, whose map has one
    /// element. This gives whether the tensor has elements, which is the same for the whole launch.
    fn tma_finds_edges(&self, load: TmaLoad<'m>) -> Option<Int<'m>> {
        let (a, map) = (&self.wide, load.map().defining_op().and_then(TensorMap::of).expect("a verified map"));
        let fits = |old: Value<'m>| {
            let known = a.known(self.int(Int::Value(old)));
            known.min() >= i32::MIN.into() && known.max() <= i32::MAX.into()
        };
        let extents = map.numbers().into_iter().skip(1).step_by(2);
        let is_not_empty = || a.all(extents.map(|extent| a.less(0, self.int(Int::Value(extent)))));
        load.coordinates().into_iter().all(fits).then(is_not_empty)
    }

    /// Leaves this block its share of the boxes, and gives the mask of the blocks along `axes` of the cluster.
    fn share_among_peers(&self, boxes: &mut Boxes<'m>, axes: ClusterAxes) -> Value<'m> {
        let (a, cluster) = (&self.narrow, self.kernel.cluster());
        let rank =
            Int::Value(self.e.pure_asm("mov.u32 $0, %cluster_ctarank;", "=r", &[], self.scalar_type(Element::I32)));
        // This block's number among the peers, the rank of the first of them, and the mask as if that rank were 0.
        let (mut own, mut first, mut mask, mut peers) = (Int::from(0), rank, 1, 1);
        for axis in axes.axes() {
            let stride: i64 = cluster[..axis].iter().product();
            let position = a.rem(a.div(rank, stride), cluster[axis]);
            (own, first) = (a.add(own, a.mul(position, peers)), a.sub(first, a.mul(position, stride)));
            mask = (0..cluster[axis]).map(|peer| mask << (peer * stride)).sum::<i64>();
            peers *= cluster[axis];
        }
        let choose = |shares: &[Vec<Int<'m>>]| -> Vec<Int<'m>> {
            let along = |d: usize| {
                (1..)
                    .zip(&shares[1..])
                    .fold(shares[0][d], |other, (peer, corner)| a.select(a.equal(own, peer), corner[d], other))
            };
            (0..shares[0].len()).map(along).collect()
        };
        boxes.corners = boxes.corners.chunks(peers as usize).map(choose).collect();
        self.e.cast("arith.trunci", a.value(a.shl(mask, first)), Element::I16)
    }

    pub(super) fn tma_store(&self, store: TmaStore<'m>) {
        let (a, from, to) = (&self.narrow, MergedView::of(store.from()), MergedView::of(store.to()));
        let allowed = a.and(self.check_view(&from, false), self.check_view(&to, store.clip()));
        let boxes = self.boxes(&to, store.map(), store.coordinates(), store.axes());
        let (name, kind) = match store.reduce() {
            None => ("cp.async", String::new()),
            Some(kind) => ("cp.reduce.async", format!(".{}", kind.name())),
        };
        let (rank, target) = (boxes.rank(), boxes.spelling(1));
        let text = format!(
            "{ELECT} @elected {name}.bulk.tensor.{rank}d.global.shared::cta{kind}.tile.bulk_group {target}, [$0];"
        );
        self.in_leading_warp(a.and(allowed, boxes.touches), || {
            for corner in &boxes.corners {
                self.instruction(
                    &text,
                    &[vec![a.value(self.hardware_address(&from, corner))], self.box_operands(&boxes, corner)].concat(),
                );
            }
        });
    }

    pub(super) fn tma_prefetch(&self, prefetch: TmaPrefetch<'m>) {
        let boxes =
            self.boxes(&MergedView::of(prefetch.view()), prefetch.map(), prefetch.coordinates(), prefetch.axes());
        let text = format!(
            "{ELECT} @elected cp.async.bulk.prefetch.tensor.{}d.L2.global {};",
            boxes.rank(),
            boxes.spelling(0)
        );
        self.in_leading_warp(boxes.touches, || {
            boxes.corners.iter().for_each(|corner| self.instruction(&text, &self.box_operands(&boxes, corner)));
        });
    }

    /// The groups of the lanes that start no store are empty, and leaving those lanes out would take a branch.
    pub(super) fn commit_stores(&self) {
        if self.sync.stores.get() {
            self.instruction("cp.async.bulk.commit_group;", &[]);
        }
    }

    pub(super) fn wait_for_stores(&self, pending: usize, sources: bool) {
        if self.sync.stores.get() {
            self.instruction(
                &format!("cp.async.bulk.wait_group{} {pending};", if sources { ".read" } else { "" }),
                &[],
            );
        }
    }
}
