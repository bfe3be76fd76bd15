//! A bug of ours is reported as ours, with a file that reproduces it.

use std::{
    fmt::Display,
    hash::BuildHasher,
    io::{self, Write},
    panic::{AssertUnwindSafe, catch_unwind},
    path::PathBuf,
};

use rustc_hash::FxBuildHasher;

use crate::{Diagnostic, Severity, Source, SourceLocation};

const HELP: &str = "this is a bug in mgpu, not in your kernel";
pub(crate) const FILE_PREFIX: &str = "mgpu-bug-";

pub fn error(location: SourceLocation, cause: impl Display) -> Diagnostic {
    Diagnostic::new(Severity::Error, location, format!("internal error: {cause}")).help(HELP)
}

/// Takes the blame for `error`, which is about code that `culprit` made.
pub fn adopt(error: Diagnostic, culprit: &str) -> Diagnostic {
    let blamed = self::error(error.location, format_args!("the output of {culprit} is invalid: {}", error.message));
    Diagnostic { notes: error.notes, ..blamed }
}

/// Runs `work`, and gives the message of its panic, if it has one.
pub fn catch<R>(work: impl FnOnce() -> R) -> Result<R, String> {
    catch_unwind(AssertUnwindSafe(work)).map_err(|panic| {
        let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
        cause.unwrap_or("a panic without a message").to_owned()
    })
}

/// If any of `diagnostics` is a bug of ours, writes a reproducer and names it there. `settings` gives all else that
/// the failure may depend on.
pub fn attach_reproducer(diagnostics: &mut [Diagnostic], source: &Source, settings: impl FnOnce() -> String) {
    if let Some(bug) = diagnostics.iter_mut().find(|diagnostic| diagnostic.help.as_deref() == Some(HELP)) {
        let notes = format!("{}: {}\n{}", bug.location, bug.message, settings());
        bug.help = Some(match write_reproducer(source, &notes) {
            Ok(path) => help_naming(path.display()).into(),
            Err(error) => format!("{HELP}; a reproducer could not be written: {error}").into(),
        });
    }
}

pub(crate) fn help_naming(reproducer: impl Display) -> String {
    format!("{HELP}; please report it with the reproducer {reproducer}")
}

/// It is named after its contents, so that a host which meets one bug again and again leaves one file.
fn write_reproducer(source: &Source, notes: &str) -> io::Result<PathBuf> {
    let contents = [source.bytes(), trailer(notes).as_bytes()].concat();
    let path = std::env::temp_dir().join(format!("{FILE_PREFIX}{:x}.mlir", FxBuildHasher.hash_one(&contents)));
    let mut file = tempfile::NamedTempFile::new()?;
    file.write_all(&contents)?;
    file.persist(&path)?;
    Ok(path)
}

/// Where the input ends in a reproducer. Comments follow it, so that its lines keep their numbers.
pub(crate) const END_OF_INPUT: &str = "\n// The input ends here. It met a bug in mgpu ";

/// For the reproducers of our own commands. The command line of a program that uses the library may hold secrets.
pub fn command_line() -> String {
    format!("command: {:?}", std::env::args_os().collect::<Vec<_>>())
}

pub(crate) fn trailer(notes: &str) -> String {
    let lines = notes.split(['\n', '\r', '\0']).filter(|line| !line.is_empty());
    lines.fold(format!("{END_OF_INPUT}{}.\n", env!("CARGO_PKG_VERSION")), |text, line| text + "// " + line + "\n")
}
