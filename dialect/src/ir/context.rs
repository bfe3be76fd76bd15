use std::{
    cell::{Cell, RefCell},
    rc::Rc,
    sync::{Mutex, PoisonError},
    time::{Duration, Instant},
};

use mlir_sys::*;

use super::{Location, fork, text};
use crate::{Diagnostic, Phase, Severity, merge_remarks};

/// A context frees no type or attribute, so its memory is bounded by bounding its work.
const LIFETIME: Duration = Duration::from_secs(1);

/// An MLIR context with the dialects that mgpu accepts and emits. It collects every diagnostic.
pub struct Context {
    pub(super) melior: melior::Context,
    pub(super) said: Rc<RefCell<Vec<Diagnostic>>>,
    /// How much longer it may be lent out.
    time_left: Cell<Duration>,
}

/// A context that nothing is using.
struct Spare(Context);

// SAFETY: MLIR ties no context to a thread. The other owner of `said` is the context's own handler, since pass managers
// borrow the context.
unsafe impl Send for Spare {}

static SPARE: Mutex<Option<Spare>> = Mutex::new(None);

impl Default for Context {
    fn default() -> Self {
        Self::new()
    }
}

impl Context {
    pub fn new() -> Self {
        let _hold = fork::hold();
        let melior = melior::Context::new_with_threading(false);
        prepare(&melior);
        let said = Rc::new(RefCell::new(Vec::new()));
        let sink = Rc::clone(&said);
        melior.attach_diagnostic_handler(move |diagnostic| {
            sink.borrow_mut().push(convert(&diagnostic));
            true
        });
        Self { melior, said, time_left: Cell::new(LIFETIME) }
    }

    /// Gives `work` a context to itself, which others may have had before: loading the dialects into a new one takes
    /// longer than a small kernel's passes. Where that must be done, it counts for `phase`.
    pub fn lend<R>(phase: Phase, work: impl FnOnce(&Self) -> R) -> R {
        let _hold = fork::hold();
        let spare = || SPARE.lock().unwrap_or_else(PoisonError::into_inner);
        let taken = spare().take();
        let context = taken.map_or_else(|| phase.time(Self::new), |Spare(context)| context);
        let start = Instant::now();
        let result = work(&context);
        context.said.take();
        context.time_left.update(|left| left.saturating_sub(start.elapsed()));
        if !context.time_left.get().is_zero() {
            // It is freed once the lock is released.
            let _displaced = spare().replace(Spare(context));
        }
        result
    }

    /// Keeps it from being lent again.
    pub(super) fn retire(&self) {
        self.time_left.set(Duration::ZERO);
    }

    /// Takes all that MLIR and the passes have said since the last call, with each remark once.
    pub fn take_diagnostics(&self) -> Vec<Diagnostic> {
        merge_remarks(self.said.take())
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
    // Few inputs have these, so they are loaded when the parser first meets them. All but two are for a host's code.
    for dialect in [
        mlirGetDialectHandle__affine__,
        mlirGetDialectHandle__index__,
        mlirGetDialectHandle__async__,
        mlirGetDialectHandle__bufferization__,
        mlirGetDialectHandle__complex__,
        mlirGetDialectHandle__tensor__,
    ] {
        unsafe { mlirDialectHandleRegisterDialect(dialect(), context.to_raw()) };
    }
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
