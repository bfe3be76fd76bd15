//! One kernel in the making, with all that Python holds tokens for.

use std::cell::{Cell, RefCell};
use std::sync::atomic::{AtomicU64, Ordering};

use mgpu::builder::{Barrier, Barriers, Builder, DYNAMIC, Handle, Ring, Run, Steps};
use mgpu::{Diagnostic, Severity, SourceLocation};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::refusal;

/// Stands for something that the builder has made.
#[pyclass(frozen, module = "mgpu._native")]
pub struct Token {
    session: u64,
    position: usize,
    /// Of a value or a ref, as MLIR names it.
    #[pyo3(get)]
    element: &'static str,
    /// `None` for an extent that is known only at run time.
    #[pyo3(get)]
    shape: Vec<Option<i64>>,
    #[pyo3(get)]
    is_shared: bool,
}

#[derive(Clone)]
pub enum Held<'b> {
    Handle(Handle<'b>),
    Steps(Steps<'b>),
    Barriers(Barriers<'b>),
    Barrier(Barrier<'b>),
    Ring(Ring<'b>),
    /// It can be worked through only once.
    Run(std::rc::Rc<Cell<Option<Run<'b>>>>),
}

type Holdings<'b> = RefCell<Vec<Held<'b>>>;

self_cell::self_cell! {
    struct Building {
        owner: Builder,
        #[not_covariant]
        dependent: Holdings,
    }
}

pub struct Session {
    number: u64,
    building: Building,
    /// What the body of a region has raised. That region is incomplete, even if the error was caught.
    failure: RefCell<Option<PyErr>>,
}

/// One call from Python.
pub struct Call<'c, 'b, 'py> {
    pub py: Python<'py>,
    pub b: &'b Builder,
    location: SourceLocation,
    session: &'c Session,
    holdings: &'c Holdings<'b>,
}

impl Session {
    pub fn of(builder: Builder) -> Self {
        static COUNT: AtomicU64 = AtomicU64::new(0);
        let building = Building::new(builder, |_| RefCell::default());
        Self { number: COUNT.fetch_add(1, Ordering::Relaxed), building, failure: RefCell::default() }
    }

    /// Raises the first mistake at once, where Python's traceback still leads to it.
    pub fn call<'py, T>(
        &self,
        py: Python<'py>,
        location: SourceLocation,
        liberties: &[String],
        make: impl for<'b> FnOnce(&Call<'_, 'b, 'py>) -> PyResult<T>,
    ) -> PyResult<T> {
        self.building.with_dependent(|b, holdings| {
            let call = Call { py, b, location: location.clone(), session: self, holdings };
            let made = b.located(location, || with_liberties(b, liberties, || make(&call)));
            self.check(py)?;
            let mistakes = b.take_mistakes();
            if mistakes.is_empty() { made } else { Err(refusal(py, mistakes)) }
        })
    }

    fn check(&self, py: Python<'_>) -> PyResult<()> {
        self.failure.borrow().as_ref().map_or(Ok(()), |failure| Err(failure.clone_ref(py)))
    }

    pub fn into_builder(self, py: Python<'_>) -> PyResult<Builder> {
        self.check(py).map(|()| self.building.into_owner())
    }
}

fn with_liberties<T>(b: &Builder, liberties: &[String], make: impl FnOnce() -> PyResult<T>) -> PyResult<T> {
    let Some((first, rest)) = liberties.split_first() else { return make() };
    let make = || with_liberties(b, rest, make);
    match first.as_str() {
        "approximate" => b.approximate(make),
        "fma" => b.with_fma(make),
        "tf32" => b.with_tf32(make),
        "fast_accumulation" => b.with_fast_accumulation(make),
        other => Err(PyValueError::new_err(format!("there is no liberty {other:?}"))),
    }
}

impl<'b, 'py> Call<'_, 'b, 'py> {
    pub fn refuse(&self, message: impl Into<String>, help: impl Into<String>) -> PyErr {
        refusal(self.py, vec![Diagnostic::new(Severity::Error, self.location.clone(), message).help(help)])
    }

    pub fn keep(&self, held: Held<'b>) -> PyResult<Bound<'py, PyAny>> {
        let (element, shape) = match held {
            Held::Handle(Handle::Value(value)) => (value.element().name(), value.shape()),
            Held::Handle(Handle::Ref(view)) => (view.element().name(), view.shape()),
            _ => ("", Vec::new()),
        };
        let shape = shape.into_iter().map(|extent| (extent != DYNAMIC).then_some(extent)).collect();
        let is_shared = matches!(held, Held::Handle(Handle::Ref(view)) if view.is_shared());
        let position = self.holdings.borrow().len();
        self.holdings.borrow_mut().push(held);
        Ok(Bound::new(self.py, Token { session: self.session.number, position, element, shape, is_shared })?.into_any())
    }

    pub fn held(&self, object: &Bound<'py, PyAny>) -> PyResult<Held<'b>> {
        let token = object.cast::<Token>()?.get();
        if token.session != self.session.number {
            let help =
                "kernels share no values, and a value does not outlive the trace that made it: pass it as an argument";
            return Err(self.refuse("a value of another kernel is used here", help));
        }
        Ok(self.holdings.borrow()[token.position].clone())
    }

    /// Runs Python's part of a region. The builder's closures cannot fail, so after an error they get `None`.
    pub fn attempt<T>(&self, body: impl FnOnce() -> PyResult<T>) -> Option<T> {
        self.session.check(self.py).ok()?;
        body().map_err(|failure| self.session.failure.replace(Some(failure))).ok()
    }
}
