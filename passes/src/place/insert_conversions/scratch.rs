//! The buffers through which warps exchange values.
//!
//! A small exchange gets a buffer to itself, so that it needs one barrier and not two. Large ones share a pool.

use mgpu_dialect::{
    Element, Emitter, Function, WARPGROUP_LANES,
    ir::{Op, RefType, Space, Value},
    ops::{Alloc, UseScratch},
};

use crate::analysis::{
    BUFFER_ALIGNMENT, Exchange, LEAST_POOL_BYTES, SMALL_SCRATCH_BYTES, TIGHT_POOL_BYTES, free_bytes, whole_lines,
};

const MAX_SMALL_BUFFERS: usize = 8;
/// Larger exchanges take several rounds, so that more than one block fits on a multiprocessor.
const MAX_POOL_BYTES: i64 = 64 << 10;

pub fn provide<'m>(kernel: Function<'m>, needs: Vec<(Op<'m>, Vec<Exchange<'m>>)>) {
    if needs.is_empty() {
        return;
    }
    let (top, warpgroups) =
        (Emitter::before(kernel.body().first_op().expect("a terminator")), kernel.threads() / WARPGROUP_LANES);
    let ty = |bytes| top.cx().memref(&RefType::dense(Element::I8, Space::Shared, vec![Some(warpgroups), Some(bytes)]));
    let allocate = |user: Op<'m>, bytes| {
        top.set_location(user.location());
        Alloc::emit(&top, None, false, None, None, None, None).value(ty(bytes))
    };
    let (mut free, mut small) = (free_bytes(kernel), 0);
    let (mut pool, mut largest, mut indivisible) = (None::<Value<'m>>, 0, 0);
    for (op, exchanges) in needs {
        let buffer = |exchange: Exchange<'m>| {
            let bytes = whole_lines(exchange.bytes().expect("an exchange through memory"));
            if bytes <= SMALL_SCRATCH_BYTES && small < MAX_SMALL_BUFFERS && free - bytes >= LEAST_POOL_BYTES {
                (free, small) = (free - bytes, small + 1);
                return allocate(op, bytes);
            }
            largest = largest.max(bytes);
            if matches!(exchange, Exchange::Factors { .. }) {
                indivisible = indivisible.max(bytes);
            }
            *pool.get_or_insert_with(|| allocate(op, bytes))
        };
        let buffers: Vec<_> = exchanges.into_iter().map(buffer).collect();
        UseScratch::emit(&Emitter::before(op), &buffers).build();
    }
    if let Some(pool) = pool {
        let room = free.clamp(TIGHT_POOL_BYTES, MAX_POOL_BYTES) / BUFFER_ALIGNMENT * BUFFER_ALIGNMENT;
        pool.set_type(ty(largest.min(room).max(indivisible)));
    }
}
