//! Rings: stages of shared buffers, which a producer fills and consumers take and release.

use super::{
    Axis, Barrier, Builder, Operand, Origin, Ref, Value,
    site::{Built, Site},
    types::{Data, Type, known},
};
use crate::{
    Element,
    ir::{RefType, Space},
    ops,
};

/// The size of an array of barriers.
const MOST_BARRIERS: usize = 32;

/// The stages of a ring or a pipeline: each holds one buffer for every source.
#[derive(Clone, Debug)]
pub struct Stages {
    count: usize,
    buffers: Vec<Data>,
    /// For each buffer.
    pub(super) multicast: Vec<Option<Axis>>,
    arrivals: Option<usize>,
    pub(super) delayed: bool,
}

impl Stages {
    /// From 1 to 32 stages, as yet without buffers.
    pub fn new(count: usize) -> Self {
        Self { count, buffers: Vec::new(), multicast: Vec::new(), arrivals: None, delayed: false }
    }

    /// Adds a buffer to each stage.
    #[must_use]
    pub fn buffer(self, element: Element, shape: &[i64]) -> Self {
        self.with(Data::new(element, shape), None)
    }

    /// Adds a buffer whose source is the same for all blocks of the cluster along `axis`, and is fetched once for
    /// them all. Those blocks must run the same numbers of steps. It needs [`Builder::specialized_pipeline`], or a
    /// [ring](Builder::ring) with consumers.
    #[must_use]
    pub fn multicast_buffer(self, element: Element, shape: &[i64], axis: Axis) -> Self {
        self.with(Data::new(element, shape), Some(axis))
    }

    fn with(mut self, buffer: Data, multicast: Option<Axis>) -> Self {
        self.buffers.push(buffer);
        self.multicast.push(multicast);
        self
    }

    /// The arrivals that complete a [fill](Ring::fill), in place of one for each buffer.
    #[must_use]
    pub fn arrivals(self, count: usize) -> Self {
        Self { arrivals: Some(count), ..self }
    }

    /// A pipeline keeps each step's buffers until the next step has ended, so that a step may end in `wait_wgmma(1)` and
    /// leave its product in flight. After the last step it waits for all products. It needs two stages or more.
    #[must_use]
    pub fn delay_release(self) -> Self {
        Self { delayed: true, ..self }
    }
}

/// Stages that are filled, taken and released one step at a time, from [`Builder::ring`]. Regions capture it, and loops
/// carry only the numbers of steps. A step is an integer, and uses the stage `step % stages`.
#[derive(Clone, Debug)]
pub struct Ring<'b> {
    handle: Value<'b>,
    pub(super) stages: usize,
    /// The groups of consumers that take turns; 1 where all see every step.
    pub(super) turns: usize,
    /// The type of each buffer's stage.
    views: Vec<RefType>,
}

impl Builder {
    /// A ring, each of whose steps `consumers` warpgroups of each block release. With 0, one warpgroup fills and takes,
    /// and its program order says when a stage is free.
    ///
    /// Unlike a pipeline's, its steps need not come in runs, and a consumer may hold several.
    ///
    /// ```
    /// # use mgpu_dialect::builder::*;
    /// // y[i] = x[i] - x[i - 1], for rows i from 1 on.
    /// let b = Builder::new("differences", Semantics::Warpgroup).with_threads(256);
    /// let (x, y) = (b.array(Element::F32, &[DYNAMIC, 256]), b.array(Element::F32, &[DYNAMIC, 256]));
    /// let (ring, rows) = (b.ring(&Stages::new(4).buffer(Element::F32, &[256]), 1), x.extent(0));
    /// let consume = |_| {
    ///     b.fold(steps(0, rows, 1), b.full(Element::F32, &[256], 0), |i, previous| {
    ///         let row = ring.take(i)[0].load();
    ///         ring.release(i);
    ///         b.when(i.gt(0), || y.view([at(i)]).store(row - previous));
    ///         row
    ///     });
    /// };
    /// let produce = |_| b.for_each(steps(0, rows, 1), |i| ring.load(i, [x.view([at(i)])]));
    /// b.roles([Role::new(1, consume), Role::new(1, produce)]);
    /// # b.finish().unwrap();
    /// ```
    #[track_caller]
    pub fn ring(&self, stages: &Stages, consumers: usize) -> Ring<'_> {
        let site = self.site();
        if stages.delayed {
            site.refuse::<()>("only a pipeline delays its releases", "call `Ring::release` where a step is done").ok();
        }
        Ring::new(&site, stages, consumers, 1)
    }
}

impl<'b> Ring<'b> {
    pub(super) fn new(site: &Site<'b>, stages: &Stages, consumers: usize, turns: usize) -> Self {
        let (least, most) = (1 + usize::from(stages.delayed), MOST_BARRIERS / turns);
        if !(least..=most).contains(&stages.count) {
            let message = format!("the pipeline has {} stages; expected {least} to {most}", stages.count);
            site.refuse::<()>(message, "a delayed release needs two, and consumers that take turns share 32").ok();
        }
        let (b, count) = (site.builder, stages.count.clamp(least, most));
        let shape = |buffer: &Data| [&[count as i64], &buffer.shape[..]].concat();
        let alloc = |buffer: &Data| b.located(site.location.clone(), || b.alloc(buffer.element, &shape(buffer)).0);
        let buffers: Vec<_> = stages.buffers.iter().map(alloc).collect();
        let ty = Type::Hidden("!mgpu.ring".into());
        let make = || {
            site.check_own_schedule("a pipeline or a ring")?;
            if buffers.is_empty() {
                return site.refuse("the pipeline has no buffers", "add one for each source, with `Stages::buffer`");
            }
            let is_multicast = stages.multicast.iter().any(Option::is_some);
            if is_multicast && consumers == 0 {
                let help = "use `specialized_pipeline`, or a ring with consumers";
                return site.refuse("a warpgroup that loads for itself cannot multicast", help);
            }
            buffers.iter().try_for_each(|&buffer| site.check(buffer).map(drop))?;
            let axes = stages.multicast.iter().map(|axis| Vec::from_iter(axis.map(|axis| axis as usize)));
            Ok(site
                .op(ops::Ring::NAME, buffers.iter().copied())
                .optional("consumers", (consumers > 0).then_some(consumers))
                .optional("arrivals", stages.arrivals)
                .optional("multicast", is_multicast.then(|| axes.collect::<Vec<_>>()))
                .optional("turns", (turns > 1).then_some(turns))
                .value(ty.clone()))
        };
        let handle = make().unwrap_or_else(|_| site.broken(ty.clone()));
        let view = |buffer: &Data| RefType::dense(buffer.element, Space::Shared, known(&shape(buffer))).at_first();
        Self { handle, stages: count, turns, views: stages.buffers.iter().map(view).collect() }
    }

    pub(super) fn builder(&self) -> &'b Builder {
        self.handle.builder
    }

    /// The `i32` from which [`Self::after`] leads to the first stage.
    #[track_caller]
    pub fn before_first(&self) -> Value<'b> {
        self.builder().constant(Element::I32, self.stages - 1)
    }

    /// The next number of a counter that wraps at the number of stages, and so needs no division.
    #[track_caller]
    pub fn after(&self, step: Value<'b>) -> Value<'b> {
        let (next, last) = (step + 1, self.stages - 1);
        // The limit changes no result, and shows that the remainder is needless.
        next.gt(last).select(0, next).unsigned().min(last)
    }

    /// Waits until the stage of `step` is free, and starts to load it from `sources`, one for each buffer.
    #[track_caller]
    pub fn load(&self, step: impl Into<Operand<'b>>, sources: impl IntoIterator<Item: Into<Origin<'b>>>) {
        self.load_for(None, step.into(), sources);
    }

    #[track_caller]
    pub(super) fn load_for(
        &self,
        turn: Option<Value<'b>>,
        step: Operand<'b>,
        sources: impl IntoIterator<Item: Into<Origin<'b>>>,
    ) {
        let sources: Vec<Origin<'b>> = sources.into_iter().map(Into::into).collect();
        self.builder().act(|site| {
            if sources.len() != self.views.len() {
                let message = format!("a step has {} sources; expected {}", sources.len(), self.views.len());
                return site.refuse(message, "give one for each buffer of a stage, in order");
            }
            let mut operands = self.operands(site, step, turn)?;
            for source in sources {
                site.ref_type(source.view)?;
                operands.extend([source.view.0].into_iter().chain(source.fill(site)?));
            }
            site.op(ops::RingFill::NAME, operands).effect();
            Ok(())
        });
    }

    /// Waits until the stage of `step` is free, and passes its buffers and its barrier to `fill`. That makes the ring's
    /// [arrivals](Stages::arrivals), by asynchronous loads, or by `arrive` after stores.
    #[track_caller]
    pub fn fill<R>(&self, step: impl Into<Operand<'b>>, fill: impl FnOnce(&[Ref<'b>], Barrier<'b>) -> R) -> R {
        let barrier = [Type::Hidden(format!("!mgpu.barriers<{}>", self.stages)), Data::scalar(Element::Index).into()];
        let (views, barrier) = self.wait(ops::RingAcquire::NAME, step.into(), None, &barrier);
        fill(&views, Barrier { array: barrier[0], position: barrier[1].into() })
    }

    /// Waits until the stage of `step` is filled, and gives its buffers.
    #[track_caller]
    pub fn take(&self, step: impl Into<Operand<'b>>) -> Vec<Ref<'b>> {
        self.take_for(None, step.into())
    }

    #[track_caller]
    pub(super) fn take_for(&self, turn: Option<Value<'b>>, step: Operand<'b>) -> Vec<Ref<'b>> {
        self.wait(ops::RingTake::NAME, step, turn, &[]).0
    }

    /// Says that this warpgroup has finished with the stage of `step`. Products that read it must have been waited for.
    #[track_caller]
    pub fn release(&self, step: impl Into<Operand<'b>>) {
        self.builder().act(|site| {
            self.operands(site, step.into(), None).map(|operands| site.op(ops::RingRelease::NAME, operands).effect())
        });
    }

    /// An op that gives the views of a stage, and then `more`.
    #[track_caller]
    fn wait(
        &self,
        name: &'static str,
        step: Operand<'b>,
        turn: Option<Value<'b>>,
        more: &[Type],
    ) -> (Vec<Ref<'b>>, Vec<Value<'b>>) {
        let site = self.builder().site();
        let types = self.views.iter().cloned().map(Type::from).chain(more.iter().cloned());
        let mut results = match self.operands(&site, step, turn) {
            Ok(operands) => site.op(name, operands).results(types),
            Err(_) => types.map(|ty| site.broken(ty)).collect(),
        };
        let more = results.split_off(self.views.len());
        (results.into_iter().map(Ref).collect(), more)
    }

    fn operands(&self, site: &Site<'b>, step: Operand<'b>, turn: Option<Value<'b>>) -> Built<Vec<Value<'b>>> {
        site.check(self.handle)?;
        let turn = turn.filter(|_| self.turns > 1).map(|turn| site.offset(turn.into())).transpose()?;
        Ok([self.handle, site.offset(step)?].into_iter().chain(turn).collect())
    }
}
