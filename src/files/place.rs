//! What a name stands for.

use std::ffi::OsString;
use std::fs::{self, Metadata};
use std::io::{self, ErrorKind};
use std::os::fd::RawFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{self, Path, PathBuf};

use mgpu_dialect::ir::system;

/// As many as Linux follows.
const MOST_LINKS: usize = 40;

#[derive(Clone, Debug)]
pub(super) enum Place {
    /// One of this process, such as `/dev/stdout` names. A file behind it is written where its other writers write.
    Descriptor(RawFd),
    /// A device, a pipe, or a descriptor of another process.
    Stream(PathBuf),
    /// A regular file, or none yet. The path is absolute, and has no symbolic link.
    File(PathBuf),
}

/// The same for all names of one file.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Identity {
    device: u64,
    inode: u64,
    /// Where there is no file yet, the numbers are those of its folder.
    absent: Option<OsString>,
}

impl From<&Metadata> for Identity {
    fn from(metadata: &Metadata) -> Self {
        Self { device: metadata.dev(), inode: metadata.ino(), absent: None }
    }
}

impl Place {
    pub fn of(name: &Path) -> io::Result<Self> {
        let is_stream = match fs::metadata(name) {
            Ok(old) if old.is_dir() => return Err(ErrorKind::IsADirectory.into()),
            Ok(old) if old.file_type().is_block_device() => return Err(io::Error::other("it is a disk")),
            Ok(old) => !old.is_file(),
            Err(error) if error.kind() == ErrorKind::NotFound && !name.as_os_str().as_bytes().ends_with(b"/") => false,
            Err(error) => return Err(error),
        };
        // `canonicalize` would go through a descriptor to its file, and fail on a link to a file that is yet to be made.
        let mut path = path::absolute(name)?;
        for _ in 0..=MOST_LINKS {
            let (folder, last) = path.parent().zip(path.file_name()).ok_or(ErrorKind::IsADirectory)?;
            let folder = fs::canonicalize(folder)?;
            let here = folder.join(last);
            if folder.starts_with("/proc") && folder.ends_with("fd") {
                let own = folder.starts_with(fs::canonicalize("/proc/self")?).then(|| last.to_str()?.parse().ok());
                return Ok(own.flatten().map_or(Self::Stream(here), Self::Descriptor));
            }
            match fs::read_link(&here) {
                Ok(target) => path = folder.join(target),
                Err(_) => return Ok(if is_stream { Self::Stream(here) } else { Self::File(here) }),
            }
        }
        Err(rustix::io::Errno::LOOP.into())
    }

    pub fn identity(&self) -> io::Result<Identity> {
        match self {
            Self::Descriptor(descriptor) => Ok((&system::duplicate(*descriptor)?.metadata()?).into()),
            Self::File(path) if !path.try_exists()? => {
                let folder = Identity::from(&fs::metadata(folder_of(path))?);
                Ok(Identity { absent: path.file_name().map(Into::into), ..folder })
            }
            Self::File(path) | Self::Stream(path) => Ok((&fs::metadata(path)?).into()),
        }
    }
}

pub(super) fn folder_of(file: &Path) -> &Path {
    file.parent().expect("a place is a name in a folder")
}
