//! Has the warpgroups start a trip's products one after another, so that one's arithmetic overlaps another's products.

use mgpu_dialect::{
    Emitter,
    ops::{Arith, Arrive, Barriers, For, IntPredicate, Roles, Wait, Wgmma},
};

use super::{Scheduler, is_arithmetic};

impl<'m> Scheduler<'_, 'm> {
    /// Gives whether it could: the warpgroups must be one role, all of which run the same trips.
    pub(super) fn take_turns(&self, repeat: For<'m>) -> bool {
        let (e, count) = (self.e, self.budget.warpgroups);
        let Some(roles) = repeat.0.ancestors().find_map(Roles::of).filter(|_| self.budget.kernel.has_block_tiles())
        else {
            return false;
        };
        let (Some(&number), top) = (roles.0.body().arguments().first(), Emitter::before(roles.0)) else { return false };
        let turns = Barriers::emit(&top, 1, None, false, false, None).value(e.cx().barriers(count));
        e.move_before(roles.0.body().first_op().expect("a terminator"));
        let next = e.apply(Arith::RemUI, [e.apply(Arith::AddI, [number, e.index(1)]), e.index(count)]);
        let pass = || _ = Arrive::emit(e, turns, next, None, false).build();
        e.when(e.compare(IntPredicate::Eq, next, e.index(0)), pass);

        let ops = repeat.body().ops();
        let products: Vec<_> =
            ops.into_iter().take_while(|&op| !is_arithmetic(op)).filter(|&op| Wgmma::of(op).is_some()).collect();
        e.move_before(products[0]);
        Wait::emit(e, turns, number).build();
        e.move_before(products[products.len() - 1].next().expect("a terminator"));
        pass();
        true
    }
}
