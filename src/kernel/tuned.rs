//! Leads a call whose problem has been tuned to the plan that won.

use std::sync::OnceLock;

use mgpu_artifact::{Call, Grid, Plan};
use mgpu_runtime::Gpu;

use super::{Compiler, Kernel, Origin, Route};
use crate::cache::{Problems, Winner};
use crate::{Error, Tuning};

/// What the calls of one [`Route`] run for one [`Call::size`].
pub(super) struct Tuned {
    winner: Winner,
    /// Set by the first such call. `None` where the default plan runs.
    kernel: OnceLock<Option<Kernel>>,
}

impl Route {
    #[inline]
    fn tuned(&self, call: &Call<'_>) -> Option<&Tuned> {
        self.tuned.get()?.find(bytemuck::cast_slice(&call.size()?), |_| true)
    }
}

impl Compiler {
    /// The kernel that takes `call` in place of this one.
    #[inline]
    pub(super) fn substitute<'r>(&self, route: &'r Route, call: &Call<'_>, gpu: Option<&Gpu>) -> Option<&'r Kernel> {
        let tuned = route.tuned(call)?;
        tuned.kernel.get().unwrap_or_else(|| self.compile_winner(tuned, call, gpu)).as_ref()
    }

    #[cold]
    fn compile_winner<'t>(&self, tuned: &'t Tuned, call: &Call<'_>, gpu: Option<&Gpu>) -> &'t Option<Kernel> {
        let pins = Some(&tuned.winner.tuning.pins).filter(|pins| !pins.is_empty());
        // Another build may have found the plan, and this one may refuse it.
        let kernel = pins.map(|pins| self.pinned(call, pins)).filter(|kernel| kernel.select(call, gpu).is_ok());
        self.variants.write(|_| tuned.kernel.get_or_init(|| kernel))
    }

    fn pinned(&self, call: &Call<'_>, pins: &Plan) -> Kernel {
        let options = self.options.clone().with_plan(pins.clone().or(&self.options.plan));
        let compiler = Self { follows_tuning: false, ..Self::new(self.program.clone(), options) };
        Kernel::new(call.signature().clone(), Origin::Source(Box::new(compiler)))
    }

    fn problems<'a>(&self, route: &'a Route, call: &Call<'a>, gpu: Option<&'a Gpu>) -> Problems<'a> {
        let variant = route.specialization.variant();
        Problems {
            kernel: &call.signature().name,
            facts: &variant.facts,
            target: &variant.target,
            options: self.options.clone().with_target(None).with_profile(false),
            default_plan: &variant.plan,
            gpu: gpu.map(Gpu::name),
        }
    }

    /// Lets `route` know the winners that the cache has for its calls.
    pub(super) fn recall(&self, route: &Route, call: &Call<'_>, gpu: Option<&Gpu>) {
        if self.follows_tuning && !route.specialization.variant().plan.is_empty() {
            for winner in self.program.winners(&self.problems(route, call, gpu)) {
                self.adopt(route, &winner, None);
            }
        }
    }

    fn adopt(&self, route: &Route, winner: &Winner, compiled: Option<&Kernel>) {
        let kernel = || compiled.map_or_else(OnceLock::new, |kernel| Some(kernel.clone()).into());
        let new = || Tuned { winner: winner.clone(), kernel: kernel() };
        let key = bytemuck::cast_slice(&winner.size);
        self.variants.write(|_| _ = route.tuned.get_or_init(Box::default).add(key, |_| true, new));
    }
}

/// A kernel's side of a search for one call, which names its grid.
pub(crate) struct Subject<'a> {
    kernel: &'a Kernel,
    compiler: &'a Compiler,
    route: &'a Route,
    call: &'a Call<'a>,
    gpu: Option<&'a Gpu>,
}

impl Kernel {
    pub(crate) fn subject<'a>(&'a self, call: &'a Call<'a>, gpu: Option<&'a Gpu>) -> Result<Subject<'a>, Error> {
        let Origin::Source(compiler) = &self.0.origin else {
            return Err(self.refuse("comes from an artefact, whose plans are fixed; tune its source"));
        };
        Ok(Subject { kernel: self, compiler, route: compiler.route(call, gpu)?, call, gpu })
    }

    /// The grids for which calls with the facts of `call` have been tuned.
    pub(super) fn tuned_grids(&self, call: &Call<'_>, gpu: &Gpu) -> Result<Vec<Grid>, Error> {
        let Origin::Source(compiler) = &self.0.origin else { return Ok(Vec::new()) };
        let tuned = compiler.route(call, Some(gpu))?.tuned.get().into_iter().flat_map(|table| table.values());
        Ok(tuned.filter_map(|tuned| Grid::new(tuned.winner.size.get(..3)?).ok()).collect())
    }
}

impl Subject<'_> {
    /// The result of an earlier search, in this process or another.
    pub fn remembered(&self) -> Option<Tuning> {
        self.compiler.recall(self.route, self.call, self.gpu);
        self.route.tuned(self.call).map(|tuned| tuned.winner.tuning.clone())
    }

    /// What the kernel's author and the options have pinned.
    pub fn fixed(&self) -> Plan {
        self.compiler.options.plan.clone().or(&self.kernel.signature().pinned)
    }

    /// The kernel with `pins` too.
    pub fn pinned(&self, pins: &Plan) -> Kernel {
        self.compiler.pinned(self.call, pins)
    }

    /// Has later calls of this size run `kernel`, which has the pins of `tuning`.
    pub fn remember(&self, tuning: &Tuning, kernel: &Kernel) {
        let Self { compiler, route, call, gpu, .. } = *self;
        let winner = Winner { size: call.size().expect("the call names its grid").to_vec(), tuning: tuning.clone() };
        compiler.program.add_winner(&compiler.problems(route, call, gpu), &winner);
        compiler.adopt(route, &winner, Some(kernel).filter(|_| !tuning.pins.is_empty()));
        if let Some(Origin::Source(profiled)) = self.kernel.0.profiled.get().map(|kernel| &kernel.0.origin)
            && let Some(route) = profiled.find_route(call, gpu)
        {
            profiled.adopt(route, &winner, None);
        }
    }
}
