use std::{cell::RefCell, rc::Rc};

use mlir_sys::*;

use super::{Location, text};
use crate::{Diagnostic, Severity};

/// An MLIR context with the dialects that mgpu accepts and emits. It collects every diagnostic.
pub struct Context {
    pub(super) melior: melior::Context,
    pub(super) said: Rc<RefCell<Vec<Diagnostic>>>,
}

impl Default for Context {
    fn default() -> Self {
        Self::new()
    }
}

impl Context {
    pub fn new() -> Self {
        let melior = melior::Context::new_with_threading(false);
        prepare(&melior);
        let said = Rc::new(RefCell::new(Vec::new()));
        let sink = Rc::clone(&said);
        melior.attach_diagnostic_handler(move |diagnostic| {
            sink.borrow_mut().push(convert(&diagnostic));
            true
        });
        Self { melior, said }
    }

    /// Takes all that MLIR and the passes have said since the last call.
    pub fn take_diagnostics(&self) -> Vec<Diagnostic> {
        self.said.take()
    }
}

/// Lets a context hold the ops that mgpu accepts and emits.
pub fn prepare(context: &melior::Context) {
    context.set_allow_unregistered_dialects(true);
    let dialects: [unsafe extern "C" fn() -> MlirDialectHandle; _] = [
        mlirGetDialectHandle__arith__,
        mlirGetDialectHandle__cf__,
        mlirGetDialectHandle__func__,
        mlirGetDialectHandle__gpu__,
        mlirGetDialectHandle__llvm__,
        mlirGetDialectHandle__math__,
        mlirGetDialectHandle__memref__,
        mlirGetDialectHandle__nvvm__,
        mlirGetDialectHandle__scf__,
        mlirGetDialectHandle__ub__,
        mlirGetDialectHandle__vector__,
    ];
    for dialect in dialects {
        unsafe { mlirDialectHandleLoadDialect(dialect(), context.to_raw()) };
    }
    // Few inputs have it, so it is loaded when the parser first meets it.
    unsafe { mlirDialectHandleRegisterDialect(mlirGetDialectHandle__affine__(), context.to_raw()) };
}

pub(super) fn convert(diagnostic: &melior::diagnostic::Diagnostic<'_>) -> Diagnostic {
    use melior::diagnostic::DiagnosticSeverity as Mlir;
    let severity = match diagnostic.severity() {
        Mlir::Error => Severity::Error,
        Mlir::Warning => Severity::Warning,
        Mlir::Remark => Severity::Remark,
        Mlir::Note => Severity::Note,
    };
    // melior gives no raw handle, and its `Display` fails on text that is not UTF-8: keep what it could write.
    let mut message = String::new();
    let _ = std::fmt::write(&mut message, format_args!("{diagnostic}"));
    let mut converted = Diagnostic::new(severity, Location::wrap(diagnostic.location().to_raw()).resolve(), message);
    let notes = (0..diagnostic.note_count()).filter_map(|i| diagnostic.note(i).ok());
    converted.notes =
        notes.map(|note| convert(&note)).filter(|note| !note.message.starts_with("see current operation")).collect();
    converted
}

handle! {
    /// The context of a module that is being read or edited: the maker of types, attributes and locations.
    Cx(MlirContext)
}

impl Cx<'_> {
    pub fn is_registered(self, op_name: &str) -> bool {
        unsafe { mlirContextIsRegisteredOperation(self.raw, text::to_raw(op_name.as_bytes())) }
    }
}
