//! The only gate between an input and the passes, which index and unwrap on its word.
//!
//! MLIR checks the upstream ops one by one. To it the `mgpu` ops are unregistered, so all about them is checked here,
//! with whatever else a kernel may not hold.

/// Returns an error at `op` unless the condition holds.
macro_rules! require {
    ($op:expr, $condition:expr, $message:literal $(, $argument:expr)* $(; $help:expr)?) => {
        if !$condition {
            return Err($op.error(format!($message $(, $argument)*))$(.help($help))?);
        }
    };
}

mod access;
mod calls;
mod function;
mod grid;
mod hopper;
mod index;
mod level;
mod names;
mod refusals;
mod ring;
mod rules;
mod stage;
mod structure;
mod tile;
mod types;
mod upstream;

pub(crate) use names::explain_parse_error;
pub use refusals::{BUFFERIZE, REFUSALS, Refusal};

use crate::{Diagnostic, Diagnostics, Function, Severity, ir::Editor};

/// The errors that are reported of one module.
const MAX_ERRORS: usize = 50;
/// The ops of a module, as it is written and with its helpers inlined.
pub const MAX_OPS: usize = 4_000_000;
/// Regions and calls within one another. Passes recurse this deep.
pub const MAX_DEPTH: usize = 200;

type Verdict = Result<(), Diagnostic>;

/// Checks a module that MLIR's own verifier accepts, as any that was parsed does. It takes linear time.
///
/// The declarations of `mgpu.inline` and the constraints of assembly are left to the pass `mgpu-validate-inline`.
pub fn verify(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    let root = editor.root();
    let mut errors = Errors::default();
    errors.record(names::check_attributes(root));
    let mut functions = Vec::new();
    for op in root.body().ops() {
        match op.name() {
            "func.func" => functions.push(Function(op)),
            _ if let Err(error) = Refusal::check(op) => errors.push(error),
            name => errors.push(
                op.error(format!(
                    "a module holds only functions, `gpu.module` and `memref.global` ops, found `{name}`"
                ))
                .help("put ops within a function, and all functions at the top of one module"),
            ),
        }
    }
    let mut walk = structure::Walk::new(&mut errors);
    functions.iter().for_each(|&function| walk.function(function));
    // The rest reads attributes and types, and would only repeat what is wrong with them.
    if errors.is_empty() {
        let graph = calls::CallGraph::new(&functions, &mut errors);
        level::check(&graph, &mut errors);
        functions.iter().for_each(|&function| ring::check_uses(function, &mut errors));
        functions.iter().for_each(|&function| errors.record(stage::check(function)));
    }
    if errors.is_empty() { Ok(()) } else { Err(Diagnostics(errors.0)) }
}

#[derive(Default)]
struct Errors(Vec<Diagnostic>);

impl Errors {
    fn push(&mut self, error: Diagnostic) {
        if self.0.len() < MAX_ERRORS {
            self.0.push(error);
        } else if !self.is_full() {
            let message = format!("more errors follow; only the first {MAX_ERRORS} are shown");
            self.0.push(Diagnostic::new(Severity::Note, error.location, message));
        }
    }

    fn record(&mut self, verdict: Verdict) {
        if let Err(error) = verdict {
            self.push(error);
        }
    }

    fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    fn is_full(&self) -> bool {
        self.0.len() > MAX_ERRORS
    }
}
