//! `mgpu.random`: Philox 4x32-10, of Salmon and others, "Parallel random numbers: as easy as 1, 2, 3".

use mgpu_dialect::{
    Element::{I32, I64},
    ir::Value,
    ops::{Arith, Random},
};
use mgpu_layout::{Arithmetic, Layout};

use super::{LaneLowering, tile::LaneTile};
use crate::{analysis::shares_counters, ints::Int};

const ROUNDS: usize = 10;
const MULTIPLIERS: [u32; 2] = [0xD251_1F53, 0xCD9E_8D57];
/// What each round adds to the two words of the key.
const KEY_STEPS: [u32; 2] = [0x9E37_79B9, 0xBB67_AE85];

impl<'m> LaneLowering<'_, 'm> {
    pub(super) fn random(&self, random: Random<'m>, frame: &Layout) -> LaneTile<'m> {
        let (e, a) = (self.e, &self.narrow);
        let [positions, subsequences] =
            [random.positions(), random.subsequence()].map(|old| self.registers(&self.tile(old, frame)));
        let next = |key: &[Value<'m>; 2]| {
            Some([0, 1].map(|i| e.apply(Arith::AddI, [key[i], e.i32(KEY_STEPS[i].cast_signed().into())])))
        };
        let first = self.halves(self.scalar(random.seed()));
        let keys = Vec::from_iter(std::iter::successors(Some(first), next).take(ROUNDS));

        let (run, mut bits) = (self.sharing_run(random, frame), Vec::new());
        let mut words = None;
        for (r, offset) in frame.registers().offsets().enumerate() {
            let column = offset.last().copied().unwrap_or(0);
            if column % run == 0 {
                let counter = e.apply(Arith::ShrUI, [positions[r], e.integer(I64, 2)]);
                let [low, high] = [counter, subsequences[r % subsequences.len()]].map(|half| self.halves(half));
                words = Some(self.philox([low[0], low[1], high[0], high[1]], &keys));
            }
            let words = words.expect("a row starts a run");
            let word = if run == 4 { column.into() } else { Int::Value(e.cast(Arith::TruncI, positions[r], I32)) };
            let [odd, upper] = [1, 2].map(|bit| a.equal(a.and(word, bit), bit));
            bits.push(a.pick(upper, a.pick(odd, words[3], words[2]), a.pick(odd, words[1], words[0])));
        }
        self.tile_of(frame, &bits)
    }

    /// How many neighbouring registers take their words from one counter: 1, 2 or 4.
    fn sharing_run(&self, random: Random<'m>, frame: &Layout) -> i64 {
        let Some(last) = frame.shape().len().checked_sub(1) else { return 1 };
        let has_several = frame.registers().along(last).len() >= 4;
        if shares_counters(random, &self.intervals.borrow()) {
            let run = frame.weights(last).into_iter().fold(4, |run, weight| run.min(1 << weight.trailing_zeros()));
            if run < 4 && has_several {
                let message = format!("uses {run} of the 4 words of each Philox, limited by the register layout");
                self.editor.report(random.0.remark(message));
            }
            return run;
        }
        if has_several {
            self.editor.report(random.0.remark(
                "evaluates Philox for each element and not for each four, because the positions are not known to \
                 count up from a multiple of 4",
            ));
        }
        1
    }

    /// The lower and the upper word of an `i64`.
    fn halves(&self, value: Value<'m>) -> [Value<'m>; 2] {
        let upper = self.e.apply(Arith::ShrUI, [value, self.e.integer(I64, 32)]);
        [value, upper].map(|half| self.e.cast(Arith::TruncI, half, I32))
    }

    fn philox(&self, counter: [Value<'m>; 4], keys: &[[Value<'m>; 2]]) -> [Value<'m>; 4] {
        let e = self.e;
        let product = |word, multiplier: u32| {
            let wide = format!("mul.wide.u32 $0, $1, {multiplier:#x};");
            self.halves(e.pure_asm(&wide, "=l,r", &[word], self.scalar_type(I64)))
        };
        let mix = |a, b, c| e.apply(Arith::XorI, [a, e.apply(Arith::XorI, [b, c])]);
        keys.iter().fold(counter, |words, key| {
            let (first, second) = (product(words[0], MULTIPLIERS[0]), product(words[2], MULTIPLIERS[1]));
            [mix(second[1], words[1], key[0]), second[0], mix(first[1], words[3], key[1]), first[0]]
        })
    }
}
