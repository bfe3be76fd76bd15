//! Fixes which lane holds which element of a row, and with that the order of the row's sums.
//!
//! Left to itself, the compiler picks a layout for the alignment of each call. A row would then have other bits alone
//! than in a batch whose pitch is odd.

use mgpu::builder::*;

/// What one lane accesses at most, and what neighbouring lanes should access at least.
const WIDEST_BYTES: i64 = 16;
const SEGMENT_BYTES: i64 = 64;
/// Rows from this length on get wide accesses however they are aligned, since lanes exchange the bytes that are astray.
const LEAST_REALIGNED: i64 = 512;

/// The layout that suits a dense batch of such rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) struct RowLanes {
    run: i64,
    segment: i64,
}

impl RowLanes {
    /// For rows of `width` elements of `size` bytes.
    pub fn of(width: i64, size: i64) -> Self {
        let widest = WIDEST_BYTES / size;
        let aligned = 1 << (width | widest).trailing_zeros();
        let is_realigned = aligned * size < 4 && width >= LEAST_REALIGNED;
        Self { run: if is_realigned { widest } else { aligned }, segment: SEGMENT_BYTES / size }
    }

    /// With runs that divide `count`.
    pub fn within(self, count: i64) -> Self {
        Self { run: 1 << (count | self.run).trailing_zeros(), ..self }
    }

    /// For a tile of which a warpgroup has `shape`.
    pub fn layout(self, shape: &[i64]) -> Layout {
        Layout::coalesced(shape, self.run, self.segment)
    }
}
