//! Random ways in which the lanes or warpgroups of a block hand values to one another.

use mgpu::Element;

use super::{Generator, accesses::stored};
use crate::script::Value;

impl Generator<'_> {
    /// A value that differs from actor to actor.
    pub(super) fn own_value(&self, element: Element, shape: &[i64]) -> Value {
        let own = self.s.load(self.s.own_array(stored(element), shape), None);
        self.mixed(self.s.cast(own, element, true))
    }

    pub(super) fn collective(&self) {
        let (s, element) = (self.s, self.element());
        if self.one_in(4) {
            let element = self.among(&[Element::I32, Element::F32]);
            return self.keep_sum(s.shuffle(self.own_value(element, &[]), self.between(0..=31)));
        }
        let shape = if self.one_in(2) { Vec::new() } else { vec![self.between(1..=5)] };
        let across = self.among(&[31, self.between(1..=31)]);
        self.keep_sum(s.redux(self.kind(element), self.own_value(element, &shape), across));
    }

    /// Each actor fills its row of a buffer, and after a barrier reads another's.
    pub(super) fn exchange(&self) {
        let (s, element, shape) = (self.s, stored(self.element()), self.shape());
        let buffer = s.buffer(element, &[&[s.actors()], &shape[..]].concat());
        match self.one_in(3) {
            true => s.copy(s.own_array(element, &shape), s.row(buffer, s.actor()), None, false),
            false => s.store(self.own_value(element, &shape), s.row(buffer, s.actor()), false),
        }
        s.barrier();
        let next = s.arith("addi", s.actor(), self.number(self.between(1..=s.actors() - 1)));
        let other = s.row(buffer, s.arith("remui", next, s.index(s.actors())));
        self.keep(s.load(other, None));
        self.add_place(other, &shape, false);
    }
}
