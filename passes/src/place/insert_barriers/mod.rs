//! Adds the barriers, proxy fences and waits for the previous kernel that program order needs.

mod barriers;
mod early_launch;
mod fences;
mod hazard;
mod lane_copies;

use mgpu_dialect::{
    Diagnostics, Function, Semantics,
    ir::{Editor, Pass},
};

use self::hazard::Hazards;

pub static PASS: Pass = Pass {
    name: "mgpu-insert-barriers",
    summary: "Place the barriers and proxy fences that program order needs, from the effects of the ops",
    run,
};

fn run(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    for kernel in Function::kernels(editor) {
        early_launch::await_before_accesses(editor, kernel);
        if kernel.semantics() == Semantics::Lane {
            continue;
        }
        let hazards = Hazards::of_kernel(kernel);
        if kernel.target().limits().tma {
            fences::place_fences(kernel, &hazards);
        }
        barriers::place_barriers(kernel, &hazards);
    }
    Ok(())
}
