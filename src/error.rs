use mgpu_artifact::{ArtifactError, BindError, Fault, GridError, ScalarError};
use mgpu_dialect::Diagnostics;
use mgpu_sim::{Finding, SimError};

/// Anything that keeps a kernel from compiling, or from running to a good end.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The source was refused, or met a bug in mgpu: the diagnostic then says so, and names a reproducer.
    #[error(transparent)]
    Compile(#[from] Diagnostics),
    /// An artefact was refused.
    #[error("{file}:1:1: error: {problem}")]
    Artifact {
        /// The name that the module was given.
        file: String,
        /// What is wrong with it.
        problem: ArtifactError,
    },
    /// The module cannot give what was asked of it, such as a kernel of some name.
    #[error("{file}:1:1: error: {message}")]
    Module {
        /// The name that the module was given.
        file: String,
        /// What is missing, and a way out.
        message: String,
    },
    /// The arguments do not fit the kernel.
    #[error(transparent)]
    Arguments(#[from] BindError),
    /// A number is no value of its type.
    #[error(transparent)]
    Scalar(#[from] ScalarError),
    /// An [`Array`](crate::Array) cannot be made, viewed or converted as asked.
    #[error("{0}")]
    Array(String),
    /// The grid is beyond the limits.
    #[error(transparent)]
    Grid(#[from] GridError),
    /// A check in the kernel failed, on either device.
    #[error(transparent)]
    Fault(Box<Fault>),
    /// The simulator found a mistake in the kernel, such as a race.
    #[error("{0}")]
    Finding(Box<Finding>),
    /// The simulator cannot run the kernel.
    #[error(transparent)]
    Simulator(#[from] SimError),
    /// The driver or the GPU is missing, or failed.
    #[error(transparent)]
    Gpu(mgpu_runtime::Error),
}

impl Error {
    /// Whether the kernel ran and misbehaved, as opposed to being refused.
    pub fn is_fault(&self) -> bool {
        matches!(self, Self::Fault(_) | Self::Finding(_) | Self::Gpu(mgpu_runtime::Error::Crash(_)))
    }
}

impl From<mgpu_runtime::Error> for Error {
    fn from(error: mgpu_runtime::Error) -> Self {
        match error {
            mgpu_runtime::Error::Fault(fault) => Self::Fault(fault),
            mgpu_runtime::Error::Grid(error) => Self::Grid(error),
            mgpu_runtime::Error::Arguments(error) => Self::Arguments(*error),
            other => Self::Gpu(other),
        }
    }
}
