//! Gives each `mgpu.alloc` its place in shared memory, and the swizzle that suits its accesses.

use std::cell::LazyCell;

use mgpu_dialect::{
    Diagnostics, Function, Semantics,
    attributes::Syntax,
    ir::{Editor, Op, Pass, Value},
    ops::{Alloc, Inline, Kind, LaneCopy, View},
};
use mgpu_layout::{Host, Swizzle, wavefronts};

use crate::analysis::{Intervals, MergedView, accessed_view, buffers, bytes, check_budget, chosen_layout, place};

pub static PASS: Pass = Pass {
    name: "mgpu-allocate-shared",
    summary: "Place the shared buffers, and swizzle them against bank conflicts",
    run,
};

fn run(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    for kernel in Function::kernels(editor).into_iter().filter(|&kernel| !has_fixed_addresses(kernel)) {
        let placement = place(kernel);
        check_budget(kernel, placement.bytes)?;
        kernel.0.set_attribute(Function::SHARED_BYTES, editor.cx().i64(placement.bytes));
        placement
            .offsets
            .into_iter()
            .for_each(|(buffer, offset)| buffer.set_attribute("offset", editor.cx().i64(offset)));
        let intervals = LazyCell::new(|| Intervals::of_kernel(kernel));
        for buffer in kernel.0.descendants().into_iter().filter_map(Alloc::of) {
            buffer.0.remove_attribute("swizzle");
            if let Some(swizzle) = best_swizzle(kernel, buffer, &intervals) {
                buffer.0.set_attribute("swizzle", swizzle.to_attribute(editor.cx()));
            }
        }
    }
    Ok(())
}

/// A kernel that is already lowered has the alignment and pitch of its buffers built into its addresses, so the buffers
/// must not move.
fn has_fixed_addresses(kernel: Function<'_>) -> bool {
    kernel.semantics() == Semantics::Lane
        && kernel.0.has(Function::SHARED_BYTES)
        && buffers(kernel).iter().all(|buffer| buffer.has("offset"))
}

fn shared_view(op: Op<'_>) -> Option<Value<'_>> {
    accessed_view(op).or(LaneCopy::of(op).map(LaneCopy::to))
}

/// The accesses to a buffer; `None` if its address escapes, so that it must stay in row-major order.
fn accesses(buffer: Alloc<'_>) -> Option<Vec<Op<'_>>> {
    let (mut found, mut pending) = (Vec::new(), vec![buffer.0.result(0)]);
    while let Some(value) = pending.pop() {
        for (user, _) in value.uses() {
            match View::of(user) {
                Some(view) => pending.push(view.0.result(0)),
                None if shared_view(user).is_some() => found.push(user),
                None if Alloc::of(user).is_some() => {}
                None => return None,
            }
        }
    }
    Some(found)
}

fn best_swizzle<'m>(kernel: Function<'m>, buffer: Alloc<'m>, intervals: &Intervals<'m>) -> Option<Swizzle> {
    let accesses =
        accesses(buffer).filter(|_| kernel.semantics() == Semantics::Warpgroup && buffer.tiling().is_none())?;
    if accesses
        .iter()
        .any(|op| matches!(Kind::of(*op), Kind::Atomic(_)) || op.ancestors().any(|op| Inline::of(op).is_some()))
    {
        return None;
    }
    let pattern = |op: Op<'m>| {
        let view = MergedView::of(shared_view(op).expect("an access"));
        let (geometry, layout) = (view.geometry(intervals), chosen_layout(op, &view.shape));
        let width = geometry.width_in(&layout).elements;
        let offsets = geometry.warp_offsets(&layout).into_iter().map(i64::abs).collect();
        (offsets, (width * geometry.element_bits / 8).max(1), (layout.register_count() / width).max(1))
    };
    let patterns: Vec<(Vec<i64>, i64, i64)> = accesses.into_iter().map(pattern).collect();
    let widest = patterns.iter().map(|&(_, width, _)| width).max()?;
    Swizzle::cheapest(widest, bytes(buffer.0), |swizzle| {
        let passes = |(offsets, width, count): &(Vec<i64>, i64, i64)| {
            let moved: Vec<_> =
                offsets.iter().map(|&at| swizzle.map_or(at, |swizzle| swizzle.apply(&Host, at))).collect();
            count * wavefronts(&moved, *width)
        };
        patterns.iter().map(passes).sum()
    })
}
