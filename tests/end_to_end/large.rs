//! Kernels of very many ops.

use mgpu::builder::{Semantics, at};
use mgpu::{Element::I32, Facts, Stage};

use crate::harness::{array, build, ok, run, values, zeros};

tests![
    thousands_of_branches_give_the_right_result;
    hopper: copies_share_their_barrier,
];

/// LLVM's optimisations are left out.
fn thousands_of_branches_give_the_right_result() {
    const BRANCHES: i32 = 1100;
    let kernel = build(Semantics::Warpgroup, |b| {
        let (x, y, limit) = (b.array(I32, &[2, 128]), b.array(I32, &[128]), b.scalar(I32));
        let [start, step] = [0, 1].map(|row| x.view([at(row)]).load());
        y.store((0..BRANCHES).fold(start, |sum, i| b.if_else(limit.gt(i), || sum * 3 + step, || sum)));
    });
    let nvvm = ok(kernel.emit(&Facts::default(), Stage::Nvvm));
    assert!(nvvm.lines().filter(|line| line.trim_start().starts_with("^bb")).count() > 2000);

    let y = zeros(I32, &[128]);
    run(&kernel, &[1], args![&array(&[2, 128], |i| i as i32), &y, 1000i32]);
    let expected = |lane: i32| (0..1000).fold(lane, |sum, _| sum.wrapping_mul(3).wrapping_add(128 + lane));
    assert_eq!(values::<i32>(&y), (0..128).map(expected).collect::<Vec<_>>());
}

fn copies_share_their_barrier() {
    const COPIES: i64 = 40;
    let kernel = build(Semantics::Warpgroup, |b| {
        let (x, y, buffer) = (b.array(I32, &[COPIES, 128]), b.array(I32, &[128]), b.alloc(I32, &[128]));
        y.store((0..COPIES).fold(b.full(I32, &[128], 0), |sum, row| {
            x.view([at(row)]).copy_to(buffer);
            sum + buffer.load()
        }));
    });
    let typical = ok(kernel.specialize(&Facts::typical(kernel.signature())));
    assert!(!typical.variant().tensor_maps.is_empty() && typical.variant().shared_bytes <= 2048);

    let y = zeros(I32, &[128]);
    run(&kernel, &[1], args![&array(&[COPIES, 128], |i| i as i32), &y]);
    let expected = |lane: i64| (0..COPIES).map(|row| (row * 128 + lane) as i32).sum::<i32>();
    assert_eq!(values::<i32>(&y), (0..128).map(expected).collect::<Vec<_>>());
}
