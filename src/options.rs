//! How kernels are compiled, and for which GPU.

use std::sync::LazyLock;

use crate::{Gpu, Target};

/// How kernels are compiled.
///
/// ```
/// let options = mgpu::Options::default().with_target(mgpu::Target::Sm90a).with_bounds_checks(false);
/// assert!(options.allow_conversions && !options.bounds_checks);
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct Options {
    /// The architecture to compile for. Without one, a kernel's own `mgpu.target` counts, and without that:
    ///
    /// | compiled for | target |
    /// |---|---|
    /// | a launch on a GPU | that GPU's |
    /// | the simulator | `sm_90a` |
    /// | no call, as in [`Module::save`](crate::Module::save) | the first GPU's, or `sm_90a` where there is none |
    ///
    /// The last starts the driver, after which a child of `fork` cannot use CUDA. Naming a target avoids that.
    pub target: Option<Target>,
    /// Without them, every access that has no `fill` or `clip` is taken to be inside.
    pub bounds_checks: bool,
    /// Without this, a layout conversion that no `mgpu.pin` asks for is refused.
    pub allow_conversions: bool,
    /// Without this, a copy that the copy engine cannot make is refused.
    pub allow_copy_fallback: bool,
    /// Whether kernels get the code that times their ranges. A [`Profiler`](crate::Profiler) sets it by itself, so
    /// this is for looking at that code. In any other launch it records nothing, and an artefact cannot hold it.
    #[doc(hidden)]
    pub profile: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { target: None, bounds_checks: true, allow_conversions: true, allow_copy_fallback: true, profile: false }
    }
}

impl Options {
    /// Sets [`target`](Self::target).
    #[must_use]
    pub fn with_target(self, target: impl Into<Option<Target>>) -> Self {
        Self { target: target.into(), ..self }
    }

    /// Sets [`bounds_checks`](Self::bounds_checks).
    #[must_use]
    pub fn with_bounds_checks(self, bounds_checks: bool) -> Self {
        Self { bounds_checks, ..self }
    }

    /// Sets [`allow_conversions`](Self::allow_conversions).
    #[must_use]
    pub fn with_conversions(self, allow_conversions: bool) -> Self {
        Self { allow_conversions, ..self }
    }

    /// Sets [`allow_copy_fallback`](Self::allow_copy_fallback).
    #[must_use]
    pub fn with_copy_fallback(self, allow_copy_fallback: bool) -> Self {
        Self { allow_copy_fallback, ..self }
    }

    /// Sets [`profile`](Self::profile).
    #[must_use]
    #[doc(hidden)]
    pub fn with_profile(self, profile: bool) -> Self {
        Self { profile, ..self }
    }

    /// For a call on `gpu`, or in the simulator.
    #[inline]
    pub(crate) fn target_on(&self, gpu: Option<&Gpu>) -> Target {
        self.target.or_else(|| Target::for_capability(gpu?.capability())).unwrap_or_default()
    }

    /// For code that is compiled ahead of any call.
    pub(crate) fn target_ahead(&self) -> Target {
        static PRESENT: LazyLock<Target> = LazyLock::new(|| {
            let capabilities = mgpu_runtime::capabilities().unwrap_or_default();
            capabilities.into_iter().find_map(Target::for_capability).unwrap_or_default()
        });
        self.target.unwrap_or_else(|| {
            let _hold = mgpu_dialect::ir::fork::hold();
            *PRESENT
        })
    }

    /// What the passes get, once the target is decided.
    pub(crate) fn resolve(&self, target: Target) -> mgpu_passes::driver::Options {
        let Self { bounds_checks, allow_conversions, allow_copy_fallback, profile, .. } = *self;
        let target_is_forced = self.target.is_some();
        mgpu_passes::driver::Options {
            target,
            target_is_forced,
            bounds_checks,
            allow_conversions,
            allow_copy_fallback,
            profile,
        }
    }
}
