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
    if !s.per_block && rng.bool() {
        s.threads *= rng.i64(2..=3);
    }
    const GRIDS: [[i64; 3]; 16] = [
        [1, 1, 1],
        [4, 2, 1],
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
        0..=2 if s.per_block => 1 << 17,
        0..=7 if s.per_block => 1 << 15,
        0..=20 => 1 << 13,
        21..=36 => 1200,
        _ => 300,
    };
    room.min((1 << 17) / (s.blocks * s.actors()).pow(2)).max(64)
}

impl Generator<'_> {
    pub(super) fn block_program(&self) {
        let s = self.s;
        self.note_if(s.per_block, "block: semantics");
        self.note_if(s.grid()[1..] != [1, 1], "block: grid of two or three dimensions");
        self.pin_plan();
        if self.one_in(20) {
            s.hint("mgpu.await_previous_kernel");
        }
        if self.rarely(3) {
            self.statements(2..=4, DEPTH);
        } else {
            self.statements(0..=i64::from(self.rarely(2)), 1);
            if self.rarely(12) {
                s.timed(|| self.tiled(true))
            } else {
                self.tiled(true)
            }
            self.statements(0..=2 * i64::from(self.rarely(2)), 1);
        }
        if self.one_in(20) {
            s.hint("mgpu.admit_next_kernel");
        }
        if s.blocks > 1 && s.actors() == 1 && self.rarely(12) {
            self.relay();
        }
    }

    fn rarely(&self, one_in: usize) -> bool {
        self.one_in(one_in * self.tidiness)
    }

    fn pin_plan(&self) {
        use Choice::*;
        let rarity = self.among(&[2, 3, 6, 6, 1000]);
        for &choice in Choice::ALL.iter().filter(|_| self.one_in(rarity)) {
            let [least, most] = [choice.range().start(), choice.range().end()].map(|&end| i64::from(end));
            let any = self.between(least..=most.min(least + 5)) as u32;
            self.s.pin_choice(choice, self.among(&[any, self.among(choice.candidates())]));
        }
        // Small problems seldom get these by default, and some count only together.
        let teams: [&[(Choice, u32)]; 4] = [
            &[(Persistent, 1)],
            &[(Warpgroups, self.among(&[2, 2, 2, 3, 4]))],
            &[(Rotate, 1), (Turns, 1)],
            &[(Hold, 1)],
        ];
        for &(choice, value) in teams.into_iter().filter(|_| self.one_in(3)).flatten() {
            self.s.pin_choice(choice, value);
        }
        if self.s.grid()[..2].iter().any(|extent| extent % 2 == 0) && self.one_in(2) {
            let axis = u32::from(self.s.grid()[0] % 2 == 1 || self.s.grid()[1] % 2 == 0 && self.one_in(2));
            for (choice, value) in [(Persistent, 1), (Producer, 1), (Cluster, 2), (ClusterAxis, axis)] {
                self.s.pin_choice(choice, value);
            }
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
