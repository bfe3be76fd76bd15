//! The compile cache on disk, as `docs/cache.md` describes it.

mod key;
mod settings;
mod store;
mod trust;
mod upkeep;
mod winners;

use std::sync::OnceLock;

use mgpu_artifact::Signature;
use mgpu_dialect::{Diagnostic, Diagnostics, Source, ir::fork};
use mgpu_passes::driver::{Compilation, Compiled, Program};
use rustc_hash::FxHashMap;
use serde::{Serialize, de::DeserializeOwned};

use crate::Error;
use key::Key;
use store::Store;
pub use winners::{Problems, Winner};

/// A [`Program`] that is parsed only when something is asked of it that the cache lacks.
#[derive(Debug)]
pub struct CachedProgram {
    source: Source,
    /// With the key of the source, unless the cache is off.
    store: Option<(Store, Key)>,
    parsed: OnceLock<Program>,
    /// Those that this process has found.
    winners: fork::Lock<FxHashMap<Key, Vec<Winner>>>,
}

impl CachedProgram {
    /// Uses the cache that the environment names now.
    pub fn new(source: Source) -> Result<Self, Error> {
        let store = settings::store()?.and_then(|store| Some((store, Key::of_compiler()?.and(&source_id(&source)))));
        Ok(Self { source, store, parsed: OnceLock::new(), winners: fork::Lock::default() })
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    /// The signatures and warnings of a source that verifies.
    pub fn outline(&self) -> Result<(Vec<Signature>, Vec<Diagnostic>), Diagnostics> {
        self.cached(|key| key, |program| Ok((program.signatures().to_vec(), program.warnings().to_vec())))
    }

    pub fn compile(&self, compilation: &Compilation<'_>) -> Result<Compiled, Diagnostics> {
        let (variant, remarks) = self.cached(
            |key| key.and(compilation),
            |program| program.compile(compilation).map(|compiled| (compiled.variant, compiled.remarks)),
        )?;
        Ok(Compiled { variant, remarks })
    }

    pub fn parsed(&self) -> Result<&Program, Diagnostics> {
        if let Some(program) = self.parsed.get() {
            return Ok(program);
        }
        let program = Program::new(self.source.clone())?;
        let _hold = fork::hold();
        Ok(self.parsed.get_or_init(|| program))
    }

    /// Gives each diagnostic its line of the source.
    pub fn annotate(&self, found: &mut [Diagnostic]) {
        self.source.annotate(found);
    }

    /// Refusals are not kept, since one may be a passing lack of memory or threads.
    fn cached<T: Serialize + DeserializeOwned>(
        &self,
        narrow: impl FnOnce(Key) -> Key,
        make: impl FnOnce(&Program) -> Result<T, Diagnostics>,
    ) -> Result<T, Diagnostics> {
        let Some((store, key)) = &self.store else { return make(self.parsed()?) };
        let key = narrow(*key);
        match store.read(key) {
            Ok(value) => {
                tracing::debug!(%key, "cache hit");
                return Ok(value);
            }
            Err(error) => tracing::debug!(%key, %error, "cache miss"),
        }
        let value = make(self.parsed()?)?;
        self.keep(key, &value);
        Ok(value)
    }

    fn keep(&self, key: Key, value: &impl Serialize) {
        if let Some(Err(error)) = self.store.as_ref().map(|(store, _)| store.write(key, value)) {
            tracing::warn!(%error, "the cache cannot be written");
        }
    }
}

/// The name counts too, since locations hold it.
fn source_id(source: &Source) -> (&str, &[u8]) {
    (source.name(), source.bytes())
}
