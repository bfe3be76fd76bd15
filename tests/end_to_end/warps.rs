//! `mgpu.each_warp`. Arrays of the pitch 32 go by TMA, and those of 33 fall back.

use mgpu::builder::{Element::*, *};
use mgpu::{Array, Device, Kernel};

use crate::harness::{array, build, finish, ok, run, values, zeros};

tests![
    each_warp_accesses_its_own_scalars,
    each_warp_makes_its_own_atomics,
    one_warp_loads_and_another_stores,
    tiles_pass_to_a_warp_and_back,
    a_wait_counts_for_the_warpgroup,
    buffers_of_two_warps_stay_apart,
    copies_fill_clip_and_reduce,
    warps_signal_each_other,
    missing_waits_are_found,
];

fn pitched(rows: i64, pitch: i64, value: impl Fn(i64) -> i32) -> Array {
    ok(array(&[rows * pitch], value).view(0, &[rows, 32], &[pitch, 1]))
}

fn matrices(b: &Builder, rows: i64) -> [Ref<'_>; 2] {
    [(); 2].map(|()| b.strided_array(I32, &[rows, 32], &[DYNAMIC, 1]))
}

/// Runs a kernel of two [`matrices`], which must map each element by `expected`.
fn check_rows(kernel: &Kernel, rows: i64, expected: impl Fn(i32) -> i32) {
    for pitch in [32, 33] {
        let (x, y) = (pitched(rows, pitch, |i| i as i32), pitched(rows, pitch, |_| -1));
        run(kernel, &[1], args![&x, &y]);
        assert_eq!(values::<i32>(&y), values::<i32>(&x).into_iter().map(&expected).collect::<Vec<_>>());
    }
}

fn each_warp_accesses_its_own_scalars() {
    let b = Builder::new("test", Semantics::Warpgroup).with_threads(256);
    let (y, own) = (b.array(I32, &[2, 4]), b.warpgroup_id());
    let row = y.view([at(own), all()]);
    row.store(b.iota(I32, &[4], 0) * 10);
    b.each_warp(|warp| {
        let cell = row.view([at(warp)]);
        b.for_each(steps(0, warp + own, 1), |_| cell.store(cell.load() + 1));
        b.when(warp.eq(2), || cell.store(-cell.load()));
    });
    row.store(row.load() * 2);
    let y = zeros(I32, &[2, 4]);
    run(&finish(b), &[1], args![&y]);
    assert_eq!(values::<i32>(&y), [0, 22, -44, 66, 2, 24, -46, 68]);
}

fn each_warp_makes_its_own_atomics() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let (count, y) = (b.array(I32, &[]), b.array(I32, &[4, 32]));
        b.each_warp(|_| {
            let ticket = count.atomic(Atomic::Add, 1).cast(Index);
            b.inline(y.view([at(ticket), all()]), &[Layout::Uniform], &[], |row| row.view([at(b.lane_id())]).store(1));
        });
    });
    let (count, y) = (zeros(I32, &[]), zeros(I32, &[4, 32]));
    run(&kernel, &[1], args![&count, &y]);
    assert_eq!((values::<i32>(&count), values::<i32>(&y)), (vec![4], vec![1; 128]));
}

/// Warp 1 loads rows into two stages, and warp 2 stores them.
fn relay(waits_for_loads: bool, waits_for_stores: bool) -> Kernel {
    build(Semantics::Warpgroup, |b| {
        let ([x, y], stages) = (matrices(b, 40), b.alloc(I32, &[2, 8, 32]));
        let (full, empty) = (b.barriers(2, 1), b.barriers(2, 1));
        let (rows, stage) = (|step| [slice(step * 8, 1, 8), all()], |step| stages.view([at(step % 2), all(), all()]));
        b.each_warp(|warp| {
            b.for_each(steps(0, 5, 1), |step: Value<'_>| {
                b.when(warp.eq(1), || {
                    b.when(step.ge(2), || empty.at(step % 2).wait());
                    x.view(rows(step)).load_async(stage(step), full.at(step % 2));
                });
                b.when(warp.eq(2), || {
                    b.when(step.gt(0) | waits_for_loads, || full.at(step % 2).wait());
                    stage(step).store_async(y.view(rows(step)));
                    if waits_for_stores {
                        b.wait_store_sources(0);
                    }
                    b.when(step.lt(3), || empty.at(step % 2).arrive());
                });
            });
        });
    })
}

fn one_warp_loads_and_another_stores() {
    check_rows(&relay(true, true), 40, |x| x);
}

fn missing_waits_are_found() {
    // A wait of one warp says nothing of another's stores.
    let foreign = build(Semantics::Warpgroup, |b| {
        let ([x, y], buffer) = (matrices(b, 40), b.alloc(I32, &[40, 32]));
        buffer.store(x.load());
        b.each_warp(|warp| {
            b.if_else(
                warp.eq(1),
                || buffer.store_async(y),
                || {
                    b.commit_stores();
                    b.wait_stores(0);
                },
            );
        });
        buffer.store(-1);
    });
    for (kernel, pitch) in [relay(false, true), relay(true, false), foreign].iter().flat_map(|it| [(it, 32), (it, 33)])
    {
        let (x, y) = (pitched(40, pitch, |i| i as i32), pitched(40, pitch, |_| -1));
        let error = kernel.run(Device::Sim, &[1], args![&x, &y]).expect_err("a wait is missing");
        assert!(["race", "uninitialised"].iter().any(|word| error.to_string().contains(word)), "{error}");
    }
}

fn tiles_pass_to_a_warp_and_back() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let ([x, y], buffer) = (matrices(b, 16), b.alloc(I32, &[16, 32]));
        buffer.store(x.load() + 1);
        b.each_warp(|warp| {
            b.for_each(steps(0, warp, 1), |_| b.commit_stores());
            let rows = || [slice(warp * 4, 1, 4), all()];
            buffer.view(rows()).store_async(y.view(rows()));
        });
        b.wait_stores(0);
        buffer.store(y.load() * 2);
        buffer.store_async(y);
        b.wait_stores(0);
        y.store(y.load() + 1);
    });
    check_rows(&kernel, 16, |x| 2 * x + 3);
}

fn a_wait_counts_for_the_warpgroup() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let ([x, y], buffer, full) = (matrices(b, 24), b.alloc(I32, &[4, 32]), b.barriers(3, 1));
        b.for_each(steps(0, 6, 1), |step| {
            let (rows, full) = (|| [slice(step * 4, 1, 4), all()], full.at(step / 4 + 1));
            b.each_warp(|warp| {
                b.when(warp.eq(3), || x.view(rows()).load_async(buffer, full));
                b.when(warp.eq(step % 4) & step.lt(2), || full.wait());
                b.when(warp.lt(2) & step.eq(3), || b.while_loop((), |()| !full.test(), |()| ()));
                b.when(step.eq(4), || full.wait());
            });
            b.when(step.eq(2) | step.eq(5), || full.wait());
            y.view(rows()).store(buffer.load());
        });
    });
    check_rows(&kernel, 24, |x| x);
}

/// In the order of the text, the first buffer is dead before the second is used.
fn buffers_of_two_warps_stay_apart() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let (y, buffers) = (b.array(I32, &[2]), [(); 2].map(|()| b.alloc(I32, &[])));
        b.each_warp(|warp| {
            for (own, buffer) in (0..).zip(buffers) {
                b.when(warp.eq(own), || {
                    buffer.store(own + 5);
                    y.view([at(own)]).store(buffer.load());
                });
            }
        });
    });
    let y = zeros(I32, &[2]);
    run(&kernel, &[1], args![&y]);
    assert_eq!(values::<i32>(&y), [5, 6]);
}

fn copies_fill_clip_and_reduce() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let ([x, y], buffers, full) = (matrices(b, 5), b.alloc(I32, &[4, 8, 32]), b.barriers(4, 1));
        b.each_warp(|warp| {
            let (buffer, rows) = (buffers.view([at(warp), all(), all()]), || [slice(0, 1, 8), all()]);
            x.prefetch();
            x.view(rows()).padded(0).load_async(buffer, full.at(warp));
            full.at(warp).wait();
            buffer.reduce_async(Atomic::Add, y.view(rows()).clipped());
        });
    });
    check_rows(&kernel, 5, |x| 4 * x - 1);
}

fn warps_signal_each_other() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let (turn, y) = (b.array(I32, &[]), b.array(I32, &[]));
        b.each_warp(|warp| {
            let place = (3 - warp).cast(I32);
            turn.await_at_least(place);
            y.store(y.load() * 10 + warp.cast(I32));
            turn.signal(1);
        });
    });
    let (turn, y) = (zeros(I32, &[]), zeros(I32, &[]));
    run(&kernel, &[1], args![&turn, &y]);
    assert_eq!((values::<i32>(&turn), values::<i32>(&y)), (vec![4], vec![3210]));
}
