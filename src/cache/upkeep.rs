//! Keeps the cache within its limit, without ever waiting for another process.
//!
//! To list thousands of entries takes as long as to compile a small kernel. So each writer appends a byte to a ledger
//! for each block that it adds, and the entries are listed only when the ledger's length says that they may not fit.

use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, SystemTime};

use super::store::SUFFIX;
use super::{Key, Store};

/// Files take whole blocks of a disk.
const BLOCK_BYTES: u64 = 4096;
/// The writer of an older draft has died.
const DRAFT_LIFETIME: Duration = Duration::from_secs(600);

#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Listed {
    used: SystemTime,
    blocks: u64,
    path: PathBuf,
}

impl Store {
    pub fn has_room_for(&self, bytes: u64) -> bool {
        bytes.div_ceil(BLOCK_BYTES) <= self.most_blocks()
    }

    pub fn ledger(&self) -> io::Result<File> {
        File::options().append(true).create(true).mode(0o600).open(self.folder.join(format!("ledger{SUFFIX}")))
    }

    /// Notes a new entry, and removes what must go.
    pub fn account_for(&self, mut ledger: &File, bytes: u64) -> io::Result<()> {
        let mut is_unknown = ledger.metadata()?.len() == 0;
        ledger.write_all(&vec![0; bytes.div_ceil(BLOCK_BYTES) as usize])?;
        // Writers that find the lock taken leave their share to its holder, who therefore looks again.
        while is_unknown || ledger.metadata()?.len() > self.most_blocks() {
            // On a file system without locks, two may evict at once, which at worst evicts too much.
            if let Err(TryLockError::WouldBlock) = ledger.try_lock() {
                break;
            }
            let before = ledger.metadata()?.len();
            let kept = self.evict()?;
            ledger.set_len(kept + ledger.metadata()?.len().saturating_sub(before))?;
            let _ = ledger.unlock();
            is_unknown = false;
        }
        let is_stale = |draft: &Listed| draft.used.elapsed().is_ok_and(|age| age > DRAFT_LIFETIME);
        list(&self.drafts())?.into_iter().filter(is_stale).try_for_each(|draft| remove(&draft.path))
    }

    /// Removes the entries that were used longest ago, and gives the blocks of the rest.
    fn evict(&self) -> io::Result<u64> {
        let mut entries = list(&self.folder)?;
        entries.sort_unstable();
        let mut kept: u64 = entries.iter().map(|entry| entry.blocks).sum();
        // An eighth is left free, so that a full cache is not listed by each write.
        let goal = self.most_blocks() - self.most_blocks() / 8;
        for entry in entries {
            if kept <= goal {
                break;
            }
            remove(&entry.path)?;
            kept -= entry.blocks;
        }
        Ok(kept)
    }

    fn most_blocks(&self) -> u64 {
        self.limit / BLOCK_BYTES
    }
}

/// The plain files in `folder` that are named as ours are: a key, and at the end [`SUFFIX`].
fn list(folder: &Path) -> io::Result<Vec<Listed>> {
    let ours = |entry: io::Result<fs::DirEntry>| {
        let entry = entry.ok()?;
        Key::parse(entry.file_name().to_str()?.strip_suffix(SUFFIX)?.split('.').next()?)?;
        let metadata = entry.metadata().ok().filter(fs::Metadata::is_file)?;
        Some(Listed {
            used: metadata.modified().ok()?,
            blocks: metadata.len().div_ceil(BLOCK_BYTES),
            path: entry.path(),
        })
    };
    Ok(fs::read_dir(folder)?.filter_map(ours).collect())
}

/// Another process may have been quicker.
fn remove(path: &Path) -> io::Result<()> {
    fs::remove_file(path).or_else(|error| if error.kind() == io::ErrorKind::NotFound { Ok(()) } else { Err(error) })
}
