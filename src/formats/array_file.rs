//! Arrays in files, named as the commands name them: `x.npy`, `x.safetensors` or `weights.safetensors:NAME`.
//!
//! The extension decides the format. A file with any other is [`npy`].

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use mgpu_artifact::Element;

use super::npy::{self, Contents, Problem};
use super::{Format, safetensors};
use crate::Array;
use crate::files::{self, Identity, Output, WriteError};

fn is_safetensors(file: &Path) -> bool {
    Format::named(file) == Some(Format::Safetensors)
}

/// The file, and the tensor in it if one is named. Both may have colons of their own.
fn split(name: &Path) -> (&Path, Option<&OsStr>) {
    let bytes = name.as_os_str().as_bytes();
    let colons = (0..bytes.len()).filter(|&position| bytes[position] == b':');
    let mut parts = colons
        .map(|colon| (Path::new(OsStr::from_bytes(&bytes[..colon])), Some(OsStr::from_bytes(&bytes[colon + 1..]))));
    parts.find(|(file, _)| is_safetensors(file)).unwrap_or((name, None))
}

/// The file that `name` is in.
pub(crate) fn file(name: &Path) -> &Path {
    split(name).0
}

/// Whether `name` has the extension of either format.
pub fn is_named(name: &Path) -> bool {
    is_safetensors(split(name).0) || Format::named(name) == Some(Format::Npy)
}

/// Reads an array that must hold values of `element`. A file of one tensor needs no `:NAME`.
pub fn read(name: &Path, element: Element) -> Result<Contents, Problem> {
    match split(name) {
        (file, tensor) if is_safetensors(file) => {
            safetensors::read(file, tensor.map(OsStr::to_string_lossy).as_deref(), element)
        }
        _ => npy::read(name, element),
    }
}

/// The name of the tensor that the argument `source` was read from, if that is in the file of `output`.
fn own_tensor(source: &Path, output: &Output) -> Option<String> {
    let (file, tensor) = split(source);
    if !is_safetensors(file) || Identity::from(&fs::metadata(file).ok()?) != output.identity {
        return None;
    }
    let only = || <[String; 1]>::try_from(safetensors::names(file).ok()?).ok().map(|[name]| name);
    tensor.map(|name| name.to_string_lossy().into_owned()).or_else(only)
}

/// The name of a tensor that is saved without one. The stem replaces a tensor only if that is all of the file, as it
/// is after the same command has run before.
fn default_tensor(file: &Path, source: Option<&Path>, output: &Output) -> Result<String, WriteError> {
    if let Some(own) = source.and_then(|source| own_tensor(source, output)) {
        return Ok(own);
    }
    let stem = file.file_stem().unwrap_or_default().to_string_lossy().into_owned();
    // A file that cannot be read is refused when it is written.
    let is_kept = |names: Vec<String>| names.len() > 1 && names.contains(&stem);
    if is_safetensors(file) && !output.is_stream() && safetensors::names(file).is_ok_and(is_kept) {
        let stem = stem.escape_debug();
        return Err(output.refuse(format_args!("that would replace its tensor `{stem}`; give a name as FILE:NAME")));
    }
    Ok(stem)
}

/// Where arrays are to be saved.
pub struct Saves(Vec<SavedFile>);

struct SavedFile {
    output: Output,
    /// The position of each of its arrays among all saves, and the name that it has as a tensor.
    arrays: Vec<(usize, String)>,
}

impl Saves {
    /// Tensors may share a file, under any of its names. Each name comes with the argument that its array is read from.
    pub(crate) fn new<'a>(
        names: impl IntoIterator<Item = (&'a Path, Option<&'a Path>)>,
        output: impl Fn(&Path, Format) -> Result<Output, WriteError>,
    ) -> Result<Self, WriteError> {
        let mut files: Vec<SavedFile> = Vec::new();
        for (position, (name, source)) in names.into_iter().enumerate() {
            let (file, tensor) = split(name);
            let output = output(file, if is_safetensors(file) { Format::Safetensors } else { Format::Npy })?;
            let tensor = match tensor {
                Some(tensor) => tensor.to_string_lossy().into_owned(),
                None => default_tensor(file, source, &output)?,
            };
            let known = files.iter_mut().find(|known| known.output.identity == output.identity);
            let is_taken = tensor == safetensors::RESERVED_NAME
                || known.iter().flat_map(|known| &known.arrays).any(|(_, other)| *other == tensor);
            let may_join = |known: &Output| match (known.format, output.format) {
                (Format::Safetensors, Format::Safetensors) => true,
                // A stream takes one array after another, and NumPy reads them so.
                (Format::Npy, Format::Npy) => known.is_stream() && output.is_stream(),
                _ => false,
            };
            match known {
                _ if is_taken && output.format == Format::Safetensors => {
                    let tensor = tensor.escape_debug();
                    return Err(output.refuse(format_args!("the name `{tensor}` is taken; give another as FILE:NAME")));
                }
                Some(known) if may_join(&known.output) => known.arrays.push((position, tensor)),
                Some(_) => {
                    let problem = "it is to hold several arrays; give each a file, or use FILE.safetensors:NAME";
                    return Err(output.refuse(problem));
                }
                None => files.push(SavedFile { output, arrays: vec![(position, tensor)] }),
            }
        }
        Ok(Self(files))
    }

    pub(crate) fn outputs(&self) -> impl Iterator<Item = &Output> {
        self.0.iter().map(|file| &file.output)
    }

    /// There is an array for each name, with whether its integers are saved as unsigned ones.
    pub fn holding<'a>(&'a self, arrays: &[(&Array, bool)]) -> Result<Vec<files::Contents<'a>>, WriteError> {
        self.0.iter().map(|file| file.holding(arrays).map_err(|problem| file.output.refuse(problem))).collect()
    }
}

impl SavedFile {
    fn holding(&self, all: &[(&Array, bool)]) -> Result<files::Contents<'_>, Problem> {
        let arrays = self.arrays.iter().map(|(position, name)| (name, all[*position]));
        if self.output.format == Format::Npy {
            let parts = arrays.map(|(_, (array, unsigned))| npy::encode(array, unsigned));
            let parts = parts.collect::<Result<Vec<_>, _>>()?;
            return Ok(self.output.updated_by(move |_, new| parts.iter().try_for_each(|part| new.write_all(part))));
        }
        let tensors = arrays.map(|(name, (array, unsigned))| safetensors::Tensor::new(name, array, unsigned));
        let tensors = tensors.collect::<Result<_, _>>()?;
        Ok(self.output.updated_by(|old, new| safetensors::update(old, tensors, new)))
    }
}
