//! How wide the accesses to a view can be, and what they cost in a layout.

use std::fmt;

use crate::{Abstract, Arithmetic, Host, Known, Layout, Realigned, ShortRows};

/// The widest access of one lane.
pub(crate) const WIDEST_BITS: i64 = 128;
const SECTOR_BYTES: i64 = 32;
const LINE_BYTES: i64 = 128;

/// What is known of where a view's elements lie. All distances are in elements.
#[derive(Clone, Debug)]
pub struct Geometry {
    pub shape: Vec<i64>,
    pub element_bits: i64,
    /// The address of element `(0, ..., 0)`.
    pub address: Known,
    pub strides: Vec<Known>,
    pub gathered: Vec<bool>,
    /// The shortest segment, in bytes, for which it pays to [realign](Realigned) rows; `None` if none does.
    pub realigns_from: Option<i64>,
}

/// Accesses of `elements` neighbours along `dim`, downwards in memory if `reversed`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Width {
    pub dim: usize,
    pub elements: i64,
    pub reversed: bool,
    pub limit: WidthLimit,
}

/// Why accesses are no wider.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WidthLimit {
    Hardware,
    NoUnitStride,
    Extent,
    Alignment,
    Stride(usize),
    Layout,
}

impl fmt::Display for WidthLimit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Hardware => f.write_str("the widest there is"),
            Self::NoUnitStride => f.write_str("as no dimension is known to have a stride of 1 or -1"),
            Self::Extent => f.write_str("limited by the view's extent"),
            Self::Alignment => f.write_str("limited by the alignment of the first element"),
            Self::Stride(dim) => write!(f, "limited by the stride of dimension {dim}"),
            Self::Layout => f.write_str("limited by the register layout"),
        }
    }
}

/// One access of each lane.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Chunk {
    /// In the order of their addresses.
    pub registers: Vec<usize>,
    /// The offset of the first of them.
    pub offset: Vec<i64>,
}

impl Width {
    pub const SINGLE: Self = Self { dim: 0, elements: 1, reversed: false, limit: WidthLimit::Extent };

    /// Narrowed to the power of two that divides `divisor`, if that is less.
    pub fn within(self, divisor: i64, limit: WidthLimit) -> Self {
        let elements = Known::from(divisor).divisor();
        if elements < self.elements { Self { elements, limit, ..self } } else { self }
    }

    /// Groups the registers into accesses. Where some lane's group would straddle the end of the shape, it is split
    /// into groups that lie wholly on one side.
    pub fn chunks(self, layout: &Layout) -> Vec<Chunk> {
        let registers = layout.registers();
        if self.elements == 1 {
            return registers.offsets().enumerate().map(|(r, offset)| Chunk { registers: vec![r], offset }).collect();
        }
        let (dim, extent, span) = (self.dim, layout.shape()[self.dim], layout.lane_span(self.dim));
        let chunk = |mut offset: Vec<i64>| {
            let group = offset[dim] / self.elements * self.elements;
            let straddles = group + span + self.elements > extent;
            let count = if straddles { self.within(extent, self.limit).elements } else { self.elements };
            let low = Some(offset[dim]).filter(|low| low % count == 0)?;
            let mut members: Vec<_> = (low..low + count).collect();
            if self.reversed {
                members.reverse();
            }
            let mut register = |c| {
                offset[dim] = c;
                registers.find(&offset).expect("a run lies within one lane")
            };
            let registers = members.iter().map(|&c| register(c)).collect();
            offset[dim] = members[0];
            Some(Chunk { registers, offset })
        };
        registers.offsets().filter_map(chunk).collect()
    }
}

impl Geometry {
    /// For accesses that cannot be widened, such as atomics.
    pub fn one_at_a_time(self) -> Self {
        Self { address: Known::ANY, realigns_from: None, ..self }
    }

    /// The dimensions, densest first. Where strides are unknown, row-major order is the best guess.
    pub fn order(&self) -> Vec<usize> {
        let distance = |&dim: &usize| match self.strides[dim].constant() {
            _ if self.shape[dim] == 1 => (3, 0),
            Some(0) => (2, 0),
            Some(stride) if !self.gathered[dim] && stride.unsigned_abs() <= 16 => (0, stride.unsigned_abs()),
            Some(stride) if self.strides.iter().all(|s| s.constant().is_some()) => (1, stride.unsigned_abs()),
            _ => (1, 0),
        };
        let mut order: Vec<_> = (0..self.shape.len()).rev().collect();
        order.sort_by_key(distance);
        order
    }

    /// The widest accesses that memory allows.
    pub fn width(&self) -> Width {
        let Some(&dim) = self.order().first().filter(|&&dim| self.shape[dim] > 1) else { return Width::SINGLE };
        let stride = self.strides[dim].constant().filter(|stride| matches!(stride, 1 | -1) && !self.gathered[dim]);
        let Some(stride) = stride else { return Width { dim, limit: WidthLimit::NoUnitStride, ..Width::SINGLE } };
        let widest =
            Width { dim, elements: WIDEST_BITS / self.element_bits, reversed: stride < 0, limit: WidthLimit::Hardware };
        // A reversed run is aligned where its first element is the last of an aligned group.
        let edge = Abstract.add(self.address, i64::from(stride < 0));
        let width = widest.within(1 << self.shape[dim].ilog2(), WidthLimit::Extent);
        let moves = |&d: &usize| d != dim && (self.shape[d] > 1 || self.gathered[d]);
        let width = (0..self.shape.len())
            .filter(moves)
            .fold(width, |w, d| w.within(self.strides[d].divisor(), WidthLimit::Stride(d)));
        width.within(edge.divisor(), WidthLimit::Alignment)
    }

    /// The widest accesses that both memory and `layout` allow.
    pub fn width_in(&self, layout: &Layout) -> Width {
        let width = self.width();
        match layout.shape().get(width.dim).and_then(|_| layout.weights(width.dim).first().copied()) {
            Some(run) => width.within(run, WidthLimit::Layout),
            None => width,
        }
    }

    /// The layout that accesses this view best.
    pub fn preferred_layout(&self) -> Layout {
        if let Some(layout) = self.realigned_layout() {
            return layout;
        }
        let (order, width) = (self.order(), self.width());
        let stride =
            order.first().and_then(|&dim| self.strides[dim].constant()).map_or(1, |s| s.saturating_abs().max(1));
        let per_sector = SECTOR_BYTES * 8 / self.element_bits;
        match self.short_rows() {
            Some(ShortRows { rows, .. }) => Layout::coalesced(&self.shape, &order[1..], rows, 1),
            None => Layout::coalesced(&self.shape, &order, width.elements, (2 * per_sector / stride).max(1)),
        }
    }

    /// Where the lanes of the first warp lie, in bytes from the first element, taking unknown strides as far apart.
    pub fn warp_offsets(&self, layout: &Layout) -> Vec<i64> {
        let densest = self.order().first().copied();
        let stride = |dim: usize| match self.strides[dim].constant() {
            Some(stride) if !self.gathered[dim] => stride.clamp(-1 << 24, 1 << 24),
            _ if Some(dim) == densest => 2,
            _ => 4096 * (2 * dim as i64 + 1001),
        };
        let offset = |lane| layout.lane_origin(&Host, lane).iter().enumerate().map(|(d, c)| c * stride(d)).sum::<i64>();
        (0..layout.lanes().min(32)).map(|lane| offset(lane) * self.element_bits / 8).collect()
    }

    /// The cost of a whole load or store in `layout`, where an arithmetic instruction costs about one.
    ///
    /// A load that wastes part of a sector finds the rest in the L1 cache later. A store pays for it in full.
    pub fn cost(&self, layout: &Layout, in_global_memory: bool, stores: bool) -> i64 {
        let mut width = self.width_in(layout);
        if let Some(short) = self.short_rows_in(layout).filter(|_| in_global_memory) {
            width.elements = short.elements();
        }
        let realigned = self.realigned_in(layout);
        width.elements = realigned.map_or(width.elements, |realigned| realigned.elements);
        let accesses = (layout.register_count() + width.elements - 1) / width.elements;
        let offsets = self.warp_offsets(layout);
        let distinct = |unit: i64| {
            let mut units: Vec<_> = offsets.iter().map(|offset| offset.abs() / unit).collect();
            units.sort_unstable();
            units.dedup();
            units.len() as i64
        };
        let bytes = distinct(1) * width.elements * self.element_bits / 8;
        let traffic = match (in_global_memory, stores) {
            (false, _) => bytes / LINE_BYTES,
            (true, false) => distinct(LINE_BYTES),
            (true, true) => distinct(LINE_BYTES) + 3 * (distinct(SECTOR_BYTES) - (bytes + 31) / SECTOR_BYTES).max(0),
        };
        // In shared memory, no more than `Plan::estimate` gives the accesses of a conversion.
        accesses * (if in_global_memory { 12 } else { 6 } + traffic + realigned.map_or(0, Realigned::instructions))
    }
}
