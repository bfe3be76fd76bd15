//! Statuses, and diagnostics as text and as data.

use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::ptr;

use mgpu::{Diagnostic, Error, Severity, SourceLocation};

use crate::pointer::{self, c_string};

/// How a call ended: one of `MGPU_OK` to `MGPU_BUG`. Later versions may add failures.
pub type MgpuStatus = u32;
pub const MGPU_OK: MgpuStatus = 0;
/// The rules of this header were broken, as by a NULL.
pub const MGPU_MISUSE: MgpuStatus = 1;
/// The source or artefact was refused, or lacks what was asked of it.
pub const MGPU_REFUSED: MgpuStatus = 2;
/// The arguments or the grid do not fit the kernel.
pub const MGPU_BAD_ARGUMENTS: MgpuStatus = 3;
/// The kernel ran and misbehaved, as by going out of bounds.
pub const MGPU_FAULT: MgpuStatus = 4;
/// The GPU, its driver or the simulator is missing or failed.
pub const MGPU_DEVICE_FAILED: MgpuStatus = 5;
/// mgpu failed in a way that it should not.
pub const MGPU_BUG: MgpuStatus = 6;

/// One of `MGPU_ERROR` to `MGPU_NOTE`.
pub type MgpuSeverity = u32;
pub const MGPU_ERROR: MgpuSeverity = 0;
pub const MGPU_WARNING: MgpuSeverity = 1;
pub const MGPU_REMARK: MgpuSeverity = 2;
/// Belongs to the last diagnostic before it that is no note.
pub const MGPU_NOTE: MgpuSeverity = 3;

/// One message about one place. Later versions may add fields at the end.
#[repr(C)]
pub struct MgpuDiagnostic {
    pub severity: MgpuSeverity,
    /// From 1, or 0 where there is no place.
    pub line: u32,
    pub column: u32,
    /// Empty where there is no place.
    pub file: *const c_char,
    pub message: *const c_char,
    /// A way out, or empty.
    pub help: *const c_char,
}

/// What a call has to say: one or more diagnostics.
pub struct MgpuReport {
    text: CString,
    diagnostics: Vec<MgpuDiagnostic>,
    /// What the diagnostics point to.
    strings: Vec<CString>,
}

pub enum Failure {
    Misuse(String),
    /// The library has no such entry, or the call does not fit it.
    Unfit(String),
    Mgpu(Error),
}

impl<T: Into<Error>> From<T> for Failure {
    fn from(error: T) -> Self {
        Self::Mgpu(error.into())
    }
}

impl MgpuReport {
    fn new(text: &str, diagnostics: &[Diagnostic]) -> Self {
        let mut report = Self { text: c_string(text), diagnostics: Vec::new(), strings: Vec::new() };
        diagnostics.iter().for_each(|diagnostic| report.add(diagnostic));
        report
    }

    /// Of warnings or remarks, if there are any.
    pub fn of(diagnostics: &[Diagnostic]) -> Option<Self> {
        let texts: Vec<_> = diagnostics.iter().map(Diagnostic::to_string).collect();
        (!texts.is_empty()).then(|| Self::new(&texts.join("\n"), diagnostics))
    }

    /// Of a failure that has no place in a source.
    fn of_text(text: &str) -> Self {
        let nowhere = SourceLocation { file: String::new(), line: 0, column: 0 };
        Self::new(text, &[Diagnostic::new(Severity::Error, nowhere, text)])
    }

    fn of_error(error: &Error) -> Self {
        let (text, diagnostics) = (error.to_string(), error.diagnostics());
        if diagnostics.is_empty() { Self::of_text(&text) } else { Self::new(&text, &diagnostics) }
    }

    fn add(&mut self, diagnostic: &Diagnostic) {
        let SourceLocation { file, line, column } = &diagnostic.location;
        let severity = match diagnostic.severity {
            Severity::Error => MGPU_ERROR,
            Severity::Warning => MGPU_WARNING,
            Severity::Remark => MGPU_REMARK,
            _ => MGPU_NOTE,
        };
        let first = self.strings.len();
        self.strings.extend([file, &diagnostic.message, diagnostic.help.as_deref().unwrap_or("")].map(c_string));
        let [file, message, help] = [0, 1, 2].map(|offset| self.strings[first + offset].as_ptr());
        self.diagnostics.push(MgpuDiagnostic { severity, line: *line, column: *column, file, message, help });
        diagnostic.notes.iter().for_each(|note| self.add(note));
    }
}

fn status(error: &Error) -> MgpuStatus {
    match error {
        _ if error.is_fault() => MGPU_FAULT,
        Error::Arguments(_) | Error::Scalar(_) | Error::Array(_) | Error::Grid(_) | Error::Tune(_) => {
            MGPU_BAD_ARGUMENTS
        }
        Error::Gpu(_) | Error::Simulator(_) => MGPU_DEVICE_FAILED,
        _ => MGPU_REFUSED,
    }
}

/// Runs the body of a function that returns a status, and lets no panic out. `report` must be null or writable.
pub unsafe fn answer(
    report: *mut *mut MgpuReport,
    body: impl FnOnce() -> Result<Option<MgpuReport>, Failure>,
) -> MgpuStatus {
    let attempt = || match body() {
        Ok(said) => (MGPU_OK, said),
        Err(Failure::Misuse(problem)) => (MGPU_MISUSE, Some(MgpuReport::of_text(&problem))),
        Err(Failure::Unfit(problem)) => (MGPU_BAD_ARGUMENTS, Some(MgpuReport::of_text(&problem))),
        Err(Failure::Mgpu(error)) => (status(&error), Some(MgpuReport::of_error(&error))),
    };
    let (status, said) = catch_unwind(AssertUnwindSafe(attempt)).unwrap_or_else(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        let text = format!("{}; this is a bug in mgpu, so please report it", cause.unwrap_or("a panic"));
        (MGPU_BUG, Some(MgpuReport::of_text(&text)))
    });
    if !report.is_null() {
        // SAFETY: the caller's promise.
        unsafe { report.write(said.map_or(ptr::null_mut(), pointer::handle)) };
    }
    status
}

/// The whole report, as the `mgpu` command would show it. It lasts as long as the report.
#[unsafe(no_mangle)]
pub extern "C" fn mgpu_report_text(report: Option<&MgpuReport>) -> *const c_char {
    report.map_or(ptr::null(), |report| report.text.as_ptr())
}

/// The diagnostic with this number, from 0, or NULL past the last. It lasts as long as the report.
#[unsafe(no_mangle)]
pub extern "C" fn mgpu_report_diagnostic(report: Option<&MgpuReport>, index: usize) -> Option<&MgpuDiagnostic> {
    report?.diagnostics.get(index)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mgpu_report_free(report: *mut MgpuReport) {
    // SAFETY: the header's rules.
    unsafe { pointer::free(report) }
}
