//! Names an entry by all that decides its contents.

use std::fmt;
use std::hash::{Hash, Hasher};

use mgpu_dialect::ir::{LlvmModule, fork};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Key(blake3::Hash);

impl Key {
    /// The linker hashes the program or library that holds the compiler, so any change to either gives another key.
    /// LLVM's version is added for builds that link it dynamically.
    pub fn of_compiler() -> Option<Self> {
        // The search takes a lock of the dynamic loader.
        let _hold = fork::hold();
        let Some(build) = buildid::build_id() else {
            tracing::warn!("the cache is off, since this program was linked without `--build-id`");
            return None;
        };
        Some(Self(blake3::hash(build)).and(&LlvmModule::version()))
    }

    /// For what any build of this version may use. Two that hash differently only miss each other's entries.
    pub fn of_release() -> Self {
        Self(blake3::hash(env!("CARGO_PKG_VERSION").as_bytes()))
    }

    /// `Hash` leaves out no field, and is stable within a build.
    pub fn and(self, part: &impl Hash) -> Self {
        let mut digest = Digest(blake3::Hasher::new_keyed(self.0.as_bytes()));
        part.hash(&mut digest);
        Self(digest.0.finalize())
    }

    /// It depends on the key, so that an entry under another's name counts as damaged.
    pub fn checksum(self, body: &[u8]) -> [u8; blake3::OUT_LEN] {
        blake3::keyed_hash(self.0.as_bytes(), body).into()
    }

    pub fn parse(text: &str) -> Option<Self> {
        blake3::Hash::from_hex(text).ok().map(Self)
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

struct Digest(blake3::Hasher);

impl Hasher for Digest {
    fn write(&mut self, bytes: &[u8]) {
        self.0.update(bytes);
    }

    fn finish(&self) -> u64 {
        let mut first = [0; 8];
        self.0.finalize_xof().fill(&mut first);
        u64::from_le_bytes(first)
    }
}
