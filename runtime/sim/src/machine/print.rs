//! Calls of `vprintf`.

use super::memory::Request;
use super::{Checked, Turn};
use crate::check::Touch;
use crate::printf::{self, Arguments};
use crate::report::{Finding, FindingKind};
use crate::space::Space;

const MAX_PRINTED_BYTES: usize = 256 << 20;

/// The arguments of one lane's call, each at its natural alignment.
struct Buffer<'b, 't, 'r> {
    turn: &'b mut Turn<'t, 'r>,
    pc: u32,
    lane: usize,
    next: u64,
    taken: u32,
}

impl Buffer<'_, '_, '_> {
    fn read(&mut self, generic: u64, bytes: usize) -> Checked<u64> {
        let (space, address) = Space::of_generic(generic);
        let request = Request { pc: self.pc, lane: self.lane, space, address, bytes, touch: Touch::Read, strong: None };
        self.turn.load(request).map(|value| value as u64)
    }
}

impl Arguments for Buffer<'_, '_, '_> {
    type Error = Box<Finding>;

    fn next(&mut self, bytes: usize) -> Checked<u64> {
        let address = self.next.checked_next_multiple_of(bytes as u64).unwrap_or(self.next);
        (self.next, self.taken) = (address.wrapping_add(bytes as u64), self.taken + 1);
        self.read(address, bytes)
    }

    fn string(&mut self, address: u64, limit: usize) -> Checked<Vec<u8>> {
        let bytes = (0..limit as u64).map(|at| self.read(address.wrapping_add(at), 1).map(|byte| byte as u8));
        bytes.take_while(|byte| !matches!(byte, Ok(0))).collect()
    }
}

impl Turn<'_, '_> {
    pub(super) fn print(&mut self, pc: u32, lane: usize, format: u64, arguments: u64, result: Option<u64>) -> Checked {
        let mut buffer = Buffer { turn: self, pc, lane, next: 0, taken: 0 };
        buffer.next = buffer.read(Space::Local.window() + arguments, 8)?;
        let format = buffer.read(Space::Local.window() + format, 8)?;
        let format = buffer.string(format, usize::MAX)?;
        let mut text = Vec::new();
        printf::format(&format, &mut buffer, &mut text)?;
        let taken = buffer.taken;
        if self.device.printed.len() + text.len() > MAX_PRINTED_BYTES {
            let message =
                format!("the launch prints more than {} MiB; print from fewer threads", MAX_PRINTED_BYTES >> 20);
            return Err(self.finding(FindingKind::Trap, pc, lane, message));
        }
        let printed = &mut self.device.printed;
        // The text doubles its room when it grows.
        let needed = printed.len() + text.len();
        if needed <= printed.capacity() || self.device.supervisor.headroom.claim(2 * needed) {
            printed.extend(text);
        }
        if let Some(result) = result {
            // On a GPU the result is the number of arguments, not of characters.
            self.warp().local(lane)[result as usize..][..4].copy_from_slice(&taken.to_le_bytes());
        }
        Ok(())
    }
}
