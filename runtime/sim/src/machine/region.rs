//! Global memory: the regions that the caller has mapped, and the module's variables.

use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::check::Shadow;
use crate::headroom::Headroom;
use crate::launch::{Bytes, Mapping, Memory};
use crate::program::EntryPoint;
use crate::space::Space;

/// Pages start at multiples of this, so no aligned access lies in two.
const PAGE_BYTES: u64 = 1024;

/// A part of a region that several cores write.
pub(super) type Page<'r> = Mutex<&'r mut [u8]>;

/// Keeps a page for one core while it is in use.
pub(super) type Lock<'r> = Option<MutexGuard<'r, &'r mut [u8]>>;

enum Contents<'r> {
    Whole(Bytes<'r>),
    Paged(&'r [Page<'r>]),
}

pub(super) struct Region<'r> {
    address: u64,
    size: usize,
    contents: Contents<'r>,
    /// None where races are not looked for.
    shadow: Option<Shadow>,
}

impl<'r> Region<'r> {
    /// Bytes that include `address` if the region does, with the address of the first.
    #[inline]
    pub fn parts<'a>(&'a mut self, address: u64, lock: &'a mut Lock<'r>) -> (u64, Bytes<'a>, Option<&'a mut Shadow>) {
        match &mut self.contents {
            Contents::Whole(bytes) => (self.address, bytes.reborrow(), self.shadow.as_mut()),
            &mut Contents::Paged(pages) => {
                let Some(page) = pages.get((address / PAGE_BYTES).wrapping_sub(self.address / PAGE_BYTES) as usize)
                else {
                    return (self.address, Bytes::ReadOnly(&[]), None);
                };
                let page = lock.insert(page.lock().unwrap_or_else(PoisonError::into_inner));
                (self.address.max(address - address % PAGE_BYTES), Bytes::Writable(page), None)
            }
        }
    }
}

impl Bytes<'_> {
    #[inline]
    pub(super) fn get(&self) -> &[u8] {
        match self {
            Self::Writable(bytes) => bytes,
            Self::ReadOnly(bytes) => bytes,
        }
    }

    #[inline]
    fn reborrow(&mut self) -> Bytes<'_> {
        match self {
            Self::Writable(bytes) => Bytes::Writable(bytes),
            Self::ReadOnly(bytes) => Bytes::ReadOnly(bytes),
        }
    }
}

/// All of global memory, in order of address.
pub(super) fn mappings<'r>(given: &'r mut [Mapping<'_>], variables: &'r mut [u8]) -> Result<Vec<Mapping<'r>>, String> {
    let given = given.iter_mut().filter(|mapping| !mapping.bytes.get().is_empty());
    let mut all: Vec<_> = given
        .map(|Mapping { address, bytes, checked }| Mapping {
            address: *address,
            bytes: bytes.reborrow(),
            checked: *checked,
        })
        .collect();
    all.sort_by_key(|mapping| mapping.address);
    all.push(Mapping { address: Space::Global.first_address(), bytes: Bytes::Writable(variables), checked: true });
    for [low, high] in all.array_windows() {
        let (start, end) = (low.address, low.address.saturating_add(low.bytes.get().len() as u64));
        if end > high.address {
            return Err(format!("the region from {start:#x} to {end:#x} runs into what starts at {:#x}", high.address));
        }
    }
    Ok(all)
}

/// The most that regions over `memory` allocate at the start, with checks on or off.
pub(super) fn page_table_bytes(memory: &Memory<'_>) -> usize {
    let written = memory.regions.iter().filter(|mapping| matches!(mapping.bytes, Bytes::Writable(_)));
    let bytes = written.map(|mapping| mapping.bytes.get().len()).sum();
    Shadow::table_bytes(bytes).max(bytes / PAGE_BYTES as usize * size_of::<Page<'_>>())
}

/// A mapping that any number of cores can use.
pub(super) struct SharedMapping<'r> {
    address: u64,
    size: usize,
    read_only: &'r [u8],
    pages: Vec<Page<'r>>,
}

impl<'r> SharedMapping<'r> {
    pub fn new(Mapping { address, bytes, .. }: Mapping<'r>) -> Self {
        let size = bytes.get().len();
        match bytes {
            Bytes::ReadOnly(read_only) => Self { address, size, read_only, pages: Vec::new() },
            Bytes::Writable(bytes) => {
                let (first, rest) = bytes.split_at_mut(size.min((PAGE_BYTES - address % PAGE_BYTES) as usize));
                let pages = [first].into_iter().chain(rest.chunks_mut(PAGE_BYTES as usize));
                Self { address, size, read_only: &[], pages: pages.map(Mutex::new).collect() }
            }
        }
    }

    pub fn region(&'r self) -> Region<'r> {
        let contents = match &self.pages[..] {
            [] => Contents::Whole(Bytes::ReadOnly(self.read_only)),
            pages => Contents::Paged(pages),
        };
        Region { address: self.address, size: self.size, contents, shadow: None }
    }
}

impl<'r> Mapping<'r> {
    /// For a run with checks on.
    pub(super) fn into_region(self, headroom: &Arc<Headroom>) -> Region<'r> {
        let (address, size) = (self.address, self.bytes.get().len());
        let shadow = self.checked.then(|| Shadow::new(address, size, true, headroom));
        Region { address, size, contents: Contents::Whole(self.bytes), shadow }
    }
}

/// Global memory and the entry's parameters.
pub(super) struct DeviceMemory<'r> {
    /// In order of address.
    regions: Vec<Region<'r>>,
    pub params: Vec<u8>,
}

impl<'r> DeviceMemory<'r> {
    pub fn new(regions: Vec<Region<'r>>, entry: &EntryPoint, params: &[u64]) -> Self {
        let mut bytes = Vec::new();
        for (param, value) in entry.params.iter().zip(params) {
            bytes.resize(param.address as usize, 0);
            bytes.extend(&value.to_le_bytes()[..param.bytes as usize]);
        }
        Self { regions, params: bytes }
    }

    /// The last region that starts at or below `address`, or else the first.
    #[inline]
    pub fn nearest(&mut self, address: u64) -> &mut Region<'r> {
        let at = self.position(address);
        &mut self.regions[at]
    }

    /// The address and the size of that region.
    pub fn nearest_bounds(&self, address: u64) -> (u64, usize) {
        let region = &self.regions[self.position(address)];
        (region.address, region.size)
    }

    #[inline]
    fn position(&self, address: u64) -> usize {
        self.regions.partition_point(|region| region.address <= address).saturating_sub(1)
    }
}
