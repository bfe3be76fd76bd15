use mgpu_artifact::{BindError, Fault, GridError};

/// Why a kernel did not run on a GPU, or did not run to a good end.
#[derive(Clone, Debug, PartialEq, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// The driver's library is not installed.
    #[error("no NVIDIA driver was found (libcuda.so.1 could not be loaded)")]
    NoDriver,
    /// The driver lacks something that is needed.
    #[error("the NVIDIA driver is too old: {0}; update it")]
    OldDriver(String),
    /// The driver's compiler of PTX is not installed, or is switched off.
    #[error(
        "the NVIDIA driver cannot compile PTX: {0}; install its libnvidia-ptxjitcompiler, and unset \
         CUDA_DISABLE_PTX_JIT and CUDA_DISABLE_JIT"
    )]
    NoJit(String),
    /// The driver has no such GPU, or cannot start it.
    #[error("no GPU can be used: {0}; check `nvidia-smi` and CUDA_VISIBLE_DEVICES")]
    NoDevice(String),
    /// The code is for another architecture.
    #[error("{gpu} has compute capability {}.{} and cannot run code for {target}", capability.0, capability.1)]
    WrongTarget {
        /// The GPU's name.
        gpu: String,
        /// Its compute capability.
        capability: (u32, u32),
        /// What the code was compiled for.
        target: String,
    },
    /// The driver finds a mistake in the code.
    #[error("the driver rejected the PTX of `{entry}`: {cause}\n{log}")]
    RejectedPtx {
        /// The name of the PTX entry.
        entry: String,
        /// The driver's status, in its words.
        cause: String,
        /// What its compiler said. A line begins with the position in the source that it concerns, if it has one.
        log: String,
    },
    /// A block needs more shared memory than the GPU has.
    #[error("`{entry}` needs {needed} bytes of shared memory, but the GPU gives a block at most {available}")]
    SharedMemory {
        /// The name of the PTX entry.
        entry: String,
        /// In bytes.
        needed: u32,
        /// In bytes.
        available: u32,
    },
    /// The call does not have the facts that the variant of this kernel assumes.
    #[error("this variant of `{0}` was not compiled for these arguments; launch one that the call satisfies")]
    WrongVariant(String),
    /// The grid is beyond the limits.
    #[error(transparent)]
    Grid(#[from] GridError),
    /// The arguments make a tensor map that the hardware does not accept.
    #[error(transparent)]
    Arguments(Box<BindError>),
    /// A copy is not of the whole buffer.
    #[error("cannot copy {given} bytes to or from a buffer of {held}")]
    CopySize {
        /// The bytes on the host.
        given: usize,
        /// The bytes of the buffer.
        held: usize,
    },
    /// A kernel recorded a fault. The GPU stays usable.
    #[error(transparent)]
    Fault(Box<Fault>),
    /// The hardware stopped a kernel, as for a stray address. The process cannot use this GPU again.
    #[error("a kernel crashed on the GPU: {0}; the simulator can say where")]
    Crash(String),
    /// Any other failure of a driver call.
    #[error("{call} failed: {cause}")]
    Driver {
        /// The function's name.
        call: &'static str,
        /// Its `CUresult`.
        code: u32,
        /// The same in the driver's words.
        cause: String,
    },
}

impl Error {
    /// Whether the machine has no GPU for this kernel, as opposed to one that failed.
    pub fn is_unavailable(&self) -> bool {
        matches!(
            self,
            Self::NoDriver | Self::OldDriver(_) | Self::NoJit(_) | Self::NoDevice(_) | Self::WrongTarget { .. }
        )
    }
}
