//! Brings IR that an earlier release has printed up to date.
//!
//! Such a kernel states no stage, and so is input: every pass leaves the work that it finds done as it is.

use mgpu_dialect::{
    ir::{Editor, Op, Pass, Value},
    ops::{Arith, Barriers, For, Wait},
};

pub static PASS: Pass = Pass {
    name: "mgpu-migrate",
    summary: "Bring IR that an earlier release has printed up to date",
    run: |editor| {
        migrate(editor);
        Ok(())
    },
};

pub fn migrate(editor: &Editor<'_>) {
    for op in editor.root().descendants() {
        if op.name().starts_with("scf.") {
            // It listed the layouts of the values that the op carries. They are inferred again.
            op.remove_attribute("mgpu.layouts");
        } else if let Some(barriers) = pipeline_of(op) {
            barriers.set_flag("ring", true);
        }
    }
}

/// The barriers that `wait` takes, if it is that of a builder's pipeline from before `mgpu.ring`: its loop carries the
/// stage, as `(previous % stages + 1) % stages`. Nothing here is verified yet.
fn pipeline_of<'m>(wait: Op<'m>) -> Option<Op<'m>> {
    let barriers = Wait::of(wait)?.0.get_operand(0)?;
    let (stages, repeat) = (barriers.ty().as_barriers()?, wait.parent().and_then(For::of)?);
    let before = |value: Value<'m>, kind: Arith, constant: Option<i64>| {
        let (_, op) = Arith::defining(value).filter(|&(found, _)| found == kind)?;
        (op.get_operand(1).and_then(Value::as_integer) == constant).then(|| op.operand(0))
    };
    let index = wait.get_operand(1)?;
    let stage = before(index, Arith::IndexCast, None).or(before(index, Arith::IndexCastUI, None))?;
    let previous = before(before(stage, Arith::RemUI, Some(stages))?, Arith::AddI, Some(1))?;
    let position = repeat
        .carried()
        .into_iter()
        .position(|carried| Some(carried) == before(previous, Arith::RemUI, Some(stages)))?;
    barriers.defining_op().filter(|&op| Barriers::of(op).is_some() && repeat.yielded()[position] == stage)
}
