//! The file of kernels that every command takes, and how to compile it.

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};

use mgpu::artifact::Artifact;
use mgpu::{Module, Options, Phase, Source, Specialization, Target, whole_file};

use crate::failure::Failure;
use crate::{common, output};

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
    /// Refuse a copy that the copy engine cannot make
    #[arg(long)]
    no_copy_fallback: bool,
}

impl Input {
    pub fn name(&self) -> &Path {
        if self.is_standard_input() { Path::new("<stdin>") } else { &self.file }
    }

    /// Refuses an output that would replace this file, or one of `others`.
    pub fn check_apart<'a>(&'a self, output: &Path, others: &[(&'a Path, &'a str)]) -> Result<(), Failure> {
        let others = others.iter().copied().chain([(&*self.file, "the input")]);
        whole_file::check_apart(output, others).map_err(|problem| Failure::in_file(output, problem))
    }

    fn is_standard_input(&self) -> bool {
        self.file == Path::new("-")
    }

    /// The file's kernels, or the one that was named. With `profile` they time their ranges.
    pub fn load(&self, profile: bool) -> Result<Module, Failure> {
        let refuse = |problem: String| Failure::in_file(self.name(), problem);
        let bytes = self.read().map_err(|error| refuse(format!("cannot read the file: {error}")))?;
        if Artifact::has_magic(&bytes)
            && (self.remarks || self.no_bounds_checks || self.no_conversions || self.no_copy_fallback)
        {
            let flags = "--remarks, --no-bounds-checks, --no-conversions and --no-copy-fallback";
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
            .with_bounds_checks(!self.no_bounds_checks)
            .with_conversions(!self.no_conversions)
            .with_copy_fallback(!self.no_copy_fallback);
        common::working_on(Source::new(&self.name().to_string_lossy(), bytes.clone()));
        let module = Module::load(&self.name().to_string_lossy(), bytes, &options)?;
        module.warnings().iter().for_each(output::say);
        match &self.kernel {
            Some(name) => Ok(module.with_only(name)?),
            None => Ok(module),
        }
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        if self.is_standard_input() { whole_file::read(io::stdin()) } else { whole_file::read(File::open(&self.file)?) }
    }

    pub fn wants_remarks(&self) -> bool {
        self.remarks
    }

    pub fn show_times(&self) {
        if self.times {
            for phase in Phase::ALL.into_iter().filter(|phase| !phase.spent().is_zero()) {
                output::say(format_args!("{:<8}{:>9.2} ms", phase.name(), phase.spent().as_secs_f64() * 1e3));
            }
        }
    }

    pub fn show_remarks(&self, specialization: &Specialization) {
        if self.remarks {
            specialization.remarks().iter().for_each(output::say);
        }
    }
}
