//! Faults, assertions and printing.

use mgpu_dialect::{
    Element,
    attributes::FaultName,
    ir::Op,
    ops::{Fault, FormatPiece, Print},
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
        let pieces = print.pieces().expect("a verified format");
        let spell = |piece: &FormatPiece| match *piece {
            FormatPiece::Character(brace @ ('{' | '}')) => format!("{brace}{brace}"),
            FormatPiece::Character(character) => character.into(),
            FormatPiece::Value => "{}".into(),
            FormatPiece::Coordinates => vec!["{}"; frame.shape().len()].join(", "),
        };
        let format: String = pieces.iter().map(spell).collect();
        for (register, offset) in frame.registers().offsets().enumerate() {
            let coordinate = self.coordinate(frame, &offset);
            self.when(self.narrow.and(self.owns(frame), self.holds(frame.shape(), &coordinate)), || {
                let mut elements = values.iter().map(|registers| registers[register % registers.len()]);
                let mut operands = Vec::new();
                for piece in &pieces {
                    match piece {
                        FormatPiece::Character(_) => {}
                        FormatPiece::Value => operands.extend(elements.next()),
                        FormatPiece::Coordinates => operands.extend(coordinate.iter().map(|&c| self.narrow.value(c))),
                    }
                }
                Print::emit(self.e, &operands, format.clone()).build();
            });
        }
        Vec::new()
    }
}
