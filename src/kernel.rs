use std::fmt;
use std::sync::{Arc, OnceLock};

use mgpu_artifact::{Arg, Call, CompiledKernel, Facts, Grid, Signature, Variant};
use mgpu_dialect::Stage;
use mgpu_dialect::ir::fork;
use mgpu_dialect::{Diagnostic, Diagnostics, Phase, Severity, Source, bug};
use mgpu_runtime::{Function, Gpu, Stream};
use mgpu_sim::SimError;
use rustc_hash::FxHashMap;

use crate::cache::CachedProgram;
use crate::{Error, Options, Target};

/// A kernel, with the variants of it that have been compiled. Clones share them, across threads too.
#[derive(Clone)]
pub struct Kernel(Arc<Shared>);

struct Shared {
    signature: Signature,
    origin: Origin,
    /// The first kinds of launch, which later ones find without a lock or a count of references.
    shortcuts: [OnceLock<Shortcut>; SHORTCUTS],
    /// The same kernel with [`Options::profile`].
    profiled: OnceLock<Kernel>,
}

const SHORTCUTS: usize = 8;

/// The function that calls with this [`Call::key`] run on its GPU.
struct Shortcut {
    key: Box<[u8]>,
    function: &'static Function,
}

enum Origin {
    Source {
        program: Arc<CachedProgram>,
        options: Options,
        cache: fork::Lock<Cache>,
    },
    /// In order of preference.
    Artifact(Vec<Arc<Specialization>>),
}

#[derive(Default)]
struct Cache {
    by_facts: FxHashMap<(Target, Facts), Arc<Specialization>>,
    /// The same, by [`Call::key`], which a launch has at hand.
    by_key: FxHashMap<Target, FxHashMap<Box<[u8]>, Arc<Specialization>>>,
}

impl Kernel {
    pub(crate) fn from_program(signature: Signature, program: Arc<CachedProgram>, options: Options) -> Self {
        Self::new(signature, Origin::Source { program, options, cache: fork::Lock::default() })
    }

    pub(crate) fn from_compiled(CompiledKernel { signature, variants, .. }: CompiledKernel) -> Self {
        let variants = variants.into_iter().map(|variant| Specialization::new(variant, Vec::new(), None)).collect();
        Self::new(signature, Origin::Artifact(variants))
    }

    fn new(signature: Signature, origin: Origin) -> Self {
        Self(Arc::new(Shared { signature, origin, shortcuts: Default::default(), profiled: OnceLock::new() }))
    }

    /// Its name and parameters.
    pub fn signature(&self) -> &Signature {
        &self.0.signature
    }

    pub(crate) fn profiled(&self) -> Result<&Self, Error> {
        match &self.0.origin {
            Origin::Source { options, .. } if options.profile => Ok(self),
            Origin::Source { program, options, .. } => {
                let _hold = self.0.profiled.get().is_none().then(fork::hold);
                Ok(self.0.profiled.get_or_init(|| {
                    Self::from_program(self.signature().clone(), program.clone(), options.clone().with_profile(true))
                }))
            }
            Origin::Artifact(_) => Err(self.refuse("comes from an artefact, which has no ranges; profile its source")),
        }
    }

    /// The variant for `facts`, which is compiled if it has not been. From an artefact, it is the variant with just
    /// these facts, or else the general one.
    pub fn specialize(&self, facts: &Facts) -> Result<Arc<Specialization>, Error> {
        self.specialize_with(facts, Options::target_ahead)
    }

    fn specialize_with(
        &self,
        facts: &Facts,
        target: impl FnOnce(&Options) -> Target,
    ) -> Result<Arc<Specialization>, Error> {
        self.check(facts)?;
        let (program, options, cache) = match &self.0.origin {
            Origin::Source { program, options, cache } => (program, options, cache),
            Origin::Artifact(variants) => {
                let with = |facts: &Facts| variants.iter().find(|saved| saved.variant.facts == *facts);
                let found = with(facts).or_else(|| with(&self.signature().required));
                return found.cloned().ok_or_else(|| self.refuse("has no general variant"));
            }
        };
        let options = &options.resolve(target(options));
        let key = (options.target, facts.clone());
        if let Some(cached) = cache.read(|cache| cache.by_facts.get(&key).cloned()) {
            return Ok(cached);
        }
        // No lock is held, so that a compilation stalls no other thread's launches.
        let _span = tracing::info_span!("specialize", kernel = ?self.signature().name).entered();
        tracing::debug!(?facts);
        let compiled = program.compile(&self.signature().name, facts, options)?;
        let fresh = Specialization::new(compiled.variant, compiled.remarks, Some((program.clone(), options.clone())));
        Ok(cache.write(|cache| cache.by_facts.entry(key).or_insert(fresh).clone()))
    }

    /// The variant that a call with `args` runs on `gpu`, or else in the simulator. It is compiled if it has not been.
    pub fn specialize_for(&self, gpu: Option<&Gpu>, args: &[Arg<'_>]) -> Result<Arc<Specialization>, Error> {
        self.select(&self.signature().bind(args)?, gpu)
    }

    /// How many variants have been compiled, or how many its artefact holds.
    pub fn variant_count(&self) -> usize {
        match &self.0.origin {
            Origin::Source { cache, .. } => cache.read(|cache| cache.by_facts.len()),
            Origin::Artifact(variants) => variants.len(),
        }
    }

    /// The variant for `facts` as text, at a stage on its way to PTX.
    pub fn emit(&self, facts: &Facts, stage: Stage) -> Result<String, Error> {
        self.check(facts)?;
        match &self.0.origin {
            Origin::Source { program, options, .. } => Ok(program.parsed()?.emit(
                &self.signature().name,
                facts,
                &options.resolve(options.target_ahead()),
                stage,
            )?),
            Origin::Artifact(_) => Err(self.refuse("comes from an artefact, which holds only PTX; use its source")),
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
        self.signature().with_call(args, |call| {
            // SAFETY: the variant was compiled for this signature; the caller vouches for the arrays.
            Ok(unsafe { self.function(call, gpu)?.launch(stream, grid, call) }?)
        })?
    }

    /// Compiles the variant that a launch with these arguments runs, and loads it on `gpu`. It touches no array.
    ///
    /// The driver waits for every stream before it loads anything, so this keeps that wait out of the first launch.
    pub fn load(&self, gpu: &'static Gpu, args: &[Arg<'_>]) -> Result<(), Error> {
        let call = self.signature().bind(args)?;
        Ok(self.function(&call, gpu)?.load()?)
    }

    /// How many clusters `gpu` can run at once with these arguments, which is what a persistent kernel should be launched
    /// with. Without clusters, each block counts as one. It compiles the variant that a launch would.
    pub fn resident_clusters(&self, gpu: &'static Gpu, args: &[Arg<'_>]) -> Result<u32, Error> {
        let call = self.signature().bind(args)?;
        Ok(self.function(&call, gpu)?.resident_clusters()?)
    }

    #[inline]
    fn function(&self, call: &Call<'_>, gpu: &'static Gpu) -> Result<&'static Function, Error> {
        let fits = |shortcut: &Shortcut| *shortcut.key == *call.key() && std::ptr::eq(shortcut.function.gpu(), gpu);
        if let Some(shortcut) = self.0.shortcuts.iter().map_while(OnceLock::get).find(|shortcut| fits(shortcut)) {
            return Ok(shortcut.function);
        }
        let function = self.select(call, Some(gpu))?.function(self.signature(), gpu)?;
        // An artefact's variants may assume more than a key tells.
        if let Origin::Source { .. } = self.0.origin {
            let shortcut = || Shortcut { key: call.key().into(), function };
            self.0.shortcuts.iter().any(|slot| fits(slot.get_or_init(shortcut)));
        }
        Ok(function)
    }

    /// The variant that runs `call` on `gpu`, or else in the simulator.
    pub(crate) fn select(&self, call: &Call<'_>, gpu: Option<&Gpu>) -> Result<Arc<Specialization>, Error> {
        match &self.0.origin {
            Origin::Artifact(variants) => {
                let found = variants.iter().find(|saved| call.satisfies(&saved.variant.facts));
                found.cloned().ok_or_else(|| self.refuse("has no general variant"))
            }
            Origin::Source { options, cache, .. } => {
                let target = options.target_on(gpu);
                let lookup = |cache: &Cache| cache.by_key.get(&target)?.get(call.key()).cloned();
                if let Some(cached) = cache.read(lookup) {
                    return Ok(cached);
                }
                let found = self.specialize_with(&call.facts(), |_| target)?;
                cache.write(|cache| cache.by_key.entry(target).or_default().insert(call.key().into(), found.clone()));
                Ok(found)
            }
        }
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
    source: Option<(Arc<CachedProgram>, mgpu_passes::driver::Options)>,
    /// One for each GPU that has run it.
    functions: fork::Lock<Vec<&'static Function>>,
    decoded: OnceLock<Result<mgpu_sim::Program, SimError>>,
}

impl Specialization {
    fn new(
        variant: Variant,
        remarks: Vec<Diagnostic>,
        source: Option<(Arc<CachedProgram>, mgpu_passes::driver::Options)>,
    ) -> Arc<Self> {
        Arc::new(Self { variant, remarks, source, functions: fork::Lock::default(), decoded: OnceLock::new() })
    }

    /// Its PTX, and the facts that it assumes.
    pub fn variant(&self) -> &Variant {
        &self.variant
    }

    /// What the compiler chose, and why. An artefact keeps none.
    pub fn remarks(&self) -> &[Diagnostic] {
        &self.remarks
    }

    pub(crate) fn function(&self, signature: &Signature, gpu: &'static Gpu) -> Result<&'static Function, Error> {
        let is_here = |function: &&Function| std::ptr::eq(function.gpu(), gpu);
        if let Some(function) = self.functions.read(|functions| functions.iter().copied().find(is_here)) {
            return Ok(function);
        }
        let function = Phase::Driver.time(|| gpu.load(signature, &self.variant)).map_err(|error| match error {
            mgpu_runtime::Error::RejectedPtx { ref log, .. } => {
                let located = self.complaints(log);
                self.refused(signature, located.map_or_else(|| error.into(), Error::Compile))
            }
            other => other.into(),
        })?;
        self.functions.write(|functions| functions.push(function));
        Ok(function)
    }

    /// The errors in the log of the driver's assembler, if any has a place in the source.
    fn complaints(&self, log: &str) -> Option<Diagnostics> {
        let errors = log.lines().filter_map(|line| {
            let (location, message) = mgpu_runtime::complaint(&self.variant.ptx, line)?;
            Some(Diagnostic::new(Severity::Error, location, format!("the driver refuses this assembly: {message}")))
        });
        let mut errors: Vec<_> = errors.collect();
        if let Some((program, _)) = &self.source {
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
            Some((program, _)) if program.parsed().is_ok_and(|program| !program.has_assembly(&signature.name)) => {
                self.bug(signature, &error.to_string())
            }
            _ => error,
        }
    }

    #[cold]
    fn bug(&self, signature: &Signature, cause: &str) -> Error {
        if let Some((program, options)) = &self.source
            && let Ok(program) = program.parsed()
        {
            return Error::Compile(program.bug(signature, &self.variant.facts, options, cause));
        }
        let mut errors = vec![bug::error(signature.location.clone(), cause)];
        let ptx = Source::new(&signature.name, self.variant.ptx.clone().into_bytes());
        bug::attach_reproducer(&mut errors, &ptx, || format!("{signature:?}"));
        Error::Compile(Diagnostics(errors))
    }
}

#[cfg(test)]
mod tests;
