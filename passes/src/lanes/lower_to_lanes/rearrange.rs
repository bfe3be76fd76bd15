//! Moves elements between lanes and registers, by the cheapest plan that does it.

use mgpu_dialect::{Element, WARP_LANES, ir::Value};
use mgpu_layout::{Arithmetic, Chunk, Layout, Mapping, Plan, Staging, flatten};

use super::{
    LaneLowering,
    scratch::Region,
    tile::LaneTile,
    transfer::{Place, in_register_order},
};
use crate::{analysis::staged_bytes, ints::Int};

/// For a coordinate of the target and its register, the coordinate in the source.
type Lookup<'l, 'm> = &'l dyn Fn(&[Int<'m>], usize) -> Vec<Int<'m>>;

impl<'m> LaneLowering<'_, 'm> {
    /// The tile whose elements `mapping` finds in `source`.
    pub(super) fn rearrange(&self, source: &LaneTile<'m>, to: &Layout, mapping: &Mapping) -> LaneTile<'m> {
        let from = &source.layout;
        let lookup = |target: &[Int<'m>], _| mapping.source(&self.narrow, from.shape(), to.shape(), target);
        let plan = Plan::between(from, to, mapping);
        self.within_warps(source, to, &plan, &lookup).unwrap_or_else(|| {
            let staging = Staging::between(from, to, mapping, staged_bytes(source.value.element()));
            let fixed = |coordinate: &[Int<'m>]| match mapping {
                Mapping::Axes(axes) => {
                    let fixed = axes.iter().zip(coordinate).filter(|(axis, _)| axis.from.is_none());
                    self.narrow.all(fixed.map(|(axis, &c)| self.narrow.equal(c, axis.offset)))
                }
                Mapping::Flat => 1.into(),
            };
            self.through_shared(source, to, &staging, &fixed, &lookup)
        })
    }

    /// The tile whose elements `lookup` finds in `source`, unless the plan for that needs shared memory.
    pub(super) fn within_warps(
        &self,
        source: &LaneTile<'m>,
        to: &Layout,
        plan: &Plan,
        lookup: Lookup<'_, 'm>,
    ) -> Option<LaneTile<'m>> {
        let (from, candidates, shuffles) = match plan {
            Plan::WithinLanes(candidates) => (&source.layout, candidates, false),
            Plan::Shuffle(candidates) => (&source.layout, candidates, true),
            Plan::ThroughShared => return None,
        };
        let (a, registers, sources) = (&self.narrow, self.registers(source), from.registers());
        let gather = |(target, (candidates, offset)): (usize, (&Vec<usize>, Vec<i64>))| match candidates.as_slice() {
            [] => registers[0],
            &[only] if !shuffles => registers[only],
            _ => {
                let (owner, wanted) = from.locate(a, &lookup(&self.coordinate(to, &offset), target));
                let holder = a.and(a.or(owner, a.and(self.lane(to), from.copy_mask())), WARP_LANES - 1);
                let fetch = |r: usize| if shuffles { self.shuffle(registers[r], "idx", holder) } else { registers[r] };
                candidates[1..].iter().fold(fetch(candidates[0]), |other, &r| {
                    let is_wanted =
                        a.all(wanted.iter().zip(sources.offset(r)).map(|(&wanted, offset)| a.equal(wanted, offset)));
                    a.pick(is_wanted, fetch(r), other)
                })
            }
        };
        let gathered: Vec<_> = candidates.iter().zip(to.registers().offsets()).enumerate().map(gather).collect();
        Some(self.tile_of(to, &gathered))
    }

    /// `gpu.shuffle` of a scalar over the whole warp.
    pub(super) fn shuffle(&self, value: Value<'m>, mode: &str, lane: Int<'m>) -> Value<'m> {
        let element = value.element();
        let stored = if element == Element::Index { self.storable(value) } else { value };
        let shuffle = self.e.op("gpu.shuffle").operands([stored, self.narrow.value(lane), self.e.i32(WARP_LANES)]);
        let shuffle = shuffle.attribute("mode", self.e.cx().attribute(&format!("#gpu<shuffle_mode {mode}>")));
        let moved = shuffle.results([stored.ty(), self.scalar_type(Element::I1)]).build().result(0);
        self.e.cast("arith.index_cast", moved, element)
    }

    /// Like [`Self::rearrange`], for coordinates that are not known until run time.
    pub(super) fn look_up(&self, source: &LaneTile<'m>, to: &Layout, lookup: Lookup<'_, 'm>) -> LaneTile<'m> {
        let (a, from) = (&self.narrow, &source.layout);
        if !from.bits().is_empty() {
            return self.through_shared(
                source,
                to,
                &Staging::plain(from, staged_bytes(source.value.element())),
                &|_| 1.into(),
                lookup,
            );
        }
        let registers = self.registers(source);
        let select = |(r, offset): (usize, Vec<i64>)| {
            let wanted = flatten(a, from.shape(), &lookup(&self.coordinate(to, &offset), r));
            (1..)
                .zip(&registers[1..])
                .fold(registers[0], |other, (i, &register)| a.pick(a.equal(wanted, i), register, other))
        };
        self.tile_of(to, &to.registers().offsets().enumerate().map(select).collect::<Vec<_>>())
    }

    /// A tile of which only the owners' registers are right, with its copies made right too.
    pub(super) fn copied_from_owners(&self, tile: &LaneTile<'m>) -> LaneTile<'m> {
        let (layout, copies) = (&tile.layout, tile.layout.copy_mask());
        if copies == 0 {
            tile.clone()
        } else if copies < WARP_LANES {
            let owner = self.narrow.and(self.lane(layout), (WARP_LANES - 1) & !copies);
            self.tile_of(
                layout,
                &self.registers(tile).into_iter().map(|r| self.shuffle(r, "idx", owner)).collect::<Vec<_>>(),
            )
        } else {
            let staging = Staging::plain(layout, staged_bytes(tile.value.element()));
            self.through_shared(tile, layout, &staging, &|_| 1.into(), &|target, _| target.to_vec())
        }
    }

    /// The registers of `tile` as shared memory holds them: in whole bytes.
    pub(super) fn staged_registers(&self, tile: &LaneTile<'m>) -> Vec<Value<'m>> {
        let is_packed = tile.value.element().is_packed();
        self.e.unpack(if is_packed { self.nibbles_in_bytes(tile.value) } else { self.storable(tile.value) })
    }

    pub(super) fn scratch_place(&self, region: Region<'m>, offset: Int<'m>, enabled: Int<'m>) -> Place<'m> {
        let offset = self.narrow.value(self.narrow.add(offset, region.start));
        Place { base: region.base, offset, shift: 0.into(), enabled, peer: false }
    }

    /// The owners write the elements for which `needed` holds, and then each lane reads what it wants.
    fn through_shared(
        &self,
        source: &LaneTile<'m>,
        to: &Layout,
        staging: &Staging,
        needed: &dyn Fn(&[Int<'m>]) -> Int<'m>,
        lookup: Lookup<'_, 'm>,
    ) -> LaneTile<'m> {
        let (a, from) = (&self.narrow, &source.layout);
        let registers = self.staged_registers(source);
        let (writes, reads) = (staging.write.chunks(from), staging.read.chunks(to));
        let region = self.claim_scratch();
        let window = region.bytes.min(staging.bytes);
        let mut elements: Option<Vec<Value<'m>>> = None;
        for low in (0..staging.bytes).step_by(window as usize) {
            if low > 0 {
                self.wait_for_warpgroup();
            }
            let place = |coordinate: &[Int<'m>], enabled| {
                let offset = a.sub(staging.offset(a, coordinate), low);
                let in_window = if window < staging.bytes { a.less_unsigned(offset, window) } else { 1.into() };
                self.scratch_place(region, offset, a.all([enabled, self.holds(from.shape(), coordinate), in_window]))
            };
            self.write_chunks(&registers, &writes, |chunk: &Chunk| {
                let coordinate = self.coordinate(from, &chunk.offset);
                place(&coordinate, a.and(self.owns(from), needed(&coordinate)))
            });
            self.wait_for_warpgroup();
            elements = Some(self.read_chunks(registers[0].element(), &reads, elements.as_deref(), false, |chunk| {
                let coordinate = self.coordinate(to, &chunk.offset);
                place(&lookup(&coordinate, chunk.registers[0]), self.holds(to.shape(), &coordinate))
            }));
        }
        let registers = self.e.pack(&in_register_order(&elements.expect("a tile is never empty"), &reads));
        LaneTile { layout: to.clone(), value: self.restored(registers, source.value.element()) }
    }
}
