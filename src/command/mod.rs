//! What `mgpu`, `mgpu-opt` and `mgpu-kernels` do alike.

mod files;

use std::fmt::Display;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::OnceLock;

use mgpu_dialect::{Source, bug, ir};
use tracing_subscriber::{EnvFilter, fmt::format::FmtSpan};

pub use crate::files::{InputFile, Output, WriteError, write_all};
use crate::formats::Format;
pub use files::Files;
pub use ir::Allocator;

static INPUT: OnceLock<Source> = OnceLock::new();

/// Runs a command with its log and a deep stack, and reports its panic as a bug of ours.
pub fn run(name: &str, command: impl FnOnce() -> ExitCode + Send) -> ExitCode {
    if std::env::var_os("MGPU_LOG").is_some() {
        let log = tracing_subscriber::fmt().with_env_filter(EnvFilter::from_env("MGPU_LOG"));
        log.with_span_events(FmtSpan::CLOSE).with_ansi(false).log_internal_errors(false).with_writer(io::stderr).init();
    }
    let no_input = Source::new(name, Vec::new());
    ir::report_crashes(&no_input);
    match ir::on_deep_stack(command) {
        Ok(Ok(status)) => return status,
        Ok(Err(panic)) => {
            let source = INPUT.get().unwrap_or(&no_input);
            let mut errors = [bug::error(source.locate(0), panic)];
            bug::attach_reproducer(&mut errors, source, bug::command_line);
            say(&errors[0]);
        }
        Err(error) => say(format_args!("{name}: error: {error}")),
    }
    ExitCode::FAILURE
}

/// Names the input that goes into the reproducer of a panic or a crash.
pub fn working_on(source: Source) {
    ir::report_crashes(INPUT.get_or_init(|| source));
}

/// Writes a line to standard error, from where a failure has nowhere to go.
pub fn say(message: impl Display) {
    let _ = writeln!(io::stderr(), "{}", message.to_string().trim_end());
}

/// Writes to standard output.
pub fn print(text: &str) -> Result<(), WriteError> {
    Output::standard(Format::Report)?.write(text.as_bytes())
}
