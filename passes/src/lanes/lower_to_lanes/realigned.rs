//! Loads and stores of rows whose alignment is not known, as [`Realigned`] describes them.
//!
//! A segment of n runs touches n + 1 aligned units. The parts of the first and the last that belong to it fill one
//! unit together, which counts as unit 0. So each lane has one unit, and the runs are the units rotated through the lanes.
//!
//! Invariant: no access touches a byte outside the view. A unit that the view or the segment may end in is a
//! *partial* one, and is accessed by elements. Other lanes do that for it, a word each, so that one instruction serves
//! several segments.

use mgpu_dialect::{Element, WARP_LANES, ir::Value};
use mgpu_layout::{Arithmetic, Chunk, Realigned};

use super::{
    LaneLowering,
    access::{Access, Side},
    transfer::Place,
};
use crate::ints::Int;

const WORD_BYTES: i64 = 4;

/// The segment of one of a lane's runs. Distances are in bytes.
#[derive(Clone, Copy)]
struct Segment<'m> {
    /// Of its start. It is enabled where the row is inside the view.
    place: Place<'m>,
    /// How far its start lies into an aligned unit.
    skew: Int<'m>,
    /// The part that is inside the view.
    first: Int<'m>,
    end: Int<'m>,
}

/// One access of a view, in a lane.
struct Segments<'l, 'e, 'm> {
    lowering: &'l LaneLowering<'e, 'm>,
    shape: Realigned,
    /// The lane's number among those of a segment.
    lane: Int<'m>,
    all: Vec<Segment<'m>>,
}

/// The word of a partial unit that a lane accesses.
struct Share<'m> {
    /// The number of its segment among those of the batch.
    segment: Int<'m>,
    unit: Int<'m>,
    skew: Int<'m>,
    elements: Vec<Place<'m>>,
}

impl<'e, 'm> LaneLowering<'e, 'm> {
    /// From a lane of the same group of `lanes` neighbours, whose number wraps round.
    pub(super) fn shuffle_in_groups(&self, word: Value<'m>, lane: Int<'m>, lanes: i64) -> Value<'m> {
        let text = format!("shfl.sync.idx.b32 $0, $1, $2, {}, -1;", (WARP_LANES - lanes) << 8 | (WARP_LANES - 1));
        self.ptx(&text, &[Element::I32], &[word, self.narrow.value(lane)], &[])[0]
    }

    /// The elements of all chunks, in their order. Those outside are `fill`, or else zeros.
    pub(super) fn read_realigned(
        &self,
        (access, shape, side): (&Access<'m>, Realigned, Side),
        element: Element,
        fill: Option<Value<'m>>,
        invariant: bool,
    ) -> Vec<Value<'m>> {
        let (a, segments) = (&self.narrow, self.segments(access, shape, side));
        let read = |element: Element, count: i64, place| {
            let fills =
                fill.map(|fill| vec![fill; (count * i64::from(element.bits() / fill.element().bits())) as usize]);
            let fills = fills.map(|fills| self.e.unpack(self.reinterpret(self.e.pack(&fills), element)));
            self.read_chunks(element, &[run_of(count)], fills.as_deref(), invariant, |_| place)
        };
        // All loads start before any result is used.
        let read_batch = |batch: &[Segment<'m>]| {
            let whole = |segment| read(Element::I32, shape.words, segments.whole_unit(segment, segments.lane));
            let units: Vec<_> = batch.iter().map(whole).collect();
            (units, segments.share(batch).elements.into_iter().map(|place| read(element, 1, place)[0]).collect())
        };
        let loaded: Vec<(_, Vec<_>)> = segments.batches().map(read_batch).collect();
        let mut words = Vec::new();
        for (batch, (units, share)) in segments.batches().zip(loaded) {
            let share = self.e.unpack(self.reinterpret(self.e.pack(&share), Element::I32))[0];
            for (number, (segment, unit)) in (0..).zip(batch.iter().zip(units)) {
                let [is_first, is_last] = segments.partial_units(segment).map(|unit| a.equal(segments.lane, unit));
                let partials = segments.most_partial_units();
                let helpers = a.mul(a.add(number * partials, a.select(is_first, 0, partials - 1)), shape.words);
                let complete = |(word, whole): (i64, Value<'m>)| {
                    a.pick(a.or(is_first, is_last), segments.shuffle(share, a.add(helpers, word)), whole)
                };
                words.extend(segments.rotated((0..).zip(unit).map(complete).collect(), segment.skew));
            }
        }
        self.e.unpack(self.reinterpret(self.e.pack(&words), element))
    }

    pub(super) fn write_realigned(
        &self,
        (access, shape, side): (&Access<'m>, Realigned, Side),
        registers: &[Value<'m>],
    ) {
        let (a, segments) = (&self.narrow, self.segments(access, shape, side));
        let chunks = shape.chunks(&access.layout);
        let elements: Vec<_> = chunks.iter().flat_map(|chunk| &chunk.registers).map(|&r| registers[r]).collect();
        let words = self.e.unpack(self.reinterpret(self.e.pack(&elements), Element::I32));
        let mut runs = words.chunks(shape.words as usize);
        // Rotating on to the next aligned byte leaves each lane the unit after its own.
        let lead = |skew| a.min(skew, 1);
        for batch in segments.batches() {
            let share = segments.share(batch);
            let (holder, mut shared) = (a.sub(share.unit, lead(share.skew)), None);
            for (number, (segment, run)) in (0..).zip(batch.iter().zip(&mut runs)) {
                let unit = segments.rotated(run.to_vec(), a.and(a.sub(0, segment.skew), shape.unit_bytes() - 1));
                let place = segments.whole_unit(segment, a.add(segments.lane, lead(segment.skew)));
                self.write_chunks(&unit, &[run_of(shape.words)], |_| place);
                let wanted = a.add(a.mul(share.segment, shape.words), a.rem(segments.lane, shape.words));
                for (word, &value) in (number * shape.words..).zip(&unit) {
                    let offered = segments.shuffle(value, holder);
                    shared = Some(shared.map_or(offered, |other| a.pick(a.equal(wanted, word), offered, other)));
                }
            }
            let shared = self.reinterpret(shared.expect("a segment"), registers[0].element());
            for (element, place) in self.e.unpack(shared).into_iter().zip(share.elements) {
                self.write_chunks(&[element], &[run_of(1)], |_| place);
            }
        }
    }

    fn segments(&self, access: &Access<'m>, shape: Realigned, side: Side) -> Segments<'_, 'e, 'm> {
        let (a, Access { addressing, layout, .. }) = (&self.narrow, access);
        let (lane, size) = (self.lane(layout), shape.unit_bytes() / shape.elements);
        let origin = layout.lane_origin(a, a.and(lane, layout.lanes() - shape.lanes));
        let (along, mask) = (addressing.indexer.dims[shape.dim], self.mask(access, side));
        let inside = match side {
            Side::Whole => [0, layout.shape()[shape.dim]].map(Int::from),
            Side::Edge => [along.first, along.end].map(|bound| a.adopt(bound)),
        };
        // It is the same for all segments.
        let base = self.place_from(addressing, &origin, &vec![0; origin.len()], 1.into()).base;
        let base = Int::Value(self.e.cast("arith.trunci", self.address_bits(base, Element::I64), Element::I32));
        let segment = |Chunk { offset, .. }: Chunk| {
            let enabled = self.is_enabled(access, &offset, mask, Some(shape.dim));
            // Rows that are a run's count apart have the same skew, and so share all that follows from it.
            let first_alike =
                |(d, &c): (usize, &i64)| addressing.position(d, &offset).map_or(c % shape.elements, |_| c);
            let alike: Vec<_> = offset.iter().enumerate().map(first_alike).collect();
            let start = a.adopt(Int::Value(self.place_from(addressing, &origin, &alike, enabled).offset));
            let column = a.add(origin[shape.dim], offset[shape.dim]);
            let [first, end] =
                inside.map(|bound| a.mul(a.min(a.max(a.sub(bound, column), 0), shape.lanes * shape.elements), size));
            let skew = a.and(a.add(base, start), shape.unit_bytes() - size);
            Segment { place: self.place_from(addressing, &origin, &offset, enabled), skew, first, end }
        };
        let all = shape.chunks(layout).into_iter().map(segment).collect();
        Segments { lowering: self, shape, lane: a.rem(lane, shape.lanes), all }
    }
}

fn run_of(count: i64) -> Chunk {
    Chunk { registers: (0..count as usize).collect(), offset: Vec::new() }
}

impl<'m> Segments<'_, '_, 'm> {
    /// The units in which the inside of a segment starts and ends.
    fn bounds(&self, segment: &Segment<'m>) -> [Int<'m>; 2] {
        let a = &self.lowering.narrow;
        [segment.first, segment.end].map(|bound| a.div(a.add(bound, segment.skew), self.shape.unit_bytes()))
    }

    fn partial_units(&self, segment: &Segment<'m>) -> [Int<'m>; 2] {
        self.bounds(segment).map(|unit| self.lowering.narrow.rem(unit, self.shape.lanes))
    }

    /// Of any one segment.
    fn most_partial_units(&self) -> i64 {
        let is_whole = |segment: &Segment<'m>| {
            (segment.first, segment.end) == (0.into(), (self.shape.lanes * self.shape.unit_bytes()).into())
        };
        if self.all.iter().all(is_whole) { 1 } else { 2 }
    }

    /// As many segments at a time as there are lanes for the words of their partial units.
    fn batches(&self) -> impl Iterator<Item = &[Segment<'m>]> {
        self.all.chunks((self.shape.lanes / self.shape.words / self.most_partial_units()) as usize)
    }

    /// It is not enabled where the unit is partial or outside.
    fn whole_unit(&self, segment: &Segment<'m>, unit: Int<'m>) -> Place<'m> {
        let (a, [first, last]) = (&self.lowering.narrow, self.bounds(segment));
        let distance = a.sub(a.mul(unit, self.shape.unit_bytes()), segment.skew);
        self.within(segment, distance, a.and(a.less(first, unit), a.less(unit, last)))
    }

    fn within(&self, Segment { place, .. }: &Segment<'m>, distance: Int<'m>, enabled: Int<'m>) -> Place<'m> {
        let a = &self.lowering.wide;
        let base = self.lowering.advanced(place.base, a.value(a.adopt(distance)));
        Place { base, enabled: a.and(place.enabled, enabled), ..*place }
    }

    fn share(&self, batch: &[Segment<'m>]) -> Share<'m> {
        let (a, shape, partials) = (&self.lowering.narrow, self.shape, self.most_partial_units());
        let helpers = a.div(self.lane, shape.words);
        let (number, takes_last) = (a.div(helpers, partials), a.rem(helpers, partials));
        let choose = |other: Segment<'m>, (i, own): (i64, &Segment<'m>)| {
            let is_own = a.equal(number, i);
            let offset =
                self.lowering.wide.select(is_own, Int::Value(own.place.offset), Int::Value(other.place.offset));
            let enabled = a.select(is_own, own.place.enabled, other.place.enabled);
            Segment {
                place: Place { offset: self.lowering.wide.value(offset), enabled, ..own.place },
                skew: a.select(is_own, own.skew, other.skew),
                first: a.select(is_own, own.first, other.first),
                end: a.select(is_own, own.end, other.end),
            }
        };
        let segment = (1..).zip(&batch[1..]).fold(batch[0], choose);
        let [first, last] = self.partial_units(&segment);
        let takes_last = a.equal(takes_last, 1);
        let unit = a.select(takes_last, last, first);
        let is_needed = a.and(a.less(number, batch.len() as i64), a.not(a.and(takes_last, a.equal(first, last))));
        let word = a.add(a.mul(unit, shape.words), a.rem(self.lane, shape.words));
        let start = a.sub(a.mul(word, WORD_BYTES), segment.skew);
        let element = |byte: i64| {
            let distance = a.and(a.add(start, byte), shape.lanes * shape.unit_bytes() - 1);
            self.within(&segment, distance, a.and(is_needed, a.within(distance, segment.first, segment.end)))
        };
        let size = shape.unit_bytes() / shape.elements;
        let elements = (0..WORD_BYTES).step_by(size as usize).map(element).collect();
        Share { segment: number, unit, skew: segment.skew, elements }
    }

    /// The words that start `bytes` into this lane's, and go on into those of the next lane of the segment.
    fn rotated(&self, mut words: Vec<Value<'m>>, bytes: Int<'m>) -> Vec<Value<'m>> {
        let (a, e, count) = (&self.lowering.narrow, self.lowering.e, words.len());
        let whole_words = a.div(bytes, WORD_BYTES);
        for distance in (0..count.ilog2()).map(|bit| 1 << bit) {
            let stays = a.equal(a.and(whole_words, distance as i64), 0);
            words = (0..count).map(|i| a.pick(stays, words[i], words[(i + distance) % count])).collect();
        }
        let fetch = |i: usize| {
            let lane = a.add(self.lane, a.div(a.add(whole_words, i as i64), count as i64));
            if i == 0 { words[0] } else { self.shuffle(words[i % count], lane) }
        };
        let (window, bits) = ((0..=count).map(fetch).collect::<Vec<_>>(), a.value(a.mul(bytes, 8)));
        let shifted = |pair: &[Value<'m>]| {
            e.pure_asm("shf.r.wrap.b32 $0, $1, $2, $3;", "=r,r,r,r", &[pair[0], pair[1], bits], bits.ty())
        };
        window.windows(2).map(shifted).collect()
    }

    fn shuffle(&self, word: Value<'m>, lane: Int<'m>) -> Value<'m> {
        self.lowering.shuffle_in_groups(word, lane, self.shape.lanes)
    }
}
