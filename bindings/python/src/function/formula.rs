//! The sizes that the host computes for each call, from its arrays' extents and its integers.

use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;

use super::Given;

/// `mgpu/language/_formulas.py` describes their Python form.
pub enum Formula {
    Number(i64),
    Extent { argument: usize, dimension: usize },
    Scalar { argument: usize },
    Apply(Operation, Box<[Formula; 2]>),
}

/// It gives `None` for a quotient by zero, and where 64 bits overflow.
type Operation = fn(i64, i64) -> Option<i64>;

fn floor_div(a: i64, b: i64) -> Option<i64> {
    Some(a.checked_div(b)? - i64::from(a % b != 0 && (a < 0) != (b < 0)))
}

fn operation(name: &str) -> Option<Operation> {
    Some(match name {
        "add" => i64::checked_add,
        "sub" => i64::checked_sub,
        "mul" => i64::checked_mul,
        "floordiv" => floor_div,
        "mod" => |a, b| Some(a.wrapping_sub(floor_div(a, b)?.wrapping_mul(b))),
        "cdiv" => |a, b| Some(floor_div(a, b)? + i64::from(a % b != 0)),
        "min" => |a, b| Some(a.min(b)),
        "max" => |a, b| Some(a.max(b)),
        "eq" => |a, b| Some((a == b).into()),
        "ne" => |a, b| Some((a != b).into()),
        "lt" => |a, b| Some((a < b).into()),
        "le" => |a, b| Some((a <= b).into()),
        "gt" => |a, b| Some((a > b).into()),
        "ge" => |a, b| Some((a >= b).into()),
        "and" => |a, b| Some(a & b),
        "or" => |a, b| Some(a | b),
        _ => return None,
    })
}

impl Formula {
    pub fn read(object: &Bound<'_, PyAny>) -> PyResult<Self> {
        if let Ok(number) = object.extract() {
            return Ok(Self::Number(number));
        }
        let part = |position: usize| object.get_item(position);
        Ok(match part(0)?.extract::<String>()?.as_str() {
            "extent" => Self::Extent { argument: part(1)?.extract()?, dimension: part(2)?.extract()? },
            "scalar" => Self::Scalar { argument: part(1)?.extract()? },
            name => Self::Apply(
                operation(name).ok_or_else(|| PyValueError::new_err(format!("a formula has no {name:?}")))?,
                Box::new([Self::read(&part(1)?)?, Self::read(&part(2)?)?]),
            ),
        })
    }

    pub fn read_all(objects: &Bound<'_, PyAny>) -> PyResult<Vec<Self>> {
        objects.try_iter()?.map(|object| Self::read(&object?)).collect()
    }

    pub fn evaluate(&self, given: &Given<'_, '_>) -> Option<i64> {
        match self {
            Self::Number(number) => Some(*number),
            Self::Extent { argument, dimension } => given.array(*argument)?.as_arg().extents.get(*dimension).copied(),
            Self::Scalar { argument } => given.values.get_borrowed_item(*argument).ok()?.extract().ok(),
            Self::Apply(operation, parts) => operation(parts[0].evaluate(given)?, parts[1].evaluate(given)?),
        }
    }
}
