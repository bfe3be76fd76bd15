//! Each pass can be used alone: it first runs the earlier ones whose work it needs and does not find done.

use mgpu_dialect::{
    Diagnostics, Function,
    ir::{Editor, Op, Value},
    ops::{Alloc, Kind, Upstream, View},
};

use crate::analysis::is_argument;

pub fn inline_helpers(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    match Function::all(editor).into_iter().all(Function::is_kernel) {
        true => Ok(()),
        false => (crate::inline_helpers::PASS.run)(editor),
    }
}

pub fn merge_indexers(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    inline_helpers(editor)?;
    if editor.root().descendants().into_iter().all(is_merged) {
        return Ok(());
    }
    (crate::select_hardware::PASS.run)(editor)?;
    (crate::merge_indexers::PASS.run)(editor)
}

fn is_merged(op: Op<'_>) -> bool {
    let is_root = |value: Value<'_>| {
        is_argument(value) || matches!(value.defining_op().and_then(Kind::find), Some(Kind::Alloc(_) | Kind::Peer(_)))
    };
    let is_view = |value: Value<'_>| value.defining_op().and_then(View::of).is_some();
    let mut refs = op.operands().into_iter().filter(|operand| operand.ty().is_memref());
    match Kind::find(op) {
        Some(
            Kind::Load(_)
            | Kind::Store(_)
            | Kind::Atomic(_)
            | Kind::Address(_)
            | Kind::Inline(_)
            | Kind::LaneCopy(_)
            | Kind::TmaLoad(_)
            | Kind::TmaStore(_)
            | Kind::TmaPrefetch(_)
            | Kind::Signal(_)
            | Kind::Await(_),
        ) => refs.all(|operand| is_root(operand) || is_view(operand)),
        Some(Kind::View(_) | Kind::Alloc(_) | Kind::Peer(_) | Kind::Upstream(Upstream::AlignedPointer)) => {
            refs.all(is_root)
        }
        Some(Kind::Wgmma(_)) => refs.all(|operand| {
            let root = operand.defining_op().and_then(View::of).map_or(operand, View::root);
            root.defining_op().and_then(Alloc::of).is_some_and(|buffer| buffer.tiling().is_some())
        }),
        Some(Kind::Stride(_) | Kind::TensorMap(_)) => refs.all(is_argument),
        Some(Kind::Upstream(Upstream::Dim)) => {
            let rank = op.operand(0).ty().as_ref().map_or(0, |ty| ty.rank() as i64);
            refs.all(is_argument) && op.operand(1).as_integer().is_some_and(|dim| (0..rank).contains(&dim))
        }
        Some(Kind::SetRegisters(_)) => op.ancestors().any(|outer| outer.has(Function::REGISTERS)),
        _ => refs.next().is_none(),
    }
}

pub fn allocate_shared(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    merge_indexers(editor)?;
    if Function::kernels(editor).iter().all(|kernel| kernel.0.has(Function::SHARED_BYTES)) {
        return Ok(());
    }
    (crate::infer_layouts::PASS.run)(editor)?;
    (crate::allocate_shared::PASS.run)(editor)
}
