//! Strings across the C API.

use std::ffi::c_void;

use mlir_sys::{MlirStringCallback, MlirStringRef};

pub(super) fn to_raw(bytes: &[u8]) -> MlirStringRef {
    MlirStringRef { data: bytes.as_ptr().cast(), length: bytes.len() }
}

/// # Safety
/// The string must live for `'a`.
pub(super) unsafe fn bytes<'a>(raw: MlirStringRef) -> &'a [u8] {
    if raw.length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(raw.data.cast(), raw.length) } }
}

/// A name. One that is not UTF-8 matches nothing that we know, so it reads as the replacement character.
///
/// # Safety
/// The string must live for `'a`.
pub(super) unsafe fn name<'a>(raw: MlirStringRef) -> &'a str {
    match unsafe { bytes(raw) } {
        // The passes ask for names all the time, and this test is several times faster.
        ascii if ascii.is_ascii() => unsafe { std::str::from_utf8_unchecked(ascii) },
        other => std::str::from_utf8(other).unwrap_or("\u{fffd}"),
    }
}

/// Gathers what a print function writes.
pub(super) fn collect(print: impl FnOnce(MlirStringCallback, *mut c_void)) -> Vec<u8> {
    unsafe extern "C" fn append(piece: MlirStringRef, data: *mut c_void) {
        unsafe { (*data.cast::<Vec<u8>>()).extend_from_slice(bytes(piece)) }
    }
    let mut out = Vec::new();
    print(Some(append), (&raw mut out).cast());
    out
}
