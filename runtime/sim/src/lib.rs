//! Runs PTX on the CPU and checks it.
#![allow(dead_code)]

mod launch;
mod report;

pub use launch::{Launch, Memory, Options};
pub use report::{Finding, FindingKind, Location, Outcome, SimError, Site};

/// A decoded PTX module.
#[derive(Debug)]
pub struct Program(());

impl Program {
    /// Reads and decodes PTX.
    pub fn parse(_ptx: &str) -> Result<Self, SimError> {
        Ok(Self(()))
    }

    /// Runs one launch to its end or its first finding.
    pub fn run(&self, launch: &Launch<'_>, _memory: &mut Memory<'_>, _options: &Options) -> Result<Outcome, SimError> {
        Err(SimError::Launch(format!("`{}` cannot run: this build has no interpreter", launch.entry)))
    }
}
