//! The passes that lower mgpu to PTX.

mod lanes_to_nvvm;
pub mod pipeline;
mod program;
mod ptx;

pub use mgpu_layout::Target;
pub use program::{Compiled, Options, Program, Stage};
