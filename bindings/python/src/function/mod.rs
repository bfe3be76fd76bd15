//! Calls of a traced function. Python traces it, and all that a later call of the same kind needs is done here.

mod case;
mod formula;
mod guards;

use std::sync::{Arc, RwLock};

use pyo3::intern;
use pyo3::prelude::*;
use pyo3::sync::RwLockExt;
use pyo3::types::{PyDict, PyString, PyTuple};

use crate::allocate::{Allocator, NO_LIBRARY, poison};
use crate::array::{Array, Device, Refusal};
use crate::call::{self, Few, Site};
use crate::error::{self, ArgumentError};
use crate::producer::Producer;
use crate::torch::{self, Tensors};
use crate::{dtype, jax, tracers};
use case::Case;
pub use guards::Guards;

/// Past this many, the oldest trace is forgotten.
const MOST_CASES: usize = 256;

/// The arguments of one call.
pub struct Given<'a, 'py> {
    /// Those by position, and then those by keyword.
    values: &'a Bound<'py, PyTuple>,
    names: Few<Bound<'py, PyString>>,
    grid: Option<Bound<'py, PyAny>>,
    stream: Option<Bound<'py, PyAny>>,
    /// The arrays among the values.
    arrays: Few<Array>,
}

impl<'py> Given<'_, 'py> {
    #[inline]
    fn with<T>(
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
        then: impl FnOnce(&mut Given<'_, 'py>) -> PyResult<T>,
    ) -> PyResult<T> {
        let (joined, mut more) = (std::cell::OnceCell::new(), Few::new());
        let mut given = Given { values: args, names: Few::new(), grid: None, stream: None, arrays: Few::new() };
        for (name, value) in keywords.into_iter().flatten() {
            let name = name.cast_into::<PyString>()?;
            match name.to_str()? {
                "grid" => given.grid = Some(value).filter(|grid| !grid.is_none()),
                "stream" => given.stream = Some(value).filter(|stream| !stream.is_none()),
                _ => {
                    given.names.push(name);
                    more.push(value);
                }
            }
        }
        if !more.is_empty() {
            let all = PyTuple::new(args.py(), args.iter().chain(more).collect::<Few<_>>())?;
            given.values = joined.get_or_init(|| all);
        }
        then(&mut given)
    }

    #[inline]
    fn array(&self, position: usize) -> Option<&Array> {
        self.arrays.iter().find(|array| array.position == position)
    }

    #[inline]
    fn gather(&mut self, refuse: impl Fn(usize, Refusal) -> PyErr) -> PyResult<Site> {
        let is_array = |(_, value): &(usize, Borrowed<'_, '_, PyAny>)| !matches!(Producer::of(value), Ok(None));
        let objects = self.values.iter_borrowed().enumerate().filter(is_array);
        call::gather(self.values.py(), objects, self.stream.as_ref(), &mut self.arrays, refuse)
    }

    /// Reads the shape and type alone of each array, which need not have memory.
    fn outline(&mut self) -> PyResult<()> {
        for (position, value) in self.values.iter().enumerate() {
            if Producer::of(&value)?.is_some() {
                let extents: Vec<i64> = value.getattr("shape")?.extract()?;
                let array =
                    dtype::read(&value.getattr("dtype")?).and_then(|it| Array::new(it, Device::Host, 0, extents.len()));
                let mut array = array
                    .map_err(|it| error::refuse(value.py(), it, |problem| format!("argument {position} {problem}")))?;
                array.layout_mut().0.copy_from_slice(&extents);
                array.position = position;
                self.arrays.push(array);
            }
        }
        Ok(())
    }
}

/// The base of `mgpu.Function`.
#[pyclass(frozen, subclass, module = "mgpu._native")]
#[derive(Default)]
pub struct Dispatcher {
    /// The latest first. A call takes the list as it is then, so no lock is held while Python compares constants.
    cases: RwLock<Arc<[Arc<Case>]>>,
}

#[pymethods]
impl Dispatcher {
    #[new]
    #[pyo3(signature = (*_args, **_keywords))]
    fn new(_args: &Bound<'_, PyTuple>, _keywords: Option<&Bound<'_, PyDict>>) -> Self {
        Self::default()
    }

    #[pyo3(signature = (*args, **keywords))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let py = this.py();
        Given::with(args, keywords, |given| {
            for value in given.values.iter_borrowed() {
                if jax::is_jax(&value)? {
                    jax::module(py, given.stream.as_ref())?;
                    return this.call_method(intern!(py, "_call_under_jax"), args, keywords);
                }
            }
            let (values, refuse) = (given.values, |position, refusal| refuse(this, args, keywords, position, refusal));
            let modes = torch::bypass_function_modes(py)?;
            let site = match given.gather(refuse) {
                Ok(site) => site,
                Err(refusal) => {
                    drop(modes);
                    return tracers::hand_over(this, args, keywords, refusal);
                }
            };
            let Some(case) = Self::case(this, given)? else { return this.call_method("_inline", args, keywords) };
            let grid = case.grid(given)?;
            case.mark(&mut given.arrays, refuse)?;
            let outputs = allocate(&case, given, &site)?;

            let tensors = Tensors { args: values, arrays: &given.arrays, modes: &modes };
            tensors.check_tracing(refuse)?;
            tensors.check_gradients(refuse)?;
            let (kernel, arguments) = (&case.kernel.get().0, case.arguments(values, &given.arrays, refuse)?);
            for (_, array) in case.outputs.iter().zip(&outputs).filter(|(output, _)| output.zeroed) {
                this.call_method1(intern!(py, "_zero"), (array, &given.stream))?;
            }
            // SAFETY: these are the gathered arrays, each checked against its parameter, and the new ones.
            site.run(py, &tensors, |runner| unsafe { runner.run(kernel, grid, &arguments) })?;

            let object = |&number: &usize| match case.operands.get(number) {
                Some(&position) => values.get_item(position),
                None => Ok(outputs[number - case.operands.len()].clone()),
            };
            match &case.returned[..] {
                all if case.returns_tuple => {
                    Ok(PyTuple::new(py, all.iter().map(object).collect::<PyResult<Few<_>>>()?)?.into_any())
                }
                [only] => object(only),
                _ => Ok(py.None().into_bound(py)),
            }
        })
    }

    /// See [`tracers::stand_in`].
    #[classattr]
    #[pyo3(name = "__script_if_tracing_wrapper")]
    const HAS_STAND_IN: bool = true;

    #[getter(__original_fn)]
    fn stand_in<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        tracers::stand_in(this)
    }

    /// New outputs, as this call would allocate them.
    #[pyo3(signature = (*args, **keywords))]
    fn _allocate<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Vec<Bound<'py, PyAny>>> {
        Given::with(args, keywords, |given| {
            let refuse = |position, refusal| refuse(this, args, keywords, position, refusal);
            let site = given.gather(refuse)?;
            Self::case(this, given)?.map_or(Ok(Vec::new()), |case| allocate(&case, given, &site).map(Few::into_vec))
        })
    }

    /// For arrays of which only shape and type count: the trace, the grid if there is one, and the outputs' shapes.
    #[pyo3(signature = (*args, **keywords))]
    fn _prepare<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyTuple>> {
        let py = this.py();
        Given::with(args, keywords, |given| {
            given.outline()?;
            let case =
                Self::case(this, given)?.ok_or_else(|| ArgumentError::new_err("the arguments are traced values"))?;
            let shapes = case.outputs.iter().map(|output| PyTuple::new(py, case.shape(output, given)?));
            let grid = case.grid(given).map(|grid| grid.extents());
            let grid = grid.map_or_else(
                |error| Ok(error.into_value(py).into_bound(py).into_any()),
                |grid| PyTuple::new(py, grid).map(Bound::into_any),
            )?;
            (case.traced.bind(py), given.values, grid, shapes.collect::<PyResult<Vec<_>>>()?).into_pyobject(py)
        })
    }
}

impl Dispatcher {
    /// `None` where the call is part of another function's trace.
    #[inline]
    fn case(this: &Bound<'_, Self>, given: &Given<'_, '_>) -> PyResult<Option<Arc<Case>>> {
        let cases = this.get().cases.read_py_attached(this.py()).expect("no holder panics").clone();
        match cases.iter().find(|case| case.fits(given)) {
            Some(case) if case.guards.hold(this.py()) => Ok(Some(case.clone())),
            stale => Self::trace(this, given, &cases, stale),
        }
    }

    #[cold]
    fn trace(
        this: &Bound<'_, Self>,
        given: &Given<'_, '_>,
        cases: &[Arc<Case>],
        stale: Option<&Arc<Case>>,
    ) -> PyResult<Option<Arc<Case>>> {
        let arrays: Vec<_> = given.arrays.iter().map(|array| array.position).collect();
        let traced = this.call_method1("_trace", (given.values, given.names.to_vec(), arrays))?;
        if traced.is_none() {
            return Ok(None);
        }
        let case = Arc::new(Case::read(traced, given)?);
        let kept = cases.iter().filter(|&case| stale.is_none_or(|stale| !Arc::ptr_eq(case, stale)));
        let all = std::iter::once(&case).chain(kept).take(MOST_CASES).cloned().collect();
        // The old list may hold the last reference to an object, whose destructor must not run under the lock.
        let _old =
            std::mem::replace(&mut *this.get().cases.write_py_attached(this.py()).expect("no holder panics"), all);
        Ok(Some(case))
    }
}

/// Makes the outputs, and adds them to the arrays.
#[inline]
fn allocate<'py>(case: &Case, given: &mut Given<'_, 'py>, site: &Site) -> PyResult<Few<Bound<'py, PyAny>>> {
    let (py, mut objects) = (given.values.py(), Few::new());
    if case.outputs.is_empty() {
        return Ok(objects);
    }
    let allocator = Allocator::of(py, given.values.iter_borrowed(), site)?;
    let allocator = allocator.ok_or_else(|| ArgumentError::new_err(format!("an output {NO_LIBRARY}")))?;
    for output in &case.outputs {
        let (object, mut array) = allocator.empty(py, output.dtype, &case.shape(output, given)?)?;
        array.position = usize::MAX;
        if array.device == Device::Host {
            // SAFETY: it has just been allocated, and is dense.
            unsafe { poison(&array) };
        }
        given.arrays.push(array);
        objects.push(object);
    }
    Ok(objects)
}

#[cold]
fn refuse(
    this: &Bound<'_, Dispatcher>,
    args: &Bound<'_, PyTuple>,
    keywords: Option<&Bound<'_, PyDict>>,
    position: usize,
    refusal: Refusal,
) -> PyErr {
    match this.call_method1("_name_argument", (args.len(), keywords, position)) {
        Ok(name) => error::refuse(this.py(), refusal, |problem| format!("{name} {problem}")),
        Err(error) => error,
    }
}
