//! Random arguments, buffers, chains of views and accesses. No two lanes or warpgroups write one element.

use mgpu::Element;

use super::Generator;
use crate::script::{Held, OPEN, Pick, Storage, Typed, Value};

/// A view, and what the generator knows of it.
#[derive(Clone)]
pub struct Place {
    pub view: Value,
    extents: Vec<i64>,
    gathered: Vec<bool>,
    /// Every element is inside.
    whole: bool,
    writable: bool,
    /// No two elements are the same.
    distinct: bool,
}

/// A lone `i4` is stored by an atomic on its word, which the simulator wants to be mapped and initialised in full.
pub fn stored(element: Element) -> Element {
    if element == Element::I4 { Element::I8 } else { element }
}

impl Place {
    pub fn with_view(&self, view: Value) -> Self {
        Self { view, ..self.clone() }
    }
}

impl Generator<'_> {
    pub(super) fn add_place(&self, view: Value, extents: &[i64], writable: bool) {
        let (extents, gathered) = (extents.to_vec(), vec![false; extents.len()]);
        self.scope.borrow_mut().places.push(Place { view, extents, gathered, whole: true, writable, distinct: true });
    }

    /// This actor's part of an argument, in which the parts lie `span` elements apart.
    pub(super) fn own_argument(
        &self,
        storage: Storage,
        [offset, span]: [i64; 2],
        shape: &[i64],
        strides: &[i64],
    ) -> Value {
        let (s, typed) = (self.s, self.among(&[Typed::Fully, Typed::ExtentsOnly, Typed::RankOnly]));
        self.note_if(typed != Typed::Fully, "argument with dynamic strides");
        self.note_if(typed == Typed::RankOnly, "argument with dynamic extents");
        self.note_if(strides.iter().any(|&stride| stride <= 0), "argument with a negative or zero stride");
        match s.blocks * s.actors() {
            1 => s.argument(storage, offset, shape, strides, typed),
            actors => {
                let all =
                    s.argument(storage, offset, &[&[actors], shape].concat(), &[&[span], strides].concat(), typed);
                s.row(all, s.actor_in_grid())
            }
        }
    }

    fn add_root(&self) {
        let (s, shape) = (self.s, self.shape());
        if self.one_in(3) && self.fits_in_shared(&shape) {
            let element = stored(self.element());
            let buffer = s.own_buffer(element, &shape);
            match self.one_in(2) {
                true => s.copy(s.array(element, &shape), buffer, None, false),
                false => s.store(self.fitted(element, &shape), buffer, false),
            }
            return self.add_place(buffer, &shape, true);
        }
        let (element, actors) = (self.element(), s.blocks * s.actors());
        let writable = element != Element::I4 && !self.one_in(5);
        let order = if self.one_in(2) { (0..shape.len()).rev().collect() } else { self.shuffled(shape.len()) };
        let (mut strides, mut span) = (vec![0; shape.len()], self.among(&[1, 1, 1, 1, 1, 2, 3]));
        for dim in order {
            strides[dim] = span * self.among(&[1, 1, 1, 1, -1, writable.into()]);
            span = span * shape[dim] + self.among(&[0, 0, 0, 1, 16]);
        }
        let storage = s.storage(element, actors * span + 18);
        // The second argument aliases the first, with some dimensions reversed.
        let lowest = self.among(&[0, 0, 0, 1, 2, 16]);
        for alias in 0..1 + usize::from(self.one_in(3)) {
            self.note_if(alias > 0, "aliased arguments");
            let offset =
                lowest + strides.iter().zip(&shape).map(|(stride, extent)| (extent - 1) * -stride.min(&0)).sum::<i64>();
            // An array of `i4` starts at a whole byte.
            if element == Element::I4 && offset % 2 == 1 {
                self.add_place(s.array(element, &shape), &shape, false);
                continue;
            }
            self.add_place(self.own_argument(storage, [offset, span], &shape, &strides), &shape, writable);
            strides.iter_mut().for_each(|stride| *stride *= self.among(&[1, -1]));
        }
    }

    /// One dimension of one link, with the new extent, which is at most `room`.
    fn pick(&self, place: &mut Place, d: usize, must_be_static: bool, room: i64) -> (Pick, Option<i64>) {
        let (s, extent, is_open) = (self.s, place.extents[d], self.s.shape(place.view)[d] == OPEN);
        let length =
            self.among(&[extent, extent, extent / 2, extent + 3, self.between(1..=extent), 4, 16]).clamp(1, room);
        match self.below(12) {
            0..=3 if extent <= room && !(is_open && must_be_static) => (Pick::All, Some(extent)),
            4 if self.one_in(4) => {
                place.whole = false;
                (Pick::At(s.arith("remsi", self.computed(), s.index(extent + 2))), None)
            }
            4 => (Pick::At(self.position(extent)), None),
            5 | 6 => {
                place.whole &= extent % length == 0;
                let tiles = (extent + length - 1) / length;
                let number =
                    if self.one_in(40) { s.unknown(self.among(&[-1, tiles, 1 << 62])) } else { self.position(tiles) };
                (Pick::Tile(number, length), Some(length))
            }
            7 => {
                place.gathered[d] = true;
                let (stray, element) =
                    (i64::from(self.one_in(3)), self.among(&[Element::I16, Element::I32, Element::Index]));
                let count = length.min(extent + 2 * stray).min(40);
                let positions = if self.one_in(2) {
                    let all = self.shuffled((extent + 2 * stray) as usize);
                    s.table(element, &all[..count as usize].iter().map(|&n| n as i64 - stray).collect::<Vec<_>>())
                } else {
                    place.distinct = false;
                    let noise = self.fitted(element, &[count]);
                    s.arith(if stray == 1 { "remsi" } else { "remui" }, noise, s.like(noise, extent + stray))
                };
                place.whole &= stray == 0;
                (Pick::Gather(positions), Some(count))
            }
            _ => {
                let step = self.among(&[1, 1, 1, 1, 1, -1, -1, 2, -2, 3, 0, 1 << 62]);
                let start = match step {
                    _ if self.one_in(3) => self.among(&[-4, -1, 1, 4, extent / 2, extent, i64::MIN]),
                    ..0 => extent - 1,
                    _ => 0,
                };
                let last = i128::from(start) + i128::from(length - 1) * i128::from(step);
                let varies = self.one_in(5);
                place.whole &= !varies && [start.into(), last].iter().all(|end| (0..i128::from(extent)).contains(end));
                place.distinct &= step != 0;
                let start =
                    if varies { s.arith("remsi", self.computed(), s.index(extent + 1)) } else { self.number(start) };
                match must_be_static || place.gathered[d] || !self.one_in(4) {
                    true => (Pick::Slice(start, self.number(step), length), Some(length)),
                    false => (Pick::Window(start, self.number(step), self.number(length)), Some(length)),
                }
            }
        }
    }

    fn indexed(&self, mut place: Place, must_be_static: bool) -> Place {
        let (mut picks, mut extents, mut gathered, mut room) = (Vec::new(), Vec::new(), Vec::new(), self.room);
        for d in 0..place.extents.len() {
            let (pick, extent) = self.pick(&mut place, d, must_be_static, room);
            picks.push(pick);
            extents.extend(extent);
            gathered.extend(extent.map(|_| place.gathered[d]));
            room /= extent.unwrap_or(1);
        }
        Place { view: self.s.view(place.view, &picks), extents, gathered, ..place }
    }

    fn linked(&self, place: Place) -> Place {
        let (s, rank) = (self.s, place.extents.len());
        let is_plain = !place.gathered.contains(&true);
        match self.below(7) {
            _ if rank == 0 => place,
            0 | 1 => {
                let order = self.shuffled(rank);
                let (extents, gathered) = order.iter().map(|&d| (place.extents[d], place.gathered[d])).unzip();
                Place { view: s.transpose(place.view, &order), extents, gathered, ..place }
            }
            2 if place.whole && is_plain && rank < 6 && !s.shape(place.view).contains(&OPEN) => {
                let (d, mut extents) = (self.below(rank), place.extents.clone());
                let factor = self.among(&(1..=extents[d]).filter(|n| extents[d] % n == 0).collect::<Vec<_>>());
                extents.splice(d..=d, [place.extents[d] / factor, factor]);
                Place { view: s.reshape(place.view, &extents), extents, gathered: vec![false; rank + 1], ..place }
            }
            3 => {
                let view = s.call(&[place.view], |own| vec![s.loosened(own[0])])[0];
                Place { view, ..place }
            }
            _ => self.indexed(place, false),
        }
    }

    /// A chain of views of a recent place, with a static shape.
    fn place(&self) -> Place {
        if self.scope.borrow().places.is_empty() || self.one_in(8) {
            self.add_root();
        }
        let places = self.scope.borrow().places.clone();
        let mut place = places[self.below(places.len()).max(self.below(places.len()))].clone();
        for link in 0..self.among(&[0, 0, 1, 1, 2, 3]) {
            self.note_if(link == 1, "chain of views");
            place = self.linked(place);
        }
        if self.s.shape(place.view).contains(&OPEN) { self.indexed(place, true) } else { place }
    }

    /// A place that may pass through `scf` ops and be [shifted](Self::shifted) on the way.
    pub(super) fn carried_place(&self) -> Place {
        let place = std::iter::repeat_with(|| self.place()).find(|place| !place.gathered.contains(&true)).unwrap();
        Place { view: self.s.loosened(place.view), whole: false, ..place }
    }

    /// Another view of the same type.
    pub(super) fn shifted(&self, place: &Place) -> Value {
        let (s, Some(&extent)) = (self.s, place.extents.first()) else { return place.view };
        let (start, step) = self.among(&[(0, 1), (1, 1), (-1, 1), (4, 1), (extent - 1, -1)]);
        let shifted = s.view(place.view, &[Pick::Slice(self.number(start), self.number(step), extent)]);
        if self.one_in(4) {
            s.select(s.compare("eq", self.position(2), s.index(0)), shifted, place.view)
        } else {
            shifted
        }
    }

    pub(super) fn access(&self) {
        let (s, place) = (self.s, self.place());
        let (view, element, shape) = (place.view, s.element(place.view), &place.extents);
        // Now and then an access that needs a guard has none, and should fault.
        let guarded = if place.whole { self.one_in(4) } else { s.actors() * s.blocks > 1 || !self.one_in(60) };
        let fill = guarded.then(|| self.among(&[0, self.between(-3..=3)]));
        let (may_store, is_atomic) = (place.writable && place.distinct, element.bits() >= 16 && !element.is_float());
        match self.below(10) {
            0..=3 if may_store => {
                s.store(self.fitted(element, shape), view, guarded);
                self.scope.borrow_mut().places.push(place);
            }
            4 if place.writable && is_atomic => {
                let kind = self.among(&["add", "add", "minsi", "maxui", "and", "or", "xor"]);
                let order = self.among(&["relaxed", "relaxed", "acquire", "release", "acq_rel"]);
                let old = s.atomic_ordered((kind, order), self.fitted(element, shape), view, None, guarded);
                if place.distinct && self.one_in(2) {
                    self.keep(old);
                }
            }
            5 if s.is_shared(view) => s.copy(view, s.own_array(element, shape), fill, false),
            5 if element != Element::I4 && self.fits_in_shared(shape) => {
                let buffer = s.own_buffer(element, shape);
                s.copy(view, buffer, fill, false);
                self.add_place(buffer, shape, true);
            }
            6 if !shape.is_empty() && self.one_in(2) => self.keep(s.dim(view, self.position(shape.len() as i64))),
            _ => self.keep(s.load(view, fill)),
        }
    }

    /// Each lane mixes its registers with its number, and reads or writes an element of a view.
    pub(super) fn inline(&self) {
        let (s, place) = (self.s, self.carried_place());
        let (shape, layouts) = match self.below(3) {
            0 => (vec![64, 16], vec![Held::Wgmma, Held::Strided(2), Held::Strided(8)]),
            1 => (vec![3, 256], vec![Held::Strided(1), Held::Strided(2), Held::Strided(3)]),
            _ => (vec![512], vec![Held::Strided(1), Held::Strided(4)]),
        };
        let (element, layouts) = (s.element(place.view), [self.among(&layouts), self.among(&layouts)]);
        self.keep(s.inline(self.fitted(element, &shape), layouts, &[place.view], |registers, refs| {
            let (lane, extents) = (s.arith("remui", s.thread(), s.index(128)), &place.extents);
            let digit = |d: usize| {
                let rest = s.arith("divui", lane, s.index(extents[d + 1..].iter().product()));
                Pick::At(if d == 0 { rest } else { s.arith("remui", rest, s.index(extents[d])) })
            };
            let cell = s.view(refs[0], &(0..extents.len()).map(digit).collect::<Vec<_>>());
            let slot = [s.arith("remui", lane, s.index(s.shape(registers)[0]))];
            if place.writable && place.distinct && !extents.is_empty() && self.one_in(2) {
                s.store(s.extract(registers, &slot), cell, true);
                return registers;
            }
            s.insert(s.load(cell, Some(1)), registers, &slot)
        }));
    }
}
