//! The target of a kernel that names none.

use std::sync::LazyLock;

use crate::{Gpu, Options, Target};

/// For a call on `gpu`, or in the simulator.
pub(crate) fn of_call(options: &Options, gpu: Option<&Gpu>) -> Target {
    options.target.or_else(|| Target::for_capability(gpu?.capability())).unwrap_or_default()
}

/// For code that is compiled ahead of any call.
pub(crate) fn ahead(options: &Options) -> Target {
    static PRESENT: LazyLock<Target> = LazyLock::new(|| {
        let capabilities = mgpu_runtime::capabilities().unwrap_or_default();
        capabilities.into_iter().find_map(Target::for_capability).unwrap_or_default()
    });
    options.target.unwrap_or_else(|| {
        let _hold = mgpu_dialect::ir::fork::hold();
        *PRESENT
    })
}
