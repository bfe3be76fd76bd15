//! Loads, stores and atomics through views.
//!
//! One uniform branch separates a view that lies wholly inside, which is accessed without masks, from the rest, which
//! is masked if the op has a `fill` or `clip`, and a fault if not. A short access that masks do not narrow has only its
//! masked form.

use mgpu_dialect::{
    Element, Function, Semantics,
    attributes::FaultName,
    ir::{Op, Space, Type, Value},
    ops::{Atomic, Load, Store, Update},
};
use mgpu_layout::{Arithmetic, Chunk, Layout, Realigned, ShortRows, Width, WidthLimit, Witness};

use super::{
    LaneLowering,
    address::Addressing,
    none,
    tile::LaneTile,
    transfer::{Place, in_register_order},
};
use crate::{
    analysis::{Matrices, MergedView, is_argument, matrix_chunks},
    ints::Int,
};

/// Up to this many accesses of a lane, their masks take about as many instructions as the branch that would avoid them.
const MOST_ALWAYS_MASKED: usize = 4;
/// A lane can spare a register for each of this many elements of 16 bits.
const MOST_UNPACKED: i64 = 16;

/// One op's access to a view.
pub struct Access<'m> {
    pub addressing: Addressing<'m>,
    pub layout: Layout,
    /// Elements outside are filled or clipped.
    pub guarded: bool,
    /// Copies of an element take no part.
    owners_only: bool,
    /// Where the view is wholly inside, and where it is not.
    pub width: Width,
    pub edge_width: Width,
    /// Where `ldmatrix` or `stmatrix` can move a whole view.
    matrices: Option<Matrices>,
    /// Where one access can take several rows of a whole view.
    short_rows: Option<ShortRows>,
    /// Where rows of unknown alignment are accessed widely all the same.
    realigned: Option<Realigned>,
    /// A load or a store of global memory, whose masks are predicates and no branches.
    is_predicated: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Side {
    Whole,
    Edge,
}

impl Access<'_> {
    fn chunks(&self, side: Side) -> Vec<Chunk> {
        if let Some(matrices) = self.matrices(side) {
            return matrices.chunks.clone();
        }
        if let Some(realigned) = self.realigned {
            return realigned.chunks(&self.layout);
        }
        match (side, self.short_rows) {
            (Side::Whole, Some(short)) => short.chunks(&self.layout),
            (Side::Whole, None) => self.width.chunks(&self.layout),
            (Side::Edge, _) => self.edge_width.chunks(&self.layout),
        }
    }

    /// Whether a second copy of the code, without masks, would be faster.
    fn gains_from_a_branch(&self) -> bool {
        let is_short = || {
            let chunks = self.chunks(Side::Edge).len();
            // The masks of realigned rows double the accesses at their ends.
            chunks <= MOST_ALWAYS_MASKED && chunks == self.chunks(Side::Whole).len() && self.realigned.is_none()
        };
        !(self.layout.shape().is_empty() || self.is_predicated && is_short())
    }

    fn matrices(&self, side: Side) -> Option<&Matrices> {
        self.matrices.as_ref().filter(|_| side == Side::Whole)
    }
}

/// How one side of the branch places each chunk.
type Placer<'p, 'm> = &'p dyn Fn(&Chunk) -> Place<'m>;

impl<'m> LaneLowering<'_, 'm> {
    pub(super) fn access(
        &self,
        op: Op<'m>,
        view: &MergedView<'m>,
        layout: &Layout,
        guarded: bool,
        writes: bool,
    ) -> Access<'m> {
        let addressing = self.addressing(view, layout);
        let geometry = view.geometry_for(op, &self.intervals.borrow());
        let mut width = geometry.width_in(layout);
        if let Some(swizzle) = addressing.swizzle() {
            width = width.within(swizzle.unit() * 8 / geometry.element_bits, WidthLimit::Layout);
        }
        let edge_width = addressing.indexer.dims.get(width.dim).map_or(width, |dim| {
            let whole_extent = dim.end == dim.extent;
            let bounds = [Some(dim.first), Some(dim.end).filter(|_| !whole_extent)].into_iter().flatten();
            bounds.fold(width, |width, bound| width.within(self.wide.known(bound).divisor(), WidthLimit::Extent))
        });
        let in_own_rows = view.space == Space::Shared && !addressing.peer && view.gathers().is_empty();
        let in_own_rows = in_own_rows && addressing.swizzle().is_none_or(|swizzle| swizzle.unit() >= 16);
        let in_own_rows = in_own_rows && (!writes || self.kernel.target().limits().sm90_instructions);
        Access {
            short_rows: geometry.short_rows_in(layout).filter(|_| view.space == Space::Global),
            realigned: geometry.realigned_in(layout),
            matrices: in_own_rows
                .then(|| matrix_chunks(layout, geometry.width(), geometry.element_bits))
                .flatten()
                .filter(|it| it.across.is_some() || width.elements * geometry.element_bits == 32),
            is_predicated: view.space == Space::Global && (Load::of(op).is_some() || Store::of(op).is_some()),
            addressing,
            layout: layout.clone(),
            guarded,
            owners_only: writes,
            width,
            edge_width,
        }
    }

    fn remark_on_width(&self, op: Op<'m>, access: &Access<'m>, view: &MergedView<'m>) {
        if view.shape.is_empty() {
            return;
        }
        let element_bits = i64::from(view.element.stored_bits());
        let size = |width: Width| match width.elements * element_bits {
            4 => "half a byte".into(),
            8 => "1 byte".into(),
            bits => format!("{} bytes", bits / 8),
        };
        let (verb, Width { dim, limit, .. }) = (if access.owners_only { "stores" } else { "loads" }, access.width);
        let mut message = format!("{verb} {} at a time along dimension {dim}, {limit}", size(access.width));
        if let Some(short) = access.short_rows {
            let size = size(Width { elements: short.elements(), ..access.width });
            message =
                format!("{verb} {size} at a time, from {} short rows along dimension {}", short.rows, short.outer);
        }
        if let Some(Realigned { elements, .. }) = access.realigned {
            let (wide, single) = (size(Width { elements, ..access.width }), size(Width::SINGLE));
            let message = format!(
                "{verb} {wide} at a time along dimension {dim}, realigned in registers; {single} at the ends of rows, {limit}"
            );
            return self.editor.report(op.remark(message));
        }
        if let Some(matrices) = &access.matrices {
            let form = if matrices.across.is_some() { "transposed matrices" } else { "matrices" };
            message = format!("{verb} 16 bytes at a time along dimension {dim}, as {form}");
        }
        if access.guarded && (access.edge_width != access.width || access.short_rows.is_some()) {
            message += &format!("; {} where the view overhangs", size(access.edge_width));
        }
        self.editor.report(op.remark(message));
    }

    /// Emits `transfer` for a whole view, and for an overhanging one. After a fault the results are zero.
    pub(super) fn checked(
        &self,
        access: &Access<'m>,
        results: &[Type<'m>],
        transfer: impl Fn(Side, Placer<'_, 'm>) -> Vec<Value<'m>>,
    ) -> Vec<Value<'m>> {
        let (a, indexer) = (&self.wide, &access.addressing.indexer);
        let (reachable, whole) = (self.reachable(indexer), self.whole(indexer));
        let unmasked = || {
            if self.kernel.checks_bounds() && !access.guarded {
                self.check_positions(access);
            }
            transfer(Side::Whole, &|chunk| self.place_chunk(access, chunk, None))
        };
        if !access.guarded {
            return self.branch(self.allows(indexer, false), results, unmasked, || {
                self.report(access.addressing.root, indexer, false);
                results.iter().map(|&ty| self.zero(ty)).collect()
            });
        }
        let is_inside = a.and(reachable, whole);
        let worth_a_branch = is_inside == 1.into() || access.gains_from_a_branch();
        self.branch(if worth_a_branch { is_inside } else { 0.into() }, results, unmasked, || {
            self.when(a.not(self.allows(indexer, true)), || self.report(access.addressing.root, indexer, true));
            transfer(Side::Edge, &|chunk| self.place_chunk(access, chunk, Some(reachable)))
        })
    }

    /// Faults on the first gathered position of this lane that is outside.
    fn check_positions(&self, access: &Access<'m>) {
        let (a, layout) = (&self.wide, &access.layout);
        for &(d, dimension) in &access.addressing.gathered {
            let dim = access.addressing.indexer.dims[d];
            let Some(positions) = &access.addressing.positions[d] else { continue };
            let (mut any, mut culprit) = (Int::from(0), positions[0]);
            let origin = self.coordinate(layout, &vec![0; layout.shape().len()])[d];
            for (&position, &offset) in positions.iter().zip(layout.registers().along(d)).rev() {
                let real = self.narrow.less(origin, layout.shape()[d] - offset);
                let outside = a.and(real, a.not(a.within(position, dim.first, dim.end)));
                (any, culprit) = (a.or(any, outside), a.select(outside, position, culprit));
            }
            self.when(any, || {
                let [index, extent] = [culprit, dim.end].map(|position| a.sub(position, dim.first));
                let witness = Witness { index, extent, dimension: dimension.code().into() };
                self.out_of_bounds(access.addressing.root, FaultName::Element, witness, 0.into())
            });
        }
    }

    /// With `mask`, a chunk is enabled only where that holds and the chunk is inside the view.
    pub(super) fn place_chunk(&self, access: &Access<'m>, chunk: &Chunk, mask: Option<Int<'m>>) -> Place<'m> {
        self.place(&access.addressing, &chunk.offset, self.is_enabled(access, &chunk.offset, mask, None))
    }

    /// What the accesses of one side are masked with.
    pub(super) fn mask(&self, access: &Access<'m>, side: Side) -> Option<Int<'m>> {
        (side == Side::Edge).then(|| self.reachable(&access.addressing.indexer))
    }

    /// Whether the register at `offset` takes part, leaving aside its place along dimension `ignored`.
    pub(super) fn is_enabled(
        &self,
        access: &Access<'m>,
        offset: &[i64],
        mask: Option<Int<'m>>,
        ignored: Option<usize>,
    ) -> Int<'m> {
        let (a, Access { addressing, layout, .. }) = (&self.narrow, access);
        let mut enabled =
            a.and(mask.unwrap_or(1.into()), if access.owners_only { self.owns(layout) } else { 1.into() });
        let coordinate = self.coordinate(layout, offset);
        for (d, (dim, &c)) in
            addressing.indexer.dims.iter().zip(&coordinate).enumerate().filter(|&(d, _)| Some(d) != ignored)
        {
            let real = || a.less(c, layout.shape()[d]);
            let inside = match addressing.position(d, offset) {
                Some(position) if access.guarded || self.kernel.checks_bounds() => {
                    a.and(real(), self.wide.within(position, dim.first, dim.end))
                }
                None if mask.is_some() => a.within(c, a.adopt(dim.first), a.adopt(dim.end)),
                _ => real(),
            };
            enabled = a.and(enabled, inside);
        }
        enabled
    }

    pub(super) fn load(&self, load: Load<'m>, layout: &Layout) -> LaneTile<'m> {
        let tile =
            self.load_view(load.0, &MergedView::of(load.view()), load.fill().map(|fill| self.scalar(fill)), layout);
        // ptxas takes all that a loaded number steers to differ between lanes, unless a shuffle shows that it does not.
        // That costs registers, so it matters where they are counted out.
        let steers = !load.0.result(0).ty().is_vector()
            && matches!(tile.value.element(), Element::I32 | Element::I64 | Element::Index);
        if steers && self.semantics.get() == Semantics::Warpgroup && self.kernel.0.has(Function::REGISTERS) {
            return self.scalar_tile(self.shuffle(self.registers(&tile)[0], "idx", 0.into()));
        }
        tile
    }

    pub(super) fn load_view(
        &self,
        op: Op<'m>,
        view: &MergedView<'m>,
        fill: Option<Value<'m>>,
        layout: &Layout,
    ) -> LaneTile<'m> {
        self.frugally(self.wants_frugality(op, view, layout), || self.read_view(op, view, fill, layout))
    }

    fn wants_frugality(&self, op: Op<'m>, view: &MergedView<'m>, layout: &Layout) -> bool {
        self.replaces_tma_load() || view.geometry_for(op, &self.intervals.borrow()).realigned_in(layout).is_some()
    }

    fn read_view(&self, op: Op<'m>, view: &MergedView<'m>, fill: Option<Value<'m>>, layout: &Layout) -> LaneTile<'m> {
        let access = self.access(op, view, layout, fill.is_some(), false);
        self.remark_on_width(op, &access, view);
        let (element, count) = (Self::stored_element(view.element), layout.register_count());
        let fill = fill.map(|fill| vec![self.storable(fill); count as usize]);
        let is_invariant = view.space == Space::Global && self.is_never_written(view.root);
        // Both sides yield the elements in the order of memory, so that nothing waits for a load inside the branch.
        let chunks = access.chunks(Side::Whole);
        // Packing two halves of a word would wait for them too.
        let is_by_halves = element.bits() == 16 && chunks.len() as i64 == count && view.space == Space::Global;
        let stays_apart = is_by_halves && count <= MOST_UNPACKED;
        let types = match stays_apart {
            true => vec![self.e.cx().scalar(element); count as usize],
            false => vec![self.e.cx().vector(&[count], element)],
        };
        let loaded = self.checked(&access, &types, |side, place| {
            let own_chunks = access.chunks(side);
            let elements = match (access.matrices(side), access.realigned) {
                (Some(matrices), _) => self.load_matrices(&access.addressing, layout, matrices, element),
                (_, Some(realigned)) => {
                    let fill = fill.as_ref().map(|fills| fills[0]);
                    self.read_realigned((&access, realigned, side), element, fill, is_invariant)
                }
                _ => self.read_chunks(element, &own_chunks, fill.as_deref(), is_invariant, place),
            };
            let registers = in_register_order(&elements, &own_chunks);
            let in_order = Vec::from_iter(chunks.iter().flat_map(|chunk| &chunk.registers).map(|&r| registers[r]));
            if stays_apart { in_order } else { vec![self.e.pack(&in_order)] }
        });
        let loaded = if stays_apart { loaded } else { self.e.unpack(loaded[0]) };
        let registers = self.e.pack(&in_register_order(&loaded, &chunks));
        LaneTile { layout: layout.clone(), value: self.restored(registers, view.element) }
    }

    fn is_never_written(&self, root: Value<'m>) -> bool {
        let nothing_is = self.effects.iter().all(|effect| !effect.writes);
        let this_is_not = is_argument(root) && self.kernel.facts().disjoint && !self.effects[root.position()].writes;
        (nothing_is || this_is_not) && !self.sync.overlaps_kernels.get()
    }

    pub(super) fn store(&self, store: Store<'m>, layout: &Layout) -> Vec<LaneTile<'m>> {
        let value = self.tile(store.value(), layout).value;
        self.store_view(store.0, value, &MergedView::of(store.view()), store.clip(), layout);
        Vec::new()
    }

    pub(super) fn store_view(&self, op: Op<'m>, value: Value<'m>, view: &MergedView<'m>, clip: bool, layout: &Layout) {
        self.frugally(self.wants_frugality(op, view, layout), || self.write_view(op, value, view, clip, layout));
    }

    fn write_view(&self, op: Op<'m>, value: Value<'m>, view: &MergedView<'m>, clip: bool, layout: &Layout) {
        let registers = self.e.unpack(self.storable(value));
        let access = self.access(op, view, layout, clip, true);
        self.remark_on_width(op, &access, view);
        self.checked(&access, &[], |side, place| {
            none(|| match (access.matrices(side), access.realigned) {
                (Some(matrices), _) => self.store_matrices(&access.addressing, layout, matrices, &registers),
                (_, Some(realigned)) => self.write_realigned((&access, realigned, side), &registers),
                _ => self.write_chunks(&registers, &access.chunks(side), place),
            })
        });
    }

    pub(super) fn atomic(&self, atomic: Atomic<'m>, layout: &Layout) -> LaneTile<'m> {
        let view = MergedView::of(atomic.view());
        let registers = |old| self.registers(&self.tile(old, layout));
        let (values, expected) = (registers(atomic.value()), atomic.expected().map(registers));
        let access = self.access(atomic.0, &view, layout, atomic.clip(), true);
        let (ty, in_cluster) = (self.scalar_type(view.element), self.has_cluster_scope(atomic));
        let old = self.checked(&access, &vec![ty; values.len()], |side, place| {
            let update = |chunk: Chunk| {
                let (Place { base, offset, enabled, .. }, r) = (place(&chunk), chunk.registers[0]);
                let expected = expected.as_ref().map(|all| all[r]);
                let update = || Update::emit(self.e, values[r], base, offset, expected, atomic.kind(), in_cluster);
                self.branch(enabled, &[ty], || vec![update().value(ty)], || vec![self.zero(ty)])[0]
            };
            access.chunks(side).into_iter().map(update).collect()
        });
        // In warpgroup code, a conversion hands the owner's result to the other lanes.
        match self.acts_for_warpgroup() && atomic.0.result(0).is_used() {
            true => self.tile_of(layout, &[self.shuffle(old[0], "idx", 0.into())]),
            false => self.tile_of(layout, &old),
        }
    }
}
