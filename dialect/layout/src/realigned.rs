//! Wide accesses to rows whose alignment is not known, such as those of an array of odd pitch.
//!
//! Neighbouring lanes hold a *segment* of a row, a run each. They access the aligned units that lie within it, and
//! shift the bytes between their registers. What is left at the two ends is accessed an element at a time.
//!
//! Eight lanes with 16 bytes each, of a segment that starts 6 bytes into a unit:
//!
//! ```text
//! each byte's lane    |......0000000000|0000001111111111| ... |6666667777777777|777777..........|
//! accessed by             elements           lane 1                lane 7           elements
//! ```

use crate::{Chunk, Geometry, LaneBit, Layout, WidthLimit, access::WIDEST_BITS};

const WORD_BITS: i64 = 32;
/// With fewer lanes in a segment, its ends would be too much of it.
const FEWEST_LANES: i64 = 8;
/// Of a lane's run.
const UNIT_BITS: [i64; 2] = [WIDEST_BITS, WIDEST_BITS / 2];

/// Segments along `dim`, in which each of `lanes` neighbours holds `elements`, which fill `words` registers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Realigned {
    pub dim: usize,
    pub elements: i64,
    pub words: i64,
    pub lanes: i64,
}

impl Realigned {
    /// The bytes of the shortest segment, and of the longest.
    pub const SHORTEST: i64 = FEWEST_LANES * UNIT_BITS[1] / 8;
    pub const LONGEST: i64 = (1 << Layout::WARP_BITS) * UNIT_BITS[0] / 8;

    pub fn unit_bytes(self) -> i64 {
        self.words * WORD_BITS / 8
    }

    /// The shuffles, selections and shifts for one run.
    pub(crate) fn instructions(self) -> i64 {
        6 * self.words + 4
    }

    /// A lane's runs, whether or not they pass the end of the shape.
    pub fn chunks(self, layout: &Layout) -> Vec<Chunk> {
        let registers = layout.registers();
        let chunk = |offset: Vec<i64>| {
            let mut at = offset.clone();
            let register = |element: i64| {
                at[self.dim] = offset[self.dim] + element;
                registers.find(&at).expect("a run lies within one lane")
            };
            Chunk { registers: (0..self.elements).map(register).collect(), offset }
        };
        registers.offsets().filter(|offset| offset[self.dim] % self.elements == 0).map(chunk).collect()
    }
}

impl Geometry {
    /// The dimension of its rows, if only their alignment keeps accesses below a word. A word at a time is fast enough.
    fn unaligned_rows(&self) -> Option<usize> {
        let width = self.width();
        let is_narrow = self.element_bits >= 8 && width.elements * self.element_bits < WORD_BITS;
        let for_alignment = matches!(width.limit, WidthLimit::Alignment | WidthLimit::Stride(_));
        (is_narrow && for_alignment && !width.reversed).then_some(width.dim)
    }

    /// Where such accesses pay, and `layout` allows them.
    pub fn realigned_in(&self, layout: &Layout) -> Option<Realigned> {
        let (least_bytes, dim) = (self.realigns_from?, self.unaligned_rows()?);
        let elements = *layout.weights(dim).first()?;
        let continues = |&(i, bit): &(usize, &Option<LaneBit>)| *bit == Some(LaneBit { dim, weight: elements << i });
        let lanes = 1 << layout.bits().iter().take(Layout::WARP_BITS).enumerate().take_while(continues).count();
        let bits = elements * self.element_bits;
        let pays = UNIT_BITS.contains(&bits) && lanes >= FEWEST_LANES && lanes * bits / 8 >= least_bytes;
        let has_whole_runs = || layout.registers().along(dim).len() as i64 % elements == 0;
        (pays && has_whole_runs()).then_some(Realigned { dim, elements, words: bits / WORD_BITS, lanes })
    }

    /// The layout with the longest such runs that pads the shape by no more than an eighth.
    pub(crate) fn realigned_layout(&self) -> Option<Layout> {
        let (least_bytes, _) = (self.realigns_from?, self.unaligned_rows()?);
        let order = self.order();
        let fewest_registers = Layout::coalesced(&self.shape, &order, 1, 1).register_count();
        let with_runs_of = |bits: i64| {
            let segment = (FEWEST_LANES * bits).max(least_bytes * 8);
            Layout::coalesced(&self.shape, &order, bits / self.element_bits, segment / self.element_bits)
        };
        let suits = |layout: &Layout| {
            8 * layout.register_count() <= 9 * fewest_registers && self.realigned_in(layout).is_some()
        };
        UNIT_BITS.into_iter().map(with_runs_of).find(suits)
    }
}
