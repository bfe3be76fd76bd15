//! Gives the operands of products registers of their own, where LLVM or ptxas would otherwise misplace an access to them.

use mgpu_dialect::{
    Emitter, Function,
    attributes::{LayoutName, Syntax},
    ops::{Convert, KeepFactor, LAYOUT, Wgmma, joins},
};
use mgpu_layout::Layout;
use rustc_hash::{FxHashMap, FxHashSet};

use super::registers::Carried;
use crate::analysis::{accumulators, outside_loops};

/// LLVM may compute `a` anywhere in a block, even above a wait, or give it a register of the accumulator that has the
/// same value. So a product reads a copy, which stays in its place.
/// That place is outside the loops in which `a` does not change.
///
/// ptxas 13.0 hands the registers of an `a` that has no later use in the text to the next product of its shape, even within
/// a loop that needs them again. So such an `a` gets a use after the loop.
pub fn copy_factors(kernel: Function<'_>) {
    let mut copies = FxHashMap::default();
    let products = kernel.0.descendants().into_iter().filter_map(Wgmma::of).map(|product| (product.0, product.a()));
    let products: Vec<_> = products.filter(|(_, a)| a.ty().is_vector()).collect();
    for &(product, a) in &products {
        let place = outside_loops(a, product);
        let copy = || {
            let (e, layout) = (Emitter::before(place), Layout::wgmma_operand(&a.shape(), a.element().bits().into()));
            e.set_location(product.location());
            let layout = LayoutName::from(&layout).to_attribute(e.cx());
            let held = Convert::emit(&e, a, false, true, false).attribute(LAYOUT, layout).value(a.ty());
            if place != product
                && products.iter().any(|&(other, own)| own != a && other.ancestors().any(|it| it == place))
            {
                e.move_before(place.next().expect("a terminator"));
                KeepFactor::emit(&e, held).attribute(LAYOUT, layout).build();
            }
            held
        };
        product.set_operand(0, *copies.entry((a, place)).or_insert_with(copy));
    }
}

/// ptxas 13.0 takes an expression on a register to have one value before and after a product into that register, if a wait
/// precedes both. So a value that another op may have read is copied where it becomes an accumulator.
pub fn copy_sums(kernel: Function<'_>) {
    let flying: FxHashSet<_> = accumulators(kernel).into_iter().map(|(value, _)| value).collect();
    let ops = kernel.0.descendants();
    let (flow, mut copies) = (Carried::among(&ops), Vec::new());
    for op in ops {
        let carried = joins(op).into_iter().filter(|join| flying.contains(&join.targets[0]));
        for (user, position) in carried.flat_map(|join| join.sources).chain(Wgmma::of(op).map(|_| (op, 2))) {
            let sum = user.operand(position);
            if !flying.contains(&sum) && flow.may_have_been_read(user, position) {
                copies.push((user, position));
            }
        }
    }
    for (user, position) in copies {
        let (e, sum) = (Emitter::before(user), user.operand(position));
        let copy = Convert::emit(&e, sum, false, false, true).attribute(LAYOUT, LayoutName::Wgmma.to_attribute(e.cx()));
        user.set_operand(position, copy.value(sum.ty()));
    }
}
