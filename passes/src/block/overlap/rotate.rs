//! Moves the last products of a trip into the next, where that trip's arithmetic overlaps them.
//!
//! ```text
//! for j: head(j), middle(j), tail(j)        for j: head(j), tail(j - 1) if j > 0, middle(j)
//!                                           tail(last) if there was one
//! ```
//!
//! The first trip is not peeled, since a second copy of its arithmetic would cost ptxas a quarter more time.

use mgpu_dialect::{
    Element,
    ir::{Op, Value},
    ops::{Arith, For, Kind, Ring, RingTake, Wgmma, WgmmaWait},
};
use rustc_hash::FxHashSet;

use super::{Scheduler, is_arithmetic, is_deep, release_of, stages_read};
use crate::{
    analysis::readers,
    rewrite::{Copier, terminator, view_at},
};

/// The products that end a trip, with what only they need.
pub struct Tail<'m> {
    products: Vec<Op<'m>>,
    /// The products with their takes and releases, in their order.
    ops: Vec<Op<'m>>,
    /// The ops that make their views. The tail has copies of these, since a view cannot be carried.
    views: Vec<Op<'m>>,
    /// The takes of stages that it shares with the rest of the trip.
    shared: Vec<RingTake<'m>>,
    /// What the rest of the trip hands to it, apart from accumulators.
    inputs: Vec<Value<'m>>,
}

/// A take or release that has no trip to belong to at first, with a product whose predicate says whether it runs. The
/// predicate itself may be replaced while waits are placed.
pub type Guarded<'m> = (Op<'m>, Wgmma<'m>);

impl<'m> Tail<'m> {
    /// `None` if no product ends the trip, or there is no arithmetic to overlap it.
    pub fn of(repeat: For<'m>) -> Option<Self> {
        let (body, end) = (repeat.body().ops(), terminator(repeat.body()));
        let mut products = Vec::new();
        for &op in body.iter().rev().skip_while(|&&op| Wgmma::of(op).is_none()).take_while(|&&op| !is_arithmetic(op)) {
            if Wgmma::of(op).is_some() {
                let goes_on =
                    |&(user, position): &(Op<'m>, usize)| user == end || position == 2 && products.contains(&user);
                if !matches!(&op.result(0).uses()[..], [only] if goes_on(only)) || stages_read(op).is_none() {
                    break;
                }
                products.insert(0, op);
            }
        }
        let first = *products.first()?;
        body.iter().take_while(|&&op| op != first).find(|&&op| is_arithmetic(op))?;

        let is_inside = |op: &Op<'m>| op.parent() == Some(repeat.0);
        let (mut own, mut views, mut shared) =
            (FxHashSet::from_iter(products.iter().copied()), FxHashSet::default(), Vec::new());
        for view in products.iter().flat_map(|product| product.operands()).filter(|operand| operand.ty().is_memref()) {
            for op in
                std::iter::successors(view.defining_op(), |op| op.get_operand(0)?.defining_op()).take_while(is_inside)
            {
                let Some(take) = RingTake::of(op) else {
                    views.insert(op);
                    continue;
                };
                own.insert(release_of(take)?);
                match readers(take).iter().all(|reader| products.contains(reader)) {
                    true => _ = own.insert(op),
                    false if shared.contains(&take) => {}
                    false => shared.push(take),
                }
            }
        }
        let in_order = |set: &FxHashSet<Op<'m>>| Vec::from_iter(body.iter().copied().filter(|op| set.contains(op)));
        let mut inputs = Vec::new();
        let read = |op: Op<'m>| Wgmma::of(op).map_or_else(|| op.operands(), |product| vec![product.a(), product.b()]);
        for value in in_order(&own).into_iter().chain(in_order(&views)).flat_map(read) {
            let is_own = value.ty().is_memref() || value.defining_op().is_some_and(|op| own.contains(&op));
            if value.block() == Some(repeat.body()) && !is_own && !inputs.contains(&value) {
                inputs.push(value);
            }
        }
        Some(Self { products, ops: in_order(&own), views: in_order(&views), shared, inputs })
    }

    /// Those that the rest of the trip makes, in registers.
    pub fn factors(&self) -> impl Iterator<Item = Value<'m>> {
        self.products.iter().map(|product| product.operand(0)).filter(|a| a.ty().is_vector() && self.inputs.contains(a))
    }

    pub fn obstacle(&self, repeat: For<'m>) -> Option<&'static str> {
        let Some(step) = repeat.step().as_integer().filter(|&step| step > 0) else {
            return Some("its step is not a constant");
        };
        let length = match Arith::defining(repeat.upper()) {
            Some((Arith::AddI, sum)) if sum.operand(0) == repeat.lower() => sum.operand(1).as_integer(),
            _ => repeat
                .upper()
                .as_integer()
                .zip(repeat.lower().as_integer())
                .and_then(|(upper, lower)| upper.checked_sub(lower)),
        };
        if length.is_some_and(|length| length <= step) {
            return Some("it has no second trip");
        }
        repeat.0.descendants().into_iter().find_map(|op| match Kind::of(op) {
            Kind::RingFill(_) => Some("it has no producer"),
            Kind::RingTake(_) if !is_deep(op) => Some("its rings have one stage"),
            Kind::Alloc(_) => Some("it has a buffer of its own"),
            _ => None,
        })
    }

    /// The arguments of the body that the products' results arrive in, each with its product's result.
    fn sums(&self, repeat: For<'m>) -> Vec<(Value<'m>, Value<'m>)> {
        let pairs = repeat.carried().into_iter().zip(repeat.yielded());
        pairs.filter(|(_, yielded)| yielded.defining_op().is_some_and(|op| self.products.contains(&op))).collect()
    }

    /// The first of the products that lead to `sum`, each from the result of the one before.
    fn start_of(&self, sum: Value<'m>) -> Wgmma<'m> {
        let own = |value: Value<'m>| value.defining_op().filter(|op| self.products.contains(op)).map(Wgmma);
        std::iter::successors(own(sum), |product| own(product.accumulator())).last().expect("a product")
    }

    /// The rest of a trip: up to the last product that comes before all arithmetic, then what can overlap the tail, and
    /// then what must wait for it.
    fn rest(&self, repeat: For<'m>) -> [Vec<Op<'m>>; 3] {
        let mut ops = repeat.body().ops();
        ops.pop();
        let is_left =
            |op: &Op<'m>| op.operands().first().is_some_and(|source| source.ty().is_memref() && self.takes(*source));
        ops.retain(|op| !self.ops.contains(op) && !is_left(op));
        let mut waiting: FxHashSet<_> = self.sums(repeat).into_iter().map(|(argument, _)| argument).collect();
        let uses = |op: Op<'m>, values: &FxHashSet<Value<'m>>| {
            op.with_descendants().flat_map(Op::operands).any(|operand| values.contains(&operand))
        };
        let leading = ops.iter().take_while(|&&op| !is_arithmetic(op) && !uses(op, &waiting));
        let head =
            leading.enumerate().filter(|&(_, &op)| Wgmma::of(op).is_some()).last().map_or(0, |(last, _)| last + 1);
        let (mut middle, mut late) = (Vec::new(), Vec::new());
        for op in ops.split_off(head) {
            // The tail still reads the registers that the next factor is to have.
            let is_factor = Kind::of(op).is_pure() && self.factors().any(|factor| factor.defining_op() == Some(op));
            let is_held_up = !Kind::of(op).is_pure() && late.iter().any(|&op| !Kind::of(op).is_pure());
            if is_factor || is_held_up || uses(op, &waiting) {
                waiting.extend(op.results());
                late.push(op);
            } else {
                middle.push(op);
            }
        }
        [ops, middle, late]
    }

    /// Whether `view` comes from a take that has moved into the tail.
    fn takes(&self, view: Value<'m>) -> bool {
        super::stage_of(view).is_some_and(|take| self.ops.contains(&take.0))
    }

    pub fn has_head(&self, repeat: For<'m>) -> bool {
        !self.rest(repeat)[0].is_empty()
    }
}

impl<'m> Scheduler<'_, 'm> {
    /// Gives the new loop. Its takes and releases get their conditions later, since waits are placed in straight code.
    pub(super) fn rotate(&self, repeat: For<'m>, tail: &Tail<'m>, guarded: &mut Vec<Guarded<'m>>) -> For<'m> {
        let (e, [head, middle, late]) = (self.e, tail.rest(repeat));
        let (arguments, sums): (Vec<_>, Vec<_>) = tail.sums(repeat).into_iter().unzip();
        let (others, passed): (Vec<_>, Vec<_>) = repeat
            .carried()
            .into_iter()
            .zip(repeat.yielded())
            .filter(|(argument, _)| !arguments.contains(argument))
            .unzip();
        let accumulators = sums.iter().map(|&sum| tail.start_of(sum).accumulator()).collect();
        let state = [passed, accumulators, tail.inputs.clone()].concat();
        let copy_all = |copier: &mut Copier<'m>, ops: &[Op<'m>]| ops.iter().for_each(|&op| _ = copier.copy(e, op));

        e.move_before(repeat.0);
        // The first trip's tail is skipped: it passes the initial sums on, and reads no input.
        let mut first = Copier::default();
        first.set(&repeat.carried(), &repeat.initial());
        let zero = |input: &Value<'m>| match input.element() {
            element if element.is_float() => e.splat(input.ty(), e.cx().float(element, 0.0)),
            element => e.splat(input.ty(), e.cx().integer(element, 0)),
        };
        let initial = [
            first.all(&others),
            first.all(&arguments),
            tail.inputs.iter().map(zero).collect(),
            vec![e.integer(Element::I1, 0)],
        ]
        .concat();
        let new = repeat.emit_like(e, &initial);
        e.within(new.body(), || {
            let (mut trip, mut carried) = (Copier::default(), new.carried());
            let is_later = carried.pop().expect("the flag");
            trip.set(&[repeat.counter()], &[new.counter()]);
            trip.set(&others, &carried);
            copy_all(&mut trip, &head);
            let flying = self.copy_tail(tail, &sums, &carried[others.len()..], is_later, guarded);
            trip.set(&arguments, &flying);
            copy_all(&mut trip, &middle);
            // It only says where the wait belongs.
            let types = flying.iter().map(|sum| sum.ty());
            trip.set(&arguments, &WgmmaWait::emit(e, &flying, 0).results(types).build().results());
            copy_all(&mut trip, &late);
            e.op("scf.yield").operands(trip.all(&state)).operand(e.integer(Element::I1, 1)).build();
        });
        let (mut end, mut results) = (Copier::default(), new.0.results());
        // A branch around a loop without trips would have ptxas move the making of its sums into it, and serialise it.
        let has_run = results.pop().expect("the flag");
        end.set(&others, &results);
        end.set(&arguments, &self.copy_tail(tail, &sums, &results[others.len()..], has_run, guarded));
        self.editor.replace(repeat.0, &end.all(&repeat.carried()));
        new
    }

    /// `state` has an accumulator for each of `sums`, and then the inputs. Gives the new sums.
    fn copy_tail(
        &self,
        tail: &Tail<'m>,
        sums: &[Value<'m>],
        state: &[Value<'m>],
        predicate: Value<'m>,
        guarded: &mut Vec<Guarded<'m>>,
    ) -> Vec<Value<'m>> {
        let (e, mut copier) = (self.e, Copier::default());
        copier.set(&tail.inputs, &state[sums.len()..]);
        let (takes, rest): (Vec<Op<'m>>, Vec<_>) = tail.ops.iter().partition(|&&op| RingTake::of(op).is_some());
        let mut conditional = Vec::from_iter(takes.iter().map(|&take| copier.copy(e, take)));
        // A take under a condition has no views to give.
        for take in tail.shared.iter().copied().chain(takes.into_iter().map(RingTake)) {
            let (ring, step) = (Ring::used_by(take.0).expect("a ring"), copier.get(take.step()));
            let stage = e.cast(Arith::IndexCast, e.apply(Arith::RemUI, [step, e.i32(ring.stages())]), Element::Index);
            copier.set(
                &take.0.results(),
                &Vec::from_iter(ring.buffers().into_iter().map(|buffer| view_at(e, buffer, stage))),
            );
        }
        tail.views.iter().for_each(|&op| _ = copier.copy(e, op));
        for op in rest {
            if Wgmma::of(op).is_none() {
                conditional.push(copier.copy(e, op));
                continue;
            }
            let mut operands = copier.all(&op.operands());
            if let Some(position) = sums.iter().position(|&sum| tail.start_of(sum).0 == op) {
                operands[2] = state[position];
            }
            e.set_location(op.location());
            let product = e.like(op).operands(operands).operand(predicate).value(op.result(0).ty());
            copier.set(&op.results(), &[product]);
        }
        let product = Wgmma(copier.get(sums[0]).defining_op().expect("a product"));
        guarded.extend(conditional.into_iter().map(|op| (op, product)));
        copier.all(sums)
    }
}
