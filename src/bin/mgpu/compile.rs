//! `mgpu compile`.

use std::io::IsTerminal;
use std::path::PathBuf;

use mgpu::command::{self, Files};
use mgpu::formats::Format;
use mgpu::{Error, Facts, Kernel, Stage};

use crate::failure::Failure;
use crate::input::{Extents, Input};
use crate::resources;

#[derive(clap::Args)]
pub struct Flags {
    #[command(flatten)]
    input: Input,
    /// What to produce
    #[arg(long, value_enum, default_value_t = Emit::Artifact)]
    emit: Emit,
    /// Give the text and remarks of the general variant, not of the one for aligned and disjoint arrays
    #[arg(long)]
    general: bool,
    /// Take the variant for this grid, where a block kernel's plan depends on it; an artefact holds that too
    #[arg(long, value_name = "X[,Y[,Z]]", value_parser = Extents::parse)]
    grid: Option<Extents>,
    /// Include the code that times the ranges, as `mgpu run --profile` does; an artefact cannot hold it
    #[arg(long)]
    profile: bool,
    /// Where to write it; `-` for standard output
    #[arg(short, long, value_name = "FILE", default_value = "-")]
    output: PathBuf,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Emit {
    /// A file for `mgpu run` and the runtime, with both variants of every kernel
    Artifact,
    /// PTX assembly
    Ptx,
    /// LLVM IR
    Llvm,
    /// MLIR in the nvvm and llvm dialects
    Nvvm,
    /// MLIR with helpers inlined and upstream's ops imported
    Inlined,
    /// MLIR in which copies and products have their hardware, and each access has one view
    Selected,
    /// MLIR with every layout, conversion, buffer, wait and fence
    Placed,
    /// MLIR of what each lane runs
    Flat,
    /// The registers, spills and shared memory of both variants, from the GPU's driver or else from ptxas
    Resources,
    /// The choices of each kernel's plan, as --plan takes them
    Plan,
}

impl Emit {
    fn format(self) -> Format {
        match self {
            Self::Artifact => Format::Artifact,
            Self::Ptx => Format::Ptx,
            Self::Llvm => Format::Llvm,
            Self::Nvvm => Format::Nvvm,
            Self::Inlined | Self::Selected | Self::Placed | Self::Flat => Format::Mlir,
            Self::Resources | Self::Plan => Format::Report,
        }
    }
}

pub fn compile(flags: &Flags) -> Result<(), Failure> {
    let mut files = Files::default();
    let input = flags.input.read(&mut files)?;
    let (name, output) = (input.name.clone(), files.output(&flags.output, flags.emit.format(), "the output")?);
    let module = flags.input.load(input, flags.profile)?;
    let grid = flags.grid.as_ref().zip(module.kernels().first()).map(|(grid, kernel)| grid.of(kernel)).transpose()?;
    let on_grid =
        |facts, kernel: &Kernel| grid.into_iter().fold(facts, |it: Facts, grid| it.on_grid(kernel.signature(), grid));
    let typical = |kernel: &Kernel| on_grid(Facts::typical(kernel.signature()), kernel);
    let facts = |kernel: &Kernel| match flags.general {
        true => on_grid(kernel.signature().required.clone(), kernel),
        false => typical(kernel),
    };
    let text = |comment: &str, of: &dyn Fn(&Kernel) -> Result<String, Error>| {
        let modules = module.kernels().iter().map(of).collect::<Result<Vec<_>, _>>()?;
        if modules.len() > 1 {
            command::say("note: each kernel is a module of its own, and `-----` parts them; pick one with --kernel");
        }
        Ok::<_, Error>(modules.join(&format!("\n{comment} -----\n\n")).into_bytes())
    };
    let mlir = |stage| text("//", &|kernel| kernel.emit(&facts(kernel), stage));
    let bytes = match flags.emit {
        Emit::Artifact => {
            grid.map_or_else(|| module.to_artifact(), |grid| module.to_artifact_for_grid(grid))?.to_bytes()
        }
        Emit::Resources => resources::report(&module, typical)?.into_bytes(),
        Emit::Plan => {
            let line = |kernel: &Kernel| {
                let (name, variant) = (kernel.signature().name.escape_debug(), kernel.specialize(&facts(kernel))?);
                let plan = &variant.variant().plan;
                Ok(if plan.is_empty() { format!("`{name}` has no plan\n") } else { format!("`{name}`: {plan}\n") })
            };
            module.kernels().iter().map(line).collect::<Result<String, Error>>()?.into_bytes()
        }
        Emit::Ptx => text("//", &|kernel| Ok(kernel.specialize(&facts(kernel))?.variant().ptx.clone()))?,
        Emit::Llvm => text(";", &|kernel| kernel.emit(&facts(kernel), Stage::Llvm))?,
        Emit::Nvvm => mlir(Stage::Nvvm)?,
        Emit::Inlined => mlir(Stage::Inlined)?,
        Emit::Selected => mlir(Stage::Selected)?,
        Emit::Placed => mlir(Stage::Placed)?,
        Emit::Flat => mlir(Stage::Flat)?,
    };
    if flags.input.wants_remarks() {
        let variants = module.kernels().iter().map(|kernel| kernel.specialize(&facts(kernel)));
        flags.input.show_remarks(variants.collect::<Result<Vec<_>, _>>()?.iter().map(|variant| &**variant));
    }
    flags.input.show_times();
    if flags.emit == Emit::Artifact && output.is_standard() && std::io::stdout().is_terminal() {
        command::say(format_args!(
            "note: {name} compiles; keep the artefact with -o FILE, or see the code with --emit ptx"
        ));
        return Ok(());
    }
    Ok(output.write(&bytes)?)
}
