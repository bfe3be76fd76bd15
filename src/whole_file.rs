//! Reads or writes a file whole or not at all.

use std::fs::{self, Permissions};
use std::io::{self, ErrorKind, Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use tempfile::NamedTempFile;

use crate::Source;

/// A source or an artefact. An endless file is refused like any other that is too long.
pub fn read(file: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    if file.take(Source::MAX_BYTES as u64 + 1).read_to_end(&mut bytes)? > Source::MAX_BYTES {
        let problem = format!("it is larger than the limit of {} MiB; split it", Source::MAX_BYTES >> 20);
        return Err(io::Error::new(ErrorKind::FileTooLarge, problem));
    }
    Ok(bytes)
}

/// Refuses an output that would replace one of `others`, under whichever name. Each comes with the words for it.
pub fn check_apart<'a>(output: &Path, others: impl IntoIterator<Item = (&'a Path, &'a str)>) -> Result<(), String> {
    let own = place(output);
    match others.into_iter().find(|(other, _)| own.is_some() && place(other) == own) {
        Some((_, what)) => Err(format!("writing it would replace {what}; name another file")),
        None => Ok(()),
    }
}

/// Where a file is or will be. A stream has no contents to lose, and so no place.
fn place(path: &Path) -> Option<PathBuf> {
    match fs::metadata(path) {
        _ if path == Path::new("-") => None,
        Ok(old) => fs::canonicalize(path).ok().filter(|_| old.is_file()),
        Err(_) => Some(fs::canonicalize(std::path::absolute(path).ok()?.parent()?).ok()?.join(path.file_name()?)),
    }
}

/// Contents that are ready to take a file's place. If they are dropped, nothing has changed.
pub enum Staged<'a> {
    /// A device or a pipe, which must be written to and not replaced.
    Stream(&'a Path, &'a [u8]),
    File(NamedTempFile, PathBuf),
}

impl<'a> Staged<'a> {
    pub fn new(path: &'a Path, bytes: &'a [u8]) -> io::Result<Self> {
        let (place, permissions) = match fs::metadata(path) {
            Ok(old) if old.is_dir() => return Err(ErrorKind::IsADirectory.into()),
            Ok(old) if !old.is_file() => return Ok(Self::Stream(path, bytes)),
            Ok(old) => (fs::canonicalize(path)?, old.permissions()),
            Err(_) => (std::path::absolute(path)?, Permissions::from_mode(0o666)),
        };
        let folder = place.parent().ok_or(ErrorKind::IsADirectory)?;
        fs::metadata(folder)?;
        // The error would name the temporary file, which the user knows nothing of.
        let mut file =
            tempfile::Builder::new().permissions(permissions).tempfile_in(folder).map_err(|error| error.kind())?;
        file.as_file_mut().write_all(bytes)?;
        Ok(Self::File(file, place))
    }

    pub fn commit(self) -> io::Result<()> {
        match self {
            Self::Stream(path, bytes) => fs::write(path, bytes),
            Self::File(file, place) => file.persist(place).map(drop).map_err(|failed| failed.error),
        }
    }
}
