//! Calls of the system that `std` lacks.

use std::{
    fs::{self, File},
    io,
    os::fd::{FromRawFd, RawFd},
};

/// The effective user and group.
pub fn user_and_group() -> (u32, u32) {
    unsafe { (libc::geteuid(), libc::getegid()) }
}

/// Another descriptor of the same open file. Unlike opening `/dev/fd/N`, it shares the position and the flags.
pub fn duplicate(descriptor: RawFd) -> io::Result<File> {
    own(unsafe { libc::fcntl(descriptor, libc::F_DUPFD_CLOEXEC, 3) })
}

/// A file that lies in memory, and has no name.
pub(super) fn memory_file() -> io::Result<File> {
    own(unsafe { libc::memfd_create(c"mgpu".as_ptr(), libc::MFD_CLOEXEC) })
}

fn own(new: RawFd) -> io::Result<File> {
    if new < 0 { Err(io::Error::last_os_error()) } else { Ok(unsafe { File::from_raw_fd(new) }) }
}

pub(super) fn limit(resource: libc::__rlimit_resource_t) -> libc::rlimit {
    let mut limit = libc::rlimit { rlim_cur: libc::RLIM_INFINITY, rlim_max: libc::RLIM_INFINITY };
    unsafe { libc::getrlimit(resource, &mut limit) };
    limit
}

/// The bytes that count against `ulimit -v`, and against `ulimit -d`.
pub(super) fn mapped_bytes() -> Option<[u64; 2]> {
    let text = fs::read_to_string("/proc/self/statm").ok()?;
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    let field = |position| Some(text.split(' ').nth(position)?.parse::<u64>().ok()? * page);
    Some([field(0)?, field(5)?])
}

/// The bytes that the limits of the process still let it map, if it has any.
pub(super) fn memory_left() -> Option<u64> {
    let limits = [libc::RLIMIT_AS, libc::RLIMIT_DATA].map(|resource| limit(resource).rlim_cur);
    if limits == [libc::RLIM_INFINITY; 2] {
        return None;
    }
    limits.into_iter().zip(mapped_bytes()?).map(|(limit, mapped)| limit.saturating_sub(mapped)).min()
}
