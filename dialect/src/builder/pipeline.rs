//! Loads that run ahead of their use, through a ring of shared buffers.

use super::{Axis, Barrier, Builder, Carried, Operand, Origin, Ref, Value, at, site::Site, steps, types::Data};
use crate::Element;

/// The profiler's range for the time until a stage is loaded.
pub(super) const WAIT_FOR_DATA: &str = "wait for data";

/// The size of an array of barriers.
const MOST_BARRIERS: usize = 32;

/// The stages of a pipeline: each holds one buffer for every source.
#[derive(Clone, Debug)]
pub struct Stages {
    count: usize,
    buffers: Vec<Staged>,
    delayed: bool,
}

#[derive(Clone, Debug)]
struct Staged {
    data: Data,
    multicast: Option<Axis>,
}

impl Stages {
    /// From 1 to 32 stages, as yet without buffers.
    pub fn new(count: usize) -> Self {
        Self { count, buffers: Vec::new(), delayed: false }
    }

    /// Adds a buffer to each stage.
    #[must_use]
    pub fn buffer(mut self, element: Element, shape: &[i64]) -> Self {
        self.buffers.push(Staged { data: Data::new(element, shape), multicast: None });
        self
    }

    /// Adds a buffer whose source is the same for all blocks of the cluster along `axis`, and is fetched once for
    /// them all. Those blocks must run the same numbers of steps. It needs [`Builder::specialized_pipeline`].
    #[must_use]
    pub fn multicast_buffer(mut self, element: Element, shape: &[i64], axis: Axis) -> Self {
        self.buffers.push(Staged { data: Data::new(element, shape), multicast: Some(axis) });
        self
    }

    /// Keeps each step's buffers until the next step has ended, so that a step may end in `wait_wgmma(1)` and leave its
    /// product in flight. After the last step the pipeline waits for all products. It needs two stages or more.
    #[must_use]
    pub fn delay_release(self) -> Self {
        Self { delayed: true, ..self }
    }
}

/// The buffers of all stages.
#[derive(Debug)]
pub(super) struct Ring<'b> {
    pub builder: &'b Builder,
    pub stages: usize,
    pub delayed: bool,
    buffers: Vec<(Ref<'b>, Option<Axis>)>,
}

impl<'b> Ring<'b> {
    /// Each stage needs `barriers_per_stage` barriers of one array.
    pub fn new(site: &Site<'b>, stages: &Stages, barriers_per_stage: usize) -> Self {
        let (least, most) = (1 + usize::from(stages.delayed), MOST_BARRIERS / barriers_per_stage);
        if !(least..=most).contains(&stages.count) {
            let message = format!("the pipeline has {} stages; expected {least} to {most}", stages.count);
            site.refuse::<()>(message, "a delayed release needs two, and consumers that take turns share 32").ok();
        }
        if stages.buffers.is_empty() {
            site.refuse::<()>("the pipeline has no buffers", "add one for each source, with `Stages::buffer`").ok();
        }
        let (b, count) = (site.builder, stages.count.clamp(least, most));
        let alloc = |Staged { data, multicast }: &Staged| {
            let shared = multicast.filter(|&axis| b.cluster_shape()[axis as usize] > 1);
            (b.alloc(data.element, &[&[count as i64], &data.shape[..]].concat()), shared)
        };
        let buffers = b.located(site.location.clone(), || stages.buffers.iter().map(alloc).collect());
        Self { builder: b, stages: count, delayed: stages.delayed, buffers }
    }

    pub fn sources(&self) -> usize {
        self.buffers.len().max(1)
    }

    pub fn is_multicast_along(&self, axis: Axis) -> bool {
        self.buffers.iter().any(|&(_, multicast)| multicast == Some(axis))
    }

    /// The stage that a counter of type `i32` stands for. The remainder proves to the compiler that it is in range.
    #[track_caller]
    pub fn stage(&self, counter: Value<'b>) -> Value<'b> {
        counter.unsigned() % self.stages
    }

    /// As a counter, the stage before the first.
    #[track_caller]
    pub fn start(&self) -> Value<'b> {
        self.builder.constant(Element::I32, self.stages - 1)
    }

    #[track_caller]
    pub fn views(&self, stage: Value<'b>) -> Vec<Ref<'b>> {
        let mut views = Vec::new();
        for (buffer, _) in &self.buffers {
            views.push(buffer.view([at(stage)]));
        }
        views
    }

    #[track_caller]
    pub fn fill(&self, stage: Value<'b>, full: Barrier<'b>, sources: impl IntoIterator<Item: Into<Origin<'b>>>) {
        let sources: Vec<Origin<'b>> = sources.into_iter().map(Into::into).collect();
        if sources.len() != self.buffers.len() {
            let message = format!("a step has {} sources; expected {}", sources.len(), self.buffers.len());
            self.builder.site().refuse::<()>(message, "give one for each buffer of a stage, in order").ok();
            return;
        }
        for (source, &(buffer, multicast)) in sources.into_iter().zip(&self.buffers) {
            source.start_load(buffer.view([at(stage)]), full, multicast);
        }
    }
}

impl Builder {
    /// A number of steps as an `index`, in which a negative one counts as none.
    #[track_caller]
    pub(super) fn step_count<'b>(&'b self, count: Operand<'b>) -> Value<'b> {
        self.make(Data::scalar(Element::Index), |site| site.index(count)).max(0)
    }

    /// Runs `build`, which calls the user's closures through the function that it is given. The ops of the former get
    /// the caller's location, and those of the latter keep their own.
    #[track_caller]
    pub(super) fn on_behalf<R>(&self, build: impl FnOnce(&Callbacks<'_>) -> R) -> R {
        let callbacks = Callbacks { builder: self, located: self.located.borrow().clone() };
        self.located(self.site().location, || build(&callbacks))
    }

    /// A loop of `count` steps, in which this warpgroup loads for itself as many steps ahead as there are stages.
    ///
    /// `sources` gives the views of global memory for a step, and is called twice. `body` gets the step, the buffers
    /// that hold them, and the carried values. It must have finished with the buffers when it ends, unless the
    /// [release is delayed](Stages::delay_release). Only one warpgroup of the block may run the loop.
    ///
    /// ```
    /// # use mgpu_dialect::builder::*;
    /// # let b = Builder::new("total", Semantics::Warpgroup);
    /// # let x = b.array(Element::F32, &[DYNAMIC]);
    /// let partial = b.pipeline(
    ///     &Stages::new(3).buffer(Element::F32, &[256]),
    ///     x.extent(0).div_ceil(256),
    ///     |step| [x.view([slice(step * 256, 1, 256)]).padded(0)],
    ///     b.full(Element::F32, &[256], 0),
    ///     |_, buffers, partial| partial + buffers[0].load(),
    /// );
    /// # b.finish().unwrap();
    /// ```
    #[track_caller]
    pub fn pipeline<'b, C: Carried<'b>, S: IntoIterator<Item: Into<Origin<'b>>>>(
        &'b self,
        stages: &Stages,
        count: impl Into<Operand<'b>>,
        sources: impl Fn(Value<'b>) -> S,
        initial: C,
        body: impl FnOnce(Value<'b>, &[Ref<'b>], C) -> C,
    ) -> C {
        self.on_behalf(|user| {
            let (site, count) = (self.site(), self.step_count(count.into()));
            if stages.buffers.iter().any(|buffer| buffer.multicast.is_some()) {
                let message = "a warpgroup that loads for itself cannot multicast";
                site.refuse::<()>(message, "use `specialized_pipeline`").ok();
            }
            let ring = Ring::new(&site, stages, 1);
            let full = self.barriers(ring.stages, ring.sources());
            let load = |step, stage| ring.fill(stage, full.at(stage), user.call(|| sources(step)));
            let ahead = ring.stages - usize::from(ring.delayed);
            self.for_each(steps(0, count.min(ahead), 1), |step| load(step, step));
            let (_, result) = self.fold(steps(0, count, 1), (ring.start(), initial), |step, (counter, carried)| {
                let previous = ring.stage(counter);
                let stage = ring.stage(previous + 1);
                self.range(WAIT_FOR_DATA, || full.at(stage).wait());
                let views = ring.views(stage);
                let carried = user.call(|| body(step, &views, carried));
                let free = if ring.delayed { previous } else { stage };
                self.when((count - step).gt(ahead), || load(step + ahead, free));
                (stage, carried)
            });
            if ring.delayed {
                self.wait_wgmma(0);
            }
            result
        })
    }
}

/// See [`Builder::on_behalf`].
pub(super) struct Callbacks<'b> {
    builder: &'b Builder,
    located: Option<crate::SourceLocation>,
}

impl Callbacks<'_> {
    pub fn call<R>(&self, closure: impl FnOnce() -> R) -> R {
        let ours = self.builder.located.replace(self.located.clone());
        let result = closure();
        self.builder.located.replace(ours);
        result
    }
}
