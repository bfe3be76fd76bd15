//! What one compilation may assume and must refuse. The passes read it from the kernel's attributes.

use mgpu_artifact::{Facts, Plan, Shape};
use mgpu_dialect::{Diagnostic, Function, Semantics, attributes::Syntax, ir::Editor};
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
    /// The threads of a block along x, y and z, for kernels of lane semantics that do not state them. A kernel that states
    /// others is refused.
    pub block: Option<[u32; 3]>,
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
            block: None,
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

    /// Sets [`block`](Self::block).
    #[must_use]
    pub fn with_block(self, block: impl Into<Option<[u32; 3]>>) -> Self {
        Self { block: block.into(), ..self }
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

/// Gives the kernels the block of `options`, if there is one.
pub fn shape_blocks(editor: &Editor<'_>, options: &Options) -> Result<(), Diagnostic> {
    let Some(given) = options.block.map(|block| block.map(i64::from)) else { return Ok(()) };
    for kernel in Function::kernels(editor) {
        let block = Function::check_block(&given).map_err(|problem| kernel.0.error(problem))?;
        let is_stated = kernel.semantics() != Semantics::Lane
            || kernel.0.has(Function::THREADS)
            || kernel.block_attribute().is_some();
        let stated = match kernel.block().filter(|_| is_stated) {
            _ if kernel.semantics() == Semantics::Block => "the compiler chooses them under block semantics".into(),
            Some(stated) if stated != given => format!("it states {}", Shape(&stated)),
            Some(_) => continue,
            None => {
                kernel.0.set_attribute(Function::BLOCK, editor.cx().i32_array(&block));
                continue;
            }
        };
        let message = format!("`@{}` cannot have blocks of {} threads: {stated}", kernel.name(), Shape(&given));
        return Err(kernel.0.error(message).help("leave out `--block`, or the option `block`"));
    }
    Ok(())
}
