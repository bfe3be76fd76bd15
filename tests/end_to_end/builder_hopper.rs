use mgpu::builder::{Element::*, *};

use crate::harness::{array, build, finish, run, values, zeros};

tests![
    copies_run_asynchronously,
    warps_arrive_one_by_one,
    blocks_take_turns_by_a_semaphore,
    tf32_is_asked_for;
    hopper: blocks_of_a_cluster_read_each_other,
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
