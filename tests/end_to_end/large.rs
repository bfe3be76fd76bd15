//! Kernels of very many ops.

use mgpu::builder::{Semantics, at, steps};
use mgpu::{
    Element::{I32, Index},
    Facts, Stage,
};

use crate::harness::{array, build, ok, run, values, zeros};

tests![
    long_blocks_are_cut,
    strength_reduction_is_left_to_small_kernels,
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

/// In a loop, so that the pieces have phis and a branch back to the first of them.
fn long_blocks_are_cut() {
    let pieces = |count: i32| {
        let kernel = build(Semantics::Warpgroup, |b| {
            let (x, y, trips) = (b.array(I32, &[2, 128]), b.array(I32, &[128]), b.scalar(Index));
            let [start, step] = [0, 1].map(|row| x.view([at(row)]).load());
            y.store(
                b.fold(steps(0, trips, 1), start, |_, sum| (0..count).fold(sum, |sum, _| (sum * sum) ^ (sum + step))),
            );
        });
        let y = zeros(I32, &[128]);
        run(&kernel, &[1], args![&array(&[2, 128], |i| i as i32), &y, 2i64]);
        let next = |sum: i32, step| sum.wrapping_mul(sum) ^ sum.wrapping_add(step);
        let expected = |lane: i32| (0..2 * count).fold(lane, |sum, _| next(sum, 128 + lane));
        assert_eq!(values::<i32>(&y), (0..128).map(expected).collect::<Vec<_>>());
        // Each piece that the back end has not joined to the one before has a label.
        let variant = ok(kernel.specialize(&Facts::default()));
        let labels = variant.variant().ptx.matches("\n$L__tmp").count();
        let llvm = ok(kernel.emit(&Facts::default(), Stage::Llvm));
        let sizes = llvm.split("\n\n").map(|block| block.matches("\n  %").count());
        (labels, sizes.max().unwrap())
    };
    let [(few, short), (many, longest)] = [500, 2000].map(pieces);
    assert!(short >= 1500, "a block of {short}");
    assert!(many >= few + 5 && longest <= 1100, "{many} labels against {few}, and a block of {longest}");
}

/// It makes each of these products a sum of the one before, and takes quadratic time to find that.
fn strength_reduction_is_left_to_small_kernels() {
    let products = |count: i32| {
        let kernel = build(Semantics::Warpgroup, |b| {
            let (x, y) = (b.array(I32, &[2, 128]), b.array(I32, &[128]));
            let [base, stride] = [0, 1].map(|row| x.view([at(row)]).load());
            y.store((1..=count).fold(base, |all, i| all ^ ((base + i) * stride)));
        });
        ok(kernel.specialize(&Facts::default())).variant().ptx.matches("mul.lo.s32").count()
    };
    assert!(products(20) < 10);
    assert!(products(500) > 490);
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
