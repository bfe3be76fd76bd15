//! Reductions by shuffles. The order depends only on the group, and all its lanes get the same bits.

use mgpu_dialect::{
    Element::{F32, F64, I32, I64, Index},
    Emitter, WARP_LANES,
    attributes::Combining,
    ir::Value,
    ops::{Arith, FloatPredicate, IntPredicate},
};

use super::{Group, extension, from_halves, halves};

pub fn reduce<'m>(e: &Emitter<'m>, kind: Combining, scalars: &[Value<'m>], group: Group<'m>) -> Vec<Value<'m>> {
    let element = scalars[0].element();
    let (widen, narrow, wide) = match (element.is_float(), element.bits() > 32) {
        (true, long) => (Arith::ExtF, Arith::TruncF, if long { F64 } else { F32 }),
        (false, long) => (extension(kind), Arith::TruncI, if long { I64 } else { I32 }),
    };
    let tree = Tree { e, mask: group.mask, combiner: kind.op_name(element).expect("a verified kind") };
    let widened = scalars.iter().map(|&x| e.cast(widen, x, wide));
    let reduced: Vec<_> = match group.across {
        Some(bits) => widened.map(|x| tree.butterfly(x, bits)).collect(),
        None => {
            let links = tree.links(group.most_lanes());
            widened.map(|x| tree.along(&links, x)).collect()
        }
    };
    reduced.into_iter().map(|x| e.cast(narrow, x, element)).collect()
}

struct Tree<'e, 'm> {
    e: &'e Emitter<'m>,
    mask: Value<'m>,
    combiner: &'static str,
}

/// Where a lane reads in one round.
struct Link<'m> {
    /// Its own number if the partner does not exist.
    source: Value<'m>,
    exists: Value<'m>,
}

impl<'m> Tree<'_, 'm> {
    fn butterfly(&self, x: Value<'m>, across: u32) -> Value<'m> {
        let e = self.e;
        let distances = (0..WARP_LANES.ilog2()).map(|bit| 1 << bit).filter(|distance| across & distance != 0);
        let x = distances
            .fold(x, |x, distance| e.apply(self.combiner, [x, self.shuffle("bfly", x, e.i32(distance.into()))]));
        match x.element() {
            // Partners combine in opposite orders, and f64 instructions pass on the payload of one operand's NaN.
            F64 => e.select(e.compare_floats(FloatPredicate::Uno, x, x), e.float(F64, f64::NAN), x),
            _ => x,
        }
    }

    /// For any mask: the member that is 1, 2, 4... members after this lane, found by following the links before.
    fn links(&self, most_lanes: u32) -> Vec<Link<'m>> {
        let e = self.e;
        let lane = e.cast(Arith::IndexCast, e.op("gpu.lane_id").value(e.cx().scalar(Index)), I32);
        let later = e.apply(Arith::AndI, [self.mask, e.apply(Arith::ShlI, [e.i32(-2), lane])]);
        let mut next = e.apply(Arith::Cttz, [later]);
        let mut links: Vec<Link<'m>> = Vec::new();
        for _ in 0..most_lanes.next_power_of_two().ilog2() {
            if let Some(link) = links.last() {
                next = self.shuffle("idx", next, link.source);
            }
            let exists = e.compare(IntPredicate::Ne, next, e.i32(WARP_LANES));
            links.push(Link { source: e.select(exists, next, lane), exists });
        }
        links
    }

    /// Each member gathers those after it, and the first tells the rest.
    fn along(&self, links: &[Link<'m>], x: Value<'m>) -> Value<'m> {
        let e = self.e;
        let gather = |x, link: &Link<'m>| {
            e.select(link.exists, e.apply(self.combiner, [x, self.shuffle("idx", x, link.source)]), x)
        };
        let gathered = links.iter().fold(x, gather);
        self.shuffle("idx", gathered, e.apply(Arith::Cttz, [self.mask]))
    }

    fn shuffle(&self, mode: &str, x: Value<'m>, lane: Value<'m>) -> Value<'m> {
        let e = self.e;
        if x.element().bits() == 64 {
            let moved = halves(e, e.cast(Arith::Bitcast, x, I64)).map(|half| self.shuffle(mode, half, lane));
            return e.cast(Arith::Bitcast, from_halves(e, moved), x.element());
        }
        let shuffle = e.op("nvvm.shfl.sync").operands([self.mask, x, lane, e.i32(WARP_LANES - 1)]);
        shuffle.attribute("kind", e.cx().attribute(&format!("#nvvm<shfl_kind {mode}>"))).value(x.ty())
    }
}
