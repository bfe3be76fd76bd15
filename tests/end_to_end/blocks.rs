//! Block code gives the same values and faults under every plan.

use mgpu::builder::*;
use mgpu::{Array, Device, Element::*, Grid, Kernel, Plan, Scalar, SimOptions};

use crate::harness::{array, fault, finish, noise, ok, run, values, zeros};

tests![
    every_order_runs_each_block_once,
    pairs_take_the_same_time_where_the_count_is_odd,
    a_held_factor_survives_the_other_product,
    a_computed_factor_is_loaded_transposed,
    loops_that_follow_one_another_share_their_stages,
    sums_of_blocks_keep_denormals,
    a_tile_that_overhangs_faults_as_a_whole,
    a_fault_in_a_band_names_the_callers_block,
    short_integers_keep_their_constants,
    warpgroups_see_each_others_stores,
    reductions_and_scans_cross_warpgroups,
    an_atomic_on_one_element_runs_once,
    masks_are_applied_whatever_their_scalars,
];

fn planned(plan: &str, write: impl FnOnce(&Builder)) -> Kernel {
    let b = Builder::new("k", Semantics::Block).with_plan(ok(plan.parse::<Plan>()));
    write(&b);
    finish(b)
}

/// Whole numbers from -1 to 1, so that products are exact.
fn small(n: i64) -> f32 {
    (noise(n) % 3) as f32 - 1.0
}

fn halves(extents: &[i64], seed: i64) -> Array {
    let array = zeros(F16, extents);
    ok(array.fill(|n| Scalar::rounded(F16, small(n as i64 + seed).into())));
    array
}

fn pairs_take_the_same_time_where_the_count_is_odd() {
    let kernel = planned("persistent=1, paired=1, band=0", |b| {
        let (x, next, order) = (b.array(F16, &[64, 16]), b.array(I32, &[]), b.array(F32, &[20]));
        let zero = x.load().contract("mk,nk->mn", x.load(), b.constant(F32, 0)).sum(..);
        order.view([at(next.atomic(Atomic::Add, 1))]).store(zero + b.block_id(Axis::X).cast(F32));
    });
    let (x, next, order) = (zeros(F16, &[64, 16]), zeros(I32, &[]), zeros(F32, &[20]));
    let mut one_at_a_time = SimOptions::default();
    one_at_a_time.resident_clusters = 1;
    let args = args![&x, &next, &order];
    ok(ok(kernel.prepare(Device::Sim, args)).with_sim_options(one_at_a_time).run(ok(Grid::new(&[5, 1, 4]))));
    assert_eq!(values::<f32>(&order), [4.0, 0.0, 3.0, 1.0, 2.0, 2.0, 4.0, 0.0, 3.0, 1.0].repeat(2));
}

fn every_order_runs_each_block_once() {
    for plan in [
        "band=0",
        "band=1",
        "band=4",
        "paired=1",
        "paired=1, band=2",
        "cluster=2",
        "cluster=2, cluster_axis=1, paired=1",
    ]
    .map(|order| format!("persistent=1, {order}"))
    .into_iter()
    .chain([2, 3, 8].map(|band| format!("persistent=0, band={band}")))
    {
        let kernel = planned(&plan, |b| {
            let (x, y, seen) = (b.array(F16, &[6 * 64, 16]), b.array(F16, &[6 * 8, 16]), b.array(F32, &[2, 6, 6]));
            let [i, j, k] = [Axis::X, Axis::Y, Axis::Z].map(|axis| b.block_id(axis));
            let (left, right) = (x.view([slice(i * 64, 1, 64)]).load(), y.view([slice(j * 8, 1, 8)]).load());
            let sum = left.contract("mk,nk->mn", right, b.constant(F32, 0)).sum(0).sum(0);
            let place = seen.view([at(k), at(j), at(i)]);
            place.store(place.load() + sum + (b.grid_dim(Axis::X) * 1000).cast(F32));
        });
        for grid in [[6, 4, 2], [5, 3, 1]] {
            let seen = zeros(F32, &[2, 6, 6]);
            run(&kernel, &grid, args![&halves(&[384, 16], 0), &halves(&[48, 16], 9), &seen]);
            let expected = (0..72).map(|n| {
                let [i, j, k] = [n % 6, n / 6 % 6, n / 36];
                let terms =
                    (0..64 * 8 * 16).map(|t| small(i * 1024 + t / 128 * 16 + t % 16) * small(9 + j * 128 + t % 128));
                let is_run = [i, j, k].into_iter().zip(grid).all(|(id, extent)| (id as u64) < extent);
                if is_run { terms.sum::<f32>() + 1000.0 * grid[0] as f32 } else { 0.0 }
            });
            assert_eq!(values::<f32>(&seen), Vec::from_iter(expected), "{plan}, {grid:?}");
        }
    }
}

/// Both products have one shape and their `a` in registers, which made ptxas 13.0 give them the same ones.
fn a_held_factor_survives_the_other_product() {
    let scores = |row: i64, key: i64| (0..64).map(|d| small(row * 64 + d) * small(7 + key * 64 + d)).sum::<f32>();
    let all = Vec::from_iter((0..128 * 192).map(|n| scores(n / 192, n % 192).max(0.0)));
    let result =
        |n: i64| (0..192).map(|key| all[(n / 64 * 192 + key) as usize] * small(7 + key * 64 + n % 64)).sum::<f32>();
    for plan in [
        "hold=1, rotate=0",
        "hold=1, rotate=1",
        "hold=0, turns=1",
        "producer=0",
        "warpgroups=1, stages=1",
        "persistent=1, stages=7",
    ] {
        let kernel = planned(plan, |b| {
            let (q, k, out) = (b.array(F16, &[128, 64]), b.array(F16, &[DYNAMIC, 64]), b.array(F32, &[128, 64]));
            let queries = q.load();
            out.store(b.fold(steps(0, k.extent(0), 64), b.full(F32, &[128, 64], 0), |first, sum| {
                let keys = k.view([slice(first, 1, 64)]).load();
                queries.contract("mk,nk->mn", keys, b.constant(F32, 0)).max(0).cast(F16).matmul(keys, sum)
            }));
        });
        for (keys, expected) in [(192, Vec::from_iter((0..128 * 64).map(result))), (0, vec![0.0; 128 * 64])] {
            let out = array(&[128, 64], |_| 1f32);
            run(&kernel, &[1], args![&halves(&[128, 64], 0), &halves(&[keys, 64], 7), &out]);
            assert_eq!(values::<f32>(&out), expected, "{plan}");
        }
    }
}

fn a_computed_factor_is_loaded_transposed() {
    let kernel = planned("", |b| {
        let (x, y, out) = (b.array(F16, &[32, 64]), b.array(F16, &[32, 16]), b.array(F32, &[64, 16]));
        out.store((x.load() * 2).contract("km,kn->mn", y.load(), b.constant(F32, 0)));
    });
    let out = zeros(F32, &[64, 16]);
    run(&kernel, &[1], args![&halves(&[32, 64], 0), &halves(&[32, 16], 5), &out]);
    let expected =
        (0..1024).map(|e| (0..32).map(|k| 2.0 * small(k * 64 + e / 16) * small(5 + k * 16 + e % 16)).sum::<f32>());
    assert_eq!(values::<f32>(&out), Vec::from_iter(expected));
}

/// The second loop starts where an argument says, and is rotated too.
fn loops_that_follow_one_another_share_their_stages() {
    for plan in ["", "producer=0", "persistent=1, stages=3"] {
        let kernel = planned(plan, |b| {
            let (x, y, out, middle) =
                (b.array(F16, &[64, 320]), b.array(F16, &[320, 64]), b.array(F32, &[64, 64]), b.scalar(Index));
            let step = |first, sum| {
                let left = x.view([all(), slice(first, 1, 64)]).load() * 2;
                left.matmul(y.view([slice(first, 1, 64)]).load(), sum)
            };
            let sum = b.fold(steps(0, middle * 64, 64), b.full(F32, &[64, 64], 0), step);
            out.store(b.fold(steps(middle * 64, 320, 64), -sum, step));
        });
        for middle in [0, 2, 4, 5] {
            let out = zeros(F32, &[64, 64]);
            run(&kernel, &[1], args![&halves(&[64, 320], 0), &halves(&[320, 64], 3), &out, Scalar::index(middle)]);
            let term = |e: i64, k: i64| {
                small(e / 64 * 320 + k) * small(3 + k * 64 + e % 64) * if k < middle * 64 { -2.0 } else { 2.0 }
            };
            assert_eq!(
                values::<f32>(&out),
                Vec::from_iter((0..4096).map(|e| (0..320).map(|k| term(e, k)).sum::<f32>())),
                "{plan}, {middle}"
            );
        }
    }
}

/// They go by TMA, of which the PTX manual says that it flushes them. An H100 does not.
fn sums_of_blocks_keep_denormals() {
    let tiny = f32::from_bits(3);
    let kernel = planned("", |b| {
        let (x, out) = (b.array(F16, &[64, 16]), b.array(F32, &[64, 64]));
        let tile = x.load();
        out.atomic(Atomic::Add, tile.contract("mk,nk->mn", tile, b.constant(F32, 0)) * tiny);
    });
    let out = array(&[64, 64], |_| tiny);
    run(&kernel, &[3], args![&halves(&[64, 16], 0), &out]);
    let product = |e: i64| (0..16).map(|k| small(e / 64 * 16 + k) * small(e % 64 * 16 + k)).sum::<f32>();
    assert_eq!(values::<f32>(&out), Vec::from_iter((0..4096).map(|e| tiny * (1.0 + 3.0 * product(e)))));
}

fn a_tile_that_overhangs_faults_as_a_whole() {
    let faults = [1, 2, 4].map(|warpgroups| {
        let kernel = planned(&format!("warpgroups={warpgroups}"), |b| {
            b.array(I32, &[DYNAMIC]).view([slice(0, 1, 8192)]).store(b.iota(I32, &[8192], 0));
        });
        // Any thread may be the first to report it.
        let fault = fault(&kernel, &[1], args![&zeros(I32, &[3000])]).to_string();
        fault.split(", thread").next().unwrap().to_owned()
    });
    assert!(faults[0].contains("index 3000") && faults.iter().all(|fault| *fault == faults[0]), "{faults:?}");
}

fn a_fault_in_a_band_names_the_callers_block() {
    let kernel = planned("band=2", |b| {
        let (i, j) = (b.block_id(Axis::X), b.block_id(Axis::Y));
        b.array(I32, &[DYNAMIC]).view([at(i * j * (j - 2) * (j - 3))]).store(b.constant(I32, 1));
    });
    let fault = fault(&kernel, &[5, 4], args![&zeros(I32, &[8])]).to_string();
    assert!(fault.contains("(4, 1, 0)"), "{fault}");
}

/// As pairs, each of these sums has only one half used, and ptxas 13.0 dropped the constant.
fn short_integers_keep_their_constants() {
    let kernel = planned("warpgroups=1", |b| {
        let x = b.array(I16, &[128, 2]);
        let (all, column) = (x.load(), b.iota(I32, &[128, 2], 1));
        x.store(column.eq(0).select(all + 17, all + 34));
    });
    let x = array(&[128, 2], |n| n as i16);
    run(&kernel, &[1], args![&x]);
    assert_eq!(values::<i16>(&x), Vec::from_iter((0..256).map(|n| n + 17 * (1 + n % 2))));
}

fn warpgroups_see_each_others_stores() {
    for warpgroups in 1..=4 {
        let kernel = planned(&format!("warpgroups={warpgroups}"), |b| {
            let x = b.array(I32, &[3072]);
            b.for_each(steps(0, 3, 1), |_| {
                x.store(x.view([slice(3071, -1, 3072)]).load() * 2 + b.iota(I32, &[3072], 0))
            });
        });
        let x = array(&[3072], |n| n as i32 % 5);
        let step = |old: Vec<i32>, _| Vec::from_iter(old.iter().rev().zip(0..).map(|(x, n)| x * 2 + n));
        let expected = (0..3).fold(values::<i32>(&x), step);
        run(&kernel, &[1], args![&x]);
        assert_eq!(values::<i32>(&x), expected, "{warpgroups}");
    }
}

fn reductions_and_scans_cross_warpgroups() {
    for warpgroups in 2..=4 {
        let kernel = planned(&format!("warpgroups={warpgroups}"), |b| {
            let x = b.array(F32, &[1, 24576]);
            let row = x.load();
            x.store(row.scan(Combine::Add, 1) - row.sum(keep(1)) * row.reduce_max(keep(1)));
        });
        let x = array(&[1, 24576], |n| small(n) * 2.0);
        let total: f32 = values::<f32>(&x).iter().sum();
        let sums = values::<f32>(&x).into_iter().scan(0.0, |sum, x| Some(std::mem::replace(sum, *sum + x) + x));
        let expected = Vec::from_iter(sums.map(|sum| sum - total * 2.0));
        run(&kernel, &[1], args![&x]);
        assert_eq!(values::<f32>(&x), expected, "{warpgroups}");
    }
}

fn an_atomic_on_one_element_runs_once() {
    let kernel = planned("warpgroups=4", |b| {
        let (counter, out) = (b.array(I32, &[]), b.array(I32, &[8192]));
        out.store(counter.atomic(Atomic::Add, 5).broadcast(&[8192]) + b.iota(I32, &[8192], 0));
    });
    let (counter, out) = (array(&[], |_| 7i32), zeros(I32, &[8192]));
    run(&kernel, &[1], args![&counter, &out]);
    assert_eq!((values::<i32>(&counter), values::<i32>(&out)), (vec![12], Vec::from_iter(7..8199)));
}

/// The test that skips a mask takes only small scalars, and sums of others wrap.
fn masks_are_applied_whatever_their_scalars() {
    let kernel = planned("", |b| {
        let (x, out, end) = (b.array(F16, &[64, 16]), b.array(F32, &[64, 64]), b.scalar(I32));
        out.store(b.fold(steps(0, 2, 1), b.full(F32, &[64, 64], 0), |_, sum| {
            let tile = x.load();
            let product = tile.contract("mk,nk->mn", tile, b.constant(F32, 0));
            sum + b.iota(I32, &[64, 64], 1).le(b.iota(I32, &[64, 64], 0) + end).select(product, 0)
        }));
    });
    for end in [63, 62, 0, -5, i32::MAX - 10] {
        let out = zeros(F32, &[64, 64]);
        run(&kernel, &[1], args![&halves(&[64, 16], 0), &out, end]);
        let product = |m: i64, n: i64| (0..16).map(|k| small(m * 16 + k) * small(n * 16 + k)).sum::<f32>();
        let expected = (0..4096).map(|e| {
            if e as i32 % 64 <= end.wrapping_add(e as i32 / 64) { 2.0 * product(e / 64, e % 64) } else { 0.0 }
        });
        assert_eq!(values::<f32>(&out), Vec::from_iter(expected), "{end}");
    }
}
