//! Arrays in the safetensors format. Of a file, only the header and the tensors at hand are in memory: weights are large.

use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::Path;

use mgpu_artifact::Element;
use safetensors::Dtype;
use safetensors::tensor::{Metadata, TensorInfo};

use super::npy::{self, Contents, Problem};
use crate::Array;

/// The format's own limit.
const MOST_HEADER_BYTES: u64 = 100_000_000;
const MOST_LISTED_NAMES: usize = 40;
/// The key of the header that is no tensor.
pub const RESERVED_NAME: &str = "__metadata__";

/// The dtype of `element`, and the unsigned one that a signless integer takes too.
fn dtypes(element: Element) -> (Dtype, Option<Dtype>) {
    match element {
        Element::I1 => (Dtype::BOOL, None),
        Element::I4 | Element::I8 => (Dtype::I8, Some(Dtype::U8)),
        Element::I16 => (Dtype::I16, Some(Dtype::U16)),
        Element::I32 => (Dtype::I32, Some(Dtype::U32)),
        Element::I64 | Element::Index => (Dtype::I64, Some(Dtype::U64)),
        Element::F8E4M3 => (Dtype::F8_E4M3, None),
        Element::F8E5M2 => (Dtype::F8_E5M2, None),
        Element::F4E2M1 => (Dtype::F4, None),
        Element::F8E8M0 => (Dtype::F8_E8M0, None),
        Element::F16 => (Dtype::F16, None),
        Element::BF16 => (Dtype::BF16, None),
        Element::F32 => (Dtype::F32, None),
        Element::F64 => (Dtype::F64, None),
        other => unreachable!("{other} has no dtype"),
    }
}

fn unreadable(error: io::Error) -> Problem {
    format!("cannot read the file: {error}").into()
}

/// It leaves the file at its data.
fn read_header(mut file: &File) -> Result<Metadata, Problem> {
    file.rewind().map_err(unreadable)?;
    let size = file.metadata().map_err(unreadable)?.len();
    let malformed = |problem: &dyn std::fmt::Display| format!("it is not a whole safetensors file: {problem}");
    let length = take(file, 8)?.try_into().map(u64::from_le_bytes).ok();
    let length = length.filter(|&length| length <= MOST_HEADER_BYTES && 8 + length <= size);
    let length = length.ok_or_else(|| malformed(&"it does not begin with the length of its header"))?;
    let header: Metadata = serde_json::from_slice(&take(file, length)?).map_err(|error| malformed(&error))?;
    let (found, needed) = (size - 8 - length, header.data_len() as u64);
    if found != needed {
        return Err(malformed(&format_args!("it has {found} bytes of data, and its tensors need {needed}")).into());
    }
    Ok(header)
}

fn take(file: &File, count: u64) -> Result<Vec<u8>, Problem> {
    let mut bytes = Vec::new();
    file.take(count).read_to_end(&mut bytes).map_err(unreadable)?;
    Ok(bytes)
}

/// The names of a file's tensors.
pub fn names(path: &Path) -> Result<Vec<String>, Problem> {
    Ok(read_header(&File::open(path).map_err(unreadable)?)?.offset_keys())
}

/// Reads the tensor of this name, or the only one.
pub fn read(path: &Path, name: Option<&str>, element: Element) -> Result<Contents, Problem> {
    let mut file = File::open(path).map_err(unreadable)?;
    let header = read_header(&file)?;
    let names = header.offset_keys();
    let only = names.first().filter(|_| names.len() == 1).map(String::as_str);
    let tensor = name.or(only).and_then(|name| header.info(name)).ok_or_else(|| not_found(name, names.clone()))?;

    let (dtype, unsigned) = dtypes(element);
    let unsigned = Some(tensor.dtype) == unsigned;
    if tensor.dtype != dtype && !unsigned {
        return Err(format!("it holds {}; expected {dtype} for {element}", tensor.dtype).into());
    }
    let extents = tensor.shape.iter().map(|&extent| i64::try_from(extent)).collect::<Result<_, _>>();
    let extents = extents.map_err(|_| format!("its shape {:?} is too large", tensor.shape))?;
    let (start, end) = tensor.data_offsets;
    file.seek_relative(start as i64).map_err(unreadable)?;
    let mut bytes = take(&file, (end - start) as u64)?;
    if dtype == Dtype::F4 {
        bytes = bytes.into_iter().flat_map(|pair| [pair & 15, pair >> 4]).collect();
    }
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

/// One that is to be written.
pub struct Tensor {
    name: String,
    info: TensorInfo,
    /// None for one of the old file, in which `info` has its place.
    bytes: Option<Vec<u8>>,
}

impl Tensor {
    pub fn new(name: &str, array: &Array, unsigned: bool) -> Result<Self, Problem> {
        let (mut bytes, (dtype, unsigned_dtype)) = (npy::widened(array, unsigned)?, dtypes(array.element()));
        if dtype == Dtype::F4 {
            let (pairs, []) = bytes.as_chunks() else {
                return Err("safetensors holds no odd number of 4-bit floats; save them as .npy".into());
            };
            bytes = pairs.iter().map(|[low, high]| low | high << 4).collect();
        }
        let info = TensorInfo {
            dtype: unsigned_dtype.filter(|_| unsigned).unwrap_or(dtype),
            shape: array.extents().iter().map(|&extent| extent as usize).collect(),
            data_offsets: (0, bytes.len()),
        };
        Ok(Self { name: name.into(), info, bytes: Some(bytes) })
    }

    fn length(&self) -> usize {
        self.info.data_offsets.1 - self.info.data_offsets.0
    }
}

/// Writes `tensors`, with the metadata and all other tensors of `old`. The crate's own writer would hold each in memory.
pub fn update(old: Option<&File>, mut tensors: Vec<Tensor>, new: &mut File) -> io::Result<()> {
    let (mut metadata, mut old_data) = (None, 0);
    if let Some(mut old) = old
        && old.metadata()?.len() > 0
    {
        let header = read_header(old).map_err(|problem| io::Error::other(format!("{problem}; name another file")))?;
        let mut kept = header.tensors();
        tensors.iter().for_each(|tensor| _ = kept.remove(&tensor.name));
        tensors.extend(kept.into_iter().map(|(name, info)| Tensor { name, info: info.clone(), bytes: None }));
        (metadata, old_data) = (header.metadata().clone(), old.stream_position()?);
    }
    // The widest come first, so that each is aligned.
    tensors.sort_by(|a, b| b.info.dtype.cmp(&a.info.dtype).then(a.name.cmp(&b.name)));
    let placed = tensors.iter().scan(0, |end, tensor| {
        let start = std::mem::replace(end, *end + tensor.length());
        Some((tensor.name.clone(), TensorInfo { data_offsets: (start, *end), ..tensor.info.clone() }))
    });
    let mut header = serde_json::to_vec(&Metadata::new(metadata, placed.collect()).map_err(io::Error::other)?)?;
    header.resize(header.len().next_multiple_of(8), b' ');
    if header.len() as u64 > MOST_HEADER_BYTES {
        return Err(io::Error::other(format!("its header would pass the limit of {MOST_HEADER_BYTES} bytes")));
    }
    new.write_all(&[&(header.len() as u64).to_le_bytes()[..], &header].concat())?;
    for tensor in &tensors {
        if let Some(bytes) = &tensor.bytes {
            new.write_all(bytes)?;
        } else if let Some(mut old) = old {
            old.seek(SeekFrom::Start(old_data + tensor.info.data_offsets.0 as u64))?;
            if io::copy(&mut old.take(tensor.length() as u64), new)? < tensor.length() as u64 {
                return Err(io::Error::other("it was cut short while its tensors were copied"));
            }
        }
    }
    Ok(())
}
