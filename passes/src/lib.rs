//! The passes that lower mgpu to PTX.

mod inline_helpers;
mod lanes_to_nvvm;
mod legalize_redux;
pub mod pipeline;
mod program;
mod ptx;
mod validate_inline;

pub use mgpu_layout::Target;
pub use program::{Compiled, Options, Program, Stage};
