//! A decoded module.

use std::fmt;

use crate::isa::{Op, Special};
use crate::launch::{Launch, Memory, Options, Watch};
use crate::registers::{Predicate, Reg};
use crate::report::{Outcome, SimError};
use crate::syntax::{Bounds, Files, Position, Storage, Variable};
use crate::{decode, machine, syntax};

/// A decoded PTX module. It can be run many times, and from several threads at once.
pub struct Program {
    pub(crate) code: Vec<Instruction>,
    pub(crate) entries: Vec<EntryPoint>,
    pub(crate) register_count: u32,
    pub(crate) literals: Vec<(Reg, u64)>,
    pub(crate) specials: Vec<(Reg, Special)>,
    pub(crate) storage: Storage,
    pub(crate) files: Files,
    /// Whether it has a `wgmma`.
    pub(crate) multiplies: bool,
    /// Whether any of its accesses stand in for asynchronous work.
    pub(crate) has_fallbacks: bool,
}

pub(crate) struct Instruction {
    pub op: Op,
    pub guard: Option<Predicate>,
    /// Of a warp's divergent lanes, those at the lowest rank run first, and so catch up with the others.
    pub rank: u32,
    pub position: Position,
    /// Only where a `wgmma` might hold some of them.
    pub uses: Option<Box<Uses>>,
}

/// The declared registers that an instruction names.
#[derive(Default)]
pub(crate) struct Uses {
    pub reads: Vec<Reg>,
    pub writes: Vec<Reg>,
    pub is_move: bool,
}

pub(crate) struct EntryPoint {
    pub name: String,
    pub start: u32,
    pub params: Vec<Variable>,
    pub bounds: Bounds,
}

impl Program {
    /// Reads and decodes PTX. An instruction that the simulator lacks is refused here, even if it would never run.
    pub fn parse(ptx: &str) -> Result<Self, SimError> {
        decode::decode(syntax::parse(ptx)?)
    }

    /// Runs one launch to its end or its first finding. The module's variables start afresh each time.
    pub fn run(&self, launch: &Launch<'_>, memory: &mut Memory<'_>, options: &Options) -> Result<Outcome, SimError> {
        self.run_watched(launch, memory, options, Watch::default())
    }

    /// As [`run`](Self::run). Whenever some blocks end, `progress` is told how many, on the thread that ran them.
    pub fn run_with_progress(
        &self,
        launch: &Launch<'_>,
        memory: &mut Memory<'_>,
        options: &Options,
        progress: &(dyn Fn(u64) + Sync),
    ) -> Result<Outcome, SimError> {
        self.run_watched(launch, memory, options, progress.into())
    }

    /// As [`run`](Self::run), for a caller that follows the run or may stop it.
    pub fn run_watched(
        &self,
        launch: &Launch<'_>,
        memory: &mut Memory<'_>,
        options: &Options,
        watch: Watch<'_>,
    ) -> Result<Outcome, SimError> {
        machine::run(self, launch, memory, options, watch)
    }
}

impl fmt::Debug for Program {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: Vec<_> = self.entries.iter().map(|entry| &entry.name).collect();
        f.debug_struct("Program").field("entries", &entries).finish_non_exhaustive()
    }
}
