//! Lane code, as the builder writes it.

use mgpu::builder::{Element::*, Semantics::*, *};

use crate::harness::{array, build, finish, noise, run, values, zeros};

tests![
    shuffles_and_redux_stay_within_a_warp,
    lanes_exchange_through_shared_memory,
    assembly_takes_a_ref_and_gives_two_results,
    an_inline_region_sees_the_layouts_it_declares,
];

fn shuffles_and_redux_stay_within_a_warp() {
    let b = Builder::new("collectives", Lane).with_threads(64);
    let (x, y, thread, lane) = (b.array(I8, &[64]), b.array(I8, &[64, 8]), b.thread_id(), b.lane_id());
    let v = x.view([at(thread)]).load();
    let results = [
        v.shuffle(Shuffle::Xor, 5),
        v.shuffle(Shuffle::Index, 31 - lane),
        lane.ge(2).select(v.shuffle(Shuffle::Up, 2), 0),
        lane.lt(29).select(thread.shuffle(Shuffle::Down, 3).cast(I8), 0),
        v.redux(Combine::Add),
        v.redux(Combine::MinUnsigned),
        v.redux_across(Combine::Max, 7),
        b.if_else(lane.ge(16), || v.redux_masked(Combine::Xor, 0xffff_0000u32), || v),
    ];
    y.view([at(thread)]).store(b.concat(&results.map(|result| result.reshape(&[1])), 0));

    let (x, y) = (array(&[64], |n| noise(n) as i8), zeros(I8, &[64, 8]));
    run(&finish(b), &[1], args![&x, &y]);
    let x = values::<i8>(&x);
    for (thread, found) in values::<i8>(&y).chunks(8).enumerate() {
        let (warp, lane) = (&x[thread / 32 * 32..][..32], thread % 32);
        let expected = [
            warp[lane ^ 5],
            warp[31 - lane],
            if lane >= 2 { warp[lane - 2] } else { 0 },
            if lane < 29 { thread as i8 + 3 } else { 0 },
            warp.iter().copied().fold(0, i8::wrapping_add),
            *warp.iter().min_by_key(|&&v| v as u8).unwrap(),
            *warp[lane / 8 * 8..][..8].iter().max().unwrap(),
            if lane >= 16 { warp[16..].iter().fold(0, |all, v| all ^ v) } else { warp[lane] },
        ];
        assert_eq!(found, expected, "thread {thread}");
    }
}

fn lanes_exchange_through_shared_memory() {
    let kernel = build(Lane, |b| {
        let (x, staged, thread) = (b.array(F32, &[128, 4]), b.alloc(F32, &[128, 4]), b.thread_id());
        staged.view([at(thread)]).store(x.view([at(thread)]).load());
        b.warpgroup_barrier();
        x.view([at(thread)]).store(staged.view([at(127 - thread), slice(3, -1, 4)]).load());
    });
    let x = array(&[128, 4], |n| n as f32);
    run(&kernel, &[1], args![&x]);
    assert_eq!(values::<f32>(&x), (0..512).rev().map(|n| n as f32).collect::<Vec<_>>());
}

fn assembly_takes_a_ref_and_gives_two_results() {
    let kernel = build(Lane, |b| {
        let pair = b.array(I32, &[128, 2]).view([at(b.thread_id())]);
        let [low, high] = b.ptx("ld.global.v2.u32 {$0, $1}, [$2];", "=r,=r,l", pair, [I32, I32]);
        b.ptx("st.global.v2.u32 [$0], {$1, $2};", "l,r,r", (pair, high, low), []);
    });
    let x = array(&[128, 2], |n| n as i32);
    run(&kernel, &[1], args![&x]);
    assert_eq!(values::<i32>(&x), (0..256).map(|n| n ^ 1).collect::<Vec<_>>());
}

fn an_inline_region_sees_the_layouts_it_declares() {
    let kernel = build(Warpgroup, |b| {
        let (x, offset) = (b.array(I32, &[64, 8]), b.scalar(I32));
        let layouts = [Layout::Wgmma, Layout::Uniform];
        let (by_lane, doubled) = b.inline(
            (x.load().pin(Layout::Strided(2)), offset),
            &layouts,
            &[(Layout::Strided(4), &[64, 8]), (Layout::Uniform, &[])],
            |(mine, offset)| (mine, offset * 2),
        );
        x.store(by_lane + doubled);
    });
    let x = array(&[64, 8], |n| n as i32);
    run(&kernel, &[1], args![&x, 500i32]);
    let held = |lane: i32, register: i32| {
        (lane / 32 * 16 + lane % 32 / 4 + register / 2 * 8) * 8 + lane % 4 * 2 + register % 2
    };
    assert_eq!(values::<i32>(&x), (0..512).map(|n| held(n / 4, n % 4) + 1000).collect::<Vec<_>>());
}
