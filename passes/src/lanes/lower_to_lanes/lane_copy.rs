//! Copies into shared memory by `cp.async`, which takes 4, 8 or 16 aligned bytes of each lane past its registers, and
//! prefetches by the lanes.

use mgpu_dialect::{
    Element, Function,
    ir::Value,
    ops::{EndCopies, LaneCopy, Prefetch},
};
use mgpu_layout::{Arithmetic, Chunk, Layout, Width, WidthLimit};

use super::{
    LaneLowering,
    access::{Access, Side},
    none,
    transfer::Place,
};
use crate::{
    analysis::{LEAST_ASYNC_BYTES, MergedView},
    ints::Int,
};

const MOST_BYTES: i64 = 16;
/// Of the L2 cache.
const SECTOR_BITS: i64 = 256;

impl<'m> LaneLowering<'_, 'm> {
    pub(super) fn lane_copy(&self, copy: LaneCopy<'m>, layout: &Layout) {
        self.frugally(self.kernel.target().limits().tma, || self.copy_by_lanes(copy, layout));
    }

    fn copy_by_lanes(&self, copy: LaneCopy<'m>, layout: &Layout) {
        let (op, from, to) = (copy.0, MergedView::of(copy.from()), MergedView::of(copy.to()));
        let through_registers = || {
            let zero = || self.zero(self.scalar_type(from.element));
            let fill = copy.fills().then(|| copy.fill().map_or_else(zero, |fill| self.scalar(fill)));
            let tile = self.load_view(op, &from, fill, layout);
            self.store_view(op, tile.value, &to, copy.clip(), layout);
        };
        // `cp.async` fills with zeros, so with any other fill it takes only a source that lies wholly inside.
        let fills_itself = copy.fills() && copy.fill().is_none();
        let (source, target) =
            (self.access(op, &from, layout, fills_itself, false), self.access(op, &to, layout, copy.clip(), true));
        let bits = i64::from(from.element.stored_bits());
        let width = self.common_width(&source, &target, bits);
        let (chunks, bytes) = (width.chunks(layout), |chunk: &Chunk| chunk.registers.len() as i64 * bits / 8);
        let obstacle = match chunks.iter().any(|chunk| bytes(chunk) < LEAST_ASYNC_BYTES) {
            true => Some("its two views have no aligned runs of 4 bytes in common"),
            false if copy.fill().is_some() && !from.gathers().is_empty() => Some("the fill is not a constant zero"),
            false => (!to.gathers().is_empty()).then_some("the shared view is gathered"),
        };
        if let Some(reason) = obstacle {
            let message = format!("`cp.async` cannot make this copy, because {reason}");
            match self.kernel.0.has(Function::NO_COPY_FALLBACK) {
                true => {
                    let error = op.error(message).help("the fallback to ordinary accesses is switched off");
                    self.errors.borrow_mut().push(error);
                }
                false => self.editor.report(op.remark(message)),
            }
            return through_registers();
        }
        self.editor.report(op.remark(format!("copies {} bytes at a time, by `cp.async`", width.elements * bits / 8)));
        let start_all = |side| {
            for chunk in &chunks {
                let from = self.place_chunk(&source, chunk, self.mask(&source, side));
                let to = self.place_chunk(&target, chunk, None);
                let inside = match side {
                    Side::Whole => bytes(chunk).into(),
                    Side::Edge => self.bytes_inside(&source, chunk, width.dim, bits),
                };
                self.start_copy(from, to, bytes(chunk), self.narrow.select(from.enabled, inside, 0));
            }
        };
        let start = || {
            self.checked(&source, &[], |side, _| {
                // A copy that faults writes nothing.
                let is_placed =
                    if side == Side::Edge { self.allows(&source.addressing.indexer, true) } else { 1.into() };
                none(|| self.when(is_placed, || start_all(side)))
            })
        };
        let is_inside = |Access { addressing, .. }: &Access<'m>| {
            self.wide.and(self.reachable(&addressing.indexer), self.whole(&addressing.indexer))
        };
        let fits = if copy.clip() { is_inside(&target) } else { self.allows(&target.addressing.indexer, false) };
        let otherwise = || none(through_registers);
        match copy.fill() {
            Some(_) => {
                self.branch(self.wide.and(fits, is_inside(&source)), &[], || none(|| start_all(Side::Whole)), otherwise)
            }
            None => self.branch(fits, &[], start, otherwise),
        };
    }

    /// A run may end outside the source, but must not start there.
    fn common_width(&self, source: &Access<'m>, target: &Access<'m>, bits: i64) -> Width {
        let may_halve_a_byte = source.guarded && source.edge_width.elements * bits < 8;
        let (from, to) = (if may_halve_a_byte { source.edge_width } else { source.width }, target.width);
        if from.dim != to.dim || from.reversed || to.reversed {
            return Width::SINGLE;
        }
        let first = source.addressing.indexer.dims.get(from.dim).filter(|_| source.guarded).map(|dim| dim.first);
        let width = from.within(to.elements, to.limit);
        first.map_or(width, |first| width.within(self.wide.known(first).divisor(), WidthLimit::Extent))
    }

    /// Of a chunk whose first element is inside.
    fn bytes_inside(&self, source: &Access<'m>, chunk: &Chunk, dim: usize, bits: i64) -> Int<'m> {
        let (a, count) = (&self.narrow, chunk.registers.len() as i64);
        if count <= source.edge_width.elements {
            return (count * bits / 8).into();
        }
        let end = a.adopt(source.addressing.indexer.dims[dim].end);
        let left = a.sub(end, self.coordinate(&source.layout, &chunk.offset)[dim]);
        let inside = a.select(a.less(left, count), left, count);
        if bits < 8 { a.div(inside, 8 / bits) } else { a.mul(inside, bits / 8) }
    }

    /// Zeros follow the `read` bytes.
    fn start_copy(&self, from: Place<'m>, to: Place<'m>, bytes: i64, read: Int<'m>) {
        let mut operands: Vec<Value<'m>> = vec![self.address_of(to, Element::I32), self.address_of(from, Element::I64)];
        // Only whole pieces of 16 bytes can go past the L1 cache.
        let cache = if bytes == MOST_BYTES { "cg" } else { "ca" };
        let mut text = format!("cp.async.{cache}.shared.global [$0], [$1], {bytes}");
        if read != bytes.into() {
            operands.push(self.narrow.value(read));
            text += ", $2";
        }
        self.when(to.enabled, || self.instruction(&(text + ";"), &operands));
    }

    /// One element of each sector. None is outside, since an address without memory makes a prefetch very slow.
    pub(super) fn prefetch(&self, prefetch: Prefetch<'m>) {
        let view = MergedView::of(prefetch.view());
        let geometry = view.geometry(&self.intervals.borrow());
        let (order, run) = (geometry.order(), SECTOR_BITS / geometry.element_bits);
        let layout = Layout::coalesced(&view.shape, &order, run, 1);
        self.frugally(true, || {
            let access = self.access(prefetch.0, &view, &layout, true, true);
            for offset in layout.registers().offsets().filter(|offset| offset[order[0]] % run == 0) {
                let place =
                    self.place_chunk(&access, &Chunk { registers: Vec::new(), offset }, self.mask(&access, Side::Edge));
                let inside = self.e.cast("arith.extui", self.narrow.condition(place.enabled), Element::I32);
                let operands = [self.address_of(place, Element::I64), inside];
                self.instruction(
                    ".reg .pred inside; setp.ne.b32 inside, $1, 0; @inside prefetch.global.L2 [$0];",
                    &operands,
                );
            }
        });
    }

    fn address_of(&self, place: Place<'m>, element: Element) -> Value<'m> {
        self.e.apply("arith.addi", [self.address_bits(place.base, element), self.storable(place.offset)])
    }

    pub(super) fn end_copies(&self, end: EndCopies<'m>) {
        match end.barriers().zip(end.index()) {
            Some((barriers, index)) => {
                self.instruction("cp.async.mbarrier.arrive.shared.b64 [$0];", &[self.barrier(barriers, index).1])
            }
            None => self.instruction("cp.async.wait_all;", &[]),
        }
    }
}
