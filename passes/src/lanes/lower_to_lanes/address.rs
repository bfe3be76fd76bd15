//! From a view and a register to an address.

use mgpu_artifact::FaultDimension;
use mgpu_dialect::{
    Element, WARPGROUP_LANES,
    attributes::Swizzle,
    ir::{Space, Value},
    ops::{Address, Alloc, IsAligned, Stride},
};
use mgpu_layout::{Arithmetic, Chain, Indexer, Layout, PanelLayout};

use super::{LaneLowering, bounds::gathered_dimension, transfer::Place};
use crate::{
    analysis::MergedView,
    analysis::private_pitch,
    ints::{Int, Ints},
};

/// All that the accesses of one op have in common.
pub struct Addressing<'m> {
    /// The view's, in the old function.
    pub root: Value<'m>,
    base: Value<'m>,
    space: Space,
    element_bits: i64,
    swizzle: Option<Swizzle>,
    /// Of a buffer in panels, with the indexer over its own axes.
    panels: Option<(PanelLayout, Indexer<Int<'m>>)>,
    pub peer: bool,
    layout: Layout,
    /// Over the root as one dense dimension.
    pub indexer: Indexer<Int<'m>>,
    /// Those of the indexer, for the distances between a lane's own registers.
    steps: Vec<Int<'m>>,
    /// For each gathered dimension, the position at each of the layout's offsets along it.
    pub positions: Vec<Option<Vec<Int<'m>>>>,
    /// Each gathered dimension, with what a fault calls it.
    pub gathered: Vec<(usize, FaultDimension)>,
}

impl<'m> Addressing<'m> {
    /// The position in gathered dimension `d` of the register at `offset`.
    pub fn position(&self, d: usize, offset: &[i64]) -> Option<Int<'m>> {
        let positions = self.positions[d].as_ref()?;
        Some(positions[self.layout.registers().along(d).binary_search(&offset[d]).expect("a register's offset")])
    }

    pub fn swizzle(&self) -> Option<Swizzle> {
        self.swizzle
    }
}

impl<'e, 'm> LaneLowering<'e, 'm> {
    pub(super) fn base(&self, root: Value<'m>, space: Space) -> Value<'m> {
        let new = self.scalar(root);
        let pitch = || *self.private_pitch.get_or_init(|| private_pitch(self.kernel));
        let address = || {
            let first = Address::emit(self.e, new).value(self.e.cx().pointer(space));
            match root.defining_op().and_then(Alloc::of).is_some_and(Alloc::private)
                && self.kernel.threads() > WARPGROUP_LANES
            {
                true => self.advanced(first, self.narrow.value(self.narrow.mul(self.warpgroup(), pitch()))),
                false => first,
            }
        };
        if new.ty().is_memref() { self.queries.get_or(self.e, (new, None), address) } else { new }
    }

    /// Plain memory, since flat code computes each address itself. Of a private buffer, that of the first warpgroup.
    pub(super) fn buffer(&self, alloc: Alloc<'m>) -> Value<'m> {
        let over = alloc.over().map(|under| self.scalar(under));
        Alloc::emit(self.e, over, false, None, alloc.offset(), None, alloc.at()).value(alloc.0.result(0).ty())
    }

    fn stride(&self, root: Value<'m>, axis: usize) -> Int<'m> {
        let known = self.intervals.borrow().stride(root, axis);
        known.constant().map(Int::Constant).unwrap_or_else(|| {
            let (new, ty) = (self.scalar(root), self.scalar_type(Element::Index));
            let stride = self.queries.get_or(self.e, (new, Some(axis)), || Stride::emit(self.e, new, axis).value(ty));
            self.intervals.borrow_mut().define(stride, known);
            Int::Value(stride)
        })
    }

    pub(super) fn addressing(&self, view: &MergedView<'m>, layout: &Layout) -> Addressing<'m> {
        let mut chain = Chain::resume(view.indexer.map(|old, _| self.int(old)));
        let panels =
            self.tiling_of(view).filter(|tiling| tiling.panel != 0).map(|tiling| (tiling, chain.indexer.clone()));
        let strides: Vec<_> = (0..view.indexer.start.len()).map(|axis| self.stride(view.root, axis)).collect();
        chain.flatten(&self.wide, &strides);
        let mut positions = vec![None; layout.shape().len()];
        for (d, old) in view.gathers().into_iter().filter(|_| !layout.shape().is_empty()) {
            let along = layout.moved(&old.shape(), |dim| (dim == d).then_some(0));
            positions[d] = Some(self.registers(&self.tile(old, &along)).into_iter().map(Int::Value).collect());
        }
        Addressing {
            root: view.root,
            base: self.base(view.root, view.space),
            space: view.space,
            element_bits: view.element.stored_bits().into(),
            swizzle: view.root.defining_op().and_then(Alloc::of).and_then(Alloc::swizzle),
            panels,
            peer: view.is_of_peer(),
            layout: layout.clone(),
            steps: chain.indexer.dims.iter().map(|dim| self.fresh_stride(dim.step)).collect(),
            indexer: chain.indexer,
            positions,
            gathered: view.gathers().into_iter().map(|(d, _)| (d, gathered_dimension(view, d))).collect(),
        }
    }

    /// Offsets into shared memory are exact in 32 bits for every element inside.
    fn ints_for(&self, space: Space) -> &Ints<'e, 'm> {
        if space == Space::Shared { &self.narrow } else { &self.wide }
    }

    /// The place of the register at `offset`. The part that all registers share is summed first, so that what remains
    /// is mostly a constant, which the instruction takes for free.
    pub(super) fn place(&self, addressing: &Addressing<'m>, offset: &[i64], enabled: Int<'m>) -> Place<'m> {
        self.place_from(addressing, &self.coordinate(&addressing.layout, &vec![0; offset.len()]), offset, enabled)
    }

    /// The place of the element `offset` from `origin`.
    pub(super) fn place_from(
        &self,
        addressing: &Addressing<'m>,
        origin: &[Int<'m>],
        offset: &[i64],
        enabled: Int<'m>,
    ) -> Place<'m> {
        let Addressing { base, space, element_bits, swizzle, indexer, peer, .. } = addressing;
        let a = self.ints_for(*space);
        if let Some((tiling, indexer)) = &addressing.panels {
            let mut at: Vec<_> = indexer.start.iter().map(|&start| a.adopt(start)).collect();
            let mut further = 0;
            for (d, dim) in indexer.dims.iter().enumerate() {
                let is_plain = dim.step == 1.into() && dim.positions.is_none();
                // What changes no bit of the swizzle is left for the instruction to add.
                let direct = match at.len() - dim.axis {
                    _ if !is_plain || !self.is_frugal.get() && *element_bits > 8 => 0,
                    2 => PanelLayout::whole_groups(offset[d]),
                    1 => tiling.within_unit(a.known(at[dim.axis]), a.known(origin[d]), offset[d]),
                    _ => 0,
                };
                further += if dim.axis + 1 == at.len() { direct * element_bits / 8 } else { direct * tiling.panel };
                let position = addressing
                    .position(d, offset)
                    .map_or_else(|| a.add(origin[d], offset[d] - direct), |position| a.adopt(position));
                at[dim.axis] = a.add(at[dim.axis], a.mul(position, a.adopt(dim.step)));
            }
            return Place {
                base: *base,
                offset: a.value(a.add(tiling.offset(a, &at), further)),
                shift: if *element_bits == 4 { a.mul(a.and(at[at.len() - 1], 1), 4) } else { 0.into() },
                enabled,
                peer: *peer,
            };
        }
        let unit = (element_bits / 8).max(1);
        let is_split = self.is_frugal.get() && *space == Space::Global && *element_bits > 4;
        let (mut shared, mut own) = (a.mul(a.adopt(indexer.start[0]), unit), Int::from(0));
        for (d, dim) in indexer.dims.iter().enumerate().take(offset.len()) {
            let step = a.mul(a.adopt(dim.step), unit);
            match addressing.position(d, offset) {
                Some(position) if is_split => own = a.add(own, a.mul(position, step)),
                None if is_split => {
                    (shared, own) = (
                        a.add(shared, a.mul(a.adopt(origin[d]), step)),
                        a.add(own, a.mul(addressing.steps[d], unit * offset[d])),
                    )
                }
                Some(position) => shared = a.add(shared, a.mul(a.adopt(position), step)),
                None => {
                    (shared, own) = (a.add(shared, a.mul(a.adopt(origin[d]), step)), a.add(own, a.mul(step, offset[d])))
                }
            }
        }
        if is_split {
            let base = self.advanced(*base, a.value(shared));
            return Place { base, offset: a.value(own), shift: 0.into(), enabled, peer: *peer };
        }
        let (mut bytes, mut shift) = (a.add(shared, own), Int::from(0));
        if *element_bits == 4 {
            shift = self.narrow.mul(self.narrow.adopt(a.and(bytes, 1)), 4);
            bytes = Int::Value(self.e.apply("arith.shrsi", [a.value(bytes), a.value(1.into())]));
        }
        let offset = a.value(swizzle.map_or(bytes, |swizzle| swizzle.apply(a, bytes)));
        Place { base: *base, offset, shift, enabled, peer: *peer }
    }

    /// A pointer to element `(0, ..., 0)`.
    pub(super) fn first_element(&self, view: &MergedView<'m>) -> Value<'m> {
        let place = self.place(&self.addressing(view, &self.everywhere(&[])), &[], 1.into());
        self.advanced(place.base, place.offset)
    }

    pub(super) fn is_aligned(&self, test: IsAligned<'m>) -> Value<'m> {
        let (a, bits) = (&self.wide, self.address_bits(self.scalar(test.address()), Element::I64));
        let address = Int::Value(self.e.cast("arith.index_cast", bits, Element::Index));
        a.condition(a.equal(a.and(address, (test.bytes() - 1) as i64), 0))
    }

    pub(super) fn advanced(&self, pointer: Value<'m>, bytes: Value<'m>) -> Value<'m> {
        if bytes.as_integer() == Some(0) {
            return pointer;
        }
        let cx = self.e.cx();
        let step = self.e.op("llvm.getelementptr").operands([pointer, self.storable(bytes)]);
        let step = step.attribute("rawConstantIndices", cx.i32_array(&[i32::MIN]));
        step.attribute("elem_type", cx.scalar(Element::I8).into()).value(pointer.ty())
    }

    /// Upstream's aligned pointer lies the type's offset before the first element.
    pub(super) fn aligned_pointer(&self, root: Value<'m>) -> Value<'m> {
        let ty = root.ty().as_ref().expect("a ref");
        let first = self.e.op("llvm.ptrtoint").operand(self.base(root, ty.space)).value(self.scalar_type(Element::I64));
        let first = self.e.cast("arith.index_cast", first, Element::Index);
        let before = ty.offset.unwrap_or(0).wrapping_mul(ty.element.stored_bits().into()) / 8;
        self.wide.value(self.wide.sub(Int::Value(first), before))
    }
}
