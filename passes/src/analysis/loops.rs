//! Which ops repeat their regions.

use mgpu_dialect::ir::Op;
use mgpu_dialect::ops::Upstream;

pub fn is_loop(op: Op<'_>) -> bool {
    matches!(Upstream::find(op.name()), Some(Upstream::For | Upstream::While))
}
