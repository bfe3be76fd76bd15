//! TMA, which moves pieces of 16 bytes between a run of shared memory and a run or a box of other memory.

use super::memory::Request;
use super::transit::Transfer;
use super::{Checked, Turn};
use crate::check::Touch;
use crate::decode::Address;
use crate::isa::{BulkCopy, Direction, FarSide, GroupKind};
use crate::registers::{Reg, each_lane};
use crate::report::FindingKind;
use crate::space::Space;
use crate::tensor::{PIECE_BYTES, Piece, TensorMap, swizzle};
use crate::types::Type;

/// Of a box in shared memory. The swizzle follows from the address, so a box may start within its pattern.
const BOX_ALIGNMENT: u64 = 128;

/// A copy whose operands are known.
struct Plan {
    /// In the order in which they lie in shared memory, before swizzling.
    pieces: Vec<Piece>,
    space: Space,
    element: Type,
    swizzle_bytes: u64,
    /// Of the shared address.
    alignment: u64,
}

impl Turn<'_, '_> {
    pub(super) fn bulk_copy(&mut self, copy: &BulkCopy, pc: u32, lane: usize) -> Checked {
        let plan = match &copy.far {
            FarSide::Run { address, bytes, element } => self.plan_run(*address, *bytes, *element, lane),
            FarSide::Tensor { map, coordinates } => self.plan_box(copy, *map, coordinates, lane),
        };
        let plan = plan.map_err(|(kind, message)| self.finding(kind, pc, lane, message))?;
        let (space, address) = self.resolve(copy.shared, lane);
        let write = if copy.reduction.is_some() { Touch::Atomic } else { Touch::Write };
        let touch = if matches!(copy.direction, Direction::Store) { Touch::Read } else { write };
        let shared = Request { pc, lane, space, address, bytes: plan.pieces.len() * PIECE_BYTES, touch, strong: None };
        if !address.is_multiple_of(plan.alignment) {
            let problem = format!("is misaligned; this copy needs a multiple of {}", plan.alignment);
            return Err(self.fault(FindingKind::Misaligned, shared, &problem));
        }
        let reduction = copy.reduction.map(|op| (op, plan.element));
        let near = |start: Request, at: usize| {
            let address = swizzle(start.address + (at * PIECE_BYTES) as u64, plan.swizzle_bytes, 0);
            Request { address, bytes: PIECE_BYTES, ..start }
        };
        let far = |piece: &Piece, touch| Request {
            space: plan.space,
            address: piece.address,
            bytes: PIECE_BYTES,
            touch,
            ..shared
        };

        let Direction::Load { barrier, multicast } = copy.direction else {
            let [reader, writer] = [false, true].map(|writes| self.copy_stamp(GroupKind::Bulk, lane, writes));
            self.visit(shared, Some(reader))?;
            // The hardware writes a whole piece even where the tensor ends within it.
            for (at, piece) in plan.pieces.iter().enumerate().filter(|(_, piece)| piece.inside != 0) {
                self.transfer(Transfer::new((near(shared, at), reader), (far(piece, write), writer), reduction))?;
            }
            return Ok(());
        };

        let barrier = self.locate_barrier(barrier, pc, lane);
        let mut targets = Vec::new();
        for rank in each_lane(self.destinations(shared, barrier, multicast)?) {
            let [start, barrier] =
                [shared, barrier].map(|own| Request { address: Space::in_block(own.address, rank), ..own });
            let stamp = self.expect_signal(barrier, shared.bytes)?;
            self.visit(start, Some(stamp))?;
            if let Some(source) = plan.pieces.first().filter(|_| plan.space == Space::Shared) {
                self.visit(far(source, Touch::Read), Some(stamp))?;
            }
            targets.insert(if rank == self.rank { 0 } else { targets.len() }, (start, stamp));
        }
        for (at, piece) in plan.pieces.iter().enumerate() {
            let source = (Request { bytes: piece.inside, ..far(piece, Touch::Read) }, targets[0].1);
            let mut transfer = Transfer::new(source, targets[0], reduction);
            // A multicast reads once, and its first target may be the last to end.
            if targets.len() > 1 {
                self.read_source(&mut transfer)?;
            }
            for &(start, stamp) in &targets {
                self.transfer(Transfer { write: (near(start, at), stamp), ..transfer })?;
            }
        }
        Ok(())
    }

    /// The set of the ranks of the blocks that a load fills. It is not empty.
    fn destinations(&self, shared: Request, barrier: Request, multicast: Option<Reg>) -> Checked<u32> {
        let (rank, blocks) = (Space::rank_of(shared.address), self.cluster.blocks.len());
        let message = match multicast.map(|mask| self.cluster.warps[self.warp].registers[mask][shared.lane] as u16) {
            Some(mask) if mask != 0 && u32::from(mask) >> blocks == 0 => return Ok(mask.into()),
            Some(mask) => format!("a multicast needs a mask of some of the cluster's {blocks} blocks, not {mask:#b}"),
            None if rank >= blocks => format!("the copy is to block {rank} of a cluster of {blocks}"),
            None if rank == Space::rank_of(barrier.address) => return Ok(1 << rank),
            None => "the mbarrier of a copy must be in the same block as its destination".into(),
        };
        Err(self.finding(FindingKind::Asynchronous, shared.pc, shared.lane, message))
    }

    fn plan_run(
        &self,
        address: Address,
        bytes: Reg,
        element: Type,
        lane: usize,
    ) -> Result<Plan, (FindingKind, String)> {
        let (space, start) = self.resolve(address, lane);
        let (bytes, alignment) =
            (u64::from(self.cluster.warps[self.warp].registers[bytes][lane] as u32), PIECE_BYTES as u64);
        if !start.is_multiple_of(alignment) || !bytes.is_multiple_of(alignment) {
            let message = format!(
                "the bulk copy of {bytes} bytes at {space} address {start:#x} is misaligned; both need a multiple of 16"
            );
            return Err((FindingKind::Misaligned, message));
        }
        if bytes > Space::Shared.capacity() {
            return Err((
                FindingKind::Stray,
                format!("the bulk copy of {bytes} bytes is out of bounds of shared memory"),
            ));
        }
        let pieces =
            (0..bytes).step_by(PIECE_BYTES).map(|at| Piece { address: start.wrapping_add(at), inside: PIECE_BYTES });
        Ok(Plan { pieces: pieces.collect(), space, element, swizzle_bytes: 0, alignment })
    }

    fn plan_box(
        &self,
        copy: &BulkCopy,
        map: Address,
        coordinates: &[Reg],
        lane: usize,
    ) -> Result<Plan, (FindingKind, String)> {
        let refuse = |message| Err((FindingKind::Asynchronous, message));
        let (space, address) = self.resolve(map, lane);
        let Some(map) = self.tensor_map(space, address) else {
            return refuse(format!(
                "there is no tensor map at {space} address {address:#x}; pass the generic address of a parameter"
            ));
        };
        let registers = &self.cluster.warps[self.warp].registers;
        let start: Vec<_> = coordinates.iter().map(|&reg| i64::from(registers[reg][lane] as i32)).collect();
        let (name, element) = map.element.ptx();
        if start.len() != map.dims.len() {
            return refuse(format!(
                "the copy has {} coordinates, and its tensor map has rank {}",
                start.len(),
                map.dims.len()
            ));
        }
        if start[0] * element.bytes() as i64 % PIECE_BYTES as i64 != 0 {
            let message =
                format!("the box at {start:?} is misaligned; its innermost start needs a multiple of 16 bytes");
            return Err((FindingKind::Misaligned, message));
        }
        if matches!(copy.direction, Direction::Store) && start.iter().any(|&coordinate| coordinate < 0) {
            return refuse(format!("a tensor store cannot start at a negative coordinate, as in {start:?}"));
        }
        if let Some(types) =
            copy.reduction.map(|op| op.bulk_types()).filter(|types| !types.split(' ').any(|ty| ty == name))
        {
            return refuse(format!("the tensor map has elements of type {name}; this reduction needs one of: {types}"));
        }
        let swizzle_bytes = u64::from(map.swizzle_bytes);
        Ok(Plan { pieces: map.pieces(&start), space: Space::Global, element, swizzle_bytes, alignment: BOX_ALIGNMENT })
    }

    fn tensor_map(&self, space: Space, address: u64) -> Option<&TensorMap> {
        let launch = &self.device.launch;
        let mut maps = self.device.entry.params[launch.params.len()..].iter().zip(launch.tensor_maps);
        maps.find(|(param, _)| (param.space, param.address) == (space, address)).map(|(_, map)| map)
    }
}
