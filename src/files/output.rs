//! Writes files whole or not at all, and only over what may be replaced.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, ErrorKind, Write};
use std::os::fd::RawFd;
use std::path::{Path, PathBuf};

use mgpu_dialect::ir::system;

use super::draft::Draft;
use super::place::{Identity, Place, folder_of};
use crate::Error;
use crate::formats::Format;

const STANDARD_OUTPUT: RawFd = 1;

/// An output that cannot be written.
#[derive(Debug, thiserror::Error)]
#[error("{}:1:1: error: cannot write the file: {cause}", path.display())]
pub struct WriteError {
    path: PathBuf,
    cause: io::Error,
}

impl WriteError {
    fn new(path: &Path, cause: io::Error) -> Self {
        Self { path: path.into(), cause }
    }
}

impl From<WriteError> for Error {
    fn from(WriteError { path, cause }: WriteError) -> Self {
        Self::File { path, cause }
    }
}

/// Where something of one format is to be written.
#[derive(Clone, Debug)]
pub struct Output {
    name: PathBuf,
    place: Place,
    pub(crate) format: Format,
    pub(crate) identity: Identity,
}

impl Output {
    pub(crate) fn new(name: &Path, format: Format) -> Result<Self, WriteError> {
        Self::at(name, Place::of(name), format)
    }

    pub(crate) fn standard(format: Format) -> Result<Self, WriteError> {
        Self::at(Path::new("<stdout>"), Ok(Place::Descriptor(STANDARD_OUTPUT)), format)
    }

    fn at(name: &Path, place: io::Result<Place>, format: Format) -> Result<Self, WriteError> {
        let output = place.and_then(|place| Ok(Self { name: name.into(), identity: place.identity()?, place, format }));
        output.map_err(|cause| WriteError::new(name, cause))
    }

    /// Refuses now what writing would, so that no work is done in vain.
    pub(crate) fn check(&self) -> Result<(), WriteError> {
        self.open_old().map(drop).map_err(|cause| self.failure(cause))
    }

    /// A stream takes one output after another, and loses nothing.
    pub(crate) fn is_stream(&self) -> bool {
        !matches!(self.place, Place::File(_))
    }

    /// Whether it is standard output, under any name.
    pub fn is_standard(&self) -> bool {
        let standard = Place::Descriptor(STANDARD_OUTPUT).identity();
        matches!(self.place, Place::Descriptor(_)) && standard.is_ok_and(|standard| standard == self.identity)
    }

    pub(crate) fn refuse(&self, problem: impl std::fmt::Display) -> WriteError {
        self.failure(io::Error::other(problem.to_string()))
    }

    /// The error for an output that is also `what`.
    pub(crate) fn collision(&self, what: &str) -> WriteError {
        self.failure(taken(format!("that would replace {what}")))
    }

    fn failure(&self, cause: io::Error) -> WriteError {
        WriteError::new(&self.name, cause)
    }

    /// The file that is to be replaced, if there is one.
    fn open_old(&self) -> io::Result<Option<File>> {
        let Place::File(path) = &self.place else { return Ok(None) };
        // A rename asks only for the right to write the folder.
        let old = match File::options().read(true).write(true).open(path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            old => old?,
        };
        if old.metadata()?.permissions().readonly() {
            return Err(io::Error::new(ErrorKind::PermissionDenied, "it is write-protected"));
        }
        self.format.check_replacing(&self.name, &old)?.map_err(taken)?;
        Ok(Some(old))
    }

    /// For [`write_all`].
    pub fn holding<'a>(&'a self, bytes: impl AsRef<[u8]> + 'a) -> Contents<'a> {
        self.updated_by(move |_, new| new.write_all(bytes.as_ref()))
    }

    /// `write` is given the old file, if there is one, and the new.
    pub(crate) fn updated_by<'a>(
        &'a self,
        write: impl FnOnce(Option<&File>, &mut File) -> io::Result<()> + 'a,
    ) -> Contents<'a> {
        Contents { output: self, write: Box::new(write) }
    }

    /// Writes it by itself.
    pub fn write(&self, bytes: &[u8]) -> Result<(), WriteError> {
        write_all(vec![self.holding(bytes)])
    }
}

fn taken(problem: String) -> io::Error {
    io::Error::new(ErrorKind::AlreadyExists, format!("{problem}; name another file"))
}

type Writer<'a> = Box<dyn FnOnce(Option<&File>, &mut File) -> io::Result<()> + 'a>;

/// An output, with what it is to hold.
pub struct Contents<'a> {
    output: &'a Output,
    write: Writer<'a>,
}

/// No regular file changes unless all outputs can be written.
pub fn write_all(all: Vec<Contents<'_>>) -> Result<(), WriteError> {
    let _locks = lock_checkpoints(&all);
    let (mut drafts, mut streams) = (Vec::new(), Vec::new());
    for Contents { output, write } in all {
        let Place::File(path) = &output.place else {
            streams.push((output, write));
            continue;
        };
        let draft = output.open_old().and_then(|old| {
            let reader = old.as_ref().map(File::try_clone).transpose()?;
            Draft::new(path, old, |new| write(reader.as_ref(), new))
        });
        drafts.push((output, draft.map_err(|cause| output.failure(cause))?));
    }
    for (output, write) in streams {
        let stream = match &output.place {
            // What a simulated kernel printed comes first.
            Place::Descriptor(descriptor) => io::stdout().flush().and_then(|()| system::duplicate(*descriptor)),
            Place::Stream(path) | Place::File(path) => File::options().append(true).open(path),
        };
        match stream.and_then(|mut stream| write(None, &mut stream)) {
            // A reader that has left, as `head` does, is no error.
            Err(cause) if cause.kind() == ErrorKind::BrokenPipe && output.is_standard() => {}
            written => written.map_err(|cause| output.failure(cause))?,
        }
    }
    drafts.into_iter().try_for_each(|(output, draft)| draft.commit().map_err(|cause| output.failure(cause)))
}

/// Two processes that save into one checkpoint at once would each drop the other's tensor. It is the folder that is
/// locked, since a rename replaces the file. A file system without locks is written all the same.
fn lock_checkpoints(all: &[Contents<'_>]) -> Vec<Locked> {
    let folder = |Contents { output, .. }: &Contents<'_>| match (&output.place, output.format) {
        (Place::File(path), Format::Safetensors) => {
            let folder = File::open(folder_of(path)).ok()?;
            Some((Identity::from(&folder.metadata().ok()?), folder))
        }
        _ => None,
    };
    // All processes lock in one order.
    let folders: BTreeMap<_, _> = all.iter().filter_map(folder).collect();
    folders.into_values().filter(|folder| folder.lock().is_ok()).map(Locked).collect()
}

struct Locked(File);

impl Drop for Locked {
    /// To close it would not do, where a child of `fork` has it open too.
    fn drop(&mut self) {
        let _ = self.0.unlock();
    }
}
