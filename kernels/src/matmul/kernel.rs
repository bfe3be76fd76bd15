//! The kernel: each block goes through its tiles of the result, and for each through K. The compiler pipelines that.

use mgpu::builder::*;

use super::Config;
use super::config::Footprint;

/// A view of rank 2, of any strides.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'b>(Ref<'b>);

impl<'b> Matrix<'b> {
    /// The matrix whose rows are those of `view`.
    pub fn row_major(view: Ref<'b>) -> Self {
        Self(view)
    }

    /// The transpose.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self(self.0.transpose(if self.0.shape().len() == 3 { &[0, 2, 1] } else { &[1, 0] }))
    }
}

/// `out = epilogue(a @ b)`, summed in `f32`, for factors of `f16`, `bf16` or fp8.
#[derive(Clone, Copy, Debug)]
pub struct Matmul<'b> {
    a: Ref<'b>,
    b: Ref<'b>,
    out: Ref<'b>,
    kind: Kind<'b>,
}

#[derive(Clone, Copy, Debug)]
enum Kind<'b> {
    Plain,
    FastAccumulation,
    Int4 { scales: Ref<'b>, group_size: i64 },
    Grouped { ends: Ref<'b> },
}

impl<'b> Matmul<'b> {
    /// For `a` of M x K, `b` of K x N and `out` of M x N. Sums of fp8 products move into `f32` after each step.
    pub fn new(a: Matrix<'b>, b: Matrix<'b>, out: Matrix<'b>) -> Self {
        Self { a: a.0, b: b.0, out: out.0, kind: Kind::Plain }
    }

    /// Sums of fp8 products stay in the tensor cores, with about 14 bits, for all of K.
    #[must_use]
    pub fn with_fast_accumulation(self) -> Self {
        Self { kind: Kind::FastAccumulation, ..self }
    }

    /// `b` holds rows `2i` and `2i + 1` in the low and high half of its bytes, and `scales` a row for each group.
    pub(super) fn with_int4_weights(self, scales: Ref<'b>, group_size: i64) -> Self {
        Self { kind: Kind::Int4 { scales, group_size }, ..self }
    }

    /// `b` has a leading dimension, and its matrix `g` is for the rows from `ends[g - 1]` up to `ends[g]`.
    pub(super) fn with_groups(self, ends: Ref<'b>) -> Self {
        Self { kind: Kind::Grouped { ends }, ..self }
    }

    /// Writes the kernel's body, in a builder from [`Config::builder`].
    ///
    /// `epilogue` gets the place in `out` of a tile, which may overhang, and gives the function that finishes the
    /// tile's `f32` sums. What it loads before it gives that function arrives while the tensor cores work. It is block
    /// code, and what it writes for one tile it must not touch for another.
    ///
    /// # Errors
    /// If `config` does not suit the elements.
    pub fn build<F: FnOnce(Value<'b>) -> Value<'b>>(
        self,
        config: &Config,
        epilogue: impl Fn([Indexer<'b>; 2]) -> F,
    ) -> Result<(), crate::Error> {
        let (b, element) = (self.a.builder(), self.a.element());
        let footprint = Footprint {
            factor: element,
            out: self.out.element(),
            int4: matches!(self.kind, Kind::Int4 { .. }),
            promoted: element.bits() == 8 && !matches!(self.kind, Kind::FastAccumulation),
        };
        config.check(footprint)?;
        let shape = config.oriented([config.tile_m, config.tile_n]);
        self.for_each_tile(config, |product, corner| {
            let place = [0, 1].map(|axis| slice(corner[axis], 1, shape[axis]));
            let early = config.has_spare_registers(footprint).then(|| epilogue(place));
            let sum = b.range("multiply", || {
                b.fold(self.a.tiles(1, config.tile_k), b.full(Element::F32, &shape, 0), |step, sum| {
                    product.step(place, step.value(), config.tile_k, sum)
                })
            });
            b.range("epilogue", || {
                let finish = early.unwrap_or_else(|| epilogue(place));
                product.out.view(place).clipped().store(finish(sum).cast(self.out.element()));
            });
        });
        Ok(())
    }

    /// Calls `body` with the corner in `out` of each of this block's tiles, and the product that the tile belongs to.
    ///
    /// The blocks of a cluster take neighbouring tiles. The address of the factor that they share then depends only on
    /// the cluster's number, which is how the compiler knows to multicast it.
    fn for_each_tile(self, config: &Config, body: impl FnOnce(Self, [Value<'b>; 2])) {
        let (b, &Config { tile_m, tile_n, cluster, side_by_side, band, .. }) = (self.a.builder(), config);
        let (block, blocks) = (b.block_id(Axis::X).unsigned(), b.grid_dim(Axis::X).unsigned());
        let (own, rank, clusters) = (block / cluster, block % cluster, (blocks / cluster).max(1));
        let [m, n] = config.oriented([self.out.extent(0), self.out.extent(1)]);
        let [height, width] = config.cluster_tile();
        let across = n.div_ceil(width);
        let visit = |product, first_tile, first_row: Value<'b>, down: Value<'b>| {
            b.for_each(steps(first_tile, down * across, clusters).independent(), |number| {
                let [row, column] = b.banded_tile(number, [down, across], band as u16);
                let (row, column) = (first_row + row.value() * height, column.value() * width);
                let corner = if side_by_side { [row, column + rank * tile_n] } else { [row + rank * tile_m, column] };
                body(product, config.oriented(corner));
            });
        };
        let zero = b.constant(Element::Index, 0);
        let Kind::Grouped { ends } = self.kind else { return visit(self, own, zero, m.div_ceil(height)) };
        b.fold(steps(0, ends.extent(0), 1).independent(), (zero, own), |group, (start, next)| {
            let given = ends.view([at(group)]).load().cast(Element::Index);
            let end = given.clamp(start, m).max(0);
            b.assert(given.eq(end), "the ends of the groups must not fall, nor pass the last row");
            let down = (end - start).div_ceil(height);
            let product = Self { b: self.b.view([at(group)]), out: self.out.view([slice(0, 1, end)]), ..self };
            visit(product, next, start.clamp(0, m), down);
            // The clusters go on taking tiles in turn, from one group into the next.
            (end, (next + clusters - down * across % clusters) % clusters)
        });
    }

    /// Adds the products of one step along K to `sum`.
    fn step(self, [rows, columns]: [Indexer<'b>; 2], step: Value<'b>, depth: i64, sum: Value<'b>) -> Value<'b> {
        let along = |depth| slice(step * depth, 1, depth);
        let left = self.a.view([rows, along(depth)]).padded(0).load();
        if let Kind::Int4 { scales, group_size } = self.kind {
            let bytes = self.b.transpose(&[1, 0]).view([columns, along(depth / 2)]).padded(0).load();
            let scales = scales.view([at(step.unsigned() / (group_size / depth)), columns]).padded(0).load();
            let weights = bytes.bitcast(Element::I4).cast(scales.element()) * scales.reshape(&[bytes.shape()[0], 1]);
            return left.contract("mk,nk->mn", weights, sum);
        }
        let multiply = || left.matmul(self.b.view([along(depth), columns]).padded(0).load(), sum);
        match self.kind {
            Kind::FastAccumulation => left.builder().with_fast_accumulation(multiply),
            _ => multiply(),
        }
    }
}
