//! The order of the passes, and their names.

use mgpu_dialect::ir::Pass;

use crate::{
    allocate_shared, import_upstream, infer_layouts, inline_helpers, insert_barriers, lanes_to_nvvm, legalize_redux,
    lower_to_lanes, merge_indexers, select_hardware, validate_inline,
};

/// The name that stands for all the passes, in order.
pub const LOWER_TO_NVVM: &str = "mgpu-lower-to-nvvm";

/// The passes up to `mgpu-merge-indexers`. What they refuse, they refuse whatever the facts are.
pub(crate) static FRONT: &[&Pass] = &[
    &import_upstream::PASS,
    &validate_inline::PASS,
    &inline_helpers::PASS,
    &select_hardware::PASS,
    &merge_indexers::PASS,
];

/// The passes from merged indexers to NVVM.
pub(crate) static BACK: &[&Pass] = &[
    &infer_layouts::PASS,
    &allocate_shared::PASS,
    &insert_barriers::PASS,
    &lower_to_lanes::PASS,
    &legalize_redux::PASS,
    &lanes_to_nvvm::PASS,
];

/// Every pass, in the order in which a verified module goes through them.
pub fn passes() -> impl Iterator<Item = &'static Pass> {
    FRONT.iter().chain(BACK).copied()
}

/// The passes that a flag of `mgpu-opt` stands for.
pub fn find(name: &str) -> Option<Vec<&'static Pass>> {
    match name {
        LOWER_TO_NVVM => Some(passes().collect()),
        _ => passes().find(|pass| pass.name == name).map(|pass| vec![pass]),
    }
}
