//! What a custom call does, as its attribute `call` says in JSON, and the launches that it comes to on given buffers.

use std::collections::BTreeMap;

use mgpu::{Arg, Element, Gpu, Grid, Kernel, Param, Scalar};
use mgpu_kernels::{Entry, Error, Scratch, Setting};
use serde::Deserialize;
use serde_json::Value;

use super::api::Buffer;
use super::dtype;
use crate::array::{Array, Device, Refusal};
use crate::call::Few;

/// Programs that JAX has exported or cached hold this, so it may only gain fields that have defaults.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Description {
    callee: Name,
    /// `None` for an array that an entry goes without.
    arguments: Vec<Option<Argument>>,
    profiled: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Name {
    /// The digest is that of the attribute `kernel`.
    Kernel {
        digest: String,
        grid: Vec<u64>,
    },
    Entry {
        name: String,
        options: BTreeMap<String, Value>,
    },
}

/// A `buffer` counts the operands, then the results.
#[derive(Deserialize)]
#[serde(rename_all = "snake_case")]
enum Argument {
    Array {
        buffer: usize,
        view: Option<View>,
    },
    Number {
        dtype: String,
        bits: u64,
    },
    /// A number whose bits are in a buffer.
    Traced {
        dtype: String,
        buffer: usize,
    },
}

/// An array that is not row-major, within its buffer. All count the buffer's elements.
#[derive(Deserialize)]
struct View {
    offset: i64,
    extents: Vec<i64>,
    strides: Vec<i64>,
}

enum Callee {
    Kernel(Kernel, Grid),
    Entry(&'static Entry, BTreeMap<String, Value>),
}

pub struct Call {
    callee: Callee,
    arguments: Vec<Option<Argument>>,
    pub profiled: bool,
}

/// Fills the bytes from an address of the device.
pub type Read<'a> = &'a dyn Fn(u64, &mut [u8]) -> Result<(), mgpu::Error>;
pub type Launch<'a> = &'a dyn Fn(&Kernel, Grid, &[Arg<'_>]) -> Result<(), mgpu::Error>;

fn malformed(problem: impl std::fmt::Display) -> Error {
    Error::Refused(format!("the custom call is damaged, or comes from a later mgpu: {problem}"))
}

impl Call {
    /// `kernel` gives the kernel with a digest.
    pub fn parse(json: &[u8], kernel: impl FnOnce(&str) -> Result<Kernel, mgpu::Error>) -> Result<Self, Error> {
        let Description { callee, arguments, profiled } = serde_json::from_slice(json).map_err(malformed)?;
        let callee = match callee {
            Name::Kernel { digest, grid } => Callee::Kernel(kernel(&digest)?, Grid::new(&grid).map_err(malformed)?),
            Name::Entry { name, options } => Callee::Entry(mgpu_kernels::entry(&name)?, options),
        };
        Ok(Self { callee, arguments, profiled })
    }

    /// Checks the call, and gives each of its launches to `launch`. If an entry could have used a workspace, and has
    /// none, it tells which. A caller who only checks, and will add that, says where it is `imagined` to lie.
    pub fn each_launch(
        &self,
        gpu: Option<&Gpu>,
        buffers: &[Buffer<'_>],
        imagined: Option<u64>,
        read: Read<'_>,
        launch: Launch<'_>,
    ) -> Result<Option<Scratch>, Error> {
        let buffer = |index: &usize| buffers.get(*index).ok_or_else(|| malformed("a buffer is missing"));
        let (mut arrays, mut args) = (Few::new(), Few::new());
        for (position, argument) in self.arguments.iter().enumerate() {
            let refuse = |refusal| self.refuse(position, refusal);
            let mut number = None;
            match argument {
                Some(Argument::Array { buffer: index, view }) => {
                    arrays.push(self.array(position, buffer(index)?, view.as_ref()).map_err(refuse)?);
                }
                Some(Argument::Number { dtype, bits }) => number = Some((dtype, *bits)),
                Some(Argument::Traced { dtype, buffer: index }) => {
                    let (buffer, mut bytes) = (buffer(index)?, [0; 8]);
                    let size = dtype::numbered(buffer.dtype).map_err(refuse)?.0.stored_bytes() as usize;
                    let held = bytes.get_mut(..size * buffer.extents.iter().product::<i64>() as usize);
                    read(buffer.address, held.ok_or_else(|| malformed("a number has too many bytes"))?)?;
                    number = Some((dtype, u64::from_le_bytes(bytes)));
                }
                None => {}
            }
            let scalar = number.map(|(dtype, bits)| self.scalar(position, dtype, bits).map(Arg::Scalar));
            args.push(scalar.transpose().map_err(refuse)?);
        }
        arrays.iter().for_each(|array| args[array.position] = Some(Arg::Array(array.as_arg())));

        let (entry, options) = match &self.callee {
            Callee::Kernel(kernel, grid) => {
                launch(kernel, *grid, &args.iter().flatten().copied().collect::<Few<_>>())?;
                return Ok(None);
            }
            Callee::Entry(entry, options) => (entry, options),
        };
        let settings = options.iter().map(|(name, value)| Ok((name.as_str(), setting(value)?)));
        let settings = settings.collect::<Result<Few<_>, Error>>()?;
        let mut prepared = entry.prepare(gpu, &args, &settings)?;
        let wanted = prepared.scratch();
        // A program that was traced for another device must do without.
        if let Some(Scratch { position, element, .. }) = wanted.filter(|_| imagined.is_none()) {
            args[position] = Some(Arg::Array(mgpu::ArrayArg { element, address: 0, extents: &[0], strides: &[1] }));
            prepared = entry.prepare(gpu, &args, &settings)?;
        }
        for planned in prepared.with_scratch(imagined.unwrap_or(0)).launches() {
            launch(planned.kernel(), planned.grid(), &planned.each_arg().collect::<Few<_>>())?;
        }
        Ok(wanted)
    }

    fn param(&self, position: usize) -> Option<&Param> {
        if let Callee::Kernel(kernel, _) = &self.callee { kernel.signature().params.get(position) } else { None }
    }

    fn array(&self, position: usize, buffer: &Buffer<'_>, view: Option<&View>) -> Result<Array, Refusal> {
        let element = dtype::numbered(buffer.dtype)?;
        let shape = view.map_or(buffer.extents, |view| &view.extents);
        let mut array = Array::new(element, Device::Host, buffer.address, shape.len())?;
        array.position = position;
        let (extents, strides) = array.layout_mut();
        let mut dense = 1;
        for axis in (0..shape.len()).rev() {
            extents[axis] = shape[axis];
            strides[axis] = view.and_then(|view| view.strides.get(axis).copied()).unwrap_or(dense);
            dense = dense.saturating_mul(shape[axis].max(1));
        }
        if let Some(&View { offset, .. }) = view {
            let (bits, length) = (i64::from(element.0.stored_bits()), buffer.extents.iter().product::<i64>());
            let is_within = |(low, high): (i64, i64)| low.saturating_add(offset) >= 0 && high < length - offset;
            if !array.as_arg().reach().is_some_and(is_within) || offset * bits % 8 != 0 {
                return Err(Refusal::Because("cannot be laid out with the parameter's strides".into()));
            }
            if array.as_arg().overlaps_itself() != Some(false) {
                let problem = "would overlap itself with the parameter's strides, and JAX's arrays never do";
                return Err(Refusal::Because(problem.into()));
            }
            array.address += (offset * bits / 8) as u64;
        }
        if let Some(Param::Array(param)) = self.param(position) {
            array.fit(param)?;
        }
        Ok(array)
    }

    /// Converts a number to the type of its parameter. An entry takes `i64` and `f64`.
    fn scalar(&self, position: usize, dtype: &str, bits: u64) -> Result<Scalar, Refusal> {
        let (given, unsigned) = dtype::named(dtype)?;
        let wanted = match self.param(position) {
            Some(&Param::Scalar(element)) => element,
            _ if given.is_float() => Element::F64,
            _ => Element::I64,
        };
        let (number, spare) = (Scalar::from_bits(given, bits), 64 - given.bits());
        let converted = if given.is_float() {
            Scalar::from_float(wanted, number.to_f64())
        } else if unsigned || given == Element::I1 {
            Scalar::from_int(wanted, number.bits().into())
        } else {
            Scalar::from_int(wanted, (bits.cast_signed() << spare >> spare).into())
        };
        converted.map_err(|error| Refusal::Because(format!("does not fit: {error}")))
    }

    #[cold]
    pub fn refuse(&self, position: usize, refusal: Refusal) -> Error {
        let Refusal::Because(problem) = refusal else { unreachable!("no Python has run") };
        match &self.callee {
            Callee::Kernel(kernel, _) => mgpu::Error::from(kernel.signature().refuse(position, problem)).into(),
            Callee::Entry(entry, _) => Error::Refused(format!("{}: argument {position} {problem}", entry.name())),
        }
    }
}

fn setting(value: &Value) -> Result<Setting<'_>, Error> {
    // JSON has no infinity, and its readers may round, so a real number comes as a list that holds its bits.
    let real = || value.get(0)?.as_u64().map(|bits| Setting::Float(f64::from_bits(bits)));
    let setting = value.as_str().map(Setting::Name).or(value.as_i64().map(Setting::Integer)).or_else(real);
    setting.ok_or_else(|| Error::Refused(format!("an option is {value}; expected a name, or a number of 64 bits")))
}
