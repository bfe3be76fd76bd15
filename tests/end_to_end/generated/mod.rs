//! Random valid kernels against the evaluator. Each runs as written, after `--canonicalize --cse`, and by one more
//! route: as the general variant, or from the text that some pass leaves.

mod accesses;
mod tiles;

use std::{
    cell::RefCell,
    ops::{Range, RangeInclusive},
};

use fastrand::Rng;
use mgpu::Element;

use self::accesses::{Place, stored};
use crate::harness::ok;
use crate::script::{Route, Script, Value};

tests![random_kernels_match_the_evaluator];

const DEFAULT_SEEDS: Range<u64> = 0..24;

const THIRD_ROUTES: [Route; 9] = [
    Route::General,
    Route::After("mgpu-merge-indexers"),
    Route::General,
    Route::After("mgpu-lower-to-lanes"),
    Route::After("mgpu-infer-layouts"),
    Route::General,
    Route::After("mgpu-select-hardware"),
    Route::After("mgpu-allocate-shared"),
    Route::After("mgpu-insert-barriers"),
];

fn seeds() -> Range<u64> {
    let Ok(setting) = std::env::var("MGPU_TEST_SEEDS") else { return DEFAULT_SEEDS };
    let (first, end) = setting.split_once("..").unwrap_or(("0", &setting));
    let number =
        |text: &str| ok(text.parse().map_err(|_| format!("MGPU_TEST_SEEDS is {setting:?}; expected N or A..B")));
    number(first)..number(end)
}

fn random_kernels_match_the_evaluator() {
    let fails = |&seed: &u64| {
        let script = generate(seed);
        let routes = [Route::Specialised, Route::Canonicalised, THIRD_ROUTES[seed as usize % THIRD_ROUTES.len()]];
        let failure = routes.into_iter().find_map(|route| Some((route, script.compare_by(route).err()?)));
        let report = |(route, problem): &(Route, String)| {
            eprintln!("// seed {seed}\n{}{}seed {seed}, {route:?}: {problem}\n", script.arguments(), script.text());
        };
        failure.inspect(report).is_some()
    };
    let failed: Vec<_> = seeds().filter(fails).collect();
    assert!(failed.is_empty(), "these seeds fail: {failed:?}; run one with MGPU_TEST_SEEDS=N..N+1");
}

fn generate(seed: u64) -> Script {
    let mut rng = Rng::with_seed(seed);
    let (per_lane, threads, blocks) = match rng.u32(0..10) {
        0 | 1 => (true, 32, 1),
        2 => (false, 128 * rng.i64(2..=4), 1),
        3 => (false, 128, 2),
        _ => (false, 128, 1),
    };
    let s = Script::new(per_lane, threads, blocks);
    let generator = Generator { s: &s, rng: RefCell::new(rng), scope: RefCell::default() };
    generator.add_root();
    generator.statements(5..=8, 2);
    generator.close(Scope::default());
    s
}

/// What may be used at the point where the next op goes.
#[derive(Clone, Default)]
struct Scope {
    values: Vec<Value>,
    /// Those that nothing has used yet.
    unseen: Vec<Value>,
    places: Vec<Place>,
}

struct Generator<'s> {
    s: &'s Script,
    rng: RefCell<Rng>,
    scope: RefCell<Scope>,
}

impl Generator<'_> {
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

    /// The elements of the largest tile.
    fn room(&self) -> i64 {
        if self.s.per_lane { 24 } else { 1200 }
    }

    fn shape(&self) -> Vec<i64> {
        let mut room = self.room();
        let extent = |_| {
            let extent = self.among(&[1, 2, 3, 4, 4, 5, 6, 8, 8, 12, 16, 16, 24, 32, 33, 64, 100, 128, 256, 1024]);
            let extent = if extent > room { 1 << room.ilog2() } else { extent };
            room /= extent;
            extent
        };
        (0..self.among(&[1, 1, 2, 2, 2, 2, 3, 3, 4])).map(extent).collect()
    }

    fn element(&self) -> Element {
        if self.one_in(3) { self.among(&Element::ALL) } else { self.integer() }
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

    fn statements(&self, count: RangeInclusive<i64>, depth: u32) {
        for _ in 0..self.between(count) {
            match self.below(20) {
                0 => self.add_root(),
                1..=8 => self.access(),
                9 | 10 if depth > 0 => self.control_flow(depth - 1),
                11 if !self.s.per_lane => self.inline(),
                _ => self.compute(),
            }
        }
    }

    /// The body of a loop or a branch: it takes `given`, and gives a tile and a view in place of these.
    fn body(&self, given: &[Value], (tile, place): (Value, &Place), depth: u32) -> Vec<Value> {
        let outer = self.scope.borrow().clone();
        self.scope.borrow_mut().unseen.clear();
        self.scope.borrow_mut().values.extend(given.iter().chain([&tile]));
        self.scope.borrow_mut().places.push(place.clone());
        self.statements(1..=3, depth);
        let next = vec![self.mixed(tile), self.shifted(place)];
        self.close(outer);
        next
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
            _ => {
                let number = self.position(3);
                let condition = if self.one_in(3) { number } else { s.compare("ne", number, s.index(1)) };
                s.branch(condition, |_| self.body(&[], (tile, &place), depth))
            }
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
