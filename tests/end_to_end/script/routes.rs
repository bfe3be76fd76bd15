//! The ways from a kernel's text to the PTX that runs.

use std::fmt;

use fastrand::Rng;
use mgpu::artifact::{Artifact, CompiledKernel};
use mgpu::{Arg, Error, Facts, Grid, Kernel, Module, Source};
use mgpu_dialect::Phase;
use mgpu_dialect::ir::{self, Context, PassManager, PrintOptions, UpstreamPass};
use mgpu_passes::driver::{Driver, Options, Request, Step, forget_stage, import_and_verify, specialise};

use crate::harness::{TARGET, ok, options};

#[derive(Clone, Copy, Debug)]
pub enum Route {
    /// The variant for the facts of the call.
    Specialised,
    General,
    /// Through `--canonicalize --cse`.
    Canonicalised,
    /// Through the pipeline up to this pass, and then as text from the top again.
    After(&'static str),
    /// Through the random passes of `seed`, and then as text from the top again.
    Shuffled {
        seed: u64,
        knows_facts: bool,
    },
}

#[derive(Clone, Copy)]
enum Move {
    Ours(Request),
    Upstream(&'static str, UpstreamPass),
    /// The module is printed and parsed.
    Pipe,
}

const CANONICALIZE: Move = Move::Upstream("canonicalize", UpstreamPass::Canonicalize);
const CSE: Move = Move::Upstream("cse", UpstreamPass::Cse);

fn shuffled(seed: u64) -> Vec<Move> {
    // Not the stream of the kernel with the same seed.
    let mut rng = Rng::with_seed(!seed);
    let position = |request: &Request| Step::all().position(|step| step.pass.name == request.pass().name);
    // The last pass leaves NVVM, which is no input of the compiler.
    let legal: Vec<_> = Request::all().filter(|request| position(request) != Some(Step::all().count() - 1)).collect();
    let mut requests: Vec<_> = (0..rng.u32(1..=4)).map(|_| legal[rng.usize(..legal.len())]).collect();
    // A late pass runs the early ones, which leaves a later request for one of those little to do.
    if rng.bool() {
        requests.sort_by_key(position);
    }
    let mut moves = Vec::from_iter((rng.u32(0..4) == 0).then_some(CANONICALIZE));
    for request in requests {
        moves.push(Move::Ours(request));
        moves.extend((0..rng.u32(0..=2)).map(|_| [CANONICALIZE, CSE, Move::Pipe][rng.usize(..3)]));
    }
    moves
}

fn source(text: String) -> Source {
    Source::new("script.mlir", text.into())
}

/// What `mgpu-opt` would print.
fn rewritten(context: &Context, text: &str, facts: &Facts, moves: &[Move]) -> Result<String, Error> {
    let mut module = ir::Module::parse(context, &source(text.into()))?;
    module.edit(import_and_verify)?;
    module.edit(|editor| specialise(editor, facts, &Options::default(), *TARGET));
    let mut driver = module.edit(Driver::resume);
    for &next in moves {
        let mut manager = PassManager::new(context, true);
        match next {
            Move::Ours(request) => driver.plan(request).iter().for_each(|step| step.add_to(&mut manager, false)),
            Move::Upstream(_, pass) => {
                module.edit(forget_stage);
                manager.add_upstream(pass);
            }
            Move::Pipe => module = ir::Module::parse(context, &source(module.print(PrintOptions::default())))?,
        }
        manager.run(&mut module)?;
        module.edit(import_and_verify)?;
        if !matches!(next, Move::Ours(_)) {
            driver = module.edit(Driver::resume);
        }
    }
    Ok(module.print(PrintOptions::default()))
}

impl Route {
    fn moves(self) -> Vec<Move> {
        match self {
            Self::Specialised | Self::General => Vec::new(),
            Self::Canonicalised => vec![CANONICALIZE, CSE],
            Self::After(last) => vec![Move::Ours(Request::find(last).expect("a pass"))],
            Self::Shuffled { seed, .. } => shuffled(seed),
        }
    }

    pub(super) fn compile(self, text: &str, arguments: &[Arg<'_>], grid: Grid) -> Result<Kernel, Error> {
        let load = |bytes: Vec<u8>| Module::load("script.mlir", bytes, &options())?.only_kernel();
        let facts = match self {
            Self::Specialised => return load(text.into()),
            Self::General => {
                let kernel = load(text.into())?;
                let signature = kernel.signature().clone();
                let variants = vec![kernel.specialize(&signature.required)?.variant().clone()];
                return load(ok(Artifact::new(vec![CompiledKernel::new(signature, variants)])).to_bytes());
            }
            Self::Shuffled { knows_facts: true, .. } => {
                load(text.into())?.signature().bind(arguments)?.on_grid(grid)?.facts()
            }
            _ => Facts::default(),
        };
        load(Context::lend(Phase::Parsing, |context| rewritten(context, text, &facts, &self.moves()))?.into())
    }
}

/// Passes are shown as the flags of `mgpu-opt`.
impl fmt::Display for Route {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Specialised => "the variant for the call",
            Self::General => "the general variant",
            Self::Shuffled { knows_facts: true, .. } => "with the facts of the call, mgpu-opt",
            _ => "mgpu-opt",
        })?;
        self.moves().into_iter().try_for_each(|next| match next {
            Move::Ours(Request { name, .. }) | Move::Upstream(name, _) => write!(f, " --{name}"),
            Move::Pipe => write!(f, " | mgpu-opt"),
        })
    }
}
