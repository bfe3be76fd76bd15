//! The simulator, on small pieces of PTX.

mod addresses;
mod collectives;
mod floats;
mod integers;
mod kernel;
mod modules;
mod races;
