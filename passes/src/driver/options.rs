//! What one compilation may assume and must refuse. The passes read it from the kernel's attributes.

use mgpu_artifact::{Facts, Plan};
use mgpu_dialect::{Function, attributes::Syntax, ir::Editor};
use mgpu_layout::Target;

/// How kernels are compiled.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
#[warn(missing_docs)]
pub struct Options {
    /// The architecture to compile for. Without one, a kernel's own `mgpu.target` counts, and without that:
    ///
    /// | compiled for | target |
    /// |---|---|
    /// | a launch on a GPU | that GPU's |
    /// | the simulator | `sm_90a` |
    /// | no call, as in `Module::save` | the first GPU's, or `sm_90a` where there is none |
    ///
    /// The last starts the driver, after which a child of `fork` cannot use CUDA. Naming a target avoids that.
    pub target: Option<Target>,
    /// Without them, every access that has no `fill` or `clip` is taken to be inside.
    pub bounds_checks: bool,
    /// Without this, a layout conversion that no `mgpu.pin` asks for is refused.
    pub allow_conversions: bool,
    /// Without this, a copy that TMA cannot make is refused.
    pub allow_copy_fallback: bool,
    /// Choices that the compiler must make in this way, whatever a kernel's own `mgpu.plan` says of them.
    pub plan: Plan,
    /// Whether kernels get the code that times their ranges. A `Profiler` sets it by itself, so
    /// this is for looking at that code. In any other launch it records nothing, and an artefact cannot hold it.
    #[doc(hidden)]
    pub profile: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            target: None,
            bounds_checks: true,
            allow_conversions: true,
            allow_copy_fallback: true,
            plan: Plan::default(),
            profile: false,
        }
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

    /// Sets [`plan`](Self::plan).
    #[must_use]
    pub fn with_plan(self, plan: Plan) -> Self {
        Self { plan, ..self }
    }

    /// Sets [`profile`](Self::profile).
    #[must_use]
    #[doc(hidden)]
    pub fn with_profile(self, profile: bool) -> Self {
        Self { profile, ..self }
    }
}

/// Tells the passes what they may assume of the kernel. It gets the `default` target if neither it nor `options` has one.
pub fn specialise(editor: &Editor<'_>, facts: &Facts, options: &Options, default: Target) {
    let cx = editor.cx();
    for kernel in Function::kernels(editor) {
        if *facts != Facts::default() {
            kernel.0.set_attribute(Function::FACTS, facts.to_attribute(cx));
        }
        if options.target.is_some() || !kernel.0.has(Function::TARGET) {
            kernel.0.set_attribute(Function::TARGET, cx.string(options.target.unwrap_or(default).limits().name));
        }
        if !options.plan.is_empty() && !kernel.0.has(Function::PLANNED) {
            kernel.0.set_attribute(Function::PLAN, options.plan.clone().or(&kernel.pins()).to_attribute(cx));
        }
        let switches = [
            (Function::NO_BOUNDS_CHECKS, !options.bounds_checks),
            (Function::NO_CONVERSIONS, !options.allow_conversions),
            (Function::NO_COPY_FALLBACK, !options.allow_copy_fallback),
            (Function::PROFILE, options.profile),
        ];
        for (name, _) in switches.into_iter().filter(|&(_, is_on)| is_on) {
            kernel.0.set_attribute(name, cx.unit());
        }
    }
}
