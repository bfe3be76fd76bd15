//! The passes that lower mgpu to PTX.

mod allocate_shared;
mod analysis;
mod check_target;
mod dead_code;
mod import_upstream;
mod infer_layouts;
mod inline_helpers;
mod insert_barriers;
mod ints;
mod lanes_to_nvvm;
mod launch_formula;
mod legalize_redux;
mod loop_buffers;
mod lower_to_lanes;
mod merge_indexers;
mod names;
pub mod pipeline;
mod prerequisites;
mod program;
mod ptx;
mod select_hardware;
mod size;
mod validate_inline;

pub use import_upstream::admit;
pub use mgpu_layout::Target;
pub use program::{Compiled, Options, Program, Stage, specialise};
