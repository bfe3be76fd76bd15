//! The warp-specialised pipeline: one warpgroup loads, and the others compute.

use super::{
    Builder, Carried, Operand, Origin, Ref, Ring, Stages, Value,
    carried::{Parts, Replace},
    steps,
};
use crate::{Element, Semantics, WARPGROUP_LANES};

/// A block has at most four warpgroups.
const MOST_CONSUMERS: u32 = 3;

/// What the warpgroups of a [specialised pipeline](Builder::specialized_pipeline) do. The last is the producer, and all
/// others are consumers. By default they keep their registers, and every consumer sees every step.
#[derive(Clone, Copy, Debug, Default)]
pub struct Roles {
    registers: Option<(usize, usize)>,
    turns: bool,
}

impl Roles {
    /// The registers of each lane, as for [`Builder::set_registers`]: 40 and 232 suit two consumers.
    #[must_use]
    pub fn registers(self, producer: usize, consumer: usize) -> Self {
        Self { registers: Some((producer, consumer)), ..self }
    }

    /// Each [run](Producer::load) goes to one consumer, in turn, so that one can write out its results while the next
    /// multiplies. Consumers then use [`Consumer::in_turn`].
    #[must_use]
    pub fn taking_turns(self) -> Self {
        Self { turns: true, ..self }
    }
}

/// Where one side is in the ring.
#[derive(Clone, Debug)]
struct Cursor<'b> {
    ring: Ring<'b>,
    /// Whether a step is released only when the next has ended.
    delayed: bool,
    /// The stage of the latest step.
    stage: Value<'b>,
    /// The consumer of the next run.
    turn: Value<'b>,
}

/// The warpgroup that loads. A loop that uses it must carry it.
#[derive(Debug)]
pub struct Producer<'b>(Cursor<'b>);

/// A warpgroup that computes. A loop that uses it must carry it.
#[derive(Debug)]
pub struct Consumer<'b> {
    cursor: Cursor<'b>,
    number: Value<'b>,
}

/// A run that is this consumer's to work through, from [`Consumer::in_turn`].
#[derive(Debug)]
pub struct Run<'b> {
    cursor: Cursor<'b>,
    count: Value<'b>,
}

impl Builder {
    /// Splits the block's warpgroups into a producer, which runs `produce`, and consumers, which run `consume`.
    ///
    /// The two sides go through the same runs, each of the same number of steps. The ring goes on from one run to the
    /// next, so the producer loads for the next tile while the consumers finish the last.
    ///
    /// ```
    /// # use mgpu_dialect::builder::*;
    /// // y[row] = the sum of x[row], by two consumers that take half of each piece.
    /// let b = Builder::new("row_sums", Semantics::Warpgroup).with_threads(384);
    /// let (x, y) = (b.array(Element::F32, &[DYNAMIC, DYNAMIC]), b.array(Element::F32, &[DYNAMIC]));
    /// let (rows, count) = (b.persistent(x.extent(0)), x.extent(1).div_ceil(256));
    /// b.specialized_pipeline(
    ///     &Stages::new(4).buffer(Element::F32, &[256]),
    ///     Roles::default(),
    ///     |producer| {
    ///         b.fold(rows, producer, |row, mut producer| {
    ///             producer.load(count, |step| [x.view([at(row), slice(step * 256, 1, 256)]).padded(0)]);
    ///             producer
    ///         })
    ///     },
    ///     |consumer| {
    ///         let half = [slice(consumer.number() * 128, 1, 128)];
    ///         b.fold(rows, consumer, |row, mut consumer| {
    ///             let zeros = b.full(Element::F32, &[128], 0);
    ///             let sum = consumer.fold(count, zeros, |_, buffers, sum| sum + buffers[0].view(half).load());
    ///             y.view([at(row)]).atomic(Atomic::Add, sum.sum(0));
    ///             consumer
    ///         })
    ///     },
    /// );
    /// # b.finish().unwrap();
    /// ```
    #[track_caller]
    pub fn specialized_pipeline<'b>(
        &'b self,
        stages: &Stages,
        roles: Roles,
        produce: impl FnOnce(Producer<'b>) -> Producer<'b>,
        consume: impl FnOnce(Consumer<'b>) -> Consumer<'b>,
    ) {
        self.on_behalf(|user| {
            let (site, warpgroups) = (self.site(), self.threads.map_or(1, |threads| threads / WARPGROUP_LANES as u32));
            if warpgroups < 2 && self.semantics != Semantics::Block {
                let message = "a producer and its consumers need two warpgroups or more, and the kernel has one";
                site.refuse::<()>(message, "give it 128 threads for each, with `with_threads`").ok();
            }
            let consumers = warpgroups.saturating_sub(1).clamp(1, MOST_CONSUMERS) as usize;
            let turns = if roles.turns { consumers } else { 1 };
            let ring = Ring::new(&site, stages, consumers / turns, turns);
            let (stage, turn) = (ring.before_first(), self.constant(Element::I32, 0));
            let start = Cursor { ring, delayed: stages.delayed, stage, turn };
            let producer = site.role(|_| {
                let producer = Producer(start.entered());
                user.call(|| produce(producer));
            });
            let consumer = site.role(|number| {
                let consumer = Consumer { cursor: start.entered(), number };
                user.call(|| consume(consumer));
            });
            if warpgroups >= 2 {
                let registers = roles.registers.map(|(producer, consumer)| vec![consumer, producer]);
                site.roles(vec![(consumers, consumer), (1, producer)], registers);
            }
        });
    }
}

impl<'b> Cursor<'b> {
    fn builder(&self) -> &'b Builder {
        self.ring.builder()
    }

    /// The same place, as a value of the open region.
    fn entered(&self) -> Self {
        Self { stage: self.ring.stage(self.stage), ..self.clone() }
    }

    /// Gives the start of the next run, and moves past its end.
    fn next_run(&mut self, count: Operand<'b>) -> Run<'b> {
        let (b, ring) = (self.builder(), &self.ring);
        let (home, current) = (b.tape.borrow().slots[self.stage.id].block, b.tape.borrow().current());
        // A loop that captured it would start each round at one stage, and its other side would not.
        if home.is_some_and(|home| home != current) {
            let help = "carry it through the loop with `fold`; in place of a branch, give the run 0 steps";
            b.site().refuse::<()>("a producer or consumer is used in a region that does not carry it", help).ok();
        }
        let run = Run { cursor: self.entered(), count: b.step_count(count) };
        self.stage = run.cursor.stage + (run.count.unsigned() % ring.stages).cast(Element::I32);
        self.turn = (self.turn + 1).unsigned() % ring.turns;
        run
    }
}

impl<'b> Producer<'b> {
    /// Loads a run of `count` steps, each as soon as a stage is free. `sources` gives the views of global memory for a
    /// step, one for each buffer.
    #[track_caller]
    pub fn load<S: IntoIterator<Item: Into<Origin<'b>>>>(
        &mut self,
        count: impl Into<Operand<'b>>,
        sources: impl FnOnce(Value<'b>) -> S,
    ) {
        let b = self.0.builder();
        b.on_behalf(|user| {
            let Run { cursor: Cursor { ring, stage, turn, .. }, count } = self.0.next_run(count.into());
            b.fold(steps(0, count, 1), stage, |step, previous| {
                let stage = ring.stage(previous + 1);
                ring.load_for(Some(turn), stage.into(), user.call(|| sources(step)));
                stage
            });
        });
    }
}

impl<'b> Consumer<'b> {
    /// Which consumer this is, from 0, as an `index`.
    pub fn number(&self) -> Value<'b> {
        self.number
    }

    /// Works through the next run, of `count` steps, as [`Run::fold`] does. Consumers that take turns cannot.
    #[track_caller]
    pub fn fold<C: Carried<'b>>(
        &mut self,
        count: impl Into<Operand<'b>>,
        initial: C,
        body: impl FnOnce(Value<'b>, &[Ref<'b>], C) -> C,
    ) -> C {
        let b = self.cursor.builder();
        if self.cursor.ring.turns > 1 {
            b.site().refuse::<()>("consumers that take turns do not see every run", "use `in_turn`").ok();
        }
        b.on_behalf(|_| self.cursor.next_run(count.into())).fold(initial, body)
    }

    /// Passes the next run, of `count` steps, to `work` if it is this consumer's, and otherwise skips it. Unless the
    /// consumers [take turns](Roles::taking_turns), every run is theirs. `work` must call [`Run::fold`].
    #[track_caller]
    pub fn in_turn(&mut self, count: impl Into<Operand<'b>>, work: impl FnOnce(Run<'b>)) {
        let b = self.cursor.builder();
        b.on_behalf(|user| {
            let run = self.cursor.next_run(count.into());
            match self.cursor.ring.turns {
                1 => user.call(|| work(run)),
                _ => b.when(run.cursor.turn.eq(self.number.cast(Element::I32)), || user.call(|| work(run))),
            }
        });
    }
}

impl<'b> Run<'b> {
    /// A loop over the steps. `body` gets the step, the buffers that hold its sources, and the carried values. It must
    /// have finished with the buffers when it ends, unless the [release is delayed](Stages::delay_release).
    #[track_caller]
    pub fn fold<C: Carried<'b>>(self, initial: C, body: impl FnOnce(Value<'b>, &[Ref<'b>], C) -> C) -> C {
        let Self { cursor: Cursor { ring, delayed, stage, turn }, count } = self;
        let b = ring.builder();
        b.on_behalf(|user| {
            let (last, result) = b.fold(steps(0, count, 1), (stage, initial), |step, (counter, carried)| {
                let previous = ring.stage(counter);
                let stage = ring.stage(previous + 1);
                let views = ring.take_for(Some(turn), stage.into());
                let carried = user.call(|| body(step, &views, carried));
                match delayed {
                    true => b.when(step.gt(0), || ring.release(previous)),
                    false => ring.release(stage),
                }
                (stage, carried)
            });
            if delayed {
                b.wait_wgmma(0);
                b.when(count.gt(0), || ring.release(ring.stage(last)));
            }
            result
        })
    }
}

impl<'b> Parts<'b> for Cursor<'b> {
    fn map_handles(&self, replace: Replace<'_, 'b>) -> Self {
        Self { stage: replace(self.stage), turn: replace(self.turn), ..self.clone() }
    }
}

impl<'b> Parts<'b> for Producer<'b> {
    fn map_handles(&self, replace: Replace<'_, 'b>) -> Self {
        Self(self.0.map_handles(replace))
    }
}

impl<'b> Parts<'b> for Consumer<'b> {
    fn map_handles(&self, replace: Replace<'_, 'b>) -> Self {
        Self { cursor: self.cursor.map_handles(replace), number: self.number }
    }
}
