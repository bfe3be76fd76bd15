//! Removes the ops that have no effect and whose results nothing uses. MLIR removes no unregistered op.

use mgpu_dialect::{
    ir::{Block, Editor, Op, Value},
    ops::{For, Kind, Upstream},
};

/// Visits users before what they use, so that one walk removes a whole chain. It spares the ops that `keeps` names,
/// and says whether it left one of those or one with an effect.
pub(super) fn remove<'m>(editor: &Editor<'m>, block: Block<'m>, keeps: &impl Fn(Op<'m>) -> bool) -> bool {
    let mut has_effects = false;
    for op in block.ops().into_iter().rev() {
        let mut is_needed = keeps(op);
        for inner in op.blocks() {
            is_needed |= remove(editor, inner, keeps);
        }
        is_needed |= match Kind::find(op) {
            Some(Kind::Upstream(Upstream::Terminator) | Kind::Yield(_)) => continue,
            Some(Kind::Upstream(Upstream::If | Upstream::IndexSwitch | Upstream::ExecuteRegion)) => false,
            // Any other step may fault, as an `scf.while` may never end.
            Some(Kind::Upstream(Upstream::For)) => For(op).step().as_integer().is_none_or(|step| step <= 0),
            kind => !kind.is_some_and(Kind::is_pure),
        };
        if !is_needed && is_unused(op) {
            editor.erase(op);
        }
        has_effects |= is_needed;
    }
    has_effects
}

pub(super) fn is_unused(op: Op<'_>) -> bool {
    !op.results().into_iter().any(Value::is_used)
}
