//! Where the buffers of a kernel fit in shared memory.
//!
//! Invariant: two buffers share bytes only if their lifetimes do not overlap, or if one is laid over the other.
//!
//! ```mlir
//! %a = mgpu.alloc         // offset 0
//! mgpu.copy %a, %y        // the last use of %a
//! %b = mgpu.alloc         // offset 0 again, in a kernel of one warpgroup
//! %c = mgpu.alloc %b      // laid over %b
//! ```

use std::{cell::LazyCell, collections::BTreeMap, iter::successors, ops::RangeInclusive};

use mgpu_dialect::{
    Diagnostic, Function, WARPGROUP_LANES,
    ir::Op,
    ops::{Alloc, Kind},
};
use mgpu_layout::PanelLayout;
use rustc_hash::FxHashMap;

use super::{
    BUFFER_ALIGNMENT,
    lifetimes::{ALWAYS, Lifetimes},
};

pub const BARRIER_BYTES: i64 = 8;
/// Scratch space of up to this size keeps its memory to itself: reusing it would cost barriers, and save little.
pub const SMALL_SCRATCH_BYTES: i64 = 512;
/// With less scratch space for each warpgroup, a large exchange would take too many rounds.
pub const LEAST_POOL_BYTES: i64 = 1024;
/// What a pool shrinks to where the kernel's buffers leave no more.
pub const TIGHT_POOL_BYTES: i64 = 256;

/// A buffer, and those laid over it.
struct Slot<'m> {
    buffers: Vec<Op<'m>>,
    bytes: i64,
    alignment: i64,
    lifetime: RangeInclusive<usize>,
}

pub fn buffers(kernel: Function<'_>) -> Vec<Op<'_>> {
    kernel
        .0
        .descendants()
        .into_iter()
        .filter(|&op| matches!(Kind::of(op), Kind::Alloc(_) | Kind::Barriers(_)))
        .collect()
}

pub fn is_scratch(buffer: Op<'_>) -> bool {
    buffer.result(0).uses().first().is_some_and(|&(user, _)| matches!(Kind::of(user), Kind::UseScratch(_)))
}

/// `buffer`, and then each that the one before is laid over.
pub fn with_underlying(buffer: Op<'_>) -> impl Iterator<Item = Alloc<'_>> {
    successors(Alloc::of(buffer), |above| Alloc::of(above.over()?.defining_op()?))
}

/// The bytes from the start of the lowest buffer under `buffer` to its own.
pub fn displacement(buffer: Op<'_>) -> i64 {
    with_underlying(buffer).filter_map(Alloc::at).sum::<usize>() as i64
}

/// The shared memory that the kernel's buffers leave for each warpgroup.
pub fn free_bytes(kernel: Function<'_>) -> i64 {
    (kernel.target().limits().shared_bytes - place(kernel).bytes) / (kernel.threads() / WARPGROUP_LANES)
}

fn is_private(buffer: Op<'_>) -> bool {
    Alloc::of(buffer).is_some_and(Alloc::private)
}

/// The bytes from one warpgroup's private buffers to those of the next, rounded up for the widest swizzle.
pub fn private_pitch(kernel: Function<'_>) -> i64 {
    let end = |buffer| Alloc(buffer).offset().unwrap_or(0) as i64 + footprint(buffer);
    pitch_of(buffers(kernel).into_iter().filter(|&buffer| is_private(buffer)).map(end).max().unwrap_or(0))
}

fn pitch_of(bytes: i64) -> i64 {
    (bytes as u64).next_multiple_of(PanelLayout::alignment_of(PanelLayout::PANELS[0]) as u64) as i64
}

/// Where each buffer goes.
#[derive(Default)]
pub struct Placement<'m> {
    pub offsets: Vec<(Op<'m>, i64)>,
    pub bytes: i64,
}

/// The private buffers of each warpgroup come first, and then the others.
pub fn place<'m>(kernel: Function<'m>) -> Placement<'m> {
    let buffers = buffers(kernel);
    let lifetimes = LazyCell::new(|| Lifetimes::of_kernel(kernel));
    let mut slots: Vec<Slot<'m>> = Vec::new();
    let mut homes = FxHashMap::default();
    for &buffer in &buffers {
        let panel = Alloc::of(buffer).and_then(Alloc::tiling).unwrap_or(0) as i64;
        let (bytes, alignment) = (footprint(buffer), PanelLayout::alignment_of(panel));
        let is_small_scratch = bytes <= SMALL_SCRATCH_BYTES && is_scratch(buffer);
        let lifetime = if buffers.len() > 1 && !is_small_scratch { lifetimes.of(buffer) } else { ALWAYS };
        let under = buffer.get_operand(0).and_then(|under| under.defining_op());
        let home = under.and_then(|under| homes.get(&under).copied()).unwrap_or(slots.len());
        homes.insert(buffer, home);
        match slots.get_mut(home) {
            Some(slot) => {
                slot.buffers.push(buffer);
                (slot.bytes, slot.alignment) =
                    (slot.bytes.max(displacement(buffer) + bytes), slot.alignment.max(alignment));
                slot.lifetime = *slot.lifetime.start().min(lifetime.start())..=*slot.lifetime.end().max(lifetime.end());
            }
            None => slots.push(Slot { buffers: vec![buffer], bytes, alignment, lifetime }),
        }
    }
    slots.sort_by_key(|slot| (-slot.alignment, -slot.bytes));
    let warpgroups = (kernel.threads() + WARPGROUP_LANES - 1) / WARPGROUP_LANES;
    if warpgroups == 1 {
        return pack(&slots, 0);
    }
    let (private, common): (Vec<_>, _) = slots.into_iter().partition(|slot| is_private(slot.buffers[0]));
    let private = pack(&private, 0);
    let mut all = pack(&common, warpgroups * pitch_of(private.bytes));
    all.offsets.extend(private.offsets);
    all
}

/// Puts each slot in turn at the lowest offset from `floor` on that is free throughout its life.
fn pack<'m>(slots: &[Slot<'m>], floor: i64) -> Placement<'m> {
    /// Far past any budget, a search would only delay the refusal.
    const HOPELESS_BYTES: i64 = 1 << 19;
    // By offset and then by the start of their lives, which at one offset never overlap.
    let (mut placed, mut total) = (BTreeMap::<i64, BTreeMap<usize, &Slot<'_>>>::new(), floor);
    let mut offsets = Vec::new();
    for slot in slots {
        let aligned = |offset: i64| (offset as u64).next_multiple_of(slot.alignment as u64) as i64;
        let mut offset = if total > HOPELESS_BYTES { aligned(total) } else { floor };
        for (&start, others) in placed.iter().take_while(|_| total <= HOPELESS_BYTES) {
            if offset + slot.bytes <= start {
                break;
            }
            let earlier = others.range(..=slot.lifetime.end()).rev().map(|(_, other)| other);
            let met = earlier.take_while(|other| slot.lifetime.start() <= other.lifetime.end());
            offset = met.fold(offset, |offset, other| offset.max(aligned(start + other.bytes)));
        }
        offsets.extend(slot.buffers.iter().map(|&buffer| (buffer, offset + displacement(buffer))));
        if slot.bytes > 0 {
            placed.entry(offset).or_default().insert(*slot.lifetime.start(), slot);
        }
        total = total.max(offset + slot.bytes);
    }
    Placement { offsets, bytes: total }
}

/// The size of an `mgpu.alloc` or an `mgpu.barriers`.
pub fn bytes(buffer: Op<'_>) -> i64 {
    let Some(ty) = buffer.result(0).ty().as_ref() else {
        return BARRIER_BYTES * buffer.result(0).ty().as_barriers().expect("verified barriers");
    };
    let bits =
        ty.extents.iter().flatten().fold(ty.element.stored_bits().into(), |bits: i64, &n| bits.saturating_mul(n));
    (bits as u64).div_ceil(8) as i64
}

/// The size rounded up to lines of 128 bytes, since a swizzle may move an element anywhere within its line.
pub fn footprint(buffer: Op<'_>) -> i64 {
    (bytes(buffer) as u64).next_multiple_of(BUFFER_ALIGNMENT as u64) as i64
}

pub fn check_budget(kernel: Function<'_>, total: i64) -> Result<(), Diagnostic> {
    let limit = kernel.target().limits().shared_bytes;
    if total <= limit {
        return Ok(());
    }
    let error = kernel.0.error(format!("this kernel needs {total} bytes of shared memory, and a block has {limit}"));
    let mut buffers = buffers(kernel);
    buffers.sort_by_key(|&buffer| -bytes(buffer));
    let note = |error: Diagnostic, buffer: Op<'_>| {
        error.note(buffer.source_location(), format!("{} bytes here", bytes(buffer)))
    };
    Err(buffers.into_iter().take(16).fold(error.help("use smaller tiles"), note))
}
