//! Remembers who touched each byte of a region, and finds the accesses that conflict.

use std::sync::Arc;

use super::clock::Memory;
use super::{Clock, DeviceOrder};
use crate::headroom::Headroom;
use crate::isa::Scope;
use crate::registers::{Lanes, each_lane, first_lane};
use crate::space::Space;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Touch {
    Read,
    NonCoherentRead,
    StrongRead,
    Write,
    StrongWrite,
    /// An atomic that stores some bits of a byte.
    BitsWrite,
    Atomic,
}

impl Touch {
    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::StrongWrite | Self::BitsWrite | Self::Atomic)
    }

    fn is_strong(self) -> bool {
        matches!(self, Self::StrongRead | Self::StrongWrite | Self::BitsWrite | Self::Atomic)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::NonCoherentRead => "non-coherent read",
            Self::StrongRead => "volatile or atomic read",
            Self::Write | Self::BitsWrite => "write",
            Self::StrongWrite => "volatile or atomic write",
            Self::Atomic => "atomic update",
        }
    }
}

/// What makes an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Unit {
    Thread,
    /// `cp.async`.
    Copy,
    /// TMA.
    Bulk,
    /// The tensor cores.
    Matrix,
}

impl Unit {
    fn is_async_proxy(self) -> bool {
        matches!(self, Self::Bulk | Self::Matrix)
    }
}

/// The place of some asynchronous work in the clocks: whoever knows this epoch of this slot knows that it has ended.
#[derive(Clone, Copy)]
pub(crate) struct Stamp {
    pub unit: Unit,
    pub slot: usize,
    pub epoch: u32,
}

/// Accesses that some lanes of one warp made or issued, at one instruction and in one epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub cluster: u32,
    /// Counted through the cluster.
    pub warp: u16,
    pub unit: Unit,
    pub touch: Touch,
    /// The slot that lane 0 has, or would have.
    pub(super) first_slot: u32,
    pub lanes: Lanes,
    pub epoch: u32,
    pub pc: u32,
}

impl Record {
    #[inline]
    pub fn slot(&self, lane: usize) -> usize {
        self.first_slot as usize + lane
    }

    /// Whether the two were made in the same way and, lane for lane, in the same slots.
    #[inline]
    fn is_like(&self, other: &Self) -> bool {
        (self.cluster, self.first_slot, self.unit, self.touch)
            == (other.cluster, other.first_slot, other.unit, other.touch)
    }
}

/// One lane in the act of an access.
pub(crate) struct Accessor<'o> {
    pub(super) record: Record,
    pub(super) known: Option<&'o Clock>,
    pub(super) device: &'o DeviceOrder,
    pub(super) memory: Memory,
}

impl Accessor<'_> {
    /// The asynchronous proxy needs to know whose shared memory it touches, since a fence may be for one block's alone.
    pub fn at(self, address: u64) -> Self {
        let memory = if self.memory == Memory::Global { self.memory } else { Memory::Shared(Space::rank_of(address)) };
        Self { memory, ..self }
    }

    #[inline]
    fn is_early(&self) -> bool {
        self.device.overlaps_previous_kernel
            && self.memory == Memory::Global
            && !self.known.is_some_and(|known| known.follows_previous_kernel)
    }

    /// Whether only what passes between clusters can order `record` before this access.
    #[inline]
    fn is_foreign(&self, record: &Record) -> bool {
        record.cluster != self.record.cluster
            || self.device.independent_blocks
                && self.memory == Memory::Global
                && self.device.rank(record.warp.into()) != self.device.rank(self.record.warp.into())
    }

    #[inline]
    pub(super) fn is_past(&self, record: &Record, lane: usize) -> bool {
        if self.is_foreign(record) {
            return self.known.is_some_and(|known| known.other(record.cluster, record.slot(lane)) >= record.epoch);
        }
        record.unit == Unit::Thread && (record.warp, 1 << lane) == (self.record.warp, self.record.lanes)
            || self.known.is_some_and(|known| {
                known.own(record.slot(lane)) >= record.epoch
                    || self.memory != Memory::Global && self.device.is_past_in_shared_memory(known, record, lane)
            })
    }

    /// Whether no proxy fence is missing between the two. The end of asynchronous work is a fence of its own.
    #[inline]
    fn is_fenced(&self, record: &Record, lane: usize) -> bool {
        let fenced = |known: &Clock| match record.cluster == self.record.cluster {
            true => known.fenced(self.memory, record.slot(lane)),
            false => known.other_fenced(record.cluster, record.slot(lane)),
        };
        !self.record.unit.is_async_proxy()
            || record.unit.is_async_proxy()
            || self.known.is_some_and(|known| fenced(known) >= record.epoch)
    }

    #[inline]
    fn follows_lane(&self, record: &Record, lane: usize) -> Result<(), Conflict> {
        if !self.is_past(record, lane) {
            Err(Conflict::Race(Record { lanes: 1 << lane, ..*record }))
        } else if !self.is_fenced(record, lane) {
            Err(Conflict::Unfenced(Record { lanes: 1 << lane, ..*record }))
        } else {
            Ok(())
        }
    }

    /// Fails with a lane of `record` whose access is not ordered before this one.
    #[inline]
    fn follows(&self, record: &Record) -> Result<(), Conflict> {
        each_lane(record.lanes).try_for_each(|lane| self.follows_lane(record, lane))
    }

    /// As [`Self::follows`], but morally strong accesses do not race with each other: those in one proxy, each of whose
    /// scopes includes the other's thread.
    #[inline]
    fn agrees_with(&self, record: &Record) -> Result<(), Conflict> {
        if !record.touch.is_strong() || !self.record.touch.is_strong() {
            return self.follows(record);
        }
        let distance = match record.cluster == self.record.cluster {
            true if self.device.rank(record.warp.into()) == self.device.rank(self.record.warp.into()) => Scope::Block,
            true => Scope::Cluster,
            false => Scope::Device,
        };
        let reaches = |record: &Record| self.device.scope(record) >= distance;
        if record.unit.is_async_proxy() == self.record.unit.is_async_proxy() && reaches(record) && reaches(&self.record)
        {
            return Ok(());
        }
        self.follows(record).map_err(|conflict| match conflict {
            Conflict::Race(other) => Conflict::NotAtomic(other),
            other => other,
        })
    }
}

pub(crate) enum Conflict {
    Race(Record),
    /// An ordinary access precedes one through the asynchronous proxy, but with no proxy fence between.
    Unfenced(Record),
    /// One of the two accesses is a write, and the other is `ld.global.nc`.
    NonCoherent(Record),
    /// Two strong accesses that are not atomic towards each other, for their scopes or their proxies.
    NotAtomic(Record),
    /// The kernel before this one in the stream may still be running.
    Early,
    Uninitialised,
}

#[derive(Clone, Default)]
enum Records {
    #[default]
    None,
    One(Record),
    // Boxed again, so that a cell stays small.
    #[expect(clippy::box_collection)]
    Many(Box<Vec<Record>>),
}

/// How many records of other clusters a cell keeps. Forgetting one can hide a race, but never invents one.
const FOREIGN_RECORDS: usize = 4;

impl Records {
    #[inline]
    fn as_slice(&self) -> &[Record] {
        match self {
            Self::None => &[],
            Self::One(record) => std::slice::from_ref(record),
            Self::Many(records) => records,
        }
    }

    #[inline]
    fn add(&mut self, accessor: &Accessor<'_>) {
        let new = accessor.record;
        let continues = |old: &Record| Record { lanes: new.lanes, ..*old } == new;
        match self {
            Self::None => *self = Self::One(new),
            Self::One(old) if continues(old) => old.lanes |= new.lanes,
            Self::One(old) if old.is_like(&new) && old.lanes == new.lanes && new.touch != Touch::Write => *old = new,
            // Whatever races with the old one races with the new one too. A plain write must stay: see `Cell::read`.
            Self::One(old) if old.touch == new.touch && new.touch != Touch::Write && accessor.follows(old).is_ok() => {
                *old = new
            }
            Self::One(old) => *self = Self::Many(Box::new(vec![*old, new])),
            Self::Many(records) => match records.last_mut() {
                Some(last) if continues(last) => last.lanes |= new.lanes,
                _ => Self::insert(records, accessor),
            },
        }
    }

    /// Adds a record, and keeps the list in proportion to the size of a cluster.
    fn insert(records: &mut Vec<Record>, accessor: &Accessor<'_>) {
        let mut new = accessor.record;
        let mut foreign = [0; Touch::Atomic as usize + 1];
        records.retain_mut(|old| {
            if old.cluster != new.cluster {
                foreign[old.touch as usize] += 1;
                return foreign[old.touch as usize] <= FOREIGN_RECORDS
                    || old.touch == Touch::Write && accessor.device.reachable.contains(&old.cluster);
            }
            if old.is_like(&new) {
                // A lane's first plain write of a value counts, and otherwise its last access.
                if new.touch == Touch::Write {
                    new.lanes &= !old.lanes;
                } else {
                    old.lanes &= !new.lanes;
                }
            }
            old.lanes != 0
        });
        if new.lanes != 0 {
            records.push(new);
        }
    }
}

/// The history of some bytes that have only ever been accessed together.
#[derive(Clone, Default)]
struct Cell {
    /// The plain writes that stored the present value, and any strong ones since.
    writes: Records,
    reads: Records,
}

impl Cell {
    #[inline]
    fn read(&mut self, accessor: &Accessor<'_>) -> Result<(), Conflict> {
        let writes = self.writes.as_slice();
        if accessor.record.touch == Touch::NonCoherentRead {
            // Any write is now a conflict, so the other reads no longer matter.
            self.reads = Records::One(accessor.record);
            return writes.first().map_or(Ok(()), |write| Err(Conflict::NonCoherent(*write)));
        }
        // The plain writes all stored the same value, so it is enough to follow one of them. So did those of bits.
        let mut seen = [false; 2];
        for write in writes {
            let is_bits = write.touch == Touch::BitsWrite;
            if write.touch != Touch::Write && (!is_bits || accessor.record.touch.is_strong()) {
                accessor.agrees_with(write)?;
            } else if !std::mem::replace(&mut seen[usize::from(is_bits)], true) {
                let mut alike = writes.iter().filter(|other| other.touch == write.touch);
                if !alike.any(|other| each_lane(other.lanes).any(|lane| accessor.follows_lane(other, lane).is_ok())) {
                    return accessor.follows_lane(write, first_lane(write.lanes));
                }
            }
        }
        if self.non_coherent_read().is_none() {
            self.reads.add(accessor);
        }
        Ok(())
    }

    #[inline]
    fn non_coherent_read(&self) -> Option<Record> {
        self.reads.as_slice().first().copied().filter(|read| read.touch == Touch::NonCoherentRead)
    }

    #[inline]
    fn write(&mut self, accessor: &Accessor<'_>, changes: bool) -> Result<(), Conflict> {
        if let Some(read) = self.non_coherent_read() {
            return Err(Conflict::NonCoherent(read));
        }
        let (writes, touch) = (self.writes.as_slice(), accessor.record.touch);
        // Storing again what a store has left there changes no one's result, whenever it happens.
        let repeats = !changes
            && !writes.is_empty()
            && touch != Touch::Atomic
            && writes.iter().all(|write| write.touch != Touch::Atomic);
        if !repeats {
            writes.iter().chain(self.reads.as_slice()).try_for_each(|record| accessor.agrees_with(record))?;
            if touch == Touch::Write {
                *self = Self::default();
            } else if touch == Touch::BitsWrite {
                let kept = writes.iter().copied().filter(|write| write.touch != touch);
                self.writes = Records::Many(Box::new(kept.collect()));
            }
        } else if touch == Touch::StrongWrite && writes.iter().any(|write| write.touch == Touch::Write) {
            return Ok(());
        }
        self.writes.add(accessor);
        Ok(())
    }
}

const PAGE_BYTES: usize = 1024;

/// Its cells are as wide as the narrowest access that it has seen, which keeps vector accesses cheap and bytes exact.
#[derive(Clone, Default)]
struct Page {
    cells: Vec<Cell>,
    /// The logarithm of the bytes in a cell.
    grain: u32,
}

impl Page {
    #[cold]
    fn refine(&mut self, grain: u32) {
        let cell = |at: usize| self.cells.get(at >> self.grain.saturating_sub(grain)).cloned().unwrap_or_default();
        *self = Self { cells: (0..PAGE_BYTES >> grain).map(cell).collect(), grain };
    }
}

pub(crate) struct Shadow {
    pages: Vec<Page>,
    /// The address of the first page.
    base: u64,
    starts_initialised: bool,
    headroom: Arc<Headroom>,
}

impl Shadow {
    pub fn new(address: u64, bytes: usize, starts_initialised: bool, headroom: &Arc<Headroom>) -> Self {
        let slack = address as usize % PAGE_BYTES;
        let pages = vec![Page::default(); (slack + bytes).div_ceil(PAGE_BYTES)];
        Self { pages, base: address - slack as u64, starts_initialised, headroom: Arc::clone(headroom) }
    }

    /// What [`Self::new`] allocates for a region of `bytes`.
    pub fn table_bytes(bytes: usize) -> usize {
        bytes / PAGE_BYTES * size_of::<Page>()
    }

    pub fn clear(&mut self) {
        self.pages.iter_mut().for_each(|page| page.cells.clear());
    }

    /// The accesses that an aligned write of these bytes would have to follow.
    pub fn history(&self, address: u64, bytes: usize) -> impl Iterator<Item = Record> {
        let offset = address.wrapping_sub(self.base) as usize;
        let cells = self.pages.get(offset / PAGE_BYTES).and_then(|page| {
            page.cells.get((offset % PAGE_BYTES) >> page.grain..=(offset % PAGE_BYTES + bytes - 1) >> page.grain)
        });
        cells.into_iter().flatten().flat_map(|cell| cell.writes.as_slice().iter().chain(cell.reads.as_slice())).copied()
    }

    /// As [`Self::access`], for any number of bytes up to the address's alignment.
    #[inline]
    pub fn access_run(
        &mut self,
        accessor: &Accessor<'_>,
        address: u64,
        old: &[u8],
        new: &[u8],
    ) -> Result<(), (u64, Conflict)> {
        let mut done = 0;
        while done < old.len() {
            let part = done..done + (1 << (old.len() - done).ilog2());
            self.access(accessor, address + done as u64, &old[part.clone()], &new[part.clone()])?;
            done = part.end;
        }
        Ok(())
    }

    /// Checks and records an aligned access, whose size is a power of two, that turns the bytes `old` into `new`.
    ///
    /// A conflict comes with the address of its first byte.
    #[inline]
    pub fn access(
        &mut self,
        accessor: &Accessor<'_>,
        address: u64,
        old: &[u8],
        new: &[u8],
    ) -> Result<(), (u64, Conflict)> {
        if accessor.is_early() && address < Space::Global.first_address() {
            return Err((address, Conflict::Early));
        }
        let offset = (address - self.base) as usize;
        let page = &mut self.pages[offset / PAGE_BYTES];
        if page.cells.is_empty() || old.len() < 1 << page.grain {
            if !self.headroom.claim(PAGE_BYTES / old.len() * size_of::<Cell>()) {
                // The launch ends with an error, so nothing more needs checking.
                return Ok(());
            }
            page.refine(old.len().trailing_zeros());
        }
        let touch = accessor.record.touch;
        // The tensor cores read whole tiles, padding included.
        let needs_value = !self.starts_initialised
            && !matches!(touch, Touch::Write | Touch::StrongWrite | Touch::BitsWrite)
            && accessor.record.unit != Unit::Matrix;
        let cells = &mut page.cells[(offset % PAGE_BYTES) >> page.grain..][..old.len() >> page.grain];
        for (at, cell) in cells.iter_mut().enumerate() {
            let bytes = at << page.grain..(at + 1) << page.grain;
            let verdict = match cell.writes {
                Records::None if needs_value => Err(Conflict::Uninitialised),
                Records::None if touch.writes() => cell.write(accessor, true),
                _ if touch.writes() => cell.write(accessor, old[bytes.clone()] != new[bytes.clone()]),
                _ => cell.read(accessor),
            };
            verdict.map_err(|conflict| (address + bytes.start as u64, conflict))?;
        }
        Ok(())
    }
}
