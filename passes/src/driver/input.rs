//! The way in for a module from outside.

use mgpu_dialect::{Diagnostics, Function, ir::Editor};

use crate::front::{import_upstream::import, migrate::migrate};

/// Rewrites what earlier releases and stock pipelines print, which the verifier does not know, and verifies the module.
pub fn import_and_verify(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    migrate(editor);
    if import(editor)? { Ok(()) } else { mgpu_dialect::verify(editor) }
}

/// For a module that a pass of someone else's has changed, which knows nothing of stages.
pub fn forget_stage(editor: &Editor<'_>) {
    Function::all(editor).into_iter().for_each(|function| function.0.remove_attribute(Function::STAGE));
}
