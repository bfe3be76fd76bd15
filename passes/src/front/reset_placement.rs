//! Takes out the conversions that an earlier run has placed, since this one may choose other layouts.

use mgpu_dialect::{
    ir::{Editor, Pass},
    ops::Kind,
};

pub static PASS: Pass = Pass {
    name: "mgpu-reset-placement",
    summary: "Remove the conversions and scratch space of an earlier run of the passes",
    run: |editor| {
        reset(editor);
        Ok(())
    },
};

fn reset(editor: &Editor<'_>) {
    for op in editor.root().descendants() {
        match Kind::find(op) {
            Some(Kind::Convert(convert)) => editor.replace(op, &[convert.value()]),
            Some(Kind::KeepFactor(_)) => editor.erase(op),
            Some(Kind::UseScratch(scratch)) => {
                let buffers = scratch.buffers();
                editor.erase(op);
                let unused = buffers.into_iter().filter(|buffer| !buffer.is_used()).filter_map(|it| it.defining_op());
                unused.filter(|&op| matches!(Kind::of(op), Kind::Alloc(_))).for_each(|alloc| editor.erase(alloc));
            }
            _ => {}
        }
    }
}
