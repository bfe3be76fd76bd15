//! Keeps the positions of `vector.extract` and `vector.insert` inside their vectors while upstream's canonicalizer runs.
//!
//! A position outside gives some value. MLIR 22's folders crash or never end on one that is, or folds to, a constant.

use super::{Editor, Op, Pass};
use crate::{Diagnostics, Emitter};

/// A flag on the `arith.minui` that keeps a position inside.
const CLAMP: &str = "mgpu.clamp";
const POSITIONS: &str = "static_position";
/// Among the static positions, it stands for the next operand.
const DYNAMIC: i64 = i64::MIN;

pub(super) static CLAMP_POSITIONS: Pass =
    Pass { name: "clamp-positions", summary: "Keep positions inside their vectors", run: clamp };
pub(super) static RELEASE_POSITIONS: Pass =
    Pass { name: "release-positions", summary: "Remove the clamps that did not fold", run: release };

fn clamp(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    for op in editor.root().descendants() {
        match op.name() {
            "vector.extract" => clamp_op(op, 0),
            "vector.insert" => clamp_op(op, 1),
            _ => {}
        }
    }
    Ok(())
}

/// `vector` is the operand that the positions follow.
fn clamp_op(op: Op<'_>, vector: usize) {
    let positions = op.attribute(POSITIONS).and_then(|positions| positions.as_integers()).unwrap_or_default();
    let extents = positions.iter().zip(op.operand(vector).shape()).filter(|&(&position, _)| position == DYNAMIC);
    let e = Emitter::before(op);
    for (operand, (_, extent)) in (vector + 1..).zip(extents) {
        let clamp = e.op("arith.minui").operands([op.operand(operand), e.index(extent - 1)]).flag(CLAMP, true);
        op.set_operand(operand, clamp.value(op.operand(operand).ty()));
    }
    // -1 is upstream's way to write a position outside.
    let inside: Vec<_> = positions.iter().map(|&position| if position == -1 { 0 } else { position }).collect();
    op.set_attribute(POSITIONS, op.cx().i64_array(&inside));
}

fn release(editor: &Editor<'_>) -> Result<(), Diagnostics> {
    for op in editor.root().descendants().into_iter().filter(|op| op.has(CLAMP)) {
        let (position, last) = (op.operand(0), op.operand(1));
        editor.replace(op, &[position]);
        if let Some(constant) = last.defining_op().filter(|_| !last.is_used()) {
            editor.erase(constant);
        }
    }
    Ok(())
}
