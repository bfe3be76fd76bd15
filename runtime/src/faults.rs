//! Fault records, one for each loaded function.
//!
//! They lie in pinned host memory that the GPU writes over the bus, so that looking for a fault needs no driver call.

use std::mem::offset_of;
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU32, AtomicUsize, Ordering};
use std::sync::{PoisonError, RwLock};

use cudarc::driver::sys::{CU_MEMHOSTALLOC_DEVICEMAP, CU_MEMHOSTALLOC_PORTABLE};
use mgpu_artifact::{Fault, FaultRecord, FaultSite};

use crate::driver::call;
use crate::{Error, exit};

const WORDS: usize = FaultRecord::BYTES / 4;
const CLAIMED: usize = offset_of!(FaultRecord, claimed) / 4;
const SITE: usize = offset_of!(FaultRecord, site) / 4;

const RECORDS_PER_PAGE: usize = 64;
/// How many records of other functions a launch looks at, which bounds its cost.
const RECORDS_PER_LAUNCH: usize = 32;

#[repr(C, align(64))]
struct Words([AtomicU32; WORDS]);

#[derive(Clone, Copy)]
pub struct Record {
    words: &'static Words,
    /// As the GPU sees it.
    pub address: u64,
}

impl Record {
    #[inline]
    pub fn is_set(&self) -> bool {
        self.words.0[SITE].load(Ordering::Acquire) != 0
    }

    fn take(&self) -> FaultRecord {
        let words = &self.words.0;
        let mut bytes = [0; FaultRecord::BYTES];
        for (position, (word, bytes)) in words.iter().zip(bytes.as_chunks_mut().0).enumerate() {
            *bytes = word.load(Ordering::Relaxed).to_le_bytes();
            if position != CLAIMED {
                word.store(0, Ordering::Relaxed);
            }
        }
        // Last, since it lets a running kernel write the record again.
        words[CLAIMED].store(0, Ordering::Release);
        FaultRecord::from_bytes(&bytes)
    }
}

#[derive(Default)]
pub struct Records {
    table: RwLock<Table>,
    /// Where the next launch begins to look, once there are too many records for one.
    cursor: AtomicUsize,
}

#[derive(Default)]
struct Table {
    watched: Vec<(Record, Vec<FaultSite>)>,
    free: Vec<Record>,
}

impl Records {
    /// A record for a function with these `sites`. The GPU's primary context must be current.
    pub fn add(&self, sites: &[FaultSite]) -> Result<Record, Error> {
        let mut table = self.table.write().unwrap_or_else(PoisonError::into_inner);
        let record = loop {
            match table.free.pop() {
                Some(record) => break record,
                None => table.free = allocate_page()?,
            }
        };
        if !sites.is_empty() {
            table.watched.push((record, sites.to_vec()));
            exit::report_at_exit();
        }
        Ok(record)
    }

    /// Whether any function can fault.
    pub fn any_watched(&self) -> bool {
        !self.table.read().unwrap_or_else(PoisonError::into_inner).watched.is_empty()
    }

    pub fn any_set(&self) -> bool {
        self.table.read().unwrap_or_else(PoisonError::into_inner).watched.iter().any(|(record, _)| record.is_set())
    }

    /// Like [`Self::any_set`], but looks at a bounded number of records, and at the next ones on the next call.
    #[inline]
    pub fn some_set(&self) -> bool {
        let table = self.table.read().unwrap_or_else(PoisonError::into_inner);
        let mut turns = table.watched.chunks(RECORDS_PER_LAUNCH);
        let turn = if turns.len() > 1 { self.cursor.fetch_add(1, Ordering::Relaxed) % turns.len() } else { 0 };
        turns.nth(turn).is_some_and(|records| records.iter().any(|(record, _)| record.is_set()))
    }

    /// Reads and clears up to `most` records that hold a fault.
    pub fn take(&self, most: usize) -> Vec<Fault> {
        // Exclusive, so that two threads do not each read half of one record.
        let table = &mut *self.table.write().unwrap_or_else(PoisonError::into_inner);
        let set = table.watched.iter().filter(|(record, _)| record.is_set());
        set.take(most).filter_map(|(record, sites)| record.take().fault(sites)).collect()
    }
}

fn allocate_page() -> Result<Vec<Record>, Error> {
    let (mut host, mut device) = (null_mut(), 0);
    let bytes = RECORDS_PER_PAGE * size_of::<Words>();
    // SAFETY: the driver gives `bytes` of page-aligned memory, which is never freed; zeros are valid atomics.
    let page = unsafe {
        call!(cuMemHostAlloc(&mut host, bytes, CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_PORTABLE))?;
        call!(cuMemHostGetDevicePointer_v2(&mut device, host, 0))?;
        host.cast::<u8>().write_bytes(0, bytes);
        std::slice::from_raw_parts(host.cast::<Words>(), RECORDS_PER_PAGE)
    };
    let addresses = (device..).step_by(size_of::<Words>());
    Ok(page.iter().zip(addresses).map(|(words, address)| Record { words, address }).collect())
}
