//! The entries of the kernel library, each as a callable object.

use mgpu::{Arg, Gpu, Scalar};
use mgpu_kernels::{ArraySpec, Domain, ENTRIES, Form, Launch, Prepared, Setting};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyTuple};

use crate::allocate::{self, Allocator};
use crate::arguments::Arguments;
use crate::array::{Array, Device, Refusal};
use crate::call::{self, Few, Site};
use crate::dtype::{self, Dtype};
use crate::error::{self, ArgumentError, Raise};
use crate::kernel::Parameter;
use crate::torch::{self, Tensors};
use crate::{jax, tracers};

/// Where the outputs are taken to lie that a call without a launch leaves out, each at a multiple of this.
const IMAGINARY_SPACING: u64 = 1 << 58;

/// The option that every entry has, and that PyTorch's own switch sets.
const DETERMINISTIC: &str = "deterministic";

/// The name, shape and dtype of an output.
type Outline<'py> = (&'static str, Bound<'py, PyTuple>, Option<&'static str>);

// It has no documentation of its own, which would hide that of each entry.
#[pyclass(frozen, weakref, module = "mgpu.kernels")]
pub struct Entry(&'static mgpu_kernels::Entry);

#[pyfunction]
pub fn library() -> Vec<(&'static str, Entry)> {
    ENTRIES.iter().map(|&entry| (entry.name(), Entry(entry))).collect()
}

#[pymethods]
impl Entry {
    // With `stream` in the signature, PyO3 would copy the other options into a new dictionary.
    #[pyo3(signature = (*args, **keywords))]
    fn __call__<'py>(
        this: &Bound<'py, Self>,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyAny>> {
        let arguments = Arguments::sort(this.get().0, args, keywords)?;
        if arguments.is_for_jax()? {
            let (module, (operands, options)) =
                (jax::module(args.py(), arguments.stream.as_ref())?, arguments.normalized()?);
            return module.call_method1("call_entry", (this, operands, options));
        }
        launch(&arguments).or_else(|refusal| tracers::hand_over(this, args, keywords, refusal))
    }

    /// Compiles and loads the variants that a call with these arguments runs, so that the call does not wait.
    #[pyo3(signature = (*args, **keywords))]
    fn load<'py>(&self, args: &Bound<'py, PyTuple>, keywords: Option<&Bound<'py, PyDict>>) -> PyResult<()> {
        self.each_launch(args, keywords, |gpu, it| call::load(it.kernel(), gpu, Some(it.grid()), &it.args())).map(drop)
    }

    /// What the compiler chose for the kernels that a call with these arguments launches, and why.
    #[pyo3(signature = (*args, **keywords))]
    fn remarks<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Bound<'py, PyTuple>> {
        let found = self.each_launch(args, keywords, |gpu, it| {
            Ok(call::specialize(it.kernel(), gpu, Some(it.grid()), &it.args())?.remarks().to_vec())
        });
        error::diagnostics(args.py(), &found?.concat())
    }

    /// The name, shape and dtype of each output that a call leaves out. Arrays need only a `shape` and a `dtype`.
    #[pyo3(signature = (*args, **keywords))]
    fn _outputs<'py>(
        &self,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Vec<Outline<'py>>> {
        let (py, arguments) = (args.py(), Arguments::sort(self.0, args, keywords)?);
        let extent = |array, axis| arguments.operands.get_item(array)?.getattr(intern!(py, "shape"))?.get_item(axis);
        let outputs = arguments.abstract_outputs()?.into_iter().map(|(output, dtype)| {
            let shape = output.shape().iter().map(|it| it.resolve(extent, |extent| extent.eq(1)));
            let shape = PyTuple::new(py, shape.collect::<PyResult<Vec<_>>>()?)?;
            Ok((self.0.arrays()[output.position].name, shape, dtype::name(dtype)))
        });
        outputs.collect()
    }

    #[getter]
    fn _parameters(&self) -> Vec<Parameter> {
        let array_kind = |spec: &ArraySpec| match spec {
            ArraySpec { is_scratch: true, .. } => "workspace",
            ArraySpec { written: true, .. } => "output",
            ArraySpec { takes_number: true, .. } => "operand",
            _ => "input",
        };
        let option_kind = |domain| match domain {
            Domain::Integers(0, 1) => "bool",
            Domain::Integers(..) => "int",
            Domain::Names(_) | Domain::Formula => "str",
            Domain::Elements => "dtype",
            _ => "float",
        };
        let arrays = self.0.arrays().iter().map(|spec| (spec.name.into(), array_kind(spec), spec.optional));
        arrays.chain(self.0.options().map(|spec| (spec.name.into(), option_kind(spec.domain), true))).collect()
    }

    /// The names that each option takes, of those that take names.
    #[getter]
    fn _choices(&self) -> Vec<(&'static str, &'static [&'static str])> {
        let names = self.0.options().map(|spec| if let Domain::Names(names) = spec.domain { names } else { &[] });
        self.0.options().map(|spec| spec.name).zip(names).filter(|(_, names)| !names.is_empty()).collect()
    }

    #[getter]
    fn __name__(&self) -> &'static str {
        self.0.name()
    }

    #[getter]
    fn __signature__<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        this.py().import("mgpu._signatures")?.call_method1("signature", (this,))
    }

    #[getter]
    fn __doc__(&self) -> String {
        let options = self.0.options().map(|spec| format!("\n{}: {} ({})", spec.name, spec.summary, spec.domain));
        format!("{}\n\n{}\n{}", self.outline(), self.0.summary(), options.collect::<String>())
    }

    /// See [`tracers::stand_in`].
    #[classattr]
    #[pyo3(name = "__script_if_tracing_wrapper")]
    const HAS_STAND_IN: bool = true;

    #[getter(__original_fn)]
    fn stand_in<'py>(this: &Bound<'py, Self>) -> PyResult<Bound<'py, PyAny>> {
        tracers::stand_in(this)
    }

    /// Its name in `mgpu.kernels`, by which it is pickled. A copy is the entry itself.
    fn __reduce__(&self) -> &'static str {
        self.0.name()
    }

    fn __repr__(&self) -> String {
        format!("<mgpu.kernels.{}>", self.outline())
    }
}

impl Entry {
    fn outline(&self) -> String {
        let array =
            |spec: &ArraySpec| format!("{}{}", spec.name, if spec.optional || spec.written { "=None" } else { "" });
        let arrays: Vec<_> = self.0.arrays().iter().map(array).collect();
        format!("{}({}, *, stream=None, **options)", self.0.name(), arrays.join(", "))
    }

    /// Gives `visit` each launch of a call, for which nothing is allocated.
    fn each_launch<'py, T: Send>(
        &self,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
        visit: impl Fn(Option<&'static Gpu>, &Launch) -> Result<T, mgpu::Error> + Sync,
    ) -> PyResult<Vec<T>> {
        let (py, arguments) = (args.py(), Arguments::sort(self.0, args, keywords)?);
        let (mut operands, mut settings) = (Operands::default(), arguments.settings()?);
        let _modes = torch::bypass_function_modes(py)?;
        let site = operands.gather(&arguments)?;
        operands.complete(&arguments, &mut settings, |position, dtype, extents| {
            let address = (position as u64 + 1) * IMAGINARY_SPACING;
            let array = Array::new(dtype, site.device(), address, extents.len());
            let mut array = array.map_err(|refusal| arguments.refuse(position, refusal))?;
            array.layout_mut().0.copy_from_slice(extents);
            array.layout_mut().1.copy_from_slice(&allocate::dense_strides(extents));
            Ok(array)
        })?;
        let (gpu, args, entry) = (site.gpu(py)?, operands.args(), self.0);
        let visit_all = || -> Result<_, mgpu_kernels::Error> {
            let plan = entry.prepare(gpu, &args, &settings)?.with_scratch(IMAGINARY_SPACING / 2);
            Ok(plan.launches().iter().map(|launch| visit(gpu, launch)).collect::<Result<_, _>>()?)
        };
        py.detach(visit_all).map_err(|error| error.raise(py))
    }
}

/// The arrays and numbers of a call.
#[derive(Default)]
struct Operands {
    arrays: Few<Array>,
    numbers: Few<(usize, Scalar)>,
    /// One past the last position.
    count: usize,
}

impl Operands {
    #[inline]
    fn gather(&mut self, arguments: &Arguments<'_>) -> PyResult<Site> {
        let (specs, refuse) = (arguments.entry.arrays(), |position, refusal| arguments.refuse(position, refusal));
        for (position, object) in arguments.given() {
            self.numbers.extend(arguments.number(position, &object)?.map(|number| (position, number)));
        }
        let objects = arguments.given().filter(|(position, _)| self.numbers.iter().all(|(at, _)| at != position));
        let site = call::gather(arguments.py(), objects, arguments.stream.as_ref(), &mut self.arrays, refuse)?;
        for array in &mut self.arrays {
            let written = specs.get(array.position).is_some_and(|spec| spec.written);
            array.set_written(written).map_err(|refusal| refuse(array.position, refusal))?;
        }
        self.count = arguments.operands.len();
        Ok(site)
    }

    #[inline]
    fn dtype(&self, position: usize) -> Option<Dtype> {
        self.arrays.iter().find(|array| array.position == position).map(|array| (array.element, array.unsigned))
    }

    #[inline]
    fn args(&self) -> Few<Option<Arg<'_>>> {
        let mut args = Few::from_elem(None, self.count);
        self.arrays.iter().for_each(|array| args[array.position] = Some(array.as_arg().into()));
        self.numbers.iter().for_each(|&(position, number)| args[position] = Some(number.into()));
        args
    }

    /// Adds the outputs that are left out, as `make` gives them, and the options that those and PyTorch need.
    #[inline]
    fn complete(
        &mut self,
        arguments: &Arguments<'_>,
        settings: &mut Few<(&str, Setting<'_>)>,
        mut make: impl FnMut(usize, Dtype, &[i64]) -> PyResult<Array>,
    ) -> PyResult<()> {
        let entry = arguments.entry;
        if torch::wants_determinism(arguments.py(), &self.arrays)? && settings.iter().all(|it| it.0 != DETERMINISTIC) {
            settings.push((DETERMINISTIC, 1.into()));
        }
        let is_missing = |(position, spec): (usize, &ArraySpec)| spec.is_output() && self.dtype(position).is_none();
        if entry.arrays().iter().enumerate().any(is_missing) {
            let args = self.args();
            let forms: Few<_> = args.iter().map(|arg| arg.as_ref().map(Form::of)).collect();
            drop(args);
            for output in &entry.outputs(&forms, settings).map_err(|error| error.raise(arguments.py()))? {
                let extents = output.extents(&self.args());
                let mut array = make(output.position, arguments.dtype_of(output, self.dtype(0)), &extents)?;
                (array.position, self.count) = (output.position, self.count.max(output.position + 1));
                self.arrays.push(array);
                settings.extend(output.clear.map(|option| (option, 1.into())));
            }
        }
        if self.arrays.iter().any(|array| array.unsigned) { arguments.check_signs(|at| self.dtype(at)) } else { Ok(()) }
    }
}

/// Runs a call, and gives its output, or a tuple of several.
#[inline]
fn launch<'py>(arguments: &Arguments<'py>) -> PyResult<Bound<'py, PyAny>> {
    let (py, entry, refuse) =
        (arguments.py(), arguments.entry, |position, refusal| arguments.refuse(position, refusal));
    let (mut operands, mut settings) = (Operands::default(), arguments.settings()?);
    let modes = torch::bypass_function_modes(py)?;
    let site = operands.gather(arguments)?;
    let allocator = || Allocator::of(py, arguments.given().map(|(_, object)| object), &site);

    let is_output = |position: usize| entry.arrays().get(position).is_some_and(ArraySpec::is_output);
    let mut outputs = Few::new();
    outputs.extend(arguments.given().filter(|&(at, _)| is_output(at)).map(|(at, object)| (at, object.to_owned())));
    operands.complete(arguments, &mut settings, |position, dtype, extents| {
        let no_library = || refuse(position, Refusal::Because(format!("{}: pass it", allocate::NO_LIBRARY)));
        let (object, array) = allocator()?.ok_or_else(no_library)?.empty(py, dtype, extents)?;
        outputs.insert(outputs.partition_point(|&(earlier, _)| earlier < position), (position, object));
        Ok(array)
    })?;

    let tensors = Tensors { args: &arguments.operands, arrays: &operands.arrays, modes: &modes };
    for (option, value) in &arguments.options {
        if let Some(problem) = tensors.objection_to(value)? {
            return Err(ArgumentError::new_err(format!("{}: `{option}` {problem}", entry.name())));
        }
    }
    tensors.check_tracing(refuse)?;
    tensors.check_gradients(refuse)?;

    let (args, gpu) = (operands.args(), site.gpu(py)?);
    let prepare = || entry.prepare(gpu, &args, &settings);
    // The array library's own pool has the scratch space, which is then no memory that it cannot see or reclaim.
    let (mut early, mut _scratch) = (None::<Prepared>, None);
    if site.device() != Device::Host && entry.arrays().last().is_some_and(|spec| spec.is_scratch) {
        let mut prepared = py.detach(prepare).map_err(|error| error.raise(py))?;
        if let Some(scratch) = prepared.scratch()
            && let Some(allocator) = allocator()?
        {
            let (object, array) = allocator.empty(py, (scratch.element, false), &[scratch.length])?;
            prepared.place_scratch(array.address);
            _scratch = Some(object);
        }
        early = Some(prepared);
    }
    site.run(py, &tensors, |runner| {
        early.map_or_else(prepare, Ok)?.run(runner.place(), |launch| {
            let mut args = Few::new();
            launch.each_arg().for_each(|arg| args.push(arg));
            // SAFETY: a plan's views lie within the call's arrays and its scratch, and it writes only those declared written.
            unsafe { runner.run(launch.kernel(), launch.grid(), &args) }
        })
    })?;
    match &outputs[..] {
        [(_, only)] => Ok(only.clone()),
        several => PyTuple::new(py, several.iter().map(|(_, object)| object)).map(Bound::into_any),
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
