//! Atomics on a byte, which the hardware lacks. Compilers update the word around it, and leave the other bytes alone.
//!
//! Those bytes may be uninitialised, another thread's or past the end of the array, so no check applies to them.

use super::memory::Request;
use super::{Checked, Turn};
use crate::check::Touch;
use crate::isa::{Access, Action, Atomic, Idiom};
use crate::registers::WARP_SIZE;
use crate::space::Space;

impl Access {
    /// Whether it is of a kind that compilers use for this.
    pub(super) fn may_be_narrow(&self) -> bool {
        let is_plain_word = self.element.bytes() * self.registers.len() == 4
            && self.strong.is_some_and(|semantics| !semantics.acquires && !semantics.releases);
        is_plain_word
            && match &self.action {
                Action::Atomic { op, expected, .. } => {
                    matches!(op, Atomic::And | Atomic::Or | Atomic::Xor) || !expected.is_empty()
                }
                _ => self.idiom == Some(Idiom::Guess),
            }
    }
}

impl Turn<'_, '_> {
    /// As [`Self::update`], for one lane's access to a word of which it can change only the bits `changeable`.
    pub(super) fn update_word(
        &mut self,
        access: &Access,
        request: Request,
        changeable: u32,
        mut change: impl FnMut(Request, u128) -> u128,
    ) -> Checked {
        self.check_alignment(request)?;
        let Request { lane, space, address, strong, .. } = request;
        let old = [0, 1, 2, 3].map(|byte| self.peek(space, address + byte));
        let byte = changeable.trailing_zeros() / 8 % 4;
        if changeable >> (8 * byte) > 0xff || old == [None; 4] {
            return self.update(1 << lane, |_| request, change);
        }
        let new = change(request, u32::from_le_bytes(old.map(Option::unwrap_or_default)).into());
        let (slot, generic) = (self.warp * WARP_SIZE + lane, space.window() + address);
        let semantics = strong.filter(|_| self.device.options.checks);
        if let Some(semantics) = semantics {
            self.cluster.order.observe(&self.device.order, slot, generic, semantics);
        }
        if changeable != 0 {
            let touch = if access.idiom == Some(Idiom::StoreOfBits) { Touch::BitsWrite } else { request.touch };
            let part = Request { address: address + u64::from(byte), bytes: 1, touch, strong: None, ..request };
            self.update(1 << lane, |_| part, |_, _| new >> (8 * byte))?;
        }
        if let Some(semantics) = semantics.filter(|_| request.touch.writes()) {
            self.cluster.order.publish(&mut self.device.order, slot, generic, space == Space::Global, semantics);
        }
        Ok(())
    }

    /// A byte of global or shared memory, unseen by the checks.
    fn peek(&mut self, space: Space, address: u64) -> Option<u8> {
        let mut lock = None;
        let (base, bytes, _) = match space {
            Space::Global => self.device.memory.nearest(address).parts(address, &mut lock),
            Space::Shared | Space::Cluster => {
                let owner = self.cluster.owner(self.rank, space, address);
                self.cluster.blocks[owner].parts()
            }
            _ => return None,
        };
        bytes.get().get(address.wrapping_sub(base) as usize).copied()
    }
}
