//! The new contents of a regular file, written beside it. If they are dropped, nothing has changed.

use std::collections::BTreeMap;
use std::fs::{File, Permissions};
use std::io::{self, Seek};
use std::os::unix::fs::{MetadataExt, PermissionsExt, fchown};
use std::path::Path;

use rustix::fs::{FallocateFlags, fallocate, fgetxattr, flistxattr};
use rustix::io::Errno;
use tempfile::NamedTempFile;

use super::place::folder_of;

/// Linux's limit on a list of extended attributes, and on the value of one.
const MOST_ATTRIBUTE_BYTES: usize = 1 << 16;

pub(super) struct Draft<'a> {
    file: NamedTempFile,
    path: &'a Path,
    /// The old file, where a rename would part it from its other names, its owner or its access list.
    overwritten: Option<File>,
}

impl<'a> Draft<'a> {
    /// `old` is the file at `path`, open for writing.
    pub fn new(path: &'a Path, old: Option<File>, write: impl FnOnce(&mut File) -> io::Result<()>) -> io::Result<Self> {
        let mut builder = tempfile::Builder::new();
        builder.permissions(Permissions::from_mode(if old.is_some() { 0o600 } else { 0o666 }));
        // The error would name the temporary file, which the user knows nothing of.
        let mut file = builder.tempfile_in(folder_of(path)).map_err(|error| error.kind())?;
        write(file.as_file_mut())?;
        let Some(old) = old else { return Ok(Self { file, path, overwritten: None }) };
        if can_stand_in(file.as_file(), &old)? {
            // Some file systems tell only now that they are full.
            file.as_file().sync_data()?;
            return Ok(Self { file, path, overwritten: None });
        }
        // The room is taken first, so that a full disk cannot stop the copy half way.
        match fallocate(&old, FallocateFlags::KEEP_SIZE, 0, file.as_file().metadata()?.len().max(1)) {
            Ok(()) | Err(Errno::OPNOTSUPP) => Ok(Self { file, path, overwritten: Some(old) }),
            Err(error) => Err(error.into()),
        }
    }

    pub fn commit(mut self) -> io::Result<()> {
        let Some(mut old) = self.overwritten else {
            return self.file.persist(self.path).map(drop).map_err(|failed| failed.error);
        };
        self.file.rewind()?;
        old.rewind()?;
        let length = io::copy(self.file.as_file_mut(), &mut old)?;
        old.set_len(length)?;
        old.sync_data()
    }
}

/// Gives `new` the owner and mode of `old`, and tells whether only their contents differ then.
fn can_stand_in(new: &File, old: &File) -> io::Result<bool> {
    let wanted = old.metadata()?;
    Ok(wanted.nlink() == 1
        && fchown(new, Some(wanted.uid()), Some(wanted.gid())).is_ok()
        && new.set_permissions(wanted.permissions()).is_ok()
        && attributes(new) == attributes(old))
}

/// The extended ones, among which is the access list.
fn attributes(file: &File) -> BTreeMap<Vec<u8>, Vec<u8>> {
    let fetch = |call: &dyn Fn(&mut [u8]) -> Result<usize, Errno>| {
        let mut bytes = vec![0; MOST_ATTRIBUTE_BYTES];
        let length = call(&mut bytes).unwrap_or(0);
        bytes.truncate(length);
        bytes
    };
    let names = fetch(&|bytes| flistxattr(file, bytes));
    let names = names.split(|&byte| byte == 0).filter(|name| !name.is_empty());
    names.map(|name| (name.to_vec(), fetch(&|bytes| fgetxattr(file, name, bytes)))).collect()
}
