//! Reads and writes entries. Each is a file with a checksum and then JSON, which appears whole, by a rename.

use std::fs::{DirBuilder, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::SystemTime;

use serde::{Serialize, de::DeserializeOwned};

use super::{Key, trust};

/// Ends the name of each of our files, in a folder that may hold others.
pub const SUFFIX: &str = ".mgpu-cache";

#[derive(Debug)]
pub struct Store {
    pub folder: PathBuf,
    /// In bytes.
    pub limit: u64,
}

impl Store {
    pub fn read<T: DeserializeOwned>(&self, key: Key) -> io::Result<T> {
        let path = self.trusted()?.path(key);
        let (file, mut bytes) = (File::open(&path)?, Vec::new());
        trust::check_own(&path, &file.metadata()?)?;
        (&file).take(self.limit).read_to_end(&mut bytes)?;
        let intact = bytes.split_first_chunk().filter(|&(&checksum, body)| checksum == key.checksum(body));
        let (_, body) = intact.ok_or_else(|| io::Error::other("the entry is damaged"))?;
        // Eviction goes by this time. A cache that is only readable still serves.
        let _ = file.set_modified(SystemTime::now());
        Ok(serde_json::from_slice(body)?)
    }

    pub fn write(&self, key: Key, value: &impl Serialize) -> io::Result<()> {
        let body = serde_json::to_vec(value)?;
        let bytes = [&key.checksum(&body)[..], &body].concat();
        if !self.has_room_for(bytes.len() as u64) {
            return Err(io::Error::other("the entry alone exceeds the limit on size"));
        }
        let create = |folder: &PathBuf| DirBuilder::new().recursive(true).mode(0o700).create(folder);
        create(&self.folder)?;
        let store = self.trusted()?;
        create(&store.drafts())?;
        trust::check_own(&store.drafts(), &store.drafts().symlink_metadata()?)?;
        let mut draft =
            tempfile::Builder::new().prefix(&format!("{key}.")).suffix(SUFFIX).tempfile_in(store.drafts())?;
        // It is not flushed: what a power cut spoils fails its checksum.
        draft.write_all(&bytes)?;
        let ledger = store.ledger()?;
        draft.persist(store.path(key))?;
        store.account_for(&ledger, bytes.len() as u64)
    }

    /// This store, by a path that nobody else can lead elsewhere. It is asked each time, since the folder may be deleted
    /// and made again.
    fn trusted(&self) -> io::Result<Self> {
        Ok(Self { folder: trust::resolve(&self.folder)?, limit: self.limit })
    }

    /// Holds the files that are being written, apart from the many entries, so that it is quick to list.
    pub fn drafts(&self) -> PathBuf {
        self.folder.join(format!("drafts{SUFFIX}"))
    }

    fn path(&self, key: Key) -> PathBuf {
        self.folder.join(format!("{key}{SUFFIX}"))
    }
}
