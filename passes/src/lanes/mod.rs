//! From the stage `placed` to `flat`: what each lane runs.

pub mod legalize_redux;
pub mod lower_to_lanes;
