//! The file of kernels that every command takes, and how to compile it.

use std::path::{Path, PathBuf};

use mgpu::artifact::Artifact;
use mgpu::command::{self, Files, InputFile};
use mgpu::{Grid, Kernel, Module, Options, Phase, Plan, Source, Specialization, Target};

use crate::failure::Failure;

#[derive(clap::Args)]
pub struct Input {
    /// MLIR text or bytecode, or an artefact; `-` for standard input
    file: PathBuf,
    /// The kernel to take from a file that has several
    #[arg(long, value_name = "NAME")]
    kernel: Option<String>,
    /// The GPU architecture to compile for [default: that of the GPU, or sm_90a without one and in the simulator]
    #[arg(long)]
    target: Option<Target>,
    /// Pin choices of the compiler's plan, as in stages=3,warpgroups=2
    #[arg(long, value_name = "CHOICE=N,...")]
    plan: Option<Plan>,
    /// The threads of a block, for a kernel of lane semantics that does not state them
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = parse_block)]
    block: Option<[u32; 3]>,
    /// Show what the compiler chose for each access and conversion, and why
    #[arg(long)]
    remarks: bool,
    /// Show the time of each phase of compiling: parsing, the passes, LLVM and the driver
    #[arg(long)]
    times: bool,
    /// Leave out the bounds checks; an access out of bounds then touches other memory
    #[arg(long)]
    no_bounds_checks: bool,
    /// Refuse a kernel that needs a layout conversion that it does not ask for
    #[arg(long)]
    no_conversions: bool,
    /// Refuse a copy that TMA cannot make
    #[arg(long)]
    no_copy_fallback: bool,
}

impl Input {
    pub fn read(&self, files: &mut Files) -> Result<InputFile, Failure> {
        files.input(&self.file).map_err(Failure::refused)
    }

    /// The file's kernels, or the one that was named. With `profile` they time their ranges.
    pub fn load(&self, InputFile { name, bytes, .. }: InputFile, profile: bool) -> Result<Module, Failure> {
        let refuse = |problem: String| Failure::in_file(Path::new(&name), problem);
        if Artifact::has_magic(&bytes)
            && (self.remarks
                || self.plan.is_some()
                || self.block.is_some()
                || self.no_bounds_checks
                || self.no_conversions
                || self.no_copy_fallback)
        {
            let flags = "--remarks, --plan, --block, --no-bounds-checks, --no-conversions and --no-copy-fallback";
            return Err(refuse(format!(
                "an artefact is already compiled; give {flags} to `mgpu compile` with its source"
            )));
        }
        if Artifact::has_magic(&bytes) && profile {
            return Err(refuse("an artefact has no ranges; give --profile with its source".into()));
        }
        let options = Options::default()
            .with_profile(profile)
            .with_target(self.target)
            .with_plan(self.plan.clone().unwrap_or_default())
            .with_block(self.block)
            .with_bounds_checks(!self.no_bounds_checks)
            .with_conversions(!self.no_conversions)
            .with_copy_fallback(!self.no_copy_fallback);
        command::working_on(Source::new(&name, bytes.clone()));
        let module = Module::load(&name, bytes, &options)?;
        module.warnings().iter().for_each(command::say);
        match &self.kernel {
            Some(name) => Ok(module.with_only(name)?),
            None => Ok(module),
        }
    }

    pub fn wants_remarks(&self) -> bool {
        self.remarks
    }

    pub fn show_times(&self) {
        if self.times {
            for phase in Phase::ALL.into_iter().filter(|phase| !phase.spent().is_zero()) {
                command::say(format_args!("{:<8}{:>9.2} ms", phase.name(), phase.spent().as_secs_f64() * 1e3));
            }
        }
    }

    /// Kernels that share a helper may have the same remarks.
    pub fn show_remarks<'s>(&self, variants: impl IntoIterator<Item = &'s Specialization>) {
        if self.remarks {
            let all = variants.into_iter().flat_map(Specialization::remarks).cloned();
            mgpu::merge_remarks(all.collect()).iter().for_each(command::say);
        }
    }
}

fn parse_block(text: &str) -> Result<[u32; 3], &'static str> {
    let Extents(extents) = Extents::parse(text)?;
    Ok(std::array::from_fn(|axis| extents.get(axis).map_or(1, |&extent| extent.try_into().unwrap_or(u32::MAX))))
}

/// The value of `--grid`. One that is too large is refused later, with the kernel's location.
#[derive(Clone)]
pub struct Extents(Vec<u64>);

impl Extents {
    pub fn parse(text: &str) -> Result<Self, &'static str> {
        let extents = text.split(',').map(|extent| extent.trim().parse().ok()).collect::<Option<Vec<_>>>();
        extents.filter(|extents| extents.len() <= 3).map(Self).ok_or("expected one to three counts, as in 64 or 8,8")
    }

    pub fn of(&self, kernel: &Kernel) -> Result<Grid, Failure> {
        Grid::new(&self.0).map_err(|error| Failure::at(&kernel.signature().location, error.into()))
    }
}
