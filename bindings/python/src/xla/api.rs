//! The part of XLA's `xla/ffi/api/c_api.h` that the handler uses. A struct ends after the last field that we need.

use std::ffi::{CString, c_char, c_void};
use std::ptr::null_mut;

use mgpu::Stream;

/// The oldest version whose structs these are. XLA takes a handler of any version from 0.1 to its own.
const VERSION: (i32, i32) = (0, 1);
const METADATA_EXTENSION: i32 = 1;
const COMMAND_BUFFER_COMPATIBLE: u32 = 1;
const STRING_ATTRIBUTE: i32 = 4;
const FAILED_PRECONDITION: i32 = 9;
const EXECUTE_STAGE: i32 = 3;

/// An error that XLA owns, or null.
pub type Status = *mut c_void;

/// Every struct of the API starts with its size and a list of extensions.
#[repr(C)]
struct Versioned<T> {
    size: usize,
    extensions: *mut Extension,
    fields: T,
}

impl<T> Versioned<T> {
    fn new(fields: T) -> Self {
        Self { size: size_of::<Self>(), extensions: null_mut(), fields }
    }
}

#[repr(C)]
struct Extension {
    size: usize,
    kind: i32,
    next: *mut Extension,
    /// Only in an extension of that kind.
    metadata: *mut Metadata,
}

#[repr(C)]
struct Metadata {
    size: usize,
    version: Versioned<[i32; 2]>,
    traits: u32,
}

#[repr(C)]
struct NewError {
    message: *const c_char,
    code: i32,
}

#[repr(C)]
struct Query<T> {
    context: *mut c_void,
    answer: T,
}

type Function<T> = unsafe extern "C" fn(*mut Versioned<T>) -> Status;

#[repr(C)]
struct Api {
    version: Versioned<[i32; 2]>,
    internal: *const c_void,
    create_error: Function<NewError>,
    _before_stream: [*const c_void; 3],
    stream: Function<Query<*mut c_void>>,
    _before_ordinal: [*const c_void; 12],
    ordinal: Function<Query<i32>>,
}

#[repr(C)]
struct RawBuffer {
    dtype: i32,
    data: *mut c_void,
    rank: i64,
    extents: *const i64,
}

#[repr(C)]
struct Buffers {
    count: i64,
    kinds: *const i32,
    items: *const *const Versioned<RawBuffer>,
}

#[repr(C)]
struct Bytes {
    start: *const u8,
    length: i64,
}

#[repr(C)]
struct Attributes {
    count: i64,
    kinds: *const i32,
    names: *const *const Bytes,
    values: *const *const Bytes,
}

/// One invocation of a handler. Only XLA makes one, so all its pointers are valid while it is borrowed.
#[repr(C)]
pub struct Frame {
    size: usize,
    extensions: *mut Extension,
    api: *const Versioned<Api>,
    context: *mut c_void,
    stage: i32,
    operands: Versioned<Buffers>,
    results: Versioned<Buffers>,
    attributes: Versioned<Attributes>,
}

/// A dense row-major array.
#[derive(Clone, Copy)]
pub struct Buffer<'a> {
    /// As `XLA_FFI_DataType` numbers them.
    pub dtype: i32,
    pub address: u64,
    pub extents: &'a [i64],
}

/// # Safety
/// As for `slice::from_raw_parts`, but an empty list may be null.
unsafe fn list<'a, T>(start: *const T, count: i64) -> &'a [T] {
    // SAFETY: the caller's promise.
    if count == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, count as usize) } }
}

impl Buffers {
    fn iter(&self) -> impl Iterator<Item = Buffer<'_>> {
        // SAFETY: they are a frame's, and the API has no other kind of operand or result than a buffer.
        unsafe {
            list(self.items, self.count).iter().map(|&item| {
                let RawBuffer { dtype, data, rank, extents } = (*item).fields;
                Buffer { dtype, address: data.expose_provenance() as u64, extents: list(extents, rank) }
            })
        }
    }
}

impl Frame {
    /// Tells XLA the handler's version and traits, if it was invoked just for those.
    pub fn answer_metadata(&self, can_be_captured: bool) -> bool {
        // SAFETY: an extension of this kind points to metadata for us to fill in.
        unsafe {
            if self.extensions.is_null() || (*self.extensions).kind != METADATA_EXTENSION {
                return false;
            }
            let metadata = (*self.extensions).metadata;
            (*metadata).version = Versioned::new(VERSION.into());
            (*metadata).traits = if can_be_captured { COMMAND_BUFFER_COMPATIBLE } else { 0 };
        }
        true
    }

    /// Otherwise XLA is initialising, which it does before each run of a program, and outside of graph capture.
    pub fn executes(&self) -> bool {
        self.stage == EXECUTE_STAGE
    }

    /// The operands, then the results.
    pub fn buffers(&self) -> impl Iterator<Item = Buffer<'_>> {
        self.operands.fields.iter().chain(self.results.fields.iter())
    }

    pub fn has_results(&self) -> bool {
        self.results.fields.count != 0
    }

    /// The bytes of a string attribute, or none if it is missing.
    pub fn attribute(&self, name: &str) -> &[u8] {
        let Attributes { count, kinds, names, values } = self.attributes.fields;
        // SAFETY: the three lists have `count` items, and a value is read only if it is a string.
        unsafe {
            let bytes = |span: *const Bytes| list((*span).start, (*span).length);
            let mut all = list(kinds, count).iter().zip(list(names, count)).zip(list(values, count));
            let found = all.find(|&((&kind, &found), _)| kind == STRING_ATTRIBUTE && bytes(found) == name.as_bytes());
            found.map_or(&[], |(_, &value)| bytes(value))
        }
    }

    /// The GPU's ordinal, and the stream.
    pub fn gpu(&self) -> Result<(u32, Stream), Status> {
        let mut ordinal = Versioned::new(Query { context: self.context, answer: 0 });
        let mut stream = Versioned::new(Query { context: self.context, answer: null_mut() });
        let check = |status: Status| if status.is_null() { Ok(()) } else { Err(status) };
        // SAFETY: each function gets its own struct, and XLA's stream lives as long as the frame.
        unsafe {
            check(((*self.api).fields.ordinal)(&mut ordinal))?;
            check(((*self.api).fields.stream)(&mut stream))?;
            Ok((ordinal.fields.answer.cast_unsigned(), Stream::from_raw(stream.fields.answer)))
        }
    }

    pub fn error(&self, message: &str) -> Status {
        let message = CString::new(message.replace('\0', "\\0")).unwrap_or_default();
        let mut error = Versioned::new(NewError { message: message.as_ptr(), code: FAILED_PRECONDITION });
        // SAFETY: XLA copies the message.
        unsafe { ((*self.api).fields.create_error)(&mut error) }
    }
}
