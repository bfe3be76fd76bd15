//! The Rust builder, for `mgpu.language`. Python holds tokens for what the builder has made, and names each call.

mod arguments;
mod calls;
mod regions;
mod session;

use std::cell::RefCell;
use std::rc::Rc;

use mgpu::builder::{Builder, Semantics};
use mgpu::{Diagnostic, Severity, SourceLocation};
use pyo3::exceptions::{PyRuntimeError, PyValueError};
use pyo3::prelude::*;
use pyo3::types::{PyMapping, PyTuple};

use crate::error::Raise;
use crate::plan;
use session::Session;
pub use session::Token;

thread_local! {
    /// The kernels that this thread is building. Tracing one may call, and so trace, another.
    static OPEN: RefCell<Vec<Rc<Session>>> = const { RefCell::new(Vec::new()) };
}

/// The builder's names in its messages, and Python's for the same things.
const GLOSSARY: &[(&str, &str)] = &[
    ("`Builder::", "`"),
    ("`Ref::extent`", "`shape`"),
    ("`Ring::release`", "`Ring.release`"),
    ("`Semantics::Warpgroup`", "`semantics=\"warpgroup\"`"),
    ("`Stages::buffer`", "`Buffer`"),
    ("`broadcast`", "`broadcast_to`"),
    ("`cast`", "`astype`"),
    ("`clamp`", "`clip`"),
    ("`keep`", "`keepdims`"),
    ("`reduce(Combine::Or, ..)`", "`any`"),
    ("`select`", "`where`"),
    ("`with_threads`", "`threads`"),
    ("`x.ne(0)`", "`x != 0`"),
];

/// A file, a line and a column.
type Place = (String, u32, u32);

fn location((file, line, column): Place) -> SourceLocation {
    SourceLocation { file, line, column }
}

fn refusal(py: Python<'_>, mut mistakes: Vec<Diagnostic>) -> PyErr {
    for help in mistakes.iter_mut().filter_map(|mistake| mistake.help.as_mut()) {
        *help = GLOSSARY.iter().fold(help.to_string(), |text, (rust, python)| text.replace(rust, python)).into();
    }
    mgpu::Error::Compile(mgpu::Diagnostics(mistakes)).raise(py)
}

/// The error for a mistake that only Python can make, in the form of the builder's own.
#[pyfunction]
pub fn mistake(py: Python<'_>, place: Place, message: String, help: String) -> Py<PyAny> {
    let mistake = Diagnostic::new(Severity::Error, location(place), message).help(help);
    refusal(py, vec![mistake]).into_value(py).into_any()
}

#[pyfunction]
pub fn begin_kernel(
    place: Place,
    name: &str,
    semantics: &str,
    threads: Option<u32>,
    cluster: Option<[u8; 3]>,
    resident_blocks: Option<u8>,
    plan: Option<&Bound<'_, PyMapping>>,
) -> PyResult<()> {
    let known = [Semantics::Block, Semantics::Warpgroup, Semantics::Lane].into_iter().find(|it| it.name() == semantics);
    let unknown = || format!("the semantics is {semantics:?}; expected \"block\", \"warpgroup\" or \"lane\"");
    let builder = Builder::new(name, known.ok_or_else(|| PyValueError::new_err(unknown()))?);
    let builder = builder.with_location(location(place)).with_plan(plan::read(plan)?);
    let builder = threads.into_iter().fold(builder, Builder::with_threads);
    let builder = cluster.into_iter().fold(builder, Builder::with_cluster);
    let builder = resident_blocks.into_iter().fold(builder, Builder::with_resident_blocks);
    OPEN.with_borrow_mut(|open| open.push(Rc::new(Session::of(builder))));
    Ok(())
}

/// Makes the call `name` of the builder. `liberties` are those in force, such as `"approximate"`.
#[pyfunction]
pub fn emit<'py>(
    place: Place,
    liberties: Vec<String>,
    name: &str,
    args: &Bound<'py, PyTuple>,
) -> PyResult<Bound<'py, PyAny>> {
    let session = OPEN.with_borrow(|open| open.last().cloned()).ok_or_else(nothing_open)?;
    session.call(args.py(), location(place), &liberties, |call| calls::make(call, name, args))
}

/// Gives the kernel's MLIR.
#[pyfunction]
pub fn finish_kernel(py: Python<'_>) -> PyResult<String> {
    let session = OPEN.with_borrow_mut(Vec::pop).and_then(Rc::into_inner).ok_or_else(nothing_open)?;
    let builder = session.into_builder(py)?;
    let source = py.detach(|| builder.finish()).map_err(|mistakes| refusal(py, mistakes.0))?;
    Ok(String::from_utf8_lossy(source.bytes()).into_owned())
}

#[pyfunction]
pub fn abandon_kernel() {
    // Its errors may hold Python objects, whose destructors must not find the list borrowed.
    drop(OPEN.with_borrow_mut(Vec::pop));
}

fn nothing_open() -> PyErr {
    PyRuntimeError::new_err("this thread is building no kernel")
}
