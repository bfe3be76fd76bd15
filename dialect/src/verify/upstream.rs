//! What MLIR accepts of the upstream ops, and mgpu does not.

use super::{Verdict, index, names, tile, types::ref_type};
use crate::{
    Function,
    attributes::{Combining, read},
    ir::{Attribute, Op, Value},
    ops::{OperandKind, Roles, Upstream, printf_format},
};

/// CUDA's limit.
const MAX_PRINTED: usize = 32;

pub(super) fn check(op: Op<'_>, kind: Upstream) -> Verdict {
    use Upstream::*;
    let name = op.name();
    let passes_any = kind.is_control_flow() || matches!(kind, Poison | Select | Terminator | Call | Assembly | Llvm);
    if !passes_any && !matches!(kind, Dim | TransposeRef | CastRef | AlignedPointer) {
        for ty in op.operands().into_iter().chain(op.results()).map(Value::ty) {
            require!(op, OperandKind::Data.admits(ty), "`{name}` works on scalars and vectors, found `{ty}`");
        }
    }
    let has_barriers = op.operands().into_iter().chain(op.results()).any(|value| value.ty().as_barriers().is_some());
    require!(op, !has_barriers || matches!(kind, Call | Terminator), "barriers cannot pass through `{name}`";
        "keep them in one array, and choose the index instead");
    let has_ring = op.operands().into_iter().chain(op.results()).any(|value| value.ty().is_ring());
    require!(op, !has_ring || matches!(kind, Call | Terminator), "a ring cannot pass through `{name}`";
        "use it from outside, and carry the number of the step");
    match kind {
        Constant => require!(op, op.attribute("value").and_then(Attribute::as_constant).is_some(),
            "a constant must be a number or `dense<...>`"; "write out sparse elements and resources"),
        For => {
            if let Some(step) = op.operand(2).as_integer() {
                require!(op, step > 0, "the step of `scf.for` must be positive, found {step}";
                    "count upwards, and compute the position from the count");
            }
        }
        // MLIR takes an unknown op for a symbol table only if it has one region, so roles may call.
        Call => {
            require!(op, !op.ancestors().any(|outer| outer.name().starts_with("mgpu.") && outer.name() != Roles::NAME),
            "{}", names::call_in_region(&Function::callee(op).unwrap_or_default()); names::CALL_IN_REGION_HELP)
        }
        Dim => {
            if let Some(dim) = op.operand(1).as_integer() {
                require!(
                    op,
                    (0..ref_type(op.operand(0)).rank() as i64).contains(&dim),
                    "`{}` has no dimension {dim}",
                    op.operand(0).ty()
                );
            }
        }
        Printf => {
            require!(op, op.operand_count() <= MAX_PRINTED, "`{name}` takes at most {MAX_PRINTED} values"; "print them in parts");
            require!(op, op.operands().iter().all(|value| !value.ty().is_vector()), "`{name}` takes only scalars";
                "print vectors with `mgpu.print`");
            printf_format(op).map_err(|problem| op.error(format!("in the format of `{name}`, {problem}")))?;
        }
        CastRef => index::cast(op)?,
        Reduction | MultiReduction | Scan | Contract => check_reduction(op)?,
        Assembly => require!(op, op.cx().is_registered(name), "unknown op `{name}`"),
        _ => {}
    }
    Ok(())
}

fn check_reduction(op: Op<'_>) -> Verdict {
    let result = op.result(0).element();
    if let Some(kind) = read::<Combining>(op, "kind") {
        tile::check_kind(op, kind, result)?;
    }
    for element in op.operands().into_iter().map(Value::element) {
        require!(op, element.is_float() == result.is_float(), "`{}` cannot accumulate {element} in {result}", op.name();
            "convert the operands first");
    }
    let mut axes = op.attribute("reduction_dims").and_then(Attribute::as_integers).unwrap_or_default();
    axes.extend(op.attribute("reduction_dim").and_then(Attribute::as_integer));
    for (position, axis) in axes.iter().enumerate() {
        tile::check_axis(op, op.operand(0).ty(), *axis)?;
        require!(op, !axes[..position].contains(axis), "`{}` names dimension {axis} twice", op.name());
    }
    Ok(())
}
