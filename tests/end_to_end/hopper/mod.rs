//! TMA, barriers, clusters and the tensor cores, from MLIR text.

pub mod barriers;
pub mod clusters;
pub mod contractions;
pub mod copies;
mod data;
pub mod shared;
mod text;
pub mod wgmma;
