//! Flattens the vectors of an op that names `#mgpu.strided`, where that layout cannot be put in terms of their own shape.
//! It is defined on row-major positions, so it can always be put in terms of rank 1.

use mgpu_dialect::{
    Emitter,
    attributes::LayoutName,
    ir::{Op, Type, Value},
    ops::Kind,
};

pub fn flatten_operands(op: Op<'_>) {
    let (operands, results) = match Kind::of(op) {
        Kind::Pin(pin) => (vec![pin.layout()], vec![pin.layout()]),
        Kind::Inline(inline) => (inline.arg_layouts(), inline.result_layouts()),
        _ => return,
    };
    let e = Emitter::before(op);
    for (position, (operand, name)) in op.operands().into_iter().zip(operands).enumerate() {
        if let Some(flat) = flat_type(&e, operand, &name) {
            op.set_operand(position, e.op("vector.shape_cast").operand(operand).value(flat));
        }
    }
    e.move_before(op.next().expect("a terminator"));
    e.set_location(op.location());
    for (result, name) in op.results().into_iter().zip(results) {
        if let Some(flat) = flat_type(&e, result, &name) {
            let (ty, uses) = (result.ty(), result.uses());
            result.set_type(flat);
            let shaped = e.op("vector.shape_cast").operand(result).value(ty);
            uses.into_iter().for_each(|(user, position)| user.set_operand(position, shaped));
        }
    }
}

fn flat_type<'m>(e: &Emitter<'m>, value: Value<'m>, name: &LayoutName) -> Option<Type<'m>> {
    let layout = value.ty().is_vector().then(|| name.resolve(&value.shape()).ok())??;
    layout.reshaped(&value.shape()).is_none().then(|| e.cx().vector(layout.shape(), value.element()))
}
