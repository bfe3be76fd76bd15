//! Arrays in NumPy's `.npy` format. Types that it lacks travel as unsigned integers that hold their bits.

use std::error::Error;
use std::fs::File;
use std::io::{self, BufReader, Read, Seek, SeekFrom};
use std::path::Path;

use mgpu_artifact::{Element, Scalar, Shape};
use npyz::{DType, Endianness, NpyHeader, Order, TypeChar, WriterBuilder};

use crate::Array;

pub(super) const MAGIC: &[u8] = b"\x93NUMPY";
/// Ten times what the header of a plain array needs.
const MOST_HEADER_BYTES: u64 = 4096;
const MOST_HEADER_BRACKETS: usize = 8;

pub(crate) type Problem = Box<dyn Error>;

/// What a file holds.
#[derive(Debug)]
#[non_exhaustive]
pub struct Contents {
    /// Its shape.
    pub extents: Vec<i64>,
    /// As [`Array::set_bytes`] takes them.
    pub bytes: Vec<u8>,
    /// Whether it holds unsigned integers, as opposed to signed ones or the bits of floats.
    pub unsigned: bool,
}

/// The dtype in which `element` travels. Those that npy lacks travel as their bits.
fn type_char(element: Element, unsigned: bool) -> TypeChar {
    match element {
        Element::I1 => TypeChar::Bool,
        Element::F16 | Element::F32 | Element::F64 => TypeChar::Float,
        _ if unsigned || element.is_float() => TypeChar::Uint,
        _ => TypeChar::Int,
    }
}

/// The dtype that NumPy saves for the types of ml_dtypes, and so of JAX.
fn ml_dtype(element: Element) -> Option<TypeChar> {
    match element {
        Element::BF16 | Element::F8E4M3 | Element::F4E2M1 | Element::F8E8M0 => Some(TypeChar::RawData),
        Element::F8E5M2 => Some(TypeChar::Float),
        _ => None,
    }
}

/// As NumPy names it.
fn dtype_name(kind: TypeChar, size: u64) -> String {
    let bits = size.saturating_mul(8);
    match kind {
        TypeChar::Float if size == 1 => "float8_e5m2".into(),
        TypeChar::RawData if size == 1 => "V1, as which NumPy saves float8_e4m3fn".into(),
        TypeChar::RawData if size == 2 => "V2, as which NumPy saves bfloat16".into(),
        TypeChar::Bool => "bool".into(),
        TypeChar::Int => format!("int{bits}"),
        TypeChar::Uint => format!("uint{bits}"),
        TypeChar::Float => format!("float{bits}"),
        TypeChar::Complex => format!("complex{bits}"),
        other => format!("{}{size}", other.to_str()),
    }
}

/// Reads a file that must hold values of `element`.
pub fn read(path: &Path, element: Element) -> Result<Contents, Problem> {
    read_as(path, |_, _| Ok(element)).map(|(_, contents)| contents)
}

impl Array {
    /// Reads a `.npy` file of booleans, signed integers or floats into a dense array of its own element type.
    pub fn from_npy(path: impl AsRef<Path>) -> Result<Self, crate::Error> {
        load(path.as_ref()).map_err(|problem| crate::Error::Array(format!("{}: {problem}", path.as_ref().display())))
    }

    /// The bytes of a `.npy` file. Integers are signed, and floats that NumPy lacks travel as unsigned integers.
    pub fn to_npy(&self) -> Result<Vec<u8>, crate::Error> {
        encode(self, false).map_err(|problem| crate::Error::Array(problem.to_string()))
    }
}

fn load(path: &Path) -> Result<Array, Problem> {
    use Element::*;
    let (element, contents) = read_as(path, |kind, size| {
        let fits = |&element: &Element| (type_char(element, false), element.stored_bytes().into()) == (kind, size);
        [I1, I8, I16, I32, I64, F16, F32, F64].into_iter().find(fits).ok_or_else(|| {
            format!("it holds {}; expected bool, int8 to int64, or float16 to float64", dtype_name(kind, size)).into()
        })
    })?;
    let array = Array::zeros(element, &contents.extents)?;
    array.set_bytes(&contents.bytes)?;
    Ok(array)
}

/// `choose` is given the dtype's kind and size.
fn read_as(
    path: &Path,
    choose: impl FnOnce(TypeChar, u64) -> Result<Element, Problem>,
) -> Result<(Element, Contents), Problem> {
    let unreadable = |error| format!("cannot read the file: {error}");
    let mut file = BufReader::new(File::open(path).map_err(unreadable)?);
    let mut start = Vec::new();
    file.by_ref().take(MOST_HEADER_BYTES).read_to_end(&mut start).map_err(unreadable)?;
    let is_e5m2 = disguise_e5m2(&mut start);
    let mut rest = &start[..];
    let header = read_header(&mut rest)?;

    let DType::Plain(dtype) = header.dtype() else { return Err("it holds records; expected plain numbers".into()) };
    let kind = if is_e5m2 { TypeChar::Float } else { dtype.type_char() };
    let element = choose(kind, dtype.size_field())?;
    let (unsigned, size) = (kind == TypeChar::Uint && !element.is_float(), u64::from(element.stored_bytes()));
    if !(kind == type_char(element, unsigned) || Some(kind) == ml_dtype(element)) || dtype.size_field() != size {
        let found = dtype_name(kind, dtype.size_field());
        let expected = dtype_name(type_char(element, false), size);
        return Err(format!("it holds {found}; expected {expected} for {element}").into());
    }

    let too_large = || format!("its shape {:?} is too large", header.shape());
    let extents = header.shape().iter().map(|&extent| i64::try_from(extent)).collect::<Result<Vec<_>, _>>();
    let extents = extents.map_err(|_| too_large())?;
    let needed =
        header.shape().iter().try_fold(size, |bytes, &extent| bytes.checked_mul(extent)).ok_or_else(too_large)?;
    let mut bytes = Vec::new();
    rest.chain(file).take(needed).read_to_end(&mut bytes).map_err(unreadable)?;
    if (bytes.len() as u64) < needed {
        let (found, shape) = (bytes.len(), Shape(&extents));
        return Err(format!("it is truncated: it has {found} bytes of data, and shape {shape} needs {needed}").into());
    }

    if dtype.endianness() == Endianness::Big {
        bytes.chunks_exact_mut(size as usize).for_each(<[u8]>::reverse);
    }
    narrow(&mut bytes, element, unsigned)?;
    if header.order() == Order::Fortran {
        let reversed: Vec<_> = extents.iter().rev().copied().collect();
        let stored = Array::zeros(element, &reversed)?;
        stored.set_bytes(&bytes)?;
        bytes = stored.view(0, &extents, &stored.strides().iter().rev().copied().collect::<Vec<_>>())?.to_bytes()?;
    }
    Ok((element, Contents { extents, bytes, unsigned }))
}

/// Whether another array follows the first in `file`, which begins with `head`.
pub(super) fn holds_several(mut file: &File, mut head: Vec<u8>) -> io::Result<bool> {
    disguise_e5m2(&mut head);
    let mut rest = &head[..];
    let data = read_header(&mut rest).ok().and_then(|header| {
        let size = header.dtype().num_bytes()? as u64;
        header.shape().iter().try_fold(size, |bytes, &extent| bytes.checked_mul(extent))
    });
    // Where the header gives no length, as for pickled objects, the next array may begin anywhere.
    let end = data.map_or(1, |data| data.saturating_add((head.len() - rest.len()) as u64));
    file.seek(SeekFrom::Start(end.min(file.metadata()?.len())))?;
    let mut matched = 0;
    for byte in BufReader::new(file).bytes() {
        let byte = byte?;
        matched = if byte == MAGIC[matched] { matched + 1 } else { usize::from(byte == MAGIC[0]) };
        if matched == MAGIC.len() {
            return Ok(true);
        }
    }
    Ok(false)
}

/// The parser knows no float of one byte, so it is shown raw bytes. Tells whether the header had one.
fn disguise_e5m2(start: &mut [u8]) -> bool {
    // Past the magic, the version and the length, of which any byte may look like the header's end.
    let header = (MAGIC.len() + 6..start.len()).find(|&at| start[at] == b'}').unwrap_or(0);
    let dtype =
        start[..header].windows(4).position(|word| matches!(word, [b'<' | b'>' | b'|', b'f', b'1', b'\'' | b'"']));
    dtype.inspect(|at| start[at + 1] = b'V').is_some()
}

fn read_header(bytes: &mut &[u8]) -> Result<NpyHeader, Problem> {
    // The parser recurses on brackets, and takes exponential time over nested ones.
    if let Some([major, _, rest @ ..]) = bytes.strip_prefix(MAGIC)
        && let Some((length, text)) = rest.split_at_checked(if *major == 1 { 2 } else { 4 })
    {
        let length = length.iter().rfold(0, |length, &byte| length << 8 | usize::from(byte));
        if length as u64 > MOST_HEADER_BYTES {
            return Err(format!("its header has {length} bytes; expected that of an array of plain numbers").into());
        }
        if text.iter().take(length).filter(|byte| b"([{".contains(byte)).count() > MOST_HEADER_BRACKETS {
            return Err("its header is nested; expected that of an array of plain numbers".into());
        }
    }
    if bytes.starts_with(b"PK") {
        return Err("it is a zip archive, as .npz and .pt are; expected one .npy file, or a .safetensors file".into());
    }
    NpyHeader::from_reader(bytes).map_err(|error| format!("it is not a whole .npy file: {error}").into())
}

/// Brings values that have a byte each in the file into the range of their bits.
pub(crate) fn narrow(bytes: &mut [u8], element: Element, unsigned: bool) -> Result<(), Problem> {
    match element {
        Element::I1 => bytes.iter_mut().for_each(|byte| *byte = u8::from(*byte != 0)),
        Element::I4 => {
            for byte in bytes {
                let value = if unsigned { i128::from(*byte) } else { byte.cast_signed().into() };
                *byte = Scalar::from_int(element, value)?.bits() as u8;
                if !unsigned && value > 7 {
                    return Err(format!("{value} does not fit a signed i4; store values up to 15 as uint8").into());
                }
            }
        }
        Element::F4E2M1 => {
            if let Some(byte) = bytes.iter().find(|&&byte| byte > 15) {
                return Err(format!("{byte} is no code of {element}; expected one in each byte, up to 15").into());
            }
        }
        _ => {}
    }
    Ok(())
}

/// A whole file, in row-major order and little-endian. Integers get an `unsigned` dtype or a signed one.
pub fn encode(array: &Array, unsigned: bool) -> Result<Vec<u8>, Problem> {
    let element = array.element();
    let dtype = format!("<{}{}", type_char(element, unsigned).to_str(), element.stored_bytes());
    let shape: Vec<_> = array.extents().iter().map(|&extent| extent as u64).collect();
    let mut file = Vec::new();
    let options = npyz::WriteOptions::new_header_only().dtype(DType::Plain(dtype.parse()?));
    options.shape(&shape).writer(&mut file).write_header_only()?;
    file.append(&mut widened(array, unsigned)?);
    Ok(file)
}

/// The elements as a file holds them: the reverse of [`narrow`].
pub(crate) fn widened(array: &Array, unsigned: bool) -> Result<Vec<u8>, Problem> {
    let mut bytes = array.to_bytes()?;
    if array.element() == Element::I4 && !unsigned {
        bytes.iter_mut().for_each(|byte| *byte = ((*byte << 4).cast_signed() >> 4).cast_unsigned());
    }
    Ok(bytes)
}
