//! The `mgpu` command.

mod arguments;
mod compile;
mod failure;
mod input;
mod layout;
mod resources;
mod run;
#[cfg(test)]
mod tests;
mod watch;

use std::process::ExitCode;

use clap::Parser;

use crate::failure::Failure;

/// Compiles and runs kernels of the mgpu MLIR dialect.
#[derive(Parser)]
#[command(name = "mgpu", version, after_help = AFTER_HELP)]
enum Command {
    /// Compile to an artefact, or to PTX or an earlier stage as text
    Compile(compile::Flags),
    /// Run a kernel on a GPU or in the simulator
    Run(run::RunFlags),
    /// Time a kernel on a GPU
    Bench(run::BenchFlags),
    /// Show which lane and register, or which bank, holds each element of a tile
    Layout(layout::Flags),
}

impl Command {
    fn execute(&self) -> Result<(), Failure> {
        match self {
            Self::Compile(flags) => compile::compile(flags),
            Self::Run(flags) => run::run(flags),
            Self::Bench(flags) => run::bench(flags),
            Self::Layout(flags) => layout::show(flags),
        }
    }
}

const AFTER_HELP: &str = "\
Exit status: 0 done; 1 input refused; 2 flags that do not parse; 3 the kernel faulted.
Set MGPU_LOG to `info` or `debug` to see each step and its time.";

#[global_allocator]
static ALLOCATOR: mgpu::command::Allocator = mgpu::command::Allocator;

fn main() -> ExitCode {
    let command = Command::parse();
    mgpu::command::run("mgpu", || command.execute().map_or_else(Failure::report, |()| ExitCode::SUCCESS))
}
