//! `mgpu-expand-sorts`: a sort becomes a network that finds positions, and an `mgpu.take` for each result.
//!
//! Invariant: the network sees each key joined with its position. No two such numbers are equal, so the sort is stable.
//!
//! ```mlir
//! %k, %v = mgpu.sort %keys, %values    // %sorted = mgpu.bitonic_sort (rank of %keys << 10 | iota)
//!                                      // %k = mgpu.take %keys, (%sorted & 1023)
//!                                      // %v = mgpu.take %values, (%sorted & 1023)
//! ```

mod lines;
mod reload;
mod selection;

use mgpu_dialect::{
    Element, Emitter, Function, Semantics,
    ir::{Pass, Value},
    ops::{Arith, Iota, Sort},
};
use mgpu_layout::MAX_RANK;

use self::{
    lines::Lines,
    selection::{Order, power_of_two},
};
use crate::rewrite::erase_leftovers;

pub static PASS: Pass = Pass {
    name: "mgpu-expand-sorts",
    summary: "Rewrite each sort as sorting networks on keys with their positions, and takes by those positions",
    run: |editor| {
        for kernel in Function::kernels(editor) {
            let sorts = Vec::from_iter(kernel.0.descendants().into_iter().filter_map(Sort::of));
            for &sort in &sorts {
                let (e, values) = (Emitter::before(sort.0), sort.values());
                let lines = Lines { e: &e, axis: sort.axis(), kernel, sort: sort.0 };
                let order = Order::of(sort);
                let count = lines.extent(sort.0.result(0));
                let results = match chunks(lines, &values, count).filter(|_| kernel.semantics() == Semantics::Block) {
                    Some(chunks) => first_of_chunks(lines, order, &values, count, chunks),
                    None => first(lines, order, &values, count),
                };
                editor.replace(sort.0, &results);
            }
            if !sorts.is_empty() {
                erase_leftovers(editor, kernel);
            }
        }
        Ok(())
    },
};

/// The longest line that a warp searches without spilling.
const CHUNK_ELEMENTS: i64 = 4096;
/// The most groups that are loaded again. With more, their keys would be a long line themselves.
const MOST_RELOADED: i64 = 256;

/// The first `count` elements of each of `values`, in the order of the first of them.
fn first<'m>(lines: Lines<'_, 'm>, order: Order, values: &[Value<'m>], count: i64) -> Vec<Value<'m>> {
    let positions = lines.shortened(order.first_positions(lines, values[0], count), count);
    let take = |&value: &Value<'m>| match lines.is_position(value) {
        true => lines.resized(positions, value.element()),
        false => lines.take(value, positions, lines.e.cx().bits(value.element(), 0)),
    };
    values.iter().map(take).collect()
}

/// Into how many chunks to cut a long line of which few elements are wanted. Warpgroups and strips share out lines, but
/// never split one. It takes none where the groups that hold those elements can be loaded again.
fn chunks<'m>(lines: Lines<'_, 'm>, values: &[Value<'m>], count: i64) -> Option<i64> {
    let (keys, length) = (values[0], CHUNK_ELEMENTS.max(2 * power_of_two(count)));
    let reloads = || count <= MOST_RELOADED && values.iter().all(|&value| lines.can_gather(value));
    let pays = lines.is_long(keys) && lines.extent(keys) >= 2 * length && keys.shape().len() < MAX_RANK && !reloads();
    pays.then(|| power_of_two((lines.extent(keys) + length - 1) / length))
}

/// As [`first`], from the first of each chunk. Those are in order of position where their keys are equal.
fn first_of_chunks<'m>(
    lines: Lines<'_, 'm>,
    order: Order,
    values: &[Value<'m>],
    count: i64,
    chunks: i64,
) -> Vec<Value<'m>> {
    let (e, inner) = (lines.e, Lines { axis: lines.axis + 1, ..lines });
    let length = (lines.extent(values[0]) + chunks - 1) / chunks;
    let is_position = |i: usize| i > 0 && lines.is_position(values[i]);
    let mut parts: Vec<Value<'m>> = Vec::new();
    for (i, &value) in values.iter().enumerate() {
        let fill = if i == 0 { order.last(e, value.element()) } else { e.cx().bits(value.element(), 0) };
        parts.push(match is_position(i) {
            true => inner.positions(parts[0], Element::I32),
            false => lines.split(lines.padded(value, chunks * length, fill), length),
        });
    }
    let per_chunk = power_of_two(count);
    let join = |(i, mut part): (usize, Value<'m>)| {
        if is_position(i) {
            let start = lines.with(Arith::MulI, Iota::emit(e, lines.axis).value(part.ty()), length);
            part = lines.resized(e.apply(Arith::AddI, [part, start]), values[i].element());
        }
        lines.joined(part)
    };
    let candidates = Vec::from_iter(first(inner, order, &parts, per_chunk).into_iter().enumerate().map(join));
    match self::chunks(lines, &candidates, count) {
        Some(chunks) => first_of_chunks(lines, order, &candidates, count, chunks),
        None => first(lines, order, &candidates, count),
    }
}
