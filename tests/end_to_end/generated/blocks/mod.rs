//! Random block programs: plain loops over tiles of a grid, among the statements that other kernels have too.

mod arithmetic;
mod frame;
mod loops;

use mgpu::{Choice, Element};

use super::{DEPTH, Generator};
use crate::script::Script;

/// Seeds from this one on give block programs.
pub const FIRST_SEED: u64 = 1_000_000;

/// Chooses the launch, and gives the elements of the largest tile of the common statements.
pub(super) fn launch(rng: &mut fastrand::Rng, s: &mut Script) -> i64 {
    // Warpgroup kernels get the same staging and pipelining.
    (s.per_block, s.threads, s.cluster, s.fractions) = (rng.u32(0..8) > 0, 128, 1, rng.u32(0..4) == 0);
    const GRIDS: [[i64; 3]; 16] = [
        [1, 1, 1],
        [1, 1, 1],
        [2, 1, 1],
        [2, 1, 1],
        [1, 2, 1],
        [3, 1, 1],
        [2, 2, 1],
        [2, 2, 1],
        [3, 2, 1],
        [2, 3, 1],
        [4, 1, 1],
        [5, 1, 1],
        [2, 1, 2],
        [1, 2, 3],
        [2, 2, 2],
        [4, 3, 1],
    ];
    // The last has more blocks than a GPU has multiprocessors.
    let grid = if rng.u32(0..40) == 0 { [10, 5, 3] } else { GRIDS[rng.usize(..GRIDS.len())] };
    s.set_grid(grid);
    s.resident_clusters = (rng.u32(0..4) > 0).then(|| rng.u32(1..=3));
    let room = match rng.u32(0..64) {
        0 if s.per_block => 1 << 17,
        0..=5 if s.per_block => 1 << 15,
        0..=20 => 1 << 13,
        21..=36 => 1200,
        _ => 300,
    };
    room.min((1 << 17) / s.blocks.pow(2)).max(64)
}

impl Generator<'_> {
    pub(super) fn block_program(&self) {
        let s = self.s;
        self.note_if(s.per_block, "block: semantics");
        self.note_if(s.grid()[1..] != [1, 1], "block: grid of two or three dimensions");
        let rarity = self.among(&[2, 3, 3, 6, 1000]);
        for &choice in Choice::ALL.iter().filter(|_| self.one_in(rarity)) {
            let range = choice.range();
            let any = self.between((*range.start()).into()..=(*range.end()).min(range.start() + 5).into()) as u32;
            s.pin_choice(choice, self.among(&[any, self.among(choice.candidates())]));
        }
        if self.one_in(20) {
            s.hint("mgpu.await_previous_kernel");
        }
        if self.one_in(4) {
            self.statements(2..=4, DEPTH);
        } else {
            self.statements(0..=self.between(0..=1), 1);
            if self.one_in(16) {
                s.timed(|| self.tiled(true))
            } else {
                self.tiled(true)
            }
            self.statements(0..=self.between(0..=2), 1);
        }
        if self.one_in(20) {
            s.hint("mgpu.admit_next_kernel");
        }
        if s.blocks > 1 && self.one_in(16) {
            self.relay();
        }
    }

    /// Each block updates what the block before it has left in an array.
    fn relay(&self) {
        let (s, own) = (self.s, self.tile());
        let (own, all) = (s.cast(own, Element::I32, true), s.array(Element::I32, &s.shape(own)));
        self.note_if(true, "block: semaphore");
        s.in_turn(|| s.store(s.arith("subi", own, s.load(all, None)), all, false));
    }
}
