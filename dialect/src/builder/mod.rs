//! Builds a kernel from Rust, so that it reads like its maths.
//!
//! ```
//! use mgpu_dialect::builder::*;
//!
//! // y[row] = softmax(x[row]), for rows of up to 1024 elements.
//! let b = Builder::new("softmax", Semantics::Block);
//! let x = b.array(Element::BF16, &[DYNAMIC, DYNAMIC]);
//! let y = b.array(Element::BF16, &[DYNAMIC, DYNAMIC]);
//! let row = [at(b.block_id(Axis::X)), slice(0, 1, 1024)];
//!
//! let v = x.view(row).padded(f32::NEG_INFINITY).load().cast(Element::F32);
//! let e = (v - v.reduce_max(0)).exp();
//! y.view(row).clipped().store((e / e.sum(0)).cast(Element::BF16));
//!
//! let source = b.finish()?;
//! # Ok::<(), mgpu_dialect::Diagnostics>(())
//! ```
//!
//! Each call appends ops to the kernel, in the region that is open at that moment. No call fails: a mistake is
//! recorded at the caller's source location, whatever depends on it is skipped, and [`Builder::finish`] reports all.
//!
//! [`Value`]s are typed at run time. Shapes broadcast as in NumPy. Elements never convert by themselves, but a Rust
//! number takes the element of the value beside it.

#![warn(missing_docs)]

mod access;
mod along;
mod arithmetic;
mod barrier;
mod carried;
mod cast;
mod control;
mod copy;
mod debug;
mod grid;
mod inline;
mod kernel;
mod lane;
mod math;
mod operand;
mod paste;
mod pipeline;
mod random;
mod reduce;
mod ring;
mod roles;
mod shape;
mod site;
mod sort;
mod specialized;
mod tape;
mod types;
mod value;
mod view;
mod wgmma;

pub use access::{Atomic, Destination, MemoryOrder, Origin};
pub use arithmetic::Unsigned;
pub use barrier::{Arrivals, Barrier, Barriers};
pub use carried::{Carried, Handle};
pub use control::{Steps, steps};
pub use copy::{Placement, Tiling};
pub use inline::Layout;
pub use kernel::{Axis, Builder};
pub use lane::Shuffle;
pub use operand::Operand;
pub use reduce::{Axes, Combine, keep};
pub use ring::{Ring, Stages};
pub use roles::Role;
pub use sort::SortOrder;
pub use specialized::{Consumer, Producer, Roles, Run};
pub use types::DYNAMIC;
pub use value::{Ref, TileNumber, Value};
pub use view::{Indexer, all, at, gather, slice, tile};
pub use wgmma::{Accumulator, Factor};

pub use crate::{Element, Semantics, SourceLocation};
pub use mgpu_artifact::{Choice, Plan};
