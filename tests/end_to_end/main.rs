//! Whole kernels, compiled and run.
//!
//! | setting | meaning |
//! |---|---|
//! | `MGPU_TEST_DEVICE` | `sim` (the default) or `gpu` |
//! | `MGPU_TEST_COMMAND` | the `mgpu` binary, if it is not where cargo built it |
//!
//! The binary reads nothing from the source tree, so it can be copied to a machine with a GPU. Keep it so: use
//! `include_str!` and inline snapshots.
//!
//! A test is a plain function, named in the `tests!` list of its module.

#[macro_use]
mod harness;

mod builder_control;
mod builder_lanes;
mod builder_refs;
mod builder_values;
mod command;
mod examples;
mod numerics;

fn main() -> std::process::ExitCode {
    harness::main(&[
        builder_control::TESTS,
        builder_lanes::TESTS,
        builder_refs::TESTS,
        builder_values::TESTS,
        command::TESTS,
        examples::TESTS,
        numerics::conversions::TESTS,
        numerics::floats::TESTS,
        numerics::functions::TESTS,
        numerics::integers::TESTS,
        numerics::redux::TESTS,
    ])
}
