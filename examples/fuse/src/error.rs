//! Errors that point into the expression, whether we or mgpu found them.

use mgpu::{Diagnostic, Severity, SourceLocation};

const FILE: &str = "<expression>";

#[derive(Debug)]
pub struct Error {
    /// An offset into the expression.
    pub at: Option<usize>,
    pub message: String,
}

pub fn refuse<T>(at: usize, message: impl Into<String>) -> Result<T, Error> {
    Err(Error { at: Some(at), message: message.into() })
}

/// An offset as mgpu keeps it: to mgpu, the expression is a file of one line.
pub fn location(at: usize) -> SourceLocation {
    SourceLocation { file: FILE.into(), line: 1, column: at as u32 + 1 }
}

impl From<mgpu::Error> for Error {
    fn from(error: mgpu::Error) -> Self {
        // A diagnostic's `help` speaks to the author of a kernel, so our user is spared it.
        match error.diagnostics().into_iter().find(|diagnostic| diagnostic.severity == Severity::Error) {
            Some(Diagnostic { location, message, .. }) if location.file == FILE => {
                Self { at: (location.column as usize).checked_sub(1), message }
            }
            _ => Self { at: None, message: error.to_string() },
        }
    }
}

impl Error {
    /// The message, and under it the expression with a caret.
    pub fn render(&self, expression: &str) -> String {
        let Some(at) = self.at else { return format!("error: {}", self.message) };
        format!("error: {}\n  {}\n  {:at$}^", self.message, expression.replace(char::is_control, " "), "")
    }
}
