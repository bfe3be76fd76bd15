//! Seeded property tests, each against an oracle that is too simple to be wrong.

mod access;
mod chain;
mod conversion;
mod hardware;
mod known;
mod register;
mod samples;

use proptest::test_runner::{Config, RngSeed};

fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}
