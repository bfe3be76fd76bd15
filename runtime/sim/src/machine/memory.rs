//! Finds the bytes behind an address, and lets one lane read or change them under all checks.

use super::{Checked, Turn};
use crate::check::{Conflict, Shadow, Touch};
use crate::isa::Semantics;
use crate::launch::{Bytes, Memory};
use crate::program::Entry;
use crate::registers::{WARP_SIZE, first_lane};
use crate::report::{Finding, FindingKind};
use crate::space::Space;

struct Region<'r> {
    address: u64,
    bytes: Bytes<'r>,
    /// None where races are not looked for.
    shadow: Option<Shadow>,
}

impl Region<'_> {
    fn end(&self) -> u64 {
        self.address.saturating_add(self.bytes.get().len() as u64)
    }
}

impl Bytes<'_> {
    #[inline]
    fn get(&self) -> &[u8] {
        match self {
            Self::Writable(bytes) => bytes,
            Self::ReadOnly(bytes) => bytes,
        }
    }

    #[inline]
    fn reborrow(&mut self) -> Bytes<'_> {
        match self {
            Self::Writable(bytes) => Bytes::Writable(bytes),
            Self::ReadOnly(bytes) => Bytes::ReadOnly(bytes),
        }
    }
}

/// Global memory and the entry's parameters.
pub(super) struct DeviceMemory<'r> {
    /// In order of address.
    regions: Vec<Region<'r>>,
    params: Vec<u8>,
}

impl<'r> DeviceMemory<'r> {
    pub fn new(
        memory: &'r mut Memory<'_>,
        variables: &'r mut [u8],
        entry: &Entry,
        params: &[u64],
        checks: bool,
    ) -> Result<Self, String> {
        let region = |address, bytes: Bytes<'r>, checked: bool| Region {
            shadow: (checks && checked).then(|| Shadow::new(address, bytes.get().len(), true)),
            address,
            bytes,
        };
        let mappings = memory.regions.iter_mut().filter(|mapping| !mapping.bytes.get().is_empty());
        let mut regions: Vec<_> =
            mappings.map(|mapping| region(mapping.address, mapping.bytes.reborrow(), mapping.checked)).collect();
        regions.sort_by_key(|region| region.address);
        regions.push(region(Space::Global.first_address(), Bytes::Writable(variables), true));
        if let Some([low, high]) = regions.array_windows().find(|[low, high]| low.end() > high.address) {
            return Err(format!(
                "the region from {:#x} to {:#x} runs into what starts at {:#x}",
                low.address,
                low.end(),
                high.address
            ));
        }
        let mut bytes = Vec::new();
        for (param, value) in entry.params.iter().zip(params) {
            bytes.resize(param.address as usize, 0);
            bytes.extend(&value.to_le_bytes()[..param.bytes as usize]);
        }
        Ok(Self { regions, params: bytes })
    }

    /// The last region that starts at or below `address`, or else the first.
    #[inline]
    fn nearest(&mut self, address: u64) -> &mut Region<'r> {
        let at = self.regions.partition_point(|region| region.address <= address);
        &mut self.regions[at.saturating_sub(1)]
    }
}

/// An access by one lane, of 1, 2, 4, 8 or 16 bytes.
#[derive(Clone, Copy)]
pub(super) struct Request {
    pub pc: u32,
    pub lane: usize,
    pub space: Space,
    pub address: u64,
    pub bytes: usize,
    pub touch: Touch,
    pub strong: Option<Semantics>,
}

/// The bytes of an access, lowest first.
#[inline]
fn word(bytes: &[u8]) -> u128 {
    match *bytes {
        [a] => a.into(),
        [a, b] => u16::from_le_bytes([a, b]).into(),
        [a, b, c, d] => u32::from_le_bytes([a, b, c, d]).into(),
        [a, b, c, d, e, f, g, h] => u64::from_le_bytes([a, b, c, d, e, f, g, h]).into(),
        _ => bytes.first_chunk().map_or(0, |&all| u128::from_le_bytes(all)),
    }
}

impl Turn<'_, '_> {
    pub(super) fn load(&mut self, request: Request) -> Checked<u128> {
        self.update(request, |old| old)
    }

    /// Gives the old value. If the request is one that writes, `change` of that value takes its place.
    #[inline]
    pub(super) fn update(&mut self, request: Request, change: impl FnOnce(u128) -> u128) -> Checked<u128> {
        let Request { pc, lane, space, address, bytes, touch, strong } = request;
        self.check_alignment(request)?;
        let (device, block) = (&mut *self.device, &mut *self.block);
        let (base, mut memory, shadow) = match space {
            Space::Global => {
                let region = device.memory.nearest(address);
                (region.address, region.bytes.reborrow(), region.shadow.as_mut())
            }
            Space::Shared => (space.first_address(), Bytes::Writable(&mut block.shared), block.shadow.as_mut()),
            Space::Local => (0, Bytes::Writable(block.warps[self.warp].local(lane)), None),
            Space::Const => (0, Bytes::ReadOnly(&device.program.storage.constant), None),
            Space::Param => (0, Bytes::ReadOnly(&device.memory.params), None),
        };
        let (offset, size) = (address.wrapping_sub(base) as usize, memory.get().len());
        let Some(old_bytes) = memory.get().get(offset..).and_then(|rest| rest.get(..bytes)) else {
            let nearest = format!("the nearest {space} memory is the {size} bytes at {base:#x}");
            return Err(self.fault(FindingKind::Stray, request, &format!("is out of bounds; {nearest}")));
        };
        let old = word(old_bytes);
        let new = change(old).to_le_bytes();
        if let Some(shadow) = shadow {
            let (slot, generic) = (self.warp * WARP_SIZE + lane, space.window() + address);
            if let Some(semantics) = strong.filter(|_| touch != Touch::StrongWrite) {
                block.order.observe(&device.order, slot, generic, semantics);
            }
            let accessor = block.order.accessor(&device.order, self.warp, lane, pc, touch);
            if let Err((at, conflict)) = shadow.access(&accessor, address, old_bytes, &new[..bytes]) {
                return Err(self.conflict(request, at, conflict));
            }
            if let Some(semantics) = strong.filter(|_| touch.writes()) {
                block.order.publish(&mut device.order, slot, generic, space == Space::Global, semantics);
            }
        }
        match &mut memory {
            _ if !touch.writes() => {}
            Bytes::Writable(memory) => memory[offset..][..bytes].copy_from_slice(&new[..bytes]),
            Bytes::ReadOnly(_) => {
                return Err(self.fault(FindingKind::Stray, request, "is to memory that is read-only"));
            }
        }
        Ok(old)
    }

    #[inline]
    pub(super) fn check_alignment(&self, request: Request) -> Checked {
        if request.address & (request.bytes as u64 - 1) == 0 {
            return Ok(());
        }
        Err(self.fault(
            FindingKind::Misaligned,
            request,
            &format!("is misaligned; it needs a multiple of {}", request.bytes),
        ))
    }

    #[cold]
    pub(super) fn fault(&self, kind: FindingKind, request: Request, problem: &str) -> Box<Finding> {
        let Request { pc, lane, space, address, bytes, touch, .. } = request;
        self.finding(
            kind,
            pc,
            lane,
            format!("the {bytes}-byte {} at {space} address {address:#x} {problem}", touch.name()),
        )
    }

    #[cold]
    fn conflict(&self, request: Request, at: u64, conflict: Conflict) -> Box<Finding> {
        let (kind, other, problem) = match conflict {
            Conflict::Uninitialised => {
                let problem = format!("finds uninitialised memory: nothing has written byte {at:#x}");
                return self.fault(FindingKind::Uninitialised, request, &problem);
            }
            Conflict::Race(other) => {
                let (name, by) =
                    (other.touch.name(), if other.block == self.block.number { "thread" } else { "block" });
                (
                    FindingKind::Race,
                    other,
                    format!("is in a race with another {by}'s {name} of byte {at:#x}: nothing orders the two"),
                )
            }
            Conflict::NonCoherent(other) => {
                let rule = "`ld.global.nc` is only for memory that the launch never writes";
                (
                    FindingKind::NonCoherent,
                    other,
                    format!("is in a race with an earlier {} of byte {at:#x}: {rule}", other.touch.name()),
                )
            }
        };
        let mut finding = self.fault(kind, request, &problem);
        let site = self.device.site(other.block, other.actor.into(), first_lane(other.lanes), other.pc);
        finding.notes.push((site, format!("that {} is here", other.touch.name())));
        finding
    }
}
