use std::fmt;

use serde::{Deserialize, Serialize};

use crate::SourceLocation;

/// A check in a kernel that can fail at run time.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub struct FaultSite {
    /// That of the op that is checked.
    pub location: SourceLocation,
    /// What is checked.
    pub kind: FaultKind,
    /// What an access that is out of bounds goes into, as in "argument 0".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub subject: Option<String>,
}

impl FaultSite {
    /// A site without a subject.
    pub fn new(location: SourceLocation, kind: FaultKind) -> Self {
        Self { location, kind, subject: None }
    }
}

/// What failed, and so what [`FaultRecord::index`] and [`FaultRecord::extent`] mean.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum FaultKind {
    /// Out of bounds: the element `index` of a dimension of `extent` elements.
    Element,
    /// Out of bounds: tile number `index` does not start within a dimension of `extent` elements. The record's
    /// `detail` is the tile's extent, or zero where a reshape met an overhang that it cannot express, in which case
    /// `index` of `extent` elements were inside.
    View,
    /// An `scf.for` whose step, `index`, is not positive.
    LoopStep,
    /// A failed assertion, with its message.
    Assertion(String),
}

/// The dimension that an access is outside of, as the author numbers it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum FaultDimension {
    /// One of the argument or the buffer itself.
    Own(usize),
    /// That of a view which runs along this dimension of the argument or the buffer.
    Along(usize),
    /// One of a view that was reshaped, or has passed through control flow.
    OfView(usize),
}

impl FaultDimension {
    /// The number that stands for it in a kernel. Zero stands for none.
    pub fn code(self) -> i64 {
        match self {
            Self::Own(dimension) => 4 * dimension as i64 + 1,
            Self::Along(dimension) => 4 * dimension as i64 + 2,
            Self::OfView(dimension) => 4 * dimension as i64 + 3,
        }
    }

    /// The reverse of [`Self::code`].
    pub fn from_code(code: i64) -> Option<Self> {
        let dimension = usize::try_from(code).ok()? / 4;
        [Self::Own, Self::Along, Self::OfView].into_iter().map(|kind| kind(dimension)).find(|kind| kind.code() == code)
    }

    /// That of a slice of it.
    #[must_use]
    pub fn sliced(self) -> Self {
        if let Self::Own(dimension) = self { Self::Along(dimension) } else { self }
    }

    /// As in "dimension 1 of argument 0".
    pub fn of(self, subject: &str) -> String {
        match self {
            Self::Own(dimension) => format!("dimension {dimension} of {subject}"),
            Self::Along(dimension) => format!("a view along dimension {dimension} of {subject}"),
            Self::OfView(dimension) => format!("dimension {dimension} of a view of {subject}"),
        }
    }
}

/// The memory in which a kernel records its first fault. It starts as zeros.
///
/// A faulting thread swaps `claimed` from 0 to a positive number. The one that wins fills in the rest, and writes `site` last.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
#[non_exhaustive]
pub struct FaultRecord {
    /// Not zero once a thread has begun to write the record: one more than the [code](FaultDimension::code) of the
    /// dimension.
    pub claimed: u32,
    /// One more than the position in the variant's fault sites.
    pub site: u32,
    /// In the logical grid.
    pub block: [u32; 3],
    /// Counted from the start of the block.
    pub thread: u32,
    /// The value at fault; see [`FaultKind`].
    pub index: i64,
    /// What it was checked against.
    pub extent: i64,
    /// A third number, for the kinds that name one.
    pub detail: i64,
}

impl FaultRecord {
    /// Its size in memory.
    pub const BYTES: usize = size_of::<Self>();

    /// Reads a record as a kernel left it.
    pub fn from_bytes(bytes: &[u8; Self::BYTES]) -> Self {
        let half = |position: usize| u32::from_le_bytes(bytes.as_chunks().0[position]);
        let word = |position: usize| i64::from_le_bytes(bytes.as_chunks().0[position]);
        let block = [half(2), half(3), half(4)];
        Self {
            claimed: half(0),
            site: half(1),
            block,
            thread: half(5),
            index: word(3),
            extent: word(4),
            detail: word(5),
        }
    }

    /// The dimension that the access was outside of, if the kernel says.
    pub fn dimension(&self) -> Option<FaultDimension> {
        FaultDimension::from_code(i64::from(self.claimed) - 1)
    }

    /// The fault that a kernel with these `sites` recorded, if any.
    pub fn fault(&self, sites: &[FaultSite]) -> Option<Fault> {
        let site = sites.get(self.site.checked_sub(1)? as usize).cloned().unwrap_or_else(|| FaultSite {
            location: SourceLocation { file: "<unknown>".into(), line: 0, column: 0 },
            kind: FaultKind::Assertion(format!("the fault record names check {}, which the kernel lacks", self.site)),
            subject: None,
        });
        Some(Fault { site, record: *self })
    }
}

/// A check that failed while a kernel ran.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Fault {
    /// The check.
    pub site: FaultSite,
    /// Who failed it, and with which values.
    pub record: FaultRecord,
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let FaultRecord { block: [x, y, z], thread, index, extent, detail, .. } = self.record;
        write!(f, "{}: error: ", self.site.location)?;
        match &self.site.kind {
            FaultKind::Element => write!(f, "out of bounds: index {index} is outside a dimension of extent {extent}"),
            FaultKind::View if detail == 0 => {
                write!(f, "out of bounds: a reshaped view overhangs from index {index} of extent {extent}")
            }
            FaultKind::View => write!(
                f,
                "out of bounds: tile index {index}, in tiles of {detail} elements, does not start within a dimension of \
                 extent {extent}"
            ),
            FaultKind::LoopStep => write!(f, "the loop's step is {index}; expected a positive step"),
            FaultKind::Assertion(message) => write!(f, "assertion failed: {message}"),
        }?;
        if let Some(subject) = &self.site.subject {
            write!(
                f,
                " ({})",
                self.record.dimension().map_or_else(|| subject.clone(), |dimension| dimension.of(subject))
            )?;
        }
        write!(f, ", in block ({x}, {y}, {z}), thread {thread}")
    }
}

impl std::error::Error for Fault {}
