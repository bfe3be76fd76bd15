//! Loads, stores and atomics, one lane after another.

use super::memory::Request;
use super::step::Flow;
use super::{Checked, Turn};
use crate::check::Touch;
use crate::isa::{Access, Action, Atomic};
use crate::registers::{Lanes, Reg, WARP_SIZE, each_lane, first_lane};
use crate::report::FindingKind;
use crate::space::Space;
use crate::types::Type;

/// The bits of one element, packed or not.
fn element_mask(element: Type) -> u64 {
    u64::MAX >> (64 - element.width())
}

impl Turn<'_, '_> {
    pub(super) fn access(&mut self, access: &Access, pc: u32, lanes: Lanes) -> Checked<Flow> {
        let Access { ref action, address, element, ref registers, strong, .. } = *access;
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
        if self.cluster.blocks.len() > 1 && matches!(address.space, None | Some(Space::Cluster)) {
            each_lane(lanes).try_for_each(|lane| self.visit(request(lane), None))?;
        }
        self.count(lanes, request, false);
        self.device.spend(lanes.count_ones());
        let mut is_poll = strong.is_some();
        let mut values = [0; WARP_SIZE];
        match action {
            // Every warp starts with many of these, and all lanes get the same.
            Action::Load { .. }
                if address.space == Some(Space::Param) && bases.iter().all(|&base| base == bases[0]) =>
            {
                values = [self.load(first)?; WARP_SIZE];
            }
            Action::Load { used_bytes: Some(used), .. } => {
                for lane in each_lane(lanes) {
                    values[lane] = self.load_used_bytes(request(lane), *used)?;
                }
            }
            Action::Load { .. } if access.may_be_narrow() => each_lane(lanes).try_for_each(|lane| {
                self.update_word(access, request(lane), 0, |_, old| {
                    values[lane] = old;
                    old
                })
            })?,
            Action::Load { .. } => self.update(lanes, request, |request, old| {
                values[request.lane] = old;
                old
            })?,
            Action::Store => {
                is_poll = false;
                let values = self.pack(element, registers);
                self.update(lanes, request, |request, _| values[request.lane])?;
            }
            Action::Atomic { op, operands, expected } => {
                let mut requests = each_lane(lanes).map(request);
                if let Some(stray) =
                    requests.find(|request| !matches!(request.space, Space::Global | Space::Shared | Space::Cluster))
                {
                    return Err(self.fault(FindingKind::Stray, stray, "is in neither global nor shared memory"));
                }
                let (operand, compared) = (self.pack(element, operands), self.pack(element, expected));
                let mut change = |Request { lane, space, .. }, old: u128| {
                    let combine = |shift: u32| {
                        let new = op.apply(element, space, (old >> shift) as u64, (operand[lane] >> shift) as u64);
                        u128::from(new & element_mask(element)) << shift
                    };
                    let new = if expected.is_empty() || old == compared[lane] {
                        (0..operands.len() as u32).map(|at| combine(at * element.width())).sum()
                    } else {
                        old
                    };
                    is_poll &= new == old;
                    values[lane] = old;
                    new
                };
                if access.may_be_narrow() {
                    for lane in each_lane(lanes) {
                        let neutral = if *op == Atomic::And { u128::MAX } else { compared[lane] };
                        self.update_word(access, request(lane), (operand[lane] ^ neutral) as u32, &mut change)?;
                    }
                } else {
                    self.update(lanes, request, change)?;
                }
            }
        }
        if !matches!(action, Action::Store) {
            self.unpack(access, lanes, &values);
        }
        if touch.writes() && !is_poll {
            self.device.spins.note_change();
        }
        if is_poll && self.warp().polls.is_spinning(pc, first.address) {
            self.note_spin(pc);
            self.cluster.gives_way |= first.space == Space::Global;
            self.cluster.time_out_waits(&self.device.program.code);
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

    fn pack(&mut self, element: Type, sources: &[Reg]) -> [u128; WARP_SIZE] {
        let (mut values, mask) = ([0; WARP_SIZE], element_mask(element));
        for (shift, &source) in (0_u32..).step_by(element.width() as usize).zip(sources) {
            for (value, &bits) in values.iter_mut().zip(&self.warp().registers[source]) {
                *value |= u128::from(bits & mask).wrapping_shl(shift);
            }
        }
        values
    }

    fn unpack(&mut self, access: &Access, lanes: Lanes, values: &[u128; WARP_SIZE]) {
        let whole = Type { bits: access.element.width(), ..access.element };
        for (shift, &result) in (0_u32..).step_by(whole.bits as usize).zip(&access.registers) {
            self.warp().registers.fill(result, lanes, |lane| whole.extend(values[lane].wrapping_shr(shift) as u64));
        }
    }
}
