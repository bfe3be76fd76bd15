//! Holds each `mgpu.inline` to what it declares, and all inline assembly to its constraints.

mod assembly;
mod signature;
mod uniformity;

use mgpu_dialect::{
    Diagnostic, Diagnostics,
    ir::{Constant, Editor, Op, Pass, Value},
    ops::{Inline, View},
};
use rustc_hash::FxHashSet;

pub static PASS: Pass = Pass {
    name: "mgpu-validate-inline",
    summary: "Check each mgpu.inline against its types and layouts, and assembly against its constraints",
    run,
};

const MAX_ERRORS: usize = 50;

fn run(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    collect_errors(editor, |op| match Inline::of(op) {
        Some(inline) => {
            signature::check(inline).and_then(|()| check_captures(inline)).and_then(|()| uniformity::check(inline))
        }
        None => assembly::check(op),
    })
}

pub(super) fn check_assembly(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    collect_errors(editor, assembly::check)
}

fn collect_errors<'m>(
    editor: &Editor<'m>,
    check: impl Fn(Op<'m>) -> Result<(), Diagnostic>,
) -> Result<(), Diagnostics> {
    let ops = editor.root().descendants().into_iter();
    let errors: Vec<_> = ops.filter_map(|op| check(op).err()).take(MAX_ERRORS).collect();
    if errors.is_empty() { Ok(()) } else { Err(Diagnostics(errors)) }
}

/// Refuses a tile or a ref that the body uses without its being an operand. Only operands have a declared layout, and
/// barriers are placed only for the refs that are passed in.
fn check_captures(inline: Inline<'_>) -> Result<(), Diagnostic> {
    let mut own: FxHashSet<_> = inline.0.body().arguments().into_iter().collect();
    // Once indexers are merged, the views in the body start from the roots of those passed in.
    let refs = inline.operands().into_iter().filter(|operand| operand.ty().is_memref());
    own.extend(refs.map(|passed| passed.defining_op().and_then(View::of).map_or(passed, View::root)));
    for op in inline.0.descendants() {
        let mut operands = op.operands().into_iter().enumerate();
        if let Some((position, value)) = operands.find(|(_, value)| !own.contains(value) && !may_be_captured(*value)) {
            let (what, help) = match value.ty() {
                ty if ty.is_vector() => ("tile", "pass it as an operand of `mgpu.inline`, with a layout"),
                ty if ty.is_memref() => ("ref", "pass it as an operand of `mgpu.inline`, with `#mgpu.ref`"),
                _ => ("pointer", "pass its ref with `#mgpu.ref`, and take the address in the body"),
            };
            let (name, ty) = (op.name(), value.ty());
            let message =
                format!("operand {position} of `{name}` captures a {what}, `{ty}`, from outside `mgpu.inline`");
            return Err(op.error(message).help(help).note(value.location().resolve(), "it is defined here"));
        }
        own.extend(op.results().into_iter().chain(op.blocks().into_iter().flat_map(|block| block.arguments())));
    }
    Ok(())
}

/// Scalars are uniform. A constant whose elements are all the same is that in any layout, and upstream's passes
/// may share one between the body and the code around it.
fn may_be_captured(value: Value<'_>) -> bool {
    value.ty().as_scalar().is_some()
        || value.ty().as_barriers().is_some()
        || matches!(value.as_constant(), Some(Constant::Splat(_)))
}
