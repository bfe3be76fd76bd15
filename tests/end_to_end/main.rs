//! Whole kernels, compiled and run.
//!
//! | setting | meaning |
//! |---|---|
//! | `MGPU_TEST_DEVICE` | `sim` (the default) or `gpu` |
//! | `MGPU_TEST_COMMAND` | the `mgpu` binary, if it is not where cargo built it |
//! | `MGPU_TEST_SEEDS` | the random kernels to run: `N` for the first N, or `A..B` |
//! | `MGPU_TEST_STOCK` | a folder that keeps the outputs of `mlir-opt`, to be copied to a machine without it |
//!
//! The binary reads nothing from the source tree, so it can be copied to a machine with a GPU. Keep it so: use
//! `include_str!` and inline snapshots.
//!
//! A test is a plain function, named in the `tests!` list of its module.

#[macro_use]
mod harness;

mod atomics;
mod blocks;
mod builder_control;
mod builder_hopper;
mod builder_lanes;
mod builder_pipeline;
mod builder_refs;
mod builder_values;
mod bytecode;
mod cache;
mod command;
mod default_target;
mod examples;
mod facade;
mod faults;
mod findings;
mod generated;
mod hopper;
mod large;
mod loop_buffers;
mod machine;
mod melior_passes;
mod messages;
mod multicast;
mod numerics;
mod ordering;
mod outputs;
mod overlays;
mod persistent;
mod plain;
mod products_in_flight;
mod profile;
mod random;
mod rings;
mod scan;
mod script;
mod sort;
mod stages;
mod stock;
mod stored;
mod strips;
mod take;
mod targets;
mod tiles;
mod tuning;
mod unaligned;
mod views;
mod waits;
mod warps;

fn main() -> std::process::ExitCode {
    if generated::worker::serve_if_asked() {
        return std::process::ExitCode::SUCCESS;
    }
    harness::main(&[
        atomics::TESTS,
        blocks::TESTS,
        builder_control::TESTS,
        builder_hopper::TESTS,
        builder_lanes::TESTS,
        builder_pipeline::TESTS,
        builder_refs::TESTS,
        builder_values::TESTS,
        bytecode::TESTS,
        cache::TESTS,
        command::TESTS,
        default_target::TESTS,
        examples::TESTS,
        facade::TESTS,
        faults::TESTS,
        findings::TESTS,
        generated::campaign::TESTS,
        generated::regressions::TESTS,
        generated::shrink::TESTS,
        generated::worker::TESTS,
        hopper::barriers::TESTS,
        hopper::clusters::TESTS,
        hopper::contractions::TESTS,
        hopper::copies::TESTS,
        hopper::shared::TESTS,
        hopper::wgmma::TESTS,
        large::TESTS,
        loop_buffers::TESTS,
        machine::TESTS,
        melior_passes::TESTS,
        messages::TESTS,
        multicast::TESTS,
        numerics::conversions::TESTS,
        numerics::floats::TESTS,
        numerics::functions::TESTS,
        numerics::integers::TESTS,
        numerics::microscaling::TESTS,
        numerics::redux::TESTS,
        numerics::tf32::TESTS,
        numerics::zeros::TESTS,
        outputs::TESTS,
        overlays::TESTS,
        persistent::TESTS,
        ordering::across_blocks::TESTS,
        ordering::atomics::TESTS,
        ordering::global::TESTS,
        ordering::shared::TESTS,
        plain::chains::TESTS,
        plain::products::TESTS,
        plain::rows::TESTS,
        products_in_flight::TESTS,
        profile::TESTS,
        random::TESTS,
        rings::TESTS,
        scan::TESTS,
        sort::TESTS,
        stock::accumulators::TESTS,
        stock::layers::TESTS,
        stock::lines::TESTS,
        stock::list::TESTS,
        stock::once::TESTS,
        stock::ops::TESTS,
        stock::others::TESTS,
        stock::outlined::TESTS,
        stock::pipelines::TESTS,
        stock::positions::TESTS,
        stages::TESTS,
        stored::TESTS,
        strips::TESTS,
        take::TESTS,
        targets::TESTS,
        targets::blackwell::TESTS,
        tiles::TESTS,
        unaligned::TESTS,
        tuning::TESTS,
        views::TESTS,
        waits::TESTS,
        warps::TESTS,
    ])
}
