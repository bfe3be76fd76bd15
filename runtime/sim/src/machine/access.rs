//! Loads, stores and atomics, one lane after another.

use super::memory::Request;
use super::step::Flow;
use super::{Checked, Turn};
use crate::check::Touch;
use crate::isa::{Access, Action};
use crate::registers::{Lanes, Reg, each_lane, first_lane};
use crate::report::FindingKind;
use crate::space::Space;
use crate::types::Type;

/// The bits of one element, packed or not.
fn element_mask(element: Type) -> u64 {
    u64::MAX >> (64 - element.width())
}

impl Turn<'_, '_> {
    pub(super) fn access(&mut self, access: &Access, pc: u32, lanes: Lanes) -> Checked<Flow> {
        let Access { ref action, address, element, ref registers, strong } = *access;
        let touch = match (action, strong) {
            (Action::Load { non_coherent: true, .. }, _) => Touch::NonCoherentRead,
            (Action::Load { .. }, None) => Touch::Read,
            (Action::Load { .. }, Some(_)) => Touch::StrongRead,
            (Action::Store, None) => Touch::Write,
            (Action::Store, Some(_)) => Touch::StrongWrite,
            (Action::Atomic { .. }, _) => Touch::Atomic,
        };
        let (bases, bytes) = (self.warp().registers[address.base], registers.len() * element.bytes());
        let request = |lane: usize| {
            let (space, address) = address.resolve(bases[lane]);
            Request { pc, lane, space, address, bytes, touch, strong }
        };
        let first = request(first_lane(lanes));
        let mut is_poll = strong.is_some();
        match action {
            // Every warp starts with many of these, and all lanes get the same.
            Action::Load { .. }
                if address.space == Some(Space::Param) && bases.iter().all(|&base| base == bases[0]) =>
            {
                let value = self.load(first)?;
                self.unpack(access, lanes, value);
            }
            Action::Load { used_bytes, .. } => {
                for lane in each_lane(lanes) {
                    let value = match used_bytes {
                        Some(used) => self.load_used_bytes(request(lane), *used)?,
                        None => self.load(request(lane))?,
                    };
                    self.unpack(access, 1 << lane, value);
                }
            }
            Action::Store => {
                is_poll = false;
                for lane in each_lane(lanes) {
                    let value = self.pack(element, registers, lane);
                    self.update(request(lane), |_| value)?;
                }
            }
            Action::Atomic { op, operands, expected } => {
                for request in each_lane(lanes).map(request) {
                    if !matches!(request.space, Space::Global | Space::Shared) {
                        return Err(self.fault(FindingKind::Stray, request, "is in neither global nor shared memory"));
                    }
                    let operand = self.pack(element, operands, request.lane);
                    let expected = (!expected.is_empty()).then(|| self.pack(element, expected, request.lane));
                    let combine = |old: u128, shift: u32| {
                        let new = op.apply(element, request.space, (old >> shift) as u64, (operand >> shift) as u64);
                        u128::from(new & element_mask(element)) << shift
                    };
                    let old = self.update(request, |old| {
                        let new = match expected {
                            Some(expected) if old != expected => old,
                            _ => (0..operands.len() as u32).map(|at| combine(old, at * element.width())).sum(),
                        };
                        is_poll &= new == old;
                        new
                    })?;
                    self.unpack(access, 1 << request.lane, old);
                }
            }
        }
        if is_poll && self.warp().polls.is_spinning(pc, first.address) {
            self.block.polls_global |= first.space == Space::Global;
            return Ok(Flow::Yield);
        }
        Ok(Flow::Next)
    }

    /// The bytes that LLVM added in widening a load may be anything, and anywhere.
    fn load_used_bytes(&mut self, request: Request, used: u32) -> Checked<u128> {
        self.check_alignment(request)?;
        (0..request.bytes).filter(|byte| used >> byte & 1 == 1).try_fold(0, |value, byte| {
            Ok(value
                | self.load(Request { address: request.address + byte as u64, bytes: 1, ..request })? << (8 * byte))
        })
    }

    #[inline]
    fn pack(&mut self, element: Type, sources: &[Reg], lane: usize) -> u128 {
        let (registers, mask) = (&self.warp().registers, element_mask(element));
        sources
            .iter()
            .rev()
            .fold(0, |value, &source| value << element.width() | u128::from(registers[source][lane] & mask))
    }

    #[inline]
    fn unpack(&mut self, access: &Access, lanes: Lanes, mut value: u128) {
        let whole = Type { bits: access.element.width(), ..access.element };
        for &result in &access.registers {
            let row = &mut self.warp().registers[result];
            each_lane(lanes).for_each(|lane| row[lane] = whole.extend(value as u64));
            value >>= whole.bits;
        }
    }
}
