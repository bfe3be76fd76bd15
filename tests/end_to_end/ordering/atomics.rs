//! Acquire and release on atomics. The simulator shows that each test needs its order, by a race without it.

use mgpu::builder::{Element::*, MemoryOrder::*, Semantics::*, *};
use mgpu::{Device, Error, FindingKind, Kernel};

use crate::harness::{DEVICE, array, finish, ok, run, try_run, values, zeros};

tests![
    a_lock_guards_a_tile,
    a_lock_guards_one_lanes_work,
    the_last_block_sums_the_parts_of_all,
    an_atomic_acquires_although_its_result_is_unused,
    a_lock_in_shared_memory_guards_warpgroups
];

fn blocks() -> i64 {
    if *DEVICE == Device::Gpu { 528 } else { 5 }
}

fn builders() -> [Builder; 3] {
    let shared = ok(Plan::default().with(Choice::Warpgroups, 2));
    [Builder::new("k", Warpgroup), Builder::new("k", Block), Builder::new("k", Block).with_plan(shared)]
}

fn assert_races(kernel: &Kernel, args: &[mgpu::Value]) {
    if *DEVICE == Device::Sim {
        let ended = try_run(kernel, &[blocks() as u64], args);
        assert!(matches!(&ended, Err(Error::Finding(finding)) if finding.kind == FindingKind::Race), "{ended:?}");
    }
}

/// Adds 1 to each element of `total`, between taking `lock` and giving it up in these orders.
fn add_under_lock<'b>(lock: Ref<'b>, total: Ref<'b>, [taking, giving]: [MemoryOrder; 2]) {
    let b = lock.builder();
    let is_taken = |()| lock.atomic_ordered(Atomic::CompareAndSwap(b.full(I32, &[], 0)), 1, taking).ne(0);
    b.while_loop((), is_taken, |()| ());
    total.store(total.load() + 1);
    lock.atomic_ordered(Atomic::Exchange, 0, giving);
}

fn check_lock(build: impl Fn([MemoryOrder; 2]) -> Kernel, count: i64, holders: i64) {
    let total = zeros(I32, &[count]);
    run(&build([Acquire, Release]), &[blocks() as u64], args![&zeros(I32, &[]), &total]);
    assert_eq!(values::<i32>(&total), vec![(blocks() * holders) as i32; count as usize]);
    for orders in [[Relaxed, Release], [Acquire, Relaxed]] {
        assert_races(&build(orders), args![&zeros(I32, &[]), &total]);
    }
}

fn a_lock_guards_a_tile() {
    for choice in 0..builders().len() {
        let build = |orders| {
            let b = builders().into_iter().nth(choice).unwrap();
            add_under_lock(b.array(I32, &[]), b.array(I32, &[1024]), orders);
            finish(b)
        };
        check_lock(build, 1024, 1);
    }
}

fn a_lock_guards_one_lanes_work() {
    let build = |orders| {
        let b = Builder::new("k", Lane).with_threads(64);
        let (lock, total) = (b.array(I32, &[]), b.array(I32, &[3]));
        b.when(b.lane_id().eq(7), || add_under_lock(lock, total, orders));
        finish(b)
    };
    check_lock(build, 3, 2);
}

fn the_last_block_sums_the_parts_of_all() {
    const LENGTH: i64 = 4096;
    for (order, b) in [AcquireRelease, Acquire, Release].into_iter().flat_map(|order| builders().map(|b| (order, b))) {
        let [x, parts] = [(); 2].map(|()| b.array(I32, &[DYNAMIC, LENGTH]));
        let (done, total, own) = (b.array(I32, &[]), b.array(I32, &[LENGTH]), [at(b.block_id(Axis::X))]);
        parts.view(own).store(x.view(own).load() * 3);
        b.when(done.atomic_ordered(Atomic::Add, 1, order).eq(blocks() - 1), || {
            // Tiles of this size would otherwise be loaded ahead.
            let rows = steps(0, blocks(), 1);
            total.store(b.fold(rows, b.full(I32, &[LENGTH], 0), |row, sum| sum + parts.view([at(row)]).load()));
        });
        let (x, total) = (array(&[blocks(), LENGTH], |i| (i % 1001) as i32), zeros(I32, &[LENGTH]));
        let (kernel, args) = (finish(b), args![&x, &zeros(I32, &[blocks(), LENGTH]), &zeros(I32, &[]), &total]);
        if order != AcquireRelease {
            assert_races(&kernel, args);
            continue;
        }
        run(&kernel, &[blocks() as u64], args);
        let column = |j| (0..blocks()).map(|row| 3 * ((row * LENGTH + j) % 1001) as i32).sum::<i32>();
        assert_eq!(values::<i32>(&total), Vec::from_iter((0..LENGTH).map(column)));
    }
}

fn an_atomic_acquires_although_its_result_is_unused() {
    let build = |order| {
        let b = Builder::new("k", Warpgroup);
        let (turn, total) = (b.array(I32, &[]), b.array(I32, &[256]));
        b.while_loop((), |()| turn.atomic(Atomic::Add, 0).ne(b.block_id(Axis::X).cast(I32)), |()| ());
        turn.atomic_ordered(Atomic::Add, 0, order);
        total.store(total.load() + 1);
        turn.atomic_ordered(Atomic::Add, 1, Release);
        finish(b)
    };
    let total = zeros(I32, &[256]);
    run(&build(Acquire), &[blocks() as u64], args![&zeros(I32, &[]), &total]);
    assert_eq!(values::<i32>(&total), [blocks() as i32; 256]);
    assert_races(&build(Relaxed), args![&zeros(I32, &[]), &total]);
}

fn a_lock_in_shared_memory_guards_warpgroups() {
    let build = |orders| {
        let b = Builder::new("k", Warpgroup).with_threads(384);
        let (totals, lock) = (b.array(I32, &[DYNAMIC, 300]), b.alloc(I32, &[]));
        b.when(b.warpgroup_id().eq(0), || lock.store(0));
        b.barrier();
        add_under_lock(lock, totals.view([at(b.block_id(Axis::X))]), orders);
        finish(b)
    };
    let totals = zeros(I32, &[blocks(), 300]);
    run(&build([Acquire, Release]), &[blocks() as u64], args![&totals]);
    assert_eq!(values::<i32>(&totals), vec![3; blocks() as usize * 300]);
    assert_races(&build([Relaxed, Relaxed]), args![&totals]);
}
