//! Reads and writes the user's files, for the library, its bindings and all commands.

mod draft;
mod input;
mod output;
mod place;

pub use input::InputFile;
pub use output::{Contents, Output, WriteError, write_all};
pub(crate) use place::Identity;
