//! Makes a kernel's arguments from the values of `--arg`.

use std::path::{Path, PathBuf};

use mgpu::artifact::{ArrayParam, BindError};
use mgpu::formats::array_file;
use mgpu::{Array, ArrayArg, Element, Error, Param, Scalar, Signature, Value};

pub struct Arguments {
    pub values: Vec<Value>,
    /// For each, whether it came as unsigned integers, and so is shown and saved as them.
    pub unsigned: Vec<bool>,
}

impl Arguments {
    pub fn read(signature: &Signature, given: &[PathBuf]) -> Result<Self, BindError> {
        signature.check_count(given.len())?;
        let read = |(position, (param, given)): (usize, (&Param, &PathBuf))| {
            let argument = Argument { signature, position, given };
            match param {
                Param::Scalar(element) => Ok((Value::Scalar(argument.scalar(*element)?), false)),
                Param::Array(param) => argument.array(param).map(|(array, unsigned)| (Value::Array(array), unsigned)),
                _ => unreachable!("a parameter is a scalar or an array"),
            }
        };
        let (values, unsigned) = signature.params.iter().zip(given).enumerate().map(read).collect::<Result<_, _>>()?;
        Ok(Self { values, unsigned })
    }
}

struct Argument<'a> {
    signature: &'a Signature,
    position: usize,
    given: &'a Path,
}

impl Argument<'_> {
    fn refuse(&self, problem: impl std::fmt::Display) -> BindError {
        self.signature.refuse(self.position, format_args!("({}): {problem}", self.given.display()))
    }

    fn scalar(&self, element: Element) -> Result<Scalar, BindError> {
        if !array_file::is_named(self.given) {
            return Scalar::parse(element, &self.given.to_string_lossy()).map_err(|error| self.refuse(error));
        }
        let file = array_file::read(self.given, element).map_err(|problem| self.refuse(problem))?;
        if !file.extents.is_empty() {
            return Err(self.refuse("it is an array; expected a number, or a file of rank 0"));
        }
        Ok(Scalar::from_bits(element, file.bytes.iter().rfold(0, |bits, &byte| bits << 8 | u64::from(byte))))
    }

    fn array(&self, param: &ArrayParam) -> Result<(Array, bool), BindError> {
        let text = self.given.to_string_lossy();
        let (name, shape) = text.split_once(':').map_or((&*text, None), |(name, shape)| (name, Some(shape)));
        if let Some(pattern) = Pattern::named(name) {
            let array = self.place(param, &self.extents(param, name, shape)?)?;
            pattern.fill(&array, self.position as u64).map_err(|error| self.refuse(error))?;
            return Ok((array, false));
        }
        if text.parse::<f64>().is_ok() && !self.given.exists() {
            return Err(self.refuse("it is a number; expected a .npy or .safetensors file, or zeros, count or random"));
        }
        let file = array_file::read(self.given, param.element).map_err(|problem| self.refuse(problem))?;
        let array = self.place(param, &file.extents)?;
        array.set_bytes(&file.bytes).map_err(|error| self.refuse(error))?;

        let layout =
            ArrayArg { element: param.element, address: 1 << 63, extents: array.extents(), strides: array.strides() };
        // A written array that overlaps itself is refused at the launch, whatever it holds.
        let may_conflict = !param.written && layout.overlaps_itself() != Some(false);
        if may_conflict && array.to_bytes().map_err(|error| self.refuse(error))? != file.bytes {
            let strides = array.strides();
            return Err(
                self.refuse(format_args!("with strides {strides:?} some positions overlap, but their values differ"))
            );
        }
        Ok((array, file.unsigned))
    }

    fn place(&self, param: &ArrayParam, extents: &[i64]) -> Result<Array, BindError> {
        self.signature.check_array(self.position, param.element, extents)?;
        Array::for_param(param, extents).map_err(|error| self.refuse(error))
    }

    /// The shape of a generated array: the one given, or else the type's.
    fn extents(&self, param: &ArrayParam, name: &str, shape: Option<&str>) -> Result<Vec<i64>, BindError> {
        let extents: Option<_> = match shape {
            Some(shape) => shape.split('x').map(|extent| extent.parse().ok()).collect(),
            None => param.extents.iter().copied().collect(),
        };
        extents.ok_or_else(|| {
            let example: Vec<_> = param.extents.iter().map(|extent| extent.unwrap_or(1024).to_string()).collect();
            let colon = if example.is_empty() { "" } else { ":" };
            self.refuse(format_args!("expected the whole shape, as in {name}{colon}{}", example.join("x")))
        })
    }
}

#[derive(Clone, Copy)]
enum Pattern {
    Zeros,
    /// 0, 1, 2 and so on in row-major order, wrapped or rounded to the type.
    Count,
    /// Integers over their whole range, and floats from -1 to 1; the same on every run.
    Random,
}

impl Pattern {
    fn named(name: &str) -> Option<Self> {
        match name {
            "zeros" => Some(Self::Zeros),
            "count" => Some(Self::Count),
            "random" => Some(Self::Random),
            _ => None,
        }
    }

    fn fill(self, array: &Array, seed: u64) -> Result<(), Error> {
        let (element, mut random) = (array.element(), fastrand::Rng::with_seed(seed));
        let value = |bits: u64, float: f64| match element.is_float() {
            true => Scalar::rounded(element, float),
            false => Scalar::from_bits(element, bits),
        };
        match self {
            Self::Zeros => Ok(()),
            Self::Count => array.fill(|number| value(number, number as f64)),
            Self::Random => array.fill(|_| {
                let bits = random.u64(..);
                value(bits, bits as i64 as f64 / i64::MAX as f64)
            }),
        }
    }
}
