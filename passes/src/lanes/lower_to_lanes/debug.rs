//! Faults, assertions and printing.

use mgpu_dialect::{
    Element,
    attributes::FaultName,
    ir::Op,
    ops::{Fault, Print},
};
use mgpu_layout::{Arithmetic, Layout};

use super::{LaneLowering, tile::LaneTile};
use crate::ints::Int;

impl<'m> LaneLowering<'_, 'm> {
    /// `numbers` are the index, the extent and the detail.
    pub(super) fn fault(&self, kind: FaultName, numbers: [Int<'m>; 3]) {
        let [index, extent, detail] = numbers.map(|number| self.wide.value(number));
        Fault::emit(self.e, index, extent, detail, None, kind, None, None).build();
    }

    /// The fault of an index that is outside `subject`. `dimension` is the code of a `FaultDimension`.
    pub(super) fn fault_in(&self, subject: String, dimension: Int<'m>, kind: FaultName, numbers: [Int<'m>; 3]) {
        let [index, extent, detail] = numbers.map(|number| self.wide.value(number));
        let dimension = (dimension != 0.into()).then(|| self.wide.value(dimension));
        Fault::emit(self.e, index, extent, detail, dimension, kind, None, Some(subject)).build();
    }

    pub(super) fn assert(&self, op: Op<'m>) -> Vec<LaneTile<'m>> {
        let message = op.attribute("msg").and_then(|message| message.as_string()).map(Into::into);
        self.when(self.wide.not(self.int(Int::Value(op.operand(0)))), || {
            let zero = self.e.integer(Element::Index, 0);
            Fault::emit(self.e, zero, zero, zero, None, FaultName::Assertion, message, None).build();
        });
        Vec::new()
    }

    pub(super) fn print(&self, print: Print<'m>, frame: &Layout) -> Vec<LaneTile<'m>> {
        let values: Vec<_> = print.values().into_iter().map(|old| self.registers(&self.tile(old, frame))).collect();
        let format = match frame.shape().len() {
            0 => print.format(),
            rank => format!("[{}] {}", vec!["{}"; rank].join(", "), print.format()),
        };
        for (register, offset) in frame.registers().offsets().enumerate() {
            let coordinate = self.coordinate(frame, &offset);
            self.when(self.narrow.and(self.owns(frame), self.holds(frame.shape(), &coordinate)), || {
                let elements = values.iter().map(|registers| registers[register % registers.len()]);
                let operands: Vec<_> = coordinate.iter().map(|&c| self.narrow.value(c)).chain(elements).collect();
                Print::emit(self.e, &operands, format.clone()).build();
            });
        }
        Vec::new()
    }
}
