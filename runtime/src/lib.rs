//! Launches compiled mgpu kernels on a GPU. It needs only NVIDIA's driver, which it looks for when first asked.
//!
//! ```no_run
//! use mgpu_runtime::artifact::{ArrayArg, Artifact, Element, Grid};
//! use mgpu_runtime::{Gpu, Stream};
//!
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! let artifact = Artifact::from_bytes(&std::fs::read("fill.mgpu")?)?;
//! let kernel = &artifact.kernels()[0];
//!
//! let gpu = Gpu::open(0)?;
//! let buffer = gpu.upload(&[0; 4096])?;
//! let array = ArrayArg { element: Element::F32, address: buffer.address(), extents: &[1024], strides: &[1] };
//! let grid = Grid::new(&[1])?;
//! let call = kernel.signature.bind(&[array.into()])?.on_grid(grid)?;
//! let variant = &kernel.variants[kernel.select(&call).ok_or("no variant")?];
//! let function = gpu.load(&kernel.signature, variant)?;
//! // SAFETY: the array lies within the buffer, which outlives the wait.
//! unsafe { function.launch(Stream::DEFAULT, grid, &call)? };
//! gpu.wait(Stream::DEFAULT)?;
//! # Ok(())
//! # }
//! ```

#![warn(missing_docs)]
#![expect(unsafe_code, reason = "this crate is the layer that calls the driver")]

mod buffer;
mod context;
mod download;
mod driver;
mod error;
mod event;
mod exit;
mod faults;
mod function;
mod gpu;
mod module;
mod saved;
mod scratch;
mod tensor_map;

pub use buffer::Buffer;
pub use error::Error;
pub use event::Event;
pub use exit::{FAULT_STATUS, print_faults};
pub use function::Function;
pub use gpu::{Gpu, Stream, capabilities};
pub use mgpu_artifact as artifact;
pub use module::complaint;
pub use saved::{OpenError, OpenProblem, SavedKernel};
pub use scratch::Scratch;
