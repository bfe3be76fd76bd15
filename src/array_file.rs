//! Arrays in files, named as the commands name them: `x.npy`, `x.safetensors` or `weights.safetensors:NAME`.
//!
//! The extension decides the format. A file with any other is [`npy`].

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use mgpu_artifact::Element;

use crate::npy::{self, Contents, Problem};
use crate::{Array, safetensors};

/// An array with the name to save it under, and whether its integers are saved as unsigned ones.
pub type Save<'a> = (&'a Path, &'a Array, bool);

fn has_extension(file: &Path, wanted: &str) -> bool {
    file.extension().is_some_and(|extension| extension.eq_ignore_ascii_case(wanted))
}

fn is_safetensors(file: &Path) -> bool {
    has_extension(file, "safetensors")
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
pub fn file(name: &Path) -> &Path {
    split(name).0
}

/// Whether `name` has the extension of either format.
pub fn is_named(name: &Path) -> bool {
    is_safetensors(split(name).0) || has_extension(name, "npy")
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

/// The files that hold these arrays, each with its bytes; or the file at fault. Tensors may share a file, and one
/// without a `:NAME` takes the file's stem.
#[expect(clippy::type_complexity, reason = "two pairs")]
pub fn encode<'a>(saves: &[Save<'a>]) -> Result<Vec<(&'a Path, Vec<u8>)>, (&'a Path, Problem)> {
    let mut files: Vec<(&Path, Vec<Save<'_>>)> = Vec::new();
    for &save in saves {
        let file = split(save.0).0;
        let place = std::path::absolute(file).ok();
        match files.iter_mut().find(|(known, _)| std::path::absolute(known).ok() == place) {
            Some((_, saves)) => saves.push(save),
            None => files.push((file, vec![save])),
        }
    }
    let encode = |(file, saves): (&'a Path, Vec<_>)| Ok((file, encode_one(file, &saves).map_err(|why| (file, why))?));
    files.into_iter().map(encode).collect()
}

fn encode_one(file: &Path, saves: &[Save<'_>]) -> Result<Vec<u8>, Problem> {
    if !is_safetensors(file) {
        // A stream takes one array after another, and NumPy reads them so.
        let is_stream = file == Path::new("-") || file.metadata().is_ok_and(|old| !old.is_file());
        if saves.len() > 1 && !is_stream {
            return Err("it is to hold several arrays; give each a file, or use FILE.safetensors:NAME".into());
        }
        let arrays = saves.iter().map(|&(_, array, unsigned)| npy::encode(array, unsigned));
        return Ok(arrays.collect::<Result<Vec<_>, _>>()?.concat());
    }
    let tensor = |name| split(name).1.or(file.file_stem()).unwrap_or_default().to_string_lossy().into_owned();
    let tensors: Vec<_> = saves.iter().map(|&(name, array, unsigned)| (tensor(name), array, unsigned)).collect();
    // `weights.safetensors:bias` reads like a change of one tensor, but the file is replaced.
    if saves.iter().any(|save| split(save.0).1.is_some())
        && let Some(lost) = safetensors::names(file).iter().find(|old| tensors.iter().all(|(new, ..)| new != *old))
    {
        let lost = lost.escape_debug();
        return Err(format!("replacing it would lose its tensor `{lost}`; save to another file, or remove it").into());
    }
    safetensors::encode(&tensors)
}
