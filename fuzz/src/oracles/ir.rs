//! Mutated kernels. Whatever verifies must compile, or be refused for a limit that the manual states.

use std::sync::atomic::{AtomicU64, Ordering};

use mgpu_artifact::Facts;
use mgpu_dialect::ir::{Context, Module, PassManager, PrintOptions, UpstreamPass};
use mgpu_dialect::{Diagnostics, Source};
use mgpu_passes::driver::{Compilation, Options, Program, forget_stage};

use crate::findings::Verdict;

/// The refusals that depend on the variant, and those that a kernel asks for by its attributes.
const LIMITS: &[&str] = &["bytes of shared memory", "tensor maps", "converts the layout", "cannot make this copy"];
/// Ops that stand for one instruction take only what that instruction takes, and a target only what it has.
const HARDWARE: &[&str] =
    &["cannot take this shared view", "a tensor map must follow", "is not available for", "this one has a tiling"];
/// What folded constants may prove of a kernel that would have faulted.
const PROVEN: &[&str] = &["out of bounds", "step"];

static VERIFIED: AtomicU64 = AtomicU64::new(0);

pub fn oracle(input: &[u8]) -> Verdict {
    let source = Source::new("fuzz.mlir", input.to_vec());
    let mut program = match Program::new(source.clone()) {
        Ok(program) => program,
        Err(refusal) if refusal.to_string().contains("internal error") => return Err(refusal.to_string()),
        Err(_) => return Ok(false),
    };
    let verified = VERIFIED.fetch_add(1, Ordering::Relaxed) + 1;
    if verified.is_multiple_of(100) {
        eprintln!("{verified} inputs have verified");
    }

    // One compilation for each input, since they take most of the time.
    let way = crc32fast::hash(input) % 3;
    if way == 0 {
        program = match canonical(&source).and_then(Program::new) {
            Ok(program) => program,
            Err(refusal) => return excuse(&refusal, PROVEN).map_err(|why| format!("canonical: {why}")),
        };
    }
    let has_assembly = ["inline_asm", "nvvm."].iter().any(|op| String::from_utf8_lossy(input).contains(op));
    for signature in program.signatures() {
        let facts = if way == 1 { signature.required.clone() } else { Facts::typical(signature) };
        let (kernel, options) = (&signature.name, &Options::default());
        match program.compile(&Compilation { kernel, facts: &facts, options, default_target: Default::default() }) {
            Ok(_) if has_assembly => {}
            Err(refusal) if has_assembly && refusal.to_string().contains("LLVM cannot compile") => {}
            Ok(compiled) => drop(mgpu_sim::Program::parse(&compiled.variant.ptx).map_err(|error| error.to_string())?),
            Err(refusal) => drop(excuse(&refusal, &[LIMITS, HARDWARE, PROVEN].concat())?),
        }
    }
    Ok(true)
}

fn canonical(source: &Source) -> Result<Source, Diagnostics> {
    let context = Context::new();
    let mut module = Module::parse(&context, source)?;
    module.edit(forget_stage);
    let mut passes = PassManager::new(&context, true);
    passes.add_upstream(UpstreamPass::Canonicalize);
    passes.add_upstream(UpstreamPass::Cse);
    passes.run(&mut module)?;
    Ok(Source::new("canonical.mlir", module.print(PrintOptions::default()).into_bytes()))
}

fn excuse(refusal: &Diagnostics, reasons: &[&str]) -> Verdict {
    let message = refusal.0.first().map_or("", |error| &error.message);
    let excused = !message.contains("internal error") && reasons.iter().any(|reason| message.contains(reason));
    if excused { Ok(false) } else { Err(format!("{message}\n{refusal}")) }
}
