use std::cell::RefCell;

use mlir_sys::*;
use rustc_hash::FxHashSet;

use super::{Block, Context, Cx, Op, Value, text};
use crate::{Diagnostic, Diagnostics, Emitter, Function, Severity, Source};

/// A `builtin.module` and all within it.
pub struct Module<'c> {
    pub(super) melior: melior::ir::Module<'c>,
    pub(super) context: &'c Context,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct PrintOptions {
    pub generic: bool,
    pub locations: bool,
    pub local_scope: bool,
}

impl<'c> Module<'c> {
    pub fn empty(context: &'c Context) -> Self {
        Self { melior: melior::ir::Module::new(melior::ir::Location::unknown(&context.melior)), context }
    }

    /// Parses text or bytecode. Only MLIR's own checks are made, not those of the mgpu verifier.
    pub fn parse(context: &'c Context, source: &Source) -> Result<Self, Diagnostics> {
        let bytes = source.screened()?;
        if source.is_bytecode() || may_name_a_struct(bytes) {
            context.retire();
        }
        let mut module = Self::read(context, source, bytes)?;
        let may_have_properties = source.is_bytecode() || has_properties(source.bytes());
        module.edit(|editor| {
            for op in [editor.root()].into_iter().chain(editor.root().descendants()) {
                name_locations(op, source.name());
                if may_have_properties && op.name().starts_with("mgpu.") {
                    adopt_properties(editor, op).map_err(|error| source.refusal(vec![error]))?;
                }
            }
            Ok::<_, Diagnostics>(())
        })?;
        Ok(module)
    }

    /// Gives MLIR `bytes`, which are those of `source` or stand for them.
    pub(super) fn read(context: &'c Context, source: &Source, bytes: &[u8]) -> Result<Self, Diagnostics> {
        // The lexer reads one byte past the end.
        let terminated = [bytes, &[0]].concat();
        let raw = text::to_raw(&terminated[..bytes.len()]);
        let parsed =
            unsafe { melior::ir::Module::from_option_raw(mlirModuleCreateParse(context.melior.to_raw(), raw)) };
        let Some(melior) = parsed else {
            let mut said = context.take_diagnostics();
            if said.is_empty() {
                said.push(Diagnostic::new(Severity::Error, source.locate(0), "this is not MLIR text or bytecode"));
            }
            for error in &mut said {
                // A position in the text that bytecode was turned into means nothing to the user.
                if bytes != source.bytes() && error.location.file == Source::UNNAMED {
                    error.location = source.locate(0);
                }
                crate::verify::explain_parse_error(error, source);
            }
            return Err(source.refusal(said));
        };
        Ok(Self { melior, context })
    }

    pub fn context(&self) -> &'c Context {
        self.context
    }

    /// Reads or changes the module. Erased ops are freed on return, when no handle can be left.
    pub fn edit<R>(&mut self, edit: impl for<'m> FnOnce(&Editor<'m>) -> R) -> R {
        Editor::run(self.melior.as_operation().to_raw(), &self.context.said, edit)
    }

    /// Runs MLIR's own verifier, whose complaints go to the context.
    pub fn satisfies_mlir(&self) -> bool {
        unsafe { mlirOperationVerify(self.melior.as_operation().to_raw()) }
    }

    pub fn print(&self, options: PrintOptions) -> String {
        print(self.melior.as_operation().to_raw(), options, false)
    }

    pub fn bytecode(&self) -> Vec<u8> {
        bytecode(self.melior.as_operation().to_raw())
    }
}

pub(super) fn bytecode(op: MlirOperation) -> Vec<u8> {
    text::collect(|callback, data| unsafe { mlirOperationWriteBytecode(op, callback, data) })
}

pub(super) fn print(op: MlirOperation, options: PrintOptions, skip_regions: bool) -> String {
    let bytes = text::collect(|callback, data| unsafe {
        let flags = mlirOpPrintingFlagsCreate();
        mlirOpPrintingFlagsEnableDebugInfo(flags, options.locations, false);
        if options.generic {
            mlirOpPrintingFlagsPrintGenericOpForm(flags);
        }
        if options.local_scope {
            mlirOpPrintingFlagsUseLocalScope(flags);
        }
        if skip_regions {
            mlirOpPrintingFlagsSkipRegions(flags);
        }
        mlirOperationPrintWithFlags(op, flags, callback, data);
        mlirOpPrintingFlagsDestroy(flags);
    });
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The C API's parser takes no file name, so it leaves positions without one.
fn name_locations(op: Op<'_>, file: &str) {
    if let Some(location) = op.location().named(file) {
        op.set_location(location);
    }
    for argument in op.blocks().into_iter().flat_map(Block::arguments) {
        if let Some(location) = argument.location().named(file) {
            argument.set_argument_location(location);
        }
    }
}

/// `!llvm.struct<"name", ...>` defines that name for the whole context, where a later module may want it for another type.
fn may_name_a_struct(text: &[u8]) -> bool {
    let mut after = text.windows(8).filter_map(|window| window.strip_prefix(b"struct"));
    after.any(|next| next != b"<(" && !next[0].is_ascii_alphanumeric())
}

/// Whether an operand list is followed by `<` anywhere.
pub(super) fn has_properties(text: &[u8]) -> bool {
    text.split(|&b| b == b')').skip(1).any(|rest| matches!(rest.trim_ascii_start().first(), Some(b'<' | b'/')))
}

/// Turns `<{clip}>` into `{clip}`. The C API cannot list an unregistered op's properties, so a misspelt one would
/// pass unseen: they are read from the printed form of a copy that has nothing else.
pub(super) fn adopt_properties<'m>(editor: &Editor<'m>, op: Op<'m>) -> Result<(), Diagnostic> {
    let printed = unsafe {
        let bare = Op::wrap(mlirOperationClone(op.raw));
        bare.discardable_attributes().into_iter().for_each(|(name, _)| bare.remove_attribute(name));
        let printed = print(bare.raw, PrintOptions { generic: true, local_scope: true, locations: false }, true);
        mlirOperationDestroy(bare.raw);
        printed
    };
    let Some(rest) = printed.split_once(')').and_then(|(_, rest)| rest.strip_prefix(" <")) else {
        return Ok(());
    };
    let end = rest.rfind("}> (").or_else(|| rest.rfind("}> :"));
    let properties = end.and_then(|end| op.cx().parse_attribute(&rest[..=end])?.as_dictionary());
    let properties =
        properties.ok_or_else(|| op.error(format!("the properties of `{}` are no dictionary", op.name())))?;
    let emitter = Emitter::before(op);
    let adopted = emitter.like(op).operands(op.operands()).results(op.result_types()).build();
    properties.into_iter().for_each(|(name, attribute)| adopted.set_attribute(name, attribute));
    adopted.regions().into_iter().zip(op.regions()).for_each(|(new, old)| new.take_body(old));
    editor.replace(op, &adopted.results());
    Ok(())
}

/// A module while it is being read or changed.
pub struct Editor<'m> {
    root: Op<'m>,
    erased: RefCell<Vec<Op<'m>>>,
    said: &'m RefCell<Vec<Diagnostic>>,
}

impl<'m> Editor<'m> {
    pub(super) fn run<R>(
        root: MlirOperation,
        said: &RefCell<Vec<Diagnostic>>,
        edit: impl for<'e> FnOnce(&Editor<'e>) -> R,
    ) -> R {
        let editor = Editor { root: Op::wrap(root), erased: RefCell::default(), said };
        let result = edit(&editor);
        editor.free_erased();
        result
    }

    /// The `builtin.module`.
    pub fn root(&self) -> Op<'m> {
        self.root
    }

    pub fn cx(&self) -> Cx<'m> {
        self.root.cx()
    }

    /// A module that holds only `functions`.
    pub fn excerpt(&self, name: &str, functions: &[Function<'m>]) -> Source {
        unsafe {
            let module = mlirModuleCreateEmpty(self.root.location().raw);
            for function in functions {
                mlirBlockAppendOwnedOperation(mlirModuleGetBody(module), mlirOperationClone(function.0.raw));
            }
            let bytes = bytecode(mlirModuleGetOperation(module));
            mlirModuleDestroy(module);
            Source::own_bytecode(name, bytes)
        }
    }

    /// Copies the ops of `other`, a module of the same context, to the end of this one.
    pub fn append(&self, other: &Module<'_>) -> Vec<Op<'m>> {
        let (from, to) = (Op::wrap(other.melior.as_operation().to_raw()), self.root.body());
        assert!(from.cx() == self.cx(), "the modules have different contexts");
        let copy = |op: Op<'_>| unsafe {
            let copy = mlirOperationClone(op.raw);
            mlirBlockAppendOwnedOperation(to.raw, copy);
            Op::wrap(copy)
        };
        from.body().ops().into_iter().map(copy).collect()
    }

    /// Records a warning or a remark.
    pub fn report(&self, diagnostic: Diagnostic) {
        self.said.borrow_mut().push(diagnostic);
    }

    /// Takes `op` out of the module, and drops its uses of other values. By the end of the edit, only erased ops
    /// may use its results.
    pub fn erase(&self, op: Op<'m>) {
        if op.block().is_some() {
            [op].into_iter().chain(op.descendants()).for_each(|op| op.set_operands(&[]));
            unsafe { mlirOperationRemoveFromParent(op.raw) };
            self.erased.borrow_mut().push(op);
        }
    }

    pub fn replace(&self, op: Op<'m>, results: &[Value<'m>]) {
        assert_eq!(op.result_count(), results.len(), "replacing `{}`", op.name());
        op.results().into_iter().zip(results).for_each(|(old, &new)| old.replace_uses_with(new));
        self.erase(op);
    }

    fn free_erased(&self) {
        let erased = self.erased.take();
        let within: FxHashSet<_> = erased.iter().flat_map(|&op| [op].into_iter().chain(op.descendants())).collect();
        within.iter().for_each(|op| op.set_operands(&[]));
        for op in within {
            let mut values = op.results().into_iter().chain(op.blocks().into_iter().flat_map(Block::arguments));
            // Leaks the erased ops, which is safe, where freeing them would not be.
            assert!(!values.any(Value::is_used), "`{}` was erased while in use", op.name());
        }
        erased.into_iter().for_each(|op| unsafe { mlirOperationDestroy(op.raw) });
    }
}
