//! The short way from an artefact's file to a launch.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;
use std::ptr;
use std::sync::{PoisonError, RwLock};

use mgpu_artifact::{Arg, Artifact, ArtifactError, Call, CompiledKernel, Grid, Signature};

use crate::{Error, Function, Gpu, Stream};

/// A kernel of an artefact. Each of its variants is loaded on a GPU when a launch there first needs it.
#[derive(Debug)]
pub struct SavedKernel {
    compiled: CompiledKernel,
    /// Each with the position of its variant.
    functions: RwLock<Vec<(usize, &'static Function)>>,
}

/// Why a file gives no [`SavedKernel`].
#[derive(Debug, thiserror::Error)]
#[error("{file}: {problem}")]
#[non_exhaustive]
pub struct OpenError {
    /// The file's name.
    pub file: String,
    /// What is wrong with it.
    pub problem: OpenProblem,
}

/// What is wrong with the file of an [`OpenError`].
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum OpenProblem {
    /// It cannot be read.
    #[error(transparent)]
    Unreadable(io::Error),
    /// It is no artefact, or a damaged or newer one.
    #[error(transparent)]
    Refused(ArtifactError),
    /// It has no kernel of the name.
    #[error("there is no kernel {wanted:?}; the kernels are {present:?}")]
    NoSuchKernel {
        /// The name that was asked for.
        wanted: String,
        /// The names of the file's kernels.
        present: Vec<String>,
    },
}

impl SavedKernel {
    /// Reads the kernel of this name from an artefact's file. It needs no GPU.
    pub fn open(path: impl AsRef<Path>, name: &str) -> Result<Self, OpenError> {
        let file = path.as_ref().display().to_string();
        match read(path.as_ref()) {
            Ok(bytes) => Self::from_bytes(&file, &bytes, name),
            Err(error) => Err(OpenError { file, problem: OpenProblem::Unreadable(error) }),
        }
    }

    /// Like [`open`](Self::open), for bytes such as `include_bytes!` gives. Errors call them `file`.
    pub fn from_bytes(file: &str, bytes: &[u8], name: &str) -> Result<Self, OpenError> {
        let refuse = |problem| OpenError { file: file.to_owned(), problem };
        let artifact = Artifact::from_bytes(bytes).map_err(|error| refuse(OpenProblem::Refused(error)))?;
        let mut kernels = artifact.into_kernels();
        let Some(position) = kernels.iter().position(|kernel| kernel.signature.name == name) else {
            let present = kernels.into_iter().map(|kernel| kernel.signature.name).collect();
            return Err(refuse(OpenProblem::NoSuchKernel { wanted: name.to_owned(), present }));
        };
        Ok(Self::new(kernels.swap_remove(position)))
    }

    #[doc(hidden)]
    pub fn new(compiled: CompiledKernel) -> Self {
        Self { compiled, functions: RwLock::default() }
    }

    #[doc(hidden)]
    pub fn compiled(&self) -> &CompiledKernel {
        &self.compiled
    }

    /// Its name and parameters.
    pub fn signature(&self) -> &Signature {
        &self.compiled.signature
    }

    /// Loads all its variants on `gpu`. Loading waits for every stream, and a launch after this loads nothing.
    pub fn load(&self, gpu: &'static Gpu) -> Result<(), Error> {
        (0..self.compiled.variants.len()).try_for_each(|variant| self.function(gpu, variant)?.load())
    }

    /// Checks the arguments, and enqueues the best variant for them on `stream`, without waiting.
    ///
    /// # Safety
    /// As for [`Function::launch`].
    pub unsafe fn launch(&self, gpu: &'static Gpu, stream: Stream, grid: Grid, args: &[Arg<'_>]) -> Result<(), Error> {
        // SAFETY: the caller's promise, and the variant is selected for this call.
        let launch =
            |call: &Call<'_>| unsafe { self.function(gpu, self.select(call)?)?.launch_selected(stream, grid, call) };
        self.signature().with_call(grid, args, launch).map_err(|error| Error::Arguments(Box::new(error)))?
    }

    /// The position of the best variant for `call`.
    #[inline]
    #[doc(hidden)]
    pub fn select(&self, call: &Call<'_>) -> Result<usize, Error> {
        self.compiled.select(call).ok_or_else(|| Error::WrongVariant(self.signature().name.clone()))
    }

    /// The variant at this position, if it has been loaded on `gpu`.
    #[doc(hidden)]
    pub fn loaded(&self, gpu: &Gpu, variant: usize) -> Option<&'static Function> {
        let functions = self.functions.read().unwrap_or_else(PoisonError::into_inner);
        functions.iter().find(|loaded| loaded.0 == variant && ptr::eq(loaded.1.gpu(), gpu)).map(|loaded| loaded.1)
    }

    /// The variant at this position, which it loads on `gpu` if need be.
    #[doc(hidden)]
    pub fn function(&self, gpu: &'static Gpu, variant: usize) -> Result<&'static Function, Error> {
        if let Some(function) = self.loaded(gpu, variant) {
            return Ok(function);
        }
        let function = gpu.load(self.signature(), &self.compiled.variants[variant])?;
        self.functions.write().unwrap_or_else(PoisonError::into_inner).push((variant, function));
        Ok(function)
    }
}

/// Of a file that is no artefact, which may be huge, it reads only enough to refuse it.
fn read(path: &Path) -> io::Result<Vec<u8>> {
    const HEAD_BYTES: u64 = 64;
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.by_ref().take(HEAD_BYTES).read_to_end(&mut bytes)?;
    if Artifact::has_magic(&bytes) {
        file.read_to_end(&mut bytes)?;
    }
    Ok(bytes)
}
