//! The ops that a value is computed by, for passes that compute it again elsewhere.
//!
//! Invariant: copies of the makers, in their order, give the same value wherever their inputs have the same values.
//!
//! ```mlir
//! scf.for %k ... {
//!   %row = arith.muli %i, %c64         // a maker of %view within the loop; %i is from outside
//!   %view = mgpu.index %x, %row, ...   // and so is this
//! ```

use mgpu_dialect::{
    ir::{Op, Value},
    ops::Kind,
};
use rustc_hash::FxHashSet;

/// Whether the results follow from the operands and attributes alone, wherever in a thread's path the op stands.
///
/// [`Kind::is_pure`] says less: it also holds of an op that makes a buffer or reads memory.
pub fn is_expression(op: Op<'_>) -> bool {
    match Kind::of(op) {
        Kind::Upstream(upstream) => upstream.is_pure(),
        Kind::Index(_) | Kind::Reshape(_) | Kind::Reinterpret(_) | Kind::View(_) | Kind::Peer(_) => true,
        Kind::Stride(_) | Kind::Address(_) | Kind::Table(_) | Kind::TensorMap(_) | Kind::WarpgroupId(_) => true,
        Kind::Iota(_)
        | Kind::Concat(_)
        | Kind::Pin(_)
        | Kind::Saturate(_)
        | Kind::Random(_)
        | Kind::ElementwisePtx(_) => true,
        Kind::Take(take) => take.fill().is_some(),
        _ => false,
    }
}

/// Whether `value` is defined in a region of `outer`.
pub fn is_defined_within<'m>(value: Value<'m>, outer: Op<'m>) -> bool {
    let home = value.block().and_then(|block| block.parent_op());
    home.is_some_and(|home| home == outer || home.ancestors().any(|around| around == outer))
}

/// The ops within `outer` that `values` follow from. `None` if one of them is no expression, or if they take an
/// argument of a block within `outer` for which `is_given` does not hold.
pub fn makers_within<'m>(
    values: impl IntoIterator<Item = Value<'m>>,
    outer: Op<'m>,
    is_given: impl Fn(Value<'m>) -> bool,
) -> Option<FxHashSet<Op<'m>>> {
    let (mut makers, mut pending) = (FxHashSet::default(), Vec::from_iter(values));
    while let Some(value) = pending.pop() {
        if is_defined_within(value, outer) && !is_given(value) {
            let maker = value.defining_op().filter(|&maker| is_expression(maker))?;
            if makers.insert(maker) {
                pending.extend(maker.operands());
            }
        }
    }
    Some(makers)
}
