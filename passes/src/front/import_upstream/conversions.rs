//! What upstream's own conversions do: unstructured control flow, and the loops and accesses of `affine`.

use mgpu_dialect::{
    Diagnostic, Element, Emitter, Function,
    ir::{Conversion, Editor, Op},
};

use super::checks;

/// The conversion that removes the op of this name.
pub(super) fn conversion_of(name: &str) -> Option<Conversion> {
    match name {
        "cf.br" | "cf.cond_br" | "cf.switch" => Some(Conversion::LiftControlFlow),
        "affine.for"
        | "affine.if"
        | "affine.parallel"
        | "affine.yield"
        | "affine.load"
        | "affine.store"
        | "affine.vector_load"
        | "affine.vector_store"
        | "affine.prefetch" => Some(Conversion::LowerAffine),
        _ => None,
    }
}

pub(super) fn convert<'m>(editor: &Editor<'m>, Function(mut function): Function<'m>) -> Result<(), Diagnostic> {
    function
        .descendants()
        .into_iter()
        .filter(|&op| is_unreachable(op))
        .try_for_each(|op| fault_and_leave(editor, op))?;
    for conversion in [Conversion::LiftControlFlow, Conversion::LowerAffine] {
        let ops = function.descendants();
        let Some(&first) = ops.iter().find(|op| conversion_of(op.name()) == Some(conversion)) else { continue };
        ops.iter().try_for_each(|&op| check_branches(op))?;
        checks::check_own_regions(&ops)?;
        function = editor.convert(function, conversion).ok_or_else(|| match conversion {
            Conversion::LiftControlFlow => first.error("MLIR cannot structure the branches of this function"),
            Conversion::LowerAffine => first.error("MLIR cannot lower the `affine` ops of this function"),
        })?;
    }
    Ok(())
}

pub(super) fn is_unreachable(op: Op<'_>) -> bool {
    matches!(op.name(), "ub.unreachable" | "llvm.unreachable")
}

/// MLIR structures only branches that all end in the same way.
fn fault_and_leave<'m>(editor: &Editor<'m>, op: Op<'m>) -> Result<(), Diagnostic> {
    let (e, holder) = (Emitter::before(op), op.parent().expect("a function"));
    let signature = holder.attribute("function_type").and_then(|ty| ty.as_type()?.as_function());
    let (end, types) = match (holder.name(), signature) {
        ("func.func", Some((_, results))) => ("func.return", results),
        ("scf.execute_region", _) => ("scf.yield", holder.result_types()),
        (name, _) => return Err(op.error(format!("`{name}` cannot hold `{}`", op.name())).help("use `cf.assert`")),
    };
    let message = e.cx().string(format!("`{}` was reached", op.name()));
    e.op("cf.assert").operand(e.integer(Element::I1, 0)).attribute("msg", message).build();
    let results: Vec<_> = types.into_iter().map(|ty| e.op("ub.poison").value(ty)).collect();
    e.op(end).operands(results).build();
    editor.erase(op);
    Ok(())
}

/// MLIR knows how the regions of its own ops end, and no others.
fn check_branches(op: Op<'_>) -> Result<(), Diagnostic> {
    let is_branch = conversion_of(op.name()) == Some(Conversion::LiftControlFlow);
    match op.parent().map(Op::name).unwrap_or_default() {
        _ if op.successor_count() > 0 && !is_branch => {
            Err(op.error(format!("`{}` takes no successors", op.name())).help("branch with `cf` or `scf` ops"))
        }
        holder if is_branch && !matches!(holder, "func.func" | "scf.execute_region") => Err(op
            .error(format!("`{holder}` cannot hold `{}`", op.name()))
            .help("wrap the blocks in `scf.execute_region`")),
        _ => Ok(()),
    }
}
