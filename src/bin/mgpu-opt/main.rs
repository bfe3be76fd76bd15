//! `mgpu-opt`: verifies mgpu IR and runs passes on it, with the habits of `mlir-opt`.

#[path = "../common/mod.rs"]
mod common;
mod expectations;
mod flags;
mod session;
mod steps;
mod symbol_dce;

use std::{fs::File, io, path::Path, process::ExitCode};

use mgpu_dialect::Source;

use crate::{common::output, flags::Flags, session::Session};

const STANDARD_STREAM: &str = "-";

fn main() -> ExitCode {
    let flags = Flags::from_command_line();
    common::run("mgpu-opt", || {
        run(&flags).unwrap_or_else(|error| {
            output::say(error);
            ExitCode::FAILURE
        })
    })
}

fn run(flags: &Flags) -> Result<ExitCode, String> {
    let source = read(&flags.input)
        .map_err(|error| format!("{}:1:1: error: cannot read the file: {error}", flags.input.display()))?;
    common::working_on(source.clone());
    let mut session = Session::new(flags);
    let outputs: Vec<_> = match flags.split_input_file.as_deref() {
        Some(marker) if !source.is_bytecode() => parts(&source, marker).map(|part| session.process(&part)).collect(),
        _ => vec![session.process(&source)],
    };
    if flags.mlir_timing {
        session.report_times();
    }
    let passed = outputs.iter().all(Option::is_some);
    if passed || flags.output == Path::new(STANDARD_STREAM) {
        let outputs: Vec<_> = outputs.into_iter().map(Option::unwrap_or_default).collect();
        let marker = format!("{}\n", flags.split_input_file.as_deref().unwrap_or_default());
        output::write(&[(&flags.output, &outputs.join(marker.as_bytes()))]).map_err(|error| error.to_string())?;
    }
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn read(path: &Path) -> io::Result<Source> {
    match path == Path::new(STANDARD_STREAM) {
        true => Source::read("<stdin>", io::stdin()),
        false => Source::read(&path.to_string_lossy(), File::open(path)?),
    }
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
