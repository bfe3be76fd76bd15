//! The kernel: a persistent grid, in whose blocks a producer feeds the consumers that multiply.

use mgpu::builder::*;

use super::Config;
use super::config::{Footprint, PIECE_ROWS};

/// A view of rank 2, and the order in which its tiles lie in shared memory. Either order is right for any strides;
/// TMA needs the one that global memory has.
#[derive(Clone, Copy, Debug)]
pub struct Matrix<'b> {
    view: Ref<'b>,
    column_major: bool,
}

impl<'b> Matrix<'b> {
    /// A matrix whose rows are runs in memory.
    pub fn row_major(view: Ref<'b>) -> Self {
        Self { view, column_major: false }
    }

    /// The transpose, which has the other order.
    #[must_use]
    pub fn transposed(self) -> Self {
        Self { view: exchanged(self.view), column_major: !self.column_major }
    }

    fn stored_shape(self, [rows, columns]: [i64; 2]) -> [i64; 2] {
        if self.column_major { [columns, rows] } else { [rows, columns] }
    }

    /// Turns a tile into the form in which it is stored, and back.
    fn turned(self, tile: Ref<'b>) -> Ref<'b> {
        if self.column_major { exchanged(tile) } else { tile }
    }
}

/// With its last two dimensions exchanged.
fn exchanged(view: Ref<'_>) -> Ref<'_> {
    view.transpose(if view.shape().len() == 3 { &[0, 2, 1] } else { &[1, 0] })
}

/// `out = epilogue(a @ b)`, summed in `f32`, for factors of `f16`, `bf16` or fp8.
#[derive(Clone, Copy, Debug)]
pub struct Matmul<'b> {
    a: Matrix<'b>,
    b: Matrix<'b>,
    out: Matrix<'b>,
    kind: Kind<'b>,
}

#[derive(Clone, Copy, Debug)]
enum Kind<'b> {
    Plain,
    FastAccumulation,
    Int4 { scales: Ref<'b>, group_size: i64 },
    Grouped { ends: Ref<'b> },
}

/// A block's tile of the product.
#[derive(Clone, Copy)]
struct OutputTile<'b> {
    corner: [Value<'b>; 2],
    /// The number of its group, and the row at which that ends.
    group: Option<[Value<'b>; 2]>,
}

impl<'b> Matmul<'b> {
    /// For `a` of M x K, `b` of K x N and `out` of M x N. Sums of fp8 products move into `f32` after each step.
    pub fn new(a: Matrix<'b>, b: Matrix<'b>, out: Matrix<'b>) -> Self {
        Self { a, b, out, kind: Kind::Plain }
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
    /// `epilogue` gets the place in `out` of a piece, which may overhang, and gives the function that finishes the
    /// piece's `f32` sums. What it loads before it gives that function arrives while the tensor cores work.
    ///
    /// # Errors
    /// If `config` does not suit the elements.
    pub fn build<F: FnOnce(Value<'b>) -> Value<'b>>(
        self,
        config: &Config,
        epilogue: impl Fn([Indexer<'b>; 2]) -> F,
    ) -> Result<(), crate::Error> {
        let (b, element) = (self.a.view.builder(), self.a.view.element());
        let (mut left, mut right) =
            if config.transposed { (self.b.transposed(), self.a.transposed()) } else { (self.a, self.b) };
        if element.bits() == 8 {
            // The tensor cores read bytes only along K.
            (left.column_major, right.column_major) = (false, true);
        }
        let footprint = Footprint {
            factor: element,
            out: self.out.view.element(),
            int4: matches!(self.kind, Kind::Int4 { .. }),
            promoted: element.bits() == 8 && !matches!(self.kind, Kind::FastAccumulation),
        };
        let slots = config.check(footprint)?;
        let kernel = Kernel { b, config, footprint, left, right, out: self.out, kind: self.kind };
        kernel.build(self.a.view.extent(1).div_ceil(config.tile_k), slots, epilogue);
        Ok(())
    }
}

/// Computes `left @ right`, which is `out` or its transpose.
struct Kernel<'b, 'c> {
    b: &'b Builder,
    config: &'c Config,
    footprint: Footprint,
    left: Matrix<'b>,
    right: Matrix<'b>,
    out: Matrix<'b>,
    kind: Kind<'b>,
}

impl<'b> Kernel<'b, '_> {
    fn build<F: FnOnce(Value<'b>) -> Value<'b>>(
        &self,
        count: Value<'b>,
        slots: i64,
        epilogue: impl Fn([Indexer<'b>; 2]) -> F,
    ) {
        let (b, config, out) = (self.b, self.config, self.out);
        let (rows, columns) = (config.consumer_rows(), config.piece_columns());
        let [height, width] = out.stored_shape(self.oriented([PIECE_ROWS, columns]));
        let outbox = b.alloc(out.view.element(), &[config.consumers * slots, height, width]);
        if config.early_launch {
            b.await_previous_kernel();
            b.admit_next_kernel();
        }

        let produce = |producer| {
            self.for_each_tile(producer, |tile, producer: &mut Producer<'b>| {
                b.range("load", || producer.load(count, |step| self.sources(tile, step)));
            })
        };
        let consume = |consumer: Consumer<'b>| {
            let number = consumer.number();
            let first_row = number * if config.ping_pong { 0 } else { rows };
            let work = |tile: OutputTile<'b>, run: Run<'b>| {
                let pieces: Vec<_> = (0..rows / PIECE_ROWS)
                    .flat_map(|i| (0..config.tile_n / columns).map(move |j| [i * PIECE_ROWS, j * columns]))
                    .collect();
                let place = |&[row, column]: &[i64; 2]| {
                    let (row, column) = (tile.corner[0] + first_row + row, tile.corner[1] + column);
                    self.oriented([slice(row, 1, PIECE_ROWS), slice(column, 1, columns)])
                };
                let prepare = || pieces.iter().map(|piece| epilogue(place(piece))).collect::<Vec<_>>();
                let early = config.has_spare_registers(self.footprint).then(prepare);
                let sums = b.range("multiply", || self.multiply(run, first_row, tile.corner[1]));
                let span = config.tile_n / sums.len() as i64;
                let target = tile.group.map_or(out.view, |[_, end]| out.view.view([slice(0, 1, end)]));
                b.range("epilogue", || {
                    for (i, (piece, finish)) in (0..).zip(pieces.iter().zip(early.unwrap_or_else(prepare))) {
                        let sum = sums[(piece[1] / span) as usize]
                            .slice(&[piece[0], piece[1] % span], &[PIECE_ROWS, columns]);
                        let result = finish(sum.transpose(&self.oriented([0, 1]))).cast(out.view.element());
                        // The stores of the last pieces go on while the next tile is multiplied.
                        let slot = outbox.view([at(number * slots + i % slots)]);
                        b.wait_store_sources(slots as usize - 1);
                        out.turned(slot).store(result);
                        slot.store_async(out.turned(target.view(place(piece))).clipped());
                    }
                });
            };
            self.for_each_tile(consumer, |tile, consumer| consumer.in_turn(count, |run| work(tile, run)))
        };
        b.specialized_pipeline(&self.stages(), config.roles(self.footprint), produce, consume);
    }

    /// From the product's rows and columns to those of `out`.
    fn oriented<T>(&self, [rows, columns]: [T; 2]) -> [T; 2] {
        if self.config.transposed { [columns, rows] } else { [rows, columns] }
    }

    fn extents(&self) -> [Value<'b>; 2] {
        self.oriented([self.out.view.extent(0), self.out.view.extent(1)])
    }

    fn for_each_tile<C: Carried<'b>>(&self, side: C, body: impl FnOnce(OutputTile<'b>, &mut C)) -> C {
        let (b, &Config { tile_m, tile_n, cluster, side_by_side, band, .. }) = (self.b, self.config);
        let [m, n] = self.extents();
        let [height, width] = self.config.cluster_tile();
        let across = n.div_ceil(width);
        let visit = |numbers, first_row: Value<'b>, down, group, side| {
            b.fold(numbers, side, |number, mut side| {
                let [row, column] = b.banded_tile(number, [down, across], band as u16);
                let (row, column) = (first_row + row.value() * height, column.value() * width);
                let own = b.cluster_position(Axis::X);
                let corner = if side_by_side { [row, column + own * tile_n] } else { [row + own * tile_m, column] };
                body(OutputTile { corner, group }, &mut side);
                side
            })
        };
        let zero = b.constant(Element::Index, 0);
        let Kind::Grouped { ends } = self.kind else {
            let down = m.div_ceil(height);
            return visit(b.persistent(down * across), zero, down, None, side);
        };
        let (own, clusters) = (b.block_id(Axis::X) / cluster, b.grid_dim(Axis::X) / cluster);
        let (side, ..) = b.fold(steps(0, ends.extent(0), 1), (side, zero, own), |group, (side, start, next)| {
            let given = ends.view([at(group)]).load().cast(Element::Index);
            let end = given.clamp(start, m).max(0);
            b.assert(given.eq(end), "the ends of the groups must not fall, nor pass the last row");
            let down = (end - start).div_ceil(height);
            let side = visit(steps(next, down * across, clusters), start.clamp(0, m), down, Some([group, end]), side);
            // The clusters go on taking tiles in turn, from one group into the next.
            (side, end, (next + clusters - down * across % clusters) % clusters)
        });
        side
    }

    fn stages(&self) -> Stages {
        let (Config { tile_m, tile_n, tile_k, stages, .. }, left, right) = (*self.config, self.left, self.right);
        let buffer = |stages: Stages, matrix: Matrix<'b>, shape, is_shared| {
            let (element, shape) = (matrix.view.element(), matrix.stored_shape(shape));
            if is_shared { stages.multicast_buffer(element, &shape, Axis::X) } else { stages.buffer(element, &shape) }
        };
        let stages = buffer(Stages::new(stages as usize), left, [tile_m, self.left_depth()], self.config.side_by_side);
        let stages = buffer(stages, right, [tile_k, tile_n], !self.config.side_by_side);
        match self.kind {
            Kind::Int4 { scales, .. } => stages.buffer(scales.element(), &[tile_m]),
            _ if self.footprint.promoted => stages,
            _ => stages.delay_release(),
        }
    }

    /// The elements of `left` that a step takes from each row.
    fn left_depth(&self) -> i64 {
        self.config.tile_k / if self.footprint.int4 { 2 } else { 1 }
    }

    fn sources(&self, OutputTile { corner, group }: OutputTile<'b>, step: Value<'b>) -> Vec<Origin<'b>> {
        let (Config { tile_m, tile_n, tile_k, .. }, left, right) = (*self.config, self.left, self.right);
        let (rows, along) = (slice(corner[0], 1, tile_m), |depth| slice(step * depth, 1, depth));
        let matrix = group.map_or(right.view, |[group, _]| right.view.view([at(group)]));
        let mut views = vec![
            left.turned(left.view.view([rows, along(self.left_depth())])),
            right.turned(matrix.view([along(tile_k), slice(corner[1], 1, tile_n)])),
        ];
        if let Kind::Int4 { scales, group_size } = self.kind {
            views.push(scales.view([at(step.unsigned() / (group_size / tile_k)), rows]));
        }
        views.into_iter().map(|view| view.padded(0)).collect()
    }

    /// This consumer's sums, in parts of equal width.
    fn multiply(&self, run: Run<'b>, first_row: Value<'b>, first_column: Value<'b>) -> Vec<Value<'b>> {
        let (b, rows, tile_n) = (self.b, self.config.consumer_rows(), self.config.tile_n);
        let own = [slice(first_row, 1, rows)];
        let factors = |buffers: &[Ref<'b>]| (self.left.turned(buffers[0]).view(own), self.right.turned(buffers[1]));
        let zeros = |columns| b.full(Element::F32, &[rows, columns], 0);
        if self.footprint.promoted {
            // There are no registers for a second copy of all the sums, so it goes a part at a time. The branch, which
            // skips a part past the edge, also keeps ptxas from overlapping two parts, and so spilling.
            let (span, room) = (self.config.partial_columns(), self.extents()[1] - first_column);
            return run.fold(vec![zeros(span); (tile_n / span) as usize], |_, buffers, sums| {
                let (left, right) = factors(buffers);
                let part = |i| Accumulator::new(zeros(span)).wgmma(left, right.view([all(), slice(i * span, 1, span)]));
                (0..).zip(sums).map(|(i, sum)| b.if_else(room.gt(i * span), || sum + part(i).wait(0), || sum)).collect()
            });
        }
        if self.footprint.int4 {
            return vec![run.fold(zeros(tile_n), |_, buffers, sum| {
                let (bytes, right) = factors(buffers);
                let weights = dequantized(bytes.load(), buffers[2].view(own).load().reshape(&[rows, 1]));
                Accumulator::new(sum).wgmma(weights, right).wait(0)
            })];
        }
        let sum = run.fold(Accumulator::new(zeros(tile_n)), |_, buffers, sum| {
            let (left, right) = factors(buffers);
            let sum = sum.wgmma(left, right);
            b.wait_wgmma(1);
            sum
        });
        vec![sum.wait(0)]
    }
}

/// Puts each weight plus 8 into the lowest bits of a float that counts in ones there, which spares a conversion.
fn dequantized<'b>(bytes: Value<'b>, scales: Value<'b>) -> Value<'b> {
    let (bits, offset) = if scales.element() == Element::BF16 { (0x4308, 128 + 8) } else { (0x6408, 1024 + 8) };
    let halves = bytes.bitcast(Element::I4).unsigned().cast(Element::I16);
    ((halves ^ bits).bitcast(scales.element()) - offset) * scales
}
