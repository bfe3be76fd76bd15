//! Where elements lie, and what the hardware can do with them, as plain data. Nothing here needs MLIR.
//!
//! - Views: [`Chain`] folds indexing into one [`Indexer`], on numbers, on [`Known`] intervals or on SSA values.
//! - Registers: a [`Layout`] spreads a tile over lanes, and a [`Plan`] converts between two. A [`SortingNetwork`]
//!   sorts its lines.
//! - Shared memory: [`Swizzle`] avoids bank conflicts, and [`PanelLayout`] is the order that TMA and `wgmma` read.
//! - Hardware: [`Target`] has the [`Limits`] of each GPU, and [`TmaCopy`] plans a copy from a view and a tiling.

mod access;
mod arithmetic;
mod chain;
mod conversion;
mod indexer;
mod known;
mod network;
mod realigned;
mod register;
mod shared;
mod short_rows;
mod staging;
mod target;
mod tiling;
mod tma;

pub use access::{Chunk, Geometry, Width, WidthLimit};
pub use arithmetic::{Arithmetic, Host, IntOp};
pub use chain::{Chain, Step, reshape_groups};
pub use conversion::{Axis, Mapping, Plan};
pub use indexer::{Dim, Indexer, Misplaced, Witness};
pub use known::{Abstract, Known};
pub use network::{NetworkStage, SortingNetwork};
pub use realigned::Realigned;
pub use register::{LaneBit, Layout, LayoutError, Registers, flatten, unflatten};
pub use shared::{Swizzle, wavefronts};
pub use short_rows::ShortRows;
pub use staging::Staging;
pub use target::{Limits, MAX_CLUSTER_SIZE, MAX_RANK, MAX_REGISTERS_PER_VALUE, Target};
pub use tiling::{MatrixDescriptor, PanelLayout};
pub use tma::{MAX_BOXES, TMA_UNIT_BYTES, TensorDim, TmaCopy, TmaPlan, box_corners};
