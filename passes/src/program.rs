//! A checked source file, from which variants of its kernels are compiled.

use mgpu_artifact::{ArrayParam, Facts, Param, SharedBuffer, Signature, Variant};
use mgpu_dialect::{
    Diagnostic, Diagnostics, Function, Phase, Severity, Source,
    attributes::Syntax,
    bug,
    ir::{Context, Editor, Module, Pass, PassManager, PrintOptions, fork, on_deep_stack},
    ops::{AwaitPreviousKernel, Kind, Upstream},
};
use mgpu_layout::Target;
use rustc_hash::FxHashMap;

use crate::{
    allocate_shared,
    analysis::argument_effects,
    insert_barriers,
    lanes_to_nvvm::{self, Entry},
    names, pipeline, ptx,
};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Options {
    pub target: Target,
    /// Without this, a kernel that has an `mgpu.target` keeps it.
    pub target_is_forced: bool,
    /// Without them, every access that has no `fill` or `clip` is taken to be inside.
    pub bounds_checks: bool,
    /// Without this, a layout conversion that no `mgpu.pin` asks for is refused.
    pub allow_conversions: bool,
    /// Without this, a copy that the copy engine cannot make is refused.
    pub allow_copy_fallback: bool,
    /// Whether the kernel records the times of its ranges.
    pub profile: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            target: Target::default(),
            target_is_forced: false,
            bounds_checks: true,
            allow_conversions: true,
            allow_copy_fallback: true,
            profile: false,
        }
    }
}

/// A point on the way to PTX.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[warn(missing_docs)]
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

/// It holds no MLIR state: each compilation has a context to itself, so several may run at once.
#[derive(Clone, Debug)]
pub struct Program {
    source: Source,
    signatures: Vec<Signature>,
    units: FxHashMap<String, Unit>,
    warnings: Vec<Diagnostic>,
}

/// A kernel with its helpers.
#[derive(Clone, Debug)]
struct Unit {
    /// Of several kernels, each is kept apart, so that compiling one does not read them all.
    source: Source,
    has_assembly: bool,
}

impl Program {
    /// Parses and verifies, and refuses what no variant could compile.
    pub fn new(source: Source) -> Result<Self, Diagnostics> {
        let ((signatures, units), mut warnings) = in_context(&source, String::new, |context| {
            let mut module = Phase::Parsing.time(|| Module::parse(context, &source))?;
            Phase::Parsing.time(|| module.edit(crate::admit))?;
            if module.edit(|editor| Function::kernels(editor).is_empty()) {
                let error = about_file(&source, "there is no kernel");
                return Err(error.help("a kernel is a public `func.func` with `mgpu.semantics`").into());
            }
            let units = module.edit(|editor| units(editor, &source));
            run(&mut module, pipeline::FRONT.iter().copied())?;
            Ok((module.edit(|editor| Function::kernels(editor).into_iter().map(signature).collect()), units))
        })?;
        warnings.retain(|diagnostic| diagnostic.severity == Severity::Warning);
        Ok(Self { source, signatures, units, warnings })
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
        let (variant, mut remarks) = in_context(
            &self.source,
            || settings(kernel, facts, options),
            |context| {
                let (mut module, target, shared_buffers) = self.lower(context, kernel, facts, options)?;
                let entry = module.edit(Entry::read).expect("the pipeline ends in an entry");
                let ptx = Phase::Llvm.time(|| ptx::generate(&mut module, target, self.has_assembly(kernel)))?;
                let mut variant = Variant::new(facts.clone(), target.to_string(), entry.name, ptx);
                variant.shared_bytes = entry.shared_bytes;
                variant.resident_blocks = entry.resident_blocks;
                variant.fault_sites = entry.fault_sites;
                variant.tensor_maps = entry.tensor_maps;
                variant.ranges = entry.ranges;
                variant.shared_buffers = shared_buffers;
                Ok(variant)
            },
        )?;
        remarks.retain(|remark| !self.warnings.contains(remark));
        Ok(Compiled { variant, remarks })
    }

    /// What [`Self::compile`] has at `stage`, as text.
    pub fn emit(&self, kernel: &str, facts: &Facts, options: &Options, stage: Stage) -> Result<String, Diagnostics> {
        let (text, _) = in_context(
            &self.source,
            || settings(kernel, facts, options),
            |context| {
                let (mut module, target, _) = self.lower(context, kernel, facts, options)?;
                match stage {
                    Stage::Nvvm => Ok(module.print(PrintOptions::default())),
                    Stage::Llvm => Phase::Llvm.time(|| ptx::llvm_text(&mut module, target, self.has_assembly(kernel))),
                }
            },
        )?;
        Ok(text)
    }

    /// Whether the user wrote assembly, or `llvm` or `nvvm` ops, in `kernel` or its helpers.
    pub fn has_assembly(&self, kernel: &str) -> bool {
        self.units.get(kernel).is_some_and(|unit| unit.has_assembly)
    }

    /// The error for a bug of ours that showed after `kernel` was compiled. It writes a reproducer.
    pub fn bug(&self, kernel: &Signature, facts: &Facts, options: &Options, cause: &str) -> Diagnostics {
        let mut errors = vec![bug::error(kernel.location.clone(), cause)];
        bug::attach_reproducer(&mut errors, &self.source, || settings(&kernel.name, facts, options));
        Diagnostics(errors)
    }

    /// A module that holds `kernel` alone, in NVVM; the target that it is for; and what its shared memory holds.
    fn lower<'c>(
        &self,
        context: &'c Context,
        kernel: &str,
        facts: &Facts,
        options: &Options,
    ) -> Result<(Module<'c>, Target, Vec<SharedBuffer>), Diagnostics> {
        let names = || self.signatures.iter().map(|signature| signature.name.as_str());
        let Some(unit) = self.units.get(kernel) else {
            let error = about_file(&self.source, format!("there is no kernel named `{kernel}`"));
            return Err(error.suggest(kernel, names()).into());
        };
        let mut module = Phase::Parsing.time(|| Module::parse(context, &unit.source))?;
        module.edit(|editor| specialise(editor, facts, options));
        let target = module.edit(|editor| Function::kernels(editor)[0].target());
        // The lowering inserts the barriers itself.
        let mut passes = pipeline::passes().filter(|&pass| !std::ptr::eq(pass, &insert_barriers::PASS));
        let before = passes.by_ref().take_while(|&pass| !std::ptr::eq(pass, &allocate_shared::PASS));
        run(&mut module, before.chain([&allocate_shared::PASS]))?;
        let shared_buffers = module.edit(|editor| names::shared_buffers(Function::kernels(editor)[0]));
        run(&mut module, passes)?;
        Ok((module, target, shared_buffers))
    }
}

fn about_file(source: &Source, message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Severity::Error, source.locate(0), message)
}

fn units(editor: &Editor<'_>, whole: &Source) -> FxHashMap<String, Unit> {
    let (kernels, by_name) = (Function::kernels(editor), Function::by_name(editor));
    let unit = |kernel| {
        let functions = Function::with_callees(vec![kernel], &by_name);
        let mut ops = functions.iter().flat_map(|function| function.0.descendants());
        let has_assembly = ops.any(|op| matches!(Kind::of(op), Kind::Upstream(Upstream::Assembly | Upstream::Llvm)));
        let source = if kernels.len() > 1 { editor.excerpt(whole.name(), &functions) } else { whole.clone() };
        Unit { source, has_assembly }
    };
    kernels.iter().map(|&kernel| (kernel.name(), unit(kernel))).collect()
}

/// For a reproducer. The facts are written as the attribute that makes `mgpu compile --general` assume them.
fn settings(kernel: &str, facts: &Facts, options: &Options) -> String {
    let facts = Module::empty(&Context::new()).edit(|editor| facts.to_attribute(editor.cx()).to_string());
    format!("kernel: {kernel:?}\n{} = {facts}\n{options:?}", Function::FACTS)
}

/// Runs `work` on a deep stack, and gives its result with all that was said on the way.
fn in_context<T: Send>(
    source: &Source,
    settings: impl FnOnce() -> String,
    work: impl FnOnce(&Context) -> Result<T, Diagnostics> + Send,
) -> Result<(T, Vec<Diagnostic>), Diagnostics> {
    let _hold = fork::hold();
    let outcome =
        on_deep_stack(|| Context::lend(Phase::Parsing, |context| (work(context), context.take_diagnostics())));
    let (result, mut said) = outcome
        .map_err(|error| error.at(source.locate(0)))?
        .unwrap_or_else(|panic| (Err(bug::error(source.locate(0), panic).into()), Vec::new()));
    let value = result.map_err(|Diagnostics(errors)| said.extend(errors));
    source.annotate(&mut said);
    match value {
        Ok(value) => Ok((value, said)),
        Err(()) => {
            said.retain(|diagnostic| diagnostic.severity != Severity::Remark);
            said.sort_by_key(|diagnostic| diagnostic.severity);
            bug::attach_reproducer(&mut said, source, settings);
            Err(Diagnostics(said))
        }
    }
}

fn run(module: &mut Module<'_>, passes: impl Iterator<Item = &'static Pass>) -> Result<(), Diagnostics> {
    let mut manager = PassManager::new(module.context(), false);
    for pass in passes {
        // LLVM must not get invalid IR, so the last pass is checked in every build.
        manager.add_checked(pass, cfg!(debug_assertions) || std::ptr::eq(pass, &lanes_to_nvvm::PASS));
    }
    Phase::Passes.time(|| manager.run(module))
}

/// Tells the passes what they may assume of the kernel.
pub fn specialise(editor: &Editor<'_>, facts: &Facts, options: &Options) {
    let cx = editor.cx();
    for kernel in Function::kernels(editor) {
        if *facts != Facts::default() {
            kernel.0.set_attribute(Function::FACTS, facts.to_attribute(cx));
        }
        if options.target_is_forced || !kernel.0.has(Function::TARGET) {
            kernel.0.set_attribute(Function::TARGET, cx.string(options.target.limits().name));
        }
        if !options.bounds_checks {
            kernel.0.set_attribute(Function::NO_BOUNDS_CHECKS, cx.unit());
        }
        if !options.allow_copy_fallback {
            kernel.0.set_attribute(Function::NO_COPY_FALLBACK, cx.unit());
        }
        if options.profile {
            kernel.0.set_attribute(Function::PROFILE, cx.unit());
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
        Some(ty) => {
            let mut array = ArrayParam::new(ty.element, ty.extents, ty.strides);
            (array.offset, array.row_major) = (ty.offset, ty.row_major);
            (array.read, array.written) = (effect.reads, effect.writes);
            Param::Array(array)
        }
    });
    let mut signature =
        Signature::new(kernel.name(), kernel.0.source_location(), params.collect(), kernel.threads() as u32);
    signature.cluster = kernel.cluster().map(|blocks| blocks as u32);
    signature.early_launch = kernel.0.descendants().into_iter().any(|op| AwaitPreviousKernel::of(op).is_some());
    signature.required = kernel.facts();
    signature
}
