//! How a factor lies in memory, and the copy that gives it a better layout.

use super::operands::is_column_major;
use crate::Error;
use crate::arena::{Arena, LINE_BYTES, SECTOR_BYTES};
use crate::number::bytes;
use crate::request::Request;
use crate::tiling::tiles;
use crate::view::{View, dim};

/// How a factor's tiles reach the tensor cores, from the fastest way to the slowest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Path {
    /// By TMA.
    Direct,
    /// By TMA, from rows that start within sectors of the cache, so that a load of 128 bytes takes five.
    Straddling,
    /// By `cp.async`, in runs of 4 or 8 bytes.
    ShortRuns,
    /// Through registers, to be shifted or transposed.
    Registers,
    /// An element at a time.
    Scattered,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Factor {
    pub path: Path,
    pub runs_along_k: bool,
    /// Of all its distinct matrices.
    pub bytes: i64,
    /// What its copy takes of the workspace.
    pub copy_bytes: i64,
    copy_runs_along_k: bool,
}

impl Factor {
    /// `side` is 0 for `a` and 1 for `b`. With `along_k`, it is fast only if it runs along K.
    pub fn of(view: &View, side: usize, along_k: bool) -> Self {
        let (run, size) = (view.rank() - 1 - usize::from(is_column_major(view)), bytes(view.element));
        let runs_along_k = is_column_major(view) == (side == 1);
        let pitches = || (0..view.rank()).filter(|&axis| axis != run).map(|axis| view.strides()[axis] * size);
        let offsets = pitches().fold(view.as_arg().address as i64, |all, pitch| all | pitch);
        let path = match view.dim(run) {
            _ if view.as_arg().is_empty() => Path::Direct,
            (2.., step) if step != 1 => Path::Scattered,
            _ if offsets % 4 != 0 || along_k && !runs_along_k => Path::Registers,
            _ if offsets % 16 != 0 || pitches().any(|pitch| pitch < 0) => Path::ShortRuns,
            _ if pitches().any(|pitch| pitch % SECTOR_BYTES != 0) => Path::Straddling,
            _ => Path::Direct,
        };
        let copy_runs_along_k = along_k || runs_along_k;
        let extents = padded(&distinct(view), copy_runs_along_k == (side == 1));
        let bytes = Arena::size(view.element, distinct(view).extents());
        Self { path, runs_along_k, bytes, copy_bytes: Arena::size(view.element, &extents), copy_runs_along_k }
    }

    /// The two second factors of a gated product as one.
    pub fn and(self, other: Self) -> Self {
        Self {
            path: self.path.max(other.path),
            runs_along_k: self.runs_along_k && other.runs_along_k,
            bytes: self.bytes.saturating_add(other.bytes),
            copy_bytes: self.copy_bytes.saturating_add(other.copy_bytes),
            copy_runs_along_k: self.copy_runs_along_k && other.copy_runs_along_k,
        }
    }

    /// What [`Self::repack`] makes of it.
    pub fn repacked(self) -> Self {
        Self { path: Path::Direct, runs_along_k: self.copy_runs_along_k, ..self }
    }

    /// Copies `view`, which this describes, into rows of whole lines, and gives what then stands for it.
    pub fn repack(self, view: View, side: usize, arena: &mut Arena, request: &mut Request<'_>) -> Result<View, Error> {
        let (source, column_major, last) = (distinct(&view), self.copy_runs_along_k == (side == 1), view.rank() - 1);
        let room = arena.take(request, view.element, &padded(&source, column_major));
        let room = if column_major { room.moved(last, last - 1) } else { room };
        let shaped = |like: &View| room.with_dims(like.extents().iter().zip(room.strides()).map(|(&n, &s)| dim(n, s)));
        request.delegate(crate::entry("copy")?, &[source, shaped(&source)])?;
        Ok(shaped(&view))
    }
}

/// Without the matrices that broadcasting repeats.
fn distinct(view: &View) -> View {
    let repeats = |axis: usize| axis + 2 < view.rank() && view.strides()[axis] == 0;
    view.with_dims((0..view.rank()).map(|axis| if repeats(axis) { dim(1, 0) } else { view.dim(axis) }))
}

/// The extents of a copy, in the order of memory. A row that is shorter than a line takes whole sectors.
fn padded(view: &View, column_major: bool) -> Vec<i64> {
    let (mut extents, last, size) = (view.extents().to_vec(), view.rank() - 1, bytes(view.element));
    extents.swap(last, last - usize::from(column_major));
    let unit = if extents[last] < LINE_BYTES / size { SECTOR_BYTES } else { LINE_BYTES } / size;
    extents[last] = tiles(extents[last], unit) * unit;
    extents
}
