//! The Python forms of what the builder's calls take and give.

use std::cell::Cell;
use std::rc::Rc;

use mgpu::Element;
use mgpu::builder::{
    self, Accumulator, Atomic, Axis, Barrier, Barriers, Combine, Consumer, Destination, Factor, Handle, Indexer,
    Layout, MemoryOrder, Operand, Origin, Producer, Ref, Ring, Run, Shuffle, SortOrder, Stages, Steps, Tiling, Value,
};
use pyo3::IntoPyObjectExt;
use pyo3::prelude::*;
use pyo3::types::{PyBool, PyFloat, PyInt, PyTuple};

use super::session::{Call, Held};

type Object<'py> = Bound<'py, PyAny>;

pub trait Argument<'b, 'py>: Sized {
    fn read(call: &Call<'_, 'b, 'py>, object: &Object<'py>) -> PyResult<Self>;
}

pub trait Outcome<'b> {
    fn write<'py>(self, call: &Call<'_, 'b, 'py>) -> PyResult<Object<'py>>;
}

impl<'b, 'py> Call<'_, 'b, 'py> {
    pub fn read<T: Argument<'b, 'py>>(&self, object: &Object<'py>) -> PyResult<T> {
        T::read(self, object)
    }

    fn expected(&self, what: &str, object: &Object<'py>) -> PyErr {
        self.refuse(format!("expected {what}, found {object:?}"), "see the function's `help`")
    }

    fn named<T: Copy>(&self, object: &Object<'py>, known: &[(&str, T)]) -> PyResult<T> {
        let found = known.iter().find(|(name, _)| object.eq(name).unwrap_or(false));
        let names = || known.iter().map(|(name, _)| format!("{name:?}")).collect::<Vec<_>>().join(", ");
        found.map(|&(_, meaning)| meaning).ok_or_else(|| self.expected(&format!("one of {}", names()), object))
    }
}

macro_rules! plain {
    ($($ty:ty: $what:literal),*) => {$(
        impl<'b, 'py> Argument<'b, 'py> for $ty {
            fn read(call: &Call<'_, 'b, 'py>, object: &Object<'py>) -> PyResult<Self> {
                object.extract().map_err(|_| call.expected($what, object))
            }
        }
    )*};
}

plain! {
    bool: "a bool", String: "a string", i64: "a Python integer", usize: "a Python integer that is not negative",
    u16: "a Python integer from 0 to 65535", u8: "a Python integer from 0 to 255"
}

/// For what has a token: the pattern that finds it among what is held, and how it is held.
macro_rules! tokens {
    ($($ty:ty: $what:literal, $it:ident in $($held:tt)::+ ($($inner:tt)*);)*) => {$(
        impl<'b, 'py> Argument<'b, 'py> for $ty {
            fn read(call: &Call<'_, 'b, 'py>, object: &Object<'py>) -> PyResult<Self> {
                match call.held(object)? {
                    $($held)::+($($inner)*) => Ok($it),
                    _ => Err(call.refuse(concat!("expected ", $what), "see the function's `help`")),
                }
            }
        }

        impl<'b> Outcome<'b> for $ty {
            fn write<'py>(self, call: &Call<'_, 'b, 'py>) -> PyResult<Object<'py>> {
                let $it = self;
                call.keep($($held)::+($($inner)*))
            }
        }
    )*};
}

tokens! {
    Handle<'b>: "what a region can carry", it in Held::Handle(it);
    Value<'b>: "a value", it in Held::Handle(Handle::Value(it));
    Ref<'b>: "a ref", it in Held::Handle(Handle::Ref(it));
    Accumulator<'b>: "an accumulator", it in Held::Handle(Handle::Accumulator(it));
    Producer<'b>: "a producer", it in Held::Handle(Handle::Producer(it));
    Consumer<'b>: "a consumer", it in Held::Handle(Handle::Consumer(it));
    Steps<'b>: "steps", it in Held::Steps(it);
    Barriers<'b>: "barriers", it in Held::Barriers(it);
    Barrier<'b>: "a barrier", it in Held::Barrier(it);
    Ring<'b>: "a ring", it in Held::Ring(it);
    Rc<Cell<Option<Run<'b>>>>: "a run", it in Held::Run(it);
}

macro_rules! names {
    ($($ty:ty { $($name:literal => $meaning:expr),* $(,)? })*) => {$(
        impl<'b, 'py> Argument<'b, 'py> for $ty {
            fn read(call: &Call<'_, 'b, 'py>, object: &Object<'py>) -> PyResult<Self> {
                call.named(object, &[$(($name, $meaning)),*])
            }
        }
    )*};
}

names! {
    Combine {
        "add" => Self::Add, "mul" => Self::Mul, "min" => Self::Min, "max" => Self::Max, "fmin" => Self::MinNumber,
        "fmax" => Self::MaxNumber, "and" => Self::And, "or" => Self::Or, "xor" => Self::Xor,
        "umin" => Self::MinUnsigned, "umax" => Self::MaxUnsigned,
    }
    Atomic<'b> {
        "add" => Self::Add, "min" => Self::Min, "max" => Self::Max, "and" => Self::And, "or" => Self::Or,
        "xor" => Self::Xor, "exchange" => Self::Exchange, "umin" => Self::MinUnsigned, "umax" => Self::MaxUnsigned,
    }
    MemoryOrder {
        "relaxed" => Self::Relaxed, "acquire" => Self::Acquire, "release" => Self::Release,
        "acquire_release" => Self::AcquireRelease,
    }
    SortOrder {
        "ascending" => Self::Ascending, "descending" => Self::Descending,
        "ascending_unsigned" => Self::AscendingUnsigned, "descending_unsigned" => Self::DescendingUnsigned,
    }
    Shuffle { "xor" => Self::Xor, "up" => Self::Up, "down" => Self::Down, "index" => Self::Index }
    Tiling {
        "row_major" => Self::RowMajor, "panels16" => Self::Panels16, "swizzle32" => Self::Swizzle32,
        "swizzle64" => Self::Swizzle64, "swizzle128" => Self::Swizzle128,
    }
}

impl<'b, 'py> Argument<'b, 'py> for Element {
    fn read(call: &Call<'_, 'b, 'py>, object: &Object<'py>) -> PyResult<Self> {
        call.named(object, &Self::ALL.map(|element| (element.name(), element)))
    }
}

impl<'b, 'py> Argument<'b, 'py> for Axis {
    fn read(call: &Call<'_, 'b, 'py>, object: &Object<'py>) -> PyResult<Self> {
        let axis = object.extract().ok().and_then(|axis: usize| [Self::X, Self::Y, Self::Z].get(axis).copied());
        axis.ok_or_else(|| call.expected("an axis of the grid: 0, 1 or 2", object))
    }
}

/// A name, or the run of a strided layout.
impl<'b, 'py> Argument<'b, 'py> for Layout {
    fn read(call: &Call<'_, 'b, 'py>, object: &Object<'py>) -> PyResult<Self> {
        let named = || call.named(object, &[("uniform", Self::Uniform), ("wgmma", Self::Wgmma)]);
        if object.is_instance_of::<PyTuple>() {
            let bits = object.extract().map(Self::Lanes);
            return bits.map_err(|_| call.expected("seven entries, each `None` or a dimension and a distance", object));
        }
        object.extract().map(Self::Strided).or_else(|_| named())
    }
}

impl<'b, 'py> Argument<'b, 'py> for Operand<'b> {
    fn read(call: &Call<'_, 'b, 'py>, object: &Object<'py>) -> PyResult<Self> {
        if let Ok(truth) = object.cast::<PyBool>() {
            Ok(truth.is_true().into())
        } else if let Ok(float) = object.cast::<PyFloat>() {
            Ok(float.value().into())
        } else if object.is_instance_of::<PyInt>() {
            let number = object.extract::<i64>().map(Self::from).or_else(|_| object.extract::<u64>().map(Self::from));
            number.map_err(|_| call.expected("an integer of at most 64 bits", object))
        } else {
            call.read::<Value<'b>>(object).map(Self::from)
        }
    }
}

/// The name of its function, and then that function's arguments.
impl<'b, 'py> Argument<'b, 'py> for Indexer<'b> {
    fn read(call: &Call<'_, 'b, 'py>, object: &Object<'py>) -> PyResult<Self> {
        let operand = |position| call.read::<Operand<'b>>(&object.get_item(position)?);
        Ok(match object.get_item(0)?.extract::<String>()?.as_str() {
            "all" => builder::all(),
            "at" => builder::at(operand(1)?),
            "slice" => builder::slice(operand(1)?, operand(2)?, operand(3)?),
            "tile" => builder::tile(call.b.tile_number(operand(1)?), call.read(&object.get_item(2)?)?),
            "gather" => builder::gather(call.read(&object.get_item(1)?)?),
            _ => return Err(call.expected("an indexer", object)),
        })
    }
}

/// A ref, and its fill or `None`.
impl<'b, 'py> Argument<'b, 'py> for Origin<'b> {
    fn read(call: &Call<'_, 'b, 'py>, object: &Object<'py>) -> PyResult<Self> {
        let (view, fill): (Ref<'b>, Option<Operand<'b>>) = call.read(object)?;
        Ok(fill.map_or(view.into(), |fill| view.padded(fill)))
    }
}

/// A ref, and whether it is clipped.
impl<'b, 'py> Argument<'b, 'py> for Destination<'b> {
    fn read(call: &Call<'_, 'b, 'py>, object: &Object<'py>) -> PyResult<Self> {
        let (view, clip): (Ref<'b>, bool) = call.read(object)?;
        Ok(if clip { view.clipped() } else { view.into() })
    }
}

/// A ref or a value, and whether it is unsigned.
impl<'b, 'py> Argument<'b, 'py> for Factor<'b> {
    fn read(call: &Call<'_, 'b, 'py>, object: &Object<'py>) -> PyResult<Self> {
        match call.read(object)? {
            (Handle::Ref(view), unsigned) => Ok(if unsigned { view.unsigned() } else { view.into() }),
            (Handle::Value(value), unsigned) => Ok(if unsigned { value.unsigned().into() } else { value.into() }),
            _ => Err(call.expected("a ref or a value", object)),
        }
    }
}

/// Their count; each buffer's element, shape and axis of multicast; the arrivals; and whether releases are delayed.
impl<'b, 'py> Argument<'b, 'py> for Stages {
    fn read(call: &Call<'_, 'b, 'py>, object: &Object<'py>) -> PyResult<Self> {
        let (count, buffers, arrivals, delayed): (_, Vec<(_, Vec<i64>, _)>, Option<usize>, bool) = call.read(object)?;
        let stages = buffers.into_iter().fold(Self::new(count), |stages, (element, shape, axis)| match axis {
            Some(axis) => stages.multicast_buffer(element, &shape, axis),
            None => stages.buffer(element, &shape),
        });
        let stages = arrivals.into_iter().fold(stages, Self::arrivals);
        Ok(if delayed { stages.delay_release() } else { stages })
    }
}

impl<'b, 'py> Argument<'b, 'py> for Object<'py> {
    fn read(_: &Call<'_, 'b, 'py>, object: &Self) -> PyResult<Self> {
        Ok(object.clone())
    }
}

impl<'b, 'py, T: Argument<'b, 'py>> Argument<'b, 'py> for Option<T> {
    fn read(call: &Call<'_, 'b, 'py>, object: &Object<'py>) -> PyResult<Self> {
        if object.is_none() { Ok(None) } else { call.read(object).map(Some) }
    }
}

impl<'b, 'py, T: Argument<'b, 'py>> Argument<'b, 'py> for Vec<T> {
    fn read(call: &Call<'_, 'b, 'py>, object: &Object<'py>) -> PyResult<Self> {
        object.try_iter()?.map(|item| call.read(&item?)).collect()
    }
}

impl<'b, T: Outcome<'b>> Outcome<'b> for Vec<T> {
    fn write<'py>(self, call: &Call<'_, 'b, 'py>) -> PyResult<Object<'py>> {
        self.into_iter().map(|item| item.write(call)).collect::<PyResult<Vec<_>>>()?.into_bound_py_any(call.py)
    }
}

impl<'b> Outcome<'b> for () {
    fn write<'py>(self, call: &Call<'_, 'b, 'py>) -> PyResult<Object<'py>> {
        Ok(call.py.None().into_bound(call.py))
    }
}

macro_rules! tuples {
    ($(($($part:ident $position:tt),+))*) => {$(
        impl<'b, 'py, $($part: Argument<'b, 'py>),+> Argument<'b, 'py> for ($($part,)+) {
            fn read(call: &Call<'_, 'b, 'py>, object: &Object<'py>) -> PyResult<Self> {
                Ok(($(call.read::<$part>(&object.get_item($position)?)?,)+))
            }
        }

        impl<'b, $($part: Outcome<'b>),+> Outcome<'b> for ($($part,)+) {
            fn write<'py>(self, call: &Call<'_, 'b, 'py>) -> PyResult<Object<'py>> {
                Ok(PyTuple::new(call.py, [$(self.$position.write(call)?),+])?.into_any())
            }
        }
    )*};
}

tuples! {
    (A 0)
    (A 0, B 1)
    (A 0, B 1, C 2)
    (A 0, B 1, C 2, D 3)
}
