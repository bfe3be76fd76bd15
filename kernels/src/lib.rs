//! Kernels written with the public builder of mgpu, and a registry that reaches each by name.
//!
//! An [`Entry`] takes arrays of any strides, outputs included, and named options. It gives a [`Plan`]: the launches
//! that do the work, whose kernels are built once and kept.
//!
//! ```
//! use mgpu::{Array, Device, Element};
//!
//! let x = Array::from_slice(&[2, 3], &[1, 2, 3, 4, 5, 6])?;
//! let y = Array::from_slice(&[3], &[10, 20, 30])?;
//! let out = Array::zeros(Element::I32, &[2, 3])?;
//! mgpu_kernels::entry("binary")?.run(Device::Auto, &[&x, &y, &out], &[("op", "add".into())])?;
//! assert_eq!(out.to_vec::<i32>()?, [11, 22, 33, 14, 25, 36]);
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

#![warn(missing_docs)]

mod arena;
mod attention;
mod call;
mod clear;
mod entry;
mod error;
mod gelu;
pub mod matmul;
mod memo;
mod number;
mod option;
mod outputs;
mod paged_attention;
mod parts;
mod plan;
mod recipe;
mod request;
mod rows;
mod tiling;
mod view;

pub use entry::{ArraySpec, Entry};
pub use error::Error;
pub use option::{Domain, OptionSpec, Setting};
pub use outputs::{Extent, Form, Output};
pub use plan::{Launch, Plan, Prepared, Scratch};

/// Every entry of the library.
pub static ENTRIES: &[&Entry] = constcat::concat_slices!(
    [&Entry]: rows::ENTRIES, matmul::entries::ENTRIES, attention::ENTRIES, paged_attention::ENTRIES
);

/// The entries that move their first array's bits to their last, where the two have one type. Only they take unsigned
/// integers from a caller who knows of signs.
#[doc(hidden)]
pub const MOVERS: [&str; 3] = ["copy", "transpose", "paged_gather"];

/// The entry of this name.
pub fn entry(name: &str) -> Result<&'static Entry, Error> {
    ENTRIES.iter().copied().find(|entry| entry.name() == name).ok_or_else(|| {
        let known: Vec<_> = ENTRIES.iter().map(|entry| entry.name()).collect();
        Error::Refused(format!("there is no kernel {name:?}; the kernels are {}", known.join(", ")))
    })
}
