//! `mgpu.bitonic_sort`: the stages of its network, within lanes, by shuffles, and between warps through shared memory.

use mgpu_dialect::{
    Element, Semantics,
    ir::Value,
    ops::{Arith, BitonicSort, IntPredicate},
};
use mgpu_layout::{Arithmetic, Layout, NetworkStage, SortingNetwork};

use super::{LaneLowering, tile::LaneTile};
use crate::{analysis::network_of, ints::Int};

/// The words of one element, the most significant first.
type Number<'m> = Vec<Value<'m>>;

impl<'m> LaneLowering<'_, 'm> {
    pub(super) fn bitonic_sort(&self, sort: BitonicSort<'m>) -> Vec<LaneTile<'m>> {
        let lane_bits = if self.semantics.get() == Semantics::Lane { 0 } else { Layout::WARPGROUP_BITS };
        let (network, axis) = (network_of(sort, lane_bits), sort.axis());
        let words = Vec::from_iter(sort.words().into_iter().map(|old| self.registers(&self.tile(old, &network.input))));
        let number = |r: usize| Vec::from_iter(words.iter().map(|registers| registers[r]));
        let mut lines = Vec::from_iter(
            network
                .input
                .registers()
                .lines(axis)
                .into_iter()
                .map(|line| line.into_iter().map(number).collect::<Vec<_>>()),
        );
        for &stage in &network.stages {
            match stage.lanes {
                0 => lines.iter_mut().for_each(|line| self.compare_registers(line, stage)),
                _ => self.compare_lanes(&mut lines, stage, &network),
            }
        }
        let places = network.output.registers().lines(axis).into_iter().flatten();
        let mut sorted = Vec::from_iter(places.zip(lines.into_iter().flatten()));
        sorted.sort_by_key(|&(register, _)| register);
        let word = |w: usize| self.tile_of(&network.output, &Vec::from_iter(sorted.iter().map(|(_, it)| it[w])));
        (0..words.len()).map(word).collect()
    }

    fn compare_registers(&self, line: &mut Vec<Number<'m>>, stage: NetworkStage) {
        for (low, high) in (0..line.len()).map(|r| (r, r ^ stage.registers)).filter(|(low, high)| low < high) {
            let (a, b) = (&line[low], &line[high]);
            [line[low], line[high]] = self.extremes(a, b).unwrap_or_else(|| {
                let swaps = self.is_less(b, a);
                [self.pick_number(swaps, b, a), self.pick_number(swaps, a, b)]
            });
        }
        if stage.halves {
            line.truncate(line.len() / 2);
        }
    }

    /// Where a stage halves, both lanes keep the lesser, and so hold copies from the end of that merge on.
    fn compare_lanes(&self, lines: &mut [Vec<Number<'m>>], stage: NetworkStage, network: &SortingNetwork) {
        let (a, length) = (&self.narrow, lines[0].len());
        let of_partner = |w: usize| {
            let own = Vec::from_iter(lines.iter().flatten().map(|number| number[w]));
            if !stage.crosses_warps() {
                return Vec::from_iter(own.into_iter().map(|word| self.shuffle(word, "xor", stage.lanes.into())));
            }
            let columns = network.columns();
            let partner = |at: &[Int<'m>], _| vec![at[0], a.xor(at[1], stage.lanes)];
            self.registers(&self.look_up(&self.tile_of(&columns, &own), &columns, &partner))
        };
        let partner = Vec::from_iter((0..lines[0][0].len()).map(of_partner));
        let keeps_greater =
            if stage.halves { 0.into() } else { self.has_bit(&network.input, stage.lanes.ilog2() as usize) };
        for (i, own) in lines.iter_mut().flatten().enumerate() {
            let other = Vec::from_iter(
                partner.iter().map(|words| words[i / length * length + ((i % length) ^ stage.registers)]),
            );
            *own = match self.extremes(own, &other) {
                // ptxas makes one instruction of the three.
                Some([lesser, greater]) => self.pick_number(keeps_greater, &greater, &lesser),
                None => self.pick_number(a.xor(self.is_less(&other, own), keeps_greater), &other, own),
            };
        }
    }

    /// The lesser and the greater, of numbers that have instructions for those.
    fn extremes(&self, a: &[Value<'m>], b: &[Value<'m>]) -> Option<[Number<'m>; 2]> {
        let extreme = |arith: Arith| vec![self.e.apply(arith, [a[0], b[0]])];
        (a.len() == 1 && a[0].element() == Element::I32).then(|| [Arith::MinUI, Arith::MaxUI].map(extreme))
    }

    fn is_less(&self, a: &[Value<'m>], b: &[Value<'m>]) -> Int<'m> {
        let holds = |predicate| Int::Value(self.e.compare(predicate, a[0], b[0]));
        match a.len() {
            1 => holds(IntPredicate::Ult),
            _ => self.narrow.select(holds(IntPredicate::Eq), self.is_less(&a[1..], &b[1..]), holds(IntPredicate::Ult)),
        }
    }

    fn pick_number(&self, condition: Int<'m>, yes: &[Value<'m>], no: &[Value<'m>]) -> Number<'m> {
        yes.iter().zip(no).map(|(&yes, &no)| self.narrow.pick(condition, yes, no)).collect()
    }
}
