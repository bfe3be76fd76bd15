//! The second launch of a product that is [split](super::split): it adds each tile's parts in order, and finishes the sums.

use mgpu::builder::*;

use super::Config;
use super::epilogue::Formula;
use super::operands::Role;
use super::order::{Order, Tile};
use super::split::Split;
use crate::Error;
use crate::recipe::Recipe;
use crate::request::Request;
use crate::tiling::block_kernel;
use crate::view::{ArrayType, View, dim};

/// The sums that a block loads at once. Its time is that of a load, so all of them should be in flight.
const LOADED_ELEMENTS: i64 = 4096;

#[derive(PartialEq, Eq, Hash)]
struct Merge {
    formula: Formula,
    config: Config,
    partials: ArrayType,
    /// The parts that a block loads at once.
    unroll: i64,
    /// What a block has of a tile.
    piece: [i64; 2],
}

/// `views` and `numbers` are those of `formula`, and `partials` has the [extents](Split::extents) of `split`.
pub(super) fn plan(
    request: &mut Request<'_>,
    (formula, mut views, numbers): (Formula, Vec<View>, &[mgpu::Scalar]),
    config: Config,
    split: &Split,
    partials: View,
) -> Result<(), Error> {
    let (blocks, (_, stride)) = (split.tiles * config.cluster, partials.dim(0));
    let leading = [dim(split.parts, blocks * stride), dim(blocks, stride)];
    let partials = partials.with_dims(leading.into_iter().chain(partials.dims().skip(1)));
    let (unroll, [rows, columns]) = (if split.parts <= 4 { 4 } else { 8 }, config.tile());
    let width = 1 << columns.trailing_zeros().min(6);
    let height = (LOADED_ELEMENTS / unroll / width).min(1 << rows.trailing_zeros());
    views.push(partials);
    let recipe = Merge { formula, config, partials: partials.ty(), unroll, piece: [height, width] };
    request.launch(recipe, [columns / width, rows / height, blocks], views, numbers)
}

impl Recipe for Merge {
    fn build(&self) -> Builder {
        let b = block_kernel("merge_parts", 1);
        b.await_previous_kernel();
        b.admit_next_kernel();
        self.write(&b);
        b
    }
}

impl Merge {
    fn write<'b>(&self, b: &'b Builder) {
        let (product, partials) = (self.formula.declare_arrays(b), self.partials.declare(b));
        let (epilogue, out) = (self.formula.epilogue(product), product.operands[Role::Out]);
        let (order, block, cluster) = (Order::of(out, &self.config), b.block_id(Axis::Z), self.config.cluster);
        let number = order.count() - b.grid_dim(Axis::Z).unsigned() / cluster + block.unsigned() / cluster;
        let Tile { batch, corner, .. } = order.tile(number, block.unsigned() % cluster);
        let offsets = [b.block_id(Axis::Y) * self.piece[0], b.block_id(Axis::X) * self.piece[1]];
        let piece = Tile { batch, corner: [0, 1].map(|axis| corner[axis] + offsets[axis]), shape: self.piece };

        let is_inside = piece.corner[0].lt(out.extent(0)) & piece.corner[1].lt(out.extent(1));
        b.when(is_inside, || {
            let finish = epilogue.begin(&piece);
            let [rows, columns] = [0, 1].map(|axis| slice(offsets[axis], 1, self.piece[axis]));
            let count = 1 + usize::from(product.operands.get(Role::Gate).is_some());
            let zeros = vec![b.full(partials.element(), &self.piece, 0); count];
            let sums = b.fold(steps(0, partials.extent(0), self.unroll), zeros, |first, sums: Vec<_>| {
                let add = |(which, sum): (usize, Value<'b>)| {
                    let parts = [slice(first, 1, self.unroll), at(block), at(which), rows, columns];
                    let parts = partials.view(parts).padded(0).load();
                    let part =
                        |part| parts.slice(&[part, 0, 0], &[1, self.piece[0], self.piece[1]]).reshape(&self.piece);
                    (0..self.unroll).map(part).fold(sum, |sum, part| sum + part)
                };
                sums.into_iter().enumerate().map(add).collect()
            });
            piece.store(out, finish(sums));
        });
    }
}
