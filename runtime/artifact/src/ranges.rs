use serde::{Deserialize, Serialize};

use crate::SourceLocation;

/// A range in the source of a profiled kernel.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct RangeSite {
    pub name: String,
    pub location: SourceLocation,
}

/// Where a profiled kernel records its ranges. By default it records none.
///
/// The buffer starts out as zeros, and has a slot of 64-bit words for each warpgroup of the first `blocks` blocks of
/// the hardware, which are numbered with x fastest:
///
/// | words | contents |
/// |---|---|
/// | [`HEAD`](Self::HEAD) | `%clock64`, `%globaltimer` and `%smid` at the start |
/// | `events` | from the lowest bit: 32 bits of `%clock64`, a code of [`CODE_BITS`](Self::CODE_BITS), and its next 8 |
/// | [`TAIL`](Self::TAIL) | both clocks at the end, and the word of the buffer that the next event would have taken |
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct RangeBuffer {
    pub address: u64,
    pub blocks: u64,
    pub events: u64,
}

impl RangeBuffer {
    pub const HEAD: usize = 3;
    pub const TAIL: usize = 3;
    /// Enough for a name for each op that a module may have.
    pub const CODE_BITS: u32 = 24;
    /// The code of an event that closes a range.
    pub const END: u32 = 1;
    /// The code of an event at which a persistent kernel enters a logical block. The next word is that block's number.
    pub const ENTER: u32 = 2;
    /// Added to the position of a site in [`Variant::ranges`](crate::Variant::ranges), it opens a range.
    pub const FIRST_NAME: u32 = 3;

    /// The kernel's parameters.
    pub fn params(self) -> [u64; 3] {
        [self.address, self.blocks, self.events]
    }
}
