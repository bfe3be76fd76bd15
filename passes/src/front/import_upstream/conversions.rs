//! What upstream's own conversions do: unstructured control flow, and the loops and accesses of `affine`.

use mgpu_dialect::{
    Diagnostic, Function,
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
