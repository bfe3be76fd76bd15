//! A checked source file, from which variants of its kernels are compiled.

use mgpu_artifact::{ArrayParam, Choice, Facts, Param, Plan, SharedBuffer, Signature, SourceLocation, Variant};
use mgpu_dialect::{
    Diagnostic, Diagnostics, Function, Phase, Semantics, Severity, Source, Stage,
    attributes::Syntax,
    bug,
    ir::{Context, Editor, Module, PassManager, PrintOptions, fork, on_deep_stack},
    ops::{Kind, Upstream},
};
use mgpu_layout::Target;
use rustc_hash::FxHashMap;

use super::{Driver, Options, Request, Step, import_and_verify, shape_blocks, specialise};
use crate::{
    analysis::{argument_effects, place, shared_buffers},
    nvvm::{lanes_to_nvvm::LaunchInfo, ptx},
    place::insert_waits,
    select::{expand_rings, merge_indexers, separate_trips},
};

/// All that decides a variant, besides the source.
#[derive(Hash)]
pub struct Compilation<'a> {
    pub kernel: &'a str,
    /// Facts that assume nothing leave the kernel's own in force.
    pub facts: &'a Facts,
    pub options: &'a Options,
    /// For a kernel without an `mgpu.target`, unless the options name one.
    pub default_target: Target,
}

impl Compilation<'_> {
    /// For a reproducer. The facts are written as the attribute that makes `mgpu compile --general` assume them.
    fn settings(&self) -> String {
        let Self { kernel, facts, options, default_target } = self;
        let facts = Module::empty(&Context::new()).edit(|editor| facts.to_attribute(editor.cx()).to_string());
        format!("kernel: {kernel:?}\n{} = {facts}\n{options:?}\ndefault target: {default_target}", Function::FACTS)
    }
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

/// What a variant's shared memory holds, its plan, and whether it waits for the previous kernel.
type Chosen = (Vec<SharedBuffer>, Plan, bool);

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
            let is_plain = module.edit(|editor| Function::all(editor).len() == editor.root().body().ops().len());
            Phase::Parsing.time(|| module.edit(import_and_verify))?;
            if module.edit(|editor| Function::kernels(editor).is_empty()) {
                let error = about_file(&source, "there is no kernel");
                return Err(error.help("a kernel is a public `func.func` with `mgpu.semantics`, or a `gpu.func` that is marked `kernel`").into());
            }
            let units = module.edit(|editor| units(editor, &source, is_plain));
            // What comes after these depends on the facts and options of a compilation.
            run(&mut module, Driver::default().plan(Request::of(&separate_trips::PASS)))?;
            let signatures = module.edit(|editor| Function::kernels(editor).into_iter().map(signature).collect());
            // The module is not kept: merging only shows the accesses that are out of bounds whatever the facts are.
            let mut manager = PassManager::new(context, false);
            manager.add(&expand_rings::PLANNED);
            manager.add(&merge_indexers::PASS);
            Phase::Passes.time(|| manager.run(&mut module))?;
            Ok((signatures, units))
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

    pub fn compile(&self, compilation: &Compilation<'_>) -> Result<Compiled, Diagnostics> {
        let (variant, mut remarks) = in_context(
            &self.source,
            || compilation.settings(),
            |context| {
                let (mut module, target, (shared_buffers, plan, awaits)) =
                    self.lower(context, compilation, Stage::Nvvm)?;
                let entry = module.edit(LaunchInfo::read).expect("the pipeline ends in an entry");
                let ptx =
                    Phase::Llvm.time(|| ptx::generate(&mut module, target, self.has_assembly(compilation.kernel)))?;
                let mut variant =
                    Variant::new(compilation.facts.clone(), target.limits().architecture.into(), entry.name, ptx);
                variant.geometry = Some(entry.geometry);
                variant.shared_bytes = entry.shared_bytes;
                variant.resident_blocks = entry.resident_blocks;
                variant.fault_sites = entry.fault_sites;
                variant.tensor_maps = entry.tensor_maps;
                variant.ranges = entry.ranges;
                variant.shared_buffers = shared_buffers;
                (variant.plan, variant.awaits_previous_kernel) = (plan, awaits);
                Ok(variant)
            },
        )?;
        remarks.retain(|remark| !self.warnings.contains(remark));
        Ok(Compiled { variant, remarks })
    }

    /// What [`Self::compile`] has at `stage`, as text.
    pub fn emit(&self, compilation: &Compilation<'_>, stage: Stage) -> Result<String, Diagnostics> {
        let (text, _) = in_context(
            &self.source,
            || compilation.settings(),
            |context| {
                let (mut module, target, _) = self.lower(context, compilation, stage)?;
                match stage {
                    Stage::Llvm => {
                        Phase::Llvm.time(|| ptx::llvm_text(&mut module, target, self.has_assembly(compilation.kernel)))
                    }
                    _ => Ok(module.print(PrintOptions::default())),
                }
            },
        )?;
        Ok(text)
    }

    /// Whether the user wrote assembly, or `llvm` or `nvvm` ops, in `kernel` or its helpers.
    pub fn has_assembly(&self, kernel: &str) -> bool {
        self.units.get(kernel).is_some_and(|unit| unit.has_assembly)
    }

    /// The error for a bug of ours that showed after a kernel was compiled. It writes a reproducer.
    pub fn bug(&self, compilation: &Compilation<'_>, at: SourceLocation, cause: &str) -> Diagnostics {
        let mut errors = vec![bug::error(at, cause)];
        bug::attach_reproducer(&mut errors, &self.source, || compilation.settings());
        Diagnostics(errors)
    }

    /// A module that holds `kernel` alone, at `stage`; the target that it is for; and what was chosen for it.
    fn lower<'c>(
        &self,
        context: &'c Context,
        compilation: &Compilation<'_>,
        stage: Stage,
    ) -> Result<(Module<'c>, Target, Chosen), Diagnostics> {
        let &Compilation { kernel, facts, options, default_target } = compilation;
        let names = || self.signatures.iter().map(|signature| signature.name.as_str());
        let Some(unit) = self.units.get(kernel) else {
            let error = about_file(&self.source, format!("there is no kernel named `{kernel}`"));
            return Err(error.suggest(kernel, names()).into());
        };
        let mut module = Phase::Parsing.time(|| Module::parse(context, &unit.source))?;
        module.edit(|editor| shape_blocks(editor, options))?;
        module.edit(|editor| specialise(editor, facts, options, default_target));
        let target = module.edit(|editor| Function::kernels(editor)[0].target());
        let is_open = module.edit(|editor| !Function::kernels(editor)[0].0.has(Function::PLANNED));
        let mut driver = Driver::default();
        if is_open && stage >= Stage::Placed {
            run(&mut module, driver.plan(Request::of(&insert_waits::PASS)))?;
            if let Some(plan) = module.edit(smaller_plan) {
                context.take_diagnostics();
                let options = &options.clone().with_plan(plan.or(&options.plan));
                return self.lower(context, &Compilation { options, ..*compilation }, stage);
            }
        }
        run(&mut module, driver.plan_stage(stage.min(Stage::Placed)))?;
        let chosen = module.edit(|editor| {
            let kernel = Function::kernels(editor)[0];
            let awaits =
                kernel.0.descendants().into_iter().any(|op| matches!(Kind::of(op), Kind::AwaitPreviousKernel(_)));
            (shared_buffers(kernel), kernel.plan(), awaits)
        });
        run(&mut module, driver.plan_stage(stage))?;
        Ok((module, target, chosen))
    }
}

/// The plan only estimates the buffers that later passes add. Where those do not fit, this has a stage less, or else a
/// warpgroup less.
fn smaller_plan(editor: &Editor<'_>) -> Option<Plan> {
    let kernel = Function::kernels(editor)[0];
    let smaller = |choice| Plan::default().with(choice, kernel.plan().get(choice)?.checked_sub(1)?).ok();
    let plan = smaller(Choice::Stages).or_else(|| smaller(Choice::Warpgroups))?;
    (place(kernel).bytes > kernel.target().limits().shared_bytes).then_some(plan)
}

fn about_file(source: &Source, message: impl Into<String>) -> Diagnostic {
    Diagnostic::new(Severity::Error, source.locate(0), message)
}

/// `is_plain` says that `whole` holds nothing but functions, so that its kernels are found before any import.
fn units(editor: &Editor<'_>, whole: &Source, is_plain: bool) -> FxHashMap<String, Unit> {
    let (kernels, by_name) = (Function::kernels(editor), Function::by_name(editor));
    let unit = |kernel| {
        let functions = Function::with_callees(vec![kernel], &by_name);
        let mut ops = functions.iter().flat_map(|function| function.0.descendants());
        let has_assembly = ops.any(|op| matches!(Kind::of(op), Kind::Upstream(Upstream::Assembly | Upstream::Llvm)));
        let source =
            if kernels.len() > 1 || !is_plain { editor.excerpt(whole.name(), &functions) } else { whole.clone() };
        Unit { source, has_assembly }
    };
    kernels.iter().map(|&kernel| (kernel.name(), unit(kernel))).collect()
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

fn run(module: &mut Module<'_>, steps: Vec<&'static Step>) -> Result<(), Diagnostics> {
    let mut manager = PassManager::new(module.context(), false);
    steps.into_iter().for_each(|step| step.add_to(&mut manager, cfg!(debug_assertions)));
    Phase::Passes.time(|| manager.run(module))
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
    let is_block = kernel.semantics() == Semantics::Block;
    let threads = if is_block || kernel.block().is_none() { 0 } else { kernel.threads() as u32 };
    let mut signature = Signature::new(kernel.name(), kernel.0.source_location(), params.collect(), threads);
    if !kernel.is_persistent() {
        signature.cluster = kernel.cluster().map(|blocks| blocks as u32);
    }
    let holds = |test: fn(Kind<'_>) -> bool| kernel.0.descendants().into_iter().map(Kind::of).any(test);
    signature.early_launch = holds(|kind| matches!(kind, Kind::AwaitPreviousKernel(_)));
    signature.grid_facts = is_block && holds(|kind| matches!(kind, Kind::Upstream(Upstream::Contract) | Kind::Sort(_)));
    signature.required = kernel.facts();
    signature.pinned = kernel.pins();
    signature
}
