//! The passes that lower mgpu to PTX.

pub mod pipeline;
mod program;

pub use mgpu_layout::Target;
pub use program::{Compiled, Options, Program, Stage};
