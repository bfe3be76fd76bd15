//! The matrix product behind the registry's, for kernels with an epilogue of their own, and its autotuner.
//!
//! ```
//! use mgpu::builder::*;
//! use mgpu_kernels::matmul::{Config, Matmul, Matrix};
//!
//! // out = a @ b + c
//! let config = Config::for_target(mgpu::Target::Sm90a);
//! let builder = config.builder("residual");
//! let [a, b, c, out] = [(); 4].map(|()| builder.array(Element::BF16, &[DYNAMIC, DYNAMIC]));
//! Matmul::new(Matrix::row_major(a), Matrix::row_major(b), Matrix::row_major(out))
//!     .build(&config, |place| move |sum| sum + c.view(place).padded(0).load().cast(Element::F32))?;
//! let options = mgpu::Options::default().with_target(config.target);
//! let kernel = mgpu::Module::new(builder.finish()?, &options)?.only_kernel()?;
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```

mod activation;
mod batch;
mod config;
mod cost;
pub(crate) mod entries;
mod epilogue;
mod factor;
mod few_rows;
mod groups;
mod kernel;
mod merge;
mod operands;
mod order;
mod product;
mod split;
mod step;
mod strategy;
mod tiles;
mod tune;

pub use config::Config;
pub use kernel::Matmul;
pub use operands::Matrix;
pub use tune::{Choice, Tuner};
