//! Loads that run ahead of their use, through a ring of shared buffers.

use super::{Builder, Carried, Operand, Origin, Ref, Ring, Stages, Value, steps, types::Data};
use crate::Element;

impl<'b> Ring<'b> {
    /// The stage that a counter of type `i32` stands for. The remainder keeps the counter from overflowing.
    #[track_caller]
    pub(super) fn stage(&self, counter: Value<'b>) -> Value<'b> {
        counter.unsigned() % self.stages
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
            let count = self.step_count(count.into());
            let ring = Ring::new(&self.site(), stages, 0, 1);
            let load = |step, stage| ring.load(stage, user.call(|| sources(step)));
            let ahead = ring.stages - usize::from(stages.delayed);
            self.for_each(steps(0, count.min(ahead), 1), |step| load(step, step));
            let start = (ring.before_first(), initial);
            let (_, result) = self.fold(steps(0, count, 1), start, |step, (counter, carried)| {
                let previous = ring.stage(counter);
                let stage = ring.stage(previous + 1);
                let views = ring.take(stage);
                let carried = user.call(|| body(step, &views, carried));
                let free = if stages.delayed { previous } else { stage };
                self.when((count - step).gt(ahead), || load(step + ahead, free));
                (stage, carried)
            });
            if stages.delayed {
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
