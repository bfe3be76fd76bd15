//! The rules of reductions and of the other ops on values.

use super::{
    Verdict,
    access::check_fill,
    level::check_registers,
    rules::{has_type, result_is},
};
use crate::{
    Diagnostic, Element, Function, WARP_LANES,
    attributes::Combining,
    ir::{Constant, Op, Type, Value},
    ops::{
        BitonicSort, Concat, ElementwisePtx, Iota, Kind, OperandKind, Pin, Random, Reduce, Redux, Saturate, Scan, Sort,
        Take, Upstream,
    },
};

pub(super) fn check_kind(op: Op<'_>, kind: Combining, element: Element) -> Verdict {
    require!(op, !element.is_microscaling(), "`{}` does not combine elements of {element}", op.name();
        "convert them to a wider float first");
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

/// The one shape of the operands of an op that works along `axis`.
fn common_shape(op: Op<'_>, axis: usize) -> Result<Vec<i64>, Diagnostic> {
    let values = op.operands();
    require!(op, !values.is_empty(), "`{}` needs at least one vector", op.name());
    check_axis(op, values[0].ty(), axis as i64)?;
    let shape = values[0].shape();
    for (position, &value) in values.iter().enumerate() {
        has_type(op, &format!("operand {position}"), value, op.cx().vector(&shape, value.element()))?;
    }
    Ok(shape)
}

/// The elements of the operands of `op`, in another shape.
fn tiles<'m>(op: Op<'m>, shape: &[i64]) -> Vec<Type<'m>> {
    op.operands().iter().map(|value| op.cx().tile(shape, value.element())).collect()
}

pub(super) fn reduce(reduce: Reduce<'_>) -> Verdict {
    let (op, mut shape) = (reduce.0, common_shape(reduce.0, reduce.axis())?);
    shape.remove(reduce.axis());
    check_list(op, "the results", &op.results(), &tiles(op, &shape))?;
    check_combiner(op)
}

pub(super) fn scan(scan: Scan<'_>) -> Verdict {
    let (op, shape) = (scan.0, common_shape(scan.0, scan.axis())?);
    check_list(op, "the results", &op.results(), &tiles(op, &shape))?;
    check_combiner(op)
}

/// The extents along `axis` of the operands of a sort, and of its results.
fn sorted_extents(op: Op<'_>, axis: usize) -> Result<[i64; 2], Diagnostic> {
    let mut shape = common_shape(op, axis)?;
    let extent = shape[axis];
    let count = op.results().first().and_then(|first| first.shape().get(axis).copied()).unwrap_or(extent);
    require!(
        op,
        (1..=extent).contains(&count),
        "the results of `{}` have {count} elements along dimension {axis}, and its operands only {extent}",
        op.name()
    );
    shape[axis] = count;
    check_list(op, "the results", &op.results(), &tiles(op, &shape))?;
    require!(op, count <= Sort::MAX_COUNT,
        "`{}` puts {count} elements of a line in order; the limit is {}", op.name(), Sort::MAX_COUNT;
        "ask for the first few only, or sort shorter lines and merge them");
    Ok([extent, count])
}

pub(super) fn sort(sort: Sort<'_>) -> Verdict {
    sorted_extents(sort.0, sort.axis())?;
    let keys = sort.values()[0];
    require!(sort.0, !keys.element().is_microscaling(), "keys of {} are not sorted", keys.element();
        "convert them to a wider float first");
    require!(
        sort.0,
        !(sort.unsigned() && keys.element().is_float()),
        "`unsigned` is for keys that are integers, found `{}`",
        keys.ty()
    );
    Ok(())
}

pub(super) fn bitonic_sort(sort: BitonicSort<'_>) -> Verdict {
    let (op, [extent, count]) = (sort.0, sorted_extents(sort.0, sort.axis())?);
    let are_words = sort.words().iter().all(|word| matches!(word.element(), Element::I32 | Element::I64));
    require!(op, are_words && extent.count_ones() == 1 && count.count_ones() == 1,
        "`mgpu.bitonic_sort` takes `i32` and `i64`, and extents that are powers of two"; "`mgpu.sort` takes any");
    Ok(())
}

pub(super) fn random(random: Random<'_>) -> Verdict {
    let (op, word) = (random.0, random.0.cx().scalar(Element::I64));
    let (subsequence, words) = (random.subsequence(), random.positions().ty().with_element(Element::I64));
    has_type(op, "the seed", random.seed(), word)?;
    has_type(op, "the subsequence", subsequence, if subsequence.ty().is_vector() { words } else { word })?;
    has_type(op, "the positions", random.positions(), words)?;
    result_is(op, words.with_element(Element::I32))
}

pub(super) fn elementwise_ptx(ptx: ElementwisePtx<'_>) -> Verdict {
    let (op, result, pack) = (ptx.0, ptx.0.result(0), ptx.pack().unwrap_or(1));
    require!(
        op,
        pack.is_power_of_two() && pack <= ElementwisePtx::MAX_PACK,
        "`pack` must be a power of two up to {}, found {pack}",
        ElementwisePtx::MAX_PACK
    );
    for ty in ptx.values().into_iter().chain([result]).map(Value::ty) {
        let is_sized = ty.element().is_some_and(|element| element.bits() >= 8 && element != Element::Index);
        require!(op, is_sized && OperandKind::Data.admits(ty),
            "`{}` takes numbers of 8 to 64 bits, found `{ty}`", op.name(); "convert them first");
    }
    for ty in ptx.values().into_iter().map(Value::ty) {
        require!(
            op,
            ty.with_element(result.element()) == result.ty(),
            "the values of `{}` must have one shape, found `{ty}` and `{}`",
            op.name(),
            result.ty()
        );
    }
    let [outputs, inputs] = ptx.registers().map_err(|found| {
        op.error(format!("the constraint `{found}` is unknown or out of place"))
            .help("outputs come first, as `=r` or `=&r`; the letters are `h`, `r`, `l`, `f` and `d`")
    })?;
    let (read, written) = (ptx.values().into_iter().flat_map(|value| ptx.widths(value)).collect(), ptx.widths(result));
    let own = outputs.into_iter().skip(ptx.output().unwrap_or(0)).take(written.len()).collect();
    for (subject, widths, registers) in [("the operands take", read, inputs), ("the result takes", written, own)] {
        let found: Vec<_> = registers.into_iter().map(Element::bits).collect();
        require!(op, widths.len() == found.len() && widths.iter().zip(&found).all(|(needed, has)| needed <= has),
            "{subject} registers of {widths:?} bits, and the constraints have {found:?}";
            "`h` has 16 bits, `r` and `f` have 32, and `l` and `d` have 64");
    }
    Ok(())
}

fn check_combiner(op: Op<'_>) -> Verdict {
    check_list(op, "the combiner's arguments", &op.body().arguments(), &tiles(op, &[]).repeat(2))?;
    for inner in op.descendants() {
        let Some(kind) = Kind::find(inner) else { continue };
        let structural = matches!(kind, Kind::Yield(_) | Kind::Upstream(Upstream::If | Upstream::Terminator));
        let scalar = inner.operands().into_iter().chain(inner.results()).all(|value| value.ty().as_scalar().is_some());
        // A call has an error of its own.
        require!(inner, scalar && (structural || kind.is_pure()) || kind == Kind::Upstream(Upstream::Call),
            "the combiner of `{}` is pure code on scalars, and cannot hold this `{}`", op.name(), inner.name();
            "it may hold `arith` and `math` ops and `scf.if`; do the rest before or after");
    }
    op.body().last_op().map_or(Ok(()), |end| check_list(end, "the operands", &end.operands(), &tiles(op, &[])))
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
    let (axis, from, to) = (take.dim(), source.shape(), positions.shape());
    require!(op, take.axis().is_some() || from.len() == 1 && to.len() == 1,
        "`mgpu.take` takes vectors of rank 1, found `{}` and `{}`", source.ty(), positions.ty();
        "name an `axis`, or flatten them with `vector.shape_cast`");
    check_axis(op, source.ty(), axis as i64)?;
    require!(
        op,
        from.len() == to.len() && (0..from.len()).all(|dim| dim == axis || from[dim] == to[dim]),
        "the source and the positions of `mgpu.take` may differ only along dimension {axis}, found `{}` and `{}`",
        source.ty(),
        positions.ty()
    );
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
        let extent = source.shape()[axis];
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
