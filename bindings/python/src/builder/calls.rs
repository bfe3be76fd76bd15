//! The builder's calls, by the names under which `mgpu.language` makes them.

use std::cell::Cell;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Rem, Shl, Shr, Sub};
use std::rc::Rc;

use mgpu::Element;
use mgpu::builder::{
    Accumulator, Arrivals, Atomic, Axis, Barrier, Barriers, Combine, Consumer, DYNAMIC, Destination, Factor, Indexer,
    Layout, MemoryOrder, Operand, Origin, Placement, Producer, Ref, Ring, Run, Shuffle, SortOrder, Stages, Steps,
    Tiling, Value, keep, steps,
};
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use pyo3::types::PyTuple;

use super::arguments::Outcome;
use super::regions::{Body, Handles};
use super::session::Call;

type Shape = Vec<i64>;

fn extents(shape: Vec<Option<i64>>) -> Shape {
    shape.into_iter().map(|extent| extent.unwrap_or(DYNAMIC)).collect()
}

/// A family of calls, as a function that gives `None` for a name outside it.
macro_rules! family {
    ($family:ident($call:ident, $b:ident) {
        $(methods($($method:ident($($other:ident),*)),* $(,)?);)?
        $($name:literal($($argument:ident: $ty:ty),*) => $body:expr;)*
    }) => {
        fn $family<'b, 'py>($call: &Call<'_, 'b, 'py>, name: &str, args: &Bound<'py, PyTuple>) -> PyResult<Option<Bound<'py, PyAny>>> {
            let (mut positions, $b) = (0.., $call.b);
            let mut next = || args.get_item(positions.next().expect("they do not end"));
            match name {
                $($(stringify!($method) => {
                    let x: Value<'b> = $call.read(&next()?)?;
                    $(let $other: Operand<'b> = $call.read(&next()?)?;)*
                    x.$method($($other),*).write($call).map(Some)
                })*)?
                $($name => {
                    $(let $argument: $ty = $call.read(&next()?)?;)*
                    Outcome::write($body, $call).map(Some)
                })*
                _ => Ok(None),
            }
        }
    };
}

pub fn make<'py>(call: &Call<'_, '_, 'py>, name: &str, args: &Bound<'py, PyTuple>) -> PyResult<Bound<'py, PyAny>> {
    let mut found =
        [elementwise, vectors, memory, control, lanes, schedules].into_iter().map(|family| family(call, name, args));
    found
        .find_map(Result::transpose)
        .unwrap_or_else(|| Err(PyValueError::new_err(format!("the builder has no call {name:?}"))))
}

family!(elementwise(call, b) {
    methods(
        add(y), sub(y), mul(y), div(y), rem(y), bitand(y), bitor(y), bitxor(y), shl(y), shr(y), neg(), not(), eq(y), ne(y),
        lt(y), le(y), gt(y), ge(y), select(yes, no), abs(), copysign(sign), mul_add(factor, term), floor(), ceil(), trunc(),
        round(), round_ties_even(), sqrt(), rsqrt(), cbrt(), pow(exponent), exp(), exp2(), exp_m1(), ln(), ln_1p(), log2(),
        log10(), sin(), cos(), tan(), asin(), acos(), atan(), atan2(y), sinh(), cosh(), tanh(), asinh(), acosh(), atanh(),
        erf(), erfc(), div_ceil(y), div_floor(y), count_ones(), leading_zeros(), trailing_zeros(), is_nan(), is_finite(),
    );
    "unsigned_div"(x: Value<'b>, y: Operand<'b>) => x.unsigned() / y;
    "unsigned_rem"(x: Value<'b>, y: Operand<'b>) => x.unsigned() % y;
    "unsigned_shr"(x: Value<'b>, y: Operand<'b>) => x.unsigned() >> y;
    "unsigned_lt"(x: Value<'b>, y: Operand<'b>) => x.unsigned().lt(y);
    "unsigned_le"(x: Value<'b>, y: Operand<'b>) => x.unsigned().le(y);
    "unsigned_gt"(x: Value<'b>, y: Operand<'b>) => x.unsigned().gt(y);
    "unsigned_ge"(x: Value<'b>, y: Operand<'b>) => x.unsigned().ge(y);
    "unsigned_cast"(x: Value<'b>, to: Element) => x.unsigned().cast(to);
    "combine"(x: Value<'b>, how: Combine, y: Operand<'b>) => x.combine(how, y);
    "cast"(x: Value<'b>, to: Element) => x.cast(to);
    "saturate"(x: Value<'b>, to: Element) => x.saturate(to);
    "scaled_cast"(x: Value<'b>, scale: Value<'b>, to: Element) => x.scaled_cast(scale, to);
    "bitcast"(x: Value<'b>, to: Element) => x.bitcast(to);
    "full"(element: Element, shape: Shape, value: Operand<'b>) => b.full(element, &shape, value);
});

family!(vectors(call, b) {
    "iota"(element: Element, shape: Shape, axis: usize) => b.iota(element, &shape, axis);
    "identity"(how: Combine, element: Element, shape: Shape) => b.identity(how, element, &shape);
    "mask"(number: Operand<'b>, length: Operand<'b>, extent: i64) => b.tile_number(number).mask(length, extent);
    "broadcast"(x: Value<'b>, shape: Shape) => x.broadcast(&shape);
    "reshape"(x: Value<'b>, shape: Shape) => x.reshape(&shape);
    "transpose"(x: Value<'b>, order: Vec<usize>) => x.transpose(&order);
    "slice_along"(x: Value<'b>, axis: usize, start: i64, step: i64, length: i64) => x.slice_along(axis, start, step, length);
    "insert_slice"(x: Value<'b>, start: Shape, part: Value<'b>) => x.insert_slice(&start, part);
    "insert"(x: Value<'b>, position: Vec<Operand<'b>>, part: Operand<'b>) => x.insert(position, part);
    "take_along"(x: Value<'b>, positions: Value<'b>, axis: usize, fill: Option<Operand<'b>>) => x.take_along(positions, axis, fill);
    "concat"(parts: Vec<Value<'b>>, axis: usize) => b.concat(&parts, axis);
    "reduce"(x: Value<'b>, how: Combine, axes: Vec<usize>, kept: bool) =>
        if kept { x.reduce(how, keep(&axes[..])) } else { x.reduce(how, &axes[..]) };
    "reduce_with"(values: Handles<'b>, axes: Vec<usize>, kept: bool, combiner: Body<'py>) => {
        let axes = if kept { keep(&axes[..]) } else { axes[..].into() };
        b.reduce(values, axes, |first, second| call.handles(&combiner, (first, second)))
    };
    "scan"(x: Value<'b>, how: Combine, axis: usize, exclusive: bool) =>
        if exclusive { x.exclusive_scan(how, axis) } else { x.scan(how, axis) };
    "scan_with"(values: Handles<'b>, axis: usize, reverse: bool, combiner: Body<'py>) => {
        let combine = |first, second| call.handles(&combiner, (first, second));
        if reverse { b.reverse_scan(values, axis, combine) } else { b.scan(values, axis, combine) }
    };
    "sort"(values: Vec<Value<'b>>, axis: usize, order: SortOrder, count: Option<i64>) => b.sort(&values, axis, order, count);
    "random_bits"(seed: Operand<'b>, subsequence: Operand<'b>, positions: Value<'b>) => b.random_bits(seed, subsequence, positions);
    "random_uniform"(element: Element, seed: Operand<'b>, subsequence: Operand<'b>, positions: Value<'b>) =>
        b.random_uniform(element, seed, subsequence, positions);
    "random_normal"(element: Element, seed: Operand<'b>, subsequence: Operand<'b>, positions: Value<'b>) =>
        b.random_normal(element, seed, subsequence, positions);
    "contract"(x: Value<'b>, notation: String, y: Value<'b>, sum: Value<'b>) => x.contract(&notation, y, sum);
});

family!(memory(call, b) {
    "scalar"(element: Element) => b.scalar(element);
    "array"(element: Element, shape: Vec<Option<i64>>, strides: Option<Vec<Option<i64>>>) => match strides {
        Some(strides) => b.strided_array(element, &extents(shape), &extents(strides)),
        None => b.array(element, &extents(shape)),
    };
    "alloc"(element: Element, shape: Shape, tiling: Option<Tiling>, over: Option<Ref<'b>>, at: usize) => {
        let placement = tiling.into_iter().fold(Placement::default().at(at), Placement::tiled);
        b.alloc_with(element, &shape, over.into_iter().fold(placement, Placement::over))
    };
    "view"(x: Ref<'b>, indexers: Vec<Indexer<'b>>) => x.view(indexers);
    "transpose_ref"(x: Ref<'b>, order: Vec<usize>) => x.transpose(&order);
    "reshape_ref"(x: Ref<'b>, shape: Vec<Option<i64>>) => x.reshape(&extents(shape));
    "merge_leading"(x: Ref<'b>, count: usize) => x.merge_leading(count);
    "reinterpret"(x: Ref<'b>, element: Element) => x.reinterpret(element);
    "extent"(x: Ref<'b>, dim: usize) => x.extent(dim);
    "stride"(x: Ref<'b>, dim: usize) => x.stride(dim);
    "peer"(x: Ref<'b>, rank: Operand<'b>) => x.peer(rank);
    "load"(from: Origin<'b>) => from.load();
    "store"(to: Destination<'b>, value: Operand<'b>) => to.store(value);
    "copy"(from: Origin<'b>, to: Destination<'b>) => from.copy_to(to);
    "prefetch"(x: Ref<'b>) => x.prefetch();
    "atomic"(to: Destination<'b>, how: Atomic<'b>, value: Operand<'b>, order: MemoryOrder) => to.atomic_ordered(how, value, order);
    "compare_and_swap"(to: Destination<'b>, expected: Value<'b>, value: Operand<'b>, order: MemoryOrder) =>
        to.atomic_ordered(Atomic::CompareAndSwap(expected), value, order);
    "signal"(semaphore: Ref<'b>, amount: Operand<'b>) => semaphore.signal(amount);
    "await_at_least"(semaphore: Ref<'b>, least: Operand<'b>) => semaphore.await_at_least(least);
});

family!(control(call, b) {
    "block_id"(axis: Axis) => b.block_id(axis);
    "grid_dim"(axis: Axis) => b.grid_dim(axis);
    "banded_tile"(number: Value<'b>, rows: Value<'b>, columns: Value<'b>, band: u16) =>
        b.banded_tile(number, [rows, columns], band).map(|tile| tile.value()).to_vec();
    "await_previous_kernel"(early_reads: bool) =>
        if early_reads { b.await_previous_kernel_after_reads() } else { b.await_previous_kernel() };
    "admit_next_kernel"() => b.admit_next_kernel();
    "steps"(start: Operand<'b>, end: Operand<'b>, step: Operand<'b>) => steps(start, end, step);
    "persistent"(count: Operand<'b>) => b.persistent(count);
    "fold"(steps: Steps<'b>, independent: bool, initial: Handles<'b>, body: Body<'py>) => {
        let steps = if independent { steps.independent() } else { steps };
        b.fold(steps, initial, |counter, carried| call.handles(&body, (counter, carried)))
    };
    "while_loop"(initial: Handles<'b>, condition: Body<'py>, body: Body<'py>) => call.while_loop(initial, &condition, &body);
    "if_else"(condition: Value<'b>, arm: Body<'py>) => {
        let arm = |taken: bool| call.attempt(|| call.read::<Handles<'b>>(&arm.call1((taken,))?)).unwrap_or_default();
        b.if_else(condition, || arm(true), || arm(false))
    };
    "print"(format: String, values: Vec<Value<'b>>) => b.print(&format, values);
    "assert"(condition: Value<'b>, message: String) => b.assert(condition, &message);
    "begin_range"(name: String) => b.begin_range(&name);
    "end_range"() => b.end_range();
});

family!(lanes(call, b) {
    "thread_id"() => b.thread_id();
    "lane_id"() => b.lane_id();
    "warpgroup_id"() => b.warpgroup_id();
    "barrier"() => b.barrier();
    "warpgroup_barrier"() => b.warpgroup_barrier();
    "shuffle"(x: Value<'b>, from: Shuffle, amount: Operand<'b>) => x.shuffle(from, amount);
    "redux"(x: Value<'b>, how: Combine) => x.redux(how);
    "redux_masked"(x: Value<'b>, how: Combine, mask: Operand<'b>) => x.redux_masked(how, mask);
    "redux_across"(x: Value<'b>, how: Combine, bits: u8) => x.redux_across(how, bits);
    "assembly"(text: String, constraints: String, operands: Handles<'b>, results: Vec<Element>) =>
        b.assembly(&text, &constraints, operands, &results);
    "elementwise_ptx"(text: String, constraints: String, pack: usize, operands: Handles<'b>, results: Vec<Element>) =>
        b.elementwise_ptx(&text, &constraints, pack, operands, &results);
    "pin"(x: Value<'b>, layout: Layout) => x.pin(layout);
    "inline"(operands: Handles<'b>, layouts: Vec<Layout>, results: Vec<(Layout, Shape)>, body: Body<'py>) =>
        call.inline(operands, &layouts, &results, &body);
    "inline_mlir"(text: String, operands: Handles<'b>, layouts: Vec<Layout>, results: Vec<(Layout, Shape, Element)>) => {
        let results: Vec<_> = results.iter().map(|(layout, shape, element)| (*layout, &shape[..], *element)).collect();
        b.inline_mlir(&text, operands, &layouts, &results)
    };
});

family!(schedules(call, b) {
    "cluster_position"(axis: Axis) => b.cluster_position(axis);
    "cluster_rank"() => b.cluster_rank();
    "cluster_barrier"() => b.cluster_barrier();
    "set_registers"(count: usize) => b.set_registers(count);
    "barriers"(count: usize, warpgroups: usize, warps: usize, primed: bool) => {
        let arrivals = Arrivals::warpgroups(warpgroups).and_warps(warps);
        b.barriers(count, if primed { arrivals.primed() } else { arrivals })
    };
    "barrier_at"(barriers: Barriers<'b>, position: Operand<'b>) => barriers.at(position);
    "arrive"(barrier: Barrier<'b>) => barrier.arrive();
    "arrive_at_peer"(barrier: Barrier<'b>, rank: Operand<'b>) => barrier.arrive_at_peer(rank);
    "release_to_peer"(barrier: Barrier<'b>, rank: Operand<'b>) => barrier.release_to_peer(rank);
    "wait"(barrier: Barrier<'b>) => barrier.wait();
    "test"(barrier: Barrier<'b>) => barrier.test();
    "load_async"(from: Origin<'b>, to: Ref<'b>, barrier: Barrier<'b>, multicast: Vec<Axis>) =>
        from.load_multicast_along(to, barrier, &multicast);
    "store_async"(from: Ref<'b>, to: Destination<'b>, how: Option<Atomic<'b>>, commit: bool) => match how {
        _ if !commit => from.store_uncommitted(to, how),
        Some(how) => from.reduce_async(how, to),
        None => from.store_async(to),
    };
    "commit_stores"() => b.commit_stores();
    "wait_stores"(pending: usize, sources: bool) => if sources { b.wait_store_sources(pending) } else { b.wait_stores(pending) };
    "accumulator"(initial: Value<'b>) => Accumulator::new(initial);
    "wgmma"(sum: Accumulator<'b>, x: Factor<'b>, y: Factor<'b>, truncate: bool) =>
        if truncate { sum.wgmma_truncating(x, y) } else { sum.wgmma(x, y) };
    "wait_accumulator"(sum: Accumulator<'b>, pending: usize) => sum.wait(pending);
    "wait_wgmma"(pending: usize) => b.wait_wgmma(pending);
    "ring"(stages: Stages, consumers: usize) => b.ring(&stages, consumers);
    "ring_before_first"(ring: Ring<'b>) => ring.before_first();
    "ring_after"(ring: Ring<'b>, step: Value<'b>) => ring.after(step);
    "ring_load"(ring: Ring<'b>, step: Operand<'b>, sources: Vec<Origin<'b>>) => ring.load(step, sources);
    "ring_acquire"(ring: Ring<'b>, step: Operand<'b>) => ring.fill(step, |buffers, full| (buffers.to_vec(), full));
    "ring_take"(ring: Ring<'b>, step: Operand<'b>) => ring.take(step);
    "ring_release"(ring: Ring<'b>, step: Operand<'b>) => ring.release(step);
    "roles"(roles: Vec<(usize, Option<usize>, Body<'py>)>) => call.roles(&roles);
    "each_warp"(body: Body<'py>) => b.each_warp(|warp| call.run(&body, (warp,)));
    "pipeline"(stages: Stages, count: Operand<'b>, sources: Body<'py>, initial: Handles<'b>, body: Body<'py>) =>
        b.pipeline(&stages, count, |step| call.sources(&sources, step), initial, call.step(&body));
    "specialized_pipeline"(stages: Stages, registers: Option<(usize, usize)>, turns: bool, produce: Body<'py>, consume: Body<'py>) =>
        call.specialized_pipeline(&stages, registers, turns, [&produce, &consume]);
    "produce"(producer: Producer<'b>, count: Operand<'b>, sources: Body<'py>) => {
        let mut producer = producer;
        producer.load(count, |step| call.sources(&sources, step));
        producer
    };
    "consumer_number"(consumer: Consumer<'b>) => consumer.number();
    "consume"(consumer: Consumer<'b>, count: Operand<'b>, initial: Handles<'b>, body: Body<'py>) => {
        let mut consumer = consumer;
        let results = consumer.fold(count, initial, call.step(&body));
        (consumer, results)
    };
    "in_turn"(consumer: Consumer<'b>, count: Operand<'b>, work: Body<'py>) => call.in_turn(consumer, count, &work);
    "fold_run"(run: Rc<Cell<Option<Run<'b>>>>, initial: Handles<'b>, body: Body<'py>) => call.fold_run(&run, initial, &body)?;
});
