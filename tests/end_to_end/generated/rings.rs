//! Random pipelines: a ring that one warpgroup fills ahead of itself, or that a producer fills for the other warpgroups.

use mgpu::Element::{BF16, F16};

use super::Generator;
use crate::script::{Pick, Ring, RingPlan, Value};

/// A ring, and how it is used.
struct Pipeline {
    ring: Ring,
    /// The most that `steps` can be.
    length: i64,
    steps: Value,
    /// Whether its two buffers are the factors of a product.
    multiplies: bool,
    /// How many steps after its take a stage is released.
    lag: i64,
}

impl Generator<'_> {
    pub(super) fn pipeline(&self) {
        let (s, multiplies, stages) = (self.s, self.one_in(3), self.among(&[1, 2, 2, 3, 4]));
        let tiles = match multiplies {
            true => {
                let element = self.among(&[F16, BF16]);
                vec![(element, vec![64, 16]), (element, vec![16, self.among(&[8, 16])])]
            }
            false => (0..self.between(1..=2)).map(|_| self.box_type()).collect(),
        };
        let (by_hand, multicast) = (self.one_in(2), s.cluster > 1 && !self.one_in(3));
        let turns = (!by_hand && s.actors() > 2 && !self.one_in(4)).then_some(s.actors() - 1);
        let consumers = match s.actors() {
            1 => (multicast || self.one_in(3)).then_some(1),
            actors => Some((actors - 1) / turns.unwrap_or(1)),
        };
        let ring = s.ring(RingPlan { by_hand, stages, tiles, consumers, turns, multicast });
        let length = self.among(&[0, 1, stages, stages + 1, stages + 2, 2 * stages + 1]);
        let lag = i64::from(stages > 1 && turns.is_none() && !self.one_in(3));
        self.note_if(turns.is_some(), "ring: consumers in turn");
        self.note_if(by_hand, "ring: by hand");
        self.note_if(multicast, "ring: multicast in a cluster");
        self.note_if(length > stages, "ring: stages filled again");
        self.note_if(lag > 0 && multiplies, "ring: stage held by a product in flight");
        let pipeline = Pipeline { ring, length, steps: self.number(length), multiplies, lag };
        let fill = self.filler(&pipeline);
        if s.actors() == 1 {
            self.note_if(true, "ring: one warpgroup fills and takes");
            let ahead = s.index(self.between(0..=stages - 1 - lag).max(self.between(0..=stages - 1 - lag)));
            self.count_to(s.arith("minsi", ahead, pipeline.steps), &fill);
            return self.consume(&pipeline, s.index(0), |step| {
                let next = s.arith("addi", step, ahead);
                self.when(s.compare("slt", next, pipeline.steps), || fill(next));
            });
        }
        self.note_if(true, "ring: a producer and consumers");
        let consume = |number: Value| {
            self.scoped(|| {
                self.keep(number);
                self.consume(&pipeline, if turns.is_some() { number } else { s.index(0) }, |_| ());
            })
        };
        s.roles(self.one_in(3), self.one_in(2), || self.count_to(pipeline.steps, &fill), consume);
    }

    fn count_to(&self, end: Value, write: impl Fn(Value)) {
        self.s.repeat([self.s.index(0), end, self.s.index(1)], &[], |step, _| {
            self.scoped(|| write(step));
            Vec::new()
        });
    }

    fn when(&self, holds: Value, write: impl Fn()) {
        self.s.branch(holds, |arm| {
            if arm {
                self.scoped(&write);
            }
            Vec::new()
        });
    }

    /// What fills a step with tiles of arguments, the last of which may overhang.
    fn filler<'a>(&'a self, Pipeline { ring, length, .. }: &'a Pipeline) -> impl Fn(Value) + 'a {
        let (s, plan) = (self.s, &ring.plan);
        let source = |(number, (element, shape)): (usize, &(_, Vec<i64>))| {
            let extents = [shape[0] * length.max(&1) - self.between(0..=1).min(shape[0] - 1), shape[1]];
            match s.blocks == 1 || plan.multicast && number + 1 == plan.tiles.len() {
                true => s.array(*element, &extents),
                false => s.row(s.array(*element, &[s.blocks, extents[0], extents[1]]), s.block()),
            }
        };
        let sources: Vec<_> = plan.tiles.iter().enumerate().map(source).collect();
        move |step| {
            let tile = |(&source, (_, shape)): (&Value, &(_, Vec<i64>))| s.view(source, &[Pick::Tile(step, shape[0])]);
            let tiles: Vec<_> = sources.iter().zip(&plan.tiles).map(tile).collect();
            if plan.multicast || !self.one_in(3) {
                return s.ring_fill(ring, step, &tiles, self.one_in(4));
            }
            self.note_if(true, "ring: filled from registers");
            let tiles: Vec<_> = tiles.into_iter().map(|tile| self.maybe_pinned(s.load(tile, Some(0)))).collect();
            s.ring_store(ring, step, &tiles, self.one_in(3));
        }
    }

    /// Takes and releases every step of this warpgroup's turn. `before` is written at the top of each trip.
    fn consume(&self, pipeline: &Pipeline, turn: Value, before: impl Fn(Value)) {
        let (s, &Pipeline { ref ring, length, steps, multiplies, lag }) = (self.s, pipeline);
        let release_before = |step: Value| {
            let earlier = s.arith("subi", step, s.index(1));
            self.when(s.compare("sge", earlier, s.index(0)), || s.ring_release(ring, earlier));
        };
        let start = multiplies.then(|| self.first_sum(F16, [64, ring.plan.tiles[1].1[1]]));
        let sums = s.repeat([turn, steps, s.index(ring.plan.turns.unwrap_or(1))], start.as_slice(), |step, sums| {
            self.scoped(|| {
                before(step);
                let views = s.ring_take(ring, step);
                let next = sums.first().map(|&sum| {
                    let sum =
                        s.wgmma([if self.one_in(4) { s.load(views[0], None) } else { views[0] }, views[1]], sum, false);
                    s.wgmma_wait(&[], lag as usize);
                    sum
                });
                if !multiplies {
                    views.into_iter().for_each(|view| self.pass_on(view, step, length));
                }
                if lag == 0 {
                    s.ring_release(ring, step)
                } else {
                    release_before(step)
                }
                Vec::from_iter(next)
            })
        });
        if multiplies {
            self.keep_sum(s.wgmma_wait(&sums, 0)[0]);
        }
        if lag > 0 {
            release_before(steps);
        }
    }

    /// Makes what a stage holds seen, in a row of an output for each step.
    fn pass_on(&self, view: Value, step: Value, length: i64) {
        let (s, shape) = (self.s, self.s.shape(view));
        let row = s.row(s.own_array(s.element(view), &[&[length.max(1)], &shape[..]].concat()), step);
        match self.below(4) {
            0 => s.copy(view, row, None, false),
            1 => s.async_store(view, row, None, false),
            _ => s.store(self.maybe_pinned(s.load(view, None)), row, false),
        }
        if self.one_in(4) {
            self.add_place(view, &shape, false);
            self.access();
        }
    }
}
