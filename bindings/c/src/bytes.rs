use std::ffi::c_char;
use std::ptr;

use crate::pointer;

/// An artefact, or a text.
pub struct MgpuBytes {
    /// With a NUL after them.
    terminated: Vec<u8>,
}

impl MgpuBytes {
    pub fn new(bytes: &[u8]) -> Self {
        Self { terminated: [bytes, &[0]].concat() }
    }
}

/// The bytes, followed by a NUL that their size does not count. They last until they are freed.
#[unsafe(no_mangle)]
pub extern "C" fn mgpu_bytes_data(bytes: Option<&MgpuBytes>) -> *const c_char {
    bytes.map_or(ptr::null(), |bytes| bytes.terminated.as_ptr().cast())
}

#[unsafe(no_mangle)]
pub extern "C" fn mgpu_bytes_size(bytes: Option<&MgpuBytes>) -> usize {
    bytes.map_or(0, |bytes| bytes.terminated.len() - 1)
}

#[unsafe(no_mangle)]
pub unsafe extern "C" fn mgpu_bytes_free(bytes: *mut MgpuBytes) {
    // SAFETY: the header's rules.
    unsafe { pointer::free(bytes) }
}
