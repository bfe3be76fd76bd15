//! The files that one command line names, of which no output may replace another.

use std::fs::{self, File, Metadata};
use std::io;
use std::os::fd::AsFd;
use std::path::Path;

use crate::Error;
use crate::files::{Identity, InputFile, Output, WriteError};
use crate::formats::Format;
use crate::formats::array_file::{self, Saves};

/// Standard input or output.
const DASH: &str = "-";

pub struct Files {
    known: Vec<Known>,
}

struct Known {
    identity: Identity,
    /// Whether it is written as a stream, which other streams may be too.
    is_stream: bool,
    what: &'static str,
}

impl Default for Files {
    /// It knows the standard streams, whose later lines would be lost with a file behind them.
    fn default() -> Self {
        let streams = [(open(io::stdout()), "standard output"), (open(io::stderr()), "standard error")];
        let known = streams.into_iter().filter_map(|(stream, what)| {
            Some(Known { identity: (&stream.ok()?.metadata().ok()?).into(), is_stream: true, what })
        });
        Self { known: known.collect() }
    }
}

fn open(stream: impl AsFd) -> io::Result<File> {
    stream.as_fd().try_clone_to_owned().map(File::from)
}

impl Files {
    /// Reads the source or artefact.
    pub fn input(&mut self, name: &Path) -> Result<InputFile, String> {
        let read = match name == DASH {
            true => InputFile::read(Path::new("<stdin>"), open(io::stdin())),
            false => InputFile::read(name, File::open(name)),
        };
        let input = read.map_err(|error| match error {
            Error::File { path, cause } => format!("{}:1:1: error: cannot read the file: {cause}", path.display()),
            other => other.to_string(),
        })?;
        self.keep(&input.metadata, "the input");
        Ok(input)
    }

    /// Keeps later outputs from replacing these arrays. A name that is no file is passed over.
    pub fn arguments<'a>(&mut self, names: impl IntoIterator<Item = &'a Path>) {
        let files = names.into_iter().filter_map(|name| fs::metadata(array_file::file(name)).ok());
        files.for_each(|metadata| self.keep(&metadata, "an argument"));
    }

    fn keep(&mut self, metadata: &Metadata, what: &'static str) {
        if metadata.is_file() {
            self.known.push(Known { identity: metadata.into(), is_stream: false, what });
        }
    }

    /// Later errors call it `what`.
    pub fn output(&mut self, name: &Path, format: Format, what: &'static str) -> Result<Output, WriteError> {
        let output = self.checked(name, format)?;
        self.add(&output, what);
        Ok(output)
    }

    /// The outputs for arrays of these names, which may share files among themselves. Each comes with the
    /// argument that its array is read from.
    pub fn saves<'a>(
        &mut self,
        names: impl IntoIterator<Item = (&'a Path, Option<&'a Path>)>,
    ) -> Result<Saves, WriteError> {
        let saves = Saves::new(names, |file, format| self.checked(file, format))?;
        saves.outputs().for_each(|output| self.add(output, "a saved array"));
        Ok(saves)
    }

    fn checked(&self, name: &Path, format: Format) -> Result<Output, WriteError> {
        let output = if name == DASH { Output::standard(format) } else { Output::new(name, format) }?;
        let collides = |known: &&Known| known.identity == output.identity && !(known.is_stream && output.is_stream());
        match self.known.iter().find(collides) {
            Some(known) => Err(output.collision(known.what)),
            None => output.check().map(|()| output),
        }
    }

    fn add(&mut self, output: &Output, what: &'static str) {
        self.known.push(Known { identity: output.identity.clone(), is_stream: output.is_stream(), what });
    }
}
