//! Leaves only kernels, with their helpers inlined.

use mgpu_dialect::{
    Diagnostics, Function,
    ir::{Editor, Pass},
};

use super::inlining::inline_calls;

pub static PASS: Pass = Pass {
    name: "mgpu-inline-helpers",
    summary: "Inline the private functions into the kernels, and remove them",
    run,
};

fn run(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    let (kernels, helpers): (Vec<_>, Vec<_>) = Function::all(editor).into_iter().partition(|f| f.is_kernel());
    if helpers.is_empty() {
        return Ok(());
    }
    let bodies = helpers.iter().map(|helper| (helper.name(), helper.body())).collect();
    kernels.into_iter().for_each(|kernel| inline_calls(editor, kernel, &bodies));
    helpers.into_iter().for_each(|helper| editor.erase(helper.0));
    // What was an argument may now be a constant: a step of zero, say.
    mgpu_dialect::verify(editor)
}
