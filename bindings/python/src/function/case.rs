//! One trace of a function: the calls that it holds for, and what such a call launches.

use mgpu::{Arg, Grid, Param};
use pyo3::prelude::*;
use pyo3::types::{PyFloat, PyInt, PyString, PyTuple, PyType};

use super::Given;
use super::formula::Formula;
use super::guards::Guards;
use crate::array::{Array, Refusal};
use crate::call::Few;
use crate::dtype::{self, Dtype};
use crate::error::ArgumentError;
use crate::kernel::{Kernel, read_grid, read_scalar};

/// What an argument must be.
enum Pattern {
    Array(Dtype, usize),
    Scalar(Py<PyType>),
    Constant(Py<PyAny>),
}

pub struct Output {
    pub dtype: Dtype,
    shape: Vec<Formula>,
    pub zeroed: bool,
}

pub struct Case {
    /// The `Traced` of `mgpu/language/_function.py` that this was read from.
    pub traced: Py<PyAny>,
    pub kernel: Py<Kernel>,
    patterns: Vec<Pattern>,
    names: Vec<Py<PyString>>,
    /// The formulas that the trace took for constants, and those that it checked, with their values.
    pins: Vec<(Formula, i64)>,
    pub guards: Guards,
    /// The given arguments that the kernel takes. Its outputs follow them.
    pub operands: Vec<usize>,
    pub outputs: Vec<Output>,
    grid: Option<Vec<Formula>>,
    asks_for_blocks: bool,
    /// Among the kernel's arguments.
    pub returned: Vec<usize>,
    pub returns_tuple: bool,
}

impl Case {
    pub fn read(traced: Bound<'_, PyAny>, given: &Given<'_, '_>) -> PyResult<Self> {
        let (launch, operands) = (traced.getattr("launch")?, traced.getattr("operands")?.extract::<Vec<usize>>()?);
        let pattern = |(position, value): (usize, Bound<'_, PyAny>)| match given.array(position) {
            Some(array) => Pattern::Array((array.element, array.unsigned), array.as_arg().extents.len()),
            None if operands.contains(&position) => Pattern::Scalar(value.get_type().unbind()),
            None => Pattern::Constant(value.unbind()),
        };
        let pin = |pin: PyResult<Bound<'_, PyAny>>| {
            let (formula, value): (Bound<'_, PyAny>, i64) = pin?.extract()?;
            Ok((Formula::read(&formula)?, value))
        };
        let output = |output: PyResult<Bound<'_, PyAny>>| {
            let output = output?;
            let dtype =
                dtype::read(&output.getattr("dtype")?).map_err(|_| ArgumentError::new_err("no array has this type"))?;
            Ok(Output {
                dtype,
                shape: Formula::read_all(&output.getattr("shape")?)?,
                zeroed: output.getattr("zeroed")?.extract()?,
            })
        };
        let grid = launch.getattr("grid")?;
        Ok(Self {
            kernel: traced.getattr("kernel")?.cast_into::<Kernel>()?.unbind(),
            patterns: given.values.iter().enumerate().map(pattern).collect(),
            names: given.names.iter().map(|name| name.clone().unbind()).collect(),
            pins: launch.getattr("pins")?.call_method0("items")?.try_iter()?.map(pin).collect::<PyResult<_>>()?,
            guards: std::mem::take(&mut *traced.getattr("guards")?.cast::<Guards>()?.borrow_mut()),
            outputs: launch.getattr("outputs")?.try_iter()?.map(output).collect::<PyResult<_>>()?,
            grid: (!grid.is_none()).then(|| Formula::read_all(&grid)).transpose()?,
            asks_for_blocks: launch.getattr("asks_for_blocks")?.extract()?,
            returned: traced.getattr("returned")?.extract()?,
            returns_tuple: traced.getattr("returns_tuple")?.extract()?,
            operands,
            traced: traced.unbind(),
        })
    }

    /// Whether the arguments are those of the trace. What it captured may still have changed.
    #[inline]
    pub fn fits(&self, given: &Given<'_, '_>) -> bool {
        let py = given.values.py();
        let mut arrays = given.arrays.iter().peekable();
        let mut fits = |(position, (pattern, value)): (usize, (&Pattern, Borrowed<'_, '_, PyAny>))| match (
            pattern,
            arrays.next_if(|array| array.position == position),
        ) {
            (Pattern::Array(dtype, rank), Some(it)) => {
                (*dtype, *rank) == ((it.element, it.unsigned), it.as_arg().extents.len())
            }
            (Pattern::Scalar(class), None) => class.as_ptr() == value.get_type_ptr().cast(),
            (Pattern::Constant(constant), None) => is_same(constant.bind(py), &value),
            _ => false,
        };
        (self.patterns.len(), self.names.len()) == (given.values.len(), given.names.len())
            && self.names.iter().zip(&given.names).all(|(own, name)| is_same(own.bind(py), name))
            && self.patterns.iter().zip(given.values.iter_borrowed()).enumerate().all(&mut fits)
            && self.pins.iter().all(|(formula, value)| formula.evaluate(given) == Some(*value))
    }

    #[inline]
    pub fn grid(&self, given: &Given<'_, '_>) -> PyResult<Grid> {
        let refuse = |problem| ArgumentError::new_err(format!("`{}` {problem}", self.name()));
        let counts: Few<u64> = match (&self.grid, &given.grid) {
            (Some(grid), None) => self.sizes(grid, given, "the grid")?.into_iter().map(|count| count as u64).collect(),
            (None, Some(grid)) => return read_grid(grid),
            (Some(_), Some(_)) => return Err(refuse("declares its own grid: leave `grid` out")),
            (None, None) if self.asks_for_blocks => {
                return Err(refuse("needs a grid: pass `grid`, or declare it with `grid(...)`"));
            }
            (None, None) => Few::from_slice(&[1]),
        };
        Grid::new(&counts).map_err(|error| ArgumentError::new_err(error.to_string()))
    }

    #[inline]
    pub fn shape(&self, output: &Output, given: &Given<'_, '_>) -> PyResult<Few<i64>> {
        self.sizes(&output.shape, given, "an output")
    }

    #[inline]
    fn sizes(&self, formulas: &[Formula], given: &Given<'_, '_>, what: &str) -> PyResult<Few<i64>> {
        let mut sizes = Few::new();
        for formula in formulas {
            let problem = match formula.evaluate(given) {
                Some(size @ 0..) => {
                    sizes.push(size);
                    continue;
                }
                Some(size) => format!("is {size}"),
                None => "overflows, or is a quotient by zero".into(),
            };
            return Err(ArgumentError::new_err(format!("an extent of {what} of `{}` {problem}", self.name())));
        }
        Ok(sizes)
    }

    fn name(&self) -> impl std::fmt::Display {
        self.kernel.get().0.signature().name.escape_debug()
    }

    /// Notes which of the given `arrays` the kernel writes.
    #[inline]
    pub fn mark(&self, arrays: &mut [Array], refuse: impl Fn(usize, Refusal) -> PyErr) -> PyResult<()> {
        let params = self.kernel.get().0.signature().params.iter();
        let of_arrays = params.filter_map(|param| if let Param::Array(array) = param { Some(array) } else { None });
        arrays
            .iter_mut()
            .zip(of_arrays)
            .try_for_each(|(array, param)| array.fit(param).map_err(|it| refuse(array.position, it)))
    }

    /// The kernel's arguments. `arrays` are those given, and then the outputs.
    #[inline]
    pub fn arguments<'a>(
        &self,
        values: &Bound<'_, PyTuple>,
        arrays: &'a [Array],
        refuse: impl Fn(usize, Refusal) -> PyErr,
    ) -> PyResult<Few<Arg<'a>>> {
        let (mut arrays, mut args) = (arrays.iter(), Few::new());
        for (number, param) in self.kernel.get().0.signature().params.iter().enumerate() {
            args.push(match *param {
                Param::Scalar(element) => {
                    let position = self.operands[number];
                    Arg::Scalar(
                        read_scalar(&*values.get_borrowed_item(position)?, element)
                            .map_err(|it| refuse(position, it))?,
                    )
                }
                _ => Arg::Array(arrays.next().expect("one for each array parameter").as_arg()),
            });
        }
        Ok(args)
    }
}

/// Whether a trace for one constant holds for the other. Python calls 1 and `True` equal, and 0.0 and -0.0.
#[inline]
fn is_same(a: &Bound<'_, PyAny>, b: &Bound<'_, PyAny>) -> bool {
    a.is(b) || a.get_type_ptr() == b.get_type_ptr() && is_equal(a, b)
}

fn is_equal(a: &Bound<'_, PyAny>, b: &Bound<'_, PyAny>) -> bool {
    if let (Ok(a), Ok(b)) = (a.cast::<PyFloat>(), b.cast::<PyFloat>()) {
        a.value().to_bits() == b.value().to_bits()
    } else if let (Ok(a), Ok(b)) = (a.cast::<PyTuple>(), b.cast::<PyTuple>()) {
        a.len() == b.len() && a.iter().zip(b).all(|(a, b)| is_same(&a, &b))
    } else {
        // What the first equality misses, such as the type of a field or a zero's sign, shows in the second.
        let is_plain = a.is_exact_instance_of::<PyInt>() || a.is_exact_instance_of::<PyString>();
        a.eq(b).unwrap_or(false) && (is_plain || a.repr().and_then(|text| text.as_any().eq(b.repr()?)).unwrap_or(false))
    }
}
