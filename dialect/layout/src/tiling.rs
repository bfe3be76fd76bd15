//! The shared layouts that TMA and the tensor cores understand.

use crate::{Abstract, Arithmetic, Indexer, Known};

/// The rows over which a hardware swizzle repeats, and of which a matrix descriptor counts groups.
const ROW_GROUP: i64 = 8;

/// A buffer whose last two dimensions are cut into panels, each `panel` bytes of every row.
///
/// 128x96 halves in panels of 64 bytes are three panels of 128 rows, 8192 bytes apart. Within a panel, the 16-byte
/// units of a row are swizzled by the row's number. A panel of zero stands for plain row-major order.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PanelLayout {
    pub shape: Vec<i64>,
    pub element_bits: i64,
    pub panel: i64,
}

/// How `wgmma` reads an operand in place. Offsets are in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct MatrixDescriptor {
    /// K runs down the rows, and not along them.
    pub transposed: bool,
    leading_offset: i64,
    stride_offset: i64,
    swizzle_bytes: i64,
}

impl MatrixDescriptor {
    /// All but the start address, which takes the lowest 14 bits.
    pub fn bits(self) -> u64 {
        let mode = match self.swizzle_bytes {
            128 => 1,
            64 => 2,
            32 => 3,
            _ => 0,
        };
        let field = |bytes: i64| (bytes as u64 >> 4) & 0x3fff;
        field(self.leading_offset) << 16 | field(self.stride_offset) << 32 | mode << 62
    }
}

impl PanelLayout {
    /// Widest first.
    pub const PANELS: [i64; 4] = [128, 64, 32, 16];
    /// How far above the bits that the swizzle changes are the ones that change them.
    pub const SWIZZLE_SHIFT: i64 = 3;

    /// `None` unless the rows come in whole groups and consist of whole panels, or without panels of whole bytes.
    pub fn new(shape: &[i64], element_bits: i64, panel: i64) -> Option<Self> {
        let fits = match *shape {
            _ if panel == 0 => shape.last().unwrap_or(&1).wrapping_mul(element_bits) % 8 == 0,
            [.., rows, columns] => {
                Self::PANELS.contains(&panel) && rows % ROW_GROUP == 0 && columns % (panel * 8 / element_bits) == 0
            }
            _ => false,
        };
        fits.then(|| Self { shape: shape.to_vec(), element_bits, panel })
    }

    pub fn panel_columns(&self) -> i64 {
        self.panel * 8 / self.element_bits
    }

    /// The whole bytes of this many elements.
    pub fn bytes<A: Arithmetic>(&self, a: &A, elements: A::Int) -> A::Int {
        if self.element_bits < 8 {
            a.div(elements, 8 / self.element_bits)
        } else {
            a.mul(elements, self.element_bits / 8)
        }
    }

    /// As many of `rows` as make whole periods of the swizzle.
    pub fn whole_groups(rows: i64) -> i64 {
        rows / ROW_GROUP * ROW_GROUP
    }

    /// As many of `columns` as are whole bytes, and keep `start + origin` within its unit of 16 bytes.
    pub fn within_unit(&self, start: Known, origin: Known, columns: i64) -> i64 {
        let unit = 128 / self.element_bits;
        let low = columns % unit * self.element_bits / 8 * 8 / self.element_bits;
        let last = origin.max().saturating_add(columns % unit);
        if start.divisor() >= unit && origin.min() >= 0 && last < unit { low } else { 0 }
    }

    pub fn swizzle_bytes(&self) -> i64 {
        if self.panel > 16 { self.panel } else { 0 }
    }

    /// The bits of an offset that the swizzle may change.
    pub fn swizzle_mask(&self) -> i64 {
        (self.swizzle_bytes() - 16).max(0)
    }

    /// Of the buffer, and of each box that TMA moves.
    pub fn alignment(&self) -> i64 {
        Self::alignment_of(self.panel)
    }

    pub fn alignment_of(panel: i64) -> i64 {
        (ROW_GROUP * panel).max(128)
    }

    fn panel_pitch(&self) -> i64 {
        self.shape[self.shape.len() - 2] * self.panel
    }

    /// The byte offset of an element before the swizzle, which is what the hardware is given.
    pub fn unswizzled<A: Arithmetic>(&self, a: &A, coordinate: &[A::Int]) -> A::Int {
        let (rank, mut offset, mut bits) = (self.shape.len(), 0.into(), self.element_bits);
        for (axis, &c) in coordinate.iter().enumerate().rev() {
            let term = match rank - axis {
                1 if self.panel != 0 => {
                    let bytes = self.bytes(a, c);
                    a.add(a.mul(a.div(bytes, self.panel), self.panel_pitch()), a.rem(bytes, self.panel))
                }
                1 => self.bytes(a, c),
                2 if self.panel != 0 => a.mul(c, self.panel),
                _ => a.mul(c, bits / 8),
            };
            (offset, bits) = (a.add(offset, term), bits * self.shape[axis]);
        }
        offset
    }

    pub fn offset<A: Arithmetic>(&self, a: &A, coordinate: &[A::Int]) -> A::Int {
        let offset = self.unswizzled(a, coordinate);
        a.xor(offset, a.and(a.shr(offset, Self::SWIZZLE_SHIFT), self.swizzle_mask()))
    }

    /// The descriptor of a view of rank 2 whose dimension `k` is K; or why the tensor cores cannot read it in place.
    pub fn descriptor(&self, view: &Indexer<Known>, k: usize) -> Result<MatrixDescriptor, &'static str> {
        let rank = self.shape.len();
        if self.panel == 0 {
            return Err("its buffer cannot be stored in panels");
        }
        let fits = |axis: usize| {
            let mut along = view.dims.iter().filter(|dim| dim.axis == axis);
            along.any(|dim| dim.step == 1.into() && dim.positions.is_none() && dim.extent.max() <= self.shape[axis])
        };
        if !fits(rank - 1) || !fits(rank - 2) {
            return Err("it does not run along the last two dimensions of its buffer in steps of 1");
        }
        let transposed = view.dims[k].axis != rank - 1;
        if transposed && self.element_bits != 16 {
            return Err("K is not its last dimension in memory, which only 16-bit types may have");
        }
        let column = self.bytes(&Abstract, view.start[rank - 1]);
        // From within a panel, a view that overhangs would reach past the buffer even after it is moved to its start.
        let last_start = self.shape[rank - 1] - view.dims[k].extent.max();
        let is_inside = view.start[rank - 1].constant().is_some_and(|first| (0..=last_start).contains(&first));
        let within_panel = !transposed && is_inside && column.divisor() >= 32;
        if view.start[rank - 2].divisor() < ROW_GROUP || column.divisor() < self.panel && !within_panel {
            return Err("it is not known to start at a multiple of eight rows and of a panel's columns");
        }
        let (across_panels, across_groups) = (self.panel_pitch(), ROW_GROUP * self.panel);
        let (leading_offset, stride_offset) = match (transposed, self.swizzle_bytes()) {
            (true, 0) => (across_groups, across_panels),
            (false, 1..) => (16, across_groups),
            _ => (across_panels, across_groups),
        };
        Ok(MatrixDescriptor { transposed, leading_offset, stride_offset, swizzle_bytes: self.swizzle_bytes() })
    }
}
