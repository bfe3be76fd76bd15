//! `mgpu-opt`: verifies mgpu IR and runs passes on it, with the habits of `mlir-opt`.

mod expectations;
mod flags;
mod session;
mod steps;
mod symbol_dce;

use std::{
    fmt::Display,
    fs::{self, File, Permissions},
    io::{self, Write},
    os::unix::fs::PermissionsExt,
    path::Path,
    process::ExitCode,
};

use mgpu_dialect::Source;
use tracing_subscriber::{EnvFilter, fmt::format::FmtSpan};

use crate::{flags::Flags, session::Session};

const STANDARD_STREAM: &str = "-";

fn main() -> ExitCode {
    let flags = Flags::from_command_line();
    if std::env::var_os("MGPU_LOG").is_some() {
        let log = tracing_subscriber::fmt().with_env_filter(EnvFilter::from_env("MGPU_LOG"));
        log.with_span_events(FmtSpan::CLOSE).with_ansi(false).log_internal_errors(false).with_writer(io::stderr).init();
    }
    run(&flags).unwrap_or_else(|error| {
        report(error);
        ExitCode::FAILURE
    })
}

fn run(flags: &Flags) -> Result<ExitCode, String> {
    let failed = |path: &Path, verb, error| format!("{}:1:1: error: cannot {verb} the file: {error}", path.display());
    let source = read(&flags.input).map_err(|error| failed(&flags.input, "read", error))?;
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
        write(&flags.output, &outputs.join(marker.as_bytes()))
            .map_err(|error| failed(&flags.output, "write", error))?;
    }
    Ok(if passed { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Unlike `eprintln!`, this does not panic where standard error is closed.
fn report<M: Display>(message: M) {
    let _ = writeln!(io::stderr(), "{message}");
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

fn write(path: &Path, bytes: &[u8]) -> io::Result<()> {
    if path == Path::new(STANDARD_STREAM) {
        return io::stdout().write_all(bytes).and_then(|()| io::stdout().flush());
    }
    // A device or a pipe cannot be replaced by renaming, and a link should go on pointing at the result.
    let (path, permissions) = match fs::metadata(path) {
        Ok(existing) if !existing.is_file() => return fs::write(path, bytes),
        Ok(existing) => (path.canonicalize()?, existing.permissions()),
        Err(_) => (std::path::absolute(path)?, Permissions::from_mode(0o666)),
    };
    let mut file = tempfile::Builder::new()
        .permissions(permissions)
        .tempfile_in(path.parent().unwrap_or(&path))
        .map_err(|error| error.kind())?;
    file.write_all(bytes)?;
    file.persist(path)?;
    Ok(())
}
