//! MLIR removes no unregistered op, so the passes clear up after themselves.

use mgpu_dialect::{
    ir::{Block, Editor, Value},
    ops::Kind,
};

pub fn remove_dead_code<'m>(editor: &Editor<'m>, block: Block<'m>) {
    for op in block.descendants().into_iter().rev() {
        if !op.results().into_iter().any(Value::is_used) && Kind::of(op).is_pure() {
            editor.erase(op);
        }
    }
}
