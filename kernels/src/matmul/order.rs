//! Numbers the tiles of a result, in the order in which clusters take them.

use mgpu::builder::*;

use super::Config;
use super::operands::Matrix;

/// A part of the result, which may overhang.
#[derive(Clone)]
pub(super) struct Tile<'b> {
    /// The position of its matrix.
    pub batch: Vec<Value<'b>>,
    pub corner: [Value<'b>; 2],
    pub shape: [i64; 2],
}

impl<'b> Tile<'b> {
    pub fn place(&self) -> [Indexer<'b>; 2] {
        [0, 1].map(|axis| slice(self.corner[axis], 1, self.shape[axis]))
    }

    /// Its place in a `matrix` that is broadcast to `out`. A tile that lies outside `out` has nothing of that, since it
    /// may be the memory of `out`, which another block writes.
    pub fn place_in(&self, matrix: Matrix<'b>, out: Matrix<'b>) -> [Indexer<'b>; 2] {
        [0, 1].map(|axis| {
            let other = 1 - axis;
            let moved = || self.corner[other].lt(out.extent(other)).select(self.corner[axis], out.extent(axis));
            slice(if matrix.axes[other] { self.corner[axis] } else { moved() }, 1, self.shape[axis])
        })
    }

    /// Rounds `values` to the type of `out`.
    #[track_caller]
    pub fn store(&self, out: Matrix<'b>, values: Value<'b>) {
        out.view(&self.batch, self.place()).clipped().store(values.cast(out.element()));
    }
}

/// A block's place in a grid of clusters.
#[derive(Clone, Copy)]
pub(super) struct Member<'b> {
    pub cluster: Value<'b>,
    pub rank: Value<'b>,
    pub clusters: Value<'b>,
}

impl<'b> Member<'b> {
    pub fn of(b: &'b Builder, config: &Config) -> Self {
        let (block, blocks, size) = (b.block_id(Axis::X).unsigned(), b.grid_dim(Axis::X).unsigned(), config.cluster);
        Self { cluster: block / size, rank: block % size, clusters: (blocks / size).max(1) }
    }
}

/// The blocks of a cluster take neighbouring tiles, under one number. The address of the factor that they share then
/// depends only on that number, which is how the compiler knows to multicast it.
pub(super) struct Order<'b> {
    config: Config,
    batch: Vec<Value<'b>>,
    first_row: Value<'b>,
    /// Of the clusters' tiles in one matrix.
    counts: [Value<'b>; 2],
}

impl<'b> Order<'b> {
    pub fn of(out: Matrix<'b>, config: &Config) -> Self {
        let [rows, columns] = config.oriented([out.extent(0), out.extent(1)]);
        Self {
            batch: out.batch_extents(),
            ..Self::of_rows(rows.builder().constant(Element::Index, 0), [rows, columns], config)
        }
    }

    /// For a part of one matrix.
    pub fn of_rows(first_row: Value<'b>, [rows, columns]: [Value<'b>; 2], config: &Config) -> Self {
        let [height, width] = config.cluster_tile();
        let across = columns.div_ceil(width);
        Self { config: *config, batch: Vec::new(), first_row, counts: [rows.div_ceil(height), across] }
    }

    pub fn count(&self) -> Value<'b> {
        self.batch.iter().fold(self.counts[0] * self.counts[1], |count, &extent| count * extent)
    }

    /// That of the block with this `rank` in its cluster.
    pub fn tile(&self, number: Value<'b>, rank: Value<'b>) -> Tile<'b> {
        let (b, config @ Config { tile_m, tile_n, side_by_side, band, .. }) = (number.builder(), self.config);
        let (batch, within) = position(&self.batch, number, self.counts[0] * self.counts[1]);
        let ([row, column], [height, width]) = (b.banded_tile(within, self.counts, band as u16), config.cluster_tile());
        let (row, column) = (self.first_row + row.value() * height, column.value() * width);
        let corner = if side_by_side { [row, column + rank * tile_n] } else { [row + rank * tile_m, column] };
        Tile { batch, corner: config.oriented(corner), shape: config.tile() }
    }
}

/// The position in a batch of these `extents`, and the tile within its matrix, where each has `count` tiles.
pub(super) fn position<'b>(extents: &[Value<'b>], number: Value<'b>, count: Value<'b>) -> (Vec<Value<'b>>, Value<'b>) {
    let Some((&outermost, inner)) = extents.split_first() else { return (Vec::new(), number) };
    let ((mut rest, within), mut batch) = (divided(number, count), Vec::new());
    for &extent in inner.iter().rev() {
        let (quotient, position) = divided(rest, extent);
        batch.insert(0, position);
        rest = quotient;
    }
    batch.insert(0, rest.min(outermost - 1).max(0));
    (batch, within)
}

/// The quotient and remainder of two `index` values below 2^31. A division of 64 bits takes several times as long.
pub(super) fn divided<'b>(number: Value<'b>, divisor: Value<'b>) -> (Value<'b>, Value<'b>) {
    let (number, divisor) = (number.cast(Element::I32), divisor.cast(Element::I32));
    let quotient = number.unsigned() / divisor;
    let widened = |value: Value<'b>| value.max(0).cast(Element::Index);
    (widened(quotient), widened(number - quotient * divisor))
}
