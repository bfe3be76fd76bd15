//! The rules of rings and roles. Those that need the ring or the kernel of an op apply once its helper is inlined.

use rustc_hash::FxHashMap;

use super::{
    Errors, Verdict,
    access::{check_fill, static_shape},
    hopper::{self, MAX_ARRIVALS, MAX_BARRIERS},
    rules::{has_type, result_is},
    types::ref_type,
};
use crate::{
    Element, Function, WARPGROUP_LANES,
    ir::{Block, Op, RefType, Space, Value},
    ops::{Alloc, Kind, OperandKind, Ring, RingFill, Roles, Yield},
};

/// In a block.
const MAX_WARPGROUPS: usize = 4;

pub(super) fn ring(ring: Ring<'_>) -> Verdict {
    let (op, buffers) = (ring.0, ring.buffers());
    result_is(op, op.cx().ring())?;
    require!(op, !buffers.is_empty(), "`mgpu.ring` needs a buffer"; "give it an `mgpu.alloc` for each source");
    for (position, &buffer) in buffers.iter().enumerate() {
        hopper::in_space(op, "a buffer", buffer, Space::Shared)?;
        let stages = static_shape(op, buffer)?.first().copied().unwrap_or(0);
        require!(
            op,
            (1..=MAX_BARRIERS).contains(&stages),
            "the first dimension of a ring's buffer counts its stages, 1 to {MAX_BARRIERS}, found `{}`",
            buffer.ty()
        );
        require!(
            op,
            stages == ring.stages(),
            "buffer {position} has {stages} stages, and buffer 0 has {}",
            ring.stages()
        );
        require!(op, !buffers[..position].contains(&buffer), "buffer {position} is given to the ring twice");
    }
    let arrivals = ring.arrivals().unwrap_or(buffers.len());
    require!(op, (1..=MAX_ARRIVALS).contains(&arrivals), "a fill needs 1 to {MAX_ARRIVALS} arrivals, found {arrivals}");
    for (name, count) in [("consumers", ring.consumers()), ("turns", ring.turns())] {
        let count = count.unwrap_or(1);
        require!(op, (1..=MAX_WARPGROUPS).contains(&count), "`{name}` must be 1 to {MAX_WARPGROUPS}, found {count}";
            "leave it out where one warpgroup fills and takes");
    }
    require!(op, ring.full_barriers() <= MAX_BARRIERS,
        "stages times turns are {}; the limit is {MAX_BARRIERS}", ring.full_barriers(); "use fewer stages");
    let multicast = ring.multicast().unwrap_or_else(|| vec![Vec::new(); buffers.len()]);
    require!(op, multicast.len() == buffers.len() && multicast.iter().all(|axes| axes.len() < 2),
        "`multicast` needs a list of at most one axis for each of the {} buffers, found {multicast:?}", buffers.len();
        "`[[], [0]]` multicasts the second of two buffers along x");
    let axes = multicast.concat();
    require!(op, axes.iter().all(|&axis| axis < 3), "`multicast` names an axis of the cluster: 0, 1 or 2");
    require!(op, ring.consumers().is_some() || axes.is_empty() && ring.turns().is_none(),
        "a ring with `multicast` or `turns` needs `consumers`";
        "only their releases can tell the producer that a stage is free");
    Ok(())
}

pub(super) fn fill(fill: RingFill<'_>) -> Verdict {
    let (op, views) = (fill.0, fill.views());
    let fills = views.iter().filter(|(_, fill)| fill.is_some()).count();
    require!(
        op,
        usize::from(fill.turn().is_some()) + views.len() + fills == fill.sources().len()
            && fill.turn().is_none_or(|turn| OperandKind::Offset.admits(turn.ty())),
        "after its step, `mgpu.ring_fill` takes at most one turn, of type `index` or `i32`, and then views, each with at \
         most one fill"
    );
    views.into_iter().try_for_each(|(view, value)| {
        hopper::in_space(op, "a source", view, Space::Global).and_then(|()| check_fill(op, value, view))
    })
}

pub(super) fn roles(roles: Roles<'_>) -> Verdict {
    let (op, blocks, warpgroups) = (roles.0, roles.0.blocks(), roles.warpgroups());
    let count = blocks.len();
    require!(
        op,
        warpgroups.len() == count && warpgroups.iter().all(|n| (1..=MAX_WARPGROUPS).contains(n)),
        "`warpgroups` needs a count of 1 to {MAX_WARPGROUPS} for each of the {count} roles, found {warpgroups:?}"
    );
    if let Some(registers) = roles.registers() {
        require!(
            op,
            registers.len() == count,
            "`registers` needs a count for each of the {count} roles, found {registers:?}"
        );
        registers.into_iter().try_for_each(|count| hopper::register_count(op, count))?;
    }
    for block in blocks {
        let arguments = block.arguments();
        require!(op, arguments.len() < 2, "a role takes at most its number, found {} arguments", arguments.len();
            "use the values around it directly");
        arguments.into_iter().try_for_each(|it| has_type(op, "the argument", it, op.cx().scalar(Element::Index)))?;
        let end = block.last_op().expect("the blocks were checked");
        require!(end, end.operand_count() == 0, "the `{}` of a role takes no values", Yield::NAME;
            "pass results through memory");
    }
    require!(op, role_of(op).is_none(), "`mgpu.roles` cannot stand within a role"; "give the outer one more regions");
    Ok(())
}

/// The region of `mgpu.roles` that holds `op`.
fn role_of(op: Op<'_>) -> Option<Block<'_>> {
    [op].into_iter().chain(op.ancestors()).find(|inner| inner.parent().and_then(Roles::of).is_some())?.block()
}

/// The rules between ops, in a function each of whose ops is right by itself.
pub(super) fn check_uses(function: Function<'_>, errors: &mut Errors) {
    let warpgroups = function.is_kernel().then(|| (function.threads() / WARPGROUP_LANES) as usize);
    let mut first_users = FxHashMap::default();
    for op in function.0.descendants() {
        let verdict = match Kind::of(op) {
            Kind::Roles(roles) => warpgroups.map_or(Ok(()), |warpgroups| covers_block(roles, warpgroups)),
            Kind::Ring(ring) => fits_kernel(ring, warpgroups),
            kind @ (Kind::RingFill(_) | Kind::RingAcquire(_) | Kind::RingTake(_)) => {
                let Some(ring) = Ring::used_by(op) else { continue };
                if ring.consumers().is_none() && role_of(op).is_some() {
                    errors.record(stays_in_role(op, *first_users.entry(ring.0).or_insert(op)));
                }
                fits_ring(op, kind, ring).map_err(|error| error.note(ring.0.source_location(), "the ring is made here"))
            }
            _ => continue,
        };
        errors.record(verdict);
    }
}

fn covers_block(roles: Roles<'_>, warpgroups: usize) -> Verdict {
    let total: usize = roles.warpgroups().into_iter().sum();
    require!(roles.0, total == warpgroups, "the roles have {total} warpgroups, and the block has {warpgroups}";
        format!("`mgpu.threads` is {WARPGROUP_LANES} for each"));
    Ok(())
}

/// `warpgroups` is `None` in a helper.
fn fits_kernel(ring: Ring<'_>, warpgroups: Option<usize>) -> Verdict {
    let needed = ring.consumers().unwrap_or(1) * ring.turns().unwrap_or(1);
    let Some(warpgroups) = warpgroups else { return Ok(()) };
    require!(ring.0, needed <= warpgroups, "the ring has {needed} consumers, and the block has {warpgroups} warpgroups";
        "`consumers` counts those of one block that release each step");
    for (position, buffer) in ring.buffers().into_iter().enumerate() {
        let is_private = buffer.defining_op().and_then(Alloc::of).is_some_and(Alloc::private);
        require!(ring.0, !is_private, "buffer {position} of the ring is `private`";
            "the warpgroups of a block share a ring");
    }
    Ok(())
}

fn stays_in_role<'m>(op: Op<'m>, first: Op<'m>) -> Verdict {
    let [here, there] = [op, first].map(role_of);
    if here == there || here.and_then(Block::parent_op) != there.and_then(Block::parent_op) {
        return Ok(());
    }
    let error = op.error("a ring without `consumers` is used by two roles");
    Err(error
        .note(first.source_location(), "the other uses it here")
        .help("give it `consumers`, and release each step"))
}

fn fits_ring<'m>(op: Op<'m>, kind: Kind<'m>, ring: Ring<'m>) -> Verdict {
    let (name, buffers) = (op.name(), ring.buffers());
    let turn = if let Kind::RingFill(fill) = kind { fill.turn() } else { op.get_operand(2) };
    require!(
        op,
        turn.is_some() == ring.turns().is_some(),
        "`{name}` takes a turn after its step if the ring has `turns`, and only then"
    );
    let views = match kind {
        Kind::RingFill(fill) => return fills_ring(fill, ring),
        Kind::RingAcquire(_) => {
            let (mut results, count) = (op.results(), buffers.len());
            require!(
                op,
                results.len() == count + 2,
                "`{name}` gives {count} views, the barriers and an index, found {} results",
                results.len()
            );
            has_type(op, "the last result", results[count + 1], op.cx().scalar(Element::Index))?;
            has_type(op, "the barriers", results[count], op.cx().barriers(ring.full_barriers()))?;
            results.truncate(count);
            results
        }
        _ => op.results(),
    };
    require!(
        op,
        views.len() == buffers.len(),
        "`{name}` gives a view for each of the ring's {} buffers, found {} results",
        buffers.len(),
        views.len()
    );
    views.into_iter().zip(buffers).try_for_each(|(view, buffer)| is_stage(op, view, buffer))
}

fn fills_ring<'m>(fill: RingFill<'m>, ring: Ring<'m>) -> Verdict {
    let (op, views, buffers) = (fill.0, fill.views(), ring.buffers());
    require!(
        op,
        views.len() == buffers.len(),
        "`mgpu.ring_fill` needs a source for each of the ring's {} buffers, found {}",
        buffers.len(),
        views.len()
    );
    let arrivals = ring.arrivals().unwrap_or(buffers.len());
    require!(op, arrivals == buffers.len(),
        "`mgpu.ring_fill` arrives once for each of {} buffers, and the ring expects {arrivals} arrivals", buffers.len();
        "fill it through `mgpu.ring_acquire`");
    for (position, ((view, _), buffer)) in views.into_iter().zip(buffers).enumerate() {
        let (found, stage) = (ref_type(view), ref_type(buffer).at_first());
        require!(
            op,
            found.extents == stage.extents && found.element == stage.element,
            "source {position} must have the shape and element type of one stage of `{}`, found `{}`",
            buffer.ty(),
            view.ty()
        );
    }
    Ok(())
}

/// As of any view, each stride is `?` or true.
fn is_stage<'m>(op: Op<'m>, view: Value<'m>, buffer: Value<'m>) -> Verdict {
    let stage = ref_type(buffer).at_first();
    let fits = view.ty().as_ref().is_some_and(|found| {
        found.strides.iter().zip(&stage.strides).all(|(claimed, truth)| claimed.is_none() || claimed == truth)
            && RefType { strides: stage.strides.clone(), ..found } == stage
    });
    if fits { Ok(()) } else { has_type(op, &format!("result {}", view.position()), view, op.cx().memref(&stage)) }
}
