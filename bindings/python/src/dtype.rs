//! Element types by the names that NumPy, CuPy, JAX and PyTorch give them.

use mgpu::Element::{self, *};
use pyo3::intern;
use pyo3::prelude::*;
use pyo3::types::{PyString, PyType};

use crate::array::Refusal;

/// An element, and whether it is unsigned.
pub type Dtype = (Element, bool);

pub const ALL: [(&str, Dtype); 16] = [
    ("float32", (F32, false)),
    ("bfloat16", (BF16, false)),
    ("float16", (F16, false)),
    ("int32", (I32, false)),
    ("int64", (I64, false)),
    ("float8_e4m3fn", (F8E4M3, false)),
    ("float8_e5m2", (F8E5M2, false)),
    ("float64", (F64, false)),
    ("bool", (I1, false)),
    ("int8", (I8, false)),
    ("int16", (I16, false)),
    ("uint8", (I8, true)),
    ("uint16", (I16, true)),
    ("uint32", (I32, true)),
    ("uint64", (I64, true)),
    ("float8_e8m0fnu", (F8E8M0, false)),
];

pub fn named(name: &str) -> Result<Dtype, Refusal> {
    let usual = match name {
        "bool_" => "bool",
        "longlong" => "int64",
        "ulonglong" => "uint64",
        "int4" | "uint4" => return Err(Refusal::Because("has one i4 in each byte: pack two in each uint8".into())),
        "float4_e2m1fn" => {
            return Err(Refusal::Because("has one f4E2M1FN in each byte: pack two in each uint8".into()));
        }
        usual => usual,
    };
    ALL.iter().find(|(known, _)| *known == usual).map(|&(_, dtype)| dtype).ok_or_else(|| Refusal::element(name))
}

/// Its place in [`ALL`]. An `index` is an `int64`, and the types of four bits have none.
#[inline]
pub fn position((element, unsigned): Dtype) -> Option<usize> {
    let dtype = (if element == Index { I64 } else { element }, unsigned);
    ALL.iter().position(|&(_, known)| known == dtype)
}

pub fn name(dtype: Dtype) -> Option<&'static str> {
    position(dtype).map(|position| ALL[position].0)
}

/// Reads a dtype of any array library, a scalar type such as `numpy.float16`, or a name such as `bfloat16` or `bf16`.
pub fn read(object: &Bound<'_, PyAny>) -> Result<Dtype, Refusal> {
    let name = if let Ok(name) = object.cast::<PyString>() {
        name.clone()
    } else if let Ok(class) = object.cast::<PyType>() {
        class.name()?
    } else {
        // NumPy's `str` runs Python code, and PyTorch's dtypes have no `type`.
        match object.getattr_opt(intern!(object.py(), "type"))?.map(Bound::cast_into::<PyType>) {
            Some(Ok(class)) => class.name()?,
            _ => object.str()?,
        }
    };
    let name = name.to_str()?.trim_start_matches("torch.");
    let ours = ALL.iter().map(|&(_, dtype)| dtype).find(|(element, _)| element.name() == name);
    ours.map_or_else(|| named(name), Ok)
}
