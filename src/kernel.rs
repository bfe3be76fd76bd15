mod table;
mod tuned;

use std::fmt;
use std::sync::{Arc, OnceLock};

use mgpu_artifact::{Arg, Call, CompiledKernel, Facts, Grid, GridFacts, Signature, Variant};
use mgpu_dialect::Stage;
use mgpu_dialect::ir::fork;
use mgpu_dialect::{Diagnostic, Diagnostics, Phase, Severity, Source, bug};
use mgpu_passes::driver::Compilation;
use mgpu_runtime::{Function, Gpu, SavedKernel, Stream};
use mgpu_sim::SimError;
use rustc_hash::FxHashMap;

use crate::cache::CachedProgram;
use crate::{Error, Options, Target, parallel, target};
use table::Table;
use tuned::Tuned;

/// A kernel, with the variants of it that have been compiled. Clones share them, across threads too.
#[derive(Clone)]
pub struct Kernel(Arc<Shared>);

struct Shared {
    signature: Signature,
    origin: Origin,
    /// The same kernel with [`Options::profile`].
    profiled: OnceLock<Kernel>,
}

enum Origin {
    Source(Box<Compiler>),
    Artifact {
        saved: Box<SavedKernel>,
        /// One for each of its variants.
        variants: Vec<Arc<Specialization>>,
    },
}

/// Compiles the variants of one kernel, and keeps them.
struct Compiler {
    program: Arc<CachedProgram>,
    options: Options,
    /// With the target that each has by default.
    variants: fork::Lock<FxHashMap<(Target, Facts), Arc<Specialization>>>,
    /// By [`Call::key`]. It is changed only under the lock of `variants`, so that `fork` cuts no change short.
    routes: Table<Route>,
    /// False where a tuner has pinned the plan.
    follows_tuning: bool,
}

/// What the calls with one [`Call::key`] run on one device.
struct Route {
    /// The GPU's ordinal, or `None` for the simulator.
    device: Option<u32>,
    specialization: Arc<Specialization>,
    /// Set once the variant is loaded on the GPU.
    function: OnceLock<&'static Function>,
    /// By [`Call::size`], the calls that a tuner has seen. It is not set while there are none.
    tuned: OnceLock<Box<Table<Tuned>>>,
}

impl Compiler {
    fn new(program: Arc<CachedProgram>, options: Options) -> Self {
        Self { program, options, variants: fork::Lock::default(), routes: Table::default(), follows_tuning: true }
    }

    fn specialize(&self, kernel: &str, facts: &Facts, default_target: Target) -> Result<Arc<Specialization>, Error> {
        let key = (default_target, facts.clone());
        if let Some(known) = self.variants.read(|variants| variants.get(&key).cloned()) {
            return Ok(known);
        }
        // No lock is held, so that a compilation stalls no other thread's launches.
        let _span = tracing::info_span!("specialize", ?kernel).entered();
        tracing::debug!(?facts);
        let compiled = self.program.compile(&Compilation { kernel, facts, options: &self.options, default_target })?;
        let source = (self.program.clone(), self.options.clone(), default_target);
        let fresh = Specialization::new(compiled.variant, compiled.remarks, Some(source));
        Ok(self.variants.write(|variants| variants.entry(key).or_insert(fresh).clone()))
    }

    #[inline]
    fn find_route(&self, call: &Call<'_>, gpu: Option<&Gpu>) -> Option<&Route> {
        self.routes.find(call.key(), |route| route.device == gpu.map(Gpu::ordinal))
    }

    #[inline]
    fn route(&self, call: &Call<'_>, gpu: Option<&Gpu>) -> Result<&Route, Error> {
        self.find_route(call, gpu).map_or_else(|| self.add_route(call, gpu), Ok)
    }

    #[cold]
    fn add_route(&self, call: &Call<'_>, gpu: Option<&Gpu>) -> Result<&Route, Error> {
        let found = self.specialize(&call.signature().name, &call.facts(), target::of_call(&self.options, gpu))?;
        let device = gpu.map(Gpu::ordinal);
        let new = || Route { device, specialization: found.clone(), function: OnceLock::new(), tuned: OnceLock::new() };
        let route = self.variants.write(|_| self.routes.add(call.key(), |route| route.device == device, new));
        self.recall(route, call, gpu);
        Ok(route)
    }

    #[cold]
    fn load(&self, route: &Route, signature: &Signature, gpu: &'static Gpu) -> Result<&'static Function, Error> {
        let function = route.specialization.load(signature, || gpu.load(signature, route.specialization.variant()))?;
        Ok(self.variants.write(|_| *route.function.get_or_init(|| function)))
    }
}

impl Kernel {
    pub(crate) fn from_program(signature: Signature, program: Arc<CachedProgram>, options: Options) -> Self {
        Self::new(signature, Origin::Source(Box::new(Compiler::new(program, options))))
    }

    pub(crate) fn from_compiled(compiled: CompiledKernel) -> Self {
        let variants = compiled.variants.iter().map(|variant| Specialization::new(variant.clone(), Vec::new(), None));
        let (signature, variants) = (compiled.signature.clone(), variants.collect());
        Self::new(signature, Origin::Artifact { saved: Box::new(SavedKernel::new(compiled)), variants })
    }

    fn new(signature: Signature, origin: Origin) -> Self {
        Self(Arc::new(Shared { signature, origin, profiled: OnceLock::new() }))
    }

    /// Its name and parameters.
    pub fn signature(&self) -> &Signature {
        &self.0.signature
    }

    /// What it is compiled from, unless it comes from an artefact.
    pub(crate) fn source(&self) -> Option<(&Source, &Options)> {
        let Origin::Source(compiler) = &self.0.origin else { return None };
        Some((compiler.program.source(), &compiler.options))
    }

    /// What its artefact holds of it, if it comes from one.
    pub(crate) fn compiled(&self) -> Option<&CompiledKernel> {
        if let Origin::Artifact { saved, .. } = &self.0.origin { Some(saved.compiled()) } else { None }
    }

    /// The same kernel with [`Options::profile`].
    #[doc(hidden)]
    pub fn profiled(&self) -> Result<&Self, Error> {
        match &self.0.origin {
            Origin::Source(compiler) if compiler.options.profile => Ok(self),
            Origin::Source(compiler) => {
                let Compiler { program, options, .. } = &**compiler;
                let _hold = self.0.profiled.get().is_none().then(fork::hold);
                Ok(self.0.profiled.get_or_init(|| {
                    Self::from_program(self.signature().clone(), program.clone(), options.clone().with_profile(true))
                }))
            }
            Origin::Artifact { .. } => {
                Err(self.refuse("comes from an artefact, which has no ranges; profile its source"))
            }
        }
    }

    /// The variant for `facts`, which is compiled if it has not been. From an artefact, it is the variant with just
    /// these facts, or else the general one.
    pub fn specialize(&self, facts: &Facts) -> Result<Arc<Specialization>, Error> {
        self.check(facts)?;
        match &self.0.origin {
            Origin::Source(compiler) => {
                compiler.specialize(&self.signature().name, facts, target::ahead(&compiler.options))
            }
            Origin::Artifact { variants, .. } => {
                let with = |facts: &Facts| variants.iter().find(|saved| saved.variant.facts == *facts);
                let found = with(facts).or_else(|| with(&self.signature().required));
                found.cloned().ok_or_else(|| self.refuse("has no general variant"))
            }
        }
    }

    /// The variant that a call with `args` runs on `gpu`, or else in the simulator. It is compiled if it has not been.
    /// For a kernel with [`Signature::grid_facts`], it is that of a large grid with odd extents.
    pub fn specialize_for(&self, gpu: Option<&Gpu>, args: &[Arg<'_>]) -> Result<Arc<Specialization>, Error> {
        self.select(&self.signature().bind(args)?, gpu)
    }

    /// As [`specialize_for`](Self::specialize_for), for a call on `grid`.
    pub fn specialize_for_grid(
        &self,
        gpu: Option<&Gpu>,
        grid: Grid,
        args: &[Arg<'_>],
    ) -> Result<Arc<Specialization>, Error> {
        self.select(&self.signature().bind(args)?.on_grid(grid)?, gpu)
    }

    /// How many variants have been compiled, or how many its artefact holds.
    pub fn variant_count(&self) -> usize {
        match &self.0.origin {
            Origin::Source(compiler) => compiler.variants.read(FxHashMap::len),
            Origin::Artifact { variants, .. } => variants.len(),
        }
    }

    /// The variant for `facts` as text, at a stage on its way to PTX.
    pub fn emit(&self, facts: &Facts, stage: Stage) -> Result<String, Error> {
        self.check(facts)?;
        match &self.0.origin {
            Origin::Source(compiler) => {
                let (kernel, options) = (&self.signature().name, &compiler.options);
                let compilation = Compilation { kernel, facts, options, default_target: target::ahead(options) };
                Ok(compiler.program.parsed()?.emit(&compilation, stage)?)
            }
            Origin::Artifact { .. } => Err(self.refuse("comes from an artefact, which holds only PTX; use its source")),
        }
    }

    /// Checks the arguments, and enqueues the kernel on `stream` without waiting. The first call with new facts
    /// compiles a variant and waits to [`load`](Self::load) it. The launch can be captured in a CUDA graph.
    ///
    /// A fault is reported by [`Gpu::wait`], by [`Gpu::check`], or by a later launch, which then enqueues nothing.
    /// Otherwise it is printed when the process ends.
    ///
    /// # Safety
    /// The arrays must be memory of `gpu`, and stay allocated until the stream has finished with them. The kernel must
    /// keep within them, as it does unless bounds checks are off or its inline assembly strays.
    #[expect(unsafe_code, reason = "a driver call")]
    pub unsafe fn launch(&self, gpu: &'static Gpu, stream: Stream, grid: Grid, args: &[Arg<'_>]) -> Result<(), Error> {
        self.signature().with_call(grid, args, |call| {
            // SAFETY: the variant was selected for this call; the caller vouches for the arrays.
            Ok(unsafe { self.function(call, gpu)?.launch_selected(stream, grid, call) }?)
        })?
    }

    /// Compiles the variant that a launch with these arguments runs, and loads it on `gpu`. It touches no array.
    ///
    /// The driver waits for every stream before it loads anything, so this keeps that wait out of the first launch.
    ///
    /// A kernel with [`Signature::grid_facts`] has up to eight such variants, and this loads them all, so that it serves any
    /// grid of fewer than 2^31 blocks. [`load_for_grid`](Self::load_for_grid) loads one.
    pub fn load(&self, gpu: &'static Gpu, args: &[Arg<'_>]) -> Result<(), Error> {
        let mut calls = vec![self.signature().bind(args)?];
        if self.signature().grid_facts {
            let call = calls.remove(0);
            calls.extend(GridFacts::samples().filter_map(|grid| call.clone().on_grid(grid).ok()));
            parallel::map(&calls, |call| self.select(call, Some(gpu)).map(drop))
                .into_iter()
                .collect::<Result<(), _>>()?;
        }
        for call in &calls {
            self.function(call, gpu)?.load()?;
            self.tuned_grids(call, gpu)?.into_iter().try_for_each(|grid| self.load_for_grid(gpu, grid, args))?;
        }
        Ok(())
    }

    /// As [`load`](Self::load), for a launch on `grid`.
    pub fn load_for_grid(&self, gpu: &'static Gpu, grid: Grid, args: &[Arg<'_>]) -> Result<(), Error> {
        let call = self.signature().bind(args)?.on_grid(grid)?;
        Ok(self.function(&call, gpu)?.load()?)
    }

    /// How many clusters `gpu` can run at once with these arguments, which is the grid for a kernel whose author
    /// has made it loop over its work. Without clusters, each block counts as one. It compiles the variant that a launch would.
    pub fn resident_clusters(&self, gpu: &'static Gpu, args: &[Arg<'_>]) -> Result<u32, Error> {
        let call = self.signature().bind(args)?;
        Ok(self.function(&call, gpu)?.resident_clusters()?)
    }

    /// The variant that runs `call` on `gpu`, loaded there.
    #[inline]
    pub(crate) fn function(&self, call: &Call<'_>, gpu: &'static Gpu) -> Result<&'static Function, Error> {
        match &self.0.origin {
            Origin::Source(compiler) => {
                let route = compiler.route(call, Some(gpu))?;
                if let Some(tuned) = compiler.substitute(route, call, Some(gpu)) {
                    return tuned.function(call, gpu);
                }
                route.function.get().map_or_else(|| compiler.load(route, self.signature(), gpu), |&loaded| Ok(loaded))
            }
            Origin::Artifact { saved, variants } => {
                let position = saved.select(call)?;
                let load = || variants[position].load(self.signature(), || saved.function(gpu, position));
                saved.loaded(gpu, position).map_or_else(load, Ok)
            }
        }
    }

    /// The variant that runs `call` on `gpu`, or else in the simulator.
    pub(crate) fn select(&self, call: &Call<'_>, gpu: Option<&Gpu>) -> Result<Arc<Specialization>, Error> {
        Ok(match &self.0.origin {
            Origin::Source(compiler) => {
                let route = compiler.route(call, gpu)?;
                let tuned = compiler.substitute(route, call, gpu);
                tuned.map_or_else(|| Ok(route.specialization.clone()), |tuned| tuned.select(call, gpu))?
            }
            Origin::Artifact { saved, variants } => variants[saved.select(call)?].clone(),
        })
    }

    fn check(&self, facts: &Facts) -> Result<(), Error> {
        let fits = facts.describes(self.signature());
        if fits { Ok(()) } else { Err(self.refuse("was given facts that do not describe its parameters")) }
    }

    #[cold]
    fn refuse(&self, problem: &str) -> Error {
        let Signature { name, location, .. } = self.signature();
        Error::Module { file: location.file.clone(), message: format!("`{}` {problem}", name.escape_debug()) }
    }
}

impl fmt::Debug for Kernel {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Kernel").field(self.signature()).finish()
    }
}

/// One compiled variant of a [`Kernel`].
#[derive(Debug)]
pub struct Specialization {
    variant: Variant,
    remarks: Vec<Diagnostic>,
    /// What it was compiled from, unless it comes from an artefact.
    source: Option<(Arc<CachedProgram>, Options, Target)>,
    decoded: OnceLock<Result<mgpu_sim::Program, SimError>>,
}

impl Specialization {
    fn new(
        variant: Variant,
        remarks: Vec<Diagnostic>,
        source: Option<(Arc<CachedProgram>, Options, Target)>,
    ) -> Arc<Self> {
        Arc::new(Self { variant, remarks, source, decoded: OnceLock::new() })
    }

    /// Its PTX, and the facts that it assumes.
    pub fn variant(&self) -> &Variant {
        &self.variant
    }

    /// What the compiler chose, and why. An artefact keeps none.
    pub fn remarks(&self) -> &[Diagnostic] {
        &self.remarks
    }

    /// Runs `load`, which has the driver load this variant, and traces a refusal back to the source.
    fn load(
        &self,
        signature: &Signature,
        load: impl FnOnce() -> Result<&'static Function, mgpu_runtime::Error>,
    ) -> Result<&'static Function, Error> {
        Phase::Driver.time(load).map_err(|error| match error {
            mgpu_runtime::Error::RejectedPtx { ref log, .. } => {
                let located = self.complaints(log);
                self.refused(signature, located.map_or_else(|| error.into(), Error::Compile))
            }
            other => other.into(),
        })
    }

    /// The errors in the log of the driver's assembler, if any has a place in the source.
    fn complaints(&self, log: &str) -> Option<Diagnostics> {
        let errors = log.lines().filter_map(|line| {
            let (location, message) = mgpu_runtime::complaint(&self.variant.ptx, line)?;
            Some(Diagnostic::new(Severity::Error, location, format!("the driver refuses this assembly: {message}")))
        });
        let mut errors: Vec<_> = errors.collect();
        if let Some((program, ..)) = &self.source {
            program.annotate(&mut errors);
        }
        (!errors.is_empty()).then_some(Diagnostics(errors))
    }

    pub(crate) fn decoded(&self, signature: &Signature) -> Result<&mgpu_sim::Program, Error> {
        let _hold = self.decoded.get().is_none().then(fork::hold);
        let decoded =
            self.guard(signature, || self.decoded.get_or_init(|| mgpu_sim::Program::parse(&self.variant.ptx)))?;
        decoded.as_ref().map_err(|error| self.refused(signature, error.clone().into()))
    }

    /// Runs a part of the simulator, whose panic is a bug of ours.
    pub(crate) fn guard<R>(&self, signature: &Signature, work: impl FnOnce() -> R) -> Result<R, Error> {
        bug::catch(work).map_err(|cause| self.bug(signature, &format!("the simulator failed: {cause}")))
    }

    /// PTX that is refused is our bug, if we wrote all of it.
    fn refused(&self, signature: &Signature, error: Error) -> Error {
        match &self.source {
            Some((program, ..)) if program.parsed().is_ok_and(|program| !program.has_assembly(&signature.name)) => {
                self.bug(signature, &error.to_string())
            }
            _ => error,
        }
    }

    #[cold]
    fn bug(&self, signature: &Signature, cause: &str) -> Error {
        if let Some((program, options, default_target)) = &self.source
            && let Ok(program) = program.parsed()
        {
            let (kernel, facts) = (&signature.name, &self.variant.facts);
            let compilation = Compilation { kernel, facts, options, default_target: *default_target };
            return Error::Compile(program.bug(&compilation, signature.location.clone(), cause));
        }
        let mut errors = vec![bug::error(signature.location.clone(), cause)];
        let ptx = Source::new(&signature.name, self.variant.ptx.clone().into_bytes());
        bug::attach_reproducer(&mut errors, &ptx, || format!("{signature:?}"));
        Error::Compile(Diagnostics(errors))
    }
}

#[cfg(test)]
mod tests;
