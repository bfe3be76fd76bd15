//! What a run gives back: findings about the kernel, and errors that keep it from running.

use std::fmt;

const LESS_WITH_CHECKS: &str =
    "smaller arrays, since its checks keep 48 bytes for each piece of a written array that is accessed";

/// Why a program cannot be read or run. A kernel that runs and misbehaves gives a [`Finding`] instead.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SimError {
    /// The PTX is malformed, or uses something that the simulator lacks.
    #[error("{location}: error: the simulator refuses line {line} of the PTX: {message}")]
    Ptx {
        /// The source position that the PTX gives for that line, or else the line itself.
        location: Location,
        /// The line of the PTX, counted from 1.
        line: u32,
        /// What is wrong.
        message: String,
    },
    /// The launch does not fit the program or the hardware.
    #[error("the simulator refuses the launch: {0}")]
    Launch(String),
    /// The host has too little memory for the launch. Memory holds what had been written by then.
    #[error("the simulator is out of memory; use {}", if *checks { LESS_WITH_CHECKS } else { "a smaller launch" })]
    OutOfMemory {
        /// Whether [`Options::checks`](crate::Options::checks) was set.
        checks: bool,
    },
    /// The caller's [`Watch`](crate::Watch) asked for the end.
    #[error("the simulation was stopped")]
    Stopped,
}

/// A position in the kernel's source, from `.loc` and `.file`. Without those, it is a line of the file `<ptx>`.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// As the source named it.
    pub file: String,
    /// Counted from 1.
    pub line: u32,
    /// Counted from 1.
    pub column: u32,
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}:{}:{}", self.file, self.line, self.column)
    }
}

/// One lane at one instruction.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Site {
    /// Of the op that the instruction came from.
    pub location: Location,
    /// The line of the PTX, counted from 1.
    pub ptx_line: u32,
    /// Its position in the grid. In a persistent kernel, that of the logical block that it has entered.
    pub block: [u32; 3],
    /// Counted from the start of the block.
    pub warp: u32,
    /// Counted from the start of the warp.
    pub lane: u32,
}

impl fmt::Display for Site {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [x, y, z] = self.block;
        write!(f, "block ({x}, {y}, {z}), warp {}, lane {}, PTX line {}", self.warp, self.lane, self.ptx_line)
    }
}

/// The rule that a kernel broke.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FindingKind {
    /// Two accesses conflict and nothing orders them.
    Race,
    /// A read of shared memory that nothing has written.
    Uninitialised,
    /// An address that is no multiple of the access's size.
    Misaligned,
    /// An address outside all memory, or a write to memory that is read-only.
    Stray,
    /// `ld.global.nc` of memory that the launch writes.
    NonCoherent,
    /// A collective or barrier whose operands break its rules.
    Collective,
    /// An mbarrier, an asynchronous copy or a `wgmma` that is used against its rules.
    Asynchronous,
    /// No lane can go on.
    Deadlock,
    /// The kernel ran `trap`, or did something else that ends a launch on the hardware.
    Trap,
    /// The kernel did not end within [`Options::step_budget`](crate::Options::step_budget).
    StepBudget,
}

/// A mistake in the kernel. Its text starts with `file:line:column: error: `.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Finding {
    /// The rule that was broken.
    pub kind: FindingKind,
    /// What happened, without the place.
    pub message: String,
    /// Who broke it, and where.
    pub site: Site,
    /// The other access of a race, or the other parties to a deadlock.
    pub notes: Vec<(Site, String)>,
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: error: {} [{}]", self.site.location, self.message, self.site)?;
        self.notes.iter().try_for_each(|(site, note)| write!(f, "\n{}: note: {note} [{site}]", site.location))
    }
}

/// How a launch ended.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Outcome {
    /// The first mistake found, at which the launch stopped.
    pub finding: Option<Finding>,
    /// What the kernel passed to `vprintf`.
    pub printed: String,
    /// In order of file and line. Empty without [`Options::counts`](crate::Options::counts).
    pub counts: Vec<LineCounts>,
}

/// What the accesses of one source line cost.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct LineCounts {
    /// As the source named it.
    pub file: String,
    /// Counted from 1.
    pub line: u32,
    /// In passes over the banks. Each one beyond the least is a bank conflict.
    pub shared: AccessCost,
    /// In sectors of 32 bytes. Each one beyond the least is uncoalesced.
    pub global: AccessCost,
}

/// The cost of some accesses, in the unit of their memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct AccessCost {
    /// How many times a warp made an access.
    pub requests: u64,
    /// What they cost.
    pub taken: u64,
    /// What they would cost at the best addresses.
    pub least: u64,
}

impl AccessCost {
    /// The bank conflicts, or the uncoalesced sectors.
    pub fn excess(&self) -> u64 {
        self.taken.saturating_sub(self.least)
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.requests += other.requests;
        self.taken += other.taken;
        self.least += other.least;
    }
}

/// Gives one entry for each line, in order of file and line.
pub fn sum_by_line(counts: impl IntoIterator<Item = LineCounts>) -> Vec<LineCounts> {
    let mut counts: Vec<_> = counts.into_iter().collect();
    counts.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
    counts.dedup_by(|next, sum| {
        let is_same = (&next.file, next.line) == (&sum.file, sum.line);
        if is_same {
            sum.shared.add(next.shared);
            sum.global.add(next.global);
        }
        is_same
    });
    counts
}
