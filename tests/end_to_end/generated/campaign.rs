//! Runs the kernels of a range of seeds on all cores, counts their features, and shrinks those that fail.

use std::{
    collections::{BTreeMap, BTreeSet},
    ops::Range,
    sync::Mutex,
};

use super::{
    blocks::FIRST_SEED,
    features,
    shrink::{shrink, write_reproducer},
    worker::{Trial, Worker},
};
use crate::harness::ok;
use crate::script::Failure;

tests![random_kernels_match_the_evaluator];

const DEFAULT_SEEDS: [Range<u64>; 2] = [0..200, FIRST_SEED..FIRST_SEED + 100];
/// Of each kind of failure, since one bug can fail many seeds.
const MOST_SHRUNK: usize = 2;

fn seeds() -> Vec<Range<u64>> {
    let Ok(setting) = std::env::var("MGPU_TEST_SEEDS") else { return DEFAULT_SEEDS.into() };
    let (first, end) = setting.split_once("..").unwrap_or(("0", &setting));
    let number =
        |text: &str| ok(text.parse().map_err(|_| format!("MGPU_TEST_SEEDS is {setting:?}; expected N or A..B")));
    std::iter::once(number(first)..number(end)).collect()
}

#[derive(Default)]
struct Tally {
    kernels: u64,
    features: BTreeMap<String, u64>,
    failures: BTreeMap<u64, String>,
}

fn report(worker: &mut Worker, trial: Trial, failure: Failure, earlier_of_its_kind: usize) {
    let seed = trial.seed;
    eprintln!("seed {seed}, {}: {failure}", trial.route());
    let folder = std::env::temp_dir().join("mgpu-generated");
    // In case the run is stopped while it shrinks.
    write_reproducer(&folder, &trial, &failure);
    // Each step of shrinking a hang would take all the patience.
    let (trial, failure) = match earlier_of_its_kind < MOST_SHRUNK && failure.kind != "hang" {
        true => shrink(trial, failure, |candidate| worker.run(candidate).err()),
        false => (trial, failure),
    };
    let path = write_reproducer(&folder, &trial, &failure);
    eprintln!("seed {seed} is in {}", path.display());
}

fn random_kernels_match_the_evaluator() {
    let (waiting, tally) = (Mutex::new(seeds().into_iter().flatten()), Mutex::new(Tally::default()));
    let work = || {
        let mut worker = Worker::new();
        for seed in std::iter::from_fn(|| ok(waiting.lock()).next()) {
            let trial = Trial { seed, cuts: BTreeSet::new() };
            let (outcome, mut tally) = (worker.run(&trial), ok(tally.lock()));
            tally.kernels += 1;
            if tally.kernels % 500 == 0 {
                eprintln!("{} kernels, {} failed", tally.kernels, tally.failures.len());
            }
            match outcome {
                Ok(features) => features.into_iter().for_each(|name| *tally.features.entry(name).or_default() += 1),
                Err(failure) => {
                    let earlier = tally.failures.values().filter(|&kind| *kind == failure.kind).count();
                    tally.failures.insert(seed, failure.kind.clone());
                    drop(tally);
                    report(&mut worker, trial, failure, earlier);
                }
            }
        }
    };
    std::thread::scope(|scope| {
        for _ in 0..ok(std::thread::available_parallelism()).get() {
            scope.spawn(work);
        }
    });
    let Tally { kernels, features, failures } = ok(tally.into_inner());
    features.iter().for_each(|(name, count)| println!("{count:7} {name}"));
    println!("{kernels:7} kernels, of which {} failed", failures.len());
    assert!(failures.is_empty(), "these seeds fail: {failures:#?}");
    let unused: Vec<_> = features::required().filter(|name| !features.contains_key(name)).collect();
    assert!(seeds() != DEFAULT_SEEDS || unused.is_empty(), "no kernel has: {unused:?}");
}
