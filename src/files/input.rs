//! Reads a source or an artefact.

use std::fs::{File, Metadata};
use std::io::{self, Read};
use std::path::Path;

use crate::{Error, Source};

/// One that is within the limit on size.
pub struct InputFile {
    /// What messages call it.
    pub name: String,
    /// All of it.
    pub bytes: Vec<u8>,
    pub(crate) metadata: Metadata,
}

impl InputFile {
    /// Stops just past the limit on size, so that an endless file is refused like any other that is too long.
    pub(crate) fn read(path: &Path, opened: io::Result<File>) -> Result<Self, Error> {
        let unreadable = |cause| Error::File { path: path.into(), cause };
        let (name, file) = (path.to_string_lossy().into_owned(), opened.map_err(unreadable)?);
        let metadata = file.metadata().map_err(unreadable)?;
        Source::check_length(&name, metadata.len())?;
        let mut bytes = Vec::new();
        file.take(Source::MAX_BYTES + 1).read_to_end(&mut bytes).map_err(unreadable)?;
        Source::check_length(&name, bytes.len() as u64)?;
        Ok(Self { name, bytes, metadata })
    }
}
