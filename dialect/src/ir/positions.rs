//! Keeps the positions of `vector.extract`, `vector.insert` and `memref.dim` inside while upstream's canonicalizer runs.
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
            "memref.dim" => {
                let rank = op.operand(0).ty().as_ref().map_or(1, |ty| ty.rank());
                clamp_operand(op, 1, rank as i64);
            }
            _ => {}
        }
    }
    Ok(())
}

/// `vector` is the operand that the positions follow.
fn clamp_op(op: Op<'_>, vector: usize) {
    let positions = op.attribute(POSITIONS).and_then(|positions| positions.as_integers()).unwrap_or_default();
    let extents = positions.iter().zip(op.operand(vector).shape()).filter(|&(&position, _)| position == DYNAMIC);
    (vector + 1..).zip(extents).for_each(|(operand, (_, extent))| clamp_operand(op, operand, extent));
    // -1 is upstream's way to write a position outside.
    let inside: Vec<_> = positions.iter().map(|&position| if position == -1 { 0 } else { position }).collect();
    op.set_attribute(POSITIONS, op.cx().i64_array(&inside));
}

fn clamp_operand(op: Op<'_>, operand: usize, count: i64) {
    let position = op.operand(operand);
    if position.as_integer().is_none_or(|known| !(0..count).contains(&known)) {
        let e = Emitter::before(op);
        let last = e.index(count - 1);
        op.set_operand(operand, e.op("arith.minui").operands([position, last]).flag(CLAMP, true).value(position.ty()));
    }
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
