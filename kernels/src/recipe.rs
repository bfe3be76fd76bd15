//! Builds each kernel once.

use std::any::Any;
use std::hash::Hash;

use mgpu::builder::Builder;
use mgpu::fork::Lock;
use mgpu::{Kernel, Module, Options, Source};
use rustc_hash::FxHashMap;

/// All that decides the code of a kernel.
pub(crate) trait Recipe: Eq + Hash + Send + Sync + 'static {
    /// Arrays are declared before scalars.
    fn build(&self) -> Builder;

    /// The limit on a multiprocessor's blocks that is fastest on an H100, if any is.
    fn resident_blocks(&self) -> Option<u8> {
        None
    }
}

#[derive(Debug)]
pub(crate) struct Built {
    pub kernel: Kernel,
    pub source: Source,
}

type Shelf<R> = FxHashMap<(R, Options, Option<u8>), &'static Built>;

/// A [`Shelf`] for each type of recipe that has been used.
static SHELVES: Lock<Vec<Box<dyn Any + Send + Sync>>> = Lock::new(Vec::new());

pub(crate) fn built<R: Recipe>(
    recipe: R,
    options: Options,
    resident_blocks: Option<u8>,
) -> Result<&'static Built, mgpu::Error> {
    let key = (recipe, options, resident_blocks);
    let known =
        SHELVES.read(|shelves| shelves.iter().find_map(|shelf| shelf.downcast_ref::<Shelf<R>>()?.get(&key)).copied());
    if let Some(built) = known {
        return Ok(built);
    }
    // Building stalls no other thread's calls.
    let source = resident_blocks.into_iter().fold(key.0.build(), Builder::with_resident_blocks).finish()?;
    let built = Built { kernel: Module::new(source.clone(), &key.1)?.only_kernel()?, source };
    // It is kept until the process ends. Where two threads build one kernel, the slower one's goes unused.
    let built = &*Box::leak(Box::new(built));
    Ok(SHELVES.write(|shelves| match shelves.iter_mut().find_map(|shelf| shelf.downcast_mut::<Shelf<R>>()) {
        Some(shelf) => *shelf.entry(key).or_insert(built),
        None => {
            shelves.push(Box::new(Shelf::from_iter([(key, built)])));
            built
        }
    }))
}
