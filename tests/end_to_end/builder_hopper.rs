use mgpu::Array;
use mgpu::builder::{Element::*, *};

use crate::harness::{TARGET, array, build, finish, ok, run, values, zeros};

tests![
    copies_run_asynchronously,
    stores_go_in_groups,
    warps_arrive_one_by_one,
    a_test_that_passes_counts_as_a_wait,
    a_load_is_polled_for,
    blocks_take_turns_by_a_semaphore,
    products_are_summed_in_f16,
    tf32_is_asked_for;
    hopper: blocks_of_a_cluster_read_each_other, a_multicast_spans_several_axes,
];

fn copies_run_asynchronously() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let [x, copy, sum] = [(); 3].map(|()| b.array(F32, &[DYNAMIC, 32]));
        let (rows, full) = ([slice(0, 1, 16)], b.barriers(1, 1).at(0));
        let first = b.alloc_with(F32, &[16, 32], Placement::default().tiled(Tiling::Swizzle128));
        let second = b.alloc_with(F32, &[16, 32], Placement::default().over(first));
        b.await_previous_kernel();
        b.admit_next_kernel();
        x.view(rows).prefetch();
        x.view(rows).padded(0).load_async(first, full);
        full.wait();
        first.store_async(copy.view(rows).clipped());
        b.wait_store_sources(0);
        second.store(0.5);
        second.reduce_async(Atomic::Add, sum.view(rows).clipped());
        b.wait_stores(0);
    });
    let (x, copy, sum) = (array(&[9, 32], |i| i as f32), array(&[11, 32], |_| 7f32), array(&[3, 32], |i| i as f32));
    run(&kernel, &[1], args![&x, &copy, &sum]);
    assert_eq!(values::<f32>(&copy), [values(&x), vec![0.0; 64]].concat());
    assert_eq!(values::<f32>(&sum), values::<f32>(&array(&[96], |i| i as f32 + 0.5)));
}

fn stores_go_in_groups() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let [all, even] = [(); 2].map(|()| b.strided_array(I32, &[9 * 8, 32], &[DYNAMIC, 1]));
        let stages = b.alloc(I32, &[2, 8, 32]);
        b.for_each(steps(0, 9, 1), |step| {
            let (stage, rows) = (stages.view([at(step % 2)]), [slice(step * 8, 1, 8)]);
            b.wait_store_sources(1);
            stage.store((step + 1).cast(I32));
            stage.store_uncommitted(all.view(rows), None);
            b.when((step % 2).eq(0), || stage.store_uncommitted(even.view(rows), Some(Atomic::Add)));
            b.when(step.lt(8), || b.commit_stores());
        });
    });
    // TMA takes only the first pitch.
    for pitches in [[32, 32], [32, 33], [33, 33]] {
        let [all, even] = pitches.map(|pitch| ok(Array::strided(I32, &[72, 32], &[pitch, 1], 0)));
        run(&kernel, &[1], args![&all, &even]);
        let steps = || (0..72 * 32).map(|i| i / 256 + 1);
        assert_eq!(values::<i32>(&all), Vec::from_iter(steps()));
        assert_eq!(values::<i32>(&even), Vec::from_iter(steps().map(|step| step * (step % 2))));
    }
}

fn a_multicast_spans_several_axes() {
    use Axis::*;
    let cases: [([u8; 3], &[_]); 4] =
        [([2, 2, 1], &[X, Y]), ([2, 2, 2], &[X, Z]), ([2, 4, 2], &[Y, Z]), ([4, 4, 1], &[X, Y])];
    for (cluster, axes) in cases {
        let blocks = i64::from(cluster.iter().product::<u8>());
        if blocks > TARGET.limits().cluster_size {
            continue;
        }
        let b = Builder::new("test", Semantics::Warpgroup).with_cluster(cluster);
        let (x, y) = (b.strided_array(I32, &[2 * 128, 32], &[DYNAMIC, 1]), b.array(I32, &[blocks, 128, 32]));
        let (buffer, full) = (b.alloc(I32, &[128, 32]), b.barriers(1, 1).at(0));
        let apart = [X, Y, Z].into_iter().find(|axis| !axes.contains(axis)).expect("a third axis");
        x.view([slice(b.cluster_position(apart) * 128, 1, 128)]).load_multicast_along(buffer, full, axes);
        full.wait();
        y.view([at(b.cluster_rank())]).store(buffer.load());
        let (kernel, stride) = (finish(b), i64::from(cluster[..apart as usize].iter().product::<u8>()));
        for pitch in [32, 33] {
            let x = ok(array(&[256 * pitch], |i| i as i32).view(0, &[256, 32], &[pitch, 1]));
            let y = zeros(I32, &[blocks, 128, 32]);
            run(&kernel, &cluster.map(u64::from), args![&x, &y]);
            let row = |i: i64| i / 4096 / stride % i64::from(cluster[apart as usize]) * 128 + i / 32 % 128;
            assert_eq!(
                values::<i32>(&y),
                values::<i32>(&array(&[blocks * 4096], |i| (row(i) * pitch + i % 32) as i32))
            );
        }
    }
}

fn warps_arrive_one_by_one() {
    let kernel = build(Semantics::Lane, |b| {
        let (y, buffer, own) = (b.array(I32, &[128]), b.alloc(I32, &[128]), b.thread_id());
        let written = b.barriers(1, Arrivals::warpgroups(0).and_warps(4)).at(0);
        buffer.view([at(own)]).store(own.cast(I32));
        written.arrive();
        written.wait();
        y.view([at(own)]).store(buffer.view([at(127 - own)]).load());
    });
    let y = zeros(I32, &[128]);
    run(&kernel, &[1], args![&y]);
    assert_eq!(values::<i32>(&y), (0..128).rev().collect::<Vec<_>>());
}

fn a_test_that_passes_counts_as_a_wait() {
    for (semantics, threads) in [(Semantics::Warpgroup, 128), (Semantics::Warpgroup, 256), (Semantics::Lane, 32)] {
        let b = Builder::new("test", semantics).with_threads(threads);
        let arrivals = if semantics == Semantics::Lane { Arrivals::warpgroups(0).and_warps(1) } else { 1.into() };
        let (y, own) = (b.array(I32, &[DYNAMIC, 3, 3]), b.warpgroup_id());
        let ready = b.barriers(2, arrivals).at(own);
        b.for_each(steps(0, 3, 1), |trip| {
            let record =
                |place| y.view([at(own), at(trip), at(place)]).store(ready.test().select(b.constant(I32, 1), 0));
            record(0);
            ready.arrive();
            b.when(trip.eq(1), || ready.wait());
            record(1);
            record(2);
        });
        let warpgroups = threads.div_ceil(128);
        let y = array(&[warpgroups.into(), 3, 3], |_| 7i32);
        run(&finish(b), &[1], args![&y]);
        assert_eq!(values::<i32>(&y), [0, 1, 0, 0, 0, 0, 0, 1, 0].repeat(warpgroups as usize));
    }
}

fn a_load_is_polled_for() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let (x, y) = (b.strided_array(I32, &[16, 32], &[DYNAMIC, 1]), b.array(I32, &[16, 32]));
        let (buffer, full) = (b.alloc(I32, &[16, 32]), b.barriers(1, 1).at(0));
        x.load_async(buffer, full);
        b.while_loop((), |()| !full.test(), |()| ());
        buffer.store_async(y);
    });
    for pitch in [32, 33] {
        let (x, y) = (ok(array(&[16 * pitch], |i| i as i32).view(0, &[16, 32], &[pitch, 1])), zeros(I32, &[16, 32]));
        run(&kernel, &[1], args![&x, &y]);
        assert_eq!(values::<i32>(&y), values::<i32>(&x));
    }
}

fn blocks_of_a_cluster_read_each_other() {
    let b = Builder::new("test", Semantics::Warpgroup).with_cluster([2, 2, 1]);
    let (y, buffer) = (b.array(I32, &[2, 4]), b.alloc(I32, &[1]));
    let (row, column) = (b.block_id(Axis::Y), b.block_id(Axis::X));
    buffer.store((row * 10 + column).cast(I32));
    b.cluster_barrier();
    y.view([at(row), at(column)]).store(buffer.peer((b.cluster_rank() + 1) % 4).view([at(0)]).load());
    let y = zeros(I32, &[2, 4]);
    run(&finish(b), &[4, 2], args![&y]);
    assert_eq!(values::<i32>(&y), [1, 10, 3, 12, 11, 0, 13, 2]);
}

fn blocks_take_turns_by_a_semaphore() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let (turn, digits, own) = (b.array(I32, &[]), b.array(I32, &[]), b.block_id(Axis::X));
        turn.await_at_least(own);
        digits.store(digits.load() * 10 + own.cast(I32) + 1);
        turn.signal(1);
    });
    let (turn, digits) = (zeros(I32, &[]), zeros(I32, &[]));
    run(&kernel, &[5], args![&turn, &digits]);
    assert_eq!(values::<i32>(&digits), [12345]);
}

/// Small integers keep every sum exact. The accumulator is in flight across a loop, and is also read before.
fn products_are_summed_in_f16() {
    for (factor, columns, in_registers) in [(F16, 24, false), (F16, 272, true), (F8E4M3, 64, false)] {
        let kernel = build(Semantics::Warpgroup, |b| {
            let (x, w) = (b.array(F32, &[128, 32]), b.array(F32, &[columns, 32]));
            let (y, trips) = (b.array(F32, &[128, columns]), b.scalar(Index));
            let (left, right) = (b.alloc(factor, &[128, 32]), b.alloc(factor, &[columns, 32]));
            let (held, start) = (x.load().cast(factor), y.load().cast(F16));
            left.store(held);
            right.store(w.load().cast(factor));
            let a: Factor<'_> = if in_registers { held.into() } else { left.into() };
            let add = |sum| Accumulator::wgmma(sum, a, right.transpose(&[1, 0]));
            let sum = b.fold(steps(0, trips, 1), Accumulator::new(start), |_, sum| add(sum));
            let again = add(Accumulator::new(b.full(F16, &[128, columns], 0)));
            y.store((sum.wait(1) + again.wait(0) - start).cast(F32));
        });
        let (x, w) = (array(&[128, 32], |i| (i % 5 - 2) as f32), array(&[columns, 32], |i| (i % 7 - 3) as f32));
        let (y, xs, ws) = (array(&[128, columns], |i| (i % 11) as f32), values::<f32>(&x), values::<f32>(&w));
        run(&kernel, &[1], args![&x, &w, &y, mgpu::Scalar::index(3)]);
        let dot = |a: &[f32], b: &[f32]| 4.0 * a.iter().zip(b).map(|(a, b)| a * b).sum::<f32>();
        let expected: Vec<_> =
            xs.chunks(32).flat_map(|row| ws.chunks(32).map(move |column| dot(row, column))).collect();
        assert_eq!(values::<f32>(&y), expected, "{factor}");
    }
}

fn tf32_is_asked_for() {
    let kernel = build(Semantics::Warpgroup, |b| {
        let (cut, exact) = (b.array(F32, &[64, 8]), b.array(F32, &[64, 8]));
        let product = || b.full(F32, &[64, 8], 4097).matmul(b.full(F32, &[8, 8], 1), b.constant(F32, 0));
        cut.store(b.with_tf32(product));
        exact.store(product());
    });
    let (cut, exact) = (zeros(F32, &[64, 8]), zeros(F32, &[64, 8]));
    run(&kernel, &[1], args![&cut, &exact]);
    assert_eq!((values(&cut), values(&exact)), (vec![8f32 * 4096.0; 512], vec![8f32 * 4097.0; 512]));
}
