//! `--symbol-dce`. Upstream's pass gives up on a function that holds an unregistered op with a region, as ours are.

use mgpu_dialect::{
    Diagnostics, Function,
    ir::{Editor, Pass},
};
use rustc_hash::FxHashSet;

pub static PASS: Pass = Pass { name: "symbol-dce", summary: "Remove the helpers that no kernel calls", run };

fn run(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    let reached = Function::with_callees(Function::kernels(editor), &Function::by_name(editor));
    let reached: FxHashSet<_> = reached.into_iter().map(|function| function.0).collect();
    editor
        .root()
        .body()
        .ops()
        .into_iter()
        .filter(|op| op.name() == "func.func" && !reached.contains(op))
        .for_each(|op| editor.erase(op));
    Ok(())
}
