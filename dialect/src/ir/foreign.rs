//! Works on a module in a frontend's own context, where nothing is known of what other passes have left.

use std::{
    cell::RefCell,
    ffi::CString,
    sync::{Arc, Mutex, PoisonError},
    thread,
};

use melior::{
    ir::{OperationRef, r#type::TypeId},
    pass::{ExternalPass, create_external},
};
use mlir_sys::*;

pub use super::context::prepare;
use super::{Editor, Location, Op, Pass, PassFn, PrintOptions, context, fork, module, on_deep_stack};
use crate::{Diagnostic, Diagnostics, Severity, Source, bug};

/// What the passes of one frontend have said.
pub type Log = Arc<Mutex<Vec<Diagnostic>>>;

/// A pass that does `work` if MLIR's verifier accepts its input; the rest of the checks are for `work` to make. Errors
/// go to the context's handlers, and all goes to `log`.
pub fn create_pass(
    identity: &'static Pass,
    name: &str,
    log: Log,
    work: impl for<'m> Fn(&Editor<'m>) -> Result<(), Diagnostics> + Clone + Send + Sync + 'static,
) -> melior::pass::Pass {
    let run = move |root: OperationRef<'_, '_>, handle: ExternalPass<'_>| {
        let (done, said) = edit_verified(root.to_raw(), &work);
        let errors = said.iter().filter(|said| said.severity == Severity::Error);
        errors.for_each(|error| emit_error(Op::wrap(root.to_raw()), error));
        log.lock().unwrap_or_else(PoisonError::into_inner).extend(said);
        if done.is_none() {
            handle.signal_failure();
        }
    };
    // It is anchored on no op, since MLIR aborts when a pass is added under another op than its own.
    create_external(run, TypeId::create(identity), name, name, identity.summary, "", &[])
}

/// The bytecode of `module`, if MLIR's verifier and then `gate` accept it.
pub fn export(name: &str, module: &mut melior::ir::Module<'_>, gate: PassFn) -> Result<Source, Diagnostics> {
    let (bytes, mut said) = edit_verified(module.as_operation().to_raw(), &|editor| {
        gate(editor).map(|()| module::bytecode(editor.root().raw))
    });
    let unnamed = said.iter_mut().filter(|said| ["", Source::UNNAMED].contains(&&*said.location.file));
    unnamed.for_each(|said| said.location.file = name.into());
    bytes.map(|bytes| Source::own_bytecode(name, bytes)).ok_or(Diagnostics(said))
}

struct Lent(MlirOperation);

// SAFETY: the thread that owns the op waits while another works on it.
unsafe impl Sync for Lent {}

/// Gives the result of `work` unless it fails, and all that was said.
fn edit_verified<R: Send>(
    root: MlirOperation,
    work: &(impl for<'m> Fn(&Editor<'m>) -> Result<R, Diagnostics> + Sync),
) -> (Option<R>, Vec<Diagnostic>) {
    let _hold = fork::hold();
    let (lent, location) = (&Lent(root), Op::wrap(root).source_location());
    let outcome = on_deep_stack(move || {
        let (said, mut input) = (RefCell::default(), None);
        let (result, from_mlir) = listen(lent.0, || {
            bug::catch(|| {
                verify(lent.0, &said, &mut input)?;
                Editor::run(lent.0, &said, work)
            })
        });
        let result = result.unwrap_or_else(|panic| Err(bug::error(Op::wrap(lent.0).source_location(), panic).into()));
        let mut said = [from_mlir, said.take()].concat();
        let result = result.map_err(|Diagnostics(errors)| said.extend(errors)).ok();
        if let Some(input) = input {
            bug::attach_reproducer(&mut said, &Source::new("", input.into_bytes()), String::new);
        }
        (result, said)
    });
    let cause = match outcome {
        Ok(Ok(done)) => return done,
        Ok(Err(panic)) => bug::error(location, panic),
        Err(error) => error.at(location),
    };
    (None, vec![cause])
}

/// Runs MLIR's verifier, which the frontend may have turned off. Leaves the module's text in `input`.
fn verify(root: MlirOperation, said: &RefCell<Vec<Diagnostic>>, input: &mut Option<String>) -> Result<(), Diagnostics> {
    let op = Op::wrap(root);
    if op.name() != "builtin.module" {
        let error = op.error(format!("mgpu's passes run on `builtin.module`, not on `{}`", op.name()));
        return Err(error.help("add the pass to the pass manager itself, not to a nested one").into());
    }
    if !unsafe { mlirOperationVerify(root) } {
        // MLIR has said why.
        return Err(Diagnostics(Vec::new()));
    }
    let text = input.insert(module::print(root, PrintOptions { locations: true, ..PrintOptions::default() }, false));
    if module::has_properties(text.as_bytes()) {
        Editor::run(root, said, |editor| {
            let mut ours = editor.root().descendants().into_iter().filter(|op| op.name().starts_with("mgpu."));
            ours.try_for_each(|op| module::adopt_properties(editor, op))
        })?;
    }
    Ok(())
}

/// Collects what MLIR says on this thread during `work`, which must not panic. The frontend's handlers expect their own.
fn listen<R>(root: MlirOperation, work: impl FnOnce() -> R) -> (R, Vec<Diagnostic>) {
    let borrowed = unsafe { melior::ContextRef::from_raw(mlirOperationGetContext(root)) };
    let context = unsafe { borrowed.to_ref() };
    let (heard, listener) = (Log::default(), thread::current().id());
    let sink = Arc::clone(&heard);
    let handler = context.attach_diagnostic_handler(move |diagnostic| {
        let is_ours = thread::current().id() == listener;
        if is_ours {
            sink.lock().unwrap_or_else(PoisonError::into_inner).push(context::convert(&diagnostic));
        }
        is_ours
    });
    let result = work();
    context.detach_diagnostic_handler(handler);
    let heard = std::mem::take(&mut *heard.lock().unwrap_or_else(PoisonError::into_inner));
    (result, heard)
}

/// The C API can attach no notes, so they become lines of the message.
fn emit_error(root: Op<'_>, error: &Diagnostic) {
    let help = error.help.iter().map(|help| format!("\nhelp: {help}"));
    let notes = error.notes.iter().map(|note| format!("\n{note}"));
    let text: String = [error.message.clone()].into_iter().chain(help).chain(notes).collect();
    let text = CString::new(text.replace('\0', "\\0")).unwrap_or_default();
    unsafe { mlirEmitError(whole_location(root, error).raw, text.as_ptr()) };
}

/// A diagnostic keeps only a position. Where that tells the op's location, with its names and call sites, this is it.
fn whole_location<'m>(root: Op<'m>, Diagnostic { location: at, .. }: &Diagnostic) -> Location<'m> {
    let locations = [root].into_iter().chain(root.descendants()).map(Op::location);
    let mut found = locations.filter(|location| location.resolve() == *at);
    match found.next() {
        Some(first) if found.all(|other| other == first) => first,
        _ if at.file.is_empty() => root.location(),
        _ => root.cx().location(&at.file, at.line, at.column),
    }
}
