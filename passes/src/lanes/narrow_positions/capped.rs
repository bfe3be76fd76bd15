//! Positions such as `block * 32 + thread` in 32 bits, although the grid may make them larger.
//!
//! Invariant: a capped position equals the true one if either is below 2^31. So the two compare alike with an extent, and
//! are the same behind that test.

use mgpu_dialect::{
    Element, Emitter,
    ir::{Block, Op, Value},
    ops::Arith,
};

use crate::analysis::{Intervals, Order};

const CAP: i64 = 1 << 31;
/// Of the factor and of the addend, so that a capped position stays below 2^32.
const LARGEST_PART: i64 = 1 << 30;

/// `count * factor + addend`.
#[derive(Clone, Copy)]
pub(super) struct Capped<'m> {
    pub(super) position: Value<'m>,
    product: Value<'m>,
    count: Value<'m>,
    factor: i64,
    addend: Value<'m>,
}

impl<'m> Capped<'m> {
    /// The side of `order` that may be capped, where the other is below the cap.
    pub(super) fn side_of(order: Order<'m>, intervals: &Intervals<'m>) -> Option<Self> {
        let is_below = |value, end| intervals.get(value).min() >= 0 && intervals.get(value).max() < end;
        let both_ways = |a, b| [(a, b), (b, a)].into_iter();
        let parts = |wanted, value| {
            let op = Arith::defining(value).filter(|&(arith, _)| arith == wanted);
            op.into_iter().flat_map(move |(_, op)| both_ways(op.operand(0), op.operand(1)))
        };
        let (position, _) = both_ways(order.less, order.more).find(|&(a, b)| !is_below(a, CAP) && is_below(b, CAP))?;
        parts(Arith::AddI, position).find_map(|(product, addend)| {
            let (count, factor) =
                parts(Arith::MulI, product).find_map(|(a, b)| Some((a, intervals.get(b).constant()?)))?;
            let fits = is_below(count, CAP) && (1..LARGEST_PART).contains(&factor) && is_below(addend, LARGEST_PART);
            fits.then_some(Self { position, product, count, factor, addend })
        })
    }

    /// An unsigned `i32`.
    pub(super) fn emit(self, e: &Emitter<'m>) -> Value<'m> {
        e.apply(Arith::AddI, [self.emit_product(e), e.cast(Arith::IndexCast, self.addend, Element::I32)])
    }

    fn emit_product(self, e: &Emitter<'m>) -> Value<'m> {
        let most = e.i32(((CAP as u64).div_ceil(self.factor as u64) as i32).into());
        let count = e.apply(Arith::MinUI, [e.cast(Arith::IndexCast, self.count, Element::I32), most]);
        e.apply(Arith::MulI, [count, e.i32(self.factor)])
    }

    /// Spares the high halves to an arm that runs only where the position is below the cap.
    pub(super) fn use_in(self, arm: Block<'m>) {
        let Some(e) = arm.first_op().map(Emitter::before) else { return };
        let is_inside = |user: Op<'m>| std::iter::once(user).chain(user.ancestors()).any(|op| op.block() == Some(arm));
        for (wide, short) in [(self.position, self.emit(&e)), (self.product, self.emit_product(&e))] {
            let same = e.cast(Arith::IndexCastUI, short, Element::Index);
            let uses = wide.uses().into_iter().filter(|&(user, _)| is_inside(user));
            uses.for_each(|(user, operand)| user.set_operand(operand, same));
        }
    }
}
