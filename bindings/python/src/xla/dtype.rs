//! XLA's element types.

use mgpu::Element;

use crate::array::Refusal;
use crate::dtype::{self, Dtype};

/// The number in `XLA_FFI_DataType` of each that mgpu has too.
const NUMBERS: [(i32, &str); 19] = [
    (11, "float32"),
    (16, "bfloat16"),
    (10, "float16"),
    (4, "int32"),
    (1, "bool"),
    (21, "int4"),
    (2, "int8"),
    (3, "int16"),
    (5, "int64"),
    (22, "uint4"),
    (6, "uint8"),
    (7, "uint16"),
    (8, "uint32"),
    (9, "uint64"),
    (20, "float8_e4m3fn"),
    (19, "float8_e5m2"),
    (12, "float64"),
    (32, "float4_e2m1fn"),
    (33, "float8_e8m0fnu"),
];

pub fn numbered(number: i32) -> Result<Dtype, Refusal> {
    named(NUMBERS.iter().find(|known| known.0 == number).ok_or_else(|| Refusal::element(number))?.1)
}

/// Unlike other libraries, XLA packs two elements of four bits in a byte, as mgpu does.
pub fn named(name: &str) -> Result<Dtype, Refusal> {
    match name {
        "int4" | "uint4" => Ok((Element::I4, name == "uint4")),
        "float4_e2m1fn" => Ok((Element::F4E2M1, false)),
        _ => dtype::named(name),
    }
}

pub fn number(name: &str) -> Result<i32, Refusal> {
    NUMBERS.iter().find(|known| known.1 == name).map(|known| known.0).ok_or_else(|| Refusal::element(name))
}
