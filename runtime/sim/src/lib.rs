//! Runs PTX on the CPU, and checks it for races, stray accesses and deadlock.
//!
//! ```
//! use mgpu_sim::{Launch, Memory, Options, Program};
//!
//! let program = Program::parse(
//!     ".entry count(.param .u64 out) {
//!         .reg .b64 address;
//!         ld.param.b64 address, [out];
//!         red.global.add.u32 [address], 1;
//!     }",
//! )?;
//! let mut counter = [0; 4];
//! let mut memory = Memory::new();
//! memory.map(0x1000, &mut counter);
//! let launch = Launch { entry: "count", grid: [3, 1, 1], threads: 64, params: &[0x1000], ..Launch::default() };
//! let outcome = program.run(&launch, &mut memory, &Options::default())?;
//! assert_eq!(outcome.finding, None);
//! assert_eq!(u32::from_le_bytes(counter), 192);
//! # Ok::<(), mgpu_sim::SimError>(())
//! ```

mod check;
mod decode;
mod headroom;
mod isa;
#[warn(missing_docs)]
mod label;
mod launch;
mod machine;
mod printf;
mod program;
mod real;
mod registers;
#[warn(missing_docs)]
mod report;
mod space;
mod syntax;
mod tensor;
mod types;

pub use label::{ArrayLayout, ArrivalUnit, Axis, Contents, Label};
pub use launch::{Launch, Memory, Options, Watch};
pub use program::Program;
pub use report::{AccessCost, Finding, FindingKind, LineCounts, Location, Outcome, SimError, Site, sum_by_line};
pub use tensor::{TensorDim, TensorElement, TensorMap};
