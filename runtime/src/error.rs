use mgpu_artifact::{BindError, Fault, GridError};

/// Why a kernel did not run on a GPU, or did not run to a good end.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    #[error("no NVIDIA driver was found (libcuda.so.1 could not be loaded)")]
    NoDriver,
    #[error("the NVIDIA driver is too old: {0}; update it")]
    OldDriver(String),
    #[error("no GPU can be used: {0}; check `nvidia-smi` and CUDA_VISIBLE_DEVICES")]
    NoDevice(String),
    #[error("{gpu} has compute capability {}.{} and cannot run code for {target}", capability.0, capability.1)]
    WrongTarget { gpu: String, capability: (u32, u32), target: String },
    #[error("the driver rejected the PTX of `{entry}`: {cause}\n{log}")]
    RejectedPtx { entry: String, cause: String, log: String },
    #[error("`{entry}` needs {needed} bytes of shared memory, but the GPU gives a block at most {available}")]
    SharedMemory { entry: String, needed: u32, available: u32 },
    #[error("this variant of `{0}` was not compiled for these arguments; launch one that the call satisfies")]
    WrongVariant(String),
    #[error(transparent)]
    Grid(#[from] GridError),
    /// The arguments make a tensor map that the hardware does not accept.
    #[error(transparent)]
    Arguments(Box<BindError>),
    #[error("cannot copy {given} bytes to or from a buffer of {held}")]
    CopySize { given: usize, held: usize },
    /// A kernel recorded a fault. The GPU stays usable.
    #[error(transparent)]
    Fault(Box<Fault>),
    /// The hardware stopped a kernel, as for a stray address. The process cannot use this GPU again.
    #[error("a kernel crashed on the GPU: {0}; the simulator can say where")]
    Crash(String),
    #[error("{call} failed: {cause}")]
    Driver { call: &'static str, code: u32, cause: String },
}

impl Error {
    /// Whether the machine has no GPU for this kernel, as opposed to one that failed.
    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::NoDriver | Self::OldDriver(_) | Self::NoDevice(_) | Self::WrongTarget { .. })
    }
}
