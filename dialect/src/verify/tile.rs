//! The rules of reductions and of the other ops on values.

use super::{
    Verdict,
    access::check_fill,
    level::check_registers,
    rules::{has_type, result_is},
};
use crate::{
    Element, Function, WARP_LANES,
    attributes::Combining,
    ir::{Constant, Op, Type, Value},
    ops::{Concat, Iota, Kind, Pin, Reduce, Redux, Saturate, Take, Upstream},
};

pub(super) fn check_kind(op: Op<'_>, kind: Combining, element: Element) -> Verdict {
    let applies = || Combining::ALL.iter().filter(|kind| kind.op_name(element).is_some()).map(|kind| kind.name());
    require!(op, kind.op_name(element).is_some(), "the kind `{}` does not apply to {element}", kind.name();
        format!("those that do are {}", applies().collect::<Vec<_>>().join(", ")));
    Ok(())
}

pub(super) fn check_axis(op: Op<'_>, ty: Type<'_>, axis: i64) -> Verdict {
    require!(op, (0..ty.shape().len() as i64).contains(&axis), "`{ty}` has no dimension {axis}");
    Ok(())
}

pub(super) fn redux(redux: Redux<'_>) -> Verdict {
    let (op, value) = (redux.0, redux.value());
    check_kind(op, redux.kind(), value.element())?;
    if let Some(across) = redux.across() {
        require!(op, redux.mask().is_none(), "`mgpu.redux` takes a mask or `across`, not both");
        require!(
            op,
            (across as i64) < WARP_LANES,
            "`across` names bits of the lane number, up to {}, found {across}",
            WARP_LANES - 1
        );
    }
    result_is(op, value.ty())
}

pub(super) fn reduce(reduce: Reduce<'_>) -> Verdict {
    let (op, values, cx) = (reduce.0, reduce.values(), reduce.0.cx());
    require!(op, !values.is_empty(), "`mgpu.reduce` needs at least one vector");
    check_axis(op, values[0].ty(), reduce.axis() as i64)?;
    let mut shape = values[0].shape();
    for (position, &value) in values.iter().enumerate() {
        has_type(op, &format!("operand {position}"), value, cx.vector(&shape, value.element()))?;
    }
    shape.remove(reduce.axis());
    let tiles = |shape: &[i64]| values.iter().map(|value| cx.tile(shape, value.element())).collect::<Vec<_>>();
    check_list(op, "the results", &op.results(), &tiles(&shape))?;
    check_list(op, "the combiner's arguments", &op.body().arguments(), &tiles(&[]).repeat(2))?;
    for inner in op.descendants() {
        let Some(kind) = Kind::find(inner) else { continue };
        let structural = matches!(kind, Kind::Yield(_) | Kind::Upstream(Upstream::If | Upstream::Terminator));
        let scalar = inner.operands().into_iter().chain(inner.results()).all(|value| value.ty().as_scalar().is_some());
        // A call has an error of its own.
        require!(inner, scalar && (structural || kind.is_pure()) || kind == Kind::Upstream(Upstream::Call),
            "the combiner of `mgpu.reduce` is pure code on scalars, and cannot hold this `{}`", inner.name();
            "it may hold `arith` and `math` ops and `scf.if`; do the rest before or after");
    }
    op.body().last_op().map_or(Ok(()), |end| check_list(end, "the operands", &end.operands(), &tiles(&[])))
}

fn check_list<'m>(op: Op<'m>, what: &str, values: &[Value<'m>], expected: &[Type<'m>]) -> Verdict {
    let found: Vec<_> = values.iter().map(|value| value.ty()).collect();
    let list = |types: &[Type<'_>]| types.iter().map(Type::to_string).collect::<Vec<_>>().join(", ");
    require!(op, found == expected, "{what} of `{}` must be ({}), found ({})", op.name(), list(expected), list(&found));
    Ok(())
}

pub(super) fn iota(iota: Iota<'_>) -> Verdict {
    let (op, ty) = (iota.0, iota.0.result(0).ty());
    require!(
        op,
        ty.is_vector() && ty.element().is_some_and(|element| !element.is_float()),
        "the result of `mgpu.iota` must be a vector of integers, found `{ty}`"
    );
    check_axis(op, ty, iota.dim() as i64)
}

pub(super) fn concat(concat: Concat<'_>) -> Verdict {
    let (op, parts, axis) = (concat.0, concat.parts(), concat.axis());
    require!(op, !parts.is_empty(), "`mgpu.concat` needs at least one vector");
    check_axis(op, parts[0].ty(), axis as i64)?;
    let with_extent = |extent| {
        let mut shape = parts[0].shape();
        shape[axis] = extent;
        op.cx().vector(&shape, parts[0].element())
    };
    let mut total = 0i64;
    for (position, &part) in parts.iter().enumerate() {
        let extent = part.shape().get(axis).copied().unwrap_or(1);
        has_type(op, &format!("operand {position}"), part, with_extent(extent))?;
        total = total.saturating_add(extent);
    }
    result_is(op, with_extent(total))
}

pub(super) fn take(take: Take<'_>) -> Verdict {
    let (op, source, positions) = (take.0, take.source(), take.positions());
    require!(op, source.shape().len() == 1 && positions.shape().len() == 1,
        "`mgpu.take` takes vectors of rank 1, found `{}` and `{}`", source.ty(), positions.ty();
        "flatten them with `vector.shape_cast`");
    has_type(op, "the positions", positions, positions.ty().with_element(Element::Index))?;
    check_fill(op, take.fill(), source)?;
    // Elsewhere the op may never run, and is left to fault.
    let always_runs = op.parent().is_some_and(|outer| outer.name() == "func.func" && Function(outer).is_kernel());
    if take.fill().is_none() && always_runs {
        let constant = positions.defining_op().filter(|op| op.name() == "arith.constant");
        let known = match constant.and_then(|op| op.attribute("value")?.as_constant()) {
            Some(Constant::Splat(bits)) => vec![bits],
            Some(Constant::Elements(all)) => all,
            None => Vec::new(),
        };
        let extent = source.shape()[0];
        if let Some(index) = known.into_iter().map(u64::cast_signed).find(|index| !(0..extent).contains(index)) {
            let error = op.error(format!("out of bounds: index {index} is outside the extent {extent}"));
            return Err(error.help("give `mgpu.take` a fill, to allow positions outside"));
        }
    }
    result_is(op, positions.ty().with_element(source.element()))
}

pub(super) fn pin(pin: Pin<'_>) -> Verdict {
    let (op, ty, name) = (pin.0, pin.value().ty(), pin.layout());
    let layout = name.resolve(&ty.shape()).map_err(|why| op.error(format!("`{name}` does not fit `{ty}`: {why}")))?;
    check_registers(op, ty, layout.register_count())?;
    result_is(op, ty)
}

pub(super) fn saturate(saturate: Saturate<'_>) -> Verdict {
    let (op, from, to) = (saturate.0, saturate.value(), saturate.0.result(0).ty());
    let narrower = |element: &Element| element.is_float() && element.bits() < from.element().bits();
    match to.element().filter(narrower).filter(|_| from.element().is_float()) {
        Some(element) => result_is(op, from.ty().with_element(element)),
        None => {
            Err(op.error(format!("`mgpu.saturate` goes to a narrower float type, found `{}` to `{to}`", from.ty())))
        }
    }
}
