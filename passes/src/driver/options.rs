//! What one compilation may assume and must refuse. The passes read it from the kernel's attributes.

use mgpu_artifact::Facts;
use mgpu_dialect::{Function, attributes::Syntax, ir::Editor};
use mgpu_layout::Target;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    pub target: Target,
    /// Without this, a kernel that has an `mgpu.target` keeps it.
    pub target_is_forced: bool,
    /// Without them, every access that has no `fill` or `clip` is taken to be inside.
    pub bounds_checks: bool,
    /// Without this, a layout conversion that no `mgpu.pin` asks for is refused.
    pub allow_conversions: bool,
    /// Without this, a copy that the copy engine cannot make is refused.
    pub allow_copy_fallback: bool,
    /// Whether the kernel records the times of its ranges.
    pub profile: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            target: Target::default(),
            target_is_forced: false,
            bounds_checks: true,
            allow_conversions: true,
            allow_copy_fallback: true,
            profile: false,
        }
    }
}

/// Tells the passes what they may assume of the kernel.
pub fn specialise(editor: &Editor<'_>, facts: &Facts, options: &Options) {
    let cx = editor.cx();
    for kernel in Function::kernels(editor) {
        if *facts != Facts::default() {
            kernel.0.set_attribute(Function::FACTS, facts.to_attribute(cx));
        }
        if options.target_is_forced || !kernel.0.has(Function::TARGET) {
            kernel.0.set_attribute(Function::TARGET, cx.string(options.target.limits().name));
        }
        if !options.bounds_checks {
            kernel.0.set_attribute(Function::NO_BOUNDS_CHECKS, cx.unit());
        }
        if !options.allow_copy_fallback {
            kernel.0.set_attribute(Function::NO_COPY_FALLBACK, cx.unit());
        }
        if options.profile {
            kernel.0.set_attribute(Function::PROFILE, cx.unit());
        }
        if !options.allow_conversions {
            kernel.0.set_attribute(Function::NO_CONVERSIONS, cx.unit());
        }
    }
}
