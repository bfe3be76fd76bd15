//! The names that a kernel's author has for its memory. Findings use them in place of addresses.

use std::ops::Range;

/// A name for some memory. Labels may overlap.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Label {
    /// As in "element \[3\] of argument 1".
    pub name: String,
    /// Whether `bytes` count from the start of each block's `.extern .shared` array. If not, they are global addresses.
    pub is_shared: bool,
    /// The memory.
    pub bytes: Range<u64>,
    /// What it holds.
    pub contents: Contents,
    /// The line and column of each op that uses it. They choose among labels that overlap.
    pub users: Vec<[u32; 2]>,
}

/// What labelled memory holds.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Contents {
    /// Elements.
    Array(ArrayLayout),
    /// Mbarriers. Their arrivals are counted in the first of these units that gives whole numbers.
    Barriers(Vec<ArrivalUnit>),
}

/// Where the elements of an array lie.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArrayLayout {
    /// The offset of element `(0, ..., 0)` within the label's bytes.
    pub origin: u64,
    /// The size of an element.
    pub element_bits: u32,
    /// In order of their dimensions. One that is cut into panels has two.
    pub axes: Vec<Axis>,
    /// A shift and a mask: the byte at `offset` is kept at `offset ^ (offset >> shift & mask)`.
    pub swizzle: [u32; 2],
}

/// A direction in which the elements of an array are evenly spaced.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Axis {
    /// The dimension that it runs along.
    pub dimension: usize,
    /// What one step adds to the index in that dimension.
    pub weight: i64,
    /// The number of steps.
    pub extent: i64,
    /// Of one step, in elements.
    pub stride: i64,
}

/// What the author counts as one arrival at an mbarrier.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ArrivalUnit {
    /// What the hardware counts for it.
    pub count: u32,
    /// As in "lacks 1 of its 2 arrivals".
    pub plural: String,
}

const BARRIER_BYTES: u64 = 8;

impl Label {
    /// The name of what lies at `address`, if anything of this label does.
    pub(crate) fn name_at(&self, address: u64) -> Option<String> {
        let offset = self.bytes.contains(&address).then(|| address - self.bytes.start)?;
        Some(match &self.contents {
            Contents::Barriers(_) => format!("barrier {} of {}", offset / BARRIER_BYTES, self.name),
            Contents::Array(layout) => match layout.element_at(offset)? {
                index if index.is_empty() => self.name.clone(),
                index => format!("element {index:?} of {}", self.name),
            },
        })
    }

    /// How many bytes `address` is from the nearest of this label's.
    pub(crate) fn distance(&self, address: u64) -> u64 {
        self.bytes.start.saturating_sub(address).max(address.saturating_sub(self.bytes.end.saturating_sub(1)))
    }
}

impl ArrayLayout {
    /// None between elements.
    fn element_at(&self, offset: u64) -> Option<Vec<i128>> {
        let [shift, mask] = self.swizzle;
        let offset = offset ^ offset.checked_shr(shift)? & u64::from(mask);
        let reach = |axis: &Axis| (i128::from(axis.extent) - 1) * i128::from(axis.stride);
        let lowest = self.axes.iter().fold(0, |lowest: i128, axis| lowest.saturating_add(reach(axis).min(0)));
        let position =
            (8 * (i128::from(offset) - i128::from(self.origin))).checked_div_euclid(self.element_bits.into())?;
        // The lowest element may be the second of its byte.
        let mut rest = position.saturating_sub(lowest).max(0);
        let mut axes: Vec<_> = self.axes.iter().filter(|axis| axis.extent > 1 && axis.stride != 0).collect();
        axes.sort_by_key(|axis| std::cmp::Reverse(axis.stride.unsigned_abs()));
        let mut index = vec![0; self.axes.iter().map(|axis| axis.dimension + 1).max().unwrap_or(0)];
        for axis in axes {
            let (pitch, last) = (i128::from(axis.stride).abs(), i128::from(axis.extent) - 1);
            let steps = (rest / pitch).min(last);
            rest -= steps * pitch;
            index[axis.dimension] += i128::from(axis.weight) * if axis.stride < 0 { last - steps } else { steps };
        }
        (rest == 0).then_some(index)
    }
}
