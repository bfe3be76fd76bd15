//! Random products that stay in flight through loops and branches. The waits cover each use on every path.

use mgpu::Element;

use super::Generator;
use crate::script::Value;

/// The age of a product that a wait has seen. Any other age is the least number of products started since, on any path.
const COMPLETE: usize = 100;
/// The age of a sum that is an ordinary value.
const LANDED: usize = COMPLETE + 1;

/// Where a product gets its `a`.
#[derive(Clone, Copy, PartialEq)]
enum Left {
    Shared,
    Early,
    Repinned,
    Loaded,
    Computed,
}

#[derive(Clone, Copy)]
enum Act {
    Start,
    /// A product whose sum nothing uses.
    StartUnused,
    Wait,
    Land,
    Refill,
    Fork,
    Nest,
    Other,
}

/// What products may read, and what happens between them.
///
/// Each flight draws from a few of the choices only. With all of them, some wait would nearly always hide a missing one.
struct Menu {
    lefts: [Left; 2],
    acts: [Act; 3],
    element: Element,
    /// The shape of `a`.
    left: [i64; 2],
    /// Views of shared memory: one `a`, and then two of `b`. Each has its buffer beside it.
    shared: [(Value, Value); 3],
    /// An `a` in registers, from before all loops.
    early: Value,
}

#[derive(Clone)]
struct Flight {
    sums: Vec<Value>,
    /// Of the last product that read each shared factor, and then of each sum.
    ages: Vec<usize>,
    in_loop: bool,
    in_branch: bool,
}

const FIRST_SUM: usize = 3;

impl Flight {
    /// At the top of a loop, anything may have just been started.
    fn looping(&self, sums: &[Value]) -> Self {
        Self { sums: sums.to_vec(), ages: vec![0; self.ages.len()], in_loop: true, ..*self }
    }

    fn join(&mut self, other: &Self) {
        self.ages.iter_mut().zip(&other.ages).for_each(|(age, &other)| *age = other.min(*age));
    }

    fn oldest_sum(&self) -> usize {
        (0..self.sums.len()).max_by_key(|sum| self.ages[FIRST_SUM + sum]).expect("a sum")
    }

    fn is_flying(&self) -> bool {
        self.ages[FIRST_SUM..].iter().any(|&age| age < COMPLETE)
    }
}

impl Generator<'_> {
    pub(super) fn flight(&self, depth: u32) {
        let (element, k) = self.factor_type();
        let (left, columns) = ([if self.one_in(12) { 128 } else { 64 }, k], self.among(&[8, 8, 16]));
        let shared = [(left, false), ([k, columns], true), ([k, columns], true)]
            .map(|(shape, is_b)| self.staged(element, shape, is_b));
        let early = self.fitted(element, &left);
        let early = if self.one_in(2) { self.s.pin(early, self.among(&["strided<2>", "strided<4>"])) } else { early };
        use {Act::*, Left::*};
        let lefts = [(); 2].map(|()| self.among(&[Shared, Shared, Early, Early, Repinned, Loaded, Loaded, Computed]));
        let acts = [(); 3].map(|()| {
            self.among(&[Start, StartUnused, Wait, Wait, Land, Land, Refill, Refill, Fork, Fork, Fork, Nest, Other])
        });
        let menu = Menu { lefts, acts, element, left, shared, early };
        let sums: Vec<_> =
            (0..self.among(&[1, 2, 2, 3])).map(|_| self.first_sum(element, [left[0], columns])).collect();
        let ages = [vec![COMPLETE; FIRST_SUM], vec![LANDED; sums.len()]].concat();
        let mut flight = Flight { sums, ages, in_loop: false, in_branch: false };
        (0..self.below(3)).for_each(|_| self.start(&menu, &mut flight, true));
        self.carry(&menu, &mut flight, depth.max(1) - 1);
        (0..self.below(3)).for_each(|_| self.act(&menu, &mut flight, 0));
        self.s.wgmma_wait(&flight.sums, 0).into_iter().for_each(|sum| self.keep_sum(sum));
        shared.into_iter().for_each(|(_, buffer)| self.add_place(buffer, &self.s.shape(buffer), true));
    }

    fn start(&self, menu: &Menu, flight: &mut Flight, is_used: bool) {
        let sum = if self.one_in(3) { self.below(flight.sums.len()) } else { flight.oldest_sum() };
        let (s, b) = (self.s, 1 + self.below(2));
        let source = if is_used { menu.lefts[usize::from(self.one_in(4))] } else { Left::Shared };
        let a = match source {
            Left::Shared => menu.shared[0].0,
            Left::Early => menu.early,
            Left::Repinned => s.pin(menu.early, self.among(&["strided<1>", "strided<4>"])),
            // It differs from trip to trip, where the position follows the counter.
            Left::Loaded => {
                s.load(s.row(s.array(menu.element, &[&[3], &menu.left[..]].concat()), self.varying(3)), None)
            }
            Left::Computed => self.mixed(menu.early),
        };
        self.note_if(flight.in_loop && source == Left::Early, "in flight: `a` from before the loop");
        self.note_if(source == Left::Repinned, "in flight: `a` in another layout");
        self.note_if(
            flight.in_loop && matches!(source, Left::Loaded | Left::Computed),
            "in flight: `a` computed in the loop",
        );
        self.note_if(flight.in_branch, "in flight: product in a branch");
        let before = if is_used { flight.sums[sum] } else { s.like(flight.sums[sum], 0) };
        let after = s.wgmma([a, menu.shared[b].0], before, !self.one_in(6));
        flight.ages.iter_mut().filter(|age| **age < COMPLETE).for_each(|age| *age += 1);
        [b].into_iter().chain((source == Left::Shared).then_some(0)).for_each(|factor| flight.ages[factor] = 0);
        if is_used {
            (flight.sums[sum], flight.ages[FIRST_SUM + sum]) = (after, 0);
        }
    }

    /// Waits for as little as completes the product of this age, or now and then for more. Gives back any of the sums
    /// that are complete then.
    fn wait(&self, flight: &mut Flight, age: usize, gives_back: bool) {
        let pending = if self.one_in(4) { self.below(age.min(2) + 1) } else { age.min(2) };
        flight.ages.iter_mut().filter(|age| (pending..COMPLETE).contains(age)).for_each(|age| *age = COMPLETE);
        self.note_if(pending > 0 && flight.is_flying(), "in flight: wait with products pending");
        self.note_if(flight.in_branch, "in flight: wait in a branch");
        let is_given = |&sum: &usize| gives_back && flight.ages[FIRST_SUM + sum] == COMPLETE && !self.one_in(4);
        let given: Vec<_> = (0..flight.sums.len()).filter(is_given).collect();
        let landed = self.s.wgmma_wait(&given.iter().map(|&sum| flight.sums[sum]).collect::<Vec<_>>(), pending);
        for (sum, value) in given.into_iter().zip(landed) {
            flight.ages[FIRST_SUM + sum] = LANDED;
            self.note_if(flight.is_flying(), "in flight: one sum used while another flies");
            flight.sums[sum] = match self.below(3) {
                0 => self.s.arith(
                    if self.s.element(value).is_float() { "subf" } else { "subi" },
                    value,
                    self.s.like(value, 1),
                ),
                1 => self.maybe_pinned(value),
                _ => {
                    self.keep_sum(value);
                    value
                }
            };
        }
    }

    fn act(&self, menu: &Menu, flight: &mut Flight, depth: u32) {
        match self.among(&menu.acts) {
            Act::Start => self.start(menu, flight, true),
            Act::StartUnused => self.start(menu, flight, false),
            Act::Wait => self.wait(flight, self.below(3), false),
            Act::Land => {
                if self.one_in(2) {
                    self.start(menu, flight, true);
                }
                self.wait(flight, flight.ages[FIRST_SUM + flight.oldest_sum()], true);
            }
            Act::Refill => {
                let factor = self.below(FIRST_SUM);
                if flight.ages[factor] < COMPLETE {
                    self.note_if(true, "in flight: factor rewritten after its wait");
                    self.wait(flight, flight.ages[factor], self.one_in(2));
                }
                self.refill(menu.shared[factor].1);
            }
            Act::Nest if depth > 0 => self.carry(menu, flight, depth - 1),
            Act::Fork if !flight.in_branch => self.fork(menu, flight, depth),
            Act::Fork | Act::Nest if self.one_in(2) => self.start(menu, flight, self.one_in(2)),
            Act::Fork | Act::Nest => self.wait(flight, self.below(2), false),
            Act::Other if self.one_in(2) => self.compute(),
            Act::Other => self.access(),
        }
    }

    fn region(&self, menu: &Menu, flight: &mut Flight, counter: Option<Value>, depth: u32) {
        self.scoped(|| {
            self.scope.borrow_mut().counters.extend(counter);
            let count = if counter.is_some() { self.between(1..=4) } else { self.among(&[0, 0, 1, 1, 1, 2]) };
            // Each loop has a product.
            let product = counter.map(|_| self.between(0..=count - 1).min(self.between(0..=count - 1)));
            for number in 0..count {
                if Some(number) == product { self.start(menu, flight, true) } else { self.act(menu, flight, depth) }
            }
        });
    }

    fn fork(&self, menu: &Menu, flight: &mut Flight, depth: u32) {
        let mut arms = Vec::new();
        let sums = self.s.branch(self.condition(), |_| {
            let mut arm = Flight { in_branch: true, ..flight.clone() };
            self.region(menu, &mut arm, None, depth);
            arms.push(arm.clone());
            arm.sums
        });
        (flight.sums, flight.ages) = (sums, arms[0].ages.clone());
        flight.join(&arms[1]);
        self.note_if(flight.is_flying(), "in flight: through a branch");
    }

    /// Carries all sums through a loop or a branch.
    fn carry(&self, menu: &Menu, flight: &mut Flight, depth: u32) {
        let (s, count, before) = (self.s, flight.sums.len(), flight.clone());
        let trips = || self.number(self.among(&[0, 1, 2, 3, 3, 3]));
        match self.below(8) {
            0 => self.fork(menu, flight, depth),
            1 | 2 => {
                let (trips, tested) = (trips(), std::cell::RefCell::new(before.clone()));
                let test = |own: &[Value]| {
                    let mut inner = before.looping(&own[..count]);
                    if self.one_in(2) {
                        self.scoped(|| self.act(menu, &mut inner, 0));
                    }
                    tested.replace(inner.clone());
                    [&[s.compare("slt", own[count], trips)], &inner.sums[..], &own[count..]].concat()
                };
                let body = |own: &[Value]| {
                    let mut inner = Flight { sums: own[..count].to_vec(), ..tested.borrow().clone() };
                    self.region(menu, &mut inner, Some(own[count]), depth);
                    self.note_if(inner.is_flying(), "in flight: through a while loop");
                    [inner.sums, vec![s.arith("addi", own[count], s.index(1))]].concat()
                };
                let results = s.repeat_while(&[&before.sums[..], &[s.index(0)]].concat(), test, body);
                (flight.sums, flight.ages) = (results[..count].to_vec(), tested.into_inner().ages);
            }
            _ => {
                let sums = s.repeat([s.index(0), trips(), s.index(1)], &before.sums, |counter, own| {
                    let mut inner = before.looping(own);
                    self.region(menu, &mut inner, Some(counter), depth);
                    self.note_if(inner.is_flying(), "in flight: through a for loop");
                    flight.join(&inner);
                    inner.sums
                });
                flight.sums = sums;
            }
        }
    }
}
