use std::sync::Arc;

use mgpu::{Arg, Element, Grid, Param, Scalar, Specialization};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyBytes, PyDict, PyFloat, PyInt, PyList, PyTuple, PyType};

use crate::array::{Array, Refusal};
use crate::call::{self, Few, Site};
use crate::error::{self, ArgumentError, Raise};
use crate::jax;
use crate::plan::{self, Tuning};
use crate::producer::Producer;
use crate::torch::{self, Tensors};

/// For `mgpu.torch`: a parameter's name, its kind, and whether it may be left out.
pub type Parameter = (String, &'static str, bool);

/// A kernel, with the variants of it that have been compiled.
#[pyclass(frozen, weakref, module = "mgpu")]
pub struct Kernel(pub mgpu::Kernel);

#[pymethods]
impl Kernel {
    #[getter]
    fn name(&self) -> &str {
        &self.0.signature().name
    }

    /// How many variants have been compiled, or how many its artefact holds.
    #[getter]
    fn variants(&self) -> usize {
        self.0.variant_count()
    }

    #[pyo3(signature = (*args, grid, stream = None))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        grid: &Bound<'py, PyAny>,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Option<Bound<'py, PyAny>>> {
        let (py, kernel) = (args.py(), this.get());
        for (object, param) in args.iter_borrowed().zip(&kernel.0.signature().params) {
            if jax::is_beyond_launch(&object, is_written(param))? {
                kernel.check_for_jax(args)?;
                return jax::module(py, stream)?.call_method1("call_kernel", (this, args, grid)).map(Some);
            }
        }
        let grid = read_grid(grid)?;
        kernel.with_args(args, stream, |site, tensors, values| {
            tensors.check_tracing(|position, refusal| kernel.refuse(py, position, refusal))?;
            tensors.check_gradients(|position, refusal| kernel.refuse(py, position, refusal))?;
            // SAFETY: these are the gathered arrays, each checked against its parameter.
            site.run(py, tensors, |runner| unsafe { runner.run(&kernel.0, grid, values) }).map(|()| None)
        })
    }

    /// Compiles and loads the variant that a call with these arguments runs, so that the call does not wait.
    #[pyo3(signature = (*args, grid = None))]
    fn load(&self, args: &Bound<'_, PyTuple>, grid: Option<&Bound<'_, PyAny>>) -> PyResult<()> {
        let (py, grid) = (args.py(), grid.map(read_grid).transpose()?);
        self.with_args(args, None, |site, _, values| {
            let gpu = site.gpu(py)?;
            py.detach(|| call::load(&self.0, gpu, grid, values)).map_err(|error| error.raise(py))
        })
    }

    /// The PTX of the variant that a call with these arguments runs.
    #[pyo3(signature = (*args, grid = None))]
    fn ptx(&self, args: &Bound<'_, PyTuple>, grid: Option<&Bound<'_, PyAny>>) -> PyResult<String> {
        Ok(self.specialize(args, grid)?.variant().ptx.clone())
    }

    /// What the compiler chose for that variant, and why.
    #[pyo3(signature = (*args, grid = None))]
    fn remarks<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        grid: Option<&Bound<'_, PyAny>>,
    ) -> PyResult<Bound<'py, PyTuple>> {
        error::diagnostics(args.py(), self.specialize(args, grid)?.remarks())
    }

    /// The choices of that variant's plan.
    #[pyo3(signature = (*args, grid = None))]
    fn plan<'py>(&self, args: &Bound<'py, PyTuple>, grid: Option<&Bound<'_, PyAny>>) -> PyResult<Bound<'py, PyDict>> {
        plan::write(args.py(), &self.specialize(args, grid)?.variant().plan)
    }

    /// Finds the fastest plan for this call, which later calls of its size then take. The arrays do not change.
    #[pyo3(signature = (*args, grid, stream = None))]
    fn tune<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        grid: &Bound<'py, PyAny>,
        stream: Option<&Bound<'py, PyAny>>,
    ) -> PyResult<Tuning> {
        let grid = read_grid(grid)?;
        // SAFETY: these are the gathered arrays, each checked against its parameter.
        self.with_args(args, stream, |site, _, values| unsafe { site.tune(args.py(), &self.0, grid, values) })
            .map(Tuning)
    }

    #[getter]
    fn _parameters(&self) -> Vec<Parameter> {
        let kind = |param: &Param| match param {
            Param::Array(array) if array.written => "output",
            Param::Array(_) => "input",
            Param::Scalar(Element::I1) => "bool",
            Param::Scalar(element) if element.is_float() => "float",
            Param::Scalar(_) => "int",
            _ => unreachable!("a parameter is a scalar or an array"),
        };
        let params = self.0.signature().params.iter().enumerate();
        params.map(|(position, param)| (format!("arg{position}"), kind(param), false)).collect()
    }

    fn _to_bytes<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.0.to_bytes())
    }

    #[classmethod]
    fn _from_bytes(class: &Bound<'_, PyType>, bytes: &[u8]) -> PyResult<Self> {
        class.py().detach(|| mgpu::Kernel::from_bytes(bytes)).map(Self).map_err(|error| error.raise(class.py()))
    }

    fn __reduce__<'py>(this: &Bound<'py, Self>) -> PyResult<(Bound<'py, PyAny>, (Bound<'py, PyBytes>,))> {
        Ok((this.get_type().getattr("_from_bytes")?, (this.get()._to_bytes(this.py()),)))
    }

    /// It is immutable, so a copy shares its compiled variants.
    fn __copy__(this: Bound<'_, Self>) -> Bound<'_, Self> {
        this
    }

    fn __deepcopy__<'py>(this: Bound<'py, Self>, _memo: &Bound<'py, PyAny>) -> Bound<'py, Self> {
        this
    }

    fn __repr__(&self) -> String {
        let params: Vec<_> = self.0.signature().params.iter().map(Param::to_string).collect();
        format!("<mgpu.Kernel {}({})>", self.name().escape_debug(), params.join(", "))
    }
}

fn is_written(param: &Param) -> bool {
    matches!(param, Param::Array(array) if array.written)
}

impl Kernel {
    /// JAX writes nothing in place, so another library's array would stay as it is.
    #[cold]
    fn check_for_jax(&self, args: &Bound<'_, PyTuple>) -> PyResult<()> {
        let signature = self.0.signature();
        signature.check_count(args.len()).map_err(|error| ArgumentError::new_err(error.to_string()))?;
        for (position, object) in args.iter().enumerate() {
            if is_written(&signature.params[position]) && !jax::is_jax(&object)? {
                let problem = "is written, but a call that JAX runs returns its results and writes nothing in place: pass a \
                               JAX array or a `jax.ShapeDtypeStruct`";
                return Err(self.refuse(args.py(), position, Refusal::Because(problem.into())));
            }
        }
        Ok(())
    }

    fn specialize(&self, args: &Bound<'_, PyTuple>, grid: Option<&Bound<'_, PyAny>>) -> PyResult<Arc<Specialization>> {
        let (py, grid) = (args.py(), grid.map(read_grid).transpose()?);
        self.with_args(args, None, |site, _, values| {
            let gpu = site.gpu(py)?;
            py.detach(|| call::specialize(&self.0, gpu, grid, values)).map_err(|error| error.raise(py))
        })
    }

    #[cold]
    fn refuse(&self, py: Python<'_>, position: usize, refusal: Refusal) -> PyErr {
        error::refuse(py, refusal, |problem| self.0.signature().refuse(position, problem).to_string())
    }

    /// Reads each argument as its parameter asks.
    #[inline]
    fn with_args<'py, T>(
        &self,
        args: &Bound<'py, PyTuple>,
        stream: Option<&Bound<'py, PyAny>>,
        then: impl FnOnce(Site, &Tensors<'_, '_>, &[Arg<'_>]) -> PyResult<T>,
    ) -> PyResult<T> {
        let (py, signature) = (args.py(), self.0.signature());
        signature.check_count(args.len()).map_err(|error| ArgumentError::new_err(error.to_string()))?;
        let refuse = |position, refusal| self.refuse(py, position, refusal);

        let objects = args.iter_borrowed().enumerate();
        let objects = objects.filter(|&(position, _)| matches!(signature.params[position], Param::Array(_)));
        let modes = torch::bypass_function_modes(py)?;
        let mut arrays = Few::<Array>::new();
        let site = call::gather(py, objects, stream, &mut arrays, refuse)?;

        for array in &mut arrays {
            let Param::Array(param) = &signature.params[array.position] else {
                unreachable!("it was read as an array")
            };
            array.fit(param).map_err(|refusal| refuse(array.position, refusal))?;
        }
        let (mut fitted, mut values) = (arrays.iter(), Few::new());
        for (position, param) in signature.params.iter().enumerate() {
            if let &Param::Scalar(element) = param {
                let scalar = read_scalar(&*args.get_borrowed_item(position)?, element);
                values.push(Arg::Scalar(scalar.map_err(|refusal| refuse(position, refusal))?));
            } else {
                values.push(Arg::Array(fitted.next().expect("one was gathered for each array parameter").as_arg()));
            }
        }
        then(site, &Tensors { args, arrays: &arrays, modes: &modes }, &values)
    }
}

#[inline]
pub fn read_scalar(object: &Bound<'_, PyAny>, element: Element) -> Result<Scalar, Refusal> {
    let is_int = object.is_instance_of::<PyInt>();
    // An array of one element would convert, but wait for its GPU to do so.
    if !is_int && !object.is_instance_of::<PyFloat>() && Producer::of(object)?.is_some() {
        return Err(Refusal::Because("is an array".into()));
    }
    let scalar = if element.is_float() && !is_int {
        read_real(object)?.map(|value| Scalar::from_float(element, value))
    } else {
        let value = object.extract::<i64>().map(i128::from).or_else(|_| object.extract());
        let value = value.or_else(|_| object.extract::<bool>().map(i128::from));
        value.ok().map(|value| Scalar::from_int(element, value))
    };
    match scalar {
        Some(scalar) => scalar.map_err(|error| Refusal::Because(format!("is out of range: {error}"))),
        None if is_int => Err(Refusal::Because("is an integer of more than 128 bits".into())),
        None => {
            let expected = if element.is_float() { "a real number" } else { "an integer" };
            Err(Refusal::Because(format!("is of type `{}`, where {expected} belongs", object.get_type().name()?)))
        }
    }
}

/// `None` for what is no real number.
#[inline]
pub fn read_real(object: &Bound<'_, PyAny>) -> Result<Option<f64>, Refusal> {
    static COMPLEX: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    static REAL: PyOnceLock<Py<PyAny>> = PyOnceLock::new();
    if let Ok(float) = object.cast::<PyFloat>() {
        return Ok(Some(float.value()));
    }
    // NumPy's complex numbers would convert, and lose their imaginary part.
    let py = object.py();
    if object.is_instance(COMPLEX.import(py, "numbers", "Complex")?)?
        && !object.is_instance(REAL.import(py, "numbers", "Real")?)?
    {
        return Ok(None);
    }
    match object.extract::<f64>() {
        // A `longdouble` or a `Decimal` may be finite where an f64 is not.
        Ok(value) if value.is_infinite() && object.ne(value)? => {
            Err(Refusal::Because(format!("is out of range: {object} does not fit f64")))
        }
        value => Ok(value.ok()),
    }
}

#[inline]
pub fn read_grid(grid: &Bound<'_, PyAny>) -> PyResult<Grid> {
    let checked = |extents: &[u64]| Grid::new(extents).map_err(|error| ArgumentError::new_err(error.to_string()));
    if grid.is_exact_instance_of::<PyInt>()
        && let Ok(extent) = grid.extract()
    {
        return checked(&[extent]);
    }
    let mut extents = Few::<u64>::new();
    let mut add = |extent: &Bound<'_, PyAny>| extent.extract().map(|extent| extents.push(extent));
    let read = if let Ok(axes) = grid.cast::<PyTuple>() {
        axes.iter_borrowed().try_for_each(|extent| add(&extent))
    } else if let Ok(axes) = grid.cast::<PyList>() {
        axes.iter().try_for_each(|extent| add(&extent))
    } else {
        add(grid)
    };
    read.map_err(|_| {
        ArgumentError::new_err(format!("the grid is {grid:?}; expected a count of blocks, or a tuple of 1 to 3 counts"))
    })?;
    checked(&extents)
}
