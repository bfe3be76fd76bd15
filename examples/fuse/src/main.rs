//! The command.

use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, ValueEnum};
use fuse::{Error, Fused};
use mgpu::{Array, Device};

/// Computes a NumPy-style expression with one kernel.
#[derive(Parser)]
struct Command {
    /// Such as 'sum(x[1::2, ::-1] * w, axis=1)'.
    #[arg(allow_hyphen_values = true)]
    expression: String,
    /// The arrays that it names.
    #[arg(value_name = "NAME=FILE.npy", value_parser = binding)]
    arrays: Vec<(String, PathBuf)>,
    /// Gives the kernel, and does not run it.
    #[arg(long)]
    emit: Option<Emit>,
    /// Where the result goes, as .npy, or the kernel. Without this it is printed.
    #[arg(short, value_name = "FILE")]
    output: Option<PathBuf>,
    /// auto, gpu or sim.
    #[arg(long, default_value = "auto")]
    device: Device,
}

#[derive(Clone, Copy, ValueEnum)]
enum Emit {
    Mlir,
    Ptx,
}

fn binding(text: &str) -> Result<(String, PathBuf), &'static str> {
    text.split_once('=').map(|(name, file)| (name.into(), file.into())).ok_or("expected NAME=FILE.npy")
}

fn main() -> ExitCode {
    let command = Command::parse();
    let Err(error) = run(&command) else { return ExitCode::SUCCESS };
    eprintln!("{}", error.render(&command.expression));
    ExitCode::FAILURE
}

fn run(command: &Command) -> Result<(), Error> {
    let mut arrays = Vec::new();
    for (name, file) in &command.arrays {
        if arrays.iter().any(|(known, _)| known == name) {
            return Err(failed(name, "the name is given twice"));
        }
        arrays.push((name.as_str(), Array::from_npy(file)?));
    }
    let fused = Fused::compile(&command.expression, &arrays)?;
    let bytes = match (command.emit, &command.output) {
        (Some(Emit::Mlir), _) => fused.source.bytes().to_vec(),
        (Some(Emit::Ptx), _) => fused.ptx()?.into_bytes(),
        (None, None) => format!("{}\n", fused.run(command.device)?).into_bytes(),
        (None, Some(_)) => fused.run(command.device)?.to_npy()?,
    };
    match &command.output {
        Some(file) => std::fs::write(file, bytes).map_err(|problem| failed(file.display(), problem)),
        None => io::stdout().write_all(&bytes).map_err(|problem| failed("standard output", problem)),
    }
}

fn failed(subject: impl std::fmt::Display, problem: impl std::fmt::Display) -> Error {
    Error { at: None, message: format!("{subject}: {problem}") }
}
