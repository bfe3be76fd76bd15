//! `--symbol-dce`. Upstream's pass gives up on a function that holds an unregistered op with a region, as ours are.

use mgpu_dialect::{
    Diagnostics, Function,
    ir::{Editor, Pass},
};
use rustc_hash::FxHashMap;

pub static PASS: Pass = Pass { name: "symbol-dce", summary: "Remove the helpers that no kernel calls", run };

fn run(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    let (mut reached, helpers): (Vec<_>, Vec<_>) = Function::all(editor).into_iter().partition(|f| f.is_kernel());
    let mut unreached: FxHashMap<_, _> = helpers.into_iter().map(|helper| (helper.name(), helper)).collect();
    while let Some(function) = reached.pop() {
        let callees = function.0.descendants().into_iter().filter_map(Function::callee);
        reached.extend(callees.filter_map(|name| unreached.remove(&name)));
    }
    unreached.into_values().for_each(|helper| editor.erase(helper.0));
    Ok(())
}
