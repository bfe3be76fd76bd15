//! The C API: conversions between C's data and that of `mgpu`. cbindgen makes `include/mgpu.h` of its items.

#![expect(unsafe_code, reason = "C passes raw pointers")]

mod arg;
mod bytes;
mod call;
mod entry;
mod host;
mod kernel;
mod module;
mod pointer;
mod report;

use std::ffi::c_char;

/// The library's version, such as "0.1.0".
#[unsafe(no_mangle)]
pub extern "C" fn mgpu_version() -> *const c_char {
    concat!(env!("CARGO_PKG_VERSION"), "\0").as_ptr().cast()
}
