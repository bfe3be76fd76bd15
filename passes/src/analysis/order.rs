//! What a condition says of the order of `index` scalars.
//!
//! Invariant: `less < more` if it is strict, and otherwise `less <= more`.
//!
//! ```mlir
//! %outside = arith.cmpi sge, %i, %n    // where this is false, %i is strictly less than %n
//! ```

use mgpu_dialect::{
    Element,
    ir::Value,
    ops::{Arith, IntPredicate},
};
use rustc_hash::FxHashSet;

/// A value of type `i1`, and which it is.
pub type Claim<'m> = (Value<'m>, bool);

/// The claims that together are this one, each once and in their order.
pub fn parts_of(claim: Claim<'_>) -> Vec<Claim<'_>> {
    let (mut pending, mut seen, mut parts) = (vec![claim], FxHashSet::default(), Vec::new());
    while let Some(claim @ (condition, holds)) = pending.pop() {
        match (Arith::defining(condition), holds) {
            _ if !seen.insert(claim) => {}
            (Some((Arith::AndI, op)), true) | (Some((Arith::OrI, op)), false) => {
                pending.extend(op.operands().into_iter().rev().map(|part| (part, holds)))
            }
            (Some((Arith::XorI, op)), _) if op.operand(1).as_integer().is_some_and(|flips| flips != 0) => {
                pending.push((op.operand(0), !holds))
            }
            _ => parts.push(claim),
        }
    }
    parts
}

#[derive(Clone, Copy)]
pub struct Order<'m> {
    pub less: Value<'m>,
    pub more: Value<'m>,
    pub is_strict: bool,
    pub is_signed: bool,
}

impl<'m> Order<'m> {
    /// Where `condition` has the value `holds`.
    pub fn of(condition: Value<'m>, holds: bool) -> Option<Self> {
        use IntPredicate::*;
        let (Arith::CmpI, op) = Arith::defining(condition)? else { return None };
        let (a, b) = (op.operand(0), op.operand(1));
        let (less, more, is_strict, is_signed) = match IntPredicate::of(op) {
            _ if a.ty().as_scalar() != Some(Element::Index) => return None,
            it @ (Slt | Sle | Ult | Ule) => (a, b, matches!(it, Slt | Ult), matches!(it, Slt | Sle)),
            it @ (Sgt | Sge | Ugt | Uge) => (b, a, matches!(it, Sgt | Ugt), matches!(it, Sgt | Sge)),
            Eq | Ne => return None,
        };
        let (less, more, is_strict) = if holds { (less, more, is_strict) } else { (more, less, !is_strict) };
        Some(Self { less, more, is_strict, is_signed })
    }
}
