//! What the rewrites need beyond MLIR's own checks.

use mgpu_dialect::{
    BUFFERIZE,
    ir::{Op, Type, Value},
};
use mgpu_layout::MAX_RANK;
use rustc_hash::FxHashSet;

use super::{Rewritten, matrices::is_matrix, registers::gives_void, rewrite_of};

/// `ops` are all those of a function, in order.
pub(super) fn check(ops: &[Op<'_>]) -> Rewritten {
    check_order(ops, |_| true)?;
    for &op in ops {
        // The verifier sees all that is left of such assembly.
        if rewrite_of(op).is_some() && !gives_void(op) {
            check_attributes(op)?;
            check_types(op)?;
        } else if op.parent().is_some_and(|outer| outer.name() == "vector.mask") {
            check_types(op)?;
        }
    }
    Ok(())
}

/// For a function whose blocks may be in any order. MLIR has checked the regions of the ops that it knows.
pub(super) fn check_own_regions(ops: &[Op<'_>]) -> Rewritten {
    check_order(ops, |maker| maker.parent().is_some_and(|holder| !holder.cx().is_registered(holder.name())))
}

/// Each use of what an op that `counts` makes must follow it.
fn check_order<'m>(ops: &[Op<'m>], counts: impl Fn(Op<'m>) -> bool) -> Rewritten {
    let mut earlier = FxHashSet::default();
    for &op in ops {
        // MLIR allows cycles in the regions of ops that it does not know.
        let is_later = |maker: Op<'m>| (!earlier.contains(&maker) || encloses(maker, op)) && counts(maker);
        if let Some(position) = op.operands().iter().position(|operand| operand.defining_op().is_some_and(is_later)) {
            let error = op.error(format!("operand {position} of `{}` does not dominate this use", op.name()));
            return Err(error.note(op.operand(position).location().resolve(), "it is defined here"));
        }
        earlier.insert(op);
    }
    Ok(())
}

fn encloses<'m>(outer: Op<'m>, op: Op<'m>) -> bool {
    !outer.regions().is_empty() && op.ancestors().any(|around| around == outer)
}

/// The rewrite would drop a misspelt attribute without a word.
fn check_attributes(op: Op<'_>) -> Rewritten {
    let mut strays = op.discardable_attributes();
    // The mapping of parallel loops is only advice until they are converted.
    strays.retain(|&(name, _)| (op.name(), name) != ("scf.parallel", "mapping"));
    let Some((name, _)) = strays.iter().find(|(name, _)| !name.contains('.') || name.starts_with("mgpu.")) else {
        return Ok(());
    };
    let known = ["in_bounds", "permutation_map", "mapping", "alignment", "nontemporal", "disjoint"];
    Err(op.error(format!("unknown attribute `{name}` on `{}`", op.name())).suggest(name, known))
}

pub(super) fn is_supported(ty: Type<'_>) -> bool {
    let rank = if ty.is_memref() { ty.as_ref().map(|ty| ty.rank()) } else { ty.element().map(|_| ty.shape().len()) };
    rank.is_some_and(|rank| rank <= MAX_RANK)
}

fn check_types(op: Op<'_>) -> Rewritten {
    let takes_matrices = op.name().starts_with("gpu.subgroup_mma_") || op.name() == "memref.alloca_scope";
    let mut types = op.operands().into_iter().chain(op.results()).map(Value::ty);
    let Some(ty) = types.find(|&ty| !(is_supported(ty) || takes_matrices && is_matrix(ty))) else { return Ok(()) };
    let help = match ty.to_string().starts_with("tensor<") {
        true => BUFFERIZE.into(),
        false => format!(
            "use mgpu's element types, in vectors of fixed size and strided memrefs in global, workgroup or private memory, \
             up to rank {MAX_RANK}"
        ),
    };
    Err(op.error(format!("unsupported type `{ty}` in `{}`", op.name())).help(help))
}
