//! Writes files whole or not at all, and the standard streams without a panic.

use std::fmt::Display;
use std::io::{self, ErrorKind, Write};
use std::path::{Path, PathBuf};

use mgpu::whole_file::Staged;

/// An output that cannot be written.
#[derive(Debug, thiserror::Error)]
#[error("{}:1:1: error: cannot write the file: {cause}", path.display())]
pub struct WriteError {
    path: PathBuf,
    cause: io::Error,
}

/// Writes a line to standard error, from where a failure has nowhere to go.
pub fn say(message: impl Display) {
    let _ = writeln!(io::stderr(), "{}", message.to_string().trim_end());
}

/// Writes to standard output. A reader that has left, as `head` does, is no error.
pub fn print(bytes: &[u8]) -> Result<(), WriteError> {
    let mut stdout = io::stdout().lock();
    match stdout.write_all(bytes).and_then(|()| stdout.flush()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(refusal(Path::new("<stdout>"), error)),
        _ => Ok(()),
    }
}

/// Writes each file beside its place, and moves them there once all are complete. `-` is standard output.
pub fn write<'a>(files: &[(&'a Path, &'a [u8])]) -> Result<(), WriteError> {
    let stage = |&(path, bytes): &(&'a Path, &'a [u8])| {
        let staged = (path != Path::new("-")).then(|| Staged::new(path, bytes));
        staged.transpose().map_err(|error| refusal(path, error))
    };
    for (staged, &(path, bytes)) in files.iter().map(stage).collect::<Result<Vec<_>, _>>()?.into_iter().zip(files) {
        match staged {
            None => print(bytes)?,
            Some(staged) => staged.commit().map_err(|error| refusal(path, error))?,
        }
    }
    Ok(())
}

fn refusal(path: &Path, cause: io::Error) -> WriteError {
    WriteError { path: path.into(), cause }
}
