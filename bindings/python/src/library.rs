//! The entries of the kernel library, each as a callable object.

use mgpu::ArrayArg;
use mgpu_kernels::{Domain, ENTRIES, MOVERS, Setting};
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyString, PyTuple};

use crate::array::{Array, Refusal};
use crate::call::{self, Few, Site};
use crate::error::{self, ArgumentError, Raise};
use crate::kernel::{Parameter, array_kind};
use crate::torch::{self, Tensors};

// It has no documentation of its own, which would hide that of each entry.
#[pyclass(frozen, module = "mgpu.kernels")]
pub struct Entry(&'static mgpu_kernels::Entry);

#[pyfunction]
pub fn library() -> Vec<(&'static str, Entry)> {
    ENTRIES.iter().map(|&entry| (entry.name(), Entry(entry))).collect()
}

#[pymethods]
impl Entry {
    // With `stream` in the signature, PyO3 would copy the other options into a new dictionary.
    #[pyo3(signature = (*arrays, **options))]
    fn __call__<'py>(&self, arrays: &Bound<'py, PyTuple>, options: Option<&Bound<'py, PyDict>>) -> PyResult<()> {
        self.with_args(arrays, true, options, |site, tensors, args, settings| {
            tensors.check_tracing(|position, refusal| self.refuse(arrays.py(), position, refusal))?;
            tensors.check_gradients(|position, refusal| self.refuse(arrays.py(), position, refusal))?;
            site.run(arrays.py(), tensors, |runner| {
                for launch in self.0.plan(runner.gpu, args, settings)?.launches() {
                    let mut args = Few::new();
                    launch.each_arg().for_each(|arg| args.push(arg));
                    // SAFETY: a plan's views lie within the gathered arrays, and it writes only those declared written.
                    unsafe { runner.run(launch.kernel(), launch.grid(), &args) }?;
                }
                Ok::<_, mgpu_kernels::Error>(())
            })
        })
    }

    /// Compiles and loads the variants that a call with these arguments runs, so that the call does not wait.
    #[pyo3(signature = (*arrays, **options))]
    fn load<'py>(&self, arrays: &Bound<'py, PyTuple>, options: Option<&Bound<'py, PyDict>>) -> PyResult<()> {
        let py = arrays.py();
        self.with_args(arrays, false, options, |site, _, args, settings| {
            let gpu = site.gpu(py)?;
            let load = || -> Result<(), mgpu_kernels::Error> {
                let plan = self.0.plan(gpu, args, settings)?;
                let mut launches = plan.launches().iter();
                Ok(launches.try_for_each(|it| call::load(it.kernel(), gpu, Some(it.grid()), &it.args()))?)
            };
            py.detach(load).map_err(|error| error.raise(py))
        })
    }

    #[getter]
    fn __doc__(&self) -> String {
        let options = self.0.options().map(|spec| format!("\n{}: {} ({})", spec.name, spec.summary, spec.domain));
        format!("{}\n\n{}\n{}", self.signature(), self.0.summary(), options.collect::<String>())
    }

    #[getter]
    fn _parameters(&self) -> Vec<Parameter> {
        let kind = |domain| match domain {
            Domain::Integers(..) => "int",
            Domain::Names(_) => "str",
            _ => "float",
        };
        let arrays = self.0.arrays().iter().map(|spec| (spec.name.into(), array_kind(spec.written), spec.optional));
        arrays.chain(self.0.options().map(|spec| (spec.name.into(), kind(spec.domain), true))).collect()
    }

    fn __repr__(&self) -> String {
        format!("<mgpu.kernels.{}>", self.signature())
    }
}

impl Entry {
    #[inline]
    fn with_args<'py>(
        &self,
        arrays: &Bound<'py, PyTuple>,
        launches: bool,
        options: Option<&Bound<'py, PyDict>>,
        then: impl FnOnce(Site, &Tensors<'_, '_>, &[ArrayArg<'_>], &[(&str, Setting<'_>)]) -> PyResult<()>,
    ) -> PyResult<()> {
        let (py, specs) = (arrays.py(), self.0.arrays());
        let refuse = |position, refusal| self.refuse(py, position, refusal);
        let (mut given, mut settings, mut stream) = (Few::new(), Few::new(), None);
        if let Some(options) = options {
            options.iter().for_each(|option| given.push(option));
        }
        for (option, value) in given.iter().filter(|(_, value)| !value.is_none()) {
            match option.cast::<PyString>()?.to_str()? {
                "stream" if launches => stream = Some(value),
                option => settings.push(self.setting(option, value)?),
            }
        }

        let modes = torch::bypass_function_modes(py)?;
        let mut gathered = Few::<Array>::new();
        let site = call::gather(py, arrays.iter_borrowed().enumerate(), stream, &mut gathered, refuse)?;
        for (position, spec) in specs.iter().enumerate().take(gathered.len()) {
            let checked = gathered[position].set_written(spec.written);
            let checked = checked.and_then(|()| self.check_sign(&gathered[position], &gathered));
            checked.map_err(|refusal| refuse(position, refusal))?;
        }
        let mut args = Few::new();
        gathered.iter().for_each(|array| args.push(array.as_arg()));
        let tensors = Tensors { args: arrays, arrays: &gathered, modes: &modes };
        for (option, value) in given.iter().filter(|_| launches) {
            if let Some(problem) = tensors.objection_to(value)? {
                return Err(ArgumentError::new_err(format!("{}: `{option}` {problem}", self.0.name())));
            }
        }
        then(site, &tensors, &args, &settings)
    }

    #[cold]
    fn refuse(&self, py: Python<'_>, position: usize, refusal: Refusal) -> PyErr {
        let name = self.0.name();
        error::refuse(py, refusal, |problem| match self.0.arrays().get(position) {
            Some(spec) => format!("{name}: `{}` {problem}", spec.name),
            None => format!("{name}: argument {position} {problem}"),
        })
    }

    fn signature(&self) -> String {
        let arrays: Vec<_> = self.0.arrays().iter().map(|spec| spec.name).collect();
        format!("{}({}, *, stream=None, **options)", self.0.name(), arrays.join(", "))
    }

    /// The library reads integers as signed, so unsigned ones may only be moved to an output of their own type.
    fn check_sign(&self, array: &Array, all: &[Array]) -> Result<(), Refusal> {
        let is_moved = || {
            let mut ends = all.first().into_iter().chain(all.last());
            MOVERS.contains(&self.0.name()) && ends.all(|end| end.unsigned && end.element == array.element)
        };
        if array.unsigned && !is_moved() {
            let problem = "is unsigned, and the library computes with signed integers: view it as those if they fit";
            return Err(Refusal::Because(problem.into()));
        }
        Ok(())
    }

    fn setting<'a>(&self, option: &'a str, value: &'a Bound<'_, PyAny>) -> PyResult<(&'a str, Setting<'a>)> {
        let setting = match value.cast::<PyString>() {
            Ok(name) => name.to_str().map(Setting::Name),
            Err(_) if value.is_instance_of::<PyFloat>() => value.extract().map(Setting::Float),
            Err(_) => value.extract().map(Setting::Integer).or_else(|_| value.extract().map(Setting::Float)),
        };
        let name = self.0.name();
        let refuse =
            |_| ArgumentError::new_err(format!("{name}: `{option}` is {value:?}; expected a number or a name"));
        Ok((option, setting.map_err(refuse)?))
    }
}

impl Raise for mgpu_kernels::Error {
    fn raise(self, py: Python<'_>) -> PyErr {
        match self {
            Self::Kernel(error) => error.raise(py),
            other => ArgumentError::new_err(other.to_string()),
        }
    }
}
