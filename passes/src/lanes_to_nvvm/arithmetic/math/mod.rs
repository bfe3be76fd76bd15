//! The elementary functions on f32 and f64.

use super::columns::{Column, each};

pub fn lower<'e, 'm>(name: &str, operands: &[Column<'e, 'm>], _approximate: bool) -> Vec<Column<'e, 'm>> {
    match name {
        "math.sqrt" => vec![each(operands, |x| x[0].sqrt())],
        _ => panic!("`{name}` has no lowering"),
    }
}
