//! Random ways in which the blocks of a cluster hand tiles to one another.

use mgpu::Element;

use super::{Generator, accesses::stored};
use crate::script::{Pick, Value};

impl Generator<'_> {
    pub(super) fn across_blocks(&self) {
        if self.one_in(3) && !self.s.per_lane { self.multicast() } else { self.visit_peer() }
    }

    /// A type and a shape that TMA can most often copy.
    pub(super) fn box_type(&self) -> (Element, Vec<i64>) {
        let element = self.among(&crate::harness::ordinary_elements()[2..]);
        let row = 128 / i64::from(element.bits()) * self.among(&[1, 2, 4, 8]) + i64::from(self.one_in(8));
        (element, vec![self.among(&[1, 3, 4, 8, 16]).min((512 / row).max(1)), row])
    }

    fn multicast(&self) {
        let (s, (element, shape)) = (self.s, self.box_type());
        let source = s.array(element, &[2 * shape[0] - self.between(0..=1).min(shape[0] - 1), shape[1]]);
        let tile = s.view(source, &[Pick::Tile(self.number(self.between(0..=1)), shape[0])]);
        let buffer = s.own_buffer(element, &shape);
        s.async_load(tile, buffer, Some(0), true);
        self.keep(s.load(buffer, None));
        self.add_place(buffer, &shape, false);
    }

    /// Orders what each actor has done before what its twin does, `distance` blocks on.
    fn hand_over(&self, distance: i64) {
        match self.s.per_lane || self.one_in(2) {
            true => self.s.cluster_barrier(),
            false => {
                self.note_if(true, "cluster: arrival at a peer");
                self.s.greet(self.s.rank(self.number(distance)), self.one_in(2));
            }
        }
    }

    /// Each actor reads or writes its row of another block's buffer.
    fn visit_peer(&self) {
        let (s, element, shape) = (self.s, stored(self.element()), self.shape());
        let (buffer, distance) =
            (s.buffer(element, &[&[s.actors()], &shape[..]].concat()), self.between(1..=s.cluster));
        let (own, value) = (s.row(buffer, s.actor()), self.own_value(element, &shape));
        let theirs = || -> Value {
            let row = s.row(s.peer(buffer, s.rank(self.number(distance))), s.actor());
            let flipped = || s.view(row, &[Pick::Slice(self.number(shape[0] - 1), self.number(-1), shape[0])]);
            if self.one_in(3) { flipped() } else { row }
        };
        if self.one_in(2) {
            self.note_if(true, "cluster: load from a peer");
            s.store(value, own, false);
            self.hand_over(s.cluster - distance);
            self.keep(s.load(theirs(), None));
            self.add_place(own, &shape, false);
        } else {
            self.note_if(true, "cluster: store to a peer");
            // The peer must have started.
            s.cluster_barrier();
            s.store(value, theirs(), false);
            self.hand_over(distance);
            self.keep(s.load(own, None));
            self.add_place(own, &shape, true);
        }
    }
}
