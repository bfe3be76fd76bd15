//! The arguments of a call of an entry, sorted into its arrays, its options and the stream.

use mgpu::{Element, Scalar};
use mgpu_kernels::{Entry, Form, Output, Setting};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyDict, PyFloat, PyInt, PyString, PyTuple};

use crate::array::Refusal;
use crate::call::Few;
use crate::dtype::{self, Dtype};
use crate::error::{self, ArgumentError, Raise};
use crate::jax;
use crate::kernel::read_real;
use crate::producer::Producer;

pub struct Arguments<'py> {
    pub entry: &'static Entry,
    /// In the order of the entry's arrays, with `None` for one that is left out. Those at the end may be missing.
    pub operands: Bound<'py, PyTuple>,
    /// Those that are not `None`, but for `dtype`.
    pub options: Few<(Bound<'py, PyString>, Bound<'py, PyAny>)>,
    pub dtype: Option<Dtype>,
    pub stream: Option<Bound<'py, PyAny>>,
}

impl<'py> Arguments<'py> {
    #[inline]
    pub fn sort(
        entry: &'static Entry,
        args: &Bound<'py, PyTuple>,
        keywords: Option<&Bound<'py, PyDict>>,
    ) -> PyResult<Self> {
        let mut sorted = Self { entry, operands: args.clone(), options: Few::new(), dtype: None, stream: None };
        let mut named = Few::new();
        for (keyword, value) in keywords.into_iter().flatten().filter(|(_, value)| !value.is_none()) {
            let keyword = keyword.cast_into::<PyString>()?;
            match keyword.to_str()? {
                "stream" => sorted.stream = Some(value),
                "dtype" => sorted.dtype = Some(sorted.read_dtype(&value)?),
                name => match entry.arrays().iter().position(|spec| spec.name == name) {
                    Some(position) => named.push((position, value)),
                    None => sorted.options.push((keyword, value)),
                },
            }
        }
        if !named.is_empty() {
            let mut operands: Few<_> = args.iter().collect();
            operands.resize(operands.len().max(entry.arrays().len()), args.py().None().into_bound(args.py()));
            for (position, value) in named {
                if !std::mem::replace(&mut operands[position], value).is_none() {
                    return Err(sorted.refuse(position, Refusal::Because("is given by position and by name".into())));
                }
            }
            sorted.operands = PyTuple::new(args.py(), operands)?;
        }
        Ok(sorted)
    }

    fn read_dtype(&self, value: &Bound<'_, PyAny>) -> PyResult<Dtype> {
        let name = self.entry.name();
        dtype::read(value).map_err(|_| {
            let known = dtype::ALL.map(|(name, _)| name).join(", ");
            ArgumentError::new_err(format!("{name}: `dtype` is {value:?}; expected one of {known}"))
        })
    }

    #[inline]
    pub fn py(&self) -> Python<'py> {
        self.operands.py()
    }

    /// The operands that are not left out, each with its position.
    #[inline]
    pub fn given(&self) -> impl Iterator<Item = (usize, Borrowed<'_, 'py, PyAny>)> {
        self.operands.iter_borrowed().enumerate().filter(|(_, object)| !object.is_none())
    }

    #[cold]
    pub fn refuse(&self, position: usize, refusal: Refusal) -> PyErr {
        let name = self.entry.name();
        error::refuse(self.py(), refusal, |problem| match self.entry.arrays().get(position) {
            Some(spec) => format!("{name}: `{}` {problem}", spec.name),
            None => format!("{name}: argument {position} {problem}"),
        })
    }

    #[inline]
    pub fn settings(&self) -> PyResult<Few<(&str, Setting<'_>)>> {
        let mut settings = Few::new();
        for (option, value) in &self.options {
            settings.push((option.to_str()?, self.setting(option, value)?));
        }
        settings.extend(self.dtype.map(|(element, _)| ("dtype", element.name().into())));
        Ok(settings)
    }

    fn setting<'a>(&self, option: &Bound<'_, PyString>, value: &'a Bound<'_, PyAny>) -> PyResult<Setting<'a>> {
        if let Ok(name) = value.cast::<PyString>() {
            return name.to_str().map(Setting::Name);
        }
        match read_number(value) {
            Ok(Some(number)) if number.element().is_float() => Ok(Setting::Float(number.to_f64())),
            Ok(Some(number)) => Ok(Setting::Integer(number.bits().cast_signed())),
            _ => {
                let name = self.entry.name();
                Err(ArgumentError::new_err(format!("{name}: `{option}` is {value:?}; expected a number or a name")))
            }
        }
    }

    /// The operand at `position`, if it is a number where one may stand.
    #[inline]
    pub fn number(&self, position: usize, object: &Bound<'_, PyAny>) -> PyResult<Option<Scalar>> {
        let takes_number = self.entry.arrays().get(position).is_some_and(|spec| spec.takes_number);
        if !takes_number || Producer::of(object)?.is_some() {
            return Ok(None);
        }
        read_number(object).map_err(|refusal| self.refuse(position, refusal))
    }

    /// The dtype of an output, where the first array has the dtype `first`. Unsigned integers that are moved stay so.
    #[inline]
    pub fn dtype_of(&self, output: &Output, first: Option<Dtype>) -> Dtype {
        let is_unsigned = |(element, unsigned): Dtype| unsigned && element == output.element;
        (output.element, self.dtype.or(first).is_some_and(is_unsigned))
    }

    /// The library reads integers as signed, so unsigned ones may only be moved to an output of their own type.
    /// `dtype` gives that of the array at a position.
    #[inline]
    pub fn check_signs(&self, dtype: impl Fn(usize) -> Option<Dtype>) -> PyResult<()> {
        let count = self.entry.arrays().len();
        let is_moved = |position| {
            let is_end = position == 0 || position == count - 1;
            is_end && mgpu_kernels::MOVERS.contains(&self.entry.name()) && dtype(0) == dtype(count - 1)
        };
        let is_unsigned = |position| dtype(position).is_some_and(|(_, unsigned)| unsigned);
        (0..count).find(|&position| is_unsigned(position) && !is_moved(position)).map_or(Ok(()), |position| {
            let problem = "is unsigned, and the library computes with signed integers: view it as those if they fit";
            Err(self.refuse(position, Refusal::Because(problem.into())))
        })
    }

    /// The outputs that are left out, with their dtypes, where arrays have no more than a `shape` and a `dtype`.
    pub fn abstract_outputs(&self) -> PyResult<Vec<(Output, Dtype)>> {
        let (py, count) = (self.py(), self.operands.len().max(self.entry.arrays().len()));
        let (mut forms, mut dtypes) = (vec![None; self.operands.len()], vec![None; count]);
        for (position, object) in self.given() {
            // NumPy's scalars have both attributes, and a tracer's symbolic numbers have neither.
            let shape = object.getattr_opt(intern!(py, "shape"))?;
            let (Some(shape), None) = (shape, self.number_with_shape(position, &object)?) else {
                forms[position] = Some(Form::NUMBER);
                continue;
            };
            let dtype = dtype::read(&object.getattr(intern!(py, "dtype"))?);
            dtypes[position] = Some(dtype.map_err(|refusal| self.refuse(position, refusal))?);
            forms[position] = Some(Form { element: dtypes[position].map(|(element, _)| element), rank: shape.len()? });
        }
        let outputs = self.entry.outputs(&forms, &self.settings()?).map_err(|error| error.raise(py))?;
        let outputs: Vec<_> = outputs.into_iter().map(|it| (it.clone(), self.dtype_of(&it, dtypes[0]))).collect();
        outputs.iter().for_each(|(output, dtype)| dtypes[output.position] = Some(*dtype));
        self.check_signs(|position| dtypes[position]).map(|()| outputs)
    }

    fn number_with_shape(&self, position: usize, object: &Bound<'_, PyAny>) -> PyResult<Option<Scalar>> {
        if object.hasattr(intern!(self.py(), "__float__"))? { self.number(position, object) } else { Ok(None) }
    }

    /// Whether JAX takes the call: it has an array of JAX's, and no output for a direct launch to write.
    #[inline]
    pub fn is_for_jax(&self) -> PyResult<bool> {
        let (mut has_jax, mut has_written) = (false, false);
        for (position, object) in self.given() {
            let written = self.entry.arrays().get(position).is_some_and(|spec| spec.written);
            let is_jax = jax::is_jax(&object)?;
            if written && is_jax {
                return Err(self.refuse(position, Refusal::Because(jax::IMMUTABLE.into())));
            }
            (has_jax, has_written) = (has_jax || is_jax, has_written || written);
        }
        Ok(has_jax && !has_written)
    }

    /// An operand for each of the entry's arrays, and all the options as Python's own numbers and strings.
    pub fn normalized(&self) -> PyResult<(Bound<'py, PyTuple>, Bound<'py, PyDict>)> {
        let (py, outputs) = (self.py(), self.abstract_outputs()?);
        let mut operands = vec![py.None().into_bound(py); self.entry.arrays().len()];
        for (position, object) in self.given() {
            operands[position] = match self.number(position, &object)? {
                Some(number) if number.element() == Element::F64 => number.to_f64().into_pyobject(py)?.into_any(),
                Some(number) => number.bits().cast_signed().into_pyobject(py)?.into_any(),
                None => object.to_owned(),
            };
        }
        let options = PyDict::new(py);
        for (option, setting) in self.settings()? {
            match setting {
                Setting::Integer(number) => options.set_item(option, number),
                Setting::Float(number) => options.set_item(option, number),
                Setting::Name(name) => options.set_item(option, name),
                _ => unreachable!("no other is read"),
            }?;
        }
        self.dtype.iter().try_for_each(|&dtype| options.set_item("dtype", dtype::name(dtype)))?;
        outputs.iter().filter_map(|(output, _)| output.clear).try_for_each(|option| options.set_item(option, 1))?;
        Ok((PyTuple::new(py, operands)?, options))
    }
}

/// An `i64` or an `f64`, or `None` for what is no real number.
#[inline]
fn read_number(object: &Bound<'_, PyAny>) -> Result<Option<Scalar>, Refusal> {
    if !object.is_instance_of::<PyFloat>() {
        if let Ok(integer) = object.extract::<i64>() {
            return Ok(Some(integer.into()));
        }
        if let (false, Ok(truth)) = (object.is_instance_of::<PyInt>(), object.extract::<bool>()) {
            return Ok(Some(i64::from(truth).into()));
        }
    }
    Ok(read_real(object)?.map(Scalar::from))
}
