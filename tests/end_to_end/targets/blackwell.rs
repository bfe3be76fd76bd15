//! The library with TMA, clusters and `setmaxnreg`, but products by `mma.sync`. An H100 runs the stand-ins.

use mgpu::Element::{F16, F32};
use mgpu::{Array, Device, Scalar, Target};
use mgpu_kernels::{Setting, entry};

use crate::harness::{DEVICE, noise, ok, values, zeros};

tests![products_are_exact, a_cluster_multicasts_where_it_can, attention_is_right];

fn targets() -> &'static [Target] {
    match *DEVICE {
        Device::Gpu => &[Target::Sm100aOnSm90a, Target::Sm120aOnSm90a],
        _ => &[Target::Sm100a, Target::Sm103a, Target::Sm120a],
    }
}

/// Quarters from -1 to 1, whose sums of products are exact.
fn quarters(extents: &[i64], seed: i64) -> (Array, Vec<f32>) {
    let value = |i: i64| (noise(3 * i + seed) % 9) as f32 / 4.0 - 1.0;
    let (array, numbers) = (zeros(F16, extents), Vec::from_iter((0..extents.iter().product()).map(value)));
    ok(array.fill(|i| ok(Scalar::from_float(F16, numbers[i as usize].into()))));
    (array, numbers)
}

/// Runs an entry, checks that it loads by TMA and multiplies by `mma.sync`, and gives its PTX.
fn run(target: Target, name: &str, arrays: &[&Array], options: &[(&str, i64)]) -> String {
    let options = options.iter().map(|&(name, value)| (name, Setting::from(value)));
    let options = Vec::from_iter(options.chain([("target", target.limits().name.into())]));
    let entry = ok(entry(name));
    ok(entry.run(*DEVICE, arrays, &options));
    let plan = ok(entry.plan(None, &Vec::from_iter(arrays.iter().map(|array| array.as_arg())), &options));
    let launch = &plan.launches()[0];
    let facts = ok(ok(launch.kernel().signature().bind(&launch.args())).on_grid(launch.grid())).facts();
    let ptx = ok(launch.kernel().specialize(&facts)).variant().ptx.clone();
    assert!(ptx.contains("cp.async.bulk.tensor") && ptx.contains("mma.sync") && !ptx.contains("wgmma."), "{ptx}");
    assert_eq!(ptx.contains("d.shared::cluster.global"), target.limits().multicast, "{target}");
    ptx
}

fn multiply(target: Target, cluster: i64) -> String {
    // On a GPU, each block has several tiles and goes round its ring often.
    let [m, n, k] = if *DEVICE == Device::Gpu { [4000, 1400, 520] } else { [136, 72, 264] };
    let ((a, left), (b, right), out) = (quarters(&[m, k], 0), quarters(&[k, n], 1), zeros(F32, &[m, n]));
    let tile = [("tile_m", 128), ("tile_n", 128), ("consumers", 2), ("cluster", cluster)];
    let ptx = run(target, "matmul", &[&a, &b, &out], &tile);
    let [n, k] = [n as usize, k as usize];
    for (row, (found, left)) in values::<f32>(&out).chunks(n).zip(left.chunks(k)).enumerate() {
        let mut sums = vec![0.0; n];
        for (x, right) in left.iter().zip(right.chunks(n)) {
            sums.iter_mut().zip(right).for_each(|(sum, y)| *sum += x * y);
        }
        assert_eq!(found, sums, "{target}, row {row}");
    }
    ptx
}

fn products_are_exact() {
    for &target in targets() {
        assert!(multiply(target, 1).contains("setmaxnreg"), "{target}");
    }
}

fn a_cluster_multicasts_where_it_can() {
    for &target in targets() {
        let ptx = multiply(target, 2);
        assert!(ptx.contains(".reqnctapercluster 2"), "{target}");
        assert_eq!(ptx.contains(".multicast::cluster"), target.limits().multicast, "{target}");
    }
}

fn attention_is_right() {
    let (length, width) = (if *DEVICE == Device::Gpu { 1000 } else { 136 }, 64);
    let shape = [1, 1, length as i64, width as i64];
    let [(q, queries), (k, keys), (v, rows)] = [0, 1, 2].map(|seed| quarters(&shape, seed));
    let attend = |(i, query): (usize, &[f32])| {
        let weight = |key: &[f32]| (query.iter().zip(key).map(|(x, y)| x * y).sum::<f32>() / 8.0).exp();
        let weights = Vec::from_iter(keys.chunks(width).take(i + 1).map(weight));
        let sum = |column: usize| weights.iter().zip(rows.chunks(width)).map(|(w, row)| w * row[column]).sum::<f32>();
        Vec::from_iter((0..width).map(|column| sum(column) / weights.iter().sum::<f32>()))
    };
    let expected = Vec::from_iter(queries.chunks(width).enumerate().flat_map(attend));
    for &target in targets() {
        let out = zeros(F16, &shape);
        assert!(
            run(target, "attention", &[&q, &k, &v, &out], &[("causal", 1), ("consumers", 2)]).contains("setmaxnreg")
        );
        for (i, &expected) in (0..).zip(&expected) {
            let found = out.get(&[0, 0, i / shape[3], i % shape[3]]).expect("an element").to_f64();
            assert!((found - f64::from(expected)).abs() < 2e-3, "{target}, element {i}: {found}, not {expected}");
        }
    }
}
