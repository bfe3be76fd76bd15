//! Turns a user's bytecode into text, in a child process.
//!
//! MLIR's reader trusts bytecode. One flipped bit can make it write outside its buffers, ask for all memory, never end, or
//! build a type that its own rules forbid. Text is screened, and its parser checks all that it builds.

use super::child::{self, Budget, Loss};
use super::{Context, Module, PrintOptions, on_deep_stack, system};
use crate::{Diagnostic, Diagnostics, Severity, Source, bug};

const LEAST_CPU_SECONDS: u64 = 1;
const BYTES_PER_CPU_SECOND: u64 = 256 << 10;
const LEAST_MEMORY: u64 = 256 << 20;
/// An op takes a few bytes in bytecode, and a few hundred each in memory and as text.
const MEMORY_PER_BYTE: u64 = 256;

/// The module in the generic form, with its locations.
pub(crate) fn to_text(source: &Source) -> Result<String, Diagnostics> {
    let length = source.bytes().len() as u64;
    let budget = Budget {
        cpu_seconds: LEAST_CPU_SECONDS + length / BYTES_PER_CPU_SECOND,
        bytes: LEAST_MEMORY + length * MEMORY_PER_BYTE,
    };
    let read = || {
        let context = Context::new();
        let module = Module::read(&context, source, source.bytes()).map_err(|Diagnostics(said)| said)?;
        Ok(module.print(PrintOptions { generic: true, locations: true, local_scope: false }))
    };
    let answer = on_deep_stack(|| child::run(&budget, read)).map_err(|error| error.at(source.locate(0)))?;
    let refuse = |message: &str| Diagnostic::new(Severity::Error, source.locate(0), message);
    match answer.map_err(|panic| bug::error(source.locate(0), panic))? {
        Ok(read) => read.map_err(Diagnostics),
        Err(Loss::Work) if system::memory_left().is_some_and(|left| left < budget.bytes) => {
            Err(refuse("the bytecode is damaged, or the limits of the process leave too little memory to read it")
                .into())
        }
        Err(Loss::Work) => {
            let error = refuse("the bytecode is damaged: MLIR's reader crashed on it, or passed its time or memory");
            Err(error.help("write the file again from its source").into())
        }
        Err(Loss::Machine(error)) => Err(refuse(&format!("cannot run the reader of bytecode: {error}")).into()),
    }
}
