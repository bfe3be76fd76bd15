//! Turns errors and diagnostics into the classes of `mgpu/_errors.py`.

use mgpu::{Diagnostic, SimError, SourceLocation};
use pyo3::import_exception;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use crate::array::Refusal;

import_exception!(mgpu._errors, ArgumentError);
import_exception!(mgpu._errors, CompileError);
import_exception!(mgpu._errors, CompileWarning);
import_exception!(mgpu._errors, Error);
import_exception!(mgpu._errors, Fault);
import_exception!(mgpu._errors, GpuError);
import_exception!(mgpu._errors, OutOfMemory);

pub trait Raise {
    fn raise(self, py: Python<'_>) -> PyErr;
}

impl Raise for mgpu::Error {
    #[cold]
    fn raise(self, py: Python<'_>) -> PyErr {
        exception(py, self).unwrap_or_else(|failure| failure)
    }
}

impl Raise for mgpu::GpuError {
    fn raise(self, py: Python<'_>) -> PyErr {
        mgpu::Error::from(self).raise(py)
    }
}

/// The compiler has only the MLIR, so it cannot show a line of the Python that this was traced from.
fn add_traced_line(py: Python<'_>, found: &mut Diagnostic) -> PyResult<()> {
    if found.source_line.is_none() {
        let line =
            py.import("mgpu._errors")?.call_method1("traced_line", (&found.location.file, found.location.line))?;
        found.source_line = line.extract::<Option<String>>()?.map(String::into_boxed_str);
    }
    found.notes.iter_mut().try_for_each(|note| add_traced_line(py, note))
}

fn exception(py: Python<'_>, mut error: mgpu::Error) -> PyResult<PyErr> {
    use mgpu::Error as E;
    if let E::Compile(found) = &mut error {
        found.0.iter_mut().try_for_each(|found| add_traced_line(py, found))?;
    }
    let text = error.to_string();
    match error {
        E::Compile(_) | E::Artifact { .. } | E::Module { .. } => compile_error(py, text, &error.diagnostics()),
        E::File { cause, .. } => Ok(std::io::Error::new(cause.kind(), text).into()),
        E::Arguments(_) | E::Scalar(_) | E::Array(_) | E::Grid(_) | E::Profile(_) | E::Tune(_) => {
            Ok(ArgumentError::new_err(text))
        }
        E::Fault(found) => {
            let SourceLocation { file, line, column } = &found.site.location;
            fault(py, text, (file, *line, *column), found.record.block, found.record.thread)
        }
        E::Finding(found) => {
            let (site, at) = (&found.site, &found.site.location);
            fault(py, text, (&at.file, at.line, at.column), site.block, site.warp * 32 + site.lane)
        }
        E::Simulator(SimError::OutOfMemory { .. }) => Ok(OutOfMemory::new_err(text)),
        E::Gpu(_) => Ok(GpuError::new_err(text)),
        _ => Ok(Error::new_err(text)),
    }
}

fn compile_error(py: Python<'_>, text: String, found: &[Diagnostic]) -> PyResult<PyErr> {
    let error = CompileError::new_err(text);
    error.value(py).setattr("diagnostics", diagnostics(py, found)?)?;
    Ok(error)
}

fn fault(py: Python<'_>, text: String, at: (&str, u32, u32), [x, y, z]: [u32; 3], thread: u32) -> PyResult<PyErr> {
    let error = Fault::new_err(text);
    let value = error.value(py);
    value.setattr("file", at.0)?;
    value.setattr("line", at.1)?;
    value.setattr("column", at.2)?;
    value.setattr("block", (x, y, z))?;
    value.setattr("thread", thread)?;
    Ok(error)
}

/// `word` makes a whole message of a problem that goes on from "argument 2 of `kernel`".
#[cold]
pub fn refuse(py: Python<'_>, refusal: Refusal, word: impl FnOnce(&str) -> String) -> PyErr {
    match refusal {
        Refusal::Because(problem) => ArgumentError::new_err(word(&problem)),
        Refusal::Raised(cause) => {
            let is_ours = cause.is_instance_of::<Error>(py);
            if is_ours || !cause.is_instance_of::<pyo3::exceptions::PyException>(py) {
                return *cause;
            }
            // PyTorch appends a C++ backtrace.
            let text = cause.to_string();
            let reason = text.lines().next().unwrap_or("");
            let way_out = match reason.ends_with("doesn't have storage") {
                true => ": under `torch.vmap` or `torch.func`, call an op of `mgpu.torch.custom_op`",
                false => "",
            };
            let error = ArgumentError::new_err(word(&format!("cannot be read ({reason}){way_out}")));
            error.set_cause(py, Some(*cause));
            error
        }
    }
}

pub fn warn(py: Python<'_>, found: &Diagnostic) -> PyResult<()> {
    let warning = CompileWarning::new_err(found.to_string()).into_value(py);
    warning.setattr(py, "diagnostic", diagnostic(py, found)?)?;
    py.import("warnings")?.call_method1("warn", (warning,)).map(drop)
}

pub fn diagnostics<'py>(py: Python<'py>, found: &[Diagnostic]) -> PyResult<Bound<'py, PyTuple>> {
    PyTuple::new(py, found.iter().map(|found| diagnostic(py, found)).collect::<PyResult<Vec<_>>>()?)
}

fn diagnostic<'py>(py: Python<'py>, found: &Diagnostic) -> PyResult<Bound<'py, PyAny>> {
    let mut found = found.clone();
    add_traced_line(py, &mut found)?;
    let Diagnostic { severity, location: SourceLocation { file, line, column }, message, help, notes, .. } = &found;
    let (help, notes) = (help.as_deref(), diagnostics(py, notes)?);
    let fields = (severity.to_string(), file, line, column, message, help, notes, found.to_string());
    py.import("mgpu._errors")?.call_method1("Diagnostic", fields)
}
