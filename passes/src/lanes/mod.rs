//! From the stage `placed` to `flat`: what each lane runs.

pub mod join_checks;
pub mod legalize_redux;
pub mod lower_to_lanes;
pub mod narrow_positions;
