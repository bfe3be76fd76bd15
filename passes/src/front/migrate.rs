//! Brings IR that an earlier release has printed up to date.
//!
//! Such a kernel states no stage, and so is input: every pass leaves the work that it finds done as it is.

use mgpu_dialect::ir::{Editor, Pass};

pub static PASS: Pass = Pass {
    name: "mgpu-migrate",
    summary: "Bring IR that an earlier release has printed up to date",
    run: |editor| {
        migrate(editor);
        Ok(())
    },
};

pub fn migrate(editor: &Editor<'_>) {
    // It listed the layouts of the values that an `scf` op carries. They are inferred again.
    let control_flow = editor.root().descendants().into_iter().filter(|op| op.name().starts_with("scf."));
    control_flow.for_each(|op| op.remove_attribute("mgpu.layouts"));
}
