//! The tiles that can be loaded ahead.

use mgpu_artifact::Choice;
use mgpu_dialect::ir::Op;

use super::Planner;
use crate::analysis::{Product, Slice, Tile, producer_registers, repeats};

/// Each may need a ring of its own, with its barriers and a register for its step.
const MOST_TILES: usize = 12;
/// Without products, only a loop's tiles of this size are worth a ring.
const STREAMED_BYTES: i64 = 16 << 10;

pub struct Candidate<'m> {
    pub tile: Tile<'m>,
    /// What its address and its control flow depend on.
    pub slice: Slice<'m>,
    /// What a producer would like to have for it, in each lane.
    pub registers: i64,
}

/// Factors come first.
pub struct Candidates<'m>(pub Vec<Candidate<'m>>);

impl<'m> Candidates<'m> {
    pub fn find(planner: &Planner<'_, 'm>) -> Self {
        let (kernel, mut found) = (planner.kernel, Vec::new());
        let (factors, others): (Vec<_>, Vec<_>) =
            Tile::all(kernel).into_iter().partition(|tile| tile.product.is_some());
        // Without TMA, the producer would take longer over such a tile than its user does.
        let intervals = &planner.intervals;
        let is_streamed = |tile: &Tile<'m>| {
            planner.pinned(Choice::Stages).is_some()
                || tile.bytes() >= STREAMED_BYTES && tile.op.parent().is_some_and(repeats)
        };
        let suits_tma =
            |tile: &Tile<'m>| (!planner.products.is_empty() || is_streamed(tile)) && tile.suits_tma(kernel, intervals);
        for tile in factors.into_iter().chain(others.into_iter().take(MOST_TILES).filter(suits_tma)) {
            let slice = match found.len() < MOST_TILES {
                true => planner.precedence.may_read_early(tile.op),
                false => Err("the kernel has too many such loads"),
            };
            let inputs = [tile.source].into_iter().chain(tile.fill);
            match slice.and_then(|()| Slice::of(inputs, [tile.op], &planner.precedence)) {
                Ok(slice) => found.push(Candidate {
                    registers: producer_registers(kernel, intervals, &tile.transfer()),
                    tile,
                    slice,
                }),
                Err(reason) if tile.product.is_some() => planner.decline(tile.op, reason),
                Err(_) => {}
            }
        }
        // An address is needed long before the tile that it leads to.
        let steers: Vec<_> =
            found.iter().map(|it| found.iter().any(|other| other.slice.ops.contains(&it.tile.op))).collect();
        let mut steers = steers.into_iter();
        found.retain(|_| steers.next() == Some(false));
        Self(found)
    }
}

impl<'m> Candidate<'m> {
    /// The loop whose every trip makes the load.
    pub fn own_loop(&self) -> Option<Op<'m>> {
        self.tile.op.parent().filter(|&parent| repeats(parent))
    }
}

impl<'m> Planner<'_, 'm> {
    /// Whether products are all that read `tile`, and do so in its stage.
    pub(super) fn is_read_in_place(&self, tile: &Tile<'m>) -> bool {
        let reads = |product: &Product<'m>, side: usize| {
            let load = product.factors[side].load();
            load.is_some_and(|(load, _)| tile.loads.contains(&load.0))
                && product.can_read_in_place(side, &self.intervals)
        };
        self.products.iter().any(|product| reads(product, 0) || reads(product, 1))
    }

    pub(super) fn decline(&self, load: Op<'m>, reason: &str) {
        self.editor.report(load.remark(format!("this factor is not loaded ahead, because {reason}")));
    }
}
