//! Finds the products that are still in flight when a later trip of their loop makes their factor `a` again.

use mgpu_dialect::{
    Function,
    ir::Op,
    ops::{Convert, Wgmma},
};
use rustc_hash::FxHashMap;

use super::registers::Carried;
use crate::analysis::{Forward, Products, ProductsInFlight, end_of_trip, is_loop, solve};

struct Overtaking<'m> {
    products: Products<'m>,
    /// For each op, the products whose `a` it may make again.
    makers: FxHashMap<Op<'m>, Vec<Wgmma<'m>>>,
    found: Vec<Wgmma<'m>>,
}

impl<'m> Forward<'m> for Overtaking<'m> {
    type State = ProductsInFlight<'m>;

    fn transfer(&mut self, op: Op<'m>, flight: &mut ProductsInFlight<'m>) {
        for product in self.makers.get(&op).into_iter().flatten() {
            if !self.found.contains(product) && flight.products().any(|(flying, _)| flying == *product) {
                self.found.push(*product);
            }
        }
        self.products.transfer(op, flight);
    }
}

pub fn overtaken<'m>(kernel: Function<'m>, ops: &[Op<'m>], carried: &Carried<'m>) -> Vec<Wgmma<'m>> {
    let mut makers = FxHashMap::<_, Vec<_>>::default();
    for product in ops.iter().copied().filter_map(Wgmma::of) {
        let copy = product.a().defining_op().and_then(Convert::of).filter(|copy| copy.factor());
        let Some(copy) = copy.filter(|copy| copy.0.ancestors().any(is_loop)) else { continue };
        // LLVM may move arithmetic up to the start of its block, and a carried value changes at the end of a trip.
        let places =
            carried.first_writes(copy.value()).into_iter().map(|op| if is_loop(op) { end_of_trip(op) } else { op });
        places.chain([copy.0]).for_each(|place| makers.entry(place).or_default().push(product));
    }
    if makers.is_empty() {
        return Vec::new();
    }
    let products = Products::of_kernel(kernel, makers.values().flatten().map(|product| product.0).collect());
    let mut overtaking = Overtaking { products, makers, found: Vec::new() };
    solve(&mut overtaking, kernel.body(), ProductsInFlight::default());
    overtaking.found
}
