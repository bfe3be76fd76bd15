//! `mgpu-opt`: verifies mgpu IR and runs passes on it, with the habits of `mlir-opt`.

mod expectations;
mod flags;
mod session;
mod steps;
mod symbol_dce;

use std::process::ExitCode;

use mgpu::command::{self, Files};
use mgpu::formats::Format;
use mgpu_dialect::Source;

use crate::{flags::Flags, session::Session};

#[global_allocator]
static ALLOCATOR: command::Allocator = command::Allocator;

fn main() -> ExitCode {
    let flags = Flags::from_command_line();
    command::run("mgpu-opt", || {
        run(&flags).unwrap_or_else(|error| {
            command::say(error);
            ExitCode::FAILURE
        })
    })
}

fn run(flags: &Flags) -> Result<ExitCode, String> {
    let mut files = Files::default();
    let input = files.input(&flags.input)?;
    let format = if flags.emit_bytecode { Format::Bytecode } else { Format::Mlir };
    let output = files.output(&flags.output, format, "the output").map_err(|error| error.to_string())?;
    let source = Source::new(&input.name, input.bytes);
    command::working_on(source.clone());
    let mut session = Session::new(flags);
    let outputs: Vec<_> = match flags.split_input_file.as_deref() {
        Some(marker) if !source.is_bytecode() => parts(&source, marker).map(|part| session.process(&part)).collect(),
        _ => vec![session.process(&source)],
    };
    if flags.mlir_timing {
        session.report_times();
    }
    let passed = outputs.iter().all(Option::is_some);
    if passed || output.is_standard() {
        let outputs: Vec<_> = outputs.into_iter().map(Option::unwrap_or_default).collect();
        let marker = format!("{}\n", flags.split_input_file.as_deref().unwrap_or_default());
        output.write(&outputs.join(marker.as_bytes())).map_err(|error| error.to_string())?;
    }
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// The parts between marker lines. Empty lines in front of each keep its line numbers true.
fn parts(source: &Source, marker: &str) -> impl Iterator<Item = Source> {
    let mut parts = vec![(0, Vec::new())];
    for (index, line) in source.bytes().split_inclusive(|&byte| byte == b'\n').enumerate() {
        match parts.last_mut() {
            Some((_, text)) if line.trim_ascii() != marker.as_bytes() => text.extend(line),
            _ => parts.push((index + 1, Vec::new())),
        }
    }
    parts.into_iter().map(|(lines_above, text)| Source::new(source.name(), [vec![b'\n'; lines_above], text].concat()))
}
