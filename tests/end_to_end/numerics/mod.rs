//! Arithmetic, conversions, elementary functions and warp reductions, each against a plain model on the host.

pub mod conversions;
mod encoding;
pub mod floats;
pub mod functions;
pub mod integers;
mod lanes;
pub mod microscaling;
pub mod redux;
pub mod tf32;
pub mod zeros;
