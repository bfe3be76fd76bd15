//! From the stage `selected` to `placed`: every layout, conversion, buffer, wait, fence and phase goes into the IR.

pub mod allocate_shared;
pub mod infer_layouts;
pub mod insert_barriers;
