//! What ends a command early.

use std::fmt::Display;
use std::path::Path;
use std::process::ExitCode;

use mgpu::artifact::BindError;
use mgpu::command::{self, WriteError};
use mgpu::{Error, SimError};

const REFUSED: u8 = 1;
const FAULTED: u8 = 3;

/// A message that starts with `file:line:column`, and an exit status.
#[derive(Debug)]
pub struct Failure {
    pub message: String,
    pub status: u8,
}

impl Failure {
    /// A problem with a file as a whole.
    pub fn in_file(path: &Path, problem: impl Display) -> Self {
        Self::of(format_args!("{}:1:1", path.display()), problem)
    }

    /// `message` starts with its place.
    pub fn refused(message: String) -> Self {
        Self { message, status: REFUSED }
    }

    pub fn of(location: impl Display, problem: impl Display) -> Self {
        Self::refused(format!("{location}: error: {problem}"))
    }

    /// Places `error` at `location`, unless it has a place of its own.
    pub fn at(location: impl Display, error: Error) -> Self {
        let message = match error {
            Error::Gpu(ref cause) if cause.is_unavailable() => {
                format!("{location}: error: {error}\nnote: `mgpu run --device sim` needs no GPU")
            }
            Error::Array(_)
            | Error::Scalar(_)
            | Error::Profile(_)
            | Error::Tune(_)
            | Error::Grid(_)
            | Error::Environment { .. }
            | Error::Gpu(_)
            | Error::Simulator(SimError::Launch(_)) => {
                format!("{location}: error: {error}")
            }
            _ => error.to_string(),
        };
        Self { message, status: if error.is_fault() { FAULTED } else { REFUSED } }
    }

    pub fn with_note(self, note: impl Display) -> Self {
        Self { message: format!("{}\nnote: {note}", self.message.trim_end()), ..self }
    }

    pub fn report(self) -> ExitCode {
        command::say(self.message);
        self.status.into()
    }
}

/// For errors of the compiler and the module, which have a place of their own.
impl From<Error> for Failure {
    fn from(error: Error) -> Self {
        Self::at("mgpu", error)
    }
}

impl From<WriteError> for Failure {
    fn from(error: WriteError) -> Self {
        Self::refused(error.to_string())
    }
}

impl From<BindError> for Failure {
    fn from(error: BindError) -> Self {
        Error::from(error).into()
    }
}
