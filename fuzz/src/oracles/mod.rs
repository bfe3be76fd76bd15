//! What each target does with an input, and what must hold of it.

pub mod artifact;
pub mod attribute;
pub mod ir;
pub mod ptx;
