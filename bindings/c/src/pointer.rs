//! Reads what C passes, with the checks that can be made. Each pointer must be null, or valid for what is read.

use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use crate::report::Failure;

fn null(name: &str) -> Failure {
    Failure::Misuse(format!("`{name}` is NULL"))
}

pub unsafe fn required<'a, T>(pointer: *const T, name: &str) -> Result<&'a T, Failure> {
    // SAFETY: the caller's promise.
    unsafe { pointer.as_ref() }.ok_or_else(|| null(name))
}

/// A list of no items may be null.
pub unsafe fn list<'a, T>(pointer: *const T, count: usize, name: &str) -> Result<&'a [T], Failure> {
    match count {
        0 => Ok(&[]),
        _ if pointer.is_null() => Err(null(name)),
        _ if count > isize::MAX as usize / size_of::<T>() => {
            Err(Failure::Misuse(format!("`{name}` cannot have {count} items")))
        }
        // SAFETY: the caller's promise.
        _ => Ok(unsafe { slice::from_raw_parts(pointer, count) }),
    }
}

pub unsafe fn text(pointer: *const c_char, name: &str) -> Result<String, Failure> {
    if pointer.is_null() {
        return Err(null(name));
    }
    // SAFETY: the caller's promise.
    Ok(unsafe { CStr::from_ptr(pointer) }.to_string_lossy().into_owned())
}

/// The place for a result, which is null until the call has succeeded.
pub unsafe fn result<'a, T>(pointer: *mut *mut T, name: &str) -> Result<&'a mut *mut T, Failure> {
    if pointer.is_null() {
        return Err(null(name));
    }
    // SAFETY: the caller's promise.
    unsafe {
        pointer.write(ptr::null_mut());
        Ok(&mut *pointer)
    }
}

/// Reads a struct whose first field is its size, and of which zeros are a value.
///
/// One from an earlier header has at least `first_size` bytes, and the rest is zeros. One from a later header is taken if
/// it sets nothing that we do not know.
pub unsafe fn sized<T>(pointer: *const T, first_size: usize, name: &str) -> Result<T, Failure> {
    const MOST_BYTES: usize = 4096;
    // SAFETY: the caller's promise.
    let (size, known) = (*unsafe { required(pointer.cast::<usize>(), name) }?, size_of::<T>());
    if !(first_size..=MOST_BYTES).contains(&size) || !size.is_multiple_of(align_of::<T>()) {
        return Err(Failure::Misuse(format!("`{name}` has the size {size}; set `size` to its sizeof, {known}")));
    }
    let (mut value, common) = (MaybeUninit::<T>::zeroed(), size.min(known));
    // SAFETY: the caller's promise, for as many bytes as it says.
    let later = unsafe { slice::from_raw_parts(pointer.cast::<u8>().add(common), size - common) };
    if later.iter().any(|&byte| byte != 0) {
        return Err(Failure::Misuse(format!("`{name}` sets a field that is newer than this library; update mgpu")));
    }
    // SAFETY: both have that many bytes, and the caller vouches for zeros in the others.
    unsafe {
        ptr::copy_nonoverlapping(pointer.cast::<u8>(), value.as_mut_ptr().cast(), common);
        Ok(value.assume_init())
    }
}

pub fn handle<T>(value: T) -> *mut T {
    Box::into_raw(Box::new(value))
}

pub unsafe fn free<T>(handle: *mut T) {
    if !handle.is_null() {
        // SAFETY: `handle` made it, and the caller frees it once.
        drop(unsafe { Box::from_raw(handle) });
    }
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}
