//! The rules of barriers, asynchronous copies, clusters and the tensor cores.

use mgpu_layout::{MAX_BOXES, PanelLayout};

use super::{
    Verdict,
    access::{check_fill, check_transfer, static_shape},
    rules::{has_type, result_is},
    types::ref_type,
};
use crate::{
    Element, Function, WARPGROUP_LANES,
    attributes::AtomicKind,
    ir::{Op, Space, Value},
    ops::{Alloc, AsyncLoad, AsyncStore, Barriers, ConsumerBarrier, EndCopies, Peer, TensorMap, Wgmma, WgmmaWait},
};

/// Each warpgroup keeps a bit for the phase of each.
pub(super) const MAX_BARRIERS: i64 = 32;
/// The hardware counts up to 2^20 lanes.
pub(super) const MAX_ARRIVALS: usize = 4096;
/// Of the count in a wait.
const MAX_PENDING: usize = 63;

pub(super) fn barriers(barriers: Barriers<'_>) -> Verdict {
    let (op, ty) = (barriers.0, barriers.0.result(0).ty());
    require!(op, ty.as_barriers().is_some(), "the result of `mgpu.barriers` must be `!mgpu.barriers<N>`, found `{ty}`");
    let counts = [barriers.arrivals(), barriers.warp_arrivals().unwrap_or(0)];
    require!(
        op,
        counts != [0, 0] && counts.iter().all(|&count| count <= MAX_ARRIVALS),
        "a barrier needs 1 to {MAX_ARRIVALS} arrivals, found {}",
        counts[0].max(counts[1])
    );
    Ok(())
}

pub(super) fn end_copies(end: EndCopies<'_>) -> Verdict {
    require!(end.0, end.0.operand_count() != 1, "`mgpu.end_copies` takes barriers and an index, or neither");
    Ok(())
}

pub(super) fn register_count(op: Op<'_>, count: usize) -> Verdict {
    require!(
        op,
        (24..=256).contains(&count) && count.is_multiple_of(8),
        "a lane can have 24 to 256 registers, in steps of 8, found {count}"
    );
    Ok(())
}

pub(super) fn consumer_barrier(barrier: ConsumerBarrier<'_>) -> Verdict {
    let (op, count) = (barrier.0, barrier.warpgroups() as i64);
    let kernel =
        op.ancestors().find(|op| op.name() == "func.func").map(Function).filter(|function| function.is_kernel());
    let most = kernel.map_or(0, |kernel| kernel.threads() / WARPGROUP_LANES);
    require!(op, (1..=most).contains(&count), "`warpgroups` is {count}, and the kernel around it has {most}");
    Ok(())
}

pub(super) fn tiling(alloc: Alloc<'_>) -> Verdict {
    let (op, buffer) = (alloc.0, alloc.0.result(0));
    if let Some(over) = alloc.over() {
        in_space(op, "the buffer overlaid", over, Space::Shared)?;
    }
    let Some(panel) = alloc.tiling().filter(|&panel| panel != 0) else { return Ok(()) };
    let tiling = PanelLayout::new(&static_shape(op, buffer)?, buffer.element().stored_bits().into(), panel as i64);
    require!(op, tiling.is_some(), "`{}` cannot be stored in panels of {panel} bytes", buffer.ty();
        "panels have 16, 32, 64 or 128 bytes; rows must consist of whole panels, and come in multiples of eight");
    Ok(())
}

pub(super) fn in_space(op: Op<'_>, what: &str, view: Value<'_>, space: Space) -> Verdict {
    let name = if space == Space::Global { "global" } else { "shared" };
    require!(
        op,
        ref_type(view).space == space,
        "{what} of `{}` must be in {name} memory, found `{}`",
        op.name(),
        view.ty()
    );
    Ok(())
}

pub(super) fn peer(peer: Peer<'_>) -> Verdict {
    in_space(peer.0, "the buffer", peer.buffer(), Space::Shared)?;
    result_is(peer.0, peer.buffer().ty())
}

pub(super) fn semaphore(op: Op<'_>) -> Verdict {
    let semaphore = op.operand(0);
    in_space(op, "the semaphore", semaphore, Space::Global)?;
    require!(op, ref_type(semaphore).rank() == 0 && semaphore.element() == Element::I32,
        "a semaphore is one `i32`, found `{}`", semaphore.ty(); "pick an element with the indexer `at`");
    Ok(())
}

/// The first two operands of a copy whose source is in `from`.
pub(super) fn directed(op: Op<'_>, from: Space) -> Verdict {
    in_space(op, "the source", op.operand(0), from)?;
    check_transfer(op, op.operand(0), op.operand(1))
}

pub(super) fn async_load(load: AsyncLoad<'_>) -> Verdict {
    directed(load.0, Space::Global)?;
    check_fill(load.0, load.fill(), load.from())
}

pub(super) fn async_store(store: AsyncStore<'_>) -> Verdict {
    directed(store.0, Space::Shared)?;
    reduction(store.0, store.reduce())
}

fn reduction(op: Op<'_>, kind: Option<AtomicKind>) -> Verdict {
    let (Some(kind), element) = (kind, op.operand(0).element()) else { return Ok(()) };
    require!(
        op,
        kind.applies_to(element) && !matches!(kind, AtomicKind::Exchange | AtomicKind::CompareAndSwap),
        "a store cannot reduce {element} by `{}`",
        kind.name()
    );
    Ok(())
}

pub(super) fn tma_reduction(op: Op<'_>, kind: Option<AtomicKind>) -> Verdict {
    let (Some(kind), element) = (kind, op.operand(0).element()) else { return Ok(()) };
    require!(op, kind.suits_tma(element), "`mgpu.tma_store` cannot reduce by `{}` in {element}", kind.name();
        "use `mgpu.async_store`, which takes every reduction");
    Ok(())
}

pub(super) fn prefetch(op: Op<'_>) -> Verdict {
    in_space(op, "the view", op.operand(0), Space::Global)?;
    static_shape(op, op.operand(0)).map(drop)
}

pub(super) fn pending(op: Op<'_>, count: usize) -> Verdict {
    require!(op, count <= MAX_PENDING, "at most {MAX_PENDING} may stay pending, found {count}");
    Ok(())
}

pub(super) fn tensor_map(map: TensorMap<'_>) -> Verdict {
    let (op, extents) = (map.0, map.box_extents());
    in_space(op, "the root", map.root(), Space::Global)?;
    require!(
        op,
        (1..=5).contains(&extents.len()) && extents.iter().all(|extent| (1..=256).contains(extent)),
        "a box has 1 to 5 extents of 1 to 256, found {extents:?}"
    );
    require!(
        op,
        map.numbers().len() == 1 + 2 * extents.len(),
        "`mgpu.tensor_map` takes an offset, and an extent and a stride for each of {} dimensions",
        extents.len()
    );
    require!(
        op,
        [0, 32, 64, 128].contains(&map.swizzle_bytes()),
        "a tensor map has a swizzle of 0, 32, 64 or 128 bytes"
    );
    result_is(op, op.cx().scalar(Element::I64))
}

/// That the map, the coordinates and `axes` of a `tma` op agree with its view.
pub(super) fn placement<'m>(op: Op<'m>, map: Value<'m>, coordinates: &[Value<'m>], axes: &[usize]) -> Verdict {
    let shape = static_shape(op, op.operand(0))?;
    let map = map.defining_op().and_then(TensorMap::of);
    let mut extents =
        map.and_then(|map| crate::attributes::read::<Vec<usize>>(map.0, "box_extents")).unwrap_or_default();
    if let Some(bytes) = extents.first_mut().filter(|_| op.operand(0).element().is_packed()) {
        *bytes = bytes.saturating_mul(2);
    }
    let covers = {
        let divides =
            |(&axis, &extent): (&usize, &i64)| extents.get(axis).is_some_and(|&n| n > 0 && extent % n as i64 == 0);
        extents.len() == coordinates.len() && axes.len() == shape.len() && axes.iter().zip(&shape).all(divides)
    };
    require!(
        op,
        covers && !extents.is_empty(),
        "`{}` needs an `mgpu.tensor_map` whose boxes divide the view, and a coordinate for each of its dimensions",
        op.name()
    );
    let counts = axes.iter().zip(&shape).map(|(&axis, extent)| extent / extents[axis] as i64);
    let boxes = counts.fold(1, i64::saturating_mul);
    require!(op, boxes <= MAX_BOXES as i64, "`{}` takes at most {MAX_BOXES} boxes, found {boxes}", op.name());
    let root = map.and_then(|map| map.0.get_operand(0)).and_then(|root| root.ty().element());
    let element = op.operand(0).element();
    require!(op, root == Some(element), "the tensor map of `{}` must be of {element}, as the view is", op.name());
    Ok(())
}

pub(super) fn wgmma(wgmma: Wgmma<'_>) -> Verdict {
    use Element::*;
    let (op, a, b, accumulator) = (wgmma.0, wgmma.a(), wgmma.b(), wgmma.accumulator());
    let shape = |operand: Value<'_>, name| match operand.ty().is_vector() {
        true => Ok(operand.shape()),
        false => in_space(op, name, operand, Space::Shared).and_then(|()| static_shape(op, operand)),
    };
    let (left, right) = (shape(a, "`a`")?, shape(b, "`b`")?);
    let (&[m, k], &[depth, n]) = (left.as_slice(), right.as_slice()) else {
        return Err(op.error(format!("the operands of `mgpu.wgmma` have rank 2, found `{}` and `{}`", a.ty(), b.ty())));
    };
    let sum = match (a.element(), b.element()) {
        (F16, F16) | (F8E4M3 | F8E5M2, F8E4M3 | F8E5M2) if accumulator.element() == F16 => F16,
        (F16, F16) | (BF16, BF16) | (F32, F32) | (F8E4M3 | F8E5M2, F8E4M3 | F8E5M2) => F32,
        (I8, I8) => I32,
        (a, b) => {
            return Err(op
                .error(format!("the tensor cores cannot multiply {a} by {b}"))
                .help("use `vector.contract`, which is `@` in Python"));
        }
    };
    require!(op, k == depth, "`a` has {k} columns, and `b` has {depth} rows");
    for (name, extent, unit) in [("M", m, 64), ("N", n, 8), ("K", k, 256 / i64::from(a.element().bits()))] {
        require!(op, extent > 0 && extent % unit == 0, "{name} is {extent}; expected a multiple of {unit}";
            "pad the operands, or use `vector.contract` (`@` in Python), which takes any shape");
    }
    require!(op, sum == I32 || !(wgmma.a_unsigned() || wgmma.b_unsigned()), "only `i8` operands can be unsigned");
    has_type(op, "the accumulator", accumulator, op.cx().vector(&[m, n], sum))?;
    result_is(op, accumulator.ty())
}

pub(super) fn wgmma_wait(wait: WgmmaWait<'_>) -> Verdict {
    let (op, accumulators) = (wait.0, wait.accumulators());
    pending(op, wait.pending())?;
    require!(
        op,
        accumulators.iter().map(|value| value.ty()).eq(op.result_types()),
        "the results of `mgpu.wgmma_wait` must have the types of its operands"
    );
    for value in accumulators {
        let is_accumulator = matches!(value.element(), Element::F16 | Element::F32 | Element::I32)
            && mgpu_layout::Layout::wgmma(&value.shape()).is_ok();
        require!(op, is_accumulator, "`{}` is no accumulator of `mgpu.wgmma`", value.ty());
    }
    Ok(())
}
