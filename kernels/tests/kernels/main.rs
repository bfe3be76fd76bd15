//! Each entry against a plain reference. `MGPU_TEST_DEVICE` is `sim` (the default) or `gpu`.

#[macro_use]
#[path = "../../../tests/end_to_end/harness.rs"]
#[expect(dead_code, unused_macros, reason = "shared with tests that launch kernels by hand")]
mod harness;

mod aliasing;
mod attention;
mod attention_rules;
mod command;
mod data;
mod files;
mod matmul;
mod movement;
mod omissions;
mod paged_attention;
mod reductions;
mod registry;
mod rows;

fn main() -> std::process::ExitCode {
    harness::main(&[
        aliasing::TESTS,
        attention::TESTS,
        attention_rules::TESTS,
        command::TESTS,
        files::TESTS,
        matmul::TESTS,
        movement::TESTS,
        omissions::TESTS,
        paged_attention::TESTS,
        reductions::TESTS,
        registry::TESTS,
        rows::TESTS,
    ])
}
