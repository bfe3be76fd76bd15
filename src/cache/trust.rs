//! Whoever can write the cache chooses the code that runs, so only this user and root may be able to.

use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use mgpu_dialect::ir::system;

const ROOT: u32 = 0;
/// With an access list, this bit is set if any entry of the list may write.
const GROUP_WRITES: u32 = 0o020;
const OTHERS_WRITE: u32 = 0o002;
/// In such a folder, as `/tmp` is, only its owner may rename an entry.
const STICKY: u32 = 0o1000;

/// The path of `folder` without links, if nobody else can write it or put another in its place.
pub fn resolve(folder: &Path) -> io::Result<PathBuf> {
    let (folder, (user, group)) = (fs::canonicalize(folder)?, system::user_and_group());
    check_own(&folder, &fs::symlink_metadata(&folder)?)?;
    for parent in folder.ancestors().skip(1) {
        let metadata = fs::symlink_metadata(parent)?;
        // Debian and Ubuntu give each user a group of their own number, and let it write what the user makes.
        let group_is_private = user != ROOT && group == user && metadata.gid() == group;
        let forbidden = match metadata.mode() & STICKY {
            0 if group_is_private => OTHERS_WRITE,
            0 => GROUP_WRITES | OTHERS_WRITE,
            _ => 0,
        };
        check(parent, &metadata, forbidden)?;
    }
    Ok(folder)
}

/// For a folder or an entry of the cache itself.
pub fn check_own(path: &Path, metadata: &Metadata) -> io::Result<()> {
    check(path, metadata, GROUP_WRITES | OTHERS_WRITE)
}

fn check(path: &Path, metadata: &Metadata, forbidden: u32) -> io::Result<()> {
    let problem = match metadata.uid() {
        owner if owner != ROOT && owner != system::user_and_group().0 => "belongs to another user",
        _ if metadata.mode() & forbidden != 0 => "can be written by other users",
        _ => return Ok(()),
    };
    Err(io::Error::new(ErrorKind::PermissionDenied, format!("{} {problem}", path.display())))
}
