//! The passes that lower mgpu to PTX.
//!
//! `driver` alone runs passes. They lie in a folder for each step between two stages, and import only `analysis`.

mod analysis;
mod block;
mod check;
pub mod driver;
mod front;
mod ints;
mod lanes;
mod nvvm;
mod parts;
mod place;
mod rewrite;
mod select;

pub use mgpu_layout::Target;
