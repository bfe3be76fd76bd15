//! Writes files whole or not at all, and the standard streams without a panic.

use std::fmt::Display;
use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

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
pub fn write(files: &[(&Path, &[u8])]) -> Result<(), WriteError> {
    let staged = files.iter().map(|&(path, bytes)| stage(path, bytes).map_err(|error| refusal(path, error)));
    for (staged, &(path, bytes)) in staged.collect::<Result<Vec<_>, _>>()?.into_iter().zip(files) {
        match staged {
            Staged::Stdout => print(bytes)?,
            Staged::Stream => fs::write(path, bytes).map_err(|error| refusal(path, error))?,
            Staged::File(file, place) => drop(file.persist(place).map_err(|failed| refusal(path, failed.error))?),
        }
    }
    Ok(())
}

enum Staged {
    Stdout,
    /// A device or a pipe, which must be written to and not replaced.
    Stream,
    File(NamedTempFile, PathBuf),
}

fn stage(path: &Path, bytes: &[u8]) -> io::Result<Staged> {
    if path == Path::new("-") {
        return Ok(Staged::Stdout);
    }
    let (place, permissions) = match fs::metadata(path) {
        Ok(old) if old.is_dir() => return Err(ErrorKind::IsADirectory.into()),
        Ok(old) if !old.is_file() => return Ok(Staged::Stream),
        Ok(old) => (fs::canonicalize(path)?, old.permissions()),
        Err(_) => (std::path::absolute(path)?, Permissions::from_mode(0o666)),
    };
    let folder = place.parent().ok_or(ErrorKind::IsADirectory)?;
    // The error would name the temporary file, which the user knows nothing of.
    let mut file =
        tempfile::Builder::new().permissions(permissions).tempfile_in(folder).map_err(|error| error.kind())?;
    file.as_file_mut().write_all(bytes)?;
    Ok(Staged::File(file, place))
}

fn refusal(path: &Path, cause: io::Error) -> WriteError {
    WriteError { path: path.into(), cause }
}
