//! What `mgpu` and `mgpu-opt` do alike.

pub mod output;

use std::{io, process::ExitCode, sync::OnceLock};

use mgpu_dialect::{Source, bug, ir};
use tracing_subscriber::{EnvFilter, fmt::format::FmtSpan};

static INPUT: OnceLock<Source> = OnceLock::new();

/// Runs a command with its log and a deep stack, and reports its panic as a bug of ours.
pub fn run(name: &str, command: impl FnOnce() -> ExitCode + Send) -> ExitCode {
    if std::env::var_os("MGPU_LOG").is_some() {
        let log = tracing_subscriber::fmt().with_env_filter(EnvFilter::from_env("MGPU_LOG"));
        log.with_span_events(FmtSpan::CLOSE).with_ansi(false).log_internal_errors(false).with_writer(io::stderr).init();
    }
    match ir::on_deep_stack(command) {
        Ok(Ok(status)) => return status,
        Ok(Err(panic)) => {
            let source = INPUT.get_or_init(|| Source::new(name, Vec::new()));
            let mut errors = [bug::error(source.locate(0), panic)];
            bug::attach_reproducer(&mut errors, source, bug::command_line);
            output::say(&errors[0]);
        }
        Err(error) => output::say(format_args!("{name}: error: cannot start a thread: {error}")),
    }
    ExitCode::FAILURE
}

/// Names the input that goes into the reproducer of a panic or a crash.
pub fn working_on(source: Source) {
    ir::report_crashes(INPUT.get_or_init(|| source));
}
