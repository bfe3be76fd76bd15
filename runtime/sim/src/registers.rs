//! The registers of a warp, and sets of its lanes.

use std::ops::{Index, IndexMut};

pub(crate) const WARP_SIZE: usize = 32;

/// A set of the lanes of one warp.
pub(crate) type Lanes = u32;

/// One register in all lanes.
pub(crate) type Row = [u64; WARP_SIZE];

/// What a register holds before it is written, and what an undefined result is, so that using one shows.
pub(crate) const JUNK: u64 = 0xdead_beef_dead_beef;

/// A row of the register file. Literals and special registers have rows too, so every operand is one of these.
///
/// The bits above an operand's type are arbitrary: readers ignore them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Reg(pub u32);

#[derive(Hash)]
pub(crate) struct Registers(Vec<Row>);

impl Registers {
    pub fn new(count: u32) -> Self {
        Self(vec![[JUNK; WARP_SIZE]; count as usize])
    }

    /// Sets `reg` in each of `lanes`.
    #[inline]
    pub fn fill(&mut self, reg: Reg, lanes: Lanes, value: impl Fn(usize) -> u64) {
        fill_row(&mut self[reg], lanes, value);
    }
}

#[inline]
pub(crate) fn fill_row(row: &mut Row, lanes: Lanes, value: impl Fn(usize) -> u64) {
    if lanes == Lanes::MAX {
        // A loop of fixed length, which vectorises.
        row.iter_mut().enumerate().for_each(|(lane, slot)| *slot = value(lane));
    } else {
        each_lane(lanes).for_each(|lane| row[lane] = value(lane));
    }
}

impl Index<Reg> for Registers {
    type Output = Row;

    #[inline]
    fn index(&self, reg: Reg) -> &Row {
        &self.0[reg.0 as usize]
    }
}

impl IndexMut<Reg> for Registers {
    #[inline]
    fn index_mut(&mut self, reg: Reg) -> &mut Row {
        &mut self.0[reg.0 as usize]
    }
}

/// `p` or `!p`.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Predicate {
    pub reg: Reg,
    pub negated: bool,
}

impl Predicate {
    /// The lanes in which it holds.
    #[inline]
    pub fn lanes(self, registers: &Registers) -> Lanes {
        let set = registers[self.reg].iter().rev().fold(0, |set, &value| set << 1 | value as u32 & 1);
        if self.negated { !set } else { set }
    }
}

/// The members of a set, lowest first.
#[inline]
pub(crate) fn each_lane(mut lanes: Lanes) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let lane = (lanes != 0).then(|| first_lane(lanes));
        lanes &= lanes.wrapping_sub(1);
        lane
    })
}

/// The lowest member of a set that is not empty.
#[inline]
pub(crate) fn first_lane(lanes: Lanes) -> usize {
    lanes.trailing_zeros() as usize % WARP_SIZE
}

/// The members of a set for which `keep` holds.
#[inline]
pub(crate) fn lanes_where(lanes: Lanes, keep: impl Fn(usize) -> bool) -> Lanes {
    (0..WARP_SIZE).fold(0, |set, lane| set | u32::from(keep(lane)) << lane) & lanes
}
