use std::fs::{self, File, Metadata};
use std::path::Path;
use std::sync::Arc;
use std::time::SystemTime;

use mgpu_artifact::{Artifact, CompiledKernel, Facts, Grid, Signature};
use mgpu_dialect::{Diagnostic, Source};

use crate::cache::CachedProgram;
use crate::files::{Identity, InputFile, Output};
use crate::formats::Format;
use crate::{Error, Kernel, Options, parallel};

/// The kernels of one source or artefact.
#[derive(Clone, Debug)]
pub struct Module {
    name: String,
    kernels: Vec<Kernel>,
    warnings: Vec<Diagnostic>,
    /// The file that it was read from. The time tells that from a later one which has been given its inode.
    origin: Option<(Identity, SystemTime)>,
}

fn version(file: &Metadata) -> Option<(Identity, SystemTime)> {
    Some((file.into(), file.modified().ok().filter(|_| file.is_file())?))
}

impl Module {
    /// Parses and verifies `source`. Each kernel is compiled when it is first launched.
    ///
    /// Both steps are skipped where the cache on disk has their results. `MGPU_CACHE=off` switches it off.
    pub fn new(source: Source, options: &Options) -> Result<Self, Error> {
        let name = source.name().to_owned();
        let program = Arc::new(CachedProgram::new(source)?);
        let (signatures, warnings) = program.outline()?;
        let kernel = |signature| Kernel::from_program(signature, program.clone(), options.clone());
        Ok(Self { name, kernels: signatures.into_iter().map(kernel).collect(), warnings, origin: None })
    }

    /// Reads MLIR text, MLIR bytecode or an artefact, to which `options` no longer apply and which takes no pins. Errors
    /// call it `name`.
    pub fn load(name: &str, bytes: impl Into<Vec<u8>>, options: &Options) -> Result<Self, Error> {
        let bytes = bytes.into();
        Source::check_length(name, bytes.len() as u64)?;
        if !Artifact::has_magic(&bytes) {
            return Self::new(Source::new(name, bytes), options);
        }
        let artifact =
            Artifact::from_bytes(&bytes).map_err(|problem| Error::Artifact { file: name.into(), problem })?;
        if !options.plan.is_empty() {
            let message = "an artefact's plans are fixed; pin them when you compile its source".into();
            return Err(Error::Module { file: name.into(), message });
        }
        let kernels = artifact.into_kernels().into_iter().map(Kernel::from_compiled).collect();
        Ok(Self { name: name.to_owned(), kernels, warnings: Vec::new(), origin: None })
    }

    /// As [`load`](Self::load), from a file.
    pub fn open(path: impl AsRef<Path>, options: &Options) -> Result<Self, Error> {
        let InputFile { name, bytes, metadata } = InputFile::read(path.as_ref(), File::open(&path))?;
        Ok(Self { origin: version(&metadata), ..Self::load(&name, bytes, options)? })
    }

    /// Writes [`to_artifact`](Self::to_artifact) to a file, which is replaced whole or not at all. It refuses the file
    /// that the module was opened from, one of another format, and one that is write-protected.
    ///
    /// ```
    /// use mgpu::{Module, Options, Target};
    ///
    /// let source = r#"func.func @idle() attributes {mgpu.semantics = "lane"} { return }"#;
    /// let folder = tempfile::tempdir()?;
    /// let (file, options) = (folder.path().join("idle.mgpu"), Options::default().with_target(Target::Sm80));
    /// Module::load("idle.mlir", source, &options)?.save(&file)?;
    /// assert_eq!(Module::open(&file, &options)?.only_kernel()?.signature().name, "idle");
    /// # Ok::<(), Box<dyn std::error::Error>>(())
    /// ```
    pub fn save(&self, path: impl AsRef<Path>) -> Result<(), Error> {
        let output = Output::new(path.as_ref(), Format::Artifact)?;
        output.check()?;
        if self.origin.is_some() && fs::metadata(path).is_ok_and(|old| version(&old) == self.origin) {
            return Err(output.collision("the file that the module was read from").into());
        }
        Ok(output.write(&self.to_artifact()?.to_bytes())?)
    }

    pub(crate) fn name(&self) -> &str {
        &self.name
    }

    /// What the verifier found suspect.
    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    /// In the order of the source.
    pub fn kernels(&self) -> &[Kernel] {
        &self.kernels
    }

    /// The kernel of this name.
    pub fn kernel(&self, name: &str) -> Result<Kernel, Error> {
        let found = self.kernels.iter().find(|kernel| kernel.signature().name == name);
        found.cloned().ok_or_else(|| self.refuse(format!("there is no kernel `{}`", name.escape_debug())))
    }

    /// The kernel of a module that has just one.
    pub fn only_kernel(&self) -> Result<Kernel, Error> {
        match &self.kernels[..] {
            [only] => Ok(only.clone()),
            all => Err(self.refuse(format!("there are {} kernels, so one must be named", all.len()))),
        }
    }

    /// This module with only the kernel of this name.
    pub fn with_only(self, name: &str) -> Result<Self, Error> {
        Ok(Self { kernels: vec![self.kernel(name)?], ..self })
    }

    fn refuse(&self, problem: String) -> Error {
        let names: Vec<_> = self.kernels.iter().map(|k| format!("`{}`", k.signature().name.escape_debug())).collect();
        Error::Module { file: self.name.clone(), message: format!("{problem}; the kernels are {}", names.join(", ")) }
    }

    /// Compiles two variants of each kernel: one for [`Facts::typical`], and a general one for all other calls.
    pub fn to_artifact(&self) -> Result<Artifact, Error> {
        self.compile_all(None)
    }

    /// As [`to_artifact`](Self::to_artifact). A kernel with [`Signature::grid_facts`] gets a third variant, which is
    /// typical of its arguments and assumes the facts of `grid`.
    pub fn to_artifact_for_grid(&self, grid: Grid) -> Result<Artifact, Error> {
        self.compile_all(Some(grid))
    }

    fn compile_all(&self, grid: Option<Grid>) -> Result<Artifact, Error> {
        let wanted = |signature: &Signature| {
            let typical = Facts::typical(signature);
            let on_grid = grid.map(|grid| typical.clone().on_grid(signature, grid));
            let mut all = Vec::from_iter([signature.required.clone(), typical].into_iter().chain(on_grid));
            all.dedup();
            all
        };
        // The general variant comes first, since its error holds for all calls.
        let each = self.kernels.iter().flat_map(|it| wanted(it.signature()).into_iter().map(move |facts| (it, facts)));
        let mut compiled = parallel::map(&Vec::from_iter(each), |(kernel, facts)| kernel.specialize(facts)).into_iter();
        let mut kernels = Vec::new();
        for signature in self.kernels.iter().map(Kernel::signature) {
            let own = compiled.by_ref().take(wanted(signature).len());
            let mut variants = own.map(|found| Ok(found?.variant().clone())).collect::<Result<Vec<_>, Error>>()?;
            variants.reverse();
            variants.dedup();
            kernels.push(CompiledKernel::new(signature.clone(), variants));
        }
        Artifact::new(kernels).map_err(|problem| Error::Artifact { file: self.name.clone(), problem })
    }
}
