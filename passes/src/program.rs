//! A checked source file, from which variants of its kernels are compiled.

use mgpu_artifact::{ArrayParam, Facts, Param, Signature, Variant};
use mgpu_dialect::{
    Diagnostic, Diagnostics, Function, Severity, Source,
    attributes::Syntax,
    ir::{Context, Editor, Module, Pass, PassManager, PrintOptions},
    ops::AwaitPreviousKernel,
};
use mgpu_layout::Target;

use crate::{analysis::argument_effects, lanes_to_nvvm::Entry, pipeline, ptx};

/// MLIR and the passes recurse once for each level of nesting. Only the pages that are touched cost anything.
const STACK_BYTES: usize = 256 << 20;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    pub target: Target,
    /// Without them, every access that has no `fill` or `clip` is taken to be inside.
    pub bounds_checks: bool,
    /// Without this, a layout conversion that no `mgpu.pin` asks for is refused.
    pub allow_conversions: bool,
    /// Without this, a copy that the copy engine cannot make is refused.
    pub allow_copy_fallback: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self { target: Target::default(), bounds_checks: true, allow_conversions: true, allow_copy_fallback: true }
    }
}

/// A point on the way to PTX.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    /// MLIR in the `llvm` and `nvvm` dialects.
    Nvvm,
    /// LLVM IR, as the code generator gets it.
    Llvm,
}

#[derive(Clone, Debug)]
pub struct Compiled {
    pub variant: Variant,
    /// The slow paths that were taken, and any warning that [`Program::warnings`] lacks.
    pub remarks: Vec<Diagnostic>,
}

/// It holds no MLIR state: each compilation has a context of its own, so several may run at once.
#[derive(Clone, Debug)]
pub struct Program {
    source: Source,
    signatures: Vec<Signature>,
    warnings: Vec<Diagnostic>,
}

impl Program {
    /// Parses and verifies, and refuses what no variant could compile.
    pub fn new(source: Source) -> Result<Self, Diagnostics> {
        let (signatures, mut warnings) = in_fresh_context(&source, |context| {
            let mut module = Module::parse(context, &source)?;
            module.edit(mgpu_dialect::verify)?;
            if module.edit(|editor| Function::kernels(editor).is_empty()) {
                let error = about_file(&source, "there is no kernel");
                return Err(error.help("a kernel is a public `func.func` with `mgpu.semantics`").into());
            }
            run(&mut module, pipeline::FRONT.iter().copied())?;
            Ok(module.edit(|editor| Function::kernels(editor).into_iter().map(signature).collect()))
        })?;
        warnings.retain(|diagnostic| diagnostic.severity == Severity::Warning);
        Ok(Self { source, signatures, warnings })
    }

    pub fn source(&self) -> &Source {
        &self.source
    }

    pub fn signatures(&self) -> &[Signature] {
        &self.signatures
    }

    pub fn warnings(&self) -> &[Diagnostic] {
        &self.warnings
    }

    /// The variant that assumes `facts`. Facts that assume nothing leave the kernel's own in force.
    pub fn compile(&self, kernel: &str, facts: &Facts, options: &Options) -> Result<Compiled, Diagnostics> {
        let (variant, mut remarks) = in_fresh_context(&self.source, |context| {
            let mut module = self.lower(context, kernel, facts, options)?;
            let entry = module.edit(Entry::read).expect("the pipeline ends in an entry");
            Ok(Variant {
                facts: facts.clone(),
                target: options.target.to_string(),
                entry: entry.name,
                ptx: ptx::generate(&mut module, options.target)?,
                shared_bytes: entry.shared_bytes,
                fault_sites: entry.fault_sites,
                tensor_maps: entry.tensor_maps,
            })
        })?;
        remarks.retain(|remark| !self.warnings.contains(remark));
        Ok(Compiled { variant, remarks })
    }

    /// What [`Self::compile`] has at `stage`, as text.
    pub fn emit(&self, kernel: &str, facts: &Facts, options: &Options, stage: Stage) -> Result<String, Diagnostics> {
        let (text, _) = in_fresh_context(&self.source, |context| {
            let mut module = self.lower(context, kernel, facts, options)?;
            match stage {
                Stage::Nvvm => Ok(module.print(PrintOptions::default())),
                Stage::Llvm => ptx::llvm_text(&mut module, options.target),
            }
        })?;
        Ok(text)
    }

    /// A module that holds `kernel` alone, in NVVM.
    fn lower<'c>(
        &self,
        context: &'c Context,
        kernel: &str,
        facts: &Facts,
        options: &Options,
    ) -> Result<Module<'c>, Diagnostics> {
        let names = || self.signatures.iter().map(|signature| signature.name.as_str());
        if !names().any(|name| name == kernel) {
            let error = about_file(&self.source, format!("there is no kernel named `{kernel}`"));
            return Err(error.suggest(kernel, names()).into());
        }
        let mut module = Module::parse(context, &self.source)?;
        module.edit(|editor| specialise(editor, kernel, facts, options));
        run(&mut module, pipeline::passes())?;
        Ok(module)
    }
}

fn about_file(source: &Source, message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Severity::Error, source.locate(0), message)
}

/// Runs `work` on a deep stack, and gives its result with all that was said on the way.
fn in_fresh_context<T: Send>(
    source: &Source,
    work: impl FnOnce(&Context) -> Result<T, Diagnostics> + Send,
) -> Result<(T, Vec<Diagnostic>), Diagnostics> {
    let (subscriber, span) = (tracing::dispatcher::get_default(Clone::clone), tracing::Span::current());
    let guarded = || {
        let (_subscriber, _span) = (tracing::dispatcher::set_default(&subscriber), span.enter());
        let context = Context::new();
        (work(&context), context.take_diagnostics())
    };
    let outcome = std::thread::scope(|scope| {
        let thread = std::thread::Builder::new().name("mgpu-compile".into()).stack_size(STACK_BYTES);
        let thread = thread.spawn_scoped(scope, guarded);
        thread
            .map_err(|error| about_file(source, format!("cannot start the compiler's thread: {error}")))?
            .join()
            .map_err(|panic| {
                let cause = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref().copied());
                about_file(source, format!("internal error: {}", cause.unwrap_or("unknown cause")))
                    .help("this is a bug in mgpu, not in your kernel")
            })
    });
    let (result, mut said) = outcome.unwrap_or_else(|error| (Err(error.into()), Vec::new()));
    let value = result.map_err(|Diagnostics(errors)| said.extend(errors));
    source.annotate(&mut said);
    match value {
        Ok(value) => Ok((value, said)),
        Err(()) => {
            said.retain(|diagnostic| diagnostic.severity != Severity::Remark);
            said.sort_by_key(|diagnostic| diagnostic.severity);
            Err(Diagnostics(said))
        }
    }
}

fn run(module: &mut Module<'_>, passes: impl Iterator<Item = &'static Pass>) -> Result<(), Diagnostics> {
    let mut manager = PassManager::new(module.context(), cfg!(debug_assertions));
    passes.for_each(|pass| manager.add(pass));
    manager.run(module)
}

/// Drops the other kernels, and tells the passes what they may assume of this one.
fn specialise(editor: &Editor<'_>, name: &str, facts: &Facts, options: &Options) {
    let cx = editor.cx();
    for kernel in Function::kernels(editor) {
        if kernel.name() != name {
            editor.erase(kernel.0);
            continue;
        }
        if *facts != Facts::default() {
            kernel.0.set_attribute(Function::FACTS, facts.to_attribute(cx));
        }
        kernel.0.set_attribute(Function::TARGET, cx.string(options.target.limits().name));
        if !options.bounds_checks {
            kernel.0.set_attribute(Function::NO_BOUNDS_CHECKS, cx.unit());
        }
        if !options.allow_copy_fallback {
            kernel.0.set_attribute(Function::NO_COPY_FALLBACK, cx.unit());
        }
        if !options.allow_conversions {
            kernel.0.set_attribute(Function::NO_CONVERSIONS, cx.unit());
        }
    }
}

fn signature(kernel: Function<'_>) -> Signature {
    let arguments = kernel.body().arguments().into_iter().zip(argument_effects(kernel));
    let params = arguments.map(|(argument, effect)| match argument.ty().as_ref() {
        None => Param::Scalar(argument.element()),
        Some(ty) => Param::Array(ArrayParam {
            element: ty.element,
            extents: ty.extents,
            strides: ty.strides,
            offset: ty.offset,
            row_major: ty.row_major,
            read: effect.reads,
            written: effect.writes,
        }),
    });
    Signature {
        name: kernel.name(),
        location: kernel.0.source_location(),
        params: params.collect(),
        threads: kernel.threads() as u32,
        cluster: kernel.cluster().map(|blocks| blocks as u32),
        early_launch: kernel.0.descendants().into_iter().any(|op| AwaitPreviousKernel::of(op).is_some()),
        required: kernel.facts(),
    }
}
