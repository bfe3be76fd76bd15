//! How the lanes make a copy that TMA cannot, and how many registers they need to hide its latency.
//!
//! Invariant: the answers decide only speed. They come from views that are not merged yet, and the lowering decides
//! again from those that are.
//!
//! ```mlir
//! %tile = mgpu.index %x, %i, %k {tile, tile}    // a pitch of 4100 halves: `cp.async`, 8 bytes at a time
//! mgpu.async_load %tile, %buffer, ...           // a pitch of 4097: through registers
//! ```

use mgpu_dialect::{Function, WARPGROUP_LANES, ir::Value, ops::View};
use mgpu_layout::{Geometry, Realigned, WidthLimit};

use super::{Intervals, MergedView, Trace, Transfer, plan_tma, shape_of};

/// The fewest that `cp.async` takes.
pub const LEAST_ASYNC_BYTES: i64 = 4;
/// For the addresses, bounds and counters of a warpgroup that copies.
pub const COPY_OVERHEAD_REGISTERS: i64 = 30;
/// Of loads in flight. More would not shorten a copy by much.
pub const MOST_LOADING_REGISTERS: i64 = 80;
/// What a producer needs whose data passes by its registers.
const LEAN_PRODUCER_REGISTERS: i64 = 40;
const REGISTER_BITS: i64 = 32;
/// 16 instructions for each lane.
const MOST_PREFETCHED_BITS: i64 = 8 * (64 << 10);

/// What the lanes make of the global side of a copy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fallback {
    /// Those that each `cp.async` takes, if it is known to take the view.
    pub async_elements: Option<i64>,
    /// Whether `cp.async` is worth asking for.
    pub may_be_async: bool,
    /// Whether the rows are known to be aligned for the widest accesses.
    pub is_wide: bool,
    /// Whether the lanes prefetch the view: its rows run in memory, and are loaded through registers.
    pub prefetches: bool,
    /// The bits of data that a register brings along while its load is in flight.
    bits_per_register: i64,
    element_bits: i64,
}

impl Fallback {
    pub fn of<'m>(intervals: &Intervals<'m>, copy: &Transfer<'m>) -> Self {
        let global = copy.to.filter(|_| copy.stores()).unwrap_or(copy.from);
        let (element_bits, loads) = (i64::from(global.element().stored_bits()), !copy.stores());
        let Some(geometry) = geometry(global, intervals) else {
            let bits_per_register = element_bits.min(REGISTER_BITS);
            return Self {
                async_elements: None,
                may_be_async: loads,
                is_wide: false,
                prefetches: false,
                bits_per_register,
                element_bits,
            };
        };
        let geometry = Geometry { realigns_from: loads.then_some(Realigned::SHORTEST), ..geometry };
        let width = geometry.width();
        let elements = if width.reversed { 1 } else { width.elements };
        // It fills with zeros. Any other fill takes the registers wherever the view overhangs, as a gathered one always may.
        let has_zeros = copy.check_fill().is_ok();
        let may_be_async = loads
            && elements * element_bits >= LEAST_ASYNC_BYTES * 8
            && (has_zeros || !geometry.gathered.contains(&true));
        let bits_per_register = match geometry.realigned_in(&geometry.preferred_layout()) {
            // For every four registers, the ends of rows take those of half a word's elements.
            Some(_) => (4 * REGISTER_BITS as u64).div_ceil((4 + REGISTER_BITS / 2 / element_bits) as u64) as i64,
            None => (width.elements * element_bits).min(REGISTER_BITS),
        };
        let runs = !matches!(width.limit, WidthLimit::NoUnitStride | WidthLimit::Extent) && !width.reversed;
        let is_small =
            geometry.shape.iter().fold(element_bits, |bits, &n| bits.saturating_mul(n)) <= MOST_PREFETCHED_BITS;
        let prefetches = loads && !may_be_async && runs && is_small && !geometry.gathered.contains(&true);
        let async_elements = (may_be_async && has_zeros).then_some(elements);
        Self {
            async_elements,
            may_be_async,
            prefetches,
            is_wide: width.limit == WidthLimit::Hardware,
            bits_per_register,
            element_bits,
        }
    }

    /// How many elements a warpgroup can have in flight in this many registers of each lane.
    pub fn elements_in(self, registers: i64) -> i64 {
        registers * self.bits_per_register * WARPGROUP_LANES / self.element_bits
    }

    /// The reverse of [`Self::elements_in`].
    pub fn registers_for(self, elements: i64) -> i64 {
        let bits = elements.saturating_mul(self.element_bits) as u64;
        bits.div_ceil((self.bits_per_register * WARPGROUP_LANES) as u64) as i64
    }
}

/// The registers, a multiple of 8, with which a producer has all of a load in flight at once, or as much as pays.
///
/// Fewer are right too, from 40 up, and take the load in more pieces. `load` need not have a target yet.
pub fn producer_registers<'m>(kernel: Function<'m>, intervals: &Intervals<'m>, load: &Transfer<'m>) -> i64 {
    let fallback = Fallback::of(intervals, load);
    if fallback.async_elements.is_some() || plan_tma(kernel, intervals, load, None).is_ok() {
        return LEAN_PRODUCER_REGISTERS;
    }
    let data = fallback.registers_for(shape_of(load.from).iter().product()).min(MOST_LOADING_REGISTERS);
    (((COPY_OVERHEAD_REGISTERS + data) as u64).next_multiple_of(8) as i64).max(LEAN_PRODUCER_REGISTERS)
}

fn geometry<'m>(view: Value<'m>, intervals: &Intervals<'m>) -> Option<Geometry> {
    if view.defining_op().and_then(View::of).is_some() {
        return Some(MergedView::of(view).geometry(intervals));
    }
    let (trace, gathered) = Trace::with_gathers(view)?;
    let (indexer, shape) = (trace.indexer(intervals)?, shape_of(view));
    let mut geometry = super::view::geometry(trace.root, indexer, &shape, view.element(), intervals);
    geometry.gathered = trace.axes.iter().map(|axis| gathered.contains(axis)).collect();
    Some(geometry)
}
