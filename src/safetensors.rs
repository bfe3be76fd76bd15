//! Arrays in the safetensors format. Of a file, only the header and the one tensor are read: weights are large.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{self, Read, Seek};
use std::path::Path;

use mgpu_artifact::Element;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorView};

use crate::Array;
use crate::npy::{self, Contents, Problem};

/// The format's own limit.
const MOST_HEADER_BYTES: u64 = 100_000_000;
const MOST_LISTED_NAMES: usize = 40;
/// The key of the header that is no tensor.
const RESERVED_NAME: &str = "__metadata__";

/// The dtype of `element`, and the unsigned one that may stand for it as it does in `.npy`.
fn dtypes(element: Element) -> (Dtype, Option<Dtype>) {
    match element {
        Element::I1 => (Dtype::BOOL, None),
        Element::I4 | Element::I8 => (Dtype::I8, Some(Dtype::U8)),
        Element::I16 => (Dtype::I16, Some(Dtype::U16)),
        Element::I32 => (Dtype::I32, Some(Dtype::U32)),
        Element::I64 | Element::Index => (Dtype::I64, Some(Dtype::U64)),
        Element::F8E4M3 => (Dtype::F8_E4M3, Some(Dtype::U8)),
        Element::F8E5M2 => (Dtype::F8_E5M2, Some(Dtype::U8)),
        Element::F16 => (Dtype::F16, None),
        Element::BF16 => (Dtype::BF16, Some(Dtype::U16)),
        Element::F32 => (Dtype::F32, None),
        Element::F64 => (Dtype::F64, None),
        other => unreachable!("{other} has no dtype"),
    }
}

fn unreadable(error: io::Error) -> Problem {
    format!("cannot read the file: {error}").into()
}

/// The file, positioned at its data, and its header.
fn open(path: &Path) -> Result<(File, Metadata), Problem> {
    let mut file = File::open(path).map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    let malformed = |problem: &dyn std::fmt::Display| format!("it is not a whole safetensors file: {problem}");
    let length = take(&mut file, 8)?.try_into().map(u64::from_le_bytes).ok();
    let length = length.filter(|&length| length <= MOST_HEADER_BYTES && 8 + length <= size);
    let length = length.ok_or_else(|| malformed(&"it does not begin with the length of its header"))?;
    let header: Metadata = serde_json::from_slice(&take(&mut file, length)?).map_err(|error| malformed(&error))?;
    let (found, needed) = (size - 8 - length, header.data_len() as u64);
    if found != needed {
        return Err(malformed(&format_args!("it has {found} bytes of data, and its tensors need {needed}")).into());
    }
    Ok((file, header))
}

fn take(file: &mut File, count: u64) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    file.take(count).read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(bytes)
}

/// Those of the tensors in a file, if there is one that can be read.
pub fn names(path: &Path) -> Vec<String> {
    path.is_file().then(|| open(path).ok()).flatten().map(|(_, header)| header.offset_keys()).unwrap_or_default()
}

/// Reads the tensor of this name, or the only one.
pub fn read(path: &Path, name: Option<&str>, element: Element) -> Result<Contents, Problem> {
    let (mut file, header) = open(path)?;
    let names = header.offset_keys();
    let only = names.first().filter(|_| names.len() == 1).map(String::as_str);
    let tensor = name.or(only).and_then(|name| header.info(name)).ok_or_else(|| not_found(name, names.clone()))?;

    let (dtype, bits) = dtypes(element);
    let unsigned = Some(tensor.dtype) == bits;
    if tensor.dtype != dtype && !unsigned {
        return Err(format!("it holds {}; expected {dtype} for {element}", tensor.dtype).into());
    }
    let extents = tensor.shape.iter().map(|&extent| i64::try_from(extent)).collect::<Result<_, _>>();
    let extents = extents.map_err(|_| format!("its shape {:?} is too large", tensor.shape))?;
    let (start, end) = tensor.data_offsets;
    file.seek_relative(start as i64).map_err(unreadable)?;
    let mut bytes = take(&mut file, (end - start) as u64)?;
    npy::narrow(&mut bytes, element, unsigned)?;
    Ok(Contents { extents, bytes, unsigned })
}

fn not_found(name: Option<&str>, mut names: Vec<String>) -> String {
    names.sort();
    let quote = |name: &str| format!("`{}`", name.escape_debug());
    let mut list = names.iter().take(MOST_LISTED_NAMES).map(|name| quote(name)).collect::<Vec<_>>().join(", ");
    if names.len() > MOST_LISTED_NAMES {
        list += &format!(" and {} more", names.len() - MOST_LISTED_NAMES);
        let nearest = name.and_then(|name| mgpu_dialect::nearest(name, names.iter().map(String::as_str)));
        list.extend(nearest.map(|nearest| format!("; the nearest is {}", quote(nearest))));
    }
    match name {
        _ if names.is_empty() => "it holds no tensor".into(),
        Some(name) => format!("it has no tensor {}; its tensors are {list}", quote(name)),
        None => format!("it holds {} tensors, so name one as FILE:NAME; they are {list}", names.len()),
    }
}

/// A whole file of arrays, each with its name and whether its integers are unsigned.
pub fn encode(tensors: &[(String, &Array, bool)]) -> Result<Vec<u8>, Problem> {
    let data = tensors.iter().map(|(_, array, unsigned)| npy::widened(array, *unsigned));
    let data = data.collect::<Result<Vec<_>, _>>()?;
    let mut views = BTreeMap::new();
    for ((name, array, unsigned), bytes) in tensors.iter().zip(&data) {
        let (dtype, bits) = dtypes(array.element());
        let dtype = bits.filter(|_| *unsigned && !array.element().is_float()).unwrap_or(dtype);
        let view = TensorView::new(dtype, array.extents().iter().map(|&extent| extent as usize).collect(), bytes)?;
        if name == RESERVED_NAME || views.insert(name, view).is_some() {
            return Err(format!("the name `{}` is taken; give another as FILE:NAME", name.escape_debug()).into());
        }
    }
    Ok(safetensors::serialize(views, None)?)
}
