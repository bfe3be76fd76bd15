use std::io;
use std::path::PathBuf;

use mgpu_artifact::{ArtifactError, BindError, Fault, GridError, ScalarError, SourceLocation};
use mgpu_dialect::{Diagnostic, Diagnostics, Severity};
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
    /// A file cannot be read or written.
    #[error("{}:1:1: error: {cause}", path.display())]
    File {
        /// As it was given.
        path: PathBuf,
        /// What the system said.
        cause: io::Error,
    },
    /// An environment variable has a value that means nothing.
    #[error("{variable} is {value:?}; expected {expected}")]
    Environment {
        /// Its name.
        variable: &'static str,
        /// What it holds.
        value: String,
        /// What it may hold.
        expected: &'static str,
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
    /// A [`Profiler`](crate::Profiler) cannot record as asked.
    #[error("{0}")]
    Profile(String),
    /// A kernel cannot be [tuned](crate::Kernel::tune) as asked.
    #[error("{0}")]
    Tune(String),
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
    /// The error as data, for a frontend that words its own messages. It is empty where the error has no place in a
    /// source, as for a missing driver.
    ///
    /// ```
    /// let source = r#"func.func @k() attributes {mgpu.semantics = "lane"} {
    ///   "mgpu.lod"() : () -> () loc("model.py":7:3)
    ///   return
    /// }"#;
    /// let error = mgpu::Module::load("k.mlir", source, &mgpu::Options::default()).unwrap_err();
    /// let place = &error.diagnostics()[0].location;
    /// assert_eq!((&*place.file, place.line, place.column), ("model.py", 7, 3));
    /// ```
    pub fn diagnostics(&self) -> Vec<Diagnostic> {
        let start = |file: &str| SourceLocation { file: file.into(), line: 1, column: 1 };
        let place =
            |at: &mgpu_sim::Location| SourceLocation { file: at.file.clone(), line: at.line, column: at.column };
        // The text is `location: error: message`.
        let at = |location: SourceLocation| {
            let text = self.to_string();
            let message = text.strip_prefix(&format!("{location}: error: ")).unwrap_or(&text);
            Diagnostic::new(Severity::Error, location, message)
        };
        vec![match self {
            Self::Compile(Diagnostics(all)) => return all.clone(),
            Self::Artifact { file, .. } | Self::Module { file, .. } => at(start(file)),
            Self::File { path, .. } => at(start(&path.to_string_lossy())),
            Self::Arguments(error) => at(error.location.clone()),
            Self::Fault(fault) => at(fault.site.location.clone()),
            Self::Simulator(SimError::Ptx { location, .. }) => at(place(location)),
            Self::Finding(found) => {
                let error = Diagnostic::new(Severity::Error, place(&found.site.location), &found.message);
                found.notes.iter().fold(error, |error, (site, note)| error.note(place(&site.location), note))
            }
            Self::Environment { .. }
            | Self::Scalar(_)
            | Self::Array(_)
            | Self::Profile(_)
            | Self::Tune(_)
            | Self::Grid(_)
            | Self::Simulator(_)
            | Self::Gpu(_) => return Vec::new(),
        }]
    }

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
