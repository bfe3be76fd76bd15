//! The extension module of the Python package mgpu. `mgpu/_native.pyi` documents what it offers.

#![expect(unsafe_code, reason = "array libraries lend their memory and streams as raw pointers")]

mod allocate;
mod arguments;
mod array;
mod builder;
mod builtin;
mod call;
mod dlpack;
mod dtype;
mod error;
mod function;
mod gpus;
mod jax;
mod kernel;
mod library;
mod manylinux;
mod module;
mod ndarray;
mod plan;
mod producer;
mod profile;
mod torch;
mod tracers;
mod xla;

#[pyo3::pymodule]
mod _native {
    #[pymodule_export]
    use crate::builder::{Token, abandon_kernel, begin_kernel, emit, finish_kernel, mistake};
    #[pymodule_export]
    use crate::function::{Dispatcher, Guards};
    #[pymodule_export]
    use crate::gpus::{check, print_faults, synchronize};
    #[pymodule_export]
    use crate::kernel::Kernel;
    #[pymodule_export]
    use crate::library::library;
    #[pymodule_export]
    use crate::module::{Module, compile, compile_times, load};
    #[pymodule_export]
    use crate::plan::Tuning;
    #[pymodule_export]
    use crate::profile::Session;
    #[pymodule_export]
    use crate::torch::gradient_objection;
    #[pymodule_export]
    use crate::xla::Xla;

    #[pymodule_export]
    #[expect(non_upper_case_globals, reason = "Python's name")]
    const __version__: &str = env!("CARGO_PKG_VERSION");
}
