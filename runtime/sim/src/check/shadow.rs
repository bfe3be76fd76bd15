//! Remembers who touched each byte of a region, and finds the accesses that conflict.

use rustc_hash::FxHashSet;

use super::Clock;
use crate::registers::{Lanes, WARP_SIZE, each_lane, first_lane};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Touch {
    Read,
    NonCoherentRead,
    StrongRead,
    Write,
    StrongWrite,
    Atomic,
}

impl Touch {
    pub fn writes(self) -> bool {
        matches!(self, Self::Write | Self::StrongWrite | Self::Atomic)
    }

    fn is_strong(self) -> bool {
        matches!(self, Self::StrongRead | Self::StrongWrite | Self::Atomic)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::NonCoherentRead => "non-coherent read",
            Self::StrongRead => "volatile or atomic read",
            Self::Write => "write",
            Self::StrongWrite => "volatile or atomic write",
            Self::Atomic => "atomic update",
        }
    }
}

/// Accesses by some lanes of one actor, at one instruction and in one epoch.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Record {
    pub block: u32,
    pub actor: u8,
    pub touch: Touch,
    pub lanes: Lanes,
    pub epoch: u32,
    pub pc: u32,
}

/// One lane in the act of an access.
pub(crate) struct Accessor<'o> {
    pub(super) record: Record,
    pub(super) known: Option<&'o Clock>,
    pub(super) reachable: &'o FxHashSet<u32>,
}

impl Accessor<'_> {
    #[inline]
    fn is_past(&self, record: &Record, lane: usize) -> bool {
        let slot = usize::from(record.actor) * WARP_SIZE + lane;
        if record.block != self.record.block {
            return self.known.is_some_and(|known| known.other(record.block, slot) >= record.epoch);
        }
        (record.actor, 1 << lane) == (self.record.actor, self.record.lanes)
            || self.known.is_some_and(|known| known.own(slot) >= record.epoch)
    }

    /// Fails with a lane of `record` whose access is not ordered before this one.
    #[inline]
    fn follows(&self, record: &Record) -> Result<(), Conflict> {
        match each_lane(record.lanes).find(|&lane| !self.is_past(record, lane)) {
            Some(lane) => Err(Conflict::Race(Record { lanes: 1 << lane, ..*record })),
            None => Ok(()),
        }
    }

    /// As [`Self::follows`], but strong accesses do not race with each other.
    #[inline]
    fn agrees_with(&self, record: &Record) -> Result<(), Conflict> {
        if record.touch.is_strong() && self.record.touch.is_strong() { Ok(()) } else { self.follows(record) }
    }
}

pub(crate) enum Conflict {
    Race(Record),
    /// One of the two accesses is a write, and the other is `ld.global.nc`.
    NonCoherent(Record),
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

/// How many records of other blocks a cell keeps. Forgetting one can hide a race, but never invents one.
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

    /// Adds a record, and keeps the list in proportion to the size of a block.
    fn insert(records: &mut Vec<Record>, accessor: &Accessor<'_>) {
        let mut new = accessor.record;
        let mut foreign = [0; 6];
        records.retain_mut(|old| {
            if old.block != new.block {
                foreign[old.touch as usize] += 1;
                return foreign[old.touch as usize] <= FOREIGN_RECORDS
                    || old.touch == Touch::Write && accessor.reachable.contains(&old.block);
            }
            if (old.actor, old.touch) == (new.actor, new.touch) {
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
        // The plain writes all stored the same value, so it is enough to follow one of them.
        let mut plain = writes.iter().filter(|write| write.touch == Touch::Write);
        if let Some(first) = plain.clone().next()
            && !plain.any(|write| each_lane(write.lanes).any(|lane| accessor.is_past(write, lane)))
        {
            return Err(Conflict::Race(Record { lanes: 1 << first_lane(first.lanes), ..*first }));
        }
        writes.iter().filter(|write| write.touch != Touch::Write).try_for_each(|write| accessor.agrees_with(write))?;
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
            }
        } else if touch != Touch::Write && writes.iter().any(|write| write.touch == Touch::Write) {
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
}

impl Shadow {
    pub fn new(address: u64, bytes: usize, starts_initialised: bool) -> Self {
        let slack = address as usize % PAGE_BYTES;
        let pages = vec![Page::default(); (slack + bytes).div_ceil(PAGE_BYTES)];
        Self { pages, base: address - slack as u64, starts_initialised }
    }

    pub fn clear(&mut self) {
        self.pages.iter_mut().for_each(|page| page.cells.clear());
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
        let offset = (address - self.base) as usize;
        let page = &mut self.pages[offset / PAGE_BYTES];
        if page.cells.is_empty() || old.len() < 1 << page.grain {
            page.refine(old.len().trailing_zeros());
        }
        let touch = accessor.record.touch;
        let needs_value = !self.starts_initialised && !matches!(touch, Touch::Write | Touch::StrongWrite);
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
