//! From the stage `selected` to `placed`: every layout, conversion, buffer, wait and fence goes into the IR.

pub mod allocate_shared;
pub mod choose_arrivals;
pub mod infer_layouts;
pub mod insert_barriers;
pub mod insert_conversions;
pub mod insert_waits;
