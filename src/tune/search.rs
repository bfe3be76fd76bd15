//! Looks for the fastest plan. From the default one it changes one choice at a time, and keeps each change that gains.

use std::time::Duration;

use mgpu_artifact::{Choice, Plan, Variant};
use rustc_hash::FxHashMap;

use super::Tuning;
use crate::parallel;

/// A change can make another value of an earlier choice better, so the choices are gone through again.
const SWEEPS: usize = 2;
/// The candidates take turns, so that a GPU that warms up favours none.
const ROUNDS: usize = 5;
/// A candidate whose best time is this far behind gets no more turns.
const HOPELESS: f64 = 1.15;
/// A smaller gain may be noise.
const LEAST_GAIN: f64 = 1.01;

/// A kernel that is compiled under some pins.
pub(super) trait Candidate: Send + Sync {
    fn variant(&self) -> &Variant;
    /// Makes it ready to be timed. False if the GPU refuses it.
    fn load(&self) -> bool;
}

fn run_alike(a: &Variant, b: &Variant) -> bool {
    (&a.ptx, a.shared_bytes, a.resident_blocks) == (&b.ptx, b.shared_bytes, b.resident_blocks)
}

struct Search<'a, C, E> {
    /// `None` if the compiler refuses the pins.
    compile: &'a (dyn Fn(&Plan) -> Option<C> + Sync),
    time: &'a mut dyn FnMut(&C) -> Result<Duration, E>,
    /// No two run alike. The first is the default.
    candidates: Vec<C>,
    /// For each of those, whether it has been timed, or cannot be.
    is_spent: Vec<bool>,
    /// The candidate that each set of pins gives.
    by_pins: FxHashMap<Plan, Option<usize>>,
}

/// Gives the winner among the plans that differ from that of `default` in the `open` choices.
pub(super) fn search<C: Candidate, E>(
    default: C,
    open: &[Choice],
    compile: &(dyn Fn(&Plan) -> Option<C> + Sync),
    time: &mut dyn FnMut(&C) -> Result<Duration, E>,
) -> Result<(C, Tuning), E> {
    let (candidates, is_spent, by_pins) = (vec![default], vec![true], FxHashMap::default());
    let mut search = Search { compile, time, candidates, is_spent, by_pins };
    let (mut best, mut pins, mut timed) = (0, Plan::default(), 1);
    for _ in 0..SWEEPS {
        for (position, &choice) in open.iter().enumerate() {
            let changes = search.changes(best, &pins, choice);
            let later = Vec::from_iter(open[position + 1..].iter().flat_map(|&next| search.changes(best, &pins, next)));
            search.prepare(&changes, &later);
            let mut rivals = vec![(best, pins)];
            for changed in changes {
                let found = search.by_pins[&changed].filter(|&it| !std::mem::replace(&mut search.is_spent[it], true));
                rivals.extend(found.map(|found| (found, changed)));
            }
            timed += rivals.len() - 1;
            let field = Vec::from_iter(rivals.iter().map(|&(candidate, _)| candidate));
            let winner = if field.len() > 1 { fastest(&search.race(&field)?) } else { 0 };
            (best, pins) = rivals.swap_remove(winner);
        }
    }
    // Each gain was measured against its predecessor alone, and noise may have added up.
    let times = search.race(&[0, best][..1 + usize::from(best != 0)])?;
    let winner = fastest(&times);
    let (best, pins) = if winner == 0 { (0, Plan::default()) } else { (best, pins) };
    let best = search.candidates.swap_remove(best);
    let plan = best.variant().plan.clone();
    Ok((best, Tuning { plan, pins, time: times[winner], default_time: times[0], timed }))
}

/// The position of the least time, or 0 unless that gains enough on the first.
fn fastest(times: &[Duration]) -> usize {
    let gains = (1..times.len()).filter(|&rival| times[rival].mul_f64(LEAST_GAIN) < times[0]);
    gains.min_by_key(|&rival| times[rival]).unwrap_or(0)
}

impl<C: Candidate, E> Search<'_, C, E> {
    /// `pins`, which give `candidate`, with each other value of `choice`.
    fn changes(&self, candidate: usize, pins: &Plan, choice: Choice) -> Vec<Plan> {
        let taken = self.candidates[candidate].variant().plan.get(choice);
        let others = choice.candidates().iter().filter(|&&value| Some(value) != taken);
        others.filter_map(|&value| pins.clone().with(choice, value).ok()).collect()
    }

    /// Compiles and loads what `wanted` gives. Cores that would be idle start on `later`.
    fn prepare(&mut self, wanted: &[Plan], later: &[Plan]) {
        let is_new = |pins: &&Plan| !self.by_pins.contains_key(pins);
        let mut batch: Vec<_> = wanted.iter().filter(is_new).collect();
        let idle = batch.len().next_multiple_of(parallel::cores()) - batch.len();
        batch.extend(later.iter().filter(is_new).take(idle));
        let (compile, known) = (self.compile, self.candidates.len());
        for (&pins, compiled) in batch.iter().zip(parallel::map(&batch, |pins| compile(pins))) {
            let position = compiled.map(|new| {
                self.candidates.iter().position(|old| run_alike(old.variant(), new.variant())).unwrap_or_else(|| {
                    self.candidates.push(new);
                    self.candidates.len() - 1
                })
            });
            self.by_pins.insert(pins.clone(), position);
        }
        self.is_spent.extend(parallel::map(&self.candidates[known..], |candidate| !candidate.load()));
    }

    /// The median time of each in `field`.
    fn race(&mut self, field: &[usize]) -> Result<Vec<Duration>, E> {
        let mut samples = vec![Vec::<Duration>::new(); field.len()];
        for _ in 0..ROUNDS {
            let limit = samples.iter().flatten().min().map(|least| least.mul_f64(HOPELESS));
            for (position, (own, &candidate)) in samples.iter_mut().zip(field).enumerate() {
                // The first is the measure of the others, and one slow sample may be bad luck.
                if position == 0 || own.len() < 2 || Some(own[0]) <= limit {
                    own.push((self.time)(&self.candidates[candidate])?);
                    own.sort();
                }
            }
        }
        let medians: Vec<_> = samples.iter().map(|own| own[own.len() / 2]).collect();
        for (&candidate, time) in field.iter().zip(&medians) {
            tracing::debug!(plan = %self.candidates[candidate].variant().plan, ?time, "timed");
        }
        Ok(medians)
    }
}

#[cfg(test)]
mod tests {
    use mgpu_artifact::Facts;

    use super::*;

    /// The GPU refuses 8 stages.
    impl Candidate for Variant {
        fn variant(&self) -> &Variant {
            self
        }

        fn load(&self) -> bool {
            self.plan.get(Choice::Stages) != Some(8)
        }
    }

    /// It refuses 3 warpgroups, gives 4 stages for 5, and has no other choices.
    fn compile(pins: &Plan) -> Option<Variant> {
        let warpgroups = Some(pins.get(Choice::Warpgroups).unwrap_or(1)).filter(|&count| count != 3)?;
        let stages = pins.get(Choice::Stages).filter(|&count| count != 5).unwrap_or(4);
        let plan = format!("warpgroups={warpgroups},stages={stages}");
        let mut variant = Variant::new(Facts::default(), String::new(), String::new(), plan.clone());
        variant.plan = plan.parse().unwrap();
        Some(variant)
    }

    /// The result, and the warpgroups and stages of each plan that was timed.
    fn tune(open: &[Choice], mut microseconds: impl FnMut([u32; 2]) -> u64) -> (Tuning, Vec<[u32; 2]>) {
        let mut seen = Vec::new();
        let mut time = |variant: &Variant| {
            let plan = [Choice::Warpgroups, Choice::Stages].map(|choice| variant.plan.get(choice).unwrap());
            seen.extend(Some(plan).filter(|plan| !seen.contains(plan)));
            Ok::<_, ()>(Duration::from_micros(microseconds(plan)))
        };
        let (winner, tuning) = search(compile(&Plan::default()).unwrap(), open, &compile, &mut time).unwrap();
        assert_eq!((&winner.plan, tuning.timed), (&tuning.plan, seen.len()));
        assert_eq!(compile(&tuning.pins), Some(winner));
        (tuning, seen)
    }

    #[test]
    fn a_gain_that_needs_another_first_is_found_and_no_plan_is_timed_in_vain() {
        let (tuning, seen) = tune(Choice::ALL, |plan| match plan {
            [1, 4] => 100,
            [1, 6] => 90,
            [4, 6] => 70,
            _ => 105,
        });
        assert_eq!(tuning.pins.to_string(), "warpgroups=4, stages=6");
        assert_eq!([tuning.time, tuning.default_time], [70, 100].map(Duration::from_micros));
        assert_eq!(seen, [[1, 4], [2, 4], [4, 4], [1, 2], [1, 3], [1, 6], [2, 6], [4, 6], [4, 2], [4, 3]]);
    }

    #[test]
    fn a_choice_that_is_not_open_stays() {
        let (tuning, _) = tune(&[Choice::Stages], |[warpgroups, stages]| (100 * stages / warpgroups).into());
        assert_eq!(tuning.plan.to_string(), "warpgroups=1, stages=2");
    }

    #[test]
    fn neither_a_slight_gain_nor_a_lucky_sample_replaces_the_default() {
        let mut is_first = true;
        let (tuning, _) = tune(Choice::ALL, |plan| match plan {
            [1, 4] => 1000,
            [2, 4] if std::mem::take(&mut is_first) => 10,
            _ => 995,
        });
        assert_eq!((tuning.pins, tuning.time), (Plan::default(), Duration::from_millis(1)));
    }
}
