//! The index algebra and the register and shared layouts of mgpu, as plain data. Nothing here needs MLIR.

mod arithmetic;
mod indexer;
mod register;
mod shared;
mod target;

pub use arithmetic::{Arithmetic, Host, IntOp};
pub use indexer::{Dim, Indexer, Misplaced, Witness};
pub use register::{LaneBit, Layout, LayoutError, Registers, flatten, unflatten};
pub use shared::{Swizzle, wavefronts};
pub use target::{MAX_RANK, MAX_REGISTERS_PER_VALUE, Target};
