//! Splits a kernel into two roles. The producer has a copy of what the fills need, and makes them.

use mgpu_dialect::{
    Element, Emitter,
    attributes::Syntax,
    ir::{Editor, Op, Value},
    ops::{BeginRange, ConsumerBarrier, EndRange, Kind, RingFill, Roles, Upstream, Wgmma, Yield},
};

use super::{projection::Projection, steps::Deep};
use crate::analysis::{Budget, PlainRing, Precedence, Slice, is_for_the_first, readers, set_up, uses_block_id};

pub fn split_off<'m>(editor: &Editor<'m>, budget: &Budget<'m>, rings: &[Deep<'m>]) {
    let (cx, kernel, mut fills) = (editor.cx(), budget.kernel, Vec::new());
    for ring in rings.iter().flat_map(|(uses, _)| uses) {
        unwrap(editor, ring.fill.0, ring.site);
        ring.ring.0.set_attribute("consumers", cx.i64(budget.warpgroups));
        fills.push(ring.fill.0);
    }
    let precedence = Precedence::of_kernel(kernel);
    for prefetch in kernel.0.descendants().into_iter().filter(|&op| matches!(Kind::of(op), Kind::Prefetch(_))) {
        let site = prefetch.parent().filter(|&parent| is_for_the_first(parent)).unwrap_or(prefetch);
        let slice = Slice::of(prefetch.operands(), [site], &precedence);
        if slice.is_ok_and(|slice| !slice.holds(|op| matches!(Kind::of(op), Kind::WarpgroupId(_)))) {
            unwrap(editor, prefetch, site);
            fills.push(prefetch);
        }
    }
    let ops = kernel.0.descendants();
    if kernel.cluster()[0] > 1 {
        rings.iter().for_each(|(uses, _)| multicast(uses, kernel.cluster()[0], &precedence));
    }
    let is_for_both = |op| {
        matches!(Kind::of(op), Kind::EnterBlock(_))
            || matches!(Kind::of(op), Kind::AwaitPreviousKernel(_)) && op.parent() == Some(kernel.0)
    };
    let made: Vec<_> = ops.iter().copied().filter(|&op| fills.contains(&op) || is_for_both(op)).collect();
    let mut slice = Slice::of(made.iter().flat_map(|op| op.operands()), made.iter().copied(), &precedence)
        .expect("a checked slice");
    slice.ops.extend(made);

    let (mut work, kept) = (kernel.body().ops(), set_up(kernel));
    let e = Emitter::before(work.pop().expect("a terminator"));
    work.retain(|op| !kept.contains(op));
    slice.ops.retain(|op| !kept.contains(op));
    e.set_location(kernel.0.location());
    let registers = budget.moved_registers().map(|counts| counts.map(|count| count as usize).into());
    let roles = Roles::emit(&e, vec![budget.warpgroups as usize, 1], registers).build();
    let consumer = roles.regions()[0].append_block(&[cx.scalar(Element::Index)], e.location());
    let producer = roles.regions()[1].append_block(&[], e.location());
    e.within(producer, || {
        BeginRange::emit(&e, "load".into()).build();
        Projection::new(&e, &slice).copy_ops(&work);
        EndRange::emit(&e).build();
    });
    work.into_iter().for_each(|op| op.move_to_end(consumer));
    [consumer, producer].into_iter().for_each(|block| e.within(block, || _ = Yield::emit(&e, &[]).build()));

    fills.into_iter().for_each(|fill| editor.erase(fill));
    for op in consumer.descendants().into_iter().rev() {
        match Kind::of(op) {
            // The producer's copy of a load reports its fault.
            kind if slice.ops.contains(&op)
                && (kind.is_pure() || matches!(kind, Kind::Load(_)))
                && !op.results().into_iter().any(Value::is_used) =>
            {
                editor.erase(op)
            }
            Kind::WarpgroupId(_) => editor.replace(op, &consumer.arguments()),
            Kind::Upstream(Upstream::Barrier) => {
                e.move_before(op);
                ConsumerBarrier::emit(&e, budget.warpgroups as usize).build();
                editor.erase(op);
            }
            _ => {}
        }
    }
}

/// Takes `op` out of `site`, the branch in which the first warpgroup runs it for all.
fn unwrap<'m>(editor: &Editor<'m>, op: Op<'m>, site: Op<'m>) {
    if site != op {
        op.move_before(site);
        editor.erase(site);
    }
}

/// Has the blocks of a cluster fetch together the sources that are the same in all of them.
fn multicast<'m>(uses: &[PlainRing<'m>], cluster: i64, precedence: &Precedence<'m>) {
    // After an ordinary read of a stage, its release to a peer is slow.
    if uses.iter().flat_map(|it| readers(it.take)).any(|reader| Wgmma::of(reader).is_none()) {
        return;
    }
    let is_common = |buffer: usize, fill: RingFill<'m>| {
        let (view, padding) = fill.views()[buffer];
        let slice = Slice::of([view].into_iter().chain(padding), [fill.0], precedence).expect("a checked slice");
        !slice.holds(|op| uses_block_id(op, 0, Some(cluster)))
    };
    let ring = uses[0].ring;
    let axes = (0..ring.buffers().len())
        .map(|buffer| Vec::from_iter(uses.iter().all(|it| is_common(buffer, it.fill)).then_some(0)));
    let axes: Vec<Vec<usize>> = axes.collect();
    if axes.iter().any(|axes| !axes.is_empty()) {
        ring.0.set_attribute("multicast", axes.to_attribute(ring.0.cx()));
    }
}
