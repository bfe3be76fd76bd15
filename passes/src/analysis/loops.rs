//! Which ops repeat their regions.
//!
//! Invariant: no other op of a verified kernel goes back to the start of its regions, so only these have trips.
//!
//! ```mlir
//! scf.for ... { ... }
//! scf.while ... { ... } do { ... }
//! ```

use mgpu_dialect::ir::{Block, Op, Value};
use mgpu_dialect::ops::{For, Upstream};

pub fn is_loop(op: Op<'_>) -> bool {
    matches!(Upstream::find(op.name()), Some(Upstream::For | Upstream::While))
}

/// The outermost loop around `place` that `value` comes from outside of, or else `place`.
pub fn outside_loops<'m>(value: Value<'m>, place: Op<'m>) -> Op<'m> {
    let home = value.block().and_then(Block::parent_op);
    place.ancestors().take_while(|&outer| Some(outer) != home).filter(|&outer| is_loop(outer)).last().unwrap_or(place)
}

/// The terminator from which `the_loop` goes on to its next trip.
pub fn end_of_trip(the_loop: Op<'_>) -> Op<'_> {
    the_loop.blocks().pop().and_then(|body| body.last_op()).expect("a terminator")
}

/// How often the step of a rising loop fits between its bounds, if all three are constants.
pub fn whole_steps(repeat: For<'_>) -> Option<i64> {
    let [Some(lower), Some(upper), Some(step @ 1..)] = repeat.bounds().map(|it| it.as_integer()) else { return None };
    Some(upper.saturating_sub(lower) / step)
}
