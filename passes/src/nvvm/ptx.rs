//! From a lowered module to PTX.

use mgpu_dialect::{
    Diagnostic, Diagnostics, Function, Severity, SourceLocation, bug,
    ir::{LlvmModule, Module, NoThread, Op, PassManager, UpstreamPass},
};
use mgpu_layout::Target;

/// ptxas does the real optimisation. These three save the code generator about the time that they take, while
/// `default<O2>` nearly doubles LLVM's time for the same number of machine instructions.
const LLVM_PASSES: &str = "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg)";
/// Tiles are unrolled already. Code of single threads has loops over elements, arrays that only unrolling keeps in
/// registers, and sums that it stores in each trip.
const UNROLLING_PASSES: &str = "function(early-cse,instcombine<no-verify-fixpoint>,simplifycfg,sroa,\
    loop-mssa(licm<no-allowspeculation>),loop-unroll<O3>,sroa,early-cse,dse,instcombine<no-verify-fixpoint>,simplifycfg)";

fn llvm_passes(module: &mut Module<'_>) -> &'static str {
    let has_block = module.edit(|editor| editor.root().body().ops().into_iter().any(|op| op.has(Function::BLOCK)));
    if has_block { UNROLLING_PASSES } else { LLVM_PASSES }
}

/// The LLVM IR that the code generator would get. `has_assembly` says whether the user wrote any of it.
pub(crate) fn llvm_text(module: &mut Module<'_>, target: Target, has_assembly: bool) -> Result<String, Diagnostics> {
    let llvm = translate(module, target).map_err(|errors| blame(errors, has_assembly))?;
    explain(llvm.into_text(llvm_passes(module)), module, has_assembly)
}

pub(crate) fn generate(module: &mut Module<'_>, target: Target, has_assembly: bool) -> Result<String, Diagnostics> {
    let llvm = translate(module, target).map_err(|errors| blame(errors, has_assembly))?;
    let _span = tracing::debug_span!("generate_ptx").entered();
    explain(llvm.into_ptx(llvm_passes(module)), module, has_assembly)
}

fn explain(
    outcome: Result<Result<String, String>, NoThread>,
    module: &mut Module<'_>,
    has_assembly: bool,
) -> Result<String, Diagnostics> {
    let kernel = module.edit(|editor| editor.root().body().last_op().unwrap_or(editor.root()).source_location());
    outcome.map_err(|error| error.at(kernel.clone()))?.map_err(|message| blame(refusal(kernel, &message), has_assembly))
}

/// Without the user's assembly, all that LLVM refuses is ours.
fn blame(Diagnostics(said): Diagnostics, has_assembly: bool) -> Diagnostics {
    let is_ours = |said: &Diagnostic| !has_assembly && said.severity == Severity::Error;
    Diagnostics(
        said.into_iter().map(|said| if is_ours(&said) { bug::adopt(said, "the lowering") } else { said }).collect(),
    )
}

fn translate(module: &mut Module<'_>, target: Target) -> Result<LlvmModule, Diagnostics> {
    let _span = tracing::debug_span!("translate_to_llvm").entered();
    if module.edit(|editor| editor.root().descendants().into_iter().any(may_lack_an_intrinsic)) {
        let mut manager = PassManager::new(module.context(), false);
        manager.add_upstream(UpstreamPass::NvvmToAssembly);
        manager.run(module)?;
    }
    LlvmModule::translate(module, target)
}

/// Most kernels have only the `nvvm` ops that the lowering itself emits, and are spared a pass.
fn may_lack_an_intrinsic(op: Op<'_>) -> bool {
    op.name().strip_prefix("nvvm.").is_some_and(|name| {
        !name.starts_with("read.ptx.sreg.") && !matches!(name, "barrier" | "barrier0" | "shfl.sync" | "redux.sync")
    })
}

fn refusal(kernel: SourceLocation, message: &str) -> Diagnostics {
    let message = format!("LLVM cannot compile this kernel: {}", message.lines().next().unwrap_or_default());
    let help = "check that its inline assembly is well formed, and that the target has each of its `nvvm` ops";
    Diagnostic::new(Severity::Error, kernel, message).help(help).into()
}
