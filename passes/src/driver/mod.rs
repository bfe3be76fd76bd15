//! The only code that runs passes. It knows their order, and fills the gap between where a module is and what is asked.

mod input;
mod options;
mod order;
mod program;

pub use crate::front::import_upstream::is_imported;
pub use input::{forget_stage, import_and_verify};
pub use options::{Options, shape_blocks, specialise};
pub use order::{Driver, Request, Step};
pub use program::{Compilation, Compiled, Program};
