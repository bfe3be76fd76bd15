//! Gives each `mgpu.alloc` its place in shared memory, and the swizzle that suits its accesses.

use mgpu_dialect::{
    Diagnostic, Diagnostics, Function, Semantics,
    attributes::Syntax,
    ir::{Editor, Op, Pass},
    ops::{Alloc, Inline, Kind, View},
};
use mgpu_layout::{Host, Swizzle, wavefronts};

use crate::{
    analysis::{MergedView, Ranges, SHARED_ALIGNMENT, accessed_view, chosen_layout},
    prerequisites,
};

pub static PASS: Pass = Pass {
    name: "mgpu-allocate-shared",
    summary: "Place the shared buffers, and swizzle them against bank conflicts",
    run,
};

fn run(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    prerequisites::merge_indexers(editor)?;
    for kernel in Function::kernels(editor) {
        let buffers: Vec<_> = kernel.0.descendants().into_iter().filter_map(Alloc::of).collect();
        let total = buffers.iter().fold(0i64, |total, &buffer| total.saturating_add(footprint(buffer)));
        check_budget(kernel, total)?;
        kernel.0.set_attribute(Function::SHARED_BYTES, editor.cx().i64(total));
        let ranges = std::cell::LazyCell::new(|| Ranges::of_kernel(kernel));
        let mut offset = 0;
        for buffer in buffers {
            buffer.0.set_attribute("offset", editor.cx().i64(offset));
            offset += footprint(buffer);
            buffer.0.remove_attribute("swizzle");
            if let Some(swizzle) = best_swizzle(kernel, buffer, &ranges) {
                buffer.0.set_attribute("swizzle", swizzle.to_attribute(editor.cx()));
            }
        }
    }
    Ok(())
}

fn bytes(buffer: Alloc<'_>) -> i64 {
    let ty = buffer.0.result(0).ty().as_ref().expect("a verified buffer");
    let bits =
        ty.extents.iter().flatten().fold(ty.element.stored_bits().into(), |bits: i64, &n| bits.saturating_mul(n));
    (bits as u64).div_ceil(8) as i64
}

/// Whole lines, since a swizzle moves bytes within one.
pub fn footprint(buffer: Alloc<'_>) -> i64 {
    (bytes(buffer) as u64).next_multiple_of(SHARED_ALIGNMENT as u64) as i64
}

pub fn check_budget(kernel: Function<'_>, total: i64) -> Result<(), Diagnostic> {
    let limit = kernel.target().limits().shared_bytes;
    if total <= limit {
        return Ok(());
    }
    let error = kernel.0.error(format!("this kernel needs {total} bytes of shared memory, and a block has {limit}"));
    let mut buffers: Vec<_> = kernel.0.descendants().into_iter().filter_map(Alloc::of).collect();
    buffers.sort_by_key(|&buffer| -bytes(buffer));
    let note = |error: Diagnostic, buffer: Alloc<'_>| {
        error.note(buffer.0.source_location(), format!("{} bytes here", bytes(buffer)))
    };
    Err(buffers.into_iter().take(16).fold(error.help("use smaller tiles"), note))
}

/// The accesses to a buffer; `None` if its address is given away, so that it must stay in plain order.
fn accesses(buffer: Alloc<'_>) -> Option<Vec<Op<'_>>> {
    let (mut found, mut pending) = (Vec::new(), vec![buffer.0.result(0)]);
    while let Some(value) = pending.pop() {
        for (user, _) in value.uses() {
            match View::of(user) {
                Some(view) => pending.push(view.0.result(0)),
                None if accessed_view(user).is_some() => found.push(user),
                None => return None,
            }
        }
    }
    Some(found)
}

fn best_swizzle<'m>(kernel: Function<'m>, buffer: Alloc<'m>, ranges: &Ranges<'m>) -> Option<Swizzle> {
    let accesses = accesses(buffer).filter(|_| kernel.semantics() == Semantics::Warpgroup)?;
    if accesses
        .iter()
        .any(|op| matches!(Kind::of(*op), Kind::Atomic(_)) || op.ancestors().any(|op| Inline::of(op).is_some()))
    {
        return None;
    }
    let pattern = |op: Op<'m>| {
        let view = MergedView::of(accessed_view(op).expect("an access"));
        let (geometry, layout) = (view.geometry(ranges), chosen_layout(op, &view.shape));
        let width = geometry.width_in(&layout).elements;
        let offsets = geometry.warp_offsets(&layout).into_iter().map(i64::abs).collect();
        (offsets, (width * geometry.element_bits / 8).max(1), (layout.register_count() / width).max(1))
    };
    let patterns: Vec<(Vec<i64>, i64, i64)> = accesses.into_iter().map(pattern).collect();
    let widest = patterns.iter().map(|&(_, width, _)| width).max()?;
    Swizzle::cheapest(widest, bytes(buffer), |swizzle| {
        let passes = |(offsets, width, count): &(Vec<i64>, i64, i64)| {
            let moved: Vec<_> =
                offsets.iter().map(|&at| swizzle.map_or(at, |swizzle| swizzle.apply(&Host, at))).collect();
            count * wavefronts(&moved, *width)
        };
        patterns.iter().map(passes).sum()
    })
}
