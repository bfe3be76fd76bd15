//! Which ops repeat their regions.
//!
//! Invariant: no other op of a verified kernel goes back to the start of its regions, so only these have trips.
//!
//! ```mlir
//! scf.for ... { ... }
//! scf.while ... { ... } do { ... }
//! ```

use mgpu_dialect::ir::Op;
use mgpu_dialect::ops::Upstream;

pub fn is_loop(op: Op<'_>) -> bool {
    matches!(Upstream::find(op.name()), Some(Upstream::For | Upstream::While))
}
