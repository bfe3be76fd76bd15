//! The autotuner, as `docs/tuning.md` describes it.

mod search;
pub(crate) mod stopwatch;

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use mgpu_artifact::{Arg, Call, Choice, Grid, Plan, Variant};
use mgpu_runtime::{Gpu, Stream};
use serde::{Deserialize, Serialize};

use crate::{Error, Kernel, Specialization};
use stopwatch::Stopwatch;

/// What [`Kernel::tune`] found.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Tuning {
    /// The fastest plan, with all its choices.
    pub plan: Plan,
    /// The pins that lead the compiler to it, as [`Options::plan`](crate::Options::plan) takes them. Empty if the default
    /// plan won.
    pub pins: Plan,
    /// Of one launch under that plan.
    pub time: Duration,
    /// Of one launch under the default plan.
    pub default_time: Duration,
    /// How many plans were timed, the default included.
    pub timed: usize,
}

impl fmt::Display for Tuning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let ([time, default], timed) = ([self.time, self.default_time].map(|it| it.as_secs_f64() * 1e6), self.timed);
        match &self.pins {
            _ if timed == 1 => write!(f, "there is only the default plan, at {time:.2} µs"),
            pins if pins.is_empty() => write!(f, "the best of {timed} plans is the default, at {time:.2} µs"),
            pins => {
                write!(f, "the best of {timed} plans pins {pins}, at {time:.2} µs; the default takes {default:.2} µs")
            }
        }
    }
}

/// A kernel under some pins, with its variant for the call that is tuned.
struct Trial<'a> {
    kernel: Kernel,
    specialization: Arc<Specialization>,
    call: &'a Call<'a>,
    gpu: Option<&'static Gpu>,
}

impl search::Candidate for Trial<'_> {
    fn variant(&self) -> &Variant {
        self.specialization.variant()
    }

    fn load(&self) -> bool {
        self.gpu.is_none_or(|gpu| self.kernel.function(self.call, gpu).inspect_err(pass_over).is_ok())
    }
}

fn pass_over(error: &Error) {
    tracing::debug!(%error, "a plan is passed over");
}

impl Kernel {
    /// Finds the fastest plan for this launch, by timing plans on `stream`. Choices that the kernel or the options pin stay.
    ///
    /// Later launches with the same facts, grid and extents of arrays run the winner. So do those of other processes on this
    /// model of GPU, through the cache on disk. If the winner is known, this returns it at once.
    ///
    /// The arrays do not change: the kernel writes to copies, for which the GPU must have room. It waits for `stream`, and so
    /// cannot be captured in a graph.
    ///
    /// # Safety
    /// As for [`launch`](Self::launch). Each written array must lie in one allocation, from its lowest to its highest element.
    #[expect(unsafe_code, reason = "a driver call")]
    pub unsafe fn tune(
        &self,
        gpu: &'static Gpu,
        stream: Stream,
        grid: Grid,
        args: &[Arg<'_>],
    ) -> Result<Tuning, Error> {
        // SAFETY: the caller's promise.
        unsafe { self.tune_watched(gpu, stream, grid, args, || Ok(())) }
    }

    /// As [`tune`](Self::tune). `poll` is called before each sample, and its error ends the search.
    ///
    /// # Safety
    /// As for [`tune`](Self::tune).
    #[doc(hidden)]
    #[expect(unsafe_code, reason = "a driver call")]
    pub unsafe fn tune_watched(
        &self,
        gpu: &'static Gpu,
        stream: Stream,
        grid: Grid,
        args: &[Arg<'_>],
        poll: impl Fn() -> Result<(), Error>,
    ) -> Result<Tuning, Error> {
        let mut stopwatch = None;
        self.tune_by(Some(gpu), grid, args, |kernel, _| {
            poll()?;
            match &mut stopwatch {
                Some(stopwatch) => stopwatch,
                // SAFETY: the arguments have been bound by now, and the caller vouches for the arrays.
                None => stopwatch.insert(unsafe { Stopwatch::new(self.signature(), gpu, stream, grid, args) }?),
            }
            .time(kernel)
        })
    }

    /// As [`tune`](Self::tune), with the caller's own measure, for `gpu` or else for the simulator. It touches no array.
    ///
    /// `time` is called several times for each plan. It gets that plan, and a kernel that takes it for this launch.
    pub fn tune_by(
        &self,
        gpu: Option<&'static Gpu>,
        grid: Grid,
        args: &[Arg<'_>],
        mut time: impl FnMut(&Self, &Plan) -> Result<Duration, Error>,
    ) -> Result<Tuning, Error> {
        let call = &self.signature().bind(args)?.on_grid(grid)?;
        let subject = self.subject(call, gpu)?;
        if let Some(known) = subject.remembered() {
            return Ok(known);
        }
        let _span = tracing::info_span!("tune", kernel = ?self.signature().name).entered();
        let trial = |kernel: Self| Ok(Trial { specialization: kernel.select(call, gpu)?, kernel, call, gpu });
        let (default, fixed) = (trial(self.clone())?, subject.fixed());
        // Without a plan, the kernel's author has chosen everything.
        let has_choices = !default.specialization.variant().plan.is_empty() && !grid.is_empty();
        let open = Vec::from_iter(Choice::ALL.iter().copied().filter(|&it| has_choices && fixed.get(it).is_none()));
        let compile = |pins: &Plan| trial(subject.pinned(pins)).inspect_err(pass_over).ok();
        let mut time = |trial: &Trial<'_>| time(&trial.kernel, &trial.specialization.variant().plan);
        let (winner, tuning) = search::search(default, &open, &compile, &mut time)?;
        subject.remember(&tuning, &winner.kernel);
        Ok(tuning)
    }
}
