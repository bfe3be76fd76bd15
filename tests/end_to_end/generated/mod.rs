//! Random valid kernels, held to the evaluator. `docs/testing.md` says how to run them.

mod accesses;
mod blocks;
pub mod campaign;
mod clusters;
mod copies;
mod features;
mod flights;
mod products;
pub mod regressions;
mod rings;
pub mod shrink;
mod teams;
mod tiles;
pub mod worker;

use std::{cell::RefCell, collections::BTreeSet, ops::RangeInclusive};

use fastrand::Rng;
use mgpu::Element;

use self::accesses::{Place, stored};
use crate::harness::is_like_hopper;
use crate::script::{Script, Value};

/// Writes the kernel of `seed` into an empty script, and tells what it has that its text does not show.
fn generate(seed: u64, s: &mut Script) -> BTreeSet<&'static str> {
    let mut rng = Rng::with_seed(seed);
    s.is_plain = seed >= blocks::FIRST_SEED;
    let room = if s.is_plain { blocks::launch(&mut rng, s) } else { launch(&mut rng, s) };
    let (rng, scope, notes) = (RefCell::new(rng), RefCell::default(), RefCell::default());
    let tidiness = [1, 1, 4, 12][(seed / 8 % 4) as usize];
    let generator = Generator { s, room, tidiness, rng, scope, notes };
    if s.is_plain {
        generator.block_program()
    } else {
        generator.kernel()
    }
    generator.close(Scope::default());
    generator.notes.take()
}

/// Chooses the launch, and gives the elements of the largest tile.
fn launch(rng: &mut Rng, s: &mut Script) -> i64 {
    (s.per_lane, s.threads, s.blocks) = match rng.u32(0..16) {
        0 | 1 => (true, 32, 1),
        2 => (true, 64, rng.i64(1..=2)),
        3 | 4 => (false, 128 * rng.i64(2..=4), rng.i64(1..=2)),
        5 => (false, 128, rng.i64(2..=3)),
        _ => (false, 128, 1),
    };
    s.cluster = 1;
    if rng.u32(0..10) == 0 && is_like_hopper() {
        s.threads = s.threads.min(256);
        (s.cluster, s.blocks) = [(2, 2), (2, 2), (2, 2), (2, 2), (3, 3), (2, 4), (4, 4)][rng.usize(..7)];
    }
    s.fractions = rng.u32(0..4) > 0;
    match rng.u32(0..32) {
        _ if s.per_lane => 16,
        _ if s.cluster > 1 => 300,
        0 if s.actors() == 1 => 4096,
        0..=6 => 1200,
        _ => 300,
    }
}

/// How deep control flow may nest.
const DEPTH: u32 = 2;

/// What may be used at the point where the next op goes.
#[derive(Clone, Default)]
struct Scope {
    values: Vec<Value>,
    /// Those that nothing has used yet.
    unseen: Vec<Value>,
    places: Vec<Place>,
    /// Of the loops around it that count from 0.
    counters: Vec<Value>,
}

struct Generator<'s> {
    s: &'s Script,
    /// The elements of the largest tile.
    room: i64,
    /// How many times rarer a block program's oddities are. Each keeps the compiler from some of its fastest code.
    tidiness: usize,
    rng: RefCell<Rng>,
    scope: RefCell<Scope>,
    notes: RefCell<BTreeSet<&'static str>>,
}

impl Generator<'_> {
    fn kernel(&self) {
        let s = self.s;
        self.note_if(s.blocks > 1, "several blocks");
        self.note_if(!s.per_lane && s.actors() > 1, "several warpgroups");
        if s.cluster > 1 {
            self.across_blocks();
        }
        self.statements(if self.one_in(10) { 5..=8 } else { 2..=3 }, DEPTH);
    }

    /// With room for a few more of its size.
    fn fits_in_shared(&self, shape: &[i64]) -> bool {
        shape.iter().product::<i64>() <= 4096
    }

    fn between(&self, range: RangeInclusive<i64>) -> i64 {
        self.rng.borrow_mut().i64(range)
    }

    fn below(&self, end: usize) -> usize {
        self.between(0..=end as i64 - 1) as usize
    }

    fn one_in(&self, n: usize) -> bool {
        self.below(n) == 0
    }

    fn among<T: Clone>(&self, choices: &[T]) -> T {
        choices[self.below(choices.len())].clone()
    }

    fn shuffled(&self, count: usize) -> Vec<usize> {
        let mut order: Vec<_> = (0..count).collect();
        self.rng.borrow_mut().shuffle(&mut order);
        order
    }

    fn note_if(&self, holds: bool, feature: &'static str) {
        self.notes.borrow_mut().extend(holds.then_some(feature));
    }

    fn shape(&self) -> Vec<i64> {
        let mut room = self.room;
        let extent = |_| {
            let extent = self.among(&[1, 2, 3, 4, 4, 5, 6, 8, 8, 12, 16, 16, 24, 32, 33, 64, 100, 128, 256, 1024]);
            let extent = if room > 4096 && self.one_in(2) { extent * self.among(&[4, 16, 64]) } else { extent };
            let extent = if extent > room { 1 << room.ilog2() } else { extent };
            room /= extent;
            extent
        };
        let shape: Vec<_> = (0..self.among(&[1, 1, 2, 2, 2, 2, 3, 3, 4])).map(extent).collect();
        self.note_if(shape.contains(&1), "shape with a unit extent");
        self.note_if(shape.iter().any(|&extent| extent > 1 && extent % 2 == 1), "shape with an odd extent");
        self.note_if(shape.iter().product::<i64>() > 2000, "shape of over 2,000 elements");
        self.note_if(shape.len() > 2, "shape of rank 3 or 4");
        shape
    }

    fn element(&self) -> Element {
        if !self.one_in(3) { self.among(&crate::harness::ordinary_elements()) } else { self.integer() }
    }

    fn integer(&self) -> Element {
        use Element::*;
        self.among(&[I8, I8, I16, I32, I32, I64, Index])
    }

    fn keep(&self, value: Value) {
        let mut scope = self.scope.borrow_mut();
        scope.values.push(value);
        scope.unseen.push(value);
    }

    /// A recent value that suits, if there is one.
    fn reuse(&self, suits: impl Fn(Value) -> bool) -> Option<Value> {
        let mut scope = self.scope.borrow_mut();
        let suitable: Vec<_> = scope.values.iter().rev().copied().filter(|&value| suits(value)).take(3).collect();
        let value = (!suitable.is_empty()).then(|| suitable[self.below(suitable.len()).min(self.below(3))])?;
        // Half stay in sight, since their user may drop most of their elements.
        scope.unseen.retain(|&other| other != value || self.one_in(2));
        Some(value)
    }

    /// Stores what nothing has used, and goes on in `outer`.
    fn close(&self, outer: Scope) {
        for value in self.scope.replace(outer).unseen {
            self.s.output(self.s.cast(value, stored(self.s.element(value)), true));
        }
    }

    /// Writes the inside of a region, whose values end with it.
    fn scoped<T>(&self, write: impl FnOnce() -> T) -> T {
        let outer = self.scope.borrow().clone();
        self.scope.borrow_mut().unseen.clear();
        let written = write();
        self.close(outer);
        written
    }

    fn statements(&self, count: RangeInclusive<i64>, depth: u32) {
        for _ in 0..self.between(count) {
            match self.below(36) {
                0..=9 => self.access(),
                10 | 11 if depth > 0 => self.control_flow(depth - 1),
                12 if self.s.is_plain && depth > 0 => self.tiled(false),
                12 | 17 | 28 | 32 | 33 | 35 if self.s.is_plain => self.compute(),
                12 if !self.s.per_lane => self.inline(),
                13..=15 if !self.s.per_lane => self.copies(),
                16 if !self.s.per_lane => self.contraction(),
                17 if !self.s.per_lane && self.one_in(2) => self.wgmma(),
                12..=15 if depth == DEPTH => self.collective(),
                17..=20 if depth == DEPTH && self.s.actors() > 1 => self.exchange(),
                28 | 32 | 33 if !self.s.per_lane && depth > 0 => self.flight(depth),
                35 if !self.s.per_lane && depth == DEPTH => self.pipeline(),
                29..=31 if !self.s.per_lane && depth == DEPTH && self.s.actors() * self.s.cluster > 1 => {
                    self.pipeline()
                }
                34 => self.rounding(),
                21..=27 if depth == DEPTH && self.s.cluster > 1 => self.across_blocks(),
                _ => self.compute(),
            }
        }
    }

    /// The body of a loop or a branch: it takes `given`, and gives a tile and a view in place of these.
    fn body(&self, given: &[Value], (tile, place): (Value, &Place), depth: u32) -> Vec<Value> {
        self.scoped(|| {
            self.scope.borrow_mut().values.extend(given.iter().chain([&tile]));
            self.scope.borrow_mut().places.push(place.clone());
            self.statements(1..=2, depth);
            vec![self.mixed(tile), self.shifted(place)]
        })
    }

    /// For a branch: an `i1`, or the `index` of a switch.
    fn condition(&self) -> Value {
        let (s, number) = (self.s, self.varying(3));
        if self.one_in(4) { number } else { s.compare(self.among(&["eq", "ne"]), number, s.index(1)) }
    }

    /// A [position](Self::position) that most often follows the counter of a loop, if there is one.
    fn varying(&self, end: i64) -> Value {
        let counter = self.scope.borrow().counters.last().copied().filter(|_| !self.one_in(4));
        counter.map_or_else(|| self.position(end), |counter| self.s.arith("remui", counter, self.s.index(end)))
    }

    fn control_flow(&self, depth: u32) {
        let (s, tile, place) = (self.s, self.tile(), self.carried_place());
        let (initial, at) = ([tile, place.view], |view| place.with_view(view));
        let results = match self.below(5) {
            0 | 1 => {
                let start = self.between(-2..=3);
                let range = [start, start + self.between(0..=4), self.between(1..=2)].map(|bound| self.number(bound));
                s.repeat(range, &initial, |counter, own| self.body(&[counter], (own[0], &at(own[1])), depth))
            }
            2 => {
                let trips = self.position(3);
                let test = |own: &[Value]| {
                    let next = self.body(&own[2..], (own[0], &at(own[1])), 0);
                    vec![s.compare("slt", own[2], trips), next[0], next[1], own[2]]
                };
                let body = |own: &[Value]| {
                    let next = self.body(&own[2..], (own[0], &at(own[1])), 0);
                    vec![next[0], next[1], s.arith("addi", own[2], s.index(1))]
                };
                s.repeat_while(&[tile, place.view, s.index(0)], test, body)
            }
            _ => s.branch(self.condition(), |_| self.body(&[], (tile, &place), depth)),
        };
        self.keep(results[0]);
        self.scope.borrow_mut().places.push(at(results[1]));
    }

    /// A constant or an argument.
    fn number(&self, n: i64) -> Value {
        if self.one_in(3) { self.s.unknown(n) } else { self.s.index(n) }
    }

    /// Any `index`, by arithmetic of which the compiler knows something.
    fn computed(&self) -> Value {
        let s = self.s;
        let known = self.reuse(|value| s.shape(value).is_empty()).filter(|_| !self.one_in(4));
        let fresh = || if self.one_in(2) { s.actor_in_grid() } else { s.unknown(self.between(-9..=40)) };
        let start = s.cast(known.unwrap_or_else(fresh), self.integer(), self.one_in(2));
        let step = |value, _| {
            let names = ["addi", "subi", "muli", "andi", "ori", "xori", "minsi", "maxsi", "minui", "maxui"];
            let (name, other) = match self.below(3) {
                0 => (
                    self.among(&[
                        "divsi",
                        "divui",
                        "ceildivui",
                        "floordivsi",
                        "remsi",
                        "remui",
                        "shli",
                        "shrsi",
                        "shrui",
                    ]),
                    self.between(1..=7),
                ),
                _ => (self.among(&names), self.among(&[-8, -1, 1, 2, 3, 4, 7, 16, 100])),
            };
            s.arith(name, value, s.like(value, other))
        };
        s.cast((0..self.below(4)).fold(start, step), Element::Index, self.one_in(2))
    }

    /// An `index` from 0 up to `end`.
    fn position(&self, end: i64) -> Value {
        match self.one_in(2) {
            true => self.s.arith("remui", self.computed(), self.s.index(end)),
            false => self.number(self.between(0..=end - 1)),
        }
    }
}
