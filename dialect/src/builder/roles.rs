//! The warp-specialised pipeline: one warpgroup loads, and the others compute.

use std::rc::Rc;

use super::{
    Arrivals, Axis, Barrier, Barriers, Builder, Carried, Operand, Origin, Ref, Stages, Value,
    carried::{Parts, Replace},
    pipeline::{Ring, WAIT_FOR_DATA},
    steps,
};
use crate::{Element, LANES};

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

#[derive(Debug)]
struct Channel<'b> {
    ring: Ring<'b>,
    /// How many consumers take turns; 1 where all see every step.
    turns: usize,
    /// A warpgroup must see every phase of a barrier, so each turn has its own for each stage.
    full: Barriers<'b>,
    empty: Barriers<'b>,
    /// The ranks of the blocks whose producers write into this block's stages; none without multicast.
    writers: Vec<Value<'b>>,
}

/// Where one side is in the ring.
#[derive(Debug)]
struct Cursor<'b> {
    channel: Rc<Channel<'b>>,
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
            let (site, warpgroups) = (self.site(), self.threads.map_or(1, |threads| threads / LANES as u32));
            if warpgroups < 2 {
                let message = "a producer and its consumers need two warpgroups or more, and the kernel has one";
                site.refuse::<()>(message, "give it 128 threads for each, with `with_threads`").ok();
            }
            let consumers = warpgroups.saturating_sub(1).clamp(1, MOST_CONSUMERS) as usize;
            let turns = if roles.turns { consumers } else { 1 };
            let ring = Ring::new(&site, stages, turns);
            let writers = self.writers(&ring);
            let full = self.barriers(ring.stages * turns, ring.sources());
            let releases = Arrivals::warpgroups(consumers / turns * writers.len().max(1));
            let empty = self.barriers(ring.stages, releases.primed());
            let (stage, turn) = (ring.start(), self.constant(Element::I32, 0));
            let channel = Rc::new(Channel { ring, turns, full, empty, writers });
            let (id, start) = (self.warpgroup_id(), || Cursor { channel: channel.clone(), stage, turn });
            self.if_else(
                id.eq(consumers),
                || {
                    roles.registers.inspect(|&(count, _)| self.set_registers(count));
                    let producer = Producer(start().entered());
                    user.call(|| produce(producer));
                },
                || {
                    roles.registers.inspect(|&(_, count)| self.set_registers(count));
                    let consumer = Consumer { cursor: start().entered(), number: id.min(consumers - 1) };
                    user.call(|| consume(consumer));
                },
            );
        });
    }

    /// The blocks that differ from this one only along axes on which something is multicast, itself included.
    fn writers<'b>(&'b self, ring: &Ring<'b>) -> Vec<Value<'b>> {
        const AXES: [Axis; 3] = [Axis::X, Axis::Y, Axis::Z];
        if !AXES.into_iter().any(|axis| ring.is_multicast_along(axis)) {
            return Vec::new();
        }
        let mut ranks = vec![self.constant(Element::Index, 0)];
        for (axis, blocks) in AXES.into_iter().zip(self.cluster_shape()).rev() {
            let positions: Vec<Operand<'b>> = match ring.is_multicast_along(axis) {
                true => (0..blocks).map(Into::into).collect(),
                false => vec![self.cluster_position(axis).into()],
            };
            ranks = ranks.iter().flat_map(|&rank| positions.iter().map(move |&along| rank * blocks + along)).collect();
        }
        ranks
    }
}

impl<'b> Channel<'b> {
    fn full(&self, turn: Value<'b>, stage: Value<'b>) -> Barrier<'b> {
        self.full.at(turn.unsigned() % self.turns * self.ring.stages + stage)
    }

    fn release(&self, stage: Value<'b>) {
        let empty = self.empty.at(stage);
        if self.writers.is_empty() {
            empty.arrive();
        }
        self.writers.iter().for_each(|&rank| empty.release_to_peer(rank));
    }
}

impl<'b> Cursor<'b> {
    fn builder(&self) -> &'b Builder {
        self.channel.ring.builder
    }

    /// The same place, as a value of the open region.
    fn entered(&self) -> Self {
        Self { channel: self.channel.clone(), stage: self.channel.ring.stage(self.stage), turn: self.turn }
    }

    /// Gives the start of the next run, and moves past its end.
    fn next_run(&mut self, count: Operand<'b>) -> Run<'b> {
        let (b, ring) = (self.builder(), &self.channel.ring);
        let (home, current) = (b.tape.borrow().slots[self.stage.id].block, b.tape.borrow().current());
        // A loop that captured it would start each round at one stage, and its other side would not.
        if home.is_some_and(|home| home != current) {
            let help = "carry it through the loop with `fold`; in place of a branch, give the run 0 steps";
            b.site().refuse::<()>("a producer or consumer is used in a region that does not carry it", help).ok();
        }
        let run = Run { cursor: self.entered(), count: b.step_count(count) };
        self.stage = run.cursor.stage + (run.count.unsigned() % ring.stages).cast(Element::I32);
        self.turn = (self.turn + 1).unsigned() % self.channel.turns;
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
            let Run { cursor: Cursor { channel, stage, turn }, count } = self.0.next_run(count.into());
            b.fold(steps(0, count, 1), stage, |step, previous| {
                let (stage, sources) = (channel.ring.stage(previous + 1), user.call(|| sources(step)));
                b.range("wait for a free stage", || channel.empty.at(stage).wait());
                channel.ring.fill(stage, channel.full(turn, stage), sources);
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
        if self.cursor.channel.turns > 1 {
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
            match self.cursor.channel.turns {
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
        let Self { cursor: Cursor { channel, stage, turn }, count } = self;
        let ring = &channel.ring;
        let b = ring.builder;
        b.on_behalf(|user| {
            let (last, result) = b.fold(steps(0, count, 1), (stage, initial), |step, (counter, carried)| {
                let previous = ring.stage(counter);
                let stage = ring.stage(previous + 1);
                b.range(WAIT_FOR_DATA, || channel.full(turn, stage).wait());
                let views = ring.views(stage);
                let carried = user.call(|| body(step, &views, carried));
                match ring.delayed {
                    true => b.when(step.gt(0), || channel.release(previous)),
                    false => channel.release(stage),
                }
                (stage, carried)
            });
            if ring.delayed {
                b.wait_wgmma(0);
                b.when(count.gt(0), || channel.release(ring.stage(last)));
            }
            result
        })
    }
}

impl<'b> Parts<'b> for Cursor<'b> {
    fn map_handles(&self, replace: Replace<'_, 'b>) -> Self {
        Self { channel: self.channel.clone(), stage: replace(self.stage), turn: replace(self.turn) }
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
